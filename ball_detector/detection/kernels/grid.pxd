from ball_detector.detection.kernels.ellipse cimport (
    RAY_COUNT, Ellipse, RayIntArray, RayPoints, sqrt
)
from ball_detector.detection.kernels.sampling cimport (
    CLASS_SHIFT, GRADE_MASK, LLR_MASK, ImageSampler
)

cdef enum:
    # The chamfer metric in integers: 7 / 5 approximates √2.
    AXIAL_COST = 5
    DIAGONAL_COST = 7
    SHARED_PLANE_COUNT = 5  # `visited` and `_owners` have a further plane for each class

cdef class Grid:
    cdef readonly Py_ssize_t step, column_count, row_count, cell_count
    cdef readonly unsigned short[::1] entries, distances, marks, visited
    cdef readonly list bands
    cdef unsigned short[::1] _foreground, _partial_distances, _owners
    cdef list _balls
    cdef Py_ssize_t _top, _left, _odd_row_shift
    cdef float _cells_per_pixel
    cpdef Py_ssize_t get_x(self, Py_ssize_t row, Py_ssize_t column) except? -99999
    cpdef Py_ssize_t get_y(self, Py_ssize_t row) except? -99999
    cpdef float get_occluder_radius(self, int class_index, float x, float y,
                                    float margin_px) except -1
    cpdef float remove_occluded(self, int class_index, RayPoints points, float margin_px) except -1
    cpdef int mark_visited(self, int class_index, float x, float y, float radius,
                           int seed_distance) except -1
    cpdef list suppress_region(self, int class_index, Ellipse ball, float margin_px)

cpdef int compute_distance_transform(Grid grid, Py_ssize_t top, Py_ssize_t bottom, int class_index,
                                     int min_llr, bint closes_gaps) except -1
