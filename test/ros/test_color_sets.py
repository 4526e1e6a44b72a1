"""Several colors and several cameras, with real detector and calibration processes."""

import re
import shlex
import signal

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from geometry_msgs.msg import PointStamped
from std_msgs.msg import String
from std_srvs.srv import Trigger

from ball_detector import save_model
from ball_detector.geometry import Circle
from ball_detector.io.topics import get_stamp_ns
from ball_detector.models.status import DetectorStatus
from ball_detector.ros.model_reloader import STATUS_QOS, STATUS_TOPIC
from ball_detector.simulation.render import COLORS, add_noise, draw_ball
from support import scenes
from support.models import list_backup_paths
from support.ros_harness import CameraFeed

BALL_X_PX = {"red": 40, "blue": 120, "yellow": 200}
FAST_PARAMETERS = {"duration": 0.1, "components": 1, "report": "false"}


def render_three_balls():
    frame = scenes.render_empty_room(240, 180)
    for color, x in BALL_X_PX.items():
        draw_ball(frame, Circle(x, 60, 16), COLORS[color])
    return add_noise(frame)


FRAME = render_three_balls()


def get_calibration_parameters(color):
    """Return the parameters for a fast calibration on the ball of `color`."""
    return {"circle": f"{BALL_X_PX[color]},60,16", **FAST_PARAMETERS}


def run_undo_command(ros_harness, calibration_output):
    args = shlex.split(re.search("To undo this, run: (.*)", calibration_output)[1])
    assert args[:5] == ["ros2", "run", "ball_detector", "calibration_node", "--ros-args"]
    ros_harness.run_calibration_node(*args[5:])


def get_model_names(ros_harness, detector_name="/ball_detector"):
    """Return the sorted names of the models that a detector has loaded."""
    messages = []
    topic = f"{detector_name}/{STATUS_TOPIC}"
    subscription = ros_harness.node.create_subscription(String, topic, messages.append, STATUS_QOS)
    ros_harness.wait_until(lambda: messages)
    ros_harness.node.destroy_subscription(subscription)
    return sorted(DetectorStatus.from_json(messages[-1].data).colors)


def get_detected_colors(ros_harness, detector_name="/ball_detector"):
    """Map each model name to the color of the ball that it detects in a frame after this call."""
    centroids_by_name = {
        name: ros_harness.collect_messages(PointStamped, f"{detector_name}/centroid/{name}")
        for name in get_model_names(ros_harness, detector_name)
    }
    now_ns = ros_harness.node.get_clock().now().nanoseconds
    ros_harness.wait_until(
        lambda: all(
            centroids and get_stamp_ns(centroids[-1].header) > now_ns
            for centroids in centroids_by_name.values()
        )
    )
    color_by_x = {x: color for color, x in BALL_X_PX.items()}
    return {
        name: color_by_x[round(centroids[-1].point.x, -1)]
        for name, centroids in centroids_by_name.items()
    }


def test_each_namespace_has_independent_models(ros_harness):
    namespaces = ("/front", "/rear")

    def start_detectors():
        nodes = [ros_harness.start_node("detector_node", "-r", f"__ns:={ns}") for ns in namespaces]
        for node in nodes:
            ros_harness.wait_for_output(node, "ready")
        return nodes

    def calibrate_color(namespace, name, color):
        return ros_harness.run_calibration_node(
            "-r", f"__ns:={namespace}", name=name, **get_calibration_parameters(color)
        )

    def get_all_detections():
        return [get_detected_colors(ros_harness, f"{ns}/ball_detector") for ns in namespaces]

    for namespace in namespaces:
        CameraFeed(ros_harness, f"{namespace}/image").play([FRAME], rate=10)
    detectors = start_detectors()
    calibrate_color("/front", "red", "red")
    calibrate_color("/front", "blue", "blue")
    calibrate_color("/rear", "blue", "yellow")
    assert get_all_detections() == [{"red": "red", "blue": "blue"}, {"blue": "yellow"}]
    output = calibrate_color("/front", "red", "yellow")
    assert "from red to yellow" in output
    assert get_all_detections() == [{"red": "yellow", "blue": "blue"}, {"blue": "yellow"}]
    run_undo_command(ros_harness, output)
    assert get_all_detections() == [{"red": "red", "blue": "blue"}, {"blue": "yellow"}]
    output = ros_harness.run_calibration_node(mode="forget", name="blue", detector="/front/")
    assert "has unloaded it" in output
    assert get_all_detections() == [{"red": "red"}, {"blue": "yellow"}]
    for detector in detectors:
        detector.stop()
    start_detectors()
    assert get_all_detections() == [{"red": "red"}, {"blue": "yellow"}]


