"""Weak candidates that continue a track, in the pipeline and on the command line."""

import csv
import io
import math
from functools import cache

import cv2
import numpy as np
import pytest
from scipy.special import expit, logit

from ball_detector import Detector, Pipeline, PipelineConfig, Settings
from ball_detector.geometry import Circle
from ball_detector.simulation.render import COLORS, draw_ball
from support import encode, scenes


def render_frame(x, is_weak=False, radius=24, background=None):
    canvas = np.full((240, 320, 3), 100, np.uint8) if background is None else background.copy()
    draw_ball(canvas, Circle(x, 60, radius), COLORS["red"])
    if is_weak:
        scenes.draw_occluder(canvas, Circle(x, 60, radius), math.pi / 2, 0.1)
    return canvas


@cache
def choose_min_score():
    """Return a threshold between a whole and a held ball, whatever the classifier's weights."""
    detector = Detector(scenes.get_model("red"), Settings(min_score=0.01))
    held, whole = (logit(detector.detect(render_frame(60, weak)).balls[0].score) for weak in (1, 0))
    return float(expit(min(held + 2, (held + whole) / 2)))


@cache
def create_detector():
    return Detector(scenes.get_model("red"), Settings(min_score=choose_min_score()))


def process_frames(frames, **config):
    pipeline = Pipeline(create_detector(), PipelineConfig(**config))
    return [pipeline.process_image(frame, index / 30) for index, frame in enumerate(frames)]


def count_tracks(frames, **config):
    return [len(result.tracks) for result in process_frames(frames, **config)]


def test_weak_candidate_continues_a_confirmed_track_with_its_mask():
    frames = [render_frame(60 + 8 * index, is_weak=index in (4, 5)) for index in range(8)]
    assert create_detector().detect(frames[4]).balls == []
    results = process_frames(frames)
    assert [[track.id for track in result.tracks] for result in results] == [[1]] * 8
    (track,), detection = results[4].tracks, results[4].detection
    assert track.ball.score < choose_min_score()
    assert (track.ball.x, track.ball.y) == pytest.approx((92, 60), abs=3)
    assert detection.balls == [track.ball]
    assert detection.mask[40, 92] == 255
    assert detection.rejected == []
    assert count_tracks(frames, recovery_time=0) == [1, 1, 1, 1, 0, 0, 1, 1]


def test_weak_candidate_neither_starts_a_track_nor_continues_a_new_one():
    frames = [render_frame(60, is_weak=index != 3) for index in range(6)]
    assert count_tracks(frames) == [0, 0, 0, 1, 0, 0]


def test_weak_candidates_alone_keep_a_track_only_for_the_recovery_time():
    frames = [render_frame(60)] * 4 + [render_frame(60, is_weak=True)] * 10
    assert count_tracks(frames, recovery_time=0.15) == [1] * 8 + [0] * 6


@pytest.mark.parametrize(("x", "radius"), [(160, 24), (60, 40)], ids=["position", "size"])
def test_weak_candidate_must_match_the_track(x, radius):
    last_frame = render_frame(x, is_weak=True, radius=radius)
    assert create_detector().detect(last_frame).has_weak_balls
    assert count_tracks([render_frame(60)] * 4 + [last_frame])[-1] == 0


def test_unrelated_photo_does_not_continue_a_track():
    rng = np.random.default_rng(0)
    backgrounds = cv2.resize(rng.uniform(30, 220, (5, 4, 5)), (320, 240)).astype(np.uint8)
    frames = [
        render_frame(60, index == 4, background=np.dstack([backgrounds[..., index]] * 3))
        for index in range(5)
    ]
    assert create_detector().detect(frames[-1]).has_weak_balls
    assert count_tracks(frames) == [1, 1, 1, 1, 0]


@pytest.mark.parametrize("source_type", ["video", "directory", "partly labelled video"])
def test_evaluate_recovers_the_same_balls_as_detect(cli, model_file, tmp_path, source_type):
    frames = [render_frame(60 + 8 * index, is_weak=index in (5, 6)) for index in range(8)]
    source = encode.write_video(tmp_path / "clip.avi", frames, codec="FFV1")
    if source_type == "directory":
        (source := tmp_path / "frames").mkdir()
        for index, frame in enumerate(frames):
            cv2.imwrite(str(source / f"{index}.png"), frame)
    options = "--model", model_file("red"), "--min-score", choose_min_score()
    header, *lines = cli("detect", source, *options).splitlines()
    scores = [
        float(row["score"]) for row in csv.DictReader(io.StringIO("\n".join([header, *lines])))
    ]
    assert [score < choose_min_score() for score in scores] == [
        index in (5, 6) for index in range(8)
    ]
    first_index = 5 if source_type == "partly labelled video" else 0
    (tmp_path / "run.csv").write_text("\n".join([header, *lines[first_index:]]))
    assert "F1: 1.000" in cli("evaluate", tmp_path / "run.csv", "--source", source, *options)


def test_annotated_image_shows_a_trail_and_a_velocity_arrow():
    results = process_frames([render_frame(40 + 15 * index) for index in range(8)])
    for result, is_moving in ((results[0], False), (results[-1], True)):
        x = round(result.tracks[0].ball.x)
        is_drawn = (result.draw_debug_image("annotated") != result.image.to_bgr()).any(2)[60]
        assert is_drawn[x + 35 : x + 60].all() == is_moving
    assert is_drawn[45:110].all()
