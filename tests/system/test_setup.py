"""Browser tests of the setup page, with a real broker and a real RTSP server."""

import base64
import json
import re
import socket
import urllib.error
import urllib.request
from datetime import datetime, timedelta, timezone
from urllib.parse import urljoin

import cv2
import numpy as np
import paho.mqtt.publish
import pytest
from selenium.webdriver import Keys

from stillwatch.config.site import load_site
from stillwatch_trainer.loopback import HOST, find_free_port
from tests.helpers.brokers import wait_until
from tests.helpers.browser import (
    MARKUP,
    assert_responsive_layout,
    emulate_screen,
    get_texts,
    launch_chromium,
    needs_chromium,
)
from tests.helpers.cameras import PASSWORD, needs_mediamtx
from tests.helpers.commands import get_error_message, run_daemon, run_stillwatch, run_trainer
from tests.helpers.detectors import get_default_detector
from tests.helpers.setup_page import SetupPage, parametrize_screens, run_setup_server

pytestmark = [pytest.mark.slow, needs_chromium]
CORNERS = [(0.1, 0.3), (0.9, 0.3), (0.9, 0.9), (0.1, 0.9)]
SITE_TEMPLATE = """# The house.
device: porch
timezone: UTC
mqtt: {{url: "{broker}", commands: true}}
cameras:
  yard:
    source: {loop}
    model: {model}  # fitted in May
  drive:
    source: {loop}
    model: {model}
"""
IS_UNLOAD_BLOCKED_SCRIPT = "return !window.dispatchEvent(new Event('beforeunload', {cancelable: true}))"


@pytest.fixture
def site_path(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home/site.yaml"


@pytest.fixture
def populated_site_path(site_path, square_directory, loop_clip, broker):
    """Path of a site file with two cameras whose source is a video file."""
    site_path.write_text(SITE_TEMPLATE.format(broker=broker.url, loop=loop_clip, model=square_directory / "model"))
    return site_path


@pytest.fixture
def page(populated_site_path, tmp_path):
    with run_setup_server(populated_site_path) as url, launch_chromium(tmp_path) as browser:
        emulate_screen(browser, "desktop")
        page = SetupPage(browser, url)
        page.open_tab("yard")
        yield page


def load_yard_camera(site_path):
    return load_site(site_path).cameras["yard"]


def is_image_center_black(page):
    """Return True if the center of the server's image is black, regardless of the page's shape overlay."""
    jpeg = base64.b64decode(page.browser.execute_script("return preview.image_uri").partition(",")[2])
    grey_image = cv2.resize(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE), (100, 100))
    return grey_image[35:85, 15:85].max() < 20


@needs_mediamtx
@parametrize_screens
def test_setup_from_empty_directory_produces_zone_alert(
    site_path, broker, rtsp_server, loop_clip, tmp_path, screen, pointer_type
):
    get_default_detector()  # This skips the test if the hub cannot be reached.
    rtsp_server.publish_clip(loop_clip)
    with run_setup_server(site_path) as url, launch_chromium(tmp_path) as browser:
        emulate_screen(browser, screen)
        page = SetupPage(browser, url, pointer_type)
        page.enter_text("#device", "porch")
        page.submit_form("#broker", address=f"{HOST}:{find_free_port()}")
        page.wait_for_text("#broker .failed", "Check its address and port")
        page.submit_form("#broker", address=f"{HOST}:{broker.port}")
        page.wait_for_text("#broker .passed", "takes messages")
        page.click_element("#build-detector")
        page.wait_for_text("#job", "Quantising")
        page.wait_for_text("#detector .passed", "made from", 600)
        page.click_element("#add-camera")
        page.submit_form("#new-camera", name="yard", address=rtsp_server.get_url(password="wrong"))
        page.wait_for_text("#connection .failed", "Check its username and password")
        page.submit_form("#connection", password=PASSWORD)
        page.wait_for_text("#connection .passed", "480x360")
        page.draw_shape("zones", *CORNERS)
        page.enter_text("#shapes .name", "gate")
        assert "Needs a model" in page.get_text("[data-kind=person_runs]")
        page.wait_for_text("#events", "Person entered gate. It would alert.", 300)
        page.save_site()
        assert "w+rd" not in browser.page_source + browser.execute_script("return JSON.stringify([site, preview])")
        password_script = "return [...document.querySelectorAll('[name=password]')].map(e => e.value)"
        assert browser.execute_script(password_script) == [""]
        assert_responsive_layout(browser)
    assert np.allclose(load_yard_camera(site_path).zones["gate"].points, CORNERS, atol=0.01)
    assert "w+rd" not in site_path.read_text()
    assert [file.read_text() for file in (site_path.parent / "secrets").iterdir()] == [f"{PASSWORD}\n"]
    run_stillwatch("check", "--site", site_path).check_returncode()
    with broker.listen() as received_messages, run_daemon(site_path):
        alerts = wait_until(lambda: received_messages.get_json_payloads("porch/yard/alert"), 300)
    assert (alerts[0]["kind"], alerts[0]["zones"]) == ("zone_entered", ["gate"])


