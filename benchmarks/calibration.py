"""Measure the success rate of single-image calibration on directories that have a labels.csv."""

from __future__ import annotations

import sys
from collections import Counter
from pathlib import Path

from joblib import Parallel, delayed

from ball_detector import BallDetectorError, ColorModel, Detector, calibrate_frames
from ball_detector.detection.detector import scale_from_vga
from ball_detector.evaluation.metrics import DetectionMetrics
from ball_detector.geometry import Circle
from support import scenes

WITH_CIRCLE = "Circle given"
AUTOMATIC = "Automatic search"
NO_BALL = "No ball, rejected"
CASES = (WITH_CIRCLE, AUTOMATIC, NO_BALL)
# The automatic search is measured only on balls within these limits.
MIN_RADIUS_VGA_PX = 12
MAX_CENTER_OFFSET_FRACTION = 0.25


def try_calibrate(frame: scenes.LabeledImage, circle: Circle | None = None) -> ColorModel | None:
    """Return the model of `frame`, or None if the calibration is rejected."""
    selection = (circle.x, circle.y, circle.radius) if circle else None
    try:
        return calibrate_frames([frame.bgr], selection)
    except BallDetectorError:
        return None


def is_detected(model: ColorModel | None, frame: scenes.LabeledImage, ball: Circle) -> bool:
    """Return whether `model` exists and detects `ball` in `frame`."""
    if model is None:
        return False
    metrics = DetectionMetrics()
    metrics.evaluate_frame(Detector(model), frame.bgr, [ball])
    return metrics.true_positives == 1


def run_cases(frame: scenes.LabeledImage) -> dict[str, bool]:
    """Return whether each of CASES that applies to `frame` succeeded."""
    if not frame.labels:
        return {NO_BALL: try_calibrate(frame) is None}
    unoccluded_balls = [label for label in frame.labels if not label.partial]
    if not unoccluded_balls:
        return {}
    ball = max(unoccluded_balls, key=lambda label: label.radius)
    results = {WITH_CIRCLE: is_detected(try_calibrate(frame, ball), frame, ball)}
    height, width = frame.bgr.shape[:2]
    center_offset = max(abs(ball.x / width - 0.5), abs(ball.y / height - 0.5))
    min_radius_px = scale_from_vga(MIN_RADIUS_VGA_PX, width * height)
    if center_offset <= MAX_CENTER_OFFSET_FRACTION and ball.radius >= min_radius_px:
        results[AUTOMATIC] = is_detected(try_calibrate(frame), frame, ball)
    return results


def count_results(directory: Path) -> Counter[tuple[str, bool]]:
    """Return how often each case succeeded and failed on a directory's frames."""
    frames = scenes.read_scene(directory, "calibrate") + scenes.read_scene(directory, "test")
    return Counter(result for frame in frames for result in run_cases(frame).items())


def print_row(name: str, counts: Counter[tuple[str, bool]]) -> None:
    """Print a table row from `counts`, whose keys are (case, whether it succeeded)."""
    cells = [
        f"{counts[case, True]} of {counts[case, True] + counts[case, False]}" for case in CASES
    ]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    """Print a table row for each directory on the command line, and one for the total."""
    directories = [Path(name) for argument in sys.argv[1:] for name in argument.split(",")]
    print(f"| Scene | {' | '.join(CASES)} |\n|---|---|---|---|")
    total_counts: Counter[tuple[str, bool]] = Counter()
    results = Parallel(-1)(map(delayed(count_results), directories))
    for directory, counts in zip(directories, results):
        print_row(directory.name, counts)
        total_counts += counts
    print_row("All", total_counts)


if __name__ == "__main__":
    main()
