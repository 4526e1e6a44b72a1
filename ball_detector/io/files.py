"""Read text and YAML files, and convert between file names and text."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from ball_detector.errors import InputError

MAX_YAML_BYTES = 200_000


def expand_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` with `~` expanded, which ROS parameters and launch arguments do not do."""
    return Path(os.path.expanduser(path))


def decode_os_text(text: str) -> str:
    """Return a file name or argument as text, decoding as UTF-8 what the locale could not."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def encode_file_name(text: str) -> str:
    """Return the file name whose bytes are `text` in UTF-8, in any locale."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def read_text(path: Path, max_bytes: int) -> str:
    """Return the contents of a UTF-8 file of at most `max_bytes`."""
    return "".join(read_lines(path, max_bytes))


def read_lines(path: Path, max_bytes: int) -> Iterator[str]:
    """Yield the lines of a UTF-8 file of at most `max_bytes`, with their terminators."""
    try:
        if not path.is_file():
            problem = "is not a file" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}; check the path")
        if (size := path.stat().st_size) > max_bytes:
            raise InputError(
                f"{path} has {size:,} bytes, which exceeds the limit of {max_bytes:,}; check that "
                "it is the right file"
            )
        with path.open(encoding="utf-8-sig") as file:
            yield from file
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it again as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


class _StringLoader(yaml.BaseLoader):
    """Loads every scalar as a string, since YAML 1.1 reads `1e-3` as a string and `no` as false."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = {}
        for key_node, value_node in node.value:
            key = str(key_node.value).strip().lower()
            if key in mapping:
                raise yaml.MarkedYAMLError(
                    problem=f"{key!r} is given twice", problem_mark=key_node.start_mark
                )
            mapping[key] = self.construct_object(value_node, deep=True)
        return mapping

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # nested aliases can expand without bound
            raise yaml.MarkedYAMLError(
                problem="aliases (*name) are not supported", problem_mark=self.get_mark()
            )
        return super().compose_node(parent, index)


def read_yaml(path: Path) -> Any:
    """Return a YAML file as dicts with lower-case keys, lists and strings."""
    return parse_yaml(read_text(path, MAX_YAML_BYTES), path)


def parse_yaml(text: str, path: Path, *, ignores_later_documents: bool = False) -> Any:
    """Parse `text` as `read_yaml` does. `path` is only named in error messages."""
    try:
        if ignores_later_documents:
            return next(yaml.load_all(text, _StringLoader), None)
        return yaml.load(text, _StringLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{path}, line {line}: {error.problem}; correct the YAML there "
            "(indent with spaces, and close every bracket)"
        ) from None
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not valid UTF-8 YAML ({error}); check the file") from None
