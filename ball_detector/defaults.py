"""Defaults that the command line, the nodes and the API share. This module has no imports."""

COLOR_NAME = "ball"
DETECTOR_NODE_NAME = "ball_detector"
COMMAND_AFTER_COLCON = "ros2 run ball_detector ball_detector"
SPACES = ("chroma", "rgb", "hue")
SPACE = SPACES[0]
COVARIANCES = ("full", "diagonal")
COVARIANCE = COVARIANCES[0]
TARGETS = ("nearest", "central", "score")
TARGET = TARGETS[0]
DEBUG_IMAGES = {
    "annotated": "the frame with the detections and rejected regions drawn on it",
    "mask": "255 on the detected balls",
    "segmentation": "255 on every pixel that passes the colour test",
    "likelihood": "each pixel's colour likelihood above the threshold",
}
MIN_SCORE = 0.5
MAX_REGIONS = 64
TRACK_TIMEOUT_S = 1.2
RECOVERY_TIME_S = 0.5
MAX_CALIBRATION_FRAMES = 150
WEB_HOST = "127.0.0.1"
WEB_PORT = 8642
DEMO_IMAGE = "demo.png"
