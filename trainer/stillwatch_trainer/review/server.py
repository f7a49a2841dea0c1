"""The `review` command: replays the clips, and serves their events on loopback until it is interrupted."""

import logging
import signal
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated

from flask import Blueprint, Flask, Response, abort, jsonify, request, send_file
from flask.typing import ResponseReturnValue
from pydantic import BaseModel, Field
from rich.console import Console
from rich.progress import Progress

from stillwatch.commands.pipeline_options import PipelineOptions
from stillwatch.commands.signals import install_stop_handlers
from stillwatch.errors import StillwatchError, format_error
from stillwatch.vision.kinds import TITLES
from stillwatch.web.access import AccessPolicy, TokenPolicy
from stillwatch.web.app import create_app
from stillwatch.web.pages import HISTORY_TAB
from stillwatch.web.server import WebServer
from stillwatch.web.state import AppState
from stillwatch_trainer.loopback import HOST
from stillwatch_trainer.review.replay import replay_clip
from stillwatch_trainer.review.session import LABELS_FILENAME, ReviewClip, ReviewSession, shorten_clip_paths

log = logging.getLogger("stillwatch.review")

MAX_ITEM_COUNT = 3000
"""Maximum number of events in a review, since each holds its snapshot in memory."""


class MissedEventRequest(BaseModel):
    """Body of the request that marks a missed event."""

    kind: Annotated[str, Field(max_length=100)]
    start_s: Annotated[float, Field(ge=0, allow_inf_nan=False)]


def serve_review(
    paths: Sequence[Path], options: PipelineOptions, output_directory: Path, fps: float | None, port: int = 0
) -> None:
    """Serve the events in the clips at `paths` on `port`, and save each verdict as a label in `output_directory`."""
    # Raising KeyboardInterrupt during the replay deletes the temporary directory.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="stillwatch-review-") as history_directory:
        session = ReviewSession(Path(history_directory), output_directory / LABELS_FILENAME)
        with closing(session.recorder):
            add_clips(session, paths, options, fps)
            session.save_labels()
            policy = TokenPolicy()
            with closing(WebServer(create_review_app(session, policy), HOST, port)) as server:
                stop_event = install_stop_handlers(should_stop_on_sighup=True)
                log.info("Open this address in a browser on this computer. Press Ctrl-C here when you have finished.")
                print(f"http://{HOST}:{server.port}{policy.path_prefix}/", flush=True)
                stop_event.wait()
    log.info("Your answers are in %s. Give that file to `fit` as --labels, with these clips.", session.labels_path)


def add_clips(session: ReviewSession, paths: Sequence[Path], options: PipelineOptions, fps: float | None) -> None:
    """Replay the clips at `paths` into `session`, with a progress bar."""
    clips = [options.open_clip(path, fps) for path in dict.fromkeys(path.absolute() for path in paths)]
    names = shorten_clip_paths([clip.path for clip in clips])
    items = []
    with Progress(console=Console(stderr=True)) as progress:
        task_id = progress.add_task("Analysing the clips", total=len(clips))
        for clip_index, (clip, name) in enumerate(zip(clips, names, strict=True)):
            review_clip = ReviewClip(clip.path, name, session.recorder.create_clip_path())
            for time_s in replay_clip(clip, options, review_clip.video_path, review_clip.items):
                review_clip.duration_s = time_s
                progress.update(task_id, completed=clip_index + min(time_s / (clip.duration_s or 1e9), 1))
            items += review_clip.items
            if len(items) > MAX_ITEM_COUNT:
                raise StillwatchError(f"There are over {MAX_ITEM_COUNT} events to review. Pass fewer or shorter clips.")
            session.add_clip(review_clip)
        progress.update(task_id, completed=len(clips))
    alert_count = sum(not item.suppression_message for item in items)
    log.info("Found %d events and near misses, of which %d would have alerted.", len(items), alert_count)


def create_review_app(session: ReviewSession, policy: AccessPolicy) -> Flask:
    """Return the web app with only its History screen, which shows `session`."""
    blueprint = Blueprint("review", __name__, static_folder="static", url_prefix="/review")

    def get_clip(clip_index: int) -> ReviewClip:
        return session.clips[clip_index] if clip_index < len(session.clips) else abort(404, "There is no such clip.")

    @blueprint.get("/overview")
    def get_overview() -> ResponseReturnValue:
        return {
            "clip_names": [clip.name for clip in session.clips],
            "evidence_by_id": dict(session.evidence_by_id),
            "labels_path": str(session.labels_path),
        }

    @blueprint.get("/clips/<int:clip_index>.mp4")
    def get_video(clip_index: int) -> Response:
        return send_file(get_clip(clip_index).video_path, "video/mp4")

    @blueprint.post("/clips/<int:clip_index>/missed")
    def add_missed_event(clip_index: int) -> ResponseReturnValue:
        clip = get_clip(clip_index)
        missed_event = MissedEventRequest.model_validate(request.get_json())
        if missed_event.kind not in TITLES:
            raise StillwatchError(f"kind must be one of: {', '.join(TITLES)}.")
        return {"id": session.add_missed_event(clip, missed_event.kind, min(missed_event.start_s, clip.duration_s))}

    @blueprint.after_app_request
    def save_labels(response: Response) -> Response:
        if request.endpoint in ("history.set_verdict", "review.add_missed_event") and response.status_code == 200:
            try:
                session.save_labels()
            except (StillwatchError, OSError) as error:
                response = jsonify(error=f"This answer is not saved yet. {format_error(error)}")
                response.status_code = 503
        return response

    return create_app(
        AppState(history=session.history),
        policy,
        tabs=[HISTORY_TAB],
        blueprints=[blueprint],
        script_urls=["review/static/review.js"],
    )
