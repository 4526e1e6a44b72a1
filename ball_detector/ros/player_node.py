"""The player node, which publishes images, a video, a bag or the rendered scene."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Iterator

from geometry_msgs.msg import PointStamped
from rclpy.duration import Duration
from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header

from ball_detector.io.files import expand_path
from ball_detector.io.image import ImageBuffer
from ball_detector.io.sources import open_source
from ball_detector.io.stream import DEFAULT_FRAME_RATE_HZ, Frame
from ball_detector.io.topics import COMPRESSED_IMAGE, IMAGE, get_camera_info_topic
from ball_detector.ros import conversions
from ball_detector.ros.base import BaseNode
from ball_detector.ros.flow_control import FlowController
from ball_detector.ros.main import INTERRUPT_EXIT_CODE
from ball_detector.ros.parameters import PlayerConfig
from ball_detector.ros.rosbag2 import read_bag
from ball_detector.simulation.render import BouncingScene

FRAME_ID = "camera_optical_frame"
QUEUE_DEPTH = 30
MAX_INTERVAL_S = 2.0  # a longer pause in the source is shortened to this
FINAL_ACK_TIMEOUT_S = 5  # for other subscribers to acknowledge the last frames
POLL_PERIOD_S = 0.05
WARNING_PERIOD_S = 30.0


class PlayerNode(BaseNode[PlayerConfig]):
    """Publishes `image`, and `camera_info` if the source has it, but no other topic of a bag."""

    def __init__(self) -> None:
        super().__init__("ball_player", PlayerConfig, is_read_only=True)
        config = self.config
        logging.basicConfig(format="warning: %(message)s")
        self._scene = None if config.source else BouncingScene(config.color)
        # An endless run simulates a camera, so detectors may come and go, and Ctrl-C is normal.
        self._is_endless = (self._scene or config.loop) and not config.frames
        self.interrupt_exit_code = 0 if self._is_endless else INTERRUPT_EXIT_CODE
        self._frames = itertools.islice(self._read_frames(), config.frames or None)
        first_frame = next(self._frames)
        self._next_frame: Frame | None = first_frame
        # The CameraInfo is latched and comes first, so that a detector has it for the first frame.
        self._info_publisher: Publisher | None = None
        self._publish_camera_info(first_frame, _create_header(self.get_clock().now().nanoseconds))
        is_compressed = hasattr(first_frame.message, "format")
        self._image_publisher = self.add_publisher(
            CompressedImage if is_compressed else Image, "image", QUEUE_DEPTH
        )
        self._truth_publisher = self._scene and self.add_publisher(
            PointStamped, "~/truth", QUEUE_DEPTH
        )
        msg_type = COMPRESSED_IMAGE if is_compressed else IMAGE
        self._flow = FlowController(self, self._image_publisher, msg_type, self._send_due_frames)
        self._start_time_s: float | None = None
        self._due_time_s: float | None = None  # of the next frame, once playback has started
        self._stamp_ns = 0
        self._timer = self.add_timer(POLL_PERIOD_S, self._on_timer)
        source = config.source or "the rendered scene"
        self.log_info(f"playing {source} on {self._image_publisher.topic_name}")

    def _read_frames(self) -> Iterator[Frame]:
        config = self.config
        if scene := self._scene:
            for index in itertools.count():
                stamp_ns = round(index * 1e9 / scene.FRAME_RATE_HZ)
                yield Frame(str(index), stamp_ns, ImageBuffer(scene.render_frame(index)))
        for pass_index in itertools.count():
            source = open_source(
                expand_path(config.source),
                config.topic,
                frame_rate=config.frame_rate or None,
                encoding=config.encoding,
                fallback_reader=read_bag,
            )
            if pass_index == 0:
                source.warn_if_rate_is_assumed("frame_rate:=HZ")
            yield from source.read_valid_frames()
            if not config.loop:
                return

    def _on_timer(self) -> None:
        if self._due_time_s is None and self._can_start():
            self._due_time_s = time.monotonic()
            self._stamp_ns = self.get_clock().now().nanoseconds
        self._send_due_frames()

    def _can_start(self) -> bool:
        if (self.config.detectors or not self._is_endless) and not self._flow.is_ready():
            return False
        if self._image_publisher.get_subscription_count() < self.config.subscribers:
            self.get_logger().warning(
                f"waiting for a subscriber on {self._image_publisher.topic_name}",
                throttle_duration_sec=WARNING_PERIOD_S,
            )
            return False
        self._start_time_s = self._start_time_s or time.monotonic() + self.config.delay
        return time.monotonic() >= self._start_time_s

    def _send_due_frames(self) -> None:
        while (
            self._due_time_s is not None and (frame := self._next_frame) and self._flow.can_send()
        ):
            # The timer keeps the node responsive, and the sleep gives the exact time.
            if (wait_s := self._due_time_s - time.monotonic()) > 2 * POLL_PERIOD_S:
                return
            time.sleep(max(0, wait_s))
            self._publish_frame(frame)
            self._next_frame = next(self._frames, None)
            source_interval_s = _get_interval_s(frame, self._next_frame or frame)
            interval_s = 1 / self.config.rate if self.config.rate else source_interval_s
            # Catching up after a late frame would be a burst, which a live detector would drop.
            self._due_time_s = max(self._due_time_s + interval_s, time.monotonic() - interval_s / 2)
            self._stamp_ns += round(source_interval_s * 1e9)
            if self._timer.is_ready():
                return
        if self._next_frame is None and self.exit_code is None and self._flow.is_complete():
            self._image_publisher.wait_for_all_acked(Duration(seconds=FINAL_ACK_TIMEOUT_S))
            message = f"played {self._flow.sent_count} frames"
            if self._flow.has_detectors:
                message += ", and each was acknowledged"
            self.log_info(message)
            self.exit_code = 0

    def _publish_frame(self, frame: Frame) -> None:
        # With flow control, the stamps follow the source, so that waiting does not alter
        # velocities.
        now_ns = self.get_clock().now().nanoseconds
        header = _create_header(self._stamp_ns if self._flow.has_detectors else now_ns)
        self._publish_camera_info(frame, header)
        if self._scene and self._truth_publisher:
            ball = self._scene.get_ball(int(frame.name))
            self._truth_publisher.publish(conversions.to_point_stamped(header, ball.x, ball.y))
        if frame.message is None:
            message = conversions.to_image(header, frame.bgr)
        else:
            message = conversions.copy_fields(frame.message, self._image_publisher.msg_type())
            if self.config.encoding and isinstance(message, Image):
                message.encoding = self.config.encoding
        self._image_publisher.publish(message)
        self._flow.count_sent_frame()

    def _publish_camera_info(self, frame: Frame, header: Header) -> None:
        if self._scene:
            info = conversions.to_camera_info(header, self._scene.camera)
        elif frame.camera_info is not None:
            info = conversions.copy_fields(frame.camera_info, CameraInfo())
        else:
            return
        if self._info_publisher is None:
            topic = get_camera_info_topic(self.resolve_topic_name("image"))
            qos = QoSProfile(depth=QUEUE_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
            self._info_publisher = self.add_publisher(CameraInfo, topic, qos)
        self._info_publisher.publish(info)


def _create_header(stamp_ns: int) -> Header:
    return Header(stamp=Time(nanoseconds=stamp_ns).to_msg(), frame_id=FRAME_ID)


def _get_interval_s(frame: Frame, next_frame: Frame) -> float:
    start_ns, end_ns = (
        endpoint.recorded_ns or endpoint.stamp_ns for endpoint in (frame, next_frame)
    )
    interval_s = (end_ns - start_ns) / 1e9
    return min(interval_s, MAX_INTERVAL_S) if interval_s > 0 else 1 / DEFAULT_FRAME_RATE_HZ


create_node = PlayerNode
