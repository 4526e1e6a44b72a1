"""Each detector's model repository, tested through the command line."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import cv2
import pytest
from output_parsers import parse_csv_rows

from ball_detector import load_model, save_model
from ball_detector.calibration import job
from ball_detector.geometry import Circle
from ball_detector.models.repository import ModelRepository
from ball_detector.simulation.render import COLORS, draw_ball
from support import scenes
from support.models import list_backup_paths, save_color

BALL_X_PX = {"red": 60, "blue": 160, "yellow": 260}
REAR_DETECTOR = "/rear/ball_detector"
REAR_OPTIONS = ("--detector", REAR_DETECTOR)
FORMAT_1_YAML = (Path(__file__).parents[1] / "models/format_1.yaml").read_text()


@pytest.fixture
def image_path(tmp_path):
    """Return the path of an image with a ball of each colour in BALL_X_PX."""
    image = scenes.render_empty_room(320, 240)
    for color, x in BALL_X_PX.items():
        draw_ball(image, Circle(x, 120, 20), COLORS[color])
    path = tmp_path / "three_balls.png"
    cv2.imwrite(str(path), image)
    return path


@pytest.fixture
def detect_colors(cli, image_path):
    """Return a function that maps each saved model's name to the colour of the ball it detects."""
    colors_by_x = {x: color for color, x in BALL_X_PX.items()}

    def run_detect(*options):
        rows = parse_csv_rows(cli("detect", image_path, *options))
        return {row["name"]: colors_by_x[round(float(row["x"]), -1)] for row in rows}

    return run_detect


@pytest.fixture
def fit_color(cli, image_path):
    """Return a function that runs `fit` on the ball of one colour."""

    def run_fit(color, *options, fails=False):
        circle_option = f"--circle={BALL_X_PX[color]},120,20"
        return cli("fit", image_path, circle_option, "--components", 1, *options, fails=fails)

    return run_fit


def run_undo_command(cli, output):
    """Run the undo command that is printed in `output`, and return its output."""
    program, *args = shlex.split(re.search("To undo this, run: (.*)", output)[1])
    assert program == "ball_detector"
    return cli(*args)


def test_detectors_have_separate_models_and_printed_undo_commands_revert(
    cli, fit_color, detect_colors, ros_home
):
    fit_color("red", "--name", "red")
    assert detect_colors() == {"red": "red"}
    assert detect_colors(*REAR_OPTIONS) == {"red": "red"}
    add_output = fit_color("blue", "--name=it's blue", *REAR_OPTIONS)
    assert f"{ros_home}/cameras/rear.ball_detector/it's blue.yaml" in add_output
    assert f"of {REAR_DETECTOR} are now" in add_output
    replace_output = fit_color("yellow", "--name", "red")
    assert "from red to yellow" in replace_output
    assert detect_colors() == {"red": "yellow"}
    assert detect_colors(*REAR_OPTIONS) == {"red": "red", "it's blue": "blue"}

    restore_output = run_undo_command(cli, replace_output)
    assert detect_colors() == {"red": "red"}
    run_undo_command(cli, restore_output)
    assert detect_colors() == {"red": "yellow"}

    output = cli("forget", "--name", "red", *REAR_OPTIONS)
    assert detect_colors(*REAR_OPTIONS) == {"it's blue": "blue"}
    run_undo_command(cli, add_output)
    # An empty repository falls back to the package's default model, not to the models root.
    assert detect_colors(*REAR_OPTIONS) == {"ball": "yellow"}
    for _ in range(3):  # undo `forget`, redo it, and undo it again
        output = run_undo_command(cli, output)
    assert detect_colors() == {"red": "yellow"}
    assert detect_colors(*REAR_OPTIONS) == {"red": "red"}
    assert f"--detector {REAR_DETECTOR}" in cli("restore", "--detector", "/rear", fails=True)


def test_restore_without_name_reverts_all_colors_in_reverse_order(cli, fit_color, detect_colors):
    states = []
    for color, name in (("red", "b"), ("blue", "a"), ("yellow", "b")):
        fit_color(color, "--name", name)
        states.append(detect_colors())
    cli("forget", "--name", "a")
    assert len(cli("restore", "--list").splitlines()) == 2
    for expected in [*reversed(states), {"ball": "yellow"}]:
        cli("restore")
        assert detect_colors() == expected
    assert "nothing to undo" in cli("restore", fails=True)


def test_add_requires_name_only_when_ambiguous_and_rejects_inapplicable_options(
    cli, fit_color, image_path, ros_home
):
    fit_color("red", "--name", "red")
    fit_color("red", "--add")
    assert "hue of 'red'" in fit_color("red")
    original_files = sorted(ros_home.iterdir())
    assert "'ball', 'red'" in fit_color("red", "--add", fails=True)
    assert "in chroma" in fit_color("red", "--add", "--name=red", "--space=rgb", fails=True)
    background_command = ("fit", image_path, "--background", "--name=red")
    assert "omit them" in cli(*background_command, "--covariance=diagonal", fails=True)
    assert sorted(ros_home.iterdir()) == original_files
    assert load_model(ros_home / "red.yaml").captures == 2


