"""Measure the errors in the centre, radius and position of rendered balls."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ball_detector import Camera
from support import scenes
from support.precision import CHI_SQUARE_95, measure_circle_errors, measure_position_errors


def print_circle_errors() -> None:
    """Print the centre and radius errors of each case."""
    print("| Rendered ball | Failures | Centre error, median | max | Radius error, median | max |")
    print("|---|---|---|---|---|---|")
    for case in ("unoccluded", "occluded", "truncated", "smallest", "JPEG"):
        errors = measure_circle_errors(case, 400)
        finite_errors = errors[np.isfinite(errors[:, 0])]
        center_errors, radius_errors = finite_errors.T
        print(
            f"| {case} | {len(errors) - len(finite_errors)} of {len(errors)} "
            f"| {np.median(center_errors):.2f} px | {center_errors.max():.2f} px "
            f"| {np.median(radius_errors):.1%} | {radius_errors.max():.1%} |"
        )


def print_position_errors(camera_paths: Sequence[str]) -> None:
    """Print the position errors of a pinhole camera, and of each of `camera_paths`."""
    print("\n| Camera | Range | Error, median | max | Inside the 95% bound |")
    print("|---|---|---|---|---|")
    cases = [
        ("pinhole", scenes.create_pinhole_camera(), (0.3, 1.0)),
        ("pinhole", scenes.create_pinhole_camera(), (0.3, 3.0)),
    ]
    cases += [(Path(path).name, Camera.load(path), (0.3, 1.0)) for path in camera_paths]
    for name, camera, (min_range_m, max_range_m) in cases:
        errors = measure_position_errors(camera, (min_range_m, max_range_m), 300)
        relative_errors, squared_distances = errors.T
        print(
            f"| {name} | {min_range_m:g} to {max_range_m:g} m "
            f"| {np.median(relative_errors):.2%} | {relative_errors.max():.2%} "
            f"| {np.mean(squared_distances < CHI_SQUARE_95):.0%} |"
        )


def main() -> None:
    """Print the results. Arguments are the calibration files of additional cameras."""
    print_circle_errors()
    print_position_errors(sys.argv[1:])


if __name__ == "__main__":
    main()
