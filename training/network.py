"""The classifier in JAX, which mirrors kernels/network.py, and its training loop."""

from __future__ import annotations

import os
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ball_detector.arrays import Array
from ball_detector.detection.classifier import Classifier
from ball_detector.detection.kernels.features import FEATURE_NAMES
from ball_detector.detection.kernels.network import DILATIONS, LAYER_SHAPES
from training.examples import Examples

# The layers are too small to gain from threads, and the result must not depend on the core count.
os.environ.setdefault("NPROC", "1")
Layers = Mapping[str, jax.Array]
BATCH_SIZE = 256
LEARNING_RATE = 6e-3
WEIGHT_DECAY = 0.03
# Noise on the standardized features, most of all on those that could identify a scene.
_SCENE_FEATURES = (
    "log_radius",
    "seed_deficit",
    "llr_deficit",
    "body_nats",
    "saturation",
    "chroma_ratio",
)
FEATURE_NOISE_STDDEVS = np.float32(
    [0.5 if name in _SCENE_FEATURES else 0.25 for name in FEATURE_NAMES]
)
# A random gain on each group of the patch's rows: its four colour channels, and not its edges.
LOG_GAIN_STDDEVS = np.float32([0.2, 0.2, 0.2, 0.2, 0])
_IS_REGION = FEATURE_NAMES.index("is_region")
_EDGE_FEATURE_COUNT = LAYER_SHAPES["gate"][0] - 1


def compute_log_odds(layers: Layers, patches: jax.Array, features: jax.Array) -> jax.Array:
    """Return the network's log-odds (N,), of `patches` (N, rays, rows) and `features` (N, F)."""
    activations = jax.nn.relu(_apply_dense(layers["ray_layer"], patches))
    for name, dilation in DILATIONS.items():
        taps = [jnp.roll(activations, shift, axis=1) for shift in (dilation, 0, -dilation)]
        activations = jax.nn.relu(_apply_dense(layers[name], jnp.concatenate(taps, axis=2)))
    inputs = jnp.concatenate([activations.mean(1), activations.max(1), features], axis=1)
    hidden = jax.nn.relu(_apply_dense(layers["hidden_layer"], inputs))
    return _apply_dense(layers["output_layer"], hidden)[:, 0]


def compute_gate_log_odds(layers: Layers, features: jax.Array, is_region: jax.Array) -> jax.Array:
    """Return the gate's log-odds (N,)."""
    outputs = _apply_dense(layers["gate"], features[:, :_EDGE_FEATURE_COUNT])
    return jnp.where(is_region, outputs[:, 1], outputs[:, 0])


def create_untrained_classifier() -> Classifier:
    """Return a classifier whose gate passes every candidate, and whose network accepts none."""
    arrays = {name: np.zeros(shape, np.float32) for name, shape in LAYER_SHAPES.items()}
    arrays["output_layer"][-1] = -5
    return Classifier(arrays)


def fit_classifier(examples: Examples, step_count: int, seed: int = 0) -> Classifier:
    """Minimize the cross-entropy of the network and of the gate, by AdamW."""
    rng = np.random.default_rng(seed)
    used = np.flatnonzero(examples.weight)
    patch_sample = examples.patches[rng.choice(used, 10_000)]
    patch_mean, patch_stddev = _compute_statistics(np.vstack(patch_sample))
    feature_mean, feature_stddev = _compute_statistics(examples.features[used])
    optimizer = optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(
            optax.cosine_onecycle_schedule(step_count, LEARNING_RATE, pct_start=0.05),
            weight_decay=WEIGHT_DECAY,
        ),
    )

    def compute_loss(layers: Layers, *batch: jax.Array) -> jax.Array:
        patches, gains, features, noise, target = batch
        patches = (gains * patches - patch_mean) / patch_stddev
        is_region = features[:, _IS_REGION] > 0
        features = (features - feature_mean) / feature_stddev
        outputs = (
            compute_log_odds(layers, patches, features + noise),
            compute_gate_log_odds(layers, features, is_region),
        )
        return sum(optax.sigmoid_binary_cross_entropy(output, target).mean() for output in outputs)

    @jax.jit
    def apply_step(layers: Layers, state: optax.OptState, *batch: jax.Array) -> tuple:
        updates, state = optimizer.update(jax.grad(compute_loss)(layers, *batch), state, layers)
        return optax.apply_updates(layers, updates), state

    layers = {
        name: rng.normal(0, shape[0] ** -0.5, shape).astype(np.float32)
        for name, shape in LAYER_SHAPES.items()
    }
    state = optimizer.init(layers)
    probabilities = examples.weight / examples.weight.sum()
    batches = rng.choice(len(probabilities), (step_count, BATCH_SIZE), p=probabilities)
    for step, indices in enumerate(batches):
        patches = examples.patches[indices, :: 1 if step % 2 else -1]  # mirrored on even steps
        features = examples.features[indices]
        noise = FEATURE_NOISE_STDDEVS * rng.standard_normal(features.shape, np.float32)
        gains = np.exp(
            LOG_GAIN_STDDEVS
            * rng.standard_normal((BATCH_SIZE, 1, len(LOG_GAIN_STDDEVS)), np.float32)
        )
        gains = gains.repeat(patches.shape[2] // len(LOG_GAIN_STDDEVS), axis=2)
        batch = patches, gains, features, noise, examples.target[indices]
        layers, state = apply_step(layers, state, *batch)

    arrays = {name: np.array(matrix) for name, matrix in layers.items()}
    _fold_standardization(arrays["ray_layer"], patch_mean, patch_stddev)
    _fold_standardization(arrays["hidden_layer"], feature_mean, feature_stddev)
    edge_features = slice(_EDGE_FEATURE_COUNT)
    _fold_standardization(
        arrays["gate"], feature_mean[edge_features], feature_stddev[edge_features]
    )
    ball_statistics = _compute_statistics(examples.features[used[examples.target[used] == 1]])
    return Classifier(arrays | dict(zip(("ball_means", "ball_stddevs"), ball_statistics)))


def _apply_dense(matrix: jax.Array, inputs: jax.Array) -> jax.Array:
    return inputs @ matrix[:-1] + matrix[-1]


def _compute_statistics(rows: Array) -> tuple[Array, Array]:
    """Return each column's mean and standard deviation, which is above 0."""
    mean, stddev = rows.mean(0, float), rows.std(0, float) + 1e-3
    return mean.astype(np.float32), stddev.astype(np.float32)


def _fold_standardization(matrix: Array, mean: Array, stddev: Array) -> None:
    """Modify a layer so that its last len(`mean`) inputs need no standardization."""
    weights = matrix[-1 - len(mean) : -1]
    weights /= stddev[:, None]
    matrix[-1] -= mean @ weights
