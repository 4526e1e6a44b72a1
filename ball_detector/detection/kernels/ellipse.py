"""Circle and ellipse fitting by iteratively reweighted least squares (IRLS).

The fit is Gauss-Newton with Tukey's biweight, so outliers have no influence. It reads a
`RayPoints` and returns a new `Ellipse`. Nothing here reads the image.
"""

import cython
import numpy as np

if not cython.compiled:
    from ball_detector.detection.kernels.uncompiled import *

BUILD_DIGEST = SOURCE_DIGEST
RAY_COS = np.cos(np.arange(RAY_COUNT) * 2 * np.pi / RAY_COUNT).tolist()
RAY_SIN = np.sin(np.arange(RAY_COUNT) * 2 * np.pi / RAY_COUNT).tolist()


@cython.final
@cython.freelist(64)
@cython.cclass
class Ellipse:
    """A circle or an ellipse, in pixels.

    Attributes
    ----------
    x, y : float
        The centre.
    radius : float
        The mean of the semi-axes, which are radius + elongation and radius - elongation.
    elongation_cos, elongation_sin : float
        elongation · cos 2t and elongation · sin 2t, for a major axis at the angle t.
    """

    def __init__(
        self,
        x: float,
        y: float,
        radius: float,
        elongation_cos: float = 0.0,
        elongation_sin: float = 0.0,
    ) -> None:
        self.x = x
        self.y = y
        self.radius = radius
        self.elongation_cos = elongation_cos
        self.elongation_sin = elongation_sin

    def get_parameters(self) -> tuple:
        """Return the constructor's five arguments."""
        return self.x, self.y, self.radius, self.elongation_cos, self.elongation_sin

    def __repr__(self) -> str:
        return f"Ellipse{self.get_parameters()}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ellipse) and self.get_parameters() == other.get_parameters()

    def __hash__(self) -> int:
        return hash(self.get_parameters())

    def __reduce__(self) -> tuple:
        return Ellipse, self.get_parameters()

    @cython.ccall
    @cython.exceptval(-1, check=False)
    def compute_elongation(self) -> cython.float:
        """Return half the difference between the semi-axes."""
        return sqrt(
            self.elongation_cos * self.elongation_cos + self.elongation_sin * self.elongation_sin
        )

    @cython.ccall
    @cython.exceptval(-1, check=True)
    def compute_signed_distance(self, x: cython.float, y: cython.float) -> cython.float:
        """Return the radial distance from the ellipse to a point, which is negative inside."""
        dx, dy = x - self.x, y - self.y
        distance = sqrt(dx * dx + dy * dy + SQUARED_EPSILON)
        if self.elongation_cos == 0 and self.elongation_sin == 0:
            return distance - self.radius
        cos, sin = dx / distance, dy / distance
        return distance - _compute_radial_distance(
            self.radius, self.elongation_cos, self.elongation_sin, cos, sin
        )


@cython.freelist(16)
@cython.cclass
class RayPoints:
    """One weighted point on each ray, in angular order. A weight of 0 marks a missing point."""

    def __init__(self) -> None:
        if not cython.compiled:
            self.x = create_zeros(RAY_COUNT)
            self.y = create_zeros(RAY_COUNT)
            self.weight = create_zeros(RAY_COUNT)


@cython.ccall
@cython.returns(Ellipse)
def create_ellipse(
    x: cython.float,
    y: cython.float,
    radius: cython.float,
    elongation_cos: cython.float,
    elongation_sin: cython.float,
) -> Ellipse:
    """Return an `Ellipse` without the cost of a Python call."""
    ellipse: Ellipse = Ellipse.__new__(Ellipse)
    ellipse.x = x
    ellipse.y = y
    ellipse.radius = radius
    ellipse.elongation_cos = elongation_cos
    ellipse.elongation_sin = elongation_sin
    return ellipse


