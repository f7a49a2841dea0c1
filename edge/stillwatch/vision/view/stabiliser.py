"""Alignment of frames with the reference views, and maintenance of those views."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np

from stillwatch.vision.frame import Frame
from stillwatch.vision.geometry import Shift
from stillwatch.vision.kernel import UInt8Array
from stillwatch.vision.sampler import MAX_GAP_S
from stillwatch.vision.view import tuning
from stillwatch.vision.view.landmarks import THUMBNAIL_SIZE, Match, ReferenceView, mark_unknown_pixels
from stillwatch.vision.view.memory import ViewMemory


class Mismatch(NamedTuple):
    """Measurements of a frame that does not show the reference view at an acceptable offset."""

    match: Match
    is_displaced: bool
    """True if the view was recognised, but its offset exceeds `MAX_SHIFT_FRACTION`."""
    layout_correlation: float
    """Correlation of the coarse brightness layouts of the frame and the reference, which is insensitive to blur."""
    is_faint: bool
    """True if few landmarks matched even before the view was lost, as at dusk."""


class Stabiliser:
    """Estimator of the scene's offset from `references`, which are luma thumbnails of the stabilised scene.

    If `references` is empty, a reference view is created from the first seconds of the stream. `memory` is the state
    of a previous stabiliser with the same `references`.
    """

    def __init__(self, references: Sequence[UInt8Array], memory: ViewMemory | None = None) -> None:
        memory = memory or ViewMemory()
        self._base_references = _build_references(references)
        """The model's reference views or, without any, the first one created from the stream."""
        self._model_reference_count = len(self._base_references)
        stored_references = _build_references(memory.references)
        if stored_references and not self._base_references:
            self._base_references.append(stored_references.pop(0))
        self._adaptive_references = deque(stored_references, maxlen=tuning.MAX_ADAPTIVE_REFERENCE_COUNT)
        """Reference views added at run time, for other appearances of the same view."""
        self._is_settled = bool(references) or (bool(self._base_references) and memory.is_settled)
        self._suspended_references: list[ReferenceView] = []
        """Confirmed reference views, while an unconfirmed view is being watched instead."""
        self._active_reference = self._base_references[0] if self._base_references else None
        self._snapshots: deque[UInt8Array] = deque(maxlen=tuning.SNAPSHOT_COUNT)
        self._last_snapshot_s = -math.inf
        self._last_learning_s = -math.inf
        self._mismatch_duration_s = 0.0
        self._matched_duration_s = 0.0
        self._has_model = bool(references)
        self._offset = (0.0, 0.0)
        self._smoothed_offset = (0.0, 0.0)
        self._mean_matched_fraction = 0.5
        self.is_disturbed = False
        """True if the matched fraction has suddenly dropped below `DISTURBED_MATCH_RATIO` of its average."""
        if memory.unconfirmed is not None:
            self._adopt_unconfirmed_view(memory.unconfirmed)

    @property
    def is_unconfirmed(self) -> bool:
        """True while the view being watched is not the one that zones and masks were drawn on."""
        return bool(self._suspended_references)

    @property
    def memory(self) -> ViewMemory:
        """State from which a later stabiliser can continue."""
        return ViewMemory(
            references=[reference.image for reference in self._confirmed_references[self._model_reference_count :]],
            unconfirmed=self._base_references[0].image if self._suspended_references else None,
            is_settled=self._is_settled,
        )

    @property
    def shift(self) -> Shift:
        """Translation of the scene from the reference view."""
        return self._offset[0] / THUMBNAIL_SIZE[0], self._offset[1] / THUMBNAIL_SIZE[1]

    @property
    def references(self) -> list[UInt8Array]:
        """Images of the initial reference views, followed by those added at run time."""
        return [reference.image for reference in self._candidate_references]

    @property
    def _candidate_references(self) -> list[ReferenceView]:
        return [*self._base_references, *self._adaptive_references]

    @property
    def _confirmed_references(self) -> list[ReferenceView]:
        return self._suspended_references or self._candidate_references

    @property
    def _is_initialising(self) -> bool:
        """True while the first reference view is being refined."""
        return not self._is_settled and self._matched_duration_s > 0

    def compute_backgrounds(self) -> list[UInt8Array]:
        """Return thumbnails of the stabilised scene without moving objects."""
        if not self._snapshots:
            return []
        snapshot = self._compute_median_snapshot()
        if not self._active_reference:
            return [snapshot]
        return [snapshot, self._active_reference.fill_unknown_pixels(snapshot)]

    def update(self, frame: Frame, elapsed_s: float) -> Mismatch | None:
        """Align `frame`, and adapt the reference views to slow changes. Return a `Mismatch` if the view is lost."""
        image = frame.get_luma(THUMBNAIL_SIZE)
        time_s = frame.time_s
        is_first_frame = not self._snapshots and self._last_learning_s == -math.inf
        if is_first_frame:
            self._last_learning_s = time_s
        if not self._active_reference:
            self._take_snapshot_if_due(frame)
            if is_first_frame or time_s - self._last_learning_s > tuning.LEARNING_INTERVAL_S:
                self._learn_reference(image, time_s)
            return None

        match = self._find_best_match(self._active_reference, image)
        is_snapshot_due = time_s - self._last_snapshot_s >= tuning.SNAPSHOT_INTERVAL_S
        if self._suspended_references and (is_snapshot_due or not _is_in_position(match, frame)):
            match = self._restore_confirmed_view(frame) or match
        is_displaced = _is_displaced(match, frame)
        is_lost = match.similar_fraction < tuning.MIN_SIMILAR_FRACTION
        if is_displaced or is_lost:
            is_appearance_change = (
                not is_displaced
                and match.matched_fraction >= tuning.ACCEPTANCE_MATCH_FRACTION
                and match.detailed_fraction >= tuning.MIN_DETAILED_FRACTION
            )
            # Outages are excluded. Otherwise a cover applied during one would be accepted without being reported.
            self._mismatch_duration_s += min(elapsed_s, MAX_GAP_S)
            is_persistent = self._mismatch_duration_s > tuning.ACCEPTANCE_DELAY_S
            if not self._has_model and is_persistent and self._adopt_unconfirmed_view(image):
                # No model depends on the old view, so watching the new one is better than staying blind.
                self._reset_offset()
                match = Match(self._offset, matched_fraction=1.0, detailed_fraction=1.0, similar_fraction=1.0)
            elif not (is_appearance_change and is_persistent):
                reference = self._active_reference
                return Mismatch(
                    match=match,
                    is_displaced=not is_lost,
                    layout_correlation=compute_layout_correlation(
                        reference.flatten_unknown_pixels(reference.image), reference.flatten_unknown_pixels(image)
                    ),
                    is_faint=self._mean_matched_fraction < tuning.MIN_SIMILAR_FRACTION,
                )
            self._snapshots.clear()
            self._mean_matched_fraction = match.matched_fraction
            self._last_learning_s = -math.inf

        self._mismatch_duration_s = 0.0
        self.is_disturbed = match.matched_fraction < tuning.DISTURBED_MATCH_RATIO * self._mean_matched_fraction
        # The average adapts to new illumination within seconds. By then an occlusion has ended or raised an event.
        rate = min(elapsed_s / tuning.SNAPSHOT_INTERVAL_S, 1)
        self._mean_matched_fraction += (match.matched_fraction - self._mean_matched_fraction) * rate
        self._update_offset(match.offset, elapsed_s)
        self._matched_duration_s += min(elapsed_s, MAX_GAP_S)
        self._is_settled |= self._matched_duration_s >= tuning.SNAPSHOT_INTERVAL_S * tuning.SNAPSHOT_COUNT
        self._update_references(self._active_reference, frame, match)
        return None

    def _update_references(self, reference: ReferenceView, frame: Frame, match: Match) -> None:
        """Complete, refine or add a reference view, after `frame` has produced `match` with `reference`."""
        if self._take_snapshot_if_due(frame):
            has_all_snapshots = len(self._snapshots) == tuning.SNAPSHOT_COUNT
            if has_all_snapshots and match.matched_fraction >= tuning.KNOWN_VIEW_MATCH_FRACTION:
                self._complete_reference(reference)
            if self._is_initialising and len(self._snapshots) > 2:
                # Some landmarks of the first frame lie on moving objects, which the median removes.
                self._replace_references(self._compute_median_snapshot())
        is_learning_due = frame.time_s - self._last_learning_s > tuning.LEARNING_INTERVAL_S
        if self._mean_matched_fraction < tuning.KNOWN_VIEW_MATCH_FRACTION and is_learning_due:
            self._learn_reference(self._compute_median_snapshot(), frame.time_s)

    def _complete_reference(self, reference: ReferenceView) -> None:
        """Fill the unknown pixels of `reference` from the live scene, which its landmarks have matched."""
        if reference in self._base_references and reference.unknown_mask.any():
            self._active_reference = ReferenceView(reference.fill_unknown_pixels(self._compute_median_snapshot()))
            self._base_references[self._base_references.index(reference)] = self._active_reference

    def _find_best_match(self, reference: ReferenceView, image: UInt8Array) -> Match:
        """Return the best match of `image`, and activate its reference view.

        Local alignment with `reference` is tried first, then with the other references, then global alignment with
        each. The search stops at the first sufficient match.
        """
        best_match = reference.match_locally(image, self._smoothed_offset)
        other_references = [candidate for candidate in self._candidate_references if candidate is not reference]
        local_attempts = [(candidate, False) for candidate in other_references]
        global_attempts = [(candidate, True) for candidate in (reference, *other_references)]
        for candidate, is_global in local_attempts + global_attempts:
            if (
                best_match.matched_fraction >= tuning.SEARCH_MATCH_RATIO * self._mean_matched_fraction
                and best_match.similar_fraction >= 1.5 * tuning.MIN_SIMILAR_FRACTION
            ):
                break
            if is_global:
                match = candidate.match_globally(image)
            else:
                match = candidate.match_locally(image, self._smoothed_offset)
            if match.matched_fraction > best_match.matched_fraction + 0.1:
                best_match = match
                self._active_reference = candidate
        return best_match

    def _update_offset(self, measured_offset: tuple[float, float], elapsed_s: float) -> None:
        """Update the offset and its smoothed value from `measured_offset`, with hysteresis around zero."""
        tolerance_px = tuning.OFFSET_TOLERANCE_PX
        if math.hypot(*measured_offset) < 3 * tolerance_px and not any(self._offset):
            return
        if math.dist(measured_offset, self._offset) > tolerance_px:
            self._offset = measured_offset
        rate = 1 if math.dist(measured_offset, self._smoothed_offset) > 3 else min(elapsed_s, 1)
        x, y = self._smoothed_offset
        self._smoothed_offset = (x + (measured_offset[0] - x) * rate, y + (measured_offset[1] - y) * rate)
        if math.hypot(*self._smoothed_offset) < tolerance_px / 2 and math.hypot(*measured_offset) < tolerance_px:
            self._reset_offset()

    def _reset_offset(self) -> None:
        self._offset = (0.0, 0.0)
        self._smoothed_offset = (0.0, 0.0)

    def _adopt_unconfirmed_view(self, image: UInt8Array) -> bool:
        """Suspend the confirmed reference views and use `image` instead. Return False if it has too few landmarks."""
        confirmed_references = self._confirmed_references
        if not self._replace_references(image):
            return False
        self._suspended_references = confirmed_references
        self._is_settled = True
        return True

    def _restore_confirmed_view(self, frame: Frame) -> Match | None:
        """Restore the suspended reference views if `frame` shows one of them, and return its match."""
        for reference in self._suspended_references:
            match = reference.match_globally(frame.get_luma(THUMBNAIL_SIZE))
            # The threshold is stricter than for keeping a view, so that a marginal match cannot toggle the state.
            if match.matched_fraction >= tuning.KNOWN_VIEW_MATCH_FRACTION and _is_in_position(match, frame):
                self._base_references = self._suspended_references[:1]
                self._adaptive_references = deque(
                    self._suspended_references[1:], maxlen=tuning.MAX_ADAPTIVE_REFERENCE_COUNT
                )
                self._suspended_references = []
                self._active_reference = reference
                self._offset = match.offset
                self._smoothed_offset = match.offset
                self._snapshots.clear()
                return match
        return None

    def _replace_references(self, image: UInt8Array) -> bool:
        """Make `image` the only reference view. Return False, and change nothing, if it has too few landmarks."""
        reference = ReferenceView(mark_unknown_pixels(image))
        if len(reference) < tuning.MIN_LANDMARK_COUNT:
            return False
        self._base_references = [reference]
        self._active_reference = reference
        self._adaptive_references.clear()
        return True

    def _take_snapshot_if_due(self, frame: Frame) -> bool:
        """Store a stabilised thumbnail of `frame` if the snapshot interval has elapsed, and return True if so."""
        if self._is_initialising:
            interval_s = self._matched_duration_s / tuning.SNAPSHOT_COUNT
        else:
            interval_s = tuning.SNAPSHOT_INTERVAL_S
        is_due = frame.time_s - self._last_snapshot_s >= interval_s or not self._snapshots
        if is_due:
            self._snapshots.append(frame.with_shift(self.shift).get_luma(THUMBNAIL_SIZE).copy())
            self._last_snapshot_s = frame.time_s
        return is_due

    def _compute_median_snapshot(self) -> UInt8Array:
        """Return the per-pixel median of the snapshots. A sorting network is 20 times faster than per-pixel sorts."""
        images = list(self._snapshots)
        for low, high in combinations(range(len(images)), 2):
            images[low], images[high] = np.minimum(images[low], images[high]), np.maximum(images[low], images[high])
        return images[len(images) // 2]

    def _learn_reference(self, image: UInt8Array, time_s: float) -> None:
        """Add `image` as a reference view if it is sharp, has enough landmarks, and matches no existing one."""
        self._last_learning_s = time_s
        matches = [reference.match_locally(image, (0.0, 0.0)) for reference in self._candidate_references]
        base_matches = matches[: len(self._base_references)]
        # Sharpness is measured against the base references, so that a slowly fogging lens is not accepted in steps.
        if base_matches and max(match.detailed_fraction for match in base_matches) < tuning.MIN_SIMILAR_FRACTION:
            return
        if any(match.matched_fraction >= tuning.KNOWN_VIEW_MATCH_FRACTION for match in matches):
            return
        reference = ReferenceView(mark_unknown_pixels(image))
        if len(reference) < tuning.MIN_LANDMARK_COUNT:
            return
        if self._base_references:
            self._adaptive_references.append(reference)
        else:
            self._base_references.append(reference)
        self._active_reference = reference


def _build_references(images: Sequence[UInt8Array]) -> list[ReferenceView]:
    """Return a reference view for each of `images` that has at least `MIN_LANDMARK_COUNT` landmarks."""
    return [reference for reference in map(ReferenceView, images) if len(reference) >= tuning.MIN_LANDMARK_COUNT]


def _is_displaced(match: Match, frame: Frame) -> bool:
    """Return True if the offset of `match` exceeds `MAX_SHIFT_FRACTION` of the width of `frame`."""
    x = match.offset[0] / THUMBNAIL_SIZE[0]
    y = match.offset[1] / THUMBNAIL_SIZE[1] * frame.size[1] / frame.size[0]
    return math.hypot(x, y) > tuning.MAX_SHIFT_FRACTION


def _is_in_position(match: Match, frame: Frame) -> bool:
    return match.similar_fraction >= tuning.MIN_SIMILAR_FRACTION and not _is_displaced(match, frame)


def compute_layout_correlation(reference_image: UInt8Array, image: UInt8Array) -> float:
    """Return the correlation of `reference_image` and `image` at 16 x 12 pixels, or 0 if `image` is uniform."""
    reference_layout = cv2.resize(reference_image, (16, 12), interpolation=cv2.INTER_AREA)
    layout = cv2.resize(image, (16, 12), interpolation=cv2.INTER_AREA)
    if layout.std() <= 0.7:
        return 0.0
    return float(cv2.matchTemplate(reference_layout, layout, cv2.TM_CCOEFF_NORMED)[0, 0])
