"""Feature extraction: describe a fitted ellipse to the classifier, whatever the ball's hue.

There are scalar features, and a polar patch with a column for each ray. `create_candidate` writes
those that describe the edges, and `sample_patch` the rest. This reads the edges, the image and
the grid's suppression map, and overwrites the sampler's `rings`. docs/maths.md has the definitions.
"""

import cython

from ball_detector.detection.kernels import tuning
from ball_detector.detection.kernels.edges import EdgePoints
from ball_detector.detection.kernels.ellipse import Ellipse
from ball_detector.detection.kernels.grid import Grid
from ball_detector.detection.kernels.sampling import ImageSampler, RingSamples
from ball_detector.detection.kernels.seeding import Seed

if not cython.compiled:
    from ball_detector.detection.kernels.ellipse import *
    from ball_detector.detection.kernels.uncompiled import *

# In the order of the enum in features.pxd.
FEATURE_NAMES = (
    "inlier_fraction",
    "best_arc",
    "tangent_alignment",
    "occluded_fraction",
    "leakage",
    "contrast",
    "elongation",
    "inverse_size",
    "log_radius",
    "relative_blur",
    "relative_mean_blur",
    "seed_deficit",
    "seed_radius_ratio",
    "is_region",
    "overlap_fraction",
    "size_mismatch",
    "hole_fraction",
    "llr_deficit",
    "body_nats",
    "hue_error",
    "saturation",
    "chroma_ratio",
)
PATCH_RING_RADII = [0.2, 0.45, 0.68, 0.86, 1.14, 1.35, 1.62, 2.0]
INTENSITY_WEIGHT = cython.declare(cython.float, tuning.INTENSITY_WEIGHT)


@cython.final
@cython.freelist(4)
@cython.cclass
class Patch:
    """The classifier's input for each ray. features.pxd lists the rows of `values`."""

    def __init__(self) -> None:
        if not cython.compiled:
            self.values = create_zeros(PATCH_ROW_COUNT * RAY_COUNT)


@cython.final
@cython.no_gc
@cython.freelist(16)
@cython.cclass
class Candidate:
    """An `ellipse` with its `edges`, `features`, `patch` and `log_odds`.

    `body_llr`, `intensity`, `red_green` and `yellow_blue` are means over its foreground.
    `is_verified` says that it passed the gate, without which it has only its edge features.
    """

    def __init__(self) -> None:
        self.patch = Patch()
        if not cython.compiled:
            self.features = create_zeros(FEATURE_COUNT)
            self.intensity = self.red_green = self.yellow_blue = 0.0
            self.body_llr = self.log_odds = 0.0
            self.is_verified = False


@cython.ccall
@cython.returns(Candidate)
def create_candidate(
    sampler: ImageSampler, seed: Seed, ellipse: Ellipse, edges: EdgePoints, is_region: cython.bint
) -> Candidate:
    """Return a candidate with its edge features. `is_region` says that no edge fit positions it."""
    candidate = Candidate()
    candidate.seed = seed
    candidate.ellipse = ellipse
    candidate.edges = edges
    candidate.body_llr = seed.mean_llr
    radius = ellipse.radius
    candidate.features[OCCLUDED_FRACTION] = 1 - edges.visible_ray_count / RAY_COUNT
    candidate.features[ELONGATION] = ellipse.compute_elongation() / radius
    candidate.features[INVERSE_SIZE] = min(1.0, seed.min_radius / radius)
    candidate.features[LOG_RADIUS] = log(radius)
    candidate.features[RELATIVE_BLUR] = min(1.0, edges.blur_px / radius)
    candidate.features[RELATIVE_MEAN_BLUR] = min(1.0, edges.mean_blur_px / radius)
    candidate.features[SEED_DEFICIT] = _compute_deficit(candidate)
    candidate.features[SEED_RADIUS_RATIO] = _clip_input(seed.disc.radius / radius)
    candidate.features[IS_REGION] = is_region
    _extract_edge_features(candidate)
    _extract_tangent_alignment(candidate, sampler)
    return candidate


