"""Sliding-window search of the foreground with the linear SVM, at the heights that the perspective predicts."""

import cv2
import numpy as np

from stillwatch.vision.background.foreground import Foreground
from stillwatch.vision.detection import tuning
from stillwatch.vision.detection.hog import (
    FEATURE_COUNT,
    IntegralRegion,
    allocate_scratch,
    compute_integral_histograms,
    compute_window_bounds,
    compute_window_features,
)
from stillwatch.vision.geometry import CENTER_STRIP_EXTENT, Size, compute_figure_box, unpack_figure
from stillwatch.vision.kernel import Array, Float32Array, UInt8Array, kernel


class SlidingWindowSearch:
    """Search that scores the figures of `lattice` in an image of `size` and refines the local maxima."""

    def __init__(self, lattice: Float32Array, size: Size) -> None:
        self._lattice = lattice
        strips = compute_figure_box(lattice[:, 0], lattice[:, 1], lattice[:, 2], CENTER_STRIP_EXTENT)  # type: ignore[arg-type]
        left, right = (np.clip(side + 0.5, 0, size[0]).astype(int) for side in strips[::2])
        top, bottom = (np.clip(side / 2 + 0.5, 0, size[1] // 2).astype(int) for side in strips[1::2])
        corners = [row * (size[0] + 1) + column for row in (top, bottom) for column in (left, right)]
        max_sums = 255 * np.maximum((right - left) * (bottom - top), 1)
        self._strips = np.column_stack([*corners, max_sums]).astype(np.uint32)
        """For each figure, the flat indices of its center strip's four corners in the integral image of the mask's odd
        rows, and the strip's maximum sum."""

    def __call__(self, foreground: Foreground, weights: Float32Array, bias: float) -> Float32Array:
        """Return the local maxima of the SVM's margin as float32 (n, 4) rows of `(x, foot_y, height, margin)`."""
        luma = foreground.planes[0]
        mask = foreground.mask
        if foreground.is_blank:
            return np.empty((0, 4), np.float32)
        integral = cv2.integral(mask[1::2])
        figures, tiles = _select_figures(self._lattice, self._strips, integral)
        if not len(figures):
            return np.empty((0, 4), np.float32)
        _, labels, components, _ = cv2.connectedComponentsWithStatsWithAlgorithm(tiles, 4, cv2.CV_32S, cv2.CCL_WU)
        return _find_local_maxima(luma, mask, integral, foreground.gain, figures, labels, components, weights, bias)


@kernel
def _select_figures(lattice: Float32Array, strips: Array, integral: Array) -> tuple[Float32Array, UInt8Array]:
    """Return the figures of `lattice` with enough foreground to score, and a mask of the tiles under their windows."""
    fill_fractions, sums = np.empty(len(lattice), np.float32), integral.ravel()
    for index in range(len(lattice)):
        strip = strips[index]
        fill_fractions[index] = np.float32(
            sums[strip[3]] - sums[strip[2]] - sums[strip[1]] + sums[strip[0]]
        ) / np.float32(strip[4])
    tiles = np.zeros((2 * integral.shape[0] // tuning.TILE_PX + 1, integral.shape[1] // tuning.TILE_PX + 1), np.uint8)
    figures, figure_count = np.empty_like(lattice), 0
    for index in range(len(lattice)):
        if fill_fractions[index] < tuning.MIN_FILL_FRACTION:
            continue
        x, foot_y, height = unpack_figure(lattice[index])
        for neighbour in (max(index - 1, 0), min(index + 1, len(lattice) - 1)):
            if (
                lattice[neighbour, 1] == foot_y
                and fill_fractions[neighbour] > fill_fractions[index] + tuning.MAX_FILL_DEFICIT
            ):
                break
        else:
            figures[figure_count, 0], figures[figure_count, 1], figures[figure_count, 2] = x, foot_y, height
            figure_count += 1
            left, top, right, bottom = compute_window_bounds(x, foot_y, height, tuning.WINDOW_PADDING_HEIGHTS)
            tiles[
                max(top, 0) // tuning.TILE_PX : bottom // tuning.TILE_PX + 1,
                max(left, 0) // tuning.TILE_PX : right // tuning.TILE_PX + 1,
            ] = 1
    return figures[:figure_count], tiles


@kernel
def _find_local_maxima(
    luma: UInt8Array,
    mask: UInt8Array,
    integral: Array,
    gain: float,
    figures: Float32Array,
    labels: Array,
    components: Array,
    weights: Float32Array,
    bias: float,
) -> Float32Array:
    """Score `figures`, one connected component of tiles at a time, and return the refined local maxima.

    `labels` and `components` are the label image and the statistics from OpenCV's connected component analysis.
    """
    figure_labels = np.empty(len(figures), np.int32)
    for index in range(len(figures)):
        y = min(max(figures[index, 1] - figures[index, 2] / 2, 0), luma.shape[0] - 1)
        figure_labels[index] = labels[int(y) // tuning.TILE_PX, int(figures[index, 0]) // tuning.TILE_PX]
    candidates, candidate_count = np.empty((len(figures), 4), np.float32), 0
    scratch, features = allocate_scratch(), np.empty(FEATURE_COUNT, np.float32)
    scores = np.empty(len(figures), np.float32)
    for label in range(1, len(components)):
        left, top, right, bottom = _compute_foreground_bounds(integral, components[label])
        region = compute_integral_histograms(luma, mask, gain, left, top, right, bottom), left, top, luma.shape
        member_indices = np.flatnonzero(figure_labels == label)
        for figure_index in member_indices:
            figure = unpack_figure(figures[figure_index])
            scores[figure_index] = (
                _score_window(region, figure[0], figure[1], figure[2], weights, scratch, features) + bias
            )
        for rank, figure_index in enumerate(member_indices):
            if scores[figure_index] > tuning.MIN_REFINEMENT_MARGIN and _is_local_maximum(
                figures, scores, member_indices, rank
            ):
                candidate = _refine_figure(
                    region,
                    unpack_figure(figures[figure_index]),
                    scores[figure_index] - bias,
                    weights,
                    scratch,
                    features,
                )
                (
                    candidates[candidate_count, 0],
                    candidates[candidate_count, 1],
                    candidates[candidate_count, 2],
                    candidates[candidate_count, 3],
                ) = candidate
                candidates[candidate_count, 3] += bias
                candidate_count += 1
    return candidates[:candidate_count]


@kernel
def _compute_foreground_bounds(integral: Array, tiles: Array) -> tuple[int, int, int, int]:
    """Return the bounding box of the foreground in `tiles`, an xywh box in tile units, to limit the integration.

    `integral` is the integral image of the odd rows of the foreground mask.
    """
    width, height, tile_rows = integral.shape[1] - 1, integral.shape[0] - 1, tuning.TILE_PX // 2
    left, right = tiles[0] * tuning.TILE_PX, min((tiles[0] + tiles[2]) * tuning.TILE_PX, width)
    top, bottom = min(tiles[1] * tile_rows, height), min((tiles[1] + tiles[3]) * tile_rows, height)
    first_x, last_x = _find_rising_range(integral[bottom, left : right + 1] - integral[top, left : right + 1])
    first_y, last_y = _find_rising_range(integral[top : bottom + 1, right] - integral[top : bottom + 1, left])
    return left + first_x, 2 * (top + first_y), left + last_x, 2 * (top + last_y)


@kernel
def _find_rising_range(prefix_sums: Array) -> tuple[int, int]:
    """Return the first and last index of the range in which `prefix_sums` rises, padded by 1 for the gradients."""
    first, last = 0, len(prefix_sums) - 1
    while first + 2 < last and prefix_sums[first + 2] - prefix_sums[0] <= tuning.MAX_NOISE_SUM:
        first += 1
    while first + 2 < last and prefix_sums[-1] - prefix_sums[last - 2] <= tuning.MAX_NOISE_SUM:
        last -= 1
    return first, last


@kernel
def _score_window(
    region: IntegralRegion,
    x: float,
    foot_y: float,
    height: float,
    weights: Float32Array,
    scratch: Float32Array,
    features: Float32Array,
) -> float:
    """Return the dot product of `weights` and the features of the figure `(x, foot_y, height)`, without the bias."""
    compute_window_features(region, x, foot_y, height, scratch, features)
    score = np.float32(0)
    for index in range(FEATURE_COUNT):
        score += weights[index] * features[index]
    return float(score)


@kernel
def _is_local_maximum(figures: Float32Array, scores: Float32Array, member_indices: Array, rank: int) -> bool:
    """Return True if no lattice neighbour of figure `member_indices[rank]` has a higher score.

    `figures` is sorted by row, so neighbours are close to `rank` in `member_indices`.
    """
    index = member_indices[rank]
    x, foot_y, radius = figures[index, 0], figures[index, 1], 0.15 * figures[index, 2]
    for direction in (-1, 1):
        other_rank = rank + direction
        while 0 <= other_rank < len(member_indices) and abs(figures[member_indices[other_rank], 1] - foot_y) < radius:
            if (
                abs(figures[member_indices[other_rank], 0] - x) < radius
                and scores[member_indices[other_rank]] > scores[index]
            ):
                return False
            other_rank += direction
    return True


@kernel
def _refine_figure(
    region: IntegralRegion,
    figure: tuple[float, float, float],
    score: float,
    weights: Float32Array,
    scratch: Float32Array,
    features: Float32Array,
) -> tuple[float, float, float, float]:
    """Return `(x, foot_y, height, score)` after coordinate ascent from `figure`, whose score is `score`.

    The head y, the foot y and then x each move to the vertex of a parabola through three scores.
    """
    x, foot_y, expected_height = figure
    position = np.array([x, foot_y - expected_height, foot_y], np.float64)
    for iteration, axis in enumerate((1, 2, 0, 1, 2)):
        if (
            iteration == 3
            and abs(position[1] - foot_y + expected_height) + abs(position[2] - foot_y)
            < tuning.CONVERGENCE_HEIGHTS * expected_height
        ):
            break
        step = (0.05 if axis == 0 else 0.07) * expected_height
        start_value = position[axis]
        position[axis] = start_value - step
        score_before = _score_window(
            region, position[0], position[2], position[2] - position[1], weights, scratch, features
        )
        position[axis] = start_value + step
        score_after = _score_window(
            region, position[0], position[2], position[2] - position[1], weights, scratch, features
        )
        curvature = max(2 * score - score_before - score_after, abs(score_after - score_before) / 2, 1e-6)
        offset = (score_after - score_before) / (2 * curvature)
        position[axis] = start_value + offset * step
        if (
            tuning.HEIGHT_RATIO_RANGE[0]
            <= (position[2] - position[1]) / expected_height
            <= tuning.HEIGHT_RATIO_RANGE[1]
        ):
            score = max(score + offset * (score_after - score_before) / 4, score_before, score_after)
        else:
            position[axis] = start_value
    return position[0], position[2], position[2] - position[1], score
