"""Gaussians and their mixtures: maximum-likelihood fits and log-densities.

Samples are arrays of shape (N, D). A `period` makes the axes circular, as hue is.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ball_detector.arrays import Array
from ball_detector.errors import ModelError

MAX_EM_SAMPLES = 6000
SEED = 0
_BLOCK_SIZE = 50_000  # densities that are computed together, which fit in the processor's cache


def wrap_angle(difference: Array, period: float | None) -> Array:
    """Wrap differences on a circular axis to [-period / 2, period / 2)."""
    if period is None:
        return difference
    with np.errstate(invalid="ignore"):  # a grey pixel's hue is NaN, which NumPy 1.21 warns of
        return (difference + period / 2) % period - period / 2


def subsample(samples: Array, limit: int) -> Array:
    """Return at most `limit` rows, the same ones on every run."""
    if len(samples) <= limit:
        return samples
    return samples[np.random.default_rng(SEED).choice(len(samples), limit, replace=False)]


def _validate_samples(samples: ArrayLike) -> Array:
    rows = np.asarray(samples, float)
    rows = rows[:, None] if rows.ndim == 1 else rows
    if rows.ndim != 2 or not rows.size or not np.isfinite(rows).all():
        raise ModelError(f"samples have shape {rows.shape}; give finite values of shape (N, D)")
    return rows


def _unwrap_samples(samples: Array, period: float | None) -> Array:
    """Unwrap a circular axis around the circular mean, so that linear statistics apply."""
    if period is None:
        return samples
    direction = np.exp(2j * np.pi * samples / period).mean(0)
    center = np.angle(direction) * period / (2 * np.pi)
    return center + wrap_angle(samples - center, period)


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A multivariate normal distribution.

    Attributes
    ----------
    mean : ndarray, shape (D,)
    covariance : ndarray, shape (D, D)
        Symmetric and positive semidefinite. It is never altered.
    variance_floor : float
        Densities use a covariance whose principal variances are at least this.
    period : float or None
        Makes every axis circular, such as 360 for hue.
    """

    mean: Array
    covariance: Array
    variance_floor: float = 1e-9
    period: float | None = None

    def __post_init__(self) -> None:
        mean, covariance = np.array(self.mean, float), np.array(self.covariance, float)
        if mean.ndim != 1 or not mean.size or not np.isfinite(mean).all():
            raise ModelError(f"mean is {mean.tolist()}; give a list of finite numbers")
        size = len(mean)
        if covariance.shape != (size, size) or not np.isfinite(covariance).all():
            raise ModelError(
                f"covariance is {covariance.tolist()}; give {size} rows of {size} finite numbers"
            )
        # The tolerance allows for numbers that were rounded when they were typed.
        scale = max(np.abs(covariance).max(), 1e-12)
        asymmetry = np.abs(covariance - covariance.T)
        if asymmetry.max() > 1e-3 * scale:
            row, column = divmod(int(asymmetry.argmax()), size)
            raise ModelError(
                f"covariance is not symmetric: row {row + 1}, column {column + 1} is "
                f"{covariance[row, column]:g} but its transpose has {covariance[column, row]:g}; "
                "make them equal"
            )
        min_eigenvalue = np.linalg.eigvalsh(covariance)[0]
        if min_eigenvalue < -1e-6 * scale:
            raise ModelError(
                f"covariance is indefinite (it has the eigenvalue {min_eigenvalue:g}); "
                "check its signs, or fit it again"
            )
        if not 0 < self.variance_floor < math.inf:
            raise ModelError(f"variance_floor is {self.variance_floor}; give a number above 0")
        for name, value in (("mean", mean), ("covariance", covariance)):
            value.flags.writeable = False
            object.__setattr__(self, name, value)

    @classmethod
    def fit(
        cls,
        samples: ArrayLike,
        *,
        diagonal: bool = False,
        variance_floor: float = 1e-9,
        period: float | None = None,
        weights: Array | None = None,
    ) -> Gaussian:
        """Return the maximum-likelihood Gaussian: the samples' mean, and their scatter over N.

        Parameters
        ----------
        samples : array_like, shape (N, D)
        diagonal : bool
            Whether to treat the axes as independent.
        variance_floor, period
            As the attributes.
        weights : ndarray, shape (N,), optional
        """
        rows = _unwrap_samples(_validate_samples(samples), period)
        mean = np.average(rows, axis=0, weights=weights)
        covariance = np.atleast_2d(np.cov(rows.T, bias=True, aweights=weights))
        covariance = np.diag(np.diag(covariance)) if diagonal else (covariance + covariance.T) / 2
        return cls(mean % period if period else mean, covariance, variance_floor, period)

    def principal_axes(self) -> tuple[Array, Array]:
        """Return the variances (D,), largest first, and their unit directions as rows (D, D)."""
        variances, directions = np.linalg.eigh(self.covariance)
        return variances[::-1], directions.T[::-1]

    @cached_property
    def cholesky(self) -> Array:
        """The lower-triangular L for which L Lᵀ is the floored covariance."""
        variances, directions = self.principal_axes()
        min_variance = max(
            self.variance_floor, 1e-12 * variances[0]
        )  # keeps it factorable in float64
        return np.linalg.cholesky(directions.T * np.maximum(variances, min_variance) @ directions)

    def compute_squared_distance(self, points: ArrayLike) -> Array:
        """Return the squared Mahalanobis distance of points (..., D), with shape (...)."""
        whitened = self.whitening @ self.compute_offsets(points)
        return np.einsum("dn,dn->n", whitened, whitened).reshape(np.shape(points)[:-1])

    @cached_property
    def whitening(self) -> Array:
        """The inverse of `cholesky`, which turns offsets into standard deviations."""
        return np.linalg.inv(self.cholesky)

    def compute_offsets(self, points: ArrayLike) -> Array:
        """Return points (..., D) minus the mean, as (D, N), since NumPy is faster on long rows."""
        rows = np.asarray(points, float)
        if rows.shape[-1:] != self.mean.shape:
            raise ModelError(f"points have shape {rows.shape}; give shape (N, {len(self.mean)})")
        columns = rows.reshape(-1, len(self.mean)).T
        return wrap_angle(np.subtract(columns, self.mean[:, None], order="C"), self.period)

    def mahalanobis(self, points: ArrayLike) -> Array:
        """Return the Mahalanobis distance of points (..., D) from the mean, with shape (...)."""
        return np.sqrt(self.compute_squared_distance(points))

    def log_density(self, points: ArrayLike) -> Array:
        """Return the natural logarithm of the density at points (..., D), with shape (...)."""
        log_norm = np.log(np.diag(self.cholesky)).sum() + len(self.mean) / 2 * math.log(math.tau)
        return -0.5 * self.compute_squared_distance(points) - log_norm


