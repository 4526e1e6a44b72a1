"""Render frames with known ground truth: shaded balls among clutter, with blur and noise."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.geometry import Circle
from ball_detector.localization.camera_model import Camera

Color = tuple[float, float, float]  # blue, green, red

COLORS: dict[str, Color] = {
    "yellow": (40, 200, 215),
    "orange": (30, 110, 240),
    "red": (35, 30, 210),
    "blue": (205, 85, 30),
    "green": (70, 200, 60),
    "pink": (170, 70, 235),
}
GLOSS = 0.6  # the strength of the specular highlight, from 0 to 1
_LIGHT_DIRECTION = np.array([-0.35, -0.5, 0.79])
_HALF_VECTOR = (_LIGHT_DIRECTION + np.array([0, 0, 1])) / np.linalg.norm(
    _LIGHT_DIRECTION + np.array([0, 0, 1])
)


def shade_sphere(x: Array, y: Array, color: Color, gloss: float = GLOSS) -> Array:
    """Return the Blinn-Phong BGR colours of a sphere at offsets from its centre, in radii."""
    distance = np.hypot(x, y)
    normals = np.dstack([x, y, np.sqrt(np.maximum(1 - distance**2, 0))])
    normals /= np.maximum(distance, 1)[..., None]
    diffuse = (0.55 + 0.45 * np.maximum(normals @ _LIGHT_DIRECTION, 0))[..., None] * color
    return (
        diffuse + (255 - diffuse) * (gloss * np.maximum(normals @ _HALF_VECTOR, 0) ** 60)[..., None]
    )


def draw_ball(
    canvas: Array,
    ball: Circle,
    color: Color,
    *,
    motion_blur: tuple[float, float] = (0.0, 0.0),
    gloss: float = GLOSS,
) -> None:
    """Draw a shaded sphere on a BGR canvas. It moves by `motion_blur` pixels while exposed."""
    extent = ball.radius + math.hypot(*motion_blur) / 2 + 2
    left, top = max(0, int(ball.x - extent)), max(0, int(ball.y - extent))
    window = canvas[top : max(0, int(ball.y + extent) + 1), left : max(0, int(ball.x + extent) + 1)]
    grid: Array = np.indices(window.shape[:2], np.float32)
    rows, columns = grid[0], grid[1]
    sample_count = 1 + int(math.hypot(*motion_blur))
    total = np.zeros(window.shape, np.float32)
    for time_offset in (np.arange(sample_count) + 0.5) / sample_count - 0.5:
        x = (columns + left - ball.x - time_offset * motion_blur[0]) / ball.radius
        y = (rows + top - ball.y - time_offset * motion_blur[1]) / ball.radius
        alpha = np.clip((1 - np.hypot(x, y)) * ball.radius + 0.5, 0, 1)[..., None]
        total += alpha * shade_sphere(x, y, color, gloss) + (1 - alpha) * window
    window[...] = np.rint(total / sample_count)


def draw_shape(
    canvas: Array, points: Sequence[Sequence[float]] | Array, color: Color, width: float = 0
) -> None:
    """Draw a filled polygon or, given a `width`, a line through the points."""
    fixed_point_vertices = [np.rint(np.asarray(points) * 16).astype(np.int32)]
    if width:
        cv2.polylines(
            canvas, fixed_point_vertices, False, color, max(1, round(width)), cv2.LINE_AA, 4
        )
    else:
        cv2.fillPoly(canvas, fixed_point_vertices, color, cv2.LINE_AA, 4)


def draw_clutter(
    canvas: Array, shape_name: str, circle: Circle, color: Color, seed: int = 0
) -> None:
    """Draw a `sheet`, `cable`, `ring` or `jacket` that approximately fills `circle`."""
    rng = np.random.default_rng(seed)
    rotation = np.exp(1j * rng.uniform(0, math.tau))
    unit_circle = np.exp(1j * np.linspace(0, math.tau, 60))
    width = 0.0
    if shape_name == "sheet":
        shape = np.array([1, -1, -1, 1]) * 0.8 + 1j * np.array([1, 1, -1, -1]) * rng.uniform(
            0.3, 0.8
        )
    elif shape_name == "cable":
        parameter = np.linspace(-1, 1, 60)
        shape = 1.3 * parameter + 0.5j * np.sin(rng.uniform(3, 7) * parameter)
        width = circle.radius * 0.12
    elif shape_name == "ring":
        shape, width = 0.8 * unit_circle, circle.radius * rng.uniform(0.2, 0.35)
    else:
        half = np.array([0.2 - 0.8j, 0.6 - 0.7j, 1.1 + 0.3j, 0.8 + 0.45j, 0.5 - 0.1j, 0.55 + 0.9j])
        shape = np.concatenate([half, -half.conj()[::-1]]) + rng.normal(0, 0.04, 12)
    points = complex(circle.x, circle.y) + circle.radius * rotation * shape
    draw_shape(canvas, np.column_stack([points.real, points.imag]), color, width)


def render_room(width: int, height: int, seed: int = 0) -> Array:
    """Return an empty room, BGR (H, W, 3): a wall, a textured floor and grey furniture."""
    rng = np.random.default_rng(seed)
    canvas = np.empty((height, width, 3), np.uint8)
    canvas[:] = rng.uniform(150, 175) + rng.uniform(-8, 8, 3)
    horizon = int(height * rng.uniform(0.4, 0.55))
    canvas[horizon:] = np.array([78, 108, 72]) + rng.uniform(-10, 10, 3)
    for _ in range(7):
        x, box_width, box_height = rng.uniform((0, 0.04, 0.05), (1, 0.16, 0.3)) * (
            width,
            width,
            height,
        )
        shade = rng.uniform(45, 200) + rng.uniform(-14, 14, 3)
        corners = [
            (x, horizon),
            (x + box_width, horizon),
            (x + box_width, horizon - box_height),
            (x, horizon - box_height),
        ]
        draw_shape(canvas, corners, (shade[0], shade[1], shade[2]))
    line = [(0, height * 0.93), (width * 0.55, height * 0.68), (width, height * 0.74)]
    draw_shape(canvas, line, (225, 225, 225), height / 90)
    texture = cv2.resize(
        rng.normal(1, 0.04, (9, 12)), (width, height), interpolation=cv2.INTER_CUBIC
    )
    return np.clip(canvas * texture[..., None], 0, 255).astype(np.uint8)


def add_noise(canvas: Array, sigma: float = 3.0, seed: int = 0) -> Array:
    """Return the canvas with a sensor's noise."""
    rng = np.random.default_rng(seed)
    # Random slices of one strip are as good as independent rows, and much faster.
    row = canvas[0].size
    strip = np.rint(rng.normal(0, sigma, 2 * row + 20_000)).astype(np.int16)
    starts = rng.integers(0, row + 20_000, len(canvas))
    noise = np.lib.stride_tricks.sliding_window_view(strip, row)[starts].reshape(canvas.shape)
    return cv2.add(canvas, noise, dtype=cv2.CV_8U)


