"""The detector node's ground positions. The tests that use TF need the upstream tf2_ros."""

import importlib.util
import signal
import sys

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from geometry_msgs.msg import (
    PointStamped,
    PoseArray,
    PoseWithCovarianceStamped,
    TransformStamped,
    Twist,
    TwistStamped,
)
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.time import Time
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Header

from ball_detector.io.topics import get_stamp_ns
from ball_detector.ros import conversions
from support import ground_scenes, scenes
from support.ros_harness import ROOT, CameraFeed, create_image_message

CAMERA_MODEL = scenes.create_pinhole_camera()
CAMERA_HEIGHT_M = 0.3
CAMERA_ORIGIN_M = (0, 0, CAMERA_HEIGHT_M)
CAMERA_PITCH_DEG = 15
CAMERA_ROTATION = Rotation.from_euler("y", CAMERA_PITCH_DEG, degrees=True)
BALL_RADIUS_M = ground_scenes.DIAMETER_M / 2
BALL_POSITIONS_M = np.array([[1.0, -0.2, BALL_RADIUS_M], [1.8, 0.1, BALL_RADIUS_M]])
FRAME = ground_scenes.render_balls(
    BALL_POSITIONS_M, ground_scenes.create_pose(CAMERA_ORIGIN_M, CAMERA_PITCH_DEG), CAMERA_MODEL
)
requires_tf = pytest.mark.skipif(
    not importlib.util.find_spec("tf2_ros"), reason="tf2_ros is not installed"
)


def to_xyz(point):
    return (point.x, point.y, point.z)


def start_detector(ros_harness, model_file, **parameters):
    latched_qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    camera_info = conversions.to_camera_info(Header(), CAMERA_MODEL)
    ros_harness.node.create_publisher(CameraInfo, "camera_info", latched_qos).publish(camera_info)
    return ros_harness.start_node(
        "detector_node", model=model_file("red"), ball_diameter=0.067, **parameters
    )


def wait_for_next_positions(ros_harness, pose_arrays):
    poses = ros_harness.wait_for_next_message(pose_arrays).poses
    return np.array([to_xyz(pose.position) for pose in poses])


def create_transform(parent_frame, child_frame, origin, rotation, stamp_ns=0):
    header = Header(stamp=Time(nanoseconds=stamp_ns).to_msg(), frame_id=parent_frame)
    message = TransformStamped(header=header, child_frame_id=child_frame)
    translation = message.transform.translation
    translation.x, translation.y, translation.z = map(float, origin)
    quaternion = message.transform.rotation
    quaternion.x, quaternion.y, quaternion.z, quaternion.w = rotation.as_quat().tolist()
    return message


def publish_static_transforms(ros_harness, has_optical_frame):
    import tf2_ros

    transforms = [
        create_transform("base_footprint", "camera_link", CAMERA_ORIGIN_M, CAMERA_ROTATION)
    ]
    if has_optical_frame:
        transforms.append(
            create_transform(
                "camera_link", "camera_optical", (0, 0, 0), ground_scenes.OPTICAL_TO_BODY
            )
        )
    tf2_ros.StaticTransformBroadcaster(ros_harness.node).sendTransform(transforms)


