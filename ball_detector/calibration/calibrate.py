"""Fit a model to a training set and validate it. Nothing here reads or writes a file."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import cached_property, partial

import numpy as np

from ball_detector.arrays import Array
from ball_detector.calibration.background import extend_background
from ball_detector.calibration.extend import merge_models
from ball_detector.calibration.fitting import FitOptions, fit_ball_only, fit_model, refit_model
from ball_detector.calibration.samples import Samples, extract_samples
from ball_detector.calibration.thresholds import fit_region_thresholds
from ball_detector.calibration.training_set import TrainingSet
from ball_detector.calibration.validation import (
    SyntheticRecall,
    ValidationResult,
    evaluate_model,
    exclude_other_balls,
    validate_holdout,
    validate_model,
)
from ball_detector.color.model import ColorModel
from ball_detector.errors import BallDetectorError, CalibrationError

MIN_BALL_PIXELS = 20
MIN_HOLDOUT_FRAMES = 8
MIN_UNOCCLUDED_BALLS = 3  # with this many labels of whole balls, partial ones are not sampled


@dataclass(frozen=True)
class Calibration:
    """A validated model, with the data that it was fitted to."""

    model: ColorModel
    samples: Samples
    training_set: TrainingSet
    validation: ValidationResult | None = None  # on the training frames, if there are any
    run_holdout: Callable[[], ValidationResult | None] = lambda: None
    synthetic_recall: SyntheticRecall | None = None  # after `background`

    @cached_property
    def holdout(self) -> ValidationResult | None:
        """The result of a trial fit on held-out frames. It is lazy, so saving does not wait."""
        return self.run_holdout()

    def format_validation(self) -> list[str]:
        """Return the validation figures, a line each."""
        if not self.validation:
            fraction = np.mean(self.model.compute_margin(self.samples.ball) >= 0)
            return [f"{fraction:.0%} of the {len(self.samples.ball)} pixels pass the threshold"]
        result = self.holdout or self.validation
        metrics, training_set = result.metrics, self.training_set
        usage = "not used in the fit" if self.holdout else "used in the fit"
        lines = [f"Checked on {metrics.frame_count} frame(s) {usage}:"]
        if metrics.label_count:
            counts = f"{metrics.true_positives} of {metrics.label_count}"
            if missed_count := training_set.missed_count:
                total_count = training_set.found_count + missed_count
                counts += f", but lost in {missed_count} of {total_count} frames, which are misses"
            percent = math.floor(100 * result.compute_recall(training_set) + 1e-9)
            lines.append(f"  found: {percent}% ({counts})")
        if result.other_ball_count:
            lines.append(f"  other balls of its colour: {result.other_ball_count}")
        lines.append(f"  false alarms: {metrics.false_positives}")
        if recall := self.synthetic_recall:
            lines.append(
                f"  recall on synthetic balls: {recall.calibrated_light:.0%}, and "
                f"{recall.changed_light:.0%} in another light"
            )
        frame = training_set.frames[0]
        size = "{1}x{0}".format(*frame.bgr.shape)
        if frame.bgr.shape[1::-1] != frame.source_size:
            size += ", reduced from {}x{}".format(*frame.source_size)
        return [*lines, f"  time per frame: {metrics.median_duration_ms:.2f} ms at {size}"]


def calibrate(
    training_set: TrainingSet,
    options: FitOptions,
    origin: str,
    base: ColorModel | None = None,
    other_models: Sequence[ColorModel] = (),
) -> Calibration:
    """Fit a model to `training_set`, or add that to `base`, and validate the result.

    Frames with no ball extend the background of `base`, which is then validated beside the
    detector's `other_models`. Raises CalibrationError if the model is not fit for use.
    """
    has_ball = any(frame.circles for frame in training_set.frames)
    frame_samples = select_samples(training_set)
    samples = Samples.concatenate(frame_samples)
    if base and not has_ball:
        model, recall = extend_background(base, training_set, other_models)
        validation = evaluate_model(model, training_set)
        calibration = Calibration(model, samples, training_set, validation, synthetic_recall=recall)
    else:
        _validate_pixel_count(samples, training_set)
        options = replace(options, space=base.space) if base else options
        fitted = fit_model(frame_samples, options)
        model = _finalize_model(fitted, training_set, base)
        validation = validate_model(model, training_set, samples)
        run_holdout = partial(_run_holdout, fitted, training_set, options, base)
        calibration = Calibration(model, samples, training_set, validation, run_holdout)
        # A model that finds the ball in every training frame is saved without waiting for this.
        if validation.compute_recall(training_set) < 1 and (holdout := calibration.holdout):
            validate_holdout(holdout, training_set)
            calibration = replace(calibration, run_holdout=lambda: holdout)
    source = {
        "from": origin,
        "date": datetime.now(timezone.utc).strftime("%Y-%m-%d %H:%M UTC"),
        "captures": (base.captures if base else 0) + has_ball,
        "frames": len(frame_samples),
        "ball_pixels": len(samples.ball),
    }
    return replace(calibration, model=replace(model, source=source))


def calibrate_on_pixels(rgb: Array, options: FitOptions, origin: str) -> Calibration:
    """Fit a model to a ball's pixels (N, 3) alone. There is no frame to validate it on."""
    model = replace(fit_ball_only(rgb, options), source={"from": origin, "ball_pixels": len(rgb)})
    return Calibration(model, Samples(rgb, np.empty((0, 3))), TrainingSet())


