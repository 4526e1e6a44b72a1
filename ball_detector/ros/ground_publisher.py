"""Resolve each image's optical frame, and publish ground positions once TF has its pose."""

from __future__ import annotations

import importlib.util
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from std_msgs.msg import Header

from ball_detector.detector_config import DetectorConfig
from ball_detector.errors import CameraError
from ball_detector.io.topics import get_stamp_ns
from ball_detector.localization.camera_registry import MAX_CAMERAS
from ball_detector.localization.ground_plane import OPTICAL_IN_BODY, CameraPose
from ball_detector.localization.optical_frame import BROADCAST_SUFFIX, find_optical_frame
from ball_detector.ros.base import BaseNode
from ball_detector.tracking.ground_tracker import GroundPosition, GroundTracker
from ball_detector.tracking.track import TrackedBall
from ball_detector.web.preview import GroundView

if TYPE_CHECKING:
    from ball_detector.ros.transforms import TransformBuffer

TF_TIMEOUT_S = 0.3  # for which a frame's ground positions wait for its transform
MAX_VIEW_AGE_FRAMES = 10
# Setting any of these discards the pending frames and the velocity filters.
GEOMETRY_PARAMETERS = frozenset(
    ("ground_frame", "camera_height", "camera_pitch_deg", "optical_frame", "ball_diameter")
)
_NO_TF_MESSAGE = "tf2_ros is not installed; run rosdep install"


class _PendingFrame(NamedTuple):
    header: Header  # with the optical frame
    tracks: Sequence[TrackedBall]
    arrival_s: float


class _OpticalFrame(NamedTuple):
    name: str = ""
    static_version: int | None = None  # of TF when it was resolved, or None if it is provisional


