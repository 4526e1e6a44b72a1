"""The motion filter against a matrix implementation, and velocities of rendered balls."""

import math

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from ball_detector import Ball, Tracker
from ball_detector.tracking import kalman
from support import ground_scenes, scenes
from support.ground_scenes import DIAMETER_M


def filter_with_matrices(times, points, covariances, gravity):
    """Return the velocities of the textbook IMM filter, for a ball of radius 1."""
    dimension, modes = points.shape[1], kalman.MODES
    identity = np.eye(dimension)
    observation = np.kron([[1, 0, 0]], identity)
    factors = [mode.variance_factor for mode in modes]
    entry = probabilities = np.array([mode.entry_probability for mode in modes])
    means = np.array([points[0] @ observation] * len(modes))
    prior = np.kron(np.diag([0, 400**2, 250**2]), identity)
    errors = np.array([prior + f * observation.T @ covariances[0] @ observation for f in factors])
    velocities = []
    for dt, point, covariance in zip(np.diff(times), points[1:], covariances[1:]):
        stays = np.exp([-dt / mode.duration_s for mode in modes])
        joint = probabilities[:, None] * (np.diag(stays) + np.outer(1 - stays, entry))
        results = []
        for mode, factor, weights in zip(modes, factors, joint.T):
            mean = np.average(means, 0, weights)
            offsets = means - mean
            error = np.average(errors + offsets[:, :, None] * offsets[:, None], 0, weights)
            a = mode.jerk_noise > 0
            transition = np.kron([[1, dt, a * dt**2 / 2], [0, 1, a * dt], [0, 0, a]], identity)
            mean = transition @ mean + mode.has_gravity * np.kron([dt**2 / 2, dt, 1], gravity)
            velocity = mean[dimension : 2 * dimension]
            powers = np.outer([dt**2, dt, 1], [dt**2, dt, 1])
            noise = mode.jerk_noise**2 * dt * powers / [[20, 8, 6], [8, 3, 2], [6, 2, 1]]
            noise[:2, :2] += mode.acceleration_noise**2 * dt * powers[1:, 1:] / [[3, 2], [2, 1]]
            impulse = mode.is_impulse * (80**2 + velocity @ velocity)
            noise[:2, :2] += impulse * powers[1:, 1:] * [[1, 1], [1, 2]]
            error = transition @ error @ transition.T + np.kron(noise, identity)
            variance = observation @ error @ observation.T + factor * covariance
            variance += (factor > 1) * 0.002**2 * np.outer(velocity, velocity)
            gain = error @ observation.T @ np.linalg.inv(variance)
            innovation = point - observation @ mean
            score = math.log(weights.sum()) + multivariate_normal.logpdf(innovation, cov=variance)
            results.append((mean + gain @ innovation, error - gain @ variance @ gain.T, score))
        means, errors, scores = map(np.array, zip(*results))
        probabilities = np.exp(scores - scores.max()) / np.exp(scores - scores.max()).sum()
        velocities.append(probabilities @ means[:, dimension : 2 * dimension])
    return np.array(velocities)


@pytest.mark.parametrize("seed", range(10))
def test_compiled_filter_matches_the_matrix_form(seed):
    rng = np.random.default_rng(seed)
    dimension = 2 + seed % 2
    gravity = rng.normal(0, 200, dimension)
    times = rng.uniform(0.02, 0.06, 25).cumsum()
    roots = rng.normal(0, 0.03, (25, dimension, dimension)) + 0.05 * np.eye(dimension)
    covariances = roots @ roots.transpose(0, 2, 1) + 1e-4 * np.eye(dimension)
    points = np.outer(np.abs(times - 0.5), rng.normal(0, 40, dimension))
    points += np.outer(times**2 / 2, gravity) + rng.normal(0, 0.05, points.shape)
    motion = kalman.MotionFilter()
    actual = []
    for time_s, point, covariance in zip(times, points, covariances):
        motion.update(time_s, point, covariance.ravel(), 1, gravity=gravity)
        actual.append(motion.velocity)
    expected = filter_with_matrices(times, points, covariances, gravity)
    assert np.array(actual[1:]) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("start", "initial_velocity"),
    [
        ((-0.6, 0.3, 1.5), (2.5, -3, 0)),
        ((-0.5, 0.4, 2.5), (2, -3.2, -2)),
        ((0.3, 0.2, 1), (-1, -3, 3)),
    ],
)
def test_velocity_of_a_thrown_ball_is_within_3_percent_from_the_sixth_frame(
    start, initial_velocity
):
    camera, gravity = scenes.create_pinhole_camera(), np.array([0, 9.81, 0])
    pipeline = ground_scenes.create_pipeline(camera=camera)
    for index in range(16):
        time_s = index / 30
        velocity = initial_velocity + gravity * time_s
        center = start + (initial_velocity + velocity) / 2 * time_s
        frame = scenes.render_sphere(camera, center, DIAMETER_M, "red", index)
        (track,) = pipeline.process_image(frame, time_s).tracks
        if index >= 5:
            before, after = scenes.project_points(
                camera, center + np.outer([-1, 1], velocity) * 1e-4
            )
            pixel_velocity = (after - before) / 2e-4
            assert math.dist(track.pixel_velocity, pixel_velocity) < 0.03 * math.hypot(
                *pixel_velocity
            )
            assert math.dist(track.velocity, velocity) < 0.03 * math.hypot(*velocity)


@pytest.mark.parametrize("source_rate_hz", [15, 24, 25])
def test_repeated_frames_do_not_disturb_the_velocity(source_rate_hz):
    tracker = Tracker()
    velocities = []
    for index in range(60):
        x = 200 * (index * source_rate_hz // 30) / source_rate_hz
        (track,) = tracker.update([Ball("a", x, 100, 15)], index / 30)
        velocities.append(track.pixel_velocity)
    assert np.array(velocities[20:])[:, 0] == pytest.approx(200, rel=0.03)


def test_one_repeated_frame_does_not_disturb_the_velocity():
    tracker = Tracker()
    for index in range(20):
        (track,) = tracker.update([Ball("a", 5 * (index - (index == 10)), 100, 15)], index / 30)
        assert index < 2 or track.pixel_velocity == pytest.approx((150, 0), abs=2)
