"""Read a YOLO data set: a `data.yaml` or a list of classes, and a text file for each image."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ball_detector.datasets.annotations import Dataset, ImageAnnotations, Shape
from ball_detector.errors import InputError
from ball_detector.io.files import MAX_YAML_BYTES, expand_path, read_text, read_yaml
from ball_detector.io.provenance import is_unmodified_output
from ball_detector.io.sources import list_images

CLASS_LISTS = ("classes.txt", "obj.names", "_darknet.labels")
MAX_TEXT_BYTES = 10_000_000
_SPLITS = {"calibrate": ("train",), "test": ("val", "valid", "validation", "test")}
logger = logging.getLogger("ball_detector")


def read_yolo(path: Path, split: str, directory: Path | None, montage_path: Path | None) -> Dataset:
    """Return the training images to `calibrate` with, or all the others to `test` with.

    `montage_path` is skipped if an earlier `evaluate` wrote it among the images.
    """
    has_keypoints = False
    if path.name in CLASS_LISTS:
        names = _parse_class_names(read_text(path, MAX_YAML_BYTES).strip().splitlines(), path)
        siblings = (path.parent / name for name in ("images", "obj_train_data", "../images"))
        if not directory and not list_images(path.parent):
            directory = next(filter(Path.is_dir, siblings), None)
        paths = [directory or path.parent]
    else:
        data = read_yaml(path)
        if not isinstance(data, dict) or not {"names", "nc"} & data.keys():
            raise InputError(
                f"{path} has no `names`, so it is not a YOLO data set; give its data.yaml"
            )
        if directory:
            raise InputError(f"{path} specifies the image paths; remove --source")
        names = _parse_class_names(data.get("names"), path)
        paths = _find_split_paths(data, path, split)
        has_keypoints = bool(data.get("kpt_shape"))
    listed = (
        _list_images_recursively(split_path)
        if split_path.is_dir()
        else _read_image_list(split_path, path.parent)
        for split_path in paths
    )
    images = _LazyAnnotations(itertools.chain(*listed), names, path.parent, has_keypoints)
    negatives = [image for image in map(Path, images) if not images.find_label_file(image)]
    if len(negatives) == len(images):
        raise InputError(
            f"{path} refers to {len(images)} images and no label file; put each image's .txt "
            "file beside it, or in a `labels` directory beside `images`"
        )
    if montage_path and is_unmodified_output(montage_path):
        for image in [
            negative for negative in negatives if negative.resolve() == montage_path.resolve()
        ]:
            negatives.remove(image)
            del images.paths[str(image)]
    if negatives:
        logger.warning("%d images have no label file, which in YOLO means no ball", len(negatives))
    if all(map(Path.is_dir, paths)):  # a list may share its directories with another split
        images.paths |= dict.fromkeys(map(str, images.find_missing_images()))
    return Dataset.create(path, images, (names or {}).values())


def _parse_class_names(names: Any, path: Path) -> dict[str, str] | None:
    """Return the classes by their numbers, or None if they have only numbers."""
    if names and not isinstance(names, (list, dict)):
        raise InputError(f"{path}: names is {names[:40]!r}; give a list, such as [ball, robot]")
    pairs = names.items() if isinstance(names, dict) else enumerate(names or [])
    return {str(number): str(name).strip() for number, name in pairs} or None


def _find_split_paths(data: dict[str, Any], path: Path, split: str) -> list[Path]:
    """Return one split's directories and lists. With only training images, those are tested on."""
    keys = [key for key in _SPLITS[split] if data.get(key)] or ["train"]
    if keys == ["train"] and split == "test":
        logger.warning("%s has no `val` or `test`, so this tests on the training images", path)
    values = [data.get(key) or [] for key in keys]
    texts = [
        str(text) for value in values for text in (value if isinstance(value, list) else [value])
    ]
    roots = [path.parent / expand_path(str(data.get("path") or "").replace("\\", "/")), path.parent]
    paths = [_find_path(text, roots) for text in texts]
    if not any(paths):
        raise InputError(
            f"{path}: `{keys[0]}` is {texts[0] if texts else 'missing'}, which does not exist; "
            "give the image directory, relative to this file"
        )
    for text, location in zip(texts, paths):
        if not location:  # Roboflow lists a test directory even if it has exported none
            logger.warning("%s lists %s, which does not exist", path, text)
    return list(filter(None, paths))


def _read_image_list(file: Path, root: Path) -> list[Path]:
    names = filter(None, map(str.strip, read_text(file, MAX_TEXT_BYTES).splitlines()))
    return [_find_path(name, [file.parent, root]) or file.parent / name for name in names]


