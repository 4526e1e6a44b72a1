"""`ball_detector evaluate`."""

from __future__ import annotations

import itertools
import logging
import math
from argparse import Namespace

from tqdm import tqdm

from ball_detector.cli.common import (
    load_detector,
    print_class_mapping,
    show_progress,
    warn_if_over_budget,
)
from ball_detector.datasets.annotations import Dataset
from ball_detector.datasets.class_mapping import format_names, map_classes_to_colors
from ball_detector.datasets.loader import LabeledFrameReader, load_dataset
from ball_detector.errors import BallDetectorError, InputError
from ball_detector.evaluation.error_analysis import DetectionError
from ball_detector.evaluation.evaluator import Evaluator
from ball_detector.evaluation.montage import ErrorMontage
from ball_detector.io.stream import validate_frame_rate
from ball_detector.io.writers import OverwritePolicy, validate_image_path

MAX_ERRORS_PER_LINE = 3
logger = logging.getLogger("ball_detector")


def run(arguments: Namespace) -> None:
    """Print a model's errors on labelled frames, and fail if its F1 is below `--min-f1`."""
    if arguments.min_f1 is not None and not 0 <= arguments.min_f1 <= 1:
        raise InputError(f"--min-f1 is {arguments.min_f1:g}; give from 0 to 1, such as 0.95")
    if arguments.frame_rate is not None:
        validate_frame_rate(arguments.frame_rate)
    dataset = load_dataset(arguments.labels, "test", arguments.source, arguments.sheet)
    detector, input_paths = load_detector(arguments)
    policy = OverwritePolicy()
    if arguments.sheet:
        inputs = itertools.chain(input_paths, [arguments.source], dataset.iterate_files())
        policy = OverwritePolicy(inputs, overwrite=arguments.overwrite)
        validate_image_path(arguments.sheet, policy)
    colors = [model.name for model in detector.models]
    colors_by_class = map_classes_to_colors(dataset, colors, arguments.classes)
    print_class_mapping(dataset.classes, colors_by_class)
    reader = LabeledFrameReader(dataset, arguments.source, arguments.topic, arguments.frame_rate)
    evaluator = Evaluator(detector, colors_by_class)
    montage = ErrorMontage()
    frames = reader.read(colors_by_class, on_unlabeled=evaluator.pipeline.process_frame)
    for frame in show_progress(frames, len(dataset.images)):
        if errors := evaluator.evaluate_frame(frame):
            tqdm.write(f"{frame.name}: {_format_errors(errors)}")
        for error in errors if arguments.sheet else ():
            montage.add(frame, error)
    if not evaluator.total_metrics.frame_count:
        reader.validate()
        raise InputError(f"none of the frames in {dataset.path} can be read; check them")
    warn_if_over_budget(evaluator.total_metrics.over_budget_count)
    print(*_format_metrics(evaluator), sep="\n")
    if reader.unlabeled_count:
        print(f"not scored: {reader.unlabeled_count} frames that the labels do not mention")
    if arguments.sheet:
        montage.write(arguments.sheet, policy)
        print(f"The misses and false alarms are in {arguments.sheet}")
    reader.validate()
    if not evaluator.total_metrics.label_count:
        _report_no_scored_label(evaluator, dataset, is_f1_required=arguments.min_f1 is not None)
    if arguments.min_f1 is not None:
        _validate_f1(evaluator, arguments.min_f1)


def _report_no_scored_label(
    evaluator: Evaluator, dataset: Dataset, *, is_f1_required: bool
) -> None:
    """Name the cause. Frames that are labelled as ball-free are a valid test of false positives."""
    if total_count := evaluator.ball_label_count:
        raise InputError(
            f"no label in {dataset.path} can be scored: {evaluator.crowd_label_count} of "
            f"{total_count} are marked `iscrowd` or `difficult`, and any others are under --ignore "
            "or centred outside their image; correct the labels or --ignore"
        )
    message = f"no ball is labelled in {dataset.path}, so F1 is undefined"
    if dataset.classes:
        message += f" (its classes are {format_names(dataset.classes)}; see --class)"
    if is_f1_required:
        raise InputError(f"{message}; give labels that have some")
    logger.warning("%s and only the false alarms count", message)


def _format_errors(errors: list[DetectionError]) -> str:
    missed_count = sum(error.is_false_negative for error in errors)
    reasons = [str(error) for error in errors[:MAX_ERRORS_PER_LINE]]
    if len(errors) > MAX_ERRORS_PER_LINE:
        reasons.append("and more")
    return f"{missed_count} missed, {len(errors) - missed_count} false; {'; '.join(reasons)}"


def _format_metrics(evaluator: Evaluator) -> list[str]:
    total = evaluator.total_metrics
    pixels = evaluator.compute_pixel_metrics()
    lines = [
        f"frames: {total.frame_count}",
        f"hits: {total.true_positives}",
        f"misses: {total.false_negatives}",
        f"false alarms: {total.false_positives}",
        f"F1: {total.f1:.3f}",
    ]
    if not math.isnan(total.median_center_error_px):
        lines.append(f"median centre error: {total.median_center_error_px:.2f} px")
    lines += [
        f"time per frame: {total.median_duration_ms:.2f} ms",
        f"pixel precision: {pixels.precision:.3f}",
        f"pixel recall: {pixels.recall:.3f}",
        f"pixel IoU: {pixels.iou:.3f}",
    ]
    has_named_labels = any(
        metrics.label_count for name, metrics in evaluator.by_color.items() if name
    )
    if has_named_labels and len(evaluator.by_color) > 2:
        lines += ["", *_format_color_table(evaluator)]
    return lines


def _format_color_table(evaluator: Evaluator) -> list[str]:
    width = max(len("any colour"), *map(len, evaluator.by_color))
    lines = [f"{'colour':{width}}   hits misses  false     F1  pixel precision recall    IoU"]
    for name, metrics in evaluator.by_color.items():
        pixels = evaluator.compute_pixel_metrics(name)
        if name and not metrics.label_count + metrics.false_positives:
            lines.append(f"{name:{width}}   none was labelled or found")
        elif name or metrics.label_count:
            lines.append(
                f"{name or 'any colour':{width}}{metrics.true_positives:7}"
                f"{metrics.false_negatives:7}{metrics.false_positives:7}{metrics.f1:7.3f}"
                f"{pixels.precision:17.3f}{pixels.recall:7.3f}{pixels.iou:7.3f}"
            )
    return lines


def _validate_f1(evaluator: Evaluator, min_f1: float) -> None:
    """Each labelled colour must reach `min_f1` too, since a rare one barely affects the total."""
    scores = {"the F1": evaluator.total_metrics.f1}
    for name, metrics in evaluator.by_color.items():
        if name and metrics.label_count:
            scores[f"the F1 of {name!r}"] = metrics.f1
    for subject, f1 in scores.items():
        if f1 < min_f1:
            raise BallDetectorError(
                f"{subject} is {math.floor(1e4 * f1) / 1e4:.4f}, under --min-f1 {min_f1:g}; "
                "--sheet errors.png shows the errors"
            )
