"""Search one frame: score a candidate for each seed, with greedy non-maximum suppression.

Each accepted ball is suppressed in the grid, and seeding repeats on the remainder, which separates
touching balls. This runs all the other kernels, and writes the grid's suppression map.
"""

from typing import Any

import cython

from ball_detector.detection.kernels import tuning
from ball_detector.detection.kernels.ellipse import Ellipse
from ball_detector.detection.kernels.features import Candidate
from ball_detector.detection.kernels.grid import Grid
from ball_detector.detection.kernels.seeding import Seed
from ball_detector.detection.types import Rejection, Result

if not cython.compiled:
    from ball_detector.detection.kernels.consensus import *
    from ball_detector.detection.kernels.edges import *
    from ball_detector.detection.kernels.ellipse import *
    from ball_detector.detection.kernels.features import *
    from ball_detector.detection.kernels.mask import *
    from ball_detector.detection.kernels.measurement import *
    from ball_detector.detection.kernels.network import *
    from ball_detector.detection.kernels.regions import *
    from ball_detector.detection.kernels.sampling import *
    from ball_detector.detection.kernels.seeding import *
    from ball_detector.detection.kernels.uncompiled import *

GATE_MARGIN_LOG_ODDS = cython.declare(cython.float, tuning.GATE_MARGIN_LOG_ODDS)
GATE_WEIGHT = cython.declare(cython.float, tuning.GATE_WEIGHT)
MAX_SPLIT_INLIER_FRACTION = cython.declare(cython.float, tuning.MAX_SPLIT_INLIER_FRACTION)
SPLIT_LOG_ODDS = cython.declare(cython.float, tuning.SPLIT_LOG_ODDS)
SPLIT_BLUR_RATIO = cython.declare(cython.float, tuning.SPLIT_BLUR_RATIO)
MIN_RADIUS_FRACTION = cython.declare(cython.float, tuning.MIN_RADIUS_FRACTION)
CONFIDENT_LOG_ODDS = cython.declare(cython.float, tuning.CONFIDENT_LOG_ODDS)
MAX_OVERLAP_FRACTION = cython.declare(cython.float, tuning.MAX_OVERLAP_FRACTION)
DUPLICATE_DEPTH_RADII = cython.declare(cython.float, tuning.DUPLICATE_DEPTH_RADII)
DUPLICATE_RADIUS_RATIO = cython.declare(cython.float, tuning.DUPLICATE_RADIUS_RATIO)
FRAGMENT_DEPTH_RADII = cython.declare(cython.float, tuning.FRAGMENT_DEPTH_RADII)
RESEED_RADII = cython.declare(cython.float, tuning.RESEED_RADII)
BUDGET_PER_BALL = cython.declare(cython.int, round(tuning.BUDGET_PER_BALL))


@cython.final
@cython.cclass
class SearchConfig:
    """The parameters that are the same for every frame of one size.

    Parameters
    ----------
    table : ColorTable
        The entries and the colour classes.
    min_radii : tuple of float
        The radius of each class's smallest ball, in pixels.
    grid_step : int
        The spacing of the grid, in pixels.
    classifier : Classifier
        Scores the candidates.
    min_log_odds : float
        The acceptance threshold.
    candidate_budget : int
        The number of seeds that may fail before the search becomes sparse.
    ignored_area : IgnoredArea or None
        The pixels on which no ball's centre may lie.
    """

    def __init__(
        self,
        table: Any,
        min_radii: tuple,
        grid_step: int,
        classifier: Any,
        min_log_odds: float,
        candidate_budget: int,
        ignored_area: Any,
    ) -> None:
        self.table = LookupTable(table.entries)
        self.color_classes = table.classes
        self.min_radii = min_radii
        self.grid_step = grid_step
        self.classifier = classifier
        self.network = classifier.network
        self.min_log_odds = min_log_odds
        self.candidate_budget = candidate_budget
        self.ignored_area = ignored_area


