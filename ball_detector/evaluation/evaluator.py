"""Count each colour's balls and pixels over labelled frames."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.datasets.annotations import Label
from ball_detector.datasets.class_mapping import ANY_COLOR
from ball_detector.datasets.loader import LabeledFrame
from ball_detector.detection.detector import Detector
from ball_detector.detection.types import Ball, Result
from ball_detector.evaluation.error_analysis import (
    DetectionError,
    explain_false_negative,
    explain_false_positive,
)
from ball_detector.evaluation.metrics import DetectionMetrics, exclude_covered, match_detections
from ball_detector.io.image import ImageBuffer
from ball_detector.pipeline import Pipeline


class PixelMetrics(NamedTuple):
    """The pixels that are labelled as ball, that pass the colour test, and that do both."""

    labeled_count: int
    passed_count: int
    overlap_count: int

    @property
    def precision(self) -> float:
        """The fraction of the passing pixels that are ball."""
        return self.overlap_count / max(1, self.passed_count)

    @property
    def recall(self) -> float:
        """The fraction of the ball's pixels that pass."""
        return self.overlap_count / max(1, self.labeled_count)

    @property
    def iou(self) -> float:
        """The intersection of the two sets over their union."""
        return self.overlap_count / max(
            1, self.labeled_count + self.passed_count - self.overlap_count
        )


class Evaluator:
    """Accumulates a detector's metrics over labelled frames."""

    def __init__(self, detector: Detector, colors_by_class: Mapping[str, str]) -> None:
        self.pipeline = Pipeline(
            detector
        )  # a recording's unlabelled frames must pass through it too
        self._detector = detector
        self._colors = colors_by_class
        names = [*(model.name for model in detector.models), ANY_COLOR]
        self._frame_metrics = DetectionMetrics()  # the frames and their times
        self.by_color = {name: DetectionMetrics() for name in names}
        self.ball_label_count = 0  # including those that cannot be scored
        self.crowd_label_count = 0
        # The values in a class-index image. 0 is the background, and the last is not scored.
        self._class_indices = {name: index for index, name in enumerate(names, 1)}
        self._unscored_index = len(names) + 1
        self._confusion = np.zeros(
            (self._unscored_index + 1,) * 2, np.int64
        )  # labelled as, passed as

    @property
    def total_metrics(self) -> DetectionMetrics:
        """The metrics of all the colours together."""
        return sum(self.by_color.values(), self._frame_metrics)

    def evaluate_frame(self, frame: LabeledFrame) -> list[DetectionError]:
        """Run the pipeline on the next frame, count its result, and return its errors."""
        result = self._frame_metrics.time_detection(self._detector, frame.bgr)
        image = ImageBuffer.wrap(frame.bgr)
        result = self.pipeline.process_detection(
            image, result, frame.stamp, frame.frame_id
        ).detection
        self._frame_metrics.frame_count += 1
        passed = self._detector.classify(frame.bgr)
        balls = [label for label in frame.labels if label.class_name in self._colors]
        self._count_pixels(balls, passed)
        return self._count_balls(frame, balls, result, passed)

    def compute_pixel_metrics(self, color: str | None = None) -> PixelMetrics:
        """Return the pixel counts of one colour, or of all."""
        scored, any_color = self._confusion[: self._unscored_index], self._class_indices[ANY_COLOR]
        if color is None:
            overlap_count = np.trace(scored[1:, 1:]) + scored[any_color, 1:].sum()
            return PixelMetrics(int(scored[1:].sum()), int(scored[:, 1:].sum()), int(overlap_count))
        index = self._class_indices[color]
        if color == ANY_COLOR:
            return PixelMetrics(int(scored[index].sum()), *[int(scored[index, 1:].sum())] * 2)
        passed = scored[:any_color, index].sum()
        return PixelMetrics(int(scored[index].sum()), int(passed), int(scored[index, index]))

    def _count_pixels(self, labels: Sequence[Label], passed: Array) -> None:
        ground_truth = np.zeros_like(passed)
        for label in sorted(labels, key=lambda label: label.has_known_pixels):
            index = self._class_indices[self._colors[label.class_name]]
            label.draw(ground_truth, index if label.has_known_pixels else self._unscored_index)
        if ignored := self._detector.settings.ignore:
            ground_truth[ignored.get_mask(*ground_truth.shape[::-1])] = self._unscored_index
        size = len(self._confusion)
        counts = cv2.calcHist(
            [ground_truth, passed], [0, 1], None, [size, size], [0, size, 0, size]
        )
        self._confusion += counts.astype(np.int64)

    def _count_balls(
        self, frame: LabeledFrame, labels: Sequence[Label], result: Result, passed: Array
    ) -> list[DetectionError]:
        unmatched: list[Ball] = list(result.balls)
        singles = [label for label in labels if not label.is_crowd]
        self.ball_label_count += len(labels)
        self.crowd_label_count += len(labels) - len(singles)
        errors = []
        for color, metrics in self.by_color.items():
            circles = [label.circle for label in singles if self._colors[label.class_name] == color]
            circles = self._detector.settings.ignore.filter_circles(circles, frame.bgr.shape)
            same_color = [ball for ball in unmatched if color in (ball.name, ANY_COLOR)]
            other_color = [ball for ball in unmatched if color not in (ball.name, ANY_COLOR)]
            matching = match_detections(same_color, circles, frame.bgr.shape)
            metrics.add_labels(matching)
            unmatched = matching.unmatched_detections + other_color
            if matching.unmatched_labels:
                segmentation = passed == self._class_indices[color] if color else passed > 0
                errors += [
                    explain_false_negative(color, circle, result, segmentation)
                    for circle in matching.unmatched_labels
                ]
        for ball in exclude_covered(
            unmatched, [label.circle for label in labels if label.is_crowd]
        ):
            self.by_color[ball.name].false_positives += 1
            errors.append(explain_false_positive(ball, frame.labels))
        return errors
