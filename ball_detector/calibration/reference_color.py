"""A single colour, sampled from a circle, that can detect balls before there is a model."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from ball_detector.arrays import Array
from ball_detector.calibration.samples import find_ball_pixels
from ball_detector.color.hue import HueRange, compute_mean_hue, get_hue_name
from ball_detector.color.lut import get_cell_colors, quantize_llr
from ball_detector.color.model import DEFAULT_MIN_RADIUS_PX
from ball_detector.color.sampling import read_colors, sample_annulus
from ball_detector.color.spaces import CHROMA
from ball_detector.detection.detector import (
    MIN_RADIUS_LIMIT_PX,
    ColorTable,
    Settings,
    TableDetector,
    scale_from_vga,
)
from ball_detector.detection.kernels.sampling import ColorClass
from ball_detector.detection.types import Ball
from ball_detector.geometry import Circle
from ball_detector.io.image import ImageBuffer

MIN_SCORE = 0.3
# In the chroma space, a ball must be at least this far from grey, and from its surroundings.
MIN_CHROMA = 4.0
MIN_CONTRAST = 2.5
# Balls of one colour differ by less than this hue angle, and this ratio of chroma.
SAME_COLOR_HUE_DEG = 15.0
SAME_COLOR_CHROMA_RATIO = 1.7
_AXIS_WEIGHTS = np.array([1, 1, 0.15])  # shading changes the brightness axis only
_GREY = np.full(2, 100 / 3)
_PEAK_NATS = 11.0
_MEDIAN_NATS = 8.0
_HIGH_THRESHOLD_NATS = 5.0


@cache
def _get_weighted_cell_colors() -> Array:
    """Return the lookup table's cells in the weighted chroma space, as float32 (3, N)."""
    return np.ascontiguousarray((CHROMA.from_rgb(get_cell_colors()) * _AXIS_WEIGHTS).T, np.float32)


def get_min_search_radius(bgr: Array) -> float:
    """Return the radius in pixels of the smallest ball that a search considers in a frame."""
    pixel_count = bgr.shape[0] * bgr.shape[1]
    return max(MIN_RADIUS_LIMIT_PX, scale_from_vga(DEFAULT_MIN_RADIUS_PX, pixel_count))


def sample_chroma(bgr: Array, circle: Circle, inner: float, outer: float) -> Array:
    """Return colours (N, 3) in the chroma space, from `inner` to `outer` radii of `circle`."""
    return CHROMA.from_rgb(read_colors(bgr, sample_annulus(bgr.shape, circle, inner, outer, 400)))


def _compute_distances(points: Array, color: Array) -> Array:
    return np.sqrt(_AXIS_WEIGHTS**2 @ (points - color).T ** 2)


def _to_hue_plane(points: Array) -> Array:
    """Return colours (..., 3) as complex offsets from grey, whose angle is their hue."""
    red, green = np.moveaxis(points[..., :2] - _GREY, -1, 0)
    return red * 1.5 + 1j * math.sqrt(0.75) * (red + 2 * green)


@dataclass
class ReferenceColor:
    """A colour in the chroma space, and its distance from the colours that surround it."""

    color: Array
    contrast: float

    @classmethod
    def measure(
        cls,
        bgr: Array,
        circle: Circle,
        interior: Array | None = None,
        min_contrast: float = MIN_CONTRAST,
    ) -> ReferenceColor | None:
        """Return the median colour of `circle` or `interior`, or None if its contrast is low."""
        if interior is None:
            interior = sample_chroma(bgr, circle, 0, 0.75)
        surround = sample_chroma(bgr, circle, 1.3, 1.9)
        if not len(interior) or not len(surround):
            return None
        color = np.median(interior, axis=0)
        contrast = float(np.percentile(_compute_distances(surround, color), 35))
        return cls(color, contrast) if contrast >= min_contrast else None

    @classmethod
    def measure_foreground(cls, bgr: Array, circle: Circle) -> ReferenceColor | None:
        """Return the colour of a ball whose centre may be occluded by a finger."""
        colors = CHROMA.from_rgb(read_colors(bgr, find_ball_pixels(bgr, circle)))
        # The most saturated colours are the ball's, since skin is paler.
        order = np.argsort(np.linalg.norm(colors[:, :2] - _GREY, axis=1))
        return cls.measure(bgr, circle, colors[order[len(colors) // 3 :]])

    @property
    def is_grey(self) -> bool:
        """Whether the colour is too close to white, grey or black to have a reliable hue."""
        return math.dist(self.color[:2], _GREY) < MIN_CHROMA

    @property
    def rgb(self) -> Array:
        """The colour as RGB (1, 3)."""
        return CHROMA.to_rgb(self.color[None]).clip(0, 255)

    @property
    def hue_name(self) -> str:
        """The common name of the colour."""
        return get_hue_name(compute_mean_hue(self.rgb))

    def compute_distance(self, other: ReferenceColor) -> float:
        """Return the distance to `other` in the weighted chroma space."""
        return float(_compute_distances(other.color[None], self.color)[0])

    def compute_hue_angle(self, other: ReferenceColor) -> float:
        """Return the angle in degrees between the two colours' hues."""
        rotation = _to_hue_plane(self.color) * _to_hue_plane(other.color).conj()
        return abs(float(np.angle(rotation, deg=True)))

    def is_similar(self, other: ReferenceColor) -> bool:
        """Return whether `other` could be the same ball under other illumination."""
        low, high = sorted(math.dist(reference.color[:2], _GREY) for reference in (self, other))
        has_same_hue = self.compute_hue_angle(other) < SAME_COLOR_HUE_DEG
        return has_same_hue and high < SAME_COLOR_CHROMA_RATIO * low

    @cached_property
    def table(self) -> ColorTable:
        """A log-likelihood ratio that falls from the colour itself to 0 near its surroundings."""
        color = (self.color * _AXIS_WEIGHTS).astype(np.float32)
        offsets = _get_weighted_cell_colors() - color[:, None]
        distances = np.sqrt(np.einsum("an,an->n", offsets, offsets)) / np.float32(self.contrast)
        llr = quantize_llr(_PEAK_NATS * (1 - 1.2 * distances))
        rgb = tuple(CHROMA.to_rgb(self.color[None])[0].tolist())
        median_llr, high_threshold = quantize_llr([_MEDIAN_NATS, _HIGH_THRESHOLD_NATS]).tolist()
        color_class = ColorClass(
            0, "ball", rgb, HueRange(), median_llr, high_threshold, 0, DEFAULT_MIN_RADIUS_PX, 0
        )
        return ColorTable(llr, (color_class,))

    def detect_balls(self, bgr: Array, radius: float, min_fraction: float = 0.25) -> list[Ball]:
        """Return the balls of this colour, down to about `min_fraction` of `radius`."""
        min_radius = min(max(get_min_search_radius(bgr), min_fraction * radius), 0.8 * radius, 1000)
        settings = Settings(min_radius=min_radius, min_score=MIN_SCORE)
        return TableDetector(self.table, settings).detect(ImageBuffer.wrap(bgr)).balls
