"""Look up the camera's pose in tf2. This module is imported only if tf2_ros is installed."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from geometry_msgs.msg import TransformStamped
from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.subscription import Subscription
from rclpy.time import Time
from scipy.spatial.transform import Rotation
from tf2_msgs.msg import TFMessage
from tf2_ros import Buffer, TransformException

from ball_detector.errors import CameraError
from ball_detector.io.topics import get_stamp_ns
from ball_detector.localization.ground_plane import CameraPose
from ball_detector.ros.base import BaseNode

QUEUE_DEPTH = 100
MIN_TIME_JUMP_NS = 500_000_000  # by which a transform's stamp goes back when time restarts
MAX_EXTRAPOLATION_NS = 300_000_000
VELOCITY_INTERVAL_NS = 20_000_000  # over which the latest velocity is measured
TIME_JUMP_WINDOW_S = 1.0  # within which the images and the transforms show the same jump


class TransformBuffer:
    """Subscribes to /tf_static, and to /tf only while a lookup needs it."""

    def __init__(self, node: BaseNode, on_update: Callable[[], None]) -> None:
        self.static_version = 0  # counts the messages on /tf_static
        self._node = node
        self._on_update = on_update
        self._static_buffer = Buffer()
        self._buffer = Buffer()
        # These three are by child frame.
        self._static_transforms: dict[str, TransformStamped] = {}
        self._broadcast_transforms: dict[str, TransformStamped] = {}
        self._latest_stamps_ns: dict[str, int] = {}
        self._time_jump_s = 0.0
        self._dynamic_subscription: Subscription | None = None
        self._publisher: Publisher | None = None
        qos = QoSProfile(depth=QUEUE_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        node.add_subscription(TFMessage, "/tf_static", self._on_static, qos)

    @property
    def static_parents(self) -> dict[str, str]:
        """The parent of each frame that has a static transform."""
        return {
            child: transform.header.frame_id.lstrip("/")
            for child, transform in self._static_transforms.items()
        }

    def look_up_static(self, parent: str, child: str) -> CameraPose | None:
        """Return the pose of `child` in `parent`, if static transforms alone connect them."""
        try:
            return _to_pose(self._static_buffer.lookup_transform_core(parent, child, Time()))
        except TransformException:
            return None

    def look_up(self, parent: str, child: str, stamp_ns: int | None) -> CameraPose:
        """Return the pose of `child` in `parent` at a time, or the latest, or raise CameraError."""
        if pose := self.look_up_static(parent, child):
            self.unsubscribe_dynamic()
            return pose
        if self._dynamic_subscription is None:
            self._dynamic_subscription = self._node.add_subscription(
                TFMessage, "/tf", self._on_dynamic, QUEUE_DEPTH
            )
        if stamp_ns is not None and stamp_ns <= 0:  # tf2 would return the latest, however old
            raise CameraError(f"the image has no stamp, so {child} cannot be looked up in {parent}")
        try:
            stamp = Time(nanoseconds=stamp_ns or 0)
            return _to_pose(self._buffer.lookup_transform_core(parent, child, stamp))
        except TransformException as error:
            raise CameraError(f"TF has no transform from {child} to {parent}: {error}") from None

    def extrapolate_dynamic(self, parent: str, child: str, stamp_ns: int) -> CameraPose | None:
        """Return a moving frame's pose at a time, which may be a little after TF's latest.

        Return None if no lookup has needed /tf, or if that has no recent transforms.
        """
        if self._dynamic_subscription is None or stamp_ns <= 0:
            return None
        look_up = partial(self._buffer.lookup_transform_core, parent, child)
        try:
            latest = look_up(Time())
            latest_ns = get_stamp_ns(latest.header)
            if latest_ns >= stamp_ns:
                return _to_pose(look_up(Time(nanoseconds=stamp_ns)))
            if stamp_ns - latest_ns > MAX_EXTRAPOLATION_NS or latest_ns <= VELOCITY_INTERVAL_NS:
                return None
            earlier = look_up(Time(nanoseconds=latest_ns - VELOCITY_INTERVAL_NS))
        except TransformException:
            return None
        fraction = (stamp_ns - latest_ns) / VELOCITY_INTERVAL_NS
        return _to_pose(latest).extrapolate(_to_pose(earlier), fraction)

    def broadcast_static(self, parent: str, child: str, pose: CameraPose) -> None:
        """Publish a static transform. Unlike tf2_ros's broadcaster, this can replace one."""
        stamped = self._broadcast_transforms[child] = TransformStamped(child_frame_id=child)
        stamped.header.frame_id = parent
        stamped.header.stamp = self._node.get_clock().now().to_msg()
        translation, rotation = stamped.transform.translation, stamped.transform.rotation
        translation.x, translation.y, translation.z = map(float, pose.origin)
        quaternion = Rotation.from_matrix(pose.rotation).as_quat()
        rotation.x, rotation.y, rotation.z, rotation.w = quaternion.tolist()
        if self._publisher is None:
            qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
            self._publisher = self._node.add_publisher(TFMessage, "/tf_static", qos)
        self._publisher.publish(TFMessage(transforms=list(self._broadcast_transforms.values())))
        self._add_static(stamped)

    def unsubscribe_dynamic(self) -> None:
        """Unsubscribe from /tf until a lookup needs it again."""
        if self._dynamic_subscription is not None:
            self._node.destroy_subscription(self._dynamic_subscription)
            self._dynamic_subscription = None
            self._clear_dynamic()

    def handle_time_jump(self) -> None:
        """Clear the buffer after the images' stamps went back, unless /tf has just done so."""
        if time.monotonic() - self._time_jump_s > TIME_JUMP_WINDOW_S:
            self._clear_dynamic()

    def _clear_dynamic(self) -> None:
        self._buffer.clear()
        self._latest_stamps_ns.clear()
        for transform in self._static_transforms.values():
            self._buffer.set_transform_static(transform, "static")

    def _add_static(self, transform: TransformStamped) -> None:
        self._static_transforms[transform.child_frame_id.lstrip("/")] = transform
        for buffer in (self._static_buffer, self._buffer):
            buffer.set_transform_static(transform, "static")

    def _on_static(self, message: TFMessage) -> None:
        for transform in message.transforms:
            self._add_static(transform)
        self.static_version += 1
        self._on_update()

    def _on_dynamic(self, message: TFMessage) -> None:
        for transform in message.transforms:
            child, stamp_ns = transform.child_frame_id, get_stamp_ns(transform.header)
            if stamp_ns < self._latest_stamps_ns.get(child, 0) - MIN_TIME_JUMP_NS:
                self._clear_dynamic()
                self._time_jump_s = time.monotonic()
            self._latest_stamps_ns[child] = stamp_ns
            self._buffer.set_transform(transform, "tf")
        self._on_update()


def _to_pose(stamped: TransformStamped) -> CameraPose:
    translation, rotation = stamped.transform.translation, stamped.transform.rotation
    matrix = Rotation.from_quat([rotation.x, rotation.y, rotation.z, rotation.w]).as_matrix()
    return CameraPose(matrix, np.array([translation.x, translation.y, translation.z]))
