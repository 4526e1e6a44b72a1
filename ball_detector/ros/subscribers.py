"""Subscribe to a camera's images and CameraInfo, with the type and QoS of their publishers."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header

from ball_detector.errors import FrameError
from ball_detector.io.encodings import Decoder
from ball_detector.io.image import ImageBuffer
from ball_detector.io.topics import (
    COMPRESSED_IMAGE,
    IMAGE,
    IMAGE_TYPES,
    get_camera_info_topic,
    is_decodable,
)
from ball_detector.localization.camera_registry import MAX_CAMERAS, CameraRegistry
from ball_detector.ros.base import BaseNode

STALE_PUBLISHER_TIMEOUT_S = 2.0  # a camera that crashed stays in the graph for longer than this
WARNING_PERIOD_S = 5.0
_OUTPUT_SUFFIXES = ("/mask", "/annotated", "/likelihood", "/segmentation", "/preview")


def list_camera_topics(node: BaseNode) -> list[str]:
    """Return the image topics that have a publisher, except this package's outputs."""
    return sorted(
        topic
        for topic, msg_types in node.get_topic_names_and_types()
        if is_decodable(topic, msg_types)
        and not topic.endswith(_OUTPUT_SUFFIXES)
        and node.count_publishers(topic)
    )


class ImageOptions(NamedTuple):
    """The values of the node parameters with the same names."""

    reliability: str = "auto"
    encoding: str = ""
    queue_depth: int = 1


class ImageSubscriber:
    """Passes each decoded frame to a callback, and diagnoses why none arrives."""

    def __init__(
        self,
        node: BaseNode,
        topic: str,
        on_frame: Callable[[Header, ImageBuffer], None],
        options: ImageOptions,
        *,
        logs_errors: bool = True,
    ) -> None:
        self.topic: str = node.resolve_topic_name(topic)
        self.error: FrameError | None = None  # of the latest frame
        self.received_count = 0
        self.skipped_count = 0
        self.has_publisher = False
        self._node = node
        self._unresolved_topic = topic
        self._on_frame = on_frame
        self._options = options
        self._logs_errors = logs_errors
        self._decoder = Decoder()
        self._last_arrival_s = time.monotonic()
        self._msg_type = COMPRESSED_IMAGE if self.topic.endswith("/compressed") else IMAGE
        self._are_publishers_reliable = True
        self._subscription: Subscription | None = None
        self._subscription_key: tuple[str, bool, int] | None = None
        self.match_publisher()

    @property
    def idle_time_s(self) -> float:
        """The time since the latest frame arrived, or since subscribing."""
        return time.monotonic() - self._last_arrival_s

    def set_options(self, options: ImageOptions) -> None:
        """Change the encoding now, and the QoS at the next `match_publisher`."""
        self._options = options

    def match_publisher(self) -> None:
        """Subscribe again if the publishers or the options have changed. Call this periodically.

        Best effort loses most large frames, and reliable gets none from a best-effort publisher.
        """
        self._inspect_publishers()
        reliability, _, depth = self._options
        is_reliable = reliability == "reliable" or (
            reliability == "auto" and self._are_publishers_reliable
        )
        key = (self._msg_type, is_reliable, depth)
        if key == self._subscription_key:
            return
        if self._subscription_key is None:  # the time without a subscription is not idle time
            self._last_arrival_s = time.monotonic()
        self.unsubscribe()
        self._subscription_key = key
        policy = ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT
        self._subscription = self._node.add_subscription(
            Image if self._msg_type == IMAGE else CompressedImage,
            self._unresolved_topic,
            self._on_message,
            QoSProfile(depth=depth, reliability=policy),
        )

    def unsubscribe(self) -> None:
        """Stop receiving, until `match_publisher` is called."""
        self._subscription_key = None
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None

    def format_subscription(self) -> str:
        """Return the topic, with the subscription's type and reliability."""
        if self._subscription is None:
            return f"{self.topic} (not subscribed)"
        is_reliable = self._subscription.qos_profile.reliability == ReliabilityPolicy.RELIABLE
        reliability = "reliable" if is_reliable else "best effort"
        return f"{self.topic} ({self._msg_type.rpartition('/')[2]}, {reliability})"

    def explain_missing_frames(self) -> str:
        """Return why no frame arrives, with a hint."""
        topics = list_camera_topics(self._node)
        if self.topic in topics:
            if not self._are_publishers_reliable and self._options.reliability == "reliable":
                return f"no frames on {self.topic}, which is best effort; set `reliability` to auto"
            return (
                f"no frames on {self.format_subscription()}, although it has a publisher; check "
                "the camera"
            )
        if not topics:
            return (
                f"no frames on {self.topic}, and no image topic exists; "
                "start the camera, and check ROS_DOMAIN_ID"
            )
        return f"no frames on {self.topic}; remap `image` to one of: {', '.join(topics)}"

    def _inspect_publishers(self) -> None:
        publishers = [
            info
            for info in self._node.get_publishers_info_by_topic(self._unresolved_topic)
            if info.topic_type in IMAGE_TYPES
        ]
        self.has_publisher = bool(publishers)
        if not publishers:
            return
        msg_types = {info.topic_type for info in publishers}
        other_types = msg_types - {self._msg_type}
        is_stale = self._msg_type not in msg_types or self.idle_time_s > STALE_PUBLISHER_TIMEOUT_S
        if other_types and is_stale:
            self._msg_type = other_types.pop()
            self._last_arrival_s = time.monotonic()
        self._are_publishers_reliable = all(
            info.qos_profile.reliability != ReliabilityPolicy.BEST_EFFORT for info in publishers
        )

    def _on_message(self, message: Image | CompressedImage) -> None:
        self._last_arrival_s = time.monotonic()
        self.received_count += 1
        try:
            image = self._decoder.decode(message, self._options.encoding)
        except FrameError as error:
            self.error = error
            self.skipped_count += 1
            if self._logs_errors:
                self._node.get_logger().warning(
                    f"skipped a frame on {self.topic}: {error}",
                    throttle_duration_sec=WARNING_PERIOD_S,
                )
            return
        self.error = None
        self._on_frame(message.header, image)


