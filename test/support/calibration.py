"""Run a `CaptureSession` on frames in memory."""

from ball_detector import Settings
from ball_detector.calibration.background import BackgroundCollector
from ball_detector.calibration.ball_selector import BallSelector
from ball_detector.calibration.calibrate import calibrate
from ball_detector.calibration.capture import CaptureLimits, CaptureSession
from ball_detector.calibration.fitting import FitOptions


def capture_frames(frames, selection=None, background_of=None, **selector_options):
    """Return a session that has processed `frames`.

    With a model as `background_of`, the frames show no ball and extend that model's background.
    """
    settings = Settings()
    if background_of:
        collector = BackgroundCollector(background_of, settings, selection)
    else:
        collector = BallSelector(settings.ignore, selection, **selector_options)
    session = CaptureSession(collector, settings, CaptureLimits())
    for frame in frames:
        session.add_frame(frame)
    return session


def calibrate_frames(frames, selection=None, base=None, *, is_background=False):
    """Return the calibration of `frames` with default options, extending `base` if given."""
    session = capture_frames(frames, selection, base if is_background else None)
    return calibrate(session.finish(), FitOptions(), "test", base)