@cython.cfunc
@cython.exceptval(-1, check=False)
def compute_radial_distances(
    ellipse: Ellipse, cos: cython.p_float, sin: cython.p_float, distances: cython.p_float
) -> cython.int:
    """Write to `distances` the radius of `ellipse` in each of RAY_COUNT directions."""
    radius = ellipse.radius
    elongation_cos, elongation_sin = ellipse.elongation_cos, ellipse.elongation_sin
    if elongation_cos == 0 and elongation_sin == 0:
        for ray in range(RAY_COUNT):
            distances[ray] = radius
    else:
        for ray in range(RAY_COUNT):
            distances[ray] = _compute_radial_distance(
                radius, elongation_cos, elongation_sin, cos[ray], sin[ray]
            )
    return 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _compute_radial_distance(
    radius: cython.float,
    elongation_cos: cython.float,
    elongation_sin: cython.float,
    cos: cython.float,
    sin: cython.float,
) -> cython.float:
    """Evaluate the polar equation of an ellipse about its centre."""
    projection = elongation_cos * (cos * cos - sin * sin) + 2 * elongation_sin * cos * sin
    squared_elongation = elongation_cos * elongation_cos + elongation_sin * elongation_sin
    divisor = abs(radius * radius + squared_elongation - 2 * radius * projection)
    return (radius * radius - squared_elongation) / sqrt(divisor + EPSILON)


@cython.ccall
@cython.returns(Ellipse)
def fit_ellipse(
    points: RayPoints,
    initial: Ellipse,
    initial_tolerance_px: cython.float,
    tolerance_px: cython.float,
    allows_elongation: cython.bint,
) -> Ellipse:
    """Return the robust fit to `points` near `initial`: a circle, unless `allows_elongation`.

    The maximum residual of an inlier shrinks from `initial_tolerance_px` to `tolerance_px`.
    """
    fitted = create_ellipse(
        initial.x,
        initial.y,
        initial.radius,
        initial.elongation_cos * allows_elongation,
        initial.elongation_sin * allows_elongation,
    )
    if allows_elongation:
        for iteration in range(ELLIPSE_ITERATION_COUNT):
            max_residual: cython.float = tolerance_px
            if iteration == 0:
                max_residual = initial_tolerance_px
            elif iteration == 1:
                max_residual = sqrt(initial_tolerance_px * tolerance_px)
            _step_gauss_newton(points, fitted, max_residual, ELLIPSE_PARAMETER_COUNT)
    else:
        _step_gauss_newton(points, fitted, initial_tolerance_px, CIRCLE_PARAMETER_COUNT)
        _step_gauss_newton(points, fitted, tolerance_px, CIRCLE_PARAMETER_COUNT)
    return fitted


@cython.cfunc
@cython.inline
def _step_gauss_newton(
    points: RayPoints,
    fitted: Ellipse,
    max_residual: cython.float,
    parameter_count: cython.Py_ssize_t,
) -> cython.int:
    """Update the first `parameter_count` parameters of `fitted` in place."""
    cos = cython.declare(RayArray)
    sin = cython.declare(RayArray)
    residuals = cython.declare(RayArray)
    weights = cython.declare(RayArray)
    jacobian = cython.declare(JacobianArray)  # a row for each parameter, and then the residuals
    system = cython.declare(SystemArray)  # the augmented normal equations
    compute_residuals(points, fitted, cos, sin, residuals)
    for ray in range(RAY_COUNT):
        jacobian[ray] = cos[ray]
        jacobian[RAY_COUNT + ray] = sin[ray]
        jacobian[2 * RAY_COUNT + ray] = 1
        jacobian[3 * RAY_COUNT + ray] = cos[ray] * cos[ray] - sin[ray] * sin[ray]
        jacobian[4 * RAY_COUNT + ray] = 2 * cos[ray] * sin[ray]
        jacobian[parameter_count * RAY_COUNT + ray] = residuals[ray]
        closeness: cython.float = 1 - residuals[ray] * residuals[ray] / (
            max_residual * max_residual
        )
        weights[ray] = points.weight[ray] * closeness * closeness * (closeness > 0)
    for row in range(parameter_count):
        for column in range(row, parameter_count + 1):
            total: cython.float = 0
            for ray in range(RAY_COUNT):
                total += (
                    weights[ray]
                    * jacobian[row * RAY_COUNT + ray]
                    * jacobian[column * RAY_COUNT + ray]
                )
            system[row * SYSTEM_COLUMN_COUNT + column] = total
        system[row * SYSTEM_COLUMN_COUNT + row] += (
            CIRCLE_DAMPING if row < CIRCLE_PARAMETER_COUNT else ELONGATION_DAMPING
        )
    _solve_symmetric(system, parameter_count)
    fitted.x += system[parameter_count]
    fitted.y += system[SYSTEM_COLUMN_COUNT + parameter_count]
    fitted.radius += system[2 * SYSTEM_COLUMN_COUNT + parameter_count]
    if parameter_count == ELLIPSE_PARAMETER_COUNT:
        fitted.elongation_cos += system[3 * SYSTEM_COLUMN_COUNT + parameter_count]
        fitted.elongation_sin += system[4 * SYSTEM_COLUMN_COUNT + parameter_count]
    return 0