class CameraInfoSubscriber:
    """Fills `cameras` from the `camera_info` topic that is the image topic's sibling."""

    def __init__(self, node: BaseNode, image_topic: str) -> None:
        self._node = node
        is_remapped = node.is_remapped("camera_info")
        self._topic = "camera_info" if is_remapped else get_camera_info_topic(image_topic)
        self._subscription: Subscription | None = None
        self._is_latched = False
        self.is_pending = False  # whether it has a publisher, but no message has arrived yet
        topic = node.resolve_topic_name(self._topic)
        self.cameras = CameraRegistry(f"on {topic}; publish it there, or remap `camera_info`")

    def match_publisher(self, is_needed: bool) -> None:
        """Subscribe with the publisher's durability, so that a latched message arrives too."""
        publishers = self._node.get_publishers_info_by_topic(self._topic) if is_needed else []
        self.is_pending = bool(publishers) and not self.cameras
        is_latched = bool(publishers) and all(
            info.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
            and info.qos_profile.reliability == ReliabilityPolicy.RELIABLE
            for info in publishers
        )
        if self._subscription is not None and not (is_needed and is_latched == self._is_latched):
            self._node.destroy_subscription(self._subscription)
            self._subscription = None
        if is_needed and self._subscription is None:
            self._is_latched = is_latched
            qos = QoSProfile(depth=MAX_CAMERAS, reliability=ReliabilityPolicy.BEST_EFFORT)
            if is_latched:
                qos = QoSProfile(depth=MAX_CAMERAS, durability=DurabilityPolicy.TRANSIENT_LOCAL)
            self._subscription = self._node.add_subscription(
                CameraInfo, self._topic, self.cameras.add_camera_info, qos
            )
