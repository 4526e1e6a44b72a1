"""The state of one tracked ball, and its immutable snapshot."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ball_detector.arrays import Array
from ball_detector.detection.types import Ball
from ball_detector.localization.camera_model import Camera
from ball_detector.localization.ground_plane import GRAVITY_M_S2
from ball_detector.localization.sphere_position import Position, locate
from ball_detector.tracking.association import Prediction
from ball_detector.tracking.kalman import MotionFilter

MIN_SEPARATION_RADII = 1.5  # between the centres of two balls that are both detected
# A gate allows for this acceleration, in radii per second squared, during this time.
MANEUVER_ACCELERATION_RADII = 200.0
MAX_MANEUVER_TIME_S = 0.25
MAX_INITIAL_STEP_COUNT = 3  # after more frames, a single detection is not taken for a fast ball
# A prediction's typical error is this many radii, plus the track's recent errors, plus this
# fraction of its outer gate's growth.
MIN_SCALE_RADII = 0.2
SCALE_GATE_FRACTION = 0.03
ERROR_SMOOTHING = 0.3
# A centre's standard deviation, as a fraction of the edge's width, if the whole edge is visible.
CENTER_STDDEV_EDGE_FRACTION = 0.035
MIN_VISIBLE_FRACTION = 0.25
MIN_ESTABLISHED_COUNT = 3  # detections
# A track is confirmed while it has predicted this many in a row, if any ever had this score.
MIN_PREDICTED_COUNT = 2
CONFIRMATION_SCORE = 0.95
TRAIL_LENGTH = 10
LEVEL_GRAVITY = (0.0, GRAVITY_M_S2, 0.0)  # a level camera's; if wrong, other modes take over
# A placeholder track marks where a ball was before an out-of-gate match.
PLACEHOLDER_ID = 0
DELETED_ID = -1


class Flow(NamedTuple):
    """A ball's centre x + iy and velocity in the latest frame, measured or from its neighbours."""

    center: complex
    velocity: complex
    time_s: float


class TrackedBall(NamedTuple):
    """The state of a `Track` in one frame. Later frames do not change it.

    Attributes
    ----------
    id : int
    ball : Ball
    pixel_velocity : (float, float) or None
        In pixels per second.
    position : Position or None
        In the optical frame. It needs a camera and a diameter.
    velocity : (float, float, float) or None
        In metres per second, in the optical frame.
    time_s : float
        The tracker's monotonic time of this frame.
    is_velocity_valid : bool
        Whether the timestamp and the association are reliable enough for a velocity.
    trail : tuple of (float, float)
        The centres of its latest detections, newest first.
    """

    id: int
    ball: Ball
    pixel_velocity: tuple[float, ...] | None
    position: Position | None
    velocity: tuple[float, ...] | None
    time_s: float
    is_velocity_valid: bool
    trail: tuple[tuple[float, float], ...] = ()


