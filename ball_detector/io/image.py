"""An image in the camera's own pixel layout, which is converted only where it is read."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.errors import FrameError

Box = tuple[int, int, int, int]  # left, top, right, bottom; the last two are exclusive
MAX_SIDE_PX = 8192
MAX_PIXEL_COUNT = 8192 * 4320  # 8K
_THUMBNAIL_WIDTH = 32
_MAX_NOISE_LEVELS = 4.0
_MAX_DIFFERENCE_RATIO = 0.45
_UINT8 = np.dtype(np.uint8)


def validate_image_size(width: int, height: int) -> None:
    """Raise FrameError above 8K, or below 2x2, which OpenCV 4.5 would treat as a scalar."""
    is_valid = 2 <= width <= MAX_SIDE_PX and 2 <= height <= MAX_SIDE_PX
    if not (is_valid and width * height <= MAX_PIXEL_COUNT):
        raise FrameError(
            f"the frame is {width}x{height}; give at least 2x2, and at most {MAX_SIDE_PX} a side "
            f"and {MAX_PIXEL_COUNT:,} pixels (8K)"
        )


@dataclass(frozen=True, eq=False)
class Layout:
    """A packed pixel format."""

    channel_count: int
    conversion_code: int | None  # for `cv2.cvtColor` to BGR, unless it is BGR
    blue_channel: int = 0  # red is at the other end of the first three channels
    luma_channel: int = -1  # in YUV only


BGR = Layout(3, None)
RGB = Layout(3, cv2.COLOR_RGB2BGR, blue_channel=2)
BGRA = Layout(4, cv2.COLOR_BGRA2BGR)
RGBA = Layout(4, cv2.COLOR_RGBA2BGR, blue_channel=2)
YUYV = Layout(2, cv2.COLOR_YUV2BGR_YUY2, luma_channel=0)
UYVY = Layout(2, cv2.COLOR_YUV2BGR_UYVY, luma_channel=1)


class ImageBuffer:
    """uint8 `pixels` (H, W, channels) and their `layout`. Each row is contiguous."""

    __slots__ = ("height", "layout", "pixels", "width")

    def __init__(self, pixels: Array, layout: Layout = BGR) -> None:
        self.pixels = pixels
        self.layout = layout
        self.height, self.width, _ = pixels.shape

    @classmethod
    def wrap(cls, frame: Array | ImageBuffer) -> ImageBuffer:
        """Return a view of a BGR array with any strides. An `ImageBuffer` is returned as it is."""
        if not isinstance(frame, np.ndarray):
            if isinstance(frame, ImageBuffer):
                return frame
            raise FrameError(f"the frame is {type(frame).__name__}; give a uint8 BGR array")
        shape = frame.shape
        if frame.dtype != _UINT8 or len(shape) != 3 or shape[2] != 3 or 0 in shape:
            raise FrameError(
                f"the frame is {frame.dtype} with shape {frame.shape}; "
                "give uint8 BGR with shape (height, width, 3)"
            )
        validate_image_size(shape[1], shape[0])
        if frame.flags.c_contiguous:
            return cls(frame)
        pixels, layout = (frame[..., ::-1], RGB) if frame.strides[2] < 0 else (frame, BGR)
        if pixels.strides[1:] != (3, 1) or pixels.strides[0] < 3 * pixels.shape[1]:
            pixels = np.ascontiguousarray(pixels)
        return cls(pixels, layout)

    def resembles(self, other: ImageBuffer) -> bool:
        """Return whether `other` could be a neighbouring frame of the same video."""
        if self.pixels.shape != other.pixels.shape or self.layout is not other.layout:
            return False
        step = 2 * max(1, self.width // (2 * _THUMBNAIL_WIDTH))  # even, for YUV 4:2:2
        first, second = (image.pixels[::step, ::step].astype(np.float32) for image in (self, other))
        difference = np.abs(first - second).mean()
        # Two unrelated images differ by about as much as two distant pixels of one image do.
        unrelated_difference = np.abs(first - second[::-1, ::-1]).mean()
        return bool(difference < _MAX_NOISE_LEVELS + _MAX_DIFFERENCE_RATIO * unrelated_difference)

    def to_bgr(self) -> Array:
        """Return the whole image as BGR (H, W, 3), which may share this buffer's memory."""
        return self.crop((0, 0, self.width, self.height))

    def crop(self, box: Box) -> Array:
        """Return a box inside the image as BGR, which may share this buffer's memory."""
        left, top, right, bottom = box
        if self.layout.conversion_code is None:
            return self.pixels[top:bottom, left:right]
        # In YUV 4:2:2 two pixels share their chroma, so whole pairs are converted.
        pairs = self.pixels[top:bottom, left & ~1 : (right + 1) & ~1]
        bgr = cv2.cvtColor(pairs, self.layout.conversion_code)
        return bgr[:, left & 1 : (left & 1) + right - left]
