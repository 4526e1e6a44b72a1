import pickle
import weakref
from dataclasses import asdict

import numpy as np
import pytest

from ball_detector import Ball, Detector, Settings, annotate, fit_pixels, locate
from ball_detector.color.illumination import relight
from ball_detector.errors import FrameError, InputError
from ball_detector.evaluation.metrics import DetectionMetrics
from ball_detector.geometry import Circle
from ball_detector.simulation.render import COLORS, add_noise, draw_ball
from support import precision, scenes

# In the 48 instances of a case. For every other case the limit is 0.
MAX_ERRORS_BY_CASE = {"touching": 2, "ring": 4, "cable": 2, "jacket": 1}
# Each function returns the same pixels in another memory layout.
MEMORY_LAYOUTS = {
    "negative channel stride": lambda image: image[..., ::-1].copy()[..., ::-1],
    "padded pixels": lambda image: np.dstack([image, image])[..., :3],
    "padded rows": lambda image: np.hstack([image, image])[:, : image.shape[1]],
    "negative row stride": lambda image: image[::-1].copy()[::-1],
    "column-major": np.asfortranarray,
    "read-only": lambda image: np.frombuffer(image.tobytes(), np.uint8).reshape(image.shape),
}


@pytest.fixture(scope="module")
def detector():
    return Detector(scenes.get_model("orange"))


def compute_iou(mask, ball):
    rows, columns = np.indices(mask.shape)
    disc = np.hypot(columns - ball.x, rows - ball.y) <= ball.radius
    return (disc & (mask > 0)).sum() / (disc | (mask > 0)).sum()


def detect_circles(detector, frame):
    """Return (N, 3): the x, y and radius of each detection."""
    balls = detector.detect(frame).balls
    return np.reshape([(ball.x, ball.y, ball.radius) for ball in balls], (-1, 3))


