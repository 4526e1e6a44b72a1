import numpy as np
import pytest

from ball_detector import Detector, fit_pixels
from ball_detector.calibration.calibrate import calibrate
from ball_detector.calibration.fitting import FitOptions
from ball_detector.calibration.samples import extract_samples
from ball_detector.calibration.training_set import MAX_TRAINING_FRAMES, TrainingFrame, TrainingSet
from ball_detector.color.illumination import relight
from ball_detector.color.spaces import SPACES
from ball_detector.errors import CalibrationError
from ball_detector.geometry import Circle
from ball_detector.simulation.render import COLORS, BouncingScene, add_noise, draw_ball, draw_shape
from support import scenes
from support.calibration import calibrate_frames, capture_frames

BALL = Circle(320, 240, 36)
CORNER_BALL = Circle(590, 430, 22)
BALL_GRID = [
    Circle(70 + 125 * column, 270 + 55 * row, 9 + 3 * row)
    for row in range(4)
    for column in range(5)
]


def capture_training_frames(frames, selection=None):
    return capture_frames(frames, selection).finish().frames


def calibrate_training_frames(training_frames, options=None):
    return calibrate(TrainingSet(training_frames), options or FitOptions(), "test")


def render_balls(bgr_color, balls=(BALL,), seed=0):
    frame = scenes.render_empty_room()
    for ball in balls:
        draw_ball(frame, ball, bgr_color)
    return add_noise(frame, seed=seed)


def count_balls(model, frame):
    return len(Detector(model).detect(frame).balls)


@pytest.mark.parametrize("color", COLORS)
def test_calibration_finds_and_tracks_ball_without_selection(color):
    scene = BouncingScene(color)
    calibration = calibrate_frames(scene.render_frame(index) for index in range(0, 36, 3))
    assert calibration.holdout.metrics.recall == 1
    assert calibration.holdout.metrics.false_positives == 0
    (ball,) = Detector(calibration.model).detect(scene.render_frame(110)).balls
    assert (ball.x, ball.y) == pytest.approx(scene.get_ball(110).center, abs=0.5)


@pytest.mark.parametrize(
    "selection",
    [Circle(320, 240, 36 / 0.8**0.5), Circle(331, 240, 36)],
    ids=["oversized", "offset"],
)
def test_selection_with_20_percent_background_gives_accurate_mask(selection):
    frame = render_balls(COLORS["red"])
    refined_model = calibrate_frames([frame], selection).model
    training_frame = TrainingFrame.create(frame, [selection], [])
    unrefined_model = calibrate_training_frames([training_frame]).model
    test_frame = scenes.render_ball("red", Circle(150, 380, 25), 3)
    rows, columns = np.indices((480, 640))
    expected_mask = np.hypot(columns - 150, rows - 380) <= 25
    for model in (refined_model, unrefined_model):
        mask = Detector(model).detect(test_frame).mask > 0
        iou = (mask & expected_mask).sum() / (mask | expected_mask).sum()
        assert iou >= 0.9


def test_extract_samples_excludes_occluding_finger():
    frame = render_balls(COLORS["blue"])
    draw_shape(frame, [(310, 240), (420, 240)], scenes.SKIN_BGR, 26)
    red, _, blue = extract_samples(frame, [BALL]).ball.T
    assert len(red) > 700
    assert np.mean(red > blue) < 0.01


def test_point_selection_selects_ball_at_that_point():
    frame = render_balls(COLORS["red"])
    draw_ball(frame, Circle(80, 400, 22), COLORS["blue"])
    (circle,) = capture_training_frames([frame], Circle(88, 405, 0))[0].circles
    assert (circle.x, circle.y, circle.radius) == pytest.approx((80, 400, 22), abs=1)


