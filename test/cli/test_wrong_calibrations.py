"""`fit` saves the model of the intended ball, or fails and changes no model."""

import math
import re
from dataclasses import replace
from pathlib import Path

import cv2
import pytest
from output_parsers import parse_csv_rows

from ball_detector import Detector, fit_pixels, load_model, save_model
from ball_detector.calibration.training_set import TrainingFrame, TrainingSet
from ball_detector.calibration.validation import evaluate_model, validate_holdout
from ball_detector.color.model import Thresholds
from ball_detector.errors import CalibrationError
from ball_detector.geometry import Circle
from ball_detector.simulation.render import COLORS, add_noise, draw_ball
from support import scenes

CENTRAL_BALL = Circle(160, 120, 26)


def render_frame(seed=0, **circles_by_color):
    """Return a frame with a ball for each `color=circle` whose circle is not None."""
    frame = scenes.render_empty_room(320, 240)
    for color, circle in circles_by_color.items():
        if circle is not None:
            draw_ball(frame, circle, COLORS[color])
    return add_noise(frame, seed=seed)


def write_frames(frames):
    Path("frames").mkdir()
    for index, frame in enumerate(frames):
        cv2.imwrite(f"frames/{index}.png", frame)
    return "frames"


def list_detected_colors(model_path):
    detector = Detector(load_model(model_path))
    return [
        color
        for color in ("red", "yellow", "blue")
        if detector.detect(render_frame(**{color: CENTRAL_BALL})).balls
    ]


@pytest.mark.parametrize("first_index", [0, 7])
def test_fit_prefers_moving_ball_to_static_ball(cli, first_index):
    frames = []
    for index in range(20):
        moving_ball = Circle(14 * (index - first_index) + 30, 50, 14)
        is_visible = index >= first_index
        frames.append(
            render_frame(index, red=CENTRAL_BALL, yellow=moving_ball if is_visible else None)
        )
    cli("fit", write_frames(frames), "-o", "model.yaml", "--components", 1)
    assert list_detected_colors("model.yaml") == ["yellow"]


def render_highlight(index):
    x = 160 + 13 * math.sin(index / 3)
    frame = render_frame(index, red=Circle(x, 120, 50))
    return cv2.circle(frame, (round(x), 110), 9, (90, 215, 235), cv2.FILLED, cv2.LINE_AA)


def render_camera_pan(index):
    shift_px = 13 * math.sin(index / 3)
    return render_frame(
        index, red=Circle(160 + shift_px, 120, 40), yellow=Circle(100 + shift_px, 70, 9)
    )


def render_transient_object(index):
    blue_ball = Circle(9 * index - 50, 215, 12) if 8 <= index < 15 else None
    return render_frame(index, red=CENTRAL_BALL, blue=blue_ball)


@pytest.mark.parametrize(
    "render_scene", [render_highlight, render_camera_pan, render_transient_object]
)
def test_fit_prefers_central_ball_to_small_moving_object(cli, render_scene):
    frames = [render_scene(index) for index in range(24)]
    cli("fit", write_frames(frames), "-o", "model.yaml", "--components", 1)
    assert list_detected_colors("model.yaml") == ["red"]


def test_fit_rejects_moving_object_in_under_10_percent_of_frames(cli):
    frames = [
        render_frame(index, red=Circle(30 * index - 470, 120, 20) if 20 <= index < 23 else None)
        for index in range(40)
    ]
    assert "3 of 40" in cli("fit", write_frames(frames), "-o", "model.yaml", fails=True)


def test_validate_holdout_raises_when_recall_is_zero():
    empty_frame = TrainingFrame.create(render_frame(), [CENTRAL_BALL])
    training_set = TrainingSet([empty_frame], found_count=1)
    holdout = evaluate_model(scenes.get_model("red"), training_set)
    with pytest.raises(CalibrationError, match="held-out frames is 0%"):
        validate_holdout(holdout, training_set)


@pytest.mark.parametrize(
    "visible_indices", [range(0, 24, 3), range(0, 24, 8), range(3), range(21, 24)], ids=str
)
def test_fit_rejects_static_object_in_under_half_of_frames(cli, visible_indices):
    frames = [
        render_frame(index, red=CENTRAL_BALL if index in visible_indices else None)
        for index in range(24)
    ]
    error = cli("fit", write_frames(frames), "-o", "model.yaml", fails=True)
    assert "1: --circle=160,120,26" in error
    assert Path("model.candidates.png").exists()
    assert not Path("model.yaml").exists()


