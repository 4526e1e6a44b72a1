"""Read and change the saved colours of one detector."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ball_detector import defaults
from ball_detector.color.lut import MAX_MODELS
from ball_detector.color.model import MAX_NAME_LENGTH, ColorModel
from ball_detector.errors import CalibrationError, InputError, ModelError
from ball_detector.io.files import expand_path
from ball_detector.io.topics import is_same_camera
from ball_detector.io.writers import OverwritePolicy
from ball_detector.models import backups
from ball_detector.models.installed import is_default_model, is_installed
from ball_detector.models.output_path import (
    ModelInventory,
    ModelRequest,
    OutputTarget,
    resolve_output_path,
)
from ball_detector.models.serialization import (
    is_model_file,
    is_unrelated_yaml,
    load_model,
    read_model_name,
    serialize_model,
)
from ball_detector.models.status import DetectorStatus

MODEL_SUFFIXES = (".yaml", ".yml")
DEFAULT_DETECTOR_NAME = f"/{defaults.DETECTOR_NODE_NAME}"
_MAX_NAME_BYTES = 200  # a backup's name is longer, and file systems allow 255


def get_models_root() -> Path:
    """Return the default detector's directory, which also holds those of the other detectors."""
    return expand_path(os.environ.get("ROS_HOME") or "~/.ros").absolute() / "ball_detector"


def validate_request(request: ModelRequest) -> None:
    """Raise InputError if the request's output or name cannot be that of a model file."""
    name, output = request.name, request.output
    if output and (output.suffix.lower() not in MODEL_SUFFIXES or output.is_dir()):
        raise InputError(f"the output is {output}; give a file whose name ends in .yaml")
    is_plain = name.isprintable() and re.fullmatch(r"[^/\\.][^/\\]*", name)
    is_valid = is_plain and len(name) <= MAX_NAME_LENGTH and len(name.encode()) <= _MAX_NAME_BYTES
    if name and not output and not is_valid:
        raise InputError(
            f"name is {name[:80]!r}; give a plain name such as `red`, of at most "
            f"{MAX_NAME_LENGTH} characters"
        )


class ModelChange(NamedTuple):
    """The result of a change to a model file."""

    path: Path
    name: str  # of the colour
    messages: list[str]
    undo: ModelRequest | None  # None for a new file that is not a saved colour
    is_new_model: bool  # whether a model was saved, or a removed one was restored


