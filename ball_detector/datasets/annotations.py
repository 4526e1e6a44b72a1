"""The annotation types that every reader returns, made from circles, boxes, polygons or masks."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ball_detector.arrays import Array
from ball_detector.errors import InputError
from ball_detector.geometry import Circle
from ball_detector.io.files import encode_file_name

Size = tuple[int, int]  # width and height
Box = tuple[float, float, float, float]  # left, top, right, bottom, from the image's corner

MAX_LABELS_PER_FRAME = 5000  # in one frame
MAX_POINTS = 20_000  # in one polygon
# A box that is longer than this holds an occluded ball, whose centre is over 0.4 radii from the
# box's.
MAX_UNOCCLUDED_ASPECT = 1.5
BORDER_MARGIN_PX = 1.0  # a box this close to the image border counts as truncated
ASPECT_TOLERANCE = 0.02  # between the aspect ratios of an image and its resized copy
ROTATION_HINT = (
    "the labels fit only when rotated, perhaps because the labelling tool ignored the EXIF "
    "orientation; rotate the images upright and label or export them again"
)
_SUBPIXEL_BITS = 4  # OpenCV draws in sixteenths of a pixel


class MaskPatch(NamedTuple):
    """A binary mask of a rectangle in an image."""

    left: int
    top: int
    pixels: Array  # bool (rows, columns)

    @classmethod
    def crop(cls, mask: Array) -> MaskPatch:
        """Return the bounding box of the non-zero pixels of a uint8 mask (H, W)."""
        left, top, width, height = cv2.boundingRect(mask)
        return cls(left, top, mask[top : top + height, left : left + width] > 0)

    @property
    def box(self) -> Box:
        """Its bounding box in the image."""
        rows, columns = self.pixels.shape
        return self.left, self.top, self.left + columns, self.top + rows


@dataclass(frozen=True)
class Label:
    """One annotated object in an image."""

    class_name: str  # its class, or '' if the labels have none
    circle: Circle
    shape: MaskPatch | Box | None = None  # what was drawn, if it was not the circle
    is_crowd: bool = False  # whether it stands for many balls that were not marked one by one

    @classmethod
    def from_box(cls, class_name: str, box: Box, size: Size, *, is_crowd: bool = False) -> Label:
        """Return the label of the ball that fills a box."""
        left, top, right, bottom = box
        x, y, sides = (left + right - 1) / 2, (top + bottom - 1) / 2, (right - left, bottom - top)
        if is_crowd:
            return cls(class_name, Circle(x, y, math.hypot(*sides) / 2, True), box, True)
        circle = Circle(
            x, y, max(1.0, sum(sides) / 4), max(sides) > MAX_UNOCCLUDED_ASPECT * min(sides)
        )
        return cls(class_name, _complete_truncated_circle(box, size) or circle, box)

    @classmethod
    def from_patch(cls, class_name: str, patch: MaskPatch, size: Size) -> Label:
        """Return the label of a ball's pixels. Its circle has their centroid and their area."""
        points = cv2.findNonZero(patch.pixels.view(np.uint8)).reshape(-1, 2)
        x, y = (points.mean(0) + patch[:2]).tolist()
        radius = math.sqrt(len(points) / math.pi)
        is_partial = cv2.minEnclosingCircle(points)[1] ** 2 > MAX_UNOCCLUDED_ASPECT * radius**2
        circle = Circle(x, y, max(1.0, radius), is_partial)
        return cls(class_name, _complete_truncated_circle(patch.box, size) or circle, patch)

    @classmethod
    def from_polygons(cls, class_name: str, polygons: Sequence[Array], size: Size) -> Label:
        """Return the label of the ball inside some polygons, each of (x, y) corners (N, 2)."""
        corners = np.vstack(polygons)
        low, high = corners.min(0), corners.max(0)
        start, end = (np.clip(v, 0, size).astype(int) for v in (np.floor(low), np.ceil(high)))
        # OpenCV fills the pixels on the line too, so the polygon is drawn finely and then reduced.
        width, height = (end - start).tolist()
        supersampling = max(1, 512 // max(width, height, 32))
        if width and height:
            canvas = np.zeros((supersampling * height, supersampling * width), np.uint8)
            for polygon in polygons:
                fine = np.rint(
                    (supersampling * (polygon - start) - 0.5) * (1 << _SUBPIXEL_BITS)
                ).astype(np.int32)
                cv2.fillPoly(canvas, [fine], 255, cv2.LINE_8, _SUBPIXEL_BITS)
            pixels = cv2.resize(canvas, (width, height), interpolation=cv2.INTER_AREA) > 127
            if pixels.any():
                return cls.from_patch(
                    class_name, MaskPatch(int(start[0]), int(start[1]), pixels), size
                )
        return cls.from_box(class_name, (*low.tolist(), *high.tolist()), size)

    @property
    def has_known_pixels(self) -> bool:
        """Whether `draw` marks only the ball. An occluded ball's circle also holds the occluder."""
        return isinstance(self.shape, MaskPatch) or not self.circle.partial

    def draw(self, mask: Array, value: int) -> None:
        """Set the label's pixels in `mask` (H, W) to `value`."""
        if isinstance(self.shape, MaskPatch):
            left, top, right, bottom = map(int, self.shape.box)
            mask[top:bottom, left:right][self.shape.pixels] = value
            return
        x, y, half_width, half_height = self.circle.x, self.circle.y, *[self.circle.radius] * 2
        if self.shape and not self.circle.partial:
            half_width, half_height = np.subtract(self.shape[2:], self.shape[:2]) / 2
        left, top = max(0, math.ceil(x - half_width)), max(0, math.ceil(y - half_height))
        window = mask[
            top : max(0, int(y + half_height) + 1), left : max(0, int(x + half_width) + 1)
        ]
        rows, columns = np.ogrid[top : top + window.shape[0], left : left + window.shape[1]]
        window[((columns - x) / half_width) ** 2 + ((rows - y) / half_height) ** 2 <= 1] = value


def _complete_truncated_circle(box: Box, size: Size) -> Circle | None:
    """Return the whole ball's circle if the image border truncates its box, and else None."""
    low, high = np.array(box[:2], float), np.array(box[2:], float)
    at_low, at_high = low < BORDER_MARGIN_PX, high > np.subtract(size, BORDER_MARGIN_PX)
    if not (at_low != at_high).any():
        return None
    depth, chord = sorted(high - low)
    # A sliver's box spans only a chord of the ball, from which the radius follows.
    radius = chord / 2 if 2 * depth >= chord else min(chord, depth / 2 + chord**2 / (8 * depth))
    inner_edge = np.where(at_low, high - radius, low + radius)
    x, y = (np.where(at_low != at_high, inner_edge, (low + high) / 2) - 0.5).tolist()
    return Circle(x, y, max(1.0, float(radius)), True)


class Shape(NamedTuple):
    """A box, polygons or a mask as a file gives them, before the image's size is known."""

    class_name: str
    parts: tuple[Array, ...]  # of (x, y) points (N, 2); a box is its two corners
    image_size: tuple[float, float] | None  # of the annotated image, if the file states it
    is_crowd: bool = False
    decode_mask: Callable[[], Array] | None = None  # returns uint8 (H, W) at `image_size`
    is_circle: bool = False  # whether the box bounds a whole circle, even beyond the image

    @classmethod
    def parse(
        cls,
        class_name: str,
        parts: Sequence[ArrayLike],
        image_size: tuple[float, float] | None,
        location: str,
    ) -> Shape:
        """Parse each part as x, y, x, y and so on, or raise InputError that names `location`."""
        try:
            points = tuple(np.array(part, float).reshape(-1, 2) for part in parts)
        except (TypeError, ValueError, OverflowError):
            points = ()
        if not points or not all(2 <= len(part) <= MAX_POINTS for part in points):
            raise InputError(
                f"{location}: the shape is {str(parts)[:60]}; give a box, or a polygon of 3 to "
                f"{MAX_POINTS:,} vertices"
            )
        vertices = np.vstack(points)
        if image_size and not (min(image_size) >= 1 and max(image_size) < math.inf):
            raise InputError(f"{location}: the image size is {image_size}; give it in pixels")
        extent = np.array(image_size or (1e4, 1e4))
        if not (np.abs(vertices - extent / 2) <= 1.5 * extent).all():
            unit = "normalized coordinates from 0 to 1" if image_size == (1, 1) else "pixels"
            raise InputError(
                f"{location}: the shape {vertices[:2].tolist()} is far outside the image; give "
                f"{unit}"
            )
        return cls(class_name, points, image_size)

    def to_label(self, size: Size) -> Label:
        """Return the label in an image of `size`, which may have been resized since."""
        if self.image_size and self.image_size != (1, 1):
            validate_orientation(self.image_size, size)
        if self.decode_mask and not self.is_crowd:
            mask = cv2.resize(self.decode_mask(), size, interpolation=cv2.INTER_NEAREST)
            if mask.any():
                return Label.from_patch(self.class_name, MaskPatch.crop(mask), size)
        parts = [part * np.divide(size, self.image_size or size) for part in self.parts]
        if all(len(part) > 2 for part in parts) and not self.is_crowd:
            return Label.from_polygons(self.class_name, parts, size)
        low = np.vstack(parts).min(0)
        high = np.maximum(np.vstack(parts).max(0), low + 1)
        box = (*low.tolist(), *high.tolist())
        if self.is_circle:
            x, y = ((low + high - 1) / 2).tolist()
            is_truncated = bool((low < 0).any() or (high > size).any())
            return Label(
                self.class_name, Circle(x, y, float((high - low).mean()) / 2, is_truncated)
            )
        return Label.from_box(self.class_name, box, size, is_crowd=self.is_crowd)


def validate_orientation(labeled_size: tuple[float, float], size: Size) -> None:
    """Raise InputError if the labelled image has the aspect ratio of this one rotated by 90°."""
    log_aspect = math.log(size[0] / size[1])
    log_labeled_aspect = math.log(labeled_size[0] / labeled_size[1])
    is_same = abs(log_labeled_aspect - log_aspect) <= ASPECT_TOLERANCE
    if not is_same and abs(log_labeled_aspect + log_aspect) <= ASPECT_TOLERANCE:
        raise InputError(
            "it is {}x{} but was labelled at {:g}x{:g}".format(*size, *labeled_size)
            + f", so {ROTATION_HINT}"
        )


class ImageAnnotations(NamedTuple):
    """The annotations of one frame."""

    path: Path  # of its image, unless it is a frame of a video or a bag
    class_names: Collection[str]
    create_labels: Callable[[Size], list[Label]]

    @classmethod
    def from_shapes(cls, path: Path, shapes: Sequence[Shape]) -> ImageAnnotations:
        """Return the annotations of an image with `shapes`."""
        validate_label_count(len(shapes), path.name)
        class_names = {shape.class_name for shape in shapes}
        return cls(path, class_names, lambda size: [shape.to_label(size) for shape in shapes])


class Dataset(NamedTuple):
    """The annotations in a file or a directory."""

    path: Path
    images: Mapping[str, ImageAnnotations]  # by file name or frame number
    classes: Sequence[str]  # those with at least one label
    unused_classes: Sequence[str] = ()  # those that are only listed
    classes_are_colors: bool = False  # whether every class is known to be a ball's colour
    is_detect_output: bool = False  # `detect` gives a damaged frame an empty row
    unlabeled_count: int = 0  # of images that lie among the labelled ones
    mask_paths: Sequence[Path] = ()
    class_errors: Mapping[str, str] = MappingProxyType({})  # why a class cannot be a ball

    @classmethod
    def create(
        cls,
        path: Path,
        images: Mapping[str, ImageAnnotations],
        listed_classes: Iterable[str] = (),
        image_count: int = 0,
    ) -> Dataset:
        """Return a data set, given the classes that it lists and how many images exist."""
        used = {name for image in images.values() for name in image.class_names}
        unused = sorted(set(listed_classes) - used)
        return cls(
            path, images, sorted(used), unused, unlabeled_count=max(0, image_count - len(images))
        )

    def iterate_files(self) -> Iterator[Path]:
        """Yield the label file, and the images and masks that it refers to."""
        yield self.path
        yield from self.mask_paths
        yield from (image.path for image in self.images.values())


def validate_label_count(count: int, frame_name: str) -> None:
    """Raise InputError if a frame has too many labels."""
    if count > MAX_LABELS_PER_FRAME:
        raise InputError(
            f"{frame_name} has {count:,} labels, which exceeds the limit of "
            f"{MAX_LABELS_PER_FRAME:,}; check the labels"
        )


def find_image_path(name: str, directories: Sequence[Path]) -> Path:
    """Return an image in the first directory that has it, by its relative path or its name."""
    path = Path(encode_file_name(name.replace("\\", "/")))
    paths = [directory / part for part in (path, path.name) for directory in directories]
    return next(filter(os.path.isfile, paths), paths[0])
