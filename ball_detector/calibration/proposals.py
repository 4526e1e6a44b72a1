"""Propose balls before there is a model: find colour blobs, and test the shape of each colour."""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np

from ball_detector.arrays import Array
from ball_detector.calibration.reference_color import (
    ReferenceColor,
    get_min_search_radius,
    sample_chroma,
)
from ball_detector.detection.classifier import to_log_odds
from ball_detector.detection.types import Ball
from ball_detector.geometry import Circle, Point

BLOBS_PER_OCTAVE = 4
MIN_BLOB_RESPONSE = 1.5  # grey levels of chroma
MAX_BALLS_PER_BLOB = 12
MIN_RADIUS_FACTOR = 1.5  # times the search's minimum radius; anything smaller looks round
MIN_VISIBLE_FRACTION = 0.7  # a ball with less of its edge visible counts as partial
# The evidence for a ball is its log-odds, plus a weight times the logarithm of its relative
# contrast. A reflection or a patch of light can be round too, but has little contrast.
CONTRAST_WEIGHT = 1.5
TYPICAL_CONTRAST = 10.0
MAX_CONTRAST = 20.0
MIN_CENTRAL_EVIDENCE = 2.0
MIN_PERIPHERAL_EVIDENCE = 3.0
MAX_RANKED_EVIDENCE = 6.0  # above this, only position and size decide between two balls
MAX_CENTRAL_OFFSET = 0.35  # in normalized coordinates; the user probably put such a ball there


class Proposal(NamedTuple):
    """An object that may be a ball."""

    circle: Circle
    color: ReferenceColor
    score: float
    is_central: bool
    is_confident: bool  # whether it may be chosen although the user did not select it
    rank_score: float


def to_circle(ball: Ball) -> Circle:
    """Return a detection's circle."""
    return Circle(ball.x, ball.y, ball.radius, partial=ball.visible_fraction < MIN_VISIBLE_FRACTION)


def find_selected_ball(bgr: Array, selection: Circle) -> Circle | None:
    """Return the ball that a user's circle marks. A radius of 0 means a click."""
    if not selection.radius:
        return _find_clicked_ball(bgr, selection)
    color = ReferenceColor.measure_foreground(bgr, selection)
    for circle in map(to_circle, color.detect_balls(bgr, selection.radius) if color else []):
        if circle.contains(selection) and 0.6 < circle.radius / selection.radius < 2:
            return circle
    # A circle that holds no detection is used as given, if its colour has enough contrast.
    return selection if ReferenceColor.measure(bgr, selection) else None


def _find_clicked_ball(bgr: Array, click: Point) -> Circle | None:
    radii = np.geomspace(get_min_search_radius(bgr), min(bgr.shape[:2]) / 3, 9)
    interior = sample_chroma(bgr, Circle(click.x, click.y, radii[0]), 0, 1)
    balls = []
    for radius in radii:
        if color := ReferenceColor.measure(bgr, Circle(click.x, click.y, radius), interior):
            balls += color.detect_balls(bgr, radius, min_fraction=1 / 8)
    clicked = [ball for ball in balls if to_circle(ball).contains(click)]
    return to_circle(max(clicked, key=lambda ball: ball.score)) if clicked else None


def find_proposals(bgr: Array) -> list[Proposal]:
    """Return the ball-like objects of any colour in a frame, the likeliest ball first."""
    proposals: list[Proposal] = []
    for blob in find_color_blobs(bgr):
        if any(other.is_confident and other.circle.contains(blob) for other in proposals):
            continue
        color = ReferenceColor.measure_foreground(bgr, blob)
        if not color or color.is_grey:
            continue
        for ball in color.detect_balls(bgr, blob.radius)[:MAX_BALLS_PER_BLOB]:
            duplicates = (other for other in proposals if other.circle.is_similar(to_circle(ball)))
            is_best = all(ball.score > duplicate.score for duplicate in duplicates)
            if is_best and (proposal := _create_proposal(bgr, ball)):
                proposals = [
                    other for other in proposals if not other.circle.is_similar(proposal.circle)
                ]
                proposals.append(proposal)
    return sorted(proposals, key=lambda other: (other.is_confident, other.rank_score), reverse=True)


def compute_center_offset(bgr: Array, point: Point) -> float:
    """Return the distance of `point` from the image centre, in normalized coordinates."""
    return math.hypot(point.x / bgr.shape[1] - 0.5, point.y / bgr.shape[0] - 0.5)


def _create_proposal(bgr: Array, ball: Ball) -> Proposal | None:
    circle = to_circle(ball)
    color = ReferenceColor.measure(bgr, circle)
    if not color or color.is_grey:
        return None
    relative_contrast = min(color.contrast, MAX_CONTRAST) / TYPICAL_CONTRAST
    evidence = to_log_odds(ball.score) + CONTRAST_WEIGHT * math.log(relative_contrast)
    offset = compute_center_offset(bgr, ball)
    is_central = offset < MAX_CENTRAL_OFFSET
    is_confident = ball.radius >= MIN_RADIUS_FACTOR * get_min_search_radius(bgr) and evidence >= (
        MIN_CENTRAL_EVIDENCE if is_central else MIN_PERIPHERAL_EVIDENCE
    )
    rank_score = min(evidence, MAX_RANKED_EVIDENCE) / 12 - offset + 2 * ball.radius / len(bgr)
    return Proposal(circle, color, ball.score, is_central, is_confident, rank_score)


def find_color_blobs(bgr: Array) -> list[Circle]:
    """Return the strongest chroma blobs in a difference-of-Gaussians pyramid."""
    reduction = max(1.0, math.sqrt(bgr.size / 3 / (320 * 240)))
    size = (max(1, round(bgr.shape[1] / reduction)), max(1, round(bgr.shape[0] / reduction)))
    ycrcb = cv2.cvtColor(cv2.resize(bgr, size, interpolation=cv2.INTER_AREA), cv2.COLOR_BGR2YCrCb)
    chroma: Array = np.ascontiguousarray(ycrcb[..., 1:], np.float32) - 128
    blobs: list[tuple[float, Circle]] = []
    # Each octave has its own quota, or the sharp edges of a large ball would displace the ball.
    while min(chroma.shape[:2]) >= 10:
        octave: list[tuple[float, Circle]] = []
        for response, blob in _find_peaks(chroma, bgr):
            if len(octave) < BLOBS_PER_OCTAVE and not any(b.contains(blob) for _, b in octave):
                octave.append((response, blob))
        blobs += octave
        chroma = cv2.resize(chroma, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return [blob for _, blob in sorted(blobs, key=lambda pair: -pair[0])]


def _find_peaks(chroma: Array, bgr: Array) -> list[tuple[float, Circle]]:
    """Return the local maxima in one octave, strongest first, weighted towards the centre."""
    peaks = []
    scale = bgr.shape[1] / chroma.shape[1]
    for sigma in (2.0, 2.8):
        narrow, wide = (cv2.GaussianBlur(chroma, (0, 0), s) for s in (sigma, 1.8 * sigma))
        response = np.linalg.norm(narrow - wide, axis=2)
        is_peak = response == cv2.dilate(response, np.ones((5, 5), np.uint8))
        for y, x in np.argwhere(is_peak & (response > MIN_BLOB_RESPONSE)).tolist():
            blob = Circle((x + 0.5) * scale, (y + 0.5) * scale, 1.8 * sigma * scale)
            peaks.append((float(response[y, x]) * (1 - compute_center_offset(bgr, blob)), blob))
    return sorted(peaks, key=lambda peak: -peak[0])
