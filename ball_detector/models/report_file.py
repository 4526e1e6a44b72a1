"""Locate and remove the report image that a calibration writes beside a model file."""

from __future__ import annotations

import contextlib
import re
import struct
from pathlib import Path

from ball_detector.io.provenance import is_unmodified_output, read_checksum
from ball_detector.io.sources import REPORT_SUFFIX

REPORT_SIZE_PX = (1350, 774)
# The IHDR chunk with that size, followed directly by Matplotlib's text chunk.
_REPORT_HEADER = re.compile(
    re.escape(b"IHDR" + struct.pack(">II", *REPORT_SIZE_PX)) + b".{13}tEXtSoftware\0Matplotlib",
    re.DOTALL,
)


def get_report_path(model_path: Path) -> Path:
    """Return the path of a model file's report."""
    return model_path.with_name(model_path.stem + REPORT_SUFFIX)


def is_unmodified_report(path: Path) -> bool:
    """Return whether a file is a report that this package wrote, and is unedited.

    A report that was copied from another computer has no checksum, so its header decides.
    """
    if read_checksum(path):
        return is_unmodified_output(path)
    with path.open("rb") as file:
        return bool(_REPORT_HEADER.search(file.read(100)))


def remove_report(model_path: Path) -> None:
    """Remove the report of a model file that has changed, unless the user has edited it."""
    for path in map(get_report_path, {model_path, model_path.resolve()}):
        with contextlib.suppress(OSError):
            if path.is_file() and is_unmodified_report(path):
                path.unlink()
