import shutil
import sqlite3
import tracemalloc
from collections import Counter
from contextlib import closing, suppress

import cv2
import numpy as np
import pytest

from ball_detector.errors import FrameError, InputError, NoColorError
from ball_detector.geometry import Circle
from ball_detector.io.sources import open_source
from support import encode, scenes

IMAGE = scenes.render_ball("red", Circle(60, 40, 20), size=(160, 120))
RAW_FIELDS = encode.to_raw_fields(IMAGE)
CONTAINERS = ("mcap", "sqlite3", "ros1")


def list_frames(path, topic=""):
    return list(open_source(path, topic).read_valid_frames())


def assert_bag_content(path, frame_count):
    """Assert that the bag has `frame_count` frames, and that the last is IMAGE."""
    frames = list_frames(path)
    assert len(frames) == frame_count
    assert np.array_equal(frames[-1].bgr, IMAGE)


def get_storage_file(bag):
    if bag.is_file():
        return bag
    return next(file for file in bag.iterdir() if file.suffix != ".yaml")


def truncate_file(path, fraction):
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * fraction)])


@pytest.mark.parametrize("container", CONTAINERS)
def test_bag_is_read_completely_or_up_to_its_truncation(bags, tmp_path, container, caplog):
    images = [encode.to_raw_fields(IMAGE, "rgb8")] * 40
    bag = bags.write_bag(tmp_path, container, images, camera=scenes.create_pinhole_camera())
    frames = list_frames(bag)
    expected_stamps_ns = [bags.START_NS + index * bags.PERIOD_NS for index in range(40)]
    assert [frame.stamp_ns for frame in frames] == expected_stamps_ns
    assert np.array_equal(frames[-1].bgr, IMAGE)
    assert frames[0].camera_info.width == 640
    assert not caplog.text

    truncate_file(get_storage_file(bag), 0.6)
    if bag.is_dir():
        (bag / "metadata.yaml").unlink()  # a killed recorder writes no metadata
    frames = list_frames(bag)
    assert 20 <= len(frames) <= 24
    assert np.array_equal(frames[-1].bgr, IMAGE)
    assert f"after {len(frames)} frames" in caplog.text


def test_open_source_raises_and_lists_topics_when_bag_has_several(bags, tmp_path):
    images = [encode.to_compressed_fields(IMAGE)] * 2
    bag = bags.write_bag(tmp_path, "mcap", images, ("/left", "/right"))
    with pytest.raises(InputError, match=r"(?s)several.*/left \(2 frames\).*/right"):
        open_source(bag)
    assert len(list_frames(bag, "right")) == 2


@pytest.mark.parametrize("container", CONTAINERS)
def test_peak_memory_is_independent_of_bag_length(bags, tmp_path, container):
    peak_bytes = {}
    for frame_count in (60, 600):
        directory = tmp_path / str(frame_count)
        directory.mkdir()
        source = open_source(bags.write_bag(directory, container, [RAW_FIELDS] * frame_count))
        tracemalloc.start()
        assert sum(1 for _ in source.read_valid_frames()) == frame_count
        _, peak_bytes[frame_count] = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak_bytes[600] < peak_bytes[60] + 1.5e6  # the longer bag is 31 MB larger


def read_first_frame_width(bag, topic=""):
    """Return the width of the topic's first frame, or None if the topic has no colour."""
    try:
        return next(open_source(bag, topic).read_valid_frames()).image.width
    except NoColorError:
        return None


@pytest.mark.usefixtures("bags")
def test_third_party_bags_yield_color_frames_or_raise_no_color_error(shared):
    recordings = shared / "recordings"
    assert read_first_frame_width(recordings / "fiducials_aruco_images.bag") == 1280
    assert read_first_frame_width(recordings / "ros2bag_tools_images") is None
    for bag in (recordings / "ctu_raw.bag", recordings / "ctu_compressed.bag"):
        with pytest.raises(InputError, match="several") as exc_info:
            open_source(bag)
        topics = [line.split()[0] for line in str(exc_info.value).splitlines()[1:]]
        width_counts = Counter(read_first_frame_width(bag, topic) for topic in topics)
        assert width_counts == {640: 1, None: 3}


