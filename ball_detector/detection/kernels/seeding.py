"""Seeding: find the medial axis of the thresholded grid, and rank its inscribed discs.

There are two thresholds, as in hysteresis thresholding. A seed is a ridge of the distance
transform. Its priority is its isolation: how much of the ring around its disc is background, as
for a single ball, or one at the boundary of a cluster.

This reads the grid's entries and a few pixels. It writes the grid's `distances`, `marks` and
`visited`, and `fill_highlights` corrects its `entries`.
"""

import cython

from ball_detector.detection.kernels import tuning
from ball_detector.detection.kernels.grid import Grid
from ball_detector.detection.kernels.sampling import ColorClass, ImageSampler

if not cython.compiled:
    from ball_detector.detection.kernels.ellipse import *
    from ball_detector.detection.kernels.grid import *
    from ball_detector.detection.kernels.uncompiled import *

LOW_THRESHOLD = LLR_AT_THRESHOLD + LLR_PER_NAT * tuning.LOW_THRESHOLD_NATS
WEAK_SEED_DROP_LLR = cython.declare(cython.float, LLR_PER_NAT * tuning.WEAK_SEED_DROP_NATS)
MIN_WEAK_ISOLATION = cython.declare(cython.float, tuning.MIN_WEAK_ISOLATION)
ISOLATION_DROP_LLR = cython.declare(cython.float, LLR_PER_NAT * tuning.ISOLATION_DROP_NATS)
CUTOFF_DROP_LLR = cython.declare(cython.float, LLR_PER_NAT * tuning.CUTOFF_DROP_NATS)
INNER_RING_RADII = cython.declare(cython.float, tuning.INNER_RING_RADII)
OUTER_RING_RADII = cython.declare(cython.float, tuning.OUTER_RING_RADII)
MIN_ISOLATION = cython.declare(cython.float, tuning.MIN_ISOLATION)
ISOLATION_SIZE_PENALTY = cython.declare(cython.float, AXIAL_COST * tuning.ISOLATION_SIZE_PENALTY)
ISOLATION_PENALTY_PER_LLR = cython.declare(
    cython.float, tuning.ISOLATION_PENALTY_PER_NAT / LLR_PER_NAT
)
VISITED_RADII = cython.declare(cython.float, tuning.VISITED_RADII)
MIN_SOLIDITY = cython.declare(cython.float, tuning.MIN_SOLIDITY)

