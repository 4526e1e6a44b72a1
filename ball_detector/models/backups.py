"""Replace, remove and restore a model file without losing any version of it."""

from __future__ import annotations

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from ball_detector.color.model import ColorModel
from ball_detector.errors import InputError
from ball_detector.io.files import expand_path
from ball_detector.io.writers import OverwritePolicy, open_output
from ball_detector.models.report_file import remove_report
from ball_detector.models.serialization import read_model_name, serialize_model

# A backup holds a replaced or removed model, or one that a restore undid, or marks a new file.
REPLACED, UNDONE, CREATED = "bak", "undone", "new"
_BACKUP_NAME = re.compile(rf"(.+)\.(\d{{8}}T\d{{6}}Z)\.(\d+)\.({REPLACED}|{UNDONE}|{CREATED})")
_NUMBER_DIGITS = 4


class Backup(NamedTuple):
    """The file that one change to a model leaves beside it."""

    path: Path
    model_path: Path
    date: str
    number: str
    backup_type: str


def save_model(model: ColorModel, path: str | os.PathLike[str]) -> Path | None:
    """Write a model file atomically, and keep a backup of any file that it replaces.

    Parameters
    ----------
    model : ColorModel
    path : str or path

    Returns
    -------
    Path or None
        The backup.
    """
    with lock_directory(expand_path(path).parent):
        return replace_model_file(expand_path(path), serialize_model(model).encode())


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` if necessary, and hold an exclusive lock on it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(directory, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"cannot write in {directory}: {error.strerror}; check the path") from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def list_backups(directory: Path) -> list[Backup]:
    """Return the backups in `directory`, oldest first."""
    matches = (_BACKUP_NAME.fullmatch(file.name) for file in directory.glob("*.*.*.*"))
    backups = [Backup(directory / m[0], directory / m[1], m[2], m[3], m[4]) for m in matches if m]
    return sorted(backups, key=lambda backup: int(backup.number))


def find_undoable_backups(directory: Path) -> dict[Path, Backup]:
    """Return the backup that a restore of each model file would use, the latest change last."""
    undoable: dict[Path, Backup] = {}
    for backup in reversed(list_backups(directory)):
        if backup.backup_type != UNDONE and backup.model_path not in undoable:
            is_marker = backup.backup_type == CREATED
            if backup.model_path.is_file() if is_marker else read_model_name(backup.path):
                undoable[backup.model_path] = backup

    def get_sort_key(backup: Backup) -> tuple[int, str]:
        # A robot's clock may restart at each boot, so the number decides. Release 0.1.0 numbered
        # each model separately, with no padding, so its backups are ordered by date.
        return int(backup.number) if len(backup.number) >= _NUMBER_DIGITS else 0, backup.date

    return {backup.model_path: backup for backup in sorted(undoable.values(), key=get_sort_key)}


def replace_model_file(
    path: Path, content: bytes | None, backup_type: str = REPLACED, *, marks_creation: bool = False
) -> Path | None:
    """Write `content`, or with None remove the file. Return the backup of the old version."""
    backup_path = None
    if content is None:
        backup_path = _write_backup(path, backup_type, path.read_bytes())
        path.unlink()
    else:
        with open_output(path, OverwritePolicy(overwrite=True)) as temp_path:
            temp_path.write_bytes(content)
            if path.is_file():
                backup_path = _write_backup(path, backup_type, path.read_bytes())
            elif marks_creation:
                _write_backup(path, CREATED, b"")
    remove_report(path)
    return backup_path


def _write_backup(path: Path, backup_type: str, content: bytes) -> Path:
    number = 1 + max((int(backup.number) for backup in list_backups(path.parent)), default=0)
    date = datetime.now(timezone.utc).strftime("%Y%m%dT%H%M%SZ")
    backup_path = path.with_name(f"{path.name}.{date}.{number:0{_NUMBER_DIGITS}}.{backup_type}")
    with open_output(backup_path, OverwritePolicy()) as temp_path:
        temp_path.write_bytes(content)
    return backup_path
