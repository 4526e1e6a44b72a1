"""Data association: gate each detection against the nearest tracks, and solve the assignment."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import cKDTree

from ball_detector.detection.types import Ball
from ball_detector.geometry import compute_distance

# A cost is a negative log-likelihood. The distance and the differences in size and colour each
# have a heavy-tailed distribution, with the prediction's `scale_px` and these two scales.
LOG_SIZE_SCALE = 0.07
CHROMATICITY_SCALE = 0.08
MAX_LOG_SIZE_RATIO = 1.0
TAIL_EXPONENT = 5.0  # of the distance's; with a larger one, it is more like a Gaussian
MISS_COST = 0.5  # for each frame in which the track was not detected
MAX_COSTED_MISSES = 6
NEW_TRACK_COST = 30.0
CONFIDENT_DISTANCE_RADII = 0.4  # within this of a prediction, a ball of its size is assigned to it
NEIGHBOR_COUNT = 6  # of the tracks considered for a detection, which keeps the time linear
MAX_COLLISION_BALLS = 12  # if more are off their predictions, the cause is not a collision
CONTACT_TOLERANCE = 1.1  # times the sum of two radii
_COLOR_SEPARATION_PX = 1e6
_COST_OFFSET = 10.0  # to the solver, a cost of 0 means no edge


class Prediction(NamedTuple):
    """A track's expected position in the current frame, in pixels."""

    x: float
    y: float
    previous: Ball  # the track's latest measurement
    scale_px: float  # the typical error of the position
    gate_px: float  # the distance that its own velocity explains
    outer_gate_px: float  # the distance that a sudden acceleration could explain
    missed_count: int  # of the frames since that


class Match(NamedTuple):
    """The track that a detection is assigned to."""

    track_index: int
    is_out_of_gate: bool  # whether it is only within the outer gate
    is_ambiguous: bool  # whether another track is also within the outer gate's distance


class _Pairing(NamedTuple):
    cost: float
    track_index: int


def associate(balls: Sequence[Ball], predictions: Sequence[Prediction]) -> dict[int, Match]:
    """Return the match of each ball that has one, by the ball's index."""
    neighbors = _find_neighbors(balls, predictions)
    pairings = {
        ball_index: gated
        for ball_index, track_indices in enumerate(neighbors)
        if (gated := _gate_tracks(balls[ball_index], predictions, track_indices))
    }
    assignment = {ball_index: min(gated).track_index for ball_index, gated in pairings.items()}
    if len(set(assignment.values())) < len(assignment):
        assignment = _solve_assignment(pairings, len(predictions))
    if len(assignment) > 1:
        _undo_collision_swaps(balls, predictions, assignment)
    matches = {}
    for ball_index, track_index in assignment.items():
        ball, prediction = balls[ball_index], predictions[track_index]
        is_out_of_gate = compute_distance(ball, prediction) > prediction.gate_px
        is_ambiguous = is_out_of_gate and any(
            compute_distance(ball, predictions[index]) < prediction.outer_gate_px
            for index in neighbors[ball_index]
            if index != track_index
        )
        matches[ball_index] = Match(track_index, is_out_of_gate, is_ambiguous)
    return matches


def compute_appearance_cost(ball: Ball, previous: Ball) -> float:
    """Return how unlike two detections are in size and colour, or infinity for another ball."""
    log_ratio = math.log(ball.radius / previous.radius)
    if ball.name != previous.name or abs(log_ratio) >= MAX_LOG_SIZE_RATIO:
        return math.inf
    color_distance = math.dist(ball.chromaticity, previous.chromaticity) / CHROMATICITY_SCALE
    return 2 * math.log1p((log_ratio / LOG_SIZE_SCALE) ** 2) + math.log1p(color_distance**2)


