"""Fit a model to captured pixels, choosing its size and thresholds by cross-validation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ball_detector import defaults
from ball_detector.arrays import Array
from ball_detector.calibration.samples import Samples
from ball_detector.color.gaussian import Mixture, subsample
from ball_detector.color.illumination import LightTolerance, relight
from ball_detector.color.model import (
    MAX_BALL_COMPONENTS,
    ColorModel,
    Thresholds,
    fit_mixture,
    fit_pixels,
)
from ball_detector.color.spaces import SPACES, Space, get_space
from ball_detector.errors import InputError

DEFAULT_LIGHT = LightTolerance(exposure_stops=0.5, white_balance=0.1)
FOLD_COUNT = 4
# Cross-validation tries up to this many Gaussians for the ball.
MAX_AUTO_COMPONENTS = 3
FAR_COMPONENTS = 8
NEAR_COMPONENTS = 4
NEAR_FRACTION = 0.05
CLUTTER_PERCENTILE = 15  # background likelier than this percentile of the ball is excluded
MIN_LOG_RATIO = 1.0
# The high threshold of the hysteresis is at most this far below the ball's median ratio.
MAX_HIGH_THRESHOLD_DEFICIT_NATS = 4.0
# It need not be more than this far above all of the background.
HIGH_THRESHOLD_MARGIN_NATS = 4.0

Fold = tuple[Samples, Samples]  # train, test


@dataclass(frozen=True)
class FitOptions:
    """What a user may choose about a fit."""

    name: str = defaults.COLOR_NAME
    space: Space | None = None  # None means the default, or that of the model that is extended
    components: int | None = None  # None chooses by cross-validation
    diagonal: bool = False
    probability: float | None = None  # if it is given, no background is fitted

    def __post_init__(self) -> None:
        if self.components is not None and not 1 <= self.components <= MAX_BALL_COMPONENTS:
            raise InputError(
                f"components is {self.components}; give from 1 to {MAX_BALL_COMPONENTS}"
            )
        if self.probability is not None:
            Thresholds(self.probability)

    @classmethod
    def parse(
        cls, space: str | None, components: int, covariance: str, probability: float | None = None
    ) -> FitOptions:
        """Return the options for command-line or parameter values; `components` may be 0."""
        color_space = get_space(space) if space else None
        return cls(
            defaults.COLOR_NAME,
            color_space,
            components or None,
            covariance == "diagonal",
            probability,
        )

    @property
    def color_space(self) -> Space:
        """The space in which to fit."""
        return self.space or SPACES[defaults.SPACE]

    def validate_extension(self, base: ColorModel | None, *, is_background: bool) -> None:
        """Raise InputError for an option that extending `base` would ignore."""
        if base and self.probability is not None:
            raise InputError(
                "`probability` is for a model with no background, and adding to a model fits one; "
                "omit it, or fit a new model"
            )
        if base and self.space not in (None, base.space):
            raise InputError(
                f"space is {self.color_space.name}, but {base.name!r} was fitted in "
                f"{base.space.name}, which cannot change; omit `space`, or fit a new model"
            )
        if is_background and (self.components or self.diagonal):
            raise InputError(
                "`components` and `covariance` apply to the ball's Gaussians, which `background` "
                "does not change; omit them"
            )


def fit_ball_only(rgb: Array, options: FitOptions) -> ColorModel:
    """Return the model of a ball's pixels (N, 3) alone, which is one Gaussian by default."""
    return fit_pixels(
        rgb,
        options.color_space.name,
        options.components or 1,
        diagonal=options.diagonal,
        name=options.name,
        probability=options.probability,
    )


def fit_model(frames: Sequence[Samples], options: FitOptions) -> ColorModel:
    """Return the model of these frames' ball and background pixels."""
    if options.probability is not None:
        return _fit_gaussians(Samples.concatenate(frames), options)
    folds = _create_folds(frames)
    options = replace(
        options, components=options.components or _select_component_count(folds, options)
    )
    stops, warmth = 2 * DEFAULT_LIGHT.exposure_stops, 2 * DEFAULT_LIGHT.white_balance
    lights = [(0, 0), (stops, 0), (-stops, 0), (0, warmth), (0, -warmth)]
    ball_ratios, background_ratios = [], []
    for train, test in folds:
        model = _fit_gaussians(train, options)
        ball, background_pixels = subsample(test.ball, 1500), subsample(test.background, 20_000)
        ball_ratios.append(model.compute_log_ratio([relight(ball, *light) for light in lights]))
        background_ratios.append(
            model.compute_log_ratio(background_pixels, exact_above=MIN_LOG_RATIO)
        )
    thresholds = _select_pixel_thresholds(np.hstack(ball_ratios), np.hstack(background_ratios))
    return replace(_fit_gaussians(Samples.concatenate(frames), options), thresholds=thresholds)


