"""Drive to the nearest ball on the floor. Stop in front of it, or when it or the camera is lost.

Give the detector `camera_height`, or a `ground_frame` on the robot such as base_footprint.
For a robot that takes TwistStamped, add: --ros-args -p stamped:=true
"""

import contextlib
import math
import signal
import time

import rclpy
from geometry_msgs.msg import PoseArray, Twist, TwistStamped
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

STOP_DISTANCE_M = 0.3
MAX_SPEED_M_S = 0.3
MAX_TURN_RATE_RAD_S = 1.0
INPUT_TIMEOUT_S = 0.3
FIXED_FRAMES = ("odom", "map", "world")


class SteeringNode(Node):
    """Turns the detector's `ground/balls` into `cmd_vel`."""

    def __init__(self) -> None:
        super().__init__("steer")
        self._is_stamped = self.declare_parameter("stamped", False).value
        self._command = Twist()
        self._last_message_s = 0.0
        self._publisher = self.create_publisher(
            TwistStamped if self._is_stamped else Twist, "cmd_vel", 1
        )
        self.create_subscription(PoseArray, "ball_detector/ground/balls", self._on_balls, 1)
        self.create_timer(0.05, self._on_timer)

    def _on_balls(self, balls: PoseArray) -> None:
        self._command = Twist()
        self._last_message_s = time.monotonic()
        if balls.header.frame_id.rpartition("/")[2] in FIXED_FRAMES:
            message = f"{balls.header.frame_id} does not move with the robot; use base_footprint"
            self.get_logger().error(message, once=True)
        elif balls.poses:
            ball = balls.poses[0].position  # the target; x is forward, and y is left
            bearing, distance = math.atan2(ball.y, ball.x), math.hypot(ball.x, ball.y)
            speed = min(MAX_SPEED_M_S, distance - STOP_DISTANCE_M)
            self._command.linear.x = max(0.0, speed) * max(0.0, math.cos(bearing))
            self._command.angular.z = max(
                -MAX_TURN_RATE_RAD_S, min(MAX_TURN_RATE_RAD_S, 1.5 * bearing)
            )

    def _on_timer(self) -> None:
        has_timed_out = time.monotonic() - self._last_message_s > INPUT_TIMEOUT_S
        self.publish_command(Twist() if has_timed_out else self._command)

    def publish_command(self, command: Twist) -> None:
        """Publish a command in the type that the robot takes."""
        stamped = TwistStamped(twist=command)
        stamped.header.stamp = self.get_clock().now().to_msg()
        self._publisher.publish(stamped if self._is_stamped else command)


if __name__ == "__main__":
    # With rclpy's own handler, Ctrl-C would end ROS before the robot could be stopped.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    node = SteeringNode()
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(node)
    node.publish_command(Twist())
