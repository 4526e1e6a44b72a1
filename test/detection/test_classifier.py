"""The compiled classifier against the training library, and the labels that it is trained on."""

import importlib.util
import math
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ball_detector import Detector, Settings
from ball_detector.detection.classifier import (
    FEATURES_BY_REASON,
    Classifier,
    load_default_classifier,
)
from ball_detector.detection.detector import TableDetector, build_color_table
from ball_detector.detection.kernels import tuning
from ball_detector.detection.kernels.features import FEATURE_NAMES
from ball_detector.detection.kernels.network import (
    LAYER_SHAPES,
    compute_gate_log_odds,
    compute_log_odds,
)
from ball_detector.detection.kernels.search import Search
from ball_detector.io.image import ImageBuffer
from support import scenes

ROOT = Path(__file__).resolve().parents[2]
# JAX starts threads, after which this process could not fork, so it runs in another.
JAX_PROLOGUE = """
import pickle, sys
import numpy as np
from training import examples, network
arrays, patches, features, targets = pickle.load(sys.stdin.buffer)
"""
INFERENCE_SCRIPT = """
is_region = features[:, network.FEATURE_NAMES.index("is_region")] > 0
result = np.array([
    network.compute_log_odds(arrays, patches, features),
    network.compute_gate_log_odds(arrays, features, is_region),
])
"""
TRAINING_SCRIPT = """
rows = examples.Examples(patches, features, targets, np.ones(len(targets)))
result = [network.fit_classifier(rows, 100).arrays for _ in range(2)]
"""


@pytest.fixture(scope="module")
def candidates():
    """Return each candidate of some frames with its patch, and whether it is on a ball."""
    detector = TableDetector(build_color_table([scenes.get_model("orange")]), Settings())
    labeled = {}
    for seed in range(12):
        frame = scenes.render_mixed_cases("orange", seed)
        image = ImageBuffer.wrap(frame.bgr)
        search = Search(detector.get_config(image), image)
        search.scored = []
        search.run()
        for candidate in search.scored:
            labeled[candidate] = any(label.is_similar(candidate.ellipse) for label in frame.labels)
    return labeled


def run_in_jax(script, classifier, candidates):
    if not all(map(importlib.util.find_spec, ("jax", "optax"))):
        pytest.skip("JAX and Optax, which only training needs, are not installed")
    row_count = LAYER_SHAPES["ray_layer"][0] - 1
    patches = np.float32([candidate.patch.values for candidate in candidates])
    patches = patches.reshape(len(candidates), row_count, -1).transpose(0, 2, 1)
    features = np.float32([candidate.features for candidate in candidates])
    inputs = classifier.arrays, patches, features, np.float32(list(candidates.values()))
    process = subprocess.run(
        [sys.executable, "-c", f"{JAX_PROLOGUE}{script}pickle.dump(result, sys.stdout.buffer)"],
        input=pickle.dumps(inputs),
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'test'}"},
        check=True,
        timeout=600,
    )
    return pickle.loads(process.stdout)


def compute_compiled_outputs(classifier, candidates):
    """Return the log-odds (2, N) of the network and of the gate."""
    functions = compute_log_odds, compute_gate_log_odds
    return np.array(
        [[function(classifier.network, c) for c in candidates] for function in functions]
    )


def test_compiled_inference_matches_jax(candidates):
    classifier = load_default_classifier()
    actual = compute_compiled_outputs(classifier, candidates)
    assert {candidate.features[FEATURE_NAMES.index("is_region")] for candidate in candidates} == {
        0,
        1,
    }
    assert actual.min() < -3 < 3 < actual.max()
    assert actual == pytest.approx(run_in_jax(INFERENCE_SCRIPT, classifier, candidates), abs=1e-3)


def test_training_is_seeded_and_its_weights_work_in_the_kernel(candidates):
    first, second = run_in_jax(TRAINING_SCRIPT, load_default_classifier(), candidates)
    assert first.keys() == load_default_classifier().arrays.keys()
    for name, matrix in first.items():
        assert np.array_equal(matrix, second[name]), name
    network_log_odds, _ = compute_compiled_outputs(Classifier(first), candidates)
    assert np.mean((network_log_odds > 0) == list(candidates.values())) > 0.95


def test_score_is_the_logistic_function_of_both_outputs_plus_the_offset(candidates):
    model = scenes.get_model("orange")
    verified = [candidate for candidate in candidates if candidate.is_verified]
    assert 0 < len(verified) < len(candidates)
    outputs = compute_compiled_outputs(load_default_classifier(), verified)
    expected = (1 - tuning.GATE_WEIGHT, tuning.GATE_WEIGHT) @ outputs
    actual = [candidate.log_odds - model.thresholds.score_offset for candidate in verified]
    assert actual == pytest.approx(expected, abs=1e-4)
    best = Detector(model).detect(scenes.render_mixed_cases("orange", 0).bgr).balls[0]
    scores = [1 / (1 + math.exp(-candidate.log_odds)) for candidate in verified]
    assert min(abs(best.score - score) for score in scores) < 1e-6


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"tangent_alignment": 0.1}, "not round"),
        ({"relative_blur": 0.8}, "too soft"),
        ({"elongation": 0.7}, "too long"),
        ({"hole_fraction": 1}, "hollow"),
        ({"llr_deficit": 2.5}, "weak colour"),
        ({}, "not shaded like a ball"),
    ],
)
def test_rejection_reason_names_the_most_unusual_feature(changes, reason):
    classifier = load_default_classifier()
    assert {name for names in FEATURES_BY_REASON.values() for name in names} <= set(FEATURE_NAMES)
    features = dict(zip(FEATURE_NAMES, classifier.arrays["ball_means"])) | changes
    assert classifier.explain_rejection(list(features.values())) == reason
