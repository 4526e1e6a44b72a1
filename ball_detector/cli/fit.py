"""`ball_detector fit`."""

from __future__ import annotations

import contextlib
import itertools
from argparse import Namespace

from ball_detector.calibration.capture import CaptureLimits
from ball_detector.calibration.fitting import FitOptions
from ball_detector.calibration.job import CalibrationJob, SavedCalibration
from ball_detector.calibration.labeled_frames import create_frame_filter, create_training_set
from ball_detector.calibration.training_set import TrainingSet
from ball_detector.cli.common import (
    open_repository,
    print_change,
    print_class_mapping,
    show_progress,
)
from ball_detector.datasets.annotations import Dataset
from ball_detector.datasets.class_mapping import map_classes_to_colors, parse_class_option
from ball_detector.datasets.csv_labels import open_table
from ball_detector.datasets.loader import (
    TABLE_SUFFIXES,
    LabeledFrameReader,
    is_dataset,
    load_dataset,
)
from ball_detector.datasets.yolo import CLASS_LISTS
from ball_detector.detection.ignore_mask import IgnoreMask
from ball_detector.errors import CalibrationError, InputError
from ball_detector.geometry import Circle
from ball_detector.io.csv_reader import PIXEL_COLUMNS, read_pixels
from ball_detector.io.files import expand_path
from ball_detector.io.sources import list_source_files, open_source
from ball_detector.io.writers import OverwritePolicy
from ball_detector.models.output_path import ModelRequest


def run(arguments: Namespace) -> None:
    """Fit a model, validate it, and save it with its report."""
    path = arguments.input
    is_table = path.suffix.lower() in TABLE_SUFFIXES and path.name not in CLASS_LISTS
    table = open_table(path, PIXEL_COLUMNS) if is_table else None
    pixel_table = table if table and table.layout == PIXEL_COLUMNS else None
    has_labels = not pixel_table and bool(arguments.source or is_dataset(path))
    _validate_options(arguments, has_pixels=bool(pixel_table), has_labels=has_labels)
    dataset = load_dataset(path, "calibrate", arguments.source) if has_labels else None
    job = _create_job(arguments, dataset)
    if pixel_table:
        saved = job.fit_pixels(read_pixels(pixel_table), path.name)
    elif dataset:
        saved = job.fit_frames(_read_training_set(arguments, dataset, job.target.name), path.name)
    else:
        saved = _capture_and_fit(arguments, job)
    with contextlib.suppress(KeyboardInterrupt):  # the model is already saved
        try:
            print(saved.format_summary())
        finally:
            print_change(saved.change, job.repository)
        print(job.write_report(saved))


def _validate_options(arguments: Namespace, *, has_pixels: bool, has_labels: bool) -> None:
    path = arguments.input
    if (has_pixels or has_labels or arguments.background) and arguments.circle:
        raise InputError("--circle applies to a ball in an image, directory, video or bag; omit it")
    if (has_pixels and arguments.add) or ((has_pixels or has_labels) and arguments.background):
        flag = "--add" if arguments.add else "--background"
        raise InputError(f"{flag} does not accept {path}; give an image, directory, video or bag")
    if has_pixels and arguments.ignore:
        raise InputError(f"--ignore applies to images, and {path} holds only pixels; omit it")
    if not has_labels and (arguments.classes or arguments.source):
        raise InputError(f"--class and --source apply to labels, and {path} has none; omit them")
    if arguments.start < 0 or arguments.frames < 1:
        raise InputError(
            f"--start is {arguments.start} and --frames is {arguments.frames}; --start must be "
            "at least 0, and --frames at least 1"
        )


def _create_job(arguments: Namespace, dataset: Dataset | None) -> CalibrationJob:
    output = arguments.output and arguments.output.absolute()
    inputs = [*list_source_files(arguments.input), *map(expand_path, arguments.ignore)]
    inputs += list_source_files(arguments.source) if arguments.source else []
    labeled_files = dataset.iterate_files() if dataset else []
    policy = OverwritePolicy(itertools.chain(inputs, labeled_files), overwrite=arguments.overwrite)
    selected = _parse_classes(arguments, dataset) if dataset else {}
    names = {arguments.name, *filter(None, selected.values())} - {""}
    if len(names) > 1:
        raise InputError(f"`fit` calibrates one colour, but got {sorted(names)}; run it for each")
    if not names and len(selected) == 1 and not (output or arguments.add):
        names = set(selected)  # so that it does not replace the saved colour of another class
    mode = "add" if arguments.add else "background" if arguments.background else "new"
    return CalibrationJob(
        open_repository(arguments.detector, output, policy),
        ModelRequest(mode, next(iter(names), ""), output),
        FitOptions.parse(
            arguments.space, arguments.components, arguments.covariance, arguments.probability
        ),
    )


def _parse_classes(arguments: Namespace, dataset: Dataset) -> dict[str, str | None]:
    classes = [*dataset.classes, *dataset.unused_classes]
    return dict(parse_class_option(text, classes) for text in arguments.classes)


def _capture_and_fit(arguments: Namespace, job: CalibrationJob) -> SavedCalibration:
    def format_circle_option(circle: str, frame_index: int) -> str:
        start = arguments.start + frame_index
        return f"--circle={circle} --start={start}" if start else f"--circle={circle}"

    selection = Circle.parse(arguments.circle) if arguments.circle else None
    session = job.start_capture(
        CaptureLimits(arguments.frames), IgnoreMask(arguments.ignore), selection
    )
    source = open_source(arguments.input, arguments.topic)
    frames = itertools.islice(source.read_valid_frames(), arguments.start, None)
    for frame in show_progress(frames, source.count):
        session.add_frame(frame.bgr)
        if session.is_complete:
            break
    with job.attach_candidates(session, format_circle_option):
        training_set = session.finish()
        print(session.format_result())
        saved = job.fit_frames(training_set, arguments.input.name)
    saved.warnings.extend(job.describe_ambiguity(session, format_circle_option))
    return saved


def _read_training_set(arguments: Namespace, dataset: Dataset, name: str) -> TrainingSet:
    ball_classes = map_classes_to_colors(
        dataset, [name], list(_parse_classes(arguments, dataset)), is_fit=True
    )
    if not ball_classes.keys() & dataset.classes:
        raise CalibrationError(f"no ball is labelled in {dataset.path}; label some")
    print_class_mapping(dataset.classes, ball_classes)
    reader = LabeledFrameReader(dataset, arguments.source, arguments.topic)
    frames = show_progress(
        reader.read(ball_classes, create_frame_filter(dataset, ball_classes)), None
    )
    training_set = create_training_set(frames, ball_classes, IgnoreMask(arguments.ignore))
    reader.validate()
    if not any(frame.circles for frame in training_set.frames):
        raise CalibrationError(
            f"every ball in {dataset.path} is ignored, too small, or marked `iscrowd` or "
            "`difficult`; label others"
        )
    return training_set
