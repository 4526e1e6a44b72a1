"""The page's API: its state, and a handler for each action. No request carries a file name."""

from __future__ import annotations

import json
import re
import shlex
import threading
import uuid
from collections import deque
from dataclasses import asdict
from typing import Any, NamedTuple

from ball_detector.color.model import MAX_NAME_LENGTH
from ball_detector.detection.ignore_mask import IgnoreMask, is_image_path
from ball_detector.errors import BallDetectorError, InputError
from ball_detector.models.backups import CREATED
from ball_detector.models.output_path import ModelRequest
from ball_detector.models.repository import ModelRepository
from ball_detector.models.status import DetectorStatus
from ball_detector.web.backend import DetectorBackend
from ball_detector.web.calibration_task import TaskRunner
from ball_detector.web.preview import Preview
from ball_detector.web.selection import Selection

MAX_STORED_PREVIEWS = 120  # a slow client may tap on a preview that is several seconds old
MAX_STORED_SELECTIONS = 32
MAX_IGNORE_HISTORY = 32
_VALID_NAME = re.compile(rf"\w[\w -]{{0,{MAX_NAME_LENGTH - 1}}}")


class _UndoAction(NamedTuple):
    """The Undo button's label, and the id of the one change that it reverts."""

    label: str = ""
    change_id: str = ""


class _IgnoreChange(NamedTuple):
    """A change of the ignored regions, which can be undone until anything else changes."""

    undo: _UndoAction
    detector: str
    before: list[str]
    after: list[str]
    model_change_id: str  # of the latest model change at that time


