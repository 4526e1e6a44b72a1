"""No command overwrites an input, a modified output, or a file that another program wrote."""

import contextlib
import csv
import errno
import os
import resource
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import pytest
from output_parsers import parse_metrics

from ball_detector import load_model, save_model
from ball_detector.geometry import Circle
from support import encode, scenes

BALL = Circle(80, 60, 18)
FRAMES = [scenes.render_ball("red", BALL, seed, (160, 120)) for seed in range(3)]
MODEL_OPTIONS = ("--model", "red.yaml")
FIT_COMMAND = ("fit", "frames/0.png", "--circle", "80,60,18", "--components", 1)
DEBUG_IMAGE_SUFFIXES = {
    "annotated": ".jpg",
    "mask": ".png",
    "segmentation": ".png",
    "likelihood": ".png",
}
# Each case is a command and the path of a file that it writes.
OUTPUT_CASES = {
    "detect --csv": (("detect", "frames", *MODEL_OPTIONS, "--csv", "out.csv"), "out.csv"),
    **{
        f"detect --{option} {output}": (
            ("detect", source, *MODEL_OPTIONS, f"--{option}", output),
            file,
        )
        for option, suffix in DEBUG_IMAGE_SUFFIXES.items()
        for source, output, file in (
            ("frames/0.png", "out.jpg", "out.jpg"),
            ("frames", "out.mp4", "out.mp4"),
            ("frames", "out", "out/2.png"),
            ("clip.avi", "numbered", f"numbered/000002{suffix}"),
        )
    },
    "evaluate --sheet": (
        ("evaluate", "labels.csv", *MODEL_OPTIONS, "--sheet", "out.png"),
        "out.png",
    ),
    "lab": (("lab", "lab", "--size", "120x120"), "lab/test/9_mask.png"),
}
SLOW_OUTPUT_CASES = {
    "fit -o": ((*FIT_COMMAND, "-o", "out.yaml"), "out.yaml"),
    "fit --name": ((*FIT_COMMAND, "--name", "camera"), "ros/ball_detector/camera.yaml"),
    "fit report": ((*FIT_COMMAND, "-o", "out.yaml"), "out.report.png"),
    "restore": (("restore", "out.yaml", "--backup", "red.yaml"), "out.yaml"),
    "demo --picture": (("demo", "--picture", "out.png"), "out.png"),
}


