"""The site file's `history` settings."""

from typing import Annotated

from pydantic import BeforeValidator, Field, TypeAdapter

from stillwatch.vision.schema import SettingsModel


class HistorySettings(SettingsModel):
    """Retention limits of the event history."""

    days: float = Field(14, gt=0, le=3650)
    quota_mb: float = Field(1000, ge=10)
    """Maximum size of the database, snapshots and clips together."""


def _parse_switch(raw_value: object) -> object:
    if isinstance(raw_value, str | bool):
        return {} if TypeAdapter(bool).validate_python(raw_value) else None
    return raw_value


OptionalHistory = Annotated[HistorySettings | None, BeforeValidator(_parse_switch)]
"""Type of `Site.history`. `true` selects the defaults, and `false` becomes None."""
