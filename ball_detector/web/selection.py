"""Find what a user tapped, in the preview image that they were looking at."""

from __future__ import annotations

from typing import Any, NamedTuple

from ball_detector.calibration.proposals import find_selected_ball
from ball_detector.calibration.reference_color import ReferenceColor
from ball_detector.geometry import Circle
from ball_detector.io.encodings import decode_image
from ball_detector.web.preview import Preview

TAP_TOLERANCE = 0.01  # by which a tap may miss a detected ball, as a fraction of the image width


class Selection(NamedTuple):
    """A tap on a detector's preview. Its circles are in the camera's pixels."""

    detector: str
    preview: Preview
    circle: Circle  # its radius is 0 if no ball is visible there
    color: ReferenceColor | None  # by which a ball is found again after it has moved
    detected_name: str  # the colour that the detector reports there, or ''
    detected_circle: Circle  # with a poor model, this may be a part of the ball

    @classmethod
    def from_tap(cls, detector: str, preview: Preview, x: float, y: float) -> Selection:
        """Return the selection at a position in normalized coordinates."""
        width, height = preview.metadata["size"]
        bgr = decode_image(preview.jpeg, "the preview")
        scale = width / bgr.shape[1]
        tap = Circle(x * width - 0.5, y * height - 0.5, 0)
        balls = [(Circle(*ball[:3]), ball[3]) for ball in preview.metadata["balls"]]
        nearby = [ball for ball in balls if ball[0].compute_gap(tap) <= TAP_TOLERANCE * width]
        detected, name = min(nearby, key=lambda ball: ball[0].compute_gap(tap), default=(tap, ""))
        circle = detected.scale(1 / scale)
        circle = find_selected_ball(bgr, Circle(circle.x, circle.y, 0)) or circle
        color = ReferenceColor.measure_foreground(bgr, circle) if circle.radius else None
        return cls(detector, preview, circle.scale(scale), color, name, detected)

    def to_dict(self) -> dict[str, Any]:
        """Return what the page shows of the selection."""
        return {
            "circle": [*self.circle.center, self.circle.radius],
            "detected_name": self.detected_name,
            "hue": self.color.hue_name if self.color else "",
        }
