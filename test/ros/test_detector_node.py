import importlib.util
import re
import signal
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PointStamped, PoseWithCovarianceStamped, TwistStamped
from rclpy.qos import DurabilityPolicy
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header
from visualization_msgs.msg import Marker, MarkerArray

from ball_detector import Detector, save_model
from ball_detector.geometry import Circle
from ball_detector.io.sources import read_image
from ball_detector.ros import conversions, launch_arguments
from ball_detector.simulation.render import COLORS, draw_ball
from support import encode, scenes
from support.ros_harness import CameraFeed, create_image_message

BALL = Circle(200.5, 90.25, 20)
# At 320x240, the default transport delivers best-effort frames.
FRAME = scenes.render_ball("red", BALL, size=(320, 240))
EMPTY_FRAME = scenes.render_empty_room(320, 240)


def to_array(image):
    return np.frombuffer(image.data, np.uint8).reshape(image.height, image.width, -1).squeeze()


def render_red_and_blue_balls():
    frame = FRAME.copy()
    draw_ball(frame, Circle(60, 180, 10), COLORS["blue"])
    return frame


def wait_for_diagnostic_values(ros_harness, text):
    """Return the key-value pairs of the next diagnostic whose message contains `text`."""
    return {pair.key: pair.value for pair in ros_harness.wait_for_diagnostic(text).values}


def wait_for_subscription(ros_harness, description):
    """Wait until the detector reports a ball, on a topic that matches `description`."""
    ros_harness.wait_until(
        lambda: description in wait_for_diagnostic_values(ros_harness, "1 ball")["topic"]
    )


def wait_for_next_x(ros_harness, centroids):
    """Return the x of the next frame's centroid, rounded to 10 px."""
    return round(ros_harness.wait_for_next_message(centroids).point.x, -1)


def process_frame(ros_harness, camera, message, results):
    """Publish `message`, wait until `results` has its result, and return its header."""
    ros_harness.wait_until(camera.publisher.get_subscription_count)
    header = camera.publish(message)
    ros_harness.wait_until(lambda: results and results[-1].header == header)
    return header


def write_params_file(path, node_name, parameters):
    path.write_text(yaml.dump({node_name: {"ros__parameters": parameters}}))
    return path


@pytest.fixture
def detector_node(ros_harness, model_file):
    return ros_harness.start_node("detector_node", model=model_file("red"))


def test_ball_then_none_then_ball(ros_harness, detector_node):
    centroids = ros_harness.collect_messages(PointStamped, "ball_detector/centroid")
    masks = ros_harness.collect_messages(Image, "ball_detector/mask")
    annotated_images = ros_harness.collect_messages(Image, "ball_detector/annotated")
    likelihoods = ros_harness.collect_messages(Image, "ball_detector/likelihood")
    segmentations = ros_harness.collect_messages(Image, "ball_detector/segmentation")
    camera = CameraFeed(ros_harness)
    ros_harness.wait_for_discovery()
    headers = []
    for frame, encoding in ((FRAME, "rgb8"), (EMPTY_FRAME, "bgr8"), (FRAME, "yuyv")):
        message = create_image_message(encode.to_raw_fields(frame, encoding))
        headers.append(process_frame(ros_harness, camera, message, masks))
    ros_harness.wait_until(lambda: len(centroids) >= 2 and segmentations)
    ros_harness.wait_until(lambda: len(annotated_images) == len(likelihoods) == 3)

    assert [mask.header for mask in masks] == headers
    assert [centroid.header for centroid in centroids] == headers[::2]
    for centroid in centroids:
        assert (centroid.point.x, centroid.point.y) == pytest.approx((BALL.x, BALL.y), abs=0.3)
    mask_areas = [np.count_nonzero(to_array(mask)) for mask in masks]
    ball_area = np.pi * BALL.radius**2
    assert mask_areas == pytest.approx([ball_area, 0, ball_area], rel=0.04)
    assert masks[0].encoding == "mono8"
    assert annotated_images[-1].encoding == "bgr8"
    assert to_array(annotated_images[-1]).shape == FRAME.shape
    likelihood = to_array(likelihoods[-1])
    assert likelihood[95, 205] > 100 > likelihood[200, 50]
    assert segmentations[0].encoding == "mono8"
    expected_segmentation = Detector(scenes.get_model("red")).segment(FRAME)
    assert np.array_equal(to_array(segmentations[0]), expected_segmentation)
    expected_warning_count = 0 if importlib.util.find_spec("vision_msgs") else 1
    assert detector_node.output.count("vision_msgs is not installed") == expected_warning_count


