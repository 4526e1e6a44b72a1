"""What the tests and the benchmarks share: scenes, encoders, a bag writer and a process rig."""
