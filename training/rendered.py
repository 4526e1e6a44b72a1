"""Random rendered training frames, for the cases that are rare in the real scenes."""

from __future__ import annotations

import math

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.geometry import Circle
from ball_detector.simulation.render import (
    COLORS,
    Color,
    add_noise,
    draw_ball,
    draw_clutter,
    draw_shape,
    shade_sphere,
)
from support import scenes
from support.scenes import LabeledImage
from training.augmentation import (
    compress_jpeg,
    crop_window,
    degrade_image,
    draw_holes,
    draw_net,
    paste_balls,
    to_xy,
)

# A repeated entry is drawn twice as often.
CASES = (
    *scenes.BALL_CASES,
    *scenes.CLUTTER_CASES,
    *scenes.CLUTTER_CASES,
    *("flat", "flat", "desaturated", "behind net", "overexposed", "cluster", "overlap"),
    *("polygon", "polygon", "net", "other color", "other color"),
    *("stretched", "perforated"),
)
TRUNCATED_CASES = ("plain", "flat", "desaturated", "sheet", "polygon", "jacket")
CLUSTER_OFFSETS_RADII = np.array([-2 - 1.6j, -1.6j, 2 - 1.6j, -1, 1, -2 + 1.6j, 1.6j, 2 + 1.6j])


