"""Locate the files that are installed with the package."""

from __future__ import annotations

from importlib import resources
from pathlib import Path

DEFAULT_MODEL_FILE = "yellow_ball.yaml"


def get_config_path(name: str) -> Path:
    """Return the path of a file in the package's `config` directory."""
    return Path(str(resources.files("ball_detector") / "config" / name))


def is_default_model(path: Path) -> bool:
    """Return whether `path` is the yellow model that is used until there is a calibration."""
    is_share_copy = path.match(f"share/ball_detector/config/{DEFAULT_MODEL_FILE}")
    return is_share_copy or path.resolve() == get_config_path(DEFAULT_MODEL_FILE).resolve()


def is_installed(path: Path) -> bool:
    """Return whether a build or an upgrade would overwrite the file at `path`."""
    is_in_share = any(p.name == "share" and (p / "ament_index").is_dir() for p in path.parents)
    return is_in_share or is_default_model(path) or "install" in path.parent.parts
