"""Segment one ball: rasterize its ellipse, and flood-fill other colours away from the boundary.

The fill never reaches an enclosed highlight or print, so holes are filled, and the interior of
an unoccluded ball is never read. This reads the image and writes a `MaskPatch`.
"""

import cython
import numpy as np

from ball_detector.detection.kernels import tuning
from ball_detector.detection.kernels.ellipse import Ellipse
from ball_detector.detection.kernels.sampling import ImageSampler

if not cython.compiled:
    from ball_detector.detection.kernels.uncompiled import *

MASK_DROP_LLR = cython.declare(cython.float, LLR_PER_NAT * tuning.MASK_DROP_NATS)


@cython.final
@cython.cclass
class MaskPatch:
    """One ball's mask in its bounding box, with a border of one background pixel."""

    def __init__(self, sampler: ImageSampler, ellipse: Ellipse) -> None:
        extent: cython.float = abs(ellipse.radius) + ellipse.compute_elongation()
        self.left = _clip_coordinate(ellipse.x - extent + 1, sampler.width) - 1
        self.top = _clip_coordinate(ellipse.y - extent + 1, sampler.height) - 1
        self.width = _clip_coordinate(ellipse.x + extent + 1, sampler.width) + 1 - self.left
        self.height = _clip_coordinate(ellipse.y + extent + 1, sampler.height) + 1 - self.top
        self.states = bytearray(self.width * self.height)


@cython.final
@cython.cclass
class _FloodFill:
    """The buffers of one fill. Each position is packed, and all but `inner_positions` are local.

    `boundary` lists the ellipse's outermost pixels. `inner_positions` and `inner_entries` are of
    their inward neighbours. `stack` holds the cleared pixels whose neighbours are still unvisited.
    """

    def __init__(self, capacity: int) -> None:
        self.boundary = np.empty(capacity, np.intc).data
        self.inner_positions = np.empty(capacity, np.intc).data
        self.inner_entries = np.empty(capacity, np.intc).data
        self.stack = np.empty(capacity, np.intc).data
        self.stack_size = 0


# Allocating the buffers takes longer than segmenting a small ball, so they are reused.
_fill_pool = cython.declare(list, [])


@cython.ccall
@cython.returns(MaskPatch)
def segment_ball(
    sampler: ImageSampler, ellipse: Ellipse, class_index: cython.int, body_llr: cython.float
) -> MaskPatch:
    """Return a ball's mask. A low `body_llr`, as in changed light, lowers the pixel threshold."""
    patch = MaskPatch(sampler, ellipse)
    pixel_count = patch.width * patch.height
    fill: _FloodFill = _fill_pool.pop() if _fill_pool else None
    if fill is None or len(fill.stack) < pixel_count:
        fill = _FloodFill(2 * pixel_count)
    fill.patch = patch
    fill.sampler = sampler
    fill.class_index = class_index
    fill.min_llr = max(1.0, body_llr - MASK_DROP_LLR)
    _classify_boundary(fill, ellipse, _rasterize_ellipse(patch, ellipse, fill.boundary))
    while fill.stack_size:
        fill.stack_size -= 1
        position = fill.stack[fill.stack_size]
        _visit_neighbors(fill, position & POSITION_MASK, position >> POSITION_BITS)
    fill.patch = fill.sampler = None
    _fill_pool.append(fill)
    return patch


@cython.ccall
@cython.exceptval(-1, check=False)
def paint_patches(patches: list, mask: cython.uchar[:, ::1]) -> cython.int:
    """Set the balls' pixels to 255 in a contiguous uint8 image of the frame's size."""
    patch: MaskPatch
    states: cython.uchar[::1]
    for patch in patches:
        states, left, width = patch.states, patch.left, patch.width
        if mask.shape[0] < patch.top + patch.height - 1 or mask.shape[1] < left + width - 1:
            raise ValueError("the mask is smaller than the frame")
        for row in range(1, patch.height - 1):
            y, start = patch.top + row, row * width
            for column in range(1, width - 1):
                mask[y, left + column] |= 255 if states[start + column] else 0
    return 0


@cython.cfunc
def _rasterize_ellipse(
    patch: MaskPatch, ellipse: Ellipse, boundary: cython.int[::1]
) -> cython.Py_ssize_t:
    """Set the pixels in `ellipse` to UNVISITED. Write its `boundary`, and return the length."""
    row: cython.Py_ssize_t
    column: cython.Py_ssize_t
    count: cython.Py_ssize_t = 0
    states, width = patch.states, patch.width
    start, end = _find_span_limit(patch, ellipse, 1, -1), _find_span_limit(patch, ellipse, 1, 1)
    start_above, end_above = width, 0
    for row in range(1, patch.height - 1):
        start_below = _find_span_limit(patch, ellipse, row + 1, -1)
        end_below = _find_span_limit(patch, ellipse, row + 1, 1)
        for column in range(start, end):
            states[row * width + column] = UNVISITED
        # The boundary is both ends of the span, and what extends past the spans above and below.
        inner_start: cython.Py_ssize_t = min(end, max(start + 1, start_above, start_below))
        inner_end: cython.Py_ssize_t = max(inner_start, min(end - 1, end_above, end_below))
        column = start
        while column < end:
            boundary[count] = row << POSITION_BITS | column
            count += 1
            column = inner_end if column + 1 == inner_start else column + 1
        start_above, end_above = start, end
        start, end = start_below, end_below
    return count


