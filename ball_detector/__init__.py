"""Detect coloured balls by Gaussian colour likelihood.

`Detector` processes one frame, and `Pipeline` adds tracking and positions. `read_frames` reads
images, videos and bags, and `calibrate_frames` fits a `ColorModel` to them.

>>> from ball_detector import Detector, load_model
>>> result = Detector(load_model("yellow.yaml")).detect(bgr)
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# Imported on first use: `--help` stays quick, and a node can limit threads before NumPy loads.
_MODULES_BY_NAME = {
    "Ball": "detection.types",
    "BallDetectorError": "errors",
    "Camera": "localization.camera_model",
    "CameraPose": "localization.ground_plane",
    "ColorModel": "color.model",
    "Detector": "detection.detector",
    "Drift": "color.drift",
    "DriftMonitor": "detection.drift_monitor",
    "Frame": "io.stream",
    "FrameResult": "pipeline",
    "Gaussian": "color.gaussian",
    "GroundPosition": "tracking.ground_tracker",
    "Mixture": "color.gaussian",
    "Pipeline": "pipeline",
    "PipelineConfig": "pipeline",
    "Position": "localization.sphere_position",
    "Rejection": "detection.types",
    "Result": "detection.types",
    "Settings": "detection.detector",
    "Track": "tracking.track",
    "TrackedBall": "tracking.track",
    "Tracker": "tracking.tracker",
    "annotate": "detection.visualization",
    "calibrate_frames": "calibration.api",
    "fit_pixels": "color.model",
    "load_model": "models.serialization",
    "locate": "localization.sphere_position",
    "read_frames": "io.sources",
    "save_model": "models.backups",
}
__all__ = list(_MODULES_BY_NAME)

if TYPE_CHECKING:
    from ball_detector.calibration.api import calibrate_frames as calibrate_frames
    from ball_detector.color.drift import Drift as Drift
    from ball_detector.color.gaussian import Gaussian as Gaussian
    from ball_detector.color.gaussian import Mixture as Mixture
    from ball_detector.color.model import ColorModel as ColorModel
    from ball_detector.color.model import fit_pixels as fit_pixels
    from ball_detector.detection.detector import Detector as Detector
    from ball_detector.detection.detector import Settings as Settings
    from ball_detector.detection.drift_monitor import DriftMonitor as DriftMonitor
    from ball_detector.detection.types import Ball as Ball
    from ball_detector.detection.types import Rejection as Rejection
    from ball_detector.detection.types import Result as Result
    from ball_detector.detection.visualization import annotate as annotate
    from ball_detector.errors import BallDetectorError as BallDetectorError
    from ball_detector.io.sources import read_frames as read_frames
    from ball_detector.io.stream import Frame as Frame
    from ball_detector.localization.camera_model import Camera as Camera
    from ball_detector.localization.ground_plane import CameraPose as CameraPose
    from ball_detector.localization.sphere_position import Position as Position
    from ball_detector.localization.sphere_position import locate as locate
    from ball_detector.models.backups import save_model as save_model
    from ball_detector.models.serialization import load_model as load_model
    from ball_detector.pipeline import FrameResult as FrameResult
    from ball_detector.pipeline import Pipeline as Pipeline
    from ball_detector.pipeline import PipelineConfig as PipelineConfig
    from ball_detector.tracking.ground_tracker import GroundPosition as GroundPosition
    from ball_detector.tracking.track import Track as Track
    from ball_detector.tracking.track import TrackedBall as TrackedBall
    from ball_detector.tracking.tracker import Tracker as Tracker


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES_BY_NAME})
