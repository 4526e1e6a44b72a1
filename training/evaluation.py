"""Count a classifier's errors on the scenes' test frames, and on ball-free photos."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from joblib import Parallel, delayed

from ball_detector.arrays import Array
from ball_detector.calibration.thresholds import fit_region_thresholds
from ball_detector.calibration.training_set import TrainingSet
from ball_detector.detection.classifier import Classifier
from ball_detector.detection.detector import Settings, TableDetector, build_color_table
from ball_detector.evaluation.metrics import DetectionMetrics
from ball_detector.io.image import ImageBuffer
from benchmarks.baselines import create_hsv_baseline
from support.scenes import read_scene, relight_frames, to_training_frames
from training.corpus import Scene, read_photos


class Evaluation(NamedTuple):
    """One method's results."""

    recorded: DetectionMetrics
    relit: DetectionMetrics
    negative_rate: float  # the fraction of the ball-free photos with a detection

    @classmethod
    def combine(cls, evaluations: Sequence[Evaluation]) -> Evaluation:
        """Return the total over several scenes."""
        recorded, relit, rates = zip(*evaluations)
        empty = DetectionMetrics()
        return cls(sum(recorded, empty), sum(relit, empty), float(np.mean(rates)))


def evaluate_scene(
    scene: Scene, classifier: Classifier | None, photo_directory: Path
) -> Evaluation:
    """Calibrate on a scene and test, with `classifier`, or with the HSV baseline if it is None."""
    cv2.setNumThreads(1)
    detect = _calibrate_method(scene, classifier)
    frames = read_scene(scene.directory, "test")
    recorded, relit = DetectionMetrics(), DetectionMetrics()
    for metrics, test_frames in ((recorded, frames), (relit, relight_frames(frames))):
        for frame in test_frames:
            metrics.add_frame(detect(frame.bgr), frame.labels, frame.bgr.shape)
    has_detection = [bool(detect(photo)) for photo in read_photos(photo_directory)]
    return Evaluation(recorded, relit, float(np.mean(has_detection)))


def print_comparison(
    scenes: Sequence[Scene], classifiers: Mapping[str, Sequence[Classifier]], photo_directory: Path
) -> None:
    """Print a row for each method in `classifiers`, which has one for each scene, and for HSV."""
    print("| Method | Errors | Precision | Recall | Errors, relit | Negative rate |")
    print("|---|---|---|---|---|---|")
    for name, per_scene in {**classifiers, "Tuned HSV box": [None] * len(scenes)}.items():
        recorded, relit, negative_rate = Evaluation.combine(
            Parallel(-1)(
                delayed(evaluate_scene)(scene, classifier, photo_directory)
                for scene, classifier in zip(scenes, per_scene)
            )
        )
        print(
            f"| {name} | {recorded.error_count} | {recorded.precision:.1%} | "
            f"{recorded.recall:.1%} | {relit.error_count} | {negative_rate:.1%} |"
        )


def _calibrate_method(scene: Scene, classifier: Classifier | None) -> Callable[[Array], list]:
    frames = read_scene(scene.directory, "calibrate")
    if classifier is None:
        baseline = create_hsv_baseline(frames)
        return lambda bgr: baseline(bgr)[0]
    training_set = TrainingSet(to_training_frames(frames), is_labeled=True)
    model = fit_region_thresholds(scene.models[0], training_set, classifier=classifier)
    detector = TableDetector(build_color_table([model]), Settings(), classifier)
    return lambda bgr: detector.detect(ImageBuffer.wrap(bgr)).balls
