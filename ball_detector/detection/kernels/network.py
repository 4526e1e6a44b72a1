"""The classifier's inference: a logistic regression as a gate, and a small neural network.

The network has a dense layer on each ray, two circular convolutions over the rays, mean and max
pooling, and a dense head that also reads the scalar features. Each layer but the last is followed
by a rectified linear unit (ReLU). This reads a `Candidate`, and writes nothing.
"""

from typing import Any

import cython

from ball_detector.detection.kernels.features import Candidate

if not cython.compiled:
    from ball_detector.detection.kernels.uncompiled import *

# Each matrix has a row for each input and then a row of biases, and a column for each output.
LAYER_SHAPES = {
    "gate": (EDGE_FEATURE_COUNT + 1, 2),
    "ray_layer": (PATCH_ROW_COUNT + 1, CHANNEL_COUNT),
    "near_convolution": (TAP_ROW_COUNT + 1, CHANNEL_COUNT),
    "far_convolution": (TAP_ROW_COUNT + 1, CHANNEL_COUNT),
    "hidden_layer": (HEAD_INPUT_COUNT + 1, HIDDEN_COUNT),
    "output_layer": (HIDDEN_COUNT + 1, 1),
}
DILATIONS = {"near_convolution": NEAR_DILATION, "far_convolution": FAR_DILATION}


@cython.final
@cython.cclass
class Network:
    """A copy of `layers`, which maps each name in LAYER_SHAPES to a matrix."""

    def __init__(self, layers: Any) -> None:
        self._gate = layers["gate"].ravel().tolist()
        self._ray_layer = layers["ray_layer"].ravel().tolist()
        self._near_convolution = layers["near_convolution"].ravel().tolist()
        self._far_convolution = layers["far_convolution"].ravel().tolist()
        self._hidden_layer = layers["hidden_layer"].ravel().tolist()
        self._output_layer = layers["output_layer"].ravel().tolist()


@cython.ccall
@cython.exceptval(-1, check=True)
def compute_gate_log_odds(network: Network, candidate: Candidate) -> cython.float:
    """Return an estimate from the edge features alone. Region proposals have their own weights."""
    column: cython.int = candidate.features[IS_REGION] > 0
    log_odds = network._gate[2 * EDGE_FEATURE_COUNT + column]
    for row in range(EDGE_FEATURE_COUNT):
        log_odds += network._gate[2 * row + column] * candidate.features[row]
    return log_odds


@cython.ccall
@cython.exceptval(-1, check=True)
def compute_log_odds(network: Network, candidate: Candidate) -> cython.float:
    """Return the log-odds that a candidate with a complete patch is a ball."""
    activations = cython.declare(ActivationArray)
    taps = cython.declare(TapArray)
    _apply_to_rays(network._ray_layer, candidate.patch.values, PATCH_ROW_COUNT, activations)
    _gather_taps(activations, NEAR_DILATION, taps)
    _apply_to_rays(network._near_convolution, taps, TAP_ROW_COUNT, activations)
    _gather_taps(activations, FAR_DILATION, taps)
    _apply_to_rays(network._far_convolution, taps, TAP_ROW_COUNT, activations)

    inputs = cython.declare(HeadInputArray)
    for channel in range(CHANNEL_COUNT):
        total: cython.float = 0
        maximum: cython.float = 0
        for ray in range(RAY_COUNT):
            total += activations[channel * RAY_COUNT + ray]
            maximum = max(maximum, activations[channel * RAY_COUNT + ray])
        inputs[channel] = total / RAY_COUNT
        inputs[CHANNEL_COUNT + channel] = maximum
    for index in range(FEATURE_COUNT):
        inputs[2 * CHANNEL_COUNT + index] = candidate.features[index]
    hidden = cython.declare(HiddenArray)
    for unit in range(HIDDEN_COUNT):
        hidden[unit] = network._hidden_layer[HEAD_INPUT_COUNT * HIDDEN_COUNT + unit]
    for index in range(HEAD_INPUT_COUNT):
        for unit in range(HIDDEN_COUNT):
            hidden[unit] += network._hidden_layer[index * HIDDEN_COUNT + unit] * inputs[index]
    log_odds = network._output_layer[HIDDEN_COUNT]
    for unit in range(HIDDEN_COUNT):
        log_odds += network._output_layer[unit] * _rectify(hidden[unit])
    return log_odds


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _rectify(value: cython.float) -> cython.float:
    zero: cython.float = 0
    return value if value > zero else zero


@cython.cfunc
@cython.exceptval(-1, check=False)
def _apply_to_rays(
    layer: cython.p_float,
    inputs: cython.p_float,
    input_count: cython.Py_ssize_t,
    outputs: cython.p_float,
) -> cython.int:
    """Apply one dense layer and a ReLU to each ray. The rays are the vector lanes."""
    sums = cython.declare(RayArray)
    for channel in range(CHANNEL_COUNT):
        for ray in range(RAY_COUNT):
            sums[ray] = layer[input_count * CHANNEL_COUNT + channel]
        for block in range(input_count // BLOCK_SIZE):
            for ray in range(RAY_COUNT):
                total: cython.float = 0
                for offset in range(BLOCK_SIZE):
                    row = block * BLOCK_SIZE + offset
                    total += layer[row * CHANNEL_COUNT + channel] * inputs[row * RAY_COUNT + ray]
                sums[ray] += total
        for ray in range(RAY_COUNT):
            outputs[channel * RAY_COUNT + ray] = _rectify(sums[ray])
    return 0


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def _gather_taps(
    activations: cython.p_float, dilation: cython.Py_ssize_t, taps: cython.p_float
) -> cython.int:
    """Write each ray's own and its two neighbours' channels, which makes a convolution dense."""
    padded = cython.declare(PaddedRayArray)
    for channel in range(CHANNEL_COUNT):
        for ray in range(RAY_COUNT):
            value = activations[channel * RAY_COUNT + ray]
            padded[ray] = padded[RAY_COUNT + ray] = padded[2 * RAY_COUNT + ray] = value
        for tap in range(TAP_COUNT):
            row = tap * CHANNEL_COUNT + channel
            for ray in range(RAY_COUNT):
                taps[row * RAY_COUNT + ray] = padded[RAY_COUNT + (tap - 1) * dilation + ray]
    return 0
