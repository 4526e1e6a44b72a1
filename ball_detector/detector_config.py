"""The parameters of a running detector. This module needs no ROS."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ball_detector import defaults
from ball_detector.detection.detector import SETTING_RANGES
from ball_detector.io.encodings import ENCODINGS
from ball_detector.localization.ground_plane import MAX_CAMERA_HEIGHT_M
from ball_detector.localization.sphere_position import MAX_DIAMETER_M
from ball_detector.parameter_spec import StringOrArray, define_parameter
from ball_detector.tracking.tracker import MAX_TIMEOUT_S

IGNORE_DESCRIPTION = (
    "Regions in which no ball is reported. Each is a box, left,top,right,bottom in normalized "
    "coordinates from 0 to 1, or the path of an image whose black pixels are ignored."
)


def define_reliability() -> Any:
    """Return the `reliability` field of a node that subscribes to images."""
    return define_parameter(
        "auto",
        "The reliability QoS of the image subscription. `auto` matches the publisher's.",
        choices=("auto", "reliable", "best_effort"),
    )


def define_encoding() -> Any:
    """Return the `encoding` field of a node that decodes images."""
    return define_parameter(
        "",
        "Overrides the `encoding` field of raw images, for a driver that sets it wrongly.",
        choices=("", *ENCODINGS),
    )


@dataclass(frozen=True)
class DetectorConfig:
    """The parameters of `detector_node`."""

    model: StringOrArray = define_parameter(
        "",
        "A model file, or an array of them for several colours. If it is empty, the node loads "
        "its saved colours, or the default yellow model if there are none. In an array, the "
        "node's model directory stands for all of its saved colours.",
        accepts_array=True,
    )
    ball_diameter: float = define_parameter(
        0.0,
        "The ball's diameter. At 0, no pose is published.",
        limits=(0, MAX_DIAMETER_M),
        unit="m",
    )
    ground_frame: str = define_parameter(
        "",
        "A TF frame whose z = 0 plane is the floor, such as `base_footprint` or `odom`. The "
        "topics under `~/ground` are in this frame.",
    )
    camera_height: float = define_parameter(
        0.0,
        "The height of the lens above the floor, for use without `ground_frame`.",
        limits=(0, MAX_CAMERA_HEIGHT_M),
        unit="m",
    )
    camera_pitch_deg: float = define_parameter(
        0.0,
        "The camera's downward pitch, for use with `camera_height`.",
        limits=(-90, 90),
        unit="deg",
    )
    optical_frame: str = define_parameter(
        "",
        "The `frame_id` of `~/pose`, if the image's frame is not optical. If it is empty, the "
        "node infers it.",
    )
    target: str = define_parameter(
        defaults.TARGET,
        "Which ball is the target: the nearest to the camera, the nearest to the image centre, or "
        "the one with the highest score.",
        choices=defaults.TARGETS,
    )
    ignore: StringOrArray = define_parameter("", IGNORE_DESCRIPTION, accepts_array=True)
    enabled: bool = define_parameter(True, "If it is false, the node unsubscribes from the images.")
    min_radius: float = define_parameter(
        0.0,
        "The radius of the smallest ball. At 0, the model's value is used.",
        limits=SETTING_RANGES["min_radius"],
        unit="px",
    )
    min_score: float = define_parameter(
        defaults.MIN_SCORE,
        "The minimum probability that a reported region is a ball.",
        limits=SETTING_RANGES["min_score"],
    )
    max_regions: int = define_parameter(
        defaults.MAX_REGIONS,
        "The candidate budget. After this many rejected regions, the rest of the frame is "
        "searched more sparsely.",
        limits=SETTING_RANGES["max_regions"],
    )
    track_timeout: float = define_parameter(
        defaults.TRACK_TIMEOUT_S,
        "The time for which a ball that is not detected keeps its id.",
        limits=(0, MAX_TIMEOUT_S),
        unit="s",
    )
    lens: str = define_parameter(
        "auto",
        "Whether the images are distorted (`raw`) or not (`rectified`). `auto` assumes `rectified` "
        "for a topic that is named like `image_rect` or `rect/image`.",
        choices=("auto", "raw", "rectified"),
    )
    reliability: str = define_reliability()
    encoding: str = define_encoding()
    queue_depth: int = define_parameter(
        2,
        "The history depth of the image subscription. Retransmitted frames arrive in pairs, so a "
        "depth of 1 drops some of them.",
        limits=(1, 1000),
    )
    silence_warning: float = define_parameter(
        4.0,
        "The time without a frame after which the node warns. At 0, it never does.",
        limits=(0, 3600),
        unit="s",
    )
