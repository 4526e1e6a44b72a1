import re
import resource
import signal
import sys
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from geometry_msgs.msg import Point, PointStamped
from sensor_msgs.msg import CompressedImage, Image

from ball_detector import Detector, load_model, save_model
from ball_detector.color.illumination import relight
from ball_detector.geometry import Circle
from ball_detector.simulation.render import COLORS, BouncingScene, add_noise, draw_ball
from support import encode, scenes
from support.models import list_backup_paths
from support.ros_harness import CameraFeed

IMAGE_SIZE_PX = (320, 240)
FAST_PARAMETERS = {"duration": 0.4, "components": 1, "report": "false"}
EMPTY_FRAME = add_noise(scenes.render_empty_room(*IMAGE_SIZE_PX))
MONO_FIELDS = SimpleNamespace(**vars(encode.to_raw_fields(EMPTY_FRAME)) | {"encoding": "mono8"})
CLICK_TOPIC = "ball_calibration/preview_mouse_left"


def render_clip(color):
    scene = BouncingScene(color, *IMAGE_SIZE_PX)
    return [scene.render_frame(index) for index in range(174, 186)]


def render_red_and_pink_balls():
    frame = render_clip("red")[0]
    draw_ball(frame, Circle(40, 120, 16), COLORS["pink"])
    return frame


def render_tiny_ball():
    return scenes.render_ball("red", Circle(160, 120, 0.9), size=IMAGE_SIZE_PX)


def render_ball_on_same_color():
    frame = np.full((240, 320, 3), (30, 26, 180), np.uint8)
    draw_ball(frame, Circle(160, 120, 30), COLORS["red"])
    return add_noise(frame)


def detect_balls(model_path, frame):
    return Detector(load_model(model_path)).detect(frame).balls


def run_fast_calibration(ros_harness, **parameters):
    return ros_harness.run_calibration_node(**FAST_PARAMETERS | parameters)


@pytest.fixture
def model_path(ros_home):
    """The default model file, which contains a blue model."""
    save_model(scenes.get_model("blue"), ros_home / "ball.yaml")
    return ros_home / "ball.yaml"


def test_calibration_without_arguments_updates_running_detector(ros_harness, ros_home):
    detector = ros_harness.start_node("detector_node", "-r", "image:=/front/image_raw")
    centroids = ros_harness.collect_messages(PointStamped, "ball_detector/centroid")
    CameraFeed(ros_harness, "/front/image_raw").play(render_clip("red"))
    CameraFeed(ros_harness, "/rear/image_raw").play(render_clip("blue"))
    ros_harness.wait_for_output(detector, "ready")
    output = ros_harness.run_calibration_node()
    for expected_text in (
        "Ball at (",
        "light and shade",
        "μ =",
        "Σ =",
        "not used in the fit",
        "found: 100%",
        "using it now",
    ):
        assert expected_text in output
    assert centroids[-1].point.x == pytest.approx(160, abs=25)
    assert (ros_home / "ball.report.png").exists()
    new_detector = ros_harness.start_node("detector_node", "-r", "__node:=second")
    ros_harness.wait_for_output(new_detector, f"from {ros_home / 'ball.yaml'}")


def test_calibration_without_detector_selects_only_color_topic(ros_harness, model_path):
    CameraFeed(ros_harness, "/cam/color", is_reliable=False).play(render_clip("red"))
    CameraFeed(ros_harness, "/cam/infra").play([MONO_FIELDS])
    depth_camera = CameraFeed(ros_harness, "/cam/color/compressedDepth", CompressedImage)
    subscriber_counts = set()
    ros_harness.node.create_timer(
        0.02, lambda: subscriber_counts.add(depth_camera.publisher.get_subscription_count())
    )
    original_bytes = model_path.read_bytes()
    assert "No detector is running" in run_fast_calibration(ros_harness, name="red")
    balls = detect_balls(model_path.with_name("red.yaml"), render_clip("red")[0])
    assert len(balls) == 1
    assert model_path.read_bytes() == original_bytes
    assert subscriber_counts == {0}
    assert not list(model_path.parent.glob("*.png"))


def test_add_background_and_restore_modify_configured_model_file(ros_harness, model_file, ros_home):
    orange_path = model_file("orange")
    blue_path = model_file("blue")
    original_bytes = orange_path.read_bytes()
    bright_frames = render_clip("orange")
    dim_frames = [
        relight(frame[..., ::-1], -3, -0.4).astype(np.uint8)[..., ::-1] for frame in bright_frames
    ]
    detector = ros_harness.start_node(
        "detector_node", "-r", "__node:=eyes", model=f"[{blue_path},{orange_path}]"
    )
    camera = CameraFeed(ros_harness).play(dim_frames)
    centroids = ros_harness.collect_messages(PointStamped, "eyes/centroid/orange")
    ros_harness.wait_for_output(detector, "ready")
    assert "using it now" in run_fast_calibration(ros_harness, name="orange", mode="add")
    ros_harness.wait_until(lambda: centroids)
    assert len(detect_balls(orange_path, bright_frames[0])) == 1
    assert len(detect_balls(orange_path, dim_frames[0])) == 1
    assert detector.output.count("using the model 'blue'") == 2

    camera.play([EMPTY_FRAME])
    component_count = len(load_model(orange_path).background.components)
    run_fast_calibration(ros_harness, name="orange", mode="background", components=0)
    assert len(load_model(orange_path).background.components) > component_count
    for _ in range(2):
        output = run_fast_calibration(ros_harness, name="orange", mode="restore", detector="eyes")
        assert "using it now" in output
    assert orange_path.read_bytes() == original_bytes
    assert not ros_home.exists()


