"""Project tracked balls into a ground frame, and estimate their velocities there."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ball_detector.arrays import Array
from ball_detector.localization.ground_plane import GRAVITY_M_S2, CameraPose, project_to_ground
from ball_detector.tracking.kalman import MotionFilter
from ball_detector.tracking.track import TrackedBall

BOUNCE_DURATION_S = 0.5  # after a ball was airborne, its velocity still comes from its size
MIN_ROLLING_MEASUREMENTS = 4  # with fewer, a rolling ball's velocity is mostly noise
MIN_COVARIANCE_M2 = 1e-8 * np.eye(3)
STALE_STATE_AGE_S = 3.0
MAX_STALE_STATES = 50


class GroundPosition(NamedTuple):
    """A ball in a ground frame, whose z axis is up and whose z = 0 is the floor.

    Attributes
    ----------
    id : int
        That of its track.
    xyz : ndarray, shape (3,)
        Its centre, in metres.
    covariance : ndarray, shape (3, 3)
        In square metres. It allows for an error of 1° in the camera's pitch.
    velocity : (float, float, float) or None
        In metres per second.
    is_airborne : bool
        Whether `xyz` comes from its apparent size, and not from where its ray meets the floor.
    """

    id: int
    xyz: Array
    covariance: Array
    velocity: tuple[float, ...] | None
    is_airborne: bool


@dataclass(slots=True)
class _TrackState:
    last_airborne_s: float = -math.inf
    uses_size: bool = False  # which of the two position estimates `velocity_filter` follows
    velocity_filter: MotionFilter = field(default_factory=MotionFilter)


class GroundTracker:
    """Keeps a velocity filter for each track. Frames may be late, but must arrive in order."""

    def __init__(self) -> None:
        self._states: dict[int, _TrackState] = {}

    def update(
        self, tracks: Sequence[TrackedBall], pose: CameraPose, diameter: float
    ) -> tuple[GroundPosition, ...]:
        """Return the ground position of each of `tracks` that has a position, in order."""
        located = [track for track in tracks if track.position]
        positions = [track.position for track in tracks if track.position]
        projection = project_to_ground(positions, pose, diameter)
        # Systematic errors are the same in every frame, so the filters get the noise alone.
        measurements = {
            uses_size: (xyz.tolist(), (covariance + MIN_COVARIANCE_M2).reshape(-1, 9).tolist())
            for uses_size, xyz, covariance in (
                (False, projection.xyz, projection.noise_covariance),
                (True, projection.xyz_from_size, projection.noise_covariance_from_size),
            )
        }
        results = []
        for index, is_airborne in enumerate(projection.is_airborne.tolist()):
            track = located[index]
            state = self._get_state(track, is_airborne)
            points, covariances = measurements[state.uses_size]
            velocity = _update_velocity(
                state, track, points[index], covariances[index], diameter / 2
            )
            xyz, covariance = projection.xyz[index], projection.covariance[index]
            results.append(GroundPosition(track.id, xyz, covariance, velocity, is_airborne))
        if located and len(self._states) > 2 * len(located) + MAX_STALE_STATES:
            self._states = {
                track_id: state
                for track_id, state in self._states.items()
                if abs(located[0].time_s - state.velocity_filter.time_s) < STALE_STATE_AGE_S
            }
        return tuple(results)

    def _get_state(self, track: TrackedBall, is_airborne: bool) -> _TrackState:
        state = self._states.get(track.id) or self._states.setdefault(track.id, _TrackState())
        if is_airborne:
            state.last_airborne_s = track.time_s
        uses_size = track.time_s - state.last_airborne_s < BOUNCE_DURATION_S
        if uses_size != state.uses_size:  # the step between the two estimates is not motion
            state.uses_size = uses_size
            state.velocity_filter = MotionFilter()
        return state


def _update_velocity(
    state: _TrackState,
    track: TrackedBall,
    point: list[float],
    covariance: list[float],
    radius_m: float,
) -> tuple[float, ...] | None:
    min_count = 2 if state.uses_size else MIN_ROLLING_MEASUREMENTS
    state.velocity_filter.update(
        track.time_s, point, covariance, radius_m, gravity=(0, 0, -GRAVITY_M_S2)
    )
    is_known = track.is_velocity_valid and state.velocity_filter.measurement_count >= min_count
    return state.velocity_filter.velocity if is_known else None
