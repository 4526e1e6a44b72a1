"""Look up the camera model of each image by its `frame_id`."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ball_detector.errors import CameraError
from ball_detector.localization.camera_model import Camera, get_matrices

MAX_CAMERAS = 8  # on one topic


class CameraRegistry:
    """The latest CameraInfo of each `frame_id`. It is false until one has been added.

    Parameters
    ----------
    hint
        Ends the error message "no CameraInfo ...", and tells the user how to provide one.
    """

    def __init__(self, hint: str = "is in the source; give the camera's calibration") -> None:
        self._hint = hint
        self._infos: dict[str, Any] = {}  # the newest is last
        self._cache: dict[str, tuple[Any, Camera]] = {}  # each with the values it was built from

    def __bool__(self) -> bool:
        return bool(self._infos)

    def add_camera_info(self, info: Any) -> None:
        """Store a CameraInfo message."""
        self._infos.pop(info.header.frame_id, None)
        self._infos[info.header.frame_id] = info
        if len(self._infos) > MAX_CAMERAS:
            del self._infos[next(iter(self._infos))]
            self._cache.clear()

    def get_camera(
        self, frame_id: str, image_frame_ids: Collection[str], is_rectified: bool
    ) -> Camera:
        """Return the camera of an image. `image_frame_ids` are those of all the images so far."""
        # Some drivers name another frame in their CameraInfo, but another image's must not be used.
        fallbacks = [name for name in self._infos if name not in image_frame_ids]
        info = self._infos.get(frame_id, self._infos[fallbacks[-1]] if fallbacks else None)
        if info is None:
            subject = f"CameraInfo for the frame {frame_id!r}" if self._infos else "CameraInfo"
            raise CameraError(f"no {subject} {self._hint}")
        sizes = (info.width, info.height, info.binning_x, info.binning_y, info.roi)
        matrices = [matrix.tobytes() for matrix in get_matrices(info)]
        key = (sizes, info.distortion_model, matrices, is_rectified)
        name = info.header.frame_id
        if name not in self._cache or self._cache[name][0] != key:
            self._cache[name] = (key, Camera.from_info(info, is_rectified))
        return self._cache[name][1]