class PageApi:
    """Translates the page's requests into calls of the calibration and of the back end."""

    def __init__(self, backend: DetectorBackend, default_detector: str) -> None:
        self.tasks = TaskRunner(backend)
        self._backend = backend
        self._default_detector = default_detector
        self._previews: deque[tuple[str, bytes]] = deque(maxlen=MAX_STORED_PREVIEWS)
        self._selections: dict[int, Selection] = {}
        self._ignore_history: deque[_IgnoreChange] = deque(
            maxlen=MAX_IGNORE_HISTORY
        )  # newest first
        self._model_undo_cache: dict[str, tuple[Any, _UndoAction]] = {}
        self._lock = threading.Lock()
        self._handlers = {
            "select": self._select_ball,
            "calibrate": self._start_calibration,
            "forget": self._forget_color,
            "undo": self._undo_change,
            "ignore": self._add_ignored_region,
            "unignore": self._remove_ignored_region,
            "enable": self._set_enabled,
        }

    def store_preview(self, detector: str, packet: bytes) -> None:
        """Keep a preview that was sent to the clients, since one of them may tap on it."""
        self._previews.append((detector, packet))

    def get_default_detector(self, current: str) -> str:
        """Return the detector for a client that has selected none, given the one that it shows."""
        running = self._backend.get_states()
        if self._default_detector in running:
            return self._default_detector
        return current or min(running, default="")

    def get_page_state(self, detector: str) -> dict[str, Any]:
        """Return everything that the page shows of a detector, apart from its previews."""
        states, task = self._backend.get_states(), self.tasks.latest
        page: dict[str, Any] = {"detectors": sorted(states), "detector": detector}
        if task and task.detector == detector:
            page["task"] = asdict(task) | {"report": bool(task.report)}
        if not (state := states.get(detector)):
            cause = f"the detector {detector} has stopped" if detector else "no detector is running"
            return page | {"level": "offline", "message": f"{cause}; waiting for it to start"}
        status = state.status
        return page | {
            "level": state.level,
            "message": state.message if status.enabled or state.level == "offline" else "paused",
            "rate": round(state.rate_hz),
            "enabled": status.enabled,
            "colors": [[name, status.display_colors[name]] for name in status.colors],
            "uses_default_model": status.uses_default_model,
            "ignored": status.ignore,
            "undo": self._get_undo_action(status)._asdict(),
            "restart_notes": _list_restart_notes(status),
        }

    def handle_request(self, request: Any) -> dict[str, Any]:
        """Run or start an action, and return the response. Raise BallDetectorError to reject it."""
        action = _get_field(request, "action", str)
        if action not in self._handlers:
            raise InputError(f"there is no action {action[:40]!r}; reload the page")
        with self._lock:
            state = self._backend.get_states().get(_get_field(request, "detector", str))
            if not state or state.level == "offline":
                raise InputError("the detector is not running; start it, and try again")
            return self._handlers[action](state.status, request) or {}

    def _select_ball(self, status: DetectorStatus, request: Any) -> dict[str, Any]:
        x, y = _get_normalized_coordinates(request, "position", 2)
        sequence = _get_field(request, "sequence", int)
        # The page freezes a tapped preview, so a second tap on it may come much later.
        previews = [
            selection.preview
            for selection in self._selections.values()
            if selection.detector == status.name
        ]
        previews += [
            Preview.from_bytes(packet)
            for name, packet in list(self._previews)
            if name == status.name
        ]
        preview = next(
            (
                candidate
                for candidate in previews[::-1]
                if candidate.metadata["sequence"] == sequence
            ),
            None,
        )
        if not preview:
            raise InputError(f"preview {sequence} has expired; tap the ball again")
        selection = Selection.from_tap(status.name, preview, x, y)
        shape = preview.metadata["size"][::-1]
        if not IgnoreMask(status.ignore).filter_circles([selection.circle], shape):
            raise InputError(f"({x:.2f}, {y:.2f}) is in an ignored region; remove the region first")
        selection_id = max(self._selections, default=0) + 1
        self._selections[selection_id] = selection
        self._selections.pop(selection_id - MAX_STORED_SELECTIONS, None)
        return {"selection_id": selection_id, **selection.to_dict()}

    def _start_calibration(self, status: DetectorStatus, request: Any) -> None:
        selection = self._selections.get(_get_field(request, "selection_id", int))
        mode, name = _get_field(request, "mode", str), _get_field(request, "name", str)
        if mode == "new":
            name = _validate_new_name(name, status)
        elif mode not in ("replace", "add", "background"):
            raise InputError(f"there is no calibration mode {mode[:40]!r}; reload the page")
        else:
            _validate_color(name, status)
        if not selection or selection.detector != status.name:
            raise InputError("the selection has expired; tap the ball again")
        if mode == "background" and selection.detected_name != name:
            raise InputError(f"that is not detected as {name!r}; tap inside a green circle")
        model_request = ModelRequest("new" if mode == "replace" else mode, name)
        self.tasks.start_calibration(self._open_repository(status), model_request, selection)

    def _forget_color(self, status: DetectorStatus, request: Any) -> None:
        name = _get_field(request, "name", str)
        _validate_color(name, status)
        self.tasks.start_revert(self._open_repository(status), ModelRequest("forget", name))

    def _undo_change(self, status: DetectorStatus, request: Any) -> None:
        # With two clients, or a double tap, the button may have referred to an older change.
        change_id = self._get_undo_action(status).change_id
        if _get_field(request, "change_id", str) != change_id or not change_id:
            raise InputError(
                "there is a newer change; read the Undo button again before you tap it"
            )
        if change := self._get_undoable_ignore_change(status):
            self._backend.set_detector_parameter(status.name, "ignore", change.before)
            self._ignore_history.remove(change)
        else:
            self.tasks.start_revert(self._open_repository(status), ModelRequest("restore"))

    def _add_ignored_region(self, status: DetectorStatus, request: Any) -> None:
        coordinates = _get_normalized_coordinates(request, "box", 4)
        region = ",".join(f"{round(value, 3):g}" for value in coordinates)
        self._set_ignored_regions(status, [*status.ignore, region])

    def _remove_ignored_region(self, status: DetectorStatus, request: Any) -> None:
        if (region := _get_field(request, "region", str)) not in status.ignore:
            raise InputError(f"{region[:80]!r} is not among the ignored regions")
        self._set_ignored_regions(status, [other for other in status.ignore if other != region])

    def _set_enabled(self, status: DetectorStatus, request: Any) -> None:
        is_enabled = _get_field(request, "enabled", bool)
        self._backend.set_detector_parameter(status.name, "enabled", is_enabled)

    def _set_ignored_regions(self, status: DetectorStatus, regions: list[str]) -> None:
        IgnoreMask(regions)  # this raises for an invalid box
        verb = "ignoring" if len(regions) > len(status.ignore) else "removing"
        undo = _UndoAction(f"Undo {verb} that region", uuid.uuid4().hex)
        model_change_id = self._get_model_undo(status).change_id
        self._ignore_history.appendleft(
            _IgnoreChange(undo, status.name, status.ignore, regions, model_change_id)
        )
        self._backend.set_detector_parameter(status.name, "ignore", regions)

    def _open_repository(self, status: DetectorStatus) -> ModelRepository:
        running = [state.status for state in self._backend.get_states().values()]
        return ModelRepository.open(status.name, running)

    def _get_undoable_ignore_change(self, status: DetectorStatus) -> _IgnoreChange | None:
        changes = (
            change for change in list(self._ignore_history) if change.detector == status.name
        )
        latest = next(changes, None)
        current = (status.ignore, self._get_model_undo(status).change_id)
        return latest if latest and (latest.after, latest.model_change_id) == current else None

    def _get_undo_action(self, status: DetectorStatus) -> _UndoAction:
        change = self._get_undoable_ignore_change(status)
        return change.undo if change else self._get_model_undo(status)

    def _get_model_undo(self, status: DetectorStatus) -> _UndoAction:
        # Resolving a restore reads every backup, so the result is cached until something changes.
        task = self.tasks.latest
        key = (status, task and (task.number, task.stage))
        cached_key, undo = self._model_undo_cache.get(status.name, (None, _UndoAction()))
        if cached_key != key:
            try:
                undo = _find_model_undo(self._open_repository(status))
            except (BallDetectorError, OSError):  # there is nothing to undo
                undo = _UndoAction()
            self._model_undo_cache[status.name] = (key, undo)
        return undo


