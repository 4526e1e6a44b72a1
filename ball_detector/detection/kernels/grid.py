"""The sparse sampling grid of one frame, its chamfer distance transform, and its suppression map.

The constructor reads the image through an `ImageSampler`. Everything else reads and writes only
the grid's planes.
"""

from typing import Any

import cython
import numpy as np

from ball_detector.detection.kernels.ellipse import Ellipse, RayPoints
from ball_detector.detection.kernels.sampling import ImageSampler

if not cython.compiled:
    from ball_detector.detection.kernels.uncompiled import *

_UINT16 = np.dtype(np.uint16)


@cython.final
@cython.no_gc
@cython.cclass
class Grid:
    """The table entries of pixels that are `step` apart, inside a border of empty cells.

    Odd rows are shifted by half a step, so that a third fewer cells still hit every ball. Each
    plane is a row-major uint16 array. `visited` and the suppression map have a plane for each
    class, so that a ball in front of one of another colour is found.

    Attributes
    ----------
    entries
        Each cell's table entry, or 0 once it is suppressed.
    distances
        The output of `compute_distance_transform`.
    marks
        1 for each cell that the current pass of `seeding` has yet to examine, and otherwise 0.
    visited
        The distance transform's value at the seed that was tried near each cell.
    bands : list of (int, int)
        The half-open ranges of rows in which some cell reaches `min_llr`.
    """

    def __init__(
        self,
        sampler: ImageSampler,
        step: cython.Py_ssize_t,
        min_llr: cython.int,
        class_count: cython.Py_ssize_t,
        ignored_area: Any = None,
    ) -> None:
        half_step: cython.Py_ssize_t = min(step, sampler.width, sampler.height) // 2
        self.step = step
        self._cells_per_pixel = 1.0 / step
        self._top = half_step
        self._left = half_step - half_step // 2
        self._odd_row_shift = half_step
        self.column_count = (sampler.width - 1 - self._left) // step + 3
        self.row_count = (sampler.height - 1 - self._top) // step + 3
        self.cell_count = size = self.row_count * self.column_count
        buffer = np.zeros((SHARED_PLANE_COUNT + 2 * class_count) * size, _UINT16)
        planes = cython.declare(cython.ushort[::1], buffer if cython.compiled else buffer.data)
        self.entries = planes[:size]
        self.distances = planes[size : 2 * size]
        self.marks = planes[2 * size : 3 * size]
        self._foreground = planes[3 * size : 4 * size]
        self._partial_distances = planes[4 * size : 5 * size]
        self.visited = planes[SHARED_PLANE_COUNT * size : (SHARED_PLANE_COUNT + class_count) * size]
        self._owners = planes[(SHARED_PLANE_COUNT + class_count) * size :]  # 1 + a ball's index
        self._balls: list[Ellipse] = []
        interior = self.entries[self.column_count + 1 :]
        sampler.read_grid(
            self._left, self._top, step, self._odd_row_shift, interior, self.column_count
        )
        if ignored_area is not None:
            _clear_ignored_cells(self, ignored_area)
        self.bands = _find_bands(self, min_llr)

    @cython.ccall
    @cython.exceptval(-99999, check=True)
    def get_x(self, row: cython.Py_ssize_t, column: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Return the x coordinate of a cell's pixel."""
        return self._left + (~row & 1) * self._odd_row_shift + (column - 1) * self.step

    @cython.ccall
    @cython.exceptval(-99999, check=True)
    def get_y(self, row: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Return the y coordinate of a row's pixels."""
        return self._top + (row - 1) * self.step

    @cython.ccall
    @cython.exceptval(-1, check=False)
    def get_occluder_radius(
        self, class_index: cython.int, x: cython.float, y: cython.float, margin_px: cython.float
    ) -> cython.float:
        """Return the radius of the accepted ball within `margin_px` of a point, or 0."""
        owner = self._owners[class_index * self.cell_count + _find_nearest_cell(self, x, y)]
        if owner == 0:
            return 0
        ball = cython.cast(Ellipse, self._balls[owner - 1])
        return ball.radius if ball.compute_signed_distance(x, y) <= margin_px else 0

    @cython.ccall
    @cython.exceptval(-1, check=False)
    def remove_occluded(
        self, class_index: cython.int, points: RayPoints, margin_px: cython.float
    ) -> cython.float:
        """Zero the weight of points in accepted balls. Return one such ball's radius, or 0."""
        if not self._balls:
            return 0
        cells = cython.declare(RayIntArray)
        for ray in range(RAY_COUNT):
            cells[ray] = _find_nearest_cell(self, points.x[ray], points.y[ray])
        occluder_radius: cython.float = 0
        for ray in range(RAY_COUNT):
            if self._owners[class_index * self.cell_count + cells[ray]] and points.weight[ray] > 0:
                radius = self.get_occluder_radius(
                    class_index, points.x[ray], points.y[ray], margin_px
                )
                if radius > 0:
                    points.weight[ray] = 0
                    occluder_radius = radius
        return occluder_radius

    @cython.ccall
    @cython.exceptval(-1, check=False)
    def mark_visited(
        self,
        class_index: cython.int,
        x: cython.float,
        y: cython.float,
        radius: cython.float,
        seed_distance: cython.int,
    ) -> cython.int:
        """Write `seed_distance` to `visited` within a disc. A value of 0 permits seeds again."""
        top = _find_nearest_line(self, y - radius, self.row_count)
        bottom = _find_nearest_line(self, y + radius, self.row_count)
        for row in range(top, bottom + 1):
            dy = self.get_y(row) - y
            half_chord = sqrt(max(0.0, radius * radius - dy * dy))
            row_start = class_index * self.cell_count + row * self.column_count
            left = row_start + _find_nearest_line(self, x - half_chord, self.column_count)
            right = row_start + _find_nearest_line(self, x + half_chord, self.column_count)
            for cell in range(left, right + 1):
                self.visited[cell] = seed_distance
        return 0

    @cython.ccall
    @cython.returns(list)
    def suppress_region(
        self, class_index: cython.int, ball: Ellipse, margin_px: cython.float
    ) -> list:
        """Clear a class's entries up to `margin_px` outside an accepted ball, and record the ball.

        Return the indices, in order of acceptance, of the earlier balls that it overlaps.
        """
        self._balls.append(ball)
        new_owner: cython.int = len(self._balls)
        overlapped: list = []
        previous_owner: cython.int = 0
        elongation = ball.compute_elongation()
        plane_start = class_index * self.cell_count
        extent: cython.float = ball.radius + elongation + max(margin_px, self.step + 1.0)
        minor: cython.float = ball.radius - elongation + margin_px
        major: cython.float = ball.radius + elongation + margin_px
        left = _find_nearest_line(self, ball.x - extent, self.column_count)
        right = _find_nearest_line(self, ball.x + extent, self.column_count)
        top = _find_nearest_line(self, ball.y - extent, self.row_count)
        bottom = _find_nearest_line(self, ball.y + extent, self.row_count)
        for row in range(top, bottom + 1):
            y: cython.float = self.get_y(row)
            first_x: cython.float = self.get_x(row, 0)
            for column in range(left, right + 1):
                x = first_x + column * self.step
                cell = row * self.column_count + column
                squared_distance = (x - ball.x) * (x - ball.x) + (y - ball.y) * (y - ball.y)
                owner: cython.int = self._owners[plane_start + cell]
                if squared_distance > extent * extent:
                    continue
                if squared_distance <= minor * minor or (
                    squared_distance <= major * major
                    and ball.compute_signed_distance(x, y) <= margin_px
                ):
                    if owner != 0 and owner != previous_owner:
                        overlapped.append(owner - 1)
                        previous_owner = owner
                    self._owners[plane_start + cell] = new_owner
                    if self.entries[cell] >> CLASS_SHIFT == class_index:
                        self.entries[cell] = 0
                elif owner == 0:  # this may be the nearest cell to a point inside the ball
                    self._owners[plane_start + cell] = new_owner
        return overlapped


@cython.cfunc
def _clear_ignored_cells(grid: Grid, ignored_area: Any) -> cython.int:
    """Zero the entries in an `IgnoredArea`, so that none of them becomes a seed."""
    if ignored_area.cell_mask is None:
        height, width = ignored_area.mask.shape
        rows, columns = np.indices((grid.row_count, grid.column_count))
        first_xs = np.array([grid.get_x(row, 0) for row in range(grid.row_count)])
        xs = np.clip(first_xs[:, None] + grid.step * columns, 0, width - 1)
        ys = np.clip(grid.get_y(0) + grid.step * rows, 0, height - 1)
        is_ignored = ignored_area.mask[ys, xs].ravel()
        ignored_area.cell_mask = np.where(is_ignored, 0, 0xFFFF).astype(_UINT16)
    cell_mask = cython.declare(cython.ushort[::1], ignored_area.cell_mask.data)
    for cell in range(min(grid.cell_count, len(cell_mask))):
        grid.entries[cell] &= cell_mask[cell]
    return 0


@cython.cfunc
@cython.returns(list)
def _find_bands(grid: Grid, min_llr: cython.int) -> list:
    bands: list = []
    top: cython.Py_ssize_t = 0
    end: cython.Py_ssize_t = 0
    for row in range(1, grid.row_count - 1):
        if _find_max_llr(grid, row) >= min_llr:
            if top and row > end + 1:  # a single empty row may be the cord of a net
                bands.append((top, end))
                top = 0
            top = top or row
            end = row + 1
    if top:
        bands.append((top, end))
    return bands


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def _find_max_llr(grid: Grid, row: cython.Py_ssize_t) -> cython.int:
    max_llr: cython.short = 0
    for cell in range(row * grid.column_count, (row + 1) * grid.column_count):
        max_llr = max(max_llr, cython.cast(cython.short, grid.entries[cell] & LLR_MASK))
    return max_llr


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _find_nearest_cell(grid: Grid, x: cython.float, y: cython.float) -> cython.int:
    row = _find_nearest_line(grid, y, grid.row_count)
    column = _find_nearest_line(grid, x, grid.column_count)
    return row * cython.cast(cython.int, grid.column_count) + column


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _find_nearest_line(grid: Grid, coordinate: cython.float, line_count: cython.int) -> cython.int:
    """Return the column nearest to an x, or the row nearest to a y."""
    origin = cython.cast(cython.int, grid._top)
    rounding = cython.cast(cython.float, 1.5)  # this includes the border's one cell
    line: cython.float = (coordinate - origin) * grid._cells_per_pixel + rounding
    clipped: cython.float = line if line > 0 else 0  # NaN becomes 0 too
    last_line: cython.float = line_count - 1
    return cython.cast(cython.int, min(clipped, last_line))


@cython.ccall
@cython.exceptval(-1, check=False)
def compute_distance_transform(
    grid: Grid,
    top: cython.Py_ssize_t,
    bottom: cython.Py_ssize_t,
    class_index: cython.int,
    min_llr: cython.int,
    closes_gaps: cython.bint,
) -> cython.int:
    """Write one band's 5-7 chamfer distance transform to `grid.distances`. Return its maximum.

    The foreground is the cells of one class that reach `min_llr`. With `closes_gaps`, it includes
    gaps of one cell, so that a net does not divide a ball. No cell of a pass depends on another
    in its row, so that the compiler can vectorize each loop.
    """
    entries, distances, foreground = grid.entries, grid.distances, grid._foreground
    stride = grid.column_count
    min_entry: cython.ushort = class_index << CLASS_SHIFT | min_llr
    llr_range: cython.ushort = LLR_MASK - min_llr
    for cell in range(top * stride, bottom * stride):
        excess = cython.cast(cython.ushort, (entries[cell] & ~GRADE_MASK) - min_entry & 0xFFFF)
        foreground[cell] = excess <= llr_range
    gap_mask: cython.ushort = closes_gaps
    max_distance: cython.ushort = 0
    distance: cython.ushort
    for row in range(top, bottom):
        for cell in range(row * stride + 1, (row + 1) * stride - 1):
            above, below = cell - stride, cell + stride
            distance = _propagate_from_row(
                distances[above - 1], distances[above], distances[above + 1]
            )
            is_gap: cython.ushort = (
                foreground[cell - 1] & foreground[cell + 1] | foreground[above] & foreground[below]
            )
            is_gap |= (
                foreground[above - 1]
                & foreground[below + 1]
                & foreground[above + 1]
                & foreground[below - 1]
            )
            distance *= foreground[cell] | is_gap & gap_mask
            distances[cell] = distance
            max_distance = max(max_distance, distance)
    if max_distance <= AXIAL_COST:
        return max_distance
    max_distance = 0
    for row in range(bottom - 1, top - 1, -1):
        for cell in range(row * stride + 1, (row + 1) * stride - 1):
            below = cell + stride
            distance = _propagate_from_row(
                distances[below - 1], distances[below], distances[below + 1]
            )
            distance = min(distance, distances[cell])
            distances[cell] = distance
            max_distance = max(max_distance, distance)
    # Along the rows this is jump flooding: any distance is a sum of jumps of 1, 2, 4 and so on.
    start, end = top * stride, bottom * stride
    jump: cython.Py_ssize_t = 1
    while AXIAL_COST * jump < max_distance:
        _propagate_along_rows(distances, grid._partial_distances, start, end, jump)
        max_distance = _propagate_along_rows(
            grid._partial_distances, distances, start, end, min(2 * jump, stride)
        )
        jump *= 4
    return max_distance


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _propagate_from_row(
    left: cython.ushort, middle: cython.ushort, right: cython.ushort
) -> cython.ushort:
    """Return a cell's shortest distance through its three neighbours in an adjacent row."""
    diagonal: cython.ushort = min(left, right)
    diagonal += DIAGONAL_COST
    middle += AXIAL_COST
    return min(diagonal, middle)


@cython.cfunc
@cython.inline
def _propagate_along_rows(
    source: cython.ushort[::1],
    destination: cython.ushort[::1],
    start: cython.Py_ssize_t,
    end: cython.Py_ssize_t,
    jump: cython.Py_ssize_t,
) -> cython.int:
    """Shorten each distance through the cells `jump` to each side. Return the maximum."""
    max_distance: cython.ushort = 0
    cost: cython.ushort = AXIAL_COST * jump
    for cell in range(start, end):
        distance: cython.ushort = min(source[cell - jump], source[cell + jump])
        distance += cost
        distance = min(distance, source[cell])
        destination[cell] = distance
        max_distance = max(max_distance, distance)
    return max_distance
