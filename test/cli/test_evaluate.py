import json
import re
import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest
from output_parsers import parse_counts, parse_metrics

from ball_detector import Detector, load_model, read_frames, save_model
from ball_detector.cli.main import main
from ball_detector.geometry import Circle
from ball_detector.io.stream import Source
from ball_detector.io.writers import OverwritePolicy, open_frame_writer, write_image
from ball_detector.simulation.render import COLORS, add_noise, draw_ball, draw_clutter
from support import encode, scenes

BLUE_BALL = Circle(180, 130, 16)
CABLE = Circle(60, 140, 25)


def get_red_ball(index):
    return Circle(40 + 8 * index, 60, 14)


def render_frame(index):
    """Return a frame with a moving red ball if `index` < 7, and a blue ball if `index` < 2."""
    canvas = scenes.render_empty_room(240, 180)
    draw_clutter(canvas, "cable", CABLE, COLORS["red"])
    if index < 7:
        draw_ball(canvas, get_red_ball(index), COLORS["red"])
    if index < 2:
        draw_ball(canvas, BLUE_BALL, COLORS["blue"])
    return add_noise(canvas, seed=index)


FRAMES = [render_frame(index) for index in range(8)]


def write_video(path, images):
    """Write `images` with the video writer that `detect --annotated` uses. Return `path`."""
    with open_frame_writer(path, Source(iter(()), None), OverwritePolicy()) as write_frame:
        for image in images:
            write_frame(None, image)
    return path


@pytest.fixture
def frames_directory(tmp_path):
    """Return a directory of FRAMES, with file names that `detect` escapes in its CSV."""
    directory = tmp_path / "frames"
    for index, image in enumerate(FRAMES):
        write_image(directory / f"={index}.png", image)
    return directory


@pytest.fixture
def save_models(tmp_path):
    """Return a function that saves a model for each `name=color` and returns `--model` options."""

    def save_named_models(**colors_by_name):
        options = []
        for name, color in colors_by_name.items():
            path = tmp_path / f"{name}.yaml"
            save_model(replace(scenes.get_model(color), name=name), path)
            options += ["--model", path]
        return options

    return save_named_models


@pytest.fixture
def detections_csv(cli, frames_directory, save_models, tmp_path):
    """Return the path of the CSV that `detect` writes for the red and blue balls."""
    path = tmp_path / "detections.csv"
    cli("detect", frames_directory, *save_models(red="red", blue="blue"), "--csv", path)
    return path


@pytest.mark.parametrize("source_type", ["mcap", "sqlite3", "video", "directory"])
def test_evaluate_checks_models_against_saved_detections(
    cli, request, frames_directory, save_models, tmp_path, source_type
):
    if source_type == "directory":
        source = frames_directory
    elif source_type == "video":
        source = write_video(tmp_path / "match.avi", FRAMES)
    else:
        bags = request.getfixturevalue("bags")
        source = bags.write_bag(tmp_path, source_type, map(encode.to_raw_fields, FRAMES))
    cli("detect", source, *save_models(red="red", blue="blue"), "--csv", "detections.csv")
    command = ("evaluate", "detections.csv", "--source", source, "--min-f1", 0.95)

    output = cli(*command, *save_models(red="red", blue="blue"))
    assert "frames: 8\nhits: 9\nmisses: 0\nfalse alarms: 0\nF1: 1.000" in output
    assert re.search(r"^red +7 +0 +0 +1.000.*\nblue +2 +0 +0 +1.000", output, re.MULTILINE)
    assert "F1 is 0.0000" in cli(*command, *save_models(red="blue", blue="red"), fails=True)
    assert "--min-f1 0.95" in cli(*command, *save_models(red="yellow", blue="blue"), fails=True)
    assert "--class" in cli(*command, *save_models(red="red"), fails=True)
    output = cli(*command, *save_models(new="red"), "--class", "red")
    assert parse_metrics(output)["hits"] == 7


def test_min_f1_applies_to_each_color(cli, detections_csv, frames_directory, save_models):
    model_options = save_models(red="red", blue="yellow")
    command = ("evaluate", detections_csv, "--source", frames_directory, *model_options)
    assert parse_metrics(cli(*command))["F1"] == 0.875
    assert "F1 of 'blue' is 0.0000" in cli(*command, "--min-f1", 0.8, fails=True)


