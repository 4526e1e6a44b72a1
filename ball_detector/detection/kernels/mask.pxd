from ball_detector.detection.kernels.ellipse cimport Ellipse, sqrt
from ball_detector.detection.kernels.sampling cimport (
    CLASS_SHIFT, GRADE_MASK, LLR_MASK, LLR_PER_NAT, POSITION_BITS, POSITION_MASK, ImageSampler
)

# The states of a patch's pixels.
cdef enum:
    BACKGROUND = 0
    UNVISITED = 1
    FOREGROUND = 2

cdef class MaskPatch:
    cdef Py_ssize_t left, top, width, height
    cdef unsigned char[::1] states

cdef class _FloodFill:
    cdef MaskPatch patch
    cdef ImageSampler sampler
    cdef int class_index
    cdef float min_llr
    cdef int[::1] boundary, inner_positions, inner_entries, stack
    cdef Py_ssize_t stack_size

cpdef MaskPatch segment_ball(ImageSampler sampler, Ellipse ellipse, int class_index, float body_llr)
cpdef int paint_patches(list patches, unsigned char[:, ::1] mask) except -1