def render_hard_frame(color: str, seed: int) -> LabeledImage:
    """Return a degraded frame with a grid of random CASES, some truncated by the left border."""
    rng = np.random.default_rng(seed)
    canvas = scenes.render_empty_room(seed=seed % 12)
    column_count = int(rng.choice([1, 2, 3, 3, 4, 6]))
    row_count = max(1, column_count * 3 // 4)
    cell_width = 640 / column_count
    scale_limits = (0.6, 2) if column_count == 1 else (0.3, 1)
    labels = []
    for column, row in np.ndindex(column_count, row_count):
        radius = cell_width / 6 * rng.uniform(*scale_limits)
        x = (column + 0.5) * cell_width
        y = (row + 0.5) * 480 / row_count
        case = CASES[rng.integers(len(CASES))]
        if column == 0 and case in TRUNCATED_CASES:
            x = radius * rng.uniform(0.05, 1)
        circle = Circle(x + rng.uniform(0, 5), y + rng.uniform(0, 5), radius)
        labels += draw_hard_case(canvas, case, circle, color, rng)
        if rng.random() < 0.5:  # otherwise only positive examples would have shading
            _draw_shadow(canvas, circle, rng)
    return LabeledImage(degrade_image(canvas, rng), labels)


def render_simulated_frame(color: Color, seed: int) -> LabeledImage:
    """Return balls and clutter as a simulator draws them: with no noise, and often no shading."""
    rng = np.random.default_rng(seed)
    background = rng.uniform(0, 255) + rng.choice([0, 25]) * rng.uniform(-1, 1, 3)
    canvas = np.full((240, 320, 3), background.clip(0, 255), np.uint8)
    labels = []
    for cell in np.ndindex(4, 3):
        x, y = (np.array(cell) + rng.uniform(0.45, 0.55, 2)) * 80
        ball = Circle(x, y, rng.uniform(5, 28))
        case = rng.choice(
            ["aliased", "aliased", "shaded", "polygon", "polygon", *scenes.CLUTTER_CASES[:3]]
        )
        if case == "aliased":
            window, offsets = crop_window(canvas, complex(x, y), ball.radius + 2)
            window[abs(offsets[..., 0]) * (ball.radius + 2) < ball.radius] = color
        elif case == "shaded":
            draw_ball(canvas, ball, color, gloss=0)
        elif case == "polygon":
            side_count = rng.integers(3, 5)
            angles = rng.uniform(0, math.tau) + math.tau * np.arange(side_count) / side_count
            draw_shape(
                canvas, to_xy(complex(x, y) + 1.2 * ball.radius * np.exp(1j * angles)), color
            )
        else:
            draw_clutter(canvas, case, ball, color, int(rng.integers(1 << 30)))
        labels += [ball] if case in ("aliased", "shaded") else []
    return LabeledImage(canvas, labels)


def render_speckled_frame(color: str, seed: int) -> LabeledImage:
    """Return one ball among single pixels of its colour."""
    rng = np.random.default_rng(seed)
    canvas = scenes.render_empty_room(320, 240, seed % 12)
    canvas[rng.random((240, 320)) < rng.uniform(0.02, 0.35)] = _desaturate_color(COLORS[color], rng)
    ball = Circle(*rng.uniform((60, 60), (260, 180)), rng.uniform(15, 50))
    draw_ball(canvas, ball, COLORS[color])
    return LabeledImage(add_noise(canvas, seed=seed), [ball])


def render_streaks(color: str, seed: int) -> LabeledImage:
    """Return four motion-blurred balls, in a room or on a plain background."""
    rng = np.random.default_rng(seed)
    canvas = scenes.render_empty_room(seed=seed % 12)
    if seed % 2:
        canvas[:] = rng.uniform(40, 200) + rng.uniform(-12, 12, 3)
    source, ball = np.zeros((64, 64, 3), np.uint8), Circle(32, 32, 30)
    draw_ball(source, ball, COLORS[color], gloss=rng.uniform(0, 0.7))
    return paste_balls(LabeledImage(canvas, []), [(source, ball)], rng, ["streak"])


def render_small_shapes(color: str, seed: int) -> LabeledImage:
    """Return small balls and flat squares on a plain background, with a blur that rounds both."""
    rng = np.random.default_rng(seed)
    canvas = np.full((240, 320, 3), rng.uniform(40, 200) + rng.uniform(-8, 8, 3), np.uint8)
    labels = []
    for cell in np.ndindex(5, 4):
        x, y = (np.array(cell) + rng.uniform(0.4, 0.6, 2)) * 60
        ball = Circle(x, y, rng.uniform(4, 12))
        if rng.random() < 0.5:
            draw_ball(canvas, ball, _desaturate_color(COLORS[color], rng))
            labels.append(ball)
        else:
            corners = (
                1.25 * ball.radius * np.exp(1j * rng.uniform(0, math.tau)) * 1j ** np.arange(4)
            )
            draw_shape(
                canvas, to_xy(complex(x, y) + corners), _desaturate_color(COLORS[color], rng)
            )
    canvas = cv2.GaussianBlur(canvas, (0, 0), rng.uniform(0.5, 2.4))
    return LabeledImage(add_noise(canvas, max(0, rng.uniform(-2, 4)), seed), labels)


def render_compressed_clutter(color: str, seed: int) -> LabeledImage:
    """Return a frame of clutter whose JPEG artefacts resemble small balls."""
    rng = np.random.default_rng(seed)
    canvas = scenes.render_empty_room(seed=seed % 12)
    for column, row in np.ndindex(5, 4):
        circle = Circle(64 + 128 * column, 60 + 120 * row, rng.uniform(20, 36))
        draw_hard_case(canvas, rng.choice(["ring", *scenes.CLUTTER_CASES]), circle, color, rng)
    return LabeledImage(compress_jpeg(add_noise(canvas, seed=seed), rng.integers(15, 60)), [])


def render_pattern_frame(color: str, seed: int) -> LabeledImage:
    """Return a frame that is filled with stripes or a grid in `color`."""
    rng = np.random.default_rng(seed)
    canvas = scenes.render_empty_room(seed=seed % 12)
    rows, columns = np.indices(canvas.shape[:2])
    angle_rad = rng.choice([0, rng.uniform(0, math.pi)])
    positions = (columns + 1j * rows) * np.exp(1j * angle_rad)
    period_px = rng.uniform(10, 40)
    thickness_px = rng.uniform(0.3, 0.6) * period_px
    mask = positions.real % period_px < thickness_px
    if seed % 3 == 0:
        mask |= positions.imag % period_px < thickness_px
    canvas[mask] = _desaturate_color(COLORS[color], rng)
    return LabeledImage(degrade_image(canvas, rng), [])


def draw_hard_case(
    canvas: Array, case: str, ball: Circle, color_name: str, rng: np.random.Generator
) -> list[Circle]:
    """Draw `case`, which is one of CASES, and return the labels of class `color_name`."""
    color = COLORS[color_name]
    center = complex(ball.x, ball.y)
    rotation = np.exp(1j * rng.uniform(0, math.tau))
    if case in scenes.BALL_CASES + scenes.CLUTTER_CASES:
        return scenes.draw_case(canvas, case, ball, color, int(rng.integers(1 << 30)))
    if case == "other color":
        other_names = [name for name in COLORS if name != color_name]
        draw_ball(canvas, ball, COLORS[rng.choice(other_names)])
        return []
    if case == "stretched":
        _draw_stretched_ball(canvas, ball, color, rng.uniform(1.1, 2) * rotation)
        return [ball]
    if case == "polygon":
        side_count = rng.choice([3, 4, 4, 4])
        directions = np.exp(1j * math.tau * np.arange(side_count) / side_count)
        corners = directions * rng.uniform(1, 1.3, side_count)
        vertices = center + ball.radius * rotation * corners
        draw_shape(canvas, to_xy(vertices), _desaturate_color(color, rng))
        return []
    if case == "net":
        draw_net(canvas, ball, rng.uniform(10, 30), rng.uniform(0.15, 0.4), color, rotation)
        return []
    if case == "flat":
        boundary = center + (ball.radius - 0.5) * np.exp(1j * np.linspace(0, math.tau, 90))
        draw_shape(canvas, to_xy(boundary), _desaturate_color(color, rng))
        return [ball]
    radius = ball.radius
    offsets_radii = np.zeros(1)
    if case == "overlap":
        offsets_radii = np.array([rng.uniform(0.9, 1.6) * rotation, 0])
    elif case == "cluster":
        radius *= 0.7
        is_present = rng.random(len(CLUSTER_OFFSETS_RADII)) < 0.85
        offsets_radii = CLUSTER_OFFSETS_RADII[is_present] * rng.uniform(0.9, 1.05)
    labels = [Circle(x, y, radius) for x, y in to_xy(center + radius * offsets_radii).tolist()]
    for label in labels:
        draw_ball(canvas, label, _desaturate_color(color, rng) if case == "desaturated" else color)
    if case == "behind net":
        net_color = (rng.uniform(20, 240),) * 3
        period_px = max(12, radius * rng.uniform(0.15, 0.6))
        draw_net(canvas, ball, period_px, 0.1, net_color, rotation)
    elif case == "perforated":
        draw_holes(canvas, ball, tuple(rng.uniform(0.1, 0.6) * np.array(color)), rng)
    elif case == "overexposed":
        highlight_center = center + rng.uniform(0, 0.25) * radius * rotation
        _draw_highlight(canvas, highlight_center, radius * rng.uniform(0.3, 0.65))
    return labels


def _desaturate_color(color: Color, rng: np.random.Generator) -> Color:
    """Return `color` with a random reduction of its saturation and intensity."""
    grey_fraction = rng.uniform(0, 0.3)
    desaturated = (1 - grey_fraction) * np.array(color) + grey_fraction * np.mean(color)
    return tuple(rng.uniform(0.6, 1) * desaturated)


def _draw_stretched_ball(canvas: Array, ball: Circle, color: Color, stretch: complex) -> None:
    """Draw an ellipse of the ball's area. `stretch` is its axis ratio, along its major axis."""
    ratio = math.sqrt(abs(stretch))
    window, offsets = crop_window(canvas, complex(ball.x, ball.y), ball.radius * ratio + 2)
    aligned = offsets[..., 0] * (ball.radius * ratio + 2) * abs(stretch) / stretch / ball.radius
    x, y = aligned.real / ratio, aligned.imag * ratio
    alpha = np.clip((1 - np.hypot(x, y)) * ball.radius + 0.5, 0, 1)[..., None]
    window[...] = alpha * shade_sphere(x, y, color) + (1 - alpha) * window


def _draw_highlight(canvas: Array, center: complex, radius: float) -> None:
    window, offsets = crop_window(canvas, center, 1.2 * radius + 1)
    window[...] = window + (255 - window) * np.clip(5 - 5 * abs(offsets), 0, 1)


def _draw_shadow(canvas: Array, circle: Circle, rng: np.random.Generator) -> None:
    center = complex(circle.x, circle.y) + circle.radius * np.exp(1j * rng.uniform(0, math.tau))
    window, offsets = crop_window(canvas, center, 2.2 * circle.radius)
    window[...] = window * (1 - rng.uniform(0.2, 0.5) * np.clip(1 - abs(offsets) ** 2, 0, 1) ** 2)