def create_format_1_yaml(name, marker):
    """Return a format 1 model called `name`, with `marker` in a comment to identify the file."""
    return re.sub("(?m)^name: .*", f"name: {name}", FORMAT_1_YAML) + f"# {marker}\n"


def test_models_root_of_first_release_loads_and_restores(cli, ros_home):
    """That release numbers backups per file, and the directory may hold unrelated files."""
    contents = {
        "ball.yaml": create_format_1_yaml("ball", 3),
        "ball.yaml.20260101T100000Z.1.bak": create_format_1_yaml("ball", 1),
        "ball.yaml.20260101T110000Z.2.bak": create_format_1_yaml("ball", 2),
        "ball.yaml.20260101T120000Z.3.undone": create_format_1_yaml("ball", "undone"),
        "red.yaml": create_format_1_yaml("red", 5),
        "red.yaml.20260301T100000Z.1.bak": create_format_1_yaml("red", 4),
        "a copy.yaml": create_format_1_yaml("ball", "copy"),
        "camera.yaml": "image_width: 640",
        "truncated.yaml": FORMAT_1_YAML[:500],
    }
    ros_home.mkdir(parents=True)
    (ros_home / "ball.report.png").touch()
    for file_name, text in contents.items():
        (ros_home / file_name).write_text(text)
    cases = [(REAR_OPTIONS, ModelRepository(REAR_DETECTOR)), ((), ModelRepository())]
    for options, repository in cases:
        models, warnings = repository.load_models()
        assert [path.name for path in models] == ["ball.yaml", "red.yaml"]
        skipped_stems = [Path(warning.split(".yaml")[0]).name for warning in warnings]
        assert sorted(skipped_stems) == ["a copy", "truncated"]
        for name, marker in (("red", 4), ("ball", 2), ("ball", 1)):
            cli("restore", *options)
            restored_text = (repository.directory / f"{name}.yaml").read_text()
            assert restored_text == create_format_1_yaml(name, marker)
        remaining_contents = {file.read_text() for file in repository.directory.glob("*.yaml*")}
        assert remaining_contents >= set(contents.values())


def test_detect_fails_instead_of_using_default_model_when_no_saved_model_loads(
    cli, image_path, ros_home
):
    ros_home.mkdir(parents=True)
    (ros_home / "red.yaml").touch()
    assert "red.yaml" in cli("detect", image_path, fails=True)
    cli("forget", "--name", "red")
    cli("detect", image_path)


def test_load_models_warns_when_model_count_exceeds_limit(ros_home):
    for name in ("ball", *"abcdefgh"):
        save_model(replace(scenes.get_model("red"), name=name), ros_home / f"{name}.yaml")
    models, (warning,) = ModelRepository().load_models()
    assert len(models) == 8
    assert ros_home / "ball.yaml" in models
    assert "limit is 8" in warning


def test_concurrent_saves_keep_every_version(ros_home):
    def save_version(version):
        model = replace(
            scenes.get_model("red"), name=f"c{version % 4}", source={"version": version}
        )
        save_color(ModelRepository(REAR_DETECTOR), model)

    save_model(scenes.get_model("blue"), ros_home / "blue.yaml")
    with ThreadPoolExecutor(8) as executor:
        list(executor.map(save_version, range(16)))
    inherited_path, *model_paths = ModelRepository(REAR_DETECTOR).list_files()
    assert inherited_path.name == "blue.yaml"
    backup_paths = [backup for path in model_paths for backup in list_backup_paths(path)]
    versions = [int(load_model(path).source["version"]) for path in model_paths + backup_paths]
    assert sorted(versions) == list(range(16))


def test_add_refits_when_base_model_changes_concurrently(fit_color, ros_home, monkeypatch):
    fit_color("red")
    original_calibrate = job.calibrate

    def calibrate_after_concurrent_add(*args):
        monkeypatch.setattr(job, "calibrate", original_calibrate)
        fit_color("red", "--add")
        return original_calibrate(*args)

    monkeypatch.setattr(job, "calibrate", calibrate_after_concurrent_add)
    fit_color("red", "--add")
    assert load_model(ros_home / "ball.yaml").captures == 3


def test_candidates_of_downscaled_image_use_original_coordinates(cli):
    image = scenes.render_empty_room(4032, 3024)
    for color, x in (("red", 1700), ("blue", 2400)):
        draw_ball(image, Circle(x, 1500, 200), COLORS[color])
    cv2.imwrite("photo.jpg", image)
    output = cli("fit", "photo.jpg", "-o", "model.yaml")
    assert "(1700, 1500) with radius 200" in output
    assert re.findall(r"(\d): --circle=(\S+) +\((.*)\)", output) == [
        ("1", "1700,1500,200", "red, selected"),
        ("2", "2400,1500,200", "blue"),
    ]
    assert "from 4032x3024" in output
    assert cv2.imread("model.candidates.png").shape == image.shape


def test_restore_does_not_replace_model_with_backup_of_another_color(cli, model_file, ros_home):
    save_model(scenes.get_model("red"), ros_home / "red.yaml")
    for destination in ("--name=red", ros_home / "red.yaml"):
        error = cli("restore", destination, "--backup", model_file("blue"), fails=True)
        assert "holds the colour 'blue'" in error
    assert "are now: 'blue', 'red'" in cli("restore", "--backup", model_file("blue"))
