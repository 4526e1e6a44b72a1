"""Draw the proposals of a frame, so that a user with no display can select one by its circle."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from pathlib import Path

import cv2

from ball_detector.arrays import Array
from ball_detector.calibration.ball_selector import BallSelector
from ball_detector.calibration.proposals import find_proposals
from ball_detector.detection.kernels.ellipse import Ellipse
from ball_detector.detection.visualization import Overlay
from ball_detector.errors import InputError, OverwriteError
from ball_detector.io.sources import CANDIDATES_SUFFIX
from ball_detector.io.writers import OverwritePolicy, write_image

# Formats the option that selects a circle, given as "x,y,radius", in the frame with some index.
CircleOption = Callable[[str, int], str]
MAX_CANDIDATES = 9
MIN_WIDTH_PX = 800  # a smaller image is enlarged, so that its numbers are legible
_CYAN = (255, 255, 0)


def write_candidates(
    selector: BallSelector, stem: Path, policy: OverwritePolicy, format_option: CircleOption
) -> str:
    """Write STEM.candidates.png, and return a message with a line for each candidate."""
    best = selector.best
    frame = best.first_image if best else selector.latest_image
    if frame is None:
        return ""
    zoom = max(1.0, MIN_WIDTH_PX / frame.shape[1])
    image = cv2.resize(frame, None, fx=zoom, fy=zoom)
    _draw_rulers(image, zoom)
    overlay = Overlay(image)
    frame_index = best.first_frame_index if best else selector.frame_index
    lines = []
    for number, proposal in enumerate(find_proposals(frame)[:MAX_CANDIDATES], 1):
        circle = proposal.circle
        radius = max(2.0, circle.radius)
        ellipse = Ellipse(*circle.scale(zoom).center, radius * zoom)
        overlay.draw_ellipse(ellipse, _CYAN)
        overlay.draw_label(ellipse, str(number), _CYAN)
        description = proposal.color.hue_name
        if best and best.tracker.initial_circle.is_similar(circle):
            description += ", selected"
        elif name := selector.get_saved_color(proposal):
            description += f", already saved as {name!r}"
        option = format_option(f"{circle.x:.0f},{circle.y:.0f},{radius:.0f}", frame_index)
        lines.append(f"  {number}: {option}   ({description})")
    try:
        message = f"The candidates image is {_write_to_unused_path(stem, image, policy)}."
    except InputError as error:
        message = f"The candidates image could not be saved ({error})."
    if not lines:
        option = format_option("X,Y,RADIUS", frame_index)
        return f"{message} Read the ball's position off its rulers, and give {option}"
    return "\n".join([f"{message} To select one, run again with:", *lines])


def _write_to_unused_path(stem: Path, image: Array, policy: OverwritePolicy) -> Path:
    """The user did not choose this name, so it is numbered if a file of theirs has it."""
    infixes = itertools.chain([""], (f".{number}" for number in itertools.count(2)))
    while True:
        path = stem.with_name(stem.name + next(infixes) + CANDIDATES_SUFFIX)
        try:
            write_image(path, image, policy)
        except OverwriteError:
            continue
        return path


def _draw_rulers(image: Array, zoom: float) -> None:
    """Write the source frame's coordinates along the top and left edges."""
    height, width = image.shape[:2]
    step = next(s for s in (20, 50, 100, 200, 500, 1000) if s * zoom * 12 > max(width, height))
    font_scale = width / 1600
    tick_length = round(30 * font_scale)
    for value in range(step, round(max(width, height) / zoom), step):
        offset = round(value * zoom)
        for start, end in (
            ((offset, 0), (offset, tick_length)),
            ((0, offset), (tick_length, offset)),
        ):
            for color, weight in (((0, 0, 0), 3), ((255, 255, 255), 1)):
                thickness = max(weight, round(weight * font_scale))
                cv2.line(image, start, end, color, thickness)
                origin = (end[0] + 3, end[1])
                cv2.putText(image, str(value), origin, 0, font_scale, color, thickness, cv2.LINE_AA)
