"""Predict how the camera's motion moves every ball: from its pose, or from the balls themselves."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from ball_detector.arrays import Array
from ball_detector.detection.types import Ball
from ball_detector.geometry import compute_distance
from ball_detector.localization.camera_model import Camera
from ball_detector.localization.ground_plane import CameraPose
from ball_detector.tracking.association import Prediction
from ball_detector.tracking.track import Flow, Track

# Only this many neighbouring tracks and balls vote, which keeps the time linear.
MAX_VOTING_TRACKS = 12
MAX_VOTING_BALLS = 32
# A ball agrees with a shift to within a fraction of its radius, plus one of the shift, since
# perspective moves the sides of the image further than its centre.
TOLERANCE_RADII = 0.5
TOLERANCE_SHIFT_FRACTION = 0.12
SIZE_TOLERANCE = 0.2  # of the logarithm of the radii's ratio
MIN_INLIER_SCORE = 2.2  # in balls; two agree too often by chance
MIN_INLIER_SCORE_FRACTION = 0.5  # of the tracks or of the balls, whichever are fewer
MIN_INLIER_SCORE_GAIN = 0.8  # over no shift
MIN_FLOW_BALLS = 3
MIN_FLOW_FRACTION = 0.6
FLOW_TOLERANCE_PX = 1.5
FLOW_TOLERANCE_FRACTION = 0.25
_OUT_OF_VIEW_PX = 1e5


class CameraView(NamedTuple):
    """A camera, and its pose in a frame that is fixed to the world."""

    camera: Camera
    pose: CameraPose

    def project(self, points: Array) -> Array:
        """Return the pixels (N, 2) of points (N, 3) in the fixed frame."""
        optical = (points - self.pose.origin) @ self.pose.rotation
        is_in_front = optical[:, 2:] > 0
        pixels = self.camera.project(np.where(is_in_front, optical, 1.0))
        return np.where(
            is_in_front, pixels.clip(-_OUT_OF_VIEW_PX, _OUT_OF_VIEW_PX), _OUT_OF_VIEW_PX
        )


def estimate_common_shift(balls: Sequence[Ball], predictions: Sequence[Prediction]) -> complex:
    """Return the offset x + iy of most balls from their predictions, or 0 if there is none.

    Each pairing of a track with a ball of like size proposes a shift, as in a Hough transform.
    """
    current: Sequence[Prediction] = [
        prediction for prediction in predictions if not prediction.missed_count
    ]
    if min(len(balls), len(current)) < MIN_INLIER_SCORE:
        return 0j
    pivot = balls[len(balls) // 2]
    balls = _select_nearest(balls, pivot, MAX_VOTING_BALLS)
    current = _select_nearest(current, pivot, MAX_VOTING_TRACKS)
    max_inlier_score = min(len(balls), len(current))
    nearby = _select_nearest(predictions, pivot, 2 * MAX_VOTING_BALLS)
    unshifted_score = _count_explained_balls(balls, nearby, max_inlier_score)
    if unshifted_score > max_inlier_score - MIN_INLIER_SCORE_GAIN:
        return 0j
    offsets = np.array([[complex(b.x - p.x, b.y - p.y) for b in balls] for p in current])
    radii = np.array([ball.radius for ball in balls])
    log_ratios = np.log(radii / np.array([[item.previous.radius] for item in current]))
    similarity = 1 / (1 + (log_ratios / (SIZE_TOLERANCE)) ** 4)
    similarity *= [[ball.name == item.previous.name for ball in balls] for item in current]
    shifts = offsets[similarity > 0.5][:, None, None]
    if not len(shifts):
        return 0j
    tolerances = TOLERANCE_RADII * radii + TOLERANCE_SHIFT_FRACTION * np.abs(shifts)
    votes = similarity * np.maximum(0, 1 - (np.abs(offsets - shifts) / tolerances) ** 2 / 2)
    # Neither a track nor a ball may vote twice.
    inlier_scores = np.minimum(votes.max(1).sum(1), votes.max(2).sum(1))
    best = int(inlier_scores.argmax())
    if inlier_scores[best] < max(
        MIN_INLIER_SCORE,
        MIN_INLIER_SCORE_FRACTION * max_inlier_score,
        unshifted_score + MIN_INLIER_SCORE_GAIN,
    ):
        return 0j
    return complex(np.average(offsets, weights=votes[best] ** 2))


def update_flow(
    tracks: Sequence[Track], steps: Mapping[Track, complex], dt: float, time_s: float
) -> None:
    """Set the `flow` of each track that moves with most of the others, as when the camera turns.

    Those are predicted by their latest step, so that all have the same error, and a missed one
    moves with its nearest neighbour. `steps` has each ball that was in both of the last two frames.
    """
    voters = list(itertools.islice(steps, MAX_VOTING_TRACKS))
    common_step, tolerance_px = 0j, 0.0
    if len(voters) >= MIN_FLOW_BALLS:
        common_step = complex(
            median([steps[track].real for track in voters]),
            median([steps[track].imag for track in voters]),
        )
        tolerance_px = FLOW_TOLERANCE_PX + FLOW_TOLERANCE_FRACTION * abs(common_step)
    leaders = {
        track: complex(track.ball.x, track.ball.y)
        for track in voters
        if abs(steps[track] - common_step) < tolerance_px
    }
    is_coherent = len(leaders) > MIN_FLOW_FRACTION * len(voters)
    for track in tracks:
        flow, track.flow = track.flow, None
        if not is_coherent:
            continue
        center = complex(track.ball.x, track.ball.y)
        if (step := steps.get(track)) is not None:
            if abs(step - common_step) < tolerance_px:
                track.flow = Flow(center, step / dt, time_s)
        elif flow or (track.pixel_filter.measurement_count == 1 and track.missed_count < 2):
            if flow and track.missed_count:
                center = flow.center
            step = steps[min(leaders, key=lambda leader: abs(leaders[leader] - center))]
            track.flow = Flow(center + step * (track.missed_count > 0), step / dt, time_s)


def _select_nearest(items: Sequence, pivot: Ball, count: int) -> Sequence:
    if len(items) <= count:
        return items
    return sorted(items, key=lambda item: abs(item.x - pivot.x) + abs(item.y - pivot.y))[:count]


def _count_explained_balls(
    balls: Sequence[Ball], predictions: Sequence[Prediction], limit: int
) -> int:
    """Return how many balls, up to `limit`, are at the prediction of a track of their size."""
    count = 0
    for ball in balls:
        tolerance_px = TOLERANCE_RADII * ball.radius
        for item in predictions:
            if (
                abs(item.x - ball.x) < tolerance_px
                and compute_distance(ball, item) < tolerance_px
                and abs(math.log(ball.radius / item.previous.radius)) < SIZE_TOLERANCE
            ):
                count += 1
                break
        if count == limit:
            break
    return count
