"""An interacting multiple model (IMM) Kalman filter, for positions in pixels or in metres.

Each mode is a Kalman filter for one type of motion. At each measurement, the modes' estimates are
mixed by the probability of switching between them, predicted and corrected. The output is their
mean, weighted by how well each predicted the measurement. Cython compiles this module.
"""

import math
from typing import Any

import cython

from ball_detector.tracking.motion_modes import MODES

if not cython.compiled:
    from ball_detector.detection.kernels.uncompiled import *


HAS_GRAVITY = [mode.has_gravity for mode in MODES]
HAS_ACCELERATION = [mode.jerk_noise > 0 for mode in MODES]
ACCELERATION_NOISE = [mode.acceleration_noise for mode in MODES]
JERK_NOISE = [mode.jerk_noise for mode in MODES]
IS_IMPULSE = [mode.is_impulse for mode in MODES]
VARIANCE_FACTORS = [mode.variance_factor for mode in MODES]
DURATIONS_S = [mode.duration_s for mode in MODES]
ENTRY_PROBABILITIES = [mode.entry_probability for mode in MODES]
# Standard deviations, in radii and seconds. For a tennis ball, gravity is 290.
INITIAL_SPEED_RADII = cython.declare(cython.double, 400.0)
INITIAL_ACCELERATION_RADII = cython.declare(cython.double, 250.0)
IMPULSE_SPEED_RADII = cython.declare(cython.double, 80.0)  # plus the ball's own speed
# A mode with a variance factor also allows for this error in the stamps.
NOISY_STAMP_STDDEV_S = cython.declare(cython.double, 0.002)
MAX_RADIUS_RATIO = cython.declare(cython.double, 1.12)  # between frames; more is noise
MAX_ACCELERATION_TIME_S = cython.declare(cython.double, 0.2)  # for which `predict` applies it


@cython.final
@cython.cclass
class MotionFilter:
    """Estimates a ball's velocity in two or three dimensions, from its second measurement on.

    Attributes
    ----------
    time_s : float
        That of the latest measurement.
    measurement_count : int
    """

    def __init__(self) -> None:
        self.time_s = -math.inf
        self.measurement_count = 0
        self._dimension = 0
        self._radius = 0.0
        if not cython.compiled:
            self._estimates = create_zeros(MODE_COUNT * ESTIMATE_SIZE)
            self._probabilities = create_zeros(MODE_COUNT)
            self._mean = create_zeros(STATE_SIZE)
            self._gravity = create_zeros(MAX_DIMENSION)

    @property
    def velocity(self) -> tuple:
        """The estimate at `time_s`, in units per second."""
        return tuple([self._mean[self._dimension + axis] for axis in range(self._dimension)])

    @property
    def acceleration(self) -> tuple:
        """The estimate at `time_s`, in units per second squared."""
        return tuple([self._mean[2 * self._dimension + axis] for axis in range(self._dimension)])

    def predict(self, time_s: float) -> list:
        """Return the expected position at `time_s`."""
        dimension, dt = self._dimension, time_s - self.time_s
        accelerated_s: cython.double = min(dt, MAX_ACCELERATION_TIME_S)
        return [
            self._mean[axis]
            + self._mean[dimension + axis] * dt
            + self._mean[2 * dimension + axis] * accelerated_s * (dt - accelerated_s / 2)
            for axis in range(dimension)
        ]

    def stop(self) -> None:
        """Set the velocity and the acceleration to zero."""
        for index in range(self._dimension, STATE_SIZE):
            self._mean[index] = 0
            for mode in range(MODE_COUNT):
                self._estimates[mode * ESTIMATE_SIZE + MEAN_ROW + index] = 0

    def update(
        self,
        time_s: float,
        point: Any,
        covariance: Any,
        radius: float,
        time_stddev_s: float = 0.0,
        gravity: Any = None,
    ) -> None:
        """Add a measurement, if it is newer than the last.

        Parameters
        ----------
        point, covariance : sequence of float
            Two or three coordinates, and their positive definite covariance in row-major order.
        radius : float
            The ball's, in the units of `point`.
        time_stddev_s : float
            The uncertainty of the time since the previous measurement.
        gravity : sequence of float, optional
            The acceleration of a ball in free fall.
        """
        if time_s <= self.time_s:
            return
        dimension: cython.Py_ssize_t = self._dimension or len(point)
        if dimension > MAX_DIMENSION:
            raise ValueError(f"point has {dimension} coordinates; give at most 3")
        measurement = cython.declare(VectorArray)
        noise = cython.declare(MatrixArray)
        for row in range(dimension):
            measurement[row] = point[row]
            self._gravity[row] = 0 if gravity is None else gravity[row]
            for column in range(dimension):
                noise[row * MAX_DIMENSION + column] = covariance[row * dimension + column]
        self._dimension = dimension
        if self.measurement_count:
            _update_modes(self, time_s - self.time_s, measurement, noise, radius, time_stddev_s)
        else:
            _initialize_modes(self, measurement, noise, radius)
        for index in range(3 * dimension):
            self._mean[index] = 0
            for mode in range(MODE_COUNT):
                mode_mean = self._estimates[mode * ESTIMATE_SIZE + MEAN_ROW + index]
                self._mean[index] += self._probabilities[mode] * mode_mean
        self.time_s = time_s
        self._radius = radius
        self.measurement_count += 1


