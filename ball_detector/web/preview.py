"""Encode a downscaled frame and its detections for the page."""

from __future__ import annotations

import json
import time
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.detection.visualization import draw_ignored_regions, get_largest_rejections
from ball_detector.localization.ground_plane import CameraPose
from ball_detector.pipeline import FrameResult
from ball_detector.tracking.ground_tracker import GroundPosition

CAMERA_VIEW = "camera"
VIEW_NAMES = (CAMERA_VIEW, "segmentation", "likelihood")
MAX_SIDE_PX = 960
MAX_RATE_HZ = 15.0
MAX_CPU_FRACTION = 0.12  # of the detector's thread, so that a slow computer sends fewer previews
JPEG_QUALITY = 75


class GroundView(NamedTuple):
    """One frame's ground positions, and the camera's pose at that time."""

    positions: Sequence[GroundPosition]
    camera_pose: CameraPose


class Preview(NamedTuple):
    """One frame for the page. Its wire format is a line of JSON followed by a JPEG."""

    metadata: dict[str, Any]
    jpeg: bytes

    def to_bytes(self) -> bytes:
        """Return the wire format."""
        return json.dumps(self.metadata, separators=(",", ":")).encode() + b"\n" + self.jpeg

    @classmethod
    def from_bytes(cls, packet: bytes) -> Preview:
        """Parse the wire format."""
        line, _, jpeg = packet.partition(b"\n")
        return cls(json.loads(line), jpeg)


class PreviewEncoder:
    """Encodes previews at a limited rate. The cost does not depend on the number of clients."""

    def __init__(self) -> None:
        self._sequence_number = 0
        self._due_time_s = 0.0

    def encode_views(
        self, result: FrameResult, ground: GroundView | None, view_names: Collection[str]
    ) -> Iterator[tuple[str, bytes]]:
        """Yield the name and the packet of each view, or nothing if the rate limit applies."""
        now_s, start_cpu_s = time.monotonic(), time.thread_time()
        if now_s < self._due_time_s:
            return
        self._sequence_number += 1
        metadata = {
            "sequence": self._sequence_number,
            "size": (result.image.width, result.image.height),
            "balls": [
                [*_round_circle(track.ball), track.ball.name, track.id] for track in result.tracks
            ],
            "rejected": [
                [*_round_circle(ellipse), reason]
                for ellipse, reason in get_largest_rejections(result.detection)
            ],
            "ground": _to_heading_frame(ground) if ground else None,
        }
        for name in view_names:
            options = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
            jpeg = cv2.imencode(".jpg", _render_view(name, result), options)[1]
            yield name, Preview(metadata, jpeg.tobytes()).to_bytes()
        # Counting from the previous due time keeps the mean rate, whatever the camera's is.
        rate_limit_s = max(self._due_time_s + 1 / MAX_RATE_HZ, now_s + 0.5 / MAX_RATE_HZ)
        cpu_limit_s = now_s + (time.thread_time() - start_cpu_s) / MAX_CPU_FRACTION
        self._due_time_s = max(rate_limit_s, cpu_limit_s)


def _render_view(name: str, result: FrameResult) -> Array:
    image, detector = result.image, result.detector
    scale = min(1.0, MAX_SIDE_PX / max(image.width, image.height))
    size = (max(2, round(image.width * scale)), max(2, round(image.height * scale)))
    if name == CAMERA_VIEW:
        bgr = cv2.resize(image.to_bgr(), size) if scale < 1 else image.to_bgr()
        ignore = detector.settings.ignore
        return draw_ignored_regions(bgr, ignore) if ignore else bgr
    # Interpolation would produce colours that the detector never classified.
    bgr = cv2.resize(image.to_bgr(), size, interpolation=cv2.INTER_NEAREST)
    return detector.segment(bgr) if name == "segmentation" else detector.likelihood(bgr)


def _to_heading_frame(ground: GroundView) -> list[list[float]]:
    """Return each ball's id, and its metres forward, left and up from below the camera."""
    pose = ground.camera_pose
    xyz = np.array([position.xyz for position in ground.positions]).reshape(-1, 3)
    offsets = xyz - (*pose.origin[:2], 0)
    rotated = (offsets[:, 0] + 1j * offsets[:, 1]) / pose.heading
    rows = np.column_stack([rotated.real, rotated.imag, offsets[:, 2]]).round(3).tolist()
    return [[position.id, *row] for position, row in zip(ground.positions, rows)]


def _round_circle(circle: Any) -> list[float]:
    return [round(circle.x, 1), round(circle.y, 1), round(circle.radius, 1)]
