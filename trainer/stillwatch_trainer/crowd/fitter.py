"""Fitting of the crowd model, which scores anomalies, on training frames."""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np
from scipy.ndimage import binary_dilation
from scipy.stats import entropy

from stillwatch.model.manifest import CROWD_SVM_FILENAMES
from stillwatch.model.sessions import load_onnx_function
from stillwatch.vision.crowd.anomaly import CrowdModel, NoveltyScorer, Smoother
from stillwatch.vision.crowd.excess import REASONS, Baseline, Excess, ExcessMeter, Reason
from stillwatch.vision.crowd.motion import MotionEstimator, MotionSettings
from stillwatch.vision.crowd.moving_objects import compute_max_speeds, label_moving_objects, remove_strongest_objects
from stillwatch.vision.crowd.tuning import MIN_CROWD_REGION_COUNT, MIN_SPEED_PX_S
from stillwatch.vision.geometry import Points
from stillwatch.vision.kernel import Array
from stillwatch.vision.view.check import View
from stillwatch_trainer.crowd.baseline import (
    compute_direction_gains,
    compute_direction_sums,
    compute_speed_sums,
    estimate_baseline_speed,
)
from stillwatch_trainer.crowd.boundary import FeatureSegment, fit_boundary
from stillwatch_trainer.crowd.exemptions import add_exemptions
from stillwatch_trainer.crowd.outliers import MIN_OUTLIER_RATIO, find_outliers
from stillwatch_trainer.crowd.traffic import is_busy
from stillwatch_trainer.errors import InsufficientDataError
from stillwatch_trainer.spool import Spool

FOLD_COUNT = 5
"""Number of cross-validation folds. Each held-out fit still uses four fifths of the footage."""
CHUNK_S = 2.0
"""Duration of a chunk: the unit in which footage is spooled, held out and excluded."""
MAX_BLOCK_S = 60.0
"""Maximum duration of a held-out block. The same person is then rarely both inside and outside a block."""
MAX_SEGMENT_COUNT = 300
"""Number of highest-scoring segments held in memory, since only those determine a boundary and its threshold."""
MIN_MOTION_S = 3.0
"""Minimum duration of motion in the footage from which a baseline speed can be estimated."""
MIN_MOVING_PATCH_COUNT = 4
"""Minimum number of moving patches in a frame with motion: the fewest that one moving cell affects."""
MIN_CROWD_SIZE = 6.0
"""Minimum number of occupied regions (half of the view) at which directions have full weight."""
MARGINS: dict[Reason, tuple[float, float, float]] = {"speed": (1.2, 52.0, 1.7), "direction": (1.3, 10.0, 1.3)}
"""Margin parameters for each reason: (base_margin, penalty_s, min_margin).

The threshold is the held-out peak score times max(base_margin + penalty_s / motion_s, min_margin), where motion_s is
the duration of motion in the footage. A short clip thus has a wide margin, since it covers little of the normal motion.
The lower bound exists because a camera runs for far longer than any footage, and so observes rarer normal motion.
"""


@dataclass(frozen=True)
class Chunk:
    """HMOFP of about `CHUNK_S` of consecutive frames."""

    elapsed_s: Array
    patches: Array
    is_labelled_normal: bool
    """True if any of the frames has the verdict `no`."""


