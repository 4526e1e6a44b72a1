"""Select the frames of a labelled data set that a calibration is fitted to."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import partial

from ball_detector.calibration.decimating_buffer import DecimatingBuffer
from ball_detector.calibration.training_set import MAX_TRAINING_FRAMES, TrainingFrame, TrainingSet
from ball_detector.datasets.annotations import Dataset, ImageAnnotations
from ball_detector.datasets.loader import LabeledFrame
from ball_detector.detection.detector import Settings
from ball_detector.detection.ignore_mask import IgnoreMask

MAX_DECODED_FRAMES = 8 * MAX_TRAINING_FRAMES  # with a ball, and as many without


def create_frame_filter(
    dataset: Dataset, ball_classes: Collection[str]
) -> Callable[[ImageAnnotations], bool]:
    """Return a filter that passes evenly spaced frames, so that a large set is not all decoded."""

    def has_ball(image: ImageAnnotations) -> bool:
        return any(name in ball_classes for name in image.class_names)

    totals = Counter(map(has_ball, dataset.images.values()))
    counts = Counter[bool]()

    def is_selected(image: ImageAnnotations) -> bool:
        group = has_ball(image)
        counts[group] += 1
        return (counts[group] - 1) % math.ceil(totals[group] / MAX_DECODED_FRAMES) == 0

    return is_selected


def create_training_set(
    frames: Iterable[LabeledFrame], ball_classes: Collection[str], ignore: IgnoreMask
) -> TrainingSet:
    """Return the training set of `ball_classes`. All other classes are background."""
    # Separate buffers keep every ball when a few frames with balls are among many without.
    with_ball = DecimatingBuffer[TrainingFrame](MAX_TRAINING_FRAMES)
    without_ball = DecimatingBuffer[TrainingFrame](MAX_TRAINING_FRAMES)
    for frame in frames:
        labels = [label for label in frame.labels if label.class_name in ball_classes]
        singles = [label.circle for label in labels if not label.is_crowd]
        circles = ignore.filter_circles(singles, frame.bgr.shape)
        excluded = [label.circle for label in labels if label.circle not in circles]
        buffer = with_ball if circles else without_ball
        buffer.add(partial(TrainingFrame.create, frame.bgr, circles, excluded, ignore))
    return TrainingSet(
        with_ball.items + without_ball.items, Settings(ignore=ignore), is_labeled=True
    )
