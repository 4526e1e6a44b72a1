"""The processing of one stream: detect, track and localize. An image in, a `FrameResult` out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ball_detector import defaults
from ball_detector.arrays import Array
from ball_detector.detection.detector import Detector
from ball_detector.detection.drift_monitor import DriftMonitor
from ball_detector.detection.types import Ball, Result
from ball_detector.detection.visualization import annotate, draw_motion
from ball_detector.errors import CameraError, InputError
from ball_detector.io.image import ImageBuffer
from ball_detector.io.stream import Frame
from ball_detector.localization.camera_model import Camera
from ball_detector.localization.camera_registry import MAX_CAMERAS, CameraRegistry
from ball_detector.localization.ground_plane import CameraPose
from ball_detector.localization.sphere_position import (
    TOO_FEW_RAYS_MESSAGE,
    locate_balls,
    validate_diameter,
)
from ball_detector.tracking.camera_motion import CameraView
from ball_detector.tracking.ground_tracker import GroundPosition, GroundTracker
from ball_detector.tracking.target_selection import validate_target
from ball_detector.tracking.track import LEVEL_GRAVITY, Track, TrackedBall
from ball_detector.tracking.tracker import Tracker, validate_duration

MAX_GREY_CHANNEL_SPREAD = 2  # in grey levels
GREY_PATCH_SIZE_PX = 16


@dataclass(frozen=True)
class PipelineConfig:
    """What a `Pipeline` computes after detection.

    Attributes
    ----------
    diameter : float
        The balls' diameter in metres. At 0, there are no positions.
    camera : Camera or None
        The intrinsics. With None, they come from the frames' CameraInfo, as in a bag.
    camera_pose : CameraPose or None
        Adds positions on the floor. It needs `diameter`.
    target : {"nearest", "central", "score"}
        Which ball comes first.
    is_rectified : bool
        Whether the images are undistorted, if the intrinsics come from a CameraInfo.
    track_timeout, recovery_time : float
        The `timeout` and `recovery_time` of the `Tracker`, in seconds.
    """

    diameter: float = 0.0
    camera: Camera | None = None
    camera_pose: CameraPose | None = None
    target: str = defaults.TARGET
    is_rectified: bool = False
    track_timeout: float = defaults.TRACK_TIMEOUT_S
    recovery_time: float = defaults.RECOVERY_TIME_S

    def __post_init__(self) -> None:
        validate_target(self.target)
        validate_duration("track_timeout", self.track_timeout)
        validate_duration("recovery_time", self.recovery_time)
        if self.diameter:
            validate_diameter(self.diameter)
        elif self.camera_pose:
            raise InputError("camera_pose is set but diameter is 0; give the diameter in metres")


class FrameResult(NamedTuple):
    """Everything that is known about one frame. Later frames do not change it.

    Attributes
    ----------
    tracks : tuple of TrackedBall
        One for each detected ball, the target first.
    ground_positions : tuple of GroundPosition
        Of the tracks that have a position, in the same order. It needs a `camera_pose`.
    detection : Result
        The detector's output with any recovered balls, the mask and the rejected regions.
    image : ImageBuffer
    detector : Detector
        The one that processed `image`.
    position_error : str or None
        Why the target has no position, although the diameter is known.
    camera_warning : str or None
        Why the positions may be wrong.
    """

    tracks: tuple[TrackedBall, ...]
    ground_positions: tuple[GroundPosition, ...]
    detection: Result
    image: ImageBuffer
    detector: Detector
    position_error: str | None = None
    camera_warning: str | None = None

    def draw_debug_image(self, name: str) -> Array:
        """Return "annotated" as BGR (H, W, 3), or "mask", "segmentation" or "likelihood" (H, W)."""
        if name == "annotated":
            ids = [(track.ball, track.id) for track in self.tracks]
            bgr = annotate(self.image.to_bgr(), self.detection, ids, self.detector.settings.ignore)
            for track in self.tracks:
                draw_motion(bgr, track.trail, track.pixel_velocity)
            return bgr
        if name == "mask":
            return self.detection.mask
        if name == "segmentation":
            return self.detector.segment(self.image)
        if name == "likelihood":
            return self.detector.likelihood(self.image)
        raise InputError(f"name is {name!r}; give one of {', '.join(defaults.DEBUG_IMAGES)}")

    def format_summary(self) -> str:
        """Return the number of balls, or the reasons for which every region was rejected."""
        if count := len(self.tracks):
            return "1 ball in view" if count == 1 else f"{count} balls in view"
        reasons = ", ".join(sorted({rejection.reason for rejection in self.detection.rejected}))
        return f"no ball in view (rejected regions: {reasons})" if reasons else "no ball in view"


class Pipeline:
    """Detects, tracks and localizes the balls of one stream, as `detect` and the node do.

    Parameters
    ----------
    detector : Detector
    config : PipelineConfig, optional
    cameras : CameraRegistry, optional
        The CameraInfo messages to use if `config` has no camera.

    Attributes
    ----------
    drift_monitor : DriftMonitor
        Has observed every frame.

    Examples
    --------
    >>> pipeline = Pipeline(Detector(model), PipelineConfig(diameter=0.067))
    >>> for frame in read_frames("match.mcap"):
    ...     print([track.position for track in pipeline.process_frame(frame).tracks])
    """

    def __init__(
        self,
        detector: Detector,
        config: PipelineConfig | None = None,
        cameras: CameraRegistry | None = None,
    ) -> None:
        self.detector = detector
        self.config = config or PipelineConfig()
        self.drift_monitor = DriftMonitor(detector.models)
        self.latest_result: FrameResult | None = None
        self._cameras = CameraRegistry() if cameras is None else cameras
        self._root_tracker = Tracker()
        self._trackers: dict[str, Tracker] = {}  # by frame_id, since cameras may share a topic
        self._previous_images: dict[str, ImageBuffer] = {}
        self._ground_tracker = GroundTracker()
        self._has_detected_ball = False

    def reconfigure(self, detector: Detector, config: PipelineConfig) -> None:
        """Continue with another detector and configuration. Tracks keep their ids if they can."""
        if config.diameter != self.config.diameter:  # a change of scale is not motion
            self._trackers.clear()
            self._previous_images.clear()
        if config.camera_pose is not self.config.camera_pose:
            self._ground_tracker = GroundTracker()
        if detector.models != self.detector.models:
            self.drift_monitor = DriftMonitor(detector.models)
        self.detector = detector
        self.config = config

    def process_frame(self, frame: Frame) -> FrameResult:
        """Process a `Frame` from `read_frames`, with its timestamp and any CameraInfo."""
        if frame.camera_info:
            self._cameras.add_camera_info(frame.camera_info)
        return self.process_image(frame.image, frame.stamp, frame.frame_id)

    def process_image(
        self, image: Array | ImageBuffer, stamp: float, frame_id: str = ""
    ) -> FrameResult:
        """Process the next image.

        Parameters
        ----------
        image : ndarray of uint8, shape (H, W, 3)
            In BGR order.
        stamp : float
            Its time, in seconds.
        frame_id : str, optional
            Its camera's name. Each camera has its own tracks.

        Returns
        -------
        FrameResult
        """
        image = ImageBuffer.wrap(image)
        return self.process_detection(image, self.detector.detect(image), stamp, frame_id)

    def process_detection(
        self,
        image: ImageBuffer,
        detection: Result,
        stamp: float,
        frame_id: str = "",
        pose: CameraPose | None = None,
        is_pose_moving: bool = False,
    ) -> FrameResult:
        """Do the steps after detection, for a caller that first acts on `detection` itself.

        `pose` is the camera's, if the configuration has none, and gives the direction of gravity.
        With `is_pose_moving` it is in a frame that is fixed to the world, and the tracker uses it
        to compensate for the camera's motion. Both need a diameter.
        """
        config, tracker = self.config, self._get_tracker(frame_id)
        tracker.timeout, tracker.recovery_time = config.track_timeout, config.recovery_time
        camera = position_error = None
        if config.diameter:
            try:
                camera = self._get_camera(image, frame_id)
            except CameraError as error:
                position_error = str(error)
        view = CameraView(camera, pose) if camera and pose and is_pose_moving else None
        pose = pose or config.camera_pose
        confident_balls = detection.balls
        tracks, detection = _track_balls(
            tracker, image, detection, stamp, view, self._previous_images.get(frame_id)
        )
        if camera:
            _locate_tracks(tracks, camera, config.diameter, pose, view)
        image_size = (image.width, image.height)
        tracks = tracker.target_selector.rank_tracks(tracks, config.target, image_size)
        if config.diameter and tracks and not tracks[0].position:
            position_error = position_error or TOO_FEW_RAYS_MESSAGE
        snapshots = tuple([track.take_snapshot() for track in tracks])
        ground_positions: tuple[GroundPosition, ...] = ()
        if config.camera_pose:
            ground_positions = self._ground_tracker.update(
                snapshots, config.camera_pose, config.diameter
            )
        self.drift_monitor.observe(image, confident_balls)
        self._has_detected_ball |= bool(tracks)
        self.latest_result = FrameResult(
            snapshots,
            ground_positions,
            detection,
            image,
            self.detector,
            position_error,
            camera.warning if camera else None,
        )
        self._previous_images[frame_id] = image
        return self.latest_result

    def get_grey_image_warning(self) -> str | None:
        """Return a warning if no ball has ever been detected and the latest image is grey."""
        if self._has_detected_ball or not (
            self.latest_result and _is_grey(self.latest_result.image)
        ):
            return None
        return (
            "the image is grey or black, so no ball can be detected; check the light, and that "
            "this is a colour camera, since some monochrome ones label their frames as Bayer or RGB"
        )

    def _get_tracker(self, frame_id: str) -> Tracker:
        if frame_id not in self._trackers:
            if len(self._trackers) < MAX_CAMERAS:
                self._trackers[frame_id] = self._root_tracker.create_sibling()
            else:  # this is one camera whose driver puts a sequence number in `frame_id`
                previous_id, self._trackers[frame_id] = self._trackers.popitem()
                self._previous_images.pop(previous_id, None)
        return self._trackers[frame_id]

    def _get_camera(self, image: ImageBuffer, frame_id: str) -> Camera:
        config = self.config
        camera = config.camera or self._cameras.get_camera(
            frame_id, self._trackers, config.is_rectified
        )
        camera.require_size(image.width, image.height)
        return camera


def _track_balls(
    tracker: Tracker,
    image: ImageBuffer,
    detection: Result,
    stamp: float,
    view: CameraView | None,
    previous_image: ImageBuffer | None,
) -> tuple[list[Track], Result]:
    """Return the frame's tracks, and `detection` with the weak balls that continue one."""
    weak = None

    def find_weak_balls() -> list[Ball]:
        nonlocal weak
        weak = detection.find_weak_balls(image)
        # In a directory of photos, one says nothing about the next.
        is_continuous = weak.balls and previous_image and image.resembles(previous_image)
        return weak.balls if is_continuous else []

    tracks = tracker.update_tracks(detection.balls, stamp, view, find_weak_balls)
    if weak and (recovered := tracks[len(detection.balls) :]):
        return tracks, detection.add_weak_balls(weak, [track.ball for track in recovered])
    return tracks, detection


def _locate_tracks(
    tracks: Sequence[Track],
    camera: Camera,
    diameter: float,
    pose: CameraPose | None,
    view: CameraView | None,
) -> None:
    gravity = pose.gravity if pose else LEVEL_GRAVITY
    positions = locate_balls([track.ball for track in tracks], camera, diameter)
    for track, position in zip(tracks, positions):
        if position:
            track.add_position(position, diameter, gravity)
            if view:
                track.fixed_point = view.pose.rotation @ position.xyz + view.pose.origin


def _is_grey(image: ImageBuffer) -> bool:
    """Test the means of patches, since demosaicing gives a grey image coloured fringes."""
    size = (max(1, image.width // GREY_PATCH_SIZE_PX), max(1, image.height // GREY_PATCH_SIZE_PX))
    patches = cv2.resize(image.to_bgr(), size, interpolation=cv2.INTER_AREA)
    return bool(np.percentile(np.ptp(patches, axis=2), 80) <= MAX_GREY_CHANNEL_SPREAD)
