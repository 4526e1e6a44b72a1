"""Read a video's frames with their timestamps, rotated as its metadata says."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from pathlib import Path

import cv2

from ball_detector.errors import FrameError, InputError
from ball_detector.io.image import ImageBuffer, validate_image_size
from ball_detector.io.stream import DEFAULT_FRAME_RATE_HZ, FRAME_RATE_RANGE_HZ, Frame, Source

# OpenCV fails a read both at a damaged frame and at the end of the file.
MAX_CONSECUTIVE_FAILED_READS = 1000
_ROTATIONS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}
_TEXT_SUFFIXES = (".txt", ".csv", ".yaml")  # FFmpeg would render these as ANSI art
_MATROSKA_MAGIC = b"\x1a\x45\xdf\xa3"
_FRAME_COUNT_TOLERANCE = 2  # only AVI's frame count is exact
_MAX_GAP_PERIODS = 1.5
logger = logging.getLogger("ball_detector")


def open_video(path: Path) -> Source:
    """Open any video that OpenCV's FFmpeg back end reads."""
    # An absolute path cannot be mistaken for a URL or a GStreamer pipeline.
    capture = cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG)
    if not capture.isOpened() or path.suffix.lower() in _TEXT_SUFFIXES:
        if path.suffix.lower() in (".mp4", ".mov", ".m4v"):
            raise InputError(
                f"{path} is not a readable video; if its recording was interrupted, it has no "
                "index and needs repair"
            )
        raise InputError(
            f"{path} is not an image, a bag or a readable video; "
            "give a file such as photo.jpg, match.mcap or clip.mp4, or a directory"
        )
    validate_image_size(
        int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
    )
    frame_count = max(0, int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))
    frame_rate = capture.get(cv2.CAP_PROP_FPS)
    # A raw MJPEG or H.264 stream has no duration, and FFmpeg reports 25 Hz for it. An unfinished
    # Matroska file has no duration either, but does have timestamps.
    is_rate_assumed = not frame_count and not _is_matroska(path)
    if not FRAME_RATE_RANGE_HZ[0] <= frame_rate <= FRAME_RATE_RANGE_HZ[1]:
        frame_rate = DEFAULT_FRAME_RATE_HZ
        is_rate_assumed = True
    frames = _read_frames(capture, path, frame_count, 1e9 / frame_rate)
    return Source(frames, frame_count or None, frame_rate, is_rate_assumed=is_rate_assumed)


def _is_matroska(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MATROSKA_MAGIC)) == _MATROSKA_MAGIC


def _read_frames(
    capture: cv2.VideoCapture, path: Path, expected_count: int, period_ns: float
) -> Iterator[Frame]:
    """Yield each frame. A damaged one keeps its number, and has an error for its pixels."""
    rotation = _disable_auto_rotation(capture)
    index = 0
    failed_count = 0
    previous_ns = -period_ns
    gap_index = None  # of the first frame that follows a gap in the timestamps
    try:
        while failed_count < MAX_CONSECUTIVE_FAILED_READS:
            image = capture.read()[1]
            if image is None:
                failed_count += 1
                continue
            # Phones vary their frame rate. Some decoders report no time for the last frames.
            stamp_ns = capture.get(cv2.CAP_PROP_POS_MSEC) * 1e6
            if stamp_ns <= previous_ns:
                stamp_ns = previous_ns + (failed_count + 1) * period_ns
            if index and stamp_ns - previous_ns > (failed_count + _MAX_GAP_PERIODS) * period_ns:
                gap_index = gap_index or index
            for offset in range(1, failed_count + 1):
                damaged_ns = previous_ns + (stamp_ns - previous_ns) * offset / (failed_count + 1)
                error = FrameError(f"the frame is damaged in {path}")
                yield Frame(str(index), round(max(damaged_ns, 0)), error)
                index += 1
            if rotation is not None:
                image = cv2.rotate(image, rotation)
            yield Frame(str(index), round(max(stamp_ns, 0)), ImageBuffer(image))
            index += 1
            failed_count = 0
            previous_ns = stamp_ns
    finally:
        capture.release()
    is_truncated = index < expected_count - _FRAME_COUNT_TOLERANCE
    is_count_exact = path.suffix.lower() == ".avi"
    if index < expected_count and (gap_index or (is_count_exact and not is_truncated)):
        logger.warning(
            "%s has only %d of its %d frames, so frames are renumbered after %s",
            path,
            index,
            expected_count,
            f"the gap at frame {gap_index}" if gap_index else "any that is damaged",
        )
    elif is_truncated:
        end_s = max(previous_ns, 0) / 1e9
        logger.warning(
            "%s ends after %d of its %d frames (%.2f s)", path, index, expected_count, end_s
        )


def _disable_auto_rotation(capture: cv2.VideoCapture) -> int | None:
    """Disable OpenCV's own rotation, and return the `cv2.rotate` code that the video needs.

    OpenCV 4.11 does not rotate by default, and 4.6 reports the angle with the wrong sign.
    """
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)
    degrees = round(capture.get(cv2.CAP_PROP_ORIENTATION_META))
    return _ROTATIONS.get((-degrees if cv2.__version__.startswith("4.6.") else degrees) % 360)
