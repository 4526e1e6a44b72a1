"""Measure the run time and peak memory of `evaluate` by bag length, with `detect` as baseline."""

from __future__ import annotations

import itertools
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ball_detector.models.backups import save_model
from ball_detector.simulation.render import BouncingScene
from support import bags, encode, scenes

FRAME_COUNTS = (1, 1000, 10_000)
# The child prints its VmHWM, because ru_maxrss includes the parent's memory from before the exec.
CHILD_SCRIPT = """
from ball_detector.cli.main import main
assert main() == 0
print(open("/proc/self/status").read())
"""


def measure_command(*args: object) -> tuple[float, float]:
    """Run `ball_detector` with `args`. Return its wall time in seconds and peak memory in MB."""
    command = [sys.executable, "-c", CHILD_SCRIPT, *map(str, args)]
    start_s = time.perf_counter()
    stdout = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    elapsed_s = time.perf_counter() - start_s
    peak_memory_kb = int(re.search(r"VmHWM:\s+(\d+)", stdout)[1])
    return elapsed_s, peak_memory_kb / 1e3


def main() -> None:
    """Print a table row for each of FRAME_COUNTS."""
    scene = BouncingScene("red")
    period_images = [
        encode.to_compressed_fields(scene.render_frame(index))
        for index in range(scene.PERIOD_FRAMES)
    ]
    print("| Frames | `detect`, s | `evaluate`, s | `evaluate`'s memory, MB |\n|---|---|---|---|")
    for frame_count in FRAME_COUNTS:
        with tempfile.TemporaryDirectory() as directory:
            model_path = Path(directory, "red.yaml")
            csv_path = Path(directory, "detections.csv")
            save_model(scenes.get_model("red"), model_path)
            images = itertools.islice(itertools.cycle(period_images), frame_count)
            bag = bags.write_bag(Path(directory), "mcap", images)
            detect_s, _ = measure_command("detect", bag, "--model", model_path, "--csv", csv_path)
            evaluate_s, peak_memory_mb = measure_command(
                "evaluate", csv_path, "--source", bag, "--model", model_path
            )
        print(
            f"| {frame_count:,} | {detect_s:.1f} | {evaluate_s:.1f} | {peak_memory_mb:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
