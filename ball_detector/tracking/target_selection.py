"""Select the target ball, with hysteresis so that it changes only to a clearly better one."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ball_detector import defaults
from ball_detector.errors import InputError
from ball_detector.tracking.track import Track

# In the logarithm of the range, in image diagonals, and in score.
HYSTERESIS_MARGINS = {"nearest": 0.15, "central": 0.05, "score": 0.12}


def validate_target(target: str) -> None:
    """Raise InputError unless `target` names a selection policy."""
    if target not in HYSTERESIS_MARGINS:
        raise InputError(f"target is {target!r}; give one of {', '.join(HYSTERESIS_MARGINS)}")


class TargetSelector:
    """Keeps the current target, overall and for each colour."""

    def __init__(self) -> None:
        self._policy = defaults.TARGET
        self._target: Track | None = None
        self._targets_by_color: dict[str, Track] = {}

    def rank_tracks(
        self,
        tracks: Sequence[Track],
        policy: str = defaults.TARGET,
        image_size: tuple[int, int] = (0, 0),
    ) -> list[Track]:
        """Return `tracks` with the target first. The policy `central` needs `image_size`."""
        if policy != self._policy:
            validate_target(policy)
            self._policy = policy
            self._target = None
            self._targets_by_color = {}
        if not tracks:
            return []
        scores = dict(zip(tracks, _compute_rank_scores(tracks, policy, image_size)))

        def get_rank(track: Track, incumbent: Track | None) -> tuple[bool, float]:
            is_protected = bool(incumbent and incumbent.is_established and incumbent in scores)
            margin = HYSTERESIS_MARGINS[policy] if track is incumbent else 0
            return track.is_established or not is_protected, scores[track] + margin

        by_color = self._targets_by_color
        ranked = sorted(
            tracks, key=lambda track: get_rank(track, by_color.get(track.ball.name)), reverse=True
        )
        best_by_color = {track.ball.name: track for track in reversed(ranked)}
        for name, track in best_by_color.items():
            by_color[name] = _choose_incumbent(by_color.get(name), track)
        target = max(best_by_color.values(), key=lambda track: get_rank(track, self._target))
        self._target = _choose_incumbent(self._target, target)
        return [target, *(track for track in ranked if track is not target)]


def _choose_incumbent(incumbent: Track | None, best: Track) -> Track:
    """A new track stands in for an established one that is out of view, without replacing it."""
    if incumbent and incumbent.is_alive and incumbent.is_established and not best.is_established:
        return incumbent
    return best


def _compute_rank_scores(
    tracks: Sequence[Track], policy: str, image_size: tuple[int, int]
) -> list[float]:
    if policy == "score":
        return [track.ball.score for track in tracks]
    if policy == "central":
        center = ((image_size[0] - 1) / 2, (image_size[1] - 1) / 2)
        diagonal = math.hypot(*image_size) or 1
        return [-math.dist((track.ball.x, track.ball.y), center) / diagonal for track in tracks]
    if not any(track.position for track in tracks):
        return [math.log(track.ball.radius) for track in tracks]
    # Perspective enlarges a ball towards the corners, so its range is a better measure.
    return [
        -math.log(math.hypot(*track.position.xyz)) if track.position else -math.inf
        for track in tracks
    ]
