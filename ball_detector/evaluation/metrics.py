"""Match detections to labels, and count true positives, false negatives and false positives."""

from __future__ import annotations

import math
import time
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from ball_detector.arrays import Array
from ball_detector.detection.detector import Detector
from ball_detector.detection.types import Result
from ball_detector.geometry import Circle, Point, compute_distance

Detection = TypeVar("Detection", bound=Point)
# A detection matches a label within this many of the label's radii, or this many pixels.
MATCH_TOLERANCE_RADII = 0.5
PARTIAL_MATCH_TOLERANCE_RADII = 1.0
MIN_MATCH_TOLERANCE_PX = 3.0
OFF_IMAGE_TOLERANCE_FACTOR = 1.5


@dataclass
class Matching(Generic[Detection]):
    """The assignment of one frame's detections to its labels."""

    pairs: list[tuple[Circle, Detection]]
    unmatched_labels: list[Circle]
    unmatched_detections: list[Detection]


def match_detections(
    detections: Sequence[Detection], labels: Sequence[Circle], shape: Sequence[int]
) -> Matching[Detection]:
    """Greedily match each label to its nearest detection, in an image of `shape` (H, W).

    A label whose centre is outside the image is optional: it is never in the result, but it
    absorbs a detection.
    """
    # The last position is infinitely far away, and is the nearest once no detection is left.
    positions = np.array([*(complex(detection.x, detection.y) for detection in detections), np.inf])
    matching: Matching[Detection] = Matching([], [], [])
    for label in labels:
        is_required = 0 <= label.x < shape[1] and 0 <= label.y < shape[0]
        radii = PARTIAL_MATCH_TOLERANCE_RADII if label.partial else MATCH_TOLERANCE_RADII
        tolerance = max(MIN_MATCH_TOLERANCE_PX, radii * label.radius)
        if not is_required:
            tolerance *= OFF_IMAGE_TOLERANCE_FACTOR
        distances = np.abs(positions - complex(label.x, label.y))
        index = int(distances.argmin())
        if distances[index] <= tolerance:
            positions[index] = np.inf
            if is_required:
                matching.pairs.append((label, detections[index]))
        elif is_required:
            matching.unmatched_labels.append(label)
    matching.unmatched_detections = [
        detection for detection, position in zip(detections, positions) if position != np.inf
    ]
    return matching


def exclude_covered(detections: Sequence[Detection], circles: Sequence[Circle]) -> list[Detection]:
    """Return the detections whose centres are in none of `circles`."""
    return [
        detection
        for detection in detections
        if not any(circle.contains(detection) for circle in circles)
    ]


@dataclass
class DetectionMetrics:
    """A detector's counts and timings, accumulated over frames."""

    frame_count: int = 0
    true_positives: int = 0
    false_negatives: int = 0
    false_positives: int = 0
    over_budget_count: int = 0  # frames in which the candidate budget ran out
    center_errors_px: array = field(default_factory=partial(array, "f"))  # of unoccluded balls
    durations_s: array = field(default_factory=partial(array, "f"))

    @property
    def label_count(self) -> int:
        """The number of labelled balls."""
        return self.true_positives + self.false_negatives

    @property
    def error_count(self) -> int:
        """The number of false negatives plus false positives."""
        return self.false_negatives + self.false_positives

    @property
    def precision(self) -> float:
        """The fraction of the detections that are labelled balls."""
        return self.true_positives / max(1, self.true_positives + self.false_positives)

    @property
    def recall(self) -> float:
        """The fraction of the labelled balls that were detected."""
        return self.true_positives / max(1, self.label_count)

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        return 2 * self.true_positives / max(1, 2 * self.true_positives + self.error_count)

    @property
    def median_center_error_px(self) -> float:
        """The median distance from an unoccluded label to its detection, or NaN."""
        return _compute_median(self.center_errors_px)

    @property
    def median_duration_ms(self) -> float:
        """The median detection time per frame, or NaN."""
        return 1e3 * _compute_median(self.durations_s)

    def __add__(self, other: DetectionMetrics) -> DetectionMetrics:
        return DetectionMetrics(**{key: v + getattr(other, key) for key, v in vars(self).items()})

    def evaluate_frame(
        self,
        detector: Detector,
        bgr: Array,
        labels: Sequence[Circle],
        ignored: Sequence[Circle] = (),
    ) -> None:
        """Run `detector` on a frame, and count its result as `add_frame` does."""
        self.add_frame(self.time_detection(detector, bgr).balls, labels, bgr.shape, ignored)

    def time_detection(self, detector: Detector, bgr: Array) -> Result:
        """Return the detector's result for a frame, and record its duration."""
        start = time.perf_counter()
        result = detector.detect(bgr)
        self.durations_s.append(time.perf_counter() - start)
        self.over_budget_count += result.is_cut_short
        return result

    def add_frame(
        self,
        detections: Sequence[Point],
        labels: Sequence[Circle],
        shape: Sequence[int],
        ignored: Sequence[Circle] = (),
    ) -> None:
        """Count one frame. An unmatched detection inside `ignored` is not a false positive."""
        matching = match_detections(detections, labels, shape)
        self.frame_count += 1
        self.add_labels(matching)
        self.false_positives += len(exclude_covered(matching.unmatched_detections, ignored))

    def add_labels(self, matching: Matching) -> None:
        """Count the true positives and false negatives of `matching`."""
        self.true_positives += len(matching.pairs)
        self.false_negatives += len(matching.unmatched_labels)
        self.center_errors_px.extend(
            compute_distance(label, detection)
            for label, detection in matching.pairs
            if not label.partial
        )


def _compute_median(values: array) -> float:
    return float(np.median(values)) if values else math.nan
