"""Schema of the site file, which configures one device, its broker and its cameras."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, cast
from urllib.parse import quote, unquote

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    SecretStr,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from stillwatch.config.history import HistorySettings, OptionalHistory
from stillwatch.config.schedule import Schedule, TimeZone
from stillwatch.config.site_path import SitePath, read_password, resolve_site_path
from stillwatch.config.web import WebSettings
from stillwatch.config.yamlfile import read_yaml
from stillwatch.errors import StillwatchError, format_validation_error
from stillwatch.vision.kind_settings import MAX_SHAPE_COUNT, KindOverrides, KindSettings, Shape
from stillwatch.vision.schema import Name, SettingsModel, suggest_name, to_lowercase
from stillwatch.vision.settings import Line, WatchSettings, Zone, validate_distinct_names

MAX_CAMERAS = 32
"""Maximum number of cameras in a site, which is more than a board can decode."""
STREAM_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https")
TLS_SCHEMES = ("rtsps", "rtmps", "https")
PI_CAMERA_PATTERN = r"rpicam(:\d)?"
PLACEHOLDER = re.compile(r"\{([\w.-]+)}")
"""Matches `{name}` in the URL of a camera that has a `parameters_file`."""
SideLength = Annotated[int, Field(ge=64, le=8192)]
BROKER_PORTS = {"mqtt": 1883, "mqtts": 8883}


class Url(NamedTuple):
    """Components of a URL. `repr` omits all of them, since one is a password."""

    scheme: str
    username: str
    password: str
    rest: str
    """Host, port, path and query."""

    def __repr__(self) -> str:
        return "Url(...)"


def split_url(text: str) -> Url | None:
    """Split `text`, or return None for a non-URL. Unlike `urlsplit`, accept an unescaped @, # or ? in the password."""
    match = re.fullmatch(r"(\w+)://(?:([^:/]*)(?::([^/]*))?@)?(.*)", text.strip())
    return Url(match[1].lower(), unquote(match[2] or ""), unquote(match[3] or ""), match[4]) if match else None


class Login(SettingsModel):
    """Username and password of a broker or a camera."""

    username: str | None = None
    password_file: SitePath | None = None
    _unsaved_secrets: dict[Path, SecretStr] = PrivateAttr(default_factory=dict)

    def set_unsaved_secrets(self, contents: Mapping[Path, str]) -> None:
        """Supply the `contents` of secret files that are not on disk yet, by path."""
        configured_paths = [value for _, value in self if isinstance(value, Path)]
        self._unsaved_secrets = {path: SecretStr(contents[path]) for path in configured_paths if path in contents}

    def _read_secret(self, path: Path, key: str) -> str:
        if path in self._unsaved_secrets:
            return self._unsaved_secrets[path].get_secret_value()
        return read_password(path, key)

    def get_credentials(self, url: Url) -> tuple[str, str]:
        """Return the configured username and password, each falling back to its value in `url`."""
        key = f"{type(self).__name__.lower()}'s password_file"
        password = self._read_secret(self.password_file, key) if self.password_file else url.password
        return self.username or url.username, password


class Broker(Login):
    """MQTT broker connection settings and feature switches."""

    url: SecretStr
    protocol: Literal["5", "3.1.1"] = "5"
    ca_file: SitePath | None = None
    """CA certificate file that replaces the system's trust store."""
    cert_file: SitePath | None = None
    key_file: SitePath | None = None
    commands: bool = False
    discovery: bool = True
    discovery_prefix: Name = "homeassistant"

    @model_validator(mode="after")
    def _check_tls_settings(self) -> "Broker":
        if (self.ca_file or self.cert_file) and self.url_parts.scheme != "mqtts":
            raise ValueError("certificates need TLS. Begin the url with mqtts://")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs a cert_file. Add it")
        return self

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: SecretStr) -> SecretStr:
        _parse_address(split_url(url.get_secret_value()))
        return url

    @property
    def url_parts(self) -> Url:
        """Components of `url`."""
        parts = split_url(self.url.get_secret_value())
        assert parts
        return parts

    @property
    def address(self) -> tuple[str, int]:
        """Host and port of the broker."""
        return _parse_address(self.url_parts)

    def matches_url(self, other: "Broker") -> bool:
        """Return True if `other`'s URL has this broker's scheme and address, and the same credentials or none."""
        url = self.url_parts
        other_url = other.url_parts
        has_same_login = (other_url.username, other_url.password) in (("", ""), (url.username, url.password))
        return has_same_login and (url.scheme, self.address) == (other_url.scheme, other.address)


def _parse_address(url: Url | None) -> tuple[str, int]:
    address_pattern = r"(?:\[([\da-fA-F:]+)]|([\w-]{1,63}(?:\.[\w-]{1,63})*\.?))(?::(\d{1,5}))?/?"
    match = re.fullmatch(address_pattern, url.rest) if url else None
    if not url or not match or url.scheme not in BROKER_PORTS or not 0 < int(match[3] or 1) < 2**16:
        raise ValueError("write it as mqtt://host:1883 or mqtts://host:8883, and any / in a password as %2F")
    return match[1] or match[2], int(match[3] or BROKER_PORTS[url.scheme])


