import json
from collections import Counter

import numpy as np
import pytest
from output_parsers import parse_counts, parse_csv_rows, parse_metrics

from ball_detector import Camera, Detector, load_model, locate, read_frames
from ball_detector.io.sources import read_image

TRACKING_SCENES = ("bounce_orange_video", "tennis_throw_video")
# The scenes that are also calibrated from their video with no labels, and the options for `fit`.
UNLABELED_FIT_OPTIONS = {
    "bounce_orange_video": (),
    "handheld_orange_video": ("--circle", "910,589,82"),
}


def evaluate_f1(cli, scene, model_path):
    output = cli("evaluate", scene / "labels.csv", "--model", model_path)
    return parse_metrics(output)["F1"]


def compute_lut_agreement(model, frames_directory):
    """Return the fraction of pixels that the lookup table classifies as the exact model does."""
    detector = Detector(model)
    fractions = []
    for frame in read_frames(frames_directory):
        bgr = frame.bgr[::7, ::7]
        expected = model.compute_margin(bgr[..., ::-1]) >= 0
        actual = detector.likelihood(bgr) > 0
        fractions.append(np.mean(actual == expected))
    return np.mean(fractions)


def test_fit_reproduces_published_gaussians(cli, shared):
    samples_directory = shared / "scenes/coursera_yellow/samples"
    published_fits = json.loads((samples_directory / "published_fits.json").read_text())
    rgb_fits = [fit for fit in published_fits if fit["colour_space"] == "RGB"]
    assert len(rgb_fits) == 2
    for expected in rgb_fits:
        samples_path = samples_directory / expected["samples"]
        cli("fit", samples_path, "--space", "rgb", "--components", 1, "-o", "model.yaml")
        (gaussian,) = load_model("model.yaml").ball.components
        assert gaussian.mean == pytest.approx(expected["mu"], abs=1e-3)
        assert gaussian.covariance == pytest.approx(np.array(expected["sigma"]), abs=1e-3)


@pytest.mark.parametrize("samples_file", ["wiesen_rgb.csv", "kaku289_rgb.csv"])
@pytest.mark.parametrize("space", ["chroma", "rgb"])
def test_model_from_published_pixels_detects_every_ball(cli, shared, samples_file, space):
    scene = shared / "scenes/coursera_yellow"
    cli("fit", scene / "samples" / samples_file, "--space", space, "-o", "model.yaml")
    output = cli("evaluate", scene / "labels.csv", "--model", "model.yaml")
    assert parse_counts(output) == (15, 0, 0)
    assert parse_metrics(output)["pixel IoU"] > 0.7


@pytest.mark.parametrize(
    "scene_name",
    [
        "bounce_orange_video",
        "coursera_yellow",
        "frc_yellow_clutter",
        "handheld_orange_video",
        "omni_orange",
        "tennis_throw_video",
        "umd_orange",
    ],
)
def test_real_scene_meets_detection_and_tracking_thresholds(cli, shared, tmp_path, scene_name):
    scene = shared / "scenes" / scene_name
    video_path = scene / "video.mp4"
    model_path = tmp_path / "model.yaml"
    cli("fit", scene / "labels.csv", "-o", model_path)
    labeled_f1 = evaluate_f1(cli, scene, model_path)
    is_overexposed = scene_name == "handheld_orange_video"
    assert labeled_f1 >= (0.85 if is_overexposed else 0.92)
    assert compute_lut_agreement(load_model(model_path), scene / "frames") >= 0.997

    if scene_name in TRACKING_SCENES:
        rows = parse_csv_rows(cli("detect", video_path, "--model", model_path))
        track_lengths = Counter(row["id"] for row in rows if row["id"])
        max_track_length = max(track_lengths.values())
        assert max_track_length > 20
        # Strong motion blur, or a thumb that splits the ball, can produce a second detection.
        assert track_lengths.total() - max_track_length <= 2

    if scene_name in UNLABELED_FIT_OPTIONS:
        decoded_bgr = next(read_frames(video_path)).bgr.astype(int)
        labeled_bgr = read_image(scene / "frames/000.jpg").to_bgr()
        if np.abs(decoded_bgr - labeled_bgr).mean() > 5:
            pytest.skip("this OpenCV decodes the HDR video differently from its labelled frames")
        cli("fit", video_path, "--frames", 30, *UNLABELED_FIT_OPTIONS[scene_name], "-o", model_path)
        assert evaluate_f1(cli, scene, model_path) >= labeled_f1 - 0.06  # 2 of about 20 balls


def test_detect_distinguishes_yellow_and_red_balls(cli, shared):
    scene = shared / "scenes/coursera_yellow"
    cli("fit", scene / "labels.csv", "-o", "yellow.yaml")
    cli("fit", scene / "frames/018.png", "--circle", "121,78,14", "-o", "red.yaml")
    output = cli("detect", scene / "frames", "--model", "yellow.yaml", "--model", "red.yaml")
    rows = parse_csv_rows(output)
    names_per_frame = [
        {row["name"] for row in rows if row["frame"] == f"{number:03}.png"}
        for number in range(1, 19)
    ]
    assert names_per_frame == [{"yellow"}] * 10 + [{"yellow", "red"}] * 8


def test_estimated_range_matches_measured_distance(cli, shared):
    scene = shared / "scenes/umd_orange"
    cli("fit", scene / "labels.csv", "-o", "model.yaml")
    detector = Detector(load_model("model.yaml"))
    # The focal length and the ball diameter are unknown, so one scale factor is fitted for both.
    camera = Camera(480, 640, np.array([[500, 0, 239.5], [0, 500, 319.5], [0, 0, 1]]), np.empty(0))
    ratios_by_split = {"calibrate": [], "test": []}
    for row in parse_csv_rows((scene / "labels.csv").read_text()):
        if row["distance_m"]:
            ball = detector.detect(read_image(scene / row["file"])).balls[0]
            estimated_range_m = np.linalg.norm(locate(ball, camera, 0.07).xyz)
            ratios_by_split[row["split"]].append(estimated_range_m / float(row["distance_m"]))
    scale_factor = np.median(ratios_by_split["calibrate"])
    errors = np.abs(np.array(ratios_by_split["test"]) / scale_factor - 1)
    print(f"{len(errors)} ranges: median error {np.median(errors):.1%}, max {errors.max():.1%}")
    assert np.median(errors) < 0.02
