"""Client of Home Assistant's Supervisor, which provides the broker's login to an app."""

import http.client
import logging
import os
import socket
from contextlib import closing
from pathlib import Path
from zoneinfo import available_timezones

from pydantic import BaseModel, JsonValue, SecretStr, ValidationError

from stillwatch_trainer.serve.secret_file import write_secret
from stillwatch_trainer.serve.site_defaults import write_site_defaults

log = logging.getLogger("stillwatch.serve")

DEFAULT_HOST = "supervisor"
INGRESS_ADDRESS = "172.30.32.2"
"""The Supervisor's fixed address, from which every ingress request comes."""
TIMEOUT_S = 10.0
MAX_RESPONSE_BYTES = 100_000
BROKER_PASSWORD_PATH = "secrets/home-assistant-broker"
"""File with the Supervisor's password for the broker, relative to the site file."""


class BrokerService(BaseModel):
    """The Supervisor's `mqtt` service."""

    host: str
    port: int
    ssl: bool = False
    username: str | None = None
    password: SecretStr | None = None


class _ServiceResponse(BaseModel):
    data: BrokerService


class _UnixConnection(http.client.HTTPConnection):
    """HTTP connection over the Unix socket at `socket_path`."""

    def __init__(self, socket_path: str) -> None:
        super().__init__(DEFAULT_HOST)
        self._socket_path = socket_path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(TIMEOUT_S)
        self.sock.connect(self._socket_path)


def is_supervised() -> bool:
    """Return True if this process is a Home Assistant app."""
    return bool(os.environ.get("SUPERVISOR_SOCKET") or os.environ.get("SUPERVISOR_TOKEN"))


def get_ingress_address() -> str:
    """Return the only peer address from which an app accepts requests."""
    return os.environ.get("STILLWATCH_INGRESS_ADDRESS", INGRESS_ADDRESS)


def fetch_broker_service() -> BrokerService | None:
    """Return the broker that the Supervisor knows. Log the cause and return None if there is none.

    The Supervisor's socket is accessible only to root. Its TCP API is deprecated, but older versions have no socket.
    """
    connection: http.client.HTTPConnection
    if socket_path := os.environ.get("SUPERVISOR_SOCKET"):
        connection = _UnixConnection(socket_path)
    else:
        host = os.environ.get("STILLWATCH_SUPERVISOR_HOST", DEFAULT_HOST)
        connection = http.client.HTTPConnection(host, timeout=TIMEOUT_S)
    token = os.environ.get("SUPERVISOR_TOKEN")
    try:
        with closing(connection):
            connection.request("GET", "/services/mqtt", headers={"Authorization": f"Bearer {token}"} if token else {})
            response = connection.getresponse()
            if response.status == http.HTTPStatus.OK:
                return _ServiceResponse.model_validate_json(response.read(MAX_RESPONSE_BYTES)).data
            cause = f"status {response.status}"
    except (OSError, http.client.HTTPException, ValidationError) as error:
        # The exception message is omitted, since it may contain the password.
        cause = type(error).__name__
    log.warning(
        "The Supervisor provided no MQTT broker (%s). Start the Mosquitto broker app and restart this one, or enter "
        "a broker in Settings.",
        cause,
    )
    return None


def apply_supervisor_settings(service: BrokerService | None, site_path: Path) -> None:
    """Store the password of `service`, which may have changed, and add the broker and time zone to a site with none."""
    if (timezone := os.environ.get("TZ")) in available_timezones():
        write_site_defaults(site_path, {"timezone": timezone})
    if not service:
        return
    if service.password:
        write_secret(site_path.parent / BROKER_PASSWORD_PATH, service.password.get_secret_value())
    settings: dict[str, JsonValue] = {
        "url": f"{'mqtts' if service.ssl else 'mqtt'}://{service.host}:{service.port}",
        "username": service.username,
        "password_file": BROKER_PASSWORD_PATH if service.password else None,
        # Only Home Assistant's users can log in to this broker. Commands enable its Armed switch and verdict buttons.
        "commands": True,
    }
    write_site_defaults(site_path, {"mqtt": {key: value for key, value in settings.items() if value}})
