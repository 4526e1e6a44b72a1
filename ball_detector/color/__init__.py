"""Colour models: Gaussians, spaces, light, the lookup table and the model file."""