def test_diagnostics_warn_when_candidate_budget_is_exhausted(ros_harness, detector_node):
    CameraFeed(ros_harness).play([scenes.render_worst_cases("red")["400 small regions"]], rate=5)
    status = ros_harness.wait_for_diagnostic("candidate budget")
    assert status.level == DiagnosticStatus.WARN
    assert "raise max_regions" in status.message


def test_detections(ros_harness, detector_node):
    vision_msgs = pytest.importorskip("vision_msgs.msg", reason="vision_msgs is not installed")
    arrays = ros_harness.collect_messages(vision_msgs.Detection2DArray, "ball_detector/detections")
    camera = CameraFeed(ros_harness)
    ros_harness.wait_for_discovery()
    process_frame(ros_harness, camera, create_image_message(FRAME), arrays)
    (detection,) = arrays[-1].detections
    assert detection.id == "1"
    assert detection.results[0].hypothesis.class_id == "red"
    assert detection.bbox.center.position.x == pytest.approx(BALL.x, abs=0.5)
    assert detection.bbox.size_x == pytest.approx(2 * BALL.radius, abs=0.5)
    process_frame(ros_harness, camera, create_image_message(EMPTY_FRAME), arrays)
    assert arrays[-1].detections == []


def test_centroid_and_mask_match_labels_of_real_frames(ros_harness, cli, shared, tmp_path):
    labels_path = shared / "scenes/coursera_yellow/labels.csv"
    cli("fit", labels_path, "-o", tmp_path / "model.yaml")
    ros_harness.start_node("detector_node", model=tmp_path / "model.yaml")
    centroids = ros_harness.collect_messages(PointStamped, "ball_detector/centroid")
    masks = ros_harness.collect_messages(Image, "ball_detector/mask")
    camera = CameraFeed(ros_harness)
    frames = scenes.read_scene(labels_path.parent, "test")
    assert len(frames) == 15
    ros_harness.wait_for_discovery()
    for index, frame in enumerate(frames):
        message = create_image_message(encode.to_raw_fields(frame.bgr, "rgb8"))
        process_frame(ros_harness, camera, message, masks)
        ros_harness.wait_until(lambda: len(centroids) == len(masks))
        label = frame.labels[0]
        point = centroids[-1].point
        error_px = np.hypot(point.x - label.x, point.y - label.y)
        assert error_px < (3 if label.partial else 1.5), index
        mask = to_array(masks[-1]) > 0
        rows, columns = np.indices(mask.shape)
        label_mask = np.hypot(columns - label.x, rows - label.y) <= label.radius
        intersection_area = (mask & label_mask).sum()
        assert intersection_area > 0.85 * mask.sum(), index
        assert intersection_area > (0.4 if label.partial else 0.8) * label_mask.sum(), index


def test_subscription_matches_type_and_reliability_of_each_publisher(ros_harness, model_file):
    centroids = ros_harness.collect_messages(PointStamped, "ball_detector/centroid")
    publishers = [(Image, False), (Image, True), (CompressedImage, True), (Image, False)]
    for index, (msg_type, is_reliable) in enumerate(publishers):
        frame = FRAME if msg_type is Image else encode.to_compressed_fields(FRAME)
        camera = CameraFeed(ros_harness, msg_type=msg_type, is_reliable=is_reliable).play([frame])
        if index == 0:
            ros_harness.start_node("detector_node", model=model_file("red"))
        reliability = "reliable" if is_reliable else "best effort"
        wait_for_subscription(ros_harness, f"({msg_type.__name__}, {reliability})")
        centroids.clear()
        ros_harness.wait_until(lambda: len(centroids) > 3)
        camera.close()


