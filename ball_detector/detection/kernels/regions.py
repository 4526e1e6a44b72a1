"""Propose a ball from its colour alone: the moment ellipse of the region around a seed.

This finds a ball whose edge is poor, as in a streak or a hand. As in CAMShift, the region is traced
again from its own ellipse until that converges. It reads the image, and overwrites the sampler's
`rings`.
"""

import cython

from ball_detector.detection.kernels import tuning
from ball_detector.detection.kernels.consensus import RadialScan
from ball_detector.detection.kernels.ellipse import Ellipse, RayPoints
from ball_detector.detection.kernels.sampling import ImageSampler
from ball_detector.detection.kernels.seeding import Seed

if not cython.compiled:
    from ball_detector.detection.kernels.edges import *
    from ball_detector.detection.kernels.ellipse import *
    from ball_detector.detection.kernels.uncompiled import *

MIN_FILL_FRACTION = cython.declare(cython.float, tuning.MIN_FILL_FRACTION)
MAX_ASPECT_RATIO = cython.declare(cython.float, tuning.MAX_ASPECT_RATIO)


@cython.ccall
@cython.returns(Ellipse)
def propose_region(sampler: ImageSampler, scan: RadialScan, seed: Seed) -> Ellipse:
    """Return the ellipse of the region that `scan` traced, or None if that is not elliptical."""
    ellipse = compute_moment_ellipse(scan.boundary_points)
    for _iteration in range(MAX_TRACE_COUNT):
        if ellipse is None:
            return None
        boundary = _trace_boundary(sampler, seed, ellipse)
        if boundary is None:
            return None
        previous, ellipse = ellipse, compute_moment_ellipse(boundary)
        if ellipse is not None and has_converged(previous, ellipse):
            return ellipse
    return None


@cython.ccall
@cython.returns(Ellipse)
def compute_moment_ellipse(polygon: RayPoints) -> Ellipse:
    """Return the ellipse with a polygon's centroid and second moments, by Green's theorem.

    Return None if it is too long, or if the polygon's area is too small a fraction of its own.
    """
    xs = cython.declare(RayArray)
    ys = cython.declare(RayArray)
    next_xs = cython.declare(RayArray)
    next_ys = cython.declare(RayArray)
    for ray in range(RAY_COUNT):  # relative to one vertex, since the sums have single precision
        xs[ray], ys[ray] = polygon.x[ray] - polygon.x[0], polygon.y[ray] - polygon.y[0]
    for ray in range(RAY_COUNT - 1):
        next_xs[ray], next_ys[ray] = xs[ray + 1], ys[ray + 1]
    next_xs[RAY_COUNT - 1] = next_ys[RAY_COUNT - 1] = 0
    area: cython.float = 0
    mean_x: cython.float = 0
    mean_y: cython.float = 0
    xx: cython.float = 0
    xy: cython.float = 0
    yy: cython.float = 0
    for ray in range(RAY_COUNT):
        x, y, next_x, next_y = xs[ray], ys[ray], next_xs[ray], next_ys[ray]
        triangle_area: cython.float = (x * next_y - next_x * y) / 2
        area += triangle_area
        mean_x += triangle_area * (x + next_x) / 3
        mean_y += triangle_area * (y + next_y) / 3
        xx += triangle_area * (x * x + x * next_x + next_x * next_x) / 6
        yy += triangle_area * (y * y + y * next_y + next_y * next_y) / 6
        xy += triangle_area * (x * (2 * y + next_y) + next_x * (y + 2 * next_y)) / 12
    if not area > 1:
        return None
    mean_x, mean_y = mean_x / area, mean_y / area
    xx, yy = xx / area - mean_x * mean_x, yy / area - mean_y * mean_y
    xy = xy / area - mean_x * mean_y
    # The map from the unit circle to the ellipse is twice the covariance's matrix square root.
    root_determinant = sqrt(max(1e-6, xx * yy - xy * xy))
    radius = sqrt(xx + yy + 2 * root_determinant)
    ellipse = create_ellipse(
        polygon.x[0] + mean_x, polygon.y[0] + mean_y, radius, (xx - yy) / radius, 2 * xy / radius
    )
    elongation = ellipse.compute_elongation()
    is_filled: cython.bint = area > MIN_FILL_FRACTION * 4 * PI_FLOAT * root_determinant
    is_short: cython.bint = radius + elongation < MAX_ASPECT_RATIO * (radius - elongation)
    return ellipse if is_filled and is_short else None


@cython.cfunc
@cython.returns(RayPoints)
def _trace_boundary(sampler: ImageSampler, seed: Seed, ellipse: Ellipse) -> RayPoints:
    """Return where the seed's colour ends on each ray of `ellipse`, or None if it does not end."""
    rings, cutoff = sampler.rings, seed.llr_cutoff
    last_inside = cython.declare(RayArray)  # the index of each ray's last foreground ring
    for ring in range(TRACE_RING_COUNT):
        rings.set_elliptical_ring(ring, ellipse, TRACE_SPACING * (ring + 2))
    sampler.read_rings(0, TRACE_RING_COUNT, seed.color_class.index, False)
    for ray in range(RAY_COUNT):
        last_inside[ray] = -1
    for ring in range(TRACE_RING_COUNT):
        position: cython.float = ring
        for ray in range(RAY_COUNT):
            # A ray crosses any gap inside the ellipse, and no gap outside it.
            is_connected: cython.float = (position - last_inside[ray] < 2) | (
                TRACE_SPACING * (position + 2) < 1.1
            )
            is_foreground: cython.float = rings.llr[ring * RAY_COUNT + ray] >= cutoff
            last_inside[ray] += is_connected * is_foreground * (position - last_inside[ray])
    boundary = RayPoints()
    open_count: cython.int = 0
    for ray in range(RAY_COUNT):
        open_count += last_inside[ray] == TRACE_RING_COUNT - 1
        scale: cython.float = (last_inside[ray] + 2.5) / 2  # of the first ring
        boundary.x[ray] = ellipse.x + scale * (rings.x[ray] - ellipse.x)
        boundary.y[ray] = ellipse.y + scale * (rings.y[ray] - ellipse.y)
    return boundary if open_count <= MAX_OPEN_RAY_COUNT else None
