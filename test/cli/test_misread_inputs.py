"""Inputs that could be misinterpreted are read correctly, or rejected with the cause."""

import json
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from output_parsers import parse_counts, parse_csv_rows, parse_metrics

from ball_detector.geometry import Circle
from support import encode, scenes

WIDTH_PX = 320
HEIGHT_PX = 240
BALLS = [Circle(100, 75, 24), Circle(210, 150, 18), Circle(250, 60, 20)]
MODEL_OPTIONS = ("--model", "red.yaml")


def render_rolling_ball(index):
    return scenes.render_ball("red", Circle(30 + 5 * index, 60, 15), 5 * index, (160, 120))


def write_rolling_ball_video():
    """Write clip.avi with 20 frames at 20 Hz. Return its bytes and the offset of each JPEG."""
    images = [render_rolling_ball(index) for index in range(20)]
    data = bytearray(encode.write_video("clip.avi", images, frame_rate=20).read_bytes())
    return data, [match.start() for match in re.finditer(b"\xff\xd8\xff", data)]


def write_yolo_labels(format_line):
    """Write a label file for each of BALLS, from `format_line(x, y, w, h)` (normalized)."""
    for index, ball in enumerate(BALLS):
        box_px = [ball.x + 0.5, ball.y + 0.5, 2 * ball.radius, 2 * ball.radius]
        box = np.divide(box_px, [WIDTH_PX, HEIGHT_PX, WIDTH_PX, HEIGHT_PX])
        Path(f"{index}.txt").write_text(format_line(*box))


def write_coco_labels(get_extra_fields):
    """Write coco.json with an `iscrowd` annotation for each of BALLS."""
    annotations = []
    for index, ball in enumerate(BALLS):
        bbox = [ball.x - ball.radius, ball.y - ball.radius, 2 * ball.radius, 2 * ball.radius]
        annotation = {"image_id": index, "category_id": 1, "iscrowd": 1, "bbox": bbox}
        annotations.append(annotation | get_extra_fields(ball))
    document = {
        "images": [{"id": index, "file_name": f"{index}.png"} for index in range(len(BALLS))],
        "categories": [{"id": 1, "name": "ball"}],
        "annotations": annotations,
    }
    Path("coco.json").write_text(json.dumps(document))


def encode_rle(circles):
    mask = np.zeros((HEIGHT_PX, WIDTH_PX), np.uint8)
    for circle in circles:
        cv2.circle(mask, (circle.x, circle.y), circle.radius, 1, cv2.FILLED)
    run_starts = np.flatnonzero(np.diff(mask.T.ravel())) + 1
    counts = np.diff(np.r_[0, run_starts, mask.size])
    return {"counts": counts.tolist(), "size": [HEIGHT_PX, WIDTH_PX]}


@pytest.fixture(autouse=True)
def _write_images(ros_home, model_file):
    model_file("red")
    for index, ball in enumerate(BALLS):
        cv2.imwrite(f"{index}.png", scenes.render_ball("red", ball, size=(WIDTH_PX, HEIGHT_PX)))


@pytest.mark.parametrize("corrupt_indices", [[0], [10], [4, 5, 6, 15]])
def test_corrupt_video_frames_are_skipped_without_renumbering(cli, caplog, corrupt_indices):
    data, offsets = write_rolling_ball_video()
    for index in corrupt_indices:
        data[offsets[index] : offsets[index] + 700] = bytes(700)  # all of the JPEG headers
    Path("clip.avi").write_bytes(data)
    rows = parse_csv_rows(cli("detect", "clip.avi", *MODEL_OPTIONS))
    actual = {
        int(row["frame"]): (round(float(row["x"])), float(row["stamp"])) for row in rows if row["x"]
    }
    expected = {
        index: (30 + 5 * index, pytest.approx(index / 20))
        for index in range(20)
        if index not in corrupt_indices
    }
    assert actual == expected
    assert f"skipped frame {corrupt_indices[-1]}" in caplog.text


@pytest.mark.parametrize("source", ["clip.mjpeg", "frames"])
def test_detect_warns_of_assumed_frame_rate_unless_option_sets_it(cli, caplog, source):
    images = [cv2.imencode(".jpg", render_rolling_ball(index))[1].tobytes() for index in range(12)]
    Path("clip.mjpeg").write_bytes(b"".join(images))
    Path("frames").mkdir()
    for index, image in enumerate(images):
        Path(f"frames/{index}.jpg").write_bytes(image)
    cli("detect", source, *MODEL_OPTIONS)
    assert "--frame-rate" in caplog.text
    caplog.clear()
    last_row = parse_csv_rows(cli("detect", source, *MODEL_OPTIONS, "--frame-rate", 50))[-1]
    assert float(last_row["stamp"]) == pytest.approx(11 / 50)
    assert float(last_row["vx"]) == pytest.approx(250, rel=0.03)
    cli("detect", "0.png", *MODEL_OPTIONS)
    assert not caplog.text
    error = cli("detect", source, *MODEL_OPTIONS, "--frame-rate", 0, fails=True)
    assert "frame rate is 0" in error


