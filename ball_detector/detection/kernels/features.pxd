from ball_detector.detection.kernels.edges cimport EdgePoints
from ball_detector.detection.kernels.ellipse cimport (
    RAY_COS, RAY_COUNT, RAY_SIN, Ellipse, RayArray, compute_residuals, log, sqrt
)
from ball_detector.detection.kernels.grid cimport Grid
from ball_detector.detection.kernels.sampling cimport (
    LLR_AT_THRESHOLD, LLR_PER_NAT, ImageSampler, RingSamples
)
from ball_detector.detection.kernels.seeding cimport Seed

cdef extern from "math.h":
    float atan2 "atan2f"(float, float)

# The indices of the features, in the order of FEATURE_NAMES. The gate reads the first group.
cdef enum:
    INLIER_FRACTION = 0
    BEST_ARC = 1
    TANGENT_ALIGNMENT = 2
    OCCLUDED_FRACTION = 3
    LEAKAGE = 4
    CONTRAST = 5
    ELONGATION = 6
    INVERSE_SIZE = 7
    LOG_RADIUS = 8
    RELATIVE_BLUR = 9
    RELATIVE_MEAN_BLUR = 10
    SEED_DEFICIT = 11
    SEED_RADIUS_RATIO = 12
    IS_REGION = 13
    EDGE_FEATURE_COUNT = 14

    OVERLAP_FRACTION = 14
    SIZE_MISMATCH = 15
    HOLE_FRACTION = 16
    LLR_DEFICIT = 17
    BODY_NATS = 18
    HUE_ERROR = 19
    SATURATION = 20
    CHROMA_RATIO = 21
    FEATURE_COUNT = 22

# A patch has these rows, each with one value for every ray.
cdef enum:
    PATCH_RING_COUNT = 8
    BODY_RING_COUNT = 4  # the innermost of those
    BODY_SAMPLE_COUNT = BODY_RING_COUNT * RAY_COUNT
    PATCH_SAMPLE_COUNT = PATCH_RING_COUNT * RAY_COUNT
    # Where each row, or each group with a row for every ring, starts.
    INTENSITY_ROWS = 0
    PARALLEL_CHROMA_ROWS = PATCH_SAMPLE_COUNT
    PERPENDICULAR_CHROMA_ROWS = 2 * PATCH_SAMPLE_COUNT
    LLR_ROWS = 3 * PATCH_SAMPLE_COUNT
    OFF_IMAGE_ROW = 4 * PATCH_SAMPLE_COUNT
    OVERLAP_ROW = OFF_IMAGE_ROW + RAY_COUNT
    EDGE_WEIGHT_ROW = OFF_IMAGE_ROW + 2 * RAY_COUNT
    EDGE_SCORE_ROW = OFF_IMAGE_ROW + 3 * RAY_COUNT
    EDGE_RESIDUAL_ROW = OFF_IMAGE_ROW + 4 * RAY_COUNT
    EDGE_CONTRAST_ROW = OFF_IMAGE_ROW + 5 * RAY_COUNT
    EDGE_SHARPNESS_ROW = OFF_IMAGE_ROW + 6 * RAY_COUNT
    EDGE_ALIGNMENT_ROW = OFF_IMAGE_ROW + 7 * RAY_COUNT
    PATCH_ROW_COUNT = 4 * PATCH_RING_COUNT + 8

cdef enum:
    ARC_RAY_COUNT = RAY_COUNT // 3
    OCCLUDED_RESIDUAL = 9  # in tolerances; it makes an occluded edge an outlier
    MAX_BILINEAR_RADIUS_PX = 10
    # Added to denominators, in grey levels, so that noise in a dark or grey ball has no effect.
    CHROMA_OFFSET_LEVELS = 12
    INTENSITY_OFFSET_LEVELS = 20
    # These two scale and clip the classifier's inputs.
    LLR_SCALE = 5 * LLR_PER_NAT
    MAX_INPUT = 3

ctypedef float BodyArray[BODY_SAMPLE_COUNT]
ctypedef float WrappedRayArray[2 * RAY_COUNT + 1]  # two turns, so that no index needs a modulus

cdef float[PATCH_RING_COUNT] PATCH_RING_RADII

cdef class Patch:
    cdef public float[PATCH_ROW_COUNT * RAY_COUNT] values

cdef class Candidate:
    cdef readonly Seed seed
    cdef readonly Ellipse ellipse
    cdef readonly EdgePoints edges
    cdef public Patch patch
    cdef public float[FEATURE_COUNT] features
    cdef public float body_llr, intensity, red_green, yellow_blue, log_odds
    cdef public bint is_verified

cpdef Candidate create_candidate(ImageSampler sampler, Seed seed, Ellipse ellipse,
                                 EdgePoints edges, bint is_region)
cpdef int sample_patch(Candidate candidate, ImageSampler sampler, Grid grid) except -1
