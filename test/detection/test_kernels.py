"""Unit tests of the compiled kernels, against reference implementations where they exist."""

import math

import cv2
import numpy as np
import pytest
from scipy import ndimage

from ball_detector import fit_pixels
from ball_detector.detection.detector import Settings, TableDetector, build_color_table
from ball_detector.detection.kernels import tuning
from ball_detector.detection.kernels.consensus import fit_circle_consensus, scan_radially
from ball_detector.detection.kernels.edges import (
    find_edges,
    find_subpixel_edges,
    fit_to_edges,
    has_converged,
    refine_subpixel,
)
from ball_detector.detection.kernels.ellipse import (
    Ellipse,
    RayPoints,
    compute_inlier_score,
    fit_ellipse,
)
from ball_detector.detection.kernels.features import FEATURE_NAMES, create_candidate, sample_patch
from ball_detector.detection.kernels.grid import Grid, compute_distance_transform
from ball_detector.detection.kernels.mask import paint_patches, segment_ball
from ball_detector.detection.kernels.regions import compute_moment_ellipse, propose_region
from ball_detector.detection.kernels.sampling import LookupTable, create_sampler
from ball_detector.detection.kernels.search import Search
from ball_detector.detection.kernels.seeding import create_seed, get_seed_disc, rank_seeds
from ball_detector.detection.types import sample_ellipse
from ball_detector.geometry import Circle
from ball_detector.io.image import ImageBuffer
from ball_detector.simulation.render import COLORS, add_noise, draw_ball, draw_shape
from support import scenes

RAY_COUNT = 24
BALL_BGR = (25, 95, 205)
GREY_BGR = (90, 90, 90)
BALL = Circle(300.3, 200.6, 40)


@pytest.fixture(scope="module")
def table():
    return build_color_table([scenes.get_model("orange")])


def create_frame_sampler(table, frame):
    return create_sampler(ImageBuffer.wrap(frame), LookupTable(table.entries))


