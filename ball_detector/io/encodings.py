"""Decode ROS image messages. Any object with the message's fields is accepted, as from a bag."""

from __future__ import annotations

import contextlib
import io
import statistics
import warnings
from collections import deque
from typing import Any, NamedTuple

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.errors import FrameError, NoColorError
from ball_detector.io.image import (
    BGR,
    BGRA,
    RGB,
    RGBA,
    UYVY,
    YUYV,
    ImageBuffer,
    Layout,
    validate_image_size,
)


class _PlanarLayout(NamedTuple):
    """A planar YUV or Bayer format, of which the whole image must be converted."""

    conversion_code: int  # for `cv2.cvtColor` to BGR
    height_factor: float = 1.0  # rows of data for each row of the image
    channel_count: int = 1


ENCODINGS: dict[str, Layout | _PlanarLayout] = {
    "bgr8": BGR,
    "8uc3": BGR,
    "rgb8": RGB,
    "bgra8": BGRA,
    "8uc4": BGRA,
    "rgba8": RGBA,
    "yuv422": UYVY,
    "uyvy": UYVY,
    "yuv422_yuy2": YUYV,
    "yuyv": YUYV,
    "nv12": _PlanarLayout(cv2.COLOR_YUV2BGR_NV12, height_factor=1.5),
    "nv21": _PlanarLayout(cv2.COLOR_YUV2BGR_NV21, height_factor=1.5),
    "nv24": _PlanarLayout(-1, height_factor=3),  # OpenCV has no code for it
    # OpenCV names a Bayer pattern from its second row and column, ROS from its first.
    "bayer_rggb8": _PlanarLayout(cv2.COLOR_BayerBG2BGR),
    "bayer_bggr8": _PlanarLayout(cv2.COLOR_BayerRG2BGR),
    "bayer_gbrg8": _PlanarLayout(cv2.COLOR_BayerGR2BGR),
    "bayer_grbg8": _PlanarLayout(cv2.COLOR_BayerGB2BGR),
}
_16_BIT_ENCODINGS = {
    name.replace("8", "16"): layout for name, layout in ENCODINGS.items() if "8" in name
}
_SENSOR_BIT_DEPTHS = (10, 12, 14, 16)
_BIT_DEPTH_WINDOW_FRAMES = 30
_MAX_OUTLIER_SAMPLES = 16  # per frame; stuck or corrupt samples above the sensor's range
_JPEG_MAGIC = b"\xff\xd8\xff"
_COLOR_HINT = "use the camera's colour topic, or set its pixel format to rgb8"


class _BitDepthEstimator:
    """Estimates how many bits of a 16-bit encoding the sensor fills, which no message states.

    A dark frame must not lower the estimate, and a corrupt frame must not raise it for long.
    """

    def __init__(self) -> None:
        self._recent_depths: deque[int] = deque(maxlen=_BIT_DEPTH_WINDOW_FRAMES)
        self._confirmed_depth = _SENSOR_BIT_DEPTHS[0]  # every frame of some window needed this

    def update(self, samples: Array) -> int:
        """Return the bit depth to use for the next frame, given its uint16 samples."""
        if self._confirmed_depth == _SENSOR_BIT_DEPTHS[-1]:
            return self._confirmed_depth
        depth = next(
            (
                bits
                for bits in _SENSOR_BIT_DEPTHS[:-1]
                if bits >= self._confirmed_depth
                and np.count_nonzero(samples >= 1 << bits) <= _MAX_OUTLIER_SAMPLES
            ),
            _SENSOR_BIT_DEPTHS[-1],
        )
        self._recent_depths.append(depth)
        if len(self._recent_depths) == _BIT_DEPTH_WINDOW_FRAMES:
            self._confirmed_depth = min(self._recent_depths)
        return max(depth, statistics.median_high(self._recent_depths))