@dataclass(frozen=True, eq=False)
class Mixture:
    """A Gaussian mixture.

    Attributes
    ----------
    weights : tuple of float
        Positive, and normalized to sum to 1.
    components : tuple of Gaussian
    """

    weights: tuple[float, ...]
    components: tuple[Gaussian, ...]

    def __post_init__(self) -> None:
        total = math.fsum(self.weights)
        is_valid = all(weight > 0 for weight in self.weights) and 0 < total < math.inf
        if not is_valid or len(self.weights) != len(self.components):
            raise ModelError(
                f"weights are {list(self.weights)}; give each Gaussian a weight above 0"
            )
        scale = 1.0 if math.isclose(total, 1) else total  # a saved model reloads bit for bit
        object.__setattr__(self, "weights", tuple(float(w / scale) for w in self.weights))

    @classmethod
    def fit(
        cls,
        samples: ArrayLike,
        components: int = 1,
        *,
        diagonal: bool = False,
        variance_floor: float = 1e-9,
        period: float | None = None,
    ) -> Mixture:
        """Fit a mixture by expectation-maximization (EM), with a fixed seed.

        Parameters
        ----------
        samples : array_like, shape (N, D)
            With several components, more than 6,000 are subsampled.
        components : int
            The maximum number of Gaussians. One that explains no sample is omitted.
        diagonal, variance_floor, period
            As in `Gaussian.fit`.
        """
        if components < 1:
            raise ModelError(f"components is {components}; give 1 or more")
        rows = _unwrap_samples(_validate_samples(samples), period)
        responsibilities = np.ones((len(rows), 1))
        if components > 1:
            rows = subsample(rows, MAX_EM_SAMPLES)
            responsibilities = _run_em(rows, components, diagonal, variance_floor)
        # The last M step is done here, since scikit-learn's adds its regularizer to the
        # covariances.
        columns = sorted((s for s in responsibilities.T if s.sum() >= 0.5), key=lambda s: -s.sum())
        return cls(
            tuple(column.sum() for column in columns),
            tuple(
                Gaussian.fit(
                    rows, diagonal=diagonal, variance_floor=variance_floor, period=period, weights=s
                )
                for s in columns
            ),
        )

    @classmethod
    def blend(cls, parts: Sequence[tuple[float, Mixture]]) -> Mixture:
        """Return one mixture holding each (weight, mixture) part."""
        return cls(
            tuple(part_weight * weight for part_weight, part in parts for weight in part.weights),
            tuple(gaussian for _, part in parts for gaussian in part.components),
        )

    def log_density(self, points: ArrayLike) -> Array:
        """Return the natural logarithm of the density at points (..., D), with shape (...)."""
        first = self.components[0]
        if first.period:  # then each component wraps a point's offset differently
            pairs = zip(self.weights, self.components)
            return _log_sum_exp(np.array([math.log(w) + g.log_density(points) for w, g in pairs]))
        offsets = first.compute_offsets(points)
        powers = np.vstack([offsets, np.ones(offsets.shape[1])])
        rows, columns = np.triu_indices(len(powers))
        blocks = np.array_split(
            powers, 1 + powers.shape[1] * len(self.weights) // _BLOCK_SIZE, axis=1
        )
        densities = [
            _log_sum_exp(self._quadratic_forms @ (part[rows] * part[columns])) for part in blocks
        ]
        return np.concatenate(densities).reshape(np.shape(points)[:-1])

    @cached_property
    def _quadratic_forms(self) -> Array:
        """Each weighted log-density, as a quadratic in the offsets from the first mean.

        A row has a coefficient for each product of two of (offsets..., 1). One matrix product
        then evaluates all the components at once.
        """
        quadratics = []
        for weight, gaussian in zip(self.weights, self.components):
            shift = gaussian.whitening @ (self.components[0].mean - gaussian.mean)
            whitening = np.column_stack([gaussian.whitening, shift])
            form = -0.5 * whitening.T @ whitening
            form[-1, -1] += math.log(weight) + gaussian.log_density(gaussian.mean)
            quadratics.append((2 * form - np.diag(np.diag(form)))[np.triu_indices(len(form))])
        return np.array(quadratics)

    def compute_squared_distance(self, points: ArrayLike) -> Array:
        """Return the squared Mahalanobis distance to the nearest component."""
        return np.min(
            [gaussian.compute_squared_distance(points) for gaussian in self.components], axis=0
        )

    def sample(self, count: int) -> Array:
        """Return about `count` points (N, D) drawn from the mixture, the same on every run."""
        rng = np.random.default_rng(SEED)
        return np.vstack(
            [
                g.mean + rng.standard_normal((math.ceil(w * count), len(g.mean))) @ g.cholesky.T
                for w, g in zip(self.weights, self.components)
            ]
        )

    def merge_components(self) -> Gaussian:
        """Return the single Gaussian with the same mean and covariance (moment matching)."""
        first = self.components[0]
        means = np.array([gaussian.mean for gaussian in self.components])
        between = Gaussian.fit(means, period=first.period, weights=np.array(self.weights))
        within = sum(w * g.covariance for w, g in zip(self.weights, self.components))
        return replace(first, mean=between.mean, covariance=between.covariance + within)

    def reduce_components(self, limit: int) -> Mixture:
        """Return at most `limit` components, by greedily merging the nearest pairs."""
        parts = [(w, Mixture((1.0,), (g,))) for w, g in zip(self.weights, self.components)]
        while len(parts) > limit:
            means = np.array([part.components[0].mean for _, part in parts])
            distances = np.array([part.compute_squared_distance(means) for _, part in parts])
            distances = distances + distances.T + np.diag(np.full(len(parts), np.inf))
            first, second = sorted(divmod(int(distances.argmin()), len(parts)))
            pair = [parts.pop(second), parts.pop(first)]
            merged = Mixture((1.0,), (Mixture.blend(pair).merge_components(),))
            parts.append((pair[0][0] + pair[1][0], merged))
        return Mixture.blend(parts)


def _log_sum_exp(terms: Array) -> Array:
    """Return ln of the sum of exp(terms) over the first axis. This overwrites the terms."""
    peak = terms.max(0)
    terms -= peak
    # Terms far below the peak add nothing, and exp is slow where it underflows.
    return peak + np.log(np.exp(np.maximum(terms, -50, out=terms), out=terms).sum(0))


def _run_em(rows: Array, components: int, diagonal: bool, min_variance: float) -> Array:
    """Run EM and return the responsibilities (N, K)."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    components = min(components, len(np.unique(rows, axis=0)))
    if components == 1:
        return np.ones((len(rows), 1))
    # Standardizing keeps the widest axis from dominating the k-means initialization.
    stddev = np.sqrt(rows.var(0) + min_variance)
    scaled = rows / stddev
    em = GaussianMixture(
        components,
        covariance_type="diag" if diagonal else "full",
        reg_covar=max(min_variance / stddev.max() ** 2, min_variance / stddev.min() ** 2 / 4, 1e-6),
        max_iter=40,
        tol=2e-3,
        random_state=SEED,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # every iterate is a valid mixture
        return em.fit(scaled).predict_proba(scaled)
