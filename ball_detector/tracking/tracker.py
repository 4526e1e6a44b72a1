"""The multi-object tracker: it creates, updates and deletes tracks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ball_detector import defaults
from ball_detector.detection.types import Ball
from ball_detector.errors import InputError
from ball_detector.geometry import compute_distance
from ball_detector.tracking.association import (
    Match,
    Prediction,
    associate,
    compute_appearance_cost,
)
from ball_detector.tracking.camera_motion import CameraView, estimate_common_shift, update_flow
from ball_detector.tracking.frame_clock import FrameClock
from ball_detector.tracking.target_selection import TargetSelector
from ball_detector.tracking.track import DELETED_ID, MIN_SEPARATION_RADII, PLACEHOLDER_ID, Track

MAX_TIMEOUT_S = 60.0
# With a longer frame period than this, a track is also kept for some frames, up to some time.
SLOW_PERIOD_S = 0.15
SLOW_TIMEOUT_FRAMES = 8
MAX_SLOW_TIMEOUT_S = 3.0
MAX_RECOVERY_APPEARANCE_COST = 7.0
# A frame repeats the previous one if no ball has moved by the first distance, although some track
# should have moved by the second. After a few such frames, the ball has stopped.
REPEAT_TOLERANCE_PX = 0.15
MIN_REPEAT_TRAVEL_PX = 0.8
MAX_REPEAT_COUNT = 2
MAX_REPEAT_INTERVAL_S = 0.09


class Tracker:
    """Gives each ball a persistent id and a velocity.

    Parameters
    ----------
    timeout : float
        The seconds for which a track is kept without a detection, up to 60.
    max_initial_step : float
        How far a ball may move between its first two frames, in radii.
    recovery_time : float
        The seconds after its last confident detection for which weak candidates may continue a
        track in a `Pipeline`. 0 turns this off.

    Examples
    --------
    >>> tracker = Tracker()
    >>> for track in tracker.update(detector.detect(bgr).balls, stamp):
    ...     print(track.id, track.pixel_velocity)
    """

    def __init__(
        self,
        *,
        timeout: float = defaults.TRACK_TIMEOUT_S,
        max_initial_step: float = 14.0,
        recovery_time: float = defaults.RECOVERY_TIME_S,
    ) -> None:
        validate_duration("timeout", timeout)
        validate_duration("recovery_time", recovery_time)
        if not 0 <= max_initial_step < math.inf:
            raise InputError(f"max_initial_step is {max_initial_step:g}; give radii, such as 14")
        self.timeout = timeout
        self.max_initial_step = max_initial_step
        self.recovery_time = recovery_time
        self.target_selector = TargetSelector()
        self._tracks: list[Track] = []
        self._ids = itertools.count(1)
        self._clock = FrameClock()
        self._previous_balls: Sequence[Ball] = ()

    def reset(self) -> None:
        """Delete every track. Ids are not reused."""
        for track in self._tracks:
            track.is_alive = False
        self._tracks = []

    def create_sibling(self) -> Tracker:
        """Return an empty tracker for another camera, whose ids never collide with this one's."""
        sibling = Tracker(
            timeout=self.timeout,
            max_initial_step=self.max_initial_step,
            recovery_time=self.recovery_time,
        )
        sibling._ids = self._ids
        return sibling

    def update(self, balls: Sequence[Ball], stamp: float) -> list[Track]:
        """Add one frame's detections.

        Parameters
        ----------
        balls : list of Ball
        stamp : float
            The frame's time, in seconds. A stamp that goes back resets the tracker.

        Returns
        -------
        list of Track
            One for each of `balls`. The first is the target: the largest, with hysteresis.
        """
        return self.target_selector.rank_tracks(self.update_tracks(balls, stamp))

    def update_tracks(
        self,
        balls: Sequence[Ball],
        stamp: float,
        view: CameraView | None = None,
        find_weak_balls: Callable[[], Sequence[Ball]] | None = None,
    ) -> list[Track]:
        """Return the track of each of `balls` in order, and then those that were recovered.

        `view` compensates for the camera's motion. `find_weak_balls` returns the frame's
        candidates below `min_score`, and is called only if a confirmed track has no detection.
        """
        previous_time_s = self._clock.time_s
        self._advance_clock(balls, stamp)
        tracks, time_s = self._tracks.copy(), self._clock.time_s
        predictions = [track.predict(time_s, self.max_initial_step) for track in tracks]
        stationary = _predict_stationary(tracks, predictions, view) if view else {}
        expected = predictions.copy()
        for index, prediction in stationary.items():
            if tracks[index].is_stationary:
                expected[index] = prediction
        if shift := estimate_common_shift(balls, expected):
            expected = [_shift_prediction(*pair, shift) for pair in zip(tracks, expected)]
        matches = associate(balls, expected)
        for track in tracks:
            track.missed_count += 1
        updated = []
        steps = {}
        for ball_index, ball in enumerate(balls):
            if match := matches.get(ball_index):
                index = match.track_index
                track, prediction = tracks[index], expected[index]
                if not prediction.missed_count:
                    steps[track] = complex(ball.x - track.ball.x, ball.y - track.ball.y)
                if index in stationary:
                    tolerance_px = max(ball.radius, compute_distance(ball, predictions[index]))
                    track.is_stationary = compute_distance(ball, stationary[index]) < tolerance_px
                track.add_error(compute_distance(ball, prediction))
                self._update_track(track, ball, match)
            else:
                track = self._create_track(next(self._ids), ball, time_s)
            track.add_confidence(ball.score)
            updated.append(track)
        if find_weak_balls and len(matches) < len(tracks):
            updated += self._recover_tracks(tracks, expected, find_weak_balls)
        if time_s > previous_time_s:
            update_flow(self._tracks, steps, time_s - previous_time_s, time_s)
        return updated

    def _advance_clock(self, balls: Sequence[Ball], stamp: float) -> None:
        """Move to a frame's time, and delete the tracks that have timed out."""
        clock = self._clock
        if clock.repeat_count < MAX_REPEAT_COUNT and self._is_repeated(balls, stamp):
            clock.repeat_frame()
        elif not clock.advance(stamp):
            self.reset()
        self._previous_balls = tuple(balls)
        for track in self._tracks:
            if track.missed_count or clock.time_s - track.time_s > self.timeout:
                track.is_alive = self._is_within_timeout(track)
                if track.is_tentative and track.missed_count == 1:  # its motion was not confirmed
                    track.stop()
        self._tracks = [
            track for track in self._tracks if track.is_alive and track.id != DELETED_ID
        ]

    def _is_repeated(self, balls: Sequence[Ball], stamp: float) -> bool:
        if not balls or len(balls) != len(self._previous_balls):
            return False
        interval_s = self._clock.get_interval(stamp)
        return (
            interval_s < MAX_REPEAT_INTERVAL_S
            and all(
                compute_distance(ball, previous) < REPEAT_TOLERANCE_PX
                for ball, previous in zip(*map(_sort_by_position, (balls, self._previous_balls)))
            )
            and any(
                math.hypot(*track.pixel_filter.velocity) * interval_s > MIN_REPEAT_TRAVEL_PX
                for track in self._tracks
                if not track.missed_count and not track.is_tentative
            )
        )

    def _is_within_timeout(self, track: Track) -> bool:
        age_s = self._clock.time_s - track.time_s
        is_slow = age_s > SLOW_PERIOD_S * (track.missed_count + 1)
        return age_s <= self.timeout or (
            is_slow and track.missed_count <= SLOW_TIMEOUT_FRAMES and age_s <= MAX_SLOW_TIMEOUT_S
        )

    def _recover_tracks(
        self,
        tracks: Sequence[Track],
        predictions: Sequence[Prediction],
        find_weak_balls: Callable[[], Sequence[Ball]],
    ) -> list[Track]:
        """Continue the confirmed tracks that have a weak candidate where they are expected."""
        time_s = self._clock.time_s
        missed = {
            track: prediction._replace(
                outer_gate_px=(prediction.gate_px + 3 * track.ball.radius) / 3
            )
            for track, prediction in zip(tracks, predictions)
            if track.missed_count
            and track.is_confirmed
            and time_s - track.confident_time_s < self.recovery_time
        }
        if not missed:
            return []
        missed_tracks, balls = list(missed), find_weak_balls()
        recovered = []
        for index, match in associate(balls, list(missed.values())).items():
            track, ball = missed_tracks[match.track_index], balls[index]
            if compute_appearance_cost(ball, track.ball) < MAX_RECOVERY_APPEARANCE_COST:
                recovered.append(self._update_track(track, ball, match))
        return recovered

    def _was_slow(self, track: Track) -> bool:
        travel_px = math.hypot(*track.pixel_filter.velocity) * (self._clock.time_s - track.time_s)
        return travel_px < track.ball.radius / 2

    def _create_track(self, track_id: int, ball: Ball, time_s: float) -> Track:
        track = Track(track_id, ball)
        track.add_measurement(ball, time_s)
        self._tracks.append(track)
        return track

    def _update_track(self, track: Track, ball: Ball, match: Match) -> Track:
        # An out-of-gate match is either a sudden acceleration, or a neighbour of an occluded ball.
        # Until the next frame decides, there is no velocity, and a placeholder keeps the position.
        previous = track.ball
        if track.placeholder and track.placeholder.id != PLACEHOLDER_ID:  # a ball has claimed it
            track.placeholder = None
        if compute_distance(ball, previous) > MIN_SEPARATION_RADII * previous.radius:
            if match.is_out_of_gate and self._was_slow(track):
                track.placeholder = self._create_track(PLACEHOLDER_ID, previous, track.time_s)
                track.placeholder.missed_count = 1
            elif track.placeholder and not match.is_out_of_gate:  # the motion is confirmed
                track.placeholder.id = DELETED_ID
        if self._clock.time_s > track.time_s:
            has_velocity = track.pixel_filter.measurement_count > 1
            track.is_tentative = match.is_out_of_gate and (has_velocity or match.is_ambiguous)
        track.add_measurement(ball, self._clock.time_s, self._clock.step_stddev_s)
        track.has_valid_stamp = self._clock.is_step_valid
        if track.id in (PLACEHOLDER_ID, DELETED_ID):
            track.id = next(self._ids)
        return track


