cdef extern from "math.h":
    double exponential "exp"(double)
    double logarithm "log"(double)

cdef enum:
    MODE_COUNT = 8
    MAX_DIMENSION = 3
    # A state has each axis's position, then each one's velocity, and then each one's acceleration.
    STATE_SIZE = 3 * MAX_DIMENSION
    # An estimate is a matrix with STATE_SIZE columns: the state's covariance, and then the state.
    MEAN_ROW = STATE_SIZE * STATE_SIZE
    ESTIMATE_SIZE = MEAN_ROW + STATE_SIZE

ctypedef double EstimateArray[ESTIMATE_SIZE]
ctypedef double ModeEstimateArray[MODE_COUNT * ESTIMATE_SIZE]
ctypedef double ModeArray[MODE_COUNT]
ctypedef double StateArray[STATE_SIZE]
ctypedef double GainArray[MAX_DIMENSION * STATE_SIZE]
ctypedef double VectorArray[MAX_DIMENSION]
ctypedef double MatrixArray[MAX_DIMENSION * MAX_DIMENSION]

cdef double[MODE_COUNT] HAS_ACCELERATION, ACCELERATION_NOISE, JERK_NOISE, IS_IMPULSE
cdef double[MODE_COUNT] HAS_GRAVITY, VARIANCE_FACTORS, DURATIONS_S, ENTRY_PROBABILITIES

cdef class MotionFilter:
    cdef readonly double time_s
    cdef readonly int measurement_count
    cdef Py_ssize_t _dimension
    cdef double _radius, _acceleration_growth
    cdef double[MODE_COUNT * ESTIMATE_SIZE] _estimates
    cdef double[MODE_COUNT] _probabilities
    cdef double[STATE_SIZE] _mean
    cdef double[MAX_DIMENSION] _gravity
