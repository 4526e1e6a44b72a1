"""The calibration node: capture, fit, validate, save, and reload the detector."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from geometry_msgs.msg import Point
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from std_srvs.srv import Trigger

from ball_detector.calibration.capture import CaptureLimits, CaptureSession
from ball_detector.calibration.fitting import FitOptions
from ball_detector.calibration.job import CalibrationJob
from ball_detector.calibration.samples import draw_selection
from ball_detector.calibration.training_set import TrainingSet
from ball_detector.detection.ignore_mask import IgnoreMask
from ball_detector.errors import BallDetectorError, CalibrationError, InputError, NoColorError
from ball_detector.geometry import Circle
from ball_detector.io.files import expand_path
from ball_detector.io.image import ImageBuffer
from ball_detector.io.topics import is_same_camera, resolve_detector_name
from ball_detector.io.writers import OverwritePolicy
from ball_detector.models.output_path import ModelRequest
from ball_detector.models.repository import ModelChange, ModelRepository, validate_request
from ball_detector.models.undo_command import format_change
from ball_detector.ros import conversions
from ball_detector.ros.base import BaseNode
from ball_detector.ros.camera_selection import CameraSelector
from ball_detector.ros.main import INTERRUPT_EXIT_CODE
from ball_detector.ros.parameters import CalibrationConfig
from ball_detector.ros.subscribers import ImageOptions, ImageSubscriber

Step = Callable[[], Awaitable[str]]
MODES_WITHOUT_CAPTURE = ("restore", "forget")
# A change to any of these discards earlier captures.
CAPTURE_PARAMETERS = ("name", "mode", "circle", "detector", "encoding", "ignore")


class CalibrationNode(BaseNode[CalibrationConfig]):
    """Runs one calibration and exits, or with `stay` runs each step as a service."""

    writes_files = True

    def __init__(self) -> None:
        super().__init__("ball_calibration", CalibrationConfig)
        self._selector = CameraSelector(self)
        self._images: ImageSubscriber | None = None
        self._session: CaptureSession | None = None  # the running or latest capture
        self._is_capturing = False
        self._capture_error: BallDetectorError | None = None
        self._click: Circle | None = None
        self._training_set = TrainingSet()
        self._is_busy = False
        self.apply_config(self.config, set())
        self._preview = self.add_publisher(Image, "~/preview", 1)
        self.add_subscription(Point, "~/preview_mouse_left", self._on_click, 1)
        self.add_timer(0.25, lambda: self._images.match_publisher() if self._images else None)
        self.add_timer(1.0, self._log_progress)
        group = self._selector.callback_group
        if self.config.stay:
            for name, step in {
                "capture": self._capture,
                "save": self._save,
                "reset": self._reset,
            }.items():
                self.create_service(
                    Trigger, f"~/{name}", self._create_callback(step), callback_group=group
                )
        else:
            self.interrupt_exit_code = INTERRUPT_EXIT_CODE
        self._start_timer = self.add_timer(0.01, self._start, group)

    def apply_config(self, config: CalibrationConfig, set_names: set[str]) -> None:
        """Reject an invalid value now, and not after the capture."""
        validate_request(_parse_request(config))
        resolve_detector_name(config.detector or "/")
        IgnoreMask(config.ignore)
        has_selection = _parse_circle(config.circle) or config.wait_for_click
        if has_selection and config.mode == "background" and not config.stay:
            raise InputError(
                "`circle` and `wait_for_click` do not apply to `background`; omit them"
            )
        if self._images and set_names & {"reliability", "encoding"}:
            self._images.set_options(ImageOptions(config.reliability, config.encoding))
        if _get_capture_values(config) != _get_capture_values(self.config):
            if self._training_set.frames:
                self.log_info(
                    f"Discarded the earlier captures, since {', '.join(sorted(set_names))} changed"
                )
            self._training_set = TrainingSet()

    async def _start(self) -> None:
        self._start_timer.cancel()
        if self.config.stay:
            self.log_info("ready: call ~/capture, then ~/save; ~/reset discards what was captured")
            await self._run_step(self._open_camera)  # for the preview
            return
        is_ready = (
            self.config.mode in MODES_WITHOUT_CAPTURE or (await self._run_step(self._capture))[0]
        )
        self.exit_code = 0 if is_ready and (await self._run_step(self._save))[0] else 1

    def _create_callback(self, step: Step) -> Callable[..., Any]:
        async def on_request(_: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
            response.success, response.message = await self._run_step(step)
            return response

        return on_request

    async def _run_step(self, step: Step) -> tuple[bool, str]:
        """Run a step after any that is in progress, and return its success and message."""
        await self._selector.wait_until(lambda: not self._is_busy, math.inf)
        self._is_busy = True
        try:
            self.log_info(message := await step())
            self.interrupt_message = ""
            return True, message
        except (BallDetectorError, OSError) as error:
            self.get_logger().error(message := f"{error}\nNothing was changed.")
            return False, message
        finally:
            self._is_busy = self._is_capturing = False

    async def _open_camera(self) -> str:
        current = self._images.topic if self._images and self._images.received_count else None
        topic = await self._selector.select_topic(current)
        if self._images is None or self._images.topic != self.resolve_topic_name(topic):
            if self._images:
                self._images.unsubscribe()
            options = ImageOptions(self.config.reliability, self.config.encoding)
            self._images = ImageSubscriber(self, topic, self._on_frame, options)
        self.warn_of_unused_qos_overrides()
        return f"Reading {self._images.topic}"

    async def _capture(self) -> str:
        if self.config.mode in MODES_WITHOUT_CAPTURE:
            raise InputError(f"mode is {self.config.mode}, which needs no frames; call ~/save")
        if self.config.wait_for_click and self.config.mode != "background":
            await self._open_camera()
            self.log_info(f"Click the ball on {self._preview.topic_name} in rqt_image_view")
            await self._selector.wait_until(lambda: self._click, math.inf)
        # Capturing overlaps with discovery, and restarts if a late detector changes its inputs.
        inputs = None
        while inputs != self._get_capture_inputs():
            self._is_capturing = False
            self.log_info(await self._open_camera())
            inputs = self._get_capture_inputs()
            self._start_session()
            await self._selector.wait_until(partial(self._should_stop, inputs), math.inf)
            if inputs == self._get_capture_inputs():
                await self._selector.wait_for_detectors()
        self._click = None
        if self._capture_error:
            raise self._capture_error
        assert self._images
        assert self._session
        if not self._session.frame_count:
            raise self._images.error or CalibrationError(self._images.explain_missing_frames())
        job = self._create_job()
        with job.attach_candidates(self._session, _format_circle_option):
            self._training_set = self._training_set.concatenate(self._session.finish())
        ambiguity = job.describe_ambiguity(self._session, _format_circle_option)
        return "\n".join([self._session.format_result(), *ambiguity])

    def _get_capture_inputs(self) -> tuple[Any, ...]:
        detectors = {
            status.name: (
                status.image_topic,
                self.count_publishers(status.image_topic) > 0,
                status.encoding,
                status.ignore,
            )
            for status in self._selector.running
        }
        return detectors, self._click, _get_capture_values(self.config)

    def _start_session(self) -> None:
        config = self.config
        selection = self._click or _parse_circle(config.circle)
        limits = CaptureLimits(duration_s=config.duration, timeout_s=config.timeout)
        try:
            job = self._create_job()
            self._session = job.start_capture(
                limits,
                IgnoreMask(config.ignore),
                None if config.mode == "background" else selection,
            )
        except BallDetectorError as error:
            self._capture_error = error
            return
        detector = job.repository.detector
        is_detector_camera = detector and is_same_camera(detector.image_topic, self._get_topic())
        encoding = config.encoding or (detector.encoding if detector and is_detector_camera else "")
        assert self._images
        self._images.set_options(ImageOptions(config.reliability, encoding))
        self._capture_error = None
        self._is_capturing = True

    def _should_stop(self, inputs: tuple[Any, ...]) -> bool:
        has_failed = self._capture_error or (
            self._images and isinstance(self._images.error, NoColorError)
        )
        is_complete = self._session and self._session.is_complete
        return bool(has_failed or is_complete or inputs != self._get_capture_inputs())

    async def _reset(self) -> str:
        self._training_set = TrainingSet()
        self._click = None
        return "Discarded what was captured"

    async def _save(self) -> str:
        await self._selector.wait_for_detectors()
        if self.config.mode in MODES_WITHOUT_CAPTURE:
            repository = self._open_repository()
            return await self._reload_detector(
                repository, repository.revert(_parse_request(self.config))
            )
        if not (self._training_set.frames and self._session):
            raise CalibrationError("nothing has been captured; call ~/capture first")
        job = self._create_job()
        self.log_info("Fitting; you can put the ball down")
        with job.attach_candidates(self._session, _format_circle_option):
            saved = job.fit_frames(self._training_set, self._get_topic())
        self._training_set = TrainingSet()
        change_message = await self._reload_detector(job.repository, saved.change)
        message = f"{saved.format_summary()}\n{change_message}"
        try:
            return f"{message}\n{job.write_report(saved)}" if self.config.report else message
        except InputError as error:
            raise InputError(f"{error}\n{message}") from error

    async def _reload_detector(self, repository: ModelRepository, change: ModelChange) -> str:
        self.interrupt_message = format_change(change, repository.detector_name)
        try:
            result = await self._selector.reload(repository, change, self.config.timeout)
        except BallDetectorError as error:
            result = f"The file has changed, but the reload is unconfirmed: {error}"
        return f"{self.interrupt_message}\n{result}"

    def _get_topic(self) -> str:
        """Return the calibrated topic, or '' if none has been selected."""
        if self._images:
            return self._images.topic
        return self.resolve_topic_name("image") if self.is_remapped("image") else ""

    def _open_repository(self) -> ModelRepository:
        name = self._selector.select_detector(self._get_topic(), _parse_request(self.config).output)
        inputs = map(expand_path, IgnoreMask(self.config.ignore).parts)
        policy = OverwritePolicy(inputs, overwrite=self.config.overwrite, option="overwrite:=true")
        return ModelRepository.open(
            name, self._selector.running, policy=policy, on_write=self._on_write
        )

    def _create_job(self) -> CalibrationJob:
        config = self.config
        space = config.space if self.is_configured("space") else None
        options = FitOptions.parse(space, config.components, config.covariance)
        return CalibrationJob(
            self._open_repository(), _parse_request(config), options, has_report=config.report
        )

    def _on_write(self, path: Path) -> None:
        self.interrupt_exit_code = 0
        self.interrupt_message = f"{path} was changed before the interrupt"

    def _on_click(self, point: Point) -> None:
        if math.isfinite(point.x + point.y) and self.config.mode != "background":
            self.log_info(f"Selected the ball at ({point.x:.0f}, {point.y:.0f})")
            self._click = Circle(point.x, point.y, 0)

    def _on_frame(self, header: Header, frame: ImageBuffer) -> None:
        circles = []
        if self._is_capturing and self._session and not self._session.is_complete:
            try:
                self._session.add_frame(frame.to_bgr())
                circles = [self._session.circle] if self._session.circle else []
            except BallDetectorError as error:
                self._capture_error = error
        if self._preview.get_subscription_count():
            self._preview.publish(
                conversions.to_image(header, draw_selection(frame.to_bgr(), circles))
            )

    def _log_progress(self) -> None:
        if self._is_capturing and self._session and self._session.frame_count:
            ball = self._session.circle
            position = (
                f"Ball at ({ball.x:.0f}, {ball.y:.0f}), radius {ball.radius:.0f}. " if ball else ""
            )
            self.log_info(f"{position}{self._session.format_instruction()}")
        elif self._is_capturing and self._images and self._images.idle_time_s > 3:
            self.get_logger().warning(
                self._images.explain_missing_frames(), throttle_duration_sec=5.0
            )


def _get_capture_values(config: CalibrationConfig) -> list[Any]:
    return [getattr(config, name) for name in CAPTURE_PARAMETERS]


def _parse_request(config: CalibrationConfig) -> ModelRequest:
    output = expand_path(config.output).absolute() if config.output else None
    return ModelRequest(config.mode, config.name.strip(), output)


def _parse_circle(value: Any) -> Circle | None:
    text = value if isinstance(value, str) else ",".join(map(str, value))
    return Circle.parse(text) if text else None


def _format_circle_option(circle: str, frame_index: int) -> str:
    return f"-p circle:={circle}"


create_node = CalibrationNode
