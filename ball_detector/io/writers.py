"""Write output files. Every command and node writes through `open_output`."""

from __future__ import annotations

import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2

from ball_detector.arrays import Array
from ball_detector.errors import InputError, OverwriteError
from ball_detector.io.provenance import is_unmodified_output, read_checksum, record_checksum
from ball_detector.io.sources import IMAGE_SUFFIXES
from ball_detector.io.stream import Frame, Source

FrameWriter = Callable[[Frame, Array], None]
_VIDEO_CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}
_FRAME_NUMBER_DIGITS = 6
_PROBE_BYTES = 1 << 16  # at least one block on any file system


class OverwritePolicy:
    """Decides which existing files a command may replace.

    Parameters
    ----------
    inputs
        The command's input files and directories, which are never replaced. None is skipped.
    overwrite
        Whether to replace a file that this package did not write, or that was edited since.
    option
        How the user sets `overwrite`, for error messages.
    """

    def __init__(
        self,
        inputs: Iterable[Path | None] = (),
        *,
        overwrite: bool = False,
        option: str = "--overwrite",
    ) -> None:
        self.overwrite = overwrite
        self.option = option
        self._input_ids = {_get_file_id(path) for path in inputs if path and os.path.exists(path)}

    def validate_not_input(self, path: Path) -> None:
        """Raise OverwriteError if `path` is one of the inputs, or a link to one."""
        if path.exists() and _get_file_id(path) in self._input_ids:
            raise OverwriteError(
                f"{path} is an input of this command, which even {self.option} does not replace; "
                "choose another output"
            )

    def validate(self, path: Path, is_replaceable: Callable[[Path], bool] | None = None) -> None:
        """Raise OverwriteError if writing a file at `path` would lose data.

        `is_replaceable` replaces the default test, which passes the package's unmodified outputs.
        """
        self.validate_not_input(path)
        if path.is_dir():
            raise OverwriteError(f"{path} is a directory; give the name of a file")
        if self.overwrite or not path.is_file() or not path.stat().st_size:
            return
        if not (is_replaceable or is_unmodified_output)(path):
            cause = "exists, and is not an earlier output of this command"
            if read_checksum(path) and not is_unmodified_output(path):
                cause = "was edited or renamed after ball_detector wrote it"
            raise OverwriteError(
                f"{path} {cause}; choose another output, or give {self.option} to replace it"
            )


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


