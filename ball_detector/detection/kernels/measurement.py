"""Measure an accepted candidate to subpixel precision, and create its `Ball`.

This reads the image, and overwrites the sampler's `rings`.
"""

from array import array

import cython

from ball_detector.detection.kernels import tuning
from ball_detector.detection.kernels.edges import EdgePoints
from ball_detector.detection.kernels.ellipse import Ellipse
from ball_detector.detection.kernels.features import Candidate
from ball_detector.detection.kernels.sampling import ImageSampler
from ball_detector.detection.types import SHARP_EDGE_WIDTH_PX, Ball

if not cython.compiled:
    from ball_detector.detection.kernels.edges import *
    from ball_detector.detection.kernels.ellipse import *
    from ball_detector.detection.kernels.uncompiled import *

MAX_LENS_ELONGATION_RADII = cython.declare(cython.float, tuning.MAX_LENS_ELONGATION_RADII)
_new_object = object.__new__
_set_attribute = object.__setattr__


@cython.final
@cython.no_gc
@cython.freelist(4)
@cython.cclass
class Measurement:
    """A `ball`, and the `ellipse` that it covers."""


@cython.ccall
@cython.returns(Measurement)
def measure_ball(sampler: ImageSampler, candidate: Candidate) -> Measurement:
    """Refit a candidate to subpixel edges, unless it is a region whose edges fit no ellipse."""
    ellipse, edges = candidate.ellipse, candidate.edges
    has_edge_fit: cython.bint = candidate.features[IS_REGION] == 0
    if not has_edge_fit:
        fitted = fit_to_edges(edges, ellipse, True)
        min_score = MIN_REGION_INLIER_FRACTION * edges.visible_ray_count
        if (
            fitted is not None
            and compute_inlier_score(edges, fitted, edges.tolerance_px) > min_score
        ):
            ellipse, has_edge_fit = fitted, True
    if has_edge_fit:
        edges = find_subpixel_edges(sampler, candidate.seed.color_class.index, ellipse, edges)
        ellipse = refine_subpixel(edges, ellipse)
    measurement: Measurement = Measurement.__new__(Measurement)
    measurement.ellipse = ellipse
    # A frozen dataclass's __init__ would take as long as measuring the ball.
    measurement.ball = _new_object(Ball)
    fields = _create_ball_fields(candidate, ellipse, edges, has_edge_fit)
    _set_attribute(measurement.ball, "__dict__", fields)
    return measurement


@cython.cfunc
@cython.returns(dict)
def _create_ball_fields(
    candidate: Candidate, ellipse: Ellipse, edges: EdgePoints, has_edge_fit: cython.bint
) -> dict:
    elongation = ellipse.compute_elongation()
    # A lens elongates a ball and leaves its edge sharp. Motion blurs the ends.
    excess_blur: cython.float = (
        candidate.edges.mean_blur_px - MAX_STATIC_BLUR_RADII * ellipse.radius
    )
    motion_blur: cython.float = min(elongation, max(0.0, excess_blur))
    excess_elongation = elongation - MAX_LENS_ELONGATION_RADII * ellipse.radius
    streak_elongation: cython.float = min(
        elongation, max(motion_blur, MOTION_PER_EXCESS_ELONGATION * excess_elongation)
    )
    # A streak fades towards its sides, where the ball's chords are short, so it looks narrower.
    fading_px: cython.float = min(
        motion_blur, STREAK_FADING_FRACTION * (ellipse.radius - elongation)
    )
    coordinates = cython.declare(PackedPointArray)
    cos = cython.declare(RayArray)
    sin = cython.declare(RayArray)
    residuals = cython.declare(RayArray)
    count: cython.Py_ssize_t = 0
    visible_fraction: cython.float = 0
    packed_points: bytes
    compute_residuals(edges, ellipse, cos, sin, residuals)
    for ray in range(RAY_COUNT):
        residual = residuals[ray] / edges.tolerance_px
        if edges.weight[ray] > 0 and abs(residual) < 1:
            coordinates[count], coordinates[count + 1] = edges.x[ray], edges.y[ray]
            count += 2
            visible_fraction += (1 - residual * residual) / RAY_COUNT
    if not has_edge_fit or motion_blur > MAX_MEASURABLE_MOTION_RADII * ellipse.radius:
        count = 0
    if cython.compiled:
        first_byte = cython.cast(cython.p_char, cython.address(coordinates[0]))
        packed_points = first_byte[: FLOAT_BYTES * count]
    else:
        packed_points = array("f", [coordinates[index] for index in range(count)]).tobytes()
    intensity = candidate.intensity + INTENSITY_OFFSET_LEVELS
    shape = (ellipse.radius, ellipse.elongation_cos, ellipse.elongation_sin) if elongation else None
    return {
        "name": candidate.seed.color_class.name,
        "x": ellipse.x,
        "y": ellipse.y,
        "radius": ellipse.radius - streak_elongation + fading_px,
        "score": 1 / (1 + exp(-candidate.log_odds)),
        "visible_fraction": visible_fraction,
        "edge_width": SHARP_EDGE_WIDTH_PX + edges.blur_px,
        "ellipse_shape": shape,
        "packed_edge_points": packed_points,
        "chromaticity": (candidate.red_green / intensity, candidate.yellow_blue / intensity),
    }
