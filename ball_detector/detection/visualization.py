"""Draw a result on its frame: each ball, and each rejected region with its reason."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.detection.ignore_mask import IgnoreMask
from ball_detector.detection.kernels.ellipse import Ellipse
from ball_detector.detection.types import Ball, Rejection, Result, sample_ellipse

Color = tuple[int, int, int]
MAX_DRAWN_REJECTIONS = 20
MAX_FULLY_LABELED_BALLS = 4  # with more, only the target has a full label
MAX_LABEL_AREA_FRACTION = 0.06
MIN_MARKED_RADIUS_PX = 8  # a smaller ball gets no marker at its centre
ARROW_DURATION_S = 0.15  # an arrow ends where the ball will be after this time
MIN_ARROW_LENGTH_PX = 4
_MOTION_COLOR = (255, 255, 0)
_BALL_COLOR = (80, 255, 80)
_TARGET_COLOR = (255, 255, 255)
_REJECTION_COLOR = (255, 160, 255)
_LABEL_BACKGROUND = 40
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_FRACTIONAL_BITS = 4  # of the coordinates that OpenCV draws


def annotate(
    bgr: Array,
    result: Result,
    ids: Sequence[tuple[Ball, int]] = (),
    ignored: IgnoreMask | None = None,
) -> Array:
    """Draw a result on a copy of its frame. A label that would cover a ball is omitted.

    Parameters
    ----------
    bgr : ndarray of uint8, shape (H, W, 3)
    result : Result
        What `Detector.detect` returned for `bgr`.
    ids : list of (Ball, int), optional
        Each ball with its track's id, the target first.
    ignored : IgnoreMask, optional
        Regions to hatch, such as `detector.settings.ignore`.

    Returns
    -------
    ndarray of uint8, shape (H, W, 3)
    """
    image = draw_ignored_regions(bgr, ignored) if ignored else bgr.copy()
    overlay = Overlay(image)
    track_ids = {id(ball): track_id for ball, track_id in ids}
    balls = [ball for ball, _ in ids] or result.balls
    rejections = get_largest_rejections(result)
    for ellipse, _ in rejections:
        overlay.draw_ellipse(ellipse, _REJECTION_COLOR)
    for ball in balls:
        overlay.draw_ellipse(ball.ellipse, _BALL_COLOR, excludes_labels=True)
        if ball.radius >= MIN_MARKED_RADIUS_PX:
            cv2.drawMarker(image, (round(ball.x), round(ball.y)), (0, 0, 0), cv2.MARKER_CROSS, 7)
    if len(ids) > 1:
        overlay.draw_ellipse(balls[0].ellipse, _TARGET_COLOR, margin_px=4.5, excludes_labels=True)
    for index, ball in enumerate(balls):
        track_id = track_ids.get(id(ball))
        name = ball.name if track_id is None else f"{ball.name} #{track_id}"
        is_labeled = False
        if len(balls) <= MAX_FULLY_LABELED_BALLS or index == 0:
            is_labeled = overlay.draw_label(ball.ellipse, f"{name} {ball.score:.2f}", _BALL_COLOR)
        if not is_labeled and track_id is not None:
            overlay.draw_label(ball.ellipse, str(track_id), _BALL_COLOR)
    for ellipse, reason in rejections:
        overlay.draw_label(ellipse, reason, _REJECTION_COLOR)
    return image


def draw_motion(
    bgr: Array, trail: Sequence[tuple[float, float]], velocity: Sequence[float] | None
) -> None:
    """Draw a ball's recent centres, newest first, and an arrow for its velocity in px/s."""
    scale, thickness = 1 << _FRACTIONAL_BITS, max(1, round(len(bgr) / 720))
    points = np.rint(np.array(trail) * scale).astype(np.int32)
    cv2.polylines(bgr, [points], False, _MOTION_COLOR, thickness, cv2.LINE_AA, _FRACTIONAL_BITS)
    arrow = ARROW_DURATION_S * np.array(velocity or (0, 0))
    if (length_px := float(np.hypot(*arrow))) >= MIN_ARROW_LENGTH_PX:
        arrow *= min(1, len(bgr) / length_px)
        start, end = points[0].tolist(), np.rint(points[0] + arrow * scale).astype(int).tolist()
        style = _TARGET_COLOR, thickness + 1, cv2.LINE_AA, _FRACTIONAL_BITS, 0.2
        cv2.arrowedLine(bgr, tuple(start), tuple(end), *style)


