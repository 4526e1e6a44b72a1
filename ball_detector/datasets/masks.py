"""Read mask images, which are black except on the balls."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.datasets.annotations import (
    ASPECT_TOLERANCE,
    Dataset,
    ImageAnnotations,
    Label,
    MaskPatch,
    Size,
    validate_label_count,
    validate_orientation,
)
from ball_detector.errors import InputError
from ball_detector.io.csv_reader import Table
from ball_detector.io.sources import list_images, read_image_array

MAX_CLASSES = 8  # a mask with more values than this has one class, and soft edges
MIN_REGION_PIXELS = 4  # a smaller region is a stray brush stroke
NECK_FRACTION = 0.7  # a region that narrows to this fraction of its width holds several balls
_SUFFIX = re.compile(r"[-_. ]mask$", re.IGNORECASE)
_WHITE = 0xFFFFFF


def has_mask_name(file: Path) -> bool:
    """Return whether an image's name says that it is a mask."""
    return bool(_SUFFIX.search(file.stem))


def contains_masks(directory: Path) -> bool:
    """Return whether a directory's name, or its images' names, say that it holds masks."""
    is_named_so = directory.absolute().name.lower() in ("mask", "masks")
    return is_named_so or any(map(has_mask_name, list_images(directory)))


def read_masks(path: Path, directory: Path | None) -> Dataset:
    """Return the labels of one mask or a directory of them. Each has its image's name."""
    mask_directory, masks = (path, list_images(path)) if path.is_dir() else (path.parent, [path])
    masks = list(filter(has_mask_name, masks)) or masks
    siblings = [mask_directory.absolute().parent / name for name in ("images", "frames", "")]
    directories = [directory] if directory else [mask_directory, *filter(Path.is_dir, siblings)]
    others = set(masks)
    image_paths = {
        _get_frame_key(file): file
        for candidate in directories[::-1]
        for file in list_images(candidate)
        if file not in others
    }
    names, images = _read_class_names(mask_directory / "_classes.csv"), {}
    for mask in masks:
        class_names = {class_name for class_name, _ in _split_classes(mask, names)}
        image = image_paths.get(_get_frame_key(mask), directories[0] / f"{_get_frame_key(mask)}.*")
        images[_get_frame_key(mask)] = ImageAnnotations(
            image, class_names, partial(_create_labels, mask, names)
        )
    if len(images) < len(masks) or not masks:
        raise InputError(
            f"{path} must hold masks, and only one for each image; check the directory"
        )
    image_counts = Counter(file.parent for file in image_paths.values())
    image_count = max(image_counts.values(), default=0) if path.is_dir() else 0
    return Dataset.create(path, images, image_count=image_count)._replace(mask_paths=masks)


def _get_frame_key(file: Path) -> str:
    """Return what a mask and its image or frame have in common."""
    stem = _SUFFIX.sub("", file.stem)
    return str(int(stem)) if stem.isdecimal() else stem


def _read_class_names(path: Path) -> dict[str, str]:
    """Return the names that Roboflow lists for a mask's grey levels."""
    rows = Table.read(path, ("pixel value", "class")).read_rows() if path.is_file() else ()
    return {row.cells["pixel value"]: row.cells.get("class", "") for row in rows}


def _read_mask(file: Path) -> Array:
    """Return a mask as grey or BGR. Whatever is transparent in it is black."""
    from PIL import Image

    image = read_image_array(file, keeps_depth=True)
    if image.dtype != np.uint8:  # small values number the classes
        image = cv2.convertScaleAbs(image, alpha=min(1, 255 / max(1, float(image.max()))))
    with Image.open(file) as pil_image:
        if "A" not in pil_image.getbands() or pil_image.size != image.shape[1::-1]:
            return image
        is_transparent = np.array(pil_image.getchannel("A")) < 128
    image[is_transparent] = 0
    is_drawn_in_alpha = is_transparent.any() and not image.any()
    return np.where(is_transparent, 0, 255).astype(np.uint8) if is_drawn_in_alpha else image


