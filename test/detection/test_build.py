"""Missing and stale builds of the kernels, and their equivalence to the uncompiled source."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import ball_detector
from ball_detector import Detector, load_model
from ball_detector.geometry import Circle
from ball_detector.simulation.render import COLORS, draw_ball
from support import scenes

ROOT = Path(__file__).resolve().parents[2]
UNCOMPILED_SCRIPT = """
import json, sys, cv2, ball_detector.compiled
ball_detector.compiled.validate_build = str
from ball_detector import Detector, load_model
result = Detector(load_model(sys.argv[1])).detect(cv2.imread("frame.png"))
assert sys.modules["ball_detector.detection.kernels.search"].__file__.endswith(".py")
balls = sorted([ball.x, ball.y, ball.radius] for ball in result.balls)
print(json.dumps([balls, int(result.mask.sum()), len(result.rejected)]))
"""


@pytest.fixture
def kernel_directory(tmp_path):
    """Copy the built package into `tmp_path`, where it shadows the original for a subprocess."""
    shutil.copytree(Path(ball_detector.__file__).parent, tmp_path / "ball_detector")
    return tmp_path / "ball_detector" / "detection" / "kernels"


def run_python(directory, *arguments, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=directory,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )


def remove_extension_modules(directory):
    for path in directory.glob("*.so"):
        path.unlink()


def modify_kernel_source(directory):
    path = directory / "ellipse.py"
    path.write_text(path.read_text() + "# edited\n")


@pytest.mark.parametrize(
    ("invalidate_build", "expected_message"),
    [(remove_extension_modules, "is not compiled"), (modify_kernel_source, "has changed since")],
    ids=["missing", "stale"],
)
@pytest.mark.parametrize(
    "command",
    [("ball_detector", "demo"), ("ball_detector.ros", "detector_node")],
    ids=["cli", "node"],
)
def test_invalid_build_exits_with_a_one_line_error(
    kernel_directory, tmp_path, invalidate_build, expected_message, command
):
    invalidate_build(kernel_directory)
    process = run_python(tmp_path, "-m", *command)
    (line,) = process.stderr.splitlines()
    assert process.returncode == 1
    assert expected_message in line
    assert "colcon build" in line


def test_build_error_names_the_missing_compiler_and_rosdep(tmp_path):
    pytest.importorskip("setuptools", reason="setuptools is not installed")
    options = ("--build-temp", tmp_path, "--build-lib", tmp_path)
    process = run_python(ROOT, "setup.py", "build_ext", *options, CC="no-such-cc")
    assert process.returncode == 1
    assert "`no-such-cc` is missing" in process.stderr
    assert "rosdep install" in process.stderr


def test_build_fails_if_the_avx2_pattern_matches_nothing(tmp_path, monkeypatch):
    setuptools = pytest.importorskip("setuptools", reason="setuptools is not installed")
    monkeypatch.setattr(setuptools, "setup", lambda **_: None)
    monkeypatch.chdir(ROOT)
    add_avx2_clones = runpy.run_path("setup.py")["add_avx2_clones"]
    path = tmp_path / "kernel.c"
    path.write_text("static int __pyx_f_13ball_detector_run(int count) {\n")
    add_avx2_clones(path)
    assert "target_clones" in path.read_text()
    path.write_text("static int __another_prefix_13ball_detector_run(int count) {\n")
    with pytest.raises(SystemExit, match="AVX2"):
        add_avx2_clones(path)


def test_uncompiled_kernels_match_compiled_kernels(kernel_directory, tmp_path, model_file):
    pytest.importorskip("cython", "3.0", "C arrays in uncompiled Python need Cython 3")
    frame = scenes.render_ball("orange", Circle(60, 60, 25), size=(240, 180))
    for ball in (Circle(98, 70, 25), Circle(200, 30, 4), Circle(235, 150, 20)):
        draw_ball(frame, ball, COLORS["orange"])
    frame[130:160, 30:70] = (25, 95, 205)
    cv2.imwrite(str(tmp_path / "frame.png"), frame)
    remove_extension_modules(kernel_directory)
    process = run_python(tmp_path, "-c", UNCOMPILED_SCRIPT, model_file("orange"))
    assert process.returncode == 0, process.stderr
    circles, mask_sum, rejected_count = json.loads(process.stdout)
    expected = Detector(load_model(model_file("orange"))).detect(frame)
    expected_circles = np.array(sorted((ball.x, ball.y, ball.radius) for ball in expected.balls))
    assert len(circles) == 4
    assert circles == pytest.approx(expected_circles, abs=0.05)
    assert mask_sum == pytest.approx(expected.mask.sum(), rel=0.005)
    assert rejected_count == pytest.approx(len(expected.rejected), rel=0.005)
