import contextlib
import fcntl
import os
import pty
import struct
import subprocess
import sys
import termios
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from output_parsers import parse_counts, parse_csv_rows, parse_metrics

from ball_detector import load_model, read_frames, save_model
from ball_detector.io.writers import write_image
from ball_detector.simulation.render import BouncingScene
from support import encode, ground_scenes, scenes

SCENE = BouncingScene("red")


@pytest.fixture
def frames_directory(tmp_path):
    """Return a directory with six frames of the ball, one empty frame and a labels.csv."""
    directory = tmp_path / "my frames"
    directory.mkdir()
    lines = ["file,split,x,y,radius"]
    for index in range(6):
        cv2.imwrite(str(directory / f"f{index}.png"), SCENE.render_frame(index))
        ball = SCENE.get_ball(index)
        split = "calibrate" if index < 2 else "test"
        lines.append(f"f{index}.png,{split},{ball.x},{ball.y},{ball.radius}")
    cv2.imwrite(str(directory / "f6.png"), scenes.render_empty_room())
    lines.append("f6.png,test,,,")
    (directory / "labels.csv").write_text("\n".join(lines))
    return directory


def test_evaluate_and_detect_default_to_model_saved_by_fit(cli, frames_directory, ros_home):
    labels_path = frames_directory / "labels.csv"
    output = cli("fit", labels_path, report=True)
    for expected in ("μ =", "Σ =", "found: 100%", "false alarms: 0", " ms"):
        assert expected in output
    report_image = cv2.imread(str(ros_home / "ball.report.png"))
    assert report_image.shape[1] > 1000

    output = cli("evaluate", labels_path)
    assert parse_counts(output) == (4, 0, 0)
    assert parse_metrics(output)["F1"] == 1

    output = cli("detect", frames_directory)
    assert output.startswith("frame,stamp,name,x,y,radius,score,")
    *ball_rows, empty_row = parse_csv_rows(output)
    expected_x = [SCENE.get_ball(index).x for index in range(6)]
    assert [float(row["x"]) for row in ball_rows] == pytest.approx(expected_x, abs=0.3)
    assert list(empty_row.values())[:7] == ["f6.png", "0.200000000", "", "", "", "", ""]


def test_restore_reverts_fit_add_after_unlabeled_fit(cli, frames_directory, tmp_path):
    model_path = tmp_path / "red.yaml"
    assert "in 6 of 7 frames" in cli("fit", frames_directory, "-o", model_path)
    original_bytes = model_path.read_bytes()
    options = ("--circle", "320,206,33", "--add", "-o", model_path)
    assert "is kept as" in cli("fit", frames_directory / "f0.png", *options)
    assert load_model(model_path).source["captures"] == "2"
    error = cli("fit", frames_directory / "f6.png", "-o", model_path, fails=True)
    assert "no ball was found" in error
    cli("restore", model_path)
    assert model_path.read_bytes() == original_bytes
    backup_lines = cli("restore", model_path, "--list").splitlines()
    assert len(backup_lines) == 1


def test_fit_lowers_probability_threshold_for_low_saturation_pixels(cli):
    def fit_pixel_table(min_saturation, *options):
        saturations = np.random.default_rng(0).uniform(min_saturation, 1, (500, 1))
        noise = np.random.default_rng(1).normal(0, 3, (500, 3))
        pixels = 120 + saturations * (60, 50, -90) + noise
        np.savetxt("pixels.csv", pixels, "%d", ",", header="r,g,b", comments="")
        cli("fit", "pixels.csv", "-o", "model.yaml", *options)
        return load_model("model.yaml")

    near_gray_rgb = [130, 128, 110]
    model = fit_pixel_table(0.8)
    assert model.thresholds.probability == 0.99
    assert model.compute_margin(near_gray_rgb) < 0
    model = fit_pixel_table(0.3)
    assert model.thresholds.probability == pytest.approx(0.85, abs=0.051)
    assert model.compute_margin(near_gray_rgb) < 0
    model = fit_pixel_table(0.3, "--probability", 0.99)
    assert model.thresholds.probability == 0.99
    assert model.compute_margin(near_gray_rgb) >= 0


def test_fit_saves_mean_and_covariance_of_pixel_table(cli):
    Path("pixels.csv").write_text("r,g,b\n10,20,30\n14,22,30\n")
    cli("fit", "pixels.csv", "--space", "rgb", "--components", "1", "-o", "model.yaml")
    (gaussian,) = load_model("model.yaml").ball.components
    assert gaussian.mean.tolist() == [12, 21, 30]
    assert gaussian.covariance.tolist() == [[4, 2, 0], [2, 1, 0], [0, 0, 0]]


@pytest.mark.parametrize("output_name", ["out", "out.avi", "out.mp4"])
def test_detect_writes_annotated_image_for_every_frame(
    cli, frames_directory, model_file, output_name
):
    options = ("--model", model_file("red"), "--annotated", output_name, "--csv", "out.csv")
    cli("detect", frames_directory, *options)
    assert len(list(read_frames(output_name))) == 7
    rows = parse_csv_rows(Path("out.csv").read_text())
    assert len(rows) == 7


