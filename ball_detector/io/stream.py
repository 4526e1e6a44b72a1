"""The `Frame` and `Source` types that every reader returns."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ball_detector.arrays import Array
from ball_detector.errors import FrameError, InputError, NoColorError
from ball_detector.io.image import ImageBuffer

DEFAULT_FRAME_RATE_HZ = 30.0
FRAME_RATE_RANGE_HZ = (0.01, 10_000.0)
MAX_SKIP_WARNINGS = 5
logger = logging.getLogger("ball_detector")


@dataclass(frozen=True)
class Frame:
    """One frame of an image file, directory, video or bag.

    Attributes
    ----------
    name : str
        The file name, or the frame number from 0.
    stamp_ns : int
        The timestamp. For a video, it counts from the start.
    camera_info : CameraInfo or None
        In a bag, the latest one.
    """

    name: str
    stamp_ns: int
    pixels: ImageBuffer | FrameError  # the error, if the frame could not be decoded
    message: Any = None  # from a bag: the recorded Image or CompressedImage
    camera_info: Any = None
    recorded_ns: int | None = None  # from a bag: the time at which the message was recorded

    @property
    def stamp(self) -> float:
        """The timestamp in seconds."""
        return self.stamp_ns / 1e9

    @property
    def bgr(self) -> Array:
        """The pixels as uint8 BGR (H, W, 3)."""
        return self.image.to_bgr()

    @property
    def image(self) -> ImageBuffer:
        """The pixels in their original layout. Raises FrameError if decoding failed."""
        if isinstance(self.pixels, FrameError):
            raise self.pixels
        return self.pixels

    @property
    def frame_id(self) -> str:
        """The camera's TF frame, or '' if the source does not name one."""
        return self.message.header.frame_id if self.message else ""


@dataclass(frozen=True)
class Source:
    """A sequence of frames that can be read once."""

    frames: Iterator[Frame]
    count: int | None
    frame_rate: float = DEFAULT_FRAME_RATE_HZ
    is_rectified: bool = False
    is_rate_assumed: bool = False  # whether the timestamps are derived from a guessed frame rate
    frame_names: Sequence[str] = ()  # if the frames are image files

    def with_frame_rate(self, frame_rate: float) -> Source:
        """Return the source with evenly spaced timestamps from 0, at `frame_rate` Hz."""
        validate_frame_rate(frame_rate)
        frames = (
            replace(frame, stamp_ns=round(index * 1e9 / frame_rate), recorded_ns=None)
            for index, frame in enumerate(self.frames)
        )
        return replace(self, frames=frames, frame_rate=frame_rate, is_rate_assumed=False)

    def warn_if_rate_is_assumed(self, option: str) -> None:
        """Log the assumed frame rate, if there is one. `option` is how the user sets the rate."""
        if self.is_rate_assumed:
            logger.warning(
                "the source has no timestamps, so times and velocities assume a frame rate of "
                "%g Hz; give the true rate with %s",
                self.frame_rate,
                option,
            )

    def read_valid_frames(self) -> Iterator[Frame]:
        """Yield the frames of `read_all_frames` that could be decoded."""
        return (frame for frame in self.read_all_frames() if isinstance(frame.pixels, ImageBuffer))

    def read_all_frames(self) -> Iterator[Frame]:
        """Yield every frame, and log those that cannot be decoded. Raise if none can."""
        valid_count = 0
        skipped_count = 0
        last_error = None
        for frame in self.frames:
            if isinstance(frame.pixels, FrameError):
                skipped_count += 1
                last_error = frame.pixels
                is_mono_topic = frame.message and isinstance(last_error, NoColorError)
                if self.count == 1 or (is_mono_topic and not valid_count):
                    raise last_error
                if skipped_count <= MAX_SKIP_WARNINGS:
                    logger.warning("skipped frame %s: %s", frame.name, last_error)
            else:
                valid_count += 1
            yield frame
        if not valid_count:
            raise last_error or InputError("the source holds no frames; check the file")
        if skipped_count > MAX_SKIP_WARNINGS:
            logger.warning("skipped %d frames in total", skipped_count)


def validate_frame_rate(frame_rate: float) -> None:
    """Raise InputError if a frame rate in Hz is out of range."""
    low, high = FRAME_RATE_RANGE_HZ
    if not low <= frame_rate <= high:
        raise InputError(f"the frame rate is {frame_rate:g}; give from {low:g} to {high:g} Hz")


def get_natural_sort_key(path: Path) -> list[Any]:
    """Return a sort key that puts frame10 after frame9."""
    parts = re.split(r"([0-9]+)", path.name.casefold())
    return [[int(part) if index % 2 else part for index, part in enumerate(parts)], path.name]
