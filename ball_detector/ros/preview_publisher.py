"""Publish a detector's previews for the web node, after a frame's other outputs."""

from __future__ import annotations

import numpy as np
from rclpy.qos import QoSProfile, ReliabilityPolicy
from std_msgs.msg import UInt8MultiArray

from ball_detector.pipeline import FrameResult
from ball_detector.ros.base import BaseNode
from ball_detector.ros.conversions import to_byte_array
from ball_detector.web.preview import CAMERA_VIEW, VIEW_NAMES, GroundView, PreviewEncoder

# Nothing is retransmitted, so a frozen web node cannot block a detector.
PREVIEW_QOS = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)


def get_preview_topic(detector: str, view_name: str) -> str:
    """Return the topic of one of a detector's views."""
    return f"{detector}/view/{'picture' if view_name == CAMERA_VIEW else view_name}"


class PreviewPublisher:
    """Publishes `~/view/*`."""

    def __init__(self, node: BaseNode) -> None:
        self._encoder = PreviewEncoder()
        self._publishers = {
            name: node.add_publisher(UInt8MultiArray, get_preview_topic("~", name), PREVIEW_QOS)
            for name in VIEW_NAMES
        }
        self._subscribed_views: list[str] = []

    def poll_subscribers(self) -> None:
        """Note which views have subscribers, so that no frame has to check."""
        self._subscribed_views = [
            name
            for name, publisher in self._publishers.items()
            if publisher.get_subscription_count()
        ]

    def publish(self, result: FrameResult, ground: GroundView | None) -> None:
        """Publish the subscribed views of a frame, if the rate limit allows."""
        if not self._subscribed_views:
            return
        for name, packet in self._encoder.encode_views(result, ground, self._subscribed_views):
            data = to_byte_array(np.frombuffer(packet, np.uint8))
            self._publishers[name].publish(UInt8MultiArray(data=data))
