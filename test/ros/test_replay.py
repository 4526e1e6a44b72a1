import csv
import io
import signal

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from geometry_msgs.msg import PointStamped, TwistStamped
from rclpy.serialization import serialize_message
from sensor_msgs.msg import CameraInfo, Image
from visualization_msgs.msg import MarkerArray

from ball_detector.geometry import Circle
from ball_detector.io.encodings import decode_message
from ball_detector.io.topics import IMAGE, get_stamp_ns
from ball_detector.io.writers import write_image
from ball_detector.ros import rosbag2
from ball_detector.ros.launch_arguments import REPLAY_DETECTOR_PARAMETERS
from ball_detector.simulation.render import COLORS, BouncingScene, draw_ball
from support import encode, scenes
from support.ros_harness import CameraFeed, create_image_message

SMALL_SCENE = BouncingScene("red", 160, 120)
FRAME = SMALL_SCENE.render_frame(0)


def render_two_balls(index):
    """Return the JPEG fields of the scene with a second ball, which frames 5 and 6 omit."""
    frame = BouncingScene("red").render_frame(index)
    if index not in (5, 6):
        draw_ball(frame, Circle(150 + 3 * index, 300, 20), COLORS["red"])
    return encode.to_compressed_fields(frame)


@pytest.fixture
def image_directory(tmp_path):
    for index in range(6):
        write_image(tmp_path / f"images/{index}.png", SMALL_SCENE.render_frame(index))
    return tmp_path / "images"


def test_node_output_matches_detect_command_on_looping_bag(
    ros_harness, cli, bags, model_file, tmp_path
):
    model_path = model_file("red")
    frames = map(render_two_balls, range(12))
    bag_path = bags.write_bag(tmp_path, "mcap", frames, camera=scenes.create_pinhole_camera())
    csv_text = cli("detect", bag_path, "--model", model_path, "--diameter", 0.1)
    rows = list(csv.DictReader(io.StringIO(csv_text)))
    assert len(rows) == 22
    assert {row["id"] for row in rows} == {"1", "2"}

    ros_harness.start_node(
        "detector_node", model=model_path, ball_diameter=0.1, use_sim_time="true", queue_depth=99
    )
    centroids = ros_harness.collect_messages(PointStamped, "ball_detector/centroid")
    twists = ros_harness.collect_messages(TwistStamped, "ball_detector/velocity")
    marker_arrays = ros_harness.collect_messages(MarkerArray, "ball_detector/markers")
    ros_harness.wait_for_discovery()
    player = ros_harness.start_node(
        "player_node", source=bag_path, loop="true", frames=24, detectors=1, delay=0
    )
    assert ros_harness.wait_for_exit(player) == 0, player.output
    ros_harness.wait_until(lambda: len(centroids) == len(marker_arrays) == 24 and len(twists) >= 20)

    spheres = [marker for array in marker_arrays for marker in array.markers if marker.ns == "ball"]
    for index, (sphere, row) in enumerate(zip(spheres, rows * 2, strict=True)):
        loop_index = index // len(rows)
        assert get_stamp_ns(sphere.header) == int(row["stamp"].replace(".", ""))
        assert sphere.id == int(row["id"]) + 2 * loop_index  # a time jump starts new tracks
        for axis in "xyz":
            assert f"{getattr(sphere.pose.position, axis):.4f}" == row[f"{axis}_m"]

    first_row_by_frame = {}
    for row in rows:
        first_row_by_frame.setdefault(row["frame"], row)
    target_rows = list(first_row_by_frame.values()) * 2
    positions = [(f"{msg.point.x:.3f}", f"{msg.point.y:.3f}") for msg in centroids]
    assert positions == [(row["x"], row["y"]) for row in target_rows]
    velocities = [f"{msg.twist.linear.x:.3f}" for msg in twists]
    assert velocities == [row["vx_m"] for row in target_rows if row["vx_m"]]


