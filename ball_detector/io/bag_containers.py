"""Read one MCAP, SQLite or ROS 1 file sequentially, up to any truncation."""

from __future__ import annotations

import bz2
import io
import shutil
import sqlite3
import struct
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import lz4.frame
import zstandard
from mcap.data_stream import ReadDataStream
from mcap.exceptions import EndOfFile, McapError
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.records import Channel, Chunk, Message, Schema
from mcap.stream_reader import StreamReader
from rosbags import rosbag1

from ball_detector.io.bag import Record
from ball_detector.io.topics import TopicCounts

MAX_RECORD_BYTES = 1 << 30
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# What the libraries raise on damaged input. These are caught only around the libraries' own calls.
_LIBRARY_ERRORS = (
    *(McapError, rosbag1.ReaderError, sqlite3.DatabaseError, zstandard.ZstdError, struct.error),
    *(EOFError, LookupError, OSError, OverflowError, RuntimeError, ValueError),
)
Topics = Collection[str] | None  # None selects every topic
Item = TypeVar("Item")


class DamagedFileError(Exception):
    """A bag's file is truncated or corrupt at the current position, or has no index."""


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except _LIBRARY_ERRORS as error:
        raise DamagedFileError(str(error)) from error


def _iterate_translating_errors(items: Iterable[Item]) -> Iterator[Item]:
    with _translate_errors():
        yield from items


def is_ros1(file: Path) -> bool:
    """Return whether a file is named as a ROS 1 bag, finished or not."""
    return file.name.lower().endswith((".bag", ".bag.active"))


def read_topic_counts(file: Path) -> TopicCounts:
    """Return each topic's message count from a file's index, or raise DamagedFileError."""
    counts: Counter[tuple[str, str]] = Counter()
    if is_ros1(file):
        with _translate_errors(), rosbag1.Reader(file) as reader:
            connections = list(reader.connections)  # closing the reader clears its list
        for connection in connections:
            counts[connection.topic, connection.msgtype] += connection.msgcount
    elif _is_sqlite(file):
        query = "SELECT name, type, COUNT(*) FROM messages JOIN topics ON topic_id = topics.id"
        with _open_database(file) as database, _translate_errors():
            rows = database.execute(f"{query} GROUP BY topic_id").fetchall()
        for topic, msg_type, count in rows:
            counts[topic, msg_type] += count
    else:
        with _translate_errors(), file.open("rb") as stream:
            summary = SeekingReader(stream, record_size_limit=MAX_RECORD_BYTES).get_summary()
        if not (summary and summary.statistics and summary.statistics.channel_message_counts):
            raise DamagedFileError("the file has no index")
        for channel_id, count in summary.statistics.channel_message_counts.items():
            channel = _get_definition(summary.channels, channel_id)
            schema = summary.schemas.get(channel.schema_id)
            counts[channel.topic, schema.name if schema else ""] += count
    return counts


def read_records(file: Path, topics: Topics) -> Iterator[Record]:
    """Yield a file's complete messages on `topics`. Raise DamagedFileError at any damage."""
    if is_ros1(file):
        yield from _read_ros1(file, topics)
        return
    for record in _read_sqlite(file, topics) if _is_sqlite(file) else _read_mcap(file, topics):
        if record.data.startswith(_ZSTD_MAGIC):  # the recorder compressed each message
            record = record._replace(data=_decompress(record.data, "zstd").getvalue())
        yield record


def _get_definition(definitions: dict[int, Item], channel_id: int) -> Item:
    if channel_id not in definitions:
        raise DamagedFileError(f"channel {channel_id} is not defined")
    return definitions[channel_id]


def _open_stream(file: Path) -> Any:
    with _translate_errors():
        return zstandard.open(file) if file.suffix == ".zstd" else file.open("rb")


def _decompress(data: bytes, compression: str) -> io.BytesIO:
    """Return as much of a chunk as can be decompressed."""
    with _translate_errors():
        if compression == "zstd":
            data = zstandard.open(io.BytesIO(data)).read(MAX_RECORD_BYTES)
        elif compression == "bz2":
            data = bz2.BZ2Decompressor().decompress(data, MAX_RECORD_BYTES)
        elif compression == "lz4":
            data = lz4.frame.LZ4FrameDecompressor().decompress(data, MAX_RECORD_BYTES)
    return io.BytesIO(data)


def _read_mcap(file: Path, topics: Topics) -> Iterator[Record]:
    schema_names: dict[int, str] = {}
    channels: dict[int, tuple[str, str]] = {}
    for record in _read_mcap_records(file):
        if isinstance(record, Schema):
            schema_names[record.id] = record.name
        elif isinstance(record, Channel):
            channels[record.id] = record.topic, schema_names.get(record.schema_id, "")
        elif isinstance(record, Message):
            topic, msg_type = _get_definition(channels, record.channel_id)
            if topics is None or topic in topics:
                yield Record(topic, msg_type, record.log_time, record.data)


