import shutil
import signal

import pytest

pytest.importorskip("ros2launch", reason="`ros2 launch` needs a ROS 2 installation")

from geometry_msgs.msg import PointStamped

from ball_detector import load_model
from ball_detector.io.writers import write_image
from ball_detector.simulation.render import BouncingScene
from support.ros_harness import CameraFeed
from support.web_client import WebClient, parse_url

ROS2_PATH = shutil.which("ros2")
FRAMES = [BouncingScene("red", 320, 240).render_frame(index) for index in range(5)]


def start_launch(ros_harness, launch_name, **arguments):
    args = [f"{name}:={value}" for name, value in arguments.items()]
    return ros_harness.start_process(
        ROS2_PATH, "launch", "ball_detector", f"{launch_name}.launch.py", *args
    )


def test_detector_launch_applies_name_namespace_and_params_file(ros_harness, model_file, tmp_path):
    params_path = tmp_path / "user.yaml"
    params_path.write_text(
        "/robot1/eyes:\n"
        "  ros__parameters: {max_regions: 9, model: missing.yaml, ball_diameter: 0.2}"
    )
    launch = start_launch(
        ros_harness,
        "detector",
        image="/cam/image_raw",
        namespace="robot1",
        name="eyes",
        model=f"{model_file('blue', 'a b')},{model_file('red')}",
        params_file=params_path,
        ball_diameter=1,
    )
    CameraFeed(ros_harness, "/cam/image_raw").play(FRAMES)
    centroids = ros_harness.collect_messages(PointStamped, "/robot1/eyes/centroid/red")
    ros_harness.wait_until(lambda: centroids)
    assert centroids[0].point.x == pytest.approx(168, abs=10)
    max_regions, diameter = ros_harness.get_parameters(
        "/robot1/eyes", "max_regions", "ball_diameter"
    )
    assert max_regions.integer_value == 9
    assert diameter.double_value == 1
    launch.send_signal(signal.SIGINT)
    assert ros_harness.wait_for_exit(launch) == 0
    assert "finished cleanly" in launch.output
    assert "Traceback" not in launch.output


@pytest.mark.parametrize("launch_name", ["detector", "replay"])
def test_web_argument_serves_page_for_launched_detector(ros_harness, tmp_path, launch_name):
    write_image(tmp_path / "frame.png", FRAMES[0])
    CameraFeed(ros_harness, "/robot1/image").play(FRAMES)
    arguments = {"web": "true", "port": 0, "namespace": "robot1"}
    if launch_name == "replay":
        arguments |= {"bag": tmp_path / "frame.png", "loop": "true", "delay": 0}
    launch = start_launch(ros_harness, launch_name, **arguments)
    url = ros_harness.wait_until(lambda: parse_url(launch.output))
    with WebClient(url) as client:
        ros_harness.wait_until(lambda: client.previews)
        assert client.state["detector"] == "/robot1/ball_detector"
    launch.send_signal(signal.SIGINT)
    assert ros_harness.wait_for_exit(launch) == 0
    assert "Traceback" not in launch.output


def test_calibrate_launch_saves_model_with_numeric_name(ros_harness, tmp_path):
    CameraFeed(ros_harness, "/cam/image_raw").play(FRAMES)
    output_path = tmp_path / "output.yaml"
    launch = start_launch(
        ros_harness, "calibrate", image="/cam/image_raw", duration=1, name=7, output=output_path
    )
    ros_harness.wait_for_exit(launch)
    assert load_model(output_path).name == "7", launch.output


def test_demo_launch_writes_image_to_working_directory(ros_harness):
    launch = start_launch(ros_harness, "demo")
    assert ros_harness.wait_for_exit(launch) == 0
    assert "centroids for 90 frames" in launch.output
    assert (ros_harness.directory / "demo.png").exists()


@pytest.mark.parametrize("launch_name", ["detector", "calibrate", "replay", "demo"])
def test_argument_defaults_do_not_leak_into_parent_launch(ros_harness, tmp_path, launch_name):
    write_image(tmp_path / "frame.png", FRAMES[0])
    names = [
        *("params_file", "name", "namespace", "image", "model"),
        *("mode", "rate", "picture", "port"),
    ]
    declarations = "".join(f'<arg name="{name}" default="parent_default"/>' for name in names)
    substitutions = " ".join(f"$(var {name})" for name in names)
    parent_path = tmp_path / "parent.launch.xml"
    parent_path.write_text(
        f"""<launch>
          <let name="bag" value="{tmp_path / "frame.png"}"/>
          <include file="$(find-pkg-share ball_detector)/launch/{launch_name}.launch.py"/>
          {declarations}
          <executable cmd="echo {substitutions}" output="screen"/>
        </launch>"""
    )
    launch = ros_harness.start_process(ROS2_PATH, "launch", parent_path)
    ros_harness.wait_until(lambda: "parent_default" in launch.output or launch.poll() is not None)
    assert " ".join(["parent_default"] * len(names)) in launch.output


@pytest.mark.parametrize(
    ("color", "expected_exit_code", "expected_text"),
    [("red", 0, "each was acknowledged"), (None, 1, "does not exist")],
    ids=["valid_model", "missing_model"],
)
def test_replay_launch_exits_and_reports_result(
    ros_harness, model_file, tmp_path, color, expected_exit_code, expected_text
):
    for index, frame in enumerate(FRAMES):
        write_image(tmp_path / f"clip/{index}.png", frame)
    model_path = model_file(color) if color else "missing.yaml"
    launch = start_launch(ros_harness, "replay", bag=tmp_path / "clip", model=model_path)
    assert ros_harness.wait_for_exit(launch) == expected_exit_code, launch.output
    assert expected_text in launch.output
    assert "no frames" not in launch.output


def test_ros2_run_starts_player_and_detector(ros_harness):
    for executable in ("player_node", "detector_node"):
        ros_harness.start_process(ROS2_PATH, "run", "ball_detector", executable)
    centroids = ros_harness.collect_messages(PointStamped, "ball_detector/centroid")
    ros_harness.wait_until(lambda: centroids)
    assert 100 < centroids[0].point.x < 540