class Clips(SettingsModel):
    """Disk quota and duration of the clips saved around alerts."""

    quota_mb: float = Field(1000, ge=1)
    before_s: float = Field(5, ge=0, le=60)
    after_s: float = Field(10, ge=1, le=300)


class ScheduledKind(KindSettings):
    """Kind settings with an optional schedule, which the `vision` package does not use."""

    schedule: Schedule | None = None


_DEFAULT_KIND_SETTINGS = ScheduledKind()


class ScheduledOverrides(KindOverrides):
    """A zone's or a line's settings for one kind, with an optional schedule."""

    schedule: Schedule | None = None


class ScheduledShape(Shape):
    """Zone or line with an optional schedule."""

    schedule: Schedule | None = None
    kinds: dict[str, ScheduledOverrides] = {}  # type: ignore[assignment]  # It is frozen, so narrowing it is safe.

    def _get_shape_overrides(self) -> dict[str, object]:
        return super()._get_shape_overrides() | {"schedule": self.schedule}


class ScheduledZone(ScheduledShape, Zone):
    """Zone in a site file."""


class ScheduledLine(ScheduledShape, Line):
    """Line in a site file."""


class Camera(Login, WatchSettings):
    """Settings of one camera: its source and model, in addition to the `WatchSettings`."""

    source: SecretStr
    parameters_file: SitePath | None = None
    """File of `name=value` lines. Each value replaces `{name}` in `source`."""
    ca_file: SitePath | None = None
    """PEM file that replaces the system's authorities: the camera's own certificate, or its authority's."""
    verify_certificate: bool = True
    model: SitePath | None = None
    transport: Annotated[Literal["auto", "tcp", "udp"], BeforeValidator(to_lowercase)] = "auto"
    size: tuple[SideLength, SideLength] = (640, 480)
    """Width and height requested from an attached camera."""
    sensor_mode: tuple[SideLength, SideLength] | None = None
    """Size of a Pi camera's sensor mode. The default is a mode that covers the whole sensor."""
    upside_down: bool = False
    """Whether a Pi camera rotates its image by 180 degrees."""
    rotate: int = 0
    """Clockwise rotation in degrees that makes the source upright. Points refer to the rotated image."""
    clips: Clips | None = None
    animation: bool = True
    """Whether a short animation is published after each alert."""
    schedule: Schedule | None = None
    # The model is frozen, so narrowing these types is safe.
    zones: dict[Name, ScheduledZone] = Field({}, max_length=MAX_SHAPE_COUNT)  # type: ignore[assignment]
    lines: dict[Name, ScheduledLine] = Field({}, max_length=MAX_SHAPE_COUNT)  # type: ignore[assignment]
    kinds: dict[str, ScheduledKind] = {}  # type: ignore[assignment]

    @field_validator("rotate")
    @classmethod
    def _check_right_angle(cls, degrees: int) -> int:
        if degrees not in (0, 90, 180, 270):
            raise ValueError("write 90, 180 or 270, in degrees clockwise")
        return degrees

    @field_validator("clips", mode="before")
    @classmethod
    def _parse_clips_switch(cls, raw_value: object) -> object:
        if isinstance(raw_value, str | bool):
            return {} if TypeAdapter(bool).validate_python(raw_value) else None
        return raw_value

    @model_validator(mode="after")
    def _check_pi_settings(self) -> "Camera":
        if (self.sensor_mode or self.upside_down) and self.kind != "rpicam":
            raise ValueError("sensor_mode and upside_down are for rpicam. Use rotate, or set this in the camera itself")
        return self

    @model_validator(mode="after")
    def _check_tls_settings(self) -> "Camera":
        if self.ca_file and not self.uses_tls:
            raise ValueError("ca_file needs TLS. Begin the source with rtsps://, rtmps:// or https://")
        if self.ca_file and not self.verify_certificate:
            raise ValueError("ca_file has no effect with verify_certificate: false. Remove one of the two")
        return self

    @property
    def uses_tls(self) -> bool:
        """Whether `source` is a URL with a TLS scheme."""
        url = split_url(self.source.get_secret_value())
        return url is not None and url.scheme in TLS_SCHEMES

    def get_kind_settings(self, kind: str) -> ScheduledKind:
        """Return the settings of `kind`, or the defaults if the site file has none."""
        return self.kinds.get(kind, _DEFAULT_KIND_SETTINGS)

    def resolve_kind_settings(self, kind: str, shape: Shape | None = None) -> ScheduledKind:
        """Return the effective settings of `kind` at `shape`. A `schedule` of None means at any time."""
        return cast("ScheduledKind", super().resolve_kind_settings(kind, shape))

    def _get_kind_defaults(self, kind: str) -> dict[str, object]:
        return super()._get_kind_defaults(kind) | {"schedule": self.schedule}

    @property
    def has_schedule(self) -> bool:
        """Whether the camera, or any of its kinds, zones or lines, has a schedule."""
        shapes = [*self.zones.values(), *self.lines.values()]
        overrides = [kind for shape in shapes for kind in shape.kinds.values()]
        return any(dict(settings)["schedule"] for settings in [self, *self.kinds.values(), *shapes, *overrides])

    @property
    def kind(self) -> Literal["url", "v4l2", "rpicam", "file"]:
        """Type of `source`."""
        text = self.source.get_secret_value()
        if re.fullmatch(PI_CAMERA_PATTERN, text):
            return "rpicam"
        if split_url(text):
            return "url"
        return "v4l2" if text.startswith(("/dev/video", "/dev/v4l/")) else "file"

    @property
    def is_attached(self) -> bool:
        """Whether the camera is attached to the device, in which case only one process at a time can open it."""
        return self.kind in ("v4l2", "rpicam")

    @field_validator("source")
    @classmethod
    def _validate_source(cls, source: SecretStr, info: ValidationInfo) -> SecretStr:
        text = source.get_secret_value()
        url = split_url(text)
        if url and url.scheme in STREAM_SCHEMES and re.match(r"(\[.+]|[^:/?]+)(:\d+)?([/?]|$)", url.rest):
            return source
        if re.fullmatch(PI_CAMERA_PATTERN, text.lower()):
            return SecretStr(text.lower())
        if url or ":/" in text or re.search(r":.*@", text):
            raise ValueError(
                "give an rtsp://, rtmp:// or http:// URL, with any / in its password as %2F; /dev/video0; rpicam; "
                "or a file"
            )
        return SecretStr(str(resolve_site_path(Path(text), info)))

    def resolve_source(self) -> Path | str:
        """Return `source` as a path, or as a URL that contains the credentials and must not be logged or displayed."""
        url = split_url(self.source.get_secret_value())
        if not url:
            return Path(self.source.get_secret_value())
        username, password = (quote(part, safe="") for part in self.get_credentials(url))
        rest = self._substitute_parameters(url.rest)
        return f"{url.scheme}://{username}:{password}@{rest}" if username else f"{url.scheme}://{rest}"

    def _substitute_parameters(self, template: str) -> str:
        """Return `template` with each placeholder replaced by its value in `parameters_file`."""
        if not self.parameters_file:
            return template
        lines = self._read_secret(self.parameters_file, "camera's parameters_file").split("\n")
        values = {name.strip(): value for name, _, value in (line.partition("=") for line in lines)}
        for name in PLACEHOLDER.findall(template):
            if name not in values:
                raise StillwatchError(f"A camera's parameters_file has no value for {{{name}}}. Add `{name}=...`.")
        return PLACEHOLDER.sub(lambda match: values[match[1]], template)


