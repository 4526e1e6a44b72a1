"""Count the errors with each of the detector's constants halved, and then doubled.

    make ablation SCENES="DIRECTORY DIRECTORY,RELATED_DIRECTORY ..." NEGATIVES=DIRECTORY

The classifier is not trained again, so a change that alters its inputs looks worse than it is.
"""

from __future__ import annotations

import argparse
import multiprocessing
import pickle
from pathlib import Path

from ball_detector.detection.kernels import tuning

FACTORS = (0.5, 2.0)


def measure_change(
    pickled_scenes: bytes, photo_directory: Path, name: str | None, factor: float
) -> str:
    """Return the errors, the relit errors and the negative rate, with one constant scaled."""
    if name:
        setattr(tuning, name, getattr(tuning, name) * factor)
    # The kernels read their constants once, on import. Unpickling the scenes imports them too.
    from ball_detector.detection.classifier import load_default_classifier
    from training.evaluation import Evaluation, evaluate_scene

    recorded, relit, negative_rate = Evaluation.combine(
        [
            evaluate_scene(scene, load_default_classifier(), photo_directory)
            for scene in pickle.loads(pickled_scenes)
        ]
    )
    return f"{recorded.error_count}, {relit.error_count}, {negative_rate:.1%}"


def main() -> None:
    """Print a row for each constant."""
    from training.corpus import load_scenes

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+")
    parser.add_argument("--negatives", type=Path, required=True, metavar="DIRECTORY")
    parser.add_argument("--only", nargs="+", metavar="CONSTANT", help="default: all of them")
    arguments = parser.parse_args()
    names = arguments.only or [name for name in vars(tuning) if name.isupper()]
    scenes = [scene for scene in load_scenes(arguments.directories) if scene.directory]
    inputs = pickle.dumps(scenes), arguments.negatives / "validation"
    with multiprocessing.get_context("spawn").Pool(maxtasksperchild=1) as pool:
        print("Unchanged:", pool.apply(measure_change, (*inputs, None, 1)), end="\n\n")
        print("| Constant | Halved: errors, relit, negative rate | Doubled |\n|---|---|---|")
        for name in names:
            cells = pool.starmap(measure_change, [(*inputs, name, factor) for factor in FACTORS], 1)
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
