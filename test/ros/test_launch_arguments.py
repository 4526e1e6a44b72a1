"""The conversion of launch arguments to node parameters, which does not import `launch`."""

from collections import defaultdict
from xml.etree import ElementTree

import pytest

from ball_detector.errors import BallDetectorError, InputError
from ball_detector.models.installed import get_config_path
from ball_detector.ros.launch_arguments import (
    get_calibration_parameters,
    get_detector_parameters,
    get_player_parameters,
    get_replay_topic,
    get_web_parameters,
    raise_on_failure,
)
from ball_detector.ros.transport import PROFILE_VARIABLES, get_transport_environment
from support import encode, scenes


def create_arguments(**values):
    """Return launch arguments as strings. Those that are not in `values` are ''."""
    return defaultdict(str, {name: str(value) for name, value in values.items()})


def test_detector_parameters_list_defaults_then_params_file_then_arguments(model_file):
    defaults_path = str(get_config_path("detector.yaml"))
    user_path = str(model_file("red", "a,b"))
    assert get_detector_parameters(create_arguments()) == [defaults_path]
    arguments = create_arguments(model=user_path, ball_diameter=1, params_file=user_path)
    assert get_detector_parameters(arguments) == [
        defaults_path,
        user_path,
        {"launch.ball_diameter": 1.0, "launch.model": [user_path]},
    ]
    _, overrides = get_detector_parameters(create_arguments(model="[/a.yaml, /b.yaml]"))
    assert overrides == {"launch.model": ["/a.yaml", "/b.yaml"]}


def test_web_parameters_are_none_unless_web_is_true():
    assert get_web_parameters(create_arguments(port="/dev/ttyUSB0")) is None
    arguments = create_arguments(web="True", name="eyes", port=5800)
    assert get_web_parameters(arguments) == [{"detector": "eyes", "port": 5800}]


def test_replay_queue_depth_overrides_params_file():
    *_, overrides = get_detector_parameters(create_arguments(image="replay/image"))
    assert overrides == {"launch.queue_depth": 100, "launch.silence_warning": 0}


def test_calibration_and_player_arguments_are_converted_to_parameter_types(tmp_path):
    assert get_calibration_parameters(create_arguments()) == []
    (parameters,) = get_calibration_parameters(create_arguments(name=7, stay="True", components=2))
    assert parameters == {"name": "7", "stay": True, "components": 2}
    assert [type(value) for value in parameters.values()] == [str, bool, int]
    (parameters,) = get_player_parameters(create_arguments(bag=tmp_path, loop="true", rate=5))
    assert parameters == {"source": str(tmp_path), "detectors": 1, "loop": True, "rate": 5.0}


@pytest.mark.parametrize(
    ("get_parameters", "values", "expected_error"),
    [
        (get_detector_parameters, {"ball_diameter": "67mm"}, "ball_diameter is '67mm'"),
        (get_detector_parameters, {"params_file": "missing"}, "missing does not exist"),
        (get_calibration_parameters, {"stay": "yes"}, "true or false"),
        (get_player_parameters, {}, "bag:=PATH"),
    ],
    ids=["invalid_float", "missing_params_file", "invalid_bool", "missing_bag"],
)
def test_invalid_argument_raises_input_error(get_parameters, values, expected_error):
    with pytest.raises(InputError, match=expected_error):
        get_parameters(create_arguments(**values))


def test_replay_topic_is_in_replay_namespace(bags, tmp_path):
    topics = {"/cam/image_raw": "replay/image", "/cam/rect/image": "replay/image_rect"}
    fields = encode.to_raw_fields(scenes.render_empty_room(160, 120))
    bag_path = bags.write_bag(tmp_path, "mcap", [fields], list(topics))
    for recorded_topic, expected_topic in topics.items():
        arguments = create_arguments(bag=bag_path, topic=recorded_topic)
        assert get_replay_topic(arguments) == expected_topic


def test_raise_on_failure_raises_only_for_unexpected_exit():
    raise_on_failure("player", 0, is_shutting_down=False)
    raise_on_failure("player", -2, is_shutting_down=True)
    with pytest.raises(BallDetectorError, match="player ended early with code 1"):
        raise_on_failure("player", 1, is_shutting_down=False)
    with pytest.raises(BallDetectorError, match="detector_node-2 ended early"):
        raise_on_failure("detector_node-2", 0, is_shutting_down=False)


def test_dds_profile_adds_only_shared_memory_transport():
    """Humble's ROS_LOCALHOST_ONLY would not restrict a network transport in the profile."""
    profile = ElementTree.parse(get_config_path("fastdds_large_images.xml"))
    transport_types = [element.text for element in profile.iterfind(".//{*}type")]
    rtps_tags = [element.tag.split("}")[1] for element in profile.find(".//{*}rtps")]
    assert transport_types == ["SHM"]
    assert rtps_tags == ["userTransports"]


@pytest.mark.parametrize(
    "profile_source",
    [*PROFILE_VARIABLES, "DEFAULT_FASTDDS_PROFILES.xml", "DEFAULT_FASTRTPS_PROFILES.xml"],
)
def test_transport_environment_is_empty_when_user_has_dds_profile(
    monkeypatch, tmp_path, profile_source
):
    monkeypatch.chdir(tmp_path)
    for name in PROFILE_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    assert get_transport_environment()["FASTDDS_DEFAULT_PROFILES_FILE"].endswith("large_images.xml")
    if profile_source.endswith(".xml"):
        (tmp_path / profile_source).touch()
    else:
        monkeypatch.setenv(profile_source, "user.xml")
    assert get_transport_environment() == {}
