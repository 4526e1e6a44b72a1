"""Run the node for ten minutes through camera restarts, invalid frames and model reloads."""

from __future__ import annotations

import itertools
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from geometry_msgs.msg import PointStamped
from sensor_msgs.msg import CompressedImage, Image

from ball_detector.models.backups import save_model
from ball_detector.simulation.render import BouncingScene
from support import encode, scenes
from support.ros_harness import CameraFeed, RosHarness


class CameraConfig(NamedTuple):
    """The format and the QoS of one camera."""

    encoding: str
    size_px: tuple[int, int]
    is_reliable: bool


CAMERA_CONFIGS = (
    CameraConfig("bgr8", (640, 480), is_reliable=True),
    CameraConfig("jpeg", (640, 480), is_reliable=True),
    CameraConfig("yuyv", (320, 240), is_reliable=False),
    CameraConfig("rgb8", (1280, 720), is_reliable=True),
)
CAMERA_UPTIME_S = 5


def _render_clip(config: CameraConfig) -> list[Any]:
    """Return the fields of 20 frames, one of which is truncated."""
    scene = BouncingScene("red", *config.size_px)
    frames = [scene.render_frame(index) for index in range(0, 60, 3)]
    if config.encoding == "jpeg":
        clip = [encode.to_compressed_fields(frame) for frame in frames]
    else:
        clip = [encode.to_raw_fields(frame, config.encoding) for frame in frames]
    clip[7].data = clip[7].data[:50]
    return clip


def _reload_models(ros_harness: RosHarness, model_paths: list[str]) -> None:
    """Request a valid reload and then an invalid one."""
    result = ros_harness.set_parameters(model=model_paths)
    if not result.successful:
        sys.exit(f"the detector rejected model={model_paths}: {result.reason}")
    if ros_harness.set_parameters(model="missing").successful:
        sys.exit("the detector accepted model='missing', which does not exist")


def main(duration_s: float = 600) -> None:
    """Print the node's resident memory over time, and its maximum delays."""
    clips = {config: _render_clip(config) for config in CAMERA_CONFIGS}
    arrival_times_s: list[float] = []
    memory_mb: list[int] = []
    restart_delays_s: list[float] = []
    max_gaps_s: dict[CameraConfig, float] = {}
    with tempfile.TemporaryDirectory() as directory, RosHarness(Path(directory)) as ros_harness:
        model_paths = []
        for color in ("red", "blue"):
            model_paths.append(f"{directory}/{color}.yaml")
            save_model(scenes.get_model(color), model_paths[-1])
        node = ros_harness.start_node("detector_node", model=model_paths[0])
        ros_harness.node.create_subscription(
            PointStamped,
            "ball_detector/centroid",
            lambda _: arrival_times_s.append(time.monotonic()),
            50,
        )
        ros_harness.node.create_subscription(Image, "ball_detector/mask", lambda _: None, 1)
        ros_harness.wait_for_output(node, "ready")
        deadline_s = time.monotonic() + duration_s
        for iteration, config in enumerate(itertools.cycle(CAMERA_CONFIGS)):
            if (start_s := time.monotonic()) > deadline_s:
                break
            arrival_times_s.clear()
            msg_type = CompressedImage if config.encoding == "jpeg" else Image
            camera = CameraFeed(ros_harness, msg_type=msg_type, is_reliable=config.is_reliable)
            camera.play(clips[config], rate=30)
            ros_harness.wait_until(lambda: arrival_times_s)
            restart_delays_s.append(arrival_times_s[0] - start_s)
            _reload_models(ros_harness, model_paths[: 1 + iteration % 2])
            ros_harness.spin_for(CAMERA_UPTIME_S)
            gap_s = np.diff([*arrival_times_s, time.monotonic()]).max()
            max_gaps_s[config] = max(gap_s, max_gaps_s.get(config, 0))
            camera.close()
            ros_harness.spin_for(0.2)
            if config == CAMERA_CONFIGS[-1]:
                memory_mb.append(round(node.get_resident_megabytes()))
    print(f"resident memory after each cycle of cameras, MB: {memory_mb}")
    print(
        f"{len(restart_delays_s)} restarts; "
        f"maximum delay until the first centroid {max(restart_delays_s):.2f} s"
    )
    for config, gap_s in max_gaps_s.items():
        print(
            f"{config.encoding} {config.size_px}: "
            f"maximum gap between centroids, including reloads, {gap_s:.2f} s"
        )


if __name__ == "__main__":
    main(*map(float, sys.argv[1:2]))