@cython.ccall
@cython.exceptval(-1, check=False)
def sample_patch(candidate: Candidate, sampler: ImageSampler, grid: Grid) -> cython.int:
    """Sample rings inside and around a candidate, and complete its patch and features."""
    rings, ellipse = sampler.rings, candidate.ellipse
    for ring in range(PATCH_RING_COUNT):
        rings.set_elliptical_ring(ring, ellipse, PATCH_RING_RADII[ring])
    is_bilinear: cython.bint = ellipse.radius < MAX_BILINEAR_RADIUS_PX
    sampler.read_rings(0, PATCH_RING_COUNT, candidate.seed.color_class.index, is_bilinear)
    weights = cython.declare(BodyArray)
    _weight_body_samples(candidate, rings, grid, weights)
    _extract_color_features(candidate, rings, weights)
    _normalize_samples(candidate, rings)
    return 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _clip_input(value: cython.float) -> cython.float:
    limit: cython.float = MAX_INPUT
    return min(max(value, -limit), limit)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _compute_chroma(red_green: cython.float, yellow_blue: cython.float) -> cython.float:
    return sqrt(red_green * red_green + yellow_blue * yellow_blue)


@cython.cfunc
@cython.inline
def _compute_deficit(candidate: Candidate) -> cython.float:
    """Return how far the candidate's llr is below the median of the model's ball."""
    return max(0.0, candidate.seed.color_class.median_llr - candidate.body_llr) / LLR_SCALE


@cython.cfunc
def _extract_edge_features(candidate: Candidate) -> cython.int:
    """Write the features that measure how well the edge points follow the ellipse."""
    edges, patch, cutoff = candidate.edges, candidate.patch, candidate.seed.llr_cutoff
    model = candidate.seed.color_class
    chroma: cython.float = (
        _compute_chroma(model.red_green, model.yellow_blue) + CHROMA_OFFSET_LEVELS
    )
    cos = cython.declare(RayArray)
    sin = cython.declare(RayArray)
    residuals_px = cython.declare(RayArray)
    residuals = cython.declare(RayArray)  # in tolerances
    shifted_residuals = cython.declare(WrappedRayArray)  # index 0 is the last ray
    scores = cython.declare(WrappedRayArray)
    compute_residuals(edges, candidate.ellipse, cos, sin, residuals_px)
    for ray in range(RAY_COUNT):
        residuals[ray] = residuals_px[ray] / edges.tolerance_px + OCCLUDED_RESIDUAL * (
            1 - edges.weight[ray]
        )
        shifted_residuals[ray + 1] = shifted_residuals[ray + 1 + RAY_COUNT] = residuals[ray]
    shifted_residuals[0] = residuals[RAY_COUNT - 1]
    score_sum: cython.float = 1e-6
    contrast_sum: cython.float = 0
    leakage: cython.float = 0
    for ray in range(RAY_COUNT):
        # An edge must run along the ellipse, and not cross it as the sides of a polygon do.
        before: cython.float = abs(residuals[ray] - shifted_residuals[ray])
        after: cython.float = abs(residuals[ray] - shifted_residuals[ray + 2])
        slope: cython.float = min(before, after)
        weight = edges.weight[ray]
        score: cython.float = max(0, 1 - residuals[ray] * residuals[ray] - 2 * slope * slope)
        score *= weight
        contrast = edges.contrast[ray] / (edges.contrast[ray] + chroma)
        scores[ray] = scores[ray + RAY_COUNT] = score
        score_sum += score
        contrast_sum += score * contrast
        does_leak: cython.float = (edges.outer_llr[ray] >= cutoff) | (residuals[ray] > 1)
        leakage += weight * (edges.inner_llr[ray] >= cutoff) * does_leak * (1 - score)
        sharpness = edges.gradient[ray] * edges.spacing_px / (edges.contrast[ray] + 1)
        patch.values[EDGE_WEIGHT_ROW + ray] = weight
        patch.values[EDGE_SCORE_ROW + ray] = score
        patch.values[EDGE_RESIDUAL_ROW + ray] = weight * _clip_input(residuals[ray])
        patch.values[EDGE_CONTRAST_ROW + ray] = weight * contrast
        patch.values[EDGE_SHARPNESS_ROW + ray] = weight * sharpness
    best_arc_score: cython.float = 0
    for ray in range(RAY_COUNT):
        arc_score: cython.float = 0
        for offset in range(ARC_RAY_COUNT):
            arc_score += scores[ray + offset]
        best_arc_score = max(best_arc_score, arc_score)
    visible_count: cython.float = max(edges.visible_ray_count, ARC_RAY_COUNT)
    candidate.features[INLIER_FRACTION] = score_sum / visible_count
    candidate.features[BEST_ARC] = best_arc_score / ARC_RAY_COUNT
    candidate.features[LEAKAGE] = leakage / RAY_COUNT
    candidate.features[CONTRAST] = contrast_sum / score_sum
    return 0


