"""The web server with the simulated back end, which needs no ROS."""

import contextlib
import signal
import subprocess
import sys
import time
from urllib.parse import urlsplit

import cv2
import numpy as np
import pytest

from ball_detector import Detector, load_model
from ball_detector.calibration.reference_color import ReferenceColor
from ball_detector.errors import CalibrationError, InputError
from ball_detector.geometry import Circle
from ball_detector.models.repository import ModelRepository
from ball_detector.simulation.render import COLORS, BouncingScene, add_noise, draw_ball
from ball_detector.web.api import PageApi
from ball_detector.web.server import Server
from ball_detector.web.simulated_backend import SimulatedBackend
from ball_detector.web.websocket import MAX_CLIENTS, TRY_AGAIN_LATER_CODE
from support import scenes
from support.calibration import calibrate_frames, capture_frames
from support.models import save_color
from support.web_client import WebClient, parse_url, send_request

TIMEOUT_S = 180


def wait_until(condition):
    """Poll `condition` until it returns a truthy value, and return that value."""
    deadline_s = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"the condition is still false after {TIMEOUT_S} s"
        time.sleep(0.01)
    return value


def decode_preview(preview):
    return cv2.imdecode(np.frombuffer(preview.jpeg, np.uint8), cv2.IMREAD_UNCHANGED)


