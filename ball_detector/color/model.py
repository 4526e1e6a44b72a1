"""A ball's colour model: its Gaussians, the background's, and the rule that decides."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ball_detector import defaults
from ball_detector.arrays import Array
from ball_detector.color.gaussian import Gaussian, Mixture
from ball_detector.color.illumination import LightTolerance, fit_wide_gaussian
from ball_detector.color.spaces import CHROMA, Space, get_space
from ball_detector.errors import ModelError

MAX_BALL_COMPONENTS = 16
MAX_BACKGROUND_COMPONENTS = 48
MAX_NAME_LENGTH = 64
# The background has a uniform component, so that a colour that was absent from the calibration
# counts as background.
UNIFORM_BACKGROUND_WEIGHT = 0.05
# A model with no background gets only a small tolerance, since a wide one would pass too much.
PIXEL_FIT_LIGHT_TOLERANCE = LightTolerance(exposure_stops=0.25, white_balance=0.04)
# Its default threshold extends this fraction of the Mahalanobis distance to the nearest grey.
MAX_GREY_DISTANCE_FRACTION = 2 / 3
MIN_DEFAULT_PROBABILITY = 0.8
WIDE_GAUSSIAN_WEIGHT = 0.15  # it models weak colour
WEAK_COLOR_RANGE_NATS = 8.0  # below the threshold, in which weak colour is computed exactly
VGA_PIXEL_COUNT = 640 * 480
DEFAULT_MIN_RADIUS_PX = 4.0  # at 640x480
MAX_SCORE_OFFSET = 10.0
DISABLED_BODY_LOG_RATIO = -40.0


@dataclass(frozen=True)
class Thresholds:
    """The thresholds for a pixel, and for a region. These are fields of the model file.

    Attributes
    ----------
    probability : float
        With no background model, the fraction of the ball's Gaussian that passes.
    log_ratio : float
        With one, the minimum ln p(colour | ball) / p(colour | background) of a pixel.
    sure_log_ratio : float
        The high hysteresis threshold. A region that reaches it is a seed, whatever its size.
    body_log_ratio : float
        The minimum mean log-likelihood ratio of a ball's interior.
    min_radius : float
        Of the smallest ball, in pixels at 640x480. It scales with the image.
    score_offset : float
        Added to each candidate's log-odds.
    """

    probability: float = 0.99
    log_ratio: float = 2.0
    sure_log_ratio: float = 4.0
    body_log_ratio: float = DISABLED_BODY_LOG_RATIO
    min_radius: float = DEFAULT_MIN_RADIUS_PX
    score_offset: float = 0.0

    def __post_init__(self) -> None:
        if not 0 < self.probability < 1:
            raise ModelError(
                f"probability is {self.probability:g}; give a number between 0 and 1, such as 0.99"
            )
        if not -20 <= self.log_ratio <= self.sure_log_ratio <= self.log_ratio + 10:
            raise ModelError(
                f"log_ratio is {self.log_ratio:g} and sure_log_ratio is {self.sure_log_ratio:g}; "
                "keep log_ratio above -20, and sure_log_ratio from 0 to 10 above it"
            )
        if not DISABLED_BODY_LOG_RATIO <= self.body_log_ratio <= self.log_ratio + 12:
            raise ModelError(
                f"body_log_ratio is {self.body_log_ratio:g}; give a number from "
                f"{DISABLED_BODY_LOG_RATIO:g}, which turns it off, to 12 above log_ratio"
            )
        if not 0 < self.min_radius <= 1000:
            raise ModelError(
                f"min_radius is {self.min_radius:g}; give pixels at 640x480, above 0 and up to 1000"
            )
        if not abs(self.score_offset) <= MAX_SCORE_OFFSET:
            raise ModelError(
                f"score_offset is {self.score_offset:g}; "
                f"give a number from {-MAX_SCORE_OFFSET:g} to {MAX_SCORE_OFFSET:g}"
            )


@dataclass(frozen=True, eq=False)
class ColorModel:
    """The Gaussian colour model of one ball. Its methods take RGB from 0 to 255, shape (..., 3).

    Get one from `load_model`, `calibrate_frames` or `fit_pixels`.

    Attributes
    ----------
    space : Space
        The colour space of the Gaussians. Its `name` is "chroma", "rgb" or "hue".
    ball : Mixture
        p(colour | ball).
    background : Mixture or None
        p(colour | background). Without it, the pixel test is a chi-square test.
    name : str
        The colour's name, which each detected `Ball` carries.
    light : LightTolerance
        The expected change of `exposure_stops` and `white_balance`.
    thresholds : Thresholds
    source : dict
        Where and when it was calibrated.
    """

    space: Space
    ball: Mixture
    background: Mixture | None = None
    name: str = defaults.COLOR_NAME
    light: LightTolerance = field(default_factory=LightTolerance)
    thresholds: Thresholds = field(default_factory=Thresholds)
    source: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (self.name.strip() and self.name.isprintable()) or len(self.name) > MAX_NAME_LENGTH:
            raise ModelError(
                f"name is {self.name[:80]!r}; give one line of 1 to {MAX_NAME_LENGTH} characters"
            )
        for part, mixture, limit in (
            ("ball", self.ball, MAX_BALL_COMPONENTS),
            ("background", self.background, MAX_BACKGROUND_COMPONENTS),
        ):
            if mixture and len(mixture.components) > limit:
                raise ModelError(
                    f"{part} has {len(mixture.components)} Gaussians; use at most {limit}"
                )

    @cached_property
    def tolerant_mixture(self) -> Mixture:
        """The ball's mixture, widened for the tolerated change of light."""
        return self.light.widen(self.ball, self.space)

    @cached_property
    def _wide_gaussian(self) -> Gaussian:
        return fit_wide_gaussian(self.ball, self.space)

    @cached_property
    def _tolerant_background(self) -> Mixture | None:
        return self.background and self.light.widen(self.background, self.space)

    @property
    def has_weak_color(self) -> bool:
        """Whether the search adds a wide Gaussian, which needs a background and a tolerance."""
        return bool(self.background) and self.light != LightTolerance()

    @property
    def captures(self) -> int:
        """The number of captures that the model was fitted to."""
        count = str(self.source.get("captures", 1))
        return max(1, int(count)) if count.isdecimal() and len(count) < 6 else 1

    def sample_colors(self, count: int) -> Array:
        """Return about `count` RGB colours (N, 3) drawn from the ball's Gaussians."""
        return np.clip(self.space.to_rgb(self.ball.sample(count)), 0, 255)

    def to_coordinates(self, rgb: ArrayLike) -> Array:
        """Return colours as points (..., D) of the model's space."""
        colors = np.asarray(rgb)
        if colors.shape[-1:] != (3,):
            raise ModelError(f"colours have shape {colors.shape}; give shape (N, 3)")
        points = self.space.from_rgb(colors.reshape(-1, 3))
        return points.reshape(*colors.shape[:-1], len(self.space.axes))

    def compute_log_likelihood(self, rgb: ArrayLike) -> Array:
        """Return ln p(colour | ball) under the fitted Gaussians, without the light tolerance."""
        return _replace_nan(self.ball.log_density(self.to_coordinates(rgb)))

    def likelihood_image(self, bgr: Array) -> Array:
        """Evaluate p(colour | ball) at each pixel, without the light tolerance.

        Parameters
        ----------
        bgr : ndarray of uint8, shape (H, W, 3)

        Returns
        -------
        ndarray of float64, shape (H, W)
            The density in the model's colour space.
        """
        return np.array([np.exp(self.compute_log_likelihood(row[:, ::-1])) for row in bgr])

    def compute_log_ratio(self, rgb: ArrayLike, exact_above: float = -math.inf) -> Array:
        """Return ln p(colour | ball) / p(colour | background), with the light tolerance.

        A result below `exact_above` may be too high, though still below it.
        """
        points = self.to_coordinates(rgb)
        rows = points.reshape(-1, points.shape[-1])
        ball = _replace_nan(self.tolerant_mixture.log_density(rows))
        return (ball - self._compute_background_log_density(rows, ball - exact_above)).reshape(
            points.shape[:-1]
        )

    def _compute_background_log_density(self, rows: Array, exact_below: Array) -> Array:
        """Return ln p(colour | background), which may be too low if it is above `exact_below`."""
        log_density = np.full(len(rows), math.log(UNIFORM_BACKGROUND_WEIGHT / self.space.volume))
        if self._tolerant_background:
            indices = np.flatnonzero(log_density < exact_below)
            fitted = math.log1p(-UNIFORM_BACKGROUND_WEIGHT) + self._tolerant_background.log_density(
                rows[indices]
            )
            log_density[indices] = np.logaddexp(fitted, log_density[indices])
        return log_density

    def compute_search_margins(self, rgb: Array) -> Array:
        """Return `compute_margin` of colours (N, 3), and the same including weak colour."""
        if not self.has_weak_color:
            margin = self.compute_margin(rgb)
            return np.array([margin, np.where(margin >= 0, margin, -np.inf)])
        rows, threshold = self.to_coordinates(rgb), self.thresholds.log_ratio
        ball = _replace_nan(self.tolerant_mixture.log_density(rows))
        wide = math.log(WIDE_GAUSSIAN_WEIGHT) + _replace_nan(self._wide_gaussian.log_density(rows))
        wide = np.logaddexp(ball, wide)
        return (
            np.array([ball, wide])
            - self._compute_background_log_density(rows, wide - threshold + WEAK_COLOR_RANGE_NATS)
            - threshold
        )

    def compute_margin(self, rgb: ArrayLike) -> Array:
        """Return how far colours exceed the threshold, in nats. A colour passes at 0 or more."""
        if self.background:
            threshold = self.thresholds.log_ratio
            return self.compute_log_ratio(rgb, exact_above=threshold) - threshold
        distances = self.tolerant_mixture.compute_squared_distance(self.to_coordinates(rgb))
        return _replace_nan((self.distance_limit - distances) / 2)

    @property
    def distance_limit(self) -> float:
        """The squared Mahalanobis distance up to which a colour passes, with no background."""
        from scipy.special import chdtri

        return float(chdtri(len(self.space.axes), 1 - self.thresholds.probability))