@pytest.mark.parametrize("indices", [range(30), range(29, -1, -1)], ids=["leaves", "enters"])
def test_fit_accepts_ball_that_leaves_or_enters_the_image(cli, indices):
    frames = [
        render_frame(index, red=Circle(160 + 22 * index, 120, 20) if index < 9 else None)
        for index in indices
    ]
    output = cli("fit", write_frames(frames), "-o", "model.yaml", "--components", 1)
    recall_percent = int(re.search(r"found: (\d+)%", output)[1])
    assert recall_percent >= 75
    assert list_detected_colors("model.yaml") == ["red"]


def test_fit_with_new_name_skips_ball_of_saved_color(cli, ros_home):
    save_model(scenes.get_model("red"), ros_home / "red.yaml")
    cv2.imwrite("red.png", render_frame(red=CENTRAL_BALL))
    cv2.imwrite("both.png", render_frame(red=CENTRAL_BALL, blue=Circle(60, 150, 20)))
    assert "already saved as 'red'" in cli("fit", "red.png", "--name", "blue", fails=True)
    cli("fit", "both.png", "--name", "blue", "--components", 1)
    assert list_detected_colors(ros_home / "blue.yaml") == ["blue"]


def test_fit_with_name_and_output_prefers_ball_of_unsaved_color(cli, ros_home):
    save_model(scenes.get_model("red"), ros_home / "red.yaml")
    cv2.imwrite("red.png", render_frame(red=CENTRAL_BALL))
    cv2.imwrite("both.png", render_frame(red=CENTRAL_BALL, blue=Circle(60, 150, 20)))
    for source, expected in [("both.png", "blue"), ("red.png", "red")]:
        cli("fit", source, "--name", "new", "-o", "model.yaml", "--components", 1)
        assert list_detected_colors("model.yaml") == [expected]


def test_saved_color_does_not_block_refit_or_fit_of_adjacent_hue(cli, ros_home):
    save_model(scenes.get_model("red"), ros_home / "red.yaml")
    cv2.imwrite("red.png", render_frame(red=CENTRAL_BALL))
    two_ball_frame = render_frame(red=CENTRAL_BALL, orange=Circle(60, 150, 20))
    cv2.imwrite("both.png", two_ball_frame)
    cli("fit", "red.png", "-o", "trial.yaml", "--components", 1)
    cli("fit", "red.png", "--name", "red", "--components", 1)
    cli("fit", "both.png", "--name", "orange", "--components", 1)
    rows = parse_csv_rows(cli("detect", "both.png"))
    assert {row["name"]: round(float(row["x"])) for row in rows} == {"red": 160, "orange": 60}
    detector = Detector(load_model("trial.yaml"))
    assert detector.detect(two_ball_frame).balls


def test_fit_background_preserves_thresholds_and_illumination(cli):
    thresholds = Thresholds(0.95, 1.5, 4.5, min_radius=2.234, score_offset=1.234)
    pixels = scenes.get_model("red").sample_colors(2000)
    model = replace(fit_pixels(pixels, "chroma"), thresholds=thresholds)
    save_model(model, "model.yaml")
    cv2.imwrite("empty.png", render_frame())
    cli("fit", "empty.png", "--background", "-o", "model.yaml")
    extended = load_model("model.yaml")
    assert extended.background
    assert extended.thresholds == thresholds
    assert extended.light == model.light


def test_fit_background_fails_when_false_positive_remains_in_any_frame(cli, model_file):
    path = model_file("red")
    original_bytes = path.read_bytes()
    frames = [render_frame(index, red=CENTRAL_BALL if index == 2 else None) for index in range(6)]
    error = cli("fit", write_frames(frames), "--background", "-o", path, fails=True)
    assert "ignore that region" in error
    assert path.read_bytes() == original_bytes


def test_fit_selects_thrown_tennis_ball_instead_of_poster(cli, shared):
    scene = shared / "scenes/tennis_throw_video"
    cli("fit", scene / "video.mp4", "-o", "model.yaml")
    cli("evaluate", scene / "labels.csv", "--model", "model.yaml", "--min-f1", 0.9)