class GroundPublisher:
    """Publishes `~/ground/*`. Only these topics wait for TF, and never a frame's other outputs."""

    def __init__(
        self,
        node: BaseNode,
        config: DetectorConfig,
        publish: Callable[[Header, Sequence[GroundPosition]], None],
    ) -> None:
        self._node = node
        self._config = config
        self._publish = publish
        self._tracker = GroundTracker()
        self._tf: TransformBuffer | None = None
        self._fixed_pose: CameraPose | None = None  # from `camera_height`
        self._ground_frame = ""
        self._pending: deque[_PendingFrame] = deque()
        self._optical_frames: dict[str, _OpticalFrame] = {}  # by the image's frame_id
        self._is_provisional = False  # whether TF has yet to confirm the latest image's axes
        self._previous_frame_id = ""
        self._previous_stamp_ns = 0
        self._latest_view: GroundView | None = None
        self._view_age_frames = 0
        self._lookup_error: str | None = None
        self._broadcast_error: str | None = None

    @property
    def recent_view(self) -> GroundView | None:
        """The latest published positions with the camera's pose, unless they are out of date."""
        return self._latest_view if self._view_age_frames <= MAX_VIEW_AGE_FRAMES else None

    def reconfigure(self, config: DetectorConfig, set_names: set[str]) -> None:
        """Apply new parameters."""
        if set_names & GEOMETRY_PARAMETERS or not config.enabled:
            self._pending.clear()
            self._optical_frames.clear()
            self._tracker = GroundTracker()
            self._lookup_error = None
            if self._tf:
                self._tf.unsubscribe_dynamic()
        self._config = config
        self._ground_frame = config.ground_frame.strip().lstrip("/")
        self._fixed_pose = None
        if config.camera_height and not self._ground_frame:
            self._fixed_pose = CameraPose.from_height_and_pitch(
                config.camera_height, config.camera_pitch_deg
            )
        if config.ball_diameter and not self._tf and importlib.util.find_spec("tf2_ros"):
            from ball_detector.ros.transforms import TransformBuffer

            self._tf = TransformBuffer(self._node, self.publish_pending)

    def get_optical_header(self, header: Header) -> Header:
        """Return an image's header, with a frame whose axes are x right, y down and z forward."""
        if not self._config.ball_diameter:
            return header
        frame_id, version = header.frame_id, self._tf.static_version if self._tf else 0
        self._is_provisional = False
        name, resolved_version = self._optical_frames.get(frame_id, _OpticalFrame())
        if resolved_version != version:
            if frame_id not in self._optical_frames and len(self._optical_frames) >= MAX_CAMERAS:
                return header  # the driver puts a sequence number in `frame_id`
            name = self._resolve_optical_frame(frame_id.lstrip("/"), name)
            self._optical_frames[frame_id] = _OpticalFrame(
                name, None if self._is_provisional else version
            )
        return header if name == frame_id else Header(stamp=header.stamp, frame_id=name)

    def estimate_moving_pose(self, header: Header) -> CameraPose | None:
        """Return the camera's pose at an optical header without waiting, if TF shows it moving."""
        if not (self._tf and self._ground_frame and self._config.ball_diameter):
            return None
        frame = header.frame_id.lstrip("/")
        return self._tf.extrapolate_dynamic(self._ground_frame, frame, get_stamp_ns(header))

    def add_frame(self, header: Header, tracks: Sequence[TrackedBall]) -> None:
        """Queue a frame's tracks with its optical header, and publish whatever is ready."""
        self._view_age_frames += 1
        if not (self._fixed_pose or self._ground_frame) or not self._config.ball_diameter:
            return
        stamp_ns = get_stamp_ns(header)
        is_same_camera = header.frame_id == self._previous_frame_id
        if self._tf and is_same_camera and stamp_ns < self._previous_stamp_ns:
            self._pending.clear()
            self._tf.handle_time_jump()
        self._previous_frame_id, self._previous_stamp_ns = header.frame_id, stamp_ns
        # An empty array would claim that there is no ball, and provisional axes may be wrong.
        is_complete = not tracks or any(track.position for track in tracks)
        if is_complete and not self._is_provisional:
            self._pending.append(_PendingFrame(header, tracks, time.monotonic()))
        self.publish_pending()

    def publish_pending(self) -> None:
        """Publish each queued frame whose transform has arrived, and drop those that timed out."""
        while self._pending:
            header, tracks, arrival_s = self._pending[0]
            has_timed_out = time.monotonic() - arrival_s > TF_TIMEOUT_S
            try:
                pose = self._fixed_pose or self._look_up_pose(header)
            except CameraError as error:
                if not has_timed_out:
                    return
                self._lookup_error = str(error)
            else:
                if has_timed_out:
                    self._lookup_error = f"TF is over {TF_TIMEOUT_S} s behind the images"
                else:
                    self._lookup_error = None
                    self._publish_frame(header, tracks, pose)
            self._pending.popleft()

    def format_state(self) -> str:
        """Return the source of the camera's pose."""
        if self._ground_frame:
            return f"in {self._ground_frame}, from TF"
        if self._fixed_pose:
            return "from camera_height"
        return "none: set `ground_frame` or `camera_height`"

    def collect_warnings(self) -> dict[str, str | None]:
        """Return the current warning of each type."""
        config, error = self._config, self._lookup_error
        has_pose = self._fixed_pose or self._ground_frame
        if has_pose and not config.ball_diameter:
            error = "set `ball_diameter`, in metres"
        elif config.camera_pitch_deg and not has_pose:
            error = "set `camera_height` as well as `camera_pitch_deg`"
        warnings = {
            "ground": error and f"no positions on the floor: {error}",
            "optical frame": self._broadcast_error,
        }
        if self._ground_frame and config.camera_height:
            warnings["camera pose"] = (
                "`camera_height` is not used, since `ground_frame` is set; clear one of them"
            )
        return warnings

    def _publish_frame(
        self, header: Header, tracks: Sequence[TrackedBall], pose: CameraPose
    ) -> None:
        positions = self._tracker.update(tracks, pose, self._config.ball_diameter)
        self._latest_view = GroundView(positions, pose)
        self._view_age_frames = 0
        frame_id = self._ground_frame or _get_ground_frame_name(header.frame_id)
        self._publish(Header(stamp=header.stamp, frame_id=frame_id), positions)

    def _resolve_optical_frame(self, frame: str, previous: str) -> str:
        tf = self._tf
        optical = self._config.optical_frame.strip()
        if tf and not optical:
            ground_pose = self._look_up_latest_pose(frame, tf)
            optical = find_optical_frame(frame, tf.static_parents, tf.look_up_static, ground_pose)
        optical = optical or find_optical_frame(frame, {}, lambda *_: None)
        needs_broadcast = optical == frame + BROADCAST_SUFFIX
        self._broadcast_error = None
        if needs_broadcast and not tf:
            self._broadcast_error = f"{optical} cannot be broadcast: {_NO_TF_MESSAGE}"
        if optical == previous:
            return optical
        if optical != frame:
            self._node.log_info(
                f"positions from images in {frame} are given in the frame {optical}"
            )
        if tf and needs_broadcast:
            tf.broadcast_static(frame, optical, CameraPose(OPTICAL_IN_BODY, np.zeros(3)))
        if tf and optical and (pose := self._fixed_pose):
            inverse = CameraPose(pose.rotation.T, -pose.rotation.T @ pose.origin)
            tf.broadcast_static(optical, _get_ground_frame_name(optical), inverse)
        return optical

    def _look_up_latest_pose(self, frame: str, tf: TransformBuffer) -> CameraPose | None:
        """Return an image frame's pose in the ground frame, if its name does not give its axes."""
        if not self._ground_frame or "optical" in frame.lower():
            return None
        try:
            return tf.look_up(self._ground_frame, frame, None)
        except CameraError as error:
            self._is_provisional = True
            self._lookup_error = str(error)
            return None

    def _look_up_pose(self, header: Header) -> CameraPose:
        if not self._tf:
            raise CameraError(_NO_TF_MESSAGE)
        frame = header.frame_id.lstrip("/")
        pose = self._tf.look_up(self._ground_frame, frame, get_stamp_ns(header))
        if pose.origin[2] <= 0:
            raise CameraError(
                f"the camera is at z = {pose.origin[2]:.2f} in {self._ground_frame}; give a "
                "ground_frame whose z = 0 is the floor, such as base_footprint"
            )
        return pose


def _get_ground_frame_name(optical_frame: str) -> str:
    """Return the name of the ground frame that `camera_height` defines."""
    return f"{optical_frame.replace('_optical', '') or 'camera'}_ground"
