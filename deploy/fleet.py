"""Deployment targets, specified by HOST or by a fleet file."""

import re
from pathlib import Path

from pydantic import Field, ValidationError, field_validator

from stillwatch.config.site_path import SitePath
from stillwatch.config.yamlfile import read_yaml
from stillwatch.errors import StillwatchError, format_validation_error
from stillwatch.vision.schema import SettingsModel

MAX_DEVICES = 500
HOST_PATTERN = re.compile(r"(?:(?P<user>[\w.-]+)@)?(?P<name>\w[\w.-]*)(?::(?P<port>\d{1,5}))?")


class Target(SettingsModel):
    """Address, site file and credentials of one device."""

    host: str
    site: SitePath | None = None
    ssh_key: SitePath | None = None
    sudo_password_file: SitePath | None = None

    @field_validator("host")
    @classmethod
    def _validate_host(cls, host: str) -> str:
        if not HOST_PATTERN.fullmatch(host):
            raise ValueError("write it as user@name, or user@name:port")
        return host


class Fleet(SettingsModel):
    """Schema of a fleet file."""

    devices: list[Target] = Field(min_length=1, max_length=MAX_DEVICES)

    @field_validator("devices")
    @classmethod
    def _validate_unique_hosts(cls, devices: list[Target]) -> list[Target]:
        if len({device.host for device in devices}) < len(devices):
            raise ValueError("a host is listed twice. Remove the duplicate")
        return devices


def load_targets(variables: dict[str, str]) -> list[Target]:
    """Return the targets that HOST or FLEET in `variables` specifies.

    SSH_KEY and SUDO_PASSWORD_FILE are the defaults for fleet entries that omit them.
    """
    if ("HOST" in variables) == ("FLEET" in variables):
        raise StillwatchError("Set exactly one of HOST and FLEET, such as HOST=pi@porch or FLEET=fleet.yaml.")
    target_fields = {key: variables.get(key.upper()) for key in Target.model_fields}
    try:
        if "HOST" in variables:
            return [Target.model_validate(target_fields, context=Path.cwd())]
        fleet_path = Path(variables["FLEET"]).expanduser()
        defaults = Target.model_validate(target_fields | {"host": "any", "site": None}, context=Path.cwd())
        fleet = Fleet.model_validate(read_yaml(fleet_path), context=fleet_path.absolute().parent)
    except ValidationError as error:
        raise StillwatchError(f"{variables.get('FLEET', 'HOST')}: {format_validation_error(error)}") from None
    return [defaults.model_copy(update=device.model_dump(exclude_none=True)) for device in fleet.devices]
