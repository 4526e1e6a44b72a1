"""The detector node's CPU time and latency, relative to an HSV node and an echo node."""

from __future__ import annotations

import importlib.util
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from ball_detector.geometry import Circle
from ball_detector.io.topics import get_stamp_ns
from ball_detector.models.backups import save_model
from ball_detector.ros.transport import PROFILE_VARIABLES, get_profile_environment
from support import encode, scenes

BATCH_COUNT = 12
FRAMES_PER_BATCH = 10
FRAME_RATE_HZ = 30
DRAIN_TIME_S = 0.5  # for the last results of a batch to arrive
MEASUREMENT_TIMEOUT_S = 300
# The detector node's own malloc settings, so that the echo node has no page faults either.
MALLOC_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
IMAGE_SIZES_PX = {"VGA": (640, 480), "1080p": (1920, 1080)}


class NodeMetrics(NamedTuple):
    """The measurements of one node in one case."""

    cpu_ms: float  # per result
    latency_ms: float  # median
    processed_fraction: float  # of the published frames


def _render_frames(size: tuple[int, int], encoding: str) -> list[Any]:
    width, height = size
    frames = []
    for index in range(4):
        ball = Circle(width / 2 + 4 * index, height / 2, height / 16)
        frames.append(scenes.render_ball("yellow", ball, 5 * index, size))
    if encoding == "jpeg":
        return [encode.to_compressed_fields(frame) for frame in frames]
    return [encode.to_raw_fields(frame, encoding) for frame in frames]


class NodeUnderTest:
    """A `detector`, `hsv` or `echo` node in a namespace of that name, and its measurements."""

    def __init__(self, ros_harness: Any, node_type: str, encoding: str) -> None:
        from geometry_msgs.msg import PointStamped
        from sensor_msgs.msg import CompressedImage, Image

        from support.ros_harness import ROOT

        self._harness = ros_harness
        self._namespace = f"/{node_type}"
        self._clock = ros_harness.node.get_clock()
        if encoding == "jpeg":
            msg_type = CompressedImage
            topic = f"{self._namespace}/image/compressed"
        else:
            msg_type = Image
            topic = f"{self._namespace}/image"
        if node_type == "detector":
            remappings = ("-r", f"image:={topic}", "-r", f"__ns:={self._namespace}")
            self._process = ros_harness.start_node(
                "detector_node", *remappings, model=ros_harness.directory / "model.yaml"
            )
        else:
            command = (sys.executable, "-m", "benchmarks.baseline_node", node_type, topic)
            environment = MALLOC_ENVIRONMENT if node_type == "echo" else {}
            self._process = ros_harness.start_process(*command, environment=environment, cwd=ROOT)
        self._image_publisher = ros_harness.node.create_publisher(msg_type, topic, 10)
        ros_harness.node.create_subscription(
            PointStamped, f"{self._namespace}/ball_detector/centroid", self._on_centroid, 99
        )
        self.reset_metrics()
        ros_harness.wait_until(self._image_publisher.get_subscription_count)

    def reset_metrics(self) -> None:
        """Discard the measurements so far."""
        self._latencies_ms: list[float] = []
        self._cpu_time_s = 0.0
        self._published_count = 0

    def subscribe_to_mask(self) -> None:
        """Subscribe to the mask, so that the node computes and publishes it."""
        from sensor_msgs.msg import Image

        topic = f"{self._namespace}/ball_detector/mask"
        self._harness.node.create_subscription(Image, topic, lambda _: None, 10, raw=True)

    def publish_batch(self, images: list[Any]) -> None:
        """Publish `FRAMES_PER_BATCH` of `images` at `FRAME_RATE_HZ`."""
        start_cpu_s = self._process.get_cpu_seconds()
        start_s = time.monotonic()
        for index in range(FRAMES_PER_BATCH):
            image = images[index % len(images)]
            image.header.stamp = self._clock.now().to_msg()
            self._image_publisher.publish(image)
            self._harness.spin_for(start_s + (index + 1) / FRAME_RATE_HZ - time.monotonic())
        self._cpu_time_s += self._process.get_cpu_seconds() - start_cpu_s
        self._published_count += FRAMES_PER_BATCH

    def compute_metrics(self) -> NodeMetrics:
        """Return the metrics since `reset_metrics`."""
        result_count = len(self._latencies_ms)
        return NodeMetrics(
            cpu_ms=1e3 * self._cpu_time_s / max(1, result_count),
            latency_ms=statistics.median(self._latencies_ms) if result_count else math.nan,
            processed_fraction=result_count / self._published_count,
        )

    def _on_centroid(self, centroid: Any) -> None:
        latency_ns = self._clock.now().nanoseconds - get_stamp_ns(centroid.header)
        self._latencies_ms.append(latency_ns / 1e6)


