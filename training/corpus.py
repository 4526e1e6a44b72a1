"""The frames on which the classifier is trained, each with a colour table that searches it."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from joblib import Parallel, delayed

from ball_detector.arrays import Array
from ball_detector.calibration.calibrate import select_samples
from ball_detector.calibration.fitting import FitOptions, fit_model
from ball_detector.calibration.proposals import find_color_blobs
from ball_detector.calibration.reference_color import ReferenceColor
from ball_detector.calibration.thresholds import fit_region_thresholds
from ball_detector.calibration.training_set import TrainingSet
from ball_detector.color.model import ColorModel, fit_pixels
from ball_detector.defaults import MIN_SCORE, SPACES
from ball_detector.detection.classifier import Classifier
from ball_detector.detection.detector import (
    ColorTable,
    Settings,
    TableDetector,
    build_color_table,
)
from ball_detector.simulation.render import COLORS
from support import scenes
from support.scenes import LabeledImage
from training import augmentation, rendered
from training.examples import Examples, collect_examples

# The number of frames of each type for one scene or colour, and the weight of each candidate.
RELIT_COPY_COUNT, RELIT_WEIGHT = 3, 1.0
VIEW_COUNT, VIEW_WEIGHT = 200, 0.7
PASTED_COUNT, PASTED_WEIGHT = 70, 0.35
HEAP_COUNT, HEAP_WEIGHT = 20, 0.55
STREAK_COUNT, STREAK_WEIGHT = 60, 0.6
PHOTO_COUNT, PHOTO_WEIGHT = 1000, 1.0
REFERENCE_COUNT, REFERENCE_WEIGHT = 30, 0.5
SIMULATED_COUNT = 150
RENDERED_WEIGHT = 0.9
RENDERED_COUNTS = {
    rendered.render_hard_frame: 150,
    rendered.render_streaks: 200,
    rendered.render_small_shapes: 60,
    rendered.render_compressed_clutter: 60,
    rendered.render_speckled_frame: 20,
    rendered.render_pattern_frame: 15,
}
ORIGINAL_WEIGHT = 5.0
# Some frames are searched with a low threshold. Otherwise a neighbour of an accepted candidate
# would nearly always be a ball, and one false positive would start a chain of them.
EXPLORATION_FRACTION, EXPLORATION_SCORE = 0.3, 0.02
TYPICAL_BALL_COUNT = 25  # a scene with n balls has the weight √(25 n), so that none dominates

WeightedFrame = tuple[ColorTable, LabeledImage, float]  # with the weight of its candidates


@dataclass(frozen=True)
class Scene:
    """A labelled directory or a rendered colour, with several models of its ball.

    The first model is calibrated on the `calibrate` frames, and the last has no background.
    """

    name: str
    directory: Path | None
    group: int | None  # scenes that share a ball or a location are held out together
    models: tuple[ColorModel, ...]


def load_scenes(groups: Sequence[str]) -> list[Scene]:
    """Return the rendered scenes, and one for each directory. Commas join a group's directories."""
    tasks = [delayed(_calibrate_scene)(color, None, None) for color in COLORS]
    for group, names in enumerate(groups):
        paths = map(Path, names.split(","))
        tasks += [delayed(_calibrate_scene)(path.name, path, group) for path in paths]
    return Parallel(-1)(tasks)


@cache
def read_photos(directory: Path) -> list[Array]:
    """Return the JPEG images in a directory."""
    photos = [cv2.imread(str(path)) for path in sorted(directory.glob("*.jpg"))]
    if not photos:
        raise SystemExit(f"{directory} has no .jpg files; give a directory of ball-free photos")
    return photos


def collect_scene(
    scene: Scene, photo_directory: Path, classifier: Classifier, fraction: float
) -> Examples:
    """Return the candidates that `classifier` leads to, in about `fraction` of a scene's frames."""
    cv2.setNumThreads(1)
    rng = np.random.default_rng([zlib.crc32(scene.name.encode()), round(100 * fraction)])
    tables = [build_color_table([model]) for model in scene.models]
    photos = read_photos(photo_directory)
    if scene.directory:
        frames = _generate_real_frames(scene.directory, tables, photos, fraction, rng)
    else:
        frames = _generate_rendered_frames(scene.name, tables, fraction, rng)
    parts = []
    for table, frame, weight in frames:
        min_radius = rng.uniform(3, 7) if rng.random() < 0.3 else 0
        min_score = EXPLORATION_SCORE if rng.random() < EXPLORATION_FRACTION else MIN_SCORE
        detector = TableDetector(table, Settings(min_radius, min_score), classifier)
        parts.append(collect_examples(detector, frame, weight, rng))
    return Examples.concatenate([part for part in parts if part])


