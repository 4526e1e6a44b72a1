"""`ball_detector detect`."""

from __future__ import annotations

import csv
import logging
import sys
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ball_detector import defaults
from ball_detector.cli.common import load_detector, show_progress, warn_if_over_budget
from ball_detector.cli.console import is_stdout_closed
from ball_detector.datasets.loader import is_dataset
from ball_detector.errors import InputError
from ball_detector.io.csv_reader import escape_cell
from ball_detector.io.image import ImageBuffer
from ball_detector.io.sources import list_source_files, open_source
from ball_detector.io.stream import Source
from ball_detector.io.writers import (
    OverwritePolicy,
    list_output_files,
    open_frame_writer,
    open_output,
)
from ball_detector.localization.camera_model import Camera
from ball_detector.localization.camera_registry import CameraRegistry
from ball_detector.localization.ground_plane import CameraPose
from ball_detector.localization.sphere_position import validate_diameter
from ball_detector.pipeline import FrameResult, Pipeline, PipelineConfig

COLUMNS = [
    *("frame", "stamp", "name", "x", "y", "radius", "score", "id", "vx", "vy"),
    *("x_m", "y_m", "z_m", "vx_m", "vy_m", "vz_m", "drift_stops", "drift_cast"),
]
GROUND_COLUMNS = [f"ground_{name}_m" for name in ("x", "y", "z", "vx", "vy", "vz")]
logger = logging.getLogger("ball_detector")


def run(arguments: Namespace) -> None:
    """Write a CSV row for each ball in each frame, and any output images."""
    source = open_source(arguments.source, arguments.topic, frame_rate=arguments.frame_rate)
    detector, input_paths = load_detector(arguments)
    config = _create_config(arguments, arguments.rectified or source.is_rectified)
    cameras = CameraRegistry("is in the source; give --camera-info CAMERA.yaml")
    pipeline = Pipeline(detector, config, cameras)
    inputs = [*input_paths, arguments.camera_info, *list_source_files(arguments.source)]
    policy = OverwritePolicy(inputs, overwrite=arguments.overwrite)
    image_paths = {
        name: path for name in defaults.DEBUG_IMAGES if (path := getattr(arguments, name))
    }
    _validate_outputs(arguments.csv, image_paths, source, policy)
    source.warn_if_rate_is_assumed("--frame-rate HZ")
    columns = COLUMNS + (GROUND_COLUMNS if config.camera_pose else [])
    over_budget_count = 0
    logged_warnings: set[str] = set()
    with ExitStack() as stack:
        file = sys.stdout
        if arguments.csv:
            temp_path = stack.enter_context(open_output(arguments.csv, policy))
            file = stack.enter_context(temp_path.open("w", newline="", encoding="utf-8"))
        image_writers = {
            name: stack.enter_context(
                open_frame_writer(path, source, policy, is_grey=name != "annotated")
            )
            for name, path in image_paths.items()
        }
        csv_writer = csv.writer(file, lineterminator="\n")
        csv_writer.writerow(columns)
        for frame in show_progress(source.read_all_frames(), source.count):
            rows = []
            if isinstance(frame.pixels, ImageBuffer):
                result = pipeline.process_frame(frame)
                rows = _format_rows(result, pipeline)
                over_budget_count += result.detection.is_cut_short
                _log_position_warning(result, frame.name, logged_warnings)
                for name, write_frame in image_writers.items():
                    write_frame(frame, result.draw_debug_image(name))
            stamp = "{}.{:09d}".format(*divmod(frame.stamp_ns, 10**9))
            rows = rows or [[""] * (len(columns) - 2)]
            csv_writer.writerows([escape_cell(frame.name), stamp, *cells] for cells in rows)
            if is_stdout_closed() and not image_writers:
                break
    warn_if_over_budget(over_budget_count)
    if warning := pipeline.get_grey_image_warning():
        logger.warning("%s", warning)


def _validate_outputs(
    csv_path: Path | None, image_paths: dict[str, Path], source: Source, policy: OverwritePolicy
) -> None:
    """Raise InputError now for any output that would lose a file."""
    options_by_path: dict[Path, str] = {}
    if csv_path:
        policy.validate(csv_path)
        if csv_path.suffix.lower() not in (".csv", ".txt", ""):
            raise InputError(f"--csv is {csv_path}; give a name that ends in .csv")
        options_by_path[csv_path.resolve()] = "csv"
    for name, path in image_paths.items():
        policy.validate_not_input(path)
        files = list_output_files(path, source, is_grey=name != "annotated")
        for file in files:
            policy.validate(file)
        for file in (path, *files):
            if (other := options_by_path.setdefault(file.resolve(), name)) != name:
                raise InputError(f"--{other} and --{name} both write {file}; give different paths")
        is_first_run = name == "annotated" and not any(map(Path.exists, files))
        if is_first_run and not policy.overwrite and path.is_dir() and is_dataset(path):
            raise InputError(
                f"{path} holds labels, which annotated images would corrupt; choose another "
                "output, or give --overwrite"
            )


def _create_config(arguments: Namespace, is_rectified: bool) -> PipelineConfig:
    if arguments.diameter is not None:
        validate_diameter(arguments.diameter)
    elif arguments.camera_info:
        raise InputError("--camera-info needs the ball's diameter; add --diameter METRES")
    elif arguments.camera_height is not None:
        raise InputError("--camera-height needs the ball's diameter; add --diameter METRES")
    camera_pose = None
    if arguments.camera_height is not None:
        pitch_deg = arguments.camera_pitch_deg or 0.0
        camera_pose = CameraPose.from_height_and_pitch(arguments.camera_height, pitch_deg)
    elif arguments.camera_pitch_deg is not None:
        raise InputError("--camera-pitch-deg needs the camera's height; add --camera-height METRES")
    camera = Camera.load(arguments.camera_info, is_rectified) if arguments.camera_info else None
    diameter = arguments.diameter or 0.0
    return PipelineConfig(diameter, camera, camera_pose, arguments.target, is_rectified)


def _log_position_warning(result: FrameResult, frame_name: str, logged: set[str]) -> None:
    """Log why a ball has no position, or an unreliable one, unless that is in `logged`."""
    cause = result.position_error or result.camera_warning
    if result.tracks and cause and cause not in logged:
        logged.add(cause)
        quality = "no" if result.position_error else "an unreliable"
        logger.warning("%s position in frame %s: %s", quality, frame_name, cause)


def _format_rows(result: FrameResult, pipeline: Pipeline) -> list[list[Any]]:
    """Return each ball's cells, from `name` on."""
    ground_by_id = {position.id: position for position in result.ground_positions}
    rows = []
    for track in result.tracks:
        ball, drift = track.ball, pipeline.drift_monitor.drift(track.ball.name)
        cells = [
            escape_cell(ball.name),
            *_format_numbers((ball.x, ball.y, ball.radius, ball.score), 4, 3),
            track.id,
            *_format_numbers(track.pixel_velocity, 2, 1),
            *_format_numbers(track.position and track.position.xyz, 3, 4),
            *_format_numbers(track.velocity, 3, 3),
            *_format_numbers(drift and (drift.stops, drift.color_cast), 2, 2),
        ]
        if pipeline.config.camera_pose:
            ground = ground_by_id.get(track.id)
            cells += _format_numbers(ground and ground.xyz, 3, 4)
            cells += _format_numbers(ground and ground.velocity, 3, 3)
        rows.append(cells)
    return rows


def _format_numbers(values: Any, count: int, decimals: int) -> list[str]:
    return [""] * count if values is None else [f"{value:.{decimals}f}" for value in values]