@contextmanager
def open_output(
    path: Path, policy: OverwritePolicy, is_replaceable: Callable[[Path], bool] | None = None
) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` if the block succeeds.

    Raises OverwriteError if `policy.validate` does, and InputError if the write fails. In both
    cases the old file is unchanged.
    """
    policy.validate(path, is_replaceable)
    if path.exists() and not path.is_file():
        yield path  # a pipe or a device is written in place
        return
    resolved_path = path.resolve()  # a symbolic link must keep pointing at the new file
    temp_path = resolved_path.with_name(f".{uuid.uuid4().hex}.tmp{path.suffix}")
    try:
        resolved_path.parent.mkdir(parents=True, exist_ok=True)
        temp_path.touch()
        yield temp_path
        record_checksum(temp_path, resolved_path)
        with temp_path.open("rb") as file:
            os.fsync(file.fileno())
        if resolved_path.exists():
            shutil.copymode(resolved_path, temp_path)
        policy.validate(path, is_replaceable)  # it may have been edited during a long run
        temp_path.replace(resolved_path)
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror or error}; free some space or choose another "
            "path"
        ) from error
    finally:
        if os.path.lexists(temp_path):
            temp_path.unlink()


def validate_image_path(path: Path, policy: OverwritePolicy) -> None:
    """Raise InputError unless `write_image` may write `path`."""
    if path.suffix.lower() not in IMAGE_SUFFIXES - {".pgm"}:
        raise InputError(f"{path} has no image file extension; end it in .png or .jpg")
    policy.validate(path)


def write_image(path: Path, image: Array, policy: OverwritePolicy | None = None) -> None:
    """Write a BGR or greyscale image in the format that the extension of `path` names."""
    if path.suffix.lower() == ".ppm":
        image = _convert_to_bgr(image)
    is_encoded, data = cv2.imencode(path.suffix, image)
    if not is_encoded:
        raise InputError(f"cannot encode {path} as {path.suffix}; end its name in .png or .jpg")
    with open_output(path, policy or OverwritePolicy()) as temp_path:
        temp_path.write_bytes(data.tobytes())


def list_output_files(path: Path, source: Source, *, is_grey: bool) -> list[Path]:
    """Return the files that `open_frame_writer` could replace, to validate before any work."""
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES and source.count != 1:
        raise InputError(
            f"{path} holds one image but the source has several frames; give a directory or an .mp4"
        )
    if suffix in _VIDEO_CODECS or suffix in IMAGE_SUFFIXES:
        return [path]
    if path.exists() and not path.is_dir():
        raise InputError(
            f"{path} is a file with no image or video extension; give a directory, or a name "
            "that ends in .png, .jpg, .mp4 or .avi"
        )
    if source.frame_names:
        used_stems: set[str] = set()
        return [path / _get_file_name(name, is_grey, used_stems) for name in source.frame_names]
    # The frame count of a recording is only an estimate, so every numbered file counts.
    pattern = rf"[0-9]{{{_FRAME_NUMBER_DIGITS},}}\.{'png' if is_grey else 'jpg'}"
    return sorted(file for file in path.glob("*") if re.fullmatch(pattern, file.name))


@contextmanager
def open_frame_writer(
    path: Path, source: Source, policy: OverwritePolicy, *, is_grey: bool = False
) -> Iterator[FrameWriter]:
    """Yield a function that writes one image for each frame to an image, video or directory."""
    suffix = path.suffix.lower()
    if suffix in _VIDEO_CODECS:
        with open_output(path, policy) as temp_path:
            yield from _write_video(temp_path, _VIDEO_CODECS[suffix], source.frame_rate)
        return
    used_stems: set[str] = set()

    def write_frame(frame: Frame, image: Array) -> None:
        if suffix in IMAGE_SUFFIXES:
            write_image(path, image, policy)
        else:
            write_image(path / _get_file_name(frame.name, is_grey, used_stems), image, policy)

    yield write_frame


def _get_file_name(frame_name: str, is_grey: bool, used_stems: set[str]) -> str:
    """Return a frame's output file name. Greyscale outputs are PNG, which keeps exact values."""
    if frame_name.isdigit():
        return frame_name.zfill(_FRAME_NUMBER_DIGITS) + (".png" if is_grey else ".jpg")
    if not is_grey:
        return frame_name
    stem = Path(frame_name).stem
    if stem in used_stems:  # the source has both a.jpg and a.png
        stem = frame_name
    used_stems.add(stem)
    return f"{stem}.png"


def _convert_to_bgr(image: Array) -> Array:
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image


def _write_video(path: Path, codec: str, frame_rate: float) -> Iterator[FrameWriter]:
    writer: Any = cv2.VideoWriter()
    size = (0, 0)
    frame_count = 0

    def write_frame(_: Frame, image: Array) -> None:
        nonlocal size, frame_count
        if not writer.isOpened():
            size = (image.shape[1], image.shape[0])
            if not writer.open(str(path), cv2.VideoWriter.fourcc(*codec), frame_rate, size):
                raise OSError(f"OpenCV cannot open a {codec} video of {size[0]}x{size[1]}")
        # OpenCV silently drops a frame of another size.
        writer.write(cv2.resize(_convert_to_bgr(image), size))
        frame_count += 1

    try:
        yield write_frame
    finally:
        writer.release()
    if path.is_file():
        _verify_video(path, frame_count)


def _verify_video(path: Path, expected_count: int) -> None:
    """Raise OSError if a video is incomplete. OpenCV's writer does not report write errors."""
    # If the file cannot grow, then the index at its end is probably truncated.
    size = path.stat().st_size
    with path.open("ab") as file:
        file.write(bytes(_PROBE_BYTES))
    os.truncate(path, size)
    capture = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG)
    capture.set(cv2.CAP_PROP_FORMAT, -1)  # reads packets without decoding them
    frame_count = sum(capture.grab() for _ in range(expected_count))
    capture.release()
    if frame_count < expected_count:
        raise OSError(f"only {frame_count} of {expected_count} frames were written")
