"""Camera and broker logins. Secrets are stored in separate files, and are never sent back to the page."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, count
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from stillwatch.config.paths import slugify
from stillwatch.config.site import PI_CAMERA_PATTERN, TLS_SCHEMES, Login, Site, Url, split_url
from stillwatch.config.site_path import CREDENTIALS_VARIABLE
from stillwatch.errors import StillwatchError
from stillwatch_trainer.setup.changes import Change, YamlMapping, get_value

SECRETS_DIRECTORY = "secrets"
"""Directory of the secret files, relative to the site file."""
SECRET_KEYS = ("password_file", "parameters_file")
REDACTION_MARK = "•••"
SECRET_PARAMETER_PATTERN = re.compile(r"([?&;/_](?!(?:channel|subtype|stream)=)[\w.-]+=)[^&;]+", re.IGNORECASE)
"""Any URL parameter except three harmless ones, since some cameras take a password under an arbitrary name."""
FILE_SOURCE_PATTERN = re.compile(r"[/.~$].*|[^.:@]*\.(mp4|mkv|mov|avi|webm|ts|m4v|mpg|h264)", re.IGNORECASE)
"""A source that can only be a path: it begins like one, or names a video with no host before it."""


def add_default_scheme(address: str, site_directory: Path) -> str:
    """Return a camera's `address` with `rtsp://` prepended, unless it is a URL, an attached camera or a file."""
    is_local_source = (
        re.fullmatch(PI_CAMERA_PATTERN, address, re.IGNORECASE)
        or FILE_SOURCE_PATTERN.fullmatch(address)
        or os.path.exists(site_directory / address)  # noqa: PTH110 (Path's raises for a name that is too long)
    )
    if is_local_source or re.match(r"\w+:/", address):
        return address
    if re.search(r"[?&][\w.-]+=", address):  # Such addresses are as often HTTP as RTSP.
        raise StillwatchError("This address has URL parameters but no scheme. Begin it with rtsp:// or http://.")
    return f"rtsp://{address}"


def find_service_only_checks(site: Site) -> list[str]:
    """Return the names of the checks in `build_checks` that read a file under an unset `$CREDENTIALS_DIRECTORY`."""
    logins: dict[str, Login] = {f"{name}, camera": camera for name, camera in site.cameras.items()}
    logins["broker"] = site.mqtt
    return [
        name
        for name, login in logins.items()
        if any(isinstance(value, Path) and CREDENTIALS_VARIABLE in value.parts for _, value in login)
    ]


def has_ambiguous_password(url: Url) -> bool:
    """Return True if `url.rest` may hold part of a password, which an unescaped / hid from `split_url`.

    `admin:2024/a@b` is also a valid host, port and path. An @ in a parameter's value is unambiguous only if no password
    precedes the host, and either it follows a ? or the host name has a dot.
    """
    if url.password:
        return "@" in url.rest
    return bool(
        re.search(r":.*@", SECRET_PARAMETER_PATTERN.sub(r"\1", url.rest)) or re.match(r"[^./:\[]*:[^?]*@", url.rest)
    )


def extract_parameters(rest: str) -> tuple[str, dict[str, str]]:
    """Return `rest` with a placeholder for each parameter that may be a secret, and the values by placeholder name."""
    values: dict[str, str] = {}

    def replace_value(match: re.Match[str]) -> str:
        name = _find_unused_name(match[1][1:-1], values.__contains__)
        values[name] = match[0].removeprefix(match[1])
        return f"{match[1]}{{{name}}}"

    return SECRET_PARAMETER_PATTERN.sub(replace_value, rest), values


def _find_unused_name(stem: str, is_used: Callable[[str], bool]) -> str:
    candidates = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(name for name in candidates if not is_used(name))


def redact_address(address: str) -> str:
    """Return `address` without its credentials, and with any other possible secret replaced by `REDACTION_MARK`."""
    url = split_url(address)
    if not url:
        return address
    # `split_url` splits a password at an unescaped /, which leaves its remainder before a later @.
    rest = re.sub(r".*@", f"{REDACTION_MARK}@", url.rest) if has_ambiguous_password(url) else url.rest
    return f"{url.scheme}://" + SECRET_PARAMETER_PATTERN.sub(rf"\1{REDACTION_MARK}", rest)


def _has_inline_secret(login: Login, url: Url) -> bool:
    has_inline_parameters = SECRET_PARAMETER_PATTERN.search(url.rest) and not getattr(login, "parameters_file", None)
    return bool(url.password or has_inline_parameters or has_ambiguous_password(url))


def serialise_login(login: Login, address: str) -> dict[str, object]:
    """Return the non-secret fields of `login` and `address` as JSON types."""
    url = split_url(address)
    return {
        "address": redact_address(address),
        "username": login.username or (url.username if url else ""),
        # Each new secret has a new filename, which makes the page repeat its connection check.
        "secret_filenames": [path.name for key in SECRET_KEYS if (path := getattr(login, key, None))],
        "has_password": bool(login.password_file or (url and url.password)),
        "has_inline_secret": bool(url and _has_inline_secret(login, url)),
    }


