"""Calibrate once, or with stay:=true, wait for the capture, save and reset services."""

from launch.actions import DeclareLaunchArgument, GroupAction, OpaqueFunction
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from ball_detector.ros.launch_arguments import CALIBRATION_ARGUMENTS, get_calibration_parameters
from ball_detector.ros.transport import get_transport_environment
from launch import LaunchContext, LaunchDescription


def create_nodes(context: LaunchContext) -> list[Node]:
    """Return the node, once the arguments have their values."""
    node = Node(
        package="ball_detector",
        executable="calibration_node",
        namespace=LaunchConfiguration("namespace"),
        parameters=get_calibration_parameters(context.launch_configurations),
        remappings=[("image", LaunchConfiguration("image"))],
        additional_env=get_transport_environment(),
        output="screen",
    )
    return [node]


def generate_launch_description() -> LaunchDescription:
    """Return the description that `ros2 launch` runs."""
    arguments = [
        DeclareLaunchArgument(
            "image",
            default_value="image",
            description="The camera's image topic. By default, the node searches for it.",
        ),
        DeclareLaunchArgument("namespace", default_value="", description="The node's namespace."),
        *(
            DeclareLaunchArgument(spec.name, default_value="", description=spec.format_help())
            for spec in CALIBRATION_ARGUMENTS
        ),
    ]
    # The group scopes these defaults, so that they do not reach a parent's later includes.
    return LaunchDescription([GroupAction([*arguments, OpaqueFunction(function=create_nodes)])])
