"""Collect the candidates that the search scores, and label them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ball_detector.arrays import Array
from ball_detector.detection.detector import TableDetector
from ball_detector.detection.kernels.ellipse import Ellipse
from ball_detector.detection.kernels.features import FEATURE_NAMES
from ball_detector.detection.kernels.network import LAYER_SHAPES
from ball_detector.detection.kernels.search import Search
from ball_detector.geometry import Circle, compute_distance
from ball_detector.io.image import ImageBuffer
from support.scenes import LabeledImage

PATCH_ROW_COUNT = LAYER_SHAPES["ray_layer"][0] - 1
INEXACT_TARGET = 0.5  # for a poor fit to a ball, so that a better proposal outscores it
# Hard negative mining: a negative with lower log-odds than this is kept with a falling probability.
HARD_NEGATIVE_LOG_ODDS = -4.0
MIN_KEEP_PROBABILITY = 0.1
_OVERLAP_FRACTION = FEATURE_NAMES.index("overlap_fraction")


class Examples(NamedTuple):
    """Labelled candidates, one in each row."""

    patches: Array  # (N, rays, rows), in half precision
    features: Array
    target: Array  # the probability that it is a ball
    weight: Array

    @classmethod
    def concatenate(cls, parts: Sequence[Examples]) -> Examples:
        """Return the rows of all `parts`."""
        return cls(*map(np.concatenate, zip(*parts)))


def collect_examples(
    detector: TableDetector, frame: LabeledImage, weight: float, rng: np.random.Generator
) -> Examples | None:
    """Return the candidates of a frame without most easy negatives, or None if there are none."""
    image = ImageBuffer.wrap(frame.bgr)
    search = Search(detector.get_config(image), image)
    search.scored = []
    accepted = search.run()
    undetected = list(frame.labels)
    rows = []
    for candidate in search.scored:
        ellipse = candidate.ellipse
        # The search knows of the accepted balls, so a second candidate on one is a negative.
        labels = undetected if candidate.features[_OVERLAP_FRACTION] > 0 else frame.labels
        target = compute_target(ellipse, labels)
        if target and undetected and candidate in accepted:
            nearest = min(labels, key=partial(compute_distance, ellipse))
            undetected = [label for label in undetected if label is not nearest]
        hardness = math.exp(min(0, candidate.log_odds - HARD_NEGATIVE_LOG_ODDS))
        if target or rng.random() < max(MIN_KEEP_PROBABILITY, hardness):
            rows.append((candidate.patch.values, candidate.features, target))
    if not rows:
        return None
    patches, features, targets = (np.array(column, np.float32) for column in zip(*rows))
    patches = patches.reshape(len(rows), PATCH_ROW_COUNT, -1).transpose(0, 2, 1)
    weights = np.full(len(rows), weight)
    return Examples(np.ascontiguousarray(patches, np.float16), features, targets, weights)


def compute_target(ellipse: Ellipse, labels: Sequence[Circle]) -> float:
    """Return 1 if `ellipse` fits a label, INEXACT_TARGET if it nearly does, and otherwise 0."""
    elongation = ellipse.compute_elongation()
    near_labels = [
        label
        for label in labels
        if compute_distance(label, ellipse) < label.radius + ellipse.radius
    ]
    if elongation > ellipse.radius / 12:
        depths = [-ellipse.compute_signed_distance(*label.center) for label in near_labels]
        if sum(depth > label.radius / 2 for depth, label in zip(depths, near_labels)) > 1:
            return 0.0  # one ellipse around two balls
    target = 0.0
    for label in near_labels:
        # An occluded ball's visible part is smaller than the ball, and off its centre.
        slack = 1.7 if label.partial else 1.0
        offset = compute_distance(label, ellipse) / max(6, slack * label.radius + elongation / 2)
        too_small = math.log((label.radius + 2) / (ellipse.radius + 2)) / slack
        too_large = math.log((ellipse.radius - elongation + 2) / (label.radius + 2))
        error = max(offset, too_small, too_large)
        target = max(target, 1.0 if error < 0.35 else INEXACT_TARGET if error < 0.55 else 0.0)
    return target
