"""Routes of the History and Counts tabs. Media is addressed only by event id, never by a path."""

from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Literal

from flask import Blueprint, Response, abort, request, send_file
from flask.typing import ResponseReturnValue
from pydantic import BaseModel, Field
from werkzeug.wsgi import wrap_file

from stillwatch.history.csv_export import format_csv
from stillwatch.history.database import HistoryUnavailableError
from stillwatch.history.entries import Counts, Entry, EntryFilter, Interval, Verdict
from stillwatch.history.reader import HistoryReader
from stillwatch.vision.kinds import KINDS
from stillwatch.vision.verdicts import can_fit_apply, get_rejection_advice
from stillwatch.web.remedies import list_suggestions
from stillwatch.web.state import AppState

PAGE_SIZE = 30
Day = Annotated[date, Field(ge=date(1971, 1, 1), le=date(2999, 12, 31))]
Text = Annotated[str, Field(max_length=200)]


class EntriesQuery(BaseModel):
    """Query parameters of the entry list."""

    day: Day | None = None
    camera: Text | None = None
    zone: Text | None = None
    label: Text | None = None
    kind: Text | None = None
    has_alerted: bool | None = None
    cursor: Text | None = None


class CountsQuery(BaseModel):
    """Query parameters of the counts. Both days are inclusive."""

    first_day: Day
    last_day: Day
    interval: Interval
    camera: Text | None = None
    format: Literal["json", "csv"] = "json"


class VerdictRequest(BaseModel):
    """Body of a verdict. None removes it."""

    verdict: Verdict | None


class HistoryController:
    """Request handlers for the history in `state`."""

    def __init__(self, state: AppState) -> None:
        self._state = state

    def get_overview(self) -> ResponseReturnValue:
        """Return the values of each filter, the site's current date and time zone, and the history's totals."""
        history = self._state.history
        if not history:
            return {"is_enabled": False, "is_running": bool(self._state.site)}
        options = history.get_filter_options()
        now = datetime.now(history.timezone)
        return {
            "is_enabled": True,
            "today": now.date().isoformat(),
            "timezone": (self._state.site and self._state.site.timezone) or now.astimezone().tzname(),
            "cameras": list(dict.fromkeys([*self._state.cameras, *options.cameras])),
            "zones": options.zones,
            "labels": options.labels,
            "kinds": options.kinds,
            "lost_count": history.get_status().lost_count,
        }

    def list_entries(self) -> ResponseReturnValue:
        """Return one page of the entries that match the query, newest first."""
        query = EntriesQuery.model_validate(request.args.to_dict())
        entry_filter = EntryFilter(**query.model_dump(exclude={"cursor"}))
        page = self._get_history().list_entries(entry_filter, query.cursor, PAGE_SIZE)
        return {"entries": [_serialise_entry(entry) for entry in page.entries], "next_cursor": page.next_cursor}

    def get_entry(self, event_id: str) -> ResponseReturnValue:
        """Return an entry with its message, its subject's boxes, and what helps if it is false."""
        entry = self._find_entry(event_id)
        site = self._state.site
        suggestions = list_suggestions(entry, site) if site else []
        return _serialise_entry(entry) | {
            "message": entry.message,
            "clip_start_s": entry.clip_start_s,
            "clip_bytes": _get_file_size(entry.clip_path),
            "track": self._get_history().get_attachments(event_id).get("track", []),
            "advice": get_rejection_advice(entry.kind) if entry.kind in KINDS else "",
            "suggestions": [suggestion._asdict() for suggestion in suggestions],
        }

    def get_snapshot(self, event_id: str) -> Response:
        """Return the entry's JPEG."""
        return _send_media(self._find_entry(event_id).snapshot_path, "image/jpeg")

    def get_clip(self, event_id: str) -> Response:
        """Return the entry's MP4, or the requested byte range of it."""
        return _send_media(self._find_entry(event_id).clip_path, "video/mp4")

    def set_verdict(self, event_id: str) -> ResponseReturnValue:
        """Store the verdict in the request body, and return the updated entry."""
        if not request.is_json:
            # A form on another origin cannot send this content type.
            abort(415, "Content-Type must be application/json.")
        self._get_history().set_verdict(event_id, VerdictRequest.model_validate_json(request.data).verdict)
        return _serialise_entry(self._find_entry(event_id))

    def get_counts(self) -> ResponseReturnValue:
        """Return the counts that the query selects, as JSON or as a CSV download."""
        query = CountsQuery.model_validate(request.args.to_dict())
        counts = self._get_history().get_counts(query.first_day, query.last_day, query.interval, query.camera)
        if query.format == "json":
            return _serialise_counts(counts)
        filename = f"counts-by-{query.interval}-{query.first_day}-to-{query.last_day}.csv"
        headers = {"Content-Disposition": f"attachment; filename={filename}"}
        return Response(format_csv(counts), mimetype="text/csv", headers=headers)

    def _get_history(self) -> HistoryReader:
        return self._state.history or abort(404, "The history is disabled.")

    def _find_entry(self, event_id: str) -> Entry:
        entry = self._get_history().get_entry(event_id)
        return entry or abort(404, "This event is not in the history. It may have expired.")


