"""Run the page's model changes one at a time on a worker thread, and report their progress."""

from __future__ import annotations

import contextlib
import logging
import queue
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ball_detector.calibration.capture import CaptureLimits, CaptureSession
from ball_detector.calibration.job import CalibrationJob
from ball_detector.calibration.summary import format_model
from ball_detector.errors import BallDetectorError, CalibrationError, InputError
from ball_detector.io.image import ImageBuffer
from ball_detector.models.output_path import ModelRequest
from ball_detector.models.report_file import get_report_path, is_unmodified_report
from ball_detector.models.repository import ModelChange, ModelRepository
from ball_detector.models.status import DetectorStatus
from ball_detector.web.backend import DetectorBackend
from ball_detector.web.selection import Selection

CAPTURE_LIMITS = CaptureLimits(duration_s=2.5, timeout_s=8.0)
_SUCCESS_TITLES = {
    "new": "Calibrated “{}”",
    "add": "Added this light to “{}”",
    "background": "That is not “{}” now",
    "forget": "Forgot “{}”",
    "restore": "Undid the change to “{}”",
}
logger = logging.getLogger("ball_detector")


@dataclass
class CalibrationTask:
    """What the page shows of one model change. Only the worker thread modifies it."""

    number: int
    detector: str
    title: str = "Starting"
    stage: str = "working"  # and then "done" or "failed"
    progress: float | None = None  # of the capture, from 0 to 1
    lines: list[str] = field(default_factory=list)  # the validation figures, or the error
    details: list[str] = field(default_factory=list)  # μ, Σ and the files; set once a file changes
    report: Path | None = None
    is_finished: bool = False  # the stage is "done" before the validation figures and report are


class TaskRunner:
    """Changes a detector's colours."""

    def __init__(self, backend: DetectorBackend) -> None:
        self.latest: CalibrationTask | None = None
        self._backend = backend
        self._worker = ThreadPoolExecutor(1)
        self._is_closed = False

    def close(self) -> None:
        """Cancel any capture, and wait for any save."""
        self._is_closed = True
        self._worker.shutdown(cancel_futures=True)

    def start_calibration(
        self, repository: ModelRepository, request: ModelRequest, selection: Selection
    ) -> None:
        """Start a `new`, `add` or `background` request. An invalid one raises immediately."""
        job = CalibrationJob(repository, request, has_report=False)
        self._start(repository, partial(self._calibrate, job, selection))

    def start_revert(self, repository: ModelRepository, request: ModelRequest) -> None:
        """Start a `forget` or `restore` request. An invalid one raises immediately."""
        repository.resolve(request)
        self._start(
            repository,
            lambda task: self._reload(repository, request, repository.revert(request), task),
        )

    def _start(self, repository: ModelRepository, run: Callable[[CalibrationTask], None]) -> None:
        if self.latest and self.latest.stage == "working":
            raise InputError("another change is still in progress; wait for it, and try again")
        self.latest = CalibrationTask(
            self.latest.number + 1 if self.latest else 1, repository.detector_name
        )
        self._worker.submit(self._run, run, self.latest)

    def _run(self, run: Callable[[CalibrationTask], None], task: CalibrationTask) -> None:
        try:
            run(task)
        except Exception as error:  # the page must never be left waiting
            if not isinstance(error, BallDetectorError | OSError):
                logger.exception("a calibration failed")
            task.lines = [*task.lines, str(error)]
            task.title = "Saved, but not confirmed" if task.details else "Nothing was changed"
            task.progress, task.stage = None, "failed"
        task.is_finished = True

    def _calibrate(self, job: CalibrationJob, selection: Selection, task: CalibrationTask) -> None:
        detector = job.repository.detector
        assert detector
        circle = selection.detected_circle if job.request.mode == "background" else selection.circle
        session = job.start_capture(CAPTURE_LIMITS, None, circle, selection.color)
        self._capture(detector, session, task)
        task.title, task.progress = "Fitting and checking", None
        saved = job.fit_frames(session.finish(), detector.image_topic)
        self._reload(job.repository, job.request, saved.change, task)
        try:
            report_message = job.write_report(saved)
        except InputError as error:  # the new model is in use, so the task has succeeded
            report_message = str(error)
        task.details = [*format_model(saved.calibration.model), *task.details, report_message]
        # These are set together, so that the page's buttons move only once.
        task.lines = [*saved.warnings, *saved.calibration.format_validation()]
        report_path = get_report_path(saved.change.path)
        task.report = (
            report_path if report_path.is_file() and is_unmodified_report(report_path) else None
        )

    def _capture(
        self, detector: DetectorStatus, session: CaptureSession, task: CalibrationTask
    ) -> None:
        frames: queue.Queue[ImageBuffer] = queue.Queue(1)

        def on_frame(frame: ImageBuffer) -> None:
            with contextlib.suppress(queue.Full):
                frames.put_nowait(frame)

        with self._backend.subscribe_frames(detector, on_frame):
            while not session.is_complete:
                if self._is_closed:
                    raise CalibrationError("the web page was stopped")
                with contextlib.suppress(queue.Empty):
                    session.add_frame(frames.get(timeout=0.1).to_bgr())
                task.title, task.progress = session.format_instruction(), session.progress or 0.0

    def _reload(
        self,
        repository: ModelRepository,
        request: ModelRequest,
        change: ModelChange,
        task: CalibrationTask,
    ) -> None:
        task.title, task.details = "Reloading the detector", change.messages
        self._backend.reload_models(repository, change)
        task.title, task.stage = _SUCCESS_TITLES[request.mode].format(change.name), "done"