@pytest.mark.parametrize(
    ("frame", "parameters", "expected_error"),
    [
        pytest.param(None, {}, "no frames on /image", id="no_frames"),
        pytest.param(EMPTY_FRAME, {}, "no ball was found", id="no_ball"),
        pytest.param(EMPTY_FRAME[..., [1, 1, 1]], {}, "no colour", id="grayscale"),
        pytest.param(MONO_FIELDS, {}, "no colour", id="mono8"),
        pytest.param(
            render_tiny_ball(),
            {"circle": "[160,120,2]", "duration": 0.1},
            "too few pixels",
            id="tiny_ball",
        ),
        pytest.param(
            render_ball_on_same_color(),
            {"circle": "160,120,30"},
            "not separable",
            id="same_color_background",
        ),
        pytest.param(EMPTY_FRAME, {"circle": "900,120,30"}, "320x240", id="circle_outside_image"),
    ],
)
def test_failed_calibration_changes_no_file(
    ros_harness, model_path, frame, parameters, expected_error
):
    original_bytes = model_path.read_bytes()
    if frame is not None:
        CameraFeed(ros_harness).play([frame], rate=3)
    output = run_fast_calibration(ros_harness, expected_exit_code=1, timeout=3, **parameters)
    assert expected_error in output
    assert list(model_path.parent.iterdir()) == [model_path]
    assert model_path.read_bytes() == original_bytes


def test_sigint_during_import_exits_with_130(ros_harness, model_path):
    script = """
import os, signal, sys
from ball_detector.ros.main import run_calibration_node
def on_audit_event(event, args):
    if event == "import" and args[0] == "cv2":
        os.kill(os.getpid(), signal.SIGINT)
sys.addaudithook(on_audit_event)
sys.exit(run_calibration_node())
"""
    node = ros_harness.start_process(sys.executable, "-c", script)
    assert ros_harness.wait_for_exit(node) == 130


def test_failed_calibration_lists_candidates_usable_as_circle(ros_harness, ros_home):
    frame = scenes.render_ball("red", Circle(60, 50, 3), size=IMAGE_SIZE_PX)
    CameraFeed(ros_harness).play([frame])
    output = run_fast_calibration(ros_harness, expected_exit_code=1, timeout=0.5)
    assert ros_home.with_name("ball_detector.ball.candidates.png").exists()
    assert not ros_home.exists()
    first_candidate = re.search(r"1: -p circle:=(\S+)", output)[1]
    run_fast_calibration(ros_harness, circle=first_candidate)
    balls = detect_balls(ros_home / "ball.yaml", render_clip("red")[0])
    assert len(balls) == 1


@pytest.mark.parametrize(
    ("args", "expected_exit_code", "expected_text"),
    [
        (["--help"], 0, "wait_for_click"),
        (["-p", "name:=red"], 1, "after --ros-args"),
        (["--ros-args", "-p", "Name:=red"], 1, "no parameter 'Name'"),
    ],
    ids=["help", "missing_ros_args", "unknown_parameter"],
)
def test_help_or_invalid_arguments_write_no_file(
    ros_harness, model_path, args, expected_exit_code, expected_text
):
    CameraFeed(ros_harness).play(render_clip("red"))
    node = ros_harness.start_process(
        sys.executable, "-m", "ball_detector.ros", "calibration_node", *args
    )
    assert ros_harness.wait_for_exit(node) == expected_exit_code
    assert expected_text in node.output
    assert list(model_path.parent.iterdir()) == [model_path]


def test_capture_service_fails_in_a_mode_that_needs_no_frames(ros_harness):
    node = ros_harness.start_node("calibration_node", stay="true", mode="restore")
    response = ros_harness.call_trigger("ball_calibration/capture")
    assert not response.success
    assert "restore" in response.message
    assert node.poll() is None