def _calibrate_scene(name: str, directory: Path | None, group: int | None) -> Scene:
    if directory:
        calibration = scenes.read_scene(directory, "calibrate")
        positives = [frame for frame in scenes.read_scene(directory, "test") if frame.labels]
        other_frames = positives[:: math.ceil(len(positives) / 2)]
    else:
        calibration = scenes.render_calibration_frames(name)
        other_frames = calibration[:1]
    models = [_fit_unvalidated_model(frames) for frames in (calibration, other_frames)]
    pixel_model = fit_pixels(models[0].sample_colors(2000), "chroma")
    return Scene(name, directory, group, (*models, pixel_model))


def _fit_unvalidated_model(frames: list[LabeledImage]) -> ColorModel:
    """Return a model that does not depend on the installed classifier."""
    training_set = TrainingSet(scenes.to_training_frames(frames), is_labeled=True)
    model = fit_model(select_samples(training_set), FitOptions())
    model = fit_region_thresholds(model, training_set)
    return replace(model, thresholds=replace(model.thresholds, score_offset=0.0))


def _choose_table(tables: Sequence[ColorTable], rng: np.random.Generator) -> ColorTable:
    return tables[rng.choice(3, p=(0.55, 0.35, 0.1))]


def _generate_rendered_frames(
    color: str, tables: Sequence[ColorTable], fraction: float, rng: np.random.Generator
) -> Iterator[WeightedFrame]:
    for render, count in RENDERED_COUNTS.items():
        for seed in rng.integers(1000, 1 << 30, math.ceil(fraction * count)).tolist():
            yield _choose_table(tables, rng), render(color, seed), RENDERED_WEIGHT
    # A simulator's ball may have any colour, and a model of that colour alone.
    for index in range(math.ceil(fraction * SIMULATED_COUNT)):
        if index % 5 == 0:
            rgb = rng.permutation(
                [1, rng.choice([0, 1, rng.random()]), 0.4 * rng.random() * (index % 2)]
            )
            rgb = np.rint(rgb * rng.uniform(50, 255))
            pixels = rgb * rng.uniform(rng.choice([0.5, 1]), 1, (100, 1))
            table = build_color_table([fit_pixels(pixels, rng.choice(SPACES))])
        frame = rendered.render_simulated_frame(
            tuple(rgb[::-1].tolist()), int(rng.integers(1 << 30))
        )
        yield table, frame, RENDERED_WEIGHT


def _generate_real_frames(
    directory: Path,
    tables: Sequence[ColorTable],
    photos: Sequence[Array],
    fraction: float,
    rng: np.random.Generator,
) -> Iterator[WeightedFrame]:
    def choose(items: Sequence, count: int) -> list:
        return [items[index] for index in rng.integers(len(items), size=round(fraction * count))]

    frames = scenes.read_scene(directory, "calibrate") + scenes.read_scene(directory, "test")
    balance = math.sqrt(TYPICAL_BALL_COUNT / sum(len(frame.labels) for frame in frames))
    for frame in frames[:: round(1 / fraction)]:
        yield tables[0], frame, balance * ORIGINAL_WEIGHT
    for frame in choose(frames, RELIT_COPY_COUNT * len(frames)):
        relit = LabeledImage(augmentation.relight_randomly(frame.bgr, rng), frame.labels)
        yield _choose_table(tables, rng), relit, balance * RELIT_WEIGHT
    view_weight = VIEW_WEIGHT * balance * math.sqrt(len(frames) / TYPICAL_BALL_COUNT)
    for frame in choose(frames, VIEW_COUNT):
        yield _choose_table(tables, rng), augmentation.create_view(frame, rng), view_weight
    if balls := augmentation.list_whole_balls(frames):
        for photo in choose(photos, PASTED_COUNT):
            frame = augmentation.paste_balls(LabeledImage(photo, []), balls, rng)
            yield _choose_table(tables, rng), frame, PASTED_WEIGHT
        backgrounds = [augmentation.create_view(frame, rng) for frame in choose(frames, HEAP_COUNT)]
        for frame in backgrounds + [
            LabeledImage(photo, []) for photo in choose(photos, HEAP_COUNT)
        ]:
            yield (
                _choose_table(tables, rng),
                augmentation.paste_heap(frame, balls, rng),
                HEAP_WEIGHT,
            )
        for frame in choose(frames, STREAK_COUNT):
            view = augmentation.create_view(frame, rng)
            yield tables[0], augmentation.paste_balls(view, balls, rng, ["streak"]), STREAK_WEIGHT
    for photo in choose(photos, PHOTO_COUNT):
        bgr = augmentation.recolor_photo(photo, rng) if rng.random() < 0.6 else photo
        yield _choose_table(tables, rng), LabeledImage(bgr, []), PHOTO_WEIGHT
    # Calibration searches with the colour of an object itself, before there is a model.
    photo_frames = [LabeledImage(photo, []) for photo in choose(photos, REFERENCE_COUNT)]
    for frame in choose(frames, REFERENCE_COUNT) + photo_frames:
        if circles := frame.labels or find_color_blobs(frame.bgr)[:6]:
            circle = circles[rng.integers(len(circles))]
            color = ReferenceColor.measure_foreground(frame.bgr, circle)
            if color and not color.is_grey:
                yield color.table, frame, REFERENCE_WEIGHT
