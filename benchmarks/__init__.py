"""Measurements of speed and accuracy. The tests share its rendered scenes."""
