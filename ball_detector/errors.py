"""The exceptions. Each message names the invalid value, and how to correct it."""


class BallDetectorError(Exception):
    """The base of every exception that this package raises for invalid input."""


class ModelError(BallDetectorError, ValueError):
    """A colour model or its file is invalid, or cannot be read or written."""


class FrameError(BallDetectorError, ValueError):
    """One frame cannot be used; the next may be valid."""


class NoColorError(FrameError):
    """A frame holds brightness or depth only."""


class InputError(BallDetectorError, ValueError):
    """A file, directory, bag or setting cannot be used."""


class OverwriteError(InputError):
    """Writing an output would replace an input, or a file that this package did not write."""


class CalibrationError(BallDetectorError):
    """A calibration was rejected, and nothing was changed."""


class CameraError(BallDetectorError, ValueError):
    """A camera's calibration cannot give a position."""


class BuildError(BallDetectorError):
    """The compiled part of the package is missing or out of date."""