@cython.cfunc
@cython.exceptval(-1, check=False)
def _initialize_modes(
    motion: MotionFilter,
    measurement: cython.p_double,
    noise: cython.p_double,
    radius: cython.double,
) -> cython.int:
    dimension = motion._dimension
    speed, acceleration = INITIAL_SPEED_RADII * radius, INITIAL_ACCELERATION_RADII * radius
    for mode in range(MODE_COUNT):
        start = mode * ESTIMATE_SIZE
        motion._probabilities[mode] = ENTRY_PROBABILITIES[mode]
        for row in range(dimension):
            motion._estimates[start + MEAN_ROW + row] = measurement[row]
            for column in range(dimension):
                variance = noise[row * MAX_DIMENSION + column] * VARIANCE_FACTORS[mode]
                motion._estimates[start + row * STATE_SIZE + column] = variance
            diagonal = start + (STATE_SIZE + 1) * (dimension + row)
            motion._estimates[diagonal] = speed * speed
            motion._estimates[diagonal + (STATE_SIZE + 1) * dimension] = acceleration * acceleration
    return 0


@cython.cfunc
@cython.exceptval(-1, check=False)
def _update_modes(
    motion: MotionFilter,
    dt: cython.double,
    measurement: cython.p_double,
    noise: cython.p_double,
    radius: cython.double,
    time_stddev_s: cython.double,
) -> cython.int:
    """Do one cycle of the IMM algorithm."""
    dimension = motion._dimension
    updated = cython.declare(ModeEstimateArray)
    estimate = cython.declare(EstimateArray)
    exits = cython.declare(ModeArray)  # the probability of being in each mode, and leaving it
    weights = cython.declare(ModeArray)
    log_probabilities = cython.declare(ModeArray)
    for mode in range(MODE_COUNT):
        exits[mode] = motion._probabilities[mode] * (1 - exponential(-dt / DURATIONS_S[mode]))
    # In perspective, a steady acceleration in space gives one in pixels that is proportional to
    # the cube of the ball's radius. In metres, the radius does not change.
    ratio: cython.double = min(max(radius / motion._radius, 1 / MAX_RADIUS_RATIO), MAX_RADIUS_RATIO)
    motion._acceleration_growth = ratio * ratio * ratio
    max_log_probability: cython.double = -math.inf
    for mode in range(MODE_COUNT):
        for source in range(MODE_COUNT):
            weights[source] = exits[source] * ENTRY_PROBABILITIES[mode]
        weights[mode] += motion._probabilities[mode] - exits[mode]
        log_probability = logarithm(_mix_estimates(motion, weights, estimate))
        _predict_estimate(estimate, motion, mode, dt, radius, time_stddev_s)
        log_probability += _correct_estimate(estimate, dimension, mode, measurement, noise)
        for index in range(ESTIMATE_SIZE):
            updated[mode * ESTIMATE_SIZE + index] = estimate[index]
        log_probabilities[mode] = log_probability
        max_log_probability = max(max_log_probability, log_probability)
    total: cython.double = 0
    for mode in range(MODE_COUNT):
        motion._probabilities[mode] = exponential(log_probabilities[mode] - max_log_probability)
        total += motion._probabilities[mode]
    for mode in range(MODE_COUNT):
        motion._probabilities[mode] /= total
    for index in range(MODE_COUNT * ESTIMATE_SIZE):
        motion._estimates[index] = updated[index]
    return 0


