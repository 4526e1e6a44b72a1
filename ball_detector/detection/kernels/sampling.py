"""Read an image's pixels through the colour lookup table: singly, on a grid, or in polar form.

No other kernel reads the image. Polar sampling is nearest-neighbour or bilinear, and writes to
the sampler's `rings`. A `pixel` is three bytes in one integer, with the first in the lowest byte.
"""

import math
from typing import Any

import cython
import numpy as np

from ball_detector.detection.kernels.ellipse import Ellipse

if not cython.compiled:
    from ball_detector.detection.kernels.ellipse import *
    from ball_detector.detection.kernels.uncompiled import *


@cython.final
@cython.cclass
class ColorClass:
    """One colour of ball, as the kernels see it.

    Attributes
    ----------
    index : int
        Its number in the lookup table's entries.
    mean_rgb, intensity, red_green, yellow_blue
        The ball's mean colour, and that colour on the axes of `RingSamples`.
    hue_cos, hue_sin, hue_half_range_rad, hue_margin_rad : float
        Its `HueRange`, with the centre as a direction on those axes.
    median_llr : float
        The median over the ball's pixels.
    high_threshold : float
        The high hysteresis threshold. A cell that reaches it is a seed, whatever its region's size.
    min_body_llr : float
        The minimum mean over a candidate's interior.
    vga_min_radius : float
        The radius of the smallest ball in a 640x480 image, in pixels.
    score_offset : float
        Added to each candidate's log-odds.
    """

    def __init__(
        self,
        index: int,
        name: str,
        mean_rgb: tuple,
        hue_range: Any,
        median_llr: float,
        high_threshold: float,
        min_body_llr: float,
        vga_min_radius: float,
        score_offset: float,
    ) -> None:
        self.index = index
        self.name = name
        self.mean_rgb = mean_rgb
        self.median_llr = median_llr
        self.high_threshold = high_threshold
        self.min_body_llr = min_body_llr
        self.vga_min_radius = vga_min_radius
        self.score_offset = score_offset
        red, green, blue = mean_rgb
        self.intensity = (red + green + blue) * INTENSITY_SCALE
        self.red_green = (red - green) * RED_GREEN_SCALE
        self.yellow_blue = (red + green - 2 * blue) * YELLOW_BLUE_SCALE
        self.hue_cos = math.cos(hue_range.center_rad)
        self.hue_sin = math.sin(hue_range.center_rad)
        self.hue_half_range_rad = hue_range.half_range_rad
        self.hue_margin_rad = hue_range.margin_rad


@cython.final
@cython.cclass
class LookupTable:
    """A table's uint16 entries as a typed buffer, so that they are not validated for each frame."""

    def __init__(self, entries: Any) -> None:
        self.entries = entries.data


@cython.final
@cython.cclass
class RingSamples:
    """A polar patch. The sample of a ring and a ray has the index ring * RAY_COUNT + ray.

    The two setters write `x` and `y`. `ImageSampler.read_rings` writes the opponent colour
    (`intensity`, `red_green`, `yellow_blue`) and `llr`, which is -1 outside the image.
    """

    def __init__(self) -> None:
        if not cython.compiled:
            self.x = create_zeros(RING_SAMPLE_COUNT)
            self.y = create_zeros(RING_SAMPLE_COUNT)
            self.intensity = create_zeros(RING_SAMPLE_COUNT)
            self.red_green = create_zeros(RING_SAMPLE_COUNT)
            self.yellow_blue = create_zeros(RING_SAMPLE_COUNT)
            self.llr = create_zeros(RING_SAMPLE_COUNT)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def set_ring(
        self,
        ring: cython.Py_ssize_t,
        radial_distances: cython.p_float,
        scale: cython.float,
        radial_offset: cython.float,
        tangential_offset: cython.float,
    ) -> cython.int:
        """Position a ring at `radial_distances` * `scale` from the centre, plus the offsets."""
        x = cython.declare(RayArray)
        y = cython.declare(RayArray)
        for ray in range(RAY_COUNT):
            distance = radial_distances[ray] * scale + radial_offset
            x[ray] = self.center_x + distance * RAY_COS[ray] - tangential_offset * RAY_SIN[ray]
            y[ray] = self.center_y + distance * RAY_SIN[ray] + tangential_offset * RAY_COS[ray]
        for ray in range(RAY_COUNT):
            self.x[ring * RAY_COUNT + ray] = x[ray]
            self.y[ring * RAY_COUNT + ray] = y[ray]
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def set_elliptical_ring(
        self, ring: cython.Py_ssize_t, ellipse: Ellipse, scale: cython.float
    ) -> cython.int:
        """Position a ring by the affine map from the unit circle to `ellipse`, times `scale`."""
        x, y, shear = ellipse.x, ellipse.y, scale * ellipse.elongation_sin
        x_scale = scale * (ellipse.radius + ellipse.elongation_cos)
        y_scale = scale * (ellipse.radius - ellipse.elongation_cos)
        for ray in range(RAY_COUNT):
            self.x[ring * RAY_COUNT + ray] = x + x_scale * RAY_COS[ray] + shear * RAY_SIN[ray]
            self.y[ring * RAY_COUNT + ray] = y + shear * RAY_COS[ray] + y_scale * RAY_SIN[ray]
        return 0


