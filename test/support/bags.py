"""Write bags of rendered frames."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from ball_detector.io.topics import COMPRESSED_IMAGE, IMAGE, get_camera_info_topic
from ball_detector.localization.camera_model import Camera

PERIOD_NS = 33_333_333
START_NS = 1_700_000_000 * 10**9
_TWIST_STAMPED = "geometry_msgs/msg/TwistStamped"
_CAMERA_INFO = "sensor_msgs/msg/CameraInfo"


def write_bag(
    directory: Path,
    container: str,
    images: Iterable[Any],
    topics: Sequence[str] = ("/camera/image_raw",),
    camera: Camera | None = None,
    period_ns: int = PERIOD_NS,
    compression: str = "",
) -> Path:
    """Write each of `images` on each of `topics`, and return the bag's path.

    `container` is "mcap", "sqlite3" or "ros1", and `images` holds message fields from
    `support.encode`. The bag also has a /cmd_vel topic, as a recording of a robot does.
    """
    is_ros1 = container == "ros1"
    typestore = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    types = typestore.types
    serialize = typestore.serialize_ros1 if is_ros1 else typestore.serialize_cdr
    path = directory / ("recording.bag" if is_ros1 else "recording")
    writer = _create_writer(path, container, compression)
    connections = {}

    def write_message(topic: str, msg_type: str, stamp_ns: int, **fields: Any) -> None:
        if topic not in connections:
            connections[topic] = writer.add_connection(topic, msg_type, typestore=typestore)
        stamp = types["builtin_interfaces/msg/Time"](*divmod(stamp_ns, 10**9))
        ros1_fields = {"seq": 0} if is_ros1 else {}
        header = types["std_msgs/msg/Header"](stamp=stamp, frame_id="camera", **ros1_fields)
        message = types[msg_type](header, **fields)
        writer.write(connections[topic], stamp_ns, serialize(message, msg_type))

    vector_type = types["geometry_msgs/msg/Vector3"]
    twist = types["geometry_msgs/msg/Twist"](vector_type(1, 0, 0), vector_type(0, 0, 0))
    with writer:
        for index, image in enumerate(images):
            stamp_ns = START_NS + index * period_ns
            write_message("/cmd_vel", _TWIST_STAMPED, stamp_ns, twist=twist)
            if camera:
                fields = _create_camera_info_fields(camera, types, is_ros1=is_ros1)
                write_message(get_camera_info_topic(topics[0]), _CAMERA_INFO, stamp_ns, **fields)
            msg_type = COMPRESSED_IMAGE if hasattr(image, "format") else IMAGE
            for topic in topics:
                write_message(topic, msg_type, stamp_ns, **vars(image))
    return path


def _create_writer(path: Path, container: str, compression: str) -> Any:
    if container == "ros1":
        writer = rosbag1.Writer(path)
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
        return writer
    storage_plugin = rosbag2.StoragePlugin[container.upper()]
    writer = rosbag2.Writer(path, version=8, storage_plugin=storage_plugin)
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    return writer


def _create_camera_info_fields(camera: Camera, types: Any, *, is_ros1: bool) -> dict[str, Any]:
    matrices = {
        "d": np.zeros(5),
        "k": camera.matrix.ravel(),
        "r": np.eye(3).ravel(),
        "p": np.zeros(12),
    }
    if is_ros1:
        matrices = {name.upper(): matrix for name, matrix in matrices.items()}
    return {
        "height": camera.height,
        "width": camera.width,
        "distortion_model": "plumb_bob",
        "binning_x": 0,
        "binning_y": 0,
        "roi": types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False),
        **matrices,
    }
