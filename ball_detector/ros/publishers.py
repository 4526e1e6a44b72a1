"""The detector's result topics. A message is built only while its topic has a subscriber."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence

import numpy as np
from geometry_msgs.msg import PointStamped, Pose, PoseArray, PoseWithCovarianceStamped, TwistStamped
from rclpy.duration import Duration
from rclpy.publisher import Publisher
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from visualization_msgs.msg import MarkerArray

from ball_detector.arrays import Array
from ball_detector.color.model import ColorModel
from ball_detector.detection.types import Ball
from ball_detector.io.topics import to_topic_token
from ball_detector.pipeline import FrameResult
from ball_detector.ros import conversions
from ball_detector.ros.base import BaseNode
from ball_detector.tracking.ground_tracker import GroundPosition
from ball_detector.tracking.track import TrackedBall

MIN_DEPTH = 10
MIN_IMAGE_DEPTH = 2  # so that a slow viewer gets new frames, and not a backlog
_COLOR_TOPIC_PREFIX = "~/centroid/"
_NO_WAIT = Duration(nanoseconds=1)


class ResultPublishers:
    """Publishes one frame's results. The node calls its methods in order of latency priority."""

    def __init__(self, node: BaseNode, queue_depth: int) -> None:
        self._node = node
        self._publishers: dict[str, Publisher] = {}  # by topic
        self._depth = max(MIN_DEPTH, queue_depth)
        self._centroid = self._get_publisher(PointStamped, "~/centroid")
        self._pose = self._get_publisher(PoseWithCovarianceStamped, "~/pose")
        self._velocity = self._get_publisher(TwistStamped, "~/velocity")
        self._ground_balls = self._get_publisher(PoseArray, "~/ground/balls")
        self._ground_pose = self._get_publisher(PoseWithCovarianceStamped, "~/ground/pose")
        self._ground_velocity = self._get_publisher(TwistStamped, "~/ground/velocity")
        self._markers = self._get_publisher(MarkerArray, "~/markers")
        image_depth = max(MIN_IMAGE_DEPTH, queue_depth)
        self._mask = self._get_publisher(Image, "~/mask", image_depth)
        self._debug_images = {
            name: self._get_publisher(Image, f"~/{name}", image_depth)
            for name in ("annotated", "likelihood", "segmentation")
        }
        self._detections = None
        if importlib.util.find_spec("vision_msgs"):
            from vision_msgs.msg import Detection2DArray

            self._detections = self._get_publisher(Detection2DArray, "~/detections")
        else:
            node.get_logger().warning("vision_msgs is not installed, so there is no ~/detections")
        self._centroids_by_color: dict[str, Publisher] = {}
        self._marker_colors: dict[str, Array] = {}
        # These are reused, since constructing a message takes about as long as scanning a frame.
        self._centroid_message = PointStamped()
        self._mask_message = Image()
        self._pose_pool: list[Pose] = []

    def set_models(self, models: Sequence[ColorModel]) -> None:
        """Advertise a centroid topic for each colour."""
        self._marker_colors = {model.name: model.sample_colors(100).mean(0) for model in models}
        names = list(self._marker_colors)
        topics = {name: _COLOR_TOPIC_PREFIX + to_topic_token(name, names) for name in names}
        for topic in self._publishers.keys() - topics.values():
            if topic.startswith(_COLOR_TOPIC_PREFIX):
                self._node.destroy_publisher(self._publishers.pop(topic))
        for name, topic in topics.items():
            if topic not in self._publishers and topic != _COLOR_TOPIC_PREFIX + name:
                self._node.log_info(f"the centroids of {name!r} are on {topic}")
        self._centroids_by_color = {
            name: self._get_publisher(PointStamped, topic) for name, topic in topics.items()
        }

    def is_delivered(self) -> bool:
        """Return whether every reliable subscriber has acknowledged every message."""
        return all(
            publisher.wait_for_all_acked(_NO_WAIT) for publisher in self._publishers.values()
        )

    def publish_centroids(self, header: Header, balls: Sequence[Ball]) -> None:
        """Publish the centre of the first of `balls`, and of the first of each colour."""
        self._publish_centroid(self._centroid, header, balls[0])
        for name, ball in {ball.name: ball for ball in reversed(balls)}.items():
            if self._centroids_by_color[name].get_subscription_count():
                self._publish_centroid(self._centroids_by_color[name], header, ball)

    def publish_tracks(
        self, header: Header, tracks: Sequence[TrackedBall], diameter: float
    ) -> None:
        """Publish the target's pose and velocity, and the detections and markers of all balls."""
        if tracks and (position := tracks[0].position):
            _publish_lazily(
                self._pose, conversions.to_pose_stamped, header, position.xyz, position.covariance
            )
            if velocity := tracks[0].velocity:
                _publish_lazily(self._velocity, conversions.to_twist_stamped, header, velocity)
        if self._detections:
            _publish_lazily(self._detections, conversions.to_detection_array, header, tracks)
        _publish_lazily(
            self._markers,
            conversions.to_marker_array,
            header,
            tracks,
            diameter,
            self._marker_colors,
        )

    def publish_ground(self, header: Header, positions: Sequence[GroundPosition]) -> None:
        """Publish every ball in the ground frame, and the first one's pose and velocity."""
        _publish_lazily(self._ground_balls, self._create_pose_array, header, positions)
        if not positions:
            return
        target = positions[0]
        _publish_lazily(
            self._ground_pose, conversions.to_pose_stamped, header, target.xyz, target.covariance
        )
        if velocity := target.velocity:
            _publish_lazily(self._ground_velocity, conversions.to_twist_stamped, header, velocity)

    def publish_images(self, header: Header, result: FrameResult) -> None:
        """Publish the mask and the debug images."""
        _publish_lazily(self._mask, self._create_mask, header, result)
        for name, publisher in self._debug_images.items():
            if publisher.get_subscription_count():
                publisher.publish(conversions.to_image(header, result.draw_debug_image(name)))

    def _get_publisher(self, msg_type: type, topic: str, depth: int | None = None) -> Publisher:
        """An existing publisher is kept, so that its subscribers miss no message."""
        if topic not in self._publishers:
            self._publishers[topic] = self._node.add_publisher(
                msg_type, topic, depth or self._depth
            )
        return self._publishers[topic]

    def _publish_centroid(self, publisher: Publisher, header: Header, ball: Ball) -> None:
        message = self._centroid_message
        message.header = header
        message.point.x, message.point.y = ball.x, ball.y
        publisher.publish(message)

    def _create_pose_array(self, header: Header, positions: Sequence[GroundPosition]) -> PoseArray:
        self._pose_pool += [Pose() for _ in range(len(positions) - len(self._pose_pool))]
        for pose, position in zip(self._pose_pool, positions):
            pose.position.x, pose.position.y, pose.position.z = position.xyz.tolist()
        return PoseArray(header=header, poses=self._pose_pool[: len(positions)])

    def _create_mask(self, header: Header, result: FrameResult) -> Image:
        """Paint directly into the message, which saves two copies."""
        shape = (result.image.height, result.image.width)
        if (self._mask_message.height, self._mask_message.width) != shape:
            self._mask_message = conversions.to_image(header, np.zeros(shape, np.uint8))
        pixels = np.frombuffer(self._mask_message.data, np.uint8).reshape(shape)
        pixels.fill(0)
        result.detection.paint_mask(pixels)
        self._mask_message.header = header
        return self._mask_message


def _publish_lazily(publisher: Publisher, create_message: Callable, *args: object) -> None:
    if publisher.get_subscription_count():
        publisher.publish(create_message(*args))
