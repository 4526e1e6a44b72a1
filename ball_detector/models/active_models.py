"""Load the models that a `model` parameter names, and detect changes to their files."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ball_detector.color.model import ColorModel
from ball_detector.errors import ModelError
from ball_detector.io.files import expand_path
from ball_detector.models.installed import DEFAULT_MODEL_FILE, get_config_path, is_default_model
from ball_detector.models.repository import ModelChange, ModelRepository
from ball_detector.models.serialization import parse_model, read_model_name, read_model_text
from ball_detector.models.status import DetectorStatus


def parse_model_parameter(value: str | Sequence[Any] | None) -> list[Path]:
    """Return the absolute paths in a `model` parameter, which holds none, one or several."""
    names = [value] if isinstance(value, str) and value else value or []
    return [expand_path(str(name)).absolute() for name in names]


def compute_checksum(model_text: str) -> int:
    """Return the checksum by which a detector's status identifies a version of a model file."""
    return zlib.crc32(model_text.encode())


class ActiveModels:
    """The models in `paths`, or with no paths a detector's saved colours, or the default model.

    Among `paths`, the repository's directory stands for all of its saved colours, and a file
    takes precedence over a saved colour with the same name.
    """

    def __init__(
        self, repository: ModelRepository, paths: Sequence[Path] = (), *, is_reload: bool = False
    ) -> None:
        """With `is_reload`, a listed saved colour that has since been forgotten is skipped."""
        self.repository = repository
        self.paths = list(paths)
        self.checksums: dict[Path, int] = {}
        self.warnings: list[str] = []
        self._uses_saved = not paths or repository.directory in paths
        self._files = [path for path in paths if path != repository.directory]
        self._file_states = self._read_file_states()
        forgotten = [p for p in self._files if p.parent == repository.directory and not p.exists()]
        skips_forgotten_files = is_reload and len(forgotten) < len(paths)
        self.models = {
            p: self._load(p) for p in self._files if not (skips_forgotten_files and p in forgotten)
        }
        if self._uses_saved:
            names = {model.name for model in self.models.values()}
            saved, self.warnings = repository.load_models(self._load)
            self.models = {p: m for p, m in saved.items() if m.name not in names} | self.models
        if self.warnings and not self.models:
            raise ModelError(self.warnings[0])
        self.uses_default_model = not self.models
        if self.uses_default_model:
            default_path = get_config_path(DEFAULT_MODEL_FILE)
            self.models = {default_path: self._load(default_path)}

    def has_changed(self) -> bool:
        """Return whether a file has been added, removed or modified since the previous call."""
        previous_states, self._file_states = self._file_states, self._read_file_states()
        return previous_states != self._file_states

    def create_status(self, image_topic: str, **fields: Any) -> DetectorStatus:
        """Return the status of a detector that uses these models."""
        return DetectorStatus(
            self.repository.detector_name,
            image_topic,
            str(self.repository.root),
            {model.name: str(path) for path, model in self.models.items()},
            {str(path): self.checksums[path] for path in self.models},
            {model.name: _format_mean_color(model) for model in self.models.values()},
            self.uses_default_model,
            model=[str(path) for path in self.paths],
            **fields,
        )

    def _load(self, path: Path) -> ColorModel:
        text = read_model_text(path)
        self.checksums[path] = compute_checksum(text)
        return parse_model(text, path)

    def _read_file_states(self) -> list[tuple[Path, int, int, int]]:
        states = []
        for path in self._files + (self.repository.list_files() if self._uses_saved else []):
            with contextlib.suppress(OSError):  # loading the file reports the error
                status = path.stat()
                states.append((path, status.st_ino, status.st_size, status.st_mtime_ns))
        return states


def _format_mean_color(model: ColorModel) -> str:
    return "#" + bytes(round(value) for value in model.sample_colors(100).mean(0)).hex()


def is_up_to_date(status: DetectorStatus, repository: ModelRepository) -> bool:
    """Return whether a detector's checksums are those of its files as they are on this computer."""
    try:
        active = ActiveModels(repository, parse_model_parameter(status.model), is_reload=True)
    except ModelError:
        return False
    return sorted(map(active.checksums.__getitem__, active.models)) == sorted(
        status.checksums.values()
    )


def update_model_parameter(
    paths: list[Path], change: ModelChange, repository: ModelRepository
) -> list[Path]:
    """Return the `model` parameter with which a running detector reflects `change`."""
    assert repository.detector
    path = change.path
    directory = repository.directory
    updated = [p for p in paths if p.exists() or p.parent != directory or p == path] or [directory]
    if path in paths and not path.exists():
        updated = [other for other in paths if other != path]
        if startup_path := repository.detector.startup_colors.get(change.name):
            updated += [Path(startup_path)] if Path(startup_path).exists() else []
        updated = updated or parse_model_parameter(repository.detector.startup_model)
    elif path.exists() and change.is_new_model:
        name = read_model_name(path)
        updated = [other for other in updated if other == path or read_model_name(other) != name]
        if path not in updated and path.parent not in updated:
            updated = [other for other in updated if not is_default_model(other)] + [path]
    return [] if updated == [directory] else updated
