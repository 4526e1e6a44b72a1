"""Calibrate from frames in memory, for scripts."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral

import numpy as np

from ball_detector import defaults
from ball_detector.arrays import Array
from ball_detector.calibration.ball_selector import BallSelector
from ball_detector.calibration.calibrate import calibrate
from ball_detector.calibration.capture import CaptureLimits, CaptureSession
from ball_detector.calibration.fitting import FitOptions
from ball_detector.color.model import ColorModel
from ball_detector.detection.detector import Settings
from ball_detector.errors import InputError
from ball_detector.geometry import Circle
from ball_detector.io.image import ImageBuffer
from ball_detector.io.stream import Frame


def calibrate_frames(
    frames: Iterable[Frame | Array],
    circle: tuple[float, float, float] | None = None,
    *,
    name: str = defaults.COLOR_NAME,
    space: str = defaults.SPACE,
    components: int = 0,
    max_frames: int = defaults.MAX_CALIBRATION_FRAMES,
) -> ColorModel:
    """Find the ball in some frames, and fit and validate its model, as `ball_detector fit` does.

    No file is written; `save_model` does that.

    Parameters
    ----------
    frames : iterable of Frame, or of uint8 BGR arrays (H, W, 3)
        Consecutive frames of one camera, such as those of `read_frames`.
    circle : (x, y, radius), optional
        The ball in the first frame, in pixels. By default, it is searched for.
    name : str
        The colour's name.
    space : {"chroma", "rgb", "hue"}
    components : int
        The number of Gaussians for the ball. At 0, cross-validation selects it.
    max_frames : int
        Reading stops after this many frames that show the ball.

    Returns
    -------
    ColorModel

    Raises
    ------
    CalibrationError
        If no ball is found, or if the model does not separate it from the background.
    BallDetectorError
        If an argument or a frame is invalid. This is the base class of CalibrationError.
    """
    if isinstance(frames, (str, os.PathLike)):
        raise InputError(f"frames is the path {frames}; give read_frames(path)")
    if isinstance(frames, np.ndarray) and frames.ndim == 3:
        raise InputError(f"frames is one image of shape {frames.shape}; give [image]")
    for argument, value, minimum in (("components", components, 0), ("max_frames", max_frames, 1)):
        if not isinstance(value, Integral) or value < minimum:
            raise InputError(f"{argument} is {value!r}; give an integer of at least {minimum}")
    options = replace(FitOptions.parse(str(space), components, defaults.COVARIANCE), name=str(name))
    selection = None if circle is None else Circle.parse(",".join(map(str, np.ravel(circle))))
    settings = Settings()
    selector = BallSelector(settings.ignore, selection)
    session = CaptureSession(selector, settings, CaptureLimits(max_frames))
    for frame in frames:
        session.add_frame(
            frame.bgr if isinstance(frame, Frame) else ImageBuffer.wrap(frame).to_bgr()
        )
        if session.is_complete:
            break
    return calibrate(session.finish(), options, "calibrate_frames").model
