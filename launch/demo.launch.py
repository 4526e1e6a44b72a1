"""Track the rendered ball, print the centroids' errors, write an annotated image, and exit."""

import sys

from launch.actions import DeclareLaunchArgument, GroupAction, Shutdown
from launch.events.process import ProcessExited
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from ball_detector import defaults
from ball_detector.ros.launch_arguments import raise_on_failure
from ball_detector.ros.transport import get_transport_environment
from launch import LaunchContext, LaunchDescription


def shut_down(event: ProcessExited, context: LaunchContext) -> Shutdown:
    """End the launch with the demo, and with an error if that failed."""
    raise_on_failure(event.process_name, event.returncode, context.is_shutdown)
    return Shutdown()


def generate_launch_description() -> LaunchDescription:
    """Return the description that `ros2 launch` runs."""
    arguments = [
        DeclareLaunchArgument(
            "namespace",
            default_value="ball_demo",
            description="The nodes' namespace, which keeps a real robot from chasing this ball.",
        ),
        DeclareLaunchArgument(
            "picture",
            default_value=defaults.DEMO_IMAGE,
            description="The file for an annotated frame.",
        ),
        DeclareLaunchArgument(
            "overwrite",
            default_value="false",
            description="Replace `picture` even if the demo did not write it.",
        ),
    ]
    demo = Node(
        executable=sys.executable,
        arguments=["-m", "ball_detector.ros", "demo_node"],
        exec_name="demo_node",
        namespace=LaunchConfiguration("namespace"),
        parameters=[
            {
                "picture": ParameterValue(LaunchConfiguration("picture"), value_type=str),
                "overwrite": ParameterValue(LaunchConfiguration("overwrite"), value_type=bool),
            }
        ],
        additional_env=get_transport_environment(),
        output="screen",
        on_exit=shut_down,
    )
    # The group scopes these defaults, so that they do not reach a parent's later includes.
    return LaunchDescription([GroupAction([*arguments, demo])])
