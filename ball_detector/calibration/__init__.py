"""Capture frames of a ball, and fit, validate and save its colour model."""
