"""Subpixel edge detection along the rays of an ellipse, and the refit of the ellipse to them.

This is the caliper method: each ray samples a band across the ellipse, and its edge is the
centroid of the colour gradient's peak. It reads the image and the grid's suppression map, and
overwrites the sampler's `rings`.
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

SEARCH_BAND_RADII = cython.declare(cython.float, tuning.SEARCH_BAND_RADII)
MIN_SEARCH_BAND_PX = cython.declare(cython.float, tuning.MIN_SEARCH_BAND_PX)
INTENSITY_WEIGHT = cython.declare(cython.float, tuning.INTENSITY_WEIGHT)
EDGE_DROP_LLR = cython.declare(cython.float, LLR_PER_NAT * tuning.EDGE_DROP_NATS)
WIDE_EDGE_START_SAMPLES = cython.declare(cython.float, tuning.WIDE_EDGE_START_SAMPLES)
WIDE_EDGE_RANGE_SAMPLES = cython.declare(cython.float, tuning.WIDE_EDGE_RANGE_SAMPLES)
TOLERANCE_PX = cython.declare(cython.float, tuning.EDGE_TOLERANCE_PX)
TOLERANCE_RADII = cython.declare(cython.float, tuning.EDGE_TOLERANCE_RADII)
TOLERANCE_BLUR_FRACTION = cython.declare(cython.float, tuning.EDGE_TOLERANCE_BLUR_FRACTION)
OCCLUDED_EDGE_WEIGHT = cython.declare(cython.float, tuning.OCCLUDED_EDGE_WEIGHT)
BACKGROUND_EDGE_WEIGHT = cython.declare(cython.float, tuning.BACKGROUND_EDGE_WEIGHT)
MIN_ELLIPSE_GAIN_RAYS = cython.declare(cython.float, tuning.MIN_ELLIPSE_GAIN_RAYS)
MIN_ROUNDNESS = cython.declare(cython.float, tuning.MIN_ROUNDNESS)
CONVERGENCE_RADII = cython.declare(cython.float, tuning.CONVERGENCE_RADII)
MIN_INLIER_FRACTION = cython.declare(cython.float, tuning.MIN_INLIER_FRACTION)
SMALL_BALL_RADIUS_PX = cython.declare(cython.float, tuning.SMALL_BALL_RADIUS_PX)
SMALL_BALL_BAND_PX = cython.declare(cython.float, tuning.SMALL_BALL_BAND_PX)
SHADING_FRACTION = cython.declare(cython.float, tuning.SHADING_FRACTION)
MIN_SHADING_BLUR_PX = cython.declare(cython.float, tuning.MIN_SHADING_BLUR_PX)
MAX_SHADING_BLUR_PX = cython.declare(cython.float, tuning.MAX_SHADING_BLUR_PX)
CURVATURE_BIAS_PX2 = cython.declare(cython.float, tuning.CURVATURE_BIAS_PX2)


@cython.final
@cython.cclass
class EdgePoints(RayPoints):
    """The edge on each ray from (`center_x`, `center_y`). An occluded ray's has no weight.

    Attributes
    ----------
    radial_distances, contrast, gradient, inner_llr, outer_llr
        For each ray: the edge's distance from the centre, its colour difference, its peak
        gradient in grey levels per pixel, and the llr on each side of it.
    blur_px, mean_blur_px : float
        The harmonic and arithmetic means of the edges' widths, beyond that of a step edge. In
        motion blur, the sharp sides dominate the former, and the soft ends the latter.
    spacing_px, tolerance_px : float
        The distance between a ray's samples, and the maximum residual of an inlier.
    neighbor_radius : float
        The radius of an accepted ball that occludes some rays, or 0.
    llr_cutoff : float
        That of the seed.
    """

    def __init__(self) -> None:
        if not cython.compiled:
            super().__init__()
            self.radial_distances = create_zeros(RAY_COUNT)
            self.contrast = create_zeros(RAY_COUNT)
            self.gradient = create_zeros(RAY_COUNT)
            self.inner_llr = create_zeros(RAY_COUNT)
            self.outer_llr = create_zeros(RAY_COUNT)


@cython.ccall
@cython.returns(EdgePoints)
def find_edges(sampler: ImageSampler, grid: Grid, seed: Seed, ellipse: Ellipse) -> EdgePoints:
    """Return the edges near `ellipse`. Those inside accepted balls have a low weight."""
    edges, class_index = EdgePoints(), seed.color_class.index
    distances = cython.declare(RayArray)
    compute_radial_distances(ellipse, RAY_COS, RAY_SIN, distances)
    edges.center_x, edges.center_y = ellipse.x, ellipse.y
    for ray in range(RAY_COUNT):
        edges.x[ray] = edges.center_x + distances[ray] * RAY_COS[ray]
        edges.y[ray] = edges.center_y + distances[ray] * RAY_SIN[ray]
        edges.weight[ray] = 1
    edges.neighbor_radius = grid.remove_occluded(class_index, edges, 1)
    edges.llr_cutoff = seed.llr_cutoff
    for ray in range(RAY_COUNT):
        edges.weight[ray] = max(edges.weight[ray], OCCLUDED_EDGE_WEIGHT)
    band_px = max(MIN_SEARCH_BAND_PX, SEARCH_BAND_RADII * ellipse.radius)
    _search_band(edges, sampler, class_index, distances, band_px, 1, 0)
    edges.tolerance_px = (
        TOLERANCE_PX + TOLERANCE_RADII * ellipse.radius + TOLERANCE_BLUR_FRACTION * edges.blur_px
    )
    return edges


@cython.ccall
@cython.returns(EdgePoints)
def find_subpixel_edges(
    sampler: ImageSampler, class_index: cython.int, ellipse: Ellipse, coarse_edges: EdgePoints
) -> EdgePoints:
    """Return an accepted ball's edges, measured coarse to fine."""
    edges = coarse_edges
    needs_pass: cython.bint = _has_shading_bias(edges, ellipse)
    while needs_pass or edges.spacing_px > max(1.0, edges.blur_px / 2):
        needs_pass = False
        previous = edges
        edges = _copy_weights(previous, previous.center_x, previous.center_y)
        band_px = max(
            MIN_FINE_BAND_PX,
            FINE_BAND_SPACINGS * previous.spacing_px,
            FINE_BAND_BLURS * previous.blur_px,
        )
        shading_fraction = SHADING_FRACTION * _has_shading_bias(previous, ellipse)
        _search_band(
            edges, sampler, class_index, previous.radial_distances, band_px, 1, shading_fraction
        )
        if edges.spacing_px > MAX_SPACING_RATIO * previous.spacing_px:
            break
    distances = cython.declare(RayArray)
    if ellipse.radius < SMALL_BALL_RADIUS_PX and coarse_edges.blur_px < 1:
        compute_radial_distances(ellipse, RAY_COS, RAY_SIN, distances)
        edges = _copy_weights(coarse_edges, ellipse.x, ellipse.y)
        _search_band(edges, sampler, class_index, distances, SMALL_BALL_BAND_PX, 0.5, 0)
    # Averaging over a pixel moves the gradient peak of a convex edge inwards.
    for ray in range(RAY_COUNT):
        edges.x[ray] += CURVATURE_BIAS_PX2 / ellipse.radius * RAY_COS[ray]
        edges.y[ray] += CURVATURE_BIAS_PX2 / ellipse.radius * RAY_SIN[ray]
    return edges


