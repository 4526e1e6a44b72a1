"""Read a COCO file's boxes, polygons and run-length encoded (RLE) masks."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ball_detector.arrays import Array
from ball_detector.datasets.annotations import (
    Dataset,
    ImageAnnotations,
    MaskPatch,
    Shape,
    find_image_path,
)
from ball_detector.datasets.masks import split_touching_balls
from ball_detector.errors import InputError
from ball_detector.io.image import MAX_PIXEL_COUNT

MAX_INSTANCE_PARTS = 2  # an occluder may cut one ball's mask in two
_HINT = "export the labels as COCO JSON, with images, annotations and categories"


def parse_coco(document: Any, path: Path, directory: Path | None) -> Dataset:
    """Return the annotations of every image that the JSON `document` of `path` lists."""
    try:
        return _parse_document(
            document, path, [directory] if directory else _list_directories(path)
        )
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{path} lacks a field {error}; {_HINT}") from None
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not in COCO format ({error}); {_HINT}") from None


def _list_directories(path: Path) -> list[Path]:
    """Return where Roboflow, Label Studio, FiftyOne, CVAT and COCO itself put the images."""
    parent = path.parent
    root = path.absolute().parent.parent
    subset = path.stem.partition("_")[2]
    return [
        parent,
        parent / "images",
        parent / "data",
        root / "images" / subset,
        root / subset,
        root / "images",
    ]


def _parse_document(document: Any, path: Path, directories: list[Path]) -> Dataset:
    images = {str(image["id"]): image for image in document["images"]}
    if len(images) < len(document["images"]) or not images:
        raise InputError(f"{path} must list at least one image, and give each a unique id")
    categories = {
        str(category["id"]): str(category["name"]).strip() for category in document["categories"]
    }
    shapes: dict[str, list[Shape]] = {str(image["file_name"]): [] for image in images.values()}
    has_only_crowds = all(map(_has_crowd_flag, document["annotations"]))
    for number, annotation in enumerate(document["annotations"], 1):
        location = f"{path}, annotation {number}"
        image = _look_up(images, annotation, "image_id", location)
        class_name = _look_up(categories, annotation, "category_id", location)
        has_size = image.get("width") and image.get("height")
        size = (float(image["width"]), float(image["height"])) if has_size else None
        shape = Shape.parse(class_name, _get_parts(annotation), size, location)
        shape = shape._replace(is_crowd=_has_crowd_flag(annotation))
        if rle := _parse_rle(annotation.get("segmentation")):
            shape = shape._replace(decode_mask=partial(_decode_rle, *rle))
            # CVAT, which writes `attributes`, sets `iscrowd` on every ellipse and brush mask.
            max_parts = MAX_INSTANCE_PARTS if "attributes" in annotation else int(has_only_crowds)
            if shape.is_crowd and max_parts and _count_parts(_decode_rle(*rle)) <= max_parts:
                shape = shape._replace(is_crowd=False)
        shapes[str(image["file_name"])].append(shape)
    annotations = {
        name: ImageAnnotations.from_shapes(find_image_path(name, directories), image_shapes)
        for name, image_shapes in shapes.items()
    }
    # Roboflow lists the project's name as a supercategory of the real ones.
    supercategories = {str(category.get("supercategory")) for category in document["categories"]}
    return Dataset.create(path, annotations, set(categories.values()) - supercategories)


def _has_crowd_flag(annotation: Any) -> bool:
    return annotation.get("iscrowd") in (1, "1")


def _look_up(items: dict[str, Any], annotation: Any, field: str, location: str) -> Any:
    if (key := str(annotation[field])) not in items:
        raise InputError(f"{location}: {field} is {key[:40]}, which is not listed; {_HINT}")
    return items[key]


def _get_parts(annotation: Any) -> list[Any]:
    """Return an annotation's polygons, or its box if it has none."""
    segmentation = annotation.get("segmentation")
    if isinstance(segmentation, list) and segmentation:
        polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
        if polygons := [polygon for polygon in polygons if len(polygon) >= 6]:
            return polygons
    left, top, width, height = map(float, annotation["bbox"])
    return [[left, top, left + width, top + height]]


def _parse_rle(segmentation: Any) -> tuple[Array, int, int] | None:
    """Return the run lengths, width and height of an RLE mask, or None if there is no valid one."""
    if not isinstance(segmentation, dict) or not {"counts", "size"} <= segmentation.keys():
        return None
    counts = segmentation["counts"]
    runs = np.array(_decompress_counts(counts) if isinstance(counts, str) else counts, np.int64)
    height, width = map(int, segmentation["size"])
    is_valid = (
        runs.ndim == 1
        and ((runs >= 0) & (runs <= MAX_PIXEL_COUNT)).all()
        and min(width, height) > 0
    )
    return (
        (runs, width, height)
        if is_valid and runs.sum() == width * height <= MAX_PIXEL_COUNT
        else None
    )


def _decompress_counts(text: str) -> list[int]:
    """Decode COCO's string form: signed variable-length integers, with five bits a character.

    From the fourth on, each is the difference from the previous run of the same value.
    """
    runs: list[int] = []
    value = bit_count = 0
    for character in text:
        has_more, digit = divmod(ord(character) - ord("0"), 32)
        value += digit << bit_count
        bit_count += 5
        if not has_more or bit_count > 60:
            if digit >= 16:
                value -= 1 << bit_count
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = bit_count = 0
    return runs


def _decode_rle(runs: Array, width: int, height: int) -> Array:
    """Return a uint8 mask (H, W). The runs alternate from 0, in column-major order."""
    values = (np.arange(len(runs)) % 2).astype(np.uint8)
    return np.ascontiguousarray(np.repeat(values, runs).reshape(width, height).T)


def _count_parts(mask: Array) -> int:
    return len(list(split_touching_balls(MaskPatch.crop(mask)))) if mask.any() else 0
