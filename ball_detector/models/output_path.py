"""Decide which model file a request changes. Nothing here reads the disk or the ROS graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ball_detector import defaults
from ball_detector.color.lut import MAX_MODELS
from ball_detector.errors import CalibrationError
from ball_detector.io.files import decode_os_text, encode_file_name

PathsByColor = Mapping[str, Path]


class ModelRequest(NamedTuple):
    """A requested change to a model."""

    mode: str = "new"  # or "add", "background", "restore" or "forget"
    name: str = ""  # of the colour
    output: Path | None = None
    backup: Path | None = None  # the one to restore, if not the latest


@dataclass(frozen=True)
class ModelInventory:
    """A snapshot of one detector's model files."""

    detector_name: str
    directory: Path  # of its saved colours
    saved: PathsByColor = field(default_factory=dict)  # these may still be the default detector's
    damaged: PathsByColor = field(default_factory=dict)  # unreadable saved files, by stem
    undoable: PathsByColor = field(default_factory=dict)  # the latest change is last
    active: PathsByColor = field(default_factory=dict)  # what the detector uses now
    startup: PathsByColor = field(default_factory=dict)  # what `model` named at start-up
    read_only: frozenset[Path] = frozenset()  # installed files, and inherited saved colours
    shared: Mapping[Path, str] = field(default_factory=dict)  # other cameras' detectors, by file
    output_name: str | None = None  # the colour that the request's output holds now


class OutputTarget(NamedTuple):
    """The file that a request changes."""

    path: Path
    name: str  # of the colour
    base_path: Path | None = None  # of the model that `add` or `background` extends


def resolve_output_path(request: ModelRequest, inventory: ModelInventory) -> OutputTarget:
    """Return the file that `request` changes. Raises CalibrationError if that is ambiguous."""
    if request.output:
        target = _resolve_explicit_output(request, request.output, inventory)
    else:
        target = _resolve_by_name(request.mode, request.name, inventory)
        if target.path.parent != inventory.directory and target.path in inventory.shared:
            raise CalibrationError(
                f"{target.path} is also the model of {inventory.shared[target.path]}, which reads "
                "another camera; set `output` to a new file, or to that file to change it for both"
            )
    if request.mode != "forget":
        _validate_other_colors_remain(request, target, inventory)
    return target


def _resolve_explicit_output(
    request: ModelRequest, path: Path, inventory: ModelInventory
) -> OutputTarget:
    name = request.name or inventory.output_name or decode_os_text(path.stem)
    if request.mode == "forget":
        raise CalibrationError(f"`forget` takes a name, and not the output {path}; remove it")
    if request.mode in ("new", "restore"):
        return OutputTarget(path, name)
    if inventory.output_name not in (None, name):
        raise CalibrationError(
            f"{path} holds the colour {inventory.output_name!r}, not {name!r}; omit the name"
        )
    # The detector may use an installed model, of which the user has no copy yet.
    base_path = path if inventory.output_name else inventory.active.get(name)
    if base_path is None:
        raise CalibrationError(f"{path} does not exist or is damaged; calibrate a new model first")
    return OutputTarget(path, name, base_path)


def _resolve_by_name(mode: str, name: str, inventory: ModelInventory) -> OutputTarget:
    # A new calibration must survive a restart, so it uses the start-up value of `model`.
    in_use = inventory.startup if mode == "new" else inventory.active
    user_files = {color: path for color, path in in_use.items() if path not in inventory.read_only}
    base_path = None
    if mode == "new":
        name = name or _get_default_name(user_files, inventory)
    elif mode == "forget":
        path = user_files.get(name)
        if path and (path.parent != inventory.directory or path in inventory.startup.values()):
            raise CalibrationError(
                f"{inventory.detector_name} was given {name!r} as the file {path}; to drop it, set "
                "the detector's `model` without that file"
            )
        _select_color({**inventory.damaged, **inventory.saved}, name, mode, inventory)
    elif mode == "restore" and name not in user_files:
        if not inventory.undoable:
            raise CalibrationError(f"there is nothing to undo: {inventory.directory} has no backup")
        name = _select_color(
            inventory.undoable, name or list(inventory.undoable)[-1], mode, inventory
        )
        path = inventory.undoable[name]
        is_user_file = path in user_files.values()
        return OutputTarget(path if is_user_file else inventory.directory / path.name, name)
    elif mode != "restore":
        models = inventory.active or inventory.saved
        if not models:
            raise CalibrationError(f"there is no model to add to in {inventory.directory}; fit one")
        if not name and len(models) == 1:
            (name,) = models
        _select_color(models, name, "add to", inventory)
        base_path = models[name]
    saved_path = inventory.saved.get(name) or inventory.damaged.get(name)
    # A launch argument separates files with commas, so a file name must not contain one.
    file_name = (
        saved_path.name if saved_path else encode_file_name(name.replace(",", "_")) + ".yaml"
    )
    return OutputTarget(user_files.get(name) or inventory.directory / file_name, name, base_path)


def _get_default_name(user_files: PathsByColor, inventory: ModelInventory) -> str:
    if len(user_files) == len(inventory.startup) == 1:
        return next(iter(user_files))
    if defaults.COLOR_NAME in user_files:
        return defaults.COLOR_NAME
    colors_by_stem = {path.stem: color for color, path in inventory.saved.items()}
    return colors_by_stem.get(defaults.COLOR_NAME, defaults.COLOR_NAME)


def _select_color(choices: PathsByColor, name: str, verb: str, inventory: ModelInventory) -> str:
    if name not in choices:
        problem = f"there is no colour {name!r}" if name else "give the `name` of the colour"
        raise CalibrationError(f"{problem} to {verb}; {_format_choices(choices, inventory)}")
    return name


def _format_choices(choices: PathsByColor, inventory: ModelInventory) -> str:
    names = ", ".join(map(repr, sorted(choices))) or "none"
    return f"the colours of {inventory.detector_name} are: {names}"


def _validate_other_colors_remain(
    request: ModelRequest, target: OutputTarget, inventory: ModelInventory
) -> None:
    is_saved_color = target.path.parent == inventory.directory
    saved = inventory.saved if is_saved_color else {}
    others = {color: path for color, path in saved.items() if path.name != target.path.name}
    if target.name in others:
        raise CalibrationError(
            f"{inventory.detector_name} already has {target.name!r} in {others[target.name]}; omit "
            "the output to replace that, or give another name"
        )
    if not request.output and (displaced := saved.keys() - others.keys() - {target.name}):
        raise CalibrationError(
            f"{target.path} holds the colour {displaced.pop()!r}; give that name, or another one"
        )
    for colors in (others, inventory.active):
        if len(colors.keys() - {target.name}) >= MAX_MODELS:
            raise CalibrationError(
                f"a detector has at most {MAX_MODELS} colours, so {target.name!r} cannot be added; "
                f"forget or replace one; {_format_choices(colors, inventory)}"
            )
