"""Helpers that several commands share."""

from __future__ import annotations

import logging
import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from ball_detector import defaults
from ball_detector.datasets.class_mapping import format_names
from ball_detector.detection.detector import (
    SETTING_RANGES,
    Detector,
    Settings,
    format_budget_warning,
)
from ball_detector.errors import InputError
from ball_detector.io.files import expand_path
from ball_detector.io.topics import resolve_detector_name
from ball_detector.io.writers import OverwritePolicy
from ball_detector.models.active_models import ActiveModels, parse_model_parameter
from ball_detector.models.repository import (
    DEFAULT_DETECTOR_NAME,
    ModelChange,
    ModelRepository,
    get_models_root,
)
from ball_detector.models.undo_command import format_change

Item = TypeVar("Item")
logger = logging.getLogger("ball_detector")


def show_progress(items: Iterable[Item], total: int | None) -> Iterable[Item]:
    """Show a progress bar while `items` are consumed, if standard error is a terminal."""
    return tqdm(items, total=total, unit="frame", leave=False, disable=None)


def open_repository(
    detector: str | None, model_path: Path | None = None, policy: OverwritePolicy | None = None
) -> ModelRepository:
    """Return the saved colours that `--detector` names, or else those `model_path` is among."""
    name = DEFAULT_DETECTOR_NAME
    if detector:
        name = resolve_detector_name(detector)
        child = ModelRepository(resolve_detector_name(f"{name}/"))
        if child.directory.is_dir() and not ModelRepository(name).directory.is_dir():
            raise InputError(f"{name} is a namespace; give --detector {child.detector_name}")
    elif model_path and model_path.parent.parent == get_models_root() / "cameras":
        name = "/" + model_path.parent.name.replace(".", "/")
    return ModelRepository(name, policy=policy or OverwritePolicy())


def print_change(change: ModelChange, repository: ModelRepository) -> None:
    """Print a model change and its undo command. After colcon, this program is not on the PATH."""
    is_from_colcon = Path(sys.argv[0]).parent.parts[-2:] == ("lib", "ball_detector")
    program = defaults.COMMAND_AFTER_COLCON if is_from_colcon else "ball_detector"
    print(format_change(change, repository.detector_name, program), flush=True)


def load_detector(arguments: Namespace) -> tuple[Detector, list[Path]]:
    """Return the detector that a command's options describe, and its input files."""
    values = {name: getattr(arguments, name, None) for name in (*SETTING_RANGES, "ignore")}
    settings = Settings(**{name: value for name, value in values.items() if value is not None})
    repository = open_repository(arguments.detector)
    active = ActiveModels(repository, parse_model_parameter(arguments.model))
    for warning in active.warnings:
        logger.warning("%s", warning)
    for path in [] if active.paths else active.models:
        print(f"using the model {path} for {repository.detector_name}", file=sys.stderr)
    input_paths = [*active.models, *map(expand_path, arguments.ignore)]
    return Detector(list(active.models.values()), settings), input_paths


def print_class_mapping(classes: Sequence[str], colors_by_class: Mapping[str, str]) -> None:
    """Print the colour of each label class, unless that is its name."""
    for class_name, color in colors_by_class.items():
        if class_name != color and class_name in classes:
            description = f"the colour {color!r}" if color else "a ball of any colour"
            print(f"the class {class_name!r} counts as {description}", file=sys.stderr)
    if others := [name for name in classes if name not in colors_by_class]:
        print(f"these classes count as background: {format_names(others)}", file=sys.stderr)


def warn_if_over_budget(frame_count: int) -> None:
    """Log in how many frames the candidate budget ran out, if in any."""
    if frame_count:
        logger.warning("%s", format_budget_warning(frame_count, "--max-regions", "--min-radius"))
