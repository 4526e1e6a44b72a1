"""Fit a model's region thresholds: `min_radius`, `score_offset` and `body_log_ratio`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ball_detector.calibration.training_set import TrainingFrame, TrainingSet
from ball_detector.color.lut import llr_to_nats
from ball_detector.color.model import DEFAULT_MIN_RADIUS_PX, DISABLED_BODY_LOG_RATIO, ColorModel
from ball_detector.detection.classifier import Classifier, to_log_odds
from ball_detector.detection.detector import (
    Settings,
    TableDetector,
    build_color_table,
    scale_from_vga,
)
from ball_detector.detection.kernels.features import Candidate
from ball_detector.geometry import Circle
from ball_detector.io.image import ImageBuffer

MIN_RADIUS_FRACTION = 0.85  # of the smallest ball in the training frames
# The prior on `score_offset`. Its mean is below 0, since a robot meets more clutter than the few
# frames of a calibration show.
OFFSET_PRIOR_MEAN = -0.4
OFFSET_PRIOR_STDDEV = 0.8
OFFSET_GRID = np.arange(-30, 11) / 10
LABEL_ERROR_RATE = 0.02
LOG_ODDS_MARGIN = 0.5  # a candidate that fails by less may pass in the next frame
BODY_MARGIN_NATS = 0.75  # between a hard negative and `body_log_ratio`
MAX_INDEPENDENT_FRAMES = 5  # further frames of one capture add little information


class LabeledCandidate(NamedTuple):
    """A candidate that the detector scored in a training frame."""

    is_ball: bool
    candidate: Candidate


def fit_region_thresholds(
    model: ColorModel,
    training_set: TrainingSet,
    base: ColorModel | None = None,
    classifier: Classifier | None = None,
) -> ColorModel:
    """Return `model` with thresholds fitted to frames of its ball. It may extend `base`."""
    radii = [
        MIN_RADIUS_FRACTION * circle.radius / scale_from_vga(1, math.prod(frame.bgr.shape[:2]))
        for frame in training_set.frames
        for circle in frame.circles
    ]
    min_radius = min([base.thresholds.min_radius if base else DEFAULT_MIN_RADIUS_PX, *radii])
    thresholds = replace(model.thresholds, min_radius=max(0.1, round(min_radius, 2)))
    model = replace(model, thresholds=thresholds)
    candidates = label_candidates(
        _create_detector(model, training_set.settings, classifier), training_set.frames
    )
    offset = estimate_score_offset(candidates, len(training_set.frames))
    body_log_ratio = DISABLED_BODY_LOG_RATIO
    if base:
        offset = (base.captures * base.thresholds.score_offset + offset) / (base.captures + 1)
        weakest = min(
            _compute_body_ratios(candidates, model, offset, is_ball=True), default=math.inf
        )
        body_log_ratio = min(
            base.thresholds.body_log_ratio, round(weakest - 2 * BODY_MARGIN_NATS, 2)
        )
    thresholds = replace(thresholds, score_offset=round(offset, 2), body_log_ratio=body_log_ratio)
    return replace(model, thresholds=thresholds)


def raise_body_threshold(model: ColorModel, training_set: TrainingSet) -> ColorModel:
    """Return `model` with `body_log_ratio` raised above the hard negatives in ball-free frames.

    A hard negative may be perfectly round, so only its colour can exclude it, and only while
    that is clearly weaker than the ball's.
    """
    thresholds = model.thresholds
    detector = _create_detector(model, training_set.settings)
    median_ratio = thresholds.log_ratio + llr_to_nats(detector.table.classes[0].median_llr)
    offset = thresholds.score_offset - to_log_odds(training_set.settings.min_score)
    candidates = label_candidates(detector, training_set.frames)
    ratios = [
        round(ratio + BODY_MARGIN_NATS, 2)
        for ratio in _compute_body_ratios(candidates, model, offset, is_ball=False)
        if ratio + BODY_MARGIN_NATS < median_ratio - 2 * BODY_MARGIN_NATS
    ]
    body_log_ratio = max([thresholds.body_log_ratio, *ratios])
    return replace(model, thresholds=replace(thresholds, body_log_ratio=body_log_ratio))


def _create_detector(
    model: ColorModel, settings: Settings, classifier: Classifier | None = None
) -> TableDetector:
    thresholds = replace(model.thresholds, body_log_ratio=DISABLED_BODY_LOG_RATIO, score_offset=0.0)
    return TableDetector(
        build_color_table([replace(model, thresholds=thresholds)]), settings, classifier
    )


def _compute_body_ratios(
    candidates: Sequence[LabeledCandidate], model: ColorModel, offset: float, *, is_ball: bool
) -> list[float]:
    """Return the mean log-likelihood ratio of each ball, or each negative, that could pass."""
    return [
        model.thresholds.log_ratio + llr_to_nats(example.candidate.body_llr)
        for example in candidates
        if example.is_ball == is_ball and example.candidate.log_odds + offset > -LOG_ODDS_MARGIN
    ]


def estimate_score_offset(candidates: Sequence[LabeledCandidate], frame_count: int) -> float:
    """Return the maximum a posteriori offset to the log-odds of `candidates`."""
    signs = np.array([1.0 if example.is_ball else -1.0 for example in candidates])
    log_odds = np.array([example.candidate.log_odds for example in candidates])
    likelihoods = (1 + np.tanh(signs * (log_odds + OFFSET_GRID[:, None]) / 2)) / 2
    weight = min(1, MAX_INDEPENDENT_FRAMES / frame_count)
    log_likelihood = weight * np.log(LABEL_ERROR_RATE + likelihoods).sum(1)
    log_prior = -(((OFFSET_GRID - OFFSET_PRIOR_MEAN) / OFFSET_PRIOR_STDDEV) ** 2) / 2
    return float(OFFSET_GRID[(log_likelihood + log_prior).argmax()])


def label_candidates(
    detector: TableDetector, frames: Sequence[TrainingFrame]
) -> list[LabeledCandidate]:
    """Return the best candidate at each position in `frames`, labelled as ball or not."""
    labeled = []
    for frame in frames:
        unmatched = list(frame.circles)
        covered = [*frame.circles, *frame.excluded]
        candidates: list[Any] = detector.find_candidates(ImageBuffer.wrap(frame.bgr))
        for candidate in sorted(candidates, key=lambda candidate: -candidate.log_odds):
            circle = Circle(candidate.ellipse.x, candidate.ellipse.y, candidate.ellipse.radius)
            if ball := next((ball for ball in unmatched if ball.is_similar(circle)), None):
                unmatched.remove(ball)
                labeled.append(LabeledCandidate(True, candidate))
            elif not any(other.contains(circle) for other in covered):
                covered.append(circle)
                labeled.append(LabeledCandidate(False, candidate))
    return labeled