def test_invalid_frames_are_skipped_with_throttled_warning(ros_harness, detector_node):
    def get_skipped_count():
        return int(wait_for_diagnostic_values(ros_harness, "being skipped")["frames skipped"])

    valid_fields = vars(encode.to_raw_fields(FRAME))
    centroids = ros_harness.collect_messages(PointStamped, "ball_detector/centroid")
    invalid_frames = [
        SimpleNamespace(**valid_fields | override)
        for override in (
            {"step": 0},
            {"step": 100},
            {"data": valid_fields["data"][:99]},
            {"width": 0, "height": 0},
        )
    ]
    camera = CameraFeed(ros_harness).play(invalid_frames)
    assert ros_harness.wait_for_diagnostic("being skipped").level == DiagnosticStatus.ERROR
    assert centroids == []
    ros_harness.wait_until(lambda: get_skipped_count() > 30)
    camera.play([SimpleNamespace(**valid_fields | {"encoding": "mono8"})])
    ros_harness.wait_for_diagnostic("no colour")
    camera.play([scenes.render_ball("red", BALL, size=(400, 300))])
    ros_harness.wait_until(lambda: centroids)
    assert centroids[0].point.x == pytest.approx(BALL.x, abs=0.3)
    stamps = re.findall(r"\[([0-9.]+)\].*skipped a frame", detector_node.output)
    warning_times_s = [float(stamp) for stamp in stamps]
    assert warning_times_s
    assert all(np.diff(warning_times_s) > 4.5)


def test_diagnostics_list_image_topics_until_frames_arrive(ros_harness, model_file):
    remappings = ("-r", "image:=cam1", "-r", "__ns:=/robot")
    node = ros_harness.start_node(
        "detector_node", *remappings, model=model_file("red"), silence_warning=1.5
    )
    CameraFeed(ros_harness, "/robot/cam0").play([FRAME])
    status = ros_harness.wait_for_diagnostic("/robot/cam1; remap `image` to one of: /robot/cam0")
    assert status.level == DiagnosticStatus.STALE
    assert "no frames on /robot/cam1" in node.output
    CameraFeed(ros_harness, "/robot/cam1").play([FRAME])
    ros_harness.wait_for_diagnostic("1 ball in view")
    values = wait_for_diagnostic_values(ros_harness, "1 ball in view")
    assert values["model"].endswith("red.yaml")
    for key in ("input rate (Hz)", "output rate (Hz)", "processing time (ms)", "result age (ms)"):
        assert float(values[key]) > 0, key


@pytest.mark.parametrize(("queue_depth", "drops_frames"), [(2, True), (200, False)])
def test_overload_drops_oldest_frames_only_with_shallow_queue(
    ros_harness, model_file, queue_depth, drops_frames
):
    node = ros_harness.start_node("detector_node", model=model_file("red"), queue_depth=queue_depth)
    centroids = ros_harness.collect_messages(PointStamped, "ball_detector/centroid")
    camera = CameraFeed(ros_harness, msg_type=CompressedImage)
    frame = np.full((2160, 3840, 3), 90, np.uint8)  # small as a PNG, and slow to decode
    draw_ball(frame, Circle(900, 900, 90), COLORS["red"])
    message = create_image_message(encode.to_compressed_fields(frame, "png"))
    ros_harness.wait_for_discovery()
    process_frame(ros_harness, camera, message, centroids)
    centroids.clear()
    node.send_signal(signal.SIGSTOP)
    headers = [camera.publish(message) for _ in range(10)]
    node.send_signal(signal.SIGCONT)
    ros_harness.wait_until(lambda: centroids and centroids[-1].header == headers[-1])
    if drops_frames:
        assert len(centroids) < len(headers)
    else:
        assert len(centroids) == len(headers)