def test_ground_positions_follow_parameter_changes(ros_harness, model_file):
    start_detector(ros_harness, model_file, camera_height=CAMERA_HEIGHT_M)
    pose_arrays = ros_harness.collect_messages(PoseArray, "ball_detector/ground/balls")
    poses = ros_harness.collect_messages(PoseWithCovarianceStamped, "ball_detector/ground/pose")
    twists = ros_harness.collect_messages(TwistStamped, "ball_detector/ground/velocity")
    camera = CameraFeed(ros_harness).play([FRAME], rate=10)

    assert ros_harness.set_parameters(camera_pitch_deg=CAMERA_PITCH_DEG).successful
    positions = wait_for_next_positions(ros_harness, pose_arrays)
    assert positions == pytest.approx(BALL_POSITIONS_M, abs=0.01)
    target_position = ros_harness.wait_for_next_message(poses).pose.pose.position
    assert to_xyz(target_position) == pytest.approx(BALL_POSITIONS_M[0], abs=0.01)
    velocity = ros_harness.wait_for_next_message(twists).twist.linear
    assert to_xyz(velocity) == pytest.approx((0, 0, 0), abs=0.01)
    assert pose_arrays[-1].header.frame_id == "camera_ground"
    assert poses[-1].pose.covariance[0] > 1e-3

    assert ros_harness.set_parameters(target="central").successful
    positions = wait_for_next_positions(ros_harness, pose_arrays)
    assert positions == pytest.approx(BALL_POSITIONS_M[::-1], abs=0.01)

    assert "normalized coordinates" in ros_harness.set_parameters(ignore="0,0,640,100").reason
    assert ros_harness.set_parameters(ignore=["0,0,0.5,1"]).successful
    positions = wait_for_next_positions(ros_harness, pose_arrays)
    assert positions == pytest.approx(BALL_POSITIONS_M[:1], abs=0.01)
    assert ros_harness.set_parameters(ignore="0,0,1,1").successful
    assert len(wait_for_next_positions(ros_harness, pose_arrays)) == 0

    assert ros_harness.set_parameters(enabled=False).successful
    ros_harness.wait_until(lambda: not camera.publisher.get_subscription_count())
    ros_harness.wait_for_diagnostic("paused")
    assert ros_harness.set_parameters(enabled=True).successful
    assert ros_harness.set_parameters(ignore="").successful
    assert len(wait_for_next_positions(ros_harness, pose_arrays)) == 2

    assert ros_harness.set_parameters(optical_frame="lens").successful
    optical_poses = ros_harness.collect_messages(PoseWithCovarianceStamped, "ball_detector/pose")
    assert ros_harness.wait_for_next_message(optical_poses).header.frame_id == "lens"
    assert ros_harness.set_parameters(ground_frame="odom").successful
    ros_harness.wait_for_diagnostic("no positions on the floor")


def test_calibration_uses_ignore_mask_of_running_detector(ros_harness):
    detector = ros_harness.start_node("detector_node", ignore="0,0,0.55,1")
    CameraFeed(ros_harness).play([FRAME], rate=10)
    ros_harness.wait_for_output(detector, "ready")
    output = ros_harness.run_calibration_node(
        expected_exit_code=1, circle="291,185,9", duration=0.1
    )
    assert "`ignore` excludes (0,0,0.55,1)" in output


@pytest.mark.parametrize("msg_type", [Twist, TwistStamped])
def test_steer_example_drives_to_nearest_ball_and_stops(ros_harness, model_file, msg_type):
    start_detector(
        ros_harness, model_file, camera_height=CAMERA_HEIGHT_M, camera_pitch_deg=CAMERA_PITCH_DEG
    )
    is_stamped = msg_type is TwistStamped
    ros_args = ("--ros-args", "-p", f"stamped:={is_stamped}")
    example = ros_harness.start_process(sys.executable, str(ROOT / "examples/steer.py"), *ros_args)
    commands = ros_harness.collect_messages(msg_type, "cmd_vel")
    camera = CameraFeed(ros_harness)

    def get_latest_twist():
        if not commands:
            return Twist()
        return commands[-1].twist if is_stamped else commands[-1]

    def start_driving():
        camera.play([FRAME], rate=10)
        ros_harness.wait_until(lambda: get_latest_twist().linear.x > 0)

    start_driving()
    assert get_latest_twist().angular.z == pytest.approx(-1.5 * np.arctan(0.2), abs=0.01)
    camera.play([scenes.render_empty_room()])
    ros_harness.wait_until(lambda: get_latest_twist() == Twist())
    start_driving()
    if is_stamped:
        example.send_signal(signal.SIGTERM)
    else:
        camera.close()
    ros_harness.wait_until(lambda: get_latest_twist() == Twist())