def _find_path(text: str, roots: list[Path]) -> Path | None:
    """Find a path that may start with Roboflow's `../`, or with another computer's directories."""
    parts = expand_path(text.replace("\\", "/")).parts
    # A bare `images` could be another split's, so two names are kept where there are two.
    shortest = min(2, sum(part not in ("/", "..") for part in parts))
    tails = [Path(*parts[start:]) for start in range(len(parts) - shortest + 1)]
    paths = (root / tail for tail in tails for root in roots)
    return next(filter(os.path.exists, paths), None)


def _list_images_recursively(directory: Path) -> list[Path]:
    directories = [directory, *sorted(filter(Path.is_dir, directory.glob("**/[!.]*")))]
    return [image for image_directory in directories for image in list_images(image_directory)]


class _LazyAnnotations(Mapping[str, ImageAnnotations]):
    """Reads an image's label file when it is asked for, so that polygons do not fill memory."""

    def __init__(
        self,
        paths: Iterable[Path],
        names: dict[str, str] | None,
        root: Path,
        has_keypoints: bool,
    ) -> None:
        self.paths = dict.fromkeys(map(str, paths))  # an ordered set
        self._names = names
        self._root = root
        self._has_keypoints = has_keypoints

    def __len__(self) -> int:
        return len(self.paths)

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)

    def __getitem__(self, name: str) -> ImageAnnotations:
        if name not in self.paths:
            raise KeyError(name)
        file = self.find_label_file(Path(name))
        lines = read_text(file, MAX_TEXT_BYTES).splitlines() if file else []
        numbered = {line.strip(): number for number, line in enumerate(lines, 1) if line.strip()}
        shapes = [self._parse_line(line, f"{file}, line {n}") for line, n in numbered.items()]
        return ImageAnnotations.from_shapes(Path(name), shapes)

    def find_label_file(self, image: Path) -> Path | None:
        """Return the text file in `labels` for an image in `images`, or else the one beside it."""
        name = f"{image.stem}.txt"
        directory = "/labels/".join(f"{image.absolute().parent}/".rsplit("/images/", 1))
        paths = (Path(directory, name), image.with_name(name), self._root / name)
        return next(filter(os.path.isfile, paths), None)

    def find_missing_images(self) -> list[Path]:
        """Return the expected paths of the images that are missing for files in `labels`."""
        images_by_label = {
            file: image for image in map(Path, self) if (file := self.find_label_file(image))
        }
        directories = {
            file.parent: image_paths.parent
            for file, image_paths in images_by_label.items()
            if "labels" in file.parts
        }
        return [
            image_directory / f"{file.stem}.*"
            for directory, image_directory in directories.items()
            for file in sorted(directory.glob("[!.]*.txt"))
            if file not in images_by_label and file.name not in (*CLASS_LISTS, "labels.txt")
        ]

    def _parse_line(self, line: str, location: str) -> Shape:
        try:
            number, *values = map(float, line.split())
        except ValueError:
            number, values = -1.0, []
        if len(values) < 4 or not (number >= 0 and number.is_integer()):
            raise InputError(
                f"{location} is {line[:40]!r}; give a class's number, and then x, y, width and "
                "height or a polygon's vertices, with spaces between them"
            )
        class_name = f"{number:.0f}"
        if self._names and class_name not in self._names:
            raise InputError(
                f"{location}: there is no class {class_name}; add it to the list of names"
            )
        if not self._has_keypoints and _is_pose_line(values):
            raise InputError(
                f"{location} looks like a box with keypoints; give a data.yaml that has `kpt_shape`"
            )
        if self._has_keypoints or len(values) <= 5:  # a prediction has its confidence last
            x, y, width, height = values[:4]
            values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        return Shape.parse(
            self._names[class_name] if self._names else class_name, [values], (1, 1), location
        )


def _is_pose_line(values: list[float]) -> bool:
    """Return whether a line's values can only be a box followed by keypoints, and no polygon."""
    keypoints = values[4:]
    if len(keypoints) < 2:
        return False
    if len(keypoints) % 3 == 0 and set(keypoints[2::3]) <= {0, 1, 2} and 2 in keypoints[2::3]:
        return True  # visibility flags
    x, y, width, height = values[:4]

    def is_in_box(point_x: float, point_y: float, scale: float = 1) -> bool:
        return abs(point_x - x) <= scale * width / 2 and abs(point_y - y) <= scale * height / 2

    # As a polygon, its second vertex would be an outlier. That of a rotated rectangle can be
    # twice as far from the first vertex as the others are.
    are_inside = all(map(is_in_box, keypoints[::2], keypoints[1::2]))
    return len(keypoints) % 2 == 0 and are_inside and not is_in_box(width, height, scale=2)