# Rays alternate between the two rings. A sector is background if either of its two samples is.
IS_OUTER_RING = [ray % 2 for ray in range(RAY_COUNT)]
SECTOR_BIT = [1 << ray // 2 for ray in range(RAY_COUNT)]


@cython.final
@cython.no_gc
@cython.freelist(16)
@cython.cclass
class Seed:
    """A `disc` inside a region of one `color_class`, from which a ball is sought.

    The region ends where the llr falls below `llr_cutoff`, which follows from the disc's
    `mean_llr`. `min_radius` is that of the smallest ball of its class, in pixels.
    """


@cython.ccall
@cython.exceptval(-1, check=False)
def fill_highlights(sampler: ImageSampler, grid: Grid, color_class: ColorClass) -> cython.int:
    """Replace an isolated weak entry if the pixels on both sides of it reach the high threshold.

    The only cell in a small ball may lie on its highlight.
    """
    entries, marks, class_index = grid.entries, grid.marks, color_class.index
    low = cython.cast(cython.short, LOW_THRESHOLD)
    high = cython.cast(cython.short, color_class.high_threshold)
    offset: cython.int = (grid.step + 2) // 4
    top: cython.Py_ssize_t
    bottom: cython.Py_ssize_t
    for top, bottom in grid.bands:
        start, end = top * grid.column_count, bottom * grid.column_count
        for cell in range(start, end):
            llr: cython.short = entries[cell] & LLR_MASK
            neighbor_llr: cython.short = _max_ushort(
                entries[cell - 1] & LLR_MASK, entries[cell + 1] & LLR_MASK
            )
            marks[cell] = (llr >= low) & (llr < high) & (neighbor_llr < low)
        cell = _find_next_mark(grid, start, end)
        while cell < end:
            row = cell // grid.column_count
            x, y = grid.get_x(row, cell - row * grid.column_count), grid.get_y(row)
            if (
                sampler.read_llr(class_index, x - offset, y) >= high
                and sampler.read_llr(class_index, x + offset, y) >= high
            ):
                entries[cell] = sampler.read_entry(x + offset, y)
            cell = _find_next_mark(grid, cell + 1, end)
    return 0


@cython.ccall
@cython.returns(list)
def rank_seeds(grid: Grid, color_classes: tuple, uses_low_threshold: cython.bint) -> list:
    """Return the keys of the seeds at the high or the low threshold, highest priority first."""
    keys: list = []
    color_class: ColorClass
    top: cython.Py_ssize_t
    bottom: cython.Py_ssize_t
    for color_class in color_classes:
        min_llr = cython.cast(
            cython.int, LOW_THRESHOLD if uses_low_threshold else color_class.high_threshold
        )
        for top, bottom in grid.bands:
            max_distance = compute_distance_transform(
                grid, top, bottom, color_class.index, min_llr, uses_low_threshold
            )
            if max_distance > 0:
                start, end = top * grid.column_count, bottom * grid.column_count
                _mark_ridges(grid, color_class.index, start, end)
                _append_keys(keys, grid, color_class, start, end, uses_low_threshold)
    keys.sort(reverse=True)
    return keys


@cython.ccall
@cython.returns(Ellipse)
def get_seed_disc(grid: Grid, key: cython.longlong) -> Ellipse:
    """Return a key's disc, or None if its cell has been visited or suppressed since ranking."""
    cell: cython.int = key >> KEY_CELL_SHIFT & KEY_CELL_MASK
    class_index: cython.int = key >> KEY_CLASS_SHIFT & KEY_CLASS_MASK
    distance: cython.int = key & KEY_DISTANCE_MASK
    if _is_visited(grid.visited[class_index * grid.cell_count + cell], distance):
        return None
    row = cell // grid.column_count
    x, y = grid.get_x(row, cell - row * grid.column_count), grid.get_y(row)
    if grid.entries[cell] == 0 and grid.get_occluder_radius(class_index, x, y, 2 * grid.step) > 0:
        return None
    radius = (1.0 * distance / AXIAL_COST - BOUNDARY_OFFSET_CELLS) * grid.step
    return create_ellipse(x, y, radius, 0, 0)


@cython.ccall
@cython.returns(Seed)
def create_seed(
    sampler: ImageSampler,
    grid: Grid,
    color_classes: tuple,
    min_radii: tuple,
    key: cython.longlong,
    disc: Ellipse,
) -> Seed:
    """Return the seed of a key and its disc, and mark it as visited. Return None for noise."""
    class_index: cython.int = key >> KEY_CLASS_SHIFT & KEY_CLASS_MASK
    distance: cython.int = key & KEY_DISTANCE_MASK
    x, y = cython.cast(cython.int, disc.x), cython.cast(cython.int, disc.y)
    if disc.radius < MAX_PREFETCH_RADIUS_PX:
        sampler.prefetch_window(x, y, cython.cast(cython.int, PREFETCH_RADII * disc.radius + 2))
    seed: Seed = Seed.__new__(Seed)
    seed.color_class = color_classes[class_index]
    seed.min_radius = min_radii[class_index]
    seed.disc = disc
    spacing = cython.cast(cython.int, MEAN_LLR_SPACING_RADII * disc.radius + 0.5)
    seed.mean_llr = _compute_mean_llr(sampler, seed.color_class, x, y, spacing)
    seed.llr_cutoff = max(1.0, seed.mean_llr - CUTOFF_DROP_LLR)
    if distance <= DIAGONAL_COST and not _recenter_small_seed(sampler, seed):
        return None
    grid.mark_visited(class_index, x, y, VISITED_RADII * disc.radius + grid.step / 2.0, distance)
    return seed


@cython.cfunc
def _mark_ridges(
    grid: Grid,
    class_index: cython.int,
    start: cython.Py_ssize_t,
    end: cython.Py_ssize_t,
) -> cython.int:
    """Mark the unvisited cells whose inscribed disc is not contained in a neighbour's."""
    distances, marks, visited = grid.distances, grid.marks, grid.visited
    stride = grid.column_count
    plane_start = class_index * grid.cell_count
    for cell in range(start + 1, end - 1):
        above, below = cell - stride, cell + stride
        max_axial: cython.ushort = _max_ushort(
            _max_ushort(distances[cell - 1], distances[cell + 1]),
            _max_ushort(distances[above], distances[below]),
        )
        max_diagonal: cython.ushort = _max_ushort(
            _max_ushort(distances[above - 1], distances[above + 1]),
            _max_ushort(distances[below - 1], distances[below + 1]),
        )
        distance: cython.ushort = distances[cell]
        is_ridge: cython.ushort = (
            max_axial < cython.cast(cython.ushort, distance + AXIAL_COST - 1)
        ) & (max_diagonal < cython.cast(cython.ushort, distance + DIAGONAL_COST - 1))
        marks[cell] = (
            is_ridge & (distance > 0) & (1 - _is_visited(visited[plane_start + cell], distance))
        )
    return 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _max_ushort(first: cython.ushort, second: cython.ushort) -> cython.ushort:
    """Unlike `max`, this does not widen its arguments, which would halve a loop's vector width."""
    return first if first > second else second


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_visited(visited_distance: cython.ushort, distance: cython.ushort) -> cython.ushort:
    """Return whether the seed that was tried near a cell was at least half as large."""
    return cython.cast(cython.ushort, 2 * visited_distance) >= distance


@cython.cfunc
def _append_keys(
    keys: list,
    grid: Grid,
    color_class: ColorClass,
    start: cython.Py_ssize_t,
    end: cython.Py_ssize_t,
    uses_low_threshold: cython.bint,
) -> cython.int:
    """Append the key of each marked cell that is isolated enough."""
    entries, stride = grid.entries, grid.column_count
    cell = _find_next_mark(grid, start + 1, end - 1)
    while cell < end - 1:
        distance: cython.int = grid.distances[cell]
        llr: cython.float = entries[cell] & LLR_MASK
        if distance > DIAGONAL_COST:
            row_sum: cython.int = (entries[cell - 1] & LLR_MASK) + (entries[cell + 1] & LLR_MASK)
            column_sum: cython.int = (entries[cell - stride] & LLR_MASK) + (
                entries[cell + stride] & LLR_MASK
            )
            if llr >= LOW_THRESHOLD:
                llr = (llr + row_sum + column_sum) / 5
            else:  # the cell itself is in a closed gap
                llr = max(row_sum, column_sum) / 2.0
        size_penalty: cython.float = ISOLATION_SIZE_PENALTY / distance
        llr_deficit: cython.float = max(0, color_class.median_llr - llr)
        min_isolation = MIN_ISOLATION + size_penalty + ISOLATION_PENALTY_PER_LLR * llr_deficit
        if llr >= color_class.high_threshold:  # it may be on the boundary of a small ball
            min_isolation = min(min_isolation, MAX_REQUIRED_ISOLATION)
        min_weak_isolation = MIN_WEAK_ISOLATION + size_penalty
        priority: cython.float = 0
        if min_isolation < 1 and not (uses_low_threshold and distance <= DIAGONAL_COST):
            isolation = _compute_isolation(grid, cell, color_class.index, llr - ISOLATION_DROP_LLR)
            priority = isolation - min_isolation
        if priority <= 0 and (uses_low_threshold or min_isolation > min_weak_isolation):
            # A distant or streaked ball is weak too, but unlike noise it has a high contrast.
            isolation = _compute_isolation(grid, cell, color_class.index, llr - WEAK_SEED_DROP_LLR)
            priority = isolation - min_weak_isolation
        if priority > 0:
            rank = cython.cast(cython.longlong, PRIORITY_SCALE * priority)
            keys.append(
                (rank << KEY_CELL_BITS | cell) << KEY_CELL_SHIFT
                | color_class.index << KEY_CLASS_SHIFT
                | distance
            )
        cell = _find_next_mark(grid, cell + 1, end - 1)
    return 0


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def _find_next_mark(
    grid: Grid, start: cython.Py_ssize_t, end: cython.Py_ssize_t
) -> cython.Py_ssize_t:
    """Return the first marked cell in [start, end), or `end`."""
    if not cython.compiled:
        return start + (bytes(grid.marks[start:end]) + b"\1").index(1) // 2
    first_byte = cython.cast(cython.p_char, cython.address(grid.marks[start]))
    mark_byte = cython.cast(cython.p_char, memchr(first_byte, 1, 2 * (end - start)))
    return start + (mark_byte - first_byte) // 2 if mark_byte else end


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def _compute_isolation(
    grid: Grid, cell: cython.int, class_index: cython.int, min_llr: cython.float
) -> cython.float:
    """Return how much of the two rings around a cell's disc is below `min_llr`, from 0 to 1."""
    stride: cython.int = grid.column_count
    row: cython.int = cell // stride
    center_x: cython.float = cell - row * stride + 0.5
    center_y: cython.float = row + 0.5
    max_x = cython.cast(cython.float, stride - 1)
    max_y = cython.cast(cython.float, grid.row_count - 1)
    radius: cython.float = 1.0 * grid.distances[cell] / AXIAL_COST
    inner_radius: cython.float = INNER_RING_RADII * radius + INNER_RING_OFFSET_CELLS
    outer_radius: cython.float = OUTER_RING_RADII * radius + 1
    cells = cython.declare(RayIntArray)
    entries = cython.declare(RayIntArray)
    for ray in range(RAY_COUNT):
        distance: cython.float = inner_radius + IS_OUTER_RING[ray] * (outer_radius - inner_radius)
        x: cython.float = min(max(center_x + distance * RAY_COS[ray], 0), max_x)
        y: cython.float = min(max(center_y + distance * RAY_SIN[ray], 0), max_y)
        cells[ray] = cython.cast(cython.int, y) * stride + cython.cast(cython.int, x)
    for ray in range(RAY_COUNT):
        entries[ray] = grid.entries[cells[ray]]
    threshold: cython.int = max(0, cython.cast(cython.int, min_llr))
    background_sectors: cython.int = 0
    for ray in range(RAY_COUNT):
        is_background: cython.int = (entries[ray] & LLR_MASK < threshold) | (
            entries[ray] >> CLASS_SHIFT != class_index
        )
        background_sectors |= -is_background & SECTOR_BIT[ray]
    return _score_sectors(background_sectors)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _score_sectors(sector_bits: cython.int) -> cython.float:
    """Return the mean of two fractions: of the bits that are set, and of their longest run."""
    # The copy joins the ends of the circle. Each iteration shortens every run by one.
    runs: cython.int = sector_bits << SECTOR_COUNT | sector_bits
    total: cython.int = 0
    for sector in range(SECTOR_COUNT):
        total += (sector_bits >> sector & 1) + (runs != 0)
        runs &= runs >> 1
    return total / (2.0 * SECTOR_COUNT)


@cython.cfunc
def _compute_mean_llr(
    sampler: ImageSampler,
    color_class: ColorClass,
    x: cython.int,
    y: cython.int,
    spacing: cython.int,
) -> cython.float:
    """Return the mean llr of those of 3x3 samples that are as strong as the central one."""
    center_llr: cython.int = sampler.read_llr(color_class.index, x, y)
    if center_llr < LOW_THRESHOLD:  # it is in a closed gap
        center_llr = cython.cast(cython.int, LOW_THRESHOLD)
    total, count = 0, 0
    for row in range(-1, 2):
        for column in range(-1, 2):
            llr: cython.int = sampler.read_llr(
                color_class.index, x + column * spacing, y + row * spacing
            )
            if llr >= min(center_llr, color_class.high_threshold):
                total += llr
                count += 1
    return 1.0 * total / count if count else LOW_THRESHOLD


@cython.cfunc
def _recenter_small_seed(sampler: ImageSampler, seed: Seed) -> cython.bint:
    """Take a mean-shift step. Return whether the seed's window has enough pixels for a ball.

    The only cell in a small ball may lie on its boundary.
    """
    class_index, disc, min_radius = seed.color_class.index, seed.disc, seed.min_radius
    spacing: cython.int = max(
        1,
        cython.cast(
            cython.int, min_radius / SOLIDITY_SAMPLES_PER_RADIUS + SOLIDITY_SPACING_ROUNDING
        ),
    )
    min_count = MIN_SOLIDITY * min(SOLIDITY_SAMPLE_COUNT, PI * min_radius * min_radius)
    for attempt in range(2):
        x, y = cython.cast(cython.int, disc.x + 0.5), cython.cast(cython.int, disc.y + 0.5)
        count, column_sum, row_sum = 0, 0, 0
        row: cython.int
        column: cython.int
        for row in range(-SOLIDITY_WINDOW_RADIUS, SOLIDITY_WINDOW_RADIUS + 1):
            for column in range(-SOLIDITY_WINDOW_RADIUS, SOLIDITY_WINDOW_RADIUS + 1):
                llr = sampler.read_llr(class_index, x + column * spacing, y + row * spacing)
                is_foreground: cython.int = llr >= seed.llr_cutoff
                count += is_foreground
                column_sum += is_foreground * column
                row_sum += is_foreground * row
        if count < min_count / 2 or (attempt == 1 and count < min_count):
            return False
        if attempt == 0:
            disc.x += 2.0 * spacing * column_sum / count
            disc.y += 2.0 * spacing * row_sum / count
        if count >= min_count:
            break
    return True