def _replace_nan(log_values: Array) -> Array:
    """Give zero density to a colour with no coordinates, such as grey in the hue space."""
    return np.where(np.isnan(log_values), -np.inf, log_values)


def fit_pixels(
    rgb: ArrayLike,
    space: str = "rgb",
    components: int = 1,
    *,
    diagonal: bool = False,
    name: str = defaults.COLOR_NAME,
    probability: float | None = None,
) -> ColorModel:
    """Fit a maximum-likelihood model, with no background, to a ball's pixels.

    Parameters
    ----------
    rgb : array_like, shape (N, 3)
        From 0 to 255, red first.
    space : {"rgb", "chroma", "hue"}
    components : int
        The maximum number of Gaussians.
    diagonal : bool
        Whether to treat the colour axes as independent.
    name : str
        The colour's name.
    probability : float, optional
        The fraction of the Gaussian that passes the pixel test. The default is 0.99, or less if
        that would include grey.

    Returns
    -------
    ColorModel
    """
    color_space = get_space(space)
    light = PIXEL_FIT_LIGHT_TOLERANCE if color_space is CHROMA else LightTolerance()
    model = ColorModel(
        color_space, fit_mixture(rgb, color_space, components, diagonal), None, name, light
    )
    probability = _choose_default_probability(model) if probability is None else probability
    return replace(model, thresholds=Thresholds(probability))


