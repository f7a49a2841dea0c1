"""The state transitions of tracks. With a detector they depend on counts of responses, never on their latency."""

import math

from stillwatch.vision.geometry import Size
from stillwatch.vision.tracking import tuning
from stillwatch.vision.tracking.track import ROTATION_PRIORS, TrackRecord, TrackState


class Lifecycle:
    """State machine of tracks. With `has_detector`, the HOG-SVM's evidence confirms nothing."""

    def __init__(self, has_detector: bool) -> None:
        self._has_detector = has_detector
        self._last_id = 0
        self._occupied_s = self._animal_s = -math.inf

    def update_states(self, tracks: list[TrackRecord], size: Size, time_s: float, sensitivity: float) -> None:
        """Set the state of each of `tracks` in an image of `size`, and remove those that have expired."""
        if any(track.id and track.is_active and track.label != "animal" for track in tracks):
            self._occupied_s = time_s
        # Among other tracks, a small box easily drifts with a neighbour or a shadow.
        min_size = tuning.SMALL_SIZE_PX if self._occupied_s == time_s else 0
        for track in tracks:
            if track.id and track.label == "animal":
                self._animal_s = time_s
            if math.dist(track.center, track.rest_position) > tuning.MIN_TRAVEL * track.size:
                track.rest_position = track.center
                track.moved_s = time_s
            if track.has_moved and not track.has_travelled:
                if track.overlap > 0.1 and track.size < min_size:
                    track.origin = track.center
                required_px = tuning.FULL_TRAVEL * min(max(track.size, min_size), size[1] / 3)
                track.has_travelled = math.dist(track.center, track.origin) >= required_px
            if not track.id:
                track.path.append((track.x.position, track.box[3]))
                if not self._is_confirmable(track, size, time_s, sensitivity):
                    continue
                track.id = self._last_id = self._last_id + 1
                track.has_moved = True
                track.confirmed_s = track.moved_s = time_s
            if self._is_lost(track, size, time_s):
                track.state = TrackState.LOST
            else:
                is_stationary = time_s - track.moved_s > tuning.STATIONARY_S
                track.state = TrackState.STATIONARY if is_stationary else TrackState.CONFIRMED
        tracks[:] = [track for track in tracks if not self._is_expired(track, size, time_s)][: tuning.MAX_TRACK_COUNT]

    def _is_confirmable(self, track: TrackRecord, size: Size, time_s: float, sensitivity: float) -> bool:
        if track.label is None:
            return False
        evidence = track.evidence[track.label]
        if not self._has_detector:
            # A bin or a bush may score as a person, but does not move and seldom scores consistently high.
            required_evidence = tuning.HOG_EVIDENCE / sensitivity**2
            is_certain = evidence >= max(2.2 * required_evidence, 0.9 * track.match_count)
            has_moved = math.dist(track.center, track.origin) >= tuning.MIN_TRAVEL * track.size
            return track.detected_s == time_s and (is_certain or (evidence >= required_evidence and has_moved))
        if time_s == self._occupied_s and track.size < tuning.SMALL_SIZE_PX * 0.6 and not track.has_travelled:
            return False
        # Travel compensates for weak detections, though less for a near object, which the detector sees in detail.
        min_margin = (-0.3 if track.size < size[1] / 3 else 0.6) if track.has_travelled else tuning.CONFIDENT_MARGIN
        if track.hit_count == 1 or track.overlap > 2 * tuning.OCCLUSION_OVERLAP:
            # One hit may be chance, and a covered track may be a part of the one that covers it.
            min_margin = 2 * tuning.CONFIDENT_MARGIN
        has_recent_animal = time_s - self._animal_s < 60
        # A rotated animal is upright like a person, so only an unrotated input can overrule a recent one.
        best_margin = track.rotation_margins[0] if has_recent_animal else max(track.rotation_margins.values())
        if track.label == "person" and best_margin <= ROTATION_PRIORS[0]:
            # A deer or a possum is often classified as a person, but seldom with a high margin.
            evidence -= track.evidence["animal"]
            min_margin = 2 * tuning.CONFIDENT_MARGIN if has_recent_animal else min_margin
        if track.label == "animal":
            # From above, or with a long shadow, a person looks like a bird. So each rotation is tried first, and a
            # camera that has recently tracked people requires a high margin.
            if track.hit_count < 2 or track.retry_count < 5 or track.overlap:
                return False
            evidence -= track.evidence["person"] + track.evidence["vehicle"]
            min_margin = 4.3 if time_s - self._occupied_s < 20 or track.evidence["person"] > 1 else min_margin
        return (
            track.has_moved and track.mean_margin >= min_margin and evidence * sensitivity >= tuning.DETECTOR_EVIDENCE
        )

    def _is_lost(self, track: TrackRecord, size: Size, time_s: float) -> bool:
        undetected_s = time_s - track.detected_s
        if not self._has_detector:
            timeout_s = (
                tuning.OCCLUSION_TIMEOUT_S if track.overlap > tuning.OCCLUSION_OVERLAP else tuning.UNOCCLUDED_TIMEOUT_S
            )
            return undetected_s > 0 and (undetected_s >= timeout_s or not _is_inside(track, size, 0.1))
        if time_s - track.confirmed_s < tuning.UNOCCLUDED_TIMEOUT_S:
            return False  # The rules must receive a visitor who left before a late response.
        if not _is_inside(track, size, 0.0) or time_s - track.measured_s >= tuning.OCCLUSION_TIMEOUT_S:
            return True
        if track.state is TrackState.LOST or track.miss_count >= tuning.MAX_MISS_COUNT:
            return undetected_s > 0
        min_margin = -math.inf if track.has_travelled else 0.5
        if track.overlap > 1 - tuning.OCCLUSION_OVERLAP:
            min_margin = tuning.CONFIDENT_MARGIN  # It may be following a part of the track that covers it.
        if track.mean_margin < min_margin and not track.is_descending:
            return True
        return _get_unverified_s(track, time_s) > tuning.LOST_TIMEOUT_S * (1 + track.miss_count)

    def _is_expired(self, track: TrackRecord, size: Size, time_s: float) -> bool:
        is_inside = _is_inside(track, size, 0.0)
        if track.id:
            timeout_s = tuning.LOST_TIMEOUT_S if is_inside else tuning.UNOCCLUDED_TIMEOUT_S
            return track.hog_score <= 0 or (track.state is TrackState.LOST and time_s - track.measured_s >= timeout_s)
        if self._has_detector and track.label:
            is_stale = _get_unverified_s(track, time_s) > tuning.LOST_TIMEOUT_S
            return track.miss_count >= tuning.MAX_MISS_COUNT - 2 or is_stale or not is_inside
        return time_s - track.detected_s >= tuning.TENTATIVE_TIMEOUT_S or track.evidence["person"] <= -1


def _get_unverified_s(track: TrackRecord, time_s: float) -> float:
    """Return the time since `track` was last detected, or last had the pixels of a detection."""
    return time_s - max(track.detected_s, track.patch.unchanged_s if track.patch else -math.inf)


def _is_inside(track: TrackRecord, size: Size, margin_heights: float) -> bool:
    margin = margin_heights * track.height
    return margin < track.x.position < size[0] - margin and margin < track.y.position < size[1] - margin
