"""The detector's tunable constants. `make ablation` measures the effect of each.

A name ends in its unit. NATS are of the colour's log-likelihood ratio, from the model's threshold.
RADII are multiples of the seed's or the candidate's radius, and CELLS are steps of the grid.
Colour differences are in grey levels.
"""

# Seeding
GRID_STEP_RADII = 1.6  # of the minimum radius; up to this step, every ball contains a cell
LOW_THRESHOLD_NATS = -1.2  # the low hysteresis threshold
ISOLATION_DROP_NATS = 3.0  # a cell this far below a seed counts as background around it
INNER_RING_RADII = 1.15  # the two rings on which isolation is measured
OUTER_RING_RADII = 1.4
# A seed needs an isolation of MIN_ISOLATION + ISOLATION_SIZE_PENALTY / (radius in cells)
# + ISOLATION_PENALTY_PER_NAT * (its deficit below the ball's median colour).
MIN_ISOLATION = 0.08
ISOLATION_SIZE_PENALTY = 0.6
ISOLATION_PENALTY_PER_NAT = 0.075
# Or, with this larger drop, one of weak colour needs MIN_WEAK_ISOLATION + the size penalty.
WEAK_SEED_DROP_NATS = 6.5
MIN_WEAK_ISOLATION = 0.3
VISITED_RADII = 0.7  # around a seed, in which no seed of a similar size is tried
MIN_SOLIDITY = 0.45  # the fraction of the pixels around a one-cell seed that must have its colour

# Radial scan and consensus
CUTOFF_DROP_NATS = 5.3  # below a seed, where its region ends
FIRST_RING_RADII = 0.55
RING_SPACING_FRACTION = 0.17  # of a ring's radius
MAX_GAP_RADII = 1.2  # of a finger, cord or highlight that a ray may cross
MAX_UNFINISHED_RAYS = 3.0  # beyond three seed radii, the scan stops with this many still open
MIN_INNER_EDGE_CONTRAST = 12.0  # between consecutive samples of a ray
INNER_EDGE_DECAY = 2.0  # per seed radius beyond the first, so that near edges are preferred
INNER_EDGE_WEIGHT = 0.8  # relative to a boundary point
CONSENSUS_TOLERANCE_PX = 0.8  # the residual of an inlier, plus a fraction of its radial distance
CONSENSUS_TOLERANCE_FRACTION = 0.09
NEIGHBOR_SIZE_BONUS = 0.7  # the relative gain in score for having a touching ball's radius
# As a fraction of the unoccluded rays, a circle needs a score of MIN_CONSENSUS, and of
# CONSENSUS_SIZE_PENALTY * (1 + minimum radius / radius) + CONSENSUS_PENALTY_PER_NAT * deficit.
MIN_CONSENSUS = 0.32
CONSENSUS_SIZE_PENALTY = 0.21
CONSENSUS_PENALTY_PER_NAT = 0.045
EARLY_EXIT_CONSENSUS = 0.75  # of all rays
ELONGATION_PENALTY = 0.5  # of all rays, times an ellipse's elongation over its radius
MIN_ROUNDNESS = 2.5  # an ellipse's radius over its elongation
ENCLOSED_RAY_FRACTION = 0.3  # with more rays occluded, a seed is inside a cluster of balls

# Edges
SEARCH_BAND_RADII = 0.25  # on each side of the ellipse
MIN_SEARCH_BAND_PX = 3.0
INTENSITY_WEIGHT = 0.35  # relative to chroma, since shadows have edges too
EDGE_DROP_NATS = 2.0  # across an edge at which the ball's colour ends
# Over this range of widths, an edge moves from its gradient's peak to its gradient's centroid.
WIDE_EDGE_START_SAMPLES = 3.5
WIDE_EDGE_RANGE_SAMPLES = 2.0
EDGE_TOLERANCE_PX = 0.35  # the residual of an inlier is the sum of these three terms
EDGE_TOLERANCE_RADII = 0.05
EDGE_TOLERANCE_BLUR_FRACTION = 0.12
OCCLUDED_EDGE_WEIGHT = 0.3  # of an edge point inside an accepted ball
BACKGROUND_EDGE_WEIGHT = 0.2  # of one without the ball's colour on its inner side
MIN_ELLIPSE_GAIN_RAYS = 2.5  # the inlier score by which an ellipse must exceed a circle
CONVERGENCE_RADII = 0.1  # after a larger update, the edges are sought again
MIN_INLIER_FRACTION = 0.38  # of the visible rays

# Region proposals
MIN_FILL_FRACTION = 0.8  # a region's area over that of its moment ellipse
MAX_ASPECT_RATIO = 5.5

# Acceptance and suppression
GATE_MARGIN_LOG_ODDS = 4.0  # if the gate is this far below the threshold, the network is not run
GATE_WEIGHT = 0.3  # in the final log-odds; the linear gate errs less on an unfamiliar ball
SPLIT_BLUR_RATIO = 1.0  # an ellipse's elongation over its mean blur, below which it is one ball
# An ellipse with fewer inliers is taken for two balls if a circle at one end has these log-odds.
MAX_SPLIT_INLIER_FRACTION = 0.75
SPLIT_LOG_ODDS = 1.5
MIN_RADIUS_FRACTION = 0.65  # of `min_radius`, which allows for measurement error
CONFIDENT_LOG_ODDS = 3.0  # below this, a seed's other proposals and the other seeds compete
MAX_OVERLAP_FRACTION = 0.8  # of a candidate's area, in accepted balls
DUPLICATE_DEPTH_RADII = 0.7  # a candidate this far inside a ball of a similar size is a duplicate
DUPLICATE_RADIUS_RATIO = 1.4
FRAGMENT_DEPTH_RADII = 0.6  # an accepted ball this far inside a later one was a fragment of it
RESEED_RADII = 2.3  # around an accepted ball, in which seeds are tried again
BUDGET_PER_BALL = 4.0  # candidates that an accepted ball adds to the budget

# Measurement. These change no error count; benchmarks/precision.py and the tests evaluate them.
SMALL_BALL_RADIUS_PX = 6.5  # a smaller ball's edges are sampled at half-pixel spacing
SMALL_BALL_BAND_PX = 1.5
SHADING_FRACTION = 0.9  # of a gradient along the ball's own colour, which is treated as shading
MIN_SHADING_BLUR_PX = 0.7  # between these blurs, the edges are measured again without shading
MAX_SHADING_BLUR_PX = 4.0
CURVATURE_BIAS_PX2 = 0.5  # divided by the radius, the inward bias of a curved edge
MAX_LENS_ELONGATION_RADII = 0.17  # any further elongation is motion blur
MASK_DROP_NATS = 4.5  # pixels down to this far below a ball's mean always belong to its mask
