"""Compare errors and time per frame with the baselines, on rendered or labelled scenes."""

from __future__ import annotations

import itertools
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from ball_detector import Detector, Tracker
from ball_detector.arrays import Array
from ball_detector.geometry import Circle
from ball_detector.simulation.render import BouncingScene
from benchmarks.baselines import (
    DetectFunction,
    count_errors,
    create_gaussian_baseline,
    create_hsv_baseline,
)
from support import scenes
from support.scenes import LabeledImage

IMAGE_SIZES = {"VGA": (640, 480), "1080p": (1920, 1080), "4K": (3840, 2160), "8K": (7680, 4320)}
PASS_COUNT = 7


class Comparison(NamedTuple):
    """One scene's results. Each pair holds the detector's count, then the HSV baseline's."""

    ball_count: int
    error_counts: tuple[int, int]
    relit_error_counts: tuple[int, int]
    speedup: float  # over the HSV baseline


def wrap_detector(detector: Detector) -> DetectFunction:
    """Adapt `detector` to the baselines' interface, which always computes the mask."""

    def detect_balls(bgr: Array) -> tuple[list, Array]:
        result = detector.detect(bgr)
        return result.balls, result.mask

    return detect_balls


def measure_times_ms(functions: Mapping[str, Callable], inputs: Sequence[Any]) -> dict[str, float]:
    """Return each function's median time per input. Passes are interleaved to equalize noise."""
    times_ms: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(PASS_COUNT):
        for name, function in functions.items():
            start_s = time.perf_counter()
            for argument in inputs:
                function(argument)
            times_ms[name].append(1e3 * (time.perf_counter() - start_s) / len(inputs))
    return {name: statistics.median(samples) for name, samples in times_ms.items()}


def benchmark_scene(
    name: str, calibration_frames: list[LabeledImage], test_frames: list[LabeledImage]
) -> Comparison:
    """Print and return one scene's comparison."""
    detector = wrap_detector(Detector(scenes.calibrate_labeled(calibration_frames)))
    hsv = create_hsv_baseline(calibration_frames)
    # The NumPy baseline evicts the frames from the CPU cache, as other processes would.
    gaussian = create_gaussian_baseline(calibration_frames)
    functions = {"detector": detector, "hsv": hsv, "gaussian": gaussian}
    times_ms = measure_times_ms(functions, [frame.bgr for frame in test_frames])
    comparison = Comparison(
        ball_count=sum(len(frame.labels) for frame in test_frames),
        error_counts=(count_errors(detector, test_frames), count_errors(hsv, test_frames)),
        relit_error_counts=(
            count_errors(detector, scenes.relight_frames(test_frames)),
            count_errors(hsv, scenes.relight_frames(test_frames)),
        ),
        speedup=times_ms["hsv"] / times_ms["detector"],
    )
    height, width = test_frames[0].bgr.shape[:2]
    _print_comparison(name, f"{width}x{height}", comparison, f"{times_ms['detector']:.2f}")
    return comparison


def _print_comparison(name: str, size: str, comparison: Comparison, time_ms: str) -> None:
    pairs = (comparison.error_counts, comparison.relit_error_counts)
    errors = [f"{detector_count} / {hsv_count}" for detector_count, hsv_count in pairs]
    cells = [name, size, str(comparison.ball_count), *errors, time_ms, f"{comparison.speedup:.1f}x"]
    print(f"| {' | '.join(cells)} |", flush=True)


def benchmark_labeled_scenes(directories: Sequence[Path]) -> None:
    """Print a row for each of `directories`, and the total."""
    comparisons = []
    for directory in directories:
        calibration_frames = scenes.read_scene(directory, "calibrate")
        test_frames = scenes.read_scene(directory, "test")
        comparisons.append(benchmark_scene(directory.name, calibration_frames, test_frames))
    ball_counts, error_counts, relit_error_counts, speedups = zip(*comparisons)
    total = Comparison(
        ball_count=sum(ball_counts),
        error_counts=np.sum(error_counts, axis=0),
        relit_error_counts=np.sum(relit_error_counts, axis=0),
        speedup=statistics.geometric_mean(speedups),
    )
    _print_comparison("All", "", total, "")