def look_up_entries(table, bgr):
    blue, green, red = (bgr.astype(int) // 4).transpose(2, 0, 1)
    return table.entries.reshape(64, 64, 64)[red, green, blue]


def render_random_regions(rng, shape):
    noise = ndimage.gaussian_filter(rng.normal(size=shape), rng.uniform(0.3, 6))
    is_ball = noise > np.quantile(noise, rng.uniform(0.1, 0.9))
    return np.where(is_ball[..., None], BALL_BGR, GREY_BGR).astype(np.uint8)


def find_best_seed(table, frame):
    """Return a frame's sampler and grid, and its seed with the highest priority."""
    image = ImageBuffer.wrap(frame)
    config = TableDetector(table, Settings()).get_config(image)
    search = Search(config, image)
    sampler = search.sampler
    grid = search.grid
    key = (rank_seeds(grid, table.classes, False) or rank_seeds(grid, table.classes, True))[0]
    disc = get_seed_disc(grid, key)
    return sampler, grid, create_seed(sampler, grid, table.classes, config.min_radii, key, disc)


def compute_features(table, frame, circle):
    sampler, grid, seed = find_best_seed(table, frame)
    edges = find_edges(sampler, grid, seed, Ellipse(circle.x + 1, circle.y, circle.radius + 1))
    ellipse = Ellipse(circle.x, circle.y, circle.radius)
    candidate = create_candidate(sampler, seed, ellipse, edges, False)
    sample_patch(candidate, sampler, grid)
    return dict(zip(FEATURE_NAMES, candidate.features), patch=np.array(candidate.patch.values))


@pytest.mark.parametrize("seed", range(30))
def test_grid_holds_table_entries_in_staggered_rows(table, seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(2, rng.choice([8, 400]), 2)
    frame = rng.integers(0, 256, (height, width, 3), np.uint8)
    sampler = create_frame_sampler(table, frame)
    expected = look_up_entries(table, frame)
    assert np.array_equal(sampler.read_all_entries(), expected)
    grid = Grid(sampler, int(rng.choice([1, 2, 3, 6, 11, 1000])), 100, 1)
    for cell, entry in enumerate(grid.entries):
        row, column = divmod(cell, grid.column_count)
        x = grid.get_x(row, column)
        y = grid.get_y(row)
        is_inside = column > 0 and 0 <= x < width and 0 <= y < height
        assert entry == (expected[y, x] if is_inside else 0)


@pytest.mark.parametrize("radius", [2, 4, 6.93, 10.4])
def test_every_disc_of_min_radius_contains_a_cell(table, radius):
    sampler = create_frame_sampler(table, np.zeros((200, 200, 3), np.uint8))
    grid = Grid(sampler, int(tuning.GRID_STEP_RADII * radius), 100, 1)
    indices = np.ndindex(grid.row_count, grid.column_count)
    cells = np.array([complex(grid.get_x(row, column), grid.get_y(row)) for row, column in indices])
    centers = np.random.default_rng(0).uniform(50, 150, (500, 2)) @ (1, 1j)
    nearest_cell_distances = np.abs(centers[:, None] - cells).min(axis=1)
    assert nearest_cell_distances.max() <= 1.02 * radius


@pytest.mark.parametrize("seed", range(30))
def test_distance_transform_matches_brute_force_chamfer(table, seed):
    rng = np.random.default_rng(seed)
    frame = render_random_regions(rng, rng.integers(2, 45, 2))
    grid = Grid(create_frame_sampler(table, frame), 1, 150, 1)
    maxima = [compute_distance_transform(grid, *band, 0, 150, False) for band in grid.bands]
    is_foreground = np.reshape(grid.entries, (grid.row_count, grid.column_count)) & 255 >= 150
    offsets = np.abs(np.argwhere(is_foreground)[:, None] - np.argwhere(~is_foreground))
    expected = np.zeros(is_foreground.shape, int)
    expected[is_foreground] = (5 * offsets.max(2) + 2 * offsets.min(2)).min(1)
    assert np.array_equal(np.reshape(grid.distances, expected.shape), expected)
    assert max(maxima) == expected.max()


@pytest.mark.parametrize(("closes_gaps", "expected"), [(False, 25), (True, 55)])
def test_distance_transform_closes_gaps_of_one_cell(table, closes_gaps, expected):
    frame = np.full((21, 21, 3), BALL_BGR, np.uint8)
    frame[10] = frame[:, 10] = GREY_BGR
    grid = Grid(create_frame_sampler(table, frame), 1, 150, 1)
    (band,) = grid.bands
    assert compute_distance_transform(grid, *band, 0, 150, closes_gaps) == expected


def test_suppress_region_clears_a_ball_from_the_grid(table):
    _, grid, _ = find_best_seed(table, scenes.render_ball("orange", BALL))
    assert grid.get_occluder_radius(0, BALL.x, BALL.y, 0) == 0
    assert grid.suppress_region(0, Ellipse(BALL.x, BALL.y, 40), 2) == []
    assert (np.array(grid.entries) & 255).max() < 128
    radii = [grid.get_occluder_radius(0, BALL.x + dx, BALL.y, 1) for dx in (0, 40.5, 41.5)]
    assert radii == [40, 40, 0]
    assert set(grid.suppress_region(0, Ellipse(BALL.x + 50, BALL.y, 30), 2)) == {0}


def test_ball_has_a_higher_seed_priority_than_a_cable(table):
    frame = scenes.render_ball("orange", BALL)
    draw_shape(frame, [(20, 400), (620, 420)], BALL_BGR, 30)
    disc = find_best_seed(table, frame)[2].disc
    assert (disc.x, disc.y, disc.radius) == pytest.approx((BALL.x, BALL.y, BALL.radius), abs=10)


def test_consensus_fits_the_visible_arc_of_an_occluded_ball(table):
    frame = scenes.render_ball("orange", BALL)
    scenes.draw_occluder(frame, BALL, 1, 0.3)
    sampler, grid, seed = find_best_seed(table, frame)
    ellipse = fit_circle_consensus(scan_radially(sampler, grid, seed), seed)
    visible_arc = sample_ellipse(Ellipse(BALL.x, BALL.y, BALL.radius), 12)[6:10]
    residuals = [ellipse.compute_signed_distance(x, y) for x, y in visible_arc]
    assert residuals == pytest.approx([0] * 4, abs=5)


def test_rays_that_leave_the_image_count_as_occluded(table):
    sampler, grid, seed = find_best_seed(table, scenes.render_ball("orange", Circle(5, 200, 40)))
    assert 5 <= scan_radially(sampler, grid, seed).occluded_ray_count <= 11


@pytest.mark.parametrize("seed", range(20))
def test_fit_ellipse_ignores_outliers(seed):
    rng = np.random.default_rng(seed)
    is_elongated = seed % 2 == 1
    max_elongation = 4 if is_elongated else 0
    center = rng.uniform(0, 500, 2)
    expected = Ellipse(*center, 40, *rng.uniform(-max_elongation, max_elongation, 2))
    positions = sample_ellipse(expected, RAY_COUNT)
    outliers = rng.choice(RAY_COUNT, 3, replace=False)
    positions[outliers] += (positions[outliers] - (expected.x, expected.y)) * 0.7
    points = RayPoints()
    points.x, points.y = positions.T.tolist()
    points.weight = [1] * RAY_COUNT
    fitted = fit_ellipse(points, Ellipse(expected.x + 2, expected.y - 1, 41), 14, 4, is_elongated)
    assert fitted.get_parameters() == pytest.approx(expected.get_parameters(), abs=0.3)
    assert compute_inlier_score(points, expected, 0.1) == pytest.approx(RAY_COUNT - 3, abs=0.1)


def test_refinement_converges_to_the_true_edge(table):
    sampler, grid, seed = find_best_seed(table, scenes.render_ball("orange", BALL))
    initial = Ellipse(BALL.x + 4, BALL.y - 3, 43)
    edges = find_edges(sampler, grid, seed, initial)
    radii = np.hypot(np.subtract(edges.x, BALL.x), np.subtract(edges.y, BALL.y))
    assert radii == pytest.approx(40, abs=2)
    fitted = fit_to_edges(edges, initial, True)
    assert not has_converged(initial, fitted)
    edges = find_edges(sampler, grid, seed, fitted)
    assert has_converged(fitted, fit_to_edges(edges, fitted, True))
    refined = refine_subpixel(find_subpixel_edges(sampler, 0, fitted, edges), fitted)
    assert refined.get_parameters() == pytest.approx((BALL.x, BALL.y, BALL.radius, 0, 0), abs=0.1)


def test_features_separate_a_ball_from_a_square_a_ring_and_a_desaturated_ball(table):
    frames = {
        name: scenes.render_empty_room() for name in ("ball", "square", "ring", "desaturated")
    }
    draw_ball(frames["ball"], BALL, COLORS["orange"])
    draw_ball(frames["desaturated"], BALL, (70, 110, 190))
    frames["square"][165:237, 265:337] = BALL_BGR
    ring_points = sample_ellipse(Ellipse(BALL.x, BALL.y, 32), 90)[[*range(90), 0]]
    draw_shape(frames["ring"], ring_points, BALL_BGR, 16)
    ball, square, ring, desaturated = (
        compute_features(table, add_noise(frame), BALL) for frame in frames.values()
    )
    assert ball["inlier_fraction"] > 0.5 > 0.3 > square["inlier_fraction"]
    assert ball["tangent_alignment"] > 0.9 > 0.7 > square["tangent_alignment"]
    assert ring["hole_fraction"] > 0.9 > 0.1 > ball["hole_fraction"]
    assert desaturated["llr_deficit"] > 0.4 > 0.2 > ball["llr_deficit"]


def test_features_and_patch_do_not_depend_on_the_hue():
    frame = np.full((480, 640, 3), GREY_BGR, np.uint8)
    draw_ball(frame, BALL, COLORS["orange"])
    scenes.draw_occluder(frame, BALL, 1, 0.5)
    frame = add_noise(frame)
    results = []
    for order in ([0, 1, 2], [1, 2, 0], [2, 1, 0]):
        permuted = np.ascontiguousarray(frame[..., order])
        model = fit_pixels(permuted[180:200, 275:300, ::-1].reshape(-1, 3))
        results.append(compute_features(build_color_table([model]), permuted, BALL))
    for features in results[1:]:
        for name, expected in results[0].items():
            assert np.abs(features[name] - expected).mean() < 0.04, name


@pytest.mark.parametrize("seed", range(20))
def test_moment_ellipse_matches_the_moments_of_opencv(seed):
    rng = np.random.default_rng(seed)
    vertices = sample_ellipse(Ellipse(*rng.uniform(0, 4000, 2), 40, *rng.uniform(-15, 15, 2)), 24)
    vertices += rng.normal(0, 1.5, vertices.shape)
    polygon = RayPoints()
    polygon.x, polygon.y = vertices.T.tolist()
    ellipse = compute_moment_ellipse(polygon)
    moments = cv2.moments(vertices.astype(np.float32))
    x, y, xx, xy, yy = (
        moments[key] / moments["m00"] for key in ("m10", "m01", "mu20", "mu11", "mu02")
    )
    minor, major = 2 * np.sqrt(np.linalg.eigvalsh([[xx, xy], [xy, yy]]))
    actual = ellipse.x, ellipse.y, ellipse.radius, ellipse.compute_elongation()
    assert actual == pytest.approx((x, y, (major + minor) / 2, (major - minor) / 2), abs=0.05)
    assert math.atan2(ellipse.elongation_sin, ellipse.elongation_cos) == pytest.approx(
        math.atan2(2 * xy, xx - yy), abs=0.02
    )


@pytest.mark.parametrize(("length_px", "is_proposed"), [(40, True), (90, True), (400, False)])
def test_region_proposal_covers_a_capsule_unless_it_is_too_long(table, length_px, is_proposed):
    frame = np.full((480, 640, 3), GREY_BGR, np.uint8)
    draw_shape(frame, [(300 - length_px / 2, 200), (300 + length_px / 2, 200)], BALL_BGR, 30)
    sampler, grid, seed = find_best_seed(table, frame)
    ellipse = propose_region(sampler, scan_radially(sampler, grid, seed), seed)
    assert (ellipse is not None) == is_proposed
    if ellipse:
        semi_minor_axis = ellipse.radius - ellipse.compute_elongation()
        assert (ellipse.x, ellipse.y, semi_minor_axis) == pytest.approx((300, 200, 15), abs=5)


@pytest.mark.parametrize("seed", range(40))
def test_mask_is_the_foreground_in_the_ellipse_with_holes_filled(table, seed):
    rng = np.random.default_rng(seed)
    frame = render_random_regions(rng, (70, 90))
    radius = rng.uniform(3, 45)
    max_elongation_radii = 0.2 if seed % 2 else 0
    elongation = rng.uniform(-max_elongation_radii, max_elongation_radii, 2) * radius
    ellipse = Ellipse(*rng.uniform((-5, -5), (95, 75)), radius, *elongation)
    mask = np.zeros((70, 90), np.uint8)
    paint_patches([segment_ball(create_frame_sampler(table, frame), ellipse, 0, 255)], mask)

    distances = np.array(
        [[ellipse.compute_signed_distance(x, y) for x in range(90)] for y in range(70)]
    )
    is_foreground = frame[..., 2] == BALL_BGR[2]
    is_interior = ndimage.binary_erosion(distances < -0.01)
    assert not mask[distances > 0.01].any()
    # A boundary pixel may be kept because of its inward neighbour, and may then close a hole.
    lower_bound = ndimage.binary_fill_holes(is_foreground & (distances < -0.01))
    dilated = ndimage.binary_dilation(is_foreground, np.ones((3, 3)))
    upper_bound = ndimage.binary_fill_holes(is_foreground | (dilated & ~is_interior))
    assert mask[lower_bound].all()
    assert not mask[~(upper_bound & (distances <= 0.01))].any()
