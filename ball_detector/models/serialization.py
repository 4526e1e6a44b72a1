"""A model as YAML text, and back."""

from __future__ import annotations

import dataclasses
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ball_detector.arrays import Array
from ball_detector.color.gaussian import Gaussian, Mixture
from ball_detector.color.illumination import LightTolerance
from ball_detector.color.model import ColorModel, Thresholds
from ball_detector.color.spaces import RGB, Space, get_space
from ball_detector.errors import InputError, ModelError
from ball_detector.io.files import (
    MAX_YAML_BYTES,
    decode_os_text,
    expand_path,
    parse_yaml,
    read_text,
    read_yaml,
)

FORMAT = 2  # format 1 lacks three thresholds, so it is read with their defaults
_HEADER = "A colour model for ball_detector."
# Fields are written in this order. `space` is required and last, so a truncated file cannot load.
_FIELD_COMMENTS = {
    "format": f"{_HEADER} docs/model-file.md explains each field.",
    "name": "Reported with each ball.",
    "ball": "Maximum-likelihood Gaussians of the ball's pixels (covariance divided by N).",
    "background": "The same for everything else in view.",
    "variance_floor": "No Gaussian is evaluated as narrower than this.",
    "light": "The change of illumination to tolerate, as standard deviations.",
    "thresholds": "What counts as ball. `probability` applies only with no background.",
    "source": "Where the fit came from; for people to read.",
    "space": "The axes are, in order: {axes}.",
}
_NULLABLE_FIELDS = ("background", "variance_floor", "light", "thresholds", "source")
_NULL_VALUES = ("", "~", "null", "none")


def load_model(path: str | os.PathLike[str]) -> ColorModel:
    """Read a model file, of any format that a release has written.

    Parameters
    ----------
    path : str or path
        A YAML file. A model with no `name` is named after the file.

    Returns
    -------
    ColorModel

    Raises
    ------
    ModelError
        If the file is missing or invalid.
    """
    return parse_model(read_model_text(expand_path(path)), expand_path(path))


def read_model_name(path: Path) -> str | None:
    """Return the name of the model in a file, or None if the file does not load."""
    try:
        return load_model(path).name
    except ModelError:
        return None


def read_model_text(path: Path) -> str:
    """Return the text of a model file."""
    try:
        return read_text(path, MAX_YAML_BYTES)
    except InputError as error:
        raise ModelError(str(error)) from error


def parse_model(text: str, path: Path) -> ColorModel:
    """Return the model in a file's text. The same text gives the same model, and so its table."""
    return _parse_cached(_ModelSource(text, decode_os_text(path.stem), path))


@dataclasses.dataclass(frozen=True)
class _ModelSource:
    text: str
    default_name: str
    path: Path = dataclasses.field(compare=False)  # only for messages


@lru_cache(maxsize=64)
def _parse_cached(source: _ModelSource) -> ColorModel:
    try:
        content = parse_yaml(source.text, source.path)
    except InputError as error:
        raise ModelError(str(error)) from error
    with _prefix_errors(str(source.path)):
        return _parse_content(content, source.default_name)


def is_unrelated_yaml(path: Path) -> bool:
    """Return whether a file is valid YAML with no key of a model, such as a camera file."""
    try:
        content = read_yaml(path)
    except InputError:
        return False
    return isinstance(content, dict) and not content.keys() & {"format", "space", "ball"}


def is_model_file(path: Path) -> bool:
    """Return whether a file is a model, even a truncated or mistyped one."""
    with path.open("rb") as file:
        text = file.read(MAX_YAML_BYTES).decode("utf-8-sig", "replace")
    keys = set(re.findall(r"\b(space|ball|covariance)\W*:", text.lower()))
    return len(keys) == 3 or text.startswith(f"# {_HEADER}")


def serialize_model(model: ColorModel) -> str:
    """Return a model as commented YAML."""
    content = {
        "format": FORMAT,
        "name": model.name,
        "ball": _serialize_mixture(model.ball),
        "background": model.background and _serialize_mixture(model.background),
        "variance_floor": model.ball.components[0].variance_floor,
        "light": {k: float(v) for k, v in dataclasses.asdict(model.light).items()},
        "thresholds": {k: float(v) for k, v in dataclasses.asdict(model.thresholds).items()},
        "source": dict(model.source),
        "space": model.space.name,
    }
    return "\n".join(
        f"# {_FIELD_COMMENTS[key].format(axes=', '.join(model.space.axes))}\n"
        + yaml.safe_dump(
            {key: value},
            sort_keys=False,
            allow_unicode=True,
            default_flow_style=None if isinstance(value, list) else False,
        )
        for key, value in content.items()
        if value
    )