@cython.final
@cython.no_gc
@cython.cclass
class Search:
    """The state of the search of one `ImageBuffer`.

    Attributes
    ----------
    rejected : list
        Each rejected `Candidate`, and the disc of each seed that gave no candidate.
    is_cut_short : bool
        Whether any seed was skipped. Once the candidate budget is spent, a seed is tried only if
        it is the first in its tile, or twice as large as any before it there.
    scored : list or None
        If it is set to a list, as for training, each `Candidate` is appended with its patch.
    """

    def __init__(self, config: SearchConfig, image: Any) -> None:
        self.config = config
        self.candidate_budget = config.candidate_budget
        self.is_cut_short = False
        self.sampler = create_sampler(image, config.table)
        min_llr = cython.cast(cython.int, LOW_THRESHOLD)
        self.grid = Grid(
            self.sampler, config.grid_step, min_llr, len(config.color_classes), config.ignored_area
        )
        self.accepted: list = []  # None replaces a ball that a later one suppressed
        self.rejected: list = []
        self.scored: Any = None
        if not cython.compiled:
            self.tile_max_radii = create_zeros(TILES_PER_SIDE * TILES_PER_SIDE)

    @cython.ccall
    @cython.returns(list)
    def run(self) -> list:
        """Return the accepted candidates, highest score first."""
        for color_class in self.config.color_classes:
            fill_highlights(self.sampler, self.grid, color_class)
        for uses_low_threshold in range(2):
            for _pass_index in range(MAX_PASS_COUNT):
                if not _run_pass(self, uses_low_threshold):
                    break
            else:
                self.is_cut_short = True
        balls = [candidate for candidate in self.accepted if candidate is not None]
        if len(self.config.color_classes) > 1:
            balls = [candidate for candidate in balls if not _is_highlight(self, candidate)]
        return _sort_by_score(balls)


def detect_balls(config: SearchConfig, image: Any) -> Any:
    """Return the `Result` for an `ImageBuffer`. It keeps no reference to the image."""
    search = Search(config, image)
    candidates = search.run()
    remainder = Remainder(search.rejected, search.grid, config) if search.rejected else None
    return _create_result(search.sampler, candidates, search.is_cut_short, remainder)


def _create_result(
    sampler: ImageSampler, candidates: list, is_cut_short: cython.bint, remainder: Any
) -> Any:
    balls: list = []
    patches: list = []
    candidate: Candidate
    for candidate in candidates:
        measurement = measure_ball(sampler, candidate)
        balls.append(measurement.ball)
        class_index = candidate.seed.color_class.index
        patches.append(segment_ball(sampler, measurement.ellipse, class_index, candidate.body_llr))
    return Result(balls, is_cut_short, (sampler.height, sampler.width), patches, remainder)


@cython.ccall
@cython.returns(str)
def get_hard_rejection(candidate: Candidate) -> str:
    """Return the reason for which `candidate` is rejected whatever its score, or None."""
    if _is_too_small(candidate.ellipse, candidate.seed):
        return "too small"
    if candidate.body_llr < max(1.0, candidate.seed.color_class.min_body_llr):
        return "weak colour"
    return "weak colour" if candidate.features[HUE_ERROR] > 1 else None


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def _is_too_small(ellipse: Ellipse, seed: Seed) -> cython.bint:
    return ellipse.radius - ellipse.compute_elongation() < MIN_RADIUS_FRACTION * seed.min_radius


@cython.cfunc
@cython.exceptval(-1, check=False)
def _run_pass(search: Search, uses_low_threshold: cython.bint) -> cython.bint:
    """Try each seed once. Return whether an accepted ball touches more of its colour."""
    grid = search.grid
    deferred: list = []
    needs_another_pass: cython.bint = False
    candidate: Candidate
    for key in rank_seeds(grid, search.config.color_classes, uses_low_threshold):
        seed = _create_seed_within_budget(search, key)
        if seed is None:
            continue
        candidate = _find_best_candidate(search, seed)
        if candidate is None:
            search.rejected.append(seed.disc)
        elif _validate_candidate(search, candidate):
            if candidate.log_odds >= CONFIDENT_LOG_ODDS:
                needs_another_pass |= _accept_candidate(search, candidate)
            else:
                deferred.append(candidate)
    for candidate in _sort_by_score(deferred):
        if _has_occluded_edge(grid, candidate):
            candidate = _refine_and_score(search, candidate.seed, candidate.ellipse, True)
        if candidate is not None and _validate_candidate(search, candidate):
            needs_another_pass |= _accept_candidate(search, candidate)
    return needs_another_pass


@cython.cfunc
@cython.returns(list)
def _sort_by_score(candidates: list) -> list:
    if len(candidates) > 1:
        candidates.sort(key=_get_sort_key)
    return candidates


def _get_sort_key(candidate: Candidate) -> float:
    return -candidate.log_odds


