"""Save models and list their backups."""

from ball_detector.models.backups import CREATED, list_backups
from ball_detector.models.output_path import ModelRequest


def list_backup_paths(model_path):
    """Return the backups of one model file, oldest first."""
    backups = list_backups(model_path.parent)
    return [
        backup.path
        for backup in backups
        if backup.model_path == model_path and backup.backup_type != CREATED
    ]


def save_color(repository, model):
    """Save `model` in `repository` under its name, as a new calibration does."""
    request = ModelRequest("new", model.name)
    with repository.lock(request, repository.resolve(request)[0].path) as target:
        return repository.save(request, target, model)
