"""Topic names, and the payloads other than event messages."""

import json
from dataclasses import asdict, dataclass, field
from typing import Literal

ONLINE = "online"
OFFLINE = "offline"
Leaf = Literal[
    "events",
    "alert",
    "state",
    "snapshot",
    "animation",
    "live",
    "set/armed",
    "set/sensitivity",
    "set/live",
    "set/confirm_view",
    "set/verdict",
]


@dataclass(frozen=True)
class Topics:
    """Topics of one device."""

    device: str

    @property
    def status(self) -> str:
        """Topic of the retained `ONLINE` or `OFFLINE` status."""
        return f"stillwatch/{self.device}/status"

    @property
    def instance(self) -> str:
        """Topic of the daemon's random instance id, which lets two devices with the same name detect each other."""
        return f"stillwatch/{self.device}/instance"

    @property
    def check(self) -> str:
        """Topic of the round-trip test of `stillwatch check`."""
        return f"stillwatch/{self.device}/check"

    def get_camera_topic(self, camera: str, leaf: Leaf) -> str:
        """Return the `leaf` topic of `camera`."""
        return f"stillwatch/{self.device}/{camera}/{leaf}"


@dataclass(frozen=True)
class Readings:
    """Continuously changing fields of a state message, which do not trigger immediate publication."""

    anomaly: float | None = None
    source_fps: float = 0.0
    analysed_fps: float = 0.0
    dropped: int = 0
    """Number of frames dropped because processing was too slow."""
    lost: int = 0
    """Number of messages lost from the outbox, for the whole device."""


@dataclass(frozen=True)
class State:
    """Current state of a camera."""

    watching: Literal["full", "degraded", "none"]
    reason: str | None
    active: list[str] = field(default_factory=list)
    """Kinds with an open event."""
    people: int | None = None
    zones: dict[str, int | None] = field(default_factory=dict)
    """Number of occupants with each zone's `labels`, or None while people are not tracked."""
    lines: dict[str, dict[str, int]] = field(default_factory=dict)
    vehicles: int | None = None
    animals: int | None = None
    waiting: list[str] = field(default_factory=list)
    """Kinds that require a fitted model."""
    armed: bool = True
    sensitivity: float = 1.0
    zone_counts: dict[str, dict[str, int | None]] = field(default_factory=dict)
    """Number of `people`, `vehicles` and `animals` in each zone. A count is None while its label is not tracked."""
    today: str | None = None
    """Local date of `lines_today`, or None if the clock has never been set."""
    lines_today: dict[str, dict[str, int]] = field(default_factory=dict)
    """Crossings of each line since local midnight: `in`, `out`, and their difference, `net`."""

    def build_payload(self, readings: Readings) -> str:
        """Return the JSON state message, including `readings`."""
        return json.dumps(asdict(self) | asdict(readings))
