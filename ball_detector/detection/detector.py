"""The detector's public interface, and the set-up of its compiled search."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ball_detector import defaults
from ball_detector.arrays import Array
from ball_detector.color.lut import (
    CLASS_SHIFT,
    build_lookup_table,
    classify_cells,
    get_grades,
    quantize_llr,
)
from ball_detector.color.model import VGA_PIXEL_COUNT, ColorModel
from ball_detector.detection.classifier import Classifier, load_default_classifier, to_log_odds
from ball_detector.detection.ignore_mask import IgnoredArea, IgnoreMask
from ball_detector.detection.kernels import tuning
from ball_detector.detection.kernels.features import Candidate
from ball_detector.detection.kernels.sampling import ColorClass, LookupTable, create_sampler
from ball_detector.detection.kernels.search import (
    Search,
    SearchConfig,
    detect_balls,
    get_hard_rejection,
)
from ball_detector.detection.types import Result
from ball_detector.errors import InputError, ModelError
from ball_detector.io.image import ImageBuffer

MIN_RADIUS_LIMIT_PX = 2.0
SETTING_RANGES = {
    "min_radius": (0.0, 1000.0),
    "min_score": (0.01, 1.0),
    "max_regions": (1, 10_000),
    "scan_step": (0, 1000),
}


@dataclass(frozen=True)
class Settings:
    """The detector's parameters, other than colour.

    Attributes
    ----------
    min_radius : float
        The radius of the smallest ball, in pixels. 0 scales the model's value to the frame.
    min_score : float
        The minimum `Ball.score`, from 0.01 to 1.
    max_regions : int
        The candidate budget: how many regions may be rejected in a frame before it is cut short.
    scan_step : int
        The spacing of the sampling grid, in pixels. 0 derives it from `min_radius`.
    ignore : str or list
        Regions with no ball: "left,top,right,bottom" boxes in normalized coordinates, or the paths
        of images whose black pixels are ignored.
    """

    min_radius: float = 0.0
    min_score: float = defaults.MIN_SCORE
    max_regions: int = defaults.MAX_REGIONS
    scan_step: int = 0
    ignore: IgnoreMask = field(default_factory=IgnoreMask)

    def __post_init__(self) -> None:
        if not isinstance(self.ignore, IgnoreMask):
            object.__setattr__(self, "ignore", IgnoreMask(self.ignore))
        for name, (low, high) in SETTING_RANGES.items():
            if not low <= getattr(self, name) <= high:
                raise InputError(f"{name} is {getattr(self, name)}; give from {low} to {high}")


class Detector:
    """Detects balls of one or more colours. It keeps no state between frames.

    Parameters
    ----------
    models : ColorModel or list of ColorModel
        Up to eight, with different names.
    settings : Settings, optional

    Examples
    --------
    >>> result = Detector(load_model("ball.yaml")).detect(cv2.imread("frame.png"))
    >>> [(ball.x, ball.y, ball.radius) for ball in result.balls]
    """

    def __init__(
        self, models: ColorModel | Sequence[ColorModel], settings: Settings | None = None
    ) -> None:
        self.models = tuple(models) if isinstance(models, (list, tuple)) else (models,)
        for model in self.models:
            if not isinstance(model, ColorModel):
                raise ModelError(f"{model!r} is not a model; give what load_model(path) returns")
        self._table_detector = TableDetector(build_color_table(self.models), settings or Settings())

    def __reduce__(self) -> tuple:
        return Detector, (self.models, self.settings)

    @property
    def settings(self) -> Settings:
        """The settings in use."""
        return self._table_detector.settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self._table_detector = TableDetector(self._table_detector.table, settings)

    def with_settings(self, settings: Settings) -> Detector:
        """Return a detector with other settings, which shares this one's lookup table."""
        detector = Detector.__new__(Detector)
        detector.models = self.models
        detector._table_detector = TableDetector(self._table_detector.table, settings)
        return detector

    def detect(self, frame: Array | ImageBuffer) -> Result:
        """Detect the balls in a frame.

        Parameters
        ----------
        frame : ndarray of uint8, shape (H, W, 3)
            In BGR order, with any strides, up to 8K.

        Returns
        -------
        Result
            The `balls`, their `mask`, and the `rejected` regions.

        Raises
        ------
        FrameError
            If `frame` has another type, shape or size.
        """
        return self._table_detector.detect(ImageBuffer.wrap(frame))

    def segment(self, frame: Array | ImageBuffer) -> Array:
        """Apply the colour test alone to a BGR frame.

        Returns
        -------
        ndarray of uint8, shape (H, W)
            255 on each pixel that passes any model's threshold, and otherwise 0.
        """
        return (get_grades(self._read_entries(frame)) > 0) * np.uint8(255)

    def likelihood(self, frame: Array | ImageBuffer) -> Array:
        """Grade each pixel of a BGR frame by its colour.

        Returns
        -------
        ndarray of uint8, shape (H, W)
            0 below the models' thresholds, 8 at the threshold, and up to 248 at 12 nats above it.
        """
        return get_grades(self._read_entries(frame)) * np.uint8(8)

    def classify(self, frame: Array | ImageBuffer) -> Array:
        """Assign each pixel of a BGR frame to a model.

        Returns
        -------
        ndarray of uint8, shape (H, W)
            1 + the index in `models` of the likeliest model that the pixel passes, or 0.
        """
        entries = self._read_entries(frame)
        return ((entries >> CLASS_SHIFT).astype(np.uint8) + 1) * (get_grades(entries) > 0)

    def _read_entries(self, frame: Array | ImageBuffer) -> Array:
        table = LookupTable(self._table_detector.table.entries)
        sampler = create_sampler(ImageBuffer.wrap(frame), table)
        return self.settings.ignore.apply(sampler.read_all_entries())


