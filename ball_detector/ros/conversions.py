"""Convert arrays and results to ROS messages."""

from __future__ import annotations

import array
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from builtin_interfaces.msg import Duration
from geometry_msgs.msg import (
    Point,
    PointStamped,
    PoseWithCovariance,
    PoseWithCovarianceStamped,
    TwistStamped,
    Vector3,
)
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from ball_detector.arrays import Array
from ball_detector.localization.camera_model import Camera
from ball_detector.tracking.track import TrackedBall

if TYPE_CHECKING:
    from vision_msgs.msg import Detection2DArray

Message = TypeVar("Message", bound=Any)
_UNIFORM_ANGLE_VARIANCE = math.pi**2 / 3
_MARKER_LIFETIME = Duration(sec=1)
_ARROW_DURATION_S = 0.2


def to_byte_array(data: Any) -> array.array[int]:
    """Return bytes as the one type that a message accepts without checking each element."""
    result = array.array("B")
    result.frombytes(np.ascontiguousarray(data).data.cast("B"))
    return result


def to_image(header: Header, pixels: Array) -> Image:
    """Return a mono8 (H, W) or bgr8 (H, W, 3) image."""
    return Image(
        header=header,
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding="mono8" if pixels.ndim == 2 else "bgr8",
        step=pixels[0].size,
        data=to_byte_array(pixels),
    )


def copy_fields(recorded: Any, message: Message) -> Message:
    """Fill `message` from a bag's message, whose fields are upper case in some ROS 1 types."""
    for name, field_type in message.get_fields_and_field_types().items():
        value = getattr(recorded, name if hasattr(recorded, name) else name.upper())
        if "/" in field_type:
            value = copy_fields(value, getattr(message, name))
        elif isinstance(value, np.ndarray):
            value = to_byte_array(value) if value.dtype == np.uint8 else value.tolist()
        setattr(message, name, value)
    return message


def to_camera_info(header: Header, camera: Camera) -> CameraInfo:
    """Return the CameraInfo of a pinhole camera with no distortion."""
    info = CameraInfo(
        header=header, width=camera.width, height=camera.height, distortion_model="plumb_bob"
    )
    info.k = camera.matrix.ravel()
    info.r = np.eye(3).ravel()
    info.p = np.pad(camera.matrix, ((0, 0), (0, 1))).ravel()
    info.d = [0.0] * 5
    return info


def to_point_stamped(header: Header, x: float, y: float) -> PointStamped:
    """Return a position in pixels."""
    return PointStamped(header=header, point=Point(x=float(x), y=float(y)))


def to_pose_stamped(header: Header, xyz: Array, covariance: Array) -> PoseWithCovarianceStamped:
    """Return a position as a pose whose orientation is unknown."""
    return PoseWithCovarianceStamped(header=header, pose=_to_pose(xyz, covariance))


def to_twist_stamped(header: Header, velocity: Sequence[float]) -> TwistStamped:
    """Return a linear velocity."""
    message = TwistStamped(header=header)
    message.twist.linear = Vector3(**_to_xyz_fields(velocity))
    return message


def to_detection_array(header: Header, tracks: Sequence[TrackedBall]) -> Detection2DArray:
    """Return each ball's box, id, colour, score and pose."""
    from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

    message = Detection2DArray(header=header)
    for track in tracks:
        ball, result = track.ball, ObjectHypothesisWithPose()
        result.hypothesis.class_id = ball.name
        result.hypothesis.score = float(ball.score)
        if track.position:
            result.pose = _to_pose(track.position.xyz, track.position.covariance)
        detection = Detection2D(header=header, results=[result], id=str(track.id))
        detection.bbox.center.position.x, detection.bbox.center.position.y = ball.x, ball.y
        detection.bbox.size_x = detection.bbox.size_y = 2.0 * ball.radius
        message.detections.append(detection)
    return message


def to_marker_array(
    header: Header, tracks: Sequence[TrackedBall], diameter: float, colors: dict[str, Array]
) -> MarkerArray:
    """Return a sphere and a velocity arrow for each ball, which replace the earlier markers."""
    markers = [Marker(header=header, action=Marker.DELETEALL)]
    for track in tracks:
        if track.position is None:
            continue
        red, green, blue = (colors[track.ball.name] / 255).tolist()
        color = ColorRGBA(r=red, g=green, b=blue, a=1.0)
        common = {"header": header, "id": track.id, "lifetime": _MARKER_LIFETIME, "color": color}
        center = Point(**_to_xyz_fields(track.position.xyz))
        scale = Vector3(**_to_xyz_fields([diameter] * 3))
        sphere = Marker(ns="ball", type=Marker.SPHERE, scale=scale, **common)
        sphere.pose.position = center
        markers.append(sphere)
        if track.velocity:
            tip = track.position.xyz + _ARROW_DURATION_S * np.array(track.velocity)
            points = [center, Point(**_to_xyz_fields(tip))]
            scale = Vector3(x=diameter / 6, y=diameter / 3)
            markers.append(
                Marker(ns="velocity", type=Marker.ARROW, points=points, scale=scale, **common)
            )
    return MarkerArray(markers=markers)


def _to_pose(xyz: Array, position_covariance: Array) -> PoseWithCovariance:
    message = PoseWithCovariance()
    message.pose.position = Point(**_to_xyz_fields(xyz))
    message.pose.orientation.w = 1.0
    covariance = np.eye(6) * _UNIFORM_ANGLE_VARIANCE
    covariance[:3, :3] = position_covariance
    message.covariance = covariance.ravel()
    return message


def _to_xyz_fields(values: Iterable[float]) -> dict[str, float]:
    return dict(zip("xyz", map(float, values)))