def test_evaluate_lists_errors_and_writes_montage(
    cli, detections_csv, frames_directory, save_models
):
    header, *rows = detections_csv.read_text().splitlines()
    cable_row = "'=7.png,0,red,60,140,12"
    background_row = "'=7.png,0,blue,200,30,12"
    labels = "\n".join([header, cable_row, *reversed(rows), background_row])
    # Label the blue ball, at x = 179 or 180, as red.
    detections_csv.write_text(re.sub(r",blue,(179|18)", r",red,\1", labels))
    model_options = save_models(red="red", blue="blue")
    command = ("evaluate", detections_csv, "--source", frames_directory, *model_options)

    output = cli(*command, "--sheet", "montage.png")
    assert re.findall(r"^(\S+): (\d missed, \d false)", output, re.MULTILINE) == [
        ("=7.png", "2 missed, 0 false"),
        ("=1.png", "1 missed, 1 false"),
        ("=0.png", "1 missed, 1 false"),
    ]
    assert "missed red at (180, 130): detected as blue" in output
    assert "false blue at (180, 130): overlaps a label of red" in output
    assert "missed blue at (200, 30): 0% has its colour" in output
    tile_mask = np.uint8(cv2.imread("montage.png").max(axis=2) > 40)
    component_count, _ = cv2.connectedComponents(cv2.erode(tile_mask, np.ones((99, 99))))
    assert component_count > 4
    assert "input" in cli(*command, "--sheet", frames_directory / "=0.png", fails=True)


def test_evaluate_fails_for_missing_frames_and_reports_unlabeled_frames(
    cli, save_models, tmp_path, capsys
):
    full_video = write_video(tmp_path / "full.avi", FRAMES)
    short_video = write_video(tmp_path / "short.avi", FRAMES[:5])
    model_options = save_models(red="red")
    command = ("evaluate", "detections.csv", *model_options)
    cli("detect", full_video, *model_options, "--csv", "detections.csv")
    assert "--source" in cli(*command, fails=True)

    exit_code = main([str(argument) for argument in (*command, "--source", short_video)])
    stdout, stderr = capsys.readouterr()
    assert exit_code == 1
    assert parse_metrics(stdout)["frames"] == 5
    assert "3 of the 8 frames" in stderr

    cli("detect", short_video, *model_options, "--csv", "detections.csv")
    assert "not scored: 3 frames" in cli(*command, "--source", full_video)


def test_min_f1_fails_without_labeled_balls_or_out_of_range(cli, frames_directory, save_models):
    model_options = save_models(ball="yellow")
    cli("detect", frames_directory, *model_options, "--csv", "detections.csv")
    command = ("evaluate", "detections.csv", "--source", frames_directory, *model_options)
    assert "no ball is labelled" in cli(*command, "--min-f1", 0, fails=True)
    assert "from 0 to 1" in cli(*command, "--min-f1", 95, fails=True)


def test_evaluate_skips_frame_that_detect_skipped(cli, frames_directory, save_models):
    (frames_directory / "corrupt.png").write_text("not an image")
    model_options = save_models(red="red")
    cli("detect", frames_directory, *model_options, "--csv", "detections.csv")
    output = cli("evaluate", "detections.csv", "--source", frames_directory, *model_options)
    assert parse_metrics(output)["frames"] == 8


def test_pixel_metrics_match_segmentation(cli, frames_directory, save_models):
    label_masks = [np.zeros((180, 240), np.uint8) for _ in FRAMES]
    for index, mask in enumerate(label_masks):
        if index < 7:
            cv2.circle(mask, get_red_ball(index).center, 15, 255, cv2.FILLED)
        cv2.imwrite(str(frames_directory / f"={index}_mask.png"), mask)
    model = scenes.get_model("red")
    predicted = np.array([Detector(model).segment(image) for image in FRAMES]) > 0
    ground_truth = np.array(label_masks) > 0
    intersection = (predicted & ground_truth).sum()
    union = (predicted | ground_truth).sum()
    precision = intersection / predicted.sum()
    recall = intersection / ground_truth.sum()
    assert 0.3 < precision < 0.9

    metrics = parse_metrics(cli("evaluate", frames_directory, *save_models(red="red")))
    assert metrics["pixel precision"] == pytest.approx(precision, abs=6e-4)
    assert metrics["pixel recall"] == pytest.approx(recall, abs=6e-4)
    assert metrics["pixel IoU"] == pytest.approx(intersection / union, abs=6e-4)


def create_coco_annotation(image_id, category_id, circle, **extra_fields):
    diameter = 2 * circle.radius
    bbox = [circle.x - circle.radius, circle.y - circle.radius, diameter, diameter]
    return {"image_id": image_id, "category_id": category_id, "bbox": bbox, **extra_fields}


