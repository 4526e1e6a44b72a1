"""Rendered scenes with known ground truth, and the evaluation of the demo."""
