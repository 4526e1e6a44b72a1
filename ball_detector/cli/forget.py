"""`ball_detector forget`."""

from __future__ import annotations

from argparse import Namespace

from ball_detector.cli.common import open_repository, print_change
from ball_detector.models.output_path import ModelRequest


def run(arguments: Namespace) -> None:
    """Remove one of a detector's saved colours, and keep a backup of it."""
    repository = open_repository(arguments.detector)
    print_change(repository.revert(ModelRequest("forget", arguments.name)), repository)
