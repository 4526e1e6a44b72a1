"""Detect balls in one frame. docs/maths.md describes the stages, and `kernels` implements them."""

from ball_detector.compiled import validate_build

# Uncompiled, the kernels would work, but hundreds of times too slowly.
validate_build()
