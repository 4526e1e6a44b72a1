"""Propose a circle for a seed: a radial scan, and then sample consensus over triplets of points.

The consensus is RANSAC with a truncated quadratic score (MSAC), on a fixed list of triplets. The
scan reads the image and the grid's suppression map, and overwrites the sampler's `rings`.
"""

import cython

from ball_detector.detection.kernels import tuning
from ball_detector.detection.kernels.ellipse import Ellipse, RayPoints
from ball_detector.detection.kernels.grid import Grid
from ball_detector.detection.kernels.sampling import ImageSampler, RingSamples
from ball_detector.detection.kernels.seeding import Seed

if not cython.compiled:
    from ball_detector.detection.kernels.ellipse import *
    from ball_detector.detection.kernels.uncompiled import *

FIRST_RING_RADII = cython.declare(cython.float, tuning.FIRST_RING_RADII)
RING_SPACING_FRACTION = cython.declare(cython.float, tuning.RING_SPACING_FRACTION)
MAX_GAP_RADII = cython.declare(cython.float, tuning.MAX_GAP_RADII)
MAX_UNFINISHED_RAYS = cython.declare(cython.float, tuning.MAX_UNFINISHED_RAYS)
MIN_INNER_EDGE_CONTRAST = cython.declare(cython.float, tuning.MIN_INNER_EDGE_CONTRAST)
INNER_EDGE_DECAY = cython.declare(cython.float, tuning.INNER_EDGE_DECAY)
INNER_EDGE_WEIGHT = cython.declare(cython.float, tuning.INNER_EDGE_WEIGHT)
TOLERANCE_PX = cython.declare(cython.float, tuning.CONSENSUS_TOLERANCE_PX)
TOLERANCE_FRACTION = cython.declare(cython.float, tuning.CONSENSUS_TOLERANCE_FRACTION)
NEIGHBOR_SIZE_BONUS = cython.declare(cython.float, tuning.NEIGHBOR_SIZE_BONUS)
MIN_CONSENSUS = cython.declare(cython.float, tuning.MIN_CONSENSUS)
SIZE_PENALTY = cython.declare(cython.float, tuning.CONSENSUS_SIZE_PENALTY)
PENALTY_PER_LLR = cython.declare(cython.float, tuning.CONSENSUS_PENALTY_PER_NAT / LLR_PER_NAT)
EARLY_EXIT_CONSENSUS = cython.declare(cython.float, tuning.EARLY_EXIT_CONSENSUS)
ELONGATION_PENALTY = cython.declare(cython.float, tuning.ELONGATION_PENALTY)
MIN_ROUNDNESS = cython.declare(cython.float, tuning.MIN_ROUNDNESS)
ENCLOSED_RAY_FRACTION = cython.declare(cython.float, tuning.ENCLOSED_RAY_FRACTION)


@cython.final
@cython.no_gc
@cython.freelist(4)
@cython.cclass
class RadialScan:
    """The points found along the rays from a seed.

    Attributes
    ----------
    boundary_points
        Where the seed's region ends.
    inner_edges
        The strongest colour edge before that, as between two touching balls. A ray with none
        repeats its boundary point.
    boundary_distances, inner_edge_distances
        The points' distances from the seed.
    boundary_scales, inner_edge_scales
        1 / (2 * the points' inlier tolerances).
    occluded_ray_count : float
        The rays that left the image or entered an accepted ball.
    neighbor_radius : float
        The radius of such a ball, or 0.
    """

    def __init__(self) -> None:
        self.boundary_points = RayPoints()
        self.inner_edges = RayPoints()
        if not cython.compiled:
            self.boundary_distances = create_zeros(RAY_COUNT)
            self.inner_edge_distances = create_zeros(RAY_COUNT)
            self.boundary_scales = create_zeros(RAY_COUNT)
            self.inner_edge_scales = create_zeros(RAY_COUNT)
            self.occluded_ray_count = self.neighbor_radius = 0.0