class Site(SettingsModel):
    """Contents of a site file."""

    device: Name
    mqtt: Broker
    cameras: dict[Name, Camera] = Field(min_length=1, max_length=MAX_CAMERAS)
    timezone: TimeZone | None = None
    detector: SitePath | None = None
    history: OptionalHistory = HistorySettings()
    web: WebSettings | None = None

    @model_validator(mode="after")
    def _check_timezone(self) -> "Site":
        # A board's system time zone is rarely configured, so a schedule based on it would silently be hours off.
        if not self.timezone and any(camera.has_schedule for camera in self.cameras.values()):
            raise ValueError("a schedule needs the site's time zone. Add a line such as `timezone: Europe/Paris`")
        return self

    @property
    def accepts_verdicts(self) -> bool:
        """Whether `set/verdict` is accepted. It is a command, and its verdict is stored in the history."""
        return self.history is not None and self.mqtt.commands

    @field_validator("cameras", mode="before")
    @classmethod
    def _validate_camera_names(cls, raw_value: object) -> object:
        return validate_distinct_names(raw_value)


def load_site(path: Path) -> Site:
    """Parse and validate the site file at `path`. Raise `StillwatchError` if it is invalid."""
    try:
        return Site.model_validate(read_yaml(path), context=path.absolute().parent)
    except ValidationError as error:
        raise StillwatchError(f"{path}: {format_validation_error(error)}") from None


def select_camera(path: Path | None, name: str | None) -> tuple[Site, str] | None:
    """Return the site and camera name that --site and --camera select. `name` is optional if there is one camera."""
    if path is None:
        if name is not None:
            raise StillwatchError("--camera names a camera in a site file. Add --site.")
        return None
    site = load_site(path)
    if name is None and len(site.cameras) == 1:
        return site, next(iter(site.cameras))
    if name is None or name not in site.cameras:
        raise StillwatchError(f"--camera must name a camera in {path}. {suggest_name(name or '', site.cameras)}")
    return site, name
