"""HOG-SVM person detection in the foreground (the behaviour paper's sections 3.2.3 and 3.2.4)."""

from collections.abc import Callable

import numpy as np

from stillwatch.vision.background.foreground import Foreground, compute_outline_ratio
from stillwatch.vision.background.tuning import MIN_OUTLINE_RATIO
from stillwatch.vision.detection import tuning
from stillwatch.vision.detection.colour import HISTOGRAM_BIN_COUNT, compute_colour_distance, compute_colour_histograms
from stillwatch.vision.detection.detections import Measurement
from stillwatch.vision.detection.hog import FEATURE_COUNT
from stillwatch.vision.detection.perspective import Perspective
from stillwatch.vision.detection.search import SlidingWindowSearch
from stillwatch.vision.geometry import (
    CONTEXT_EXTENT,
    FULL_BODY_EXTENT,
    SILHOUETTE_EXTENT,
    Size,
    compute_figure_box,
    unpack_figure,
)
from stillwatch.vision.kernel import Array, Float32Array, UInt8Array, kernel
from stillwatch.vision.linear import extract_affine_map


def extract_linear_weights(svm: Callable[[Float32Array], Array]) -> tuple[Float32Array, float]:
    """Return the weights and bias of the linear `svm`, recovered from its outputs, for the fused kernel."""
    weights, bias = extract_affine_map(svm, FEATURE_COUNT)
    return weights[:, -1].astype(np.float32), float(bias[-1])


class HogSvm:
    """Sliding-window person classifier with linear `weights` and `bias`, and clustering of its candidates."""

    def __init__(self, perspective: Perspective, size: Size, weights: Float32Array, bias: float) -> None:
        self._search = SlidingWindowSearch(perspective.build_lattice(size), size)
        self._weights = weights
        self._bias = bias
        # Boxes are reported with the aspect ratio of the training data.
        self._extent = perspective.aspect / 2, 0.0, 0.0

    def find_candidates(self, foreground: Foreground) -> Float32Array:
        """Return float32 (n, 4) rows of `(x, foot_y, height, margin)`, sorted by descending margin."""
        candidates = self._search(foreground, self._weights, self._bias)
        return candidates.take(candidates[:, 3].argsort()[::-1], axis=0)

    def detect_people(self, foreground: Foreground) -> list[Measurement]:
        """Return one measurement for each person in `foreground`, sorted by descending margin."""
        images = *foreground.planes, foreground.mask, foreground.background
        figures, margins, colours, clutter = _cluster_candidates(
            self.find_candidates(foreground), *images, foreground.gain
        )
        # The SVM's margin is used as log-odds.
        return [
            Measurement(
                box=compute_figure_box(x, foot_y, height, self._extent),
                label="person",
                evidence=margin,
                colours=histograms,
                clutter=clutter_fraction,
            )
            for (x, foot_y, height), margin, histograms, clutter_fraction in zip(
                figures.tolist(), margins.tolist(), colours, clutter.tolist(), strict=True
            )
        ]


@kernel
def _cluster_candidates(
    candidates: Float32Array,
    luma: UInt8Array,
    blue: UInt8Array,
    red: UInt8Array,
    mask: UInt8Array,
    background: Float32Array,
    gain: float,
) -> tuple[Float32Array, Float32Array, Float32Array, Float32Array]:
    """Return the figure, margin, colour histograms and clutter fraction of each cluster of `candidates`.

    `candidates` must be sorted by descending margin. A cluster is represented by its first candidate, not its centroid.
    """
    figures, margins = np.empty((len(candidates), 3), np.float32), np.empty(len(candidates), np.float32)
    colours, figure_count = np.empty((len(candidates), 2 * HISTOGRAM_BIN_COUNT), np.float32), 0
    for x, foot_y, height, margin in candidates:
        figure = figures[figure_count]
        figure[0], figure[1], figure[2], margins[figure_count] = x, foot_y, height, margin
        if margin <= tuning.MIN_MARGIN:
            continue
        compute_colour_histograms(luma, blue, red, mask, int(np.int64(0)), gain, figure, colours[figure_count])
        if not _is_duplicate(figures, colours, figure_count):
            figure_count += (
                compute_outline_ratio(
                    luma, background, mask, compute_figure_box(*unpack_figure(figure), SILHOUETTE_EXTENT)
                )
                >= MIN_OUTLINE_RATIO
            )
    return (
        figures[:figure_count],
        margins[:figure_count],
        colours[:figure_count],
        _compute_clutter(figures[:figure_count], margins, mask),
    )


@kernel
def _is_duplicate(figures: Float32Array, colours: Float32Array, index: int) -> bool:
    """Return True if a figure before `index` is the same person as `figures[index]`."""
    for other_index in range(index):
        distance = _compute_figure_distance(figures[index], figures[other_index])
        if distance < tuning.DUPLICATE_DISTANCE or (
            distance < tuning.SIMILAR_COLOUR_DUPLICATE_DISTANCE
            and compute_colour_distance(colours[index], colours[other_index]) < tuning.SIMILAR_COLOUR_DISTANCE
        ):
            return True
    return False


@kernel
def _compute_figure_distance(figure: Float32Array, other: Float32Array) -> float:
    """Return the distance between the centers of two figures, in units of 0.13 heights in x and 0.3 heights in y.

    These units are about half a body width and a third of a body height.
    """
    height = (figure[2] + other[2]) / 2
    return float(
        np.hypot((figure[0] - other[0]) / 0.13, (figure[1] - figure[2] / 2 - other[1] + other[2] / 2) / 0.3) / height
    )


@kernel
def _compute_clutter(figures: Float32Array, margins: Float32Array, mask: UInt8Array) -> Float32Array:
    """Return the foreground fraction around each of `figures`, excluding the figures whose margin is positive."""
    residual_mask = mask.copy() if len(figures) else mask
    for index, (x, foot_y, height) in enumerate(figures):
        if margins[index] > 0:
            left, top, right, bottom = compute_figure_box(x, foot_y, height, FULL_BODY_EXTENT)
            residual_mask[max(int(top), 0) : max(int(bottom) + 1, 0), max(int(left), 0) : max(int(right) + 1, 0)] = 0
    clutter = np.zeros(len(figures), np.float32)
    for index, (x, foot_y, height) in enumerate(figures):
        (left, top, right, bottom), mask_sum, pixel_count = compute_figure_box(x, foot_y, height, CONTEXT_EXTENT), 0, 0
        for y in range(max(int(top), 0), min(int(bottom), len(residual_mask)), 2):
            row = residual_mask[y, max(int(left), 0) : max(int(right), 0)]
            for column in range(row.size):
                mask_sum += row[column]
            pixel_count += row.size
        clutter[index] = mask_sum / (255 * max(pixel_count, 1))
    return clutter
