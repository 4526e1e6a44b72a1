"""Publish a detector's state on /diagnostics, and log its warnings."""

from __future__ import annotations

from collections import defaultdict

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.logging import get_logger

from ball_detector.detection.detector import format_budget_warning
from ball_detector.live_detector import LiveDetector
from ball_detector.pipeline import FrameResult
from ball_detector.ros.base import BaseNode
from ball_detector.ros.frame_statistics import FrameCounter, FrameStatistics
from ball_detector.ros.ground_publisher import GroundPublisher
from ball_detector.ros.subscribers import ImageSubscriber

OUTPUT_RATE_KEY = "output rate (Hz)"
MIN_OUTPUT_FRACTION = 0.8  # of the input rate; a lower output rate gives a warning
WARNING_PERIOD_S = 60.0
NO_FRAMES_WARNING_PERIOD_S = 15.0


class DiagnosticsPublisher:
    """Counts a detector's frames, and reports them with its state."""

    def __init__(
        self, node: BaseNode, live: LiveDetector, images: ImageSubscriber, ground: GroundPublisher
    ) -> None:
        self._node = node
        self._live = live
        self._images = images
        self._ground = ground
        self._publisher = node.add_publisher(DiagnosticArray, "/diagnostics", 10)
        self._counter = FrameCounter()
        self._over_budget_count = 0
        self._has_zero_stamp = False
        # rclpy throttles by logger object and call site, so each type of warning has its own.
        self._loggers: dict = defaultdict(lambda: get_logger(node.get_logger().name))

    def add_frame(self, result: FrameResult, stamp_ns: int, published_ns: int) -> None:
        """Count a frame, given its stamp and the time at which its results were published."""
        self._over_budget_count += result.detection.is_cut_short
        self._has_zero_stamp |= not stamp_ns
        self._counter.add_frame(stamp_ns, published_ns, self._images.idle_time_s)

    def pause(self) -> None:
        """Do not count the time until the next frame as lost frames."""
        self._counter.pause()

    def publish(self) -> None:
        """Publish the state, and the statistics since the previous call."""
        statistics = self._counter.collect_statistics(self._images.skipped_count)
        pipeline = self._live.pipeline
        values = {
            "topic": self._images.format_subscription(),
            "input rate (Hz)": f"{statistics.input_rate_hz:.1f}",
            OUTPUT_RATE_KEY: f"{statistics.output_rate_hz:.1f}",
            "frames lost": self._counter.lost_count,
            "frames skipped": self._images.skipped_count,
            "processing time (ms)": _format_duration(statistics.processing_ms),
            "result age (ms)": _format_duration(statistics.age_ms),
            "model": ", ".join(map(str, self._live.active.models)),
            "pose": self._format_pose_state(),
            "ground": self._ground.format_state(),
        }
        for model in pipeline.detector.models:
            drift = pipeline.drift_monitor.drift(model.name)
            values[f"light drift ({model.name})"] = drift or "not measured yet"
        status = DiagnosticStatus(name=self._node.full_name[1:], hardware_id=self._images.topic)
        status.level, status.message = self._summarize(statistics)
        status.values = [KeyValue(key=key, value=str(value)) for key, value in values.items()]
        message = DiagnosticArray(status=[status])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)
        self._over_budget_count = 0
        if self._has_zero_stamp:
            self._node.get_logger().warning(
                "the camera's stamps are zero, so there is no velocity", once=True
            )

    def _format_pose_state(self) -> str:
        if not (result := self._live.pipeline.latest_result):
            return "no frames yet"
        if not self._live.config.ball_diameter:
            return "none: set `ball_diameter`, in metres"
        return f"none: {result.position_error}" if result.position_error else "on"

    def _summarize(self, statistics: FrameStatistics) -> tuple[bytes, str]:
        """Return the level and the message of the most severe condition."""
        config, images, result = self._live.config, self._images, self._live.pipeline.latest_result
        if not config.enabled:
            return DiagnosticStatus.OK, "paused; set `enabled` to true to resume"
        if 0 < config.silence_warning < images.idle_time_s:
            message = images.explain_missing_frames()
            self._node.get_logger().warning(
                message, throttle_duration_sec=NO_FRAMES_WARNING_PERIOD_S
            )
            return DiagnosticStatus.STALE, message
        if images.error:
            return DiagnosticStatus.ERROR, f"frames are being skipped: {images.error}"
        if result is None:
            return DiagnosticStatus.WARN, f"waiting for frames on {images.topic}"
        warnings = self._collect_warnings(result, statistics)
        for key, message in warnings.items():
            self._loggers[key].warning(message, throttle_duration_sec=WARNING_PERIOD_S)
        level = DiagnosticStatus.WARN if warnings else DiagnosticStatus.OK
        return level, "; ".join([result.format_summary(), *warnings.values()])

    def _collect_warnings(self, result: FrameResult, statistics: FrameStatistics) -> dict[str, str]:
        live, pipeline = self._live, self._live.pipeline
        warnings = {
            "grey": pipeline.get_grey_image_warning(),
            "camera": result.camera_warning,
            "model": "; ".join(filter(None, [live.reload_error, *live.active.warnings])),
            **self._ground.collect_warnings(),
        }
        for model in pipeline.detector.models:
            if (drift := pipeline.drift_monitor.drift(model.name)) and drift.is_large:
                warnings["drift"] = f"the light has drifted: {model.name} is {drift}; recalibrate"
        if count := self._over_budget_count:
            warnings["budget"] = format_budget_warning(count, "max_regions", "min_radius")
        if result.position_error:
            warnings["pose"] = f"no pose: {result.position_error}"
        if statistics.output_rate_hz < MIN_OUTPUT_FRACTION * statistics.input_rate_hz:
            warnings["loss"] = (
                f"the output rate is {statistics.output_rate_hz:.0f} Hz but the input rate is "
                f"{statistics.input_rate_hz:.0f} Hz; see docs/troubleshooting.md"
            )
        return {key: message for key, message in warnings.items() if message}


def _format_duration(milliseconds: float | None) -> str:
    return "unknown" if milliseconds is None else f"{milliseconds:.2f}"
