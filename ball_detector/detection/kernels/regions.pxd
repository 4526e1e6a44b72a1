from ball_detector.detection.kernels.consensus cimport RadialScan
from ball_detector.detection.kernels.edges cimport has_converged
from ball_detector.detection.kernels.ellipse cimport (
    RAY_COUNT, Ellipse, RayArray, RayPoints, create_ellipse, sqrt
)
from ball_detector.detection.kernels.sampling cimport ImageSampler
from ball_detector.detection.kernels.seeding cimport Seed

cdef enum:
    MAX_TRACE_COUNT = 3
    TRACE_RING_COUNT = 8
    MAX_OPEN_RAY_COUNT = RAY_COUNT // 6  # with more rays that find no boundary, a region has none

cdef extern from *:
    # The rings are this far apart, as multiples of the ellipse, and the first is at twice that.
    const float TRACE_SPACING "0.2"
    const float PI_FLOAT "3.14159"

cpdef Ellipse propose_region(ImageSampler sampler, RadialScan scan, Seed seed)
cpdef Ellipse compute_moment_ellipse(RayPoints polygon)
