"""Baseline nodes: `hsv` uses HSV thresholding, and `echo` publishes a constant centroid."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import cv2
import numpy as np
import rclpy
from geometry_msgs.msg import PointStamped
from rclpy.executors import ExternalShutdownException
from sensor_msgs.msg import CompressedImage, Image

from ball_detector.ros import conversions
from benchmarks.baselines import create_hsv_baseline
from support import scenes


def _to_bgr(message: Any) -> Any:
    """Decode with fewer copies than cv_bridge makes, which favors the baseline."""
    data = np.frombuffer(message.data, np.uint8)
    if isinstance(message, CompressedImage):
        return cv2.imdecode(data, cv2.IMREAD_COLOR)
    pixels = data.reshape(message.height, message.width, -1)
    return pixels if message.encoding == "bgr8" else cv2.cvtColor(pixels, cv2.COLOR_YUV2BGR_YUY2)


def main(node_type: str, topic: str) -> None:
    """Subscribe to `topic`, and publish each frame's result on the detector's output topics."""
    rclpy.init()
    node = rclpy.create_node("ball_detector", namespace=node_type)
    centroid_publisher = node.create_publisher(PointStamped, "~/centroid", 10)
    mask_publisher = node.create_publisher(Image, "~/mask", 10)
    detect_balls = create_hsv_baseline(scenes.render_calibration_frames("yellow"))

    def publish_constant(message: Any) -> None:
        centroid_publisher.publish(conversions.to_point_stamped(message.header, 0, 0))

    def publish_hsv_result(message: Any) -> None:
        balls, mask = detect_balls(_to_bgr(message))
        if balls:
            ball = balls[0]
            centroid_publisher.publish(conversions.to_point_stamped(message.header, ball.x, ball.y))
        if mask_publisher.get_subscription_count():
            mask_publisher.publish(conversions.to_image(message.header, mask))

    msg_type = CompressedImage if topic.endswith("compressed") else Image
    callback = {"echo": publish_constant, "hsv": publish_hsv_result}[node_type]
    node.create_subscription(msg_type, topic, callback, 10)
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(node)


if __name__ == "__main__":
    main(*sys.argv[1:3])
