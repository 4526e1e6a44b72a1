import pytest

from ball_detector.ros.frame_statistics import FrameCounter


def test_frame_counter_infers_lost_frames_from_stamp_gaps():
    counter = FrameCounter()
    for index in [*range(10), 13, 14, 16, 17, *range(4)]:  # four are missing, then the bag loops
        jitter_ns = index % 2 * 2_000_000
        stamp_ns = 10**12 + index * 33_000_000 + jitter_ns
        counter.add_frame(stamp_ns, now_ns=stamp_ns + 5_000_000, duration_s=0.002)
    statistics = counter.collect_statistics(skipped_count=1)
    assert counter.lost_count == 3
    assert statistics.age_ms == 5
    assert statistics.processing_ms == 2
    assert statistics.input_rate_hz / statistics.output_rate_hz == pytest.approx(22 / 18)


def test_age_is_none_when_stamps_use_another_clock():
    counter = FrameCounter()
    counter.add_frame(stamp_ns=10**12, now_ns=10**15, duration_s=0.002)
    assert counter.collect_statistics(skipped_count=0).age_ms is None


@pytest.mark.parametrize(("is_paused", "expected_lost_count"), [(True, 0), (False, 20)])
def test_stamp_gap_counts_as_lost_frames_unless_paused(is_paused, expected_lost_count):
    counter = FrameCounter()
    for index in (*range(10, 30), *range(50, 60)):
        if index == 50 and is_paused:
            counter.pause()
        counter.add_frame(stamp_ns=index * 10**8, now_ns=index * 10**8, duration_s=0.001)
    counter.collect_statistics(skipped_count=0)
    assert counter.lost_count == expected_lost_count
