"""From the daemon's own history to the next fit, for each kind that alerts by default."""

import json
import os
import shutil

import av
import numpy as np
import pytest

from stillwatch.history.entries import EntryFilter
from stillwatch.history.reader import HistoryReader
from stillwatch.model.loader import load_model
from stillwatch.video.files import open_clip
from stillwatch.video.writer import open_video_writer
from stillwatch.vision.kinds import KINDS
from stillwatch.vision.verdicts import FITTED_KINDS
from stillwatch_trainer.synthetic.crowds import create_escaping_crowd
from stillwatch_trainer.synthetic.scene import Scene
from tests.helpers.commands import add_detector, run_daemon, run_stillwatch, write_site
from tests.helpers.detectors import get_default_detector
from tests.helpers.everyday import ROOT, needs_cameras, repeat_last_frame
from tests.helpers.scripts import make_abandoned_bag_actors
from tests.helpers.verdicts import replay_events

pytestmark = pytest.mark.slow


def save_frames(path, timed_images):
    with open_video_writer(path, 10) as write_frame:
        for time_s, image in timed_images:
            write_frame(image, time_s)
    return path


def reject_all_alerts(site_path):
    """Run the daemon until its files end, assert that each alert's clip shows it, reject it, and return the kinds."""
    with run_daemon(site_path) as process:
        assert process.wait(400) == 0
    history = HistoryReader(site_path.parent / "history/porch")
    alerts = history.list_entries(EntryFilter(has_alerted=True)).entries
    for entry in alerts:
        with av.open(str(entry.clip_path)) as container:
            frame_times_s = [frame.time for frame in container.decode(video=0)]
        assert entry.clip_start_s <= entry.message["start_s"] + 0.1, entry
        assert entry.clip_start_s + frame_times_s[-1] - frame_times_s[0] >= entry.message["raised_s"], entry
        assert history.set_verdict(entry.id, "no")
    return {entry.kind for entry in alerts}


def run_with_history(site_path, *arguments, module="stillwatch_trainer"):
    environment = {**os.environ, "STATE_DIRECTORY": str(site_path.parent)}
    result = run_stillwatch(*arguments, "--site", site_path, module=module, env=environment)
    assert result.returncode == 0, result.stderr
    return result


def test_each_rejected_alert_is_stopped_by_next_fit_or_explained(square_directory, tmp_path, broker):
    def render_frames():
        yield from Scene(32, make_abandoned_bag_actors(0, 32)).render_frames()
        for time_s, image in Scene(9, create_escaping_crowd(6, 5, seed=2)).render_frames():
            yield 32 + time_s, image
        for index in range(110):
            yield 41 + index / 10, np.full_like(image, 128)

    source = save_frames(tmp_path / "source.mp4", render_frames())
    model_directory = shutil.copytree(square_directory / "model", tmp_path / "model")
    camera = {
        "source": source,
        "model": model_directory,
        "zones": {"right": {"points": [[0.5, 0], [1, 0], [1, 1], [0.5, 1]], "allowed": "left"}},
        "lines": {"gate": {"points": [[0.2, 1], [0.2, 0]]}},
        "kinds": {"loitering": {"after_s": 3}, "object_left": {"after_s": 5}, "person_runs": {"cooldown_s": 0}},
    }
    site_path = write_site(tmp_path, broker.url, yard=camera)
    kinds = reject_all_alerts(site_path)
    assert kinds == {name for name, kind in KINDS.items() if kind.should_alert} - {"person_fell"}

    log = run_with_history(site_path, "fit", square_directory / "ordinary.mp4", "--out", model_directory).stderr
    for kind in kinds - set(FITTED_KINDS):
        assert f"of kind {kind}. A fit cannot change this kind of event. What helps: " in log
    assert "times the walking pace is now normal" in log
    assert "times the usual speed is now normal" in log
    assert replay_events(load_model(model_directory), open_clip(source)) == []


@needs_cameras
def test_rejected_fall_is_exported_and_explained(tmp_path, broker):
    frames = repeat_last_frame(open_clip(ROOT / "bedroom/s3-fall-19.mp4"), duration_s=12)
    source = save_frames(
        tmp_path / "source.mp4", ((frame.time_s, frame.frame.get_bgr(frame.frame.size)) for frame in frames)
    )
    site_path = add_detector(write_site(tmp_path, broker.url, room={"source": source}), get_default_detector())
    assert reject_all_alerts(site_path) == {"person_fell"}
    verdicts_text = run_with_history(site_path, "verdicts", module="stillwatch").stdout
    assert [verdict["kind"] for verdict in json.loads(verdicts_text)] == ["person_fell"]
    (tmp_path / "verdicts.json").write_text(verdicts_text)
    shutil.rmtree(tmp_path / "history")
    options = ("--verdicts", tmp_path / "verdicts.json", "--out", tmp_path / "model")
    assert "1 of kind person_fell. A fit cannot change" in run_with_history(site_path, "fit", source, *options).stderr
