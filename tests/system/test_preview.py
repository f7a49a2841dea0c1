"""Tests of the setup page's live preview, with real streams and no browser."""

import base64
import json
import time
from contextlib import closing, contextmanager
from itertools import count

import cv2
import numpy as np
import pytest

from stillwatch.vision.frame import VIDEO_BLACK
from stillwatch_trainer.setup.changes import Change
from stillwatch_trainer.setup.controller import SetupController
from stillwatch_trainer.setup.draft import Draft
from stillwatch_trainer.setup.preview import LOST_VIEW_WARNING, Preview
from stillwatch_trainer.synthetic.figures import Appearance
from stillwatch_trainer.synthetic.scene import Actor, Scene
from tests.helpers.brokers import wait_until
from tests.helpers.cameras import PASSWORD, needs_mediamtx
from tests.helpers.clips import transcode
from tests.helpers.disturbances import shift_image
from tests.helpers.setup_client import create_setup_client

pytestmark = pytest.mark.slow
GROUND = [[0.3, 0.2], [0.7, 0.2], [0.7, 1], [0.3, 1]]
CORNER = [[0, 0], [0.1, 0], [0.1, 0.1]]
MASK = [[0.4, 0.4], [0.5, 0.4], [0.5, 0.6], [0.4, 0.6]]
TIMEOUT_S = 100
"""Less than the preview's delay after a rejected password."""


def write_site_file(directory, camera, **settings):
    site = {"device": "porch", "mqtt": {"url": "mqtt://127.0.0.1"}, "cameras": {"yard": camera}, **settings}
    (directory / "site.yaml").write_text(json.dumps(site, default=str))
    return directory / "site.yaml"


@contextmanager
def run_preview(draft):
    """Yield a function that returns the first preview state for which its argument returns True."""
    with closing(Preview("yard", draft.current)) as preview:

        def wait_for_state(predicate):
            return wait_until(lambda: predicate(state := preview.poll_state(draft.current)) and state, TIMEOUT_S)

        yield wait_for_state


@needs_mediamtx
def test_image_recovers_when_check_passes_after_rejected_password(tmp_path, rtsp_server, loop_clip):
    rtsp_server.publish_clip(loop_clip)
    (tmp_path / "password").write_text("wrong")
    camera = {"source": rtsp_server.get_url(password=""), "password_file": "password"}
    with closing(SetupController(write_site_file(tmp_path, camera))) as controller:
        client = create_setup_client(controller)
        wait_until(lambda: "password" in client.get("/settings/preview?camera=yard").json["warning"], TIMEOUT_S)
        (tmp_path / "password").write_text(PASSWORD)
        assert client.post("/settings/check?name=camera&camera=yard", json={}).json["result"]["has_passed"]
        wait_until(lambda: client.get("/settings/preview?camera=yard").json.get("is_live"), TIMEOUT_S)


@pytest.fixture(scope="module")
def walk_clip(tmp_path_factory):
    """Clip in which one person crosses the square from left to right."""
    walker = Actor(Appearance(), [(1, -7, 20), (10, 7, 20)])
    return Scene(16, [walker]).save(tmp_path_factory.mktemp("walk") / "walk.mp4")


@pytest.mark.parametrize(
    ("settings", "expected_reason"),
    [
        ({"zones": {"drive": {"points": GROUND, "labels": ["vehicle"]}}}, "only for vehicles"),
        (
            {
                "zones": {"drive": {"points": GROUND}, "roof": {"points": CORNER}},
                "kinds": {"zone_entered": {"zones": ["roof"]}},
            },
            "outside roof",
        ),
        ({"zones": {"drive": {"points": GROUND}}, "ignore": [GROUND]}, "ignored area"),
        ({"zones": {"drive": {"points": GROUND, "alert": False}}}, "alerts are off for its events (Person entered"),
        ({"zones": {"roof": {"points": CORNER}}}, "entered no zone"),
    ],
)
def test_walk_that_does_not_alert_gets_its_reason(tmp_path, square_directory, walk_clip, settings, expected_reason):
    def has_reason(state):
        return any(expected_reason in event["suppression_reason"]["message"] for event in state["events"])

    camera = {"source": walk_clip, "model": square_directory / "model", **settings}
    with run_preview(Draft(write_site_file(tmp_path, camera))) as wait_for_state:
        assert all(event["suppression_reason"] for event in wait_for_state(has_reason)["events"])


def is_black_at(state, x, y):
    jpeg = base64.b64decode(state["image_uri"].partition(",")[2])
    image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
    return image[round(y * image.shape[0]), round(x * image.shape[1])] <= VIDEO_BLACK + 8


def create_masked_draft(directory, source_clip, transform, **settings):
    clip = transcode(source_clip, directory / "changed.mp4", transform=transform)
    return Draft(write_site_file(directory, {"source": clip, "privacy": [MASK], **settings}))


def test_privacy_mask_moves_with_view(tmp_path, square_directory, walk_clip):
    def turn_camera(image):
        return shift_image(image, 0.05 * image.shape[1], 0)

    draft = create_masked_draft(tmp_path, walk_clip, turn_camera, model=square_directory / "model")
    with run_preview(draft) as wait_for_state:
        state = wait_for_state(lambda state: state["image_uri"])
    assert is_black_at(state, 0.54, 0.5)
    assert not is_black_at(state, 0.6, 0.5)


def test_image_is_withheld_while_view_is_lost_even_after_edit(tmp_path):
    frame_indices = count()

    def turn_camera_away(image):
        return image if next(frame_indices) < 20 else cv2.flip(image, -1)

    draft = create_masked_draft(tmp_path, Scene(20).save(tmp_path / "empty.mp4"), turn_camera_away)
    with run_preview(draft) as wait_for_state:
        image_uri = wait_for_state(lambda state: state["warning"] == LOST_VIEW_WARNING)["image_uri"]
        draft.apply_changes([Change(path=["cameras", "yard", "sensitivity"], value=1.5)])
        deadline_s = time.monotonic() + 2
        state = wait_for_state(lambda state: state["image_uri"] != image_uri or time.monotonic() > deadline_s)
        assert state["image_uri"] == image_uri
        draft.apply_changes([Change(path=["cameras", "yard", "privacy"])])
        assert not is_black_at(wait_for_state(lambda state: state["image_uri"] != image_uri), 0.45, 0.5)
