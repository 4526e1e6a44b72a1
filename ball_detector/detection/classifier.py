"""The candidate classifier's weights, and the reason that it gives for a rejection."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from ball_detector.arrays import Array
from ball_detector.detection.kernels.features import FEATURE_NAMES
from ball_detector.detection.kernels.network import Network

WEIGHTS_PATH = Path(__file__).with_name("weights.npz")
# The sign is 1 if a high value is unlike a ball, and -1 if a low one is.
FEATURES_BY_REASON = {
    "not round": {"inlier_fraction": -1, "best_arc": -1, "tangent_alignment": -1, "leakage": 1},
    "too soft": {"relative_blur": 1},
    "too long": {"elongation": 1},
    "too small": {"inverse_size": 1},
    "hollow": {"hole_fraction": 1},
    "weak colour": {"seed_deficit": 1, "llr_deficit": 1, "hue_error": 1},
}
DEFAULT_REASON = "not shaded like a ball"
MIN_REASON_DEVIATION = 1.0  # in standard deviations from the mean of true balls


@dataclass(frozen=True, eq=False)
class Classifier:
    """The trained arrays, which `make weights` writes.

    They are the layers of `Network`, and each feature's `ball_means` and `ball_stddevs`.
    """

    arrays: Mapping[str, Array]

    def __reduce__(self) -> tuple:
        return Classifier, (self.arrays,)

    @cached_property
    def network(self) -> Network:
        """The compiled inference."""
        return Network(self.arrays)

    def explain_rejection(self, features: Sequence[float]) -> str:
        """Return the reason whose feature deviates most from true balls."""
        scores = (features - self.arrays["ball_means"]) / self.arrays["ball_stddevs"]
        deviations = {
            reason: max(sign * scores[FEATURE_NAMES.index(name)] for name, sign in signs.items())
            for reason, signs in FEATURES_BY_REASON.items()
        }
        # With ordinary features, the patch was the cause.
        deviations[DEFAULT_REASON] = MIN_REASON_DEVIATION
        return max(deviations, key=deviations.__getitem__)


@cache
def load_default_classifier() -> Classifier:
    """Return the classifier that is installed with the package."""
    with np.load(WEIGHTS_PATH) as arrays:
        return Classifier(dict(arrays))


def to_log_odds(probability: float) -> float:
    """Return the logit of a probability above 0."""
    return math.log(probability / (1 - probability)) if probability < 1 else math.inf
