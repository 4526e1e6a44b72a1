"""Project balls onto the ground plane, given the camera's pose. The ground is z = 0."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.errors import InputError
from ball_detector.localization.sphere_position import Position, compute_outer_products

GRAVITY_M_S2 = 9.81
MAX_CAMERA_HEIGHT_M = 50.0  # a larger value is probably in centimetres
# Systematic errors of the camera's pose and of the ground's height.
PITCH_STDDEV_RAD = math.radians(1.0)
ORIENTATION_STDDEV_RAD = math.radians(0.25)
GROUND_STDDEV_M = 0.003
JITTER_STDDEV_RAD = math.radians(0.02)  # of the camera's orientation between frames
# A ball is airborne if its size puts it higher than these errors together could.
DIAMETER_TOLERANCE_FRACTION = 0.06
PITCH_TOLERANCE_STDDEVS = 2.0
SIZE_TOLERANCE_STDDEVS = 3.0
# Near the horizon the intersection is ill-conditioned, so the range from the ball's size is used
# if the two ranges differ by more than this factor.
MAX_RANGE_RATIO = 1.5
# The optical axes (right, down, forward) as columns, in body axes (forward, left, up).
OPTICAL_IN_BODY = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])
_IDENTITY = np.eye(3)


class CameraPose:
    """A camera's pose in a ground frame, whose z axis is up and whose z = 0 is the floor.

    Parameters
    ----------
    rotation : ndarray, shape (3, 3)
        Rotates the optical frame's axes to the ground frame's.
    origin : ndarray, shape (3,)
        The position of the lens, in metres.
    """

    def __init__(self, rotation: Array, origin: Array) -> None:
        self.rotation = rotation
        self.origin = origin
        forward_x, forward_y = rotation[:2, 2].tolist()
        norm = math.hypot(forward_x, forward_y)
        # The pitch axis. For a camera that looks straight down, it is the image's x axis.
        x, y, z = (forward_y / norm, -forward_x / norm, 0) if norm > 0.1 else rotation[:, 0]
        self.heading = complex(-y, x)  # the direction in which it faces, as x + iy
        # A row vector times this is its displacement by a pitch error of one standard deviation.
        self.pitch_jacobian = PITCH_STDDEV_RAD * np.array([[0, z, -y], [-z, 0, x], [y, -x, 0]])

    @property
    def gravity(self) -> list[float]:
        """The acceleration of free fall in the optical frame, in m/s²."""
        return (-GRAVITY_M_S2 * self.rotation[2]).tolist()

    def extrapolate(self, earlier: CameraPose, fraction: float) -> CameraPose:
        """Return the pose after the motion from `earlier` has continued for `fraction` as long."""
        rotation_vector = cv2.Rodrigues(self.rotation @ earlier.rotation.T)[0]
        rotation = cv2.Rodrigues(fraction * rotation_vector)[0] @ self.rotation
        return CameraPose(rotation, self.origin + fraction * (self.origin - earlier.origin))

    @classmethod
    def from_height_and_pitch(cls, height: float, pitch_deg: float) -> CameraPose:
        """Create the pose of an upright camera above the origin, facing along x.

        Parameters
        ----------
        height : float
            Of the lens above the floor, in metres.
        pitch_deg : float
            The downward angle, from -90 to 90.
        """
        if not (0 < height <= MAX_CAMERA_HEIGHT_M and -90 <= pitch_deg <= 90):
            raise InputError(
                f"the camera's height is {height:g} and its pitch is {pitch_deg:g}; give metres up "
                f"to {MAX_CAMERA_HEIGHT_M:g}, such as 0.3, and degrees down from -90 to 90"
            )
        cos, sin = math.cos(math.radians(pitch_deg)), math.sin(math.radians(pitch_deg))
        pitch = np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])
        return cls(pitch @ OPTICAL_IN_BODY, np.array([0, 0, height]))


class GroundProjection(NamedTuple):
    """N balls in the ground frame. The noise covariances exclude the systematic errors."""

    xyz: Array  # (N, 3), from the ray's intersection with the ground unless the ball is airborne
    covariance: Array  # (N, 3, 3)
    noise_covariance: Array
    is_airborne: Array  # (N,)
    xyz_from_size: Array
    noise_covariance_from_size: Array


def project_to_ground(
    positions: Sequence[Position], pose: CameraPose, diameter: float
) -> GroundProjection:
    """Intersect each ball's ray with the plane z = radius, unless it is airborne."""
    rotation = pose.rotation
    size_offsets = np.array([position.xyz for position in positions]).reshape(-1, 3) @ rotation.T
    size_covariance = np.array([position.covariance for position in positions]).reshape(-1, 3, 3)
    size_covariance = rotation @ size_covariance @ rotation.T
    is_airborne, range_ratios = _intersect_ground(size_offsets, size_covariance, pose, diameter / 2)
    offsets = size_offsets * range_ratios[:, None]
    # On the ground, any error moves a ball along its ray until it is back in the plane.
    jacobian = np.tile(_IDENTITY, (len(positions), 1, 1))
    jacobian[~is_airborne, :, 2] -= offsets[~is_airborne] / offsets[~is_airborne, 2:]
    isotropic = (offsets * offsets).sum(1)[:, None, None] * _IDENTITY
    pitch_covariance = compute_outer_products(offsets @ pose.pitch_jacobian)
    covariances = [
        size_covariance + JITTER_STDDEV_RAD**2 * isotropic,
        pitch_covariance + ORIENTATION_STDDEV_RAD**2 * isotropic,
    ]
    noise, systematic = jacobian @ np.array(covariances) @ jacobian.transpose(0, 2, 1)
    return GroundProjection(
        offsets + pose.origin,
        noise + systematic + GROUND_STDDEV_M**2 * _IDENTITY,
        noise,
        is_airborne,
        size_offsets + pose.origin,
        size_covariance,
    )


def _intersect_ground(
    offsets: Array, covariance: Array, pose: CameraPose, radius_m: float
) -> tuple[Array, Array]:
    """Return which balls are airborne, and the factor that scales each other one to the ground."""
    measured_dz, ground_dz = offsets[:, 2], radius_m - float(pose.origin[2])
    pitch_tolerance = PITCH_TOLERANCE_STDDEVS * np.abs(offsets @ pose.pitch_jacobian[:, 2])
    tolerance = np.sqrt(
        (DIAMETER_TOLERANCE_FRACTION * measured_dz) ** 2
        + pitch_tolerance**2
        + SIZE_TOLERANCE_STDDEVS**2 * covariance[:, 2, 2]
    )
    # Unless a pitch error can explain it, a ball that appears too small was measured badly.
    is_ill_conditioned = pitch_tolerance > (1 - 1 / MAX_RANGE_RATIO) * abs(ground_dz)
    min_ratios = is_ill_conditioned / MAX_RANGE_RATIO
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = ground_dz / measured_dz
    is_consistent = (ratios > min_ratios) & (ratios < MAX_RANGE_RATIO)
    is_airborne = (measured_dz - ground_dz > tolerance) | ~is_consistent
    return is_airborne, np.where(is_airborne, 1.0, ratios)
