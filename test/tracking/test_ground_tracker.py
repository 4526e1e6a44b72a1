import numpy as np
import pytest

from ball_detector import Ball, CameraPose, Tracker, locate
from ball_detector.errors import InputError
from ball_detector.localization.ground_plane import project_to_ground
from ball_detector.localization.optical_frame import BROADCAST_SUFFIX, find_optical_frame
from ball_detector.localization.sphere_position import locate_balls
from ball_detector.tracking.ground_tracker import GroundTracker
from support import ground_scenes, scenes
from support.ground_scenes import DIAMETER_M, create_pipeline, create_pose, render_balls
from support.precision import CHI_SQUARE_95

ORIGIN = (0.3, -0.2, 0.4)
ANGLES_DEG = {"roll": 4, "yaw": 30}
POSE = create_pose(ORIGIN, 20, **ANGLES_DEG)
TRUE_CENTERS = ground_scenes.generate_ball_centers(POSE)
RANGES_M = np.linalg.norm(TRUE_CENTERS - POSE.origin, axis=1)
BODY_POSE = CameraPose(np.eye(3), np.zeros(3))  # its z axis is up, as in a body frame
HORIZONTAL_POSE = create_pose((0, 0, 0), 0)


@pytest.fixture(scope="module")
def frame():
    return render_balls(TRUE_CENTERS, POSE)


def locate_in_frame(frame):
    return [track.position for track in create_pipeline().process_image(frame, 0).tracks]


@pytest.mark.parametrize("diameter_factor", [1, 0.95, 1.05])
def test_ground_positions_are_within_1_percent_despite_a_diameter_error(frame, diameter_factor):
    pipeline = create_pipeline(diameter_factor * DIAMETER_M, pose=POSE)
    positions = pipeline.process_image(frame, 0).ground_positions
    assert not any(position.is_airborne for position in positions)
    errors = np.linalg.norm([position.xyz for position in positions] - TRUE_CENTERS, axis=1)
    assert (errors < 0.01 * RANGES_M).all()


def test_covariance_covers_a_pitch_error_of_one_degree(frame):
    positions = locate_in_frame(frame)
    is_inside = []
    for error_deg in np.random.default_rng(0).normal(0, 1, 400):
        pose = create_pose(ORIGIN, 20 + error_deg, **ANGLES_DEG)
        projection = project_to_ground(positions, pose, DIAMETER_M)
        errors = projection.xyz - TRUE_CENTERS
        precisions = np.linalg.inv(projection.covariance)
        squared_distances = np.einsum("ni,nij,nj->n", errors, precisions, errors)
        is_inside.append(squared_distances < CHI_SQUARE_95)
    assert 0.93 < np.mean(is_inside) < 0.995
    covariances = project_to_ground(positions, POSE, DIAMETER_M).covariance
    stddevs = np.sqrt(np.trace(covariances, axis1=1, axis2=2))
    assert stddevs[-1] / RANGES_M[-1] > 3 * stddevs[0] / RANGES_M[0]


@pytest.mark.parametrize("distance_m", [0.8, 1.5, 3.5])
def test_bouncing_ball_has_the_true_height_and_vertical_velocity(distance_m):
    pose = create_pose((0, 0, 0.4), 12)
    velocity_errors = []
    pipeline = create_pipeline(pose=pose)
    for index in range(40):
        time_s = index / 30 % 0.55
        point = np.array([distance_m, 0.1, DIAMETER_M / 2 + 4.9 * time_s * (0.55 - time_s)])
        frame = render_balls([point], pose, seed=index)
        (position,) = pipeline.process_image(frame, index / 30).ground_positions
        assert abs(position.xyz[2] - point[2]) < 0.05 * np.linalg.norm(point - pose.origin)
        if 0.2 < time_s < 0.4:
            velocity_errors.append(position.velocity[2] - 4.9 * (0.55 - 2 * time_s))
    assert np.abs(velocity_errors).max() < 0.5


def test_ground_velocity_excludes_camera_motion():
    pipeline = create_pipeline()
    tracker = GroundTracker()
    for index in range(20):
        time_s = index / 30
        pose = create_pose((0.5 * time_s, 0, 0.4), 15, yaw=20 * time_s)
        points = [[1.5, 0.3, DIAMETER_M / 2], [2 + 0.4 * time_s, -0.1, DIAMETER_M / 2]]
        result = pipeline.process_image(render_balls(points, pose, seed=index), time_s)
        static, rolling = tracker.update(result.tracks, pose, DIAMETER_M)
        if index > 2:
            assert static.velocity == pytest.approx((0, 0, 0), abs=0.05)
        else:
            assert static.velocity is None
    assert rolling.velocity == pytest.approx((0.4, 0, 0), abs=0.05)


