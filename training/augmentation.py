"""Random variations of real frames, and real balls pasted into ball-free photos."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.color.illumination import GAMMA, relight
from ball_detector.geometry import Circle
from ball_detector.simulation.render import Color, add_noise, draw_ball, draw_shape
from support import scenes
from support.scenes import LabeledImage

VIEW_SIZE = (480, 360)
MIN_RADIUS_PX = 4.0
MAX_TRAVEL_RADII = 7.5
PASTE_CASES = ("whole", "whole", "streak", "fingers", "occluded", "pair", "holes", "cage")
_IDENTITY = np.eye(3)
_NO_BLUR = np.ones((1, 1))


def relight_randomly(bgr: Array, rng: np.random.Generator) -> Array:
    """Return an image under another exposure and white balance."""
    stops, warmth, tint = rng.uniform(-1, 1, 3) * (1.2, 0.25, 0.06)
    curves = relight(np.arange(256.0)[:, None], stops, warmth, tint)
    return cv2.LUT(bgr, np.rint(curves).astype(np.uint8)[None])


def degrade_image(bgr: Array, rng: np.random.Generator, max_blur_px: float = 1.3) -> Array:
    """Apply, each at random, an illumination change, blur, noise and JPEG compression."""
    if rng.random() < 0.5:
        bgr = relight_randomly(bgr, rng)
    if rng.random() < 0.4:
        bgr = cv2.GaussianBlur(bgr, (0, 0), rng.uniform(0.5, max_blur_px))
    if rng.random() < 0.5:
        bgr = add_noise(bgr, rng.uniform(0, 5), int(rng.integers(1 << 30)))
    return compress_jpeg(bgr, rng.integers(25, 95)) if rng.random() < 0.35 else bgr


def compress_jpeg(bgr: Array, quality: int) -> Array:
    """Return an image after a round trip through JPEG."""
    _, jpeg = cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, int(quality)))
    return cv2.imdecode(jpeg, cv2.IMREAD_COLOR)


def create_view(frame: LabeledImage, rng: np.random.Generator) -> LabeledImage:
    """Return a rescaled and degraded crop around one ball, which may be stretched or crossed."""
    height, width = frame.bgr.shape[:2]
    ball = Circle(*rng.uniform((0, 0), (width, height)), 20)
    if frame.labels:
        ball = frame.labels[rng.integers(len(frame.labels))]
    min_scale = min(1, max(0.2, MIN_RADIUS_PX / ball.radius))
    scale = math.exp(rng.uniform(math.log(min_scale), math.log(1.4)))
    stretch = math.exp(rng.uniform(-0.25, 0.25)) if rng.random() < 0.1 else 1.0
    scales = scale * np.array([stretch, 1 / stretch])
    size = np.minimum(np.array(VIEW_SIZE) / scales, (width, height)).astype(int)
    corner = np.clip(ball.center - size * rng.uniform(0, 1, 2), 0, (width, height) - size)
    left, top = corner.astype(int)
    crop = frame.bgr[top : top + size[1], left : left + size[0]]
    interpolation = cv2.INTER_AREA if scale < 0.7 else cv2.INTER_LINEAR
    bgr = cv2.resize(crop, None, fx=scales[0], fy=scales[1], interpolation=interpolation)
    labels = []
    for label in frame.labels:
        x, y = ((np.array(label.center) - (left, top) + 0.5) * scales - 0.5).tolist()
        labels.append(Circle(x, y, label.radius * scale, label.partial))
    radius = ball.radius * scale
    if rng.random() < 0.12 and radius > 10:
        period_px = round(radius * rng.uniform(0.6, 2))
        thickness_px = max(1, round(period_px * rng.uniform(0.04, 0.12)))
        for first_line in range(thickness_px):
            bgr[first_line::period_px] = bgr[:, first_line::period_px] = period_px * 97 % 256
    if rng.random() < 0.12:
        travel_px = min(radius, 12) * rng.uniform(0.3, 1.5)
        bgr = cv2.filter2D(bgr, -1, _create_motion_kernel(travel_px, rng))
    if rng.random() < 0.15:  # haze or water
        bgr = cv2.addWeighted(
            bgr,
            clarity := rng.uniform(0.5, 0.9),
            np.full_like(bgr, cv2.mean(bgr)[:3]),
            1 - clarity,
            0,
        )
    return LabeledImage(degrade_image(bgr, rng), labels)


def recolor_photo(bgr: Array, rng: np.random.Generator) -> Array:
    """Rotate the hue and raise the saturation, so that any object can have a ball's colour."""
    if rng.random() < 0.3:
        height, width = bgr.shape[:2]
        top, left = rng.integers((height // 2, width // 2))
        bgr = cv2.resize(bgr[top : top + height // 2, left : left + width // 2], (width, height))
    angle_rad = rng.uniform(0, math.tau) if rng.random() < 0.7 else 0.0
    rotation = _create_hue_rotation(angle_rad)
    grey = np.full((3, 3), 1 / 3)
    matrix = rng.uniform(0.75, 1.25) * (grey + rng.uniform(1, 1.8) * (rotation - grey))
    return cv2.transform(bgr, matrix)


def list_whole_balls(frames: Sequence[LabeledImage]) -> list[tuple[Array, Circle]]:
    """Return the image and label of each ball that can be pasted."""
    return [
        (frame.bgr, label)
        for frame in frames
        for label in frame.labels
        if not label.partial
        and MIN_RADIUS_PX < label.radius < min(*label.center, *_get_margins(frame.bgr, label))
    ]


def paste_balls(
    frame: LabeledImage,
    balls: Sequence[tuple[Array, Circle]],
    rng: np.random.Generator,
    cases: Sequence[str] = PASTE_CASES,
) -> LabeledImage:
    """Return a frame with one of `balls` in each free quadrant, so clutter has positives too."""
    photo, canvas = frame.bgr, frame.bgr.copy()
    height, width = canvas.shape[:2]
    labels = list(frame.labels)
    for quadrant in np.ndindex(2, 2):
        source, label = balls[rng.integers(len(balls))]
        case = cases[rng.integers(len(cases))]
        max_radius = min(2 * label.radius, min(width, height) / (16 if case == "streak" else 8))
        radius = math.exp(rng.uniform(math.log(MIN_RADIUS_PX), math.log(max(5, max_radius))))
        x, y = (np.array(quadrant) + rng.uniform(0.4, 0.6, 2)) * (width / 2, height / 2)
        ball = Circle(x, y, radius, partial=case in ("fingers", "occluded", "pair"))
        center, direction = complex(x, y), np.exp(1j * rng.uniform(0, math.tau))
        travel_px = radius * MAX_TRAVEL_RADII * math.sqrt(rng.random()) if case == "streak" else 0.0
        if any(ball.compute_gap(other) < travel_px / 2 + 3 * radius for other in frame.labels):
            continue
        _paste_disc(
            canvas,
            ball,
            source,
            label,
            _create_motion_kernel(travel_px, rng),
            rng.choice([1, GAMMA]),
        )
        labels.append(ball)
        other = center + direction * radius * rng.uniform(0.7, 1.9)
        if case == "pair":
            labels.append(Circle(other.real, other.imag, radius * rng.uniform(1, 1.1)))
            _paste_disc(canvas, labels[-1], *balls[rng.integers(len(balls))])
        elif case == "occluded":
            occluder = Circle(other.real, other.imag, abs(other - center) - radius / 4)
            _paste_disc(canvas, occluder, photo, occluder)
        elif case == "fingers":
            _draw_fingers(canvas, ball, direction, rng)
        elif case == "holes":
            draw_holes(canvas, ball, tuple(rng.uniform(0.1, 1) * photo[int(y), int(x)]), rng)
        elif case == "cage":
            color = (rng.uniform(20, 240),) * 3
            draw_net(
                canvas,
                ball,
                radius * rng.uniform(0.7, 1.6),
                rng.uniform(0.05, 0.16),
                color,
                direction,
            )
    return LabeledImage(degrade_image(canvas, rng), labels)


def paste_heap(
    frame: LabeledImage, balls: Sequence[tuple[Array, Circle]], rng: np.random.Generator
) -> LabeledImage:
    """Return a frame with a heap of `balls`, some of them in another hue and so unlabelled."""
    canvas, labels = frame.bgr.copy(), list(frame.labels)
    height, width = canvas.shape[:2]
    radius = min(width, height) * rng.uniform(0.025, 0.1)
    centers = [complex(*rng.uniform((0, 0), (width, height)))]
    for _ in range(rng.integers(3, 18)):
        offset = radius * rng.uniform(0.8, 2.1) * np.exp(1j * rng.uniform(0, math.tau))
        center = centers[rng.integers(len(centers))] + offset
        if min(abs(center - other) for other in centers) > 0.75 * abs(offset):
            centers.append(center)
    other_fraction, shadow = rng.choice([0, 0.4]), rng.uniform(0, 0.35)
    for center in sorted(centers, key=lambda center: center.imag):  # the nearest is the lowest
        ball = Circle(center.real, center.imag, radius * rng.uniform(0.9, 1.1), partial=True)
        if any(ball.compute_gap(other) < 0 for other in frame.labels):
            continue
        source, label = balls[rng.integers(len(balls))]
        angle_rad = rng.uniform(1, math.tau - 1) if rng.random() < other_fraction else 0.0
        matrix = rng.uniform(0.8, 1.05) * _create_hue_rotation(angle_rad)
        window, offsets = crop_window(canvas, center, 1.5 * ball.radius)
        window[...] = window * (1 - shadow * np.clip(3 - 3 * abs(offsets), 0, 1))
        _paste_disc(canvas, ball, source, label, color_matrix=matrix)
        labels += [] if angle_rad else [ball]
    return LabeledImage(degrade_image(canvas, rng), labels)


def draw_holes(canvas: Array, ball: Circle, color: Color, rng: np.random.Generator) -> None:
    """Perforate a ball with holes on a sunflower spiral."""
    rotation, hole_radii = np.exp(1j * rng.uniform(0, math.tau)), rng.uniform(0.07, 0.17)
    for index in range(rng.integers(5, 14)):
        offset = rotation * math.sqrt((index + 0.5) / 18) * np.exp(2.4j * index)
        hole = complex(*ball.center) + ball.radius * offset
        draw_ball(canvas, Circle(hole.real, hole.imag, hole_radii * ball.radius), color, gloss=0)


def to_xy(points: Array) -> Array:
    """Convert complex `points` (N,) to coordinates (N, 2)."""
    return np.column_stack([points.real, points.imag])


def draw_net(
    canvas: Array,
    circle: Circle,
    period_px: float,
    thickness_fraction: float,
    color: Color,
    rotation: complex,
) -> None:
    """Draw a square grid of lines over `circle`."""
    center = complex(circle.x, circle.y)
    half_size = 1.5 * circle.radius
    for offset in np.arange(-half_size, half_size, period_px):
        for direction in (rotation, rotation * 1j):
            endpoints = center + direction * (offset + np.array([-1j, 1j]) * half_size)
            draw_shape(canvas, to_xy(endpoints), color, thickness_fraction * period_px)


def crop_window(canvas: Array, center: complex, radius: float) -> tuple[Array, Array]:
    """Return a square view of `canvas`, and each pixel's complex offset over `radius`."""
    left = max(0, int(center.real - radius))
    right = max(0, int(center.real + radius))
    top = max(0, int(center.imag - radius))
    bottom = max(0, int(center.imag + radius))
    window = canvas[top:bottom, left:right]
    rows, columns = np.indices(window.shape[:2])
    return window, (left + columns + 1j * (top + rows) - center)[..., None] / radius


def _create_hue_rotation(angle_rad: float) -> Array:
    return cv2.Rodrigues(np.full(3, angle_rad / math.sqrt(3)))[0]


def _get_margins(bgr: Array, label: Circle) -> tuple[float, float]:
    return bgr.shape[1] - label.x, bgr.shape[0] - label.y


def _create_motion_kernel(travel_px: float, rng: np.random.Generator) -> Array:
    """Return a normalized line of length `travel_px`, in a random direction."""
    half_size = math.ceil(travel_px / 2)
    rows, columns = np.indices((2 * half_size + 1,) * 2, np.float32) - half_size
    offsets = (columns + 1j * rows) * np.exp(1j * rng.uniform(0, math.pi))
    along = np.clip(travel_px / 2 + 0.5 - abs(offsets.real), 0, 1)
    kernel = along * np.clip(1 - abs(offsets.imag), 0, 1)
    return kernel / kernel.sum()


def _paste_disc(
    canvas: Array,
    ball: Circle,
    source: Array,
    label: Circle,
    kernel: Array = _NO_BLUR,
    gamma: float = 1.0,
    color_matrix: Array = _IDENTITY,
) -> None:
    """Copy the disc `label` of `source` onto `ball`, blurring values to the power `gamma`."""
    extent = ball.radius + len(kernel) / 2 + 2
    left, top = max(0, int(ball.x - extent)), max(0, int(ball.y - extent))
    window = canvas[top : max(0, int(ball.y + extent)), left : max(0, int(ball.x + extent))]
    if not window.size:
        return
    rows, columns = np.indices(window.shape[:2], np.float32)
    dx, dy = columns + np.float32(left - ball.x), rows + np.float32(top - ball.y)
    scale = np.float32(0.93 * label.radius / ball.radius)  # this omits the source's background
    maps = scale * dx + np.float32(label.x), scale * dy + np.float32(label.y)
    alpha = np.clip(np.float32(ball.radius + 0.5) - np.hypot(dx, dy), 0, 1)[..., None]
    pixels = cv2.transform(cv2.remap(source, *maps, cv2.INTER_LINEAR), color_matrix)
    layers = np.dstack([alpha * pixels ** np.float32(gamma), alpha])
    layers = cv2.filter2D(layers, -1, kernel, borderType=cv2.BORDER_CONSTANT)
    mixed = layers[..., :3] + (1 - layers[..., 3:]) * window ** np.float32(gamma)
    window[...] = np.minimum(np.maximum(mixed, 0) ** np.float32(1 / gamma) + 0.5, 255)


def _draw_fingers(
    canvas: Array, ball: Circle, direction: complex, rng: np.random.Generator
) -> None:
    color = tuple(np.array(scenes.SKIN_BGR) * rng.uniform(0.3, 1.2))
    for offset in rng.choice([-0.75, -0.25, 0.25, 0.75], rng.integers(1, 5), replace=False):
        points = np.array([1.6, rng.uniform(-0.3, 0.8)]) + 1j * offset
        points = complex(*ball.center) + ball.radius * direction * points
        width_px = ball.radius * rng.uniform(0.25, 0.45)
        draw_shape(canvas, to_xy(points), color, width_px)
