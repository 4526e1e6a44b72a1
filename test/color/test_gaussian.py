import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import mahalanobis

from ball_detector import Gaussian, Mixture, fit_pixels
from ball_detector.errors import ModelError


def create_random_gaussian(rng):
    factor = rng.normal(0, 8, (3, 3))
    return Gaussian(rng.uniform(60, 200, 3), factor @ factor.T + np.eye(3))


@pytest.mark.parametrize("seed", range(5))
def test_density_and_distance_match_scipy(seed):
    rng = np.random.default_rng(seed)
    gaussian = create_random_gaussian(rng)
    points = rng.uniform(0, 255, (50, 3))
    reference = stats.multivariate_normal(gaussian.mean, gaussian.covariance)
    assert gaussian.log_density(points) == pytest.approx(reference.logpdf(points), rel=1e-9)
    precision = np.linalg.inv(gaussian.covariance)
    distances = [mahalanobis(point, gaussian.mean, precision) for point in points]
    assert gaussian.mahalanobis(points) == pytest.approx(distances, rel=1e-9)


@pytest.mark.parametrize(
    ("component_count", "shape"), [(1, ()), (2, (0,)), (3, (5, 7)), (60, (3000,))]
)
def test_mixture_density_is_the_weighted_sum(component_count, shape):
    rng = np.random.default_rng(component_count)
    gaussians = tuple(
        create_random_gaussian(np.random.default_rng(seed)) for seed in range(component_count)
    )
    mixture = Mixture(tuple(rng.uniform(0.01, 1, component_count)), gaussians)
    points = rng.uniform(0, 255, (*shape, 3))
    terms = [
        np.log(weight) + gaussian.log_density(points)
        for weight, gaussian in zip(mixture.weights, gaussians)
    ]
    assert mixture.log_density(points) == pytest.approx(np.logaddexp.reduce(terms), rel=1e-9)


def test_gaussian_fit_returns_the_maximum_likelihood_estimate():
    samples = [[0, 0], [2, 2], [4, 2], [2, 0]]
    full = Gaussian.fit(samples)
    diagonal = Gaussian.fit(samples, diagonal=True)
    assert full.mean == pytest.approx([2, 1])
    assert full.covariance == pytest.approx(np.array([[2, 1], [1, 1]]))
    assert diagonal.covariance == pytest.approx(np.diag([2, 1]))


def test_principal_axes_reconstruct_the_covariance():
    gaussian = create_random_gaussian(np.random.default_rng(3))
    variances, directions = gaussian.principal_axes()
    assert list(variances) == sorted(variances, reverse=True)
    assert directions.T * variances @ directions == pytest.approx(gaussian.covariance)


def test_hue_model_wraps_around_zero_degrees():
    model = fit_pixels([[200, 20, 38], [200, 38, 20]] * 10, "hue")
    (gaussian,) = model.ball.components
    assert min(gaussian.mean[0], 360 - gaussian.mean[0]) < 1e-3
    assert gaussian.covariance[0, 0] == pytest.approx(36, rel=1e-3)
    red, cyan, grey = model.compute_margin([[210, 25, 25], [20, 200, 200], [100, 100, 100]])
    assert red > 0 > max(cyan, grey)


@pytest.mark.parametrize("space", ["rgb", "hue", "chroma"])
@pytest.mark.parametrize("component_count", [1, 3])
def test_variance_floor_allows_a_fit_to_identical_pixels(space, component_count):
    model = fit_pixels([[255, 120, 0]] * 50, space, component_count)
    assert np.abs(model.ball.components[0].covariance).max() < 1e-12
    assert model.compute_margin([255, 120, 0]) > 0 > model.compute_margin([120, 255, 0])


def test_em_recovers_a_mixture_deterministically():
    true_mixture = Mixture(
        (0.7, 0.3),
        (Gaussian([60, 60, 60], np.eye(3) * 25), Gaussian([160, 90, 40], np.eye(3) * 50)),
    )
    samples = true_mixture.sample(30_000)
    fitted = Mixture.fit(samples, 2)
    refitted = Mixture.fit(samples, 2)
    assert fitted.weights == pytest.approx(true_mixture.weights, abs=0.02)
    components = zip(fitted.components, true_mixture.components, refitted.components)
    for actual, expected, repeated in components:
        assert actual.mean == pytest.approx(expected.mean, abs=0.6)
        assert actual.covariance == pytest.approx(expected.covariance, abs=5)
        assert np.array_equal(actual.covariance, repeated.covariance)


def test_reduce_components_matches_the_fit_of_the_pooled_samples():
    rng = np.random.default_rng(0)
    counts_by_mean = {50: 100, 52: 300, 200: 50}
    clusters = [rng.normal(mean, 5, (count, 3)) for mean, count in counts_by_mean.items()]
    mixture = Mixture(tuple(map(len, clusters)), tuple(map(Gaussian.fit, clusters)))
    expected = Gaussian.fit(np.vstack(clusters[:2]))
    merged = min(mixture.reduce_components(2).components, key=lambda gaussian: gaussian.mean[0])
    assert merged.mean == pytest.approx(expected.mean)
    assert merged.covariance == pytest.approx(expected.covariance)


def test_threshold_accepts_the_requested_probability_mass():
    rng = np.random.default_rng(4)
    gaussian = create_random_gaussian(rng)
    pixels = rng.multivariate_normal([128] * 3, gaussian.covariance + 9 * np.eye(3), 40_000)
    for probability in (0.99, 0.9):
        model = fit_pixels(pixels, probability=probability)
        accepted_fraction = np.mean(model.compute_margin(pixels) >= 0)
        assert accepted_fraction == pytest.approx(probability, abs=0.004)


def test_likelihood_image_uses_bgr_order():
    rng = np.random.default_rng(0)
    model = fit_pixels(rng.normal((200, 90, 30), 5, (500, 3)))
    bgr = rng.normal((30, 90, 200), 5, (4, 6, 3)).astype(np.uint8)
    (gaussian,) = model.ball.components
    expected = stats.multivariate_normal(gaussian.mean, gaussian.covariance).pdf(bgr[..., ::-1])
    assert model.likelihood_image(bgr) == pytest.approx(expected)


@pytest.mark.parametrize("pixels", [[], [[1, 2]], [[1, 2, np.nan]], [[1, 2, 300]]])
def test_fit_pixels_raises_for_invalid_pixels(pixels):
    with pytest.raises(ModelError, match="from 0 to 255"):
        fit_pixels(pixels)
