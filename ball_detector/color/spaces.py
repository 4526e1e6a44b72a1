"""The colour spaces in which Gaussians are fitted."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.errors import ModelError

# Added to each channel, so that noise in a black pixel does not look like strong colour.
_BLACK_OFFSET = 8.0
# Brightness is scaled to make one grey level about as long on each axis at mid grey.
_BRIGHTNESS_SCALE = 25.0
# Below this spread between the largest and smallest channel, hue is mostly noise.
MIN_HUE_CHROMA = 24


@dataclass(frozen=True)
class Space:
    """A mapping between RGB (N, 3), from 0 to 255, and coordinates (N, D)."""

    name: str
    axes: tuple[str, ...]
    from_rgb: Callable[[Array], Array]  # NaN for a colour that has no coordinates
    to_rgb: Callable[[Array], Array]
    volume: float  # of all colours
    bounds: tuple[float, float]  # of any coordinate
    variance_floor: float
    period: float | None = None

    def __reduce__(self) -> tuple:
        return get_space, (self.name,)  # spaces are compared by identity


def _to_float(rgb: Array) -> Array:
    return np.asarray(rgb, float)


def _rgb_to_chroma(rgb: Array) -> Array:
    red, green, blue = np.asarray(rgb, float).T + _BLACK_OFFSET
    total = red + green + blue
    brightness = _BRIGHTNESS_SCALE * np.log(total / (3 * _BLACK_OFFSET))
    return np.array([100 * red / total, 100 * green / total, brightness]).T


def _chroma_to_rgb(points: Array) -> Array:
    red, green, brightness = points.T
    total = 3 * _BLACK_OFFSET * np.exp(np.clip(brightness / _BRIGHTNESS_SCALE, -1, 5))
    return (np.array([red, green, 100 - red - green]) * total / 100).T - _BLACK_OFFSET


def _rgb_to_hue(rgb: Array) -> Array:
    if not len(rgb):
        return np.empty((0, 1))
    hsv = cv2.cvtColor(np.asarray(rgb, np.float32)[None], cv2.COLOR_RGB2HSV)[0].astype(float)
    return np.where(hsv[:, 1] * hsv[:, 2] >= MIN_HUE_CHROMA - 0.01, hsv[:, 0], np.nan)[:, None]


def _hue_to_rgb(points: Array) -> Array:
    hsv = np.tile(np.array([0, 0.7, 180], np.float32), (len(points), 1))  # a typical ball
    hsv[:, 0] = points[:, 0] % 360
    return cv2.cvtColor(hsv[None], cv2.COLOR_HSV2RGB)[0].astype(float)


CHROMA = Space(
    "chroma",
    ("red %", "green %", "log brightness"),
    _rgb_to_chroma,
    _chroma_to_rgb,
    volume=100**2 / 2 * _BRIGHTNESS_SCALE * math.log(1 + 255 / _BLACK_OFFSET),
    bounds=(0, 100),
    variance_floor=0.1,
)
RGB = Space("rgb", ("red", "green", "blue"), _to_float, _to_float, 256.0**3, (0, 255), 4.0)
HUE = Space("hue", ("hue °",), _rgb_to_hue, _hue_to_rgb, 360.0, (-360, 360), 2.0, period=360.0)
SPACES = {space.name: space for space in (CHROMA, RGB, HUE)}


def get_space(name: str) -> Space:
    """Return the space called `name`."""
    try:
        return SPACES[name.strip().lower()]
    except KeyError:
        raise ModelError(f"space is {name!r}; use one of {', '.join(SPACES)}") from None
