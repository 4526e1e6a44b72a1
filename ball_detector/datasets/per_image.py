"""Read the formats that have one annotation file for each image: Pascal VOC and labelme."""

from __future__ import annotations

import base64
import json
import math
import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from ball_detector.arrays import Array
from ball_detector.datasets.annotations import Dataset, ImageAnnotations, Shape, find_image_path
from ball_detector.errors import InputError
from ball_detector.io.encodings import decode_image
from ball_detector.io.files import read_text
from ball_detector.io.image import validate_image_size
from ball_detector.io.sources import list_images
from ball_detector.io.stream import get_natural_sort_key

MAX_JSON_BYTES = 100_000_000
MAX_XML_BYTES = 10_000_000
_SIGNATURES = {".xml": re.compile(b"<annotation"), ".json": re.compile(b'"(shapes|imageData)"')}
_SIGNATURE_SEARCH_BYTES = 4096
_IMAGE_DIRECTORIES = (".", "../JPEGImages", "../images", "../frames", "..")
_VOC_BOX_FIELDS = ("xmin", "ymin", "xmax", "ymax")


class _ParsedFile(NamedTuple):
    image_name: str
    shapes: list[Shape]
    class_errors: dict[str, str]


def read_json(path: Path) -> Any:
    """Return the contents of a JSON file."""
    try:
        return json.loads(read_text(path, MAX_JSON_BYTES))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}; export it again") from None
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}); export it again") from None


def list_annotation_files(directory: Path) -> list[Path]:
    """Return the Pascal VOC files of a directory, or else its labelme files."""
    for suffix, signature in _SIGNATURES.items():
        paths = [p for p in directory.glob("[!.]*") if p.suffix.lower() == suffix and p.is_file()]
        matching = [path for path in paths if signature.search(_read_header(path))]
        if matching:
            # A damaged file that has an image is included, so that it is reported.
            directories = _list_image_directories(directory)
            stems = {
                image.stem
                for image_directory in directories
                for image in list_images(image_directory)
            }
            damaged = [path for path in paths if path.stem in stems]
            return sorted({*matching, *damaged}, key=get_natural_sort_key)
    return []


def _list_image_directories(directory: Path) -> list[Path]:
    return list(filter(Path.is_dir, (directory / name for name in _IMAGE_DIRECTORIES)))


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_SIGNATURE_SEARCH_BYTES)


def read_annotation_files(path: Path, directory: Path | None) -> Dataset:
    """Return the annotations in one file, or in a directory of them.

    An image with no file is unlabelled, since these tools write none for an image not yet seen.
    """
    parent = path if path.is_dir() else path.parent
    directories = [directory] if directory else _list_image_directories(parent)
    listings = [
        {image.stem: image for image in list_images(image_directory)}
        for image_directory in directories
    ]
    images: dict[str, ImageAnnotations] = {}
    class_errors: dict[str, str] = {}
    for file in list_annotation_files(path) if path.is_dir() else [path]:
        try:
            parsed = _parse_voc(file) if file.suffix.lower() == ".xml" else _parse_labelme(file)
        except InputError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"{file} has a missing or invalid field ({error}); export it again"
            ) from None
        # The tools pair files by their stems. The stored name is stale after a rename.
        image_path = find_image_path(parsed.image_name or f"{file.stem}.*", directories)
        if image_path.stem != file.stem or not image_path.is_file():
            image_path = next(
                (listing[file.stem] for listing in listings if file.stem in listing), image_path
            )
        key = str(int(file.stem)) if file.stem.isdecimal() else file.stem
        images[file.name if key in images else key] = ImageAnnotations.from_shapes(
            image_path, parsed.shapes
        )
        class_errors = parsed.class_errors | class_errors
    image_count = next(filter(None, map(len, listings)), 0) if path.is_dir() else 0
    dataset = Dataset.create(path, images, image_count=image_count)
    classes = sorted({*dataset.classes, *class_errors})
    return dataset._replace(classes=classes, class_errors=class_errors)


