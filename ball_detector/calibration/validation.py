"""Run a new model on its unmodified training frames, and decide whether it may be saved."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.calibration.ball_selector import MIN_FOUND_FRACTION
from ball_detector.calibration.bootstrap_tracker import HIGH_SCORE
from ball_detector.calibration.proposals import to_circle
from ball_detector.calibration.reference_color import ReferenceColor
from ball_detector.calibration.samples import Samples
from ball_detector.calibration.training_set import TrainingFrame, TrainingSet
from ball_detector.color.gaussian import SEED, subsample
from ball_detector.color.illumination import relight
from ball_detector.color.model import DEFAULT_MIN_RADIUS_PX, ColorModel
from ball_detector.detection.detector import Detector, Settings
from ball_detector.errors import CalibrationError
from ball_detector.evaluation.metrics import DetectionMetrics, exclude_covered, match_detections
from ball_detector.geometry import Circle

MAX_FALSE_POSITIVES_PER_FRAME = 2.0
MAX_PASSING_BACKGROUND_FRACTION = 0.25
MIN_SYNTHETIC_RECALL = 0.95  # after `background`, under the calibrated illumination
# Synthetic balls are drawn one to a grid cell. Their colours deviate from the Gaussians' means
# half as far as single pixels do.
_SYNTHETIC_IMAGE_SIZE = (640, 480)
_CELL_PX = 64
_RADIUS_RANGE_PX = (7, 20)
_COLOR_DEVIATION = 0.5
_MAX_RELIGHT_STOPS = 1.0
_MAX_RELIGHT_WARMTH = 0.2


class ValidationResult(NamedTuple):
    """A model's metrics on a training set."""

    metrics: DetectionMetrics
    other_ball_count: int  # detections of untracked balls, which are not false positives

    def compute_recall(self, training_set: TrainingSet) -> float:
        """Return the recall, with the frames in which the capture lost the ball as misses."""
        if not training_set.missed_count:
            return self.metrics.recall
        total_count = training_set.found_count + training_set.missed_count
        return self.metrics.recall * training_set.found_count / total_count


def evaluate_model(model: ColorModel, training_set: TrainingSet) -> ValidationResult:
    """Run `model` on the frames, in which balls other than the tracked one may be unlabelled."""
    detector = Detector(model, training_set.settings)
    detector.detect(training_set.frames[0].bgr)  # a warm-up, which is not timed
    metrics = DetectionMetrics()
    other_ball_count = 0
    for frame in training_set.frames:
        if training_set.is_labeled:
            metrics.evaluate_frame(detector, frame.bgr, frame.circles)
        else:
            others = _find_other_balls(detector, frame) if frame.circles else frame.excluded
            metrics.evaluate_frame(
                detector, frame.bgr, frame.circles[:1], [*others, *frame.circles[1:]]
            )
            other_ball_count += len(others)
    return ValidationResult(metrics, other_ball_count)


def validate_model(
    model: ColorModel, training_set: TrainingSet, samples: Samples
) -> ValidationResult:
    """Return `evaluate_model`, or raise CalibrationError if the model fails validation."""
    result = evaluate_model(model, training_set)
    metrics, thresholds = result.metrics, model.thresholds
    background = subsample(samples.background, 20_000)
    high_margin = thresholds.sure_log_ratio - thresholds.log_ratio if model.background else 0
    passing_fraction = (
        np.mean(model.compute_margin(background) >= high_margin) if len(background) else 0.0
    )
    if training_set.is_labeled:  # labels may mark hard cases on purpose, and omit other balls
        is_valid = metrics.true_positives > 0
    else:  # among many balls, the half-occluded ones cannot be told from false positives
        max_count = MAX_FALSE_POSITIVES_PER_FRAME * metrics.frame_count + result.other_ball_count
        is_found = result.compute_recall(training_set) >= MIN_FOUND_FRACTION
        is_valid = is_found and metrics.false_positives <= max_count
    if is_valid and passing_fraction <= MAX_PASSING_BACKGROUND_FRACTION:
        return result
    hint = "use a ball or a background of another colour, or more light"
    if (
        max(circle.radius for frame in training_set.frames for circle in frame.circles)
        < DEFAULT_MIN_RADIUS_PX
    ):
        hint = "the ball has too few pixels, so bring it nearer the camera"
    elif not model.background and passing_fraction > MAX_PASSING_BACKGROUND_FRACTION:
        hint = f"give a lower probability, or {hint}"
    raise CalibrationError(
        f"the ball is not separable from the background: its recall is "
        f"{result.compute_recall(training_set):.0%}, with {metrics.false_positives} false "
        f"positives in {metrics.frame_count} frames, and {passing_fraction:.0%} of the background "
        f"passes the colour test; {hint}"
    )


