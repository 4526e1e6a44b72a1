"""Measure the cost of ground positions, and their error against tape-measured distances.

The optional argument is the directory of the scene `cargo_red_distance`, and selects the latter.
"""

from __future__ import annotations

import csv
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from geometry_msgs.msg import PointStamped
from scipy.optimize import least_squares

from ball_detector import Ball, Detector, locate, save_model
from ball_detector.arrays import Array
from ball_detector.io.image import ImageBuffer
from ball_detector.io.sources import read_image
from ball_detector.localization.ground_plane import CameraPose, project_to_ground
from ball_detector.localization.sphere_position import Position
from ball_detector.tracking.ground_tracker import GroundTracker
from support import ground_scenes, scenes
from support.ros_harness import CameraFeed, RosHarness

CARGO_DIAMETER_M = 0.241
CAMERA_POSE_TAG = "HighCam_R"  # in the names of the files that share one camera height and pitch
CPU_SAMPLE_DURATION_S = 10


class RangeSample(NamedTuple):
    """The largest detection in an image, and its tape-measured distance."""

    file: str
    split: str
    distance_m: float
    ball: Ball


def benchmark_ground_tracker() -> None:
    """Print the pipeline's time for a frame of 20 balls, and the time that `GroundTracker` adds."""
    pose = ground_scenes.create_pose((0, 0, 0.4), 20)
    centers = ground_scenes.generate_ball_centers(pose)
    images = [
        ImageBuffer(ground_scenes.render_balls(centers, pose, seed=seed)) for seed in range(4)
    ]
    pipeline = ground_scenes.create_pipeline()
    ground_tracker = GroundTracker()
    pipeline_times_s = []
    ground_times_s = []
    for index in range(500):
        start_s = time.perf_counter()
        result = pipeline.process_image(images[index % len(images)], index / 30)
        pipeline_end_s = time.perf_counter()
        ground_tracker.update(result.tracks, pose, ground_scenes.DIAMETER_M)
        ground_times_s.append(time.perf_counter() - pipeline_end_s)
        pipeline_times_s.append(pipeline_end_s - start_s)
    print(
        f"20 balls: {1e3 * statistics.median(pipeline_times_s):.2f} ms to detect, track and "
        f"locate, and {1e3 * statistics.median(ground_times_s):.2f} ms more for ground positions"
    )


def benchmark_paused_node() -> None:
    """Print the node's CPU load with one ball at VGA and 30 Hz, enabled and paused."""
    loads = {}
    with tempfile.TemporaryDirectory() as directory, RosHarness(Path(directory)) as ros_harness:
        model_path = ros_harness.directory / "red.yaml"
        save_model(scenes.get_model("red"), model_path)
        node = ros_harness.start_node("detector_node", model=model_path)
        centroids = ros_harness.collect_messages(PointStamped, "ball_detector/centroid")
        CameraFeed(ros_harness).play([scenes.render_calibration_frames("red")[0].bgr], rate=30)
        ros_harness.wait_until(lambda: centroids)
        for is_enabled in (True, False):
            ros_harness.set_parameters(enabled=is_enabled)
            ros_harness.spin_for(1)
            start_s = node.get_cpu_seconds()
            ros_harness.spin_for(CPU_SAMPLE_DURATION_S)
            loads[is_enabled] = (node.get_cpu_seconds() - start_s) / CPU_SAMPLE_DURATION_S
    print(f"node: {loads[True]:.1%} of a core, and paused {loads[False] / loads[True]:.3f} of that")


def _load_range_samples(directory: Path) -> list[RangeSample]:
    """Return a sample for each row of `directory`/labels.csv that has a `distance_m`."""
    detector = Detector(scenes.calibrate_labeled(scenes.read_scene(directory, "calibrate")))
    samples = []
    for row in csv.DictReader((directory / "labels.csv").read_text().splitlines()):
        if row["distance_m"]:
            balls = detector.detect(read_image(directory / row["file"])).balls
            largest = max(balls, key=lambda ball: ball.radius)
            samples.append(
                RangeSample(row["file"], row["split"], float(row["distance_m"]), largest)
            )
    return samples


def _locate_cargo(ball: Ball, focal_px: float) -> Position:
    return locate(ball, scenes.create_pinhole_camera(focal_px, 1280, 720), CARGO_DIAMETER_M)


def _compute_residuals(parameters: Array, samples: list[RangeSample]) -> list[float]:
    """Return each sample's errors in forward distance and in height, in metres."""
    focal_px, height_m, pitch_deg, tape_offset_m = parameters
    pose = CameraPose.from_height_and_pitch(height_m, pitch_deg)
    residuals = []
    for sample in samples:
        x, _, z = pose.rotation @ _locate_cargo(sample.ball, focal_px).xyz + pose.origin
        residuals += [x - tape_offset_m - sample.distance_m, z - CARGO_DIAMETER_M / 2]
    return residuals


def benchmark_range_errors(directory: Path) -> None:
    """Fit the camera to the calibration frames, and print each test frame's range errors."""
    samples = _load_range_samples(directory)
    calibration_samples = [
        sample
        for sample in samples
        if sample.split == "calibrate" and CAMERA_POSE_TAG in sample.file
    ]
    solution = least_squares(
        _compute_residuals, [1000, 0.3, 10, 0], x_scale="jac", args=(calibration_samples,)
    )
    focal_px, height_m, pitch_deg, tape_offset_m = solution.x
    print(
        f"focal length {focal_px:.0f} px, height {height_m:.3f} m, pitch {pitch_deg:.1f}°, "
        f"tape offset {tape_offset_m:.3f} m"
    )
    print("| Frame | Measured, m | Error, ground plane | Error, apparent size |\n|---|---|---|---|")
    pose = CameraPose.from_height_and_pitch(height_m, pitch_deg)
    for sample in samples:
        if sample.split != "test":
            continue
        position = _locate_cargo(sample.ball, focal_px)
        projection = project_to_ground([position], pose, CARGO_DIAMETER_M)
        cells = [Path(sample.file).stem, f"{sample.distance_m:.2f}"]
        for x, y, _ in (projection.xyz[0], projection.xyz_from_size[0]):
            distance_m = np.hypot(x, y) - tape_offset_m
            cells.append(f"{distance_m / sample.distance_m - 1:+.1%}")
        print(f"| {' | '.join(cells)} |")


def main() -> None:
    """Print the range errors if a directory is given, and otherwise the costs."""
    if len(sys.argv) > 1:
        benchmark_range_errors(Path(sys.argv[1]))
    else:
        benchmark_ground_tracker()
        benchmark_paused_node()


if __name__ == "__main__":
    main()
