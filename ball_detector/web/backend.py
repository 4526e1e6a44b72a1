"""The interface between the page and the detectors. The web node and a simulation implement it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from ball_detector.io.image import ImageBuffer
from ball_detector.models.repository import ModelChange, ModelRepository
from ball_detector.models.status import DetectorStatus


class Channel(NamedTuple):
    """One view of one detector."""

    detector: str
    view_name: str


PreviewCallback = Callable[[Channel, bytes], None]


class DetectorState(NamedTuple):
    """A detector's status and health."""

    status: DetectorStatus
    level: str  # "ok", "warn", "error", or "offline" if it does not respond
    message: str
    rate_hz: float = 0.0


class DetectorBackend(Protocol):
    """Any thread may call these. The first two never block; the rest raise BallDetectorError."""

    def get_states(self) -> Mapping[str, DetectorState]:
        """Return the running detectors, by name."""

    def subscribe_previews(
        self, channels: frozenset[Channel] | None, on_preview: PreviewCallback
    ) -> None:
        """Deliver the previews of `channels` and no others. None means that there is no client."""

    def subscribe_frames(
        self, detector: DetectorStatus, on_frame: Callable[[ImageBuffer], None]
    ) -> AbstractContextManager:
        """Deliver a detector's camera frames at full size, for the duration of the block."""

    def set_detector_parameter(self, detector: str, name: str, value: Any) -> None:
        """Set a detector's `ignore` or `enabled`, and wait until its status shows the value."""

    def reload_models(self, repository: ModelRepository, change: ModelChange) -> None:
        """Wait until a detector reflects a model change. Raise if it does not."""