def _serialize_mixture(mixture: Mixture) -> list[dict[str, Any]]:
    return [
        {"weight": weight, "mean": g.mean.tolist(), "covariance": g.covariance.tolist()}
        for weight, g in zip(mixture.weights, mixture.components)
    ]


@contextmanager
def _prefix_errors(location: str) -> Iterator[None]:
    """Put the file's or the field's name in front of an error."""
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{location}: {error}") from None


def _parse_content(content: Any, default_name: str) -> ColorModel:
    # The version comes first, since a newer file may well have keys that are unknown here.
    version = _parse_number(content, "format", FORMAT) if isinstance(content, dict) else FORMAT
    if version not in range(1, FORMAT + 1):
        hint = "upgrade ball_detector" if version > FORMAT else f"write `format: {FORMAT}`"
        raise ModelError(f"format is {version:g}, but this version reads 1 to {FORMAT}; {hint}")
    fields = _validate_fields(content, list(_FIELD_COMMENTS), required=("space", "ball"))
    for key in _NULLABLE_FIELDS:
        if str(fields.get(key)).lower() in _NULL_VALUES:
            fields.pop(key, None)
    space = get_space(str(fields["space"]))
    variance_floor = _parse_number(fields, "variance_floor", space.variance_floor)
    name, source = fields.get("name", default_name), fields.get("source") or {}
    if not isinstance(name, str):
        raise ModelError(f"name is {name}; give plain text")
    return ColorModel(
        space,
        _parse_mixture(fields, "ball", space, variance_floor),
        _parse_mixture(fields, "background", space, variance_floor)
        if fields.get("background")
        else None,
        name.strip(),
        _parse_section(fields, "light", LightTolerance),
        _parse_section(fields, "thresholds", Thresholds),
        source if isinstance(source, dict) else {"note": source},
    )


def _validate_fields(
    content: Any, known: Sequence[str], required: Sequence[str] = ()
) -> dict[str, Any]:
    if not isinstance(content, dict):
        raise ModelError(
            f"found {str(content or 'nothing')[:60]!r}; "
            f"write `key: value` lines for {', '.join(required or known)}"
        )
    for key in content:
        if key not in known:
            raise ModelError(f"unknown key {key!r}; remove it, or use one of {', '.join(known)}")
    for key in required:
        if key not in content:
            raise ModelError(f"{key} is missing; add it")
    return content


def _parse_array(fields: dict[str, Any], key: str, shape: tuple[int, ...]) -> Array:
    try:
        values = np.array(fields[key], float)
    except (TypeError, ValueError):
        values = np.array(math.nan)
    is_scalar = values.size == 1 == math.prod(shape)  # a hue model may leave out its brackets
    if not (values.shape == shape or is_scalar) or not (np.abs(values) < 1e12).all():
        expected = ("a finite number", "{0} finite numbers", "{0} rows of {1} finite numbers")
        actual = str(fields[key]).replace("'", "")[:120] or "empty"
        raise ModelError(
            f"{key} is {actual}; give {expected[len(shape)].format(*shape)}, with a point for "
            "decimals"
        )
    return values.reshape(shape)


def _parse_number(fields: dict[str, Any], key: str, default: float) -> float:
    return float(_parse_array(fields, key, ())) if key in fields else default


def _parse_section(fields: dict[str, Any], key: str, section_type: Any) -> Any:
    with _prefix_errors(key):
        values = _validate_fields(
            fields.get(key) or {}, [f.name for f in dataclasses.fields(section_type)]
        )
        return section_type(**{name: float(_parse_array(values, name, ())) for name in values})


def _parse_mixture(
    fields: dict[str, Any], key: str, space: Space, variance_floor: float
) -> Mixture:
    entries = fields[key] if isinstance(fields[key], list) else [fields[key]]
    size, (low, high) = len(space.axes), space.bounds
    weights, gaussians = [], []
    for index, entry in enumerate(entries):
        with _prefix_errors(f"{key}[{index}]"):
            values = _validate_fields(
                entry, ("weight", "mean", "covariance"), ("mean", "covariance")
            )
            mean = _parse_array(values, "mean", (size,))
            covariance = _parse_array(values, "covariance", (size, size))
            scaled_to_one = key == "ball" and space is RGB and 0 < mean.max() <= 1
            if mean.min() < low - 1e-6 or mean.max() > high + 1e-6 or scaled_to_one:
                raise ModelError(
                    f"mean is {mean.tolist()}; give {space.name} on a scale of {low} to {high}"
                )
            weights.append(_parse_number(values, "weight", 1.0))
            gaussians.append(Gaussian(mean, covariance, variance_floor, space.period))
    with _prefix_errors(key):
        return Mixture(tuple(weights), tuple(gaussians))