@dataclass(eq=False, slots=True)
class Track:
    """One ball over time. `Tracker.update` modifies it in each frame that shows the ball.

    Attributes
    ----------
    id : int
        Counted from 1, and never reused.
    ball : Ball
        The latest measurement, and never a prediction.
    position : Position or None
        Set by `locate`, and cleared by the next frame.
    """

    id: int
    ball: Ball
    position: Position | None = None
    time_s: float = -math.inf  # of the latest measurement, by the tracker's clock
    confident_time_s: float = -math.inf  # of the latest one that reached `min_score`
    confident_count: int = 0
    predicted_count: int = 0  # of consecutive detections near its prediction
    max_score: float = 0.0
    missed_count: int = 0  # of consecutive frames
    is_alive: bool = True
    mean_error_px: float = 0.0  # an exponential moving average of its predictions' errors
    # Its latest position in a frame that is fixed to the world, and whether it stays there.
    fixed_point: Array | None = field(default=None, repr=False)
    is_stationary: bool = True
    flow: Flow | None = field(default=None, repr=False)  # while it moves with the other balls
    trail: tuple[tuple[float, float], ...] = field(default=(), repr=False)
    has_valid_stamp: bool = True  # whether the latest stamp gave the elapsed time
    is_tentative: bool = False  # whether the latest measurement may be of another ball
    placeholder: Track | None = field(default=None, repr=False)
    pixel_filter: MotionFilter = field(default_factory=MotionFilter, repr=False)
    _metric_filter: MotionFilter = field(default_factory=MotionFilter, repr=False)
    _unconfirmed_speed: float = field(default=0.0, repr=False)
    _time_stddev_s: float = field(default=0.0, repr=False)

    @property
    def is_established(self) -> bool:
        """Whether it has been detected too often to be a transient false positive."""
        return self.confident_count >= MIN_ESTABLISHED_COUNT

    @property
    def is_confirmed(self) -> bool:
        """Whether it is so surely a ball that a weak candidate may continue it."""
        return self.predicted_count >= MIN_PREDICTED_COUNT and self.max_score >= CONFIRMATION_SCORE

    @property
    def is_velocity_valid(self) -> bool:
        """Whether the latest timestamp and association are reliable enough for a velocity."""
        return self.has_valid_stamp and not self.is_tentative

    @property
    def pixel_velocity(self) -> tuple[float, ...] | None:
        """(x, y) in pixels per second, from the second measurement on, or None."""
        is_known = self.pixel_filter.measurement_count > 1 and self.is_velocity_valid
        return self.pixel_filter.velocity if is_known else None

    @property
    def velocity(self) -> tuple[float, ...] | None:
        """(x, y, z) in metres per second in the optical frame, from the second `locate` on."""
        is_known = self._metric_filter.measurement_count > 1 and self.is_velocity_valid
        return self._metric_filter.velocity if is_known and self.position else None

    def locate(self, camera: Camera, diameter: float) -> Position:
        """Set and return `position` from the latest measurement, and update `velocity`.

        Parameters
        ----------
        camera : Camera
        diameter : float
            The ball's true diameter, in metres.
        """
        position = locate(self.ball, camera, diameter)
        self.add_position(position, diameter)
        return position

    def add_position(
        self, position: Position, diameter: float, gravity: Sequence[float] = LEVEL_GRAVITY
    ) -> None:
        """Do what `locate` does, given the position, and gravity in the optical frame in m/s²."""
        self.position = position
        point, covariance = position.xyz.tolist(), position.covariance.ravel().tolist()
        self._metric_filter.update(
            self.time_s, point, covariance, diameter / 2, self._time_stddev_s, gravity
        )

    def add_measurement(self, ball: Ball, time_s: float, time_stddev_s: float = 0.0) -> None:
        """Update the track with a detection. A repeated frame, with the same time, adds nothing."""
        visible_fraction = max(ball.visible_fraction, MIN_VISIBLE_FRACTION)
        variance = (CENTER_STDDEV_EDGE_FRACTION * ball.edge_width / visible_fraction**2) ** 2
        center, covariance = (ball.x, ball.y), (variance, 0.0, 0.0, variance)
        self.pixel_filter.update(time_s, center, covariance, ball.radius, time_stddev_s)
        self.trail = (center, *self.trail[: TRAIL_LENGTH - 1])
        self.ball = ball
        self.time_s = time_s
        self._time_stddev_s = time_stddev_s
        self._unconfirmed_speed = 0.0
        self.missed_count = 0
        self.position = self.fixed_point = None

    def add_confidence(self, score: float) -> None:
        """Record that the latest measurement reached `min_score`."""
        self.confident_count += self.time_s > self.confident_time_s
        self.confident_time_s = self.time_s
        self.max_score = max(self.max_score, score)

    def stop(self) -> None:
        """Expect the ball at its latest position, with an outer gate that allows for motion."""
        self._unconfirmed_speed = math.hypot(*self.pixel_filter.velocity)
        self.pixel_filter.stop()

    def add_error(self, error_px: float) -> None:
        """Record a prediction's error. That of a bounce says little about the next frame's."""
        is_predicted = error_px < MIN_SEPARATION_RADII * self.ball.radius
        self.predicted_count = self.predicted_count + 1 if is_predicted else 0
        error_px = min(error_px, self.ball.radius)
        self.mean_error_px += ERROR_SMOOTHING * (error_px - self.mean_error_px)

    def predict(self, time_s: float, max_initial_step: float) -> Prediction:
        """Return the expected position and its gates."""
        motion, radius, dt = self.pixel_filter, self.ball.radius, time_s - self.time_s
        # A bounce can reverse the velocity, which puts the ball two steps from the prediction.
        bounce_px = 2 * math.hypot(*motion.velocity) * dt
        maneuver_px = MANEUVER_ACCELERATION_RADII * radius * min(dt, MAX_MANEUVER_TIME_S) ** 2 / 2
        if self.missed_count:  # it may have been in flight ever since
            maneuver_px += math.hypot(*motion.acceleration) * dt * dt / 2
        if self.missed_count < MAX_INITIAL_STEP_COUNT:
            maneuver_px += self._unconfirmed_speed * dt
        if motion.measurement_count == 1 and self.missed_count < MAX_INITIAL_STEP_COUNT:
            maneuver_px += max_initial_step * radius * (self.missed_count + 1)
        separation_px = MIN_SEPARATION_RADII * radius
        scale_px = MIN_SCALE_RADII * radius + SCALE_GATE_FRACTION * (bounce_px + maneuver_px)
        scale_px += self.mean_error_px
        gate_px = separation_px / 3 if self.is_tentative else separation_px + bounce_px
        outer_gate_px = 2 * separation_px + bounce_px + maneuver_px
        if self.id == PLACEHOLDER_ID:
            scale_px = outer_gate_px = separation_px
        if flow := self.flow:
            center = flow.center + flow.velocity * (time_s - flow.time_s)
            x, y = center.real, center.imag
        else:
            x, y = motion.predict(time_s)
        return Prediction(x, y, self.ball, scale_px, gate_px, outer_gate_px, self.missed_count)

    def take_snapshot(self) -> TrackedBall:
        """Return the current state as an immutable value."""
        return TrackedBall(
            self.id,
            self.ball,
            self.pixel_velocity,
            self.position,
            self.velocity,
            self.time_s,
            self.is_velocity_valid,
            self.trail,
        )