def validate_holdout(holdout: ValidationResult, training_set: TrainingSet) -> None:
    """Raise CalibrationError if a trial fit misses the ball in most of the held-out frames."""
    recall = holdout.compute_recall(training_set)
    if recall < MIN_FOUND_FRACTION:
        x, y = training_set.frames[0].circles[0].center
        raise CalibrationError(
            f"the object at ({x:.0f}, {y:.0f}) is not separable from the background: its recall "
            f"on held-out frames is {recall:.0%}, and the minimum is {MIN_FOUND_FRACTION:.0%}; if "
            "it is not the ball, give the ball's circle, and otherwise move the ball more slowly"
        )


def exclude_other_balls(model: ColorModel, training_set: TrainingSet) -> TrainingSet:
    """Return the training set with the unlabelled balls that `model` finds as excluded circles."""
    if training_set.is_labeled:
        return training_set
    detector = Detector(model, training_set.settings)
    frames = [
        replace(frame, excluded=(*frame.excluded, *_find_other_balls(detector, frame)))
        for frame in training_set.frames
    ]
    return replace(training_set, frames=frames)


def _find_other_balls(detector: Detector, frame: TrainingFrame) -> list[Circle]:
    """Return the high-scoring detections that have the tracked ball's colour."""
    tracked = frame.circles[0]
    if not (tracked_color := ReferenceColor.measure(frame.bgr, tracked, min_contrast=0)):
        return []
    balls = detector.detect(frame.bgr).balls
    return [
        circle
        for circle in (to_circle(ball) for ball in balls if ball.score >= HIGH_SCORE)
        if not tracked.is_similar(circle)
        and (color := ReferenceColor.measure(frame.bgr, circle, min_contrast=0))
        and tracked_color.is_similar(color)
    ]


class SyntheticRecall(NamedTuple):
    """The fraction of the synthetic balls that the old model found, and the new one finds too."""

    calibrated_light: float
    changed_light: float


class BackgroundResult(NamedTuple):
    """What a model with an extended background detects."""

    false_positives: int
    lost_ball_count: int
    synthetic_recall: SyntheticRecall | None  # None if the old model finds no synthetic ball

    @property
    def problem(self) -> str:
        """Why the model is rejected, or '' if it is not."""
        if self.false_positives:
            return "the false positive remains at every background weight"
        if self.lost_ball_count:
            return "removing it would also remove real balls that are in view"
        if self.synthetic_recall and self.synthetic_recall.calibrated_light < MIN_SYNTHETIC_RECALL:
            return (
                f"removing it would lose {1 - self.synthetic_recall.calibrated_light:.0%} of balls"
            )
        return ""

    @property
    def is_valid(self) -> bool:
        """Whether the false positives are gone and the balls remain."""
        return not self.problem


