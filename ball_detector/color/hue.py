"""Measure, compare and name hues."""

from __future__ import annotations

import bisect
import itertools
import math
from typing import NamedTuple

import numpy as np

from ball_detector.arrays import Array
from ball_detector.color.illumination import TINT_FRACTION, relight
from ball_detector.color.model import ColorModel
from ball_detector.color.spaces import HUE

MAX_ILLUMINATION_HUE_SHIFT_DEG = 45.0  # no change of illumination shifts a ball's hue further
_HUE_NAMES = ("red", "orange", "yellow", "green", "cyan", "blue", "purple", "pink", "red")
_HUE_UPPER_BOUNDS_DEG = (13, 42, 75, 165, 195, 255, 295, 342)
# A ball's hue range covers this many standard deviations of each tolerated change of light, and
# these quantiles of its pixels.
_RANGE_STDDEVS = (2.0, 3.0, 3.0)  # exposure, warmth and tint
_RANGE_QUANTILES = (0.1, 0.9)
# Cameras shift hue further. The margin is this fraction of the span of the hue's name, since
# neighbouring ball colours are 30° apart from red to yellow, and much further apart around green.
_MARGIN_FRACTION = 0.17


class HueRange(NamedTuple):
    """The mean hues that a ball may have, as angles from the red-green to the yellow-blue axis."""

    center_rad: float = 0.0
    half_range_rad: float = math.inf
    margin_rad: float = 0.0


def compute_hue_range(model: ColorModel) -> HueRange:
    """Return the hues that the tolerated changes of light give a model's ball.

    The range is unlimited for a model with no weak colour, which accepts only its own Gaussians.
    """
    rgb = model.sample_colors(500)
    if not model.has_weak_color or math.isnan(mean_hue_deg := compute_mean_hue(rgb)):
        return HueRange()
    light = model.light
    stddevs = light.exposure_stops, light.white_balance, TINT_FRACTION * light.white_balance
    mean = _to_opponent_plane(rgb.mean(0))
    limits = []
    for signs in itertools.product((-1, 0, 1), repeat=3):
        chroma = _to_opponent_plane(relight(rgb, *np.multiply(signs, _RANGE_STDDEVS) * stddevs))
        angles = np.angle(chroma * mean.conj())
        order = angles.argsort()
        weights = np.abs(chroma)[order].cumsum()  # a pixel that is nearly grey has any hue
        limits += list(np.interp(weights[-1] * np.array(_RANGE_QUANTILES), weights, angles[order]))
    bounds = (_HUE_UPPER_BOUNDS_DEG[-1] - 360, *_HUE_UPPER_BOUNDS_DEG)
    span_deg = np.diff(bounds)[_HUE_NAMES.index(get_hue_name(mean_hue_deg))]
    return HueRange(
        float(np.angle(mean) + (max(limits) + min(limits)) / 2),
        float(max(limits) - min(limits)) / 2,
        math.radians(_MARGIN_FRACTION * span_deg),
    )


def _to_opponent_plane(rgb: Array) -> Array:
    """Return colours (..., 3) as complex numbers: red-green + i yellow-blue."""
    red, green, blue = np.moveaxis(rgb, -1, 0)
    return (red - green) / math.sqrt(2) + 1j * (red + green - 2 * blue) / math.sqrt(6)


def compute_mean_hue(rgb: Array) -> float:
    """Return the hue in degrees of the mean of some colours (N, 3), or NaN if that is grey."""
    return float(HUE.from_rgb(rgb.mean(0)[None])[0, 0])


def compute_model_hue(model: ColorModel) -> float:
    """Return the mean hue of a model's ball in degrees, or NaN if that is grey."""
    return compute_mean_hue(model.sample_colors(200))


def compute_hue_difference(first_deg: float, second_deg: float) -> float:
    """Return the angle between two hues, from 0 to 180 degrees, or NaN if either is NaN."""
    return abs((first_deg - second_deg + 180) % 360 - 180)


def get_hue_name(hue_deg: float) -> str:
    """Return the common name of a hue, or "grey" for NaN."""
    if math.isnan(hue_deg):
        return "grey"
    return _HUE_NAMES[bisect.bisect(_HUE_UPPER_BOUNDS_DEG, hue_deg)]
