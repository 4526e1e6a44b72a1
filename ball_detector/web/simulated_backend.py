"""A back end with no ROS: a detector on the rendered scene, which runs while there is a client."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ball_detector.detector_config import DetectorConfig
from ball_detector.errors import ModelError
from ball_detector.geometry import Circle
from ball_detector.io.image import ImageBuffer
from ball_detector.live_detector import LiveDetector
from ball_detector.localization.ground_plane import CameraPose
from ball_detector.models.repository import ModelChange, ModelRepository
from ball_detector.models.status import DetectorStatus
from ball_detector.pipeline import PipelineConfig
from ball_detector.simulation.render import COLORS, BouncingScene, draw_ball
from ball_detector.web.backend import Channel, DetectorState, PreviewCallback
from ball_detector.web.preview import GroundView, PreviewEncoder

BALL_DIAMETER_M = 0.067
CAMERA_POSE = CameraPose.from_height_and_pitch(0.3, 0)
RATE_SMOOTHING = 0.1  # the weight of each frame in the exponential average


class SimulatedBackend:
    """Implements `DetectorBackend`. It saves its colours as a real detector does."""

    def __init__(self, repository: ModelRepository) -> None:
        self._name = repository.detector_name
        self._scene = BouncingScene()
        draw_ball(self._scene.background, Circle(470, 372, 17), COLORS["red"])
        self._live = LiveDetector(
            repository,
            DetectorConfig(ball_diameter=BALL_DIAMETER_M),
            "rendered",
            base_config=PipelineConfig(BALL_DIAMETER_M, self._scene.camera, CAMERA_POSE),
        )
        self._state = DetectorState(self._live.create_status(), "ok", "starting")
        self._channels: frozenset[Channel] | None = None
        self._on_preview: PreviewCallback = lambda *_: None
        self._on_frame: Callable[[ImageBuffer], None] | None = None
        self._lock = threading.Lock()
        self._has_subscribers = threading.Event()

    def run(self) -> None:
        """Render and process frames until the thread is interrupted."""
        encoder, period_s = PreviewEncoder(), 1 / self._scene.FRAME_RATE_HZ
        for index in itertools.count():
            self._has_subscribers.wait()
            start_s = time.monotonic()
            image = ImageBuffer(self._scene.render_frame(index))
            if on_frame := self._on_frame:
                on_frame(image)
            with self._lock:
                result = self._live.pipeline.process_image(image, index * period_s)
            ground = GroundView(result.ground_positions, CAMERA_POSE)
            view_names = {channel.view_name for channel in self._channels or ()}
            for view_name, packet in encoder.encode_views(result, ground, view_names):
                self._on_preview(Channel(self._name, view_name), packet)
            time.sleep(max(0, start_s + period_s - time.monotonic()))
            with self._lock:
                rate_hz = self._state.rate_hz
                rate_hz += RATE_SMOOTHING * (1 / (time.monotonic() - start_s) - rate_hz)
                self._state = self._state._replace(message=result.format_summary(), rate_hz=rate_hz)

    def get_states(self) -> dict[str, DetectorState]:
        """Return the one detector."""
        return {self._name: self._state}

    def subscribe_previews(
        self, channels: frozenset[Channel] | None, on_preview: PreviewCallback
    ) -> None:
        """Deliver the previews of `channels`."""
        self._channels = channels
        self._on_preview = on_preview
        self._update_run_condition()

    @contextlib.contextmanager
    def subscribe_frames(
        self, detector: DetectorStatus, on_frame: Callable[[ImageBuffer], None]
    ) -> Iterator[None]:
        """Deliver the frames for the duration of the block."""
        self._on_frame = on_frame
        self._update_run_condition()
        try:
            yield
        finally:
            self._on_frame = None
            self._update_run_condition()

    def set_detector_parameter(self, detector: str, name: str, value: Any) -> None:
        """Set `ignore` or `enabled`."""
        with self._lock:
            self._live.reconfigure(replace(self._live.config, **{name: value}), [name])
            self._state = self._state._replace(status=self._live.create_status())
        self._update_run_condition()

    def reload_models(self, repository: ModelRepository, change: ModelChange) -> None:
        """Load the saved colours again."""
        self._live.fill_table_cache()
        with self._lock:
            self._live.reload_models()
            self._state = self._state._replace(status=self._live.create_status())
        if self._live.reload_error:
            raise ModelError(self._live.reload_error)

    def _update_run_condition(self) -> None:
        if self._on_frame or (self._channels and self._live.config.enabled):
            self._has_subscribers.set()
        else:
            self._has_subscribers.clear()
