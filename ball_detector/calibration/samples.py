"""Extract ball and background pixels from a frame, given the balls' circles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.color.gaussian import SEED, subsample
from ball_detector.color.sampling import read_colors, sample_annulus
from ball_detector.color.spaces import CHROMA
from ball_detector.detection.ignore_mask import IgnoreMask
from ball_detector.geometry import Circle

PIXELS_PER_BALL = 1500
BACKGROUND_PIXELS_PER_FRAME = 20_000
INTERIOR_RADII = 0.85  # the rim is excluded, since it mixes with the background
SURROUND_RADII = (1.2, 1.8)  # the annulus that shows which other colours may be in the circle
BACKGROUND_MARGIN_RADII = 1.5
MIN_DENSITY_RATIO = 2.0
OUTLIER_DISTANCE = 5.0  # in kernel bandwidths
_KERNEL_BANDWIDTHS = np.array([1.5, 1.5, 4.5])  # in the chroma space
_KERNEL_SAMPLE_COUNT = 200
_CYAN = (255, 255, 0)


@dataclass(frozen=True)
class Samples:
    """Ball and background pixels, each uint8 RGB (N, 3)."""

    ball: Array
    background: Array

    @classmethod
    def concatenate(cls, parts: Sequence[Samples]) -> Samples:
        """Return the pixels of several frames together."""
        return cls(np.vstack([p.ball for p in parts]), np.vstack([p.background for p in parts]))


def find_ball_pixels(bgr: Array, circle: Circle) -> Array:
    """Return the (x, y) positions (N, 2) of the foreground pixels in `circle`.

    A finger or background inside the circle continues outside it. So a pixel is kept if the
    kernel density estimate of its colour is clearly higher inside the circle than around it.
    """
    interior = sample_annulus(bgr.shape, circle, 0, INTERIOR_RADII, PIXELS_PER_BALL)
    surround = sample_annulus(bgr.shape, circle, *SURROUND_RADII, _KERNEL_SAMPLE_COUNT)
    if not len(interior) or not len(surround):
        return interior
    inner_colors, outer_colors = (
        CHROMA.from_rgb(read_colors(bgr, positions)) / _KERNEL_BANDWIDTHS
        for positions in (interior, surround)
    )
    inner_density = _estimate_density(inner_colors, subsample(inner_colors, _KERNEL_SAMPLE_COUNT))
    ratios = inner_density / _estimate_density(inner_colors, outer_colors)
    # The further a colour is from the most certain foreground, the higher the ratio it needs.
    median_color = np.median(inner_colors[ratios >= np.percentile(ratios, 75)], axis=0)
    penalties = ((inner_colors - median_color)[:, :2] ** 2).sum(1) / OUTLIER_DISTANCE**2
    return interior[ratios >= MIN_DENSITY_RATIO * np.clip(penalties, 1, 10)]


def extract_samples(
    bgr: Array,
    circles: Sequence[Circle],
    excluded: Sequence[Circle] = (),
    ignore: IgnoreMask | None = None,
) -> Samples:
    """Return the pixels of the balls in `circles`, and the background outside all arguments."""
    height, width = bgr.shape[:2]
    count = min(BACKGROUND_PIXELS_PER_FRAME, width * height)
    background = np.random.default_rng(SEED).integers(0, (width, height), (count, 2))
    if ignore:
        background = background[~ignore.get_mask(width, height)[background[:, 1], background[:, 0]]]
    for circle in (*circles, *excluded):
        distances = np.hypot(*(background - circle.center).T)
        background = background[distances > BACKGROUND_MARGIN_RADII * circle.radius]
    masked_bgr = ignore.apply(bgr) if ignore and circles else bgr
    balls = [find_ball_pixels(masked_bgr, circle) for circle in circles]
    foreground = np.vstack([np.empty((0, 2), int), *balls])
    return Samples(read_colors(masked_bgr, foreground), read_colors(bgr, background))


def _estimate_density(points: Array, sources: Array) -> Array:
    """Return a Gaussian kernel estimate of the density of `sources` at `points`, unnormalised."""
    squared = (points**2).sum(1)[:, None] - 2 * points @ sources.T + (sources**2).sum(1)
    return np.exp(-0.5 * np.minimum(squared, 30).astype(np.float32)).mean(1)


def draw_selection(bgr: Array, circles: Sequence[Circle]) -> Array:
    """Return a copy of the frame with `circles` and their foreground pixels in cyan."""
    image = bgr.copy()
    thickness = 1 + len(bgr) // 600
    for circle in circles:
        positions = find_ball_pixels(bgr, circle)
        image[positions[:, 1], positions[:, 0]] = _CYAN
        center = (round(circle.x), round(circle.y))
        cv2.circle(image, center, round(circle.radius), _CYAN, thickness, cv2.LINE_AA)
    return image
