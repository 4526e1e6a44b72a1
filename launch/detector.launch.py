"""Run the detector on a camera."""

from launch.actions import DeclareLaunchArgument, GroupAction, OpaqueFunction
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from ball_detector.ros.launch_arguments import (
    DETECTOR_ARGUMENTS,
    WEB_ARGUMENTS,
    WEB_SWITCH,
    get_detector_parameters,
    get_web_parameters,
)
from ball_detector.ros.transport import get_transport_environment
from launch import LaunchContext, LaunchDescription


def create_nodes(context: LaunchContext) -> list[Node]:
    """Return the nodes, once the arguments have their values."""
    node = Node(
        package="ball_detector",
        executable="detector_node",
        name=LaunchConfiguration("name"),
        namespace=LaunchConfiguration("namespace"),
        parameters=get_detector_parameters(context.launch_configurations),
        remappings=[("image", LaunchConfiguration("image"))],
        additional_env=get_transport_environment(),
        output="screen",
    )
    if (parameters := get_web_parameters(context.launch_configurations)) is None:
        return [node]
    web = Node(
        package="ball_detector",
        executable="web_node",
        name=[LaunchConfiguration("name"), "_web"],
        namespace=LaunchConfiguration("namespace"),
        parameters=parameters,
        additional_env=get_transport_environment(),
        output="screen",
    )
    return [node, web]


def generate_launch_description() -> LaunchDescription:
    """Return the description that `ros2 launch` runs."""
    arguments = [
        DeclareLaunchArgument(
            "image",
            default_value="image",
            description="The camera's Image or CompressedImage topic.",
        ),
        DeclareLaunchArgument(
            "model",
            default_value="",
            description="A model file, or several with commas between them. If this is empty, the "
            "colours that are saved for this detector are used.",
        ),
        *(
            DeclareLaunchArgument(spec.name, default_value="", description=spec.format_help())
            for spec in DETECTOR_ARGUMENTS
        ),
        DeclareLaunchArgument(
            "params_file",
            default_value="",
            description="A ROS parameter file. The arguments above override it.",
        ),
        DeclareLaunchArgument(
            "name", default_value="ball_detector", description="The detector node's name."
        ),
        DeclareLaunchArgument("namespace", default_value="", description="The node's namespace."),
        *(
            DeclareLaunchArgument(spec.name, default_value="", description=spec.format_help())
            for spec in (WEB_SWITCH, *WEB_ARGUMENTS)
        ),
    ]
    # The group scopes these defaults, so that they do not reach a parent's later includes.
    return LaunchDescription([GroupAction([*arguments, OpaqueFunction(function=create_nodes)])])
