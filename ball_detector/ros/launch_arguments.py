"""Convert launch arguments to node parameters. This module does not need `launch`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ball_detector.detector_config import DetectorConfig
from ball_detector.errors import BallDetectorError, InputError
from ball_detector.io.files import expand_path
from ball_detector.io.sources import open_source
from ball_detector.models.installed import get_config_path
from ball_detector.parameter_spec import ParameterSpec, get_parameter_specs
from ball_detector.ros.parameters import LAUNCH_PREFIX, CalibrationConfig, PlayerConfig, WebConfig
from ball_detector.ros.rosbag2 import read_bag

Arguments = Mapping[str, str]
REPLAY_TOPICS = ("replay/image", "replay/image_rect")
# In a replay the outputs keep a long history for a slow subscriber, and pauses are expected.
REPLAY_DETECTOR_PARAMETERS = {"queue_depth": 100, "silence_warning": 0.0}


def _select_specs(config_type: type, *names: str) -> list[ParameterSpec]:
    return [get_parameter_specs(config_type)[name] for name in names]


# The parameters that are launch arguments too. `model` is one as well, but may be a list.
DETECTOR_ARGUMENTS = _select_specs(
    DetectorConfig,
    *("ball_diameter", "ground_frame", "camera_height", "camera_pitch_deg", "target", "ignore"),
)
CALIBRATION_ARGUMENTS = list(get_parameter_specs(CalibrationConfig).values())
PLAYER_ARGUMENTS = _select_specs(
    PlayerConfig, "topic", "encoding", "loop", "rate", "frame_rate", "delay"
)
WEB_ARGUMENTS = _select_specs(WebConfig, "host", "port")
WEB_SWITCH = ParameterSpec("web", False, "Also serve the web page, and print its address.")


def get_detector_parameters(arguments: Arguments) -> list[Any]:
    """Return the detector's parameter files and values. Each one overrides those before it."""
    parameters: list[Any] = [str(get_config_path("detector.yaml"))]
    if arguments["params_file"]:
        if not (path := expand_path(arguments["params_file"])).is_file():
            raise InputError(f"params_file {path} does not exist; check the path")
        parameters.append(str(path))
    values = _parse_arguments(arguments, DETECTOR_ARGUMENTS)
    if model := arguments["model"]:
        names = [model] if expand_path(model).is_file() else model.strip("[]").split(",")
        values["model"] = [str(expand_path(name.strip()).absolute()) for name in names]
    if arguments["image"] in REPLAY_TOPICS:
        values |= REPLAY_DETECTOR_PARAMETERS
    if values:
        parameters.append({LAUNCH_PREFIX + name: value for name, value in values.items()})
    return parameters


def get_calibration_parameters(arguments: Arguments) -> list[Any]:
    """Return the calibration node's parameters."""
    values = _parse_arguments(arguments, CALIBRATION_ARGUMENTS)
    return [values] if values else []


def get_web_parameters(arguments: Arguments) -> list[Any] | None:
    """Return the web node's parameters, or None if `web` is false."""
    if not WEB_SWITCH.parse(arguments["web"] or "false"):
        return None
    return [{"detector": arguments["name"], **_parse_arguments(arguments, WEB_ARGUMENTS)}]


def get_player_parameters(arguments: Arguments) -> list[Any]:
    """Return the parameters of the player in a replay."""
    bag = expand_path(arguments["bag"])
    if not arguments["bag"] or not bag.exists():
        raise InputError(f"bag is {arguments['bag']!r}; give bag:=PATH of a recording that exists")
    return [{"source": str(bag), "detectors": 1, **_parse_arguments(arguments, PLAYER_ARGUMENTS)}]


def get_replay_topic(arguments: Arguments) -> str:
    """Return the image topic of a replay, which no node of a running robot subscribes to."""
    source = open_source(
        expand_path(arguments["bag"]), arguments["topic"], fallback_reader=read_bag
    )
    return REPLAY_TOPICS[source.is_rectified]


def raise_on_failure(name: str, exit_code: int, is_shutting_down: bool) -> None:
    """Raise if a node has failed, since only an exception makes `ros2 launch` exit with 1."""
    if (exit_code or name.startswith("detector_node")) and not is_shutting_down:
        raise BallDetectorError(f"{name} ended early with code {exit_code}; its log is above")


def _parse_arguments(arguments: Arguments, specs: Iterable[ParameterSpec]) -> dict[str, Any]:
    return {
        spec.name: spec.parse(arguments[spec.name]) for spec in specs if arguments.get(spec.name)
    }
