"""Detect labels that lie on their balls only after a rotation, from the contrast under them."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

import numpy as np

from ball_detector.arrays import Array
from ball_detector.color.sampling import read_colors, sample_annulus
from ball_detector.color.spaces import CHROMA
from ball_detector.geometry import Circle

MIN_BALL_CONTRAST = 5.0  # in the chroma space, between a circle and its surroundings
MAX_MISPLACED_CONTRAST = 2.5
_EXIF_ORIENTATION_TAG = 0x0112
_SAMPLE_COUNT = 100


class RotationVotes:
    """Counts the frames whose label fits each rotation of the image, and not the image itself."""

    def __init__(self) -> None:
        self._frame_count = 0
        self._votes: Counter[str] = Counter()
        self._exif_rotated_name: str | None = None

    @property
    def problem(self) -> str | None:
        """Which frames are labelled as if they were rotated, or None."""
        if self._exif_rotated_name:
            return f"in {self._exif_rotated_name}"
        count = max(self._votes.values(), default=0)
        return (
            f"in {count} of {self._frame_count} frames" if 2 * count > self._frame_count else None
        )

    def add_frame(self, bgr: Array, circle: Circle, path: Path | None) -> None:
        """Test one ball label of a frame. `path` is its image file, if it has one."""
        self._frame_count += 1
        if _measure_contrast(bgr, circle) > MAX_MISPLACED_CONTRAST:
            return
        rotations = [
            name
            for name, rotated in _rotate_circle(circle, bgr.shape[1], bgr.shape[0]).items()
            if _measure_contrast(bgr, rotated) >= MIN_BALL_CONTRAST
        ]
        self._votes.update(rotations)
        if rotations and path and not self._exif_rotated_name and _has_exif_rotation(path):
            self._exif_rotated_name = path.name


def _rotate_circle(circle: Circle, width: int, height: int) -> dict[str, Circle]:
    """Return where the ball would be, had the label been drawn on each rotation of the image."""
    x, y = circle.x + 0.5, circle.y + 0.5
    # Normalized coordinates have already been scaled to this image's size.
    scaled_x, scaled_y = x * height / width, y * width / height
    centers = {
        "180": (width - x, height - y),
        "90": (width - y, x),
        "270": (y, height - x),
        "normalized 90": (width - scaled_y, scaled_x),
        "normalized 270": (scaled_y, height - scaled_x),
    }
    return {name: Circle(u - 0.5, v - 0.5, circle.radius) for name, (u, v) in centers.items()}


def _measure_contrast(bgr: Array, circle: Circle) -> float:
    """Return the chromaticity distance from a circle to the closest third of its surroundings."""
    interior, surround = (
        CHROMA.from_rgb(
            read_colors(bgr, sample_annulus(bgr.shape, circle, inner, outer, _SAMPLE_COUNT))
        )
        for inner, outer in ((0, 0.75), (1.3, 1.9))
    )
    if not len(interior) or not len(surround):
        return 0.0
    offsets = surround[:, :2] - np.median(interior[:, :2], axis=0)
    return float(np.percentile(np.hypot(*offsets.T), 35))


def _has_exif_rotation(path: Path) -> bool:
    from PIL import Image

    with Image.open(path) as image:
        return image.getexif().get(_EXIF_ORIENTATION_TAG, 1) > 1
