"""The time until a detector of eight colors loads a calibration, and the gap in its output."""

from __future__ import annotations

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from geometry_msgs.msg import PointStamped

from ball_detector import save_model
from ball_detector.simulation.render import COLORS
from support import scenes
from support.ros_harness import RosHarness

RUN_COUNT = 5
NAMESPACE_ARGS = ("-r", "__ns:=/front")


def main() -> None:
    """Recalibrate one color `RUN_COUNT` times with the default settings, and print a table."""
    with tempfile.TemporaryDirectory() as directory, RosHarness(Path(directory)) as ros_harness:
        for index, color in enumerate([*COLORS, "red", "green"]):
            model = replace(scenes.get_model(color), name=f"c{index}")
            save_model(model, ros_harness.directory / f"ros/ball_detector/c{index}.yaml")
        arrival_times_s: list[float] = []
        detector = ros_harness.start_node("detector_node", *NAMESPACE_ARGS)
        # The camera is a separate process, so that only the detector can cause a gap.
        ros_harness.start_node("player_node", *NAMESPACE_ARGS)
        ros_harness.node.create_subscription(
            PointStamped,
            "/front/ball_detector/centroid",
            lambda _: arrival_times_s.append(time.monotonic()),
            50,
        )
        ros_harness.wait_until(lambda: len(arrival_times_s) > 30)

        def count_reloads() -> int:
            return detector.output.count("using the model 'c0'") - 1

        print("| Run | Time until reload, s | Maximum gap between centroids, s |\n|---|---|---|")
        for run_number in range(1, RUN_COUNT + 1):
            arrival_times_s.clear()
            start_s = time.monotonic()
            node = ros_harness.start_node("calibration_node", *NAMESPACE_ARGS, name="c0")
            ros_harness.wait_until(lambda expected=run_number: count_reloads() >= expected)
            reload_time_s = time.monotonic() - start_s
            if ros_harness.wait_for_exit(node) != 0:
                raise SystemExit(node.output)
            max_gap_s = np.diff(arrival_times_s).max()
            print(f"| {run_number} | {reload_time_s:.1f} | {max_gap_s:.2f} |")


if __name__ == "__main__":
    main()
