cdef extern from "math.h":
    float sqrt "sqrtf"(float)
    float log "logf"(float)

cdef extern from *:
    enum: SOURCE_DIGEST  # defined by setup.py

cdef enum:
    RAY_COUNT = 24
    CIRCLE_PARAMETER_COUNT = 3
    ELLIPSE_PARAMETER_COUNT = 5
    SYSTEM_COLUMN_COUNT = ELLIPSE_PARAMETER_COUNT + 1
    ELLIPSE_ITERATION_COUNT = 4

# Cython writes the quoted literal wherever the name is used, so the compiler can fold it.
cdef extern from *:
    # Levenberg damping, which holds the parameters that a short arc leaves undetermined.
    const double CIRCLE_DAMPING "0.02"
    const double ELONGATION_DAMPING "0.2"
    const double MIN_TRIPLET_DETERMINANT "1e-3"
    const float EPSILON "1e-6"
    const float SQUARED_EPSILON "1e-9"

ctypedef float RayArray[RAY_COUNT]
ctypedef int RayIntArray[RAY_COUNT]
ctypedef float JacobianArray[SYSTEM_COLUMN_COUNT * RAY_COUNT]
ctypedef float SystemArray[ELLIPSE_PARAMETER_COUNT * SYSTEM_COLUMN_COUNT]

cdef float[RAY_COUNT] RAY_COS, RAY_SIN

cdef class Ellipse:
    cdef readonly float x, y, radius, elongation_cos, elongation_sin
    cpdef float compute_elongation(self) except -1
    cpdef float compute_signed_distance(self, float x, float y) except? -1

cdef class RayPoints:
    cdef public float[RAY_COUNT] x, y, weight

cpdef Ellipse create_ellipse(float x, float y, float radius, float elongation_cos,
                             float elongation_sin)
cdef int compute_radial_distances(Ellipse ellipse, float *cos, float *sin,
                                  float *distances) except -1
cpdef Ellipse fit_ellipse(RayPoints points, Ellipse initial, float initial_tolerance_px,
                          float tolerance_px, bint allows_elongation)
cpdef float compute_inlier_score(RayPoints points, Ellipse ellipse, float tolerance_px) except -1
cdef int compute_residuals(RayPoints points, Ellipse ellipse, float *cos, float *sin,
                           float *residuals) except -1
cdef bint fit_circle_to_triplet(RayPoints points, int first_ray, int ray_step,
                                Ellipse circle) except -1
