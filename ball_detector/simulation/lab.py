"""Render the course lab's images, on which the colour models give visibly different results."""

from __future__ import annotations

import math

import numpy as np

from ball_detector.arrays import Array
from ball_detector.datasets.annotations import Label
from ball_detector.geometry import Circle
from ball_detector.simulation.render import add_noise, draw_ball, draw_clutter, render_room

# Colours are blue, green, red. The ball lies under a warm lamp, or in blue shade.
BALL_COLORS = ((15, 135, 250), (60, 88, 170))
CLUTTER = (
    ("sheet", (95, 135, 180)),  # cardboard has the ball's hue
    ("jacket", (40, 50, 205)),  # each of its channels is like some pixel of the ball
    ("sheet", (40, 120, 140)),
    ("cable", (38, 110, 205)),  # it lies between the ball's two colours
)


def render_lab_image(index: int, width: int, height: int) -> tuple[Array, Array]:
    """Return a BGR image of one matt orange ball among clutter, and the ball's mask."""
    rng, side = np.random.default_rng(index), min(width, height)
    canvas = render_room(width, height, index)
    cells = [(x / 6, y / 4) for x in (1, 3, 5) for y in (1, 3)]
    centers = (rng.permutation(cells) + rng.uniform(-0.03, 0.03, (6, 2))) * (width, height)
    for (shape_name, color), (x, y) in zip(CLUTTER, centers[1:]):
        draw_clutter(
            canvas, shape_name, Circle(x, y, 0.07 * math.sqrt(width * height)), color, index
        )
    ball = Circle(centers[0, 0], centers[0, 1], side * rng.uniform(0.06, 0.1))
    draw_ball(canvas, ball, BALL_COLORS[index % 2], gloss=0)
    mask = np.zeros((height, width), np.uint8)
    Label("", ball).draw(mask, 255)
    return add_noise(canvas, seed=index), mask
