"""ROS's conventions for camera topics, which apply in a bag as they do live."""

import re
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ball_detector import defaults
from ball_detector.errors import CalibrationError, InputError

TopicCounts = dict[tuple[str, str], int]  # messages for each topic and type
IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
IMAGE_TYPES = (IMAGE, COMPRESSED_IMAGE)


def get_stamp_ns(header: Any) -> int:
    """Return a header's stamp in nanoseconds."""
    return header.stamp.sec * 10**9 + header.stamp.nanosec


def get_camera_info_topic(image_topic: str) -> str:
    """Return the `camera_info` topic that is an image topic's sibling."""
    namespace, slash, _ = image_topic.removesuffix("/compressed").rpartition("/")
    return f"{namespace}{slash}camera_info"


def is_same_camera(first_topic: str, second_topic: str) -> bool:
    """Return whether two image topics are one camera's, as `cam/image_raw` and `cam/image_rect`."""

    def strip_image_suffix(topic: str) -> str:
        return re.sub(
            r"/image(_raw|_color|_rect|_rect_color)?(/compressed)?$|/compressed$", "", topic
        )

    return strip_image_suffix(first_topic) == strip_image_suffix(second_topic)


def resolve_detector_name(detector: str, namespace: str = "/") -> str:
    """Return a detector node's fully qualified name. A name that ends in / is a namespace."""
    name = detector if detector.startswith("/") else f"{namespace.rstrip('/')}/{detector}"
    if name.endswith("/"):
        name += defaults.DETECTOR_NODE_NAME
    if not re.fullmatch(r"(/[A-Za-z_][A-Za-z0-9_]*)+", name):
        raise InputError(
            f"the detector is {detector!r}; give its node's name, such as /front/ball_detector"
        )
    return name


def select_detector(topics: Mapping[str, str], namespace: str, topic: str = "") -> str | None:
    """Return the detector that a calibration is for, or None if no running one applies.

    `topics` holds each running detector's image topic, and `topic` is the calibrated one, if known.
    """
    local = [name for name in topics if name.rpartition("/")[0] == namespace.rstrip("/")]
    # A user who names no namespace means the only detector, wherever it is.
    choices = local or (list(topics) if namespace == "/" else [])
    if topic:
        subscribers = [name for name, other in topics.items() if is_same_camera(other, topic)]
        choices = [name for name in subscribers if name in local] or subscribers
    if len(choices) == 1 or not (choices or local):
        return choices[0] if choices else None
    problem = "there are several detectors" if choices else f"no detector reads {topic}"
    options = "".join(
        f"\n  -p detector:={name}   (it reads {topics[name]})" for name in sorted(choices or local)
    )
    raise CalibrationError(f"{problem}; select the one whose colours change:{options}")


def is_decodable(topic: str, msg_types: Iterable[str]) -> bool:
    """Return whether a topic of these types carries images that `Decoder` supports."""
    # Even subscribing to a colour camera's /compressedDepth makes its driver log an error a frame.
    is_other_transport = topic.endswith(("/compressedDepth", "/zstd"))
    return not is_other_transport and any(msg_type in IMAGE_TYPES for msg_type in msg_types)


def select_image_topic(counts: TopicCounts, topic: str, path: Path) -> str:
    """Return a bag's image topic: the one named, or the only one it has."""
    images = {
        name: n for (name, msg_type), n in counts.items() if is_decodable(name, [msg_type]) and n
    }
    matches = [name for name in images if not topic or name.lstrip("/") == topic.lstrip("/")]
    if len(matches) == 1:
        return matches[0]
    if not images:
        raise InputError(f"{path} holds no readable images; record the camera's image topic")
    problem = f"no image topic {topic}" if topic else "several image topics"
    listing = "".join(f"\n  {name} ({count} frames)" for name, count in sorted(images.items()))
    raise InputError(f"{path} has {problem}; set `topic` (--topic) to one of:{listing}")


def is_rectified(image_topic: str) -> bool:
    """Return whether a topic is named as rectified, as `image_rect_color` and `rect/image` are."""
    for part in reversed(image_topic.lower().removesuffix("/compressed").split("/")[-3:]):
        tokens = set(part.split("_"))
        if tokens & {"rect", "rectified", "undistorted"}:
            return True
        # Many drivers call every image `image_raw`, so that name alone proves nothing.
        if "raw" in tokens and part != "image_raw":
            return False
    return False


def to_topic_token(name: str, names: Iterable[str]) -> str:
    """Return a colour's name as a topic token, distinct from those of the other `names`."""
    token = _sanitize_token(name)
    is_ambiguous = (
        not re.search("[A-Za-z0-9]", name) or [*map(_sanitize_token, names)].count(token) > 1
    )
    return f"{token}_{zlib.crc32(name.encode()):08x}" if is_ambiguous and token != name else token


def _sanitize_token(name: str) -> str:
    token = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    return token if token[:1].isalpha() else f"ball_{token}".rstrip("_")