@cython.ccall
@cython.returns(RadialScan)
def scan_radially(sampler: ImageSampler, grid: Grid, seed: Seed) -> RadialScan:
    """Sample rays outwards from `seed` until each has left its region."""
    scan, rings, radius = RadialScan(), sampler.rings, seed.disc.radius
    ring_radii = cython.declare(RingRadiusArray)
    last_inside = cython.declare(RayArray)  # the distance of each ray's last foreground sample
    has_left_image = cython.declare(RayArray)
    midpoints = cython.declare(RayArray)
    ring_count = _trace_rays(sampler, seed, ring_radii, last_inside, has_left_image)
    _find_inner_edges(scan, rings, radius, ring_radii, ring_count, last_inside)
    # One step of bisection halves the uncertainty of each boundary point.
    for ray in range(RAY_COUNT):
        midpoints[ray] = last_inside[ray] + _get_ring_spacing(last_inside[ray], radius) / 2
    rings.set_ring(0, midpoints, 1, 0, 0)
    sampler.read_rings(0, 1, seed.color_class.index, False)
    for ray in range(RAY_COUNT):
        sign: cython.float = 2 * (rings.llr[ray] >= seed.llr_cutoff) - 1
        distance = midpoints[ray] + sign * (midpoints[ray] - last_inside[ray]) / 2
        has_boundary: cython.float = (has_left_image[ray] == 0) & (
            last_inside[ray] < ring_radii[ring_count - 1]
        )
        has_edge: cython.float = scan.inner_edge_distances[ray] > 0
        scan.boundary_distances[ray] = distance
        scan.boundary_points.weight[ray] = has_boundary
        scan.inner_edge_distances[ray] += (1 - has_edge) * distance
        scan.inner_edges.weight[ray] = has_edge * INNER_EDGE_WEIGHT + (1 - has_edge) * has_boundary
        scan.boundary_scales[ray] = 1 / (2 * (TOLERANCE_PX + TOLERANCE_FRACTION * distance))
        scan.inner_edge_scales[ray] = 1 / (
            2 * (TOLERANCE_PX + TOLERANCE_FRACTION * scan.inner_edge_distances[ray])
        )
    _set_positions(scan.boundary_points, rings, scan.boundary_distances)
    _set_positions(scan.inner_edges, rings, scan.inner_edge_distances)
    margin_px = 1 + radius / OCCLUSION_MARGIN_DIVISOR
    _remove_occluded(scan, grid, seed.color_class.index, has_left_image, margin_px)
    return scan