@cython.ccall
@cython.exceptval(-1, check=False)
def compute_inlier_score(
    points: RayPoints, ellipse: Ellipse, tolerance_px: cython.float
) -> cython.float:
    """Return the sum over `points` of weight * max(0, 1 - (residual / tolerance_px)²)."""
    cos = cython.declare(RayArray)
    sin = cython.declare(RayArray)
    residuals = cython.declare(RayArray)
    total: cython.float = 0
    compute_residuals(points, ellipse, cos, sin, residuals)
    for ray in range(RAY_COUNT):
        closeness = 1 - residuals[ray] * residuals[ray] / (tolerance_px * tolerance_px)
        total += points.weight[ray] * closeness * (closeness > 0)
    return total


@cython.cfunc
@cython.exceptval(-1, check=False)
def compute_residuals(
    points: RayPoints,
    ellipse: Ellipse,
    cos: cython.p_float,
    sin: cython.p_float,
    residuals: cython.p_float,
) -> cython.int:
    """Write each point's direction from the centre, and its signed distance from `ellipse`."""
    radial_distances = cython.declare(RayArray)
    for ray in range(RAY_COUNT):
        dx, dy = points.x[ray] - ellipse.x, points.y[ray] - ellipse.y
        distance = sqrt(dx * dx + dy * dy + SQUARED_EPSILON)
        cos[ray], sin[ray] = dx / distance, dy / distance
        residuals[ray] = distance
    compute_radial_distances(ellipse, cos, sin, radial_distances)
    for ray in range(RAY_COUNT):
        residuals[ray] -= radial_distances[ray]
    return 0


@cython.cfunc
@cython.exceptval(-1, check=False)
def fit_circle_to_triplet(
    points: RayPoints, first_ray: cython.int, ray_step: cython.int, circle: Ellipse
) -> cython.bint:
    """Set `circle` to three points' circumcircle. Return whether they exist and are convex."""
    second_ray = (first_ray + ray_step) % RAY_COUNT
    third_ray = (first_ray + 2 * ray_step) % RAY_COUNT
    ax, ay = points.x[second_ray] - points.x[first_ray], points.y[second_ray] - points.y[first_ray]
    bx, by = points.x[third_ray] - points.x[first_ray], points.y[third_ray] - points.y[first_ray]
    determinant = 2 * (ax * by - ay * bx)
    if (
        determinant
        * points.weight[first_ray]
        * points.weight[second_ray]
        * points.weight[third_ray]
        < MIN_TRIPLET_DETERMINANT
    ):
        return False
    a, b = (ax * ax + ay * ay) / determinant, (bx * bx + by * by) / determinant
    dx, dy = by * a - ay * b, ax * b - bx * a
    circle.x, circle.y = points.x[first_ray] + dx, points.y[first_ray] + dy
    circle.radius = sqrt(dx * dx + dy * dy)
    return True


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def _solve_symmetric(system: cython.p_float, size: cython.Py_ssize_t) -> cython.int:
    """Do Gaussian elimination on the upper triangle. The solution replaces the last column."""
    stride: cython.Py_ssize_t = SYSTEM_COLUMN_COUNT
    for pivot in range(size):
        inverse = 1 / system[pivot * stride + pivot]
        for row in range(pivot + 1, size):
            factor = system[pivot * stride + row] * inverse
            for column in range(row, size + 1):
                system[row * stride + column] -= factor * system[pivot * stride + column]
        system[pivot * stride + pivot] = inverse
    for row in range(size - 1, -1, -1):
        value: cython.float = system[row * stride + size]
        for column in range(row + 1, size):
            value -= system[row * stride + column] * system[column * stride + size]
        system[row * stride + size] = value * system[row * stride + row]
    return 0
