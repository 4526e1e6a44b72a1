"""The camera model: back-project pixels to rays, through the lens distortion."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.errors import CameraError, InputError
from ball_detector.io.files import expand_path
from ball_detector.localization.calibration_file import read_calibration_file

MAX_PRINCIPAL_POINT_OFFSET = 0.2  # of the image's width or height; 0.05 is typical
MAX_REPROJECTION_ERROR_PX = 0.02
MAX_NEWTON_ITERATIONS = 12
MIN_FOCAL_LENGTH_PX = 10  # drivers use 1 as a placeholder
_FISHEYE_MODELS = ("equidistant", "fisheye", "equi", "kannala_brandt")
# Tools use these names loosely, so the number of coefficients selects OpenCV's model.
_RADIAL_MODELS = (
    "plumb_bob",
    "rational_polynomial",
    "radtan",
    "radial-tangential",
    "brown_conrady",
)
_ZERO_VECTOR = np.zeros(3)


@dataclass(frozen=True, eq=False)
class Camera:
    """The intrinsics of the images as they arrive, after any binning and cropping.

    Create one with `load` or `from_info`.

    Attributes
    ----------
    width, height : int
        The image size, in pixels.
    matrix : ndarray, shape (3, 3)
        The camera matrix.
    distortion : ndarray
        The coefficients in OpenCV's order. It is empty for no distortion.
    is_fisheye : bool
        Whether the coefficients are those of the equidistant model.
    warning : str or None
        Why the calibration may be wrong.
    """

    width: int
    height: int
    matrix: Array
    distortion: Array
    is_fisheye: bool = False
    warning: str | None = None

    @classmethod
    def from_info(cls, info: Any, rectified: bool = False) -> Camera:
        """Create a camera from a message.

        Parameters
        ----------
        info : sensor_msgs.msg.CameraInfo
            From ROS 2 or ROS 1.
        rectified : bool
            Whether the images are already undistorted, so that P applies and not K and D.

        Raises
        ------
        CameraError
            If the calibration is zero, is for another image size, or has an unknown model.
        """
        k, d, p = get_matrices(info)
        model, distortion = info.distortion_model.strip().lower(), np.array(d, float).ravel()
        is_fisheye = model in _FISHEYE_MODELS
        is_distorted = is_fisheye or bool(distortion.any())
        raw_matrix, rectified_matrix = _parse_matrix(k, 3), _parse_matrix(p, 4)
        matrix = rectified_matrix if rectified else raw_matrix
        if matrix is None and not is_distorted:  # then the two are interchangeable
            matrix = raw_matrix if rectified else rectified_matrix
        if matrix is None:
            name = "projection matrix P" if rectified else "camera matrix K"
            raise CameraError(f"the {name} is zero or invalid; calibrate the camera")
        is_distorted &= not rectified
        roi, binning_x, binning_y = info.roi, info.binning_x or 1, info.binning_y or 1
        crop = np.array([[1, 0, -roi.x_offset], [0, 1, -roi.y_offset], [0, 0, 1]])
        return cls(
            (roi.width or info.width) // binning_x,
            (roi.height or info.height) // binning_y,
            np.diag([1 / binning_x, 1 / binning_y, 1]) @ crop @ matrix,
            _pad_coefficients(model, distortion) if is_distorted else np.empty(0),
            is_fisheye and is_distorted,
            _check_principal_point(matrix, info.width, info.height),
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str], rectified: bool = False) -> Camera:
        """Read a camera from a calibration file.

        Parameters
        ----------
        path : str or path
            A file from camera_calibration, OpenCV or Kalibr, or a saved CameraInfo message.
        rectified : bool
            Whether the images are already undistorted.

        Raises
        ------
        InputError
            If the file is missing or invalid.
        """
        try:
            return cls.from_info(read_calibration_file(expand_path(path)), rectified)
        except CameraError as error:
            raise InputError(f"{path}: {error}") from None

    def require_size(self, width: int, height: int) -> None:
        """Raise CameraError unless this camera's images are `width` by `height` pixels."""
        if (width, height) != (self.width, self.height):
            raise CameraError(
                f"the camera is calibrated for {self.width}x{self.height} but the image is "
                f"{width}x{height}; calibrate it at that size"
            )

    def project(self, points: Array) -> Array:
        """Return the (x, y) pixels (N, 2) of points (N, 3) in front of the camera."""
        if self.is_fisheye:
            normalized = (points[:, :2] / points[:, 2:])[None]
            return cv2.fisheye.distortPoints(normalized, self.matrix, self.distortion)[0]
        distortion = self.distortion if len(self.distortion) else np.zeros(4)
        pixels, _ = cv2.projectPoints(points, _ZERO_VECTOR, _ZERO_VECTOR, self.matrix, distortion)
        return pixels.reshape(-1, 2)

    def back_project(self, pixels: Array) -> Array:
        """Return unit rays (N, 3) for (x, y) pixels (N, 2), or NaN outside the model's domain."""
        focal_lengths, principal_point = self.matrix.diagonal()[:2], self.matrix[:2, 2]
        points = (pixels - principal_point) / focal_lengths
        errors = np.zeros_like(pixels)
        if self.is_fisheye:
            points = cv2.fisheye.undistortPoints(pixels[None], self.matrix, self.distortion)[0]
            errors = (
                cv2.fisheye.distortPoints(points[None], self.matrix, self.distortion)[0] - pixels
            )
        elif len(self.distortion):
            points, errors = self._undistort(pixels)
        rays = np.column_stack([points, np.ones(len(points))])
        rays[~(np.abs(errors).max(1) <= MAX_REPROJECTION_ERROR_PX)] = np.nan
        return rays / np.linalg.norm(rays, axis=1, keepdims=True)

    def _undistort(self, pixels: Array) -> tuple[Array, Array]:
        """Return normalized points and their reprojection errors.

        OpenCV's inverse is several pixels off in the corners, so Newton's method refines it.
        """
        rays = np.ones((len(pixels), 3))
        initial = cv2.undistortPoints(pixels[:, None], self.matrix, self.distortion)
        rays[:, :2] = initial.reshape(-1, 2)
        for _ in range(MAX_NEWTON_ITERATIONS):
            projected, jacobian = cv2.projectPoints(
                rays, _ZERO_VECTOR, _ZERO_VECTOR, self.matrix, self.distortion
            )
            errors = projected.reshape(-1, 2) - pixels
            # Columns 3 and 4 are the derivatives with respect to x and y.
            (a, b), (c, d) = jacobian[:, 3:5].reshape(-1, 2, 2).transpose(1, 2, 0)
            # Where the polynomial is not monotonic, a ray that projects to the pixel is wrong.
            is_monotonic = (a * d > b * c) & (a + d > 0)
            errors[~is_monotonic] = np.inf
            if np.abs(errors[is_monotonic]).max(initial=0) <= MAX_REPROJECTION_ERROR_PX:
                break
            with np.errstate(all="ignore"):
                error_x, error_y = errors.T
                step = np.array([d * error_x - b * error_y, a * error_y - c * error_x])
                rays[is_monotonic, :2] -= (step / (a * d - b * c)).T[is_monotonic]
        return rays[:, :2], errors