def refit_model(frames: Sequence[Samples], template: ColorModel, options: FitOptions) -> ColorModel:
    """Return the model of other frames, with the size and thresholds of `template`."""
    options = replace(options, components=len(template.ball.components))
    return replace(
        _fit_gaussians(Samples.concatenate(frames), options), thresholds=template.thresholds
    )


def _select_pixel_thresholds(ball: Array, background: Array) -> Thresholds:
    """Choose from held-out log-ratios: the ball's (lights, N), unchanged first, and the rest."""
    ball, background = np.maximum(ball, -20), np.maximum(np.append(background, -20), -20)
    # The low threshold excludes most of the background, unless that would exclude the ball.
    low_threshold = max(
        MIN_LOG_RATIO, min(np.percentile(background, 90), np.percentile(ball[0], 5))
    )
    # The high threshold is what most of the ball still reaches under other illumination.
    above_background = (
        max(low_threshold, np.percentile(background, 99.99)) + HIGH_THRESHOLD_MARGIN_NATS
    )
    ball_quantile = max(
        np.percentile(ball[1:], 25) - 1, np.median(ball[0]) - MAX_HIGH_THRESHOLD_DEFICIT_NATS
    )
    high_threshold = np.clip(
        min(ball_quantile, above_background), low_threshold + 1, low_threshold + 9
    )
    return Thresholds(
        log_ratio=round(float(low_threshold), 2), sure_log_ratio=round(float(high_threshold), 2)
    )


def _create_folds(frames: Sequence[Samples]) -> list[Fold]:
    """Hold out runs of frames in turn, since neighbours in a video are correlated."""
    with_ball = [frame for frame in frames if len(frame.ball) > 1]
    empty = [frame for frame in frames if len(frame.ball) <= 1]
    if len(with_ball) == 1:
        frame = with_ball[0]
        with_ball = [Samples(frame.ball[half::2], frame.background[half::2]) for half in (0, 1)]
    runs = np.array_split(np.arange(len(with_ball)), min(FOLD_COUNT, len(with_ball)))
    return [
        (
            Samples.concatenate([*with_ball[: run[0]], *with_ball[run[-1] + 1 :], *empty]),
            Samples.concatenate(with_ball[run[0] : run[-1] + 1]),
        )
        for run in runs
    ]


def _select_component_count(folds: list[Fold], options: FitOptions) -> int:
    space = options.color_space

    def compute_held_out_likelihood(count: int) -> float:
        total = 0.0
        for train, test in folds:
            mixture = fit_mixture(subsample(train.ball, 2000), space, count, options.diagonal)
            points = space.from_rgb(subsample(test.ball, 1000))
            total += np.nansum(DEFAULT_LIGHT.widen(mixture, space).log_density(points)) / len(
                points
            )
        return total

    return max(range(1, MAX_AUTO_COMPONENTS + 1), key=compute_held_out_likelihood)


def _fit_gaussians(samples: Samples, options: FitOptions) -> ColorModel:
    if options.probability is not None:
        return fit_ball_only(samples.ball, options)
    ball = fit_mixture(samples.ball, options.color_space, options.components or 1, options.diagonal)
    model = ColorModel(options.color_space, ball, name=options.name, light=DEFAULT_LIGHT)
    return replace(model, background=fit_background(model, samples))


def fit_background(model: ColorModel, samples: Samples) -> Mixture | None:
    """Return the mixture of the background's pixels, or None if too few differ from the ball's."""
    background_pixels = subsample(samples.background, 60_000)
    # Clutter of the ball's colour would add that colour to the background. Shape rejects it.
    ball_cutoff = np.percentile(
        np.maximum(model.compute_log_likelihood(subsample(samples.ball, 5000)), -99),
        CLUTTER_PERCENTILE,
    )
    likelihood = model.compute_log_likelihood(background_pixels)
    background_pixels = background_pixels[(likelihood < ball_cutoff) & np.isfinite(likelihood)]
    if len(background_pixels) < 100:
        return None
    # The few colours nearest the ball's decide every borderline pixel, so they get their own
    # Gaussians.
    nearest_first = np.argsort(
        -model.tolerant_mixture.log_density(model.to_coordinates(background_pixels)), kind="stable"
    )
    near, far = np.split(
        background_pixels[nearest_first], [round(NEAR_FRACTION * len(background_pixels))]
    )
    return Mixture.blend(
        [
            (len(part), fit_mixture(subsample(part, 2500), model.space, count))
            for part, count in ((far, FAR_COMPONENTS), (near, NEAR_COMPONENTS))
        ]
    )
