"""Conversion of the history's rows into entries."""

import json
import sqlite3
from pathlib import Path

from stillwatch.config.schedule import to_local_time
from stillwatch.config.site import Site
from stillwatch.history.database import MEDIA_DIRECTORY_NAME
from stillwatch.history.entries import Entry
from stillwatch.history.masks import has_current_masks
from stillwatch.history.media import MEDIA_NAME_PATTERN
from stillwatch.vision.kinds import TITLES

SELECT_ENTRIES = """
SELECT events.*, camera, kind, label, zones, snapshots.name AS snapshot_name, snapshots.masks AS snapshot_masks,
    clips.name AS clip_name, clips.masks AS clip_masks
FROM events CROSS JOIN categories ON categories.number = category
LEFT JOIN media AS snapshots ON snapshots.number = snapshot LEFT JOIN media AS clips ON clips.number = clip
"""


def create_entry(row: sqlite3.Row, directory: Path, site: Site | None) -> Entry:
    """Return the entry for a `row` of `SELECT_ENTRIES`, with only the media that exists and has the masks of `site`."""
    message = json.loads(row["message"])
    cameras = site.cameras if site else {}
    media_paths = {}
    is_media_withheld = False
    for column in ("snapshot", "clip"):
        name = row[f"{column}_name"] or ""
        path = directory / MEDIA_DIRECTORY_NAME / name
        if not MEDIA_NAME_PATTERN.fullmatch(name) or not path.is_file():
            continue
        if has_current_masks(row[f"{column}_masks"], row["camera"], cameras):
            media_paths[column] = path
        else:
            is_media_withheld = True
    end_s = message["raised_s"] if message["end_s"] is None else message["end_s"]
    default_reason = "it continues an earlier event" if message["continues"] else "no decision was recorded"
    return Entry(
        id=row["id"],
        camera=row["camera"],
        kind=row["kind"],
        label=row["label"] or None,
        zones=tuple(json.loads(row["zones"])),
        summary=row["summary"] or TITLES.get(row["kind"], row["kind"]),
        start_time=to_local_time(row["start_ms"] / 1000, site.timezone if site else None),
        is_time_estimated=bool(row["is_time_estimated"]),
        duration_s=None if row["is_open"] else round(end_s - message["start_s"], 3),
        has_alerted=bool(row["has_alerted"]),
        suppression_cause=row["suppression_cause"],
        suppression_message=None if row["has_alerted"] else row["suppression_message"] or default_reason,
        verdict=row["verdict"],
        snapshot_path=media_paths.get("snapshot"),
        clip_path=media_paths.get("clip"),
        clip_start_s=row["clip_start_s"] if "clip" in media_paths else None,
        is_media_withheld=is_media_withheld,
        message=message,
    )
