"""Record which files this package wrote, so that an unmodified output can be replaced.

The record is a checksum of the file's name and contents. It is stored in an extended attribute,
or under $XDG_STATE_HOME where the file system has none, as on a FAT-formatted USB drive.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
from pathlib import Path

from ball_detector.io.files import expand_path

_ATTRIBUTE = "user.ball_detector.sha256"
_CHUNK_BYTES = 1 << 16


def record_checksum(temp_path: Path, path: Path) -> None:
    """Record the checksum of `temp_path`, which is about to be renamed to `path`."""
    checksum = _compute_checksum(temp_path, path.name)
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.setxattr(temp_path, _ATTRIBUTE, checksum)
            return
    record_path = _get_record_path(path)
    with contextlib.suppress(OSError):  # without a record, replacing the file needs --overwrite
        record_path.parent.mkdir(parents=True, exist_ok=True)
        record_path.write_bytes(checksum)


def read_checksum(path: Path) -> bytes | None:
    """Return the checksum that was recorded for `path`, or None if there is no record."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return os.getxattr(path, _ATTRIBUTE)
    with contextlib.suppress(OSError):
        return _get_record_path(path).read_bytes()
    return None


def is_unmodified_output(path: Path) -> bool:
    """Return whether this package wrote the file at `path`, and it has not been edited since."""
    checksum = read_checksum(path)
    return (
        path.is_file()
        and checksum is not None
        and checksum == _compute_checksum(path, path.resolve().name)
    )


def _compute_checksum(path: Path, name: str) -> bytes:
    digest = hashlib.sha256(os.fsencode(name))
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest().encode()


def _get_record_path(path: Path) -> Path:
    state_directory = expand_path(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
    key = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    return state_directory / "ball_detector" / "outputs" / key
