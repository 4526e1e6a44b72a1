"""Capture calibration frames. The command line, the node and the web page all use this."""

from __future__ import annotations

import importlib
import math
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.calibration.background import BackgroundCollector
from ball_detector.calibration.ball_selector import MIN_FOUND_FRAMES, BallSelector
from ball_detector.calibration.training_set import TrainingFrame, TrainingSet
from ball_detector.detection.detector import Settings
from ball_detector.errors import CalibrationError
from ball_detector.geometry import Circle

MAX_SEARCH_FRAMES = 900  # consecutive frames without the ball, after which a capture ends
MIN_CHANNEL_SPREAD = 12  # a frame has colour if some pixel's channels differ by this much


class CaptureLimits(NamedTuple):
    """When a capture is complete. A live camera has time limits, and a file a frame limit."""

    max_frames: float = math.inf  # that show the ball
    duration_s: float = math.inf  # from when the ball has been found
    timeout_s: float = math.inf  # for finding it


class CaptureSession:
    """Passes frames to a collector until a limit is reached, and accepts or rejects the result."""

    def __init__(
        self,
        collector: BallSelector | BackgroundCollector,
        settings: Settings,
        limits: CaptureLimits,
    ) -> None:
        self.collector = collector
        self.frame_count = 0
        self._settings = settings
        self._limits = limits
        self._has_color = False
        self._last_found_index = 0
        self._deadline = time.monotonic() + limits.timeout_s
        self._start_time: float | None = None  # when the current best object had been found

    @property
    def found_count(self) -> int:
        """The number of usable frames so far."""
        return self.collector.frames.total_count

    @property
    def circle(self) -> Circle | None:
        """The ball in the latest frame."""
        best = self.collector.best if isinstance(self.collector, BallSelector) else None
        return best.circle if best else None

    @property
    def progress(self) -> float | None:
        """The elapsed fraction of the duration, or None while the ball has not been found."""
        if self._start_time is None:
            return None
        return min(1.0, (time.monotonic() - self._start_time) / self._limits.duration_s)

    @property
    def is_complete(self) -> bool:
        """Whether the capture needs no more frames."""
        has_timed_out = self._start_time is None and time.monotonic() > self._deadline
        is_search_over = self.frame_count - self._last_found_index > MAX_SEARCH_FRAMES
        return (
            self.progress == 1
            or self.found_count >= self._limits.max_frames
            or has_timed_out
            or (is_search_over and self._limits.timeout_s == math.inf)
        )

    def add_frame(self, bgr: Array) -> None:
        """Process the next uint8 BGR frame (H, W, 3)."""
        self.frame_count += 1
        if not self._has_color:
            smoothed = cv2.blur(self._settings.ignore.apply(bgr)[::2, ::2], (3, 3))
            self._has_color = bool(np.ptp(smoothed, axis=2).max() >= MIN_CHANNEL_SPREAD)
        if not self._has_color:
            return
        previous_frames, previous_count = self.collector.frames, self.found_count
        self.collector.update(bgr)
        if self.found_count != previous_count:
            self._last_found_index = self.frame_count
        has_object_changed = self.collector.frames is not previous_frames
        if has_object_changed and time.monotonic() < self._deadline:
            self._start_time = None
        if self._start_time is None and self.found_count >= MIN_FOUND_FRAMES:
            self._start_time = time.monotonic()
            if self._limits.duration_s < math.inf:
                # The fit would otherwise wait a second for this import. It fails if the process
                # exits first, and the future discards that exception.
                ThreadPoolExecutor(1).submit(importlib.import_module, "sklearn.mixture")

    def format_instruction(self) -> str:
        """Return what the user should do now."""
        if isinstance(self.collector, BackgroundCollector):
            return "Recording the background. Keep the scene still"
        if self.circle:
            return "Tracking the ball. If you can, move it slowly through light and shade"
        return "Looking for the ball. Keep it in view, near the centre"

    def format_result(self) -> str:
        """Return how many frames were usable, and where the ball was first found."""
        if not (isinstance(self.collector, BallSelector) and (best := self.collector.best)):
            return f"Captured {self.found_count} of {self.frame_count} frames"
        circle = best.tracker.initial_circle
        return (
            f"Found the ball in {self.found_count} of {self.frame_count} frames, first at "
            f"({circle.x:.0f}, {circle.y:.0f}) with radius {circle.radius:.0f}"
        )

    def finish(self) -> TrainingSet:
        """Return the captured frames. Raises CalibrationError if they cannot be used."""
        if not self.frame_count:
            raise CalibrationError("no frames arrived; check the camera or the source")
        if not self._has_color:
            raise CalibrationError(
                "every frame is grey or black, with no colour; use the camera's colour stream, "
                "and check the light"
            )
        self.collector.validate()
        frames: list[TrainingFrame] = self.collector.frames.items
        return TrainingSet(
            frames, self._settings, False, self.found_count, self.collector.missed_count
        )
