"""The demo node, which starts a player and a detector, and evaluates the centroids."""

from __future__ import annotations

import subprocess
import sys
import time
from typing import Any

from geometry_msgs.msg import Point, PointStamped
from sensor_msgs.msg import Image

from ball_detector.errors import BallDetectorError
from ball_detector.io.encodings import decode_message
from ball_detector.io.files import expand_path
from ball_detector.io.topics import get_stamp_ns
from ball_detector.io.writers import OverwritePolicy
from ball_detector.models.installed import DEFAULT_MODEL_FILE, get_config_path
from ball_detector.ros.base import BaseNode
from ball_detector.ros.main import INTERRUPT_EXIT_CODE, format_parameter_arguments
from ball_detector.ros.parameters import DemoConfig
from ball_detector.simulation.demo import DEMO_FRAME_COUNT, DemoEvaluator

TIMEOUT_S = 60.0
CHILD_EXIT_TIMEOUT_S = 5.0


class DemoNode(BaseNode[DemoConfig]):
    """Evaluates a run of frames, writes an annotated image, and exits."""

    interrupt_exit_code = INTERRUPT_EXIT_CODE

    def __init__(self) -> None:
        super().__init__("ball_demo", DemoConfig, is_read_only=True)
        policy = OverwritePolicy(overwrite=self.config.overwrite, option="overwrite:=true")
        self._evaluator = DemoEvaluator(expand_path(self.config.picture), policy)
        self._deadline_s = time.monotonic() + TIMEOUT_S
        self._true_centers = self._collect_points("ball_player/truth")
        self._centroids = self._collect_points("ball_detector/centroid")
        self.add_subscription(Image, "ball_detector/annotated", self._on_image, 1)
        self.add_timer(0.2, self._evaluate_frames)
        model_path = get_config_path(DEFAULT_MODEL_FILE)
        self._children = [
            self._start_node("detector_node", model=model_path, ball_diameter=0.067),
            self._start_node("player_node", detectors=1),
        ]

    def destroy_node(self) -> None:
        """Terminate the other two nodes as well."""
        for child in self._children:
            child.terminate()
        for child in self._children:
            try:
                child.wait(CHILD_EXIT_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                child.kill()
        super().destroy_node()

    def _start_node(self, executable: str, **parameters: Any) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", "ball_detector.ros", executable, "--ros-args"]
        options = ["--log-level", "error", "-r", f"__ns:={self.get_namespace()}"]
        return subprocess.Popen([*command, *options, *format_parameter_arguments(**parameters)])

    def _collect_points(self, topic: str) -> dict[int, Point]:
        """Return a dict to which the points of `topic` are added, by their stamps."""
        points: dict[int, Point] = {}

        def on_point(message: PointStamped) -> None:
            points[get_stamp_ns(message.header)] = message.point

        self.add_subscription(PointStamped, topic, on_point, DEMO_FRAME_COUNT)
        return points

    def _on_image(self, message: Image) -> None:
        self._evaluator.add_image(decode_message(message).to_bgr())

    def _evaluate_frames(self) -> None:
        if any(child.poll() is not None for child in self._children):
            raise BallDetectorError("one of the demo's nodes failed; its log is above")
        # Before the first centroid, the nodes were still discovering each other.
        first_ns, last_ns = min(self._centroids, default=0), max(self._centroids, default=0)
        stamps = sorted(stamp for stamp in self._true_centers if first_ns <= stamp <= last_ns)
        evaluator = self._evaluator
        for stamp in stamps[: DEMO_FRAME_COUNT - evaluator.frame_count]:
            evaluator.add_frame(self._centroids.get(stamp), self._true_centers.pop(stamp))
        is_complete = evaluator.frame_count == DEMO_FRAME_COUNT and evaluator.image_count
        if is_complete or time.monotonic() > self._deadline_s:
            evaluator.finish()
            self.exit_code = 0


create_node = DemoNode
