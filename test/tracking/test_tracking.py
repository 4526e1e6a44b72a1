import numpy as np
import pytest

from ball_detector import Ball, Detector, DriftMonitor, Tracker
from ball_detector.color.illumination import relight
from ball_detector.geometry import Circle
from ball_detector.simulation.render import COLORS, BouncingScene, add_noise, draw_ball
from ball_detector.tracking import association
from support import scenes


@pytest.fixture(scope="module")
def detector():
    return Detector(scenes.get_model("red"))


def track_rendered_balls(detector, centers_by_frame, stamps=None):
    """Render, detect and track balls, and return each frame's list of `TrackedBall`."""
    tracker = Tracker()
    history = []
    for index, centers in enumerate(centers_by_frame):
        frame = scenes.render_empty_room()
        for x, y in centers:
            draw_ball(frame, Circle(x, y, 20), COLORS["red"])
        balls = detector.detect(add_noise(frame, seed=index)).balls
        tracks = tracker.update(balls, stamps[index] if stamps else index / 30)
        history.append([track.take_snapshot() for track in tracks])
    return history


def collect_ids(history):
    return {track.id for tracks in history for track in tracks}


def estimate_velocities(x_positions_by_frame, stamps):
    """Track balls of radius 10 px, and return each frame's valid x velocities in px/s."""
    tracker = Tracker()
    velocities = []
    for x_positions, stamp in zip(x_positions_by_frame, stamps):
        tracks = tracker.update([Ball("a", x, 100, 10) for x in x_positions], stamp)
        velocities.append([track.pixel_velocity[0] for track in tracks if track.pixel_velocity])
    return velocities


def generate_linear_motion(step_px, frame_count):
    return [[step_px * index] for index in range(frame_count)]


def test_track_keeps_its_id_and_velocity_through_five_missed_frames(detector):
    centers = [[] if 6 <= index < 11 else [(50 + 25 * index, 200)] for index in range(16)]
    history = track_rendered_balls(detector, centers)
    assert collect_ids(history) == {1}
    assert history[6:11] == [[]] * 5
    assert history[0][0].pixel_velocity is None
    assert history[11][0].pixel_velocity == pytest.approx((750, 0), abs=15)


def test_ball_gets_a_new_id_after_the_track_timeout(detector):
    centers = [[(99, 99)]] + [[]] * 40 + [[(99, 99)]]
    assert collect_ids(track_rendered_balls(detector, centers)) == {1, 2}


def test_track_keeps_its_id_and_reverses_its_velocity_at_a_bounce(detector):
    centers = [[(100 + 10 * index, 440 - 55 * abs(index - 7))] for index in range(14)]
    history = track_rendered_balls(detector, centers)
    assert collect_ids(history) == {1}
    assert history[9][0].pixel_velocity == pytest.approx((300, -1650), abs=120)


def test_crossing_tracks_keep_their_ids(detector):
    centers = [[(100 + 20 * index, 200), (540 - 20 * index, 215)] for index in range(22)]
    history = track_rendered_balls(detector, centers)
    initial_ids_by_y = {round(track.ball.y): track.id for track in history[0]}
    final_ids_by_y = {round(track.ball.y): track.id for track in history[-1]}
    assert len(initial_ids_by_y) == 2
    assert final_ids_by_y == initial_ids_by_y


def test_target_is_stable_between_two_equal_balls(detector):
    history = track_rendered_balls(detector, [[(200, 100), (400, 100)]] * 30)
    assert len({tracks[0].id for tracks in history}) == 1


def test_decreasing_or_constant_stamps_cause_no_velocity_spike(detector):
    centers = [[(100 + 5 * (index % 4), 200)] for index in range(8)]
    looped_stamps = [5 + index % 4 / 30 for index in range(8)]
    history = track_rendered_balls(detector, centers, looped_stamps)
    assert [tracks[0].id for tracks in history] == [1] * 4 + [2] * 4
    assert history[4][0].pixel_velocity is None
    assert history[7][0].pixel_velocity == pytest.approx((150, 0), abs=10)

    history = track_rendered_balls(detector, centers, [0] * 8)
    assert {(tracks[0].id, tracks[0].pixel_velocity) for tracks in history} == {(1, None)}


def test_located_track_has_a_metric_velocity(detector):
    tracker = Tracker()
    camera = scenes.create_pinhole_camera()
    velocity = np.array([0.3, -0.1, 0.5])
    for index in range(12):
        center = np.array([0, 0, 0.5]) + velocity * index / 30
        frame = scenes.render_sphere(camera, center, 0.067, "red", index)
        (track,) = tracker.update(detector.detect(frame).balls, index / 30)
        track.locate(camera, 0.067)
    assert track.velocity == pytest.approx(velocity, abs=0.06)