def _parse_voc(path: Path) -> _ParsedFile:
    text = read_text(path, MAX_XML_BYTES).lstrip()
    if "<!ENTITY" in text:  # nested entities can expand without bound
        raise InputError(f"{path} defines XML entities, which are not supported; remove them")
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML ({error}); export it again") from None
    if root.tag != "annotation" or root.find("object/polygon/pt") is not None:
        raise InputError(f"{path} is not Pascal VOC XML; export the labels as Pascal VOC or COCO")
    width, height = (float(root.findtext(f"size/{key}") or 0) for key in ("width", "height"))
    shapes = []
    for number, element in enumerate(root.findall("object"), 1):
        location = f"{path}, object {number}"
        texts = [element.findtext(f"bndbox/{field}") for field in _VOC_BOX_FIELDS]
        if None in texts:
            raise InputError(
                f"{location} has no complete bndbox; give {', '.join(_VOC_BOX_FIELDS)}"
            )
        # labelImg clamps a box at the image border to 1.
        box = [0.0 if value == 1 else value for value in (float(text or "") for text in texts)]
        class_name = (element.findtext("name") or "").strip()
        shape = Shape.parse(
            class_name, [box], (width, height) if width and height else None, location
        )
        # VOC's convention is that a `difficult` object is not scored.
        shapes.append(shape._replace(is_crowd=(element.findtext("difficult") or "").strip() == "1"))
    return _ParsedFile((root.findtext("filename") or "").strip(), shapes, {})


def _parse_labelme(path: Path) -> _ParsedFile:
    document = read_json(path)
    has_size = document.get("imageWidth") and document.get("imageHeight")
    size = (float(document["imageWidth"]), float(document["imageHeight"])) if has_size else None
    shapes, class_errors = [], {}
    polygon_groups = defaultdict(list)  # polygons with one `group_id` are parts of one object
    for number, item in enumerate(document["shapes"], 1):
        location = f"{path}, shape {number}"
        class_name = str(item["label"]).strip()
        shape_type = item.get("shape_type") or "polygon"
        points = item["points"]
        if shape_type == "polygon":
            group_id = item.get("group_id")
            polygon_groups[
                class_name, location if group_id is None else f"{path}, group {group_id}"
            ].append(points)
        elif shape_type == "circle":
            (x, y), radius = points[0], math.dist(*points)
            box = [x - radius, y - radius, x + radius, y + radius]
            shapes.append(Shape.parse(class_name, [box], size, location)._replace(is_circle=True))
        elif shape_type in ("rectangle", "oriented_rectangle", "rotation", "mask"):
            shape = Shape.parse(
                class_name, [[np.min(points, 0), np.max(points, 0)]], size, location
            )
            if shape_type == "mask" and size:
                patch = decode_image(base64.b64decode(item["mask"]), f"the mask of {location}")
                shape = shape._replace(
                    decode_mask=partial(_paste_mask, patch, shape.parts[0][0], size)
                )
            shapes.append(shape)
        else:
            class_errors[class_name] = (
                f"{location} is a {str(shape_type)[:20]}, which gives no size; label the ball "
                "with a circle, rectangle, polygon or mask"
            )
    for (class_name, location), polygons in polygon_groups.items():
        shapes.append(Shape.parse(class_name, polygons, size, location))
    return _ParsedFile(str(document.get("imagePath") or ""), shapes, class_errors)


def _paste_mask(patch: Array, top_left: Array, size: tuple[float, float]) -> Array:
    """Return a uint8 mask of the whole image, from labelme's mask of a bounding box."""
    width, height = map(int, size)
    validate_image_size(width, height)
    rows, columns = np.nonzero(np.atleast_3d(patch).max(2))
    rows, columns = rows + int(top_left[1]), columns + int(top_left[0])
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    mask = np.zeros((height, width), np.uint8)
    mask[rows[is_inside], columns[is_inside]] = 1
    return mask
