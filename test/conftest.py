import logging
import os
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")
# `colcon test` starts in the source tree, whose uncompiled package would shadow the installed one.
if not any(ROOT.glob("ball_detector/detection/kernels/*.so")):
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != ROOT]

from ball_detector.calibration.job import CalibrationJob
from ball_detector.cli.main import main
from ball_detector.models.backups import save_model
from ball_detector.ros.transport import get_loopback_environment
from support import scenes

os.environ.setdefault("ROS_PYTHON_CHECK_FIELDS", "1")  # as Humble always does
os.environ.update(get_loopback_environment(100))
logging.getLogger("ball_detector").propagate = True  # importing `launch` sets this to False


def pytest_configure(config):
    """Create the cache directory of `scenes.get_model`, which workers and subprocesses inherit."""
    if scenes.MODELS_VARIABLE not in os.environ:
        cache_directory = tempfile.TemporaryDirectory()
        config.add_cleanup(cache_directory.cleanup)
        os.environ[scenes.MODELS_VARIABLE] = cache_directory.name


def pytest_collection_modifyitems(items):
    """Start the slowest tests first, so that no core is left idle at the end."""
    slow_modules = ("test_browser.py", "test_color_sets.py", "test_web_node.py", "test_live.py")
    items.sort(
        key=lambda item: (not item.location[0].endswith(slow_modules), "/ros/" not in item.nodeid)
    )


@pytest.fixture(autouse=True)
def ros_home(tmp_path, monkeypatch):
    """Isolate the working directory, ROS_HOME and XDG_STATE_HOME. Return the models root."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("ROS_HOME", str(tmp_path / "ros"))
    return tmp_path / "ros" / "ball_detector"


@pytest.fixture
def shared():
    """Return the directory of real scenes and recordings, which cannot be redistributed."""
    data_directory = Path(os.environ.get("BALL_DETECTOR_DATA", ROOT.parent / "shared"))
    if not (data_directory / "scenes").is_dir():
        pytest.skip("the real scenes are missing; set BALL_DETECTOR_DATA to their directory")
    return data_directory


@pytest.fixture
def model_file(tmp_path):
    """Return a function that saves the model of a rendered colour and returns its path."""

    def write_model_file(color, name=None):
        path = tmp_path / f"{name or color}.yaml"
        save_model(scenes.get_model(color), path)
        return path

    return write_model_file


@pytest.fixture
def cli(capsys):
    """Return a function that runs a command in this process.

    It asserts exit code 0 and returns stdout, or with `fails`, asserts exit code 1 and returns
    stderr. A calibration report takes as long as the fit, so it is written only with `report`.
    """

    def run_command(*arguments, fails=False, report=False):
        with pytest.MonkeyPatch.context() as patch:
            if not report:
                patch.setattr(CalibrationJob, "write_report", lambda *_: "")
            exit_code = main([str(argument) for argument in arguments])
        stdout, stderr = capsys.readouterr()
        assert exit_code == (1 if fails else 0), stdout + stderr
        return stderr if fails else stdout

    return run_command


@pytest.fixture
def bags():
    """Return the `support.bags` module, or skip the test without the `bags` extra."""
    pytest.importorskip("rosbags", reason="the bags extra is not installed")
    pytest.importorskip("mcap", reason="the bags extra is not installed")
    from support import bags

    return bags


@pytest.fixture
def ros_harness(tmp_path):
    """Yield a running `RosHarness`, or skip the test without ROS 2."""
    pytest.importorskip("rclpy", reason="ROS 2 is not installed")
    from support.ros_harness import RosHarness

    with RosHarness(tmp_path) as harness:
        yield harness