@pytest.mark.parametrize(
    ("color", "stops", "warmth"),
    [("red", -2, 0), ("blue", -2, 0), ("yellow", -2, 0), ("yellow", 0, -0.5)],
)
def test_drift_monitor_reports_a_gradual_change_before_detection_fails(color, stops, warmth):
    model = scenes.get_model(color)
    scene = BouncingScene(color, 320, 240)
    detector = Detector(model)
    monitor = DriftMonitor([model])
    for index, fraction in enumerate(np.linspace(0, 1, 60)):
        rgb = relight(scene.render_frame(index)[..., ::-1], fraction * stops, fraction * warmth)
        frame = rgb.astype(np.uint8)[..., ::-1]
        balls = detector.detect(frame).balls
        assert balls
        monitor.observe(frame, balls)
        if monitor.drift(color).is_large:
            break
    assert 0.25 < fraction < 0.9


def test_drift_monitor_ignores_rejected_regions(detector):
    monitor = DriftMonitor(detector.models)
    canvas = scenes.render_empty_room(320, 240)
    scenes.draw_case(canvas, "sheet", Circle(160, 120, 50), (15, 15, 110), 0)
    sheet_frame = add_noise(canvas)
    ball_frame = scenes.render_ball("red", Circle(160, 120, 30), size=(320, 240))
    drifts = []
    for frame in [sheet_frame] * 20 + [ball_frame] * 5 + [sheet_frame] * 20:
        result = detector.detect(frame)
        assert result.balls or result.rejected  # the dark sheet is a rejected candidate
        monitor.observe(frame, result.balls)
        drifts.append(monitor.drift("red"))
    assert drifts[19] is None
    assert drifts[-1] == drifts[24]
    assert abs(drifts[-1].stops) < 0.3


@pytest.mark.parametrize("seed", range(10))
def test_dense_tracks_keep_their_ids_with_missed_detections(seed):
    rng = np.random.default_rng(seed)
    origins = 30.0 * np.array(list(np.ndindex(12, 10))) + rng.uniform(-3, 3, (120, 2))
    steps = rng.uniform((3, -1), (5, 1), (120, 2))
    names = rng.choice(["a", "b"], 120)
    tracker = Tracker()
    assignments = set()  # of (ball index, track id)
    for frame_index in range(8):
        centers = origins + frame_index * steps
        visible_count = 120 if frame_index < 2 else 110
        visible_indices = rng.permutation(120)[:visible_count]
        index_by_ball = {
            Ball(names[index], *centers[index], 10): index for index in visible_indices
        }
        tracks = tracker.update(list(index_by_ball), frame_index / 30)
        assignments |= {(index_by_ball[track.ball], track.id) for track in tracks}
    assert len(assignments) == 120
    assert len({track_id for _, track_id in assignments}) == 120


def test_association_is_one_to_one_when_balls_have_the_same_nearest_track():
    tracker = Tracker()
    tracker.update([Ball("a", 100, 0, 10), Ball("a", 130, 0, 10)], 0)
    tracks = tracker.update([Ball("a", x, 0, 10) for x in (117, 147, 160)], 1 / 30)
    assert {track.ball.x: track.id for track in tracks} == {117: 1, 147: 2, 160: 3}


def test_association_gates_a_bounded_number_of_tracks_per_ball(monkeypatch):
    gate_tracks = association._gate_tracks
    gated_indices = []

    def record_gated_tracks(ball, predictions, track_indices):
        gated_indices.extend(track_indices)
        return gate_tracks(ball, predictions, track_indices)

    monkeypatch.setattr(association, "_gate_tracks", record_gated_tracks)
    tracker = Tracker()
    balls = [Ball("a", 30 * column, 30 * row, 10) for column, row in np.ndindex(40, 25)]
    for index in range(2):
        tracks = tracker.update(balls, index / 30)
    assert max(track.id for track in tracks) == 1000
    assert len(balls) <= len(gated_indices) <= 10 * len(balls)


def test_track_keeps_its_id_through_a_bounce_among_static_balls():
    static_balls = [Ball("a", 215, 112, 5), *(Ball("a", x, 400, 10) for x in range(0, 480, 60))]
    tracker = Tracker()
    for index, x in enumerate((100, 140, 180, 220, 260, 220, 180)):
        tracks = tracker.update([Ball("a", x, 100, 10), *static_balls], index / 30)
    assert max(track.id for track in tracks) == 10