def benchmark_rendered_scenes() -> None:
    """Print a row for each rendered scene."""
    calibration_frames = scenes.render_calibration_frames("yellow")
    for width, height in IMAGE_SIZES.values():
        frames = []
        for index in range(16 if height <= 1080 else 3):
            ball = Circle(width * (0.2 + index / 30), height * (0.3 + index / 40), height / 16)
            bgr = scenes.render_ball("yellow", ball, index, (width, height))
            frames.append(LabeledImage(bgr, [ball]))
        benchmark_scene("one ball", calibration_frames, frames)
    for size_name in ("VGA", "1080p"):
        scene = BouncingScene("yellow", *IMAGE_SIZES[size_name])
        frames = [
            LabeledImage(scene.render_frame(index), [scene.get_ball(index)])
            for index in range(0, 180, 9)
        ]
        benchmark_scene("demo scene", frames[:4], frames[4:])
    frames = [scenes.render_mixed_cases("yellow", seed) for seed in range(40)]
    benchmark_scene("six hard cases a frame", calibration_frames, frames)


def benchmark_worst_cases() -> None:
    """Print the time of each worst-case frame, relative to the HSV baseline's."""
    print("\n| Worst case | Time over HSV's, VGA | 1080p |\n|---|---|---|")
    functions = {
        "detector": wrap_detector(Detector(scenes.get_model("yellow"))),
        "hsv": create_hsv_baseline(scenes.render_calibration_frames("yellow")),
    }
    vga_cases = scenes.render_worst_cases("yellow", IMAGE_SIZES["VGA"])
    full_hd_cases = scenes.render_worst_cases("yellow", IMAGE_SIZES["1080p"])
    for name in vga_cases:
        cells = []
        for cases in (vga_cases, full_hd_cases):
            times_ms = measure_times_ms(functions, [cases[name]] * 8)
            cells.append(f"{times_ms['detector'] / times_ms['hsv']:.1f}x")
        print(f"| {name} | {' | '.join(cells)} |")


def benchmark_color_count() -> None:
    """Print the time with four colour models, relative to that with one."""
    models = [scenes.get_model(color) for color in ("yellow", "red", "blue", "pink")]
    functions = {"one": wrap_detector(Detector(models[0])), "four": wrap_detector(Detector(models))}
    images = [frame.bgr for frame in scenes.render_calibration_frames("yellow")] * 8
    times_ms = measure_times_ms(functions, images)
    ratio = times_ms["four"] / times_ms["one"]
    print(f"\nFour colours take {ratio:.2f}x the time of one, with one ball in view.")


def benchmark_ball_count() -> None:
    """Print the detection and tracking times for 10 to 1,000 balls."""
    print("\n| Balls at 1080p | Detection, ms | Tracking, ms | Total, µs per ball |")
    print("|---|---|---|---|")
    detect = wrap_detector(Detector(scenes.get_model("yellow")))
    for ball_count in (10, 100, 300, 1000):
        images = [scenes.render_many_balls("yellow", ball_count, index).bgr for index in range(4)]
        detections = [detect(image)[0] for image in images]
        detection_ms = measure_times_ms({"detect": detect}, images)["detect"]
        # The reversed half makes the motion continuous from one pass to the next.
        detections += detections[::-1]
        update = partial(_update_tracker, Tracker(), itertools.count())
        tracking_ms = measure_times_ms({"update": update}, detections)["update"]
        per_ball_us = 1e3 * (detection_ms + tracking_ms) / ball_count
        print(f"| {ball_count} | {detection_ms:.2f} | {tracking_ms:.2f} | {per_ball_us:.0f} |")


def _update_tracker(tracker: Tracker, frame_indices: Iterator[int], balls: list) -> None:
    tracker.update(balls, next(frame_indices) / 30)


def main() -> None:
    """Print the results. Arguments are directories with a labels.csv; the default is to render."""
    cv2.setNumThreads(1)
    print("| Scene | Size | Balls | Errors, ours / HSV | Relit | ms | Speedup over HSV |")
    print("|---|---|---|---|---|---|---|")
    if groups := sys.argv[1:]:
        benchmark_labeled_scenes([Path(name) for group in groups for name in group.split(",")])
    else:
        benchmark_rendered_scenes()
        benchmark_worst_cases()
        benchmark_color_count()
        benchmark_ball_count()


if __name__ == "__main__":
    main()
