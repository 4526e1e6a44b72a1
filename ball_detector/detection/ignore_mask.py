"""The regions of the image in which no ball is reported."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.errors import FrameError, InputError
from ball_detector.geometry import Circle
from ball_detector.io.encodings import decode_image
from ball_detector.io.files import expand_path
from ball_detector.io.sources import IMAGE_SUFFIXES, MAX_IMAGE_BYTES

MAX_REGION_COUNT = 64
BLACK_THRESHOLD = 32  # in grey levels, which allows for JPEG artefacts
_HINT = (
    "give left,top,right,bottom in normalized coordinates from 0 to 1, such as 0,0,1,0.3, or an "
    "image whose black pixels are ignored"
)


class IgnoreMask:
    """Boxes and mask images, which scale to any frame size. It is false if there are none.

    Parameters
    ----------
    setting
        The text or list of an `ignore` setting. An invalid one raises InputError.
    """

    def __init__(self, setting: str | Sequence[Any] = ()) -> None:
        self.parts: list[str] = []  # the setting's items, with absolute paths
        self._boxes: list[list[float]] = []
        self._images: list[Array] = []
        self._cached_mask: Array | None = None
        for text in _split_setting(setting):
            if is_image_path(text):
                self._images.append(_read_black_pixels(text))
                self.parts.append(str(expand_path(text).absolute()))
            else:
                self._boxes += [_parse_box(part) for part in text.split(";") if part.strip()]
                self.parts.append(text)
            if len(self._boxes) + len(self._images) > MAX_REGION_COUNT:
                raise InputError(
                    f"ignore has over {MAX_REGION_COUNT} regions; draw them in one mask image"
                )

    def __bool__(self) -> bool:
        return bool(self.parts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IgnoreMask) and self.parts == other.parts

    def __hash__(self) -> int:
        return hash(tuple(self.parts))

    def get_mask(self, width: int, height: int) -> Array:
        """Return a bool image (height, width) that is true on the ignored pixels."""
        mask = self._cached_mask
        if mask is None or mask.shape != (height, width):
            mask = np.zeros((height, width), bool)
            for box in self._boxes:
                corners = np.multiply(box, (width, height, width, height))
                left, top, right, bottom = np.rint(corners).astype(int)
                mask[top:bottom, left:right] = True
            for image in self._images:
                mask |= cv2.resize(image, (width, height), interpolation=cv2.INTER_NEAREST) > 0
            self._cached_mask = mask
        return mask

    def filter_circles(self, circles: Sequence[Circle], shape: Sequence[int]) -> list[Circle]:
        """Return the circles whose centres are not ignored in a frame of `shape` (H, W)."""
        if not self:
            return list(circles)
        area = IgnoredArea(self.get_mask(shape[1], shape[0]))
        return [circle for circle in circles if not area.contains(circle.x, circle.y)]

    def apply(self, image: Array) -> Array:
        """Return a copy of `image` whose ignored pixels are 0, or `image` if none is ignored."""
        if not self:
            return image
        is_kept = ~self.get_mask(image.shape[1], image.shape[0])
        return cv2.copyTo(image, is_kept.view(np.uint8))


@dataclass
class IgnoredArea:
    """The ignored pixels of frames of one size, for the compiled search."""

    mask: Array
    cell_mask: Array | None = None  # the same for the grid's cells, cached by the first grid

    def contains(self, x: float, y: float) -> bool:
        """Return whether the pixel nearest to a point is ignored."""
        height, width = self.mask.shape
        return bool(self.mask[min(max(round(y), 0), height - 1), min(max(round(x), 0), width - 1)])


def is_image_path(part: str) -> bool:
    """Return whether an item of an `ignore` setting names an image, and not boxes."""
    return expand_path(part).suffix.lower() in IMAGE_SUFFIXES


def _split_setting(setting: str | Sequence[Any]) -> list[str]:
    parts: list[Any] = [setting] if isinstance(setting, str) else list(setting)
    if parts and all(isinstance(part, int | float) for part in parts):  # a flat list of numbers
        parts = [parts[start : start + 4] for start in range(0, len(parts), 4)]
    texts = (",".join(map(str, p)) if isinstance(p, list | tuple) else str(p) for p in parts)
    return [text.strip() for text in texts if text.strip()]


def _parse_box(text: str) -> list[float]:
    try:
        left, top, right, bottom = map(float, re.split(r"[,\s]+", text.strip("[]() ")))
    except ValueError:
        raise InputError(f"ignore has {text[:80]!r}; {_HINT}") from None
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise InputError(f"ignore has {text!r}, which is not a box inside the image; {_HINT}")
    return [left, top, right, bottom]


def _read_black_pixels(name: str) -> Array:
    path = expand_path(name)
    try:
        if not path.is_file() or path.stat().st_size > MAX_IMAGE_BYTES:
            raise InputError(f"ignore has {name}, which is missing or too large; check the path")
        image = decode_image(path.read_bytes(), name)
    except (OSError, FrameError) as error:
        raise InputError(f"ignore has an image that cannot be read: {error}") from error
    is_black = np.atleast_3d(image).max(2) < BLACK_THRESHOLD
    if is_black.all() or not is_black.any():
        raise InputError(
            f"ignore has {name}, which has {'only' if is_black.all() else 'no'} black pixels; "
            "make the regions to ignore black and the rest white, with no transparency"
        )
    return is_black.view(np.uint8)
