"""Read a camera's intrinsics from the files that the common calibration tools write."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.errors import InputError
from ball_detector.io.files import parse_yaml, read_text

MAX_FILE_BYTES = 500_000  # OpenCV's sample program can save every corner that it found
# Each CameraInfo field's keys in camera_calibration's and OpenCV's files, and then in a message.
_KEYS = {
    "width": ("image_width", "width"),
    "height": ("image_height", "height"),
    "k": ("camera_matrix", "cameramatrix", "k"),
    "d": ("distortion_coefficients", "dist_coeffs", "distcoeffs", "d"),
    "p": ("projection_matrix", "p"),
}
_FILE_STORAGE_HEADERS = ("%YAML", "<")
_HINT = "give a file from camera_calibration, OpenCV or Kalibr, or a saved CameraInfo message"


class RegionOfInterest(NamedTuple):
    """The fields of a CameraInfo's `roi`."""

    x_offset: int = 0
    y_offset: int = 0
    width: int = 0
    height: int = 0


class CameraInfoFields(NamedTuple):
    """The fields of a CameraInfo message."""

    width: int
    height: int
    k: Array
    d: Array
    p: Array
    distortion_model: str
    binning_x: int
    binning_y: int
    roi: RegionOfInterest


def read_calibration_file(path: Path) -> CameraInfoFields:
    """Return the calibration in a file, as the equivalent CameraInfo."""
    text = read_text(path, MAX_FILE_BYTES)
    if "[image]" in text.splitlines():
        raise InputError(f"{path} is camera_calibration's ost.txt; give the ost.yaml beside it")
    if text.lstrip().startswith(_FILE_STORAGE_HEADERS):
        document = _parse_file_storage(text.lstrip(), path)
    else:  # `ros2 topic echo` prints a document for each message
        document = parse_yaml(text, path, ignores_later_documents=True)
    try:
        return _to_camera_info(document if isinstance(document, dict) else {})
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not usable ({error}); {_HINT}") from None


def _parse_file_storage(text: str, path: Path) -> Any:
    try:
        storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
    except (cv2.error, SystemError):  # the binding reports a constructor's error as SystemError
        raise InputError(f"{path} is not usable (OpenCV cannot parse it); {_HINT}") from None
    return _convert_node(storage.root())


def _convert_node(node: Any) -> Any:
    """Return a `cv2.FileNode` as dicts with lower-case keys, lists, numbers and strings."""
    if node.isMap():
        return {key.lower(): _convert_node(node.getNode(key)) for key in node.keys()}  # noqa: SIM118
    if node.isSeq():
        return [_convert_node(node.at(index)) for index in range(node.size())]
    return node.real() if node.isInt() or node.isReal() else node.string()


def _to_camera_info(document: dict[str, Any]) -> CameraInfoFields:
    if "cam0" in document:
        document = _convert_kalibr(document)
    values = {
        name: next((document[key] for key in keys if key in document), None)
        for name, keys in _KEYS.items()
    }
    if missing := [_KEYS[name][0] for name in ("width", "height", "k") if values[name] is None]:
        raise ValueError(f"it has no {missing[0]}")
    is_fisheye = document.get("fisheye_model", 0) not in (0, "0")
    roi = document.get("roi", {})
    return CameraInfoFields(
        _parse_integer(values["width"]),
        _parse_integer(values["height"]),
        _parse_array(values["k"]),
        _parse_array(values["d"]),
        _parse_array(values["p"]),
        "equidistant" if is_fisheye else str(document.get("distortion_model", "")),
        _parse_integer(document.get("binning_x", 0)),
        _parse_integer(document.get("binning_y", 0)),
        RegionOfInterest(*(_parse_integer(roi.get(key, 0)) for key in RegionOfInterest._fields)),
    )


def _convert_kalibr(chain: dict[str, Any]) -> dict[str, Any]:
    camera = chain["cam0"]
    if "cam1" in chain:
        raise ValueError("it holds several cameras; keep only the one in use, as cam0")
    if camera["camera_model"] != "pinhole":
        raise ValueError(f"its camera_model is {camera['camera_model']}, and not pinhole")
    fx, fy, cx, cy = camera["intrinsics"]
    width, height = camera["resolution"]
    matrix = [fx, 0, cx, 0, fy, cy, 0, 0, 1]
    return camera | {
        "width": width,
        "height": height,
        "k": matrix,
        "d": camera["distortion_coeffs"],
    }


def _parse_integer(value: Any) -> int:
    return int(float(value))


def _parse_array(value: Any) -> Array:
    return np.array(value["data"] if isinstance(value, dict) else value or [], float).ravel()