def read_directory_tree():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def run_process(*arguments, **options):
    command = [sys.executable, "-m", "ball_detector", *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run(command, timeout=120, check=False, **options)


@contextlib.contextmanager
def limit_file_size(max_bytes):
    """Make writes beyond `max_bytes` fail. This does not affect the in-memory captured output."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


@pytest.fixture(autouse=True)
def _write_inputs(ros_home, model_file, monkeypatch):
    monkeypatch.setitem(os.environ, "PYTHONDONTWRITEBYTECODE", "1")
    model_file("red")
    Path("frames").mkdir()
    for index, frame in enumerate(FRAMES):
        cv2.imwrite(f"frames/{index}.png", frame)
    encode.write_video("clip.avi", FRAMES)
    Path("labels.csv").write_text("file,x,y,radius\nframes/0.png,80,60,18\nframes/1.png,20,20,9\n")


@pytest.mark.parametrize("case", OUTPUT_CASES | SLOW_OUTPUT_CASES)
def test_command_fails_when_output_path_holds_foreign_file(cli, case):
    command, file_name = (OUTPUT_CASES | SLOW_OUTPUT_CASES)[case]
    path = Path(file_name)
    path.parent.mkdir(parents=True, exist_ok=True)
    foreign_contents = [b"image_width: 640\nimage_height: 480\n"]
    if "--name" not in command:  # in the models root, any other content counts as a corrupt model
        foreign_contents += [
            cv2.imencode(".jpg", FRAMES[0])[1].tobytes(),
            *(Path(file).read_bytes() for file in ("frames/0.png", "clip.avi", "labels.csv")),
            b"frame,stamp,name,x,y,radius,score\n0,0,ball,1,2,3,1\n",
            b"%YAML:1.0\ncamera_matrix: !!opencv-matrix\n  rows: 3\n",
            b"ball:\n  ros__parameters:\n    diameter: 0.1\n",
        ]
    for content in foreign_contents:
        path.write_bytes(content)
        original_tree = read_directory_tree()
        error = cli(*command, fails=True)
        assert file_name in error
        assert "--overwrite" in error
        assert read_directory_tree() == original_tree


@pytest.mark.parametrize("case", OUTPUT_CASES)
def test_command_replaces_previous_output_unless_modified(cli, case):
    command, file_name = OUTPUT_CASES[case]
    path = Path(file_name)
    cli(*command)
    cli(*command)
    original_bytes = path.read_bytes()
    original_times_ns = (path.stat().st_atime_ns, path.stat().st_mtime_ns)
    path.write_bytes(original_bytes[:-1] + b"?")
    os.utime(path, ns=original_times_ns)
    original_tree = read_directory_tree()
    assert "--overwrite" in cli(*command, fails=True)
    assert read_directory_tree() == original_tree
    cli(*command, "--overwrite")
    assert path.read_bytes() == original_bytes


def test_previous_output_is_recognized_without_extended_attributes(cli, monkeypatch):
    def raise_unsupported(*_):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setattr(os, "setxattr", raise_unsupported)
    command, _ = OUTPUT_CASES["detect --csv"]
    cli(*command)
    cli(*command)
    Path("out.csv").write_text("corrected")
    assert "was edited" in cli(*command, fails=True)


def test_overwrite_never_replaces_an_input(cli):
    cli("detect", "frames", *MODEL_OPTIONS, "--annotated", "annotated.avi")
    cv2.imwrite("ignore.png", cv2.inRange(FRAMES[0], (0, 0, 0), (255, 255, 150)))
    shutil.copy("frames/0.png", "model.report.png")
    Path("data.yaml").write_text("train: frames\nnames: [ball]")
    Path("frames/0.txt").write_text("0 0.5 0.5 0.22 0.3")
    Path("link.png").symlink_to("frames/0.png")
    os.link("frames/0.png", "hard_link.png")
    original_tree = read_directory_tree()
    for command in (
        ("detect", "frames", "--annotated", "frames"),
        ("detect", "frames", "--mask", "frames"),
        ("detect", "frames", "--csv", "frames/0.png"),
        ("detect", "frames", *MODEL_OPTIONS, "--csv", "red.yaml"),
        ("detect", "frames/0.png", "--annotated", "frames"),
        ("detect", "frames/0.png", "--annotated", "link.png"),
        ("detect", "frames/0.png", "--annotated", "hard_link.png"),
        ("detect", "frames/0.png", "--ignore", "ignore.png", "--mask", "ignore.png"),
        ("detect", "annotated.avi", "--annotated", "annotated.avi"),
        ("evaluate", "labels.csv", "--sheet", "frames/1.png"),
        ("fit", "data.yaml", "-o", "data.yaml"),
        ("fit", "model.report.png", "-o", "model.yaml"),
    ):
        assert "is an input" in cli(*command, "--overwrite", fails=True), command
    assert read_directory_tree() == original_tree


def test_montage_in_yolo_directory_is_not_read_as_frame(cli):
    Path("frames/classes.txt").write_text("ball")
    Path("frames/0.txt").write_text("0 0.5 0.5 0.22 0.3")
    for _ in range(2):
        output = cli("evaluate", "frames", *MODEL_OPTIONS, "--sheet", "frames/montage.png")
        assert parse_metrics(output)["frames"] == 3


def test_candidates_image_does_not_replace_foreign_file(cli):
    cv2.imwrite("empty.png", scenes.render_empty_room(160, 120))
    shutil.copy("frames/0.png", "model.candidates.png")
    for _ in range(2):
        assert "model.2.candidates.png" in cli("fit", "empty.png", "-o", "model.yaml", fails=True)
    assert Path("model.candidates.png").read_bytes() == Path("frames/0.png").read_bytes()


def test_fit_backs_up_a_truncated_model_and_an_overwritten_file(cli):
    truncated_model = Path("red.yaml").read_text()[:200]
    for content, options in [(truncated_model, []), ("a: 1", ["--overwrite"])]:
        Path("out.yaml").write_text(content)
        cli(*FIT_COMMAND, "-o", "out.yaml", *options)
        assert load_model("out.yaml").name == "out"
        assert content.encode() in read_directory_tree().values()


def test_restore_and_forget_remove_the_report_of_the_previous_model(cli, ros_home):
    report_path = ros_home / "ball.report.png"
    cli(*FIT_COMMAND)
    cli(*FIT_COMMAND, report=True)
    content = report_path.read_bytes()
    for command in (("restore",), ("forget", "--name", "ball")):
        report_path.unlink(missing_ok=True)
        report_path.write_bytes(content)  # a copy has no checksum attribute
        cli(*command)
        assert not report_path.exists()


@pytest.mark.parametrize("output", ["out.mp4", "out.avi", "out.mkv", "out.csv"])
def test_failed_write_exits_with_1_and_keeps_previous_file(cli, output):
    output_flag = "--csv" if output.endswith(".csv") else "--annotated"
    command = ("detect", "frames", *MODEL_OPTIONS, output_flag, output)
    cli(*command)
    original_tree = read_directory_tree()
    size_bytes = len(original_tree[Path(output)])
    for max_bytes in (size_bytes // 2, size_bytes - 1):
        with limit_file_size(max_bytes):
            error = cli(*command, fails=True)
        assert f"cannot write {output}" in error
        assert read_directory_tree() == original_tree


@pytest.mark.parametrize(
    ("command", "expected_exit_code", "expected_file"),
    [
        (("evaluate", "labels.csv", *MODEL_OPTIONS, "--min-f1", 0.95), 1, None),
        (("evaluate", "labels.csv", *MODEL_OPTIONS, "--min-f1", 0.1), 0, None),
        (("detect", "frames", *MODEL_OPTIONS, "--annotated", "out.avi"), 0, "out.avi"),
    ],
)
def test_closed_pipe_does_not_change_exit_code_or_output_file(
    command, expected_exit_code, expected_file
):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    process = run_process(*command, stdout=write_fd, stderr=write_fd, env=environment)
    os.close(write_fd)
    assert process.returncode == expected_exit_code
    if expected_file:
        assert Path(expected_file).exists()


@pytest.mark.parametrize("name", ["=1+1", "\r=1+1", "a;=1+1;", "a\t@b", '";+1', "'-1"])
def test_csv_escapes_formulas_in_file_names_for_every_delimiter(cli, name):
    Path("frames/0.png").rename(f"frames/{name}.png")
    cli("detect", "frames", *MODEL_OPTIONS, "--csv", "out.csv")
    for delimiter in ",;\t":
        with open("out.csv", newline="") as file:
            cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "@"))]
    if "\r" not in name:
        output = cli("evaluate", "out.csv", "--source", "frames", *MODEL_OPTIONS)
        assert parse_metrics(output)["hits"] == 3


def test_commands_accept_non_ascii_names_in_ascii_locale(ros_home):
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    save_model(replace(scenes.get_model("red"), name="grün"), ros_home / "grün.yaml")
    Path("frames/0.png").rename("frames/é.png")
    process = run_process("detect", "frames/é.png", env=environment)
    assert process.stdout.decode().splitlines()[1].startswith("é.png,0.000000000,grün,")
    assert run_process("forget", "--name", "grün", env=environment).returncode == 0
    assert not (ros_home / "grün.yaml").exists()


def test_failed_report_write_exits_with_1_and_keeps_model(cli):
    with limit_file_size(40_000):
        error = cli("fit", "frames", "-o", "new.yaml", fails=True, report=True)
    assert "cannot write" in error
    assert Path("new.yaml").is_file()
    assert not Path("new.report.png").exists()


def test_fit_through_symlink_removes_stale_report_of_target(cli):
    cli("fit", "frames", "-o", "real.yaml", report=True)
    Path("link.yaml").symlink_to("real.yaml")
    cli("fit", "frames", "-o", "link.yaml")
    assert not Path("real.report.png").exists()
