"""The parameters of the nodes other than the detector, whose own are in `detector_config`."""

from __future__ import annotations

from dataclasses import dataclass

from ball_detector import defaults
from ball_detector.color.model import MAX_BALL_COMPONENTS
from ball_detector.detector_config import (
    IGNORE_DESCRIPTION,
    DetectorConfig,
    define_encoding,
    define_reliability,
)
from ball_detector.io.stream import FRAME_RATE_RANGE_HZ
from ball_detector.parameter_spec import StringOrArray, define_parameter
from ball_detector.simulation.render import COLORS

# A parameter with this prefix overrides the plain one. Launch arguments need that, because in ROS
# a parameter file that is keyed by the node's name takes precedence, whatever the order.
LAUNCH_PREFIX = "launch."


@dataclass(frozen=True)
class CalibrationConfig:
    """The parameters of `calibration_node`."""

    name: str = define_parameter(
        "",
        "The colour's name. If it is empty, `new` uses that of `output` or of the detector's only "
        "`model` file, or else `ball`. `add` and `background` then use the only colour, and "
        "`restore` uses the most recently changed one.",
    )
    detector: str = define_parameter(
        "",
        "The detector node whose colours change. If it is empty, that is the one that subscribes "
        "to the camera, or else `ball_detector` in this node's namespace.",
    )
    output: str = define_parameter(
        "", "The model file to write. If it is empty, it is the detector's file for this colour."
    )
    overwrite: bool = define_parameter(
        False, "Replace an `output` that is not a model, or a report that was edited."
    )
    mode: str = define_parameter(
        "new",
        "`new` adds or replaces a colour, `add` extends one with a capture, `background` extends "
        "its background with a scene that has no ball, `restore` undoes a change, and `forget` "
        "removes a colour.",
        choices=("new", "add", "background", "restore", "forget"),
    )
    circle: StringOrArray = define_parameter(
        "",
        "The ball's x,y,radius. If it is empty, the node searches for the ball.",
        unit="px",
        accepts_array=True,
    )
    ignore: StringOrArray = define_parameter(
        "",
        f"{IGNORE_DESCRIPTION} If it is empty, the running detector's value applies.",
        accepts_array=True,
    )
    wait_for_click: bool = define_parameter(
        False, "Select the ball by a click on `~/preview`, and do not search for it."
    )
    duration: float = define_parameter(
        3.5, "The length of a capture, after the ball is found.", limits=(0.1, 3600), unit="s"
    )
    timeout: float = define_parameter(
        20.0,
        "The longest wait for frames, a ball or a detector. A click has no timeout.",
        limits=(0.1, 3600),
        unit="s",
    )
    stay: bool = define_parameter(False, "Keep running, and act only on service calls.")
    report: bool = define_parameter(
        True, "Write the report image, which takes several seconds on a small computer."
    )
    space: str = define_parameter(
        defaults.SPACE, "The colour space of the fit.", choices=defaults.SPACES
    )
    components: int = define_parameter(
        0,
        "The number of Gaussians for the ball. At 0, cross-validation selects it.",
        limits=(0, MAX_BALL_COMPONENTS),
    )
    covariance: str = define_parameter(
        defaults.COVARIANCE,
        "The form of the ball's Σ. `diagonal` treats the colour axes as independent.",
        choices=defaults.COVARIANCES,
    )
    reliability: str = define_reliability()
    encoding: str = define_encoding()


@dataclass(frozen=True)
class PlayerConfig:
    """The parameters of `player_node`."""

    source: str = define_parameter(
        "", "An image, directory, video or bag. If it is empty, a scene is rendered."
    )
    topic: str = define_parameter("", "The bag's image topic, if it has several.")
    encoding: str = define_encoding()
    rate: float = define_parameter(
        0.0,
        "The playback rate. At 0, the source's timing is kept.",
        limits=(0, 1000),
        unit="Hz",
    )
    frame_rate: float = define_parameter(
        0.0,
        "The recording rate of a video or directory that has no timestamps. At 0, a rate is "
        "assumed and logged.",
        limits=(0, FRAME_RATE_RANGE_HZ[1]),
        unit="Hz",
    )
    loop: bool = define_parameter(False, "Restart at the end. The rendered scene has no end.")
    frames: int = define_parameter(
        0, "Stop after this many frames. At 0, there is no limit.", limits=(0, 1e9)
    )
    subscribers: int = define_parameter(
        1, "Do not start until `image` has this many subscribers.", limits=(0, 100)
    )
    detectors: int = define_parameter(
        0, "Do not start until this many detector nodes are ready.", limits=(0, 100)
    )
    delay: float = define_parameter(
        0.5,
        "A further wait before the first frame, in which other nodes can connect.",
        limits=(0, 3600),
        unit="s",
    )
    timeout: float = define_parameter(
        60.0,
        "The longest wait for a detector to acknowledge a frame.",
        limits=(0.1, 3600),
        unit="s",
    )
    color: str = define_parameter(
        "yellow", "The colour of the rendered ball.", choices=tuple(COLORS)
    )


@dataclass(frozen=True)
class WebConfig:
    """The parameters of `web_node`."""

    host: str = define_parameter(
        defaults.WEB_HOST,
        "The address that the server listens on. 0.0.0.0 opens it to the robot's network.",
    )
    port: int = define_parameter(
        defaults.WEB_PORT,
        "The server's port. At 0, or if it is not set and the default is in use, any free port is "
        "used.",
        limits=(0, 65535),
    )
    detector: str = define_parameter(
        "",
        "The detector to show first. If it is empty, that is the one in this node's namespace.",
    )


@dataclass(frozen=True)
class DemoConfig:
    """The parameters of `demo_node`."""

    picture: str = define_parameter(defaults.DEMO_IMAGE, "The file for an annotated frame.")
    overwrite: bool = define_parameter(
        False, "Replace `picture` even if the demo did not write it."
    )


CONFIG_TYPES = {
    "detector_node": DetectorConfig,
    "calibration_node": CalibrationConfig,
    "player_node": PlayerConfig,
    "web_node": WebConfig,
    "demo_node": DemoConfig,
}