@cython.cfunc
def _extract_tangent_alignment(candidate: Candidate, sampler: ImageSampler) -> cython.int:
    """Compare the gradient along the ellipse with that across it, at each edge point."""
    edges, ellipse, rings = candidate.edges, candidate.ellipse, sampler.rings
    rings.center_x, rings.center_y = edges.center_x, edges.center_y
    offset_px: cython.float = max(1.0, edges.spacing_px)
    rings.set_ring(0, edges.radial_distances, 1, 0, -offset_px)
    rings.set_ring(1, edges.radial_distances, 1, 0, offset_px)
    sampler.read_rings(0, 2, 0, True)
    patch = candidate.patch
    total: cython.float = 0
    for ray in range(RAY_COUNT):
        intensity = INTENSITY_WEIGHT * (rings.intensity[RAY_COUNT + ray] - rings.intensity[ray])
        red_green = rings.red_green[RAY_COUNT + ray] - rings.red_green[ray]
        yellow_blue = rings.yellow_blue[RAY_COUNT + ray] - rings.yellow_blue[ray]
        # One grey level is subtracted for noise.
        difference = (
            sqrt(intensity * intensity + red_green * red_green + yellow_blue * yellow_blue) - 1
        )
        # An elongated or off-centre ellipse is itself not perpendicular to the ray.
        cos, sin = RAY_COS[ray], RAY_SIN[ray]
        expected: cython.float = cos * (ellipse.y - rings.center_y) - sin * (
            ellipse.x - rings.center_x
        )
        expected += (
            2 * ellipse.elongation_sin * (cos * cos - sin * sin)
            - 4 * ellipse.elongation_cos * cos * sin
        )
        slope: cython.float = (
            difference / (2 * offset_px * edges.gradient[ray]) - abs(expected) / ellipse.radius
        )
        alignment: cython.float = max(0, 1 - 4 * slope * slope)
        alignment *= edges.weight[ray]
        patch.values[EDGE_ALIGNMENT_ROW + ray] = alignment
        total += alignment
    candidate.features[TANGENT_ALIGNMENT] = total / RAY_COUNT
    return 0


@cython.cfunc
def _weight_body_samples(
    candidate: Candidate, rings: RingSamples, grid: Grid, weights: cython.p_float
) -> cython.int:
    """Write the area that each visible foreground sample represents, and the overlap and holes."""
    patch, cutoff = candidate.patch, candidate.seed.llr_cutoff
    class_index, neighbor_radius = candidate.seed.color_class.index, candidate.edges.neighbor_radius
    area_in_image: cython.float = 1e-6
    overlap_area: cython.float = 0
    for ring in range(BODY_RING_COUNT):
        for ray in range(RAY_COUNT):
            index = ring * RAY_COUNT + ray
            weights[index] = PATCH_RING_RADII[ring] * (rings.llr[index] >= 0)
            area_in_image += weights[index]
    if neighbor_radius > 0:
        for index in range(BODY_SAMPLE_COUNT):
            if grid.get_occluder_radius(class_index, rings.x[index], rings.y[index], 0):
                overlap_area += weights[index]
                weights[index] = 0
                patch.values[OVERLAP_ROW + index % RAY_COUNT] += 1.0 / BODY_RING_COUNT
        mismatch = min(1.0, abs(candidate.ellipse.radius / neighbor_radius - 1))
        candidate.features[SIZE_MISMATCH] = mismatch * overlap_area / area_in_image
    candidate.features[OVERLAP_FRACTION] = overlap_area / area_in_image
    hole_count: cython.float = 0
    for index in range(2 * RAY_COUNT):  # the two innermost rings
        hole_count += (weights[index] > 0) & (rings.llr[index] < cutoff)
    candidate.features[HOLE_FRACTION] = hole_count / (2 * RAY_COUNT)
    for index in range(BODY_SAMPLE_COUNT):
        weights[index] *= rings.llr[index] >= cutoff
    return 0