@cython.cfunc
@cython.inline
def _has_shading_bias(edges: EdgePoints, ellipse: Ellipse) -> cython.bint:
    """Return whether blur mixes the ball's shading into its edge, but leaves its interior pure."""
    return (
        ellipse.radius >= SMALL_BALL_RADIUS_PX
        and edges.blur_px > MIN_SHADING_BLUR_PX
        and edges.mean_blur_px < MAX_SHADING_BLUR_PX
    )


@cython.cfunc
@cython.returns(EdgePoints)
def _copy_weights(source: EdgePoints, center_x: cython.float, center_y: cython.float) -> EdgePoints:
    edges = EdgePoints()
    edges.center_x, edges.center_y = center_x, center_y
    edges.tolerance_px = source.tolerance_px
    edges.llr_cutoff = source.llr_cutoff
    for ray in range(RAY_COUNT):
        edges.weight[ray] = source.weight[ray]
    return edges


@cython.cfunc
def _search_band(
    edges: EdgePoints,
    sampler: ImageSampler,
    class_index: cython.int,
    distances: cython.p_float,
    band_px: cython.float,
    min_spacing_px: cython.float,
    shading_fraction: cython.float,
) -> cython.int:
    """Write to `edges` each ray's gradient peak within `band_px` of `distances`."""
    rings = sampler.rings
    requested_count: cython.float = 2 * band_px / min_spacing_px + 1.5
    count: cython.Py_ssize_t = MAX_BAND_SAMPLES
    if MIN_BAND_SAMPLES < requested_count < MAX_BAND_SAMPLES:
        count = cython.cast(cython.int, requested_count)
    spacing: cython.float = 2 * band_px / (count - 1)
    rings.center_x, rings.center_y = edges.center_x, edges.center_y
    for ring in range(count):
        rings.set_ring(ring, distances, 1, ring * spacing - band_px, 0)
    sampler.read_rings(0, count, class_index, spacing < MAX_BILINEAR_SPACING_PX)
    gradients = cython.declare(BandArray)
    contrasts = cython.declare(RayArray)  # across the whole band
    # These three are in samples.
    centroids = cython.declare(RayArray)  # of the whole band's gradient
    positions = cython.declare(RayArray)
    widths = cython.declare(RayArray)
    if spacing >= MIN_MEDIAN_SPACING_PX:
        _apply_median_filter(rings.intensity, count)
        _apply_median_filter(rings.red_green, count)
        _apply_median_filter(rings.yellow_blue, count)
        _apply_median_filter(rings.llr, count)
    _compute_gradients(rings, count, shading_fraction, gradients, contrasts, centroids)
    min_peak_fraction: cython.float = (
        SMALL_BALL_SHADING_PEAK_FRACTION if min_spacing_px < 1 else SHADING_PEAK_FRACTION
    )
    _locate_peaks(edges, rings, count, gradients, positions, widths, min_peak_fraction)
    for ray in range(RAY_COUNT):
        # The peak of a heavily blurred edge is noise, so the whole band's centroid replaces it.
        full_width = contrasts[ray] / edges.gradient[ray]
        blend: cython.float = (full_width - WIDE_EDGE_START_SAMPLES) / WIDE_EDGE_RANGE_SAMPLES
        blend = min(max(blend, 0), 1)
        positions[ray] += blend * (centroids[ray] - positions[ray])
        widths[ray] += blend * (2 * full_width - widths[ray])
    for ray in range(RAY_COUNT):
        edges.weight[ray] *= rings.llr[(count // 2 + 1) * RAY_COUNT + ray] >= 0
    weight_sum: cython.float = 0
    inverse_width_sum: cython.float = 1e-9
    width_sum: cython.float = 0
    for ray in range(RAY_COUNT):
        distance = distances[ray] - band_px + positions[ray] * spacing
        edges.radial_distances[ray] = distance
        edges.gradient[ray] = edges.gradient[ray] / spacing
        edges.x[ray] = rings.center_x + distance * RAY_COS[ray]
        edges.y[ray] = rings.center_y + distance * RAY_SIN[ray]
        weight_sum += edges.weight[ray]
        width_sum += edges.weight[ray] * widths[ray] * spacing
        inverse_width_sum += edges.weight[ray] / (widths[ray] * spacing + 1)
    edges.spacing_px = spacing
    edges.visible_ray_count = weight_sum
    step_width: cython.float = max(MIN_EDGE_WIDTH_PX, MIN_EDGE_WIDTH_SPACINGS * spacing)
    edges.blur_px = max(0.0, weight_sum / inverse_width_sum - 1 - step_width)
    edges.mean_blur_px = max(0.0, width_sum / max(1.0, weight_sum) - step_width)
    return 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _apply_median_filter(values: cython.p_float, ring_count: cython.Py_ssize_t) -> cython.int:
    """Apply a recursive median filter of three samples along each ray, in place."""
    for index in range(RAY_COUNT, (ring_count - 1) * RAY_COUNT):
        low: cython.float = min(values[index - RAY_COUNT], values[index + RAY_COUNT])
        high: cython.float = max(values[index - RAY_COUNT], values[index + RAY_COUNT])
        values[index] = min(max(values[index], low), high)
    return 0


@cython.cfunc
def _compute_gradients(
    rings: RingSamples,
    ring_count: cython.Py_ssize_t,
    shading_fraction: cython.float,
    gradients: cython.p_float,
    contrasts: cython.p_float,
    centroids: cython.p_float,
) -> cython.int:
    """Write the colour gradient between consecutive rings, and each ray's contrast and centroid.

    Where the ball's colour ends, the gradient is projected on the direction from the inner colour
    to the outer one, which rejects noise and print. Between two balls there is no such direction,
    so its magnitude is used.

    A ball darkens towards its boundary, which biases a blurred edge inwards. Darkening only scales
    the ball's colour, so `shading_fraction` of the component along that colour is removed.
    """
    axis_intensity = cython.declare(RayArray)
    axis_red_green = cython.declare(RayArray)
    axis_yellow_blue = cython.declare(RayArray)
    is_boundary = cython.declare(RayArray)
    moments = cython.declare(RayArray)
    # A colour difference.
    intensity: cython.float
    red_green: cython.float
    yellow_blue: cython.float
    for ray in range(RAY_COUNT):
        last = (ring_count - 1) * RAY_COUNT + ray
        intensity = INTENSITY_WEIGHT * (rings.intensity[last] - rings.intensity[ray])
        red_green = rings.red_green[last] - rings.red_green[ray]
        yellow_blue = rings.yellow_blue[last] - rings.yellow_blue[ray]
        inner_intensity: cython.float = INTENSITY_WEIGHT * rings.intensity[ray]
        inner_red_green, inner_yellow_blue = rings.red_green[ray], rings.yellow_blue[ray]
        squared_norm = (
            inner_intensity * inner_intensity
            + inner_red_green * inner_red_green
            + inner_yellow_blue * inner_yellow_blue
            + 1
        )
        shading = (
            shading_fraction
            * (
                intensity * inner_intensity
                + red_green * inner_red_green
                + yellow_blue * inner_yellow_blue
            )
            / squared_norm
        )
        axis_intensity[ray] = intensity - shading * inner_intensity
        axis_red_green[ray] = red_green - shading * inner_red_green
        axis_yellow_blue[ray] = yellow_blue - shading * inner_yellow_blue
        contrast = sqrt(
            intensity * intensity + red_green * red_green + yellow_blue * yellow_blue + 1
        )
        scale = contrast / (
            intensity * axis_intensity[ray]
            + red_green * axis_red_green[ray]
            + yellow_blue * axis_yellow_blue[ray]
            + 1
        )
        axis_intensity[ray] *= scale
        axis_red_green[ray] *= scale
        axis_yellow_blue[ray] *= scale
        inner_llr = max(rings.llr[ray], rings.llr[RAY_COUNT + ray])
        is_boundary[ray] = rings.llr[last] + EDGE_DROP_LLR < inner_llr
        contrasts[ray] = is_boundary[ray] * (rings.llr[last] >= 0) * contrast
        moments[ray] = 0
    for ring in range(ring_count - 1):
        position: cython.float = ring + 0.5
        for ray in range(RAY_COUNT):
            index = ring * RAY_COUNT + ray
            outer = index + RAY_COUNT
            intensity = INTENSITY_WEIGHT * (rings.intensity[outer] - rings.intensity[index])
            red_green = rings.red_green[outer] - rings.red_green[index]
            yellow_blue = rings.yellow_blue[outer] - rings.yellow_blue[index]
            projection: cython.float = (
                intensity * axis_intensity[ray]
                + red_green * axis_red_green[ray]
                + yellow_blue * axis_yellow_blue[ray]
            )
            magnitude = sqrt(
                intensity * intensity + red_green * red_green + yellow_blue * yellow_blue
            )
            gradient: cython.float = magnitude + is_boundary[ray] * (max(0, projection) - magnitude)
            gradients[index] = gradient * (rings.llr[outer] >= 0)
            moments[ray] += projection * position
    for ray in range(RAY_COUNT):
        centroid: cython.float = moments[ray] / (contrasts[ray] + MIN_GRADIENT)
        centroids[ray] = min(max(centroid, 0), ring_count - 1)
    return 0


@cython.cfunc
def _locate_peaks(
    edges: EdgePoints,
    rings: RingSamples,
    ring_count: cython.Py_ssize_t,
    gradients: cython.p_float,
    positions: cython.p_float,
    widths: cython.p_float,
    min_peak_fraction: cython.float,
) -> cython.int:
    """Write the centroid and width, in samples, of the gradient above `min_peak_fraction`."""
    peak_rings = cython.declare(RayArray)
    peaks = cython.declare(RayArray)
    masses = cython.declare(RayArray)
    moments = cython.declare(RayArray)
    position: cython.float
    for ray in range(RAY_COUNT):
        peak_rings[ray] = 0
        peaks[ray] = MIN_GRADIENT
        masses[ray] = 1e-6
        moments[ray] = 0
        edges.outer_llr[ray] = NO_OUTER_LLR
    for ring in range(ring_count - 1):
        position = ring
        for ray in range(RAY_COUNT):
            index = ring * RAY_COUNT + ray
            peak_rings[ray] += (gradients[index] > peaks[ray]) * (position - peak_rings[ray])
            peaks[ray] = max(peaks[ray], gradients[index])
    for ring in range(ring_count - 1):
        position = ring
        for ray in range(RAY_COUNT):
            index = ring * RAY_COUNT + ray
            offset = position - peak_rings[ray]
            gradient: cython.float = gradients[index] * (
                offset * offset <= PEAK_HALF_WIDTH_SAMPLES * PEAK_HALF_WIDTH_SAMPLES
            )
            excess: cython.float = max(0, gradient - min_peak_fraction * peaks[ray])
            edges.contrast[ray] += gradient
            masses[ray] += excess
            moments[ray] += excess * position
            inner_llr: cython.float = rings.llr[index] * (offset <= 0)
            outer_llr: cython.float = rings.llr[index + RAY_COUNT]
            outer_llr += INVALID_LLR_OFFSET * ((offset < 0) | (outer_llr < 0))
            edges.inner_llr[ray] = max(edges.inner_llr[ray], inner_llr)
            edges.outer_llr[ray] = min(edges.outer_llr[ray], outer_llr)
    for ray in range(RAY_COUNT):
        positions[ray] = (2 * moments[ray] / masses[ray] + 1) / 2
        widths[ray] = masses[ray] / ((1 - min_peak_fraction) * peaks[ray])
        edges.gradient[ray] = peaks[ray]
    return 0


@cython.ccall
@cython.returns(Ellipse)
def fit_to_edges(edges: EdgePoints, initial: Ellipse, allows_elongation: cython.bint) -> Ellipse:
    """Return the circle that fits `edges`, or an ellipse that fits clearly better, or None.

    This sets the weight of each edge inside an accepted ball to 0 or 1.
    """
    tolerance, points = edges.tolerance_px, _weight_by_color(edges)
    circle = _find_consensus_circle(points, edges, initial)
    fitted = fit_ellipse(points, circle, CIRCLE_FIT_START * tolerance, FIT_END * tolerance, False)
    score = compute_inlier_score(edges, fitted, tolerance)
    if allows_elongation and score + MIN_ELLIPSE_GAIN_RAYS < edges.visible_ray_count:
        start = initial if initial.compute_elongation() > 0 else fitted
        ellipse = fit_ellipse(
            points, start, ELLIPSE_FIT_START * tolerance, FIT_END * tolerance, True
        )
        gain = compute_inlier_score(points, ellipse, tolerance)
        gain -= compute_inlier_score(points, fitted, tolerance)
        if (
            ellipse.radius > MIN_ROUNDNESS * ellipse.compute_elongation()
            and gain > MIN_ELLIPSE_GAIN_RAYS
        ):
            fitted = ellipse
            score = compute_inlier_score(edges, ellipse, tolerance)
    is_valid: cython.bint = (
        fitted.radius > 1 and _compute_update_size(initial, fitted) < initial.radius
    )
    if not (is_valid and score > MIN_INLIER_FRACTION * edges.visible_ray_count):
        return None
    if edges.neighbor_radius > 0:
        _resolve_occlusion(edges, fitted)
    return fitted


@cython.ccall
@cython.exceptval(-1, check=False)
def has_converged(initial: Ellipse, fitted: Ellipse) -> cython.bint:
    """Return whether the update is so small that `find_edges` would find the same edges."""
    return (
        _compute_update_size(initial, fitted) < CONVERGENCE_RADII * initial.radius + CONVERGENCE_PX
    )


@cython.ccall
@cython.returns(Ellipse)
def refine_subpixel(edges: EdgePoints, ellipse: Ellipse) -> Ellipse:
    """Return an accepted ball's final fit to the result of `find_subpixel_edges`."""
    tolerance, points = edges.tolerance_px, _weight_by_color(edges)
    is_elongated: cython.bint = ellipse.compute_elongation() > 0
    fitted = fit_ellipse(points, ellipse, SUBPIXEL_FIT_START * tolerance, tolerance, is_elongated)
    score = compute_inlier_score(edges, fitted, tolerance)
    if score < MIN_UNOCCLUDED_INLIER_FRACTION * edges.visible_ray_count:
        # An occluder's edge diverges slowly from the ball's, so it needs a tighter tolerance.
        fitted = fit_ellipse(points, fitted, tolerance, tolerance / 2, is_elongated)
    return fitted


@cython.cfunc
@cython.inline
@cython.returns(RayPoints)
def _weight_by_color(edges: EdgePoints) -> RayPoints:
    """Return the points, with a lower weight where the inner side lacks the ball's colour."""
    points = RayPoints()
    for ray in range(RAY_COUNT):
        points.x[ray], points.y[ray] = edges.x[ray], edges.y[ray]
        is_background: cython.float = edges.inner_llr[ray] < edges.llr_cutoff
        points.weight[ray] = edges.weight[ray] * (1 + is_background * (BACKGROUND_EDGE_WEIGHT - 1))
    return points


@cython.cfunc
@cython.inline
def _compute_update_size(initial: Ellipse, fitted: Ellipse) -> cython.float:
    dx, dy, dr = fitted.x - initial.x, fitted.y - initial.y, fitted.radius - initial.radius
    return sqrt(dx * dx + dy * dy + dr * dr) + abs(
        fitted.compute_elongation() - initial.compute_elongation()
    )


@cython.cfunc
@cython.returns(Ellipse)
def _find_consensus_circle(points: RayPoints, edges: EdgePoints, fallback: Ellipse) -> Ellipse:
    """Return the circle through three of `points` that has the highest inlier score."""
    best, circle = fallback, create_ellipse(0, 0, 0, 0, 0)
    best_score: cython.float = 0
    # The triplets start at every second ray: first those 120° apart, then those 60° apart.
    for triplet in range(RAY_COUNT // 6 + RAY_COUNT // 2):
        ray_step: cython.int = RAY_COUNT // 3 if triplet < RAY_COUNT // 6 else RAY_COUNT // 6
        if not fit_circle_to_triplet(points, 2 * triplet % RAY_COUNT, ray_step, circle):
            continue
        squared_radius = circle.radius * circle.radius
        scale = 1 / (2 * circle.radius * edges.tolerance_px)
        score: cython.float = 0
        for ray in range(RAY_COUNT):
            dx, dy = points.x[ray] - circle.x, points.y[ray] - circle.y
            residual = (dx * dx + dy * dy - squared_radius) * scale
            closeness: cython.float = max(0, 1 - residual * residual)
            score += points.weight[ray] * closeness
        if score > best_score:
            best, best_score = circle, score
            circle = create_ellipse(0, 0, 0, 0, 0)
            if best_score > EARLY_EXIT_INLIER_FRACTION * edges.visible_ray_count:
                break
    return best


@cython.cfunc
def _resolve_occlusion(edges: EdgePoints, ellipse: Ellipse) -> cython.int:
    """Keep an edge inside an accepted ball only if it and an adjacent edge are inliers.

    Those show that this ball is in front of the other, or touches it.
    """
    cos = cython.declare(RayArray)
    sin = cython.declare(RayArray)
    residuals = cython.declare(RayArray)
    is_inlier = cython.declare(RayIntArray)
    compute_residuals(edges, ellipse, cos, sin, residuals)
    for ray in range(RAY_COUNT):
        is_inlier[ray] = abs(residuals[ray]) < edges.tolerance_px / 2
    edges.visible_ray_count = 0
    for ray in range(RAY_COUNT):
        if 0 < edges.weight[ray] < 1:
            edges.weight[ray] = is_inlier[ray] & (
                is_inlier[(ray + 1) % RAY_COUNT] | is_inlier[(ray + RAY_COUNT - 1) % RAY_COUNT]
            )
        edges.visible_ray_count += edges.weight[ray]
    return 0
