from ball_detector.detection.kernels.consensus cimport fit_circle_consensus, scan_radially
from ball_detector.detection.kernels.edges cimport (
    NO_OUTER_LLR, find_edges, fit_to_edges, has_converged
)
from ball_detector.detection.kernels.ellipse cimport RAY_COUNT, Ellipse, create_ellipse, sqrt
from ball_detector.detection.kernels.features cimport (
    ELONGATION, HUE_ERROR, INLIER_FRACTION, OVERLAP_FRACTION, RELATIVE_MEAN_BLUR, Candidate,
    create_candidate, sample_patch
)
from ball_detector.detection.kernels.grid cimport Grid
from ball_detector.detection.kernels.mask cimport segment_ball
from ball_detector.detection.kernels.measurement cimport measure_ball
from ball_detector.detection.kernels.network cimport (
    Network, compute_gate_log_odds, compute_log_odds
)
from ball_detector.detection.kernels.regions cimport propose_region
from ball_detector.detection.kernels.sampling cimport (
    ColorClass, ImageSampler, LookupTable, create_sampler
)
from ball_detector.detection.kernels.seeding cimport (
    LOW_THRESHOLD, Seed, create_seed, fill_highlights, get_seed_disc, rank_seeds
)

cdef enum:
    TILES_PER_SIDE = 8
    MAX_REFINEMENT_COUNT = 3
    MAX_PASS_COUNT = 32  # each pass suppresses the outer balls of every cluster
    MAX_BALL_COUNT = 60000  # the grid stores a ball's index in 16 bits
    REJECTED_LOG_ODDS = -100  # of a candidate that the network need not score

cdef extern from *:
    const double MIN_SPLIT_ELONGATION_RADII "0.04"
    const double SUPPRESSION_MARGIN_RADII "0.03"
    const double REJECTION_OVERLAP_RADII "0.7"  # nearer to a ball or a rejection, one is not listed
    const double HIGHLIGHT_CHROMA_TOLERANCE "0.25"  # as a fraction of the ball's chroma

cdef class SearchConfig:
    cdef readonly tuple color_classes, min_radii
    cdef readonly Py_ssize_t grid_step, candidate_budget
    cdef object ignored_area, classifier
    cdef LookupTable table
    cdef Network network
    cdef float min_log_odds

cdef class Search:
    cdef readonly ImageSampler sampler
    cdef readonly Grid grid
    cdef readonly list rejected
    cdef public list scored
    cdef readonly bint is_cut_short
    cdef SearchConfig config
    cdef Py_ssize_t candidate_budget
    cdef list accepted
    cdef float[TILES_PER_SIDE * TILES_PER_SIDE] tile_max_radii
    cpdef list run(self)

cdef class Remainder:
    cdef list _rejected
    cdef Grid _grid
    cdef SearchConfig _config

cpdef str get_hard_rejection(Candidate candidate)
