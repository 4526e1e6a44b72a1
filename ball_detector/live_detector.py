"""A detector whose parameters and model files can change while it runs. This needs no ROS."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ball_detector.color.lut import build_lookup_table
from ball_detector.detection.detector import Detector, Settings
from ball_detector.detection.ignore_mask import IgnoreMask
from ball_detector.detector_config import DetectorConfig
from ball_detector.errors import BallDetectorError
from ball_detector.io.topics import is_rectified
from ball_detector.localization.camera_registry import CameraRegistry
from ball_detector.models.active_models import ActiveModels, parse_model_parameter
from ball_detector.models.repository import ModelRepository
from ball_detector.models.status import DetectorStatus
from ball_detector.pipeline import Pipeline, PipelineConfig


class LiveDetector:
    """Keeps a pipeline consistent with a `DetectorConfig` and the model files.

    The detector node and the web page's simulated back end each have one.

    Parameters
    ----------
    base_config
        Has the pipeline's camera and pose, if they are fixed.
    """

    def __init__(
        self,
        repository: ModelRepository,
        config: DetectorConfig,
        image_topic: str,
        cameras: CameraRegistry | None = None,
        base_config: PipelineConfig | None = None,
    ) -> None:
        self.config = config
        self.active = ActiveModels(repository, parse_model_parameter(config.model))
        self.reload_error: str | None = None  # why the newest version of the files is not in use
        self._image_topic = image_topic
        self._base_config = base_config or PipelineConfig()
        ignore = IgnoreMask(config.ignore)
        detector = Detector(list(self.active.models.values()), _create_settings(config, ignore))
        self.pipeline = Pipeline(detector, self._create_pipeline_config(config), cameras)
        paths, models = self.active.paths, self.active.models
        self._startup_fields = {
            "startup_model": [str(path) for path in paths],
            "startup_colors": {models[path].name: str(path) for path in models if path in paths},
            "startup_ignore": ignore.parts,
            "startup_enabled": config.enabled,
        }

    def reconfigure(self, config: DetectorConfig, set_names: Collection[str]) -> None:
        """Apply new parameters, and read the files of those in `set_names` again.

        If this raises BallDetectorError, nothing has changed.
        """
        pipeline_config = self._create_pipeline_config(config)
        ignore = self.pipeline.detector.settings.ignore
        if "ignore" in set_names:
            ignore = IgnoreMask(config.ignore)
        active = self.active
        if "model" in set_names:
            active = ActiveModels(active.repository, parse_model_parameter(config.model))
        self._commit(active, _create_settings(config, ignore), pipeline_config)
        self.config = config

    def reload_models(self) -> None:
        """Use the current version of the model files, or set `reload_error` and keep the old."""
        try:
            self._commit(self._read_models(), self.pipeline.detector.settings, self.pipeline.config)
        except BallDetectorError as error:
            self.reload_error = f"kept the old models: {error}"

    def fill_table_cache(self) -> None:
        """Build the lookup table that `reload_models` will need. Any thread may call this."""
        build_lookup_table(list(self._read_models().models.values()))

    def create_status(self) -> DetectorStatus:
        """Return the current models and settings."""
        return self.active.create_status(
            self._image_topic,
            reload_error=self.reload_error,
            encoding=self.config.encoding,
            ignore=self.pipeline.detector.settings.ignore.parts,
            enabled=self.config.enabled,
            min_radius=self.config.min_radius,
            min_score=self.config.min_score,
            **self._startup_fields,
        )

    def _read_models(self) -> ActiveModels:
        return ActiveModels(self.active.repository, self.active.paths, is_reload=True)

    def _commit(self, active: ActiveModels, settings: Settings, config: PipelineConfig) -> None:
        detector, models = self.pipeline.detector, tuple(active.models.values())
        if models != detector.models:
            detector = Detector(models)
        self.pipeline.reconfigure(detector.with_settings(settings), config)
        if active is not self.active:
            self.active = active
            self.reload_error = None

    def _create_pipeline_config(self, config: DetectorConfig) -> PipelineConfig:
        has_rectified_name = config.lens == "auto" and is_rectified(self._image_topic)
        return replace(
            self._base_config,
            diameter=config.ball_diameter,
            target=config.target,
            track_timeout=config.track_timeout,
            is_rectified=config.lens == "rectified" or has_rectified_name,
        )


def _create_settings(config: DetectorConfig, ignore: IgnoreMask) -> Settings:
    return Settings(config.min_radius, config.min_score, config.max_regions, ignore=ignore)
