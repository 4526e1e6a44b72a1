"""Fuzz tests of frames and settings. CI also runs them on a build with bounds checks."""

import numpy as np
import pytest

from ball_detector import Detector, Settings, annotate
from ball_detector.detection.classifier import load_default_classifier
from ball_detector.detection.detector import TableDetector, build_color_table
from ball_detector.detection.kernels.edges import find_edges, fit_to_edges
from ball_detector.detection.kernels.ellipse import Ellipse
from ball_detector.detection.kernels.features import create_candidate, sample_patch
from ball_detector.detection.kernels.mask import paint_patches, segment_ball
from ball_detector.detection.kernels.network import compute_log_odds
from ball_detector.detection.kernels.regions import compute_moment_ellipse
from ball_detector.detection.kernels.search import Search
from ball_detector.geometry import Circle
from ball_detector.io.encodings import decode_message
from ball_detector.io.image import ImageBuffer
from ball_detector.simulation.render import COLORS, add_noise, draw_ball
from support import encode, scenes

COLOR_NAMES = ("orange", "blue")
ENCODINGS = ("bgr8", "rgb8", "bgra8", "rgba8", "yuyv", "uyvy")


@pytest.fixture(scope="module")
def detector():
    return Detector([scenes.get_model(name) for name in COLOR_NAMES])


def render_random_frame(rng):
    """Return a frame of random size, with square blocks of random colours and up to four balls."""
    height, width = rng.integers(2, rng.choice([5, 30, 160], 2) + 1)
    block_size = rng.integers(1, 12)
    palette = np.array([(90, 90, 90), *(COLORS[name] for name in COLOR_NAMES)])
    indices = rng.choice(3, (height, width), p=rng.dirichlet([2, 1, 0.3]))
    indices = indices.repeat(block_size, 0).repeat(block_size, 1)[:height, :width]
    frame = palette[indices].astype(np.uint8)
    for _ in range(rng.integers(5)):
        ball = Circle(*rng.uniform(-5, (width + 5, height + 5)), rng.uniform(1, 50))
        draw_ball(frame, ball, COLORS[rng.choice(COLOR_NAMES)], motion_blur=rng.normal(0, 3, 2))
    return add_noise(frame, rng.uniform(0, 8))


@pytest.mark.parametrize("seed", range(20))
def test_detect_returns_a_valid_result_for_random_frames_and_settings(detector, seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        frame = render_random_frame(rng)
        encoding = rng.choice(ENCODINGS)
        if encoding in ("yuyv", "uyvy"):
            frame = frame[:, : frame.shape[1] // 2 * 2]
        row_padding = int(rng.choice([0, 1, 7]))
        image = decode_message(encode.to_raw_fields(frame, encoding, row_padding))
        settings = Settings(
            min_radius=rng.choice([0, 0, 0.1, 3, 30, 1000]),
            min_score=rng.choice([0.01, 0.5, 1]),
            max_regions=int(rng.choice([1, 100, 10_000])),
            scan_step=int(rng.choice([0, 0, 1, 2, 7, 1000])),
        )
        result = detector.with_settings(settings).detect(image)
        assert result.mask.shape == detector.segment(image).shape == frame.shape[:2]
        assert annotate(frame, result).shape == frame.shape
        for ball in result.balls:
            assert np.isfinite([ball.x, ball.y, ball.visible_fraction, ball.edge_width]).all()
            assert np.isfinite(ball.get_edge_points()).all()
            assert ball.radius > 0
            assert 0.999 * settings.min_score <= ball.score <= 1


def test_kernels_stay_in_bounds_for_any_ellipse():
    rng = np.random.default_rng(0)
    image = ImageBuffer.wrap(scenes.render_ball("orange", Circle(30, 20, 9), size=(60, 40)))
    detector = TableDetector(build_color_table([scenes.get_model("orange")]), Settings())
    search = Search(detector.get_config(image), image)
    sampler = search.sampler
    grid = search.grid
    (candidate,) = search.run()
    values = [0, 1e-9, 0.5, 7, 30, -30, 1e4, -1e4, 1e30, -1e30, np.inf, -np.inf, np.nan]
    for _ in range(3000):
        ellipse = Ellipse(*rng.choice(values, 5))
        mask = np.zeros((40, 60), np.uint8)
        edges = find_edges(sampler, grid, candidate.seed, ellipse)
        region = create_candidate(sampler, candidate.seed, ellipse, edges, True)
        sample_patch(region, sampler, grid)
        compute_log_odds(load_default_classifier().network, region)
        compute_moment_ellipse(edges)
        fit_to_edges(edges, ellipse, True)
        grid.mark_visited(0, ellipse.x, ellipse.y, ellipse.radius, 1)
        grid.suppress_region(0, ellipse, 1)
        paint_patches([segment_ball(sampler, ellipse, 0, 200)], mask)
        assert set(np.unique(mask)) <= {0, 255}
