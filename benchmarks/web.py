"""The overhead of web clients on a 1080p detector, and a soak test of both nodes."""

from __future__ import annotations

import contextlib
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ball_detector.geometry import Circle
from ball_detector.io.topics import get_stamp_ns
from ball_detector.models.backups import save_model
from ball_detector.ros.transport import get_profile_environment
from ball_detector.runtime import prepare_process
from support import scenes
from support.web_client import WebClient, start_web_node

SAMPLE_COUNT = 12
SAMPLE_DURATION_S = 3
WARM_UP_S = 1.5  # for a change in the number of clients to take effect
CLIENT_TIMEOUT_S = 60
IMAGE_SIZE_PX = (1920, 1080)


class Sample(NamedTuple):
    """The measurements of one interval. A CPU fraction is relative to one core."""

    latencies_ms: list[float]
    detector_cpu_fraction: float
    web_cpu_fraction: float
    preview_rate_hz: float


def run_clients(url: str) -> None:
    """Run two clients and a stalled one. For each stdin line, print their minimum preview count."""
    with WebClient(url) as first, WebClient(url) as second, WebClient(url, is_stalled=True):
        for _ in sys.stdin:
            print(min(first.preview_count, second.preview_count), flush=True)


class WebBenchmark:
    """A 30 Hz camera in this process, with the detector, web node and clients in others."""

    def __init__(self, ros_harness: Any) -> None:
        from geometry_msgs.msg import PointStamped

        from support.ros_harness import CameraFeed

        self._harness = ros_harness
        self._latencies_ms: list[float] = []
        model_path = ros_harness.directory / "ros/ball_detector/ball.yaml"
        save_model(scenes.get_model("yellow"), model_path)
        self.detector = ros_harness.start_node("detector_node")
        self.web_node, self._url = start_web_node(ros_harness)
        ros_harness.node.create_subscription(
            PointStamped, "ball_detector/centroid", self._on_centroid, 99
        )
        balls = [Circle(900 + 4 * index, 540, 68) for index in range(4)]
        frames = [scenes.render_ball("yellow", ball, 5, IMAGE_SIZE_PX) for ball in balls]
        CameraFeed(ros_harness).play(frames, rate=30)
        ros_harness.wait_until(lambda: len(self._latencies_ms) > 60)

    @contextlib.contextmanager
    def connect_clients(self) -> Iterator[Callable[[], int]]:
        """Start `run_clients` in a child process, and yield a function that counts its previews."""
        command = [sys.executable, "-m", "benchmarks.web", self._url]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

        def count_previews() -> int:
            print(file=process.stdin, flush=True)
            readable, _, _ = select.select([process.stdout], [], [], CLIENT_TIMEOUT_S)
            if not readable:
                raise TimeoutError(f"the client process did not respond in {CLIENT_TIMEOUT_S} s")
            return int(process.stdout.readline())

        try:
            self._harness.wait_until(lambda: count_previews() > 5)
            yield count_previews
            process.communicate(timeout=CLIENT_TIMEOUT_S)  # it exits when its stdin closes
        finally:
            process.kill()

    def measure_sample(
        self, duration_s: float, count_previews: Callable[[], int] = lambda: 0
    ) -> Sample:
        """Measure for `duration_s`, after `WARM_UP_S`."""

        def read_counters() -> tuple[float, float, int]:
            detector_cpu_s = self.detector.get_cpu_seconds()
            return detector_cpu_s, self.web_node.get_cpu_seconds(), count_previews()

        self._harness.spin_for(WARM_UP_S)
        start_counters = read_counters()
        start_s = time.monotonic()
        self._latencies_ms.clear()
        self._harness.spin_for(duration_s)
        end_counters = read_counters()
        elapsed_s = time.monotonic() - start_s
        rates = [(end - start) / elapsed_s for start, end in zip(start_counters, end_counters)]
        return Sample(self._latencies_ms.copy(), *rates)

    def _on_centroid(self, centroid: Any) -> None:
        now_ns = self._harness.node.get_clock().now().nanoseconds
        self._latencies_ms.append((now_ns - get_stamp_ns(centroid.header)) / 1e6)


def print_comparison(benchmark: WebBenchmark) -> None:
    """Print the metrics with zero and with three clients, which are measured alternately."""
    samples_by_client_count: dict[int, list[Sample]] = {0: [], 3: []}
    for _ in range(SAMPLE_COUNT):
        samples_by_client_count[0].append(benchmark.measure_sample(SAMPLE_DURATION_S))
        with benchmark.connect_clients() as count_previews:
            sample = benchmark.measure_sample(SAMPLE_DURATION_S, count_previews)
            samples_by_client_count[3].append(sample)
    print(
        "| Clients | Median latency, ms | 95th percentile, ms | Detector CPU | Web node CPU "
        "| Preview rate, Hz |"
    )
    print("|---|---|---|---|---|---|")
    for client_count, samples in samples_by_client_count.items():
        latencies_ms = [latency_ms for sample in samples for latency_ms in sample.latencies_ms]
        detector_cpu = statistics.mean(sample.detector_cpu_fraction for sample in samples)
        web_cpu = statistics.mean(sample.web_cpu_fraction for sample in samples)
        preview_rate_hz = statistics.mean(sample.preview_rate_hz for sample in samples)
        print(
            f"| {client_count} | {statistics.median(latencies_ms):.2f} "
            f"| {statistics.quantiles(latencies_ms, n=20)[-1]:.2f} "
            f"| {detector_cpu:.1%} | {web_cpu:.1%} | {preview_rate_hz:.1f} |"
        )


def run_soak_test(benchmark: WebBenchmark, duration_minutes: int) -> None:
    """Print the resident memory of both nodes each minute."""
    print("| Minute | Detector, MB | Web node, MB | Preview rate, Hz |\n|---|---|---|---|")
    with benchmark.connect_clients() as count_previews:
        for minute in range(duration_minutes + 1):
            sample = benchmark.measure_sample(60 - WARM_UP_S if minute else 1, count_previews)
            print(
                f"| {minute} | {benchmark.detector.get_resident_megabytes():.1f} "
                f"| {benchmark.web_node.get_resident_megabytes():.1f} "
                f"| {sample.preview_rate_hz:.1f} |",
                flush=True,
            )


def main() -> None:
    """Run the comparison, the soak test (argument: minutes) or the clients (argument: URL)."""
    argument = sys.argv[1] if len(sys.argv) > 1 else ""
    if argument.startswith("http"):
        run_clients(argument)
        return
    os.environ.update(get_profile_environment())
    prepare_process()
    from support.ros_harness import RosHarness

    with tempfile.TemporaryDirectory() as directory, RosHarness(Path(directory)) as ros_harness:
        benchmark = WebBenchmark(ros_harness)
        if argument:
            run_soak_test(benchmark, int(argument))
        else:
            print_comparison(benchmark)


if __name__ == "__main__":
    main()
