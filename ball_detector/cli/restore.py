"""`ball_detector restore`."""

from __future__ import annotations

from argparse import Namespace

from ball_detector.cli.common import open_repository, print_change
from ball_detector.errors import InputError
from ball_detector.io.writers import OverwritePolicy
from ball_detector.models.backups import CREATED, list_backups
from ball_detector.models.output_path import ModelRequest
from ball_detector.models.serialization import load_model, read_model_name


def run(arguments: Namespace) -> None:
    """List the backups of a model or of a detector, or restore one."""
    path = arguments.model and arguments.model.absolute()
    name = arguments.name
    policy = OverwritePolicy([arguments.backup], overwrite=arguments.overwrite)
    repository = open_repository(arguments.detector, path, policy)
    if arguments.list:
        directory = path.parent if path else repository.source_directory
        backups = [
            str(backup.path)
            for backup in list_backups(directory)
            if backup.backup_type != CREATED
            and (backup.model_path == path if path else name in ("", read_model_name(backup.path)))
        ]
        print("\n".join(backups) or f"{path or directory} has no backups")
        return
    request = ModelRequest("restore", name, path, arguments.backup)
    if arguments.backup and not path:  # it goes where a new calibration of its colour would
        backup_name = load_model(arguments.backup).name
        if name not in ("", backup_name):
            raise InputError(f"{arguments.backup} holds the colour {backup_name!r}; omit --name")
        request = ModelRequest("new", backup_name, backup=arguments.backup)
    print_change(repository.revert(request), repository)