def create_history_blueprint(state: AppState) -> Blueprint:
    """Return the routes that serve the history in `state`."""
    controller = HistoryController(state)
    blueprint = Blueprint("history", __name__, url_prefix="/api")
    blueprint.get("/history")(controller.get_overview)
    blueprint.get("/events")(controller.list_entries)
    blueprint.get("/events/<event_id>")(controller.get_entry)
    blueprint.get("/events/<event_id>/snapshot.jpg")(controller.get_snapshot)
    blueprint.get("/events/<event_id>/clip.mp4")(controller.get_clip)
    blueprint.post("/events/<event_id>/verdict")(controller.set_verdict)
    blueprint.get("/counts")(controller.get_counts)
    blueprint.register_error_handler(HistoryUnavailableError, lambda error: ({"error": str(error)}, 503))
    return blueprint


def _serialise_entry(entry: Entry) -> dict[str, object]:
    return {
        "id": entry.id,
        "camera": entry.camera,
        "kind": entry.kind,
        "label": entry.label,
        "zones": entry.zones,
        "summary": entry.summary,
        "start_time": entry.start_time.isoformat(timespec="seconds"),
        "start_s": entry.message.get("start_s"),
        "is_time_estimated": entry.is_time_estimated,
        "duration_s": entry.duration_s,
        "has_alerted": entry.has_alerted,
        "suppression_message": entry.suppression_message,
        "verdict": entry.verdict,
        "can_fit_apply": can_fit_apply(entry.kind),
        "has_snapshot": entry.snapshot_path is not None,
        "has_clip": entry.clip_path is not None,
        "is_media_withheld": entry.is_media_withheld,
    }


def _serialise_counts(counts: Counts) -> dict[str, object]:
    return {
        "start_times": [start_time.isoformat(timespec="seconds") for start_time in counts.start_times],
        "lines": [line._asdict() for line in counts.lines],
        "zones": [zone._asdict() for zone in counts.zones],
    }


def _get_file_size(path: Path | None) -> int:
    try:
        return path.stat().st_size if path else 0
    except FileNotFoundError:
        return 0


def _send_media(path: Path | None, media_type: str) -> Response:
    try:
        if path is None:
            raise FileNotFoundError
        response = send_file(path, media_type)
        if response.status_code == 206 and "wsgi.file_wrapper" in request.environ:
            # Waitress sends a file wrapper from its I/O loop, up to Content-Length. It would copy Werkzeug's range
            # iterator to a temporary file, and a paused player would block the request thread.
            response.close()
            file = path.open("rb")
            file.seek(response.content_range.start or 0)
            response.response = wrap_file(request.environ, file)
    except FileNotFoundError:
        abort(404, "This event has no such media. It may have expired.")
    # Revalidation picks up a replaced snapshot or a new privacy mask.
    response.headers["Cache-Control"] = "private, no-cache"
    return response