class ColorTable(NamedTuple):
    """The uint16 entries of a lookup table, and the colour class of each index in them."""

    entries: Array
    classes: tuple[ColorClass, ...]


def build_color_table(models: Sequence[ColorModel]) -> ColorTable:
    """Return the table that classifies colours among one or more models."""
    entries = build_lookup_table(models)
    return ColorTable(entries, tuple(map(_create_color_class, range(len(models)), models)))


def _create_color_class(index: int, model: ColorModel) -> ColorClass:
    cells, thresholds = classify_cells(model), model.thresholds
    high_threshold, min_body_llr = float(quantize_llr(0)), 0.0
    if model.background:
        high_threshold = float(quantize_llr(thresholds.sure_log_ratio - thresholds.log_ratio))
        min_body_llr = float(quantize_llr(thresholds.body_log_ratio - thresholds.log_ratio))
    return ColorClass(
        index,
        model.name,
        cells.mean_rgb,
        cells.hue_range,
        cells.median_llr,
        high_threshold,
        min_body_llr,
        thresholds.min_radius,
        thresholds.score_offset,
    )


class TableDetector:
    """Runs the search with any table and classifier. Calibration has a table before a model."""

    def __init__(
        self, table: ColorTable, settings: Settings, classifier: Classifier | None = None
    ) -> None:
        self.table = table
        self.settings = settings
        self._classifier = classifier or load_default_classifier()
        self._cached_config: tuple[int, int, SearchConfig | None] = (0, 0, None)

    def detect(self, image: ImageBuffer) -> Result:
        """Return the balls of each of the table's classes."""
        return detect_balls(self.get_config(image), image)

    def find_candidates(self, image: ImageBuffer) -> list[Candidate]:
        """Return every candidate that was accepted or rejected by its score alone."""
        search = Search(self.get_config(image), image)
        candidates = search.run() + [
            region for region in search.rejected if isinstance(region, Candidate)
        ]
        return [candidate for candidate in candidates if not get_hard_rejection(candidate)]

    def get_config(self, image: ImageBuffer) -> SearchConfig:
        """Return the search's parameters for frames of the size of `image`."""
        width, height, config = self._cached_config
        if config is None or width != image.width or height != image.height:
            config = self._create_config(image.width, image.height)
            self._cached_config = image.width, image.height, config
        return config

    def _create_config(self, width: int, height: int) -> SearchConfig:
        settings = self.settings
        min_radii = tuple(
            max(
                MIN_RADIUS_LIMIT_PX,
                settings.min_radius or scale_from_vga(color_class.vga_min_radius, width * height),
            )
            for color_class in self.table.classes
        )
        return SearchConfig(
            self.table,
            min_radii,
            settings.scan_step or int(tuning.GRID_STEP_RADII * min(min_radii)),
            self._classifier,
            to_log_odds(settings.min_score),
            settings.max_regions,
            IgnoredArea(settings.ignore.get_mask(width, height)) if settings.ignore else None,
        )


def scale_from_vga(vga_length: float, pixel_count: int) -> float:
    """Scale a length in a 640x480 image to an image with `pixel_count` pixels."""
    return vga_length * math.sqrt(pixel_count / VGA_PIXEL_COUNT)


def format_budget_warning(frame_count: int, max_regions_option: str, min_radius_option: str) -> str:
    """Return the warning for frames that were cut short, with the names of the two options."""
    return (
        f"the candidate budget was exhausted in {frame_count} frame(s), so a ball among clutter "
        f"of its colour may be missed; raise {max_regions_option} or {min_radius_option}"
    )
