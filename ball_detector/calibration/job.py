"""Run one calibration, from the capture to the saved file. Every front end uses this."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ball_detector.arrays import Array
from ball_detector.calibration.background import BackgroundCollector
from ball_detector.calibration.ball_selector import BallSelector
from ball_detector.calibration.calibrate import Calibration, calibrate, calibrate_on_pixels
from ball_detector.calibration.candidates import CircleOption, write_candidates
from ball_detector.calibration.capture import CaptureLimits, CaptureSession
from ball_detector.calibration.fitting import FitOptions
from ball_detector.calibration.reference_color import ReferenceColor
from ball_detector.calibration.summary import find_color_warnings, format_model
from ball_detector.calibration.training_set import TrainingSet
from ball_detector.color.model import ColorModel
from ball_detector.detection.detector import Settings
from ball_detector.detection.ignore_mask import IgnoreMask
from ball_detector.errors import CalibrationError, InputError, ModelError
from ball_detector.geometry import Circle
from ball_detector.io.files import encode_file_name
from ball_detector.models.installed import is_default_model
from ball_detector.models.output_path import ModelRequest
from ball_detector.models.report_file import get_report_path, is_unmodified_report
from ball_detector.models.repository import ModelChange, ModelRepository
from ball_detector.models.serialization import load_model, read_model_text


@dataclass(frozen=True)
class SavedCalibration:
    """A calibration whose model has been written."""

    calibration: Calibration
    change: ModelChange
    warnings: list[str]

    def format_summary(self) -> str:
        """Return μ, Σ, the validation figures and the warnings."""
        lines = [*format_model(self.calibration.model), *self.calibration.format_validation()]
        return "\n".join(lines + self.warnings)


class CalibrationJob:
    """One request to fit a model. The constructor rejects whatever the save would reject."""

    def __init__(
        self,
        repository: ModelRepository,
        request: ModelRequest,
        options: FitOptions | None = None,
        *,
        has_report: bool = True,
    ) -> None:
        self.repository = repository
        self.request = request
        self.target, inventory = repository.resolve(request)
        self._options = options or FitOptions()
        self._base = load_model(self.target.base_path) if self.target.base_path else None
        self._options.validate_extension(self._base, is_background=request.mode == "background")
        if has_report:
            repository.policy.validate(get_report_path(self.target.path), is_unmodified_report)
        # A separate output may be a trial of a saved colour, unless it has a name of its own.
        self._has_external_output = bool(
            request.output and self.target.path.parent != repository.directory
        )
        paths = [*{**inventory.saved, **inventory.active}.values()]
        if self._has_external_output:
            paths = [self.target.path, *(paths if request.name and request.mode == "new" else [])]
        self._models: list[ColorModel] = []
        for path in paths:
            with contextlib.suppress(ModelError):
                self._models += [] if is_default_model(path) else [load_model(path)]
        in_use = inventory.active or inventory.saved
        self._other_models = [
            m for m in self._models if m.name in in_use.keys() - {self.target.name}
        ]

    def start_capture(
        self,
        limits: CaptureLimits,
        ignore: IgnoreMask | None = None,
        selection: Circle | None = None,
        selection_color: ReferenceColor | None = None,
    ) -> CaptureSession:
        """Return a session for the ball at `selection`, or in `background` mode a false positive.

        Without `ignore`, that of the running detector applies.
        """
        detector = self.repository.detector
        settings = Settings(ignore=ignore or IgnoreMask(detector.ignore if detector else ()))
        if self.request.mode != "background":
            models = [*self._other_models, *(m for m in self._models if m.name == self.target.name)]
            selector = BallSelector(
                settings.ignore,
                selection,
                selection_color,
                models,
                self.target.name,
                allows_saved_colors=self._has_external_output,
            )
            return CaptureSession(selector, settings, limits)
        assert self._base
        if detector:
            settings = replace(
                settings, min_radius=detector.min_radius, min_score=detector.min_score
            )
        return CaptureSession(
            BackgroundCollector(self._base, settings, selection), settings, limits
        )

    @contextlib.contextmanager
    def attach_candidates(self, session: CaptureSession, option: CircleOption) -> Iterator[None]:
        """Write the candidates image if the block raises CalibrationError, and list them in it."""
        try:
            yield
        except CalibrationError as error:
            raise CalibrationError(
                f"{error}\n{self._write_candidates(session, option)}".strip()
            ) from None

    def describe_ambiguity(self, session: CaptureSession, option: CircleOption) -> list[str]:
        """Return a warning with the candidates, if another ball could have been meant."""
        if not (isinstance(session.collector, BallSelector) and session.collector.is_ambiguous):
            return []
        return [
            f"That may not be the ball that you meant. {self._write_candidates(session, option)}"
        ]

    def fit_frames(self, training_set: TrainingSet, origin: str) -> SavedCalibration:
        """Fit, validate and save a model. `origin` names the topic or file of the frames."""
        return self._fit_and_save(
            lambda options, base: calibrate(training_set, options, origin, base, self._other_models)
        )

    def fit_pixels(self, rgb: Array, origin: str) -> SavedCalibration:
        """Fit and save a model of a ball's pixels (N, 3) alone."""
        return self._fit_and_save(lambda options, _: calibrate_on_pixels(rgb, options, origin))

    def write_report(self, saved: SavedCalibration) -> str:
        """Write the report, which takes a few seconds, and return a line with its path."""
        from ball_detector.calibration.report import write_report  # Matplotlib is slow to import

        try:
            path = write_report(saved.calibration, saved.change.path, self.repository.policy)
        except InputError as error:
            raise InputError(f"the model is saved, but its report is not: {error}") from error
        return f"Report: {path}"

    def _write_candidates(self, session: CaptureSession, option: CircleOption) -> str:
        if not isinstance(session.collector, BallSelector):
            return ""
        # A refusal must not create the detector's directory, so the image goes beside the root.
        name = f"{self.repository.file_stem}.{encode_file_name(self.target.name)}"
        output = self.request.output
        stem = output.with_suffix("") if output else self.repository.root.with_name(name)
        return write_candidates(session.collector, stem, self.repository.policy, option)

    def _fit_and_save(
        self, fit: Callable[[FitOptions, ColorModel | None], Calibration]
    ) -> SavedCalibration:
        """If another calibration changes the base model during the fit, the fit is repeated."""
        while True:
            name, base_path = self.target.name, self.target.base_path
            base_text = base_path and read_model_text(base_path)
            base = load_model(base_path) if base_path else None
            calibration = fit(replace(self._options, name=name), base)
            with self.repository.lock(self.request, self.target.path) as self.target:
                current_text = self.target.base_path and read_model_text(self.target.base_path)
                if (self.target.name, current_text) == (name, base_text):
                    change = self.repository.save(self.request, self.target, calibration.model)
                    old_models = [
                        m for m in self._models if not self._has_external_output or m.name == name
                    ]
                    warnings = find_color_warnings(calibration.model, old_models)
                    return SavedCalibration(calibration, change, warnings)
