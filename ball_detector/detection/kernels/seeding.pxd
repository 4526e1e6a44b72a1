from ball_detector.detection.kernels.ellipse cimport (
    RAY_COS, RAY_COUNT, RAY_SIN, Ellipse, RayArray, RayIntArray, create_ellipse
)
from ball_detector.detection.kernels.grid cimport (
    AXIAL_COST, DIAGONAL_COST, Grid, compute_distance_transform
)
from ball_detector.detection.kernels.sampling cimport (
    CLASS_SHIFT, LLR_AT_THRESHOLD, LLR_MASK, LLR_PER_NAT, ColorClass, ImageSampler
)

cdef extern from "string.h":
    void *memchr(const void *, int, size_t)

cdef enum:
    SECTOR_COUNT = RAY_COUNT // 2
    MAX_PREFETCH_RADIUS_PX = 24  # the rays of a larger seed miss most of its pixels
    SOLIDITY_WINDOW_RADIUS = 2  # in samples, so that the window has 25
    # A seed key packs, from its highest bits: the priority, cell, class and distance transform.
    PRIORITY_SCALE = 1000
    KEY_CELL_BITS = 27
    KEY_CELL_MASK = 0x7FFFFFF
    KEY_CELL_SHIFT = 19
    KEY_CLASS_MASK = 7
    KEY_CLASS_SHIFT = 16
    KEY_DISTANCE_MASK = 0xFFFF

cdef extern from *:
    const double BOUNDARY_OFFSET_CELLS "0.4"  # a region ends between two cells
    const double INNER_RING_OFFSET_CELLS "0.3"
    const double PREFETCH_RADII "1.7"
    const double MEAN_LLR_SPACING_RADII "0.55"
    const double MAX_REQUIRED_ISOLATION "0.99"
    const double SOLIDITY_SAMPLES_PER_RADIUS "2.5"
    const double SOLIDITY_SPACING_ROUNDING "0.3"
    const double SOLIDITY_SAMPLE_COUNT "25.0"
    const double PI "3.14"

cdef float LOW_THRESHOLD
cdef float[RAY_COUNT] IS_OUTER_RING
cdef int[RAY_COUNT] SECTOR_BIT

cdef class Seed:
    cdef readonly ColorClass color_class
    cdef readonly Ellipse disc
    cdef readonly float mean_llr, llr_cutoff, min_radius

cpdef int fill_highlights(ImageSampler sampler, Grid grid, ColorClass color_class) except -1
cpdef list rank_seeds(Grid grid, tuple color_classes, bint uses_low_threshold)
cpdef Ellipse get_seed_disc(Grid grid, long long key)
cpdef Seed create_seed(ImageSampler sampler, Grid grid, tuple color_classes, tuple min_radii,
                       long long key, Ellipse disc)