class CrowdFitter:
    """Accumulator of training frames, spooled to `scratch_file`, on which a `CrowdModel` is fitted."""

    def __init__(self, settings: MotionSettings, ignored_polygons: Sequence[Points], scratch_file: IO[bytes]) -> None:
        self._settings = settings
        self._motion_estimator = MotionEstimator(settings, ignored_polygons)
        self._chunks: Spool[Chunk] = Spool(scratch_file)
        self._labelled_normal_flags: list[bool] = []
        self._pending_elapsed_s: list[float] = []
        self._pending_patches: list[Array] = []
        self._is_pending_labelled_normal = False
        self._motion_s = 0.0
        self._is_mostly_unlabelled = False
        self.outlier_indices: set[int] = set()
        """Indices of the chunks that `fit` excluded as outliers."""

    def add_frame(self, view: View, verdict: str | None) -> None:
        """Add the frame in `view`. `verdict` is that of its `anomaly` label, or None if it has no label."""
        patches = self._motion_estimator.measure_motion(view)
        if verdict in ("yes", "maybe"):
            return
        self._pending_patches.append(patches)
        self._pending_elapsed_s.append(view.elapsed_s or math.inf)
        if view.elapsed_s and np.count_nonzero(patches > MIN_SPEED_PX_S) >= MIN_MOVING_PATCH_COUNT:
            self._motion_s += view.elapsed_s
        if verdict == "no":
            self._is_pending_labelled_normal = True
        if sum(0.1 if math.isinf(elapsed_s) else elapsed_s for elapsed_s in self._pending_elapsed_s) >= CHUNK_S:
            self._flush_chunk()

    def _flush_chunk(self) -> None:
        if not self._pending_patches:
            return
        self._chunks.append(
            Chunk(
                elapsed_s=np.array(self._pending_elapsed_s),
                patches=np.array(self._pending_patches),
                is_labelled_normal=self._is_pending_labelled_normal,
            )
        )
        self._labelled_normal_flags.append(self._is_pending_labelled_normal)
        self._pending_elapsed_s = []
        self._pending_patches = []
        self._is_pending_labelled_normal = False

    def fit(self, is_crowded: bool | None) -> tuple[CrowdModel, dict[str, bytes]]:
        """Return the crowd model and the contents of its ONNX files by filename.

        `is_crowded` is True if the tracks show crowds, and None if people could not be tracked.
        """
        self._flush_chunk()
        if self._motion_s < MIN_MOTION_S:
            raise InsufficientDataError(
                "the footage shows too little motion. Fit on footage with ordinary traffic in it"
            )
        normal_flags = self._labelled_normal_flags
        self._is_mostly_unlabelled = sum(normal_flags) < len(normal_flags) / 2
        baseline, fold_baselines = self._fit_baselines()
        # Outliers can be identified only in a crowd. In a quiet scene, a single visitor or vehicle is normal motion.
        if is_crowded:
            peak_excesses = list(map(_compute_peak_excess, self._iter_segments(fold_baselines, "speed")))
            self.outlier_indices = find_outliers(peak_excesses, normal_flags, _compute_min_threshold(baseline, "speed"))
        if self.outlier_indices:
            baseline, fold_baselines = self._fit_baselines()
        if any(normal_flags):
            baseline, fold_baselines = self._exempt_labelled_normal(baseline, fold_baselines)
        boundaries = {}
        files = {}
        for reason in REASONS:
            segments = heapq.nlargest(
                MAX_SEGMENT_COUNT, self._iter_segments(fold_baselines, reason), key=_compute_peak_excess
            )
            base_margin, penalty_s, min_margin = MARGINS[reason]
            margin = max(base_margin + penalty_s / self._motion_s, min_margin)
            min_threshold = _compute_min_threshold(baseline, reason)
            boundaries[reason], files[CROWD_SVM_FILENAMES[reason]] = fit_boundary(segments, margin, min_threshold)
        if is_crowded is None:
            is_crowded = baseline.crowd >= MIN_CROWD_REGION_COUNT
        is_quiet = not is_crowded and not self._has_traffic(baseline)
        # Applied after the thresholds are fitted, since they must reflect the direction variance of a few people.
        baseline = baseline.model_copy(update={"crowd": max(baseline.crowd, MIN_CROWD_SIZE)})
        return CrowdModel(motion=self._settings, baseline=baseline, boundaries=boundaries, quiet=is_quiet), files

    def _fit_baselines(self) -> tuple[Baseline, list[Baseline]]:
        """Return the baseline of all the footage, and a list with, for each fold, a baseline fitted without it.

        The list ends with the full baseline, for the fold that is never held out.
        """
        fold_sums = np.zeros((FOLD_COUNT + 1, 3, *self._settings.grid_shape))
        for fold, chunk in self._iter_chunks_with_folds():
            fold_sums[fold] += compute_speed_sums(chunk.patches)
        total_sums = fold_sums.sum(axis=0)
        speed = estimate_baseline_speed(total_sums)
        direction_sums = np.sum(
            [compute_direction_sums(chunk.patches, speed) for _, chunk in self._iter_chunks_with_folds()], axis=0
        )
        direction_gains = compute_direction_gains(direction_sums).round(3).tolist()
        fold_direction_counts, crowd_size = self._measure_traffic(speed, direction_gains)
        total_direction_counts = fold_direction_counts.sum(axis=0)

        def build_baseline(speeds: Array, direction_counts: Array) -> Baseline:
            direction_fractions = direction_counts / max(direction_counts.sum(), 1e-9)
            return Baseline(
                speed=speeds.round(3).tolist(),
                direction_gains=direction_gains,
                shares=direction_fractions.round(4).tolist(),
                crowd=crowd_size,
                erosion=2,
                far_gain=1,
            )

        baseline = build_baseline(speed, total_direction_counts)
        fold_baselines = []
        for fold, training_sums in enumerate(np.maximum(total_sums - fold_sums[:FOLD_COUNT], 0)):
            if training_sums[0].max() > 0:
                training_counts = total_direction_counts - fold_direction_counts[fold]
                fold_baselines.append(build_baseline(estimate_baseline_speed(training_sums), training_counts))
            else:
                fold_baselines.append(baseline)
        return baseline, [*fold_baselines, baseline]

    def _exempt_labelled_normal(
        self, baseline: Baseline, fold_baselines: list[Baseline]
    ) -> tuple[Baseline, list[Baseline]]:
        """Return `baseline` and `fold_baselines`, adjusted so that high-scoring motion labelled `no` is normal."""
        normal_flags = self._labelled_normal_flags
        inlier_mask = [index not in self.outlier_indices for index in range(len(normal_flags))]
        # The chunks adjacent to a label often contain the start and end of the same motion.
        unlabelled_mask = ~binary_dilation(normal_flags)[inlier_mask]
        limits: dict[Reason, float] = {}
        for reason in REASONS:
            peak_excesses = np.array(list(map(_compute_peak_excess, self._iter_segments(fold_baselines, reason))))
            limits[reason] = max(
                _compute_min_threshold(baseline, reason),
                MIN_OUTLIER_RATIO * np.median(peak_excesses),
                *peak_excesses[unlabelled_mask],
            )
        frames = (
            frame
            for chunk in self._chunks
            if chunk.is_labelled_normal
            for frame in zip(chunk.patches, chunk.elapsed_s.tolist(), strict=True)
        )
        adjusted_baseline = add_exemptions(baseline, frames, limits)
        raised_fractions = np.where(np.greater(adjusted_baseline.shares, baseline.shares), adjusted_baseline.shares, 0)
        return adjusted_baseline, [
            fold_baseline.model_copy(
                update={
                    "exemptions": adjusted_baseline.exemptions,
                    "shares": np.maximum(fold_baseline.shares, raised_fractions).tolist(),
                }
            )
            for fold_baseline in fold_baselines
        ]

    def compute_chunk_scores(self, model: CrowdModel, files: dict[str, bytes]) -> Array:
        """Return each chunk's peak score per reason under `model` and its ONNX `files`, as (chunks, reasons)."""
        meter = ExcessMeter(model.baseline)
        peak_scores = np.zeros((len(self._chunks), len(REASONS)))
        channels: dict[Reason, tuple[NoveltyScorer, Smoother]] = {}
        for row, chunk in enumerate(self._chunks):
            frames = map(remove_strongest_objects, chunk.patches) if model.quiet else chunk.patches
            excesses = list(map(meter.measure_excess, frames, chunk.elapsed_s.tolist()))
            for column, reason in enumerate(REASONS):
                features = _stack_features(excesses, reason)
                boundary = model.boundaries[reason]
                if reason not in channels:
                    svm = load_onnx_function(files[CROWD_SVM_FILENAMES[reason]])
                    channels[reason] = NoveltyScorer(svm, boundary.gamma, features.shape[1]), Smoother()
                scorer, smoother = channels[reason]
                raw_scores = scorer(features) / boundary.threshold
                peak_scores[row, column] = max(map(smoother.smooth_value, raw_scores, chunk.elapsed_s))
        return peak_scores

    def _has_traffic(self, baseline: Baseline) -> bool:
        """Return True if several objects often move simultaneously, sampling the last frame of each chunk."""
        min_speeds = 0.5 * np.array(baseline.speed)[..., None]
        object_counts = [
            len(label_moving_objects(patches * (patches > min_speeds))[1])
            for chunk in self._chunks
            for patches in chunk.patches[-1:]
        ]
        return is_busy(object_counts, CHUNK_S)

    def _iter_chunks_with_folds(self) -> Iterator[tuple[int, Chunk]]:
        """Yield (fold, chunk) for each chunk that is not an outlier.

        If most chunks are unlabelled, those labelled normal are in fold `FOLD_COUNT`, which is never held out.
        """
        chunks_per_block = min(len(self._chunks) / FOLD_COUNT, MAX_BLOCK_S / CHUNK_S)
        for index, chunk in enumerate(self._chunks):
            if index in self.outlier_indices:
                continue
            if chunk.is_labelled_normal and self._is_mostly_unlabelled:
                yield FOLD_COUNT, chunk
            else:
                yield int(index / chunks_per_block) % FOLD_COUNT, chunk

    def _measure_traffic(self, speed: Array, direction_gains: list[float]) -> tuple[Array, float]:
        """Return the summed direction counts (FOLD_COUNT + 1, bins), and the typical crowd size in regions."""
        meter = ExcessMeter(
            Baseline(speed=speed.tolist(), direction_gains=direction_gains, shares=[0] * self._settings.bins, crowd=1)
        )
        direction_counts = np.zeros((FOLD_COUNT + 1, self._settings.bins))
        square_sum = 0.0
        for fold, chunk in self._iter_chunks_with_folds():
            for patches, elapsed_s in zip(chunk.patches, chunk.elapsed_s, strict=True):
                meter.measure_excess(patches, elapsed_s)
                direction_counts[fold] += meter.direction_counts
                square_sum += float(meter.direction_counts.sum()) ** 2
        # The mean crowd size is weighted by size, so that empty periods do not lower it.
        return direction_counts, round(square_sum / direction_counts.sum(), 4)

    def _iter_segments(self, fold_baselines: list[Baseline], reason: Reason) -> Iterator[FeatureSegment]:
        """Yield the `reason` features of each chunk that is not an outlier, measured against its fold's baseline."""
        previous_fold = None
        for fold, chunk in self._iter_chunks_with_folds():
            if fold != previous_fold:
                normal_meter = ExcessMeter(fold_baselines[fold])
                anomalous_meter = ExcessMeter(fold_baselines[fold])
                previous_fold = fold
            elapsed_s = chunk.elapsed_s.tolist()
            anomalous_patches = _synthesise_anomaly(chunk.patches, reason)
            yield FeatureSegment(
                fold=None if fold == FOLD_COUNT else fold,
                elapsed_s=chunk.elapsed_s,
                normal_features=_stack_features(map(normal_meter.measure_excess, chunk.patches, elapsed_s), reason),
                anomalous_features=_stack_features(
                    map(anomalous_meter.measure_excess, anomalous_patches, elapsed_s), reason
                ),
            )