def get_matrices(info: Any) -> list[Any]:
    """Return a CameraInfo's K, D and P, whose names are upper case in ROS 1."""
    return [getattr(info, name if hasattr(info, name) else name.upper()) for name in "kdp"]


def _pad_coefficients(model: str, distortion: Array) -> Array:
    """Return the distortion coefficients, padded to a length that OpenCV accepts."""
    coefficients = np.trim_zeros(distortion, "b")
    lengths = (4,) if model in _FISHEYE_MODELS else (5, 8, 12, 14)
    is_known = not model or model in _FISHEYE_MODELS + _RADIAL_MODELS
    if not (is_known and len(coefficients) <= lengths[-1] and np.isfinite(coefficients).all()):
        raise CameraError(
            f"the distortion model {model!r} with {distortion.tolist()} is not supported; use "
            "plumb_bob, rational_polynomial, equidistant, or a rectified image"
        )
    length = min(length for length in lengths if length >= len(coefficients))
    return np.pad(coefficients, (0, length - len(coefficients)))


def _check_principal_point(matrix: Array, width: int, height: int) -> str | None:
    """Return a warning if it is far from the image centre on one axis, and raise if on both.

    An image that was cropped on one side explains the former. The latter is a calibration for
    another size, such as Gazebo's default for 320x240.
    """
    x, y = matrix[:2, 2]
    is_far = [
        abs(x - width / 2) > MAX_PRINCIPAL_POINT_OFFSET * width,
        abs(y - height / 2) > MAX_PRINCIPAL_POINT_OFFSET * height,
    ]
    message = (
        f"the principal point is ({x:.0f}, {y:.0f}), far from the centre of {width}x{height}, so "
        "the calibration may be for another size; calibrate the camera (in Gazebo, set "
        "<intrinsics>), or if the image is cropped, set the CameraInfo's roi"
    )
    if all(is_far):
        raise CameraError(message)
    return message if any(is_far) else None


def _parse_matrix(values: Sequence[float] | Array, column_count: int) -> Array | None:
    """Return the left 3x3 of a flattened matrix, or None if it is not a valid camera matrix."""
    flat = np.array(values, float).ravel()
    if flat.size != 3 * column_count or not np.isfinite(flat).all():
        return None
    matrix = flat.reshape(3, column_count)[:, :3].copy()
    is_valid = min(matrix[0, 0], matrix[1, 1]) >= MIN_FOCAL_LENGTH_PX and np.abs(matrix).max() < 1e6
    return matrix if is_valid else None