def test_suspended_mask_subscriber_does_not_block_centroids(ros_harness, detector_node):
    script = """
import rclpy
from sensor_msgs.msg import Image
rclpy.init()
node = rclpy.create_node("mask_subscriber")
node.create_subscription(Image, "ball_detector/mask", lambda _: print("mask", flush=True), 1)
rclpy.spin(node)
"""
    subscriber = ros_harness.start_process(sys.executable, "-c", script)
    centroids = ros_harness.collect_messages(PointStamped, "ball_detector/centroid")
    camera = CameraFeed(ros_harness).play([FRAME])
    ros_harness.wait_until(lambda: centroids and "mask\n" in subscriber.output)
    camera.pause()
    subscriber.send_signal(signal.SIGSTOP)
    message = create_image_message(FRAME)
    for _ in range(60):  # many times the history depth of the mask publisher
        process_frame(ros_harness, camera, message, centroids)
    assert detector_node.poll() is None
    subscriber.kill()


def test_set_parameters_applies_valid_values_and_rejects_invalid_ones(
    ros_harness, detector_node, model_file, tmp_path
):
    CameraFeed(ros_harness).play([render_red_and_blue_balls()])
    centroids = ros_harness.collect_messages(PointStamped, "ball_detector/centroid")
    blue_centroids = ros_harness.collect_messages(PointStamped, "ball_detector/centroid/blue")
    assert wait_for_next_x(ros_harness, centroids) == 200
    blue_path = str(model_file("blue"))
    assert ros_harness.set_parameters(model=blue_path).successful
    assert wait_for_next_x(ros_harness, centroids) == 60

    (tmp_path / "invalid.yaml").write_text("space: rgb\nball: []")
    for parameters, expected_reason in (
        ({"model": str(tmp_path / "invalid.yaml")}, "invalid.yaml"),
        ({"min_score": 7}, "from 0.01 to 1"),
        ({"reliability": "x"}, "best_effort"),
        ({"ball_diameter": 1e-300}, "from 0.001 to 3"),
    ):
        result = ros_harness.set_parameters(**parameters)
        assert not result.successful
        assert expected_reason in result.reason
    assert wait_for_next_x(ros_harness, centroids) == 60

    model_paths = [str(model_file("red")), str(model_file("blue"))]
    assert ros_harness.set_parameters(model=model_paths).successful
    assert wait_for_next_x(ros_harness, blue_centroids) == 60
    assert ros_harness.set_parameters(min_radius=16).successful  # an int for a float parameter
    assert wait_for_next_x(ros_harness, centroids) == 200
    assert ros_harness.set_parameters(reliability="best_effort").successful
    wait_for_subscription(ros_harness, "best effort")
    assert ros_harness.set_parameters(min_score=1).successful
    ros_harness.wait_for_diagnostic("no ball in view")


def test_model_added_at_runtime_gets_unique_centroid_topic(ros_harness, tmp_path):
    red_path = tmp_path / "red.yaml"
    blue_path = tmp_path / "blue.yaml"
    save_model(replace(scenes.get_model("red"), name="a b"), red_path)
    save_model(replace(scenes.get_model("blue"), name="a_b"), blue_path)
    ros_harness.start_node("detector_node", model=red_path)
    CameraFeed(ros_harness).play([render_red_and_blue_balls()])
    topic = "/ball_detector/centroid/a_b"
    centroids = ros_harness.collect_messages(PointStamped, topic)
    assert wait_for_next_x(ros_harness, centroids) == 200
    assert ros_harness.set_parameters(model=[str(red_path), str(blue_path)]).successful
    for _ in range(3):
        assert wait_for_next_x(ros_harness, centroids) == 60
    ros_harness.wait_until(lambda: ros_harness.node.count_publishers(topic) == 1)


