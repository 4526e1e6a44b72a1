"""Decide which object in a sequence of frames is the ball to calibrate."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

import cv2

from ball_detector.arrays import Array
from ball_detector.calibration.bootstrap_tracker import HIGH_SCORE, BootstrapTracker
from ball_detector.calibration.decimating_buffer import DecimatingBuffer
from ball_detector.calibration.proposals import (
    MAX_CENTRAL_OFFSET,
    Proposal,
    compute_center_offset,
    find_proposals,
    find_selected_ball,
)
from ball_detector.calibration.reference_color import SAME_COLOR_HUE_DEG, ReferenceColor
from ball_detector.calibration.training_set import MAX_TRAINING_FRAMES, TrainingFrame
from ball_detector.color.hue import compute_hue_difference, compute_mean_hue, compute_model_hue
from ball_detector.color.model import ColorModel
from ball_detector.detection.ignore_mask import IgnoreMask
from ball_detector.errors import CalibrationError, InputError
from ball_detector.geometry import Circle

MIN_FOUND_FRACTION = 0.5
MIN_FOUND_FRAMES = 3
# A ball that leaves the view must still be found in this fraction of all frames, or in this many.
MIN_PRESENCE_FRACTION = 0.1
MIN_PRESENCE_FRAMES = 15
MIN_DISPLACEMENT_RATIO = 2.0  # a smaller ratio between two objects may be due to camera motion
MAX_HYPOTHESES = 4
MAX_OTHER_BALLS = 5  # of the same colour, that are sampled in one frame
MIN_RANK_MARGIN = 0.25  # a proposal of another colour within this margin makes a choice ambiguous
SEARCH_INTERVAL_FRAMES = 4
MIN_MOTION_DIFFERENCE = 16  # grey levels, between thumbnails
_THUMBNAIL_SIZE = (160, 120)


@dataclass(eq=False)
class Hypothesis:
    """One tracked object that may be the ball, with its training frames."""

    tracker: BootstrapTracker
    first_frame_index: int
    first_image: Array
    is_central: bool = True
    has_close_competitor: bool = False
    circle: Circle | None = None  # in the latest frame
    frames: DecimatingBuffer[TrainingFrame] = field(
        default_factory=lambda: DecimatingBuffer(MAX_TRAINING_FRAMES)
    )
    was_established: bool = False
    tracked_count: int = 1  # frames since its first, with or without it

    @property
    def missed_count(self) -> int:
        """The number of frames that count as misses, excluding those with the ball out of view."""
        found_count = self.frames.total_count
        frame_count = self.first_frame_index + self.tracked_count
        if found_count < min(MIN_PRESENCE_FRAMES, MIN_PRESENCE_FRACTION * frame_count):
            return frame_count - found_count
        return self.tracker.missed_count + (0 if self.was_established else self.first_frame_index)

    @property
    def is_reliable(self) -> bool:
        """Whether it was found in enough of the frames to be calibrated."""
        found_count = self.frames.total_count
        return found_count >= max(1, MIN_FOUND_FRACTION * (found_count + self.missed_count))

    @property
    def rank(self) -> tuple[bool, bool, bool]:
        """A reliable hypothesis is preferred, then a moving one, then a central one."""
        is_moving = self.tracker.has_moved and self.frames.total_count >= MIN_FOUND_FRAMES
        return self.is_reliable, is_moving, self.is_central

    def outranks(self, older: Hypothesis) -> bool:
        """Return whether this is more likely to be the ball than an older hypothesis."""
        is_reliable, is_moving, is_central = self.rank
        min_displacement_px = MIN_DISPLACEMENT_RATIO * older.tracker.displacement_px
        is_camera_motion = self.tracker.displacement_px < min_displacement_px
        is_brief = self.frames.total_count < MIN_FOUND_FRACTION * older.frames.total_count
        if not older.rank[1] and (is_camera_motion or (is_brief and not is_central)):
            is_moving = False
        return (is_reliable, is_moving, is_central) > older.rank


class BallSelector:
    """Tracks the selected ball, or with no selection the few likeliest ones.

    Parameters
    ----------
    ignore
        The regions in which no ball is sought.
    selection
        The ball's circle in the next frame. A radius of 0 means a click.
    selection_color
        If `selection` is from an older frame, the colour by which the ball is found again.
    models
        The detector's models. The search skips a ball that a model other than `name` detects.
    name
        The colour that is being calibrated.
    allows_saved_colors
        Whether to select a ball that `models` explain if no other ball is in view.
    """

    def __init__(
        self,
        ignore: IgnoreMask,
        selection: Circle | None = None,
        selection_color: ReferenceColor | None = None,
        models: Sequence[ColorModel] = (),
        name: str = "",
        *,
        allows_saved_colors: bool = False,
    ) -> None:
        self.selection = selection
        self.latest_image: Array | None = None
        self.skipped_color: str | None = None  # the saved colour of a ball that was skipped
        self._ignore = ignore
        self._selection_color = selection_color
        self._models = models
        self._name = name
        self._allows_saved_colors = allows_saved_colors
        self._hypotheses: list[Hypothesis] = []
        self.frame_index = -1
        self._search_index = 0
        self._search_thumbnail: Array | None = None

    @property
    def best(self) -> Hypothesis | None:
        """The hypothesis with the highest rank, and among equals the oldest."""
        found = [hypothesis for hypothesis in self._hypotheses if hypothesis.frames.total_count]
        if not found:
            return None
        return reduce(lambda older, newer: newer if newer.outranks(older) else older, found)

    @property
    def frames(self) -> DecimatingBuffer[TrainingFrame]:
        """The training frames of the best hypothesis."""
        return best.frames if (best := self.best) else DecimatingBuffer(0)

    @property
    def missed_count(self) -> int:
        """The number of frames in which the best hypothesis was lost."""
        return best.missed_count if (best := self.best) else 0

    @property
    def is_ambiguous(self) -> bool:
        """Whether the user could have meant a ball of another colour."""
        if not (best := self.best):
            return False
        others = (other for other in self._hypotheses if other is not best)
        has_competitor = any(other.is_reliable and other.is_central for other in others)
        return best.has_close_competitor or has_competitor or not best.is_central

    def update(self, bgr: Array) -> None:
        """Track every hypothesis into the next frame, and search it for new ones if necessary."""
        self.frame_index += 1
        masked_bgr = self.latest_image = self._ignore.apply(bgr)
        if self.selection and self._selection_color and not self._hypotheses:
            tracker = BootstrapTracker(
                self.selection, self._selection_color, is_selected=True, is_lost=True
            )
            self._hypotheses.append(Hypothesis(tracker, 0, masked_bgr.copy(), tracked_count=0))
        for hypothesis in self._hypotheses:
            hypothesis.circle = hypothesis.tracker.update(masked_bgr)
            hypothesis.was_established |= hypothesis.tracker.is_established
            if circle := hypothesis.circle:
                offset = compute_center_offset(bgr, circle)
                hypothesis.is_central |= (
                    offset < MAX_CENTRAL_OFFSET and hypothesis.tracker.has_moved
                )
            if circle or hypothesis.frames.total_count:
                hypothesis.tracked_count += 1
            else:
                hypothesis.first_frame_index += 1
        if not self.selection:
            self._search(masked_bgr)
        elif not self._hypotheses:
            self._track_selection(masked_bgr, self.selection)
        for hypothesis in self._hypotheses:
            if hypothesis.circle:
                hypothesis.frames.add(partial(self._create_frame, bgr, masked_bgr, hypothesis))

    def validate(self) -> None:
        """Raise CalibrationError unless a ball was found in enough of the frames."""
        best, selection = self.best, self.selection
        if best and not best.is_reliable:
            x, y = best.tracker.initial_circle.center
            found_count = best.frames.total_count
            raise CalibrationError(
                f"the object at ({x:.0f}, {y:.0f}) was found in only {found_count} of "
                f"{found_count + best.missed_count} frames, and half are needed; keep the ball "
                "in view with most of its edge visible, and move it slowly"
            )
        if best:
            return
        if selection and selection.radius and not self._selection_color:
            raise CalibrationError(
                f"the circle at ({selection.x:g}, {selection.y:g}) is not separable from the "
                "background; check the circle, or put the ball in front of another colour"
            )
        if selection:
            raise CalibrationError(
                f"no ball was found at ({selection.x:.0f}, {selection.y:.0f}); keep it in view "
                "with most of its edge visible, and select its centre"
            )
        if self.skipped_color:
            raise CalibrationError(
                f"the only ball found matches the saved colour {self.skipped_color!r}; show a "
                f"ball of the new colour, or calibrate under the name {self.skipped_color!r}"
            )
        raise CalibrationError(
            f"no ball was found in {self.frame_index + 1} frame(s); put a plain, brightly "
            "coloured ball near the centre and nearer the camera, or give its circle"
        )

    def get_saved_color(self, proposal: Proposal) -> str | None:
        """Return the other saved colour that explains a proposal, unless this colour does too."""
        rgb = proposal.color.rgb
        hue = compute_mean_hue(rgb)
        # A model also passes neighbouring hues, which must remain available as new colours.
        differences = {
            model.name: compute_hue_difference(hue, compute_model_hue(model))
            for model in self._models
            if model.compute_margin(rgb)[0] >= 0
        }
        names = [name for name, degrees in differences.items() if degrees < SAME_COLOR_HUE_DEG]
        return (
            None if self._name in names else min(names, key=differences.__getitem__, default=None)
        )

    def _track_selection(self, bgr: Array, selection: Circle) -> None:
        height, width = bgr.shape[:2]
        if not selection.intersects_image(width, height) or selection.radius > max(width, height):
            raise InputError(
                f"the circle {selection.x:g},{selection.y:g},{selection.radius:g} is outside the "
                f"{width}x{height} image; give x, y and radius in its pixels"
            )
        if not self._ignore.filter_circles([selection], bgr.shape):
            raise InputError(
                f"({selection.x:g}, {selection.y:g}) is in a region that `ignore` excludes "
                f"({'; '.join(self._ignore.parts)}); move the ball, or change `ignore`"
            )
        circle = find_selected_ball(bgr, selection)
        if circle and (color := ReferenceColor.measure_foreground(bgr, circle)):
            tracker = BootstrapTracker(circle, color, is_selected=True)
            self._hypotheses.append(
                Hypothesis(tracker, self.frame_index, bgr.copy(), circle=circle)
            )

    def _search(self, bgr: Array) -> None:
        """Add a hypothesis for the best proposal, and later for any other colour that appears."""
        best = self.best
        is_too_soon = self.frame_index < self._search_index + SEARCH_INTERVAL_FRAMES
        if best and (all(best.rank) or is_too_soon):
            return
        thumbnail = cv2.resize(bgr, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
        previous = thumbnail if self._search_thumbnail is None else self._search_thumbnail
        motion = cv2.absdiff(thumbnail, previous).max(2) >= MIN_MOTION_DIFFERENCE
        if best and best.is_reliable and not motion.any():
            return
        self._search_index = self.frame_index
        self._search_thumbnail = thumbnail
        proposals = self._skip_saved_colors([p for p in find_proposals(bgr) if p.is_confident])
        tracked = [hypothesis.circle for hypothesis in self._hypotheses if hypothesis.circle]
        for proposal in proposals:
            circle = proposal.circle
            if any(other.contains(circle) and other.radius > circle.radius for other in tracked):
                continue  # a highlight or a logo
            if any(h.tracker.initial_color.is_similar(proposal.color) for h in self._hypotheses):
                continue
            if not best or not best.is_reliable or _overlaps_motion(circle, motion, bgr):
                self._add_hypothesis(bgr, proposal, proposals)
                return

    def _skip_saved_colors(self, proposals: list[Proposal]) -> list[Proposal]:
        unexplained = []
        for proposal in proposals:
            if name := self.get_saved_color(proposal):
                self.skipped_color = name
            else:
                unexplained.append(proposal)
        has_clear_ball = any(proposal.score >= HIGH_SCORE for proposal in unexplained)
        if self._allows_saved_colors and not has_clear_ball:
            self.skipped_color = None
            return proposals
        return unexplained

    def _add_hypothesis(self, bgr: Array, proposal: Proposal, proposals: list[Proposal]) -> None:
        if len(self._hypotheses) == MAX_HYPOTHESES:
            self._hypotheses.remove(
                min(self._hypotheses[::-1], key=lambda hypothesis: hypothesis.rank)
            )
        color = ReferenceColor.measure_foreground(bgr, proposal.circle) or proposal.color
        self._hypotheses.append(
            Hypothesis(
                BootstrapTracker(proposal.circle, color),
                self.frame_index,
                bgr.copy(),
                proposal.is_central and (not self._hypotheses or proposal.score >= HIGH_SCORE),
                any(
                    other.rank_score > proposal.rank_score - MIN_RANK_MARGIN
                    and not proposal.color.is_similar(other.color)
                    for other in proposals
                ),
                proposal.circle,
            )
        )

    def _create_frame(self, bgr: Array, masked_bgr: Array, hypothesis: Hypothesis) -> TrainingFrame:
        assert hypothesis.circle
        certain, uncertain = hypothesis.tracker.find_other_balls(masked_bgr)
        certain.sort(key=lambda circle: -circle.radius)
        sampled = certain[:: math.ceil(len(certain) / MAX_OTHER_BALLS) or 1]  # large and small ones
        excluded = [circle for circle in certain if circle not in sampled] + uncertain
        return TrainingFrame.create(bgr, [hypothesis.circle, *sampled], excluded, self._ignore)


def _overlaps_motion(circle: Circle, motion: Array, bgr: Array) -> bool:
    """Return whether any pixel of the thumbnail mask `motion` is in the circle's bounding box."""
    columns, rows = (
        slice(
            max(0, int((center - circle.radius) * scale)), int((center + circle.radius) * scale) + 1
        )
        for center, scale in zip(
            circle.center, (motion.shape[1] / bgr.shape[1], len(motion) / len(bgr))
        )
    )
    return bool(motion[rows, columns].any())