class SecretFiles:
    """In-memory store of new secrets until the site is saved, so that even an abrupt exit leaves no file.

    Each secret gets a new file name, so that a file in use is never changed.
    """

    def __init__(self, site_directory: Path) -> None:
        self.site_directory = site_directory
        self._unsaved_secrets: dict[Path, str] = {}

    def add_secret(self, stem: str, content: str) -> str:
        """Reserve a file name that begins with `stem` for `content`, and return its path relative to the site file."""

        def is_used(name: str) -> bool:
            return self.site_directory / name in self._unsaved_secrets or os.path.lexists(self.site_directory / name)

        name = _find_unused_name(f"{SECRETS_DIRECTORY}/{stem}", is_used)
        self._unsaved_secrets[self.site_directory / name] = content
        return name

    def supply_secrets(self, site: Site) -> None:
        """Provide the unsaved secrets to the logins of `site`."""
        for login in (site.mqtt, *site.cameras.values()):
            login.set_unsaved_secrets(self._unsaved_secrets)

    @contextmanager
    def write_secrets(self, site: Site) -> Iterator[None]:
        """Write the unsaved secrets that `site` references, with mode 0600. Remove them if the block raises."""
        referenced_paths = {
            getattr(login, key, None) for login in (site.mqtt, *site.cameras.values()) for key in SECRET_KEYS
        }
        with ExitStack() as rollback:
            for path in filter(referenced_paths.__contains__, self._unsaved_secrets):
                path.parent.mkdir(0o700, parents=True, exist_ok=True)
                try:
                    path.touch(0o600, exist_ok=False)
                except FileExistsError:
                    raise StillwatchError(
                        f"Not saved: another program created {path}. Enter the login again."
                    ) from None
                rollback.callback(path.unlink)
                path.write_text(self._unsaved_secrets[path] + "\n", "utf-8")
            yield
            rollback.pop_all()
        self._unsaved_secrets.clear()
        self.supply_secrets(site)


class LoginForm(BaseModel):
    """Submitted login of `camera`, or of the broker if that is None. An empty `password` retains the stored one."""

    model_config = ConfigDict(hide_input_in_errors=True)

    camera: str | None = None
    address: str = Field(min_length=1, max_length=2000)
    username: str = Field("", max_length=500)
    password: str = Field("", max_length=500, repr=False)

    def build_changes(self, site: YamlMapping, secret_files: SecretFiles) -> list[Change]:
        """Return the changes that store this login in `site`. Its secrets are added to `secret_files`."""
        is_camera = self.camera is not None
        login_path = ["mqtt"] if self.camera is None else ["cameras", self.camera]
        address_key = "source" if is_camera else "url"
        old_address = get_value(site, [*login_path, address_key]) or ""
        address = self.address.strip()
        if not address:
            raise StillwatchError("The address is empty. Enter one.")
        if is_camera:
            address = add_default_scheme(address, secret_files.site_directory)
        elif "://" not in address:
            address = f"mqtt://{address}"
        old_url = split_url(old_address)
        new_url = split_url(address)
        is_unchanged = bool(old_url) and address == redact_address(old_address)
        if REDACTION_MARK in address and not is_unchanged:
            raise StillwatchError(f"{REDACTION_MARK} stands for a hidden part of the address. Type that part again.")
        url = old_url if is_unchanged else new_url
        if url and has_ambiguous_password(url):
            raise StillwatchError(
                "It is not clear where the password in this address ends. Type the address without it, and the "
                "password in its own field. Write any other @ as %40."
            )
        username = (new_url.username if new_url else "") or self.username.strip()
        password = self.password or (new_url.password if new_url else "")
        if password and not username:
            raise StillwatchError("A password requires a username. Enter one.")
        stem = slugify(self.camera or "mqtt")
        settings = {address_key: f"{url.scheme}://{url.rest}" if url else address, "username": username or None}
        if is_camera and not (is_unchanged and get_value(site, [*login_path, "parameters_file"])):
            settings["parameters_file"] = None
            template, parameters = extract_parameters(url.rest if url else "")
            if url and parameters:
                settings[address_key] = f"{url.scheme}://{template}"
                content = "\n".join(f"{name}={value}" for name, value in parameters.items())
                settings["parameters_file"] = secret_files.add_secret(f"{stem}-parameters", content)
        if is_camera and not (url and url.scheme in TLS_SCHEMES):
            settings["ca_file"] = None
        if not password and old_url and not get_value(site, [*login_path, "password_file"]):
            password = old_url.password
        if not username:
            settings["password_file"] = None
        elif password:
            settings["password_file"] = secret_files.add_secret(stem, password)
        return [Change(path=[*login_path, key], value=value) for key, value in settings.items()]