@cython.cfunc
@cython.returns(Seed)
def _create_seed_within_budget(search: Search, key: cython.longlong) -> Seed:
    """Return a key's seed and charge it to the budget, or return None to skip it."""
    sampler, config = search.sampler, search.config
    disc = get_seed_disc(search.grid, key)
    if disc is None:
        return None
    tile = TILES_PER_SIDE * _get_tile(disc.y, sampler.height) + _get_tile(disc.x, sampler.width)
    is_over_budget: cython.bint = (
        search.candidate_budget <= 0 and disc.radius < 2 * search.tile_max_radii[tile]
    )
    if is_over_budget or len(search.accepted) >= MAX_BALL_COUNT:
        search.is_cut_short = True
        return None
    seed = create_seed(sampler, search.grid, config.color_classes, config.min_radii, key, disc)
    if seed is not None:
        search.candidate_budget -= 1
        search.tile_max_radii[tile] = max(search.tile_max_radii[tile], disc.radius)
    return seed


@cython.cfunc
@cython.inline
def _get_tile(coordinate: cython.float, image_size: cython.int) -> cython.int:
    tile = cython.cast(cython.int, TILES_PER_SIDE * coordinate / image_size)
    return min(max(tile, 0), TILES_PER_SIDE - 1)


@cython.cfunc
@cython.returns(Candidate)
def _find_best_candidate(search: Search, seed: Seed) -> Candidate:
    """Score a seed's edge proposal, and its other proposals unless that is confident."""
    scan = scan_radially(search.sampler, search.grid, seed)
    ellipse = fit_circle_consensus(scan, seed)
    best: Candidate = None if ellipse is None else _refine_and_score(search, seed, ellipse, True)
    if best is not None and best.is_verified and _is_sharp_ellipse(best):
        best = _split_merged_pair(search, best)
    is_confident: cython.bint = best is not None and best.log_odds >= CONFIDENT_LOG_ODDS
    if is_confident or scan.neighbor_radius > 0:  # the region would include an accepted ball
        return best
    ellipse = propose_region(search.sampler, scan, seed)
    if ellipse is None or _is_too_small(ellipse, seed):
        return best
    edges = find_edges(search.sampler, search.grid, seed, ellipse)
    region = create_candidate(search.sampler, seed, ellipse, edges, True)
    _apply_gate(search, region)
    _verify_candidate(search, region)
    if best is not None and region.log_odds <= best.log_odds:
        return best
    if region.log_odds >= search.config.min_log_odds:  # an edge fit near it would be more precise
        refined: Candidate = _refine_and_score(search, seed, ellipse, True)
        if refined is not None and refined.log_odds > region.log_odds:
            return refined
    return region


@cython.cfunc
@cython.inline
def _is_sharp_ellipse(candidate: Candidate) -> cython.bint:
    """Return whether a candidate is more elongated than motion blur explains."""
    blur = candidate.features[RELATIVE_MEAN_BLUR]
    return candidate.features[ELONGATION] > MIN_SPLIT_ELONGATION_RADII + SPLIT_BLUR_RATIO * blur


@cython.cfunc
@cython.returns(Candidate)
def _split_merged_pair(search: Search, merged: Candidate) -> Candidate:
    """Return the circle at one end of an ellipse if that scores about as well, or else `merged`."""
    best, best_log_odds = merged, merged.log_odds
    # Unlike a pair, one ball that a lens elongates has nearly all its edge on the ellipse.
    if merged.features[INLIER_FRACTION] < MAX_SPLIT_INLIER_FRACTION:
        best_log_odds = min(best_log_odds, SPLIT_LOG_ODDS)
    for sign in range(-1, 2, 2):
        if best_log_odds < CONFIDENT_LOG_ODDS:
            circle = _create_end_circle(merged.ellipse, sign)
            candidate: Candidate = _refine_and_score(search, merged.seed, circle, False)
            if candidate is not None and candidate.log_odds > best_log_odds:
                best, best_log_odds = candidate, candidate.log_odds
    return best


@cython.cfunc
@cython.returns(Ellipse)
def _create_end_circle(ellipse: Ellipse, sign: cython.int) -> Ellipse:
    """Return the circle of the semi-minor axis that touches one end of the major axis."""
    elongation = ellipse.compute_elongation()
    dx = sqrt(max(0.0, 2 * elongation * (elongation + ellipse.elongation_cos)))
    dy = sqrt(max(0.0, 2 * elongation * (elongation - ellipse.elongation_cos)))
    dy *= 1 if ellipse.elongation_sin > 0 else -1
    x, y = ellipse.x + sign * dx, ellipse.y + sign * dy
    return create_ellipse(x, y, ellipse.radius - elongation, 0, 0)