def _compute_min_threshold(baseline: Baseline, reason: Reason) -> float:
    """Return the lower bound on the threshold for `reason`, which applies however uniform the footage is."""
    if reason == "speed":
        return 2.0  # The excess of one small figure at twice the baseline speed.
    # A tenth of a crowd moving in a new direction, plus random imbalance, which grows with the directions in use.
    return 0.03 + 0.006 * math.expm1(entropy(baseline.shares))


def _stack_features(excesses: Iterable[Excess], reason: Reason) -> Array:
    """Return the `reason` features of `excesses`, as (frames, features)."""
    return np.array([excess[REASONS.index(reason)] for excess in excesses])


def _synthesise_anomaly(patches: Array, reason: Reason) -> Array:
    """Return a copy of `patches` at running speed, or with all motion in the least common direction, per `reason`."""
    if reason == "speed":
        return patches * 2.5
    redirected_patches = np.zeros_like(patches)
    redirected_patches[..., np.einsum("frcb->b", patches).argmin()] = compute_max_speeds(patches)
    return redirected_patches


def _compute_peak_excess(segment: FeatureSegment) -> float:
    """Return the maximum of the smoothed squared norm of the normal features of `segment`."""
    squared_norms = (segment.normal_features**2).sum(axis=1).tolist()
    return max(map(Smoother().smooth_value, squared_norms, segment.elapsed_s.tolist()))