def test_services_calibrate_ball_clicked_in_preview(ros_harness, model_path):
    frame = render_red_and_pink_balls()
    CameraFeed(ros_harness).play([frame])
    node = ros_harness.start_node("calibration_node", stay="true", **FAST_PARAMETERS)
    previews = ros_harness.collect_messages(Image, "ball_calibration/preview")
    click_publisher = ros_harness.node.create_publisher(Point, CLICK_TOPIC, 1)
    assert ros_harness.call_trigger("ball_calibration/capture").success
    assert ros_harness.call_trigger("ball_calibration/reset").success
    assert "nothing has been captured" in ros_harness.call_trigger("ball_calibration/save").message

    ros_harness.wait_until(click_publisher.get_subscription_count)
    click_publisher.publish(Point(x=44.0, y=123.0))
    ros_harness.wait_for_output(node, "Selected the ball")
    previews.clear()
    assert ros_harness.call_trigger("ball_calibration/capture").success
    images = [np.frombuffer(preview.data, np.uint8).reshape(240, 320, 3) for preview in previews]
    assert [255, 255, 0] in [image[125, 44].tolist() for image in images]
    assert ros_harness.call_trigger("ball_calibration/save").success
    (ball,) = detect_balls(model_path, frame)
    assert ball.x == pytest.approx(40, abs=0.5)
    node.send_signal(signal.SIGTERM)
    assert node.wait(timeout=20) == 0


def test_wait_for_click_fits_clicked_ball_with_configured_options(ros_harness, tmp_path):
    frame = render_red_and_pink_balls()
    output_path = tmp_path / "custom.yaml"
    CameraFeed(ros_harness).play([frame[..., ::-1]])
    node = ros_harness.start_node(
        "calibration_node",
        wait_for_click="true",
        output=output_path,
        duration=0.3,
        encoding="rgb8",
        space="rgb",
        components=2,
        covariance="diagonal",
        reliability="reliable",
        report="false",
    )
    click_publisher = ros_harness.node.create_publisher(Point, CLICK_TOPIC, 1)
    ros_harness.wait_for_output(node, "Click the ball")
    ros_harness.wait_until(click_publisher.get_subscription_count)
    click_publisher.publish(Point(x=44.0, y=123.0))
    assert ros_harness.wait_for_exit(node) == 0, node.output
    model = load_model(output_path)
    assert model.name == "custom"
    assert model.space.name == "rgb"
    assert len(model.ball.components) == 2
    assert model.ball.components[0].covariance[0, 1] == 0
    assert detect_balls(output_path, frame)[0].x == pytest.approx(40, abs=0.5)


def test_sigint_during_capture_leaves_model_unchanged(ros_harness, model_path):
    original_bytes = model_path.read_bytes()
    node = ros_harness.start_node("calibration_node", duration=60)
    CameraFeed(ros_harness).play(render_clip("red"))
    ros_harness.wait_for_output(node, "Ball at")
    node.send_signal(signal.SIGINT)
    assert node.wait(timeout=20) == 130
    assert "Traceback" not in node.output
    assert model_path.read_bytes() == original_bytes


def test_sigint_after_save_reports_saved_path(ros_harness, ros_home):
    CameraFeed(ros_harness).play(render_clip("red"))
    node = ros_harness.start_node("calibration_node", duration=0.5)
    ros_harness.wait_until((ros_home / "ball.yaml").exists)
    node.send_signal(signal.SIGINT)
    assert node.wait(timeout=20) == 0
    assert str(ros_home / "ball.yaml") in node.output


def test_partial_write_leaves_model_unchanged(ros_harness, model_path):
    original_bytes = model_path.read_bytes()
    CameraFeed(ros_harness).play(render_clip("red"))
    node = ros_harness.start_node(
        "calibration_node", "--disable-external-lib-logs", **FAST_PARAMETERS
    )
    ros_harness.wait_for_output(node, "Reading")
    max_file_bytes = 3000  # about half of a model file
    resource.prlimit(node.pid, resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    assert ros_harness.wait_for_exit(node) == 1
    assert "cannot write" in node.output
    assert list(model_path.parent.iterdir()) == [model_path]
    assert model_path.read_bytes() == original_bytes


@pytest.mark.parametrize("rename_count", [0, 1], ids=["before_backup", "before_model"])
def test_sigkill_during_save_leaves_model_unchanged(ros_harness, model_path, rename_count):
    """The process kills itself after `rename_count` renames of a temporary file."""
    script = f"""
import os, signal, sys
from ball_detector.ros.main import run_calibration_node
renames = []
def on_audit_event(event, args):
    if event == "os.rename" and ".tmp" in str(args[0]):
        if len(renames) == {rename_count}:
            os.kill(os.getpid(), signal.SIGKILL)
        renames.append(args)
sys.addaudithook(on_audit_event)
run_calibration_node()
"""
    original_bytes = model_path.read_bytes()
    CameraFeed(ros_harness).play(render_clip("red"))
    node = ros_harness.start_process(
        sys.executable, "-c", script, "--ros-args", "-p", "duration:=0.5"
    )
    assert ros_harness.wait_for_exit(node) == -signal.SIGKILL
    assert model_path.read_bytes() == original_bytes
    backups = [path.read_bytes() for path in list_backup_paths(model_path)]
    assert backups == [original_bytes] * rename_count
