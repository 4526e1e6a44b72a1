"""Open a bag that is a directory or one file, compressed or not, and finished or not."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from rosbags.typesys import Stores, get_typestore

from ball_detector.errors import InputError
from ball_detector.io.bag import Bag, Record, list_bag_files
from ball_detector.io.bag_containers import (
    DamagedFileError,
    is_ros1,
    read_records,
    read_topic_counts,
)


def read_bag(path: Path) -> Bag:
    """Return a bag. Its data files give the topics, since a crashed recorder writes no metadata."""
    files, errors = list_bag_files(path), []
    metadata = path / "metadata.yaml"
    listed_numbers = re.findall(
        rb"_(\d+)\.(?:mcap|db3)", metadata.read_bytes() if metadata.exists() else b""
    )
    if len(set(listed_numbers)) > len(files):
        errors.append(f"only {len(files)} of its {len(set(listed_numbers))} files are there")

    def read_file(file: Path, topics: Collection[str] | None) -> Iterator[Record]:
        try:
            yield from read_records(file, topics)
        except DamagedFileError as error:
            errors.append(f"{file.name}: {error}" if str(error) else f"{file.name} is truncated")

    counts: Counter[tuple[str, str]] = Counter()
    for file in files:
        try:
            counts.update(read_topic_counts(file))
        except DamagedFileError:
            counts.update((record.topic, record.msg_type) for record in read_file(file, None))
    if errors and not counts:
        raise InputError(f"{path} is not a readable bag ({errors[0]}); check the recording")
    if any(map(is_ros1, files)):
        deserialize = get_typestore(Stores.ROS1_NOETIC).deserialize_ros1
    else:
        deserialize = get_typestore(Stores.ROS2_HUMBLE).deserialize_cdr
    return Bag(
        counts,
        lambda topics: (record for file in files for record in read_file(file, topics)),
        deserialize,
        errors,
    )
