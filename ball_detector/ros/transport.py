"""Environment variables that configure DDS. This module needs no ROS."""

from __future__ import annotations

import os

from ball_detector.models.installed import get_config_path

PROFILE_VARIABLES = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")
_DEFAULT_PROFILE_FILES = ("DEFAULT_FASTDDS_PROFILES.xml", "DEFAULT_FASTRTPS_PROFILES.xml")


def get_profile_environment() -> dict[str, str]:
    """Return the variables that select the package's Fast DDS profile."""
    # Fast DDS 3 renamed the variable, and warns about the old name.
    is_renamed = os.environ.get("ROS_DISTRO", "") >= "kilted"
    names = PROFILE_VARIABLES[:1] if is_renamed else PROFILE_VARIABLES
    return dict.fromkeys(names, str(get_config_path("fastdds_large_images.xml")))


def get_transport_environment() -> dict[str, str]:
    """Return `get_profile_environment`, or nothing if the user has configured DDS."""
    variables = (*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS", "ROS_DISCOVERY_SERVER")
    if any(map(os.environ.get, variables)) or any(map(os.path.exists, _DEFAULT_PROFILE_FILES)):
        return {}
    return get_profile_environment()


def get_loopback_environment(domain: int) -> dict[str, str]:
    """Return the variables that keep ROS traffic on this machine and away from other nodes."""
    variables = {"ROS_DOMAIN_ID": str(domain), "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
    if os.environ.get("ROS_DISTRO") == "humble":
        variables["ROS_LOCALHOST_ONLY"] = "1"
    return variables | {"ROS_STATIC_PEERS": "", "ROS_DISCOVERY_SERVER": ""}
