"""Add a capture to a model. Its Gaussians are kept, or merged when there are too many."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ball_detector.color.gaussian import Mixture
from ball_detector.color.hue import (
    MAX_ILLUMINATION_HUE_SHIFT_DEG,
    compute_hue_difference,
    compute_model_hue,
)
from ball_detector.color.model import ColorModel
from ball_detector.errors import CalibrationError

MAX_MERGED_BALL_COMPONENTS = 9
MAX_MERGED_BACKGROUND_COMPONENTS = 30


def merge_models(base: ColorModel, new: ColorModel) -> ColorModel:
    """Return `base` with the ball and background Gaussians of `new` added."""
    hue_difference = compute_hue_difference(compute_model_hue(base), compute_model_hue(new))
    if hue_difference > MAX_ILLUMINATION_HUE_SHIFT_DEG:
        raise CalibrationError(
            f"this ball's hue is {hue_difference:.0f}° from that of {base.name!r}, which no change "
            "of illumination explains; calibrate another colour under its own name"
        )
    thresholds = [model.thresholds for model in (base, new) if model.background] or [new.thresholds]
    ball = Mixture.blend([(base.captures, base.ball), (1, new.ball)])
    return replace(
        base,
        ball=ball.reduce_components(MAX_MERGED_BALL_COMPONENTS),
        background=blend_backgrounds([(base.captures, base.background), (1, new.background)]),
        light=base.light if base.background else new.light,
        thresholds=replace(
            base.thresholds,
            log_ratio=min(limits.log_ratio for limits in thresholds),
            sure_log_ratio=min(limits.sure_log_ratio for limits in thresholds),
            body_log_ratio=new.thresholds.body_log_ratio,
        ),
    )


def blend_backgrounds(parts: Sequence[tuple[float, Mixture | None]]) -> Mixture | None:
    """Return one mixture from (weight, mixture) pairs, skipping any mixture that is None."""
    present = [(weight, mixture) for weight, mixture in parts if mixture]
    return (
        Mixture.blend(present).reduce_components(MAX_MERGED_BACKGROUND_COMPONENTS)
        if present
        else None
    )
