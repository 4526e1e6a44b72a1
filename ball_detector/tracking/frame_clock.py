"""Convert a camera's timestamps to a monotonic estimate of each frame's capture time."""

from __future__ import annotations

from collections import deque

FALLBACK_PERIOD_S = 1 / 30  # used for association when the stamps are unusable
MIN_PERIOD_S = 1e-3  # stamps with a shorter period are counters, or the times of copying
MAX_PERIOD_S = 0.5  # a longer interval is a pause, and says nothing about the frame rate
# A frame is part of a burst if its interval is below both of these.
BURST_PERIOD_FRACTION = 0.45
MAX_BURST_INTERVAL_S = 0.015
# A period below this is accepted only after this many frames.
FAST_PERIOD_S = 0.006
FAST_CONFIRMATION_FRAMES = 12
WINDOW_FRAMES = 30


class FrameClock:
    """Removes bursts and repeated frames from the timestamps.

    Many drivers stamp a frame on arrival. After a delay, evenly spaced frames then have nearly the
    same stamp, and dividing by their interval would give an absurd velocity.

    A video that was converted to a higher rate repeats frames. Those take no time, and if they
    recur, the others are taken to be evenly spaced.
    """

    def __init__(self) -> None:
        self.time_s = 0.0
        self.is_step_valid = False  # whether the latest step was derived from the stamps
        self.step_stddev_s = 0.0  # above 0 after a repeat whose cause is unknown
        self.repeat_count = 0  # of consecutive repeated frames
        self._previous_stamp: float | None = None
        self._follows_repeat: deque[bool] = deque(maxlen=WINDOW_FRAMES)  # for each interval
        self._intervals: deque[float] = deque(maxlen=WINDOW_FRAMES)

    def get_interval(self, stamp: float) -> float:
        """Return the seconds since the latest frame that was no repeat, or -1 before the first."""
        return -1.0 if self._previous_stamp is None else stamp - self._previous_stamp

    def repeat_frame(self) -> None:
        """Record a frame that is a copy of the previous one."""
        self.repeat_count += 1

    def advance(self, stamp: float) -> bool:
        """Advance to a frame that is stamped in seconds. Return False if the stamps restarted."""
        interval = self.get_interval(stamp)
        self._previous_stamp = stamp
        if interval < 0:
            self._intervals.clear()
            self._follows_repeat.clear()
        self.step_stddev_s = interval / 2 if self.repeat_count else 0.0
        step = self._estimate_step(interval) if interval > 0 else 0.0
        self.repeat_count = 0
        self.is_step_valid = step >= MIN_PERIOD_S
        self.time_s += step if self.is_step_valid else FALLBACK_PERIOD_S
        return interval >= 0

    def _estimate_step(self, interval: float) -> float:
        if interval > MAX_PERIOD_S:
            return interval
        intervals = self._intervals
        is_starting = 0 < len(intervals) < FAST_CONFIRMATION_FRAMES
        if is_starting and max(intervals) < FAST_PERIOD_S <= interval:
            intervals.clear()  # the driver flushed those frames as it started
            self._follows_repeat.clear()
        intervals.append(interval)
        self._follows_repeat.append(self.repeat_count > 0)
        if period := self._estimate_source_period():
            self.step_stddev_s = 0.0
            return period
        period = sum(intervals) / len(intervals)
        if len(intervals) < FAST_CONFIRMATION_FRAMES and period < FAST_PERIOD_S:
            return 0.0
        # If bursts recur, the long intervals between them are as wrong as the short ones.
        limit = min(MAX_BURST_INTERVAL_S, BURST_PERIOD_FRACTION * period)
        has_recurring_bursts = min(intervals) < limit and sum(i < limit for i in intervals) > 1
        return period if interval < limit or has_recurring_bursts else interval

    def _estimate_source_period(self) -> float:
        """Return the mean interval over whole cycles of recurring repeats, or 0 without any."""
        if self._follows_repeat.count(True) < 2:
            return 0.0
        ends = [index + 1 for index, is_end in enumerate(self._follows_repeat) if is_end]
        cycles = list(self._intervals)[ends[0] : ends[-1]]
        is_overdue = len(self._intervals) - ends[-1] > 2 * len(cycles) / (len(ends) - 1)
        return 0.0 if is_overdue else sum(cycles) / len(cycles)
