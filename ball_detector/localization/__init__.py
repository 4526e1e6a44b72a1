"""Convert detections to metres, in the camera's optical frame and on the ground plane."""