@dataclass(frozen=True)
class ModelRepository:
    """The saved colours of one detector node, and every change to a model file."""

    detector_name: str = DEFAULT_DETECTOR_NAME
    root: Path = field(default_factory=get_models_root)
    running: Sequence[DetectorStatus] = ()  # every detector that is known to be running
    policy: OverwritePolicy = field(default_factory=OverwritePolicy)
    on_write: Callable[[Path], None] = lambda path: None  # called as soon as a file has changed

    @classmethod
    def open(cls, name: str, running: Sequence[DetectorStatus], **fields: Any) -> ModelRepository:
        """Return the repository of a detector, under the root that it reports if it is running."""
        root = next(
            (Path(status.models_root) for status in running if status.name == name),
            get_models_root(),
        )
        if root.parent != get_models_root().parent and not root.parent.is_dir():
            raise CalibrationError(
                f"{name} keeps its colours in {root}, which is not on this computer; calibrate on "
                "the computer that runs it"
            )
        return cls(name, root, running, **fields)

    @property
    def detector(self) -> DetectorStatus | None:
        """The status of this repository's detector, if it is running."""
        return next((status for status in self.running if status.name == self.detector_name), None)

    @property
    def file_stem(self) -> str:
        """The detector's name as a file name. It is unique, since no ROS name contains a dot."""
        return self.detector_name[1:].replace("/", ".")

    @property
    def directory(self) -> Path:
        """Where changes to the detector's colours are saved."""
        is_default = self.detector_name == DEFAULT_DETECTOR_NAME
        return self.root if is_default else self.root / "cameras" / self.file_stem

    @property
    def source_directory(self) -> Path:
        """Where its colours are read from. Until its first change, it inherits the root's."""
        return self.directory if self.directory.is_dir() else self.root

    def list_files(self) -> list[Path]:
        """Return the files that may hold saved colours."""
        files = self.source_directory.glob("[!.]*")
        return sorted(f for f in files if f.suffix.lower() in MODEL_SUFFIXES and f.is_file())

    def load_models(
        self, load: Callable[[Path], ColorModel] = load_model
    ) -> tuple[dict[Path, ColorModel], list[str]]:
        """Return the saved models by path, and a warning for each file that is skipped."""
        loaded, warnings = [], []
        for path in self.list_files():
            try:
                modified_time, model = path.stat().st_mtime, load(path)
                precedence = (
                    path.stem != defaults.COLOR_NAME,
                    path.stem != model.name,
                    -modified_time,
                )
                loaded.append((precedence, path, model))
            except (ModelError, OSError) as error:
                if path.exists() and not is_unrelated_yaml(path):
                    warnings.append(str(error))
        models: dict[Path, ColorModel] = {}
        for _, path, model in sorted(loaded):
            if any(model.name == other.name for other in models.values()):
                warnings.append(
                    f"{path} is skipped: its `name` {model.name!r} is a duplicate; change it"
                )
            elif len(models) == MAX_MODELS:
                warnings.append(f"{path} is skipped: the limit is {MAX_MODELS} colours; forget one")
            else:
                models[path] = model
        return dict(sorted(models.items())), warnings

    def resolve(self, request: ModelRequest) -> tuple[OutputTarget, ModelInventory]:
        """Return the file that `request` would change now, and the snapshot that decided it."""
        validate_request(request)
        inventory = self._scan(request)
        target = resolve_output_path(request, inventory)
        is_damaged_model = target.path in inventory.damaged.values()
        self.policy.validate(target.path, lambda path: is_damaged_model or is_model_file(path))
        return target, inventory

    @contextmanager
    def lock(self, request: ModelRequest, path: Path) -> Iterator[OutputTarget]:
        """Exclude other calibrations from `path`, and yield the request's target as it is now."""
        with backups.lock_directory(self.root if path.parent == self.directory else path.parent):
            yield self.resolve(request)[0]

    def save(self, request: ModelRequest, target: OutputTarget, model: ColorModel) -> ModelChange:
        """Write `model`. Call this within `lock`."""
        undo = ModelRequest("restore", output=target.path)
        if target.path.parent == self.directory and not request.output:
            undo = ModelRequest("restore", target.name)
        message = f"Saved {model.name!r} as {target.path}"
        change = self._write(target, serialize_model(model).encode(), message, undo)
        return change._replace(is_new_model=True)

    def revert(self, request: ModelRequest) -> ModelChange:
        """Carry out a `forget` or `restore` request."""
        with self.lock(request, self.resolve(request)[0].path) as target:
            if request.mode == "forget":
                message = f"Forgot {target.name!r}, and removed {target.path}"
                return self._write(target, None, message, ModelRequest("restore", target.name))
            if request.backup:
                name = load_model(request.backup).name
                if (
                    target.path.parent == self.directory
                    and target.path.exists()
                    and name != target.name
                ):
                    raise CalibrationError(
                        f"{request.backup} holds the colour {name!r}, and would overwrite "
                        f"{target.name!r}; give only --backup to restore it under its own name"
                    )
                message = f"Restored {target.path} from {request.backup}"
                return self._write(target._replace(name=name), request.backup.read_bytes(), message)
            if not (backup := self.find_backup(target.path)):
                raise CalibrationError(f"{target.path} has no earlier backup; see `restore --list`")
            content, message = None, f"Removed {target.path}, since {target.name!r} was new"
            if backup.backup_type != backups.CREATED:
                content = backup.path.read_bytes()
                message = f"Restored {target.path} from {backup.path}"
            change = self._write(target, content, message, backup_type=backups.UNDONE)
            (target.path.parent / backup.path.name).unlink()  # its content is the model again
            return change

    def find_backup(self, path: Path) -> backups.Backup | None:
        """Return the backup that a restore of `path` would use, which may be an inherited one."""
        directory = self.source_directory if path.parent == self.directory else path.parent
        return backups.find_undoable_backups(directory).get(directory / path.name)

    def _write(
        self,
        target: OutputTarget,
        content: bytes | None,
        message: str,
        undo: ModelRequest | None = None,
        backup_type: str = backups.REPLACED,
    ) -> ModelChange:
        """Write or remove a file. With no `undo`, the change is a restore."""
        is_saved_color = target.path.parent == self.directory
        if is_saved_color and self.source_directory != self.directory:
            self._copy_inherited_files()
        backup_path = backups.replace_model_file(
            target.path,
            content,
            backup_type,
            marks_creation=is_saved_color and backup_type != backups.UNDONE,
        )
        self.on_write(target.path)
        messages = [message]
        if backup_path:
            messages.append(f"The previous version is kept as {backup_path}")
            undo = undo or ModelRequest("restore", output=target.path, backup=backup_path)
        else:
            undo = (undo or ModelRequest("forget", target.name)) if is_saved_color else None
        if is_saved_color:
            names = ", ".join(repr(model.name) for model in self.load_models()[0].values())
            messages.append(f"The saved colours of {self.detector_name} are now: {names or 'none'}")
            messages += [
                f"{other.name} has no saved colours of its own yet, so it uses these too"
                for other in self.running
                if other.name != self.detector_name
                and not other.model
                and ModelRepository(other.name, Path(other.models_root)).source_directory
                == self.directory
            ]
        return ModelChange(target.path, target.name, messages, undo, not backup_path)

    def _copy_inherited_files(self) -> None:
        # The directory appears atomically, since a partial copy would hide the other colours.
        self.directory.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=self.directory.parent) as temp_parent:
            temp_directory = Path(temp_parent, self.file_stem)
            temp_directory.mkdir()
            for path in self.list_files() + [b.path for b in backups.list_backups(self.root)]:
                shutil.copy2(path, temp_directory)
            temp_directory.rename(self.directory)

    def _scan(self, request: ModelRequest) -> ModelInventory:
        saved = {model.name: path for path, model in self.load_models()[0].items()}
        skipped = set(self.list_files()) - set(saved.values())
        detector = self.detector or DetectorStatus("", "", "", model=[""])
        startup = {color: Path(path) for color, path in detector.startup_colors.items()}
        active = {color: Path(path) for color, path in detector.colors.items()}
        explicit = {color: path for color, path in active.items() if str(path) in detector.model}
        read_only = set(filter(is_installed, [*active.values(), *startup.values()]))
        if not detector.model or str(self.directory) in detector.model:
            # The status may be older than the files.
            active = saved | explicit or {c: p for c, p in active.items() if is_default_model(p)}
            read_only |= set(saved.values()) - set(explicit.values())
        user_paths = set(active.values()) - read_only
        return ModelInventory(
            self.detector_name,
            self.directory,
            saved,
            {path.stem: path for path in skipped if not is_unrelated_yaml(path)},
            self._find_undoable(user_paths) if request.mode == "restore" else {},
            active,
            startup,
            frozenset(read_only),
            {
                Path(path): other.name
                for other in self.running
                if not is_same_camera(other.image_topic, detector.image_topic)
                for path in other.colors.values()
            },
            read_model_name(request.output) if request.output else None,
        )

    def _find_undoable(self, user_paths: set[Path]) -> dict[str, Path]:
        """Return the saved or used files that have a change to undo, the latest change last."""
        ordered = list(backups.find_undoable_backups(self.source_directory).values())
        external = [self.find_backup(path) for path in user_paths if path.parent != self.directory]
        # Backup numbers do not compare across directories, so modification times decide.
        for backup in sorted(filter(None, external), key=lambda b: b.path.stat().st_mtime_ns):
            modified_ns = backup.path.stat().st_mtime_ns
            is_latest = not ordered or modified_ns > ordered[-1].path.stat().st_mtime_ns
            ordered.insert(len(ordered) if is_latest else 0, backup)
        undoable: dict[str, Path] = {}
        for backup in ordered:
            path = backup.model_path
            name = read_model_name(path) or read_model_name(backup.path) or path.stem
            undoable.pop(name, None)
            undoable[name] = path
        return undoable