def _find_model_undo(repository: ModelRepository) -> _UndoAction:
    target = repository.resolve(ModelRequest("restore"))[0]
    if not (backup := repository.find_backup(target.path)):
        return _UndoAction()
    change = "the change to" if backup.model_path.exists() else "forgetting"
    if backup.backup_type == CREATED:
        change = "adding"
    return _UndoAction(f"Undo {change} “{target.name}”", backup.path.name)


def _get_field(request: Any, name: str, field_type: type) -> Any:
    if not isinstance(request, dict) or type(request.get(name)) is not field_type:
        raise InputError(f"the request has no valid {name}; reload the page")
    return request[name]


def _get_normalized_coordinates(request: Any, name: str, count: int) -> list[float]:
    values = _get_field(request, name, list)
    if len(values) != count or not all(type(v) in (int, float) and 0 <= v <= 1 for v in values):
        raise InputError(f"the {name} must be {count} coordinates from 0 to 1; reload the page")
    return values


def _validate_new_name(text: str, status: DetectorStatus) -> str:
    if not _VALID_NAME.fullmatch(name := text.strip()):
        raise InputError(
            f"the name is {name[:80]!r}; use up to {MAX_NAME_LENGTH} letters, digits, spaces "
            "or dashes"
        )
    if name.casefold() in map(str.casefold, status.colors) and not status.uses_default_model:
        raise InputError(f"there is already a colour {name!r}; replace it, or give another name")
    return name


def _validate_color(name: str, status: DetectorStatus) -> None:
    if name not in status.colors:
        raise InputError(f"the detector has no colour {name[:80]!r}; select one of its colours")


def _list_restart_notes(status: DetectorStatus) -> list[tuple[str, str]]:
    """Return each change that a restart would lose, with the setting that keeps it."""
    notes = []
    if status.ignore != status.startup_ignore:
        note = "A restart of the detector undoes these changes to the ignored regions."
        if status.ignore and not any(map(is_image_path, status.ignore)):
            setting = shlex.quote("ignore:=" + ";".join(status.ignore))
            notes.append((f"{note} To keep them, launch it with:", setting))
        else:
            setting = f"ignore: {json.dumps(status.ignore or '', ensure_ascii=False)}"
            hint = "put this in its params_file, and give no ignore:= argument"
            notes.append((f"{note} To keep them, {hint}:", setting))
    if status.enabled != status.startup_enabled:
        state = "runs" if status.startup_enabled else "is paused"
        note = f"After a restart the detector {state} again. To keep this, put in its params_file:"
        notes.append((note, f"enabled: {json.dumps(status.enabled)}"))
    if argument := status.format_restart_argument():
        note = "The detector was started with `model` files, and returns to those when it restarts."
        notes.append((f"{note} To keep these colours, launch it with:", argument))
    return notes
