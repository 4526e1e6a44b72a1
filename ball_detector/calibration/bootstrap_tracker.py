"""Track one ball by its reference colour, before there is a model."""

from __future__ import annotations

from ball_detector.arrays import Array
from ball_detector.calibration.proposals import to_circle
from ball_detector.calibration.reference_color import SAME_COLOR_HUE_DEG, ReferenceColor
from ball_detector.geometry import Circle, compute_distance

HIGH_SCORE = 0.9  # a ball of the right colour with this score is accepted anywhere in the image
GATED_SCORE = 0.4  # this suffices near the previous position, at about the previous size
GATE_RADII = 3.0
SIZE_RATIO_RANGE = (0.7, 1.4)
MAX_COLOR_DRIFT = 0.7  # from the initial colour, as a fraction of the contrast
OTHER_COLOR_HUE_DEG = 30.0  # a round object with a larger hue difference is background
# A gap of this many frames, with the ball's colour gone from its position, means that the ball
# has left the view, provided that it was tracked for long enough before.
MIN_ABSENCE_FRAMES = 5
MIN_MOVING_RUN_FRAMES = 3
MIN_STATIC_RUN_FRAMES = 8


class BootstrapTracker:
    """Keeps the position and colour of one ball, and counts the frames in which it is lost."""

    def __init__(
        self,
        circle: Circle,
        color: ReferenceColor,
        *,
        is_selected: bool = False,
        is_lost: bool = False,
    ) -> None:
        """`is_lost` says that `circle` is from an older frame than the previous one.

        A ball that the user selected counts as found while its colour stays where it was selected,
        even with no detection, since it may be too small for the reference colour to find.
        """
        self._is_selected = is_selected
        self.initial_circle = circle
        self.initial_color = color
        self.has_moved = False
        self.displacement_px = 0.0  # the largest within one run of detections
        self._circle = circle
        self._color = color
        self._is_lost = is_lost
        self._missed_count = 0
        self._gap_length = 0  # frames without the ball's colour since it was last found
        self._run_length = 0 if is_lost else 1  # frames with the ball since the last long gap
        self._run_start: Circle | None = None if is_lost else circle
        self._has_run_moved = False

    @property
    def is_established(self) -> bool:
        """Whether the latest run of detections is too long to be a transient false positive."""
        min_length = MIN_MOVING_RUN_FRAMES if self._has_run_moved else MIN_STATIC_RUN_FRAMES
        return self._run_length >= min_length

    @property
    def missed_count(self) -> int:
        """The number of frames in which the ball was lost, but had not left the view."""
        has_left = self._gap_length >= MIN_ABSENCE_FRAMES and self.is_established
        return self._missed_count + (0 if has_left else self._gap_length)

    def update(self, bgr: Array) -> Circle | None:
        """Return the ball's circle in the next frame, or None if it is lost."""
        circle = self._find_ball(bgr)
        is_at_selection = self._is_selected and self.initial_circle.is_similar(self._circle)
        if not circle and is_at_selection and self._has_color_at(bgr, self._circle):
            circle = self._circle
        self._is_lost = circle is None
        if circle:
            self._count_detection(bgr, circle)
        elif self._run_start and self._has_color_at(bgr, self._circle):
            self._missed_count += 1
        elif self._run_start:
            self._gap_length += 1
        return circle

    def find_other_balls(self, bgr: Array) -> tuple[list[Circle], list[Circle]]:
        """Return the other balls of this colour in the latest frame: certain, and uncertain."""
        certain, uncertain = [], []
        for ball in self._color.detect_balls(bgr, self._circle.radius, min_fraction=0):
            circle = to_circle(ball)
            if circle.contains(self._circle) or self._circle.contains(circle) or ball.score < 0.5:
                continue
            color = ReferenceColor.measure(bgr, circle, min_contrast=0)
            if not color or self._color.compute_hue_angle(color) >= OTHER_COLOR_HUE_DEG:
                continue
            if ball.score >= HIGH_SCORE and self._color.is_similar(color):
                certain.append(circle)
            else:
                uncertain.append(circle)
        return certain, uncertain

    def _find_ball(self, bgr: Array) -> Circle | None:
        previous = self._circle
        balls = self._color.detect_balls(bgr, previous.radius)
        for ball in sorted(balls, key=lambda ball: compute_distance(ball, previous)):
            is_in_gate = compute_distance(ball, previous) < GATE_RADII * previous.radius
            is_same_size = SIZE_RATIO_RANGE[0] < ball.radius / previous.radius < SIZE_RATIO_RANGE[1]
            if ball.score < (GATED_SCORE if is_in_gate and is_same_size else HIGH_SCORE):
                continue
            color = ReferenceColor.measure(bgr, to_circle(ball))
            if color and self._is_same_ball(color, is_continuous=is_in_gate and not self._is_lost):
                self._circle = to_circle(ball)
                self._color = ReferenceColor(
                    (self._color.color + color.color) / 2,
                    (self._color.contrast + color.contrast) / 2,
                )
                return self._circle
        return None

    def _is_same_ball(self, color: ReferenceColor, *, is_continuous: bool) -> bool:
        """The colour may drift with the illumination. After a gap or a jump, its hue may not."""
        max_distance = MAX_COLOR_DRIFT * max(self.initial_color.contrast, color.contrast)
        if self.initial_color.compute_distance(color) >= max_distance:
            return False
        hue_angle = min(map(color.compute_hue_angle, (self.initial_color, self._color)))
        return is_continuous or hue_angle < SAME_COLOR_HUE_DEG

    def _has_color_at(self, bgr: Array, circle: Circle) -> bool:
        color = ReferenceColor.measure(bgr, circle, min_contrast=0)
        if not color or self._color.compute_distance(color) >= self._color.contrast / 2:
            return False
        return self._color.compute_hue_angle(color) < SAME_COLOR_HUE_DEG

    def _count_detection(self, bgr: Array, circle: Circle) -> None:
        self._missed_count = self.missed_count
        if self._gap_length >= MIN_ABSENCE_FRAMES or not self._run_start:
            self._run_start = circle
            self._run_length = 0
            self._has_run_moved = False
        self._gap_length = 0
        self._run_length += 1
        # A jump between two static objects of one colour is not motion.
        if not self._has_run_moved and not self._run_start.contains(circle):
            self._has_run_moved = not self._has_color_at(bgr, self._run_start)
            self.has_moved |= self._has_run_moved
        if self._has_run_moved or self._run_start.contains(circle):
            distance = compute_distance(circle, self._run_start)
            self.displacement_px = max(self.displacement_px, distance)
