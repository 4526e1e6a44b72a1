"""The web node on an ephemeral port, with real detector nodes."""

import contextlib
import json
import signal
import socket
from urllib.parse import urlsplit

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Header

from ball_detector import Detector, load_model, save_model
from ball_detector.geometry import Circle
from ball_detector.ros import conversions
from ball_detector.simulation.render import COLORS, add_noise, draw_ball
from support import scenes
from support.ros_harness import CameraFeed
from support.web_client import WebClient, send_request, start_web_node

RED_BALL = Circle(80, 190, 16)
PALE_BALL = Circle(240, 180, 16)
PAUSE_REQUEST = {"action": "enable", "detector": "/ball_detector", "enabled": False}
MESSAGE_TOO_BIG_CODE = 1009
WEBSOCKET_HEADERS = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec_WebSocket_Version": "13",
    "Sec_WebSocket_Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


def render_two_balls():
    frame = scenes.render_empty_room(320, 240)
    draw_ball(frame, RED_BALL, COLORS["red"])
    draw_ball(frame, PALE_BALL, (80, 75, 205))
    return add_noise(frame)


FRAME = render_two_balls()


def get_detector_state(ros_harness):
    """Return everything that a request can modify."""
    enabled, ignore = ros_harness.get_parameters("ball_detector", "enabled", "ignore")
    return {
        "enabled": enabled.bool_value,
        "ignore": list(ignore.string_array_value),
        "files": {path: path.read_bytes() for path in ros_harness.directory.glob("**/*.yaml*")},
    }


def assert_rejects_wrong_keys(url):
    valid_query = urlsplit(url).query
    for query in ("", "key=", "key=wrong", valid_query[:-1], f"{valid_query}x", "key=%ff%00"):
        for path in ("/", "/page.js", "/page.css", "/report", "/missing"):
            assert send_request(url, path, query=query).status == 403
        assert send_request(url, "/stream", query=query, **WEBSOCKET_HEADERS).status == 403
        assert send_request(url, "/action", PAUSE_REQUEST, query=query).status == 403