@cython.ccall
@cython.returns(Ellipse)
def fit_circle_consensus(scan: RadialScan, seed: Seed) -> Ellipse:
    """Return the circle or ellipse with the highest inlier score, or None if that is too low."""
    best: Ellipse = None
    disc, neighbor_radius = seed.disc, scan.neighbor_radius
    visible_ray_count = RAY_COUNT - scan.occluded_ray_count
    best_score: cython.float = MIN_CONSENSUS * visible_ray_count
    circle = create_ellipse(0, 0, 0, 0, 0)
    # Points 120° apart determine a whole ball best, and closer ones find a visible arc.
    for triplet_pass in range(TRIPLET_PASS_COUNT):
        points: RayPoints = scan.inner_edges if triplet_pass % 2 else scan.boundary_points
        ray_step: cython.int = RAY_COUNT // 3 >> triplet_pass // 2
        for start in range(2 if triplet_pass < 2 else RAY_COUNT // TRIPLET_START_STEP):
            if fit_circle_to_triplet(points, TRIPLET_START_STEP * start, ray_step, circle):
                score: cython.float = _score_circle(scan, circle, disc)
                if score > best_score:
                    best, best_score = circle, score
                    circle = create_ellipse(0, 0, 0, 0, 0)
        if best_score > EARLY_EXIT_CONSENSUS * RAY_COUNT:
            return best
    ellipse: Ellipse = _fit_boundary_ellipse(scan.boundary_points)
    if ellipse is not None and ellipse.radius > MIN_ROUNDNESS * ellipse.compute_elongation():
        tolerance_px = TOLERANCE_PX + TOLERANCE_FRACTION * ellipse.radius
        score = compute_inlier_score(scan.boundary_points, ellipse, tolerance_px)
        score -= RAY_COUNT * ELONGATION_PENALTY * ellipse.compute_elongation() / ellipse.radius
        if score > best_score:
            best, best_score = ellipse, score
    # Accepted balls occlude too many rays for a reliable fit, so a neighbour's radius is the prior.
    is_enclosed: cython.bint = (
        scan.occluded_ray_count > ENCLOSED_RAY_FRACTION * RAY_COUNT
        and disc.radius < neighbor_radius
    )
    if is_enclosed and (
        best is None or abs(best.radius / neighbor_radius - 1) > NEIGHBOR_SIZE_TOLERANCE
    ):
        return create_ellipse(disc.x, disc.y, neighbor_radius, 0, 0)
    if best is None:
        return None
    # Most clutter is small or weak in colour. Rejecting it here saves the search for its edges.
    llr_deficit: cython.float = max(0.0, seed.color_class.median_llr - seed.mean_llr)
    min_fraction = (
        SIZE_PENALTY * (1 + seed.min_radius / best.radius) + PENALTY_PER_LLR * llr_deficit
    )
    return best if best_score > min_fraction * visible_ray_count else None


@cython.cfunc
@cython.inline
def _trace_rays(
    sampler: ImageSampler,
    seed: Seed,
    ring_radii: cython.p_float,
    last_inside: cython.p_float,
    has_left_image: cython.p_float,
) -> cython.Py_ssize_t:
    """Write the three arrays, following each ray across gaps. Return the number of rings used."""
    rings, radius = sampler.rings, seed.disc.radius
    is_open = cython.declare(RayArray)  # 1 while a ray may still be inside the region
    rings.center_x, rings.center_y = seed.disc.x, seed.disc.y
    for ray in range(RAY_COUNT):
        last_inside[ray] = FIRST_RING_RADII * radius / 2
        is_open[ray] = 1
        has_left_image[ray] = 0
    read_count: cython.Py_ssize_t = 0
    for ring in range(RING_COUNT):
        if ring == read_count:
            read_count = _read_ring_batch(sampler, seed, ring_radii, is_open, read_count)
        ring_radius = ring_radii[ring]
        spacing = _get_ring_spacing(ring_radius, radius)
        max_gap: cython.float = spacing + max(MIN_GAP_PX, MAX_GAP_RADII * radius)
        open_count: cython.float = 0
        for ray in range(RAY_COUNT):
            llr, previous = rings.llr[ring * RAY_COUNT + ray], last_inside[ray]
            has_left_image[ray] += (
                is_open[ray] * (llr < 0) * ((ring_radius - previous <= spacing) | (ring == 0))
            )
            last_inside[ray] = previous + is_open[ray] * (llr >= seed.llr_cutoff) * (
                ring_radius - previous
            )
            is_open[ray] *= (ring_radius - last_inside[ray] < max_gap) & (llr >= 0)
            open_count += is_open[ray]
        if open_count <= (MAX_UNFINISHED_RAYS if ring_radius > FAR_RING_RADII * radius else 0):
            return ring + 1
    return RING_COUNT


@cython.cfunc
def _read_ring_batch(
    sampler: ImageSampler,
    seed: Seed,
    ring_radii: cython.p_float,
    is_open: cython.p_float,
    first_ring: cython.Py_ssize_t,
) -> cython.Py_ssize_t:
    """Read several rings, so that their cache misses overlap. Return the next unread ring."""
    radius = seed.disc.radius
    end: cython.Py_ssize_t = first_ring + RING_BATCH_SIZE
    if first_ring == 0:
        end += cython.cast(cython.int, 2 * min(MAX_FIRST_BATCH_RADIUS_PX, radius))
    end = min(RING_COUNT, end)
    for ring in range(first_ring, end):
        if ring == 0:
            ring_radii[ring] = FIRST_RING_RADII * radius
        else:
            ring_radii[ring] = ring_radii[ring - 1] + _get_ring_spacing(
                ring_radii[ring - 1], radius
            )
        # A closed ray samples the seed's centre, which is already in the cache.
        sampler.rings.set_ring(ring, is_open, ring_radii[ring], 0, 0)
    sampler.read_rings(first_ring, end - first_ring, seed.color_class.index, False)
    return end


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _get_ring_spacing(ring_radius: cython.float, seed_radius: cython.float) -> cython.float:
    return max(1, RING_SPACING_FRACTION * max(ring_radius, seed_radius))


@cython.cfunc
@cython.inline
def _remove_occluded(
    scan: RadialScan,
    grid: Grid,
    class_index: cython.int,
    has_left_image: cython.p_float,
    margin_px: cython.float,
) -> cython.int:
    """Zero the weights of points inside accepted balls, and count the occluded rays."""
    boundary, edges = scan.boundary_points, scan.inner_edges
    boundary_weights = cython.declare(RayArray)
    edge_weights = cython.declare(RayArray)
    for ray in range(RAY_COUNT):
        boundary_weights[ray], edge_weights[ray] = boundary.weight[ray], edges.weight[ray]
    occluder_radius = grid.remove_occluded(class_index, edges, margin_px)
    scan.neighbor_radius = max(
        occluder_radius, grid.remove_occluded(class_index, boundary, margin_px)
    )
    for ray in range(RAY_COUNT):
        is_blocked: cython.bint = edges.weight[ray] < edge_weights[ray]
        boundary.weight[ray] *= 1 - is_blocked  # a point beyond another ball belongs to that ball
        scan.occluded_ray_count += (
            is_blocked | (boundary.weight[ray] < boundary_weights[ray]) | (has_left_image[ray] > 0)
        )
    return 0


@cython.cfunc
def _set_positions(points: RayPoints, rings: RingSamples, distances: cython.p_float) -> cython.int:
    for ray in range(RAY_COUNT):
        points.x[ray] = rings.center_x + distances[ray] * RAY_COS[ray]
        points.y[ray] = rings.center_y + distances[ray] * RAY_SIN[ray]
    return 0


@cython.cfunc
def _find_inner_edges(
    scan: RadialScan,
    rings: RingSamples,
    seed_radius: cython.float,
    ring_radii: cython.p_float,
    ring_count: cython.Py_ssize_t,
    last_inside: cython.p_float,
) -> cython.int:
    """Write the distance of each ray's strongest gradient peak that has foreground beyond it."""
    max_gradients = cython.declare(RayArray)
    distances = cython.declare(RayArray)
    for ray in range(RAY_COUNT):
        max_gradients[ray] = MIN_INNER_EDGE_CONTRAST * MIN_INNER_EDGE_CONTRAST
        distances[ray] = 0
    for ring in range(1, ring_count - 1):
        midpoint = (ring_radii[ring] + ring_radii[ring - 1]) / 2
        next_radius = ring_radii[ring + 1]
        decay: cython.float = 1 / (1 + INNER_EDGE_DECAY * max(0, midpoint / seed_radius - 1))
        for ray in range(RAY_COUNT):
            index = ring * RAY_COUNT + ray
            # The gradient of shading grows towards a ball's boundary, while an edge is a peak.
            gradient: cython.float = _compute_squared_gradient(rings, index)
            gradient *= gradient > _compute_squared_gradient(rings, index + RAY_COUNT)
            gradient *= decay * (next_radius < last_inside[ray])
            distances[ray] += (gradient > max_gradients[ray]) * (midpoint - distances[ray])
            max_gradients[ray] = max(max_gradients[ray], gradient)
    for ray in range(RAY_COUNT):
        scan.inner_edge_distances[ray] = distances[ray]
    return 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _compute_squared_gradient(rings: RingSamples, index: cython.Py_ssize_t) -> cython.float:
    """Return the squared colour difference from the previous sample of the same ray."""
    intensity = rings.intensity[index] - rings.intensity[index - RAY_COUNT]
    red_green = rings.red_green[index] - rings.red_green[index - RAY_COUNT]
    yellow_blue = rings.yellow_blue[index] - rings.yellow_blue[index - RAY_COUNT]
    return intensity * intensity + red_green * red_green + yellow_blue * yellow_blue


@cython.cfunc
@cython.inline
def _score_circle(scan: RadialScan, circle: Ellipse, disc: Ellipse) -> cython.float:
    """Return the inlier score of `circle`, or 0 if it does not contain the seed's centre."""
    dx, dy = disc.x - circle.x, disc.y - circle.y
    power = circle.radius * circle.radius - dx * dx - dy * dy  # of the seed's centre, negated
    if power <= 0:
        return 0
    inverse_radius = 1 / circle.radius
    total: cython.float = 0
    for ray in range(RAY_COUNT):
        projection = 2 * (dx * RAY_COS[ray] + dy * RAY_SIN[ray])
        boundary_score = _score_point(
            scan.boundary_distances[ray],
            scan.boundary_scales[ray],
            projection,
            power,
            inverse_radius,
        )
        edge_score = _score_point(
            scan.inner_edge_distances[ray],
            scan.inner_edge_scales[ray],
            projection,
            power,
            inverse_radius,
        )
        score: cython.float = max(
            scan.boundary_points.weight[ray] * boundary_score,
            scan.inner_edges.weight[ray] * edge_score,
        )
        score = max(0, score)
        total += score
    total /= 1 + ARC_WEIGHT
    if scan.neighbor_radius > 0:  # the balls of a cluster have nearly the same size
        size_difference: cython.float = min(
            1.0, NEIGHBOR_SIZE_SLOPE * abs(circle.radius / scan.neighbor_radius - 1)
        )
        total *= 1 + NEIGHBOR_SIZE_BONUS * (0.5 - size_difference)
    return total


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _score_point(
    distance: cython.float,
    scale: cython.float,
    projection: cython.float,
    power: cython.float,
    inverse_radius: cython.float,
) -> cython.float:
    """Return a point's score, weighted by the length of arc that its ray represents."""
    # Near a circle, the algebraic distance over the diameter approximates the geometric distance.
    residual = (distance * (distance + projection) - power) * inverse_radius * scale
    return (1 - residual * residual) * (1 + ARC_WEIGHT * distance * inverse_radius)


@cython.cfunc
@cython.returns(Ellipse)
def _fit_boundary_ellipse(points: RayPoints) -> Ellipse:
    """Return the ellipse of a motion-blurred ball, or None if too few rays have a point."""
    count: cython.float = 0
    x: cython.float = 0
    y: cython.float = 0
    squared_sum: cython.float = 0
    for ray in range(RAY_COUNT):
        count += points.weight[ray]
        x += points.weight[ray] * points.x[ray]
        y += points.weight[ray] * points.y[ray]
    if count < MIN_ELLIPSE_RAY_FRACTION * RAY_COUNT:
        return None
    x, y = x / count, y / count
    for ray in range(RAY_COUNT):
        dx, dy = points.x[ray] - x, points.y[ray] - y
        squared_sum += points.weight[ray] * (dx * dx + dy * dy)
    radius = sqrt(squared_sum / count)
    initial = create_ellipse(x, y, radius, 0, 0)
    return fit_ellipse(points, initial, radius + 1, ELLIPSE_TOLERANCE_RADII * radius + 1, True)
