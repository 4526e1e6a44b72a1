"""Baseline detectors: HSV thresholding with OpenCV, and one RGB Gaussian with NumPy."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.color.sampling import read_colors, sample_annulus
from ball_detector.evaluation.metrics import DetectionMetrics
from ball_detector.geometry import Circle
from support.scenes import LabeledImage

DetectFunction = Callable[[Array], tuple[list[Circle], Array]]  # from BGR to circles and a mask
_CHI_SQUARE_99 = 11.34  # for three degrees of freedom
_BACKGROUND_STRIDE = 5  # the subsampling factor for background pixels
_STEP_SIZES = (16, 16, 8, 8, 4, 2, 1)  # in 8-bit values; those for hue are a quarter as large
_IOU_TOLERANCE = 0.003  # the loss that is accepted in exchange for wider bounds


def _sample_ball_colors(frames: Sequence[LabeledImage]) -> Array:
    """Return BGR (N, 3)."""
    rgb = [
        read_colors(frame.bgr, sample_annulus(frame.bgr.shape, label, 0, 0.9, 3000))
        for frame in frames
        for label in frame.labels
    ]
    return np.vstack(rgb)[:, ::-1]


def _find_circles(mask: Array, min_area: float, min_fill_fraction: float) -> list[Circle]:
    """Return the enclosing circles of the round contours in `mask`, largest first."""
    circles = []
    for contour in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        if (area := cv2.contourArea(contour)) >= min_area:
            (x, y), radius = cv2.minEnclosingCircle(contour)
            if area >= min_fill_fraction * math.pi * radius**2:
                circles.append(Circle(x, y, radius))
    return sorted(circles, key=lambda circle: -circle.radius)


def _sample_hsv(frames: Sequence[LabeledImage]) -> tuple[Array, Array]:
    """Return foreground and background HSV, with hue unwrapped around the foreground's mode."""
    foreground_parts = []
    background_parts = []
    for frame in frames:
        hsv = cv2.cvtColor(frame.bgr, cv2.COLOR_BGR2HSV).astype(np.int16)
        rows, columns = np.indices(hsv.shape[:2])
        distance_radii = np.full(hsv.shape[:2], np.inf)  # to the nearest ball's centre
        for ball in frame.labels:
            distance_px = np.hypot(columns - ball.x, rows - ball.y)
            distance_radii = np.minimum(distance_radii, distance_px / ball.radius)
        foreground_parts.append(hsv[distance_radii <= 0.9])
        background_parts.append(hsv[distance_radii > 1.3][::_BACKGROUND_STRIDE])
    foreground = np.vstack(foreground_parts)
    background = np.vstack(background_parts)
    modal_hue = np.bincount(foreground[:, 0]).argmax()
    for pixels in (foreground, background):
        pixels[:, 0] = modal_hue + (pixels[:, 0] - modal_hue + 90) % 180 - 90
    return foreground, background


def _compute_iou(bounds: Array, foreground: Array, background: Array) -> float:
    """Return the intersection over union of `foreground` and the pixels within `bounds`."""
    low, high = map(tuple, bounds.tolist())
    true_positives = cv2.inRange(foreground[None], low, high).sum() / 255
    false_positives = cv2.inRange(background[None], low, high).sum() / 255
    return true_positives / (len(foreground) + _BACKGROUND_STRIDE * false_positives)


def _tune_bounds(foreground: Array, background: Array) -> Array:
    """Return the low and high HSV bounds (2, 3), by coordinate ascent on the IoU."""
    bounds = np.percentile(foreground, (10, 90), axis=0).astype(int)
    best_iou = _compute_iou(bounds, foreground, background)
    for step_size, side, channel in itertools.product(_STEP_SIZES, range(2), range(3)):
        magnitude = math.ceil(step_size / 4) if channel == 0 else step_size
        outward_step = np.zeros_like(bounds)
        outward_step[side, channel] = magnitude if side else -magnitude
        candidates = ((bounds + outward_step, _IOU_TOLERANCE), (bounds - outward_step, 0))
        for candidate, tolerance in candidates:
            iou = _compute_iou(candidate, foreground, background)
            if iou > best_iou - tolerance:
                bounds = candidate
                best_iou = max(best_iou, iou)
    return bounds


def create_hsv_baseline(frames: Sequence[LabeledImage]) -> DetectFunction:
    """Return a detector of HSV thresholding, opening and contours, tuned on `frames`.

    The morphological opening is omitted if that gives fewer errors on `frames`.
    """
    low, high = _tune_bounds(*_sample_hsv(frames)).tolist()
    hsv_ranges = [
        ((low[0] + hue_offset, *low[1:]), (high[0] + hue_offset, *high[1:]))
        for hue_offset in (0, -180, 180)
        if low[0] + hue_offset < 180 and high[0] + hue_offset >= 0
    ]
    kernel = np.ones((3, 3), np.uint8)
    min_radius = min(label.radius for frame in frames for label in frame.labels)
    min_area = 0.2 * math.pi * min_radius**2

    def detect_balls(bgr: Array, uses_opening: bool) -> tuple[list[Circle], Array]:
        hsv = cv2.cvtColor(bgr, cv2.COLOR_BGR2HSV)
        mask = cv2.inRange(hsv, *hsv_ranges[0])
        for hsv_range in hsv_ranges[1:]:
            mask |= cv2.inRange(hsv, *hsv_range)
        if uses_opening:
            mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, kernel)
        return _find_circles(mask, min_area, 0.35), mask

    variants = [partial(detect_balls, uses_opening=value) for value in (True, False)]
    return min(variants, key=lambda variant: count_errors(variant, frames))


def count_errors(detect: DetectFunction, frames: Iterable[LabeledImage]) -> int:
    """Return the false negatives plus false positives of `detect` on `frames`."""
    metrics = DetectionMetrics()
    for frame in frames:
        balls, _ = detect(frame.bgr)
        metrics.add_frame(balls, frame.labels, frame.bgr.shape)
    return metrics.error_count


def create_gaussian_baseline(frames: Sequence[LabeledImage]) -> DetectFunction:
    """Return a detector that thresholds one RGB Gaussian and keeps the largest region."""
    colors = _sample_ball_colors(frames)
    mean = colors.mean(0, dtype=np.float32)
    factor = np.linalg.cholesky(np.cov(colors.T, bias=True) + np.eye(3))
    whitening = np.linalg.inv(factor).T.astype(np.float32)

    def detect_balls(bgr: Array) -> tuple[list[Circle], Array]:
        whitened = (bgr - mean) @ whitening
        mask = (np.einsum("yxc,yxc->yx", whitened, whitened) < _CHI_SQUARE_99).astype(np.uint8)
        return _find_circles(mask, 10, 0)[:1], mask

    return detect_balls