@cython.cfunc
@cython.exceptval(check=False)
def _mix_estimates(
    motion: MotionFilter, weights: cython.p_double, mixed: cython.p_double
) -> cython.double:
    """Write the mean and covariance of the weighted mixture of modes. Return the weights' sum."""
    size = 3 * motion._dimension
    offsets = cython.declare(StateArray)
    total: cython.double = 0
    for mode in range(MODE_COUNT):
        total += weights[mode]
    for index in range(ESTIMATE_SIZE):
        mixed[index] = 0
    for mode in range(MODE_COUNT):
        for index in range(ESTIMATE_SIZE):
            mixed[index] += weights[mode] / total * motion._estimates[mode * ESTIMATE_SIZE + index]
    for mode in range(MODE_COUNT):
        for index in range(STATE_SIZE):
            mode_mean = motion._estimates[mode * ESTIMATE_SIZE + MEAN_ROW + index]
            offsets[index] = mode_mean - mixed[MEAN_ROW + index]
        for row in range(size):
            weighted_offset = weights[mode] / total * offsets[row]
            for column in range(STATE_SIZE):
                mixed[row * STATE_SIZE + column] += weighted_offset * offsets[column]
    return total


@cython.cfunc
@cython.exceptval(-1, check=False)
def _predict_estimate(
    estimate: cython.p_double,
    motion: MotionFilter,
    mode: cython.Py_ssize_t,
    dt: cython.double,
    radius: cython.double,
    time_stddev_s: cython.double,
) -> cython.int:
    """Apply the transition matrix F to the mean and to both sides of the covariance, and add Q."""
    dimension, growth = motion._dimension, motion._acceleration_growth
    squared_speed: cython.double = 0
    for axis in range(dimension):
        for row in range(3 * dimension):
            _advance_axis(estimate, row * STATE_SIZE + axis, dimension, mode, dt, growth)
        _advance_axis(estimate, MEAN_ROW + axis, dimension, mode, dt, growth)
        if HAS_GRAVITY[mode]:
            estimate[MEAN_ROW + axis] += motion._gravity[axis] * dt * dt / 2
            estimate[MEAN_ROW + dimension + axis] += motion._gravity[axis] * dt
            estimate[MEAN_ROW + 2 * dimension + axis] = motion._gravity[axis]
        squared_speed += estimate[MEAN_ROW + dimension + axis] ** 2
    for axis in range(dimension):
        for column in range(3 * dimension):
            _advance_axis(
                estimate, axis * STATE_SIZE + column, dimension * STATE_SIZE, mode, dt, growth
            )
    # The variances that white noise adds to the acceleration and to the velocity within dt.
    jerk: cython.double = dt * (JERK_NOISE[mode] * radius) ** 2
    push: cython.double = dt * (ACCELERATION_NOISE[mode] * radius) ** 2
    # An impulse's time is unknown, so the velocity after it is the mean one only roughly.
    impulse: cython.double = IS_IMPULSE[mode] * (
        (IMPULSE_SPEED_RADII * radius) ** 2 + squared_speed
    )
    for axis in range(dimension):
        p, v, a = axis, dimension + axis, 2 * dimension + axis
        estimate[p * STATE_SIZE + p] += dt * dt * (jerk * dt * dt / 20 + push / 3 + impulse)
        estimate[v * STATE_SIZE + v] += jerk * dt * dt / 3 + push + 2 * impulse
        estimate[a * STATE_SIZE + a] += jerk
        _add_symmetric(estimate, p, v, dt * (jerk * dt * dt / 8 + push / 2 + impulse))
        _add_symmetric(estimate, p, a, jerk * dt * dt / 6)
        _add_symmetric(estimate, v, a, jerk * dt / 2)
        for column in range(dimension):
            speeds = estimate[MEAN_ROW + v] * estimate[MEAN_ROW + dimension + column]
            estimate[p * STATE_SIZE + column] += speeds * time_stddev_s * time_stddev_s
    return 0


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def _advance_axis(
    values: cython.p_double,
    position: cython.Py_ssize_t,
    stride: cython.Py_ssize_t,
    mode: cython.Py_ssize_t,
    dt: cython.double,
    growth: cython.double,
) -> cython.int:
    """Advance a position, and the velocity and acceleration that follow it `stride` apart."""
    acceleration = HAS_ACCELERATION[mode] * values[position + 2 * stride]
    values[position] += dt * (values[position + stride] + dt * acceleration * (2 + growth) / 6)
    values[position + stride] += dt * acceleration * (1 + growth) / 2
    values[position + 2 * stride] = acceleration * growth
    return 0


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def _add_symmetric(
    estimate: cython.p_double,
    row: cython.Py_ssize_t,
    column: cython.Py_ssize_t,
    value: cython.double,
) -> cython.int:
    estimate[row * STATE_SIZE + column] += value
    estimate[column * STATE_SIZE + row] += value
    return 0