def test_training_frames_are_bounded_and_span_the_capture():
    scene = BouncingScene("red", 320, 240)
    training_frames = capture_training_frames(scene.render_frame(i // 3) for i in range(120))
    assert MAX_TRAINING_FRAMES // 2 <= len(training_frames) <= MAX_TRAINING_FRAMES
    assert training_frames[-1].circles[0].x == pytest.approx(scene.get_ball(39).x, abs=5)


@pytest.mark.parametrize("clutter_type", scenes.CLUTTER_CASES)
def test_calibration_raises_when_frames_show_only_clutter(clutter_type):
    frame = scenes.render_empty_room()
    scenes.draw_case(frame, clutter_type, BALL, COLORS["red"], 1)
    with pytest.raises(CalibrationError, match=r"no ball was found|found in only 1 of 4"):
        calibrate_frames(add_noise(frame, seed=seed) for seed in range(4))


@pytest.mark.parametrize(
    ("frames", "selection", "error_pattern"),
    [
        ([], None, "no frames"),
        ([render_balls(COLORS["red"])[..., [1, 1, 1]]], None, "no colour"),
        ([render_balls((235, 235, 235))], None, "no ball was found"),
        ([render_balls(COLORS["red"])], Circle(100, 400, 30), "not separable"),
        (
            [render_balls(COLORS["red"], [Circle(320, 240, 2.5)])],
            Circle(320, 240, 2.5),
            "too few pixels",
        ),
    ],
    ids=["no frames", "mono image", "white ball", "background selected", "tiny ball"],
)
def test_calibration_raises_for_unusable_input(frames, selection, error_pattern):
    with pytest.raises(CalibrationError, match=error_pattern):
        calibrate_frames(frames, selection)


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("diagonal", [False, True])
def test_calibration_supports_every_color_space_and_covariance_type(space, diagonal):
    training_frames = [
        TrainingFrame.create(frame.bgr, frame.labels, [])
        for frame in scenes.render_calibration_frames("red")[:2]
    ]
    options = FitOptions("red", SPACES[space], 2, diagonal)
    model = calibrate_training_frames(training_frames, options).model
    covariance = model.ball.components[0].covariance
    is_diagonal = np.array_equal(covariance, np.diag(covariance.diagonal()))
    assert is_diagonal == (diagonal or space == "hue")
    assert count_balls(model, render_balls(COLORS["red"])) == 1
    assert count_balls(model, render_balls(COLORS["blue"])) == 0


def test_calibration_succeeds_on_zero_variance_colors():
    frame = np.full((240, 320, 3), (0, 128, 0), np.uint8)
    rows, columns = np.indices((240, 320))
    frame[np.hypot(columns - 160, rows - 120) < 25] = (0, 0, 255)
    model = calibrate_frames([frame]).model
    assert count_balls(model, frame) == 1


def test_single_gaussian_is_maximum_likelihood_estimate_of_samples():
    training_frames = capture_training_frames([render_balls(COLORS["red"])])
    options = FitOptions(space=SPACES["rgb"], components=1)
    (gaussian,) = calibrate_training_frames(training_frames, options).model.ball.components
    samples = training_frames[0].samples.ball
    assert gaussian.mean == pytest.approx(samples.mean(0))
    assert gaussian.covariance == pytest.approx(np.cov(samples.T, bias=True))


def test_extended_model_detects_ball_under_both_illuminations():
    base = scenes.get_model("orange")
    bright_frame = render_balls(COLORS["orange"])
    dark_frame = relight(bright_frame[..., ::-1], -5, -1.0).astype(np.uint8)[..., ::-1]
    assert count_balls(base, dark_frame) == 0
    extended = calibrate_frames([dark_frame], base=base).model
    assert count_balls(extended, bright_frame) == 1
    assert count_balls(extended, dark_frame) == 1
    assert extended.source["captures"] == 2


def test_extending_model_with_different_color_raises():
    with pytest.raises(CalibrationError, match="its own name"):
        calibrate_frames([render_balls(COLORS["blue"])], base=scenes.get_model("orange"))


@pytest.mark.parametrize("space", SPACES)
def test_background_calibration_extends_model_fitted_to_pixels(space):
    base = fit_pixels(scenes.get_model("red").sample_colors(2000), space)
    empty_frame = add_noise(scenes.render_empty_room())
    model = calibrate_frames([empty_frame], base=base, is_background=True).model
    assert model.background
    assert count_balls(model, render_balls(COLORS["red"])) == 1


def test_background_calibration_removes_hard_negative_and_raises_for_ball_color():
    base = scenes.get_model("orange")
    hard_negative_bgr = (45, 135, 235)
    ball_frame = render_balls(COLORS["orange"])
    frames = [render_balls(hard_negative_bgr, seed=seed) for seed in range(3)]
    assert count_balls(base, frames[0]) == 1
    extended = calibrate_frames(frames, base=base, is_background=True).model
    assert count_balls(extended, render_balls(hard_negative_bgr, seed=9)) == 0
    assert count_balls(extended, ball_frame) == 1
    with pytest.raises(CalibrationError, match="ignore that region"):
        calibrate_frames([ball_frame], base=base, is_background=True)


def test_min_radius_adapts_to_smallest_labeled_ball():
    balls = [Circle(100 + 90.3 * index, 150 + 40.6 * index, 2.6) for index in range(5)]
    images = [render_balls(COLORS["orange"], balls, seed) for seed in range(4)]
    model = scenes.calibrate_labeled([scenes.LabeledImage(image, balls) for image in images])
    assert 2 < model.thresholds.min_radius < 2.6
    assert count_balls(model, images[0]) == 5
    assert scenes.get_model("orange").thresholds.min_radius == 4


def test_other_balls_of_same_color_are_training_samples_and_not_false_positives():
    calibration = calibrate_frames([render_balls(COLORS["yellow"], BALL_GRID)])
    assert len(calibration.training_set.frames[0].circles) > 3
    assert calibration.validation.metrics.false_positives == 0
    assert calibration.validation.other_ball_count == 19
    test_frame = render_balls(COLORS["yellow"], BALL_GRID, seed=1)
    assert count_balls(calibration.model, test_frame) == 20


@pytest.mark.parametrize("ball", [CORNER_BALL, Circle(330, 230, 200)], ids=["corner", "large"])
def test_capture_finds_ball_in_corner_or_filling_the_image(ball):
    frame = render_balls(COLORS["red"], [ball])
    (circle,) = capture_training_frames([frame])[0].circles
    assert ball.is_similar(circle)


def test_capture_switches_to_ball_that_appears_at_image_center():
    corner_frame = render_balls(COLORS["blue"], [CORNER_BALL])
    two_ball_frame = corner_frame.copy()
    draw_ball(two_ball_frame, BALL, COLORS["red"])
    assert capture_frames([corner_frame] * 5).collector.is_ambiguous
    session = capture_frames([corner_frame] * 5 + [two_ball_frame] * 10)
    assert not session.collector.is_ambiguous
    assert all(BALL.is_similar(frame.circles[0]) for frame in session.finish().frames)


def test_frames_with_lost_track_count_as_false_negatives():
    ball_frames = [render_balls(COLORS["red"], seed=seed) for seed in range(9)]
    empty_frames = [add_noise(scenes.render_empty_room())] * 3
    recall_line = calibrate_frames(ball_frames + empty_frames).format_validation()[1]
    assert "found: 75%" in recall_line
    assert "lost in 3 of 12 frames" in recall_line


def test_holdout_uses_contiguous_blocks_and_final_model_uses_all_frames():
    """The colour changes in the last quarter, which an interleaved split would not reveal."""
    frames = [render_balls(COLORS["red" if seed < 9 else "blue"], seed=seed) for seed in range(12)]
    training_frames = [TrainingFrame.create(frame, [BALL], []) for frame in frames]
    calibration = calibrate_training_frames(training_frames)
    assert calibration.holdout.metrics.true_positives == 3
    assert calibration.holdout.metrics.false_negatives == 3
    assert count_balls(calibration.model, frames[0]) == 1
    assert count_balls(calibration.model, frames[-1]) == 1


def test_background_calibration_preserves_recall():
    base = scenes.get_model("yellow")
    background = scenes.render_empty_room()
    draw_shape(background, [(20, 20), (620, 20), (620, 200), (20, 200)], (45, 175, 185))
    calibration = calibrate_frames([add_noise(background)], base=base, is_background=True)
    assert calibration.synthetic_recall.calibrated_light >= 0.95
    assert "recall on synthetic balls" in "\n".join(calibration.format_validation())
    for seed in range(5):
        test_frame = render_balls(COLORS["yellow"], BALL_GRID, seed)
        assert count_balls(calibration.model, test_frame) == 20