def get_largest_rejections(result: Result) -> list[Rejection]:
    """Return the rejections to draw, largest first."""
    rejections = sorted(result.rejected, key=lambda rejection: -rejection.ellipse.radius)
    return rejections[:MAX_DRAWN_REJECTIONS]


class Overlay:
    """Draws on an image in place, and keeps labels from overlapping."""

    def __init__(self, image: Array) -> None:
        self._image = image
        self._remaining_label_area = MAX_LABEL_AREA_FRACTION * image.size / 3
        self._font_scale = max(0.3, len(image) / 1100)
        self._thickness = max(1, round(1.5 * self._font_scale))
        self._is_occupied: Array = np.zeros(image.shape[:2], np.uint8)

    def draw_ellipse(
        self,
        ellipse: Ellipse,
        color: Color,
        margin_px: float = 1.5,
        *,
        excludes_labels: bool = False,
    ) -> None:
        """Draw a line `margin_px` outside `ellipse`."""
        x, y, radius, elongation_cos, elongation_sin = ellipse.get_parameters()
        points = sample_ellipse(Ellipse(x, y, radius + margin_px, elongation_cos, elongation_sin))
        vertices = np.rint(points * (1 << _FRACTIONAL_BITS)).astype(np.int32)
        cv2.polylines(
            self._image, [vertices], True, color, self._thickness, cv2.LINE_AA, _FRACTIONAL_BITS
        )
        if excludes_labels:
            cv2.fillConvexPoly(self._is_occupied, vertices, 1, cv2.LINE_8, _FRACTIONAL_BITS)

    def draw_label(self, ellipse: Ellipse, text: str, color: Color) -> bool:
        """Draw `text` beside `ellipse`, and return whether there was space for it."""
        (text_width, text_height), baseline = cv2.getTextSize(
            text, _FONT, self._font_scale, self._thickness
        )
        width, height = text_width + 2, text_height + baseline // 2 + 2
        if width * height > self._remaining_label_area:
            return False
        image_height, image_width = self._is_occupied.shape
        offset = ellipse.radius + ellipse.compute_elongation() + 6
        centered_x, centered_y = ellipse.x - width / 2, ellipse.y - height / 2
        for x, y in (
            (centered_x, ellipse.y - offset - height),
            (centered_x, ellipse.y + offset),
            (ellipse.x + offset, centered_y),
            (ellipse.x - offset - width, centered_y),
        ):
            left = max(0, min(round(x), image_width - width))
            top = max(0, min(round(y), image_height - height))
            box = np.s_[top : top + height, left : left + width]
            if not self._is_occupied[box].any():
                self._is_occupied[box] = 1
                self._image[box] = _LABEL_BACKGROUND
                self._remaining_label_area -= width * height
                origin = (left + 1, top + text_height + 1)
                style = (self._font_scale, color, self._thickness, cv2.LINE_AA)
                cv2.putText(self._image, text, origin, _FONT, *style)
                return True
        return False


def draw_ignored_regions(bgr: Array, ignored: IgnoreMask) -> Array:
    """Return a copy of a frame in which the ignored regions are darkened and hatched."""
    height, width = bgr.shape[:2]
    hatched = cv2.convertScaleAbs(bgr, alpha=1 / 3)
    for x in range(0, width + height, max(8, height // 30)):
        cv2.line(hatched, (x, 0), (x - height, height), (150, 150, 150))
    return cv2.copyTo(hatched, ignored.get_mask(width, height).view(np.uint8), bgr.copy())
