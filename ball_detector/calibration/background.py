"""Add false positives to a model's background, with the smallest weight that removes them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ball_detector.arrays import Array
from ball_detector.calibration.decimating_buffer import DecimatingBuffer
from ball_detector.calibration.extend import blend_backgrounds
from ball_detector.calibration.fitting import fit_background
from ball_detector.calibration.proposals import to_circle
from ball_detector.calibration.samples import Samples
from ball_detector.calibration.thresholds import raise_body_threshold
from ball_detector.calibration.training_set import MAX_TRAINING_FRAMES, TrainingFrame, TrainingSet
from ball_detector.calibration.validation import BackgroundValidator, SyntheticRecall
from ball_detector.color.gaussian import subsample
from ball_detector.color.model import ColorModel, fit_mixture
from ball_detector.detection.detector import Detector, Settings
from ball_detector.errors import CalibrationError
from ball_detector.geometry import Circle

# The weights that are tried, smallest first: that of the whole scene relative to one capture,
# and the extra weight of its pixels that pass the colour test.
BACKGROUND_WEIGHTS = ((0.03, 0.0), (1.0, 0.0), (1.0, 0.05), (1.0, 0.4))
MIN_TRACKED_SCORE = 0.2  # an intermittent false positive is tracked in the other frames too
MAX_BUFFERED_PIXELS = 50_000_000  # frames are validated at full resolution


class BackgroundCollector:
    """Collects frames with no ball, or frames with one `false_positive` beside real balls."""

    missed_count = 0

    def __init__(
        self, model: ColorModel, settings: Settings, false_positive: Circle | None = None
    ) -> None:
        self.frames: DecimatingBuffer[TrainingFrame] = DecimatingBuffer(0)
        self._ignore = settings.ignore
        self._false_positive = false_positive
        min_score = min(MIN_TRACKED_SCORE, settings.min_score)
        self._detector = Detector(model, replace(settings, min_score=min_score))

    def update(self, bgr: Array) -> None:
        """Collect the next frame, unless the false positive is not in it."""
        others: list[Circle] = []
        if previous := self._false_positive:
            others = [to_circle(ball) for ball in self._detector.detect(bgr).balls]
            nearest = min(others, key=previous.compute_gap, default=None)
            if not nearest or not nearest.contains(previous):
                return
            self._false_positive = nearest
            others = [circle for circle in others if not nearest.contains(circle)]
        if not self.frames.total_count:
            capacity = max(2, MAX_BUFFERED_PIXELS // (bgr.shape[0] * bgr.shape[1]))
            self.frames = DecimatingBuffer(min(MAX_TRAINING_FRAMES, capacity))
        self.frames.add(lambda: TrainingFrame.create(bgr, [], others, self._ignore, math.inf))

    def validate(self) -> None:
        """Raise CalibrationError if no frame was collected."""
        if not self.frames.items:
            raise CalibrationError(
                "the object is no longer detected at that position; keep it still, and select it "
                "again"
            )


def extend_background(
    base: ColorModel, training_set: TrainingSet, other_models: Sequence[ColorModel] = ()
) -> tuple[ColorModel, SyntheticRecall | None]:
    """Return a model that detects nothing in the frames but the balls that they exclude.

    Raises CalibrationError if no weight removes the false positives and keeps the balls.
    """
    validator = BackgroundValidator(base, training_set, other_models)
    problem = "the scene has too few pixels that differ from the ball"
    for model in _fit_candidate_models(base, training_set):
        result = validator.validate(model)
        if result.is_valid:
            return model, result.synthetic_recall
        problem = result.problem
        if not result.false_positives:  # a larger weight would only lose more balls
            break
    raise CalibrationError(
        f"something in view has the colour of {base.name!r}: {problem}; take it out of view, or "
        "ignore that region"
    )


def _fit_candidate_models(base: ColorModel, training_set: TrainingSet) -> Iterator[ColorModel]:
    samples = Samples.concatenate([frame.samples for frame in training_set.frames])
    pixels = subsample(samples.background, 200_000)
    # The pixels of earlier captures are not stored, so samples of their Gaussians replace them.
    scene = fit_background(base, Samples(base.sample_colors(3000), pixels))
    passing = pixels[base.compute_margin(pixels) >= 0]
    hard_negatives = fit_mixture(passing, base.space, 3) if len(passing) >= 20 else None
    for scene_weight, extra_weight in BACKGROUND_WEIGHTS:
        parts = [(base.captures, base.background), (scene_weight, scene)]
        if extra_weight and not hard_negatives:
            return
        if extra_weight:
            parts.append((extra_weight, hard_negatives))
        if background := blend_backgrounds(parts):
            yield raise_body_threshold(replace(base, background=background), training_set)
