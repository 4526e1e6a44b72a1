"""Load a data set of any format, and read each labelled frame with its pixels."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ball_detector.arrays import Array
from ball_detector.datasets.annotations import ROTATION_HINT, Dataset, ImageAnnotations, Label
from ball_detector.datasets.coco import parse_coco
from ball_detector.datasets.csv_labels import open_table, read_table
from ball_detector.datasets.masks import contains_masks, read_masks
from ball_detector.datasets.orientation import RotationVotes
from ball_detector.datasets.per_image import list_annotation_files, read_annotation_files, read_json
from ball_detector.datasets.yolo import CLASS_LISTS, read_yolo
from ball_detector.errors import FrameError, InputError
from ball_detector.io.bag import list_bag_files
from ball_detector.io.image import ImageBuffer
from ball_detector.io.sources import IMAGE_SUFFIXES, list_images, open_source, read_image
from ball_detector.io.stream import DEFAULT_FRAME_RATE_HZ, Frame

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_YAML_SUFFIXES = (".yaml", ".yml")
_DEFAULT_FILE_NAMES = ("labels.csv", "data.yaml", "_annotations.coco.json", "_annotations.csv")
_ANNOTATION_DIRECTORIES = (".", "Annotations", "annotations", "labels")
_FORMATS = (
    "a CSV file, a COCO .json, a YOLO data.yaml, or a directory of VOC, labelme or mask files"
)
logger = logging.getLogger("ball_detector")


def is_dataset(path: Path) -> bool:
    """Return whether `path` holds labels, as opposed to frames in which to search."""
    if path.is_dir():
        # A directory of frames may hold a labels.csv for `evaluate`, and still be searched unaided.
        labels = _find_labels(path)
        is_evaluation_csv = labels == path / "labels.csv" and list_images(path)
        return contains_masks(path) or bool(labels and not is_evaluation_csv)
    is_text = path.suffix.lower() in (*TABLE_SUFFIXES, *_YAML_SUFFIXES, ".json", ".xml")
    return path.name in CLASS_LISTS or (is_text and path.name != "metadata.yaml")


def _find_labels(directory: Path) -> Path | None:
    """Return the label file or directory of an export."""
    parent_yaml = directory.absolute().parent / "data.yaml"
    if (directory / "labels").is_dir() and parent_yaml.is_file():
        raise InputError(f"{directory} is one split of a YOLO data set; give {parent_yaml}")
    paths = [directory / name for name in _DEFAULT_FILE_NAMES]
    paths += filter(list_annotation_files, (directory / name for name in _ANNOTATION_DIRECTORIES))
    paths += [directory / name for name in CLASS_LISTS]
    if (directory / "images").is_dir():
        paths.append(directory / "masks")
    return next(filter(Path.exists, paths), None)


def load_dataset(
    path: Path, split: str, source: Path | None = None, montage_path: Path | None = None
) -> Dataset:
    """Return the labels of the `calibrate` or the `test` split. `source` holds their frames.

    `montage_path` is the output of `evaluate`, which a repeated run must not read as a frame.
    """
    if source and not source.exists():
        raise InputError(f"{source} does not exist; give --source a directory, a video or a bag")
    directory = None if not source or _is_recording(source) else source
    if directory and directory.is_file():
        directory = directory.parent
    if path.is_dir() and not contains_masks(path):
        path = _find_labels(path) or path
    suffix = path.suffix.lower()
    if path.name in CLASS_LISTS or suffix in _YAML_SUFFIXES:
        return read_yolo(path, split, directory, montage_path)
    if suffix == ".xml" or (
        path.is_dir() and not contains_masks(path) and list_annotation_files(path)
    ):
        return read_annotation_files(path, directory)
    if path.is_dir() or suffix in IMAGE_SUFFIXES:
        if not (source or contains_masks(path if path.is_dir() else path.parent)):
            raise InputError(f"{path} holds no labels; give {_FORMATS}, with --source for masks")
        return read_masks(path, directory)
    if suffix == ".json":
        document = read_json(path)
        if isinstance(document, dict) and "shapes" in document:
            return read_annotation_files(path, directory)
        return parse_coco(document, path, directory)
    if suffix not in TABLE_SUFFIXES and _is_recording(path) and suffix:
        raise InputError(
            f"{path} is not a label file; give {_FORMATS}, and a recording as --source"
        )
    return read_table(open_table(path), split, directory)


def _is_recording(path: Path) -> bool:
    is_video = path.is_file() and path.suffix.lower() not in IMAGE_SUFFIXES
    return is_video or bool(list_bag_files(path))


class LabeledFrame(NamedTuple):
    """A frame and its labels."""

    name: str
    bgr: Array
    labels: list[Label]
    stamp: float = 0.0
    frame_id: str = ""


class _EncodedFrame(NamedTuple):
    name: str
    labels: ImageAnnotations
    decode: Callable[[], ImageBuffer]
    stamp: float
    frame_id: str = ""


class LabeledFrameReader:
    """Reads the frames of a data set one at a time, and counts those that are missing."""

    def __init__(
        self,
        dataset: Dataset,
        source: Path | None = None,
        topic: str = "",
        frame_rate: float | None = None,
    ) -> None:
        self.unlabeled_count = dataset.unlabeled_count  # frames that the labels do not mention
        self._dataset = dataset
        self._source = source
        self._topic = topic
        self._frame_rate = frame_rate
        self._missing_count = 0
        self._missing_reason = ""
        self._rotation_votes = RotationVotes()

    def read(
        self,
        ball_classes: Collection[str] = (),
        is_selected: Callable[[ImageAnnotations], bool] = lambda _: True,
        on_unlabeled: Callable[[Frame], object] = lambda _: None,
    ) -> Iterator[LabeledFrame]:
        """Yield the selected frames. Call `validate` afterwards.

        `on_unlabeled` is called, in order, with each valid frame of a recording that has no labels.
        """
        recording = self._source if self._source and _is_recording(self._source) else None
        for name, image_labels, decode, stamp, frame_id in (
            self._read_recording(recording, on_unlabeled) if recording else self._read_images()
        ):
            if not is_selected(image_labels):
                continue
            try:
                bgr = decode().to_bgr()
            except FrameError as error:
                if image_labels.class_names or not self._dataset.is_detect_output:
                    self._count_missing(str(error))
                else:
                    logger.warning("skipped frame %s: %s", name, error)
                continue
            labels = self._create_labels(name, image_labels, bgr)
            balls = [x.circle for x in labels if x.class_name in ball_classes and not x.is_crowd]
            if balls and not self._dataset.is_detect_output:
                largest = max(balls, key=lambda circle: circle.radius)
                self._rotation_votes.add_frame(
                    bgr, largest, None if recording else image_labels.path
                )
            yield LabeledFrame(name, bgr, labels, stamp, frame_id)

    def validate(self) -> None:
        """Raise InputError if a labelled frame was unreadable, or if the labels are rotated."""
        if self._missing_count:
            raise InputError(
                f"{self._missing_count} of the {len(self._dataset.images)} frames in "
                f"{self._dataset.path} could not be read: {self._missing_reason}"
            )
        if problem := self._rotation_votes.problem:
            raise InputError(f"{self._dataset.path}: {problem}, {ROTATION_HINT}")

    def _count_missing(self, reason: str, count: int = 1) -> None:
        self._missing_count += count
        self._missing_reason = self._missing_reason or reason

    def _read_images(self) -> Iterator[_EncodedFrame]:
        for index, image_labels in enumerate(self._dataset.images.values()):
            path = image_labels.path
            if os.path.isfile(path):
                stamp = index / (self._frame_rate or DEFAULT_FRAME_RATE_HZ)
                yield _EncodedFrame(path.name, image_labels, partial(read_image, path), stamp)
            else:
                frame = f"frame {path.name}" if path.name.isdecimal() else path
                self._count_missing(
                    f"{frame} does not exist; give --source the directory, video or bag that has "
                    "the frames, or remove the missing ones from the labels"
                )
        if self._source and self._source.is_dir() and self._dataset.is_detect_output:
            self.unlabeled_count = max(
                0, len(list_images(self._source)) - len(self._dataset.images)
            )

    def _read_recording(
        self, path: Path, on_unlabeled: Callable[[Frame], object]
    ) -> Iterator[_EncodedFrame]:
        images = self._dataset.images
        if not any(name.isdecimal() for name in images):
            raise InputError(
                f"{self._dataset.path} names images, such as {next(iter(images))}, and not the "
                f"numbered frames of {path}; give --source their directory"
            )
        frame_count = 0
        labeled_count = 0
        for frame in open_source(path, self._topic, frame_rate=self._frame_rate).frames:
            frame_count += 1
            if image_labels := images.get(frame.name):
                labeled_count += 1
                decode = partial(getattr, frame, "image")
                yield _EncodedFrame(frame.name, image_labels, decode, frame.stamp, frame.frame_id)
            elif isinstance(frame.pixels, ImageBuffer):
                on_unlabeled(frame)
        self.unlabeled_count = frame_count - labeled_count
        if labeled_count < len(images):
            reason = f"{path} ends after {frame_count} frames; give the recording that was labelled"
            self._count_missing(reason, len(images) - labeled_count)

    def _create_labels(self, name: str, image_labels: ImageAnnotations, bgr: Array) -> list[Label]:
        height, width = bgr.shape[:2]
        try:
            labels = image_labels.create_labels((width, height))
        except InputError as error:
            raise InputError(f"the image {name}: {error}") from None
        for circle in (label.circle for label in labels):
            if not circle.intersects_image(width, height):
                is_rotated = circle.intersects_image(height, width)
                raise InputError(
                    f"{self._dataset.path}: the circle at {circle.x:g}, {circle.y:g} is outside "
                    f"the {width}x{height} image {name}; "
                    + (ROTATION_HINT if is_rotated else "give it in that image's pixels")
                )
        return labels
