"""Measure a detector's frame rates, losses and latency. This module needs no ROS."""

from __future__ import annotations

import statistics
import time
from collections import deque
from typing import NamedTuple

MAX_LOSS_INTERVAL_NS = 5e9  # a longer interval means that the camera stopped
MAX_AGE_S = 60.0  # an older stamp is from another clock, such as a bag's
WINDOW_FRAMES = 60
MIN_PERIOD_SAMPLES = 5


class FrameStatistics(NamedTuple):
    """Measurements over one reporting period."""

    input_rate_hz: float  # including lost and skipped frames
    output_rate_hz: float
    processing_ms: float | None
    age_ms: float | None  # from the camera's stamp to the result


class FrameCounter:
    """Counts frames. It infers those that were lost in transit from the intervals of the stamps."""

    def __init__(self) -> None:
        self.lost_count = 0
        self._recent_intervals_ns: deque[int] = deque(maxlen=WINDOW_FRAMES)
        self._previous_stamp_ns = 0
        self._previous_skipped_count = 0
        self._period_start_s = time.monotonic()
        # These are of the current reporting period.
        self._intervals_ns: list[int] = []
        self._durations_s: list[float] = []
        self._ages_s: list[float] = []

    def add_frame(self, stamp_ns: int, now_ns: int, duration_s: float) -> None:
        """Count a frame that took `duration_s` to process."""
        interval_ns = stamp_ns - self._previous_stamp_ns
        if self._previous_stamp_ns and 0 < interval_ns < MAX_LOSS_INTERVAL_NS:
            self._intervals_ns.append(interval_ns)
        self._previous_stamp_ns = stamp_ns
        self._durations_s.append(duration_s)
        if stamp_ns and abs(age_s := (now_ns - stamp_ns) / 1e9) < MAX_AGE_S:
            self._ages_s.append(age_s)

    def pause(self) -> None:
        """Discard the latest stamp, so that the frames until the next do not count as lost."""
        self._previous_stamp_ns = 0

    def collect_statistics(self, skipped_count: int) -> FrameStatistics:
        """End a reporting period. `skipped_count` is the total of invalid frames so far."""
        newly_skipped_count = skipped_count - self._previous_skipped_count
        lost_count = max(0, self._count_missing_frames() - newly_skipped_count)
        now_s = time.monotonic()
        period_s = max(now_s - self._period_start_s, 1e-3)
        result = FrameStatistics(
            (len(self._durations_s) + newly_skipped_count + lost_count) / period_s,
            len(self._durations_s) / period_s,
            1e3 * statistics.median(self._durations_s) if self._durations_s else None,
            1e3 * statistics.median(self._ages_s) if self._ages_s else None,
        )
        self.lost_count += lost_count
        self._period_start_s = now_s
        self._previous_skipped_count = skipped_count
        self._intervals_ns, self._durations_s, self._ages_s = [], [], []
        return result

    def _count_missing_frames(self) -> int:
        self._recent_intervals_ns.extend(self._intervals_ns)
        if len(self._recent_intervals_ns) < MIN_PERIOD_SAMPLES:
            return 0
        # The shortest intervals give the camera's period even if most frames are lost.
        ordered = sorted(self._recent_intervals_ns)
        limit_ns = 1.5 * ordered[len(ordered) // 5]
        period_ns = statistics.median(interval for interval in ordered if interval < limit_ns)
        return max(0, sum(round(interval / period_ns) - 1 for interval in self._intervals_ns))
