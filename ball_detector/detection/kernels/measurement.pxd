from ball_detector.detection.kernels.edges cimport (
    EdgePoints, find_subpixel_edges, fit_to_edges, refine_subpixel
)
from ball_detector.detection.kernels.ellipse cimport (
    RAY_COUNT, Ellipse, RayArray, compute_inlier_score, compute_residuals
)
from ball_detector.detection.kernels.features cimport INTENSITY_OFFSET_LEVELS, IS_REGION, Candidate
from ball_detector.detection.kernels.sampling cimport ImageSampler

cdef extern from "math.h":
    double exp(double)

cdef enum:
    MOTION_PER_EXCESS_ELONGATION = 4
    FLOAT_BYTES = 4

cdef extern from *:
    const double MIN_REGION_INLIER_FRACTION "0.6"  # for an edge fit to replace a moment ellipse
    const double STREAK_FADING_FRACTION "0.07"  # of its half-width
    const double MAX_STATIC_BLUR_RADII "0.05"  # any further blur is due to motion
    const double MAX_MEASURABLE_MOTION_RADII "0.1"  # with more, the edge points are not the ball's

ctypedef float PackedPointArray[2 * RAY_COUNT]

cdef class Measurement:
    cdef readonly object ball
    cdef readonly Ellipse ellipse

cpdef Measurement measure_ball(ImageSampler sampler, Candidate candidate)
