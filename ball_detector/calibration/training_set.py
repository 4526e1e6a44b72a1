"""The frames that a calibration is fitted to and validated on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ball_detector.arrays import Array
from ball_detector.calibration.samples import Samples, extract_samples
from ball_detector.color.hue import (
    MAX_ILLUMINATION_HUE_SHIFT_DEG,
    compute_hue_difference,
    compute_mean_hue,
)
from ball_detector.detection.detector import Settings
from ball_detector.detection.ignore_mask import IgnoreMask
from ball_detector.errors import CalibrationError
from ball_detector.geometry import Circle

MAX_TRAINING_FRAMES = 24
MAX_TRAINING_SIDE_PX = 2000


@dataclass(frozen=True)
class TrainingFrame:
    """One frame, with its balls and the pixels that were sampled from it."""

    bgr: Array
    circles: tuple[Circle, ...]
    excluded: tuple[Circle, ...]  # round objects that are sampled neither as ball nor background
    samples: Samples
    source_size: tuple[int, int]  # the width and height before any decimation

    @classmethod
    def create(
        cls,
        bgr: Array,
        circles: Sequence[Circle],
        excluded: Sequence[Circle] = (),
        ignore: IgnoreMask | None = None,
        max_side_px: float = MAX_TRAINING_SIDE_PX,
    ) -> TrainingFrame:
        """Copy and sample a frame. One larger than `max_side_px` is decimated."""
        step = max(1, math.ceil(max(bgr.shape[:2]) / max_side_px))
        circles, excluded = (
            tuple(replace(c, x=c.x / step, y=c.y / step, radius=c.radius / step) for c in group)
            for group in (circles, excluded)
        )
        image = bgr[::step, ::step].copy()
        samples = extract_samples(image, circles, excluded, ignore)
        return cls(image, circles, excluded, samples, bgr.shape[1::-1])


@dataclass(frozen=True)
class TrainingSet:
    """Training frames. Unless they are labelled, a frame's first circle is the tracked ball."""

    frames: Sequence[TrainingFrame] = ()
    settings: Settings = field(default_factory=Settings)  # for running a model on the frames
    is_labeled: bool = False
    found_count: int = 0  # frames that showed the ball, of which `frames` are a sample
    missed_count: int = 0  # frames in which it was lost, although it had not left the view

    def concatenate(self, other: TrainingSet) -> TrainingSet:
        """Return the frames of two captures of one ball, decimated if there are too many."""
        frames = [*self.frames, *other.frames]
        if self.frames and all(len(frame.samples.ball) for frame in (frames[0], frames[-1])):
            hues = (compute_mean_hue(frame.samples.ball) for frame in (frames[0], frames[-1]))
            if (difference := compute_hue_difference(*hues)) > MAX_ILLUMINATION_HUE_SHIFT_DEG:
                raise CalibrationError(
                    f"this ball's hue is {difference:.0f}° from that of the earlier captures; "
                    "save or reset those first"
                )
        return replace(
            other,
            frames=frames[::2] if len(frames) > 2 * MAX_TRAINING_FRAMES else frames,
            found_count=self.found_count + other.found_count,
            missed_count=self.missed_count + other.missed_count,
        )
