import shutil
import subprocess
from datetime import datetime, timezone

import numpy as np
import pytest

from stillwatch.video import captions, drawing
from stillwatch.video.drawing import NOTE_DISPLAY_S, Annotator, draw_title
from stillwatch.video.frame_record import FrameRecord
from stillwatch.vision.events import Event
from stillwatch.vision.result import FrameResult
from stillwatch.vision.settings import WatchSettings
from tests.helpers.clips import make_decoded_frame


def test_suppression_note_expires_and_is_not_drawn_on_snapshots():
    annotator = Annotator(WatchSettings())
    annotator.add_alert_note(Event("person_runs", 0, 1), "it is outside gate")

    def is_note_drawn(time_s, draw_image):
        frame = make_decoded_frame(1, time_s, np.zeros((360, 480, 3), np.uint8)).frame
        annotator.add_result(time_s, FrameResult())
        return draw_image(frame)[:-26].max() > 50

    assert is_note_drawn(1, annotator.draw_frame)
    assert not is_note_drawn(2, lambda frame: annotator.draw_snapshot(frame, FrameRecord(2), [], 480))
    assert not is_note_drawn(1 + NOTE_DISPLAY_S, annotator.draw_frame)


@pytest.mark.parametrize(
    ("unix_time", "expected_text"),
    [
        (
            datetime(2027, 7, 1, 22, 30, 5, tzinfo=timezone.utc).timestamp(),
            "2027-07-02 00:30:05   Vehicle entered drive",
        ),
        (0, "Vehicle entered drive"),
    ],
)
def test_title_has_the_local_time_unless_the_clock_is_unset_and_each_summary_once(
    monkeypatch, unix_time, expected_text
):
    texts = []
    monkeypatch.setattr(drawing, "draw_caption", lambda _, text, **__: texts.append(text))
    event = Event("zone_entered", 0, 0, zones=("drive",), label="vehicle")
    draw_title(np.zeros((360, 480, 3), np.uint8), unix_time, "Europe/Berlin", [event, event])
    assert texts == [expected_text]


def render_caption(text, width=300):
    image = np.zeros((40, width, 3), np.uint8)
    captions.draw_caption(image, text, 0, 0, (0, 0, 0), font_size_px=20)
    return image


@pytest.mark.parametrize("letters", ["üż", "ДЖ", "λΩ", "玄関", "현관", "بم", "חצ", "कघ", "ปต", "ổớ", "ეზ"])
def test_letters_of_each_script_have_distinct_glyphs(letters):
    charset = " ".join(f"{ord(letter):x}" for letter in letters)
    if not shutil.which("fc-list") or not subprocess.check_output(["fc-list", f":charset={charset}"]):
        pytest.skip(f"no system font has {letters}")
    images = [render_caption(text) for text in (*letters, "?", " ")]
    assert len({image.tobytes() for image in images}) == 4


def test_without_fontconfig_text_is_drawn_and_the_log_names_the_packages(monkeypatch, caplog):
    monkeypatch.setenv("PATH", "")
    assert render_caption("Hof Süd ᚠ").any()
    assert "Install fontconfig" in caplog.text


def test_long_text_shrinks_to_fit():
    assert not render_caption("Person entered the back garden", width=200)[:, -2:].any()