@pytest.mark.parametrize(("visibility", "keypoint_dims"), [("", 2), (" 2", 3)])
def test_yolo_pose_labels_are_read_as_boxes(cli, visibility, keypoint_dims):
    write_yolo_labels(lambda x, y, w, h: f"0 {x} {y} {w} {h} {x} {y}{visibility}")
    Path("data.yaml").write_text(f"val: .\nkpt_shape: [1, {keypoint_dims}]\nnames: [ball]")
    output = cli("evaluate", "data.yaml", *MODEL_OPTIONS)
    assert parse_counts(output) == (3, 0, 0)
    Path("classes.txt").write_text("ball")
    assert "keypoints" in cli("evaluate", "classes.txt", *MODEL_OPTIONS, fails=True)


def test_yolo_pose_labels_without_kpt_shape_are_rejected(cli):
    write_yolo_labels(lambda x, y, w, h: f"0 {x} {y} {w} {h} {x} {y} {x} {y - h / 3}")
    Path("data.yaml").write_text("val: .\nnames: [ball]")
    assert "kpt_shape" in cli("evaluate", "data.yaml", *MODEL_OPTIONS, fails=True)


def test_evaluate_requires_class_option_when_classes_are_ambiguous(cli):
    Path("classes.txt").write_text("orange\npelota")
    write_yolo_labels(lambda x, y, w, h: f"1 {x} {y} {w} {h}\n0 0.9 0.9 0.1 0.1")
    assert "--class" in cli("evaluate", "classes.txt", *MODEL_OPTIONS, fails=True)


def test_labelme_files_with_sorted_keys_are_recognized(cli):
    for index, ball in enumerate(BALLS):
        points = [[ball.x, ball.y], [ball.x + ball.radius, ball.y]]
        shape = {"label": "ball", "shape_type": "circle", "points": points}
        Path(f"{index}.json").write_text(json.dumps({"imageData": "A" * 9000, "shapes": [shape]}))
    output = cli("evaluate", ".", *MODEL_OPTIONS)
    assert parse_metrics(output)["hits"] == 3


def test_detect_warns_when_demuxer_drops_frame(cli, caplog):
    data, offsets = write_rolling_ball_video()
    chunk_header_bytes = 8
    start = offsets[10] - chunk_header_bytes
    end = offsets[11] - chunk_header_bytes
    data[start:end] = bytes(end - start)
    Path("clip.avi").write_bytes(data)
    cli("detect", "clip.avi", *MODEL_OPTIONS)
    assert "19 of its 20 frames" in caplog.text


def test_unused_labelimg_classes_are_not_mapped_to_model(cli):
    Path("classes.txt").write_text("dog\nperson\nmeatballs\ncargo\n")
    write_yolo_labels(lambda x, y, w, h: f"3 {x} {y} {w} {h}")
    assert "--class cargo=red" in cli("evaluate", "classes.txt", *MODEL_OPTIONS, fails=True)
    output = cli("evaluate", "classes.txt", *MODEL_OPTIONS, "--class", "cargo")
    assert parse_metrics(output)["F1"] == 1


def test_cvat_crowd_masks_are_read_as_single_balls(cli):
    write_coco_labels(
        lambda ball: {"segmentation": encode_rle([ball]), "attributes": {"occluded": False}}
    )
    output = cli("evaluate", "coco.json", *MODEL_OPTIONS)
    assert parse_counts(output) == (3, 0, 0)


def test_evaluate_reports_cause_when_no_label_is_scored(cli, caplog):
    write_coco_labels(lambda _: {"segmentation": encode_rle(BALLS), "attributes": {}})
    command = ("evaluate", "coco.json", *MODEL_OPTIONS)
    assert "3 of 3 are marked `iscrowd`" in cli(*command, fails=True)
    write_coco_labels(lambda _: {"iscrowd": 0})
    assert "--ignore" in cli(*command, "--ignore", "0,0,1,0.9", fails=True)
    Path("empty.csv").write_text("file,x,y,radius\n0.png,,,\n")
    output = cli("evaluate", "empty.csv", *MODEL_OPTIONS)
    assert parse_counts(output) == (0, 0, 1)
    assert "no ball is labelled" in caplog.text


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
@pytest.mark.parametrize("labels_file", ["classes.txt", "labels.csv"])
def test_commands_fail_when_labels_match_only_rotated_images(cli, labels_file, quarter_turns):
    Path("classes.txt").write_text("ball")
    write_yolo_labels(lambda x, y, w, h: f"0 {x} {y} {w} {h}")
    rows = [f"{index}.png,{ball.x},{ball.y},{ball.radius}" for index, ball in enumerate(BALLS)]
    Path("labels.csv").write_text("\n".join(["file,x,y,radius", *rows]))
    for index in range(len(BALLS)):
        image = cv2.imread(f"{index}.png")
        cv2.imwrite(f"{index}.png", np.rot90(image, quarter_turns).copy())
    assert "rotated" in cli("evaluate", labels_file, *MODEL_OPTIONS, fails=True)
    assert "rotated" in cli("fit", labels_file, "-o", "new.yaml", fails=True)