@pytest.mark.parametrize("pitch_error_deg", [-1, -0.5, 0.5, 1, 2.5])
def test_camera_at_ball_height_uses_the_apparent_size(pitch_error_deg):
    frame = render_balls([[1.5, 0, DIAMETER_M / 2]], create_pose((0, 0, 0.04), 0))
    pose = CameraPose.from_height_and_pitch(0.04, pitch_error_deg)
    projection = project_to_ground(locate_in_frame(frame), pose, DIAMETER_M)
    assert projection.xyz[0, 0] == pytest.approx(1.5, abs=0.02)


def test_from_height_and_pitch_matches_euler_angles_and_rejects_invalid_values():
    pose = CameraPose.from_height_and_pitch(0.4, 25)
    assert pose.rotation == pytest.approx(create_pose(ORIGIN, 25).rotation)
    assert GroundTracker().update([], POSE, 0.1) == ()
    for height, pitch_deg in ((0, 0), (300, 0), (np.nan, 0), (0.3, 100)):
        with pytest.raises(InputError):
            CameraPose.from_height_and_pitch(height, pitch_deg)


def test_locate_balls_matches_locate_and_skips_a_ball_with_too_few_edge_points(frame):
    camera = ground_scenes.CAMERA
    balls = [*create_pipeline().detector.detect(frame).balls, Ball("red", 300, 200, 30)]
    edge_points = np.zeros((4, 2), np.float32)
    degenerate_ball = Ball("red", 9, 9, 5, packed_edge_points=edge_points.tobytes())
    positions = locate_balls([*balls[:3], degenerate_ball, *balls[3:]], camera, DIAMETER_M)
    assert positions.pop(3) is None
    for ball, position in zip(balls, positions):
        expected = locate(ball, camera, DIAMETER_M)
        assert position.xyz == pytest.approx(expected.xyz, rel=1e-3)
        assert position.covariance.trace() == pytest.approx(expected.covariance.trace(), rel=0.02)


def test_target_selection_has_hysteresis_in_radius():
    tracker = Tracker()
    target_names = []
    for index, radius in enumerate([18, 20, 22, 25, 22, 19, 16]):
        balls = [Ball("a", 100, 100, 20, 0.6), Ball("b", 400, 100, radius, 1.0)]
        target_names.append(tracker.update(balls, index / 30)[0].ball.name)
    assert target_names == list("aaabbba")


def test_target_option_selects_the_nearest_central_or_highest_scoring_ball():
    camera = scenes.create_pinhole_camera(300)
    # The first ball is in a corner, so it has the largest image although the second is nearer.
    points = np.array([[0.62, 0.55, 0.38], [0.8, -0.25, 0], [1.5, 0, 0]])
    frame = render_balls(points, HORIZONTAL_POSE, camera)
    cases = ((0, "nearest", 0), (DIAMETER_M, "nearest", 1), (0, "central", 2))
    for diameter, target, expected_index in cases:
        result = create_pipeline(diameter, camera, target=target).process_image(frame, 0)
        forward, left, _ = points[expected_index]
        assert result.tracks[0].ball.x == pytest.approx(319.5 - 300 * left / forward, abs=3)
    tracker = Tracker()
    tracks = tracker.update_tracks([Ball("a", 9, 9, 20, 0.6), Ball("a", 99, 9, 5, 0.9)], 0)
    assert tracker.target_selector.rank_tracks(tracks, "score")[0].ball.radius == 5


@pytest.mark.parametrize(
    ("frame_id", "parents", "pose", "expected"),
    [
        ("cam_optical_frame", {}, None, "cam_optical_frame"),
        ("default_cam", {}, None, "default_cam"),
        ("camera_link", {}, None, f"camera_link{BROADCAST_SUFFIX}"),
        ("camera_rgb_frame", {"rgb_optical": "camera_rgb_frame"}, HORIZONTAL_POSE, "rgb_optical"),
        (
            "cam",
            {"a": "cam", "a_optical": "a", "color": "cam", "color_optical": "color"},
            HORIZONTAL_POSE,
            "color_optical",
        ),
        ("camera", {"camera": "base"}, BODY_POSE, f"camera{BROADCAST_SUFFIX}"),
        ("camera", {"camera": "base", "far_optical": "other"}, HORIZONTAL_POSE, "camera"),
        ("camera_link", {"camera_link": "base"}, create_pose(ORIGIN, 90), "camera_link"),
        ("camera", {"camera": "base", "base": "camera"}, create_pose(ORIGIN, -20), "camera"),
    ],
)
def test_find_optical_frame_uses_frame_names_and_orientation(frame_id, parents, pose, expected):
    assert find_optical_frame(frame_id, parents, lambda *_: pose) == expected
