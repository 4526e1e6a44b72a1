"""Parse the command line and run a command. Slow imports are deferred until then."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import logging
import sys
from collections.abc import Sequence
from typing import Any

from ball_detector import __version__, defaults
from ball_detector.cli.console import configure_console
from ball_detector.errors import BallDetectorError
from ball_detector.io.files import decode_os_text, expand_path
from ball_detector.runtime import prepare_process

_TOPIC_HELP = "the bag's image topic, if it has several"
_SOURCE_HELP = "an image, a directory of images, a video or a bag"
_LABELS_HELP = (
    "a CSV file of circles or boxes, the CSV that `detect` wrote, a COCO .json, a YOLO data.yaml, "
    "or a directory of Pascal VOC, labelme or mask files"
)
_DETECTOR_HELP = (
    "use the saved colours of this detector node, such as /front/ball_detector "
    f"(default: /{defaults.DETECTOR_NODE_NAME})"
)


def _add_command(commands: Any, name: str, summary: str, *examples: str) -> argparse.ArgumentParser:
    return commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog="examples:\n" + "\n".join(f"  ball_detector {name} {line}" for line in examples),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def _parse_name(text: str) -> str:
    return decode_os_text(text).strip()


def _add_overwrite(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--overwrite", action="store_true",
        help="replace a file that ball_detector did not write, or that was edited since; an input "
        "is never replaced",
    )  # fmt: skip


def _add_frame_rate(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--frame-rate", type=float, metavar="HZ",
        help="the frame rate of a source with no timestamps, such as a directory or a raw MJPEG or "
        "H.264 stream; it replaces any timestamps that the source has",
    )  # fmt: skip


def _add_ignore(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--ignore", action="append", default=[], metavar="L,T,R,B",
        help="ignore this box, in normalized coordinates from 0 to 1, or the black pixels of this "
        "image file; repeat this for several",
    )  # fmt: skip


def _add_label_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--source", type=expand_path,
        help="the directory, video or bag with the labelled frames (default: beside the labels)",
    )  # fmt: skip
    command.add_argument(
        "--class", dest="classes", action="append", default=[], type=decode_os_text,
        metavar="CLASS[=COLOUR]",
        help="a class of the labels that is a ball, and its colour's name; repeat this for several "
        "(default: match the classes by name)",
    )  # fmt: skip


def _add_fit(commands: Any) -> None:
    fit = _add_command(
        commands,
        "fit",
        "calibrate a colour model",
        "clip.mp4 -o ball.yaml",
        "clip.mp4 --name red --detector /front/ball_detector",
        "photo.jpg --circle 320,240,40 -o ball.yaml",
        "labels.csv -o ball.yaml",
        "data.yaml --class red_ball -o red.yaml",
        "pixels.csv --space rgb --components 1 -o lab.yaml",
        "evening.mp4 --add -o ball.yaml",
    )
    fit.add_argument(
        "input",
        type=expand_path,
        help=f"{_SOURCE_HELP}; a CSV file of r,g,b pixels; or labels: {_LABELS_HELP}",
    )
    destination = fit.add_mutually_exclusive_group()
    destination.add_argument(
        "-o", "--output", type=expand_path, metavar="MODEL.yaml",
        help="the file to write, which is backed up if it exists (default: one of the "
        "detector's saved colours)",
    )  # fmt: skip
    destination.add_argument("--detector", metavar="NODE", help=_DETECTOR_HELP)
    fit.add_argument(
        "--name",
        type=_parse_name,
        default="",
        help="the colour's name (default: the replaced model's, or else the file's name)",
    )
    fit.add_argument(
        "--space", choices=defaults.SPACES, type=str.lower,
        help=f"the colour space in which to fit (default: {defaults.SPACE})",
    )  # fmt: skip
    fit.add_argument(
        "--components", type=int, default=0, metavar="N",
        help="fit N Gaussians to the ball (default: as many as cross-validation chooses)",
    )  # fmt: skip
    fit.add_argument(
        "--covariance", choices=defaults.COVARIANCES, default=defaults.COVARIANCE, type=str.lower,
        help="diagonal treats the colour's axes as independent (default: %(default)s)",
    )  # fmt: skip
    fit.add_argument(
        "--probability", type=float, metavar="P",
        help="fit no background, and accept this fraction of the ball's Gaussian (default for "
        "a pixel CSV: 0.99, or less if that would include grey)",
    )  # fmt: skip
    fit.add_argument(
        "--circle", metavar="X,Y,R", help="the ball's circle in the first frame, in pixels"
    )
    fit.add_argument("--start", type=int, default=0, metavar="N", help="skip the first N frames")
    fit.add_argument(
        "--frames", type=int, default=defaults.MAX_CALIBRATION_FRAMES, metavar="N",
        help="stop after N frames that show the ball (default: %(default)s)",
    )  # fmt: skip
    fit.add_argument("--topic", default="", help=_TOPIC_HELP)
    _add_label_options(fit)
    _add_ignore(fit)
    _add_overwrite(fit)
    modes = fit.add_mutually_exclusive_group()
    modes.add_argument("--add", action="store_true", help="extend the output model with this input")
    modes.add_argument(
        "--background",
        action="store_true",
        help="add a scene with no ball to the model's background",
    )


def _add_detector_options(command: argparse.ArgumentParser) -> None:
    models = command.add_mutually_exclusive_group()
    models.add_argument(
        "--model", type=expand_path, action="append", metavar="MODEL.yaml",
        help="a model file; repeat this for several colours (default: all the saved colours)",
    )  # fmt: skip
    models.add_argument("--detector", metavar="NODE", help=_DETECTOR_HELP)
    _add_ignore(command)
    command.add_argument(
        "--min-radius", type=float, metavar="PX",
        help="the radius of the smallest ball, in pixels (default: the one in the model)",
    )  # fmt: skip
    command.add_argument(
        "--min-score", type=float, metavar="SCORE",
        help=f"report a ball if its probability is at least SCORE (default: {defaults.MIN_SCORE})",
    )  # fmt: skip
    command.add_argument(
        "--max-regions", type=int, metavar="N",
        help="the candidate budget: after N rejected regions, search the rest of a frame sparsely "
        f"(default: {defaults.MAX_REGIONS})",
    )  # fmt: skip


def _add_detect(commands: Any) -> None:
    detect = _add_command(
        commands,
        "detect",
        "find the balls in every frame, as CSV",
        "photo.jpg --model ball.yaml --annotated found.png",
        "clip.mp4 --model red.yaml --model blue.yaml --csv balls.csv",
        "match_bag --topic /camera/image_raw --diameter 0.067",
    )
    detect.add_argument("source", type=expand_path, help=_SOURCE_HELP)
    _add_detector_options(detect)
    detect.add_argument(
        "--csv",
        type=expand_path,
        metavar="OUT.csv",
        help="write the rows to this file (default: standard output)",
    )
    images = detect.add_argument_group(
        "output images", "OUT is an image, an .mp4 or .avi video, or a directory"
    )
    for name, description in defaults.DEBUG_IMAGES.items():
        images.add_argument(f"--{name}", type=expand_path, metavar="OUT", help=description)
    _add_overwrite(detect)
    detect.add_argument("--topic", default="", help=_TOPIC_HELP)
    _add_frame_rate(detect)
    detect.add_argument(
        "--diameter", type=float, metavar="METRES", help="the ball's diameter, for 3D positions"
    )
    detect.add_argument(
        "--camera-info", type=expand_path, metavar="CAMERA.yaml",
        help="the camera's calibration (default: the CameraInfo in the bag)",
    )  # fmt: skip
    detect.add_argument(
        "--camera-height", type=float, metavar="METRES",
        help="the lens's height above the floor, which adds positions on the floor",
    )  # fmt: skip
    detect.add_argument(
        "--camera-pitch-deg", type=float, metavar="DEGREES",
        help="the camera's downward pitch (default: 0)",
    )  # fmt: skip
    detect.add_argument(
        "--target", choices=defaults.TARGETS, default=defaults.TARGET, type=str.lower,
        help="which ball is the target, and comes first in each frame (default: %(default)s)",
    )  # fmt: skip
    detect.add_argument(
        "--rectified", action="store_true", help="the images are already undistorted"
    )


def _add_evaluate(commands: Any) -> None:
    evaluate = _add_command(
        commands,
        "evaluate",
        "score a model on labelled frames",
        "labels.csv --model ball.yaml --sheet errors.png",
        "run.csv --source match_bag --min-f1 0.95",
        "data.yaml --class 'red cargo=red' --class 'blue cargo=blue'",
    )
    evaluate.add_argument("labels", type=expand_path, help=_LABELS_HELP)
    _add_label_options(evaluate)
    evaluate.add_argument("--topic", default="", help=_TOPIC_HELP)
    evaluate.add_argument(
        "--min-f1", type=float, metavar="F1",
        help="exit with 1 if the F1 score is below this, overall or for any labelled colour",
    )  # fmt: skip
    evaluate.add_argument(
        "--sheet", type=expand_path, metavar="OUT.png",
        help="draw the false negatives and false positives, with their reasons, in one image",
    )  # fmt: skip
    _add_overwrite(evaluate)
    _add_frame_rate(evaluate)
    _add_detector_options(evaluate)


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of every command."""
    parser = argparse.ArgumentParser(
        prog="ball_detector",
        description="Find coloured balls by Gaussian colour likelihood.",
        epilog="Each command's --help has examples. To see it work: ball_detector demo",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_fit(commands)
    _add_detect(commands)
    _add_evaluate(commands)
    restore = _add_command(
        commands, "restore", "undo a change to the saved colours", "", "ball.yaml --list"
    )
    destination = restore.add_mutually_exclusive_group()
    destination.add_argument(
        "model", type=expand_path, nargs="?", help="undo a change to this file"
    )
    destination.add_argument("--detector", metavar="NODE", help=_DETECTOR_HELP)
    restore.add_argument(
        "--name",
        type=_parse_name,
        default="",
        help="the colour (default: the one that was changed last)",
    )
    restore.add_argument("--list", action="store_true", help="only list the backups")
    restore.add_argument(
        "--backup", type=expand_path, help="restore this backup (default: the latest)"
    )
    _add_overwrite(restore)
    forget = _add_command(
        commands, "forget", "remove a saved colour, and keep a backup", "--name red"
    )
    forget.add_argument("--name", type=_parse_name, default="", help="the colour")
    forget.add_argument("--detector", metavar="NODE", help=_DETECTOR_HELP)
    lab = _add_command(commands, "lab", "render images and masks for the course lab", "lab")
    lab.add_argument("directory", type=expand_path, help="where to write `train` and `test`")
    _add_overwrite(lab)
    lab.add_argument(
        "--size", default="640x480", metavar="WxH", help="in pixels (default: %(default)s)"
    )
    live = _add_command(commands, "live", "serve the web page on a rendered scene, with no ROS", "")
    live.add_argument("--host", default=defaults.WEB_HOST, help="default: %(default)s")
    live.add_argument("--port", type=int, help=f"default: {defaults.WEB_PORT}, or any that is free")
    demo = _add_command(
        commands, "demo", "track a rendered ball, through ROS 2 if it is installed", ""
    )
    demo.add_argument(
        "--picture", type=expand_path, default=defaults.DEMO_IMAGE,
        help="the file for an annotated frame (default: %(default)s)",
    )  # fmt: skip
    _add_overwrite(demo)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return the exit code."""
    arguments = build_parser().parse_args(argv)
    with configure_console():
        logging.basicConfig(format="warning: %(message)s")
        try:
            prepare_process()
            code = importlib.import_module(f"ball_detector.cli.{arguments.command}").run(arguments)
            sys.stdout.flush()
        except (BallDetectorError, OSError) as error:
            print(f"error: {error}", file=sys.stderr, flush=True)
            code = 1
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr)
            code = 130
        with contextlib.suppress(OSError):  # a failed flush at exit would change the exit code
            sys.stdout.flush()
    return code or 0
