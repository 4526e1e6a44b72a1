from ball_detector.detection.kernels.ellipse cimport (
    RAY_COS, RAY_COUNT, RAY_SIN, Ellipse, RayArray, RayIntArray, RayPoints, compute_inlier_score,
    compute_radial_distances, compute_residuals, create_ellipse, fit_circle_to_triplet,
    fit_ellipse, sqrt
)
from ball_detector.detection.kernels.grid cimport Grid
from ball_detector.detection.kernels.sampling cimport LLR_PER_NAT, ImageSampler, RingSamples
from ball_detector.detection.kernels.seeding cimport Seed

cdef enum:
    MAX_BAND_SAMPLES = 11  # along each ray
    MIN_BAND_SAMPLES = 4
    MIN_MEDIAN_SPACING_PX = 2  # at this spacing a cord or noise affects one sample of a ray
    PEAK_HALF_WIDTH_SAMPLES = 3
    NO_OUTER_LLR = 255  # the `outer_llr` of a ray with no sample beyond its edge
    INVALID_LLR_OFFSET = 300  # exceeds any llr, to exclude a sample from a minimum
    # Multiples of the inlier tolerance for the first iteration of a fit.
    CIRCLE_FIT_START = 2
    ELLIPSE_FIT_START = 5

cdef extern from *:
    const double FIT_END "1.3"  # the same for the last iteration
    const double SUBPIXEL_FIT_START "1.5"
    const double MIN_UNOCCLUDED_INLIER_FRACTION "0.9"
    const double EARLY_EXIT_INLIER_FRACTION "0.8"
    const double CONVERGENCE_PX "0.3"
    const double MAX_BILINEAR_SPACING_PX "1.5"
    # The band of a finer pass is the largest of these three. Passes end when they gain little.
    const double MIN_FINE_BAND_PX "3.0"
    const double FINE_BAND_SPACINGS "1.2"
    const double FINE_BAND_BLURS "1.5"
    const double MAX_SPACING_RATIO "0.7"
    # Gradients below this fraction of a ray's peak are the ball's shading.
    const double SHADING_PEAK_FRACTION "(1.0 / 3.0)"
    const double SMALL_BALL_SHADING_PEAK_FRACTION "0.5"
    # Sampling gives a step edge the larger of these two widths.
    const double MIN_EDGE_WIDTH_PX "1.6"
    const double MIN_EDGE_WIDTH_SPACINGS "1.2"
    const float MIN_GRADIENT "1e-3"

ctypedef float BandArray[MAX_BAND_SAMPLES * RAY_COUNT]

cdef class EdgePoints(RayPoints):
    cdef public float[RAY_COUNT] radial_distances, contrast, gradient, inner_llr, outer_llr
    cdef readonly float center_x, center_y, spacing_px, blur_px, mean_blur_px, tolerance_px
    cdef readonly float visible_ray_count, neighbor_radius, llr_cutoff

cpdef EdgePoints find_edges(ImageSampler sampler, Grid grid, Seed seed, Ellipse ellipse)
cpdef EdgePoints find_subpixel_edges(ImageSampler sampler, int class_index, Ellipse ellipse,
                                     EdgePoints coarse_edges)
cpdef Ellipse fit_to_edges(EdgePoints edges, Ellipse initial, bint allows_elongation)
cpdef bint has_converged(Ellipse initial, Ellipse fitted) except -1
cpdef Ellipse refine_subpixel(EdgePoints edges, Ellipse ellipse)
