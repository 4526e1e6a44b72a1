"""Standard output and error that a closed pipe cannot interrupt."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, TextIO


class _PipeTolerantStream:
    """Discards text once its reader has gone, as after `| head`."""

    def __init__(self, stream: TextIO) -> None:
        self.is_broken = False
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._call(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._call(self._stream.flush)

    def _call(self, method: Callable[..., Any], *args: str) -> None:
        try:
            method(*args)
        except BrokenPipeError:
            self.is_broken = True
            with open(os.devnull, "wb") as null:
                os.dup2(null.fileno(), self._stream.fileno())


@contextlib.contextmanager
def configure_console() -> Iterator[None]:
    """Write UTF-8 in any locale, and keep a closed pipe from changing the exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    stdout: Any = _PipeTolerantStream(sys.stdout)
    stderr: Any = _PipeTolerantStream(sys.stderr)
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        yield


def is_stdout_closed() -> bool:
    """Return whether the reader of standard output has gone."""
    return getattr(sys.stdout, "is_broken", False)