@pytest.mark.parametrize("rate_hz", [5, 10, 30, 120])
def test_velocity_converges_to_zero_after_a_ball_stops(rate_hz):
    stamps = np.arange(round(3.6 * rate_hz)) / rate_hz
    noise = np.random.default_rng(rate_hz).normal(0, 0.1, len(stamps))
    x_positions = 150 * np.minimum(stamps, 1.6) + noise
    velocities = estimate_velocities(x_positions[:, None], stamps)
    final_velocities = [velocity for velocity, stamp in zip(velocities, stamps) if stamp >= 2.3]
    assert np.abs(final_velocities).max() < 8


@pytest.mark.parametrize("burst_size", [2, 3, 5])
@pytest.mark.parametrize("interval_s", [5e-5, 5e-4, 5e-3, 11e-3])
def test_velocity_is_correct_when_frames_are_stamped_in_bursts(burst_size, interval_s):
    stamps = [
        index // burst_size * burst_size / 30 + index % burst_size * interval_s
        for index in range(90)
    ]
    velocities = estimate_velocities(generate_linear_motion(5, 90), stamps)
    assert np.ravel(velocities[36:]) == pytest.approx(150, rel=0.1)


def test_initial_burst_of_buffered_frames_causes_no_velocity_spike():
    stamps = [0, 0.002, 0.004, *(0.006 + index / 30 for index in range(20))]
    velocities = estimate_velocities(generate_linear_motion(5, len(stamps)), stamps)
    assert np.hstack(velocities) == pytest.approx([150] * 19, rel=0.1)


def test_velocity_is_correct_at_400_hz():
    velocities = estimate_velocities(generate_linear_motion(1, 40), np.arange(40) / 400)
    assert np.ravel(velocities[-10:]) == pytest.approx(400, rel=0.1)


def test_one_late_stamp_causes_no_velocity_spike():
    stamps = [index / 30 for index in range(40)]
    stamps[20] += 0.985 / 30
    velocities = estimate_velocities(generate_linear_motion(5, 40), stamps)
    assert np.ravel(velocities[1:]).max() < 190


def test_velocity_is_unknown_at_an_implausible_frame_rate():
    velocities = estimate_velocities(generate_linear_motion(5, 9), np.arange(9) * 5e-4)
    assert velocities == [[]] * 9


def test_dropped_frames_are_not_treated_as_bursts():
    frame_indices = np.cumsum([1, 6, 1, 1, 9, 1, 5, 1, 1, 12, 1, 1])
    velocities = estimate_velocities(2.0 * frame_indices[:, None], frame_indices / 30)
    assert np.ravel(velocities[1:]) == pytest.approx(60, rel=0.02)


def test_alternately_detected_static_balls_have_zero_velocity():
    x_positions = [[100]] * 3 + [[122], [100]] * 5 + [[122]] * 3
    stamps = np.arange(len(x_positions)) / 30
    velocities = np.hstack(estimate_velocities(x_positions, stamps))
    assert len(velocities) > 10
    assert np.abs(velocities).max() < 10


def test_intermittently_detected_static_balls_rarely_have_a_velocity():
    """Three equally spaced balls that appear in sequence are equivalent to one that moves."""
    rng = np.random.default_rng(0)
    velocities_by_frame = []
    for _ in range(50):
        true_x = 100 + np.cumsum(rng.uniform(17, 30, 4))
        x_positions = [true_x[:2]] * 3 + [true_x[rng.random(4) < 0.5] for _ in range(100)]
        velocities_by_frame += estimate_velocities(x_positions, np.arange(len(x_positions)) / 30)
    velocities = np.hstack(velocities_by_frame)
    assert len(velocities) > 9000
    assert np.mean(np.abs(velocities) > 10) < 0.002


def test_track_keeps_its_id_and_converges_one_frame_after_a_velocity_step():
    tracker = Tracker()
    for index, x in enumerate((100, 100, 100, 125, 150)):
        (track,) = tracker.update([Ball("a", x, 100, 10)], index / 30)
    assert track.id == 1
    assert track.pixel_velocity == pytest.approx((750, 0), rel=0.05)


def test_track_keeps_its_id_when_it_bounces_back_to_its_initial_position():
    tracker = Tracker()
    for index, y in enumerate((100, 120, 140, 160, 140, 120, 100, 80)):
        (track,) = tracker.update([Ball("a", 50, y, 10)], index / 30)
        assert track.id == 1
