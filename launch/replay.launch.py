"""Replay a recording's images into the detector, frame for frame, and end with the recording."""

from pathlib import Path

from launch.actions import (
    DeclareLaunchArgument,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
    RegisterEventHandler,
    SetLaunchConfiguration,
    Shutdown,
)
from launch.event_handlers import OnProcessExit
from launch.events.process import ProcessExited
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from ball_detector.ros import launch_arguments
from ball_detector.ros.transport import get_transport_environment
from launch import LaunchContext, LaunchDescription


def shut_down(event: ProcessExited, context: LaunchContext) -> Shutdown:
    """End the launch when one of its two nodes ends, with an error if that one failed."""
    launch_arguments.raise_on_failure(event.process_name, event.returncode, context.is_shutdown)
    return Shutdown()


def is_replay_node(action: object) -> bool:
    """Return whether an action runs a node on a replay's image topic."""
    remappings = (action.expanded_remapping_rules or []) if isinstance(action, Node) else []
    return any(topic in launch_arguments.REPLAY_TOPICS for _, topic in remappings)


def create_player(context: LaunchContext) -> list[object]:
    """Return the player and set the image topic, once the arguments have their values."""
    parameters = launch_arguments.get_player_parameters(context.launch_configurations)
    topic = launch_arguments.get_replay_topic(context.launch_configurations)
    player = Node(
        package="ball_detector",
        executable="player_node",
        namespace=LaunchConfiguration("namespace"),
        parameters=parameters,
        remappings=[("image", topic)],
        additional_env=get_transport_environment(),
        output="screen",
    )
    return [player, SetLaunchConfiguration("image", topic)]


def generate_launch_description() -> LaunchDescription:
    """Return the description that `ros2 launch` runs."""
    arguments = [
        DeclareLaunchArgument(
            "bag", default_value="", description="A bag, a video or a directory of images."
        ),
        DeclareLaunchArgument(
            "topic", default_value="", description="The bag's image topic, if it has several."
        ),
        DeclareLaunchArgument(
            "encoding",
            default_value="",
            description="Overrides the `encoding` field of the bag's raw images.",
        ),
        DeclareLaunchArgument(
            "loop", default_value="", description="Set this to true to start again at the end."
        ),
        DeclareLaunchArgument(
            "rate",
            default_value="",
            description="The maximum playback rate in Hz. By default, the recorded timing is kept.",
        ),
        DeclareLaunchArgument(
            "frame_rate",
            default_value="",
            description="The rate in Hz at which a source with no timestamps was recorded.",
        ),
        DeclareLaunchArgument(
            "delay",
            default_value="4",
            description="The seconds that other nodes get to discover the detector.",
        ),
        DeclareLaunchArgument("namespace", default_value="", description="The nodes' namespace."),
    ]
    detector_file = str(Path(__file__).with_name("detector.launch.py"))
    actions = [
        RegisterEventHandler(OnProcessExit(target_action=is_replay_node, on_exit=shut_down)),
        OpaqueFunction(function=create_player),
        IncludeLaunchDescription(PythonLaunchDescriptionSource(detector_file)),
    ]
    # The group scopes these defaults, so that they do not reach a parent's later includes.
    return LaunchDescription([GroupAction([*arguments, *actions])])
