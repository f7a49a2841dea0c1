"""`stillwatch verdicts`: exports the verdicts in a camera's history, with what a fit needs to apply them."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from stillwatch.config.paths import get_history_directory
from stillwatch.config.site import Site, select_camera
from stillwatch.errors import StillwatchError, format_validation_error
from stillwatch.history.reader import HistoryReader
from stillwatch.vision.verdicts import EventVerdict

MAX_FILE_BYTES = 100_000_000
"""Maximum size of a verdicts file: three times what a history can hold for one camera."""
_VERDICTS_ADAPTER = TypeAdapter(list[EventVerdict])


def read_history_verdicts(site: Site, camera_name: str) -> list[EventVerdict]:
    """Return the verdicts on the events of `camera_name` in this machine's history of `site`, oldest first."""
    reader = HistoryReader(get_history_directory(site.device), site)
    return [
        EventVerdict(
            kind=entry.kind,
            verdict=entry.verdict,
            description=f"{entry.summary}, {entry.start_time:%Y-%m-%d %H:%M:%S}",
            motion=reader.get_attachments(entry.id).get("evidence", ""),
        )
        for entry in reader.list_verdicts(camera_name)
        if entry.verdict
    ]


def print_verdicts(site_path: Path, camera_name: str | None) -> None:
    """Print the verdicts of `camera_name`, a camera in the site file at `site_path`, as JSON."""
    selection = select_camera(site_path, camera_name)
    assert selection
    print(_VERDICTS_ADAPTER.dump_json(read_history_verdicts(*selection), indent=1).decode())


def read_verdicts_file(path: Path) -> list[EventVerdict]:
    """Return the verdicts in the file at `path`, which holds the output of `print_verdicts`."""
    remedy = "Give --verdicts the output of `stillwatch verdicts`."
    if path.stat().st_size > MAX_FILE_BYTES:
        raise StillwatchError(f"{path} is over {MAX_FILE_BYTES // 1_000_000} MB. {remedy}")
    try:
        return _VERDICTS_ADAPTER.validate_json(path.read_bytes())
    except ValidationError as error:
        raise StillwatchError(f"{path} is not a list of verdicts: {format_validation_error(error)} {remedy}") from None
