"""Image, video, bag, CSV and text input and output."""
