"""First stage for every frame: stabilisation, exposure measurement, and rejection of unusable frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2

from stillwatch.vision.events import Event
from stillwatch.vision.frame import Frame
from stillwatch.vision.geometry import Shift
from stillwatch.vision.kernel import UInt8Array
from stillwatch.vision.sampler import MAX_GAP_S
from stillwatch.vision.view import tuning
from stillwatch.vision.view.exposure import ExposureNormaliser
from stillwatch.vision.view.freeze import FreezeDetector
from stillwatch.vision.view.landmarks import THUMBNAIL_SIZE
from stillwatch.vision.view.memory import ViewMemory
from stillwatch.vision.view.stabiliser import Stabiliser
from stillwatch.vision.view.state import ViewStateMachine


@dataclass(frozen=True)
class View:
    """Stabilised frame, with the measurements of the view check."""

    frame: Frame
    gain: float
    """Factor that normalises the frame's luma to the standard exposure."""
    elapsed_s: float | None
    """Time since the previous view, or None if there is none within `MAX_GAP_S`."""
    noise_sigma: float = 0.0
    """Standard deviation of the sensor noise between frames, in grey levels at `THUMBNAIL_SIZE`."""
    is_disturbed: bool = False
    """True if a sudden large change makes motion estimates unreliable."""


class ViewCheck:
    """Stage that measures each frame with the stabiliser and the freeze detector, and classifies the view's state."""

    def __init__(self, references: Sequence[UInt8Array] = (), memory: ViewMemory | None = None) -> None:
        self._stabiliser = Stabiliser(references, memory)
        self._freeze_detector = FreezeDetector()
        self._exposure_normaliser = ExposureNormaliser()
        self.state_machine = ViewStateMachine(memory.blackout_count if memory else 0)
        self.is_idle = False
        """Result of the latest call of `can_skip`."""
        self._last_update_s: float | None = None
        self._last_accepted_s: float | None = None
        self._last_unsmeared_s = -tuning.MAX_SMEAR_S

    @property
    def shift(self) -> Shift:
        """Translation of the scene from the reference view."""
        return self._stabiliser.shift

    @property
    def references(self) -> list[UInt8Array]:
        """Initial reference views, followed by those added at run time."""
        return self._stabiliser.references

    @property
    def memory(self) -> ViewMemory:
        """State from which a later view check can continue."""
        return self._stabiliser.memory._replace(blackout_count=self.state_machine.blackout_count)

    @property
    def is_unconfirmed(self) -> bool:
        """True while the view being watched is not the one that zones and masks were drawn on."""
        return self._stabiliser.is_unconfirmed

    @property
    def last_change_s(self) -> float:
        """Time of the latest frame in which any pixel changed."""
        return self._freeze_detector.last_change_s

    def can_skip(self, frame: Frame) -> bool:
        """Return True if `frame` is unchanged from a frame accepted within `MAX_SKIP_S`, and set `is_idle` to that."""
        is_recent = self._last_accepted_s is not None and frame.time_s - self._last_accepted_s < tuning.MAX_SKIP_S
        self.is_idle = is_recent and self.is_unchanged(frame)
        return self.is_idle

    def is_unchanged(self, frame: Frame) -> bool:
        """Return True if the latest `update` accepted its frame, and `frame` differs from that only by noise."""
        was_accepted = self._last_accepted_s == self._last_update_s
        return was_accepted and self._freeze_detector.is_unchanged(frame.get_luma(THUMBNAIL_SIZE))

    def update(self, frame: Frame) -> tuple[View | None, list[Event]]:
        """Return the view of `frame`, or None if it is repeated, smeared or not clear, and `view_changed` events."""
        image = frame.get_luma(THUMBNAIL_SIZE)
        time_s = frame.time_s
        freeze_detector = self._freeze_detector
        elapsed_s = 0.0 if self._last_update_s is None else time_s - self._last_update_s
        self._last_update_s = time_s
        freeze_detector.update(image, time_s, self._stabiliser.compute_backgrounds)
        mismatch = self._stabiliser.update(frame, elapsed_s)
        events = self.state_machine.update(
            time_s=time_s,
            elapsed_s=elapsed_s,
            image=image,
            mismatch=mismatch,
            is_frozen=freeze_detector.is_frozen,
            noise_sigma=freeze_detector.noise_sigma,
        )
        if not _is_smeared(image):
            self._last_unsmeared_s = time_s
        is_corrupt = 0 < time_s - self._last_unsmeared_s < tuning.MAX_SMEAR_S
        if self.state_machine.current_state != "clear" or freeze_detector.is_repeat or is_corrupt:
            return None, events

        interval_s = 0.0 if self._last_accepted_s is None else time_s - self._last_accepted_s
        self._last_accepted_s = time_s
        view = View(
            frame=frame.with_shift(self.shift),
            gain=self._exposure_normaliser.estimate_gain(image, interval_s),
            elapsed_s=interval_s if 0 < interval_s <= MAX_GAP_S else None,
            noise_sigma=freeze_detector.noise_sigma,
            is_disturbed=self._stabiliser.is_disturbed,
        )
        return view, events


def _is_smeared(image: UInt8Array) -> bool:
    """Return True if the bottom rows of `image` repeat one row, which is how a decoder conceals a truncated frame."""
    vertical_difference = cv2.norm(image[-10:-9], image[-1:], cv2.NORM_L1)
    horizontal_difference = cv2.norm(image[-1:, 2:], image[-1:, :-2], cv2.NORM_L1)
    return bool(4 * vertical_difference < horizontal_difference - image.shape[1])