class BouncingScene:
    """A ball that bounces through a cluttered room, starting near the image centre."""

    FRAME_RATE_HZ = 30.0
    FOCAL_LENGTH_PX = 500.0
    PERIOD_FRAMES = 180

    def __init__(
        self, color: str = "yellow", width: int = 640, height: int = 480, seed: int = 0
    ) -> None:
        self.color = COLORS[color]
        self.width = width
        self.height = height
        focal = self.FOCAL_LENGTH_PX
        matrix = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
        self.camera = Camera(width, height, matrix, np.empty(0))
        self.background = render_room(width, height, seed)
        size = math.sqrt(width * height)
        clutter_color = (0.85 * self.color[0], 0.85 * self.color[1], 0.85 * self.color[2])
        for shape_name, x, y in (("sheet", 0.12, 0.14), ("cable", 0.8, 0.91), ("ring", 0.88, 0.13)):
            draw_clutter(
                self.background,
                shape_name,
                Circle(x * width, y * height, size / 16),
                clutter_color,
                seed,
            )
        distractor_color = COLORS["red" if color == "blue" else "blue"]
        draw_ball(self.background, Circle(0.1 * width, 0.88 * height, size / 24), distractor_color)

    def get_ball(self, index: int) -> Circle:
        """Return the ball's true circle in a frame."""
        phase = math.tau * index / self.PERIOD_FRAMES
        return Circle(
            self.width * (0.5 + 0.33 * math.sin(phase)),
            self.height * (0.76 - 0.33 * abs(math.cos(2 * phase))),
            math.sqrt(self.width * self.height) * (0.048 + 0.012 * math.cos(phase)),
        )

    def render_frame(self, index: int) -> Array:
        """Return a frame as BGR (H, W, 3)."""
        canvas = self.background.copy()
        draw_ball(canvas, self.get_ball(index), self.color)
        return add_noise(canvas, seed=index)