@requires_tf
@pytest.mark.parametrize(
    ("frame_id", "has_optical_frame"),
    [("camera_optical", True), ("camera_link", True), ("camera_link", False)],
)
def test_static_ball_stays_fixed_in_odom_while_base_moves(
    ros_harness, model_file, frame_id, has_optical_frame
):
    """Odometry arrives after each image. The second run repeats the stamps, offset by 1 m in y."""
    import tf2_ros

    def compute_base_pose(time_s, offset_m):
        """Return the origin in metres and the yaw in degrees."""
        return (0.4 * time_s, offset_m + 0.05 * time_s**2, 0), 10 * time_s

    publish_static_transforms(ros_harness, has_optical_frame)
    broadcaster = tf2_ros.TransformBroadcaster(ros_harness.node)
    camera = CameraFeed(ros_harness)
    start_detector(ros_harness, model_file, ground_frame="odom")
    centroids = ros_harness.collect_messages(PointStamped, "ball_detector/centroid")
    optical_poses = ros_harness.collect_messages(PoseWithCovarianceStamped, "ball_detector/pose")
    poses = ros_harness.collect_messages(PoseWithCovarianceStamped, "ball_detector/ground/pose")
    twists = ros_harness.collect_messages(TwistStamped, "ball_detector/ground/velocity")
    camera.play([FRAME], rate=5, frame_id=frame_id)
    ros_harness.wait_for_diagnostic("TF has no transform")
    ros_harness.wait_until(lambda: optical_poses and broadcaster.pub_tf.get_subscription_count())
    camera.pause()
    ros_harness.wait_for_discovery()

    for offset_m in (0, 1):
        ball_position = BALL_POSITIONS_M[1] + (0, offset_m, 0)
        poses.clear()
        twists.clear()
        for index in range(36):
            time_s = index / 30
            stamp_ns = 10**11 + index * 10**9 // 30
            (x, y, _), yaw_deg = compute_base_pose(time_s, offset_m)
            camera_pose = ground_scenes.create_pose(
                (x, y, CAMERA_HEIGHT_M), CAMERA_PITCH_DEG, yaw=yaw_deg
            )
            frame = ground_scenes.render_balls([ball_position], camera_pose, CAMERA_MODEL, index)
            image = create_image_message(frame, frame_id)
            image.header.stamp = Time(nanoseconds=stamp_ns).to_msg()
            camera.publisher.publish(image)
            ros_harness.wait_until(
                lambda stamp_ns=stamp_ns: get_stamp_ns(centroids[-1].header) == stamp_ns
            )
            for delta_s in (-0.01, 0.01):
                origin, yaw_deg = compute_base_pose(time_s + delta_s, offset_m)
                rotation = Rotation.from_euler("z", yaw_deg, degrees=True)
                odometry_stamp_ns = stamp_ns + round(delta_s * 1e9)
                broadcaster.sendTransform(
                    create_transform("odom", "base_footprint", origin, rotation, odometry_stamp_ns)
                )
        ros_harness.wait_for_discovery()
        assert len(twists) > 25
        assert {message.header.frame_id for message in poses + twists} == {"odom"}
        positions = np.array([to_xyz(message.pose.pose.position) for message in poses])
        velocities = np.array([to_xyz(message.twist.linear) for message in twists])
        assert np.linalg.norm(positions - ball_position, axis=1).max() < 0.02
        assert np.linalg.norm(velocities, axis=1).max() < 0.05


@requires_tf
@pytest.mark.parametrize("ball_count", [1, 6])
@pytest.mark.parametrize("tf_lead_s", [0.02, -0.02], ids=["TF first", "image first"])
def test_static_balls_keep_their_ids_while_the_base_turns(
    ros_harness, model_file, ball_count, tf_lead_s
):
    import tf2_ros

    vision_msgs = pytest.importorskip("vision_msgs.msg", reason="vision_msgs is not installed")
    publish_static_transforms(ros_harness, True)
    broadcaster = tf2_ros.TransformBroadcaster(ros_harness.node)
    camera = CameraFeed(ros_harness)
    start_detector(ros_harness, model_file, ground_frame="odom")
    arrays = ros_harness.collect_messages(vision_msgs.Detection2DArray, "ball_detector/detections")
    camera.play([FRAME], rate=5, frame_id="camera_optical")
    ros_harness.wait_for_diagnostic("TF has no transform")
    ros_harness.wait_until(lambda: arrays and broadcaster.pub_tf.get_subscription_count())
    camera.pause()
    ros_harness.wait_for_discovery()

    yaws_rad = ground_scenes.TURNING_YAWS_RAD
    ids = {}
    for index, yaw_rad in enumerate(yaws_rad):
        for time_s in index / 10 + tf_lead_s + np.arange(-4, 1) / 50:
            rotation = Rotation.from_euler(
                "z", np.interp(10 * time_s, range(len(yaws_rad)), yaws_rad)
            )
            stamp_ns = 10**11 + round(time_s * 1e9)
            broadcaster.sendTransform(
                create_transform("odom", "base_footprint", (0, 0, 0), rotation, stamp_ns)
            )
        ros_harness.get_parameters("ball_detector", "enabled")  # the node has now had time for TF
        pose, points, frame = ground_scenes.render_turning_frame(CAMERA_MODEL, ball_count, yaw_rad)
        image = create_image_message(frame, "camera_optical")
        stamp = image.header.stamp = Time(nanoseconds=10**11 + index * 10**8).to_msg()
        camera.publisher.publish(image)
        ros_harness.wait_until(lambda stamp=stamp: arrays[-1].header.stamp == stamp)
        for detection in arrays[-1].detections:
            point = pose.rotation @ to_xyz(detection.results[0].pose.pose.position) + pose.origin
            ids.setdefault(np.linalg.norm(points - point, axis=1).argmin(), set()).add(detection.id)
    assert [len(ball_ids) for ball_ids in ids.values()] == [1] * ball_count, ids
    assert len(set.union(*ids.values())) == ball_count, ids


