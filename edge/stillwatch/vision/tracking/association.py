"""Association of the measurements of any source with tracks."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import lap
import numpy as np

from stillwatch.vision.detection.colour import compute_colour_distance
from stillwatch.vision.detection.detections import Measurement
from stillwatch.vision.geometry import Xyxy, compute_iou, compute_overlap_ratio
from stillwatch.vision.kernel import Array, Float32Array, kernel
from stillwatch.vision.tracking import tuning
from stillwatch.vision.tracking.track import TrackRecord, TrackState


class SourceNoise(NamedTuple):
    """Noise parameters of one source of measurements."""

    noise_factor: float
    """Multiplier of `POSITION_NOISE` in the gate."""
    size_tolerance: float
    """Standard deviation of the logarithm of a box's size."""
    colour_weight: float
    """Cost of a Bhattacharyya distance of 1."""
    iou_weight: float
    """Cost of boxes that do not overlap, for a source that measures their shape."""


HOG_SVM = SourceNoise(noise_factor=2.0, size_tolerance=0.15, colour_weight=25.0, iou_weight=0.0)
DETECTOR = SourceNoise(noise_factor=3.0, size_tolerance=0.25, colour_weight=15.0, iou_weight=10.0)
FOREGROUND = SourceNoise(noise_factor=7.0, size_tolerance=0.6, colour_weight=0.0, iou_weight=0.0)


def associate_measurements(
    boxes: Mapping[TrackRecord, Xyxy], measurements: Sequence[Measurement], source: SourceNoise, gate_scale: float = 1.0
) -> dict[TrackRecord, int]:
    """Return the index in `measurements` for each matched track, given the tracks' `boxes` in the measured frame.

    At a small cost, a track may deviate `gate_scale` times as far as usual, as under sudden acceleration.
    """
    if not boxes or not measurements:
        return {}
    rows = [(*box, track.x.position_variance, track.y.position_variance, track.id) for track, box in boxes.items()]
    costs = _compute_costs(
        np.array(rows),
        np.array([track.colours for track in boxes]),
        np.array([(*measurement.box, measurement.evidence) for measurement in measurements]),
        np.array([measurement.colours for measurement in measurements]),
        source,
        gate_scale,
    )
    if source is DETECTOR:
        for row, (track, box) in enumerate(boxes.items()):
            for column, measurement in enumerate(measurements):
                costs[row, column] = _adjust_detector_cost(costs[row, column], track, box, measurement)
    matches = lap.lapjv(costs, extend_cost=True, cost_limit=tuning.UNMATCHED_COST, return_cost=False)[0]
    return {track: index for track, index in zip(boxes, matches.tolist(), strict=True) if index >= 0}


def _adjust_detector_cost(cost: float, track: TrackRecord, box: Xyxy, measurement: Measurement) -> float:
    """Return `cost` with the terms for class and pose, which only the detector measures."""
    if track.state is TrackState.LOST:
        cost += tuning.MISMATCH_COST
    elif track.id and track.overlap < 0.1 and (track.is_descending or measurement.margin > 1):
        # A change of pose moves and resizes a lone box by more than the motion model allows.
        overlap = max(compute_overlap_ratio(box, measurement.box), compute_overlap_ratio(measurement.box, box))
        if overlap > (0.1 if track.is_descending else 0.5):
            cost = min(cost, tuning.UNMATCHED_COST - overlap - measurement.evidence / 3)
    if measurement.label == track.label:
        return cost
    # The detector confuses crouching people with animals, but a confirmed vehicle with neither.
    is_excluded = track.id and "vehicle" in (measurement.label, track.label)
    return cost + (2 * tuning.UNMATCHED_COST if is_excluded else tuning.MISMATCH_COST)


@kernel
def _compute_costs(
    tracks: Array,
    colours: Float32Array,
    measurements: Array,
    measured_colours: Float32Array,
    source: SourceNoise,
    gate_scale: float,
) -> Array:
    """Return twice the negative log-likelihood of each match, up to a constant."""
    costs = np.empty((len(tracks), len(measurements)))
    for row, (left, top, right, bottom, x_variance, y_variance, track_id) in enumerate(tracks):
        size = max(right - left, bottom - top)
        x_noise = (source.noise_factor * tuning.POSITION_NOISE[0] * size) ** 2
        y_noise = (source.noise_factor * tuning.POSITION_NOISE[1] * size) ** 2
        for column, values in enumerate(measurements):
            box = values[0], values[1], values[2], values[3]
            x_error = (box[0] + box[2] - left - right) / 2
            y_error = (box[1] + box[3] - top - bottom) / 2
            cost = 3 * tuning.UNMATCHED_COST
            for factor, penalty in ((1.0, 0.0), (gate_scale**2, 2.0)):
                x_total = x_variance + x_noise * factor
                y_total = y_variance + y_noise * factor
                mahalanobis = x_error**2 / x_total + y_error**2 / y_total
                cost = min(cost, mahalanobis + np.log(x_total * y_total / (x_noise * y_noise)) + penalty)
            cost += (np.log(max(box[2] - box[0], box[3] - box[1]) / size) / source.size_tolerance) ** 2
            cost += source.iou_weight * (0.7 - compute_iou((left, top, right, bottom), box))
            cost += source.colour_weight * compute_colour_distance(colours[row], measured_colours[column]) ** 2
            cost += 2.5 * min(max(1 - values[4], 0), 2)
            costs[row, column] = cost if track_id else cost + tuning.MISMATCH_COST
    return costs
