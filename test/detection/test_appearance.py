"""Balls that motion, a lens, holes or a highlight alter, and objects that resemble balls."""

import math
from dataclasses import replace

import cv2
import numpy as np
import pytest

from ball_detector import Camera, Detector, locate
from ball_detector.color.illumination import LightTolerance
from ball_detector.geometry import Circle
from ball_detector.simulation.render import COLORS, add_noise, draw_ball
from support import scenes

DIAMETER_M = 0.067


@pytest.fixture(scope="module")
def detector():
    return Detector(scenes.get_model("orange"))


def render_grey_canvas(width=320, height=240):
    return np.full((height, width, 3), 105, np.uint8)


def create_camera(focal_x_px, focal_y_px):
    matrix = np.array([[focal_x_px, 0, 319.5], [0, focal_y_px, 239.5], [0, 0, 1]])
    return Camera(640, 480, matrix, np.empty(0))


@pytest.mark.parametrize("travel_radii", [1, 2, 4, 6])
@pytest.mark.parametrize(("radius", "angle_rad"), [(12, 0.5), (18, 0), (24, 2.2)])
def test_streak_is_one_ball_at_its_middle(detector, travel_radii, radius, angle_rad):
    canvas = render_grey_canvas()
    travel = travel_radii * radius * np.array([math.cos(angle_rad), math.sin(angle_rad)])
    draw_ball(canvas, Circle(160, 120, radius), COLORS["orange"], motion_blur=tuple(travel))
    (ball,) = detector.detect(add_noise(canvas)).balls
    assert math.hypot(ball.x - 160, ball.y - 120) < 0.4 * radius
    assert ball.radius == pytest.approx(radius, rel=0.15)


@pytest.mark.parametrize("focal_lengths_px", [(224, 224), (500, 333)])
@pytest.mark.parametrize("pixel", [(570, 410), (70, 240), (320, 240)])
def test_position_is_accurate_with_a_wide_lens_or_non_square_pixels(
    detector, focal_lengths_px, pixel
):
    camera = create_camera(*focal_lengths_px)
    ray = camera.back_project(np.array([pixel], float))[0]
    expected = 0.6 * ray / np.linalg.norm(ray)
    (ball,) = detector.detect(scenes.render_sphere(camera, expected, DIAMETER_M, "orange", 0)).balls
    assert np.linalg.norm(locate(ball, camera, DIAMETER_M).xyz - expected) < 0.01 * 0.6


def test_covariance_covers_the_error_of_a_streak_in_a_wide_lens(detector):
    camera, expected = create_camera(224, 224), np.array([0.3, 0.2, 0.3])
    frame = scenes.render_sphere(camera, expected, DIAMETER_M, "orange", 0)
    (ball,) = detector.detect(cv2.blur(frame, (70, 1))).balls
    position = locate(ball, camera, DIAMETER_M)
    error = position.xyz - expected
    assert not ball.packed_edge_points
    assert error @ np.linalg.solve(position.covariance, error) < 7.81  # chi-square, 95%


@pytest.mark.parametrize("radius", [5, 6.5, 9])
def test_ball_is_detected_at_every_offset_from_the_grid(detector, radius):
    for x, y in np.ndindex(12, 12):
        canvas = render_grey_canvas(640, 480)
        draw_ball(canvas, Circle(300 + x, 200 + y, radius), (60, 130, 225))
        assert len(detector.detect(canvas).balls) == 1, (x, y)


@pytest.mark.parametrize("radius", [25, 60, 110])
def test_perforated_ball_is_one_ball(detector, radius):
    canvas = render_grey_canvas()
    draw_ball(canvas, Circle(160, 120, radius), COLORS["orange"])
    for index in range(11):
        hole = 160 + 120j + radius * math.sqrt((index + 0.5) / 15) * np.exp(2.4j * index)
        draw_ball(canvas, Circle(hole.real, hole.imag, 0.13 * radius), (20, 35, 60), gloss=0)
    (ball,) = detector.detect(add_noise(canvas)).balls
    assert (ball.x, ball.y, ball.radius) == pytest.approx((160, 120, radius), abs=1.5)


def test_highlight_is_not_a_ball_of_a_paler_color():
    pale_red = (125, 120, 240)
    calibration = render_grey_canvas()
    draw_ball(calibration, Circle(160, 120, 30), pale_red)
    frames = [scenes.LabeledImage(add_noise(calibration), [Circle(160, 120, 30)])]
    detector = Detector([scenes.get_model("red"), scenes.calibrate_labeled(frames, "pale")])
    canvas = render_grey_canvas()
    draw_ball(canvas, Circle(100, 120, 60), COLORS["red"])
    for x in (90, 250):
        draw_ball(canvas, Circle(x, 105, 14), pale_red, gloss=0)
    balls = detector.detect(add_noise(canvas)).balls
    assert sorted((ball.name, round(ball.x)) for ball in balls) == [("pale", 250), ("red", 100)]


@pytest.mark.parametrize("bgr", [(20, 75, 255), (150, 70, 235)], ids=["orange", "pink"])
def test_red_model_rejects_a_ball_of_a_neighboring_hue(bgr):
    canvas = render_grey_canvas()
    draw_ball(canvas, Circle(80, 120, 30), COLORS["red"])
    draw_ball(canvas, Circle(240, 120, 30), bgr)
    result = Detector(scenes.get_model("red")).detect(add_noise(canvas))
    assert [round(ball.x) for ball in result.balls] == [80]
    assert {rejection.reason for rejection in result.rejected} <= {"weak colour"}


def test_model_with_no_light_tolerance_accepts_every_hue_of_its_gaussians():
    frames = [scenes.render_calibration_frames(color)[0] for color in ("red", "orange", "red")]
    model = replace(scenes.calibrate_labeled(frames), light=LightTolerance())
    for frame in frames:
        assert len(Detector(model).detect(frame.bgr).balls) == 1


@pytest.mark.parametrize("side_px", [12, 14, 16, 24])
def test_blurred_square_is_rejected(detector, side_px):
    canvas = render_grey_canvas(640, 480)
    canvas[240 : 240 + side_px, 320 : 320 + side_px] = 0.9 * np.array(COLORS["orange"])
    result = detector.detect(cv2.GaussianBlur(canvas, (0, 0), 2))
    assert result.balls == []
    assert result.rejected
