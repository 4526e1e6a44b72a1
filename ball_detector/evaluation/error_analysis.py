"""Explain why a labelled ball was missed, or what a false positive lies on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from ball_detector.arrays import Array
from ball_detector.color.sampling import sample_annulus
from ball_detector.datasets.annotations import Label
from ball_detector.detection.types import Ball, Result
from ball_detector.geometry import Circle, compute_distance

Item = TypeVar("Item")


class DetectionError(NamedTuple):
    """A false negative or a false positive."""

    is_false_negative: bool
    color: str  # '' for a label that names none
    circle: Circle
    reason: str

    @property
    def title(self) -> str:
        """The type of the error and its colour."""
        return f"{'missed' if self.is_false_negative else 'false'} {self.color or 'ball'}"

    def __str__(self) -> str:
        return f"{self.title} at ({self.circle.x:.0f}, {self.circle.y:.0f}): {self.reason}"


def explain_false_negative(
    color: str, circle: Circle, result: Result, segmentation: Array
) -> DetectionError:
    """Explain a missed label. `segmentation` (H, W) is true on the pixels that pass as `color`."""
    ball = _find_nearest(
        result.balls, lambda ball: compute_distance(ball, circle), 1.5 * circle.radius
    )
    rejection = _find_nearest(
        result.rejected,
        lambda rejection: compute_distance(rejection.ellipse, circle),
        max(3.0, circle.radius),
    )
    if ball and color not in (ball.name, "") and circle.contains(ball):
        reason = f"detected as {ball.name}"
    elif rejection:
        reason = rejection.reason
    elif ball:
        reason = f"the nearest ball found is {compute_distance(ball, circle):.0f} px away"
    else:
        columns, rows = sample_annulus(segmentation.shape, circle, 0, 1, 500).T
        fraction = segmentation[rows, columns].sum() / max(1, len(rows))
        reason = f"{fraction:.0%} has its colour, radius {circle.radius:.0f} px"
    return DetectionError(True, color, circle, reason)


def explain_false_positive(ball: Ball, labels: Sequence[Label]) -> DetectionError:
    """Explain a detection that matches no label."""
    reason = f"no label, score {ball.score:.2f}"
    if overlapping := [label for label in labels if label.circle.contains(ball)]:
        class_name = min(overlapping, key=lambda label: label.circle.radius).class_name
        reason = f"overlaps a label of {class_name}" if class_name else "overlaps a label"
    return DetectionError(False, ball.name, Circle(ball.x, ball.y, ball.radius), reason)


def _find_nearest(
    items: Sequence[Item], get_distance: Callable[[Item], float], max_distance: float
) -> Item | None:
    nearest = min(items, key=get_distance, default=None)
    return nearest if nearest is not None and get_distance(nearest) <= max_distance else None
