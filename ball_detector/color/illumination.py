"""How a change of exposure or white balance moves colours, and a model that allows for it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from ball_detector.arrays import Array
from ball_detector.color.gaussian import SEED, Gaussian, Mixture
from ball_detector.color.spaces import CHROMA, Space
from ball_detector.errors import ModelError

GAMMA = 2.2
TINT_FRACTION = 1 / 3  # the green gain's standard deviation, over that of the red and blue gains

# The exposures modelled, in standard deviations, with a normal distribution's weights.
_EXPOSURES = ((0.0, 0.4), (-1.0, 0.24), (1.0, 0.24), (-2.0, 0.06), (2.0, 0.06))
_SENSOR_NOISE_STDDEV = 1.5  # grey levels
# The wide Gaussian's standard deviations: two as fractions of the colour's distance from grey, and
# one in the chroma space's units of brightness.
WIDE_SATURATION_STDDEV = 0.38
WIDE_HUE_STDDEV = 0.14
WIDE_BRIGHTNESS_STDDEV = 12.0


def relight(
    rgb: Array, stops: Array | float, warmth: Array | float = 0.0, tint: Array | float = 0.0
) -> Array:
    """Return colours (N, 3) under another light, clipped as a camera would clip them.

    `stops` doubles all light per unit. `warmth` raises red and lowers blue, and `tint` raises
    green, each as the natural logarithm of a gain in linear light.
    """
    log_exposure = np.log(2) * np.asarray(stops)
    log_gains = np.stack(
        np.broadcast_arrays(log_exposure + warmth, log_exposure + tint, log_exposure - warmth), -1
    )
    return np.clip(rgb * np.exp(log_gains / GAMMA), 0, 255)


@cache
def _get_standard_normals() -> Array:
    """Return fixed draws (N, 9) with a mean of exactly 0 and a covariance of exactly I."""
    half = np.random.default_rng(SEED).standard_normal((100, 9))
    draws = np.vstack([half, -half])
    return draws @ np.linalg.inv(np.linalg.cholesky(draws.T @ draws / len(draws))).T


def fit_wide_gaussian(ball: Mixture, space: Space) -> Gaussian:
    """Return one Gaussian that covers the colour changes of real cameras.

    Real cameras change saturation and hue further than a change of gains does.
    """
    model_draws, _, camera_draws = np.split(_get_standard_normals(), 3, axis=1)
    merged = ball.merge_components()
    points = merged.mean + model_draws[:, : len(merged.mean)] @ merged.cholesky.T
    chroma = CHROMA.from_rgb(np.clip(space.to_rgb(points), 0, 255))
    red, green = chroma[:, :2].mean(0) - 100 / 3
    saturation_axis = np.array([red, green, -red - green])
    hue_axis = np.cross(saturation_axis, np.ones(3)) / np.sqrt(3)
    chroma[:, :2] += np.outer(camera_draws[:, 0], WIDE_SATURATION_STDDEV * saturation_axis[:2])
    chroma[:, :2] += np.outer(camera_draws[:, 1], WIDE_HUE_STDDEV * hue_axis[:2])
    chroma[:, 2] += WIDE_BRIGHTNESS_STDDEV * camera_draws[:, 2]
    transformed = (
        chroma if space is CHROMA else space.from_rgb(np.clip(CHROMA.to_rgb(chroma), 0, 255))
    )
    transformed = np.where(np.isnan(transformed), points, transformed)
    return Gaussian.fit(transformed, variance_floor=merged.variance_floor, period=space.period)


@dataclass(frozen=True)
class LightTolerance:
    """Standard deviations of the change of light expected after calibration."""

    exposure_stops: float = 0.0
    white_balance: float = 0.0  # of the red and blue gains; 0.1 is 10%

    def __post_init__(self) -> None:
        for name, limit in (("exposure_stops", 2.0), ("white_balance", 0.5)):
            if not 0 <= getattr(self, name) <= limit:
                raise ModelError(
                    f"{name} is {getattr(self, name)}; give a number from 0 to {limit}"
                )

    def widen(self, mixture: Mixture, space: Space) -> Mixture:
        """Return the mixture as it would look over the tolerated range of light."""
        if self == LightTolerance():
            return mixture
        return Mixture.blend(
            [
                (
                    weight,
                    Mixture(mixture.weights, self._relight_components(mixture, space, exposure)),
                )
                for exposure, weight in _EXPOSURES
            ]
        )

    def _relight_components(
        self, mixture: Mixture, space: Space, exposure: float
    ) -> tuple[Gaussian, ...]:
        """Refit each Gaussian to relit samples, since clipping has no closed form."""
        model_draws, noise_draws, light_draws = np.split(_get_standard_normals(), 3, axis=1)
        # Random jitter fills the gaps between the exposures that are modelled.
        stops = self.exposure_stops * (exposure + light_draws[:, 0] / 2)
        warmth, tint = (
            self.white_balance * light_draws[:, 1],
            self.white_balance * light_draws[:, 2] * TINT_FRACTION,
        )
        relit = []
        for gaussian in mixture.components:
            points = gaussian.mean + model_draws[:, : len(gaussian.mean)] @ gaussian.cholesky.T
            rgb = relight(
                space.to_rgb(points) + _SENSOR_NOISE_STDDEV * noise_draws, stops, warmth, tint
            )
            transformed = space.from_rgb(rgb)
            transformed = np.where(np.isnan(transformed), points, transformed)
            relit.append(
                Gaussian.fit(
                    transformed, variance_floor=gaussian.variance_floor, period=space.period
                )
            )
        return tuple(relit)