@cython.cfunc
@cython.returns(Candidate)
def _refine_and_score(
    search: Search, seed: Seed, ellipse: Ellipse, allows_elongation: cython.bint
) -> Candidate:
    """Alternate edge detection and fitting. Return the scored candidate, or None if none fits."""
    candidate: Candidate = None
    for _iteration in range(MAX_REFINEMENT_COUNT):
        edges = find_edges(search.sampler, search.grid, seed, ellipse)
        fitted = fit_to_edges(edges, ellipse, allows_elongation)
        if fitted is None:
            break
        candidate = create_candidate(search.sampler, seed, fitted, edges, False)
        if not _apply_gate(search, candidate) or has_converged(ellipse, fitted):
            break
        ellipse = fitted
    if candidate is not None:
        _verify_candidate(search, candidate)
    return candidate


@cython.cfunc
@cython.exceptval(-1, check=False)
def _apply_gate(search: Search, candidate: Candidate) -> cython.bint:
    """Score a candidate by its edges. Return whether the network could still accept it."""
    candidate.log_odds = compute_gate_log_odds(search.config.network, candidate)
    candidate.log_odds += candidate.seed.color_class.score_offset
    # A `min_score` above 0.5 only removes balls, and changes no other's score.
    min_log_odds: cython.float = min(0.0, search.config.min_log_odds) - GATE_MARGIN_LOG_ODDS
    candidate.is_verified = candidate.log_odds >= min_log_odds
    return candidate.is_verified


@cython.cfunc
@cython.exceptval(-1, check=False)
def _verify_candidate(search: Search, candidate: Candidate) -> cython.int:
    """Replace the gate's score by the network's, unless the outcome is already decided."""
    if candidate.is_verified or search.scored is not None:
        sample_patch(candidate, search.sampler, search.grid)
    if candidate.is_verified:
        gate_log_odds = candidate.log_odds
        candidate.log_odds = REJECTED_LOG_ODDS
        if not _is_duplicate(search, candidate) and get_hard_rejection(candidate) is None:
            candidate.log_odds = compute_log_odds(search.config.network, candidate)
            candidate.log_odds += candidate.seed.color_class.score_offset
            candidate.log_odds += GATE_WEIGHT * (gate_log_odds - candidate.log_odds)
    if search.scored is None:
        candidate.patch = None
    elif not _is_duplicate(search, candidate) and get_hard_rejection(candidate) is None:
        search.scored.append(candidate)
    return 0


@cython.cfunc
@cython.exceptval(-1, check=False)
def _validate_candidate(search: Search, candidate: Candidate) -> cython.bint:
    """Return whether to accept `candidate`. Record a rejection, unless it is a duplicate."""
    ellipse, config = candidate.ellipse, search.config
    if _is_duplicate(search, candidate) or candidate.body_llr < 1:
        return False
    if config.ignored_area is not None and config.ignored_area.contains(ellipse.x, ellipse.y):
        return False
    if candidate.log_odds >= config.min_log_odds:
        return True
    search.rejected.append(candidate)
    return False


@cython.cfunc
@cython.exceptval(-1, check=False)
def _is_duplicate(search: Search, candidate: Candidate) -> cython.bint:
    """Return whether accepted balls explain `candidate`. One ball may match two classes."""
    ellipse = candidate.ellipse
    for class_index in range(len(search.config.color_classes)):
        other_radius = search.grid.get_occluder_radius(
            class_index, ellipse.x, ellipse.y, -DUPLICATE_DEPTH_RADII * ellipse.radius
        )
        if 0 < other_radius < DUPLICATE_RADIUS_RATIO * ellipse.radius:
            return True
    return candidate.features[OVERLAP_FRACTION] > MAX_OVERLAP_FRACTION


@cython.cfunc
@cython.exceptval(-1, check=False)
def _is_highlight(search: Search, candidate: Candidate) -> cython.bint:
    """Return whether a candidate is inside a ball of another colour, and is that colour plus white.

    White adds intensity and no chroma, so the candidate's chroma must be near the line segment
    from grey to the other ball's.
    """
    ellipse = candidate.ellipse
    other: ColorClass
    for other in search.config.color_classes:
        other_radius = search.grid.get_occluder_radius(
            other.index, ellipse.x, ellipse.y, -DUPLICATE_DEPTH_RADII * ellipse.radius
        )
        if other is candidate.seed.color_class or other_radius <= ellipse.radius:
            continue
        squared_chroma = other.red_green * other.red_green + other.yellow_blue * other.yellow_blue
        parallel = candidate.red_green * other.red_green + candidate.yellow_blue * other.yellow_blue
        perpendicular = (
            candidate.red_green * other.yellow_blue - candidate.yellow_blue * other.red_green
        )
        tolerance = HIGHLIGHT_CHROMA_TOLERANCE * squared_chroma
        if (
            candidate.intensity > other.intensity
            and abs(perpendicular) < tolerance
            and -tolerance < parallel < squared_chroma + tolerance
        ):
            return True
    return False