@cython.cfunc
def _classify_boundary(fill: _FloodFill, ellipse: Ellipse, count: cython.Py_ssize_t) -> cython.int:
    """A boundary pixel mixes two colours, so it is foreground too if its inward neighbour is."""
    patch, boundary, inner_positions = fill.patch, fill.boundary, fill.inner_positions
    left: cython.int = patch.left
    top: cython.int = patch.top
    dead_zone = ellipse.radius / 3
    for index in range(count):
        x: cython.int = left + (boundary[index] & POSITION_MASK)
        y: cython.int = top + (boundary[index] >> POSITION_BITS)
        x += (ellipse.x - x > dead_zone) - (ellipse.x - x < -dead_zone)
        y += (ellipse.y - y > dead_zone) - (ellipse.y - y < -dead_zone)
        inner_positions[index] = max(y, 0) << POSITION_BITS | max(x, 0)
    fill.sampler.read_entries(inner_positions, count, fill.inner_entries)
    for index in range(count):
        column: cython.Py_ssize_t = boundary[index] & POSITION_MASK
        row: cython.Py_ssize_t = boundary[index] >> POSITION_BITS
        if _is_foreground(fill, fill.inner_entries[index]):
            patch.states[row * patch.width + column] = FOREGROUND
        else:
            _classify_pixel(fill, column, row)
    return 0


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def _clip_coordinate(coordinate: cython.float, limit: cython.Py_ssize_t) -> cython.Py_ssize_t:
    return cython.cast(cython.Py_ssize_t, min(coordinate, 1.0 * limit)) if coordinate > 0 else 0


@cython.cfunc
@cython.inline
def _find_span_limit(
    patch: MaskPatch, ellipse: Ellipse, row: cython.Py_ssize_t, sign: cython.int
) -> cython.Py_ssize_t:
    """Return a row's first column inside `ellipse` if `sign` is -1, or the first after it if 1."""
    if row == patch.height - 1:
        return 0 if sign > 0 else patch.width
    radius = ellipse.radius
    elongation_cos, elongation_sin = ellipse.elongation_cos, ellipse.elongation_sin
    squared_elongation = elongation_cos * elongation_cos + elongation_sin * elongation_sin
    dy = patch.top + row - ellipse.y
    squared_height = radius * radius + squared_elongation - 2 * radius * elongation_cos
    root = (radius * radius - squared_elongation) * sqrt(max(0.0, squared_height - dy * dy))
    x = ellipse.x + (2 * radius * elongation_sin * dy + sign * root) / squared_height
    return 1 + _clip_coordinate(x - patch.left, patch.width - 2)


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def _visit_neighbors(
    fill: _FloodFill, column: cython.Py_ssize_t, row: cython.Py_ssize_t
) -> cython.int:
    """Classify the unvisited 4-neighbours. Those in the same row are pushed last, for locality."""
    for side in range(4):
        next_column: cython.Py_ssize_t = column + (side == 3) - (side == 2)
        next_row: cython.Py_ssize_t = row + (side == 1) - (side == 0)
        if fill.patch.states[next_row * fill.patch.width + next_column] == UNVISITED:
            _classify_pixel(fill, next_column, next_row)
    return 0


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def _classify_pixel(
    fill: _FloodFill, column: cython.Py_ssize_t, row: cython.Py_ssize_t
) -> cython.int:
    """Set a pixel's state from its colour, and push it if it is background."""
    entry = fill.sampler.read_entry(fill.patch.left + column, fill.patch.top + row)
    if _is_foreground(fill, entry):
        fill.patch.states[row * fill.patch.width + column] = FOREGROUND
    else:
        fill.patch.states[row * fill.patch.width + column] = BACKGROUND
        fill.stack[fill.stack_size] = row << POSITION_BITS | column
        fill.stack_size += 1
    return 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_foreground(fill: _FloodFill, entry: cython.int) -> cython.bint:
    does_pass: cython.bint = (entry & GRADE_MASK != 0) | (entry & LLR_MASK >= fill.min_llr)
    return does_pass & (entry >> CLASS_SHIFT == fill.class_index)