def _gate_tracks(
    ball: Ball, predictions: Sequence[Prediction], track_indices: Sequence[int]
) -> list[_Pairing]:
    """Return the tracks whose outer gate contains `ball`, nearest first."""
    pairings: list[_Pairing] = []
    confident_px = CONFIDENT_DISTANCE_RADII * ball.radius
    max_distance = math.inf
    for index in track_indices:
        prediction = predictions[index]
        distance, previous = compute_distance(ball, prediction), prediction.previous
        if distance > max_distance:
            break
        # An occluded ball's radius may have been underestimated, and its gate with it.
        if distance >= prediction.outer_gate_px * max(1.0, ball.radius / previous.radius):
            continue
        if (cost := compute_appearance_cost(ball, previous)) < math.inf:
            scale_px = prediction.scale_px
            if max(distance, scale_px) < confident_px and cost < 1 and not prediction.missed_count:
                max_distance = 2 * confident_px
            cost += 2 * math.log(scale_px / ball.radius)
            cost += TAIL_EXPONENT * math.log1p((distance / scale_px) ** 2 / TAIL_EXPONENT)
            cost += MISS_COST * min(prediction.missed_count, MAX_COSTED_MISSES)
            pairings.append(_Pairing(cost, index))
    return pairings


def _find_neighbors(
    balls: Sequence[Ball], predictions: Sequence[Prediction]
) -> Sequence[Sequence[int]]:
    """Return the indices of each ball's nearest predictions, nearest first."""
    if len(predictions) <= NEIGHBOR_COUNT or not balls:
        indices = range(len(predictions))
        return [
            sorted(indices, key=lambda index: compute_distance(ball, predictions[index]))
            for ball in balls
        ]
    # A third coordinate separates the colours.
    names = {ball.name for ball in balls} | {item.previous.name for item in predictions}
    z_by_name = {name: _COLOR_SEPARATION_PX * index for index, name in enumerate(names)}
    tree = cKDTree([(item.x, item.y, z_by_name[item.previous.name]) for item in predictions])
    points = [(ball.x, ball.y, z_by_name[ball.name]) for ball in balls]
    return tree.query(points, NEIGHBOR_COUNT)[1].tolist()


def _solve_assignment(pairings: dict[int, list[_Pairing]], track_count: int) -> dict[int, int]:
    """Return the track index of each ball in the minimum-cost bipartite matching."""
    ball_indices = list(pairings)
    # Each ball also has a dummy track, which stands for leaving it unmatched.
    entries = [
        (_COST_OFFSET + cost, row, column)
        for row, ball_index in enumerate(ball_indices)
        for cost, column in (*pairings[ball_index], (NEW_TRACK_COST, track_count + row))
    ]
    costs, rows, columns = zip(*entries)
    matching = min_weight_full_bipartite_matching(csr_matrix((costs, (rows, columns))))
    pairs = zip(*(indices.tolist() for indices in matching))
    return {ball_indices[row]: column for row, column in pairs if column < track_count}


def _undo_collision_swaps(
    balls: Sequence[Ball], predictions: Sequence[Prediction], assignment: dict[int, int]
) -> None:
    """Modify `assignment` so that two balls that have collided keep their order.

    In a collision, each ball continues near the other's prediction, so the cheaper match is wrong.
    """
    deflected = [
        index
        for index, track_index in assignment.items()
        if compute_distance(balls[index], predictions[track_index])
        > CONFIDENT_DISTANCE_RADII * balls[index].radius
    ]
    if len(deflected) > MAX_COLLISION_BALLS:
        return
    for first, second in itertools.combinations(deflected, 2):
        first_track, second_track = predictions[assignment[first]], predictions[assignment[second]]
        separation = _subtract(balls[first], balls[second])
        normal = _find_contact_normal(first_track, second_track)
        if normal and (separation * normal.conjugate()).real < 0 and abs(separation) > abs(normal):
            assignment[first], assignment[second] = assignment[second], assignment[first]


def _find_contact_normal(first: Prediction, second: Prediction) -> complex | None:
    """Return the offset between two like balls when their predicted paths touch, if they do."""
    if compute_appearance_cost(first.previous, second.previous) > 1:
        return None
    start = _subtract(first.previous, second.previous)
    travel = _subtract(first, second) - start
    contact_px = first.previous.radius + second.previous.radius
    if not travel or abs(start) < contact_px / CONTACT_TOLERANCE:
        return None
    # In these coordinates, the relative position moves along the real axis from `origin`.
    direction = travel / abs(travel)
    origin = start / direction
    half_chord = math.sqrt(max(0.0, contact_px**2 - origin.imag**2))
    if half_chord and origin.real < 0 < origin.real + abs(travel) + half_chord:
        return complex(-half_chord, origin.imag) * direction
    return None


def _subtract(first: Ball | Prediction, second: Ball | Prediction) -> complex:
    return complex(first.x - second.x, first.y - second.y)
