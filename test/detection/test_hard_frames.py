"""Regression tests on frames that caused false negatives or false positives."""

import math

import cv2
import numpy as np
import pytest

from ball_detector import Detector, Settings
from ball_detector.evaluation.metrics import DetectionMetrics
from ball_detector.geometry import Circle
from ball_detector.simulation.render import COLORS, BouncingScene, add_noise, draw_ball
from support import scenes


@pytest.fixture(params=["orange", "blue", "yellow"])
def color(request):
    return request.param


def draw_balls(canvas, balls, color):
    for ball in balls:
        draw_ball(canvas, ball, COLORS[color])


def render_balls(balls, color):
    canvas = scenes.render_empty_room()
    draw_balls(canvas, balls, color)
    return canvas


def is_match(detection, label):
    tolerance_px = 1 + 0.08 * label.radius
    center_error = math.hypot(detection.x - label.x, detection.y - label.y)
    return max(center_error, abs(detection.radius - label.radius)) < tolerance_px


def assert_detections(color, canvas, required, optional=()):
    """Assert that the detections are all of `required`, any of `optional`, and nothing else."""
    frame = add_noise(cv2.GaussianBlur(canvas, (0, 0), 0.7), 2)
    unmatched = Detector(scenes.get_model(color)).detect(frame).balls
    for label in [*required, *optional]:
        matches = [detection for detection in unmatched if is_match(detection, label)]
        assert matches or label in optional, (label, unmatched)
        if matches:
            unmatched.remove(matches[0])
    assert unmatched == []


@pytest.mark.parametrize(("period_px", "thickness_px"), [(12, 4), (18, 7), (35, 15)])
def test_detect_finds_small_balls_beside_a_net_of_their_color(color, period_px, thickness_px):
    canvas = scenes.render_empty_room()
    scenes.draw_net(canvas[:, :530], period_px, thickness_px, COLORS[color])
    balls = [Circle(590, 430, 8), Circle(585, 90, 5)]
    draw_balls(canvas, balls, color)
    assert_detections(color, canvas, balls)


@pytest.mark.parametrize("net_intensity", [30, 230])
def test_detect_finds_a_ball_behind_a_net(color, net_intensity):
    balls = [Circle(322, 247, 100)]
    canvas = render_balls(balls, color)
    scenes.draw_net(canvas, 16, 2, (net_intensity,) * 3)
    assert_detections(color, canvas, balls)


def test_ball_with_an_overexposed_center_is_detected_with_a_filled_mask(color):
    balls = [Circle(300, 240, 90)]
    canvas = render_balls(balls, color)
    cv2.circle(canvas, (300, 240), 54, (255, 255, 255), -1)
    assert_detections(color, canvas, balls)
    mask = Detector(scenes.get_model(color)).detect(canvas).mask
    assert mask[200:280, 260:340].all()


@pytest.mark.parametrize("separation_radii", [0.6, 1.0, 1.5])
def test_detect_separates_overlapping_balls(color, separation_radii):
    front = Circle(320, 350, 30)
    rear = Circle(320 + 30 * separation_radii, 350, 30)
    canvas = render_balls([rear, front], color)
    if separation_radii < 1:
        assert_detections(color, canvas, [front], optional=[rear])
    else:
        assert_detections(color, canvas, [front, rear])


def test_detect_finds_every_ball_in_a_cluster(color):
    balls = [
        Circle(150 + 58 * (column + row % 2 / 2), 140 + 46 * row, 30)
        for row, column in np.ndindex(4, 6)
    ]
    assert_detections(color, render_balls(balls, color), balls)


def test_detect_finds_a_desaturated_ball_beside_a_saturated_ball(color):
    saturated = Circle(200, 300, 40)
    desaturated = Circle(450, 200, 14)
    canvas = render_balls([saturated], color)
    bgr = np.array(COLORS[color])
    draw_ball(canvas, desaturated, tuple(0.7 * (0.85 * bgr + 0.15 * bgr.mean())))
    assert_detections(color, canvas, [saturated, desaturated])


def test_detect_finds_a_ball_that_fills_the_frame(color):
    balls = [Circle(330, 235, 260)]
    assert_detections(color, render_balls(balls, color), balls)


def test_detect_finds_1000_balls_with_default_settings():
    frame = scenes.render_many_balls("orange", 1000)
    result = Detector(scenes.get_model("orange")).detect(frame.bgr)
    metrics = DetectionMetrics()
    metrics.add_frame(result.balls, frame.labels, frame.bgr.shape)
    assert metrics.true_positives == 1000
    assert metrics.false_positives == 0
    assert not result.is_cut_short


def test_exhausted_candidate_budget_is_reported_until_max_regions_is_increased():
    frame = scenes.render_worst_cases("orange")["400 small regions"]
    model = scenes.get_model("orange")
    assert Detector(model).detect(frame).is_cut_short
    assert not Detector(model, Settings(max_regions=5000)).detect(frame).is_cut_short


@pytest.mark.parametrize(("codec", "suffix"), [("MJPG", "avi"), ("mp4v", "mp4")])
def test_demo_clutter_is_rejected_after_video_compression(color, codec, suffix, tmp_path):
    scene = BouncingScene(color)
    path = str(tmp_path / f"demo.{suffix}")
    writer = cv2.VideoWriter(path, cv2.VideoWriter_fourcc(*codec), 30, (640, 480))
    for index in range(90):
        writer.write(scene.render_frame(index))
    writer.release()
    detector = Detector(scenes.get_model(color))
    reader = cv2.VideoCapture(path)
    metrics = DetectionMetrics()
    for index in range(90):
        _, frame = reader.read()
        metrics.evaluate_frame(detector, frame, [scene.get_ball(index)])
    assert metrics.true_positives == 90
    assert metrics.false_positives <= (0 if color == "yellow" else 2)  # the demo's default colour


@pytest.mark.parametrize("color", ["yellow", "blue"])
def test_detect_finds_a_small_ball_when_the_grid_samples_only_its_highlight(color):
    detector = Detector(scenes.get_model(color))
    rng = np.random.default_rng(0)
    for seed in range(4):
        canvas = scenes.render_empty_room(seed=seed)
        centers = [30 + 38 * np.array(cell) + rng.uniform(0, 12, 2) for cell in np.ndindex(15, 11)]
        draw_balls(canvas, [Circle(x, y, 4.3) for x, y in centers], color)
        balls = detector.detect(add_noise(canvas, seed=seed)).balls
        assert len(balls) == len(centers)
