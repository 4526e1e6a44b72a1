"""Circles in image coordinates: labels, selections and ground truth."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Protocol

from ball_detector.errors import InputError

MIN_PARSED_RADIUS_PX = 2.0


class Point(Protocol):
    """Anything with a position in pixels, such as a `Circle` or a `Ball`."""

    @property
    def x(self) -> float:
        """The column."""

    @property
    def y(self) -> float:
        """The row."""


def compute_distance(first: Point, second: Point) -> float:
    """Return the distance in pixels between two positions."""
    return math.hypot(first.x - second.x, first.y - second.y)


@dataclass(frozen=True)
class Circle:
    """A circle in pixels; (0, 0) is the centre of the top-left pixel."""

    x: float
    y: float
    radius: float
    partial: bool = False  # whether the ball is partly occluded

    @classmethod
    def parse(cls, text: str) -> Circle:
        """Return the circle typed as `x,y,radius`."""
        try:
            x, y, radius = map(float, re.split(r"[,\s]+", text.strip("[]() ")))
        except ValueError:
            x = y = radius = math.nan
        if not math.isfinite(x + y + radius) or radius < MIN_PARSED_RADIUS_PX:
            raise InputError(
                f"the circle is {text!r}; give x,y,radius in pixels, such as 320,240,40"
            )
        return cls(x, y, radius)

    @property
    def center(self) -> tuple[float, float]:
        """The x and y coordinates."""
        return self.x, self.y

    def scale(self, factor: float) -> Circle:
        """Return the same circle in an image that has been resized by `factor`."""
        x, y = ((value + 0.5) * factor - 0.5 for value in self.center)
        return Circle(x, y, self.radius * factor, self.partial)

    def contains(self, point: Point) -> bool:
        """Return whether `point` is inside the circle."""
        return compute_distance(self, point) < self.radius

    def compute_gap(self, other: Circle) -> float:
        """Return the distance between two circles' edges, which is negative if they overlap."""
        return compute_distance(self, other) - self.radius - other.radius

    def is_similar(self, other: Circle) -> bool:
        """Return whether `other` is close enough in position and size to be the same ball."""
        is_near = compute_distance(self, other) < max(2.5, 0.4 * self.radius)
        return is_near and abs(math.log((other.radius + 2) / (self.radius + 2))) < 0.3

    def intersects_image(self, width: int, height: int) -> bool:
        """Return whether the circle's bounding box overlaps an image of this size."""
        return (
            -self.radius <= self.x <= width + self.radius
            and -self.radius <= self.y <= height + self.radius
        )
