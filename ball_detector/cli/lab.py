"""`ball_detector lab`."""

from __future__ import annotations

import itertools
import re
from argparse import Namespace

from ball_detector.cli.common import show_progress
from ball_detector.errors import InputError
from ball_detector.io.image import validate_image_size
from ball_detector.io.writers import OverwritePolicy, write_image
from ball_detector.simulation.lab import render_lab_image

IMAGE_COUNTS = {"train": 6, "test": 10}
MIN_SIDE_PX = 120


def run(arguments: Namespace) -> None:
    """Write the lab's images, each with its mask."""
    match = re.fullmatch(r"(\d{1,5})[x×](\d{1,5})", arguments.size.lower())
    width, height = map(int, match.groups()) if match else (0, 0)
    if min(width, height) < MIN_SIDE_PX:
        raise InputError(
            f"--size is {arguments.size!r}; give at least {MIN_SIDE_PX} a side, such as 640x480"
        )
    validate_image_size(width, height)
    directory = arguments.directory
    path_pairs = [
        (directory / split / f"{index}.png", directory / split / f"{index}_mask.png")
        for split, count in IMAGE_COUNTS.items()
        for index in range(count)
    ]
    policy = OverwritePolicy(overwrite=arguments.overwrite)
    for path in itertools.chain(*path_pairs):
        policy.validate(path)
    for seed, paths in show_progress(enumerate(path_pairs), len(path_pairs)):
        for path, image in zip(paths, render_lab_image(seed, width, height)):
            write_image(path, image, policy)
    for split, count in IMAGE_COUNTS.items():
        print(f"Wrote {count} images and their masks to {directory / split}")