def test_fit_requires_one_coco_class_and_evaluate_ignores_crowds(
    cli, frames_directory, ros_home, tmp_path
):
    class_names = ["rot", "blau", "kabel"]
    document = {
        "images": [{"id": index, "file_name": f"={index}.png"} for index in range(3)],
        "categories": [{"id": index, "name": name} for index, name in enumerate(class_names)],
        "annotations": [
            *(create_coco_annotation(index, 0, get_red_ball(index)) for index in range(2)),
            *(create_coco_annotation(index, 1, BLUE_BALL) for index in range(2)),
            create_coco_annotation(2, 0, Circle(60, 60, 30), iscrowd=1),
            create_coco_annotation(0, 2, CABLE),
        ],
    }
    labels_path = tmp_path / "coco.json"
    labels_path.write_text(json.dumps(document))
    command = ("fit", labels_path, "--source", frames_directory, "--components", 1)
    assert "'blau', 'kabel', 'rot'" in cli(*command, fails=True)
    assert "one colour" in cli(*command, "--class", "rot=a", "--name", "b", fails=True)
    cli(*command, "--class", "rot")
    cli(*command, "--class", "blau=blue")
    assert sorted(file.stem for file in ros_home.glob("*.yaml")) == ["blue", "rot"]

    class_options = ("--class", "rot", "--class", "blau=blue")
    output = cli("evaluate", labels_path, "--source", frames_directory, *class_options)
    assert parse_metrics(output)["frames"] == 3
    assert parse_counts(output) == (4, 0, 0)


def test_fit_with_probability_saves_model_without_background(cli, save_models, tmp_path):
    source = write_video(tmp_path / "clip.avi", FRAMES)
    cli("detect", source, *save_models(red="red", blue="blue"), "--csv", "detections.csv")
    command = ("fit", "detections.csv", "--source", source, "-o", tmp_path / "red.yaml")
    assert "found: 100% (7 of 7)" in cli(*command, "--probability", 0.9)
    model = load_model(tmp_path / "red.yaml")
    assert model.background is None
    assert model.thresholds.probability == 0.9
    assert "between 0 and 1" in cli(*command, "--probability", 95, fails=True)
    assert "omit it" in cli(*command, "--probability", 0.9, "--add", fails=True)


def test_detect_debug_images_match_detector_api(cli, frames_directory, save_models, tmp_path):
    cv2.imwrite(str(frames_directory / "=0.jpg"), FRAMES[7])  # the same stem as =0.png
    detector = Detector(scenes.get_model("red"))
    expected_images = {
        "mask": detector.detect(FRAMES[3]).mask,
        "segmentation": detector.segment(FRAMES[3]),
        "likelihood": detector.likelihood(FRAMES[3]),
    }
    command = ("detect", frames_directory, *save_models(red="red"))
    output_options = [f"--{name}={tmp_path / name}" for name in expected_images]
    for _ in range(2):  # the second run replaces the output of the first
        cli(*command, *output_options)
    for name, expected in expected_images.items():
        assert len(list((tmp_path / name).glob("*.png"))) == 9
        actual = cv2.imread(str(tmp_path / name / "=3.png"), cv2.IMREAD_UNCHANGED)
        assert np.array_equal(actual, expected)

    cli(*command, "--mask", "mask.mp4")
    assert len(list(read_frames("mask.mp4"))) == 9
    assert "different paths" in cli(*command, "--mask", "out", "--likelihood", "out", fails=True)


def test_evaluate_peak_memory_is_independent_of_frame_count(cli, save_models, tmp_path):
    model_options = save_models(red="red")
    labels_path = tmp_path / "labels.csv"

    def measure_peak_bytes(frame_count):
        source = write_video(tmp_path / "clip.avi", [FRAMES[0][40:80, 20:60]] * frame_count)
        rows = [
            f"{frame_index},{20 + label_index / 100},20,14"
            for frame_index in range(frame_count)
            for label_index in range(5)
        ]
        labels_path.write_text("\n".join(["frame,x,y,radius", *rows]))
        tracemalloc.start()
        cli("evaluate", labels_path, "--source", source, *model_options, "--sheet", "montage.png")
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    measure_peak_bytes(1)  # warm-up for imports and caches
    short_peak_bytes = measure_peak_bytes(40)
    long_peak_bytes = measure_peak_bytes(400)
    # The margin covers one montage tile of 177 kB and the captured stdout.
    assert long_peak_bytes < short_peak_bytes + 300_000
