"""Measure the errors in the centre, radius and position of rendered balls."""

from __future__ import annotations

import math

import cv2
import numpy as np

from ball_detector import Camera, Detector, locate
from ball_detector.arrays import Array
from ball_detector.geometry import Circle
from ball_detector.simulation.render import COLORS, add_noise, draw_ball
from support import scenes

DIAMETER_M = 0.067
CHORD_OFFSET_RADII = 0.32  # a chord at this distance from the centre cuts off 30% of a disc
CHI_SQUARE_95 = 7.815  # for three degrees of freedom
_COLORS = ("yellow", "red", "blue", "orange")


def _create_detectors() -> list[tuple[str, Detector]]:
    return [(color, Detector(scenes.get_model(color))) for color in _COLORS]


def _render_circle_case(
    case: str, color: str, seed: int, rng: np.random.Generator
) -> tuple[Array, Circle]:
    """Return a frame with one ball at a random position, and its label."""
    random_radius = math.exp(rng.uniform(math.log(8), math.log(120)))
    radius = {"unoccluded": random_radius, "smallest": 4, "JPEG": 12}.get(case, 40)
    x, y = rng.uniform(radius + 3, (637 - radius, 477 - radius))
    if case == "truncated":
        inset = CHORD_OFFSET_RADII * radius - 0.5
        centers_by_border = ((inset, y), (639 - inset, y), (x, inset), (x, 479 - inset))
        x, y = centers_by_border[seed // 4 % 4]
    label = Circle(x, y, radius)
    canvas = scenes.render_empty_room(seed=seed % 5)
    draw_ball(canvas, label, COLORS[color])
    if case == "occluded":
        scenes.draw_occluder(canvas, label, rng.uniform(0, math.tau), CHORD_OFFSET_RADII)
    frame = add_noise(canvas, seed=seed)
    if case == "JPEG":
        _, jpeg = cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 85])
        frame = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
    return frame, label


def measure_circle_errors(case: str, frame_count: int) -> Array:
    """Return (frame_count, 2): the centre error in pixels, and the relative radius error.

    `case` is "unoccluded", "occluded", "truncated", "smallest" or "JPEG". Both errors are infinite
    unless the frame has exactly one detection.
    """
    rng = np.random.default_rng(1)
    detectors = _create_detectors()
    errors = np.full((frame_count, 2), math.inf)
    for seed in range(frame_count):
        color, detector = detectors[seed % len(detectors)]
        frame, label = _render_circle_case(case, color, seed, rng)
        balls = detector.detect(frame).balls
        if len(balls) == 1:
            (ball,) = balls
            errors[seed, 0] = math.hypot(ball.x - label.x, ball.y - label.y)
            errors[seed, 1] = abs(ball.radius / label.radius - 1)
    return errors


def measure_position_errors(
    camera: Camera, range_limits_m: tuple[float, float], frame_count: int
) -> Array:
    """Return (frame_count, 2): the error over the range, and its squared Mahalanobis distance.

    In odd frames the ball is as close to a corner as it can be without truncation. Both values are
    infinite if the frame has no detection.
    """
    rng = np.random.default_rng(2)
    detectors = _create_detectors()
    errors = np.full((frame_count, 2), math.inf)
    half_extent = np.array([camera.width, camera.height]) / 2 / camera.matrix.diagonal()[:2]
    for seed in range(frame_count):
        color, detector = detectors[seed // 2 % len(detectors)]
        if seed % 2:
            offset = rng.choice([-1, 1], 2)
            scales = np.arange(1.4, 0, -0.02)
        else:
            offset = rng.uniform(-1, 1, 2)
            scales = np.arange(1, 0, -0.05)
        range_m = rng.uniform(*range_limits_m)
        frame = None
        for scale in scales:
            direction = np.append(offset * half_extent * scale, 1)
            center = range_m * direction / np.linalg.norm(direction)
            if _is_distortion_monotonic(camera, center):
                frame = scenes.render_sphere(camera, center, DIAMETER_M, color, seed)
            if frame is not None:
                break
        if balls := detector.detect(frame).balls:
            position = locate(balls[0], camera, DIAMETER_M)
            error = position.xyz - center
            errors[seed, 0] = np.linalg.norm(error) / range_m
            errors[seed, 1] = error @ np.linalg.solve(position.covariance, error)
    return errors


def _is_distortion_monotonic(camera: Camera, center: Array) -> bool:
    """Return whether the distorted radius increases from the axis to beyond a ball at `center`."""
    if camera.is_fisheye or not len(camera.distortion):
        return True
    max_scale = 1.05 + DIAMETER_M / max(np.hypot(*center[:2]), 1e-3)
    scales = np.linspace(0, max_scale, 50)
    pixels = scenes.project_points(camera, center * np.column_stack([scales, scales, np.ones(50)]))
    radii = np.linalg.norm(pixels - pixels[0], axis=1)
    return bool((np.diff(radii) > 0).all())
