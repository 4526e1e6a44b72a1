"""The `ball_detector` command."""