class BackgroundValidator:
    """Compares models with `base`, beside the detector's other models and with its settings."""

    def __init__(
        self, base: ColorModel, training_set: TrainingSet, other_models: Sequence[ColorModel]
    ) -> None:
        self._training_set = training_set
        self._other_models = other_models
        self._real_balls = [
            [
                circle
                for circle in circles
                if any(excluded.contains(circle) for excluded in frame.excluded)
            ]
            for frame, circles in zip(training_set.frames, self._detect_in_frames(base))
        ]
        # The ball may be out of view, so the cost to it is also measured on synthetic balls.
        self._synthetic_images = [
            list(_draw_synthetic_balls(base, training_set.frames, is_relit))
            for is_relit in (False, True)
        ]
        self._synthetic_balls = [
            _find_synthetic_balls(base, image) for image in self._synthetic_images
        ]

    def validate(self, model: ColorModel) -> BackgroundResult:
        """Run `model` on the real frames, and on those with synthetic balls."""
        false_positives = 0
        lost_ball_count = 0
        detections = self._detect_in_frames(model)
        for frame, balls, circles in zip(self._training_set.frames, self._real_balls, detections):
            matching = match_detections(circles, balls, frame.bgr.shape)
            false_positives += len(exclude_covered(matching.unmatched_detections, frame.excluded))
            lost_ball_count += len(matching.unmatched_labels)
        recall = None
        if not false_positives and all(self._synthetic_balls):
            recall = SyntheticRecall(
                *(
                    len(found & _find_synthetic_balls(model, images)) / len(found)
                    for found, images in zip(self._synthetic_balls, self._synthetic_images)
                )
            )
        return BackgroundResult(false_positives, lost_ball_count, recall)

    def _detect_in_frames(self, model: ColorModel) -> list[list[Circle]]:
        detector = Detector([model, *self._other_models], self._training_set.settings)
        return [
            [
                to_circle(ball)
                for ball in detector.detect(frame.bgr).balls
                if ball.name == model.name
            ]
            for frame in self._training_set.frames
        ]


def _draw_synthetic_balls(
    model: ColorModel, frames: Sequence[TrainingFrame], is_relit: bool
) -> Iterator[Array]:
    """Yield the first and the last frame, with a shaded ball of the model's colour in each cell."""
    rng = np.random.default_rng(SEED)
    mixture = model.ball
    width, height = _SYNTHETIC_IMAGE_SIZE
    distances = np.hypot(*(np.indices((_CELL_PX, _CELL_PX)) - (_CELL_PX - 1) / 2))[..., None]
    for frame in (frames[0], frames[-1]):
        image = cv2.resize(frame.bgr, _SYNTHETIC_IMAGE_SIZE, interpolation=cv2.INTER_AREA)
        for row, column in np.ndindex(height // _CELL_PX, width // _CELL_PX):
            gaussian = mixture.components[rng.choice(len(mixture.weights), p=mixture.weights)]
            deviation = (
                _COLOR_DEVIATION * gaussian.cholesky @ rng.standard_normal(len(gaussian.mean))
            )
            rgb = model.space.to_rgb((gaussian.mean + deviation)[None])
            stops, warmth = (
                is_relit * rng.uniform(-1, 1, 2) * (_MAX_RELIGHT_STOPS, _MAX_RELIGHT_WARMTH)
            )
            radius = rng.uniform(*_RADIUS_RANGE_PX)
            shading = 1.08 - 0.25 * np.minimum(distances / radius, 1) ** 2
            ball = relight(rgb, stops, warmth)[0, ::-1] * shading
            alpha = np.clip(radius - distances + 0.5, 0, 1)
            top, left = row * _CELL_PX, column * _CELL_PX
            cell = image[top : top + _CELL_PX, left : left + _CELL_PX]
            cell[...] = np.clip(alpha * ball + (1 - alpha) * cell, 0, 255)
        yield image


def _find_synthetic_balls(model: ColorModel, images: Sequence[Array]) -> set[tuple[float, ...]]:
    """Return the image index and the cell of each synthetic ball that `model` detects."""
    detector = Detector(model, Settings(min_radius=DEFAULT_MIN_RADIUS_PX))
    return {
        (index, ball.x // _CELL_PX, ball.y // _CELL_PX)
        for index, image in enumerate(images)
        for ball in detector.detect(image).balls
        if max(abs(v % _CELL_PX - _CELL_PX / 2) for v in (ball.x, ball.y)) < _RADIUS_RANGE_PX[0]
    }
