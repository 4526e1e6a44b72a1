from ball_detector.detection.kernels.ellipse cimport (
    RAY_COS, RAY_COUNT, RAY_SIN, Ellipse, RayArray, RayPoints, compute_inlier_score,
    create_ellipse, fit_circle_to_triplet, fit_ellipse, sqrt
)
from ball_detector.detection.kernels.grid cimport Grid
from ball_detector.detection.kernels.sampling cimport (
    LLR_PER_NAT, RING_COUNT, ImageSampler, RingSamples
)
from ball_detector.detection.kernels.seeding cimport Seed

cdef enum:
    TRIPLET_PASS_COUNT = 6  # three spacings, each of boundary points and of inner edges
    TRIPLET_START_STEP = 3  # in rays
    RING_BATCH_SIZE = 2
    FAR_RING_RADII = 3
    OCCLUSION_MARGIN_DIVISOR = 8  # of the seed's radius
    # A point's score has the weight 1 + ARC_WEIGHT * (its radial distance / the circle's radius).
    ARC_WEIGHT = 4

cdef extern from *:
    const double MIN_GAP_PX "1.5"
    const double MAX_FIRST_BATCH_RADIUS_PX "3.0"
    const double NEIGHBOR_SIZE_TOLERANCE "0.2"  # of its radius
    const double NEIGHBOR_SIZE_SLOPE "2.5"
    const double MIN_ELLIPSE_RAY_FRACTION "0.6"
    const double ELLIPSE_TOLERANCE_RADII "0.2"

ctypedef float RingRadiusArray[RING_COUNT]

cdef class RadialScan:
    cdef readonly RayPoints boundary_points, inner_edges
    cdef public float[RAY_COUNT] boundary_distances, inner_edge_distances
    cdef public float[RAY_COUNT] boundary_scales, inner_edge_scales
    cdef readonly float occluded_ray_count, neighbor_radius

cpdef RadialScan scan_radially(ImageSampler sampler, Grid grid, Seed seed)
cpdef Ellipse fit_circle_consensus(RadialScan scan, Seed seed)
