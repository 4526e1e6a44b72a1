"""`python -m ball_detector.ros NODE`: start a node where there is no `ros2 run`."""

import sys

from ball_detector.ros.main import run_node

EXECUTABLES = ("detector_node", "calibration_node", "player_node", "web_node", "demo_node")
if len(sys.argv) < 2 or sys.argv[1] not in EXECUTABLES:
    sys.exit(f"usage: python -m ball_detector.ros {{{','.join(EXECUTABLES)}}} [--ros-args ...]")
sys.exit(run_node(sys.argv.pop(1)))
