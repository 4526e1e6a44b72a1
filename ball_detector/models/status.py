"""The status that a running detector publishes for calibrations and the web page."""

from __future__ import annotations

import json
import shlex
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ball_detector import defaults


@dataclass(frozen=True)
class DetectorStatus:
    """A detector's models and settings. Paths are absolute."""

    name: str  # the node's fully qualified name
    image_topic: str
    models_root: str
    colors: dict[str, str] = field(default_factory=dict)  # the model file of each colour
    checksums: dict[str, int] = field(default_factory=dict)  # by model file
    display_colors: dict[str, str] = field(default_factory=dict)  # #rrggbb, by colour
    uses_default_model: bool = False
    reload_error: str | None = None  # why the newest version of the files is not in use
    # These are the current values of the parameters with the same names.
    model: list[str] = field(default_factory=list)
    encoding: str = ""
    ignore: list[str] = field(default_factory=list)
    enabled: bool = True
    min_radius: float = 0.0
    min_score: float = defaults.MIN_SCORE
    # These are the values at start-up, to which a restart returns.
    startup_model: list[str] = field(default_factory=list)
    startup_colors: dict[str, str] = field(default_factory=dict)  # of the files that it names
    startup_ignore: list[str] = field(default_factory=list)
    startup_enabled: bool = True

    def format_restart_argument(self) -> str | None:
        """Return the launch argument that keeps the current models, if a restart would not."""
        if self.model == self.startup_model:
            return None
        return shlex.quote("model:=" + ",".join(self.colors.values()))

    def format_models(self, changed_path: Path, *, was_in_use: bool) -> str:
        """Describe the detector's models after a change to one file."""
        state = "has unloaded it" if was_in_use and not changed_path.exists() else "does not use it"
        if str(changed_path) in self.checksums:
            state = "is using it now"
        names = ", ".join(map(repr, self.colors))
        lines = [f"The running detector {self.name} {state}, and its colours are: {names}"]
        if argument := self.format_restart_argument():
            value = json.dumps(self.startup_model or "", ensure_ascii=False)
            command = shlex.join(["ros2", "param", "set", self.name, "model", value])
            lines.append(f"To keep these after a restart, launch the detector with {argument}")
            lines.append(f"To return it to its start-up files now: {command}")
        return "\n".join(lines)

    def to_json(self) -> str:
        """Return the status as the text of a message."""
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> DetectorStatus | None:
        """Parse a message, or return None if it is not a detector's status."""
        try:
            return cls(**json.loads(text))
        except (TypeError, ValueError):
            return None