def test_save_preserves_unedited_text(page, populated_site_path):
    original_text = populated_site_path.read_text()
    page.draw_shape("lines", (0.5, 0.2), (0.5, 0.9))
    page.save_site()
    expected_insertion = "    lines:\n      line 1: {points: POINTS, alert: true}\n  drive:"
    saved_text = re.sub(r"\[\[.*]]", "POINTS", populated_site_path.read_text())
    assert saved_text == original_text.replace("  drive:", expected_insertion)


def test_edits_persist_across_tab_change_and_reload_and_block_unload(page, populated_site_path):
    assert not page.browser.execute_script(IS_UNLOAD_BLOCKED_SCRIPT)
    page.draw_shape("zones", *CORNERS)
    page.open_tab("drive")
    page.draw_shape("ignore", *CORNERS[:3])
    assert page.browser.execute_script(IS_UNLOAD_BLOCKED_SCRIPT)
    assert not load_yard_camera(populated_site_path).zones
    page.browser.refresh()
    page.wait_for_text("#shapes", "Ignored area 1")
    page.save_site()
    assert list(load_yard_camera(populated_site_path).zones) == ["zone 1"]
    assert len(load_site(populated_site_path).cameras["drive"].ignore) == 1
    assert not page.browser.execute_script(IS_UNLOAD_BLOCKED_SCRIPT)


def test_unfinished_privacy_mask_blocks_save_and_persists_across_reload(page, populated_site_path):
    page.draw_shape("privacy", *CORNERS, should_finish=False)
    page.open_tab("drive")
    page.draw_shape("zones", should_finish=False)
    assert "Finish or discard" in page.get_text("#notices")
    assert page.browser.execute_script(IS_UNLOAD_BLOCKED_SCRIPT)
    page.browser.refresh()
    page.wait_for_text("#notices", "The privacy mask on yard is not finished")
    page.click_element("#save")
    assert "Not saved." in page.get_text("#notices")
    assert page.get_text("#save-status") == "Not saved yet"
    page.open_tab("yard")
    page.click_element("#finish")
    page.save_site()
    assert np.allclose(load_yard_camera(populated_site_path).privacy, [CORNERS], atol=0.01)
    wait_until(lambda: is_image_center_black(page))


def test_offline_camera_falls_back_to_model_reference_image(page, populated_site_path):
    page.submit_form("#connection", address=f"rtsp://{HOST}:{find_free_port()}/yard")
    page.wait_for_text("#detections", "This image is from when its model was fitted. There is no live image")
    assert not is_image_center_black(page)
    page.draw_shape("privacy", *CORNERS)
    page.save_site()
    wait_until(lambda: is_image_center_black(page))


def test_rotation_certificate_and_secret_parameters_are_saved(page, populated_site_path):
    page.select_option("#rotate", "90° clockwise")
    address = f"https://{HOST}:{find_free_port()}/video?pwd=hunter2"
    page.submit_form("#connection", address=address)
    page.click_element("#verify-certificate")
    page.save_site()
    camera = load_yard_camera(populated_site_path)
    assert (camera.rotate, camera.verify_certificate, camera.resolve_source()) == (90, False, address)
    assert "hunter2" not in populated_site_path.read_text()

    populated_site_path.write_text(
        populated_site_path.read_text().replace("{pwd}", "hunter3").replace("parameters_file", "# parameters_file")
    )
    page.wait_for_text("#connection", "holds this address with its secret parts")
    page.click_element("#connection form .maybe + button")
    page.save_site()
    assert "hunter3" in load_yard_camera(populated_site_path).resolve_source()
    assert "hunter3" not in populated_site_path.read_text()


def test_unsubmitted_login_blocks_save(page):
    page.open_tab("Device")
    page.enter_text("#broker [name=username]", "porch")
    page.open_tab("yard")
    page.click_element("#save")
    assert "the broker is not in use yet" in page.get_text("#notices")
    page.open_tab("Device")
    assert page.wait_for_element("#broker [name=username]").get_property("value") == "porch"


def test_external_edit_is_reported_and_merged(page, populated_site_path):
    page.draw_shape("zones", *CORNERS)
    populated_site_path.write_text(populated_site_path.read_text().replace("device: porch", "device: shed  # renamed"))
    page.wait_for_text("#notices", "site.yaml was changed by another program")
    page.save_site()
    assert "device: shed  # renamed" in populated_site_path.read_text()
    assert load_yard_camera(populated_site_path).zones


@parametrize_screens
def test_shapes_can_be_dragged_and_edits_undone(page, populated_site_path, screen, pointer_type):
    emulate_screen(page.browser, screen)
    page.pointer_type = pointer_type
    page.draw_shape("zones", (0.2, 0.2), (0.6, 0.2), (0.5, 0.5), should_finish=False)
    page.click_element("#undo")
    for corner in ((0.6, 0.7), (0.2, 0.7), (0.2, 0.2)):
        page.drag_pointer(corner)
    page.drag_pointer((0.4, 0.5), (0.45, 0.55), (0.5, 0.6))
    page.drag_pointer((0.7, 0.8), (0.8, 0.85), (0.9, 0.9))
    page.click_element("#shapes .delete")
    page.click_element("#undo")
    page.save_site()
    assert np.allclose(
        load_yard_camera(populated_site_path).zones["zone 1"].points,
        [(0.3, 0.3), (0.7, 0.3), (0.9, 0.9), (0.3, 0.8)],
        atol=0.015,
    )


