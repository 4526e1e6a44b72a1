"""The nodes' entry points: start a node, spin it, and shut it down. This module needs no ROS."""

from __future__ import annotations

import importlib
import itertools
import json
import os
import signal
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from ball_detector.errors import BallDetectorError
from ball_detector.runtime import prepare_process

INTERRUPT_EXIT_CODE = 130
_NO_ROS_MESSAGE = (
    "this node needs ROS 2 ({error}). On a robot, `source /opt/ros/<distro>/setup.bash` and run "
    "`rosdep install` on the package. Without a ROS installation, on x86-64 Linux: pip install "
    "'ros-rclpy[fastrtps]' ros-sensor-msgs ros-geometry-msgs ros-std-srvs ros-diagnostic-msgs "
    "ros-visualization-msgs. `ball_detector fit` and `detect` need no ROS."
)
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def run_detector_node() -> int:
    """Run `detector_node`, and return its exit code."""
    return run_node("detector_node")


def run_calibration_node() -> int:
    """Run `calibration_node`, and return its exit code."""
    return run_node("calibration_node")


def run_player_node() -> int:
    """Run `player_node`, and return its exit code."""
    return run_node("player_node")


def run_web_node() -> int:
    """Run `web_node`, and return its exit code."""
    return run_node("web_node")


def format_parameter_arguments(**values: Any) -> list[str]:
    """Return the ROS arguments that set parameters. Strings are quoted, to keep their type."""
    return [
        argument
        for name, value in values.items()
        for argument in ("-p", f"{name}:={json.dumps(value, default=str, ensure_ascii=False)}")
    ]


def _get_logging_arguments() -> list[str]:
    """Return the ROS arguments that disable log files, if their directory is not writable."""
    ros_home = os.environ.get("ROS_HOME") or "~/.ros"
    directory = Path(os.path.expanduser(os.environ.get("ROS_LOG_DIR") or f"{ros_home}/log"))
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        print(
            f"warning: no log file is kept, because {directory} cannot be written "
            f"({error.strerror}); set ROS_HOME or ROS_LOG_DIR to a writable directory",
            file=sys.stderr,
        )
        return ["--ros-args", "--disable-external-lib-logs"]
    return []


def _handle_plain_arguments(executable: str, arguments: Sequence[str]) -> bool:
    """Return whether `--help` was handled. Raise for an argument that ROS would ignore."""
    from ball_detector.parameter_spec import get_parameter_specs
    from ball_detector.ros.parameters import CONFIG_TYPES

    plain = list(itertools.takewhile(lambda argument: argument != "--ros-args", arguments))
    usage = f"usage: {executable} [--ros-args [-p NAME:=VALUE]... [-r FROM:=TO]...]"
    if {"-h", "--help"} & set(plain):
        print(usage)
        for name, spec in get_parameter_specs(CONFIG_TYPES[executable]).items():
            print(f"  {name}: {spec.format_help()}")
        return True
    if unknown := [argument for argument in plain if not argument.startswith(("__", "image:="))]:
        raise BallDetectorError(f"{' '.join(unknown)!r} must come after --ros-args; {usage}")
    return False


def run_node(executable: str, arguments: Sequence[str] | None = None) -> int:
    """Spin the node of the module `executable` until it ends or is interrupted."""
    arguments = sys.argv[1:] if arguments is None else arguments
    is_stopping = False

    def on_signal(signal_number: int, frame: FrameType | None) -> None:
        nonlocal is_stopping
        if not is_stopping:  # `ros2 launch` forwards a SIGINT that the terminal has already sent
            is_stopping = True
            raise KeyboardInterrupt

    node = executor = None
    try:
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, on_signal)
        prepare_process()
        if _handle_plain_arguments(executable, arguments):
            return 0
        try:
            import rclpy
            from rclpy.executors import SingleThreadedExecutor
            from rclpy.signals import SignalHandlerOptions

            create_node = importlib.import_module(f"ball_detector.ros.{executable}").create_node
        except ImportError as error:
            raise BallDetectorError(_NO_ROS_MESSAGE.format(error=error)) from error
        try:
            args = [executable, *arguments, *_get_logging_arguments()]
            rclpy.init(args=args, signal_handler_options=SignalHandlerOptions.NO)
        except RuntimeError as error:
            raise BallDetectorError(
                f"check the --ros-args and any parameter file: {error}"
            ) from error
        node = create_node()
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        if not node.writes_files:  # the calibration node selects its topics later
            node.warn_of_unused_qos_overrides()
        # Every node has a timer, so the wait ends often enough for a signal to be handled.
        while node.exit_code is None and not is_stopping:
            executor.spin_once()
        if not is_stopping:
            return node.exit_code
    except BaseException as error:
        # An interrupt inside an extension module is raised as some other exception.
        if not is_stopping:
            if not isinstance(error, BallDetectorError):
                raise
            print(f"error: {error}", file=sys.stderr)
            return 1
    finally:
        is_stopping = True
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, signal.SIG_IGN)
        if node is not None and executor is not None:
            executor.shutdown(timeout_sec=0)
            node.destroy_node()
            rclpy.try_shutdown()
    if node is None:  # it was still starting; a script must not assume that a model was saved
        return INTERRUPT_EXIT_CODE if executable == "calibration_node" else 0
    if node.interrupt_message:
        print(node.interrupt_message, file=sys.stderr)
    return node.interrupt_exit_code
