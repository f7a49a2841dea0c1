"""From an empty directory to a daemon that alerts for exactly the rules that were set in the browser."""

from datetime import datetime, timezone

import av
import cv2
import numpy as np
import pytest

from stillwatch.video.writer import open_video_writer
from stillwatch_trainer.loopback import HOST
from stillwatch_trainer.synthetic.figures import Appearance
from stillwatch_trainer.synthetic.scene import Scene
from tests.helpers.brokers import wait_until
from tests.helpers.browser import assert_responsive_layout, emulate_screen, launch_chromium, needs_chromium
from tests.helpers.cameras import needs_mediamtx, transcode_for_streaming
from tests.helpers.commands import run_daemon
from tests.helpers.detectors import get_default_detector
from tests.helpers.footage import ROOT, needs_footage
from tests.helpers.scripts import get_offscreen_position, make_actor
from tests.helpers.setup_page import SetupPage, parametrize_screens, run_setup_server

pytestmark = [pytest.mark.slow, needs_chromium, needs_mediamtx, needs_footage]
VAN_OUTLINE = np.array([(652, 88), (654, 58), (660, 45), (708, 45), (722, 68), (723, 90), (700, 101), (655, 97)])
"""Pixels of the parked van in pets-s2l1. A real detector does not recognise the synthetic scene's car."""
VAN_SCALE = 1.6
VAN_TIMES_S = (9, 16)
DAYTIME_HOUR = 14


@pytest.fixture(scope="module")
def street_clip(tmp_path_factory):
    """Clip in which a person and then a van pass through the whole view, from left to right."""
    directory = tmp_path_factory.mktemp("street")
    with av.open(ROOT / "pets-s2l1/test/clip.mp4") as container:
        photo = next(container.decode(video=0)).to_ndarray(format="bgr24")
    van_mask = cv2.fillPoly(np.zeros(photo.shape[:2], np.uint8), [VAN_OUTLINE], 1)
    path = [get_offscreen_position(side, 15) for side in (-1, 1)]
    scene = Scene(VAN_TIMES_S[1] + 1, [make_actor(Appearance(), -1, *path, speed_m_s=1.6)])
    with open_video_writer(directory / "drawn.mp4", scene.rate_fps) as write_frame:
        for time_s, image in scene.render_frames():
            right_px = np.interp(time_s, VAN_TIMES_S, (0, scene.size[0] + 120))
            offset = np.array([right_px, 0.9 * scene.size[1]]) - VAN_SCALE * VAN_OUTLINE.max(axis=0)
            transform = np.column_stack([VAN_SCALE * np.eye(2), offset])
            cv2.copyTo(*(cv2.warpAffine(layer, transform, scene.size) for layer in (photo, van_mask)), image)
            write_frame(image, time_s)
    return transcode_for_streaming(directory / "drawn.mp4", directory / "street.mp4")


def draw_zone(page, name, left, right, labels, times):
    page.draw_shape("zones", (left, 0.6), (right, 0.6), (right, 0.99), (left, 0.99))
    page.enter_text("#shapes li:last-child .name", name)
    page.select_option("#shapes li:last-child [name=labels]", labels)
    page.select_option("#shapes li:last-child [name=times]", times)


def collect_alert_summaries(site_path, broker):
    """Run the daemon until it has reported the whole clip at least once, and return the summaries of its alerts."""
    with broker.listen() as messages, run_daemon(site_path):

        def has_reported_whole_clip():
            starts = [event for event in messages.get_json_payloads("yard/events") if event["phase"] == "start"]
            entries = {(event["label"], *event["zones"]) for event in starts if event["kind"] == "zone_entered"}
            crossing_count = sum(event["kind"] == "line_crossed" for event in starts)
            return crossing_count >= 2 and entries >= {("vehicle", "drive"), ("person", "porch")}

        wait_until(has_reported_whole_clip, 300)
        wait_until(lambda: messages.get_json_payloads("yard/alert"))
        wait_until(lambda: messages.get_json_payloads("yard/state")[-1]["lines_today"]["gate"]["in"] >= 2)
        return {alert["summary"] for alert in messages.get_json_payloads("yard/alert")}


@parametrize_screens
def test_vehicles_by_day_people_at_night_and_counting_line(
    street_clip, broker, rtsp_server, tmp_path, screen, pointer_type
):
    site_path = tmp_path / "home/site.yaml"
    site_path.parent.mkdir()
    rtsp_server.publish_clip(street_clip)
    utc_offset_h = (DAYTIME_HOUR - datetime.now(timezone.utc).hour + 12) % 24 - 12
    with run_setup_server(site_path) as url, launch_chromium(tmp_path) as browser:
        emulate_screen(browser, screen)
        page = SetupPage(browser, url, pointer_type)
        page.enter_text("#device", "house")
        page.enter_text("#timezone", f"Etc/GMT{-utc_offset_h:+d}")
        page.submit_form("#broker", address=f"{HOST}:{broker.port}")
        page.click_element("#detector summary")
        page.enter_text("#detector-directory", str(get_default_detector()))
        page.click_element("#add-camera")
        page.submit_form("#new-camera", name="yard", address=rtsp_server.get_url())
        draw_zone(page, "drive", 0.15, 0.45, "vehicles", "by day")
        draw_zone(page, "porch", 0.6, 0.9, "people", "at night")
        page.draw_shape("lines", (0.52, 0.99), (0.52, 0.4), should_alert=False)
        page.enter_text("#shapes .lines .name", "gate")
        page.save_site()
        assert_responsive_layout(browser)

    assert collect_alert_summaries(site_path, broker) == {"Vehicle entered drive"}
    site_path.with_name("clock-step").write_text(str(12 * 3600))
    assert collect_alert_summaries(site_path, broker) == {"Person entered porch"}
