import importlib.util
import os
import shutil
import tempfile
import unittest
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("launch_testing", reason="launch_testing needs a ROS 2 installation")

import launch_testing
from ament_index_python import get_package_share_directory
from geometry_msgs.msg import PointStamped
from launch.actions import IncludeLaunchDescription, SetEnvironmentVariable
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch_testing.actions import ReadyToTest
from sensor_msgs.msg import Image

from ball_detector.io.writers import write_image
from ball_detector.simulation.render import BouncingScene
from launch import LaunchDescription
from support import encode
from support.ros_harness import RosHarness

FRAME_COUNT = 45
SCENE = BouncingScene()


def write_recording(directory):
    """Write a bag, or a directory of images if rosbags is not installed. Return its path."""
    frames = [SCENE.render_frame(index) for index in range(FRAME_COUNT)]
    if importlib.util.find_spec("rosbags") and importlib.util.find_spec("mcap"):
        from support.bags import write_bag

        fields = [encode.to_raw_fields(frame, "rgb8") for frame in frames]
        return write_bag(directory, "mcap", fields)
    for index, frame in enumerate(frames):
        write_image(directory / f"images/{index}.png", frame)
    return directory / "images"


@pytest.mark.launch_test
def generate_test_description():
    directory = Path(tempfile.mkdtemp())
    share_directory = get_package_share_directory("ball_detector")
    source = PythonLaunchDescriptionSource(os.path.join(share_directory, "launch/replay.launch.py"))
    arguments = {
        "bag": str(write_recording(directory)),
        "namespace": "robot1",
        "loop": "true",  # otherwise the launch would end before the test
    }
    ros_harness = RosHarness(directory)
    centroids = ros_harness.collect_messages(PointStamped, "/robot1/ball_detector/centroid")
    masks = ros_harness.collect_messages(Image, "/robot1/ball_detector/mask")
    description = LaunchDescription(
        [
            SetEnvironmentVariable("ROS_HOME", str(directory)),
            IncludeLaunchDescription(source, launch_arguments=arguments.items()),
            ReadyToTest(),
        ]
    )
    return description, {"replay": (ros_harness, centroids, masks)}


class TestReplay(unittest.TestCase):
    def test_centroid_and_mask_match_ground_truth_in_every_frame(self, replay):
        ros_harness, centroids, masks = replay
        with ros_harness:
            ros_harness.wait_until(lambda: min(len(centroids), len(masks)) >= 2 * FRAME_COUNT)
        # The subscriptions may have missed the first frames, so check one complete loop. It starts
        # where x decreases by over 100 px.
        x_steps_px = np.diff([centroid.point.x for centroid in centroids[: FRAME_COUNT + 1]])
        start_index = np.flatnonzero(x_steps_px < -100)[0] + 1
        centroids = centroids[start_index : start_index + FRAME_COUNT]
        mask_headers = [mask.header for mask in masks]
        masks = masks[mask_headers.index(centroids[0].header) :]
        rows, columns = np.indices((480, 640))
        for index, (centroid, mask) in enumerate(zip(centroids, masks)):
            ball = SCENE.get_ball(index)
            assert (centroid.point.x, centroid.point.y) == pytest.approx((ball.x, ball.y), abs=0.5)
            assert mask.header == centroid.header
            actual_mask = np.frombuffer(mask.data, np.uint8).reshape(rows.shape) > 0
            expected_mask = np.hypot(columns - ball.x, rows - ball.y) <= ball.radius
            iou = (actual_mask & expected_mask).sum() / (actual_mask | expected_mask).sum()
            assert iou > 0.95


@launch_testing.post_shutdown_test()
class TestShutdown(unittest.TestCase):
    def test_nodes_exit_cleanly(self, proc_info, replay):
        ros_harness, _, _ = replay
        shutil.rmtree(ros_harness.directory)
        launch_testing.asserts.assertExitCodes(proc_info)