@pytest.mark.parametrize("subcommand", ["fit", "detect", "evaluate"])
def test_command_shows_progress_bar_in_terminal(frames_directory, model_file, subcommand):
    master_fd, slave_fd = pty.openpty()
    fcntl.ioctl(slave_fd, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    source = frames_directory if subcommand == "detect" else frames_directory / "labels.csv"
    model_flag = "-o" if subcommand == "fit" else "--model"
    args = [
        sys.executable,
        "-m",
        "ball_detector",
        subcommand,
        source,
        model_flag,
        model_file("red"),
    ]
    with subprocess.Popen(args, stdout=slave_fd, stderr=slave_fd, cwd=frames_directory) as process:
        os.close(slave_fd)
        output = b""
        # Reading raises EIO when the child closes the terminal.
        with contextlib.suppress(OSError), open(master_fd, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                output += chunk
    assert process.returncode == 0, output
    assert b"frame/s" in output


def test_fit_applies_range_model_and_background_options(cli, frames_directory, tmp_path):
    model_path = tmp_path / "model.yaml"
    options = ("--start", 1, "--frames", 3, "--name", "crimson", "--components", 2)
    output = cli("fit", frames_directory, "-o", model_path, "--covariance", "diagonal", *options)
    assert "in 3 of 3 frames" in output
    assert f"first at ({SCENE.get_ball(1).x:.0f}," in output
    model = load_model(model_path)
    assert model.name == "crimson"
    assert [gaussian.covariance[0, 1] for gaussian in model.ball.components] == [0, 0]

    original_count = len(model.background.components)
    output = cli("fit", frames_directory / "f6.png", "--background", "-o", model_path)
    assert len(load_model(model_path).background.components) > original_count
    assert f"ball_detector restore {model_path}" in output
    backup_path = cli("restore", model_path, "--list").strip()
    cli("restore", model_path, "--backup", backup_path)
    assert len(load_model(model_path).background.components) == original_count


def test_detect_applies_topic_rectified_and_threshold_options(cli, bags, model_file, tmp_path):
    camera_path = tmp_path / "camera.yaml"
    camera_path.write_text(
        "width: 640\nheight: 480\nd: [0.01, 0, 0, 0]\nk: [500, 0, 320, 0, 500, 240, 0, 0, 1]\n"
        "p: [250, 0, 320, 0, 0, 250, 240, 0, 0, 0, 1, 0]"
    )
    images = [encode.to_raw_fields(SCENE.render_frame(0))]
    bag = bags.write_bag(tmp_path, "mcap", images, ("/cam/image_raw", "/cam/rect/image"))
    command = ("detect", bag, "--model", model_file("red"), "--camera-info", camera_path)

    def detect_first_row(topic, *options):
        output = cli(*command, "--diameter", 0.1, "--topic", topic, *options)
        return parse_csv_rows(output)[0]

    raw_z_m = float(detect_first_row("cam/image_raw")["z_m"])
    rectified_z_m = float(detect_first_row("cam/rect/image")["z_m"])
    assert raw_z_m == pytest.approx(2 * rectified_z_m, rel=0.02)
    assert float(detect_first_row("cam/image_raw", "--rectified")["z_m"]) == rectified_z_m
    assert detect_first_row("cam/image_raw", "--min-radius", 60)["x"] == ""
    assert detect_first_row("cam/image_raw", "--min-score", 1)["x"] == ""


def test_detect_writes_ground_positions_with_target_first(cli, model_file, tmp_path):
    far_position_m = [1.8, 0.1, 0.0335]
    near_position_m = [1.0, -0.2, 0.0335]
    pose = ground_scenes.create_pose((0, 0, 0.3), 15)
    camera = scenes.create_pinhole_camera()
    image = ground_scenes.render_balls([far_position_m, near_position_m], pose, camera)
    for index in range(4):
        write_image(tmp_path / f"{index}.png", image)
    write_image(tmp_path / "4.png", scenes.render_empty_room())
    camera_path = tmp_path / "camera.yaml"
    camera_path.write_text("width: 640\nheight: 480\nk: [500, 0, 319.5, 0, 500, 239.5, 0, 0, 1]")
    command = ("detect", tmp_path, "--model", model_file("red"), "--camera-info", camera_path)
    command += ("--diameter", 0.067, "--camera-height", 0.3, "--camera-pitch-deg", 15)

    *_, near_row, far_row, empty_row = parse_csv_rows(cli(*command))
    position_and_velocity = [float(cell) for cell in list(near_row.values())[-6:]]
    assert position_and_velocity == pytest.approx([*near_position_m, 0, 0, 0], abs=0.01)
    assert float(far_row["ground_x_m"]) == pytest.approx(1.8, abs=0.01)
    assert empty_row["ground_vz_m"] == ""
    central_row, *_ = parse_csv_rows(cli(*command, "--target", "central"))
    assert central_row["x"] == far_row["x"]


def test_detect_escapes_spreadsheet_formulas_in_names(cli, frames_directory):
    save_model(replace(scenes.get_model("red"), name="=1+1"), "model.yaml")
    image_path = (frames_directory / "f0.png").rename(frames_directory / "@a,b.png")
    (row,) = parse_csv_rows(cli("detect", image_path, "--model", "model.yaml"))
    assert (row["frame"], row["name"]) == ("'@a,b.png", "'=1+1")


@pytest.mark.parametrize("container", ["mcap", "sqlite3", "ros1"])
def test_detect_on_bag_writes_deterministic_3d_position_for_every_frame(
    cli, bags, tmp_path, model_file, container
):
    camera = scenes.create_pinhole_camera()
    images = [
        scenes.render_sphere(camera, np.array([index / 100, 0, 0.6]), 0.067, "red", 0)
        for index in range(10)
    ]
    bag = bags.write_bag(tmp_path, container, map(encode.to_raw_fields, images), camera=camera)
    command = ("detect", bag, "--model", model_file("red"), "--diameter", 0.067)
    output = cli(*command)
    assert cli(*command) == output
    rows = parse_csv_rows(output)
    assert rows[1]["stamp"] == "1700000000.033333333"
    assert [float(row["z_m"]) for row in rows] == pytest.approx([0.6] * 10, rel=0.01)
    assert float(rows[-1]["vx_m"]) == pytest.approx(0.3, abs=0.02)


def test_detect_warns_when_candidate_budget_is_exhausted(cli, model_file, tmp_path, caplog):
    write_image(tmp_path / "clutter.png", scenes.render_worst_cases("red")["400 small regions"])
    command = ("detect", tmp_path / "clutter.png", "--model", model_file("red"))
    cli(*command, "--max-regions", 5000)
    assert not caplog.text
    cli(*command)
    assert "exhausted in 1 frame" in caplog.text
    assert "raise --max-regions" in caplog.text


def test_detect_omits_3d_position_and_warns_when_camera_size_differs(
    cli, frames_directory, model_file, caplog
):
    options = ("--model", model_file("red"), "--camera-info", "camera.yaml", "--diameter", 0.1)
    z_by_width = {}
    for width in (640, 720):
        Path("camera.yaml").write_text(
            f"image_width: {width}\nimage_height: 480\n"
            "camera_matrix: {data: [500, 0, 320, 0, 500, 240, 0, 0, 1]}"
        )
        (row,) = parse_csv_rows(cli("detect", frames_directory / "f0.png", *options))
        assert float(row["x"]) == pytest.approx(320, abs=0.3)
        z_by_width[width] = row["z_m"]
    expected_z_m = 0.05 * 500 / SCENE.get_ball(0).radius
    assert float(z_by_width[640]) == pytest.approx(expected_z_m, rel=0.02)
    assert z_by_width[720] == ""
    assert "calibrated for 720x480" in caplog.text


@pytest.mark.parametrize(
    ("args", "expected_error"),
    [
        (("detect", "--diameter", 67), "in metres"),
        (("detect", "--diameter", 1e-300), "from 0.001"),
        (("detect", "--camera-height", 0.3), "add --diameter"),
        (("detect", "--camera-pitch-deg", 5), "add --camera-height"),
        (("detect", "--min-score", 5), "min_score is 5"),
        (("detect", "--model", "missing.yaml"), "missing.yaml does not exist"),
        (("fit", "--circle", "1,2"), "x,y,radius"),
        (("fit", "--circle", "900,20,30"), "640x480"),
        (("fit", "--components", 99), "from 1 to 16"),
        (("fit", "--name", "../x"), "plain name"),
        (("fit", "--add"), "no model to add to"),
        (("fit", "--detector", "my camera"), "its node's name"),
    ],
)
def test_command_fails_for_invalid_option(cli, frames_directory, args, expected_error):
    subcommand, *options = args
    assert expected_error in cli(subcommand, frames_directory, *options, fails=True)


def run_python_without_ros(code):
    """Run `code` in a subprocess in which rclpy cannot be imported."""
    command = [sys.executable, "-c", f"import sys; sys.modules['rclpy'] = None\n{code}"]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def test_help_does_not_import_numpy():
    process = run_python_without_ros(
        "from ball_detector.cli.main import build_parser\n"
        "build_parser().print_help()\n"
        "print('numpy' in sys.modules)"
    )
    assert "evaluate" in process.stdout
    assert process.stdout.endswith("False\n")


def test_node_without_ros_exits_with_install_hint():
    process = run_python_without_ros(
        "from ball_detector.ros.main import run_detector_node\nsys.exit(run_detector_node())"
    )
    assert process.returncode == 1
    assert "needs ROS 2" in process.stderr
    assert "Traceback" not in process.stderr


def test_demo_runs_without_ros(tmp_path):
    image_path = tmp_path / "demo.png"
    process = run_python_without_ros(
        "from ball_detector.cli.main import main\n"
        f"sys.exit(main(['demo', '--picture', '{image_path}']))"
    )
    assert process.returncode == 0, process.stderr
    assert "ROS 2 is not installed" in process.stdout
    assert "90 centroids for 90 frames" in process.stdout
    assert image_path.exists()