def measure_nodes(baseline: str, encoding: str, directory: Path) -> dict[str, list[NodeMetrics]]:
    """Publish to the detector and to `baseline` alternately. Return their metrics by case."""
    from support.ros_harness import RosHarness, create_image_message

    metrics_by_case = {}
    with RosHarness(directory) as ros_harness:
        nodes = [NodeUnderTest(ros_harness, name, encoding) for name in ("detector", baseline)]
        for has_mask, size_name in itertools.product((False, True), IMAGE_SIZES_PX):
            frames = _render_frames(IMAGE_SIZES_PX[size_name], encoding)
            images = [create_image_message(frame) for frame in frames]
            for node in nodes:
                if has_mask and size_name == "VGA":  # the first case with a mask
                    node.subscribe_to_mask()
                node.publish_batch(images)  # warm-up
                ros_harness.spin_for(DRAIN_TIME_S)
                node.reset_metrics()
            for node in nodes * BATCH_COUNT:
                node.publish_batch(images)
            ros_harness.spin_for(DRAIN_TIME_S)
            case = f"{size_name} | {encoding} | {'yes' if has_mask else 'no'}"
            metrics_by_case[case] = [node.compute_metrics() for node in nodes]
    return metrics_by_case


def measure_in_subprocess(
    baseline: str, encoding: str, directory: str, **variables: str
) -> dict[str, list[NodeMetrics]]:
    """Run `measure_nodes` in a new process, since DDS reads its profile only at start-up."""
    # The baseline gets its libraries' default thread counts, as it would on a robot.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in PROFILE_VARIABLES and "NUM_THREADS" not in name
    }
    command = [sys.executable, "-m", "benchmarks.node", baseline, encoding, directory]
    output = subprocess.check_output(
        command, env=environment | variables, timeout=MEASUREMENT_TIMEOUT_S
    )
    return {
        case: [NodeMetrics(*values) for values in node_values]
        for case, node_values in json.loads(output.splitlines()[-1]).items()
    }


def print_metrics_as_json(baseline: str, encoding: str, directory: str) -> None:
    """Run the child process of `measure_in_subprocess`."""
    from ball_detector.runtime import prepare_process

    original_environment = dict(os.environ)
    prepare_process()  # the publisher's page faults would hide the differences between the nodes
    os.environ.clear()
    os.environ.update(original_environment)
    print(json.dumps(measure_nodes(baseline, encoding, Path(directory))))


def print_table() -> None:
    """Print a row for each image size, encoding and mask setting."""
    print(
        "| Size | Encoding | Mask | CPU, ms | Ratio to HSV node "
        "| Latency, ms | Ratio to HSV node | Ratio to echo node | Frames processed |"
    )
    print("|---|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        save_model(scenes.get_model("yellow"), Path(directory, "model.yaml"))
        for encoding in ("bgr8", "yuyv", "jpeg"):
            default_metrics = measure_in_subprocess("hsv", encoding, directory)
            profile_metrics = measure_in_subprocess(
                "echo", encoding, directory, **get_profile_environment()
            )
            for case in sorted(default_metrics, key=lambda case: case.startswith("1080p")):
                detector, hsv = default_metrics[case]
                detector_with_profile, echo = profile_metrics[case]
                latency_ms = detector_with_profile.latency_ms
                print(
                    f"| {case} | {detector.cpu_ms:.1f} | {detector.cpu_ms / hsv.cpu_ms:.2f} "
                    f"| {latency_ms:.1f} | {latency_ms / hsv.latency_ms:.2f} "
                    f"| {latency_ms / echo.latency_ms:.2f} | {detector.processed_fraction:.0%} |",
                    flush=True,
                )


def main() -> None:
    """Print the table, or with arguments, run one measurement."""
    if len(sys.argv) > 1:
        print_metrics_as_json(*sys.argv[1:4])
    elif importlib.util.find_spec("rclpy"):
        print_table()
    else:
        print("The node benchmark needs rclpy, so it was not run.")


if __name__ == "__main__":
    main()