def _run_holdout(
    fitted: ColorModel, training_set: TrainingSet, options: FitOptions, base: ColorModel | None
) -> ValidationResult | None:
    """Fit to two quarters of the frames and test on the others, as neighbours are correlated."""
    frames = training_set.frames
    if len(frames) < MIN_HOLDOUT_FRAMES or training_set.is_labeled:
        return None
    quarters = np.array_split(np.arange(len(frames)), 4)
    train, test = (
        replace(training_set, frames=[frames[i] for i in np.hstack(quarters[first::2]).tolist()])
        for first in (0, 1)
    )
    try:
        trial = refit_model([frame.samples for frame in train.frames], fitted, options)
        return evaluate_model(_finalize_model(trial, train, base), test)
    except BallDetectorError:  # half of the frames had too few ball pixels
        return None


def _finalize_model(
    fitted: ColorModel, training_set: TrainingSet, base: ColorModel | None
) -> ColorModel:
    model = merge_models(base, fitted) if base else fitted
    return fit_region_thresholds(model, exclude_other_balls(model, training_set), base)


def select_samples(training_set: TrainingSet) -> list[Samples]:
    """Return each frame's samples. A partial label's circle also holds whatever occludes it."""
    frames = training_set.frames
    unoccluded = [[circle for circle in frame.circles if not circle.partial] for frame in frames]
    if not training_set.is_labeled or sum(map(len, unoccluded)) < MIN_UNOCCLUDED_BALLS:
        return [frame.samples for frame in frames]
    ignore = training_set.settings.ignore
    return [
        extract_samples(frame.bgr, circles, frame.circles + frame.excluded, ignore)
        if len(circles) < len(frame.circles)
        else frame.samples
        for frame, circles in zip(frames, unoccluded)
    ]


def _validate_pixel_count(samples: Samples, training_set: TrainingSet) -> None:
    if len(samples.ball) >= MIN_BALL_PIXELS:
        return
    squared_radii = sum(c.radius**2 for frame in training_set.frames for c in frame.circles)
    if squared_radii > 4 * MIN_BALL_PIXELS:
        raise CalibrationError(
            "the ball is not separable from the background: the inside of its circle has the same "
            "colour as its surroundings; check the circle, or use another background"
        )
    raise CalibrationError(
        f"too few pixels of the ball: {len(samples.ball)}, where {MIN_BALL_PIXELS} are needed; "
        "bring it nearer the camera, or capture more frames"
    )