def test_calibration_updates_detector_on_its_topic_despite_late_response(ros_harness, ros_home):
    detectors = {}
    for name in ("a", "b"):
        detectors[name] = ros_harness.start_node(
            "detector_node", "-r", f"__node:={name}", "-r", f"image:={name}_cam"
        )
        CameraFeed(ros_harness, f"{name}_cam").play([FRAME], rate=10)
    for detector in detectors.values():
        ros_harness.wait_for_output(detector, "ready")
    output = ros_harness.run_calibration_node(expected_exit_code=1, **FAST_PARAMETERS)
    assert "-p detector:=/b   (it reads /b_cam)" in output
    assert not ros_home.exists()

    node = ros_harness.start_node(
        "calibration_node", "-r", "image:=b_cam", stay="true", **get_calibration_parameters("red")
    )
    assert ros_harness.call_trigger("ball_calibration/capture").success
    detectors["b"].send_signal(signal.SIGSTOP)
    save_future = ros_harness.send_request(Trigger, "ball_calibration/save", Trigger.Request())
    ros_harness.wait_until((ros_home / "cameras/b/ball.yaml").exists)
    detectors["b"].send_signal(signal.SIGCONT)
    ros_harness.wait_until(save_future.done)
    assert "/b is using it now" in save_future.result().message, node.output
    assert get_detected_colors(ros_harness, "/a") == {"ball": "yellow"}
    assert get_detected_colors(ros_harness, "/b") == {"ball": "red"}


def test_concurrent_calibrations_lose_no_update(ros_harness, ros_home, model_file):
    """The detector has a `model` parameter, so both calibrations also update that concurrently."""
    ros_harness.start_node("detector_node", model=model_file("yellow"))
    CameraFeed(ros_harness).play([FRAME], rate=10)
    color_by_node = {"first": "red", "second": "blue"}
    for node_name, color in color_by_node.items():
        parameters = get_calibration_parameters(color)
        ros_harness.start_node(
            "calibration_node", "-r", f"__node:={node_name}", stay="true", **parameters
        )
    # A calibration that has not discovered the detector would change only the files.
    status_topic = f"/ball_detector/{STATUS_TOPIC}"
    ros_harness.wait_until(lambda: ros_harness.node.count_subscribers(status_topic) == 2)
    expected_names = {"yellow"}
    for iteration in range(10):
        for node_name, color in color_by_node.items():
            # Each node adds three models, and then both replace the same one.
            model_name = f"{color}{iteration}" if iteration < 3 else "both"
            expected_names.add(model_name)
            assert ros_harness.set_parameters(node_name, name=model_name).successful
        for service in ("capture", "save"):
            futures = [
                ros_harness.send_request(Trigger, f"{node_name}/{service}", Trigger.Request())
                for node_name in color_by_node
            ]
            for future in futures:
                ros_harness.wait_until(future.done)
                assert future.result().success, future.result().message
        assert get_model_names(ros_harness) == sorted(expected_names)
    model_paths = list(ros_home.glob("*.yaml"))
    backup_count = sum(len(list_backup_paths(path)) for path in model_paths)
    assert len(model_paths) + backup_count == 20


def test_detector_reloads_changed_files_and_ignores_invalid_ones(ros_harness, ros_home):
    ros_harness.start_node("detector_node")
    CameraFeed(ros_harness).play([FRAME], rate=10)
    assert get_detected_colors(ros_harness) == {"ball": "yellow"}
    save_model(scenes.get_model("red"), ros_home / "red.yaml")
    ros_harness.wait_until(lambda: get_model_names(ros_harness) == ["red"])
    (ros_home / "red.yaml").write_text("ball: [")
    ros_harness.wait_for_diagnostic("kept the old models")
    assert get_detected_colors(ros_harness) == {"red": "red"}


def test_output_file_overrides_one_model_while_others_still_reload(ros_harness, ros_home, tmp_path):
    save_model(scenes.get_model("blue"), ros_home / "blue.yaml")
    ros_harness.start_node("detector_node")
    CameraFeed(ros_harness).play([FRAME], rate=10)
    assert get_detected_colors(ros_harness) == {"blue": "blue"}
    output_path = tmp_path / "trial.yaml"
    parameters = get_calibration_parameters("yellow")
    output = ros_harness.run_calibration_node(
        output=output_path, detector="ball_detector", name="blue", **parameters
    )
    assert f"model:={output_path}" in output
    save_model(scenes.get_model("red"), ros_home / "red.yaml")
    ros_harness.wait_until(lambda: get_model_names(ros_harness) == ["blue", "red"])
    assert get_detected_colors(ros_harness) == {"blue": "yellow", "red": "red"}
    assert ros_harness.set_parameters(model="").successful
    assert get_detected_colors(ros_harness) == {"blue": "blue", "red": "red"}


def test_undo_of_new_model_restores_installed_model(ros_harness, tmp_path):
    installed_path = tmp_path / "install/red.yaml"
    save_model(scenes.get_model("red"), installed_path)
    ros_harness.start_node("detector_node", model=installed_path)
    CameraFeed(ros_harness).play([FRAME], rate=10)
    assert get_detected_colors(ros_harness) == {"red": "red"}
    output = ros_harness.run_calibration_node(
        detector="ball_detector", name="red", **get_calibration_parameters("blue")
    )
    assert get_detected_colors(ros_harness) == {"red": "blue"}
    run_undo_command(ros_harness, output)
    assert get_detected_colors(ros_harness) == {"red": "red"}
