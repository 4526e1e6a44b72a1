"""Sample pixel positions and colours from an image."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ball_detector.arrays import Array
from ball_detector.color.gaussian import subsample
from ball_detector.geometry import Circle

_MAX_GRID_STEPS_PER_RADIUS = 50


def sample_annulus(
    shape: Sequence[int], circle: Circle, inner: float, outer: float, max_count: int
) -> Array:
    """Return up to `max_count` (x, y) positions (N, 2) from `inner` to `outer` radii of `circle`.

    Positions outside an image of `shape` (H, W) are omitted.
    """
    outer_px = outer * circle.radius
    step = max(1, int(outer_px / _MAX_GRID_STEPS_PER_RADIUS))
    xs, ys = (
        np.arange(max(0, int(center - outer_px)), min(side, int(center + outer_px) + 2), step)
        for center, side in ((circle.x, shape[1]), (circle.y, shape[0]))
    )
    positions = np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2)
    distances = np.hypot(*(positions - circle.center).T)
    is_inside = (distances >= inner * circle.radius) & (distances <= outer_px)
    return subsample(positions[is_inside], max_count)


def read_colors(bgr: Array, positions: Array) -> Array:
    """Return the RGB colours (N, 3) of a BGR image at (x, y) positions (N, 2)."""
    return bgr[positions[:, 1], positions[:, 0], ::-1]
