"""The detector's output: balls, rejections, and the result of one frame."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ball_detector.arrays import Array
from ball_detector.detection.kernels.ellipse import Ellipse
from ball_detector.detection.kernels.mask import MaskPatch, paint_patches
from ball_detector.errors import InputError
from ball_detector.io.image import ImageBuffer

SHARP_EDGE_WIDTH_PX = 2.0  # of an edge that is in focus
_UINT8 = np.dtype(np.uint8)


@dataclass(frozen=True)
class Ball:
    """A ball in an image. (0, 0) is the centre of the top-left pixel.

    Attributes
    ----------
    name : str
        The name of its colour model.
    x, y : float
        The centre, in pixels.
    radius : float
        In pixels. For a motion-blurred ball, this is half the width of its streak.
    score : float
        The probability that it is a ball.
    visible_fraction : float
        Approximately how much of its boundary is visible, from 0 to 1.
    edge_width : float
        The width of its edge in pixels, which grows with blur.
    ellipse_shape : (float, float, float) or None
        If it is elongated, the last three parameters of its `ellipse`.
    packed_edge_points : bytes
        Measured points on its edge, as float32 x, y pairs. `get_edge_points` unpacks them.
    chromaticity : (float, float)
        Its mean colour on the red-green and yellow-blue axes, over its intensity.
    """

    name: str
    x: float
    y: float
    radius: float
    score: float = 1.0
    visible_fraction: float = 1.0
    edge_width: float = SHARP_EDGE_WIDTH_PX
    ellipse_shape: tuple[float, float, float] | None = field(default=None, repr=False)
    packed_edge_points: bytes = field(default=b"", repr=False)
    chromaticity: tuple[float, float] = field(default=(0.0, 0.0), repr=False)

    def __post_init__(self) -> None:
        if not (math.isfinite(self.x + self.y + self.radius) and self.radius > 0):
            raise InputError(
                f"the ball is at ({self.x}, {self.y}) with radius {self.radius}; "
                "give finite coordinates, and a radius above 0"
            )

    @property
    def ellipse(self) -> Ellipse:
        """The circle or ellipse that fits the ball's edge."""
        return Ellipse(self.x, self.y, *(self.ellipse_shape or (self.radius,)))

    def get_edge_points(self) -> Array:
        """Return (x, y) points (N, 2) on the visible edge, or on the circle if there are none."""
        if not self.packed_edge_points:
            return sample_ellipse(Ellipse(self.x, self.y, self.radius))
        return np.frombuffer(self.packed_edge_points, np.float32).reshape(-1, 2).astype(float)


class Rejection(NamedTuple):
    """A region of a ball's colour that was not reported.

    Attributes
    ----------
    ellipse : Ellipse
        Its position and size in pixels, as `x`, `y` and `radius`.
    reason : str
        "not round", "too soft", "too long", "too small", "hollow", "weak colour" or
        "not shaded like a ball".
    """

    ellipse: Ellipse
    reason: str


class Result:
    """What `Detector.detect` found in one frame.

    `mask` and `rejected` are computed on first use, and do not need the frame.

    Attributes
    ----------
    balls : list of Ball
        Highest score first.
    is_cut_short : bool
        Whether the candidate budget, `Settings.max_regions`, left some regions unexamined.
    """

    __slots__ = (
        "_confident_count",
        "_mask",
        "_patches",
        "_rejected",
        "_remainder",
        "_shape",
        "balls",
        "is_cut_short",
    )

    def __init__(
        self,
        balls: list[Ball],
        is_cut_short: bool,
        shape: tuple[int, ...],
        patches: list[MaskPatch],
        remainder: Any,
    ) -> None:
        self.balls = balls
        self.is_cut_short = is_cut_short
        self._confident_count = len(balls)
        self._shape = shape
        self._patches = patches
        self._remainder = remainder  # the search's `Remainder`, or None if it rejected nothing
        self._mask: Array | None = None
        self._rejected: list[Rejection] | None = None

    def __reduce__(self) -> tuple:
        state = {"_mask": self.mask, "_rejected": self.rejected}
        return Result, (self.balls, self.is_cut_short, self._shape, [], None), (None, state)

    @property
    def rejected(self) -> list[Rejection]:
        """The regions of a ball's colour that were not reported, each with its reason."""
        if self._rejected is None:
            rejections = self._remainder.list_rejections() if self._remainder else []
            recovered = [ball.ellipse for ball in self.balls[self._confident_count :]]
            self._rejected = [
                rejection
                for rejection in rejections
                if all(
                    ellipse.compute_signed_distance(rejection.ellipse.x, rejection.ellipse.y) > 0
                    for ellipse in recovered
                )
            ]
        return self._rejected

    @property
    def has_weak_balls(self) -> bool:
        """Whether `find_weak_balls` has any. This is quicker, since it measures none."""
        return self._remainder is not None and bool(self._remainder.list_weak_candidates())

    def find_weak_balls(self, image: ImageBuffer) -> Result:
        """Measure the candidates that are a little below `min_score`, in this result's frame."""
        if self._remainder is None:
            return Result([], False, self._shape, [], None)
        return self._remainder.measure_weak_balls(image)

    def add_weak_balls(self, weak: Result, balls: Collection[Ball]) -> Result:
        """Return a result that also has `balls`, which are from `weak = find_weak_balls(...)`."""
        indices = [index for index, ball in enumerate(weak.balls) if ball in balls]
        merged = Result(
            self.balls + [weak.balls[index] for index in indices],
            self.is_cut_short,
            self._shape,
            self._patches + [weak._patches[index] for index in indices],
            self._remainder,
        )
        merged._confident_count = self._confident_count
        return merged

    @property
    def mask(self) -> Array:
        """A uint8 image (H, W) that is 255 on the pixels of `balls`, and otherwise 0."""
        if self._mask is None:
            mask = np.zeros(self._shape, _UINT8)
            if self._patches:
                paint_patches(self._patches, mask)
            self._mask = mask
        return self._mask

    def paint_mask(self, mask: Array) -> None:
        """Set the balls' pixels to 255 in a contiguous uint8 image (H, W), with no allocation."""
        if self._mask is not None:
            np.bitwise_or(mask, self._mask, out=mask)
        elif self._patches:
            paint_patches(self._patches, mask)


def sample_ellipse(ellipse: Ellipse, count: int = 32) -> Array:
    """Return (x, y) points (count, 2) on an ellipse."""
    unit = np.exp(1j * np.linspace(0, math.tau, count, endpoint=False))
    points = ellipse.radius * unit + complex(ellipse.elongation_cos, ellipse.elongation_sin) / unit
    return np.column_stack([ellipse.x + points.real, ellipse.y + points.imag])
