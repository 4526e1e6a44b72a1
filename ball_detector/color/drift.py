"""Estimate illumination drift: how a ball's colour has changed since its calibration."""

from __future__ import annotations

import math
import statistics
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ball_detector.color.illumination import GAMMA
from ball_detector.color.lut import MAX_MODELS
from ball_detector.color.model import ColorModel

WINDOW_SIZE = 9  # the drift is the median of this many measurements
# A drift is large above these limits, or this many standard deviations of the model's own colours.
MIN_LARGE_STOPS = 0.75
MIN_LARGE_COLOR_CAST = 0.16
LARGE_DRIFT_STDDEVS = 1.5
# A darker channel is mostly noise, and a brighter one may be clipped.
USABLE_CHANNEL_RANGE = (50, 245)


@dataclass(frozen=True)
class Drift:
    """The change in a ball's colour since its calibration.

    Attributes
    ----------
    stops : float
        The change of exposure. A positive value is brighter.
    color_cast : float
        Half the range of the channels' log gains, so 0.1 is about ±10%.
    is_large : bool
        Whether the model should be calibrated again.
    """

    stops: float
    color_cast: float
    is_large: bool

    def __str__(self) -> str:
        direction = "brighter" if self.stops > 0 else "darker"
        return (
            f"{abs(self.stops):.1f} stops {direction}, with a colour cast of {self.color_cast:.0%}"
        )


class _Baseline(NamedTuple):
    mean_rgb: list[float]
    max_stops: float
    max_color_cast: float


class DriftEstimator:
    """A running median of the drift of one model's balls."""

    def __init__(self, model: ColorModel) -> None:
        self._baseline = _compute_baseline(model)
        self._measurements: deque[tuple[float, float]] = deque(maxlen=WINDOW_SIZE)

    def add_color(self, rgb: Sequence[float]) -> None:
        """Add the mean colour of a detected ball."""
        self._measurements.append(_compute_change(rgb, self._baseline.mean_rgb))

    def get_drift(self) -> Drift | None:
        """Return the drift, or None if no colour has been added."""
        if not self._measurements:
            return None
        stops, color_cast = map(statistics.median, zip(*self._measurements))
        is_large = (
            abs(stops) > self._baseline.max_stops or color_cast > self._baseline.max_color_cast
        )
        return Drift(stops, color_cast, is_large and len(self._measurements) > WINDOW_SIZE // 2)


def _compute_change(rgb: Sequence[float], baseline_rgb: Sequence[float]) -> tuple[float, float]:
    """Return the stops and the colour cast that turn `baseline_rgb` into `rgb`."""
    low, high = USABLE_CHANNEL_RANGE
    channels = list(zip(rgb, baseline_rgb))
    usable = [pair for pair in channels if min(pair) > low and max(pair) < high] or [max(channels)]
    log_gains = [GAMMA * math.log((value + 1) / (baseline + 1)) for value, baseline in usable]
    return statistics.fmean(log_gains) / math.log(2), (max(log_gains) - min(log_gains)) / 2


@lru_cache(maxsize=2 * MAX_MODELS)
def _compute_baseline(model: ColorModel) -> _Baseline:
    rgb = model.sample_colors(500)
    mean_rgb = rgb.mean(0).tolist()
    changes = np.array([_compute_change(color, mean_rgb) for color in rgb.tolist()])
    stops, color_cast = (LARGE_DRIFT_STDDEVS * np.sqrt((changes**2).mean(0))).tolist()
    return _Baseline(mean_rgb, max(MIN_LARGE_STOPS, stops), max(MIN_LARGE_COLOR_CAST, color_cast))