@cython.cfunc
@cython.exceptval(-1, check=False)
def _has_occluded_edge(grid: Grid, candidate: Candidate) -> cython.bint:
    """Return whether an accepted ball now covers an edge point that has weight."""
    edges, class_index = candidate.edges, candidate.seed.color_class.index
    for ray in range(RAY_COUNT):
        if (
            edges.weight[ray] > 0
            and grid.get_occluder_radius(class_index, edges.x[ray], edges.y[ray], 1) > 0
        ):
            return True
    return False


@cython.cfunc
@cython.exceptval(-1, check=False)
def _accept_candidate(search: Search, candidate: Candidate) -> cython.bint:
    """Suppress a ball's region and fragments. Return whether its colour continues outside it."""
    ellipse, edges = candidate.ellipse, candidate.edges
    class_index = candidate.seed.color_class.index
    margin_px = 1 + SUPPRESSION_MARGIN_RADII * ellipse.radius + edges.mean_blur_px
    for index in search.grid.suppress_region(class_index, ellipse, margin_px):
        earlier: Candidate = search.accepted[index]
        if earlier is not None:
            other = earlier.ellipse
            depth = other.radius * min(FRAGMENT_DEPTH_RADII, other.radius / ellipse.radius)
            if ellipse.compute_signed_distance(other.x, other.y) < -depth:
                search.accepted[index] = None
    search.accepted.append(candidate)
    search.candidate_budget += BUDGET_PER_BALL
    for ray in range(RAY_COUNT):
        if edges.llr_cutoff <= edges.outer_llr[ray] < NO_OUTER_LLR:
            radius = RESEED_RADII * ellipse.radius
            search.grid.mark_visited(class_index, ellipse.x, ellipse.y, radius, 0)
            return True
    return False


@cython.final
@cython.no_gc
@cython.cclass
class Remainder:
    """What one search did not accept. It is examined only on request."""

    def __init__(self, rejected: list, grid: Grid, config: SearchConfig) -> None:
        self._rejected = rejected
        self._grid = grid
        self._config = config

    def list_rejections(self) -> list:
        """Return one `Rejection` for each location with no ball."""
        return [
            Rejection(ellipse, _get_reason(candidate, self._config.classifier))
            for ellipse, candidate in _suppress_rejections(self)
        ]

    def list_weak_candidates(self) -> list:
        """Return the candidates that failed only by a moderately low score."""
        min_log_odds: cython.float = self._config.min_log_odds - GATE_MARGIN_LOG_ODDS
        return [
            candidate
            for _, candidate in _suppress_rejections(self)
            if candidate is not None and candidate.log_odds >= min_log_odds
        ]

    def measure_weak_balls(self, image: Any) -> Any:
        """Return the `Result` of the weak candidates, given the image that was searched."""
        sampler = create_sampler(image, self._config.table)
        return _create_result(sampler, self.list_weak_candidates(), False, None)


@cython.cfunc
@cython.returns(list)
def _suppress_rejections(remainder: Remainder) -> list:
    """Return the best ellipse at each location with no ball, with its candidate or None."""
    rejected, grid = remainder._rejected, remainder._grid
    candidates = _sort_by_score([item for item in rejected if isinstance(item, Candidate)])
    attempts: list = [(candidate.ellipse, candidate) for candidate in candidates]
    attempts += [(item, None) for item in rejected if isinstance(item, Ellipse)]
    kept: list = []
    ellipse: Ellipse
    other: Ellipse
    for ellipse, candidate in attempts:
        margin_px = REJECTION_OVERLAP_RADII * ellipse.radius
        radius_sum: cython.float = 0
        for class_index in range(len(remainder._config.color_classes)):
            radius_sum += grid.get_occluder_radius(class_index, ellipse.x, ellipse.y, margin_px)
        if radius_sum > 0:
            continue
        for other, _ in kept:
            if other.compute_signed_distance(ellipse.x, ellipse.y) < margin_px:
                break
        else:
            kept.append((ellipse, candidate))
    return kept


def _get_reason(candidate: Any, classifier: Any) -> str:
    if candidate is None:
        return "not round"
    return get_hard_rejection(candidate) or classifier.explain_rejection(candidate.features)
