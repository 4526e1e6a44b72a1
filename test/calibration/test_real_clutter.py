"""A real roll of tape among balls of its colour."""

import cv2
import pytest

from ball_detector import Detector, calibrate_frames
from ball_detector.geometry import Circle


@pytest.mark.parametrize(
    ("training_image", "ball_circle", "test_image", "tape_position"),
    [
        (
            "fuel_yellow/frames/WIN_20260116_16_55_48_Pro-2.jpg",
            (738, 292, 72),
            "001.png",
            (557, 289),
        ),
        ("frc_yellow_clutter/frames/002.png", (280, 88, 35), "004.png", (311, 237)),
    ],
    ids=["other_scene", "same_scene"],
)
def test_tape_roll_is_not_reported_among_balls(
    shared, training_image, ball_circle, test_image, tape_position
):
    training_frame = cv2.imread(str(shared / "scenes" / training_image))
    model = calibrate_frames([training_frame], ball_circle)
    test_frame = cv2.imread(str(shared / "scenes/frc_yellow_clutter/frames" / test_image))
    balls = Detector(model).detect(test_frame).balls
    assert len(balls) >= 2
    assert not any(Circle(*tape_position, 15).contains(ball) for ball in balls)
