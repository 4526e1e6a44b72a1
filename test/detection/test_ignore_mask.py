import csv
import io
import pickle

import cv2
import numpy as np
import pytest

from ball_detector import Detector, Settings, annotate, load_model
from ball_detector.detection.ignore_mask import IgnoreMask
from ball_detector.errors import InputError
from ball_detector.geometry import Circle
from ball_detector.simulation.render import COLORS, add_noise, draw_ball
from support import scenes

TOP_HALF = "0,0,1,0.5"


def render_red_balls(balls, size=(640, 480)):
    frame = scenes.render_empty_room(*size)
    for ball in balls:
        draw_ball(frame, ball, COLORS["red"])
    return add_noise(frame)


def detect_circles(detector, frame):
    return [Circle(ball.x, ball.y, ball.radius) for ball in detector.detect(frame).balls]


@pytest.mark.parametrize("seed", range(6))
def test_ignore_mask_removes_exactly_the_balls_whose_centers_it_covers(seed):
    rng = np.random.default_rng(seed)
    height = rng.integers(700, 1080)
    width = 1001 + seed
    frame = scenes.render_many_balls("red", 60, seed).bgr[:height, :width]
    left, top = rng.uniform(0, 0.5, 2)
    ignore_mask = IgnoreMask([left, top, left + 0.4, top + 0.45])
    model = scenes.get_model("red")
    all_circles = detect_circles(Detector(model), frame)
    expected = ignore_mask.filter_circles(all_circles, frame.shape)
    assert 0 < len(expected) < len(all_circles)

    detector = Detector(model, Settings(ignore=ignore_mask))
    detector = pickle.loads(pickle.dumps(detector))
    actual = detect_circles(detector, frame)
    assert len(actual) == len(expected)
    for circle in expected:
        assert any(circle.is_similar(detection) for detection in actual)
    is_ignored = ignore_mask.get_mask(width, int(height))
    assert not detector.segment(frame)[is_ignored].any()


def test_ignored_clutter_produces_no_candidates_at_any_image_size():
    detector = Detector(scenes.get_model("red"), Settings(ignore="0,0,1,1"))
    clutter = scenes.render_worst_cases("red")["400 small regions"]
    for frame in (clutter, clutter.transpose(1, 0, 2), clutter[:99, :77]):
        result = detector.detect(frame)
        assert result.balls == []
        assert result.rejected == []
        assert not result.is_cut_short


def test_ignore_mask_accepts_strings_sequences_and_image_paths(tmp_path):
    image = np.full((60, 80, 3), 255, np.uint8)
    image[:30] = 0
    cv2.imwrite(str(tmp_path / "a b.png"), image)
    cv2.imwrite(str(tmp_path / "grey.png"), image[..., 0])
    quadrants = ["0,0,0.5,0.5", " [0.5, 0, 1, 0.5] "]
    values = [
        TOP_HALF,
        quadrants,
        ";".join(quadrants),
        [0.0, 0.0, 1.0, 0.5],
        [(0, 0, 1, 0.5)],
        str(tmp_path / "a b.png"),
        [tmp_path / "grey.png"],
    ]
    for value in values:
        row_sums = IgnoreMask(value).get_mask(640, 480).sum(axis=1)
        assert row_sums.tolist() == [640] * 240 + [0] * 240, value
    assert not IgnoreMask([""])


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [
        ("0,0,640,100", "normalized"),
        ("0.5,0,0.2,1", "not a box"),
        ("0,0,nan,1", "not a box"),
        ("0,0,1", "left,top,right,bottom"),
        ("missing.png", "check the path"),
        ([TOP_HALF] * 65, "over 64"),
    ],
)
def test_ignore_mask_raises_for_an_invalid_value(value, expected_message):
    with pytest.raises(InputError, match=expected_message):
        IgnoreMask(value)


def test_ignore_option_applies_to_fit_and_detect(cli, tmp_path):
    image_path = tmp_path / "frame.png"
    model_path = tmp_path / "model.yaml"
    annotated_path = tmp_path / "annotated.png"
    frame = render_red_balls([Circle(150, 400, 20)])
    draw_ball(frame, Circle(320, 200, 30), COLORS["blue"])
    draw_ball(frame, Circle(500, 100, 30), COLORS["red"])
    cv2.imwrite(str(image_path), frame)
    inputs = (image_path, "--ignore", TOP_HALF)

    assert "first at (150, 400)" in cli("fit", *inputs, "-o", model_path)
    assert len(Detector(load_model(model_path)).detect(frame).balls) == 2

    output = cli("detect", *inputs, "--model", model_path, "--annotated", annotated_path)
    rows = csv.DictReader(io.StringIO(output))
    assert [round(float(row["x"])) for row in rows] == [150]
    annotated = cv2.imread(str(annotated_path))
    assert annotated[:240].mean() < 0.6 * frame[:240].mean()
    assert np.array_equal(annotated[240:, 320:], frame[240:, 320:])

    error_message = cli("fit", *inputs, "--circle=320,200,30", "-o", model_path, fails=True)
    assert "`ignore` excludes" in error_message


@pytest.mark.parametrize(
    ("size", "ball_count", "radius"), [((160, 120), 3, 12), ((640, 480), 50, 14)]
)
def test_annotation_labels_are_small_and_do_not_overlap_balls(size, ball_count, radius):
    balls = [
        Circle(30 + 50 * (index % 10), 45 + 45 * (index // 10), radius)
        for index in range(ball_count)
    ]
    frame = render_red_balls(balls, size)
    result = Detector(scenes.get_model("red")).detect(frame)
    track_ids = [(ball, 100 + index) for index, ball in enumerate(result.balls)]
    is_label = (annotate(frame, result, track_ids) == 40).all(axis=2)
    assert len(result.balls) == ball_count
    assert 0 < is_label.mean() < 0.06
    assert not is_label[result.mask > 0].any()
