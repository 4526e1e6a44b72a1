"""Read a bag with ROS's own library, on a robot that lacks the `bags` extra.

This module can be imported without ROS.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from ball_detector.errors import InputError
from ball_detector.io.bag import Bag, Record


def read_bag(path: Path) -> Bag:
    """Return a finished ROS 2 bag."""
    try:
        import rosbag2_py

        metadata = rosbag2_py.Info().read_metadata(str(path), "")
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"rosbag2 cannot read {path} ({error}); after `pip install rosbags mcap`, any bag "
            "can be read, even an unfinished one"
        ) from error
    topic_counts = {
        (entry.topic_metadata.name, entry.topic_metadata.type): entry.message_count
        for entry in metadata.topics_with_message_count
    }
    msg_types = dict(topic_counts.keys())

    def read_records(topics: Collection[str]) -> Iterator[Record]:
        if metadata.compression_format:
            reader = rosbag2_py.SequentialCompressionReader()
        else:
            reader = rosbag2_py.SequentialReader()
        storage = rosbag2_py.StorageOptions(str(path), metadata.storage_identifier)
        reader.open(storage, rosbag2_py.ConverterOptions("", ""))
        reader.set_filter(rosbag2_py.StorageFilter(topics=list(topics)))
        while reader.has_next():
            topic, data, recorded_ns = reader.read_next()
            yield Record(topic, msg_types[topic], recorded_ns, data)

    return Bag(topic_counts, read_records, deserialize)


def deserialize(data: bytes, msg_type: str) -> Any:
    """Return a recorded message of one of sensor_msgs' types."""
    from rclpy.serialization import deserialize_message
    from sensor_msgs import msg

    return deserialize_message(data, getattr(msg, msg_type.rpartition("/")[2]))