def _choose_default_probability(model: ColorModel) -> float:
    """Return a probability whose ellipsoid excludes unsaturated colours, as of most backgrounds."""
    from scipy.special import chdtr

    greys = np.repeat(np.arange(256.0)[:, None], 3, axis=1)
    distances = model.tolerant_mixture.compute_squared_distance(model.to_coordinates(greys))
    min_squared_distance = np.nan_to_num(distances, nan=np.inf).min()  # grey has no hue
    probability = chdtr(len(model.space.axes), MAX_GREY_DISTANCE_FRACTION**2 * min_squared_distance)
    return round(float(np.clip(probability, MIN_DEFAULT_PROBABILITY, Thresholds.probability)), 2)


def fit_mixture(rgb: ArrayLike, space: Space, components: int, diagonal: bool = False) -> Mixture:
    """Return the maximum-likelihood mixture of colours (N, 3) in a space."""
    colors = np.asarray(rgb, float)
    if colors.ndim != 2 or colors.shape[1] != 3 or not ((colors >= 0) & (colors <= 255)).all():
        raise ModelError(f"pixels have shape {colors.shape}; give (N, 3) values from 0 to 255")
    points = space.from_rgb(colors)
    points = points[~np.isnan(points).any(1)]
    if not len(points):
        raise ModelError(
            f"none of the {len(colors)} pixels has a {space.name}; use another space for greys"
        )
    return Mixture.fit(
        points,
        components,
        diagonal=diagonal,
        variance_floor=space.variance_floor,
        period=space.period,
    )
