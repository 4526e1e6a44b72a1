"""Draw the report image: a calibration's samples, Gaussians and validation figures."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse

from ball_detector.arrays import Array
from ball_detector.calibration.calibrate import Calibration
from ball_detector.calibration.samples import draw_selection
from ball_detector.calibration.summary import format_model
from ball_detector.color.gaussian import Gaussian, Mixture, subsample, wrap_angle
from ball_detector.color.model import ColorModel
from ball_detector.color.spaces import CHROMA, HUE
from ball_detector.detection.detector import Detector
from ball_detector.errors import InputError
from ball_detector.io.writers import OverwritePolicy, open_output
from ball_detector.models.backups import lock_directory
from ball_detector.models.report_file import REPORT_SIZE_PX, get_report_path, is_unmodified_report
from ball_detector.models.serialization import serialize_model

_BALL_LINE = "black"
_BACKGROUND_LINE = "tab:blue"
_DPI = 90


def write_report(calibration: Calibration, model_path: Path, policy: OverwritePolicy) -> Path:
    """Write the report beside a model file, and return its path."""
    model, samples = calibration.model, calibration.samples
    ball, background = subsample(samples.ball, 1200), subsample(samples.background, 3000)
    figure = Figure(figsize=(REPORT_SIZE_PX[0] / _DPI, REPORT_SIZE_PX[1] / _DPI), dpi=_DPI)
    figure.subplots_adjust(0.05, 0.07, 0.98, 0.95, 0.2, 0.25)
    (selection_axes, mask, text), (hue, *planes) = figure.subplots(2, 3)

    if calibration.training_set.frames:
        frame = max(calibration.training_set.frames, key=lambda frame: len(frame.samples.ball))
        _plot_image(
            selection_axes,
            draw_selection(frame.bgr, frame.circles)[..., ::-1],
            "Sampled pixels (cyan)",
        )
        _plot_image(
            mask,
            Detector(model, calibration.training_set.settings).detect(frame.bgr).mask,
            "The mask that the model gives",
        )
    else:
        _plot_image(
            selection_axes, _create_pixel_mosaic(samples.ball), "The pixels, from dark to bright"
        )
        _plot_distances(mask, model, subsample(samples.ball, 20_000))
    _plot_hue_histogram(hue, subsample(samples.ball, 20_000), background)
    for axes, pair in zip(planes, ((0, 1), (0, 2))):
        _plot_plane(axes, model, ball, background, pair)
    lines = format_model(model)
    lines = lines if len(lines) <= 17 else [*lines[:17], "  (the rest are in the model file)"]
    text.axis("off")
    # A dollar sign in the model's name would start a formula.
    summary = "\n".join([*lines, "", *calibration.format_validation()]).replace("$", r"\$")
    text.text(-0.1, 1.03, summary, family="monospace", size=9.5, va="top")

    path = get_report_path(model_path)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=_DPI, pil_kwargs={"compress_level": 2})
    with lock_directory(model_path.parent):
        if not model_path.is_file() or model_path.read_bytes() != serialize_model(model).encode():
            raise InputError(f"{model_path} has changed again since this calibration")
        with open_output(path, policy, is_unmodified_report) as temp_path:
            temp_path.write_bytes(image.getvalue())
    return path


def _plot_image(axes: Any, pixels: Array, title: str) -> None:
    scale = min(1.0, 640 / max(pixels.shape[:2]))
    small = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    axes.imshow(small, cmap="gray", vmin=0, vmax=255)
    axes.set(title=title, xticks=[], yticks=[])


def _create_pixel_mosaic(rgb: Array) -> Array:
    by_brightness = rgb[np.argsort(rgb.sum(1))]
    selected = by_brightness[np.linspace(0, len(rgb) - 1, 48 * 64).astype(int)]
    return selected.reshape(64, 48, 3).swapaxes(0, 1).astype(np.uint8)


def _plot_distances(axes: Any, model: ColorModel, rgb: Array) -> None:
    """Show how far the pixels lie from the model, and where the threshold cuts them off."""
    limit = model.distance_limit
    distances = np.minimum(limit - 2 * model.compute_margin(rgb), 2 * limit)
    axes.hist(distances, np.linspace(0, 2 * limit, 41), color="0.6")
    axes.axvline(limit, color=_BALL_LINE, label=f"threshold, d² = {limit:.2f}")
    axes.set(title="Distance from μ", xlabel="d² (any beyond are in the last bar)", ylabel="pixels")
    axes.legend(loc="upper right", fontsize=9)


def _compute_hues(rgb: Array) -> Array:
    hues = HUE.from_rgb(rgb)
    return hues[np.isfinite(hues[:, 0])]


def _plot_hue_histogram(axes: Any, ball: Array, background: Array) -> None:
    axes.set(title="Hue, under its best-fitting Gaussian", xlabel="hue (°)", ylabel="density")
    hues = _compute_hues(ball)
    if not len(hues):
        axes.text(
            0.5, 0.5, "no coloured ball in this capture", ha="center", transform=axes.transAxes
        )
        return
    fit = Gaussian.fit(hues, variance_floor=HUE.variance_floor, period=HUE.period)
    mean, sigma = float(wrap_angle(fit.mean, 360)[0]), float(fit.covariance[0, 0] ** 0.5)
    mean = mean if mean > -40 else mean + 360
    half_range = float(np.clip(6 * sigma, 20, 180))
    edges = mean + np.linspace(-half_range, half_range, 41)
    for values, label, color in (
        (_compute_hues(background), "background", "0.7"),
        (hues, "ball", ball.mean(0) / 255),
    ):
        if not len(values):
            continue
        counts = np.histogram(mean + wrap_angle(values - mean, 360), edges)[0]
        axes.stairs(
            counts / len(values) / (edges[1] - edges[0]),
            edges,
            fill=True,
            color=color,
            alpha=0.8,
            label=label,
        )
    curve = np.linspace(edges[0], edges[-1], 300)
    label = f"μ = {mean % 360:.1f}°, σ = {sigma:.1f}°"
    axes.plot(curve, np.exp(fit.log_density(curve[:, None])), color=_BALL_LINE, label=label)
    axes.legend(loc="upper right", fontsize=9)


def _plot_plane(
    axes: Any, model: ColorModel, ball: Array, background: Array, pair: tuple[int, int]
) -> None:
    """Plot pixels in their own colours along two axes, under the Gaussians' 2σ contours."""
    space = CHROMA if model.space is HUE else model.space
    for rgb, size in ((background, 4), (ball, 9)):
        points = space.from_rgb(rgb)[:, pair]
        axes.scatter(*points.T, c=rgb / 255, s=size, linewidths=0)
    axes.set(xlabel=space.axes[pair[0]], ylabel=space.axes[pair[1]], facecolor="#eef1f4")
    axes.set_title(f"Pixels by {space.axes[pair[0]]} and {space.axes[pair[1]]}")
    if space is model.space:
        _plot_contours(axes, model.background, pair, _BACKGROUND_LINE, 0.7)
        _plot_contours(axes, model.ball, pair, _BALL_LINE, 1.6)
        handles = [Line2D([], [], color=color) for color in (_BALL_LINE, _BACKGROUND_LINE)]
        names = ["ball's Gaussians (2σ)", "background's"][: 2 if model.background else 1]
        axes.legend(handles[: len(names)], names, loc="upper right", fontsize=9)


def _plot_contours(
    axes: Any, mixture: Mixture | None, pair: tuple[int, int], color: str, width: float
) -> None:
    for gaussian in mixture.components if mixture else ():
        flat = Gaussian(gaussian.mean[list(pair)], gaussian.covariance[np.ix_(pair, pair)])
        variances, directions = flat.principal_axes()
        long, short = 4 * np.sqrt(np.maximum(variances, gaussian.variance_floor))
        angle = np.degrees(np.arctan2(directions[0, 1], directions[0, 0]))
        axes.add_patch(
            Ellipse(
                tuple(flat.mean), long, short, angle=angle, fill=False, color=color, linewidth=width
            )
        )
