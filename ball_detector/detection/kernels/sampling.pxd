from cython cimport view

from ball_detector.detection.kernels.ellipse cimport RAY_COS, RAY_COUNT, RAY_SIN, Ellipse, RayArray

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void *)

cdef enum:
    RING_COUNT = 18
    RING_SAMPLE_COUNT = RING_COUNT * RAY_COUNT
    CORNER_COUNT = 4  # the pixels of one bilinear sample
    CHUNK_SIZE = 128  # pixels that are fetched together
    CACHE_LINE_BYTES = 64
    MIN_RING_IMAGE_WIDTH = 3
    # The layout of a lookup table's entries, as color/lut.py writes them.
    LLR_MASK = 0xFF
    GRADE_MASK = 0x1F00
    CLASS_SHIFT = 13
    LLR_AT_THRESHOLD = 128
    LLR_PER_NAT = 10
    CELL_MASK = 0xFC  # the bits of a channel that index the table
    # A packed position is y << POSITION_BITS | x.
    POSITION_BITS = 16
    POSITION_MASK = 0xFFFF

cdef extern from *:
    # The orthonormal opponent colour axes: 1 / √3, 1 / √2 and 1 / √6.
    const float INTENSITY_SCALE "0.57735"
    const float RED_GREEN_SCALE "0.70711"
    const float YELLOW_BLUE_SCALE "0.40825"
    # A sample needs the pixels to its right and below it, and one further byte.
    const double RIGHT_MARGIN_PX "2.01"
    const double BOTTOM_MARGIN_PX "1.01"
    # Limited-range BT.601.
    const double LUMA_OFFSET "16.0"
    const double CHROMA_OFFSET "128.0"
    const double LUMA_GAIN "1.164"
    const double BLUE_PER_U "2.018"
    const double GREEN_PER_U "0.391"
    const double GREEN_PER_V "0.813"
    const double RED_PER_V "1.596"

ctypedef float RingArray[RING_SAMPLE_COUNT]
ctypedef int RingIntArray[RING_SAMPLE_COUNT]
ctypedef int CornerPixelArray[CORNER_COUNT * RING_SAMPLE_COUNT]
ctypedef int ChunkArray[CHUNK_SIZE]

cdef class ColorClass:
    cdef readonly int index
    cdef readonly str name
    cdef readonly tuple mean_rgb
    cdef readonly float median_llr, high_threshold, min_body_llr, score_offset
    cdef readonly float intensity, red_green, yellow_blue
    cdef readonly float hue_cos, hue_sin, hue_half_range_rad, hue_margin_rad
    cdef readonly double vga_min_radius

cdef class LookupTable:
    cdef const unsigned short[::1] entries

cdef class RingSamples:
    cdef public float center_x, center_y
    cdef public float[RING_SAMPLE_COUNT] x, y, intensity, red_green, yellow_blue, llr
    cdef int set_ring(self, Py_ssize_t ring, float *radial_distances, float scale,
                      float radial_offset, float tangential_offset) except -1
    cdef int set_elliptical_ring(self, Py_ssize_t ring, Ellipse ellipse, float scale) except -1

cdef class ImageSampler:
    cdef readonly int width, height
    cdef readonly RingSamples rings
    cdef const unsigned char[:, ::view.contiguous] _rows  # rows may be padded
    cdef const unsigned short[::1] _table
    cdef Py_ssize_t _channel_count, _blue_channel, _luma_channel
    cdef int read_grid(self, Py_ssize_t left, Py_ssize_t top, Py_ssize_t step,
                       Py_ssize_t odd_row_shift, unsigned short[::1] entries,
                       Py_ssize_t stride) except -1
    cpdef int read_entry(self, Py_ssize_t x, Py_ssize_t y) except -1
    cpdef int read_llr(self, int class_index, Py_ssize_t x, Py_ssize_t y) except -1
    cdef int read_entries(self, int[::1] positions, Py_ssize_t count, int[::1] entries) except -1
    cdef int prefetch_window(self, Py_ssize_t x, Py_ssize_t y, Py_ssize_t half_size) except -1
    cpdef int read_rings(self, Py_ssize_t first_ring, Py_ssize_t ring_count, int class_index,
                         bint is_bilinear) except -1

cpdef ImageSampler create_sampler(image, LookupTable table)
