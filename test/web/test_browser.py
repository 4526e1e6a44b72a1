"""An end-to-end test of the page in Chromium, against real nodes."""

import os
import time
from dataclasses import replace

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from sensor_msgs.msg import CompressedImage

from ball_detector import save_model
from ball_detector.geometry import Circle
from ball_detector.simulation.render import COLORS, add_noise, draw_ball
from support import encode, scenes
from support.ros_harness import CameraFeed
from support.web_client import start_web_node

# CI runs this test alone, and sets this to the documented time from a tap to the first detection.
MAX_TAP_LATENCY_S = float(os.environ.get("BALL_DETECTOR_TAP_SECONDS", "inf"))
NORMALIZED_BALL_POSITIONS = {"red": (0.85, 0.8), "blue": (0.2, 0.6), "yellow": (0.5, 0.5)}
VIEWPORT_SIZE_PX = (390, 844)


def render_jpeg_frames():
    canvas = scenes.render_empty_room()
    for color, (x, y) in NORMALIZED_BALL_POSITIONS.items():
        draw_ball(canvas, Circle(640 * x, 480 * y, 22), COLORS[color])
    return [encode.to_compressed_fields(add_noise(canvas, seed=seed)) for seed in range(3)]


@pytest.fixture
def browser():
    """Under launch_testing, a module-level skip would end the collection of all tests."""
    pytest.importorskip("selenium", reason="Selenium, which drives the browser, is not installed")
    from support import browser

    if not (browser.CHROMIUM_PATH and browser.CHROMEDRIVER_PATH):
        pytest.skip("Chromium and its chromedriver are not installed")
    return browser


def test_page_calibrates_two_colors_that_persist_across_restarts(
    browser, ros_harness, tmp_path, ros_home
):
    wait_until = ros_harness.wait_until

    def get_color_list():
        return " ".join(page.get_text("#colors").replace("Forget", "").split())

    def calibrate_color(name):
        """Return the seconds from the tap to the first detection."""
        start_s = time.monotonic()
        page.tap_preview(NORMALIZED_BALL_POSITIONS[name])
        wait_until(lambda: f"looks {name}" in page.get_text("#selection"))
        page.click_control("Teach new colour")
        wait_until(lambda: f"{name} 1 in view" in get_color_list())
        latency_s = time.monotonic() - start_s
        wait_until(lambda: "Open the report" in page.get_text("#task"))
        assert "found: 100%" in page.get_text("#task")
        return latency_s

    detector = ros_harness.start_node("detector_node")
    camera = CameraFeed(ros_harness, msg_type=CompressedImage).play(render_jpeg_frames(), rate=15)
    web_node, url = start_web_node(ros_harness)
    with browser.Browser(tmp_path / "profile", VIEWPORT_SIZE_PX, is_mobile=True) as page:
        page.driver.get(url)
        wait_until(
            lambda: (
                get_color_list() == "ball (an example) 1 in view" and "frames/s" in page.get_text()
            )
        )
        latency_s = calibrate_color("red")
        print(f"latency from the tap to the detection: {latency_s:.1f} s")
        assert latency_s < MAX_TAP_LATENCY_S
        calibrate_color("blue")
        both_in_view = "blue 1 in view red 1 in view"

        page.click_control("Ignore a region")
        page.drag_on_preview((0.7, 0.6), (0.99, 0.99))
        only_blue_in_view = "blue 1 in view red none in view"
        wait_until(lambda: get_color_list() == only_blue_in_view and page.get_text("#notes"))
        assert "ignore:=0." in page.get_text("#notes")
        page.click_control("Undo ignoring")
        wait_until(lambda: get_color_list() == both_in_view and not page.get_text("#notes"))

        page.click_control("Pause")
        wait_until(lambda: page.get_text("#overlay") == "Paused")
        detector.stop()
        wait_until(lambda: "has stopped" in page.get_text("#overlay"))
        ros_harness.start_node("detector_node")
        wait_until(lambda: get_color_list() == both_in_view and not page.get_text("#overlay"))
        web_node.stop()
        wait_until(lambda: "no connection" in page.get_text("#overlay"))
        _, url = start_web_node(ros_harness)
        page.driver.get(url)
        wait_until(lambda: get_color_list() == both_in_view)
        page.click_control("Undo adding “blue”")
        wait_until(lambda: get_color_list() == "red 1 in view")

        markup = "<img src=x onerror=alert(1)>"
        save_model(replace(scenes.get_model("yellow"), name=markup), ros_home / "markup.yaml")
        wait_until(lambda: f"{markup} 1 in view" in get_color_list())
        camera.close()
        wait_until(lambda: "No frames" in page.get_text("#overlay"))
        page_width_px = page.driver.execute_script("return document.body.scrollWidth")
        assert page_width_px <= VIEWPORT_SIZE_PX[0]
        assert page.get_script_errors() == []
