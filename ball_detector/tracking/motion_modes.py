"""The types of motion among which `MotionFilter` switches."""

from typing import NamedTuple


class Mode(NamedTuple):
    """One type of motion. Lengths are in ball radii, so that they hold at any range."""

    duration_s: float
    entry_probability: float
    acceleration_noise: float  # the standard deviation of the velocity's random walk after 1 s
    jerk_noise: float = 0.0  # the same for the acceleration; at 0, the mode estimates none
    has_gravity: bool = False
    is_impulse: bool = False
    variance_factor: float = 1.0  # above 1, the measurements are worse than their covariance says


MODES = (
    Mode(2.0, 0.2, 1.0),  # lying or rolling
    Mode(2.0, 0.15, 1.0, has_gravity=True),  # in free fall
    Mode(2.0, 0.1, 0.1, 25.0),  # with any other steady acceleration
    Mode(0.5, 0.2, 0.1, 900.0),  # in a hand, in perspective, or seen from a turning camera
    Mode(0.01, 0.15, 1.0, 300.0, is_impulse=True),  # bouncing or struck
    Mode(2.0, 0.1, 1.0, variance_factor=8.0),
    Mode(1.0, 0.05, 4.0, variance_factor=100.0),
    Mode(1.0, 0.05, 4.0, 300.0, variance_factor=50.0),
)