@pytest.fixture
def server_url(tmp_path):
    """Run `ball_detector live`, and check that it exits cleanly on SIGINT."""
    log_path = tmp_path / "live.log"
    with log_path.open("w") as log_file:
        process = subprocess.Popen(
            [sys.executable, "-m", "ball_detector", "live", "--port", "0"],
            stdout=log_file,
            stderr=subprocess.STDOUT,
            # A shell's background job ignores SIGINT, and the child would inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        wait_until(lambda: "ssh -L" in log_path.read_text() or process.poll() is not None)
        assert process.poll() is None, log_path.read_text()
        yield parse_url(log_path.read_text())
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(TIMEOUT_S)
        finally:
            process.kill()
    assert process.returncode == 0
    assert "Traceback" not in log_path.read_text()


def test_calibration_finds_ball_that_moved_after_selection(server_url, ros_home):
    with WebClient(server_url) as client:
        x, y, radius, *_ = wait_until(lambda: client.balls)[0]
        selection = client.select_ball(x, y)
        assert selection["hue"] == "yellow"
        assert selection["detected_name"] == "ball"
        wait_until(lambda: any(abs(ball[0] - x) > 4 * radius for ball in client.balls))
        fields = {"selection_id": selection["selection_id"], "mode": "new"}
        assert client.send_action("calibrate", name="Grün 2", **fields) == {}
        assert "in progress" in client.send_action("calibrate", name="b", **fields)["error"]
        wait_until(lambda: client.task.get("is_finished"))
        assert client.task["stage"] == "done"
        assert client.task["title"] == "Calibrated “Grün 2”"
        assert "  false alarms: 0" in client.task["lines"]
        assert send_request(server_url, "/report").body.startswith(b"\x89PNG")

        assert client.send_action("forget", name="Grün 2") == {}
        wait_until(lambda: client.state["uses_default_model"] and client.task["stage"] == "done")
        wait_until(lambda: client.state["undo"]["label"] == "Undo forgetting “Grün 2”")
        assert client.send_action("undo", change_id=client.state["undo"]["change_id"]) == {}
        wait_until(lambda: client.state["colors"][0][0] == "Grün 2")
    model = load_model(ros_home.with_name("ball_detector_live") / "Grün 2.yaml")
    detection = Detector(model).detect(BouncingScene().render_frame(50))
    assert len(detection.balls) == 1
    assert not ros_home.exists()


def test_slow_client_gets_latest_preview_and_client_count_is_limited(server_url):
    with contextlib.ExitStack() as stack:
        slow_client = stack.enter_context(WebClient(server_url, is_stalled=True))
        fast_client = stack.enter_context(WebClient(server_url))
        wait_until(lambda: fast_client.preview_count > 12 and slow_client.preview_count)
        assert slow_client.preview_count == 1
        latest_sequence = fast_client.previews[-1].metadata["sequence"]
        slow_client.send_message("preview")
        wait_until(lambda: slow_client.preview_count == 2)
        assert slow_client.previews[-1].metadata["sequence"] >= latest_sequence

        fast_client.send_message("segmentation /ball_detector")
        wait_until(lambda: decode_preview(fast_client.previews[-1]).ndim == 2)
        segmentation = decode_preview(fast_client.previews[-1])
        assert 0.005 < np.mean(segmentation > 127) < 0.05

        *accepted_clients, rejected_client = [
            stack.enter_context(WebClient(server_url, is_stalled=True))
            for _ in range(MAX_CLIENTS - 1)
        ]
        assert wait_until(lambda: rejected_client.close_code) == TRY_AGAIN_LATER_CODE
        assert not any(client.close_code for client in accepted_clients)


def test_undo_reverts_changes_in_reverse_order_and_rejects_stale_ids():
    repository = ModelRepository()
    for color in ("red", "blue"):
        save_color(repository, scenes.get_model(color))
    api = PageApi(SimulatedBackend(repository), "")

    def run_action(action, **fields):
        """Return the state of the Undo button after `action` has finished."""
        api.handle_request({"action": action, "detector": repository.detector_name, **fields})
        wait_until(lambda: not api.tasks.latest or api.tasks.latest.is_finished)
        return api.get_page_state(repository.detector_name)["undo"]

    labels = []
    with contextlib.closing(api.tasks):
        run_action("ignore", box=[0, 0, 0.5, 0.5])
        undo = run_action("forget", name="blue")
        while undo["label"]:
            labels.append(undo["label"])
            change_id = undo["change_id"]
            undo = run_action("undo", change_id=change_id)
            with pytest.raises(InputError, match="newer change"):
                run_action("undo", change_id=change_id)
    assert labels == [
        "Undo forgetting “blue”",
        "Undo ignoring that region",
        "Undo adding “blue”",
        "Undo adding “red”",
    ]


@pytest.mark.parametrize(
    "orange_ball",
    [Circle(150, 300, 25), Circle(450, 330, 25)],
    ids=["same_position", "other_position"],
)
def test_capture_does_not_substitute_ball_of_similar_color(orange_ball):
    red_ball = Circle(150, 300, 25)
    red_frame = scenes.render_ball("red", red_ball)
    orange_frame = scenes.render_ball("orange", orange_ball)
    color = ReferenceColor.measure_foreground(red_frame, red_ball)
    session = capture_frames([], red_ball, selection_color=color)
    is_found = []
    for frame in (orange_frame, red_frame, scenes.render_empty_room(), orange_frame, red_frame):
        session.add_frame(frame)
        is_found.append(bool(session.circle))
    assert is_found == [False, True, False, False, True]
    assert session.found_count == 2
    assert session.collector.missed_count == 3


def test_server_raises_when_port_is_in_use_or_host_is_empty():
    backend = SimulatedBackend(ModelRepository())
    with contextlib.closing(Server(backend, "127.0.0.1", 0)) as server:
        port = urlsplit(parse_url(server.format_address())).port
        for host, expected_error in (("127.0.0.1", f"port {port}"), ("", "host is empty")):
            with pytest.raises(InputError, match=expected_error):
                Server(backend, host, port)


def test_background_calibration_removes_only_selected_false_positive():
    model = scenes.get_model("red")
    ball = Circle(150, 300, 25)
    false_positive = Circle(450, 330, 25)
    canvas = scenes.render_empty_room()
    draw_ball(canvas, ball, COLORS["red"])
    draw_ball(canvas, false_positive, (80, 75, 205))  # a paler red
    test_frame, *training_frames = [add_noise(canvas, seed=seed) for seed in range(4)]
    assert len(Detector(model).detect(test_frame).balls) == 2
    calibration = calibrate_frames(training_frames, false_positive, model, is_background=True)
    (detected_ball,) = Detector(calibration.model).detect(test_frame).balls
    assert round(detected_ball.x) == ball.x
    with pytest.raises(CalibrationError, match="no longer"):
        calibrate_frames(training_frames, Circle(300, 90, 25), model, is_background=True)
