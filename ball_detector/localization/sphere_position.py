"""Estimate a ball's position in metres, by fitting a cone to the rays that are tangent to it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ball_detector.arrays import Array
from ball_detector.detection.types import SHARP_EDGE_WIDTH_PX, Ball
from ball_detector.errors import CameraError, InputError
from ball_detector.localization.camera_model import Camera

MIN_DIAMETER_M = 0.001
MAX_DIAMETER_M = 3.0  # a larger value is probably in millimetres or centimetres
MIN_EDGE_POINTS = 6
IRLS_ITERATION_COUNT = 3
TOO_FEW_RAYS_MESSAGE = (
    "too little of the ball's edge is inside the valid domain of the camera's distortion model; "
    "calibrate the camera out to its corners"
)
# Standard deviations for a sharp edge. All the edge points share the radius and centre errors, so
# more points do not reduce those.
MIN_POINT_STDDEV_PX = 0.08
RADIUS_STDDEV_PX = 0.03
CENTER_STDDEV_PX = 0.015
CENTER_STDDEV_PER_RADIUS = 0.0008
STDDEV_PER_BLUR = 0.3
RANDOM_SCATTER_FRACTION = 0.7  # the rest of the points' scatter follows the pixel grid, and cancels
UNOCCLUDED_VISIBLE_FRACTION = 0.85  # the errors grow below this,
MAX_OCCLUSION_FACTOR = 4  # by at most this factor
# Scatter beyond this means that the points are not a sphere's outline, as for a streak in a wide
# lens. The radius may then be wrong by as much as the excess.
MAX_NOISE_SCATTER_PX = 0.3
MAX_NOISE_SCATTER_RADII = 0.02


@dataclass(frozen=True, eq=False)
class Position:
    """A ball's centre in the camera's optical frame: x right, y down, z forward.

    Attributes
    ----------
    xyz : ndarray, shape (3,)
        In metres.
    covariance : ndarray, shape (3, 3)
        In square metres. It excludes errors in the diameter and the camera's calibration.
    """

    xyz: Array
    covariance: Array


def validate_diameter(diameter: float) -> None:
    """Raise InputError unless `diameter` is plausible for a ball, in metres."""
    if not MIN_DIAMETER_M <= diameter <= MAX_DIAMETER_M:
        raise InputError(
            f"the ball's diameter is {diameter:g}; give it in metres, such as 0.067, "
            f"from {MIN_DIAMETER_M:g} to {MAX_DIAMETER_M:g}"
        )


def locate(ball: Ball, camera: Camera, diameter: float) -> Position:
    """Estimate a ball's position from its apparent size.

    Parameters
    ----------
    ball : Ball
        A detection in an image from `camera`.
    camera : Camera
    diameter : float
        The ball's true diameter, in metres.

    Returns
    -------
    Position

    Raises
    ------
    CameraError
        If the ball is outside the valid domain of the distortion model.
    """
    (position,) = locate_balls([ball], camera, diameter)
    if position is None:
        raise CameraError(TOO_FEW_RAYS_MESSAGE)
    return position


def locate_balls(balls: Sequence[Ball], camera: Camera, diameter: float) -> list[Position | None]:
    """Return each ball's position, or None if too few of its edge points have a ray."""
    validate_diameter(diameter)
    if not balls:
        return []
    edges = [ball.get_edge_points() for ball in balls]
    counts = np.array([len(edge) for edge in edges])
    rays = np.full((len(balls), counts.max(), 3), np.nan)
    rays[np.arange(counts.max()) < counts[:, None]] = camera.back_project(np.vstack(edges))
    is_valid = np.isfinite(rays[..., 0]).sum(1) >= MIN_EDGE_POINTS
    qualities = np.array([(ball.edge_width, ball.visible_fraction, ball.radius) for ball in balls])
    estimates = zip(*_fit_cones(rays[is_valid], qualities[is_valid], camera, diameter / 2))
    return [Position(*next(estimates)) if valid else None for valid in is_valid.tolist()]


def _fit_cones(
    rays: Array, qualities: Array, camera: Camera, radius_m: float
) -> tuple[Array, Array]:
    """Return centres (N, 3) and covariances, from tangent rays (N, M, 3) of which some are NaN."""
    if not len(rays):
        return rays, rays
    is_ray = np.isfinite(rays[..., 0])
    rays = np.where(is_ray[..., None], rays, 0.0)
    weights = 1.0 * is_ray
    median_indices = np.arange(len(rays)), is_ray.sum(1) // 2
    pixel_rad = 1 / math.sqrt(camera.matrix[0, 0] * camera.matrix[1, 1])
    # Every tangent ray makes the same angle with the cone's unit axis, so ray · axis = 1 for the
    # axis divided by that angle's cosine. This is exact away from the optical axis too.
    for _ in range(IRLS_ITERATION_COUNT):
        pseudoinverse = np.linalg.pinv(rays * weights[..., None])
        axis = (pseudoinverse @ weights[..., None])[..., 0]
        tangent = np.sqrt(np.maximum((axis * axis).sum(1) - 1, 1e-12))
        residuals_px = np.abs((rays @ axis[..., None])[..., 0] - 1) / (tangent * pixel_rad)[:, None]
        residuals_px[~is_ray] = np.inf
        # The scale is the median absolute deviation. Cauchy weights reject an occluder's edge.
        scatter_px = np.maximum(MIN_POINT_STDDEV_PX, 1.5 * np.sort(residuals_px)[median_indices])
        weights = 1 / (1 + (residuals_px / (3 * scatter_px[:, None])) ** 2)
    xyz = axis * (radius_m / tangent)[:, None]

    edge_width, visible_fraction, radius_px = qualities.T
    blur_px = STDDEV_PER_BLUR * (edge_width - SHARP_EDGE_WIDTH_PX)
    occlusion = np.clip(
        UNOCCLUDED_VISIBLE_FRACTION / (visible_fraction + 1e-6), 1, MAX_OCCLUSION_FACTOR
    )
    noise = np.hypot(RANDOM_SCATTER_FRACTION * scatter_px, blur_px) * pixel_rad * radius_m
    jacobian = (np.eye(3) - compute_outer_products(axis / tangent[:, None])) @ pseudoinverse
    jacobian = jacobian * noise[:, None, None]
    excess_scatter_px = scatter_px - MAX_NOISE_SCATTER_PX - MAX_NOISE_SCATTER_RADII * radius_px
    blur_px = np.hypot(blur_px, np.maximum(0, excess_scatter_px))
    relative_range_stddev = np.hypot(RADIUS_STDDEV_PX * occlusion, blur_px) * pixel_rad / tangent
    center_stddev_px = (CENTER_STDDEV_PX + CENTER_STDDEV_PER_RADIUS * radius_px) * occlusion
    lateral_variance = (xyz * xyz).sum(1) * (np.hypot(center_stddev_px, blur_px) * pixel_rad) ** 2
    covariance = (
        jacobian @ jacobian.transpose(0, 2, 1)
        + compute_outer_products(xyz * relative_range_stddev[:, None])
        + lateral_variance[:, None, None] * np.eye(3)
    )
    return xyz, covariance


def compute_outer_products(vectors: Array) -> Array:
    """Return v vᵀ for each of `vectors` (N, 3), as (N, 3, 3)."""
    return vectors[:, :, None] * vectors[:, None, :]