def test_pose_velocity_and_markers_require_diameter_and_camera_info(ros_harness, detector_node):
    poses = ros_harness.collect_messages(PoseWithCovarianceStamped, "ball_detector/pose")
    twists = ros_harness.collect_messages(TwistStamped, "ball_detector/velocity")
    marker_arrays = ros_harness.collect_messages(MarkerArray, "ball_detector/markers")
    camera_model = scenes.create_pinhole_camera()
    expected_position = (0.2, -0.1, 0.8)
    frame = scenes.render_sphere(camera_model, np.array(expected_position), 0.067, "red", 0)
    CameraFeed(ros_harness).play([frame])
    assert "ball_diameter" in wait_for_diagnostic_values(ros_harness, "1 ball")["pose"]
    assert ros_harness.set_parameters(ball_diameter=0.067).successful
    ros_harness.wait_for_diagnostic("no CameraInfo on /camera_info")
    camera_info = CameraInfo(width=640, height=480)
    info_publisher = ros_harness.node.create_publisher(CameraInfo, "camera_info", 1)
    ros_harness.node.create_timer(0.1, lambda: info_publisher.publish(camera_info))
    ros_harness.wait_for_diagnostic("K is zero")
    camera_info.k = camera_model.matrix.ravel()
    camera_info.width = 720
    ros_harness.wait_for_diagnostic("calibrated for 720x480")
    assert poses == twists == []

    camera_info.width = 640
    ros_harness.wait_until(
        lambda: poses and twists and marker_arrays and len(marker_arrays[-1].markers) == 3
    )
    position = poses[-1].pose.pose.position
    assert (position.x, position.y, position.z) == pytest.approx(expected_position, abs=0.005)
    assert poses[-1].header.frame_id == "camera"
    assert 0 < poses[-1].pose.covariance[14] < 1e-3
    assert abs(twists[-1].twist.linear.z) < 0.01
    sphere = marker_arrays[-1].markers[1]
    assert sphere.type == Marker.SPHERE
    assert sphere.scale.x == 0.067
    assert sphere.pose.position == position


def test_lens_and_encoding_apply_at_runtime(ros_harness, model_file):
    def wait_for_next_z():
        return ros_harness.wait_for_next_message(poses).pose.pose.position.z

    ros_harness.start_node(
        "detector_node", "-r", "image:=rect/image", model=model_file("red"), ball_diameter=0.1
    )
    camera_info = conversions.to_camera_info(Header(), scenes.create_pinhole_camera(500, 320, 240))
    camera_info.d = [0.01, 0.0, 0.0, 0.0, 0.0]
    camera_info.p[[0, 5]] = 250  # the focal lengths of the rectified image
    info_publisher = ros_harness.node.create_publisher(CameraInfo, "rect/camera_info", 1)
    ros_harness.node.create_timer(0.1, lambda: info_publisher.publish(camera_info))
    poses = ros_harness.collect_messages(PoseWithCovarianceStamped, "ball_detector/pose")
    camera = CameraFeed(ros_harness, "rect/image").play([FRAME])
    assert wait_for_next_z() == pytest.approx(0.63, abs=0.02)
    assert ros_harness.set_parameters(lens="raw").successful
    assert wait_for_next_z() == pytest.approx(1.25, abs=0.02)
    camera.play([FRAME[..., ::-1]])
    ros_harness.wait_for_diagnostic("no ball in view")
    assert ros_harness.set_parameters(encoding="rgb8").successful
    ros_harness.wait_for_diagnostic("1 ball in view")


def test_diagnostics_warn_of_grayscale_images(ros_harness, detector_node):
    CameraFeed(ros_harness).play([encode.to_raw_fields(FRAME[..., [1, 1, 1]], "bayer_rggb8")])
    assert ros_harness.wait_for_diagnostic("image is grey").level == DiagnosticStatus.WARN


def test_launch_arguments_override_params_file_keyed_by_node_name(
    ros_harness, model_file, tmp_path
):
    user_parameters = {"model": str(model_file("blue")), "ball_diameter": 0.2, "max_regions": 9}
    user_path = write_params_file(tmp_path / "user.yaml", "/ball_detector", user_parameters)
    arguments = {
        "model": str(model_file("red")),
        "ball_diameter": "0.067",
        "params_file": str(user_path),
        "image": "image",
    }
    *params_paths, overrides = launch_arguments.get_detector_parameters(arguments)
    params_paths.append(write_params_file(tmp_path / "overrides.yaml", "/**", overrides))
    ros_args = [arg for path in params_paths for arg in ("--params-file", path)]
    node = ros_harness.start_node("detector_node", *ros_args)
    diameter, max_regions = ros_harness.get_parameters(
        "ball_detector", "ball_diameter", "max_regions"
    )
    assert diameter.double_value == 0.067
    assert max_regions.integer_value == 9
    assert "using the model 'red'" in node.output
    assert "there is no parameter" not in node.output


