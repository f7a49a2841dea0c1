"""State machine that classifies the camera's view and raises `view_changed`."""

from collections import Counter
from typing import Literal

import cv2
import numpy as np

from stillwatch.vision.events import Event
from stillwatch.vision.frame import VIDEO_BLACK
from stillwatch.vision.kernel import UInt8Array
from stillwatch.vision.view import tuning
from stillwatch.vision.view.stabiliser import Mismatch, compute_layout_correlation

ViewState = Literal["clear", "dark", "covered", "moved", "blurred", "frozen", "absent"]
REMEDIES: dict[ViewState, str] = {
    "dark": "too dark to see: add light, or turn on infrared",
    "moved": "the view has moved, or the model is another camera's: turn the camera back, confirm it, or fit again",
    "covered": "the view is covered: clear it, or confirm it or fit again if the scene has changed for good",
    "blurred": "the view is blurred: clean or focus the lens",
    "frozen": "the image is frozen: restart the camera",
}
UNCONFIRMED_WARNING = "the view has changed, so zones and masks may be wrong: turn it back, or confirm the view"


class ViewStateMachine:
    """Classifier of each frame's `current_state`. A state that is not clear becomes `confirmed_state` if it persists.

    The other stages skip frames that are not clear, and end their events when `is_blind` becomes True.
    """

    def __init__(self, blackout_count: int = 0) -> None:
        self.blackout_count = blackout_count
        """Number of blackouts that ended in the same view, up to `ROUTINE_BLACKOUT_COUNT`."""
        self.has_found_view = False
        """False until a frame has been clear, so that a reload cannot briefly report a lost view as watched."""
        self._is_blackout = False
        self._moved_duration_s = 0.0
        self.current_state: ViewState = "absent"
        self.confirmed_state: ViewState = "clear"
        self.is_dim = False
        """True if noise would mask people, even if the view is recognised."""
        self._state_counts: Counter[ViewState] = Counter()
        self._loss_start_s = 0.0
        self._last_loss_s = 0.0
        self._loss_duration_s = 0.0
        self._average_luma: float | None = None
        self._has_darkened_gradually = False
        self._night_image: UInt8Array | None = None
        self._open_event: Event | None = None

    @property
    def is_blind(self) -> bool:
        """True from the confirmation of a lost view until the view has been clear for `RECOVERY_DELAY_S`."""
        return self.confirmed_state != "clear"

    @property
    def warnings(self) -> list[str]:
        """New list with at most one warning about the view, including its remedy."""
        if self.is_blind:
            return [REMEDIES[self.confirmed_state]]
        if self.is_dim:
            return [REMEDIES["dark"]]
        if not self.has_found_view and self.current_state in REMEDIES:
            return [REMEDIES[self.current_state]]
        return []

    def update(
        self,
        time_s: float,
        elapsed_s: float,
        image: UInt8Array,
        mismatch: Mismatch | None,
        is_frozen: bool,
        noise_sigma: float,
    ) -> list[Event]:
        """Classify the luma thumbnail `image`, and return any start or end of `view_changed`.

        `mismatch` is from the stabiliser. `is_frozen` and `noise_sigma` are from the freeze detector.
        """
        luma = cv2.mean(image)[0]
        is_unlit = luma < tuning.DARK_LUMA and np.count_nonzero(image > 2 * tuning.DARK_LUMA) < image.size / 20
        is_noisy = luma < 2 * tuning.DIM_LUMA and noise_sigma > tuning.MAX_NOISE_RATIO * (luma - VIDEO_BLACK)
        self.is_dim = bool(is_unlit or is_noisy)
        average_luma = luma if self._average_luma is None else self._average_luma
        self._average_luma = average_luma + (luma - average_luma) * min(elapsed_s / tuning.LUMA_TIME_CONSTANT_S, 1)
        if mismatch:
            if self.current_state in ("clear", "absent"):
                luma_drop = self._average_luma - luma
                self._has_darkened_gradually = luma < 2 * tuning.DIM_LUMA and luma_drop < tuning.SUDDEN_LUMA_DROP
            self.current_state = self._classify_mismatch(mismatch, image, luma)
        else:
            self.current_state = "frozen" if is_frozen else "clear"

        if self.current_state != "clear":
            events = self._record_loss(time_s, min(elapsed_s, 1.0))
            if events:
                self._is_blackout = self.confirmed_state == "covered" and _is_black(image)
            # A view that stays lost after the light has returned is not the same view.
            if self._is_blackout and self.current_state == "moved":
                self._moved_duration_s += min(elapsed_s, 1.0)
            return events
        self.has_found_view = True
        if not self._state_counts or time_s - self._last_loss_s < tuning.RECOVERY_DELAY_S:
            return []
        if self._is_blackout and self._moved_duration_s < tuning.CONFIRMATION_DELAY_S:
            self.blackout_count = min(self.blackout_count + 1, tuning.ROUTINE_BLACKOUT_COUNT)
        return self._end_loss()

    def finish(self) -> list[Event]:
        """Return the end of the open event, if any, at the end of the stream."""
        self.current_state = "absent"
        return self._end_loss()

    def _classify_mismatch(self, mismatch: Mismatch, image: UInt8Array, luma: float) -> ViewState:
        """Return the most likely cause of `mismatch` in `image`, whose mean is `luma`."""
        max_dusk_luma = 2 * tuning.DIM_LUMA if mismatch.is_faint else tuning.DIM_LUMA
        if self._has_darkened_gradually and luma < max_dusk_luma:
            if luma < tuning.DIM_LUMA:
                self._night_image = image
            return "dark"
        if self.blackout_count >= tuning.ROUTINE_BLACKOUT_COUNT and _is_black(image):
            return "dark"
        if luma < tuning.DIM_LUMA:
            # An unlit scene still correlates with the reference or with the previous night. A cover does with neither.
            night_correlation = 0.0
            if self._night_image is not None:
                night_correlation = compute_layout_correlation(self._night_image, image)
            correlation = max(mismatch.layout_correlation, night_correlation)
            return "dark" if correlation > tuning.DARK_LAYOUT_CORRELATION else "covered"
        if mismatch.is_displaced:
            return "moved"
        if mismatch.match.detailed_fraction < tuning.MIN_DETAILED_FRACTION:
            return "blurred" if mismatch.layout_correlation > tuning.SAME_LAYOUT_CORRELATION else "covered"
        return "covered" if mismatch.match.matched_fraction >= tuning.ACCEPTANCE_MATCH_FRACTION else "moved"

    def _record_loss(self, time_s: float, elapsed_s: float) -> list[Event]:
        """Count a frame that is not clear, and confirm the most frequent state after `CONFIRMATION_DELAY_S`."""
        if self.confirmed_state == "dark" and self.current_state != "dark":
            # Restart the confirmation delay at dawn, so that twilight does not raise an event.
            self._end_loss()
        if not self._state_counts:
            self._loss_start_s = time_s
        self._state_counts[self.current_state] += 1
        self._last_loss_s = time_s
        self._loss_duration_s += elapsed_s
        if self.is_blind or self._loss_duration_s < tuning.CONFIRMATION_DELAY_S:
            return []
        self.confirmed_state = self._state_counts.most_common(1)[0][0]
        if self.confirmed_state != "dark":
            self._open_event = Event(
                "view_changed", start_s=self._loss_start_s, raised_s=time_s, detail={"reason": self.confirmed_state}
            )
        return [self._open_event] if self._open_event else []

    def _end_loss(self) -> list[Event]:
        """Reset `confirmed_state` to clear, and return the end of the open event, if any."""
        event = self._open_event
        self._open_event = None
        self.confirmed_state = "clear"
        self._loss_duration_s = 0.0
        self._state_counts.clear()
        self._is_blackout = False
        self._moved_duration_s = 0.0
        return [event.with_end(self._last_loss_s)] if event else []


def _is_black(image: UInt8Array) -> bool:
    """Return True if no light reaches the sensor. Downscaling averages out its noise."""
    denoised_image = cv2.resize(image, (40, 30), interpolation=cv2.INTER_AREA)
    return bool(np.percentile(denoised_image.astype(np.float32), tuning.BLACK_PERCENTILE) <= tuning.MAX_BLACK_LUMA)