class Decoder:
    """Decodes the messages of one stream."""

    def __init__(self) -> None:
        self._bit_depth = _BitDepthEstimator()

    def decode(self, message: Any, encoding: str = "") -> ImageBuffer:
        """Return an Image's or a CompressedImage's pixels. `encoding` overrides an Image's own."""
        if hasattr(message, "format"):
            return self._decode_compressed(message.data, message.format)
        # usb_cam's raw_mjpeg format sends JPEG bytes, and labels them yuv422.
        if bytes(message.data[:3]) == _JPEG_MAGIC:
            with contextlib.suppress(FrameError):
                return self._decode_compressed(message.data, "jpeg")
        name = (encoding or message.encoding).lower()
        layout = ENCODINGS.get(name)
        if isinstance(layout, Layout) and (layout.channel_count != 2 or message.width % 2 == 0):
            return ImageBuffer(_view_bytes(message, message.height, layout.channel_count), layout)
        if layout:
            return _convert_planar(message, name, layout)
        if layout := _16_BIT_ENCODINGS.get(name):
            packed = np.ascontiguousarray(
                _view_bytes(message, message.height, 2 * layout.channel_count)
            )
            samples = packed.view(">u2" if message.is_bigendian else "<u2")
            return _to_image_buffer(
                self._scale_to_uint8(samples.astype(np.uint16, copy=False)), layout
            )
        if name.startswith("mono") or name.endswith("c1"):
            raise NoColorError(f"the stream is {message.encoding}, with no colour; {_COLOR_HINT}")
        raise FrameError(
            f"the encoding {name[:40]!r} is unknown; set the camera to one of "
            + ", ".join(ENCODINGS)
        )

    def _scale_to_uint8(self, samples: Array) -> Array:
        bits = self._bit_depth.update(samples)
        return cv2.convertScaleAbs(samples, alpha=255 / ((1 << bits) - 1)).reshape(samples.shape)

    def _decode_compressed(self, data: Any, image_format: str) -> ImageBuffer:
        if "compressedDepth" in image_format:
            raise NoColorError(f"the stream is {image_format!r}, with no colour; {_COLOR_HINT}")
        original_encoding, separator, stored_encoding = image_format.lower().partition(";")
        image = decode_image(
            data, f"a {image_format[:60]!r} frame", keeps_depth="16" in original_encoding
        )
        if image.dtype != np.uint8:
            image = self._scale_to_uint8(image.astype(np.uint16))
        if image.ndim == 2:
            # A Bayer pattern survives compression, unless image_transport turned it into grey
            # first.
            bayer_layout = ENCODINGS.get(original_encoding.strip().replace("16", "8"))
            if (
                bayer_layout
                and original_encoding.startswith("bayer")
                and "mono" not in stored_encoding
            ):
                return _to_image_buffer(image[..., None], bayer_layout)
            raise NoColorError(
                f"the {image_format!r} stream is grey, with no colour; use the camera's raw topic, "
                "or "
                "set its pixel format to rgb8"
            )
        # image_transport's older labels name no stored order, and then the order is RGB.
        has_order = separator and original_encoding.startswith(("rgb", "bgr"))
        return ImageBuffer(
            image, RGB if has_order and "compressed bgr" not in stored_encoding else BGR
        )


def decode_message(message: Any, encoding: str = "") -> ImageBuffer:
    """Decode one message that is not part of a stream."""
    return Decoder().decode(message, encoding)


def _to_image_buffer(pixels: Array, layout: Layout | _PlanarLayout) -> ImageBuffer:
    if isinstance(layout, Layout):
        return ImageBuffer(pixels, layout)
    return ImageBuffer(cv2.cvtColor(pixels[..., 0], layout.conversion_code))


def _convert_planar(message: Any, name: str, layout: Layout | _PlanarLayout) -> ImageBuffer:
    """Convert a frame with subsampled chroma."""
    height_factor = layout.height_factor if isinstance(layout, _PlanarLayout) else 1
    if (
        message.width % 2 and (layout.channel_count == 2 or height_factor > 1)
    ) or message.height * height_factor % 1:
        raise FrameError(
            f"a {name} frame cannot be {message.width}x{message.height}; set an even size"
        )
    planes = _view_bytes(message, int(message.height * height_factor), 1)
    if name != "nv24":
        return _to_image_buffer(planes, layout)
    # Each pixel has a U and a V, in rows of twice the step. Every other pair makes it YUYV.
    height, width, step = message.height, message.width, message.step
    shape, strides = (height, width // 2, 2), (2 * step, 4, 1)
    chroma = np.ndarray(shape, np.uint8, message.data, step * height, strides)
    return ImageBuffer(np.dstack([planes[:height], chroma.reshape(height, width)]), YUYV)


def _view_bytes(message: Any, row_count: int, pixel_bytes: int) -> Array:
    """Return the message's bytes as (rows, width, pixel_bytes), without any padding."""
    width, step, size = message.width, message.step, len(message.data)
    validate_image_size(width, message.height)
    required_size = step * (row_count - 1) + width * pixel_bytes
    if step < width * pixel_bytes or size < required_size:
        raise FrameError(
            f"a {width}x{message.height} {message.encoding} frame has step {step} and {size} "
            f"bytes, but needs a step of at least {width * pixel_bytes} and {row_count} such rows; "
            "check the camera driver's pixel format"
        )
    return np.ndarray(
        (row_count, width, pixel_bytes), np.uint8, message.data, 0, (step, pixel_bytes, 1)
    )


def decode_image(data: Any, description: str, *, keeps_depth: bool = False) -> Array:
    """Return a JPEG, PNG or other image file's bytes as BGR, or as (H, W) if it is grey."""
    from PIL import Image

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # Only the header is read, so that an oversized image is rejected before it is decoded.
            validate_image_size(*Image.open(io.BytesIO(data)).size)
        flags = cv2.IMREAD_ANYCOLOR | (cv2.IMREAD_ANYDEPTH if keeps_depth else 0)
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except FrameError:
        raise
    except Image.DecompressionBombError as error:
        raise FrameError(f"{description} is far larger than 8K; scale it down") from error
    except (OSError, ValueError, cv2.error):
        image = None
    if image is None:
        raise FrameError(
            f"{description} ({len(data)} bytes) is damaged or is not a JPEG or PNG image"
        )
    return image
