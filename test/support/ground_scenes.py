"""Balls on the ground plane, rendered through a camera with a known pose."""

from __future__ import annotations

import numpy as np
from scipy.spatial.transform import Rotation

from ball_detector import Camera, Detector
from ball_detector.arrays import Array
from ball_detector.localization.ground_plane import CameraPose
from ball_detector.pipeline import Pipeline, PipelineConfig
from ball_detector.simulation.render import add_noise
from support import scenes

DIAMETER_M = 0.067  # in metres
CAMERA = Camera(
    1280,
    720,
    np.array([[900.0, 0, 650], [0, 905, 350], [0, 0, 1]]),
    np.array([-0.25, 0.08, 0.001, -0.001, 0]),
)
# The rotation from the optical frame to the body frame, defined independently of the package.
OPTICAL_TO_BODY = Rotation.from_quat([-0.5, 0.5, -0.5, 0.5])
# A turn at 10 Hz, which reaches 2 rad/s in each direction.
TURNING_YAWS_RAD = (0, 0, 0, 0.1, 0.3, 0.4, 0.3, 0.1, -0.1, -0.3, -0.4, -0.3, -0.1, 0.1, 0.2)


def create_pose(
    origin: tuple[float, ...], pitch: float, roll: float = 0, yaw: float = 0
) -> CameraPose:
    """Return the pose of a camera whose body frame has these Euler angles, in degrees."""
    body = Rotation.from_euler("ZYX", [yaw, pitch, roll], degrees=True)
    return CameraPose((body * OPTICAL_TO_BODY).as_matrix(), np.array(origin, float))


def render_balls(points: Array, pose: CameraPose, camera: Camera = CAMERA, seed: int = 0) -> Array:
    """Return a noisy frame of red balls centred at `points` (N, 3) in the ground frame."""
    canvas = scenes.render_empty_room(camera.width, camera.height)
    for center in (np.asarray(points) - pose.origin) @ pose.rotation:
        image = scenes.render_sphere(camera, center, DIAMETER_M, "red", 0, 0, canvas)
        assert image is not None, f"the ball at {center} in the optical frame is outside the image"
    return add_noise(canvas, seed=seed)


def render_turning_frame(
    camera: Camera, ball_count: int, yaw_rad: float
) -> tuple[CameraPose, Array, Array]:
    """Return a camera's pose, the centres of balls on an arc around it, and its frame."""
    bearings = 0.2 * (np.arange(ball_count) - (ball_count - 1) / 2)
    points = np.column_stack([np.cos(bearings), np.sin(bearings), [0] * ball_count])
    points = 1.5 * points + (0, 0, DIAMETER_M / 2)
    pose = create_pose((0, 0, 0.3), 15, yaw=np.degrees(yaw_rad))
    return pose, points, render_balls(points[abs(bearings - yaw_rad) < 0.5], pose, camera)


def generate_ball_centers(pose: CameraPose, ball_count: int = 20) -> Array:
    """Return the centres (ball_count, 3) of visible balls on the ground, 0.5 to 4 m away."""
    heading_rad = np.arctan2(pose.rotation[1, 2], pose.rotation[0, 2])
    bearings = heading_rad + np.radians(np.resize([-21, 11, -10, 22, 0], ball_count))
    distances = np.geomspace(0.5, 4, ball_count)
    offsets_xy = distances[:, None] * np.column_stack([np.cos(bearings), np.sin(bearings)])
    return np.column_stack([pose.origin[:2] + offsets_xy, np.full(ball_count, DIAMETER_M / 2)])


def create_pipeline(
    diameter: float = DIAMETER_M,
    camera: Camera = CAMERA,
    pose: CameraPose | None = None,
    **options: str,
) -> Pipeline:
    """Return a pipeline for red balls."""
    config = PipelineConfig(diameter, camera, pose, **options)
    return Pipeline(Detector(scenes.get_model("red")), config)