def test_qos_overrides_apply_and_unmatched_ones_are_logged(ros_harness, model_file, tmp_path):
    overrides = {
        "qos_overrides./image.subscription.reliability": "best_effort",
        "qos_overrides./ball_detector/centroid.publisher.durability": "transient_local",
        "qos_overrides./centroid.publisher.depth": 1,
    }
    path = write_params_file(tmp_path / "qos.yaml", "/**", overrides)
    node = ros_harness.start_node("detector_node", "--params-file", path, model=model_file("red"))
    CameraFeed(ros_harness).play([FRAME])
    assert "best effort" in wait_for_diagnostic_values(ros_harness, "1 ball")["topic"]
    (publisher_info,) = ros_harness.wait_until(
        lambda: ros_harness.node.get_publishers_info_by_topic("/ball_detector/centroid")
    )
    assert publisher_info.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
    assert node.output.count("matches no topic") == 1
    assert "qos_overrides./centroid.publisher.depth matches no topic" in node.output


def test_node_starts_when_ros_home_is_not_writable(ros_harness, tmp_path):
    (tmp_path / "file").touch()  # even root cannot create a directory under a regular file
    node = ros_harness.start_node("detector_node", environment={"ROS_HOME": f"{tmp_path}/file/ros"})
    ros_harness.wait_until(lambda: "ready" in node.output or node.poll())
    assert node.poll() is None, node.output
    assert "set ROS_HOME or ROS_LOG_DIR" in node.output


def test_steady_state_causes_few_page_faults_per_frame(ros_harness, detector_node):
    centroids = ros_harness.collect_messages(PointStamped, "ball_detector/centroid")
    CameraFeed(ros_harness).play([scenes.render_ball("red", BALL, size=(1280, 720))])
    ros_harness.wait_until(lambda: len(centroids) > 20)
    initial_count = detector_node.count_page_faults()
    ros_harness.wait_until(lambda: len(centroids) > 60)
    page_faults_per_frame = (detector_node.count_page_faults() - initial_count) / 40
    assert page_faults_per_frame < 100  # a frame occupies 675 pages


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM], ids=["int", "term"])
@pytest.mark.parametrize("is_busy", [False, True], ids=["idle", "busy"])
def test_nodes_exit_cleanly_on_signal(ros_harness, signal_number, is_busy):
    detector = ros_harness.start_node("detector_node")
    ros_harness.wait_for_output(detector, "ready")
    assert "default yellow model" in detector.output
    nodes = [detector]
    if is_busy:
        nodes.append(ros_harness.start_node("player_node"))
        centroids = ros_harness.collect_messages(PointStamped, "ball_detector/centroid")
        ros_harness.wait_until(lambda: centroids)
    for node in nodes:
        node.send_signal(signal_number)
        assert node.wait(timeout=20) == 0
        assert "Traceback" not in node.output


@pytest.mark.parametrize(
    ("parameters", "expected_error"),
    [
        ({"model": "missing.yaml"}, "missing.yaml does not exist"),
        ({"ball_diameter": 67}, "ball_diameter is 67"),
        ({"ball_diameter": "1.0e-300"}, "diameter is 1e-300"),
        ({"qos_overrides./image.subscription.depth": "deep"}, "check the parameters qos_overrides"),
    ],
    ids=["missing_model", "diameter_too_large", "diameter_too_small", "invalid_qos_override"],
)
def test_invalid_startup_parameter_exits_without_traceback(ros_harness, parameters, expected_error):
    node = ros_harness.start_node("detector_node", **parameters)
    assert ros_harness.wait_for_exit(node) == 1
    assert expected_error in node.output
    assert "Traceback" not in node.output


def test_demo_command_runs_nodes_and_writes_image(ros_harness, tmp_path):
    image_path = tmp_path / "a b.png"
    demo = ros_harness.start_process(
        sys.executable, "-m", "ball_detector", "demo", "--picture", str(image_path)
    )
    assert ros_harness.wait_for_exit(demo) == 0, demo.output
    assert "as ROS 2 nodes" in demo.output
    assert "centroids for 90 frames" in demo.output
    assert read_image(image_path).width == 640
