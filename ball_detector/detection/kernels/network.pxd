from ball_detector.detection.kernels.ellipse cimport RAY_COUNT, RayArray
from ball_detector.detection.kernels.features cimport (
    EDGE_FEATURE_COUNT, FEATURE_COUNT, IS_REGION, PATCH_ROW_COUNT, Candidate
)

cdef enum:
    CHANNEL_COUNT = 16  # the units of each ray, in each layer
    TAP_COUNT = 3  # a convolution reads a ray and one neighbour on each side
    NEAR_DILATION = 1  # the neighbours' distance in rays, in the first and second convolution
    FAR_DILATION = 3
    TAP_ROW_COUNT = TAP_COUNT * CHANNEL_COUNT
    HEAD_INPUT_COUNT = 2 * CHANNEL_COUNT + FEATURE_COUNT
    HIDDEN_COUNT = 32
    BLOCK_SIZE = 8  # inputs that are summed in registers; it divides each layer's input count

ctypedef float ActivationArray[CHANNEL_COUNT * RAY_COUNT]
ctypedef float TapArray[TAP_ROW_COUNT * RAY_COUNT]
ctypedef float PaddedRayArray[3 * RAY_COUNT]
ctypedef float HeadInputArray[HEAD_INPUT_COUNT]
ctypedef float HiddenArray[HIDDEN_COUNT]

cdef class Network:
    cdef float[(EDGE_FEATURE_COUNT + 1) * 2] _gate
    cdef float[(PATCH_ROW_COUNT + 1) * CHANNEL_COUNT] _ray_layer
    cdef float[(TAP_ROW_COUNT + 1) * CHANNEL_COUNT] _near_convolution, _far_convolution
    cdef float[(HEAD_INPUT_COUNT + 1) * HIDDEN_COUNT] _hidden_layer
    cdef float[HIDDEN_COUNT + 1] _output_layer

cpdef float compute_gate_log_odds(Network network, Candidate candidate) except? -1
cpdef float compute_log_odds(Network network, Candidate candidate) except? -1
