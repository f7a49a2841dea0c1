"""MQTT commands: live view, view confirmation, verdicts, and the persistent arming and sensitivity settings."""

import json
import logging
import math
import time
from collections import deque
from collections.abc import Callable
from typing import Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from stillwatch.config.site import Site
from stillwatch.mqtt.connection import Handler
from stillwatch.mqtt.link import ReceivedMessage
from stillwatch.mqtt.outbox import Outbox
from stillwatch.mqtt.topics import Leaf, Topics
from stillwatch.vision.kind_settings import Sensitivity

log = logging.getLogger(__name__)

MAX_COMMANDS = 100
"""Maximum number of commands accepted within `RATE_LIMIT_WINDOW_S`, since each causes a write to the SD card."""
RATE_LIMIT_WINDOW_S = 10.0
MAX_PAYLOAD_BYTES = 32
"""Maximum payload size of a command, which is one word or number. A longer payload is treated as empty."""
MAX_VERDICT_BYTES = 256
"""Maximum payload size of a verdict, which is a JSON object."""
LIVE_DURATION_S = 60.0
"""Duration for which live images are published after the latest request."""
CONFIRMATION_TIMEOUT_S = 15.0
"""Lifetime of a request to confirm a view, so that a stale request cannot accept later tampering."""
COMMAND_LEAVES: tuple[Leaf, ...] = ("set/armed", "set/sensitivity", "set/live", "set/confirm_view")
_ARMED_ADAPTER = TypeAdapter(bool)
_SENSITIVITY_ADAPTER = TypeAdapter[float](Sensitivity)
RecordVerdict = Callable[[str, str, Literal["yes", "no"]], None]
"""Callback that stores a verdict, given the camera, the event id and the verdict. It must not block."""


class _VerdictCommand(BaseModel):
    id: str = Field(pattern=r"^[0-9a-f]{32}$")
    verdict: Literal["yes", "no"]


class CommandHandler(Handler):
    """Handler of the `set/` topics. While `mqtt.commands` is false, stored command values are ignored."""

    def __init__(self, site: Site, topics: Topics, outbox: Outbox, record_verdict: RecordVerdict | None = None) -> None:
        self._record_verdict = record_verdict
        self._topics = topics
        self._outbox = outbox
        self._command_times: deque[float] = deque(maxlen=MAX_COMMANDS)
        self._was_rate_limited = False
        self._site_sensitivities: dict[str, float] = {}
        self._live_deadlines: dict[str, float] = {}
        self._confirmation_deadlines: dict[str, float] = {}
        self.apply_settings(site)

    def apply_settings(self, site: Site) -> None:
        """Apply `site`. A removed camera's sensitivity is retained, since the camera may read it while stopping."""
        self._is_enabled = site.mqtt.commands
        leaves = list(COMMAND_LEAVES) if site.mqtt.commands else []
        if site.accepts_verdicts:
            leaves.append("set/verdict")
        self._site_sensitivities |= {name: camera.sensitivity for name, camera in site.cameras.items()}
        self._cameras_by_topic = {
            self._topics.get_camera_topic(name, leaf): name for name in site.cameras for leaf in leaves
        }
        self.topics = list(self._cameras_by_topic)

    def is_armed(self, camera: str) -> bool:
        """Return True unless `camera` has been disarmed by a command."""
        return not (self._is_enabled and self._outbox.get_value(f"disarmed/{camera}"))

    def is_live(self, camera: str) -> bool:
        """Return True if live images of `camera` are currently requested."""
        return self._is_enabled and time.monotonic() < self._live_deadlines.get(camera, -math.inf)

    def is_confirmation_requested(self, camera: str) -> bool:
        """Return True if a request to confirm the view of `camera` is pending."""
        return time.monotonic() < self._confirmation_deadlines.get(camera, -math.inf)

    def clear_confirmation_request(self, camera: str) -> None:
        """Discard any pending request to confirm the view of `camera`."""
        self._confirmation_deadlines.pop(camera, None)

    def get_sensitivity(self, camera: str) -> float:
        """Return the sensitivity of `camera` as last commanded, unless the site file's value has changed since."""
        site_sensitivity = self._site_sensitivities[camera]
        stored_value = self._outbox.get_value(f"sensitivity/{camera}")
        if self._is_enabled and isinstance(stored_value, str):
            previous_site_sensitivity, commanded_sensitivity = json.loads(stored_value)
            if previous_site_sensitivity == site_sensitivity:
                return float(commanded_sensitivity)
        return float(site_sensitivity)

    def on_message(self, message: ReceivedMessage) -> None:
        """Execute the command in `message`, unless it is retained or exceeds the rate limit."""
        camera = self._cameras_by_topic.get(message.topic)
        if camera is None or message.is_retained or self._apply_rate_limit():
            return
        if message.topic.endswith("verdict"):
            self._handle_verdict(camera, message)
            return
        text = message.payload.decode(errors="replace").strip() if len(message.payload) <= MAX_PAYLOAD_BYTES else ""
        try:
            if message.topic.endswith("live"):
                self._live_deadlines[camera] = time.monotonic() + LIVE_DURATION_S
            elif message.topic.endswith("confirm_view"):
                self._confirmation_deadlines[camera] = time.monotonic() + CONFIRMATION_TIMEOUT_S
            elif message.topic.endswith("armed"):
                self._outbox.set_value(f"disarmed/{camera}", None if _ARMED_ADAPTER.validate_python(text) else 1)
            else:
                sensitivities = [self._site_sensitivities[camera], _SENSITIVITY_ADAPTER.validate_python(text)]
                self._outbox.set_value(f"sensitivity/{camera}", json.dumps(sensitivities))
        except ValidationError:
            log.warning("Ignored a command on %s. Send ON or OFF to armed, and 0.5 to 2 to sensitivity.", message.topic)

    def _handle_verdict(self, camera: str, message: ReceivedMessage) -> None:
        payload = message.payload if len(message.payload) <= MAX_VERDICT_BYTES else b""
        try:
            command = _VerdictCommand.model_validate_json(payload)
        except ValidationError:
            log.warning(
                'Ignored a command on %s. Send {"id": an event\'s id, "verdict": "yes" or "no"}.', message.topic
            )
            return
        if self._record_verdict:
            self._record_verdict(camera, command.id, command.verdict)

    def _apply_rate_limit(self) -> bool:
        """Return True if the current command exceeds the rate limit. Otherwise, count it towards the limit."""
        is_rate_limited = (
            len(self._command_times) == MAX_COMMANDS and time.monotonic() - self._command_times[0] < RATE_LIMIT_WINDOW_S
        )
        if is_rate_limited and not self._was_rate_limited:
            log.warning("Ignoring commands: over %d came in %.0f s. Send fewer.", MAX_COMMANDS, RATE_LIMIT_WINDOW_S)
        if not is_rate_limited:
            self._command_times.append(time.monotonic())
        self._was_rate_limited = is_rate_limited
        return is_rate_limited