@cython.cfunc
@cython.exceptval(check=False)
def _correct_estimate(
    estimate: cython.p_double,
    dimension: cython.Py_ssize_t,
    mode: cython.Py_ssize_t,
    measurement: cython.p_double,
    noise: cython.p_double,
) -> cython.double:
    """Do the Kalman update, and return the measurement's log-likelihood without its constant.

    Gaussian elimination decorrelates the axes, so each is a scalar update, and S needs no inverse.
    """
    innovation = cython.declare(VectorArray)
    variances = cython.declare(MatrixArray)  # S, the innovation's covariance
    gains = cython.declare(GainArray)  # H P, the innovation's covariance with the state
    stamp_variance = (VARIANCE_FACTORS[mode] > 1) * NOISY_STAMP_STDDEV_S * NOISY_STAMP_STDDEV_S
    for row in range(dimension):
        innovation[row] = measurement[row] - estimate[MEAN_ROW + row]
        for column in range(STATE_SIZE):
            gains[row * STATE_SIZE + column] = estimate[row * STATE_SIZE + column]
        for column in range(dimension):
            speeds = estimate[MEAN_ROW + dimension + row] * estimate[MEAN_ROW + dimension + column]
            variances[row * MAX_DIMENSION + column] = (
                estimate[row * STATE_SIZE + column]
                + VARIANCE_FACTORS[mode] * noise[row * MAX_DIMENSION + column]
                + stamp_variance * speeds
            )
    log_likelihood: cython.double = 0
    for axis in range(dimension):
        variance = variances[axis * MAX_DIMENSION + axis]
        log_likelihood -= (innovation[axis] * innovation[axis] / variance + logarithm(variance)) / 2
        for row in range(3 * dimension):
            gain = gains[axis * STATE_SIZE + row] / variance
            estimate[MEAN_ROW + row] += gain * innovation[axis]
            for column in range(STATE_SIZE):
                estimate[row * STATE_SIZE + column] -= gain * gains[axis * STATE_SIZE + column]
        for row in range(axis + 1, dimension):
            factor = variances[row * MAX_DIMENSION + axis] / variance
            innovation[row] -= factor * innovation[axis]
            for column in range(dimension):
                pivot_value = variances[axis * MAX_DIMENSION + column]
                variances[row * MAX_DIMENSION + column] -= factor * pivot_value
            for column in range(STATE_SIZE):
                gains[row * STATE_SIZE + column] -= factor * gains[axis * STATE_SIZE + column]
    # Rounding makes the covariance asymmetric, which would otherwise grow.
    for row in range(3 * dimension):
        for column in range(row):
            estimate[column * STATE_SIZE + row] = estimate[row * STATE_SIZE + column]
    return log_likelihood
