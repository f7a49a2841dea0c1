"""Reader of `kind,start_s,end_s,verdict` label files, in the CSV dialects of text editors and spreadsheets."""

import csv
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from stillwatch.errors import StillwatchError
from stillwatch.history.entries import Verdict
from stillwatch.vision.events import Event
from stillwatch.vision.kinds import KINDS

COLUMNS = ("kind", "start_s", "end_s", "verdict")
VERDICTS = ("no", "maybe", "yes")
"""Verdicts in ascending precedence. Where rows overlap, the verdict of highest precedence applies."""
MAX_BYTES = 10_000_000
MATCH_TOLERANCE_S = 1.0
"""Maximum difference between the starts of an event and of its label. Their ends may differ by twice as much."""


@dataclass(frozen=True)
class Span:
    """One label: a verdict on whether an event of `kind` occurs from `start_s` to `end_s`."""

    kind: str
    start_s: float
    end_s: float
    verdict: str
    clip: str = ""
    """Trailing components of the clip's path, if one file labels several clips."""

    @property
    def definite_verdict(self) -> Verdict | None:
        """`verdict`, or None if it is `maybe`."""
        if self.verdict == "maybe":
            return None
        return "yes" if self.verdict == "yes" else "no"

    def matches_clip(self, path: Path) -> bool:
        """Return True if `path` ends with the components of `clip`, or if `clip` is empty."""
        parts = PurePosixPath(unicodedata.normalize("NFC", self.clip).replace("\\", "/")).parts
        return not parts or Path(unicodedata.normalize("NFC", str(path.absolute()))).parts[-len(parts) :] == parts


def find_matching_span(event: Event, spans: Iterable[Span]) -> Span | None:
    """Return the one of `spans` that was made from the ended `event`, possibly under another model, or None."""

    def compute_difference(span: Span) -> float:
        assert event.end_s is not None
        return max(abs(span.start_s - event.start_s), abs(span.end_s - event.end_s) / 2)

    span = min((span for span in spans if span.kind == event.kind), key=compute_difference, default=None)
    return span if span and compute_difference(span) <= MATCH_TOLERANCE_S else None


def read_lines(path: Path, max_bytes: int) -> list[str]:
    """Return the lines of the UTF-8 file at `path`, which must not exceed `max_bytes`."""
    if path.stat().st_size > max_bytes:
        raise StillwatchError(f"{path} is over {max_bytes // 1_000_000} MB. Split the clip and its labels.")
    try:
        return path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise StillwatchError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None


def read_labels(path: Path) -> list[Span]:
    """Return the spans in the label file at `path`, skipping blank rows, comments and repeated headers."""
    lines = read_lines(path, MAX_BYTES)
    try:
        header_index, separator, header = _find_header(lines, path)
        rows = csv.reader(lines[header_index + 1 :], delimiter=separator, skipinitialspace=True)
        spans = []
        for row in rows:
            cells = dict(zip(header, row, strict=False))
            values = [cells.get(column, "").strip() for column in COLUMNS]
            if any(values) and not values[0].startswith("#") and tuple(map(_normalise_name, values)) != COLUMNS:
                location = f"{path}, line {header_index + 1 + rows.line_num}"
                if any(cell.strip() for cell in row[len(header) :]):
                    raise StillwatchError(f"{location} has more cells than the header. Write decimals with a point.")
                spans.append(replace(_parse_span(values, location), clip=cells.get("clip", "").strip()))
    except csv.Error as error:
        raise StillwatchError(f'{path} is not CSV ({error}). Save it as "CSV UTF-8".') from None
    return spans


def _find_header(lines: list[str], path: Path) -> tuple[int, str, list[str]]:
    """Return the index of the header line, its separator, and its normalised column names."""
    for line_index, line in enumerate(lines):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            header = [_normalise_name(cell) for cell in cells]
            if set(COLUMNS) <= set(header):
                if any(header.count(column) > 1 for column in COLUMNS):
                    raise StillwatchError(f"{path}, line {line_index + 1} names a column twice. Remove one.")
                return line_index, separator, header
    raise StillwatchError(f"{path} has no header row. Begin it with: {','.join(COLUMNS)}")


def _normalise_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def _parse_span(values: list[str], location: str) -> Span:
    kind = _normalise_name(values[0])
    verdict = _normalise_name(values[3])
    for value, allowed_values in ((kind, KINDS), (verdict, VERDICTS)):
        if value not in allowed_values:
            raise StillwatchError(f"{location}: {value!r} is not one of {', '.join(allowed_values)}.")
    start_s = _parse_seconds(values[1], location)
    end_s = _parse_seconds(values[2], location)
    if end_s < start_s:
        raise StillwatchError(f"{location}: it ends at {values[2]}, before its start at {values[1]}. Swap them.")
    return Span(kind, start_s, end_s, verdict)


def _parse_seconds(text: str, location: str) -> float:
    # 1:30 is rejected as ambiguous: spreadsheets write it for h:mm, and users for m:ss.
    if match := re.fullmatch(r"(\d{1,6}):([0-5]?\d):([0-5]?\d(?:[.,]\d+)?)", text):
        return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3].replace(",", "."))
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise StillwatchError(f"{location}: the comma in {text!r} may mark thousands or decimals. Use a decimal point.")
    if re.fullmatch(r"\+?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?", text):
        return float(text.replace(",", "."))
    raise StillwatchError(
        f"{location}: {text!r} is not a time. Write seconds, such as 90.5, or h:mm:ss, such as 0:01:30."
    )
