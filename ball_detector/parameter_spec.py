"""Declare a node's parameters as the fields of a frozen dataclass. This module needs no ROS."""

from __future__ import annotations

import contextlib
import dataclasses
from dataclasses import dataclass
from typing import Any

from ball_detector.errors import InputError

StringOrArray = str | tuple[Any, ...]


@dataclass(frozen=True)
class ParameterSpec:
    """One parameter. Its type is that of its default."""

    name: str
    default: Any
    description: str
    limits: tuple[float, float] | None = None
    unit: str = ""
    choices: tuple[str, ...] = ()
    accepts_array: bool = False  # in place of a string

    @property
    def ros_type(self) -> str:
        """The name of its type in ROS."""
        name = {bool: "bool", int: "integer", float: "double", str: "string"}[type(self.default)]
        return f"{name} or array" if self.accepts_array else name

    def format_constraint(self) -> str:
        """Describe the allowed values."""
        if self.limits:
            number = "an integer" if isinstance(self.default, int) else "a number"
            return f"{number} from {self.limits[0]:g} to {self.limits[1]:.10g}"
        if self.choices:
            return "one of " + ", ".join(choice or '""' for choice in self.choices)
        if isinstance(self.default, bool):
            return "true or false"
        return "a string or an array" if self.accepts_array else "a string"

    def format_description(self) -> str:
        """Return the description with the unit."""
        return f"{self.description} Unit: {self.unit}." if self.unit else self.description

    def format_help(self) -> str:
        """Return the description with the unit and the default."""
        return f"{self.format_description()} Default: {self.default!r}."

    def parse(self, text: str) -> Any:
        """Convert a launch argument to this parameter's value, or raise InputError."""
        value: Any = text
        if isinstance(self.default, bool):
            value = {"true": True, "false": False}.get(text.lower(), text)
        elif self.limits:
            with contextlib.suppress(ValueError):
                value = float(text)
        return self.validate(value)

    def validate(self, value: Any) -> Any:
        """Return `value` in this parameter's type, or raise InputError. 5 is accepted for 5.0."""
        value_type = type(self.default)
        if self.limits:
            is_in_range = type(value) in (int, float) and self.limits[0] <= value <= self.limits[1]
            if is_in_range and value_type(value) == value:
                return value_type(value)
        elif self.choices:
            if isinstance(value, str) and value.lower() in self.choices:
                return value.lower()
        elif type(value) is value_type:
            return value
        elif self.accepts_array and hasattr(value, "__iter__"):
            return tuple(value)
        hint = self.format_constraint()
        if self.ros_type == "string" and not self.choices:
            hint += f""", as in {self.name}:='"{value}"'"""
        raise InputError(f"{self.name} is {value!r}; give {hint}. {self.format_description()}")


def define_parameter(default: Any, description: str, **constraints: Any) -> Any:
    """Return a dataclass field for a parameter. `constraints` are fields of `ParameterSpec`."""
    return dataclasses.field(default=default, metadata={"description": description, **constraints})


def get_parameter_specs(config_type: Any) -> dict[str, ParameterSpec]:
    """Return the parameters of a configuration dataclass, by name."""
    return {
        field.name: ParameterSpec(field.name, field.default, **field.metadata)
        for field in dataclasses.fields(config_type)
    }