def _read_mcap_records(file: Path) -> Iterator[Any]:
    end_of_complete_records = 0
    try:
        with _open_stream(file) as stream:
            reader = StreamReader(stream, record_size_limit=MAX_RECORD_BYTES)
            for record in _iterate_translating_errors(reader.records):
                end_of_complete_records = stream.tell()
                yield record
    except DamagedFileError as error:
        if isinstance(error.__cause__, EndOfFile):
            yield from _read_truncated_chunk(file, end_of_complete_records)
        raise


def _read_truncated_chunk(file: Path, offset: int) -> Iterator[Any]:
    """The library's reader discards such a chunk, which can hold a second of frames."""
    with _open_stream(file) as stream, _translate_errors():
        stream.seek(offset)
        remainder = ReadDataStream(stream)
        if remainder.read1() != Opcode.CHUNK or not remainder.read8():
            return
        chunk = Chunk.read(remainder)
    contents = _decompress(chunk.data, chunk.compression)
    size = len(contents.getvalue())
    records = _iterate_translating_errors(StreamReader(contents, skip_magic=True).records)
    yield from (record for record in records if contents.tell() < size)


def _is_sqlite(file: Path) -> bool:
    return file.name.lower().removesuffix(".zstd").endswith(".db3")


@contextmanager
def _open_database(file: Path) -> Iterator[sqlite3.Connection]:
    """Open a database without modifying it, including the messages in its write-ahead log."""
    log = file.with_name(f"{file.name}-wal")
    has_log = log.is_file() and log.stat().st_size > 0
    with tempfile.TemporaryDirectory() as directory:
        uri = f"{file.resolve().as_uri()}?immutable=1"
        with _translate_errors():
            if has_log or file.suffix == ".zstd":
                with _open_stream(file) as stream, open(Path(directory, "copy"), "wb") as copy:
                    shutil.copyfileobj(stream, copy)
                if has_log:
                    shutil.copyfile(log, Path(directory, "copy-wal"))
                uri = Path(directory, "copy").as_uri()
            database = sqlite3.connect(uri, uri=True, check_same_thread=False)
        with closing(database):
            with _translate_errors():  # this accepts a file that is shorter than its header says
                database.execute("PRAGMA writable_schema = ON")
            yield database


def _read_sqlite(file: Path, topics: Topics) -> Iterator[Record]:
    with _open_database(file) as database:
        with _translate_errors():
            rows = database.execute("SELECT CAST(id AS INTEGER), name, type FROM topics").fetchall()
        channels = {row[0] or 0: row[1:] for row in rows if topics is None or row[1] in topics}
        # A cursor reads ahead, and would lose the last complete message, so this fetches one row.
        query = (
            "SELECT id, topic_id, timestamp, data FROM messages "
            f"WHERE id > ? AND topic_id IN ({','.join(map(str, channels))}) ORDER BY id LIMIT 1"
        )
        row_id = -1
        while True:
            with _translate_errors():
                row = database.execute(query, (row_id,)).fetchone()
            if not row:
                return
            row_id, topic_id, recorded_ns, data = row
            topic, msg_type = _get_definition(channels, topic_id)
            yield Record(topic, msg_type, recorded_ns, data)


def _read_ros1(file: Path, topics: Topics) -> Iterator[Record]:
    try:
        with _translate_errors():
            reader = rosbag1.Reader(file)
            reader.open()
    except DamagedFileError:  # it has no index
        with _open_stream(file) as stream:
            stream.readline(20)  # the version
            records = _read_unindexed_ros1(stream, {})
            yield from (record for record in records if not topics or record.topic in topics)
        raise
    with closing(reader):
        selected = [
            connection
            for connection in reader.connections
            if topics is None or connection.topic in topics
        ]
        for connection, recorded_ns, data in _iterate_translating_errors(reader.messages(selected)):
            yield Record(connection.topic, connection.msgtype, recorded_ns, data)


def _read_unindexed_ros1(
    stream: IO[bytes], connections: dict[int, tuple[str, str]]
) -> Iterator[Record]:
    """Use rosbags' record parser, since its reader requires an index."""
    from rosbags.rosbag1.reader import Header, RecordType, read_uint32

    while stream.read(1):
        stream.seek(-1, io.SEEK_CUR)
        with _translate_errors():
            header, size = Header.read(stream), read_uint32(stream)  # type: ignore[arg-type]
            record_type, data = header.get_uint8("op"), stream.read(min(size, MAX_RECORD_BYTES))
        if record_type == RecordType.CHUNK:
            with _translate_errors():
                compression = header.get_string("compression")
            yield from _read_unindexed_ros1(_decompress(data, compression), connections)
        elif record_type == RecordType.CONNECTION:
            with _translate_errors():
                fields = Header.read(io.BytesIO(struct.pack("<I", size) + data))
                msg_type = fields.get_string("type").replace("/", "/msg/")
                connections[header.get_uint32("conn")] = header.get_string("topic"), msg_type
        elif record_type == RecordType.MSGDATA and len(data) == size:
            with _translate_errors():
                connection_id, recorded_ns = header.get_uint32("conn"), header.get_time("time")
            yield Record(*_get_definition(connections, connection_id), recorded_ns, data)
