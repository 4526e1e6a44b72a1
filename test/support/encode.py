"""Encode BGR images as message fields and videos, independently of the package's decoder."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np

from ball_detector.arrays import Array

RAW_ENCODINGS = (
    *("bgr8", "8UC3", "8UC4", "rgb8", "bgra8", "rgba8", "yuv422", "uyvy", "yuv422_yuy2", "yuyv"),
    *("nv12", "nv21", "nv24", "bayer_rggb8", "bayer_bggr8", "bayer_gbrg8", "bayer_grbg8"),
)
# Limited-range BT.601.
_BGR_TO_YUV = (
    np.array([[24.966, 128.553, 65.481], [112, -74.203, -37.797], [-18.214, -93.786, 112]]) / 255
)


def pack_rows(bgr: Array, encoding: str) -> Array:
    """Return `bgr` in `encoding` as uint8 rows with no padding."""
    height, width = bgr.shape[:2]
    planes = {**dict(zip("bgr", bgr.transpose(2, 0, 1))), "a": np.full((height, width), 255)}
    if encoding.startswith("bayer"):
        rows = np.empty((height, width))
        for index, channel in enumerate(encoding[6:10]):
            sites = np.s_[index // 2 :: 2, index % 2 :: 2]
            rows[sites] = planes[channel][sites]
    elif encoding.startswith(("bgr", "rgb", "8UC", "16UC")):
        channel_order = "bgra"[: int(encoding[-1])] if "UC" in encoding else encoding.rstrip("168")
        rows = np.dstack([planes[channel] for channel in channel_order])
    else:
        y, u, v = (bgr @ _BGR_TO_YUV.T + (16, 128, 128)).transpose(2, 0, 1)
        if encoding == "nv24":
            return np.rint(np.vstack([y, np.dstack([u, v]).reshape(-1, width)])).astype(np.uint8)
        u, v = ((plane[:, ::2] + plane[:, 1::2]) / 2 for plane in (u, v))
        if encoding.startswith("nv"):
            chroma = np.dstack([u, v] if encoding == "nv12" else [v, u]).reshape(height, width)
            rows = np.vstack([y, (chroma[::2] + chroma[1::2]) / 2])
        elif encoding in ("yuv422", "uyvy"):
            rows = np.dstack([u, y[:, ::2], v, y[:, 1::2]])
        else:
            rows = np.dstack([y[:, ::2], u, y[:, 1::2], v])
    rows = np.rint(rows).astype(np.uint8).reshape(len(rows), -1)
    return np.repeat(rows, 2, axis=1) if "16" in encoding else rows


def to_raw_fields(bgr: Array, encoding: str = "bgr8", padding: int = 0) -> SimpleNamespace:
    """Return the fields of an Image with `padding` bytes a row, copied from the image's centre."""
    rows = pack_rows(bgr, encoding)
    padding_bytes = rows[len(bgr) // 2, rows.shape[1] // 2 :][:padding]
    if encoding == "nv24":  # chroma rows and their padding are twice as long as luma rows
        chroma_rows = np.pad(rows[len(bgr) :].reshape(len(bgr), -1), ((0, 0), (0, 2 * padding)))
        luma_rows = np.pad(rows[: len(bgr)], ((0, 0), (0, padding)))
        rows = np.vstack([luma_rows, chroma_rows.reshape(2 * len(bgr), -1)])
    else:
        rows = np.hstack([rows, np.tile(padding_bytes, (len(rows), 1))])
    return SimpleNamespace(
        height=bgr.shape[0],
        width=bgr.shape[1],
        encoding=encoding,
        is_bigendian=0,
        step=rows.shape[1],
        data=rows.ravel(),
    )


def to_compressed_fields(pixels: Array, format_name: str = "jpeg") -> SimpleNamespace:
    """Return the fields of a CompressedImage: PNG if `format_name` contains "png", else JPEG."""
    suffix = ".png" if "png" in format_name else ".jpg"
    options = [] if "png" in format_name else [cv2.IMWRITE_JPEG_QUALITY, 80]
    _, data = cv2.imencode(suffix, pixels, options)
    return SimpleNamespace(format=format_name, data=data.ravel())


def write_video(
    path: Path | str, images: Sequence[Array], frame_rate: float = 30, codec: str = "MJPG"
) -> Path:
    """Write BGR `images` as a video at `frame_rate` Hz with the FourCC `codec`. Return `path`."""
    height, width = images[0].shape[:2]
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*codec), frame_rate, (width, height))
    for image in images:
        writer.write(image)
    writer.release()
    return Path(path)