@requires_tf
@pytest.mark.parametrize("has_optical_frame", [True, False])
def test_static_body_frame_gives_correct_pose_without_tf_subscription(
    ros_harness, model_file, has_optical_frame
):
    import tf2_ros

    publish_static_transforms(ros_harness, has_optical_frame)
    buffer = tf2_ros.Buffer()
    listener = tf2_ros.TransformListener(buffer, ros_harness.node)
    start_detector(ros_harness, model_file, ground_frame="base_footprint")
    poses = ros_harness.collect_messages(PoseWithCovarianceStamped, "ball_detector/pose")
    pose_arrays = ros_harness.collect_messages(PoseArray, "ball_detector/ground/balls")
    CameraFeed(ros_harness).play([FRAME], rate=10, frame_id="camera_link")
    positions = wait_for_next_positions(ros_harness, pose_arrays)
    assert positions[0] == pytest.approx(BALL_POSITIONS_M[0], abs=0.01)

    pose = ros_harness.wait_for_next_message(poses)
    frame_id = pose.header.frame_id
    assert (frame_id == "camera_optical") == has_optical_frame
    ros_harness.wait_until(lambda: buffer.can_transform("base_footprint", frame_id, Time()))
    transform = buffer.lookup_transform("base_footprint", frame_id, Time()).transform
    rotation = Rotation.from_quat([*to_xyz(transform.rotation), transform.rotation.w])
    position = rotation.apply(to_xyz(pose.pose.pose.position)) + to_xyz(transform.translation)
    assert position == pytest.approx(BALL_POSITIONS_M[0], abs=0.02)
    # The one remaining subscriber is `listener`.
    ros_harness.wait_until(lambda: ros_harness.node.count_subscribers("/tf") == 1)
    listener.unregister()


@requires_tf
@pytest.mark.parametrize(("frame_id", "is_optical"), [("camera", False), ("camera_link", True)])
def test_axis_convention_of_dynamic_frame_is_inferred_from_pose_not_name(
    ros_harness, model_file, frame_id, is_optical
):
    import tf2_ros

    broadcaster = tf2_ros.TransformBroadcaster(ros_harness.node)
    rotation = CAMERA_ROTATION * ground_scenes.OPTICAL_TO_BODY if is_optical else CAMERA_ROTATION

    def publish_transform():
        now_ns = ros_harness.node.get_clock().now().nanoseconds
        transform = create_transform("odom", frame_id, CAMERA_ORIGIN_M, rotation, now_ns)
        broadcaster.sendTransform(transform)

    start_detector(ros_harness, model_file, ground_frame="odom")
    pose_arrays = ros_harness.collect_messages(PoseArray, "ball_detector/ground/balls")
    CameraFeed(ros_harness).play([FRAME], rate=10, frame_id=frame_id)
    ros_harness.wait_for_diagnostic("TF has no transform")
    ros_harness.node.create_timer(0.02, publish_transform)
    ros_harness.wait_until(lambda: len(pose_arrays) > 3)
    for pose_array in pose_arrays:
        assert to_xyz(pose_array.poses[0].position) == pytest.approx(BALL_POSITIONS_M[0], abs=0.01)