def _split_classes(file: Path, names: dict[str, str]) -> Iterator[tuple[str, Array]]:
    """Yield the name and the pixels, bool (H, W), of each class in a mask."""
    image = _read_mask(file)
    grey = image if image.ndim == 2 else cv2.max(cv2.max(*cv2.split(image)[:2]), image[..., 2])
    is_marked = grey > 0
    marked = image[is_marked].astype(np.int32)
    codes = marked * 0x010101 if image.ndim == 2 else marked @ (1, 1 << 8, 1 << 16)
    values = np.unique(codes).tolist()
    if len(values) > MAX_CLASSES or file.suffix.lower() in (".jpg", ".jpeg"):
        # Colours are the ball's own, cut out of the image, and may be dark.
        is_cut_out = image.ndim == 3 and np.ptp(marked, axis=1).max(initial=0) > 64
        classes = [("", grey > max(32, 0 if is_cut_out else grey.max() // 2))]
    else:
        classes = []
        for value in values:
            level, pixels = value & 255, np.zeros_like(is_marked)
            pixels[is_marked] = codes == value
            name = str(level) if value == level * 0x010101 else f"#{value:06x}"
            classes.append((names.get(name, "" if value == _WHITE else name), pixels))
    for class_name, pixels in classes:
        if not class_name and all(
            edge.mean() > 0.5 for edge in (*pixels[[0, -1]], *pixels.T[[0, -1]])
        ):
            raise InputError(
                f"{file} is not black along its edges, so it is not a mask; give labels, or masks "
                "that are white on the balls and black elsewhere"
            )
        if pixels.any():
            yield class_name, pixels


def _create_labels(file: Path, names: dict[str, str], size: Size) -> list[Label]:
    labels = []
    for class_name, pixels in _split_classes(file, names):
        height, width = pixels.shape
        validate_orientation((width, height), size)
        if abs(width * size[1] / (height * size[0]) - 1) > ASPECT_TOLERANCE:
            raise InputError(
                f"it is {size[0]}x{size[1]}, but {file} is {width}x{height}; draw the mask on it"
            )
        pixels = cv2.resize(pixels.view(np.uint8), size, interpolation=cv2.INTER_NEAREST)
        count, numbers, boxes, _ = cv2.connectedComponentsWithStats(pixels)
        validate_label_count(count - 1, file.name)
        for number, (left, top, box_width, box_height, area) in enumerate(boxes[1:].tolist(), 1):
            if area >= MIN_REGION_PIXELS:
                region = MaskPatch(
                    left, top, numbers[top : top + box_height, left : left + box_width] == number
                )
                labels += [
                    Label.from_patch(class_name, part, size)
                    for part in split_touching_balls(region)
                ]
    return labels


def split_touching_balls(region: MaskPatch) -> Iterator[MaskPatch]:
    """Split a region where it narrows, since balls that touch are one region in a mask."""
    filled = np.pad(region.pixels, 1).view(np.uint8)
    contours = cv2.findContours(filled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    markers = _label_markers(filled)
    # A hole is a highlight in one ball, unless there are several without it, as in a cluster.
    if markers.max() > 1 and _is_round(contours[0]):
        markers = _label_markers(cv2.drawContours(filled.copy(), contours, -1, 1, cv2.FILLED))
    _, nearest = cv2.distanceTransformWithLabels((markers == 0).view(np.uint8), cv2.DIST_L2, 5)
    components = nearest[1:-1, 1:-1] * region.pixels
    for component in np.unique(components[components > 0]):
        part = MaskPatch.crop((components == component).view(np.uint8))
        yield MaskPatch(region.left + part.left, region.top + part.top, part.pixels)


def _label_markers(filled: Array) -> Array:
    """Label the connected components of a region's thresholded distance transform."""
    distances = cv2.distanceTransform(filled, cv2.DIST_L2, 5)
    return cv2.connectedComponents((distances >= NECK_FRACTION * distances.max()).view(np.uint8))[1]


def _is_round(contours: Array) -> bool:
    return cv2.contourArea(contours) > 0.95 * cv2.contourArea(cv2.convexHull(contours))