def test_shapes_can_be_drawn_and_moved_by_keyboard(page, populated_site_path):
    page.wait_for_element("#stage")
    page.wait_for_element("[data-group=lines]").send_keys(Keys.ENTER)
    page.press_keys(Keys.SPACE, *[Keys.DOWN] * 10, Keys.SPACE, Keys.ENTER)
    page.press_keys(Keys.TAB, Keys.RIGHT, Keys.RIGHT, Keys.TAB, *[Keys.UP] * 5)
    page.select_option("#shapes .direction", "Only “in” is allowed")
    page.save_site()
    line = load_yard_camera(populated_site_path).lines["line 1"]
    assert (line.points, line.allowed, line.alert) == (((0.54, 0.4), (0.54, 0.7)), "in", False)


def test_preview_shows_suppression_reasons(page, populated_site_path, broker):
    page.draw_shape("zones", (0.01, 0.01), (0.1, 0.01), (0.1, 0.1))
    page.enter_text("#shapes .name", "roof")
    page.wait_for_text("#events", "within its cooldown", 300)
    page.click_element("[data-kind=person_runs] summary")
    page.click_element("[data-kind=person_runs] [type=checkbox]")
    page.wait_for_text("#events", "Person running. It would not alert: it is outside roof.")
    page.select_option("#alerts > .schedule select", "Only at these times")
    # Deselect today and the adjacent days.
    for day_offset in (-2, -1, 0, 1):
        weekday = (datetime.now(timezone.utc) + timedelta(day_offset)).weekday()
        page.click_element(f"#alerts > .schedule .days button:nth-child({weekday + 1})")
    page.wait_for_text("#events", "is outside its schedule")
    paho.mqtt.publish.single(
        "stillwatch/porch/yard/state", json.dumps({"armed": False}), qos=1, retain=True, hostname=HOST, port=broker.port
    )
    page.wait_for_text("#events", "the camera is disarmed")
    page.enter_text("#shapes .name", "attic")
    page.select_option("[data-kind=person_seen] select", "Alerts")
    page.save_site()
    camera = load_yard_camera(populated_site_path)
    assert camera.kinds["person_runs"].zones == ["attic"]
    assert camera.should_alert("person_seen")
    assert (len(camera.schedule[0].days), camera.schedule[0].hours) == (3, "22:00-06:00")


def test_markup_in_names_is_escaped(page, populated_site_path):
    page.draw_shape("zones", *CORNERS)
    page.enter_text("#shapes .name", MARKUP)
    page.draw_shape("lines", (0.5, 0.1), (0.5, 0.95))
    page.enter_text("#shapes .lines .name", "__proto__")
    page.click_element("#connection summary")
    page.enter_text("#rename", f"<!--{MARKUP}")
    page.wait_for_text("#events", f"Person entered {MARKUP}.", 300)
    page.click_element("[data-kind=loitering] summary")
    assert MARKUP in page.get_text("[data-kind=loitering]")
    assert f"<!--{MARKUP}" in get_texts(page.browser, "#tabs button")
    assert len(get_texts(page.browser, "img")) == 1
    assert_responsive_layout(page.browser)
    page.open_tab("Device")
    page.enter_text("#device", MARKUP)
    page.save_site()
    assert not get_texts(page.browser, "img")
    site = load_site(populated_site_path)
    camera = site.cameras[f"<!--{MARKUP}"]
    assert (site.device, *camera.zones, *camera.lines) == (MARKUP, MARKUP, "__proto__")


def test_server_rejects_missing_token_foreign_origin_and_foreign_host(site_path):
    def get_status(url, **headers):
        try:
            return urllib.request.urlopen(urllib.request.Request(url, headers=headers)).status
        except urllib.error.HTTPError as error:
            return error.code

    with run_setup_server(site_path) as url:
        assert url.startswith(f"http://{HOST}:")
        assert get_status(url) == 200
        assert get_status(urljoin(url, "/settings/")) == 403
        assert get_status(url, Origin=f"http://{HOST}:{find_free_port()}") == 403
        assert get_status(url, Host="other.example") in (400, 403)


def test_invalid_site_and_occupied_port_produce_one_line_errors(site_path):
    with socket.create_server((HOST, 0)) as listener:
        assert "another --port" in get_error_message(
            run_trainer("setup", "--site", site_path, "--port", listener.getsockname()[1])
        )
    site_path.write_text("devise: porch")
    assert "Did you mean device?" in get_error_message(run_trainer("setup", "--site", site_path))


def test_failed_detector_build_shows_cause(page):
    page.open_tab("Device")
    page.click_element("#detector summary")
    page.enter_text("#source", "absent.onnx")
    page.click_element("#build-detector")
    page.wait_for_text("#job", "The detector was not built. There is no file or directory 'absent.onnx'.")
