"""Read a bag's image topic, and its sibling CameraInfo, as frames."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ball_detector.errors import FrameError
from ball_detector.io.encodings import Decoder
from ball_detector.io.stream import DEFAULT_FRAME_RATE_HZ, Frame, Source, get_natural_sort_key
from ball_detector.io.topics import (
    TopicCounts,
    get_camera_info_topic,
    get_stamp_ns,
    is_rectified,
    select_image_topic,
)

_ROS2_SUFFIXES = (".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
_LOOKAHEAD_FRAMES = 30  # are read in advance, for the frame rate and the first CameraInfo
_MAX_FRAME_RATE_HZ = 1000
logger = logging.getLogger("ball_detector")


class Record(NamedTuple):
    """One recorded message, still serialized."""

    topic: str
    msg_type: str
    recorded_ns: int
    data: bytes


class Bag(NamedTuple):
    """A recording, independent of the library that reads it."""

    topic_counts: TopicCounts
    read_records: Callable[[Collection[str]], Iterator[Record]]  # of the given topics
    deserialize: Callable[[bytes, str], Any]
    errors: Sequence[str] = ()  # the damage that has been found so far


def list_bag_files(path: Path) -> list[Path]:
    """Return the files of the bag at `path` in order, or none if it is not a bag."""
    if not path.is_dir():
        is_bag = path.name.lower().endswith((*_ROS2_SUFFIXES, ".bag", ".bag.active"))
        return [path] if is_bag else []
    files = [f for f in path.iterdir() if f.name.endswith(_ROS2_SUFFIXES) and f.name[0] != "."]
    # If the recorder died while compressing a file, only the original is complete.
    complete = [f for f in files if f.suffix != ".zstd" or f.with_suffix("") not in files]
    return sorted(complete, key=get_natural_sort_key)


def open_bag_source(bag: Bag, path: Path, topic: str, encoding: str) -> Source:
    """Return the frames of `topic`, or if that is empty, of the bag's only image topic."""
    topic = select_image_topic(bag.topic_counts, topic, path)
    topics, decoder = (topic, get_camera_info_topic(topic)), Decoder()
    frame_count = sum(count for (name, _), count in bag.topic_counts.items() if name == topic)
    frame_rate, first_info = _read_ahead(bag, *topics)

    def read_frames() -> Iterator[Frame]:
        index, info = 0, first_info
        for record in bag.read_records(topics):
            message = _deserialize(bag, record)
            if record.topic != topic:
                info = message or info
                continue
            try:
                if message is None:
                    raise FrameError("the recorded message is damaged")
                pixels: Any = decoder.decode(message, encoding)
            except FrameError as error:
                pixels = error
            stamp_ns = get_stamp_ns(message.header) if message else 0
            yield Frame(str(index), stamp_ns, pixels, message, info, record.recorded_ns)
            index += 1
        if bag.errors or index < frame_count:
            cause = f" ({bag.errors[0]})" if bag.errors else ""
            logger.warning(
                "%s is truncated or damaged%s; it ended after %d frames", path, cause, index
            )

    return Source(read_frames(), frame_count, frame_rate, is_rectified(topic))


def _read_ahead(bag: Bag, image_topic: str, info_topic: str) -> tuple[float, Any]:
    """Return a bag's initial frame rate in Hz, and its first CameraInfo or None."""
    times_ns, info = [], None
    for record in bag.read_records((image_topic, info_topic)):
        if record.topic == image_topic:
            times_ns.append(record.recorded_ns)
        elif info is None:
            info = _deserialize(bag, record)
        if len(times_ns) > _LOOKAHEAD_FRAMES:
            break
    duration_s = (times_ns[-1] - times_ns[0]) / 1e9 if times_ns else 0
    rate = round((len(times_ns) - 1) / duration_s, 2) if duration_s > 0 else 0
    return rate if 0 < rate <= _MAX_FRAME_RATE_HZ else DEFAULT_FRAME_RATE_HZ, info


def _deserialize(bag: Bag, record: Record) -> Any:
    """Return a record's message, or None if it is damaged."""
    try:
        return bag.deserialize(record.data, record.msg_type)
    except Exception:  # damaged bytes can fail anywhere in the library's generated decoder
        return None
