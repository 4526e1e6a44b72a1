"""Ids through camera motion, high speed, collisions and gaps, and the choice of the target."""

import math

import numpy as np
import pytest

from ball_detector import Ball, Tracker
from ball_detector.errors import InputError
from ball_detector.io.image import ImageBuffer
from support import ground_scenes, scenes
from support.ground_scenes import DIAMETER_M


def collect_ids(frames, rate_hz=30, tracker=None):
    """Track frames that map each ball's key to its `Ball`. Return the ids that each key got."""
    tracker = tracker or Tracker()
    ids = {}
    for index, balls in enumerate(frames):
        for key, track in zip(balls, tracker.update_tracks([*balls.values()], index / rate_hz)):
            ids.setdefault(key, set()).add(track.id)
    return ids


def assert_one_id_each(ids):
    assert [len(ball_ids) for ball_ids in ids.values()] == [1] * len(ids), ids
    assert len(set.union(*ids.values())) == len(ids), ids


@pytest.mark.parametrize("seed", range(10))
def test_static_balls_keep_their_ids_while_the_camera_pans_without_a_pose(seed):
    rng = np.random.default_rng(seed)
    bearings = np.linspace(-0.25, 0.25, 7) + rng.uniform(-0.02, 0.02, 7)
    distances = rng.uniform(1, 3, 7)
    frames = []
    for time_s in np.arange(40) / 10:
        columns = 320 + 500 * np.tan(bearings - 0.25 * math.sin(3.6 * time_s))
        frames.append(
            {
                key: Ball(
                    "a", columns[key] + rng.normal(0, 0.3), 200 + 150 / distance, 17 / distance
                )
                for key, distance in enumerate(distances)
                if not frames or rng.random() > 0.1
            }
        )
    assert_one_id_each(collect_ids(frames, 10))


@pytest.mark.parametrize("ball_count", [1, 6])
def test_static_balls_keep_their_ids_with_a_pose_while_the_camera_turns(ball_count):
    """The balls are alike and evenly spaced, so their common shift alone would be ambiguous."""
    camera = scenes.create_pinhole_camera()
    pipeline = ground_scenes.create_pipeline(camera=camera)
    ids = {}
    for index, yaw_rad in enumerate(ground_scenes.TURNING_YAWS_RAD):
        pose, points, frame = ground_scenes.render_turning_frame(camera, ball_count, yaw_rad)
        image = ImageBuffer.wrap(frame)
        result = pipeline.process_detection(
            image, pipeline.detector.detect(image), index / 10, "", pose, True
        )
        for track in result.tracks:
            point = pose.rotation @ track.position.xyz + pose.origin
            ids.setdefault(np.linalg.norm(points - point, axis=1).argmin(), set()).add(track.id)
    assert len(ids) == ball_count
    assert_one_id_each(ids)


def test_rolling_ball_keeps_its_id_with_a_pose():
    camera = scenes.create_pinhole_camera()
    pipeline = ground_scenes.create_pipeline(camera=camera)
    ids = set()
    for index in range(10):
        pose = ground_scenes.create_pose((0, 0, 0.3), 15, yaw=index)
        points = [[1.5, 0.15 * index - 0.55, DIAMETER_M / 2], [1.2, 0, DIAMETER_M / 2]]
        image = ImageBuffer.wrap(ground_scenes.render_balls(points, pose, camera))
        result = pipeline.process_detection(
            image, pipeline.detector.detect(image), index / 10, "", pose, True
        )
        ids |= {track.id for track in result.tracks}
    assert ids == {1, 2}


@pytest.mark.parametrize("step_radii", [4, 8, 13])
@pytest.mark.parametrize("missed_index", [None, 1, 2])
def test_fast_ball_keeps_its_id_from_its_second_frame(step_radii, missed_index):
    frames = [
        {"static": Ball("a", 320, 420, 5), "fast": Ball("a", 5 * step_radii * index, 100, 5)}
        for index in range(8)
    ]
    if missed_index:
        del frames[missed_index]["fast"]
    assert_one_id_each(collect_ids(frames, 120))


@pytest.mark.parametrize("impact_frame", [5.1, 5.5, 5.9])
@pytest.mark.parametrize("angle_rad", [0, 0.3, 0.8])
def test_balls_keep_their_ids_through_a_collision(impact_frame, angle_rad):
    normal, step = np.exp(1j * angle_rad), 30
    transferred = normal * step * normal.real
    frames = []
    for index in range(12):
        after = max(0, index - impact_frame)
        cue = -20 * normal + step * (index - impact_frame) - transferred * after
        centers = {"cue": cue, "struck": transferred * after}
        frames.append({key: Ball("a", z.real, z.imag, 10) for key, z in centers.items()})
    assert_one_id_each(collect_ids(frames))


def test_thrown_ball_keeps_its_id_for_a_second_behind_an_obstacle():
    frames = [
        {} if 8 <= index < 38 else {0: Ball("a", 8 * index, 1.5 * (index - 22) ** 2, 10)}
        for index in range(45)
    ]
    assert_one_id_each(collect_ids(frames))


@pytest.mark.parametrize("attribute", ["radius", "chromaticity"])
def test_size_and_color_decide_between_equally_near_tracks(attribute):
    appearances = {"radius": (10, 13), "chromaticity": ((0.4, 0.2), (0.3, 0.4))}[attribute]

    def create_frame(*centers):
        return {
            key: Ball("a", *center, **{"radius": 10, attribute: appearances[key]})
            for key, center in enumerate(centers)
        }

    for sign in (-1, 1):
        frames = [create_frame((-20, 0), (20, 0)), create_frame((0, 20 * sign), (0, -20 * sign))]
        assert_one_id_each(collect_ids(frames))


@pytest.mark.parametrize(("timeout", "expected_ids"), [(0.1, {1, 2}), (0.4, {1})])
def test_timeout_sets_how_long_a_track_is_kept(timeout, expected_ids):
    frames = [{} if 3 <= index < 9 else {0: Ball("a", 50, 50, 10)} for index in range(12)]
    assert collect_ids(frames, tracker=Tracker(timeout=timeout)) == {0: expected_ids}


@pytest.mark.parametrize("name", ["timeout", "max_initial_step", "recovery_time"])
@pytest.mark.parametrize("value", [-1, math.nan, math.inf])
def test_invalid_threshold_is_rejected_by_name(name, value):
    with pytest.raises(InputError, match=f"{name} is {value:g}; give"):
        Tracker(**{name: value})


def test_new_ball_becomes_the_target_only_once_it_is_established():
    tracker = Tracker()
    small, large = Ball("a", 100, 100, 10), Ball("a", 400, 100, 30)
    frames = [[small]] * 4 + [[small, large]] * 3
    targets = [tracker.update(balls, index / 30)[0].ball for index, balls in enumerate(frames)]
    assert targets == [small] * 6 + [large]


def test_target_keeps_its_hysteresis_through_a_frame_with_only_a_false_positive():
    tracker = Tracker()
    target, rival = Ball("a", 100, 100, 20), Ball("a", 300, 100, 21)
    frames = [[target]] * 3 + [[target, rival]] * 4 + [[Ball("a", 600, 400, 5)], [target, rival]]
    for index, balls in enumerate(frames):
        first = tracker.update(balls, index / 30)[0].ball
        assert first == (target if target in balls else balls[0])
