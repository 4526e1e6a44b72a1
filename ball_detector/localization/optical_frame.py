"""Decide whether an image's TF frame has optical axes or body axes, as REP 103 defines them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping

import numpy as np

from ball_detector.arrays import Array
from ball_detector.localization.ground_plane import OPTICAL_IN_BODY, CameraPose

BROADCAST_SUFFIX = "_ball_optical"  # of a frame that the detector node broadcasts
MAX_LENS_OFFSET_M = 0.1  # from a camera's link
MAX_ROTATION_ERROR = 0.05  # in any element of the matrix
# Returns the second frame's pose in the first, if static transforms connect the two.
StaticLookup = Callable[[str, str], CameraPose | None]


def find_optical_frame(
    frame: str,
    parents: Mapping[str, str],
    lookup: StaticLookup,
    ground_pose: CameraPose | None = None,
) -> str:
    """Return the optical frame of an image's `frame`, given each frame's static parent.

    `ground_pose` is the pose of `frame` in the ground frame, if that is known. If the result ends
    in BROADCAST_SUFFIX, TF has no such frame, and the caller must broadcast it.
    """
    if "optical" in frame.lower() or not frame:
        return frame
    candidates = [
        (parents[other] != frame, not re.search("colou?r|rgb", other.lower()), other)
        for other in parents
        if "optical" in other.lower()
        and not other.endswith(BROADCAST_SUFFIX)
        and (pose := lookup(frame, other))
        and np.abs(pose.rotation - OPTICAL_IN_BODY).max() < MAX_ROTATION_ERROR
        and np.linalg.norm(pose.origin) < MAX_LENS_OFFSET_M
        and (frame in _list_ancestors(other, parents) or parents[other] == parents.get(frame))
    ]
    if candidates:
        return min(candidates)[2]
    ancestors = _list_ancestors(frame, parents)
    if pose := ground_pose or (lookup(ancestors[-1], frame) if ancestors else None):
        has_body_axes = _has_body_axes(pose.rotation)
    else:  # drivers call an optical frame `camera`, while a URDF's links have names like these
        has_body_axes = bool(re.search(r"link|_frame$|::|/.*/", frame.lower()))
    return frame + BROADCAST_SUFFIX if has_body_axes else frame


def _list_ancestors(frame: str, parents: Mapping[str, str]) -> list[str]:
    ancestors: list[str] = []
    while frame in parents and parents[frame] not in ancestors:
        frame = parents[frame]
        ancestors.append(frame)
    return ancestors


def _has_body_axes(rotation: Array) -> bool:
    """Return whether body axes make the camera more upright than optical axes, at any pitch."""
    x_up, y_up, z_up = rotation[2].tolist()
    return math.hypot(max(z_up, 0), x_up) > math.hypot(min(y_up, 0), min(z_up, 0))
