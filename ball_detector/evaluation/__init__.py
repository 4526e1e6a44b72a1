"""Score a detector on labelled frames, and explain its errors."""
