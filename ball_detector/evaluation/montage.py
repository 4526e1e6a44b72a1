"""Draw a montage of false negatives and false positives, each cropped and with its reason."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.datasets.loader import LabeledFrame
from ball_detector.evaluation.error_analysis import DetectionError
from ball_detector.io.writers import OverwritePolicy, write_image

MAX_TILES = 24  # tiles of each kind
COLUMN_COUNT = 6
TILE_SIDE_PX, LINE_HEIGHT_PX, GAP_PX = 216, 17, 6  # pixels
_FALSE_NEGATIVE_COLOR, _FALSE_POSITIVE_COLOR, _BACKGROUND_LEVEL, _TEXT_COLOR = (
    (255, 255, 0),
    (255, 120, 255),
    32,
    (235, 235, 235),
)


class _Reservoir:
    """Reservoir sampling of tiles. A regular stride could select the same ball each time."""

    def __init__(self) -> None:
        self.total_count, self._rng = 0, random.Random(0)
        self._tiles: dict[int, Array] = {}

    @property
    def tiles(self) -> list[Array]:
        return list(self._tiles.values())

    def add(self, create_tile: Callable[[], Array]) -> None:
        self.total_count += 1
        if self._rng.random() * self.total_count < MAX_TILES:
            if len(self._tiles) == MAX_TILES:
                del self._tiles[self._rng.choice(list(self._tiles))]
            self._tiles[self.total_count] = create_tile()


class ErrorMontage:
    """Keeps a random sample of the false negatives, and another of the false positives."""

    def __init__(self) -> None:
        self._false_negatives, self._false_positives = _Reservoir(), _Reservoir()

    def add(self, frame: LabeledFrame, error: DetectionError) -> None:
        """Add one error."""
        (self._false_negatives if error.is_false_negative else self._false_positives).add(
            partial(_create_tile, frame, error)
        )

    def write(self, path: Path, policy: OverwritePolicy) -> None:
        """Write the montage, even if it is empty, so that no older one remains."""
        false_negatives, false_positives = self._false_negatives, self._false_positives
        tiles, row_height = (
            false_negatives.tiles + false_positives.tiles,
            TILE_SIDE_PX + 3 * LINE_HEIGHT_PX + 2 * GAP_PX,
        )
        rows, columns = math.ceil(len(tiles) / COLUMN_COUNT), min(COLUMN_COUNT, max(3, len(tiles)))
        montage = np.full(
            (2 * LINE_HEIGHT_PX + rows * row_height, columns * (TILE_SIDE_PX + GAP_PX) + GAP_PX, 3),
            _BACKGROUND_LEVEL,
            np.uint8,
        )
        title = (
            f"{len(false_negatives.tiles)} of {false_negatives.total_count} misses, and "
            f"{len(false_positives.tiles)} of {false_positives.total_count} false alarms"
        )
        _draw_text(montage, title, (GAP_PX, LINE_HEIGHT_PX + GAP_PX), _TEXT_COLOR)
        for index, tile in enumerate(tiles):
            top, left = (
                2 * LINE_HEIGHT_PX + index // COLUMN_COUNT * row_height,
                GAP_PX + index % COLUMN_COUNT * (TILE_SIDE_PX + GAP_PX),
            )
            montage[top : top + len(tile), left : left + TILE_SIDE_PX] = tile
        write_image(path, montage, policy)


def _create_tile(frame: LabeledFrame, error: DetectionError) -> Array:
    circle, color = (
        error.circle,
        _FALSE_NEGATIVE_COLOR if error.is_false_negative else _FALSE_POSITIVE_COLOR,
    )
    zoom, center = TILE_SIDE_PX / max(32.0, 5 * circle.radius), TILE_SIDE_PX // 2
    transform = np.array([[zoom, 0, center - zoom * circle.x], [0, zoom, center - zoom * circle.y]])
    tile = np.full(
        (TILE_SIDE_PX + 3 * LINE_HEIGHT_PX + GAP_PX, TILE_SIDE_PX, 3), _BACKGROUND_LEVEL, np.uint8
    )
    tile[:TILE_SIDE_PX] = cv2.warpAffine(
        frame.bgr, transform, (TILE_SIDE_PX, TILE_SIDE_PX), flags=cv2.INTER_NEAREST
    )
    cv2.circle(tile, (center, center), round(zoom * circle.radius) + 2, color, 1, cv2.LINE_AA)
    name = frame.name if len(frame.name) <= 26 else f"{frame.name[:24]}..."
    for row, (text, text_color) in enumerate(
        [(error.title, color), (error.reason, _TEXT_COLOR), (name, _TEXT_COLOR)], 1
    ):
        _draw_text(tile, text, (0, TILE_SIDE_PX + row * LINE_HEIGHT_PX), text_color)
    return tile


def _draw_text(image: Array, text: str, origin: tuple[int, int], color: tuple[int, ...]) -> None:
    """Write a line, smaller if it would not fit."""
    width = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 1, 1)[0][0]
    size = min(0.45, max(0.3, (image.shape[1] - origin[0] - GAP_PX) / max(1, width)))
    cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, size, color, 1, cv2.LINE_AA)
