"""The public functions `calibrate_frames` and `read_frames`."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from ball_detector import (
    Detector,
    Frame,
    calibrate_frames,
    load_model,
    read_frames,
    save_model,
)
from ball_detector.errors import CalibrationError, FrameError, InputError, ModelError
from ball_detector.geometry import Circle
from ball_detector.models.serialization import serialize_model
from ball_detector.simulation.render import COLORS, add_noise, draw_ball
from support import encode, scenes

SIZE_PX = (320, 240)
BALLS = [Circle(140 + 8 * index, 120, 24) for index in range(6)]
IMAGES = [scenes.render_ball("red", ball, 5 * index, SIZE_PX) for index, ball in enumerate(BALLS)]
SOURCE_TYPES = ("video", "directory", "bag")


@pytest.fixture
def write_source(request, tmp_path):
    """Return a function that writes IMAGES as one of SOURCE_TYPES at 30 Hz and returns its path."""

    def write_images(source_type):
        if source_type == "video":
            return encode.write_video(tmp_path / "clip.avi", IMAGES)
        if source_type == "bag":
            bags = request.getfixturevalue("bags")
            return bags.write_bag(tmp_path, "mcap", map(encode.to_raw_fields, IMAGES))
        directory = tmp_path / "frames"
        directory.mkdir()
        for index, image in enumerate(IMAGES):
            cv2.imwrite(str(directory / f"{index}.png"), image)
        return directory

    return write_images


def serialize_parameters(model):
    """Return the model's YAML without `source`, which holds the time and the input's name."""
    return serialize_model(replace(model, source={}))


def assert_detects_only(model, image, expected_ball):
    (ball,) = Detector(model).detect(image).balls
    expected = (*expected_ball.center, expected_ball.radius)
    assert (ball.x, ball.y, ball.radius) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("source_type", SOURCE_TYPES)
def test_read_frames_yields_pixels_names_and_stamps_in_order(write_source, source_type):
    frames = list(read_frames(str(write_source(source_type))))
    suffix = ".png" if source_type == "directory" else ""
    assert [frame.name for frame in frames] == [f"{index}{suffix}" for index in range(len(IMAGES))]
    assert np.diff([frame.stamp_ns for frame in frames]) == pytest.approx(1e9 / 30, rel=1e-3)
    max_mean_error = 4 if source_type == "video" else 0  # MJPG is lossy
    for frame, expected in zip(frames, IMAGES, strict=True):
        assert isinstance(frame, Frame)
        assert cv2.absdiff(frame.bgr, expected).mean() <= max_mean_error


def test_read_frames_reads_single_image_and_expands_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    cv2.imwrite(str(tmp_path / "photo.png"), IMAGES[0])
    (frame,) = read_frames("~/photo.png")
    assert np.array_equal(frame.bgr, IMAGES[0])


def test_read_frames_applies_and_validates_frame_rate(write_source):
    directory = write_source("directory")
    stamps_s = [frame.stamp for frame in read_frames(directory, frame_rate=10)]
    assert stamps_s == pytest.approx([0, 0.1, 0.2, 0.3, 0.4, 0.5])
    with pytest.raises(InputError, match="frame rate is 0"):
        read_frames(directory, frame_rate=0)


def test_read_frames_requires_topic_when_bag_has_several(bags, tmp_path):
    bag = bags.write_bag(tmp_path, "mcap", map(encode.to_raw_fields, IMAGES), ("/left", "/right"))
    with pytest.raises(InputError, match="/right"):
        read_frames(bag)
    assert len(list(read_frames(bag, "/right"))) == len(IMAGES)


def test_read_frames_skips_undecodable_frame_and_logs_warning(write_source, caplog):
    directory = write_source("directory")
    (directory / "2.png").write_text("not an image")
    names = [frame.name for frame in read_frames(directory)]
    assert names == ["0.png", "1.png", "3.png", "4.png", "5.png"]
    assert "2.png" in caplog.text


def test_read_frames_raises_before_iteration_when_path_is_missing():
    with pytest.raises(InputError, match=r"missing\.mp4 does not exist"):
        read_frames("missing.mp4")


def test_read_frames_raises_when_directory_is_empty(tmp_path):
    with pytest.raises(InputError, match="no images"):
        read_frames(tmp_path)


@pytest.mark.parametrize("path", [None, 0, ["clip.avi"]], ids=["None", "int", "list"])
def test_read_frames_raises_for_wrong_path_type(path):
    with pytest.raises(TypeError, match="PathLike"):
        read_frames(path)


@pytest.mark.parametrize("source_type", SOURCE_TYPES)
def test_calibrate_frames_returns_same_model_as_fit_command(cli, write_source, source_type):
    source = write_source(source_type)
    model = calibrate_frames(read_frames(source))
    assert_detects_only(model, IMAGES[-1], BALLS[-1])
    save_model(model, "api.yaml")
    cli("fit", source, "-o", "ball.yaml")
    actual = serialize_parameters(load_model("api.yaml"))
    expected = serialize_parameters(load_model("ball.yaml"))
    assert actual == expected


def test_calibrate_frames_options_match_those_of_fit_command(cli, write_source):
    model = calibrate_frames(
        IMAGES, (140, 120, 24), name="crimson", space="rgb", components=2, max_frames=3
    )
    assert model.name == "crimson"
    assert model.space.name == "rgb"
    assert len(model.ball.components) == 2
    options = ("--circle=140,120,24", "--name=crimson", "--space=rgb", "--components=2")
    cli("fit", write_source("directory"), *options, "--frames=3", "-o", "model.yaml")
    assert serialize_parameters(model) == serialize_parameters(load_model("model.yaml"))


def test_calibrate_frames_circle_overrides_automatic_selection():
    image = IMAGES[2].copy()
    blue_ball = Circle(50, 190, 18)
    draw_ball(image, blue_ball, COLORS["blue"])
    assert_detects_only(calibrate_frames([image]), image, BALLS[2])
    assert_detects_only(calibrate_frames([image], (50, 190, 18)), image, blue_ball)


def test_calibrate_frames_stops_reading_at_max_frames_and_writes_no_file():
    images = iter(IMAGES)
    calibrate_frames(images, components=1, max_frames=2)
    assert len(list(images)) == len(IMAGES) - 2
    assert not list(Path().iterdir())  # ROS_HOME and XDG_STATE_HOME are in the working directory


def test_calibrate_frames_raises_when_no_ball_is_visible():
    images = [add_noise(scenes.render_empty_room(*SIZE_PX), seed=seed) for seed in range(3)]
    with pytest.raises(CalibrationError, match="no ball"):
        calibrate_frames(images)


def test_calibrate_frames_raises_when_frames_is_empty():
    with pytest.raises(CalibrationError, match="no frames"):
        calibrate_frames([])


@pytest.mark.parametrize(
    ("frames", "error_type", "error_pattern"),
    [
        pytest.param(None, TypeError, "NoneType", id="None"),
        pytest.param("clip.avi", InputError, "read_frames", id="file name"),
        pytest.param(IMAGES[0], InputError, r"\[image\]", id="single array"),
        pytest.param([None], FrameError, "NoneType", id="None item"),
        pytest.param([IMAGES[0] / 255], FrameError, "float64", id="float item"),
        pytest.param([IMAGES[0][..., 0]], FrameError, r"\(240, 320\)", id="single-channel item"),
    ],
)
def test_calibrate_frames_raises_for_wrong_frames_type(frames, error_type, error_pattern):
    with pytest.raises(error_type, match=error_pattern):
        calibrate_frames(frames)


@pytest.mark.parametrize(
    ("options", "error_type", "error_pattern"),
    [
        ({"circle": 24}, InputError, "x,y,radius"),
        ({"circle": "center"}, InputError, "'center'"),
        ({"circle": (140, 120)}, InputError, "x,y,radius"),
        ({"circle": (900, 120, 24)}, InputError, "320x240"),
        ({"space": "lab"}, ModelError, "'lab'"),
        ({"components": "2"}, InputError, "components"),
        ({"components": 1.5}, InputError, "components"),
        ({"components": 99}, InputError, "1 to 16"),
        ({"max_frames": "3"}, InputError, "max_frames"),
        ({"max_frames": 0}, InputError, "max_frames"),
    ],
)
def test_calibrate_frames_raises_for_invalid_option(options, error_type, error_pattern):
    with pytest.raises(error_type, match=error_pattern):
        calibrate_frames(IMAGES[:1], **options)