def validate_duration(name: str, duration_s: float) -> None:
    """Raise InputError unless one of the tracker's durations is in its range."""
    if not 0 <= duration_s <= MAX_TIMEOUT_S:
        raise InputError(f"{name} is {duration_s:g}; give seconds from 0 to {MAX_TIMEOUT_S:g}")


def _sort_by_position(balls: Sequence[Ball]) -> list[Ball]:
    """The irrational weight keeps the balls of a regular grid from having equal keys."""
    return sorted(balls, key=lambda ball: ball.x + math.pi * ball.y)


def _shift_prediction(track: Track, prediction: Prediction, shift: complex) -> Prediction:
    """The shift also explains a new track's unknown velocity, so that needs no wide gate."""
    outer_gate_px = prediction.outer_gate_px
    if track.pixel_filter.measurement_count == 1:
        outer_gate_px = min(outer_gate_px, 2 * prediction.gate_px + abs(shift) / 3)
    x, y = prediction.x + shift.real, prediction.y + shift.imag
    return prediction._replace(x=x, y=y, outer_gate_px=outer_gate_px)


def _predict_stationary(
    tracks: Sequence[Track], predictions: Sequence[Prediction], view: CameraView
) -> dict[int, Prediction]:
    """Return, by index, where each track with a `fixed_point` is if its ball has not moved."""
    indices = [index for index, track in enumerate(tracks) if track.fixed_point is not None]
    if not indices:
        return {}
    pixels = view.project(np.array([tracks[index].fixed_point for index in indices])).tolist()
    return {index: predictions[index]._replace(x=x, y=y) for index, (x, y) in zip(indices, pixels)}