@pytest.mark.parametrize(
    ("container", "compression"),
    [
        *(("mcap", mode) for mode in ("FILE", "MESSAGE", "STORAGE")),
        *(("sqlite3", mode) for mode in ("FILE", "MESSAGE")),
        *(("ros1", codec) for codec in ("BZ2", "LZ4")),
    ],
)
def test_compressed_bag_is_read_as_directory_as_file_and_when_truncated(
    bags, tmp_path, caplog, container, compression
):
    noise_images = np.random.default_rng(0).integers(0, 256, (59, *IMAGE.shape), np.uint8)
    fields = map(encode.to_raw_fields, [*noise_images, IMAGE])
    bag = bags.write_bag(tmp_path, container, fields, compression=compression)
    storage_file = get_storage_file(bag)
    assert_bag_content(bag, frame_count=60)
    assert_bag_content(storage_file, frame_count=60)
    assert not caplog.text

    truncate_file(storage_file, 0.7)
    images = [frame.bgr for frame in list_frames(storage_file)]
    assert 30 < len(images) < 45
    assert np.array_equal(images, noise_images[: len(images)])
    assert "truncated" in caplog.text


@pytest.mark.parametrize("container", ["mcap", "sqlite3"])
def test_split_bag_of_killed_recorder_is_read_in_order(bags, tmp_path, container):
    """The bag has no metadata, and the compression of its last file was interrupted."""
    split_bag = tmp_path / "split"
    split_bag.mkdir()
    for split_index, compression in ((0, "FILE"), (9, "FILE"), (10, ""), (10, "FILE")):
        directory = tmp_path / f"{split_index}{compression}"
        directory.mkdir()
        is_last = split_index == 10
        images = [encode.to_raw_fields(IMAGE if is_last else 255 - IMAGE)] * 4
        bag = bags.write_bag(directory, container, images, compression=compression)
        storage_file = get_storage_file(bag)
        data = storage_file.read_bytes()
        if is_last and compression:
            data = data[:99]
        (split_bag / f"run_{split_index}{''.join(storage_file.suffixes)}").write_bytes(data)
    assert_bag_content(split_bag, frame_count=12)


def test_missing_storage_file_logs_warning(bags, tmp_path, caplog):
    bag = bags.write_bag(tmp_path, "mcap", [RAW_FIELDS] * 3)
    (bag / "metadata.yaml").write_text("relative_file_paths: [run_0.mcap, run_1.mcap]")
    assert_bag_content(bag / "metadata.yaml", frame_count=3)
    assert "1 of its 2 files" in caplog.text


def test_sqlite_write_ahead_log_is_read_without_modifying_the_bag(bags, tmp_path):
    bag = bags.write_bag(tmp_path, "sqlite3", [RAW_FIELDS] * 5)
    with closing(sqlite3.connect(get_storage_file(bag), isolation_level=None)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        columns = "topic_id, timestamp, data"
        connection.execute(f"INSERT INTO messages({columns}) SELECT {columns} FROM messages")
        snapshot = shutil.copytree(bag, tmp_path / "snapshot")
    original_files = {file: file.read_bytes() for file in snapshot.iterdir()}
    assert_bag_content(snapshot, frame_count=10)
    assert {file: file.read_bytes() for file in snapshot.iterdir()} == original_files


@pytest.mark.parametrize("container", CONTAINERS)
def test_corrupt_bag_yields_frames_or_raises_package_error(bags, tmp_path, container):
    images = [encode.to_raw_fields(IMAGE[:8, :8])] * 5
    bag = bags.write_bag(tmp_path, container, images, camera=scenes.create_pinhole_camera())
    storage_file = get_storage_file(bag)
    original = np.fromfile(storage_file, np.uint8)
    rng = np.random.default_rng(0)
    frame_count = 0
    for _ in range(40):
        corrupt = original.copy()
        corrupt[rng.integers(0, len(original), 4)] = rng.integers(0, 256, 4)
        max_length = rng.integers(len(original) // 2, 2 * len(original))
        corrupt[:max_length].tofile(storage_file)
        with suppress(FrameError, InputError):
            frame_count += len(list_frames(storage_file))
    assert frame_count > 40


def test_annotated_video_has_frame_rate_of_bag(bags, cli, tmp_path, model_file):
    bag = bags.write_bag(tmp_path, "mcap", [RAW_FIELDS] * 5, period_ns=125_000_000)
    video_path = tmp_path / "annotated.mp4"
    cli("detect", bag, "--model", model_file("red"), "--annotated", video_path)
    assert cv2.VideoCapture(str(video_path)).get(cv2.CAP_PROP_FPS) == pytest.approx(8)


def test_topic_selection_ignores_unsupported_transports(bags, tmp_path):
    topics = ("/cam/image/compressed", "/cam/image/compressedDepth", "/cam/image/zstd")
    bag = bags.write_bag(tmp_path, "mcap", [encode.to_compressed_fields(IMAGE, "png")] * 2, topics)
    assert_bag_content(bag, frame_count=2)