def assert_rejects_cross_origin_requests(url):
    for origin in ("http://example.com", "null", "http://127.0.0.1:1"):
        assert send_request(url, "/action", PAUSE_REQUEST, Origin=origin).status == 403
        assert send_request(url, "/stream", Origin=origin, **WEBSOCKET_HEADERS).status == 403
    assert send_request(url, "/page.js", Sec_Fetch_Site="cross-site").status == 403
    navigation = send_request(url, "/", Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document")
    assert navigation.status == 200


def assert_rejects_invalid_fields(client, selection_id):
    def request_calibration(mode, name):
        return client.send_action("calibrate", selection_id=selection_id, mode=mode, name=name)

    for name in ("<script>", "<script>alert(1)</script>", "../red", "/tmp/x", "a" * 65, " "):
        for mode in ("new", "replace", "add", "background"):
            assert "error" in request_calibration(mode, name)
        assert "error" in client.send_action("forget", name=name)
        assert "error" in client.send_action("unignore", region=name)
    assert "already" in request_calibration("new", "Red")["error"]
    for box in (
        "/etc/a.png",
        ["/etc/a.png"] * 4,
        [0, 0, 2, 1],
        [0.5, 0, 0.5, 1],
        [float("nan")] * 4,
    ):
        assert "error" in client.send_action("ignore", box=box)
    assert "error" in client.send_action("undo", change_id="")


def assert_rejects_malformed_requests(url):
    for path in ("/../server.py", "/%2e%2e/server.py", "/page/../../server.py"):
        assert send_request(url, path).status == 404
    for body in (b"{", b"[" * 1500, b"[]", b'{"action": "_init__"}'):
        assert send_request(url, "/action", body).status == 400
    oversized_body = json.dumps(PAUSE_REQUEST).encode() + b" " * 100_000
    with contextlib.suppress(ConnectionError):  # the server may close before the body is sent
        assert send_request(url, "/action", oversized_body).status == 400


def test_invalid_requests_are_rejected_without_side_effects(ros_harness, ros_home):
    save_model(scenes.get_model("red"), ros_home / "red.yaml")
    ros_harness.start_node("detector_node")
    CameraFeed(ros_harness).play([FRAME], rate=10)
    node, url = start_web_node(ros_harness)
    assert urlsplit(url).hostname == "127.0.0.1"
    assert "ssh -L" in node.output
    with pytest.raises(ConnectionRefusedError):  # the server's port on another loopback address
        socket.create_connection(("127.0.0.2", urlsplit(url).port), timeout=5)

    with WebClient(url) as client:
        ros_harness.wait_until(lambda: client.previews and client.state["level"] == "ok")
        original_state = get_detector_state(ros_harness)
        selection_id = client.select_ball(*RED_BALL.center)["selection_id"]
        assert_rejects_wrong_keys(url)
        assert_rejects_cross_origin_requests(url)
        assert_rejects_invalid_fields(client, selection_id)
        assert_rejects_malformed_requests(url)
        assert "task" not in client.state
        assert get_detector_state(ros_harness) == original_state

        assert send_request(url, "/action", PAUSE_REQUEST).status == 200
        assert get_detector_state(ros_harness)["enabled"] is False
        client.send_message("camera " + "x" * 10_000)
        assert ros_harness.wait_until(lambda: client.close_code) == MESSAGE_TOO_BIG_CODE
    assert "Traceback" not in node.output
    key = urlsplit(url).query.partition("=")[2]
    for log_path in ros_harness.directory.glob("ros/log/**/*.log"):
        assert key not in log_path.read_text()


def test_web_node_reports_detector_states_and_unsubscribes_without_clients(ros_harness):
    def start_detector(namespace, **parameters):
        return ros_harness.start_node(
            "detector_node", "-r", f"__ns:={namespace}", silence_warning=1, **parameters
        )

    def count_subscribers():
        topics = (
            "/front/ball_detector/view/picture",
            "/rear/ball_detector/view/picture",
            "/diagnostics",
        )
        return [ros_harness.node.count_subscribers(topic) for topic in topics]

    node, url = start_web_node(ros_harness)
    with WebClient(url) as client:
        ros_harness.wait_until(lambda: "no detector is running" in client.state.get("message", ""))
        front_detector = start_detector("/front")
        camera = CameraFeed(ros_harness, "/front/image").play([FRAME], rate=10)
        ros_harness.wait_until(lambda: client.previews and client.state["rate"])
        start_detector("/rear", enabled="false")
        ros_harness.wait_until(lambda: len(client.state["detectors"]) == 2)
        camera.pause()
        ros_harness.wait_until(lambda: client.state["level"] == "error")
        assert "no frames on /front/image" in client.state["message"]
        front_detector.send_signal(signal.SIGSTOP)
        ros_harness.wait_until(lambda: client.state["level"] == "offline")
        front_detector.send_signal(signal.SIGCONT)
        camera.play([FRAME])
        client.previews.clear()
        ros_harness.wait_until(lambda: client.previews and client.state["level"] == "ok")
        client.send_message("camera /rear/ball_detector")
        ros_harness.wait_until(
            lambda: client.state["message"] == "paused" and count_subscribers() == [0, 1, 1]
        )
        assert client.send_action("enable", enabled=True) == {}
        _, setting = ros_harness.wait_until(lambda: client.state["restart_notes"])[0]
        assert setting == "enabled: true"
    ros_harness.wait_until(lambda: count_subscribers() == [0, 0, 0])
    node.send_signal(signal.SIGINT)
    assert ros_harness.wait_for_exit(node) == 0
    assert "Traceback" not in node.output


def test_page_shows_ground_positions_and_calibrates_configured_model(ros_harness, model_file):
    """The camera reports the wrong encoding, and the detector has a `model` parameter."""

    def calibrate_ball(ball, mode, name):
        selection = client.select_ball(*ball.center)
        return client.run_calibration(ros_harness.wait_until, selection, mode, name)

    def find_ground_positions():
        positions = (preview.metadata["ground"] for preview in list(client.previews))
        return next(filter(None, positions), None)

    model_path = model_file("red")
    ros_harness.start_node(
        "detector_node", model=model_path, encoding="rgb8", ball_diameter=0.067, camera_height=0.15
    )
    CameraFeed(ros_harness).play([FRAME[..., ::-1]], rate=10)
    info_publisher = ros_harness.node.create_publisher(CameraInfo, "camera_info", 1)
    camera_model = scenes.create_pinhole_camera(250.0, 320, 240)
    camera_info = conversions.to_camera_info(Header(frame_id="camera"), camera_model)
    ros_harness.node.create_timer(0.2, lambda: info_publisher.publish(camera_info))
    _, url = start_web_node(ros_harness)
    with WebClient(url) as client:
        ground_positions = ros_harness.wait_until(find_ground_positions)
        left_offsets_m = sorted(left_m for _, _, left_m, _ in ground_positions)
        assert left_offsets_m == pytest.approx([-0.14, 0.14], abs=0.03)

        assert calibrate_ball(PALE_BALL, "background", "red")["stage"] == "done"
        ros_harness.wait_until(lambda: len(client.balls) == 1)
        (detected_ball,) = Detector(load_model(model_path)).detect(FRAME).balls
        assert round(detected_ball.x) == RED_BALL.x

        original_bytes = model_path.read_bytes()
        task = calibrate_ball(RED_BALL, "background", "red")
        assert task["stage"] == "failed"
        assert task["title"] == "Nothing was changed"
        assert "ignore that region" in task["lines"][0]
        assert model_path.read_bytes() == original_bytes

        assert calibrate_ball(PALE_BALL, "new", "pale")["stage"] == "done"
        _, setting = ros_harness.wait_until(lambda: client.state["restart_notes"])[0]
        assert setting.startswith(f"model:={model_path},")
