"""Schedules: the days and hours, in the site's local time, during which alerts are enabled."""

import re
from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from stillwatch.vision.schema import SettingsModel, suggest_name

DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DAYS = tuple(name[:3] for name in DAY_NAMES)
MINUTES_PER_DAY = 24 * 60
MAX_PERIODS = 32
"""Maximum number of periods in a schedule, which allows over four for each day of the week."""
RANGE_SEPARATOR_PATTERN = r"\s*(?:-|\N{EN DASH}|\bto\b)\s*"
TIME_PATTERN = r"([01]?[0-9]|2[0-3]|24(?=:00)):([0-5][0-9])"


def _parse_day(token: str) -> int:
    for index, name in enumerate(DAY_NAMES):
        if len(token) >= 3 and name.startswith(token):
            return index
    raise ValueError("write days in English, such as mon-fri or [sat, sun]")


class Period(SettingsModel):
    """Time range on a set of weekdays. A range that crosses midnight belongs to the day on which it starts."""

    days: tuple[str, ...] = DAYS
    """Three-letter day names, in weekday order."""
    hours: str = "00:00-24:00"
    """Start (inclusive) and end (exclusive), normalised to `HH:MM-HH:MM`."""

    @field_validator("days", mode="before")
    @classmethod
    def _parse_days(cls, raw_value: object) -> tuple[str, ...]:
        text = ",".join(map(str, raw_value)) if isinstance(raw_value, list | tuple) else str(raw_value)
        day_indices = set()
        for day_range in re.split(r"[,\s]+", re.sub(RANGE_SEPARATOR_PATTERN, "-", text.lower()).strip(", ")):
            first_day, _, last_day = day_range.partition("-")
            start = _parse_day(first_day)
            end = _parse_day(last_day if "-" in day_range else first_day)
            day_indices |= {(start + offset) % 7 for offset in range((end - start) % 7 + 1)}
        return tuple(DAYS[index] for index in sorted(day_indices))

    @field_validator("hours", mode="before")
    @classmethod
    def _parse_hours(cls, raw_value: object) -> str:
        if not (match := re.fullmatch(TIME_PATTERN + RANGE_SEPARATOR_PATTERN + TIME_PATTERN, str(raw_value).strip())):
            raise ValueError("write two times of the 24-hour clock, such as 18:00-08:00")
        start, end = (f"{int(hour):02d}:{minute}" for hour, minute in (match.group(1, 2), match.group(3, 4)))
        if start in (end, "24:00"):
            raise ValueError("these hours are empty. Write 00:00 to begin at midnight, and 00:00-24:00 for all day")
        return f"{start}-{end}"

    def contains_time(self, local_time: datetime) -> bool:
        """Return True if `local_time`, a wall-clock time at the site, is within the period."""
        start_minute, end_minute = (int(time[:2]) * 60 + int(time[3:]) for time in self.hours.split("-"))
        day_offset, elapsed_minutes = divmod(local_time.hour * 60 + local_time.minute - start_minute, MINUTES_PER_DAY)
        duration_minutes = (end_minute - start_minute) % MINUTES_PER_DAY or MINUTES_PER_DAY
        return elapsed_minutes < duration_minutes and DAYS[(local_time.weekday() + day_offset) % 7] in self.days


def _normalise_periods(raw_value: object) -> object:
    """Return `raw_value` as a list of periods. A bare time range applies every day, and `always` is the whole week."""
    if raw_value == []:
        raise ValueError("it has no period, so nothing would alert. Add one, or write alert: false on a kind")
    periods: list[object] = []
    for raw_period in raw_value if isinstance(raw_value, list) else [raw_value]:
        if not isinstance(raw_period, str):
            periods.append(raw_period)
        elif raw_period.lower() == "always":
            periods.append({})
        else:
            periods.append({"hours": raw_period})
    return periods


def to_local_time(timestamp: float, timezone: str | None) -> datetime:
    """Return the Unix time `timestamp` in the site's `timezone`, or in the system's if that is None."""
    return (
        datetime.fromtimestamp(timestamp, ZoneInfo(timezone))
        if timezone
        else datetime.fromtimestamp(timestamp).astimezone()
    )


def _parse_time_zone(raw_value: str) -> str:
    """Return the IANA name that matches `raw_value`, ignoring case and treating spaces as underscores."""
    zones = sorted(available_timezones() - {"localtime", "Factory"})
    for zone in zones:
        if zone.lower() == raw_value.strip().lower().replace(" ", "_"):
            return zone
    city = raw_value.strip().lower().replace(" ", "_").rpartition("/")[2]
    hint = suggest_name(raw_value, [zone for zone in zones if zone.lower().endswith(f"/{city}")] or zones)
    raise ValueError(f"this is no IANA time zone. {hint if len(hint) < 80 else 'Write one such as Europe/Paris'}")


Schedule = Annotated[list[Period], Field(max_length=MAX_PERIODS), BeforeValidator(_normalise_periods)]
"""List of periods. Alerts are enabled during any of them."""
TimeZone = Annotated[str, Field(max_length=64), AfterValidator(_parse_time_zone)]
