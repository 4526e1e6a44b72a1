"""Evaluate the demo: compare the detected centroids with the rendered ball's true centre."""

from __future__ import annotations

import statistics
from pathlib import Path

from ball_detector.arrays import Array
from ball_detector.errors import BallDetectorError
from ball_detector.geometry import Point, compute_distance
from ball_detector.io.writers import OverwritePolicy, validate_image_path, write_image

DEMO_FRAME_COUNT = 90
MIN_RECALL = 0.8
MAX_MEDIAN_ERROR_PX = 1.0
_SAVED_IMAGE_NUMBER = 20
_PRINT_INTERVAL_FRAMES = 10


class DemoEvaluator:
    """Prints the centroids' errors as they arrive, and keeps one annotated image."""

    def __init__(self, output_path: Path, policy: OverwritePolicy) -> None:
        validate_image_path(output_path, policy)
        self.frame_count = 0
        self.image_count = 0
        self._output_path = output_path
        self._policy = policy
        self._errors_px: list[float] = []
        self._image: Array | None = None

    def add_frame(self, centroid: Point | None, truth: Point) -> None:
        """Count one frame. `centroid` is None if no ball was detected."""
        self.frame_count += 1
        if centroid is None:
            return
        error_px = compute_distance(centroid, truth)
        if len(self._errors_px) % _PRINT_INTERVAL_FRAMES == 0:
            print(
                f"centroid ({centroid.x:6.2f}, {centroid.y:6.2f})  "
                f"truth ({truth.x:6.2f}, {truth.y:6.2f})  error {error_px:.2f} px",
                flush=True,
            )
        self._errors_px.append(error_px)

    def add_image(self, bgr: Array) -> None:
        """Add an annotated frame. One from shortly after the start is kept."""
        self.image_count += 1
        if self.image_count <= _SAVED_IMAGE_NUMBER:
            self._image = bgr

    def finish(self) -> None:
        """Print the summary and write the image, or raise if the ball was not tracked."""
        errors = self._errors_px
        is_found = len(errors) >= MIN_RECALL * DEMO_FRAME_COUNT
        if not is_found or statistics.median(errors) > MAX_MEDIAN_ERROR_PX or self._image is None:
            raise BallDetectorError(
                f"the demo got {len(errors)} centroids and {self.image_count} images for "
                f"{DEMO_FRAME_COUNT} frames, with errors up to {max(errors, default=0):.1f} px; "
                "see docs/troubleshooting.md"
            )
        write_image(self._output_path, self._image, self._policy)
        print(
            f"{len(errors)} centroids for {DEMO_FRAME_COUNT} frames: median error "
            f"{statistics.median(errors):.2f} px, worst {max(errors):.2f} px\n"
            f"An annotated frame is in {self._output_path.absolute()}",
            flush=True,
        )
