"""Schema of the site file's `web` key, which enables the web app."""

import ipaddress
import re
from urllib.parse import quote

from pydantic import Field, field_validator, model_validator

from stillwatch.config.site_path import SitePath, read_password
from stillwatch.errors import StillwatchError
from stillwatch.vision.schema import SettingsModel

DEFAULT_PORT = 8099
MIN_PASSWORD_LENGTH = 8
MAX_PASSWORD_LENGTH = 256
URL_PATTERN = r"https?://(\[[\da-f:]+]|[a-z\d_.-]+)(:\d{1,5})?(/[^\s?#]*)?"


class WebSettings(SettingsModel):
    """Listening address, password and public URL of the web app."""

    listen: str | None = None
    """`IP:port`. The default is `DEFAULT_PORT`, on all interfaces with a `password_file` and otherwise on loopback."""
    password_file: SitePath | None = None
    url: str | None = Field(None, max_length=500)
    """Base URL of the links in alerts, with no trailing slash. Its host is also accepted in requests."""

    @field_validator("listen", mode="before")
    @classmethod
    def _validate_listen(cls, raw_value: object) -> str:
        _parse_address(str(raw_value))
        return str(raw_value)

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        if not re.fullmatch(URL_PATTERN, url, re.IGNORECASE | re.ASCII):
            raise ValueError(f"write it as http://porch.local:{DEFAULT_PORT}, with no login, ? or #")
        return url.rstrip("/")

    @model_validator(mode="after")
    def _check_password_file(self) -> "WebSettings":
        host, port = self.address
        if not self.password_file and not ipaddress.ip_address(host).is_loopback:
            raise ValueError(f"listening on {host} requires a password. Add password_file, or use 127.0.0.1:{port}")
        return self

    @property
    def address(self) -> tuple[str, int]:
        """IP address and port on which the app listens."""
        if self.listen:
            return _parse_address(self.listen)
        return "0.0.0.0" if self.password_file else "127.0.0.1", DEFAULT_PORT

    def get_event_url(self, event_id: str) -> str | None:
        """Return the link to the History entry of `event_id`, or None if `url` is not set."""
        return f"{self.url}/#/event/{quote(event_id, safe='')}" if self.url else None

    def read_password(self) -> str | None:
        """Return the contents of `password_file`, or None if it is not set. Raise `StillwatchError` if invalid."""
        if not self.password_file:
            return None
        password = read_password(self.password_file, "web password_file")
        if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH or not password.isprintable():
            raise StillwatchError(
                f"The web password_file must contain one line of {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} "
                "printable characters."
            )
        return password


def _parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host.strip("[]"))
    except ValueError:
        address = None
    if address is None or not re.fullmatch(r"[0-9]{1,5}", port) or not 0 < int(port) < 2**16:
        raise ValueError(f'write an IP address and a port, such as "0.0.0.0:{DEFAULT_PORT}"')
    return str(address), int(port)
