"""Measure illumination drift on the balls that the detector is confident of."""

from __future__ import annotations

from collections.abc import Sequence

import cv2

from ball_detector.arrays import Array
from ball_detector.color.drift import Drift, DriftEstimator
from ball_detector.color.model import ColorModel
from ball_detector.detection.types import Ball
from ball_detector.io.image import ImageBuffer

MIN_SCORE = 0.65
MIN_VISIBLE_FRACTION = 0.7
PATCH_HALF_SIZE_RADII = 0.6  # of the square whose mean colour is measured


class DriftMonitor:
    """Reports how the light has changed since calibration. It never changes a model.

    Parameters
    ----------
    models : list of ColorModel
        Such as `detector.models`. A model in the `hue` space has no drift.
    """

    def __init__(self, models: Sequence[ColorModel]) -> None:
        self._estimators = {
            model.name: DriftEstimator(model) for model in models if model.space.period is None
        }

    def observe(self, frame: Array | ImageBuffer, balls: Sequence[Ball]) -> None:
        """Measure the first confident ball of each colour.

        Parameters
        ----------
        frame : ndarray of uint8, shape (H, W, 3)
            In BGR order.
        balls : list of Ball
            The detections in `frame`.
        """
        image = ImageBuffer.wrap(frame)
        best_by_color = {
            ball.name: ball
            for ball in reversed(balls)
            if ball.score >= MIN_SCORE and ball.visible_fraction >= MIN_VISIBLE_FRACTION
        }
        for name, ball in best_by_color.items():
            half_size = PATCH_HALF_SIZE_RADII * ball.radius
            left, top = round(ball.x - half_size), round(ball.y - half_size)
            right, bottom = round(ball.x + half_size) + 1, round(ball.y + half_size) + 1
            is_inside = min(left, top) >= 0 and right <= image.width and bottom <= image.height
            if is_inside and name in self._estimators:
                rgb = cv2.mean(image.crop((left, top, right, bottom)))[2::-1]
                self._estimators[name].add_color(rgb)

    def drift(self, name: str) -> Drift | None:
        """Return the `Drift` of the model called `name`, or None until its ball has been seen."""
        return self._estimators[name].get_drift() if name in self._estimators else None
