"""Describe a calibrated model in text, and warn of signs that it is not what the user meant."""

from __future__ import annotations

from collections.abc import Sequence

from ball_detector.color.hue import compute_hue_difference, compute_model_hue, get_hue_name
from ball_detector.color.model import ColorModel
from ball_detector.io.topics import is_same_camera

MAX_DUPLICATE_HUE_DEG = 8.0  # two colours this close would detect the same balls
MAX_RECALIBRATION_HUE_DEG = 24.0  # a larger change probably means another ball


def format_model(model: ColorModel) -> list[str]:
    """Return the ball's μ and Σ as lines of text."""
    count = len(model.ball.components)
    lines = [f"Model {model.name!r}", f"  axes ({model.space.name}): {', '.join(model.space.axes)}"]
    for index, (weight, gaussian) in enumerate(zip(model.ball.weights, model.ball.components)):
        if count > 1:
            lines.append(f"  Gaussian {index + 1} of {count}, weight {weight:.2f}")
        rows = [("μ =", gaussian.mean), *zip(("Σ =", "", ""), gaussian.covariance)]
        lines += [f"  {label:3}" + "".join(f"{v:11.4f}" for v in row) for label, row in rows]
    if not model.background:
        lines.append(
            f"  threshold: d² ≤ {model.distance_limit:.2f}, for the probability "
            f"{model.thresholds.probability:g}"
        )
    return lines


def find_color_warnings(model: ColorModel, old_models: Sequence[ColorModel]) -> list[str]:
    """Return a warning for each sign that `model` has the wrong name or the wrong camera."""
    warnings = []
    hue = compute_model_hue(model)
    for old in old_models:
        old_hue = compute_model_hue(old)
        difference = compute_hue_difference(old_hue, hue)
        if old.name != model.name:
            if difference < MAX_DUPLICATE_HUE_DEG:
                warnings.append(
                    f"Note: {model.name!r} has nearly the hue of {old.name!r}. If they are the "
                    f"same ball, undo this and calibrate under the name {old.name!r}"
                )
            continue
        old_name, new_name = get_hue_name(old_hue), get_hue_name(hue)
        if not difference <= MAX_RECALIBRATION_HUE_DEG and old_name != new_name:
            warnings.append(
                f"Warning: {model.name!r} has changed from {old_name} to {new_name}. To keep both, "
                "undo this and give the new colour its own name"
            )
        topics = [str(version.source.get("from", "")) for version in (old, model)]
        if all(topic.startswith("/") for topic in topics) and not is_same_camera(*topics):
            warnings.append(
                f"Warning: the old {model.name!r} was calibrated on {topics[0]}. If that is "
                "another camera, undo this, and set `detector` to this camera's detector"
            )
    return warnings
