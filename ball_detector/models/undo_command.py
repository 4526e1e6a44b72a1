"""Describe a model change, with the shell command that undoes it."""

from __future__ import annotations

import json
import re
import shlex

from ball_detector import defaults
from ball_detector.models.repository import DEFAULT_DETECTOR_NAME, ModelChange

# ROS parses a parameter's value as YAML, in which these words are not strings.
_YAML_KEYWORDS = "y|n|yes|no|true|false|on|off|null|nan|inf|infinity"
_PLAIN_STRING = re.compile(rf"(?!({_YAML_KEYWORDS})$)[a-z/][\w/.-]*", re.IGNORECASE)


def format_change(change: ModelChange, detector_name: str, program: str | None = None) -> str:
    """Return the change's messages and undo command, for `program` or else for the node."""
    if not change.undo:
        return "\n".join([*change.messages, "The file is new, and replaced no other"])
    mode, name, output, backup = change.undo
    if program or backup:
        args = [mode, str(output) if output else f"--name={name}"]
        if backup:
            args += ["--backup", str(backup)]
        elif not output and detector_name != DEFAULT_DETECTOR_NAME:
            args += ["--detector", detector_name]
        program = program or defaults.COMMAND_AFTER_COLCON
    else:
        program, args = "ros2 run ball_detector calibration_node", ["--ros-args"]
        values = {
            "mode": mode,
            "name": name,
            "output": str(output or ""),
            "detector": detector_name,
        }
        for key, text in values.items():
            quoted = text if _PLAIN_STRING.fullmatch(text) else json.dumps(text, ensure_ascii=False)
            args += ["-p", f"{key}:={quoted}"] if text else []
    return "\n".join([*change.messages, f"To undo this, run: {program} {shlex.join(args)}"])
