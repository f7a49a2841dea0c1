"""CSV export of counts."""

import csv
import io
import unicodedata

from stillwatch.history.entries import Counts

HEADER = (
    "start",
    "utc_offset",
    "camera",
    "type",
    "name",
    "label",
    "in",
    "out",
    "entries",
    "peak",
    "occupied_s",
    "occupant_s",
)
FORMULA_PREFIXES = ("=", "+", "-", "@")
BYTE_ORDER_MARK = "\ufeff"
"""Prefix without which Excel does not read the file as UTF-8."""


def format_csv(counts: Counts) -> str:
    """Return `counts` with one row for each interval, line or zone, and label."""
    output = io.StringIO()
    writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(HEADER)
    line_names = [_escape_names(line.camera, "line", line.name, line.label) for line in counts.lines]
    zone_names = [_escape_names(zone.camera, "zone", zone.name, zone.label) for zone in counts.zones]
    for index, start_time in enumerate(counts.start_times):
        # Spreadsheets parse a local time, but not one with an offset. The offset distinguishes a repeated hour.
        times = f"{start_time:%Y-%m-%d %H:%M}", f"UTC{start_time.isoformat()[-6:]}"
        for names, line in zip(line_names, counts.lines, strict=True):
            writer.writerow((*times, *names, line.in_counts[index], line.out_counts[index], "", "", "", ""))
        for names, zone in zip(zone_names, counts.zones, strict=True):
            columns = zone.entry_counts, zone.peak_counts, zone.occupied_s, zone.occupant_s
            writer.writerow((*times, *names, "", "", *(column[index] for column in columns)))
    return BYTE_ORDER_MARK + output.getvalue()


def _escape_names(*names: str) -> list[str]:
    """Return `names` with an apostrophe wherever a spreadsheet could start a formula.

    In many locales Excel splits cells at semicolons, disregarding the quotes of a comma-separated file.
    """
    return [";".join(map(_escape_cell, name.split(";"))) for name in names]


def _escape_cell(text: str) -> str:
    # NFKC maps the full-width signs, which East Asian locales also accept, to ASCII.
    is_formula = unicodedata.normalize("NFKC", text).replace('"', "").lstrip().startswith(FORMULA_PREFIXES)
    return f"'{text}" if is_formula else text
