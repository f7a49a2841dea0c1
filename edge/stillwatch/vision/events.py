"""The `Event` type, which is the output of the vision pipeline."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from stillwatch.vision.geometry import Xywh
from stillwatch.vision.kinds import Label

Phase = Literal["start", "end"]


@dataclass(frozen=True)
class Event:
    """Start or end phase of an event. `kind` is a key of `KINDS`, and both phases have the same `key`."""

    kind: str
    start_s: float
    raised_s: float
    end_s: float | None = None
    score: float | None = None
    box: Xywh | None = None
    tracks: tuple[int, ...] = ()
    zones: tuple[str, ...] = ()
    detail: dict[str, str | int] = field(default_factory=dict)
    label: Label | None = None
    evidence: str = ""
    """Description of the verification result, which `stillwatch-trainer review` shows."""
    motion: str = field(default="", repr=False)
    """JSON record of the motion of a run or an anomaly, from which a fit applies a verdict. The end's is complete."""
    is_continuation: bool = False
    """True if it replaces the event with the same `key` that reached the duration limit at this frame."""
    key: object = field(default_factory=object, compare=False, repr=False)

    @property
    def phase(self) -> Phase:
        """`start` while `end_s` is None, and `end` otherwise."""
        return "start" if self.end_s is None else "end"

    def to_start_and_end(self) -> list["Event"]:
        """Return both phases of an instantaneous event, which ends at `raised_s`."""
        return [self, self.with_end(self.raised_s)]

    def with_end(self, end_s: float) -> "Event":
        """Return the end phase, with `end_s` clamped to at least `start_s`."""
        return replace(self, end_s=max(end_s, self.start_s))


class Exclusion(NamedTuple):
    """Event that the camera's settings keep from being published."""

    event: Event
    cause: Literal["label", "zone", "ignored"]
    """Its label is not among its kind's, it is outside its kind's zones, or it is under an ignore mask."""
