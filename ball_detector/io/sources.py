"""Open an image, a directory of images, a video or a bag as a `Source`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from ball_detector.arrays import Array
from ball_detector.errors import FrameError, InputError, NoColorError
from ball_detector.io.bag import Bag, list_bag_files, open_bag_source
from ball_detector.io.encodings import decode_image
from ball_detector.io.files import expand_path
from ball_detector.io.image import ImageBuffer
from ball_detector.io.stream import DEFAULT_FRAME_RATE_HZ, Frame, Source, get_natural_sort_key
from ball_detector.io.video import open_video

BagReader = Callable[[Path], Bag]
IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
# Calibration writes images with these suffixes, which are never read as frames of a directory.
REPORT_SUFFIX = ".report.png"
CANDIDATES_SUFFIX = ".candidates.png"
MAX_IMAGE_BYTES = 300_000_000


def open_source(
    path: Path,
    topic: str = "",
    *,
    frame_rate: float | None = None,
    encoding: str = "",
    fallback_reader: BagReader | None = None,
) -> Source:
    """Open an image, a directory of images, a video or a bag.

    Parameters
    ----------
    path
        The file or directory.
    topic
        The image topic of a bag that has several.
    frame_rate
        The rate in Hz of a source with no timestamps. It replaces any that the source has.
    encoding
        Overrides the encoding of a bag's raw images.
    fallback_reader
        Opens a bag if the `bags` extra is not installed.
    """
    if not path.is_file() and not path.is_dir():
        raise InputError(f"{path} does not exist; give an image, a directory, a video or a bag")
    if path.name == "metadata.yaml":
        path = path.parent
    if list_bag_files(path):
        bag = _get_bag_reader(path, fallback_reader)(path)
        source = open_bag_source(bag, path, topic, encoding)
    elif path.is_dir():
        source = _open_images(path, list_images(path))
    elif path.suffix.lower() in IMAGE_SUFFIXES:
        source = _open_images(path, [path])
    else:
        source = open_video(path)
    return source if frame_rate is None else source.with_frame_rate(frame_rate)


def read_frames(
    path: str | os.PathLike[str], topic: str = "", *, frame_rate: float | None = None
) -> Iterator[Frame]:
    """Read an image, a directory of images, a video or a bag.

    Parameters
    ----------
    path : str or path
    topic : str, optional
        The image topic of a bag that has several.
    frame_rate : float, optional
        In Hz, for a source with no timestamps, such as a directory. The default is 30.

    Returns
    -------
    iterator of Frame
        A frame that cannot be decoded is skipped with a logged warning.

    Raises
    ------
    InputError
        If `path` does not exist or has no readable frames.
    """
    return open_source(expand_path(path), topic, frame_rate=frame_rate).read_valid_frames()


def list_source_files(path: Path) -> list[Path]:
    """Return `path` and every file that `open_source` reads for it."""
    if path.name == "metadata.yaml":
        path = path.parent
    if not path.is_dir():
        return [path]
    return [path, path / "metadata.yaml", *(list_bag_files(path) or list_images(path))]


def list_images(directory: Path) -> list[Path]:
    """Return the image files of a directory in natural order."""
    # Names that start with a dot are thumbnails and macOS resource forks.
    files = [
        file
        for file in directory.iterdir()
        if file.suffix.lower() in IMAGE_SUFFIXES
        and not file.name.startswith(".")
        and not file.name.endswith((REPORT_SUFFIX, CANDIDATES_SUFFIX))
    ]
    return sorted(files, key=get_natural_sort_key)


def read_image(path: Path) -> ImageBuffer:
    """Return an image file as 8-bit colour, rotated as its EXIF orientation says."""
    if (image := read_image_array(path)).ndim == 2:
        raise NoColorError(f"{path} is greyscale, with no colour; use a colour image")
    return ImageBuffer(image)


def read_image_array(path: Path, *, keeps_depth: bool = False) -> Array:
    """Return an image file as BGR (H, W, 3), or as (H, W) if it is greyscale."""
    try:
        if path.stat().st_size > MAX_IMAGE_BYTES:
            raise FrameError(f"{path} exceeds the limit of {MAX_IMAGE_BYTES:,} bytes; downscale it")
        return decode_image(path.read_bytes(), str(path), keeps_depth=keeps_depth)
    except OSError as error:
        raise FrameError(f"cannot read {path}: {error.strerror}; check the path") from error


def _get_bag_reader(path: Path, fallback_reader: BagReader | None) -> BagReader:
    try:
        from ball_detector.io.bag_reader import read_bag
    except ImportError as error:
        if fallback_reader:
            return fallback_reader
        raise InputError(
            f"reading {path} needs two more libraries ({error}): `pip install rosbags mcap`. "
            "Without them, replay.launch.py can still play it through the detector node"
        ) from None
    return read_bag


def _open_images(path: Path, files: list[Path]) -> Source:
    if not files:
        raise InputError(
            f"{path} holds no images and no bag files; give the directory that has the PNG, "
            "JPEG, .mcap or .db3 files"
        )

    def read_images() -> Iterator[Frame]:
        for index, file in enumerate(files):
            try:
                pixels: ImageBuffer | FrameError = read_image(file)
            except FrameError as error:
                pixels = error
            yield Frame(file.name, round(index * 1e9 / DEFAULT_FRAME_RATE_HZ), pixels)

    names = [file.name for file in files]
    return Source(read_images(), len(files), is_rate_assumed=len(files) > 1, frame_names=names)
