"""Train the classifier on labelled directories, ball-free photos and rendered frames.

    make weights SCENES="DIRECTORY DIRECTORY,RELATED_DIRECTORY ..." NEGATIVES=DIRECTORY

Each scene has a labels.csv with `calibrate` and `test` frames. The negatives directory has .jpg
photos in `train`, and others in `validation`, which only --cross-validate reads.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from ball_detector.detection.classifier import WEIGHTS_PATH, Classifier
from training.corpus import Scene, collect_scene, load_scenes
from training.evaluation import print_comparison
from training.examples import Examples
from training.network import create_untrained_classifier, fit_classifier

# The accepted balls affect which candidates occur, so each round collects them again with the
# previous round's classifier. These are each round's fraction of the frames, and its steps.
WARM_UP_ROUNDS = ((0.05, 1500), (0.15, 5000))
STEP_COUNT = 16_000
FOLD_COUNT = 5


def collect_corpus(
    scenes: Sequence[Scene], photo_directory: Path, classifier: Classifier, fraction: float
) -> list[Examples]:
    """Return each scene's examples."""
    parts = Parallel(-1, batch_size=1)(
        delayed(collect_scene)(scene, photo_directory, classifier, fraction) for scene in scenes
    )
    print(f"Collected {sum(len(part.target) for part in parts)} candidates", flush=True)
    return parts


def get_fold(scene: Scene) -> int | None:
    """Return the fold in which a scene is held out, or None for a rendered one."""
    return None if scene.group is None else scene.group % FOLD_COUNT


def fit_folds(
    scenes: Sequence[Scene], parts: Sequence[Examples], folds: Sequence[int]
) -> list[Classifier]:
    """Return a classifier that was trained on every scene, and then one without each fold."""
    examples = Examples.concatenate(parts)
    row_counts = [len(part.target) for part in parts]
    weights = [examples.weight] + [
        examples.weight * np.repeat([get_fold(scene) != fold for scene in scenes], row_counts)
        for fold in folds
    ]
    return Parallel(-1)(
        delayed(fit_classifier)(examples._replace(weight=weight), STEP_COUNT) for weight in weights
    )


def main() -> None:
    """Train, and write the weights or compare them with the HSV baseline."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+")
    parser.add_argument("--negatives", type=Path, required=True, metavar="DIRECTORY")
    parser.add_argument("--write", action="store_true", help=f"replace {WEIGHTS_PATH.name}")
    parser.add_argument("--cross-validate", action="store_true", help="print held-out errors")
    arguments = parser.parse_args()
    photo_directory = arguments.negatives / "train"
    scenes = load_scenes(arguments.directories)
    classifier = create_untrained_classifier()
    for fraction, step_count in WARM_UP_ROUNDS:
        parts = collect_corpus(scenes, photo_directory, classifier, fraction)
        classifier = fit_classifier(Examples.concatenate(parts), step_count)
    parts = collect_corpus(scenes, photo_directory, classifier, 1.0)
    folds = range(FOLD_COUNT if arguments.cross_validate else 0)
    classifier, *held_out = fit_folds(scenes, parts, folds)
    if arguments.write:
        np.savez(WEIGHTS_PATH, **classifier.arrays)
    if held_out:
        real_scenes = [scene for scene in scenes if scene.directory]
        classifiers = {
            "Trained on all scenes": [classifier] * len(real_scenes),
            "Cross-validated": [held_out[get_fold(scene)] for scene in real_scenes],
        }
        print_comparison(real_scenes, classifiers, arguments.negatives / "validation")


if __name__ == "__main__":
    main()