@cython.final
@cython.no_gc
@cython.cclass
class ImageSampler:
    """Reads the pixels of an `ImageBuffer` in place, in any of its layouts."""

    def read_all_entries(self) -> Any:
        """Return every pixel's table entry, as uint16 (H, W)."""
        entries = np.empty((self.height, self.width), np.uint16)
        self.read_grid(0, 0, 1, 0, entries.ravel().data, self.width)
        return entries

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def read_grid(
        self,
        left: cython.Py_ssize_t,
        top: cython.Py_ssize_t,
        step: cython.Py_ssize_t,
        odd_row_shift: cython.Py_ssize_t,
        entries: cython.ushort[::1],
        stride: cython.Py_ssize_t,
    ) -> cython.int:
        """Write the entries of pixels that are `step` apart, in rows that start `stride` apart."""
        pixels = cython.declare(ChunkArray)
        table_indices = cython.declare(ChunkArray)
        red_shift: cython.int = 16 - 8 * self._blue_channel
        count: cython.Py_ssize_t
        row_count: cython.Py_ssize_t = (self.height - top + step - 1) // step
        last_byte: cython.Py_ssize_t = (self.width - 1) * self._channel_count
        for row in range(row_count if step > 1 else 0):  # this overlaps the rows' TLB misses
            prefetch(cython.address(self._rows[top + row * step, 0]))
            prefetch(cython.address(self._rows[top + row * step, last_byte]))
        for row in range(row_count):
            x, y = left + row % 2 * odd_row_shift, top + row * step
            start = row * stride
            while x < self.width:
                count = min(CHUNK_SIZE, (self.width - x + step - 1) // step)
                _gather_row(self, x, y, step, count, pixels)
                for index in range(count):
                    pixel = pixels[index]
                    table_indices[index] = _compute_table_index(
                        pixel >> red_shift, pixel >> 8, pixel >> 16 - red_shift
                    )
                for index in range(count):
                    entries[start + index] = self._table[table_indices[index]]
                x += count * step
                start += count
        return 0

    @cython.ccall
    @cython.exceptval(-1, check=False)
    def read_entry(self, x: cython.Py_ssize_t, y: cython.Py_ssize_t) -> cython.int:
        """Return a pixel's table entry, or 0 outside the image."""
        if x < 0 or y < 0 or x >= self.width or y >= self.height:
            return 0
        return _look_up_pixel(self, _read_pixel(self, x, y))

    @cython.ccall
    @cython.exceptval(-1, check=False)
    def read_llr(
        self, class_index: cython.int, x: cython.Py_ssize_t, y: cython.Py_ssize_t
    ) -> cython.int:
        """Return a pixel's llr, or 0 if it is of another class or outside the image."""
        entry = self.read_entry(x, y)
        return entry & LLR_MASK if entry >> CLASS_SHIFT == class_index else 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def read_entries(
        self, positions: cython.int[::1], count: cython.Py_ssize_t, entries: cython.int[::1]
    ) -> cython.int:
        """Write the entries at `count` packed positions. A batch overlaps its cache misses."""
        pixels = cython.declare(ChunkArray)
        start: cython.Py_ssize_t = 0
        while start < count:
            chunk_size: cython.Py_ssize_t = min(CHUNK_SIZE, count - start)
            for index in range(chunk_size):
                position: cython.int = positions[start + index]
                x: cython.int = min(position & POSITION_MASK, self.width - 1)
                y: cython.int = min(position >> POSITION_BITS & POSITION_MASK, self.height - 1)
                pixels[index] = _read_pixel(self, x, y)
            for index in range(chunk_size):
                entries[start + index] = _look_up_pixel(self, pixels[index])
            start += chunk_size
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def prefetch_window(
        self, x: cython.Py_ssize_t, y: cython.Py_ssize_t, half_size: cython.Py_ssize_t
    ) -> cython.int:
        """Prefetch the pixels in a square around a point."""
        byte: cython.Py_ssize_t
        first_byte: cython.Py_ssize_t = max(0, x - half_size) * self._channel_count
        end_byte: cython.Py_ssize_t = min(self.width, x + half_size + 1) * self._channel_count
        for row in range(max(0, y - half_size), min(self.height, y + half_size + 1)):
            byte = first_byte
            while byte < end_byte:
                prefetch(cython.address(self._rows[row, byte]))
                byte += CACHE_LINE_BYTES
        return 0

    @cython.ccall
    @cython.exceptval(-1, check=False)
    def read_rings(
        self,
        first_ring: cython.Py_ssize_t,
        ring_count: cython.Py_ssize_t,
        class_index: cython.int,
        is_bilinear: cython.bint,
    ) -> cython.int:
        """Sample the colour and llr of some of `rings`, at the positions that they were set to."""
        start: cython.Py_ssize_t = first_ring * RAY_COUNT
        count: cython.Py_ssize_t = ring_count * RAY_COUNT
        if self.width < MIN_RING_IMAGE_WIDTH:
            for index in range(start, start + count):
                self.rings.llr[index] = -1
            return 0
        return _read_samples(self, self.rings, start, count, class_index, is_bilinear)


@cython.ccall
@cython.returns(ImageSampler)
def create_sampler(image: Any, table: LookupTable) -> ImageSampler:
    """Return a sampler that shares the memory of an `ImageBuffer`."""
    sampler: ImageSampler = ImageSampler.__new__(ImageSampler)
    layout = image.layout
    rows = image.pixels.reshape(image.height, -1)
    sampler._rows = rows if cython.compiled else rows.data  # a memoryview yields Python integers
    sampler._table = table.entries
    sampler._channel_count = layout.channel_count
    sampler._blue_channel = layout.blue_channel
    sampler._luma_channel = layout.luma_channel
    sampler.rings = RingSamples()
    sampler.height = sampler._rows.shape[0]
    sampler.width = sampler._rows.shape[1] // sampler._channel_count
    return sampler


@cython.cfunc
@cython.inline
def _read_samples(
    sampler: ImageSampler,
    rings: RingSamples,
    start: cython.Py_ssize_t,
    count: cython.Py_ssize_t,
    class_index: cython.int,
    is_bilinear: cython.bint,
) -> cython.int:
    """Each step has its own loop over all samples, so that the compiler can vectorize it."""
    columns = cython.declare(RingIntArray)
    rows = cython.declare(RingIntArray)
    x_fractions = cython.declare(RingArray)
    y_fractions = cython.declare(RingArray)
    is_inside = cython.declare(RingIntArray)
    pixels = cython.declare(CornerPixelArray)
    table_indices = cython.declare(RingIntArray)
    entries = cython.declare(RingIntArray)
    max_x: cython.float = sampler.width - RIGHT_MARGIN_PX
    max_y: cython.float = sampler.height - BOTTOM_MARGIN_PX
    rounding: cython.float = 0.0 if is_bilinear else 0.5
    for index in range(count):
        unclipped_x = rings.x[start + index] + rounding
        unclipped_y = rings.y[start + index] + rounding
        x: cython.float = unclipped_x if unclipped_x > 0 else 0  # NaN becomes 0 too
        y: cython.float = unclipped_y if unclipped_y > 0 else 0
        x, y = min(x, max_x), min(y, max_y)
        is_inside[index] = (x == unclipped_x) & (y == unclipped_y)
        columns[index], rows[index] = cython.cast(cython.int, x), cython.cast(cython.int, y)
        x_fractions[index], y_fractions[index] = x - columns[index], y - rows[index]
    _gather_corners(sampler, columns, rows, count, is_bilinear, pixels)
    blue_shift: cython.int = 8 * sampler._blue_channel
    red_shift: cython.int = 16 - blue_shift
    red: cython.float
    green: cython.float
    blue: cython.float
    if is_bilinear:
        for index in range(count):
            red = _interpolate(pixels, index, red_shift, x_fractions[index], y_fractions[index])
            green = _interpolate(pixels, index, 8, x_fractions[index], y_fractions[index])
            blue = _interpolate(pixels, index, blue_shift, x_fractions[index], y_fractions[index])
            table_indices[index] = _store_color(rings, start + index, red, green, blue)
    else:
        for index in range(count):
            red = _get_channel(pixels[index], red_shift)
            green = _get_channel(pixels[index], 8)
            blue = _get_channel(pixels[index], blue_shift)
            table_indices[index] = _store_color(rings, start + index, red, green, blue)
    for index in range(count):
        entries[index] = sampler._table[table_indices[index]]
    for index in range(count):
        entry: cython.int = entries[index]
        llr: cython.int = entry & LLR_MASK if entry >> CLASS_SHIFT == class_index else 0
        rings.llr[start + index] = llr | cython.cast(cython.int, is_inside[index] - 1)
    return 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _store_color(
    rings: RingSamples,
    index: cython.Py_ssize_t,
    red: cython.float,
    green: cython.float,
    blue: cython.float,
) -> cython.int:
    """Write a sample's opponent colour, and return the colour's index in the table."""
    rings.intensity[index] = (red + green + blue) * INTENSITY_SCALE
    rings.red_green[index] = (red - green) * RED_GREEN_SCALE
    rings.yellow_blue[index] = (red + green - 2 * blue) * YELLOW_BLUE_SCALE
    return _compute_table_index(
        cython.cast(cython.int, red), cython.cast(cython.int, green), cython.cast(cython.int, blue)
    )


@cython.cfunc
@cython.inline
def _gather_corners(
    sampler: ImageSampler,
    columns: cython.p_int,
    rows: cython.p_int,
    count: cython.Py_ssize_t,
    is_bilinear: cython.bint,
    pixels: cython.p_int,
) -> cython.int:
    """Write each sample's pixel to `pixels`, and if `is_bilinear`, its three other corners."""
    channel_count = sampler._channel_count
    if sampler._luma_channel >= 0:
        for corner in range(CORNER_COUNT if is_bilinear else 1):
            for index in range(count):
                pixel = _read_yuv(sampler, columns[index] + corner % 2, rows[index] + corner // 2)
                pixels[corner * RING_SAMPLE_COUNT + index] = pixel
    elif is_bilinear:
        for index in range(count):
            byte = columns[index] * channel_count
            y = cython.cast(cython.Py_ssize_t, rows[index])
            pixels[index] = _load_word(sampler, y, byte)
            pixels[RING_SAMPLE_COUNT + index] = _load_word(sampler, y, byte + channel_count)
            pixels[2 * RING_SAMPLE_COUNT + index] = _load_word(sampler, y + 1, byte)
            pixels[3 * RING_SAMPLE_COUNT + index] = _load_word(sampler, y + 1, byte + channel_count)
    else:
        for index in range(count):
            pixels[index] = _load_word(sampler, rows[index], columns[index] * channel_count)
    return 0


@cython.cfunc
@cython.inline
def _gather_row(
    sampler: ImageSampler,
    x: cython.Py_ssize_t,
    y: cython.Py_ssize_t,
    step: cython.Py_ssize_t,
    count: cython.Py_ssize_t,
    pixels: cython.p_int,
) -> cython.int:
    """Write `count` evenly spaced pixels of one row to `pixels`."""
    # The last pixel of a row may have no byte after it, so it cannot be loaded as a word.
    word_count: cython.Py_ssize_t = count - 1 if sampler._luma_channel < 0 else 0
    # The rows of a sparse grid are too far apart for the hardware prefetcher.
    prefetch_y: cython.Py_ssize_t = min(y + 2 * step, sampler.height - 1)
    for index in range(word_count):
        byte = (x + index * step) * sampler._channel_count
        prefetch(cython.address(sampler._rows[prefetch_y, byte]))
        pixels[index] = _load_word(sampler, y, byte)
    for index in range(word_count, count):
        pixels[index] = _read_pixel(sampler, x + index * step, y)
    return 0


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def _look_up_pixel(sampler: ImageSampler, pixel: cython.int) -> cython.int:
    blue_shift: cython.int = 8 * sampler._blue_channel
    return sampler._table[
        _compute_table_index(pixel >> 16 - blue_shift, pixel >> 8, pixel >> blue_shift)
    ]


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def _read_pixel(sampler: ImageSampler, x: cython.Py_ssize_t, y: cython.Py_ssize_t) -> cython.int:
    if sampler._luma_channel >= 0:
        return _read_yuv(sampler, x, y)
    byte = x * sampler._channel_count
    return (
        sampler._rows[y, byte] | sampler._rows[y, byte + 1] << 8 | sampler._rows[y, byte + 2] << 16
    )


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def _load_word(
    sampler: ImageSampler, y: cython.Py_ssize_t, byte: cython.Py_ssize_t
) -> cython.longlong:
    """Return a pixel's three bytes and the next in one load. ROS platforms are little-endian."""
    if not cython.compiled:
        return sum([sampler._rows[y, byte + offset] << 8 * offset for offset in range(3)])
    # A build with bounds checks validates the index of the last byte.
    last_byte = cython.cast(cython.p_uchar, cython.address(sampler._rows[y, byte + 3]))
    return cython.cast(cython.p_uint, last_byte - 3)[0]


@cython.cfunc
@cython.exceptval(-1, check=False)
def _read_yuv(sampler: ImageSampler, x: cython.Py_ssize_t, y: cython.Py_ssize_t) -> cython.int:
    """Return a YUV 4:2:2 pixel as BGR."""
    channel = sampler._luma_channel
    luma: float = LUMA_GAIN * max(0.0, sampler._rows[y, 2 * x + channel] - LUMA_OFFSET) + 0.5
    u: float = sampler._rows[y, 2 * (x & ~1) + 1 - channel] - CHROMA_OFFSET
    v: float = sampler._rows[y, 2 * (x | 1) + 1 - channel] - CHROMA_OFFSET
    blue = _clip_to_byte(luma + BLUE_PER_U * u)
    green = _clip_to_byte(luma - GREEN_PER_U * u - GREEN_PER_V * v)
    red = _clip_to_byte(luma + RED_PER_V * v)
    return blue | green << 8 | red << 16


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _clip_to_byte(value: float) -> cython.int:
    return cython.cast(cython.int, min(max(value, 0.0), 255.0)) & 255


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _compute_table_index(red: cython.int, green: cython.int, blue: cython.int) -> cython.int:
    """Concatenate the top six bits of each channel."""
    return (red & CELL_MASK) << 10 | (green & CELL_MASK) << 4 | (blue & CELL_MASK) >> 2


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _get_channel(pixel: cython.int, shift: cython.int) -> cython.float:
    byte: cython.int = pixel >> shift & 255
    return byte


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _interpolate(
    pixels: cython.p_int,
    index: cython.Py_ssize_t,
    shift: cython.int,
    x_fraction: cython.float,
    y_fraction: cython.float,
) -> cython.float:
    """Return the bilinear interpolation of one channel between a sample's four corners."""
    upper: cython.float = _get_channel(pixels[index], shift)
    lower: cython.float = _get_channel(pixels[2 * RING_SAMPLE_COUNT + index], shift)
    upper += (_get_channel(pixels[RING_SAMPLE_COUNT + index], shift) - upper) * x_fraction
    lower += (_get_channel(pixels[3 * RING_SAMPLE_COUNT + index], shift) - lower) * x_fraction
    return upper + (lower - upper) * y_fraction
