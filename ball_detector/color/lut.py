"""The colour lookup table (LUT), which makes classifying a pixel one memory access.

The table has 64³ cells. A uint16 entry has three fields, which kernels/sampling.pxd also names:

- Bits 0 to 7 are the llr: the quantized log-likelihood ratio, including weak colour.
- Bits 8 to 12 are the grade: 0 if the colour fails the model's threshold, and otherwise 1 to 31.
- Bits 13 to 15 are the index of the likeliest model, to which the other two fields refer.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ball_detector.arrays import Array
from ball_detector.color.gaussian import Mixture
from ball_detector.color.hue import HueRange, compute_hue_range
from ball_detector.color.illumination import LightTolerance
from ball_detector.color.model import ColorModel, Thresholds
from ball_detector.color.spaces import Space
from ball_detector.errors import ModelError

MAX_MODELS = 8
LLR_AT_THRESHOLD = 128
LLR_PER_NAT = 10
MAX_LLR = 255
GRADES_PER_NAT = 2.5
MAX_GRADE = 31
GRADE_SHIFT = 8
CLASS_SHIFT = 13
_CELL_SIZE = 4  # in grey levels, on each axis
_BLOCK_SIZE = 16384  # colours that are classified together, which fit in the processor's cache
# A model with no background has a chi-square test, and no likelihood ratio. A colour that passes
# is given this ratio, plus half its margin.
_CHI_SQUARE_PASS_NATS = 3.0


class CellClassification(NamedTuple):
    """One model's entry for each cell, and statistics of colours drawn from its ball mixture."""

    entries: Array
    mean_rgb: tuple[float, ...]
    hue_range: HueRange
    median_llr: float


@cache
def get_cell_colors() -> Array:
    """Return the RGB colour at the centre of each of the table's cells, as (64³, 3)."""
    centers = np.arange(0, 256, _CELL_SIZE, dtype=np.float32) + (_CELL_SIZE - 1) / 2
    return np.stack(np.meshgrid(centers, centers, centers, indexing="ij"), -1).reshape(-1, 3)


def quantize_llr(nats: ArrayLike) -> Array:
    """Convert log-likelihood ratios, in nats above the threshold, to uint16 llr values."""
    return np.clip(LLR_AT_THRESHOLD + LLR_PER_NAT * np.asarray(nats), 0, MAX_LLR).astype(np.uint16)


def llr_to_nats(llr: float) -> float:
    """Convert an llr value to nats above the threshold."""
    return (llr - LLR_AT_THRESHOLD) / LLR_PER_NAT


def get_grades(entries: Array) -> Array:
    """Return the grade field of `entries`, as uint8."""
    return (entries >> GRADE_SHIFT).astype(np.uint8) & np.uint8(MAX_GRADE)


def build_lookup_table(models: Sequence[ColorModel]) -> Array:
    """Return the entries (64³,) that classify colours among one or more models."""
    return _build_cached_table(tuple(models))


@lru_cache(maxsize=2)
def _build_cached_table(models: tuple[ColorModel, ...]) -> Array:
    names = [model.name for model in models]
    if not 1 <= len(models) <= MAX_MODELS:
        raise ModelError(f"{len(models)} models were given; give from 1 to {MAX_MODELS}")
    if len(set(names)) < len(names):
        raise ModelError(f"the models are named {names}; give each a different `name`")
    entries = np.array([classify_cells(model).entries for model in models])
    # The highest grade wins a cell, or the highest llr if no model passes it.
    best_index = entries.argmax(0)
    does_pass = get_grades(entries) > 0
    if (is_contested := does_pass.sum(0) > 1).any():
        rgb = get_cell_colors()[is_contested]
        ratios = np.array([_compute_ratio_to_uniform(model, rgb) for model in models])
        best_index[is_contested] = np.where(does_pass[:, is_contested], ratios, -np.inf).argmax(0)
    best_entries = np.take_along_axis(entries, best_index[None], 0)[0]
    return (best_entries | best_index << CLASS_SHIFT).astype(np.uint16)


def classify_cells(model: ColorModel) -> CellClassification:
    """Classify every cell under one model. A change of its region thresholds reuses the result."""
    log_ratio = model.thresholds.log_ratio
    thresholds = Thresholds(model.thresholds.probability, log_ratio, log_ratio)
    return _classify_cached_cells(
        model.space, model.ball, model.background, model.light, thresholds
    )


@lru_cache(maxsize=2 * MAX_MODELS)
def _classify_cached_cells(
    space: Space,
    ball: Mixture,
    background: Mixture | None,
    light: LightTolerance,
    thresholds: Thresholds,
) -> CellClassification:
    model = ColorModel(space, ball, background, light=light, thresholds=thresholds)
    rgb = model.sample_colors(500)
    return CellClassification(
        _compute_entries(model, get_cell_colors()),
        tuple(rgb.mean(0).tolist()),
        compute_hue_range(model),
        float(np.median(_compute_entries(model, rgb) & MAX_LLR)),
    )


def _compute_entries(model: ColorModel, rgb: Array) -> Array:
    """Return one model's grade and llr fields for colours (N, 3)."""
    blocks = np.array_split(rgb, 1 + len(rgb) // _BLOCK_SIZE)
    margin, weak_margin = np.hstack([model.compute_search_margins(block) for block in blocks])
    if not model.background:
        weak_margin = np.where(margin >= 0, _CHI_SQUARE_PASS_NATS + margin / 2, -np.inf)
    grades = np.floor(1 + GRADES_PER_NAT * np.clip(margin, -1, 99)).clip(0, MAX_GRADE)
    return grades.astype(np.uint16) << GRADE_SHIFT | quantize_llr(weak_margin)


def _compute_ratio_to_uniform(model: ColorModel, rgb: Array) -> Array:
    """Return ln p(colour | ball) over a uniform density, which is comparable between spaces."""
    return model.tolerant_mixture.log_density(model.to_coordinates(rgb)) + np.log(
        model.space.volume
    )
