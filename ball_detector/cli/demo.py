"""`ball_detector demo`."""

from __future__ import annotations

import importlib.util
import os
import random
from argparse import Namespace

from ball_detector.detection.detector import Detector
from ball_detector.io.writers import OverwritePolicy
from ball_detector.models.installed import DEFAULT_MODEL_FILE, get_config_path
from ball_detector.models.serialization import load_model
from ball_detector.pipeline import Pipeline
from ball_detector.ros.main import format_parameter_arguments, run_node
from ball_detector.ros.transport import get_loopback_environment
from ball_detector.simulation.demo import DEMO_FRAME_COUNT, DemoEvaluator
from ball_detector.simulation.render import BouncingScene


def run(arguments: Namespace) -> int:
    """Track the rendered ball, and print the centroids' errors."""
    evaluator = DemoEvaluator(arguments.picture, OverwritePolicy(overwrite=arguments.overwrite))
    if importlib.util.find_spec("rclpy"):
        print("Running the player, the detector and a subscriber as ROS 2 nodes.", flush=True)
        os.environ.update(get_loopback_environment(random.randrange(50, 100)))
        parameters = format_parameter_arguments(
            picture=arguments.picture, overwrite=arguments.overwrite
        )
        return run_node("demo_node", ["--ros-args", *parameters])
    print("ROS 2 is not installed, so this runs the detector without its nodes.")
    pipeline = Pipeline(Detector(load_model(get_config_path(DEFAULT_MODEL_FILE))))
    scene = BouncingScene()
    for index in range(DEMO_FRAME_COUNT):
        result = pipeline.process_image(scene.render_frame(index), index / scene.FRAME_RATE_HZ)
        evaluator.add_frame(result.tracks[0].ball if result.tracks else None, scene.get_ball(index))
        evaluator.add_image(result.draw_debug_image("annotated"))
    evaluator.finish()
    return 0