def copy_by_pickling(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize(
    ("case", "max_center_error_px", "max_relative_radius_error"),
    [
        ("unoccluded", 0.2, 0.012),
        ("occluded", 1, 0.02),
        ("truncated", 1, 0.02),
        ("smallest", 0.2, 0.04),
    ],
)
def test_center_and_radius_are_within_tolerance(
    case, max_center_error_px, max_relative_radius_error
):
    center_errors, radius_errors = precision.measure_circle_errors(case, 48).T
    assert center_errors.max() <= max_center_error_px
    assert radius_errors.max() <= max_relative_radius_error


def test_shading_does_not_bias_the_radius_at_a_blurred_edge():
    _, radius_errors = precision.measure_circle_errors("JPEG", 48).T
    assert np.median(radius_errors) < 0.009


@pytest.mark.parametrize("radius", [6, 15, 60])
def test_mask_matches_the_ball_in_area_and_centroid(detector, radius):
    ball = Circle(300.3, 200.7, radius)
    mask = detector.detect(scenes.render_ball("orange", ball)).mask
    assert mask.dtype == np.uint8
    assert mask.shape == (480, 640)
    assert set(np.unique(mask)) == {0, 255}
    assert compute_iou(mask, ball) > (0.95 if radius > 10 else 0.88)
    assert np.argwhere(mask).mean(0) == pytest.approx((ball.y, ball.x), abs=0.3)


def test_mask_excludes_an_occluder_and_is_valid_after_the_frame_is_overwritten(detector):
    ball = Circle(300, 200, 40)
    frame = scenes.render_ball("orange", ball)
    scenes.draw_occluder(frame, ball, 0, 0.3)
    result = detector.detect(frame)
    frame[:] = 0
    assert not result.mask[:, 315:].any()
    assert result.mask[185:215, 270:308].all()


def test_detect_returns_an_empty_result_for_a_background_frame(detector):
    result = detector.detect(add_noise(scenes.render_empty_room()))
    assert result.balls == []
    assert not result.mask.any()


@pytest.mark.parametrize("case", scenes.BALL_CASES + scenes.CLUTTER_CASES)
def test_error_count_is_within_the_limit_for_each_case(detector, case):
    metrics = DetectionMetrics()
    for seed in range(8):
        frame = scenes.render_mixed_cases("orange", seed, (case,))
        metrics.evaluate_frame(detector, frame.bgr, frame.labels)
    assert metrics.error_count <= MAX_ERRORS_BY_CASE.get(case, 0), metrics


@pytest.mark.parametrize("color", ["red", "blue", "green"])
@pytest.mark.parametrize(("stops", "warmth"), [(1, 0), (-1, 0), (0, 0.2), (0, -0.2)])
def test_detect_tolerates_an_illumination_change(color, stops, warmth):
    detector = Detector(scenes.get_model(color))
    metrics = DetectionMetrics()
    for seed in range(3):
        frame = scenes.render_mixed_cases(color, seed, ("plain", "occluded", "cable"))
        relit_rgb = relight(frame.bgr[..., ::-1], stops, warmth).astype(np.uint8)
        metrics.evaluate_frame(detector, relit_rgb[..., ::-1], frame.labels)
    assert metrics.error_count <= 1, metrics


@pytest.mark.parametrize("seed", range(25))
def test_sparse_scan_detects_every_ball_and_matches_a_dense_scan(detector, seed):
    cases = ("plain", "small", "logo", "occluded", "cable", "ring")
    frame = scenes.render_mixed_cases("orange", 2 * seed, cases)
    sparse_circles = detect_circles(detector, frame.bgr)
    dense_circles = detect_circles(detector.with_settings(Settings(scan_step=1)), frame.bgr)
    assert len(sparse_circles) == len(frame.labels)
    for circle in sparse_circles:
        differences_px = np.abs(dense_circles - circle).max(axis=1)
        assert differences_px.min() < 1


def test_detect_ignores_balls_of_other_colors(detector):
    frame = scenes.render_empty_room()
    for index, color in enumerate(("yellow", "blue", "green", "pink")):
        draw_ball(frame, Circle(100 + 140 * index, 200, 40), COLORS[color])
    assert detector.detect(add_noise(frame)).balls == []


def test_unoccluded_ball_ranks_above_an_occluded_ball(detector):
    frame = scenes.render_ball("orange", Circle(200, 200, 50))
    scenes.draw_occluder(frame, Circle(200, 200, 50), 1, 0.3)
    draw_ball(frame, Circle(450, 300, 20), COLORS["orange"])
    first, second = detector.detect(frame).balls
    assert (first.x, second.x) == pytest.approx((450, 200), abs=1.5)
    assert 1 >= first.score > second.score >= 0.5


def test_rejected_regions_have_reasons_and_are_annotated(detector):
    frame = scenes.render_empty_room()
    scenes.draw_case(frame, "ring", Circle(200, 200, 40), COLORS["orange"], 1)
    scenes.draw_case(frame, "sheet", Circle(450, 200, 40), COLORS["orange"], 1)
    result = detector.detect(frame)
    left_reasons = {region.reason for region in result.rejected if region.ellipse.x <= 320}
    right_reasons = {region.reason for region in result.rejected if region.ellipse.x > 320}
    assert left_reasons == {"hollow"}
    assert right_reasons == {"not round"}
    is_annotated = (annotate(frame, result) != frame).any(axis=2)
    assert is_annotated[:, :320].any()
    assert is_annotated[:, 320:].any()


def test_detect_finds_several_colors_in_one_call():
    x_by_color = {"red": 200, "orange": 259, "blue": 450}  # the first two balls touch
    frame = scenes.render_empty_room()
    for color, x in x_by_color.items():
        draw_ball(frame, Circle(x, 200, 30), COLORS[color])
    detector = Detector([scenes.get_model(color) for color in x_by_color])
    balls = detector.detect(add_noise(frame)).balls
    assert len(balls) == 3
    assert {ball.name: ball.x for ball in balls} == pytest.approx(x_by_color, abs=1)


@pytest.mark.parametrize(("radius", "offset"), [(15, 0), (15, 40), (25, 30), (30, 45), (25, 70)])
def test_detect_finds_a_ball_in_front_of_a_larger_ball_of_another_color(radius, offset):
    frame = scenes.render_ball("yellow", Circle(300, 240, 80))
    draw_ball(frame, Circle(300 + offset, 240, radius), COLORS["red"])
    balls = Detector([scenes.get_model("yellow"), scenes.get_model("red")]).detect(frame).balls
    detections = sorted((ball.name, round(ball.x)) for ball in balls)
    assert detections == [("red", 300 + offset), ("yellow", 300)]


def test_ball_of_an_intermediate_color_is_detected_at_most_once():
    detector = Detector([scenes.get_model("orange"), scenes.get_model("red")])
    for fraction in np.linspace(0, 1, 11):
        frame = scenes.render_empty_room()
        color = fraction * np.array(COLORS["red"]) + (1 - fraction) * np.array(COLORS["orange"])
        draw_ball(frame, Circle(300, 200, 40), tuple(color))
        expected_counts = (0, 1) if 0.35 < fraction < 0.65 else (1,)  # it may have neither hue
        assert len(detector.detect(add_noise(frame)).balls) in expected_counts, fraction


def test_result_and_detector_are_picklable_and_do_not_reference_the_frame(detector):
    frame = scenes.render_mixed_cases("orange", 1).bgr
    frame_reference = weakref.ref(frame)
    result = detector.detect(frame)
    unpickled = copy_by_pickling(result)
    assert result.balls
    assert unpickled.balls == result.balls
    assert unpickled.rejected == result.rejected
    assert np.array_equal(unpickled.mask, result.mask)
    assert copy_by_pickling(detector).detect(frame).balls == result.balls
    del frame
    assert frame_reference() is None


def test_color_in_two_models_is_assigned_to_the_more_likely_one():
    rng = np.random.default_rng(0)
    models = [
        fit_pixels(rng.normal((200, mean_green, 40), 12, (900, 3)), name=str(mean_green))
        for mean_green in (60, 85)
    ]
    for green, expected_name in ((64, "60"), (81, "85")):
        frame = scenes.render_empty_room()
        frame[np.hypot(*np.indices((480, 640)) - 200) < 30] = (40, green, 200)
        balls = Detector(models).detect(frame).balls
        assert [ball.name for ball in balls] == [expected_name]


@pytest.mark.parametrize("decision_rule", ["likelihood ratio", "chi-square"])
def test_lookup_table_matches_the_exact_model(decision_rule):
    model = scenes.get_model("orange")
    if decision_rule == "chi-square":
        model = fit_pixels(model.sample_colors(2000))
    frame = scenes.render_mixed_cases("orange", 0).bgr
    expected = model.compute_margin(frame[..., ::-1]) >= 0
    actual = Detector(model).likelihood(frame) > 0
    assert expected.mean() > 0.01
    assert np.mean(actual == expected) >= 0.999


@pytest.mark.parametrize("layout", MEMORY_LAYOUTS)
@pytest.mark.parametrize("size", [(640, 480), (1280, 720)])
def test_detect_is_independent_of_the_memory_layout(detector, layout, size):
    frame = scenes.render_ball("orange", Circle(620, 470, 25), size=size)
    expected = detector.detect(frame).balls
    assert expected
    assert detector.detect(MEMORY_LAYOUTS[layout](frame)).balls == expected


def test_segment_thresholds_the_likelihood_and_includes_rejected_regions(detector):
    frame = scenes.render_mixed_cases("orange", 0, ("sheet", "plain")).bgr
    segmentation = detector.segment(frame)
    assert segmentation.dtype == np.uint8
    assert set(np.unique(segmentation)) == {0, 255}
    assert np.array_equal(segmentation > 0, detector.likelihood(frame) > 0)
    result = detector.detect(frame)
    sheet = result.rejected[0].ellipse
    sheet_pixel = (round(sheet.y), round(sheet.x))
    assert segmentation[sheet_pixel] > result.mask[sheet_pixel]


def test_single_gaussian_likelihood_decreases_to_zero_at_the_chi_square_threshold():
    rng = np.random.default_rng(0)
    model = fit_pixels(rng.normal((200, 90, 60), 12, (5000, 3)).clip(0, 255))
    ramp = np.dstack([np.full((4, 56), 60), np.full((4, 56), 90), [range(200, 256)] * 4])
    likelihood = Detector(model).likelihood(ramp.astype(np.uint8))[0].astype(int)
    assert len(set(likelihood)) > 6
    assert (np.diff(likelihood) <= 0).all()
    assert np.count_nonzero(likelihood) == pytest.approx(12 * 11.34**0.5, abs=3)  # chi-square, 99%


def test_ball_is_a_value_type_that_callers_can_construct(detector):
    (detected,) = detector.detect(scenes.render_ball("orange", Circle(300, 200, 25))).balls
    assert Ball(**asdict(detected)) == detected
    assert copy_by_pickling(detected) == detected
    with pytest.raises(InputError, match="radius 0"):
        Ball("orange", 300, 200, 0)
    constructed = Ball("orange", 300, 200, 25)
    camera = scenes.create_pinhole_camera()
    expected_xyz = locate(detected, camera, 0.067).xyz
    assert locate(constructed, camera, 0.067).xyz == pytest.approx(expected_xyz, abs=0.003)


def test_detect_finds_a_desaturated_ball_with_a_circular_edge():
    detector = Detector(scenes.get_model("green"))
    frame = scenes.render_empty_room()
    color = np.array(COLORS["green"])
    draw_ball(frame, Circle(300, 200, 50), tuple(0.53 * color + 0.47 * color.mean()))
    assert np.mean(detector.segment(frame)[170:230, 270:330] > 0) < 0.5
    balls = detector.detect(add_noise(frame)).balls
    assert [round(ball.x) for ball in balls] == [300]


def test_detect_finds_a_ball_in_speckle_and_among_many_regions(detector):
    cases = scenes.render_worst_cases("orange")
    assert detector.detect(cases["all ball colour"]).balls == []
    for name in ("2% speckle", "20% speckle", "400 small regions"):
        draw_ball(cases[name], Circle(320, 240, 40), COLORS["orange"])
        best = detector.detect(cases[name]).balls[0]
        assert (best.x, best.y) == pytest.approx((320, 240), abs=2), name


@pytest.mark.parametrize(
    "frame",
    [None, np.zeros((9, 9), np.uint8), np.zeros((9, 9, 3)), np.zeros((0, 9, 3), np.uint8)],
    ids=["None", "one channel", "float64", "empty"],
)
def test_detect_raises_for_an_invalid_frame(detector, frame):
    with pytest.raises(FrameError, match=r"give .*uint8"):
        detector.detect(frame)


@pytest.mark.parametrize(
    ("column_count", "row_count", "min_recall"), [(2, 2, 0.9), (3, 2, 0.7), (6, 1, 0.9)]
)
def test_detect_separates_touching_balls(detector, column_count, row_count, min_recall):
    metrics = DetectionMetrics()
    for seed in range(8):
        frame = scenes.render_empty_room()
        balls = [
            Circle(100 + 7.3 * seed + 50 * column, 90 + 23 * seed + 50 * row, 25)
            for column, row in np.ndindex(column_count, row_count)
        ]
        for ball in balls:
            draw_ball(frame, ball, COLORS["orange"])
        metrics.evaluate_frame(detector, add_noise(frame, seed=seed), balls)
    assert metrics.recall >= min_recall
    assert metrics.false_positives <= 1


def test_elongated_clutter_does_not_exhaust_the_candidate_budget(detector):
    frame = scenes.render_ball("orange", Circle(600, 440, 12))
    for row, column in np.ndindex(8, 5):
        top = 20 + 40 * row
        left = 20 + 110 * column
        frame[top : top + 8, left : left + 90] = (25, 93, 204)
    assert [round(ball.x) for ball in detector.detect(frame).balls] == [600]


@pytest.mark.parametrize("space", ["chroma", "rgb", "hue"])
@pytest.mark.parametrize("rgb", [(255, 0, 0), (0, 128, 0), (0, 0, 60)])
def test_zero_variance_model_detects_a_uniform_disc(space, rgb):
    frame = np.full((120, 160, 3), 90, np.uint8)
    frame[np.hypot(*np.indices((120, 160)) - 60) < 20] = rgb[::-1]
    detector = Detector(fit_pixels([rgb] * 50, space))
    assert len(detector.detect(frame).balls) == 1