def test_player_publishes_only_images_and_camera_info(ros_harness, bags, tmp_path):
    topics = ("/left/image_raw", "/right/image_raw")
    frames = [encode.to_raw_fields(FRAME)]
    bag_path = bags.write_bag(tmp_path, "sqlite3", frames, topics, scenes.create_pinhole_camera())
    images = ros_harness.collect_messages(Image, "replay/image")
    camera_infos = ros_harness.collect_messages(CameraInfo, "replay/camera_info")
    ros_harness.start_node(
        "player_node", "-r", "image:=replay/image", source=bag_path, topic=topics[0], loop="true"
    )
    ros_harness.wait_until(
        lambda: images and camera_infos and "ball_player" in ros_harness.node.get_node_names()
    )
    publishers = ros_harness.node.get_publisher_names_and_types_by_node("ball_player", "/")
    published_topics = {name for name, _ in publishers} - {"/rosout", "/parameter_events"}
    assert published_topics == {"/replay/image", "/replay/camera_info"}


def test_player_waits_until_slow_detector_acknowledges_every_frame(
    ros_harness, model_file, image_directory
):
    parameters = {"loop": "true", "frames": 130, "rate": 1000, "detectors": 1, "delay": 0}
    player = ros_harness.start_node("player_node", source=image_directory, **parameters)
    ros_harness.wait_for_output(player, "playing")
    player.send_signal(signal.SIGSTOP)
    detector = ros_harness.start_node(
        "detector_node", model=model_file("red"), **REPLAY_DETECTOR_PARAMETERS
    )
    outputs = {
        name: ros_harness.collect_messages(Image, f"ball_detector/{name}")
        for name in ("mask", "annotated", "likelihood", "segmentation")
    }
    ros_harness.wait_for_discovery()
    player.send_signal(signal.SIGCONT)
    assert ros_harness.wait_for_exit(player) == 0, player.output
    detector.kill()  # this discards any undelivered output
    ros_harness.wait_until(lambda: all(len(images) == 130 for images in outputs.values()))
    intervals_ns = np.diff([get_stamp_ns(mask.header) for mask in outputs["mask"]])
    assert set(intervals_ns) <= {33_333_333, 33_333_334}
    assert "played 130 frames, and each was acknowledged" in player.output
    assert "no frames" not in detector.output


def test_player_fails_when_frame_is_not_acknowledged(ros_harness, model_file, image_directory):
    """The replay's detector skips its frames, while another of the same name processes a camera."""
    ros_harness.start_node("detector_node", model=model_file("red"))
    ros_harness.start_node("detector_node", "-r", "image:=replay/image", encoding="rgba8")
    CameraFeed(ros_harness).play([FRAME])
    centroids = ros_harness.collect_messages(PointStamped, "ball_detector/centroid")
    ros_harness.wait_until(
        lambda: centroids and ros_harness.node.count_subscribers("/replay/image")
    )
    player = ros_harness.start_node(
        "player_node", "-r", "image:=replay/image", source=image_directory, timeout=6, detectors=1
    )
    assert ros_harness.wait_for_exit(player) == 1
    assert "acknowledged 0 of 1 frames" in player.output


def test_player_encoding_overrides_recorded_encoding(ros_harness, bags, tmp_path):
    fields = encode.to_raw_fields(FRAME, "bayer_rggb8")
    fields.encoding = "mono8"
    bag_path = bags.write_bag(tmp_path, "mcap", [fields])
    images = ros_harness.collect_messages(Image, "image")
    ros_harness.start_node("player_node", source=bag_path, encoding="bayer_rggb8", loop="true")
    ros_harness.wait_until(lambda: images)
    assert images[0].encoding == "bayer_rggb8"


def test_player_fails_when_no_detector_is_running(ros_harness, image_directory):
    player = ros_harness.start_node("player_node", source=image_directory, detectors=1, timeout=0.2)
    assert ros_harness.wait_for_exit(player) == 1
    assert "no detector became ready on /image" in player.output


def test_player_waits_for_subscribers_before_first_frame(ros_harness):
    player = ros_harness.start_node("player_node", color="blue", subscribers=2)
    images = ros_harness.collect_messages(Image, "image")
    ros_harness.wait_for_output(player, "waiting for a subscriber")
    assert images == []
    ros_harness.collect_messages(Image, "image")
    ros_harness.wait_until(lambda: images)
    expected_frame = BouncingScene("blue").render_frame(0)
    assert np.array_equal(decode_message(images[0]).to_bgr(), expected_frame)


def test_rosbag2_deserialize_returns_decodable_image():
    data = serialize_message(create_image_message(encode.to_raw_fields(FRAME, "rgb8")))
    message = rosbag2.deserialize(data, IMAGE)
    assert np.array_equal(decode_message(message).to_bgr(), FRAME)
