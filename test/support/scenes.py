"""Seeded, rendered frames with ground-truth labels."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.calibration.calibrate import calibrate
from ball_detector.calibration.fitting import FitOptions
from ball_detector.calibration.training_set import TrainingFrame, TrainingSet
from ball_detector.color.illumination import GAMMA
from ball_detector.color.model import ColorModel
from ball_detector.datasets.loader import LabeledFrameReader, load_dataset
from ball_detector.geometry import Circle
from ball_detector.localization.camera_model import Camera
from ball_detector.models.backups import save_model
from ball_detector.models.serialization import load_model
from ball_detector.simulation.render import (
    COLORS,
    Color,
    add_noise,
    draw_ball,
    draw_clutter,
    draw_shape,
    render_room,
    shade_sphere,
)

MODELS_VARIABLE = "BALL_DETECTOR_TEST_MODELS"
CLUTTER_CASES = ("sheet", "cable", "ring", "jacket")
BALL_CASES = (
    *("plain", "small", "shaded", "occluded", "finger"),
    *("logo", "pair", "motion blur", "touching"),
)
# Linear gains in BGR order: -1 stop, +1 stop, warmer and cooler.
ILLUMINATION_GAINS = ((0.5, 0.5, 0.5), (2, 2, 2), (0.8, 1, 1.2), (1.2, 1, 0.8))
DARK_GREY = (60, 60, 60)
SKIN_BGR = (140, 160, 205)


@dataclass
class LabeledImage:
    """A BGR image and its ground-truth circles."""

    bgr: Array
    labels: list[Circle]


@cache
def _render_cached_room(width: int, height: int, seed: int) -> Array:
    return render_room(width, height, seed)


def render_empty_room(width: int = 640, height: int = 480, seed: int = 0) -> Array:
    """Return a writable, noise-free BGR background."""
    return _render_cached_room(width, height, seed).copy()


def render_ball(
    color: str, ball: Circle, seed: int = 0, size: tuple[int, int] = (640, 480)
) -> Array:
    """Return a noisy frame with one ball."""
    canvas = render_empty_room(*size, seed % 5)
    draw_ball(canvas, ball, COLORS[color])
    return add_noise(canvas, seed=seed)


def render_calibration_frames(color: str) -> list[LabeledImage]:
    """Return four frames with one ball each."""
    balls = [Circle(150, 120, 18), Circle(480, 140, 26), Circle(200, 360, 34), Circle(450, 380, 22)]
    return [LabeledImage(render_ball(color, ball, seed), [ball]) for seed, ball in enumerate(balls)]


def read_scene(directory: Path, split: str) -> list[LabeledImage]:
    """Return the frames of `directory`/labels.csv whose `split` is "calibrate" or "test"."""
    reader = LabeledFrameReader(load_dataset(directory / "labels.csv", split))
    frames = [
        LabeledImage(frame.bgr, [label.circle for label in frame.labels]) for frame in reader.read()
    ]
    reader.validate()
    return frames


def relight_frames(frames: list[LabeledImage]) -> Iterator[LabeledImage]:
    """Yield every frame under each of ILLUMINATION_GAINS."""
    linear = (np.arange(256) / 255)[:, None] ** GAMMA
    for gains in ILLUMINATION_GAINS:
        lut = np.rint(255 * np.minimum(linear * gains, 1) ** (1 / GAMMA)).astype(np.uint8)
        for frame in frames:
            yield LabeledImage(cv2.LUT(frame.bgr, lut[None]), frame.labels)


def to_training_frames(frames: list[LabeledImage]) -> list[TrainingFrame]:
    """Convert `frames`, in the order of `ball_detector fit`: those with labels first."""
    ordered = sorted(frames, key=lambda frame: not frame.labels)
    return [TrainingFrame.create(frame.bgr, frame.labels, []) for frame in ordered]


def calibrate_labeled(frames: list[LabeledImage], name: str = "ball") -> ColorModel:
    """Return the model that is fitted to `frames` with the default options."""
    training_set = TrainingSet(to_training_frames(frames), is_labeled=True)
    return calibrate(training_set, FitOptions(name), "labels").model


@cache
def get_model(color: str) -> ColorModel:
    """Return the model of a rendered colour, cached in the directory in MODELS_VARIABLE if set."""
    cache_directory = os.environ.get(MODELS_VARIABLE)
    if not cache_directory:
        return calibrate_labeled(render_calibration_frames(color), color)
    path = Path(cache_directory, f"{color}.yaml")
    if not path.exists():
        save_model(calibrate_labeled(render_calibration_frames(color), color), path)
    return load_model(path)


def draw_occluder(canvas: Array, ball: Circle, angle_rad: float, offset_radii: float) -> None:
    """Occlude `ball` beyond a chord `offset_radii` from its centre, in direction `angle_rad`."""
    corners = np.array([offset_radii - 1.5j, offset_radii + 1.5j, 1.5 + 1.5j, 1.5 - 1.5j])
    points = complex(ball.x, ball.y) + corners * ball.radius * np.exp(1j * angle_rad)
    draw_shape(canvas, np.column_stack([points.real, points.imag]), DARK_GREY)


def draw_case(canvas: Array, case: str, ball: Circle, color: Color, seed: int) -> list[Circle]:
    """Draw `case`, which is one of BALL_CASES or CLUTTER, and return its labels."""
    rng = np.random.default_rng(seed)
    angle_rad = rng.uniform(0, math.tau)
    radial = ball.radius * np.array([math.cos(angle_rad), math.sin(angle_rad)])
    center = np.array([ball.x, ball.y])
    clutter_color = tuple(np.array(color) * rng.uniform(0.75, 1))
    if case in CLUTTER_CASES:
        draw_clutter(canvas, case, Circle(ball.x, ball.y, 1.3 * ball.radius), clutter_color, seed)
        return []
    if case == "touching":
        clutter_bounds = Circle(*(center + 1.7 * radial), 1.3 * ball.radius)
        draw_clutter(canvas, CLUTTER_CASES[seed % 2], clutter_bounds, clutter_color, seed)
    labels = [ball]
    if case == "small":
        labels = [Circle(ball.x, ball.y, rng.uniform(4, 7))]
    elif case == "pair":
        centers = [center + sign * radial * rng.uniform(0.85, 1) for sign in (-1, 1)]
        labels = [Circle(x, y, ball.radius) for x, y in centers]
    blur_radii = rng.uniform(0.5, 1.5)
    motion_blur = tuple(radial * blur_radii) if case == "motion blur" else (0.0, 0.0)
    gain = 0.75 if case == "shaded" else 1
    for label in labels:
        draw_ball(canvas, label, tuple(gain * np.array(color)), motion_blur=motion_blur)
    if case == "occluded":
        draw_occluder(canvas, ball, angle_rad, rng.uniform(0.25, 0.6))
    elif case == "finger":
        endpoints = [center - 1.3 * radial, center + 1.3 * radial]
        draw_shape(canvas, endpoints, SKIN_BGR, 0.35 * ball.radius)
    elif case == "logo":
        endpoints = [center + 0.1 * radial, center + 0.6 * radial]
        draw_shape(canvas, endpoints, DARK_GREY, 0.3 * ball.radius)
    return labels


def render_mixed_cases(
    color: str, seed: int, cases: tuple[str, ...] = BALL_CASES + CLUTTER_CASES
) -> LabeledImage:
    """Return a frame with six random `cases`. An odd `seed` adds defocus blur."""
    rng = np.random.default_rng(seed)
    canvas = render_empty_room(seed=seed % 5)
    labels = []
    for x, y in itertools.product((115, 320, 525), (120, 350)):
        radius = math.exp(rng.uniform(math.log(12), math.log(36)))
        circle = Circle(x + rng.uniform(-8, 8), y + rng.uniform(-8, 8), radius)
        case = cases[rng.integers(len(cases))]
        labels += draw_case(canvas, case, circle, COLORS[color], int(rng.integers(1 << 30)))
    if seed % 2:
        canvas = cv2.GaussianBlur(canvas, (0, 0), 0.8)
    return LabeledImage(add_noise(canvas, seed=seed), labels)


def render_many_balls(color: str, ball_count: int, frame_index: int = 0) -> LabeledImage:
    """Return a 1080p frame with up to 1,000 balls, shifted right by `frame_index` pixels."""
    canvas = render_empty_room(1920, 1080)
    cells = np.random.default_rng(0).permutation(1000)[:ball_count].tolist()
    balls = [
        Circle(30 + 47 * (cell % 40) + frame_index, 25 + 42.5 * (cell // 40), 14) for cell in cells
    ]
    for ball in balls:
        draw_ball(canvas, ball, COLORS[color])
    return LabeledImage(add_noise(canvas, seed=frame_index), balls)


def draw_net(canvas: Array, period_px: int, thickness_px: int, color: Color) -> None:
    """Draw a square grid of lines over the whole of `canvas`."""
    rows, columns = np.indices(canvas.shape[:2])
    canvas[(rows % period_px < thickness_px) | (columns % period_px < thickness_px)] = color


def render_worst_cases(color: str, size: tuple[int, int] = (640, 480)) -> dict[str, Array]:
    """Return, by name, frames that maximize a colour detector's running time."""
    rng = np.random.default_rng(0)
    width, height = size
    clutter_color = tuple(0.85 * np.array(COLORS[color]))
    cases = {}
    for fraction in (0.02, 0.2, 0.5):
        canvas = render_empty_room(width, height)
        canvas[rng.random((height, width)) < fraction] = clutter_color
        cases[f"{fraction:.0%} speckle"] = canvas
    cases["noise of all colours"] = rng.integers(0, 256, (height, width, 3), np.uint8)
    canvas = render_empty_room(width, height)
    for x, y in rng.uniform((0, 0), size, (400, 2)):
        draw_clutter(canvas, "sheet", Circle(x, y, width / 100), clutter_color, int(x))
    cases["400 small regions"] = canvas
    for period_px, thickness_px in ((12, 4), (35, 15)):
        canvas = render_empty_room(width, height)
        draw_net(canvas, period_px, thickness_px, clutter_color)
        cases[f"net, every {period_px} px"] = canvas
    for period_px in (8, 40):
        canvas = render_empty_room(width, height)
        canvas[:, np.arange(width) % period_px < period_px // 2] = clutter_color
        cases[f"stripes, every {period_px} px"] = canvas
    cases["all ball colour"] = np.full((height, width, 3), clutter_color, np.uint8)
    return {name: add_noise(canvas) for name, canvas in cases.items()}


def create_pinhole_camera(focal_px: float = 500.0, width: int = 640, height: int = 480) -> Camera:
    """Return a camera with a central principal point and no distortion."""
    matrix = np.array([[focal_px, 0, (width - 1) / 2], [0, focal_px, (height - 1) / 2], [0, 0, 1]])
    return Camera(width, height, matrix, np.empty(0))


def project_points(camera: Camera, points: Array) -> Array:
    """Project optical-frame `points` (N, 3) to pixels (N, 2) with OpenCV."""
    if camera.is_fisheye:
        normalized = (points[:, :2] / points[:, 2:])[None]
        return cv2.fisheye.distortPoints(normalized, camera.matrix, camera.distortion)[0]
    distortion = camera.distortion if len(camera.distortion) else None
    pixels, _ = cv2.projectPoints(points, np.zeros(3), np.zeros(3), camera.matrix, distortion)
    return pixels.reshape(-1, 2)


def _project_silhouette(camera: Camera, center: Array, diameter_m: float) -> Array:
    """Return pixels (720, 2) on the silhouette of a sphere."""
    distance = np.linalg.norm(center)
    axis = center / distance
    right = np.cross([0, 1, 0], axis)
    right /= np.linalg.norm(right)
    angles = np.linspace(0, math.tau, 720, endpoint=False)[:, None]
    radial = np.cos(angles) * right + np.sin(angles) * np.cross(axis, right)
    sine = diameter_m / 2 / distance  # of the tangent cone's half-angle
    return project_points(camera, math.sqrt(1 - sine**2) * axis + sine * radial)


def render_sphere(
    camera: Camera,
    center: Array,
    diameter_m: float,
    color: str,
    seed: int,
    noise_stddev: float = 3.0,
    canvas: Array | None = None,
) -> Array | None:
    """Return the image of a sphere, or None if any part of it is outside the image.

    The silhouette is projected with OpenCV, so it is independent of `Camera.back_project`.
    `canvas` is modified in place, and defaults to an empty room.
    """
    silhouette = _project_silhouette(camera, center, diameter_m)
    left, top = np.floor(silhouette.min(0)).astype(int) - 1
    right, bottom = np.ceil(silhouette.max(0)).astype(int) + 2
    if left < 0 or top < 0 or right > camera.width or bottom > camera.height:
        return None
    # A pixel's coverage and shading follow from the silhouette's radius in that pixel's direction.
    centroid = complex(*silhouette.mean(0))
    boundary = silhouette @ (1, 1j) - centroid
    offsets = np.arange(left, right) + 1j * np.arange(top, bottom)[:, None] - centroid
    radii = np.interp(np.angle(offsets), np.angle(boundary), np.abs(boundary), period=math.tau)
    coverage = np.clip(radii - np.abs(offsets) + 0.5, 0, 1)[..., None]
    if canvas is None:
        canvas = render_empty_room(camera.width, camera.height, seed % 5)
    window = canvas[top:bottom, left:right]
    shaded = shade_sphere(offsets.real / radii, offsets.imag / radii, COLORS[color])
    window[...] = np.rint(coverage * shaded + (1 - coverage) * window)
    return add_noise(canvas, noise_stddev, seed) if noise_stddev else canvas
