"""Data that the web app serves. Its owner, such as the daemon, updates it while the app runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from stillwatch.config.site import Site
from stillwatch.history.reader import HistoryReader
from stillwatch.mqtt.topics import Readings, State
from stillwatch.video.live_view import LiveView


class LiveCamera(Protocol):
    """A running camera, which request threads read."""

    @property
    def live_view(self) -> LiveView:
        """Source of the camera's latest masked and annotated image."""

    def get_state(self) -> tuple[State, Readings]:
        """Return the camera's current state and readings."""


@dataclass
class AppState:
    """References to the app's data. Each is replaced atomically, so request threads need no lock."""

    site: Site | None = None
    """Settings that the daemon runs, or None while it is not running."""
    cameras: Mapping[str, LiveCamera] = field(default_factory=dict)
    history: HistoryReader | None = None
    """None if the history is disabled or the daemon is not running."""
    is_broker_connected: bool = False

    def clear(self) -> None:
        """Remove all data, as when the daemon has stopped."""
        self.site = None
        self.cameras = {}
        self.history = None
        self.is_broker_connected = False
