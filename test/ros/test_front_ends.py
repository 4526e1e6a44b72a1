"""The command line, the calibration node and the web page calibrate consistently."""

from pathlib import Path

import cv2
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")


from ball_detector import Detector, load_model, save_model
from ball_detector.cli.main import main
from ball_detector.geometry import Circle
from ball_detector.simulation.render import COLORS, add_noise, draw_ball
from support import scenes
from support.ros_harness import CameraFeed
from support.web_client import WebClient, start_web_node

BALL = Circle(120, 90, 20)
FAST_PARAMETERS = {"duration": 0.2, "components": 1, "report": "false"}


def render_frame(*balls):
    """Each of `balls` is a circle and a BGR color."""
    frame = scenes.render_empty_room(240, 180)
    for circle, color in balls:
        draw_ball(frame, circle, color)
    return add_noise(frame, seed=0)


def detect_circles(model_path, frame):
    balls = Detector(load_model(model_path)).detect(frame).balls
    return [(ball.x, ball.y, ball.radius) for ball in balls]


def list_detected_columns(model_path, frame):
    return sorted(round(x) for x, _, _ in detect_circles(model_path, frame))


def connect_client(ros_harness):
    _, url = start_web_node(ros_harness)
    return WebClient(url)


def wait_for_previews(ros_harness, client, condition=lambda: True):
    """Wait for several new previews, so that the latest shows the camera's current frames."""
    client.previews.clear()
    ros_harness.wait_until(lambda: len(client.previews) > 3 and condition())


def test_all_front_ends_accept_and_reject_same_frames(ros_harness, ros_home, capsys):
    ball_frame = render_frame((BALL, COLORS["red"]))
    empty_frame = render_frame()
    # Each clip is periodic, so any part of it has the same fraction of frames with the ball.
    clips = {
        "in every frame": ([ball_frame], True),
        "in three of four frames": ([ball_frame, ball_frame, ball_frame, empty_frame], True),
        "in one of three frames": ([ball_frame, empty_frame, empty_frame], False),
        "in no frame": ([empty_frame], False),
        "grayscale": ([ball_frame[..., [1, 1, 1]]], False),
    }
    model_path = ros_home / "red.yaml"
    save_model(scenes.get_model("red"), model_path)
    ros_harness.start_node("detector_node")
    parameters = FAST_PARAMETERS | {"duration": 1.5, "timeout": 4.0}
    ros_harness.start_node(
        "calibration_node", stay="true", name="red", circle="120,90,20", **parameters
    )
    camera = CameraFeed(ros_harness).play([ball_frame], rate=10)
    with connect_client(ros_harness) as client:
        wait_for_previews(ros_harness, client, lambda: client.balls)
        selection = client.select_ball(BALL.x, BALL.y)
        for clip_name, (frames, is_valid) in clips.items():
            Path(clip_name).mkdir()
            for index in range(12):
                cv2.imwrite(f"{clip_name}/{index}.png", frames[index % len(frames)])
            exit_code = main(["fit", clip_name, "--circle=120,90,20", "--name=red"])
            is_accepted = {"cli": exit_code == 0}
            camera.play(frames)
            wait_for_previews(ros_harness, client)
            is_accepted["node"] = (
                ros_harness.call_trigger("ball_calibration/capture").success
                and ros_harness.call_trigger("ball_calibration/save").success
            )
            task = client.run_calibration(ros_harness.wait_until, selection, "replace", "red")
            is_accepted["web"] = task["stage"] == "done"
            expected = dict.fromkeys(is_accepted, is_valid)
            assert is_accepted == expected, (clip_name, task, capsys.readouterr())
            assert list_detected_columns(model_path, ball_frame) == [BALL.x]


def test_capture_uses_encoding_of_running_detector(ros_harness, ros_home):
    frame = render_frame((BALL, COLORS["red"]))
    CameraFeed(ros_harness).play([frame[..., ::-1]])  # RGB pixels with the encoding bgr8
    detector = ros_harness.start_node("detector_node", encoding="rgb8")
    ros_harness.wait_for_output(detector, "ready")
    ros_harness.run_calibration_node(**FAST_PARAMETERS)
    assert list_detected_columns(ros_home / "ball.yaml", frame) == [BALL.x]


def test_changing_name_mode_or_circle_discards_earlier_captures(ros_harness, ros_home):
    frame = render_frame((Circle(60, 90, 20), COLORS["red"]), (Circle(180, 90, 20), COLORS["blue"]))
    CameraFeed(ros_harness).play([frame])
    ros_harness.start_node(
        "calibration_node", stay="true", name="red", circle="60,90,20", **FAST_PARAMETERS
    )
    for change in ({"circle": "61,90,20"}, {"name": "blue"}, {"mode": "add"}):
        assert ros_harness.call_trigger("ball_calibration/capture").success
        assert ros_harness.set_parameters("ball_calibration", **change).successful
        assert ros_harness.set_parameters("ball_calibration", mode="new").successful
        assert not ros_harness.call_trigger("ball_calibration/save").success, change
    assert ros_harness.set_parameters("ball_calibration", circle="180,90,20").successful
    assert ros_harness.call_trigger("ball_calibration/capture").success
    # Setting the current value keeps the capture.
    assert ros_harness.set_parameters("ball_calibration", name="blue").successful
    assert ros_harness.call_trigger("ball_calibration/save").success
    assert list_detected_columns(ros_home / "blue.yaml", frame) == [180]


def test_background_mode_fails_when_false_positive_is_inseparable(ros_harness, ros_home):
    model_path = ros_home / "orange.yaml"
    save_model(scenes.get_model("orange"), model_path)
    original_bytes = model_path.read_bytes()
    false_positive = (BALL, (45, 135, 235))
    # This true ball is in bluish shade, so it is further from the model than the false positive.
    shaded_ball = (Circle(50, 90, 20), (50, 125, 205))
    shaded_clip = [render_frame(false_positive, shaded_ball)]
    # Here the false positive has exactly the ball's color in one of three frames.
    same_color_clip = [render_frame(false_positive)] * 2 + [render_frame((BALL, COLORS["orange"]))]
    camera = CameraFeed(ros_harness).play(shaded_clip, rate=10)
    ros_harness.start_node("detector_node")
    with connect_client(ros_harness) as client:
        wait_for_previews(ros_harness, client, lambda: len(client.balls) == 2)
        selection = client.select_ball(BALL.x, BALL.y)
        for frames in (shaded_clip, same_color_clip):
            camera.play(frames)
            task = client.run_calibration(ros_harness.wait_until, selection, "background", "orange")
            assert task["stage"] == "failed", len(frames)
            assert "ignore that region" in task["lines"][0]
            assert model_path.read_bytes() == original_bytes