@cython.cfunc
def _extract_color_features(
    candidate: Candidate, rings: RingSamples, weights: cython.p_float
) -> cython.int:
    """Write the foreground's mean colour, and compare it with the model's."""
    weight_sum: cython.float = 1e-6
    llr: cython.float = 0
    intensity: cython.float = 0
    red_green: cython.float = 0
    yellow_blue: cython.float = 0
    for index in range(BODY_SAMPLE_COUNT):
        weight_sum += weights[index]
        llr += weights[index] * rings.llr[index]
        intensity += weights[index] * rings.intensity[index]
        red_green += weights[index] * rings.red_green[index]
        yellow_blue += weights[index] * rings.yellow_blue[index]
    red_green, yellow_blue = red_green / weight_sum, yellow_blue / weight_sum
    candidate.body_llr, candidate.intensity = llr / weight_sum, intensity / weight_sum
    candidate.red_green, candidate.yellow_blue = red_green, yellow_blue

    model = candidate.seed.color_class
    chroma = _compute_chroma(red_green, yellow_blue)
    chroma_ratio: cython.float = (chroma + 1) / (
        _compute_chroma(model.red_green, model.yellow_blue) + 1
    )
    hue_difference = atan2(
        yellow_blue * model.hue_cos - red_green * model.hue_sin,
        red_green * model.hue_cos + yellow_blue * model.hue_sin,
    )
    # Haze, blur or a small size mix in the surroundings, whose hue counts as the chroma falls.
    max_difference = model.hue_half_range_rad + model.hue_margin_rad / min(1.0, chroma_ratio)
    candidate.features[HUE_ERROR] = abs(hue_difference) / max_difference
    candidate.features[LLR_DEFICIT] = _compute_deficit(candidate)
    candidate.features[BODY_NATS] = (candidate.body_llr - LLR_AT_THRESHOLD) / LLR_SCALE
    candidate.features[SATURATION] = chroma / (candidate.intensity + INTENSITY_OFFSET_LEVELS)
    candidate.features[CHROMA_RATIO] = min(1.0, chroma_ratio)
    return 0


@cython.cfunc
def _normalize_samples(candidate: Candidate, rings: RingSamples) -> cython.int:
    """Write each sample relative to the foreground's mean colour, or 0 outside the image."""
    patch, body_llr = candidate.patch, candidate.body_llr
    body_intensity: cython.float = candidate.intensity + INTENSITY_OFFSET_LEVELS
    chroma: cython.float = _compute_chroma(candidate.red_green, candidate.yellow_blue) + 1e-3
    # Projecting a colour on this axis gives about 1 for the foreground, however it is shaded.
    scale: cython.float = body_intensity / (chroma + CHROMA_OFFSET_LEVELS)
    axis_x, axis_y = scale * candidate.red_green / chroma, scale * candidate.yellow_blue / chroma
    body_projection: cython.float = chroma / (chroma + CHROMA_OFFSET_LEVELS)
    for index in range(PATCH_SAMPLE_COUNT):
        is_inside: cython.float = rings.llr[index] >= 0
        intensity: cython.float = rings.intensity[index] + INTENSITY_OFFSET_LEVELS
        x, y = rings.red_green[index] / intensity, rings.yellow_blue[index] / intensity
        parallel = _clip_input(x * axis_x + y * axis_y - body_projection)
        perpendicular = _clip_input(abs(y * axis_x - x * axis_y))
        contrast = (intensity - body_intensity) / (intensity + body_intensity)
        patch.values[INTENSITY_ROWS + index] = is_inside * contrast
        patch.values[PARALLEL_CHROMA_ROWS + index] = is_inside * parallel
        patch.values[PERPENDICULAR_CHROMA_ROWS + index] = is_inside * perpendicular
        patch.values[LLR_ROWS + index] = is_inside * (rings.llr[index] - body_llr) / LLR_SCALE
    for ray in range(RAY_COUNT):
        off_image_count: cython.float = 0
        for ring in range(PATCH_RING_COUNT):
            off_image_count += rings.llr[ring * RAY_COUNT + ray] < 0
        patch.values[OFF_IMAGE_ROW + ray] = off_image_count / PATCH_RING_COUNT
    return 0
