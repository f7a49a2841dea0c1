"""Browser tests of edits that overlap: with each other, with typing, or with a response from the server."""

import textwrap
from contextlib import ExitStack, nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
from selenium.webdriver import Keys

from stillwatch.config.site import load_site
from stillwatch_trainer.loopback import HOST, find_free_port
from stillwatch_trainer.setup.changes import Change
from stillwatch_trainer.setup.controller import CameraFitter
from stillwatch_trainer.synthetic.figures import Appearance
from stillwatch_trainer.synthetic.scene import Scene
from tests.helpers.brokers import wait_until
from tests.helpers.browser import emulate_screen, get_texts, launch_chromium, needs_chromium
from tests.helpers.cameras import RtspServer, needs_mediamtx, transcode_for_streaming
from tests.helpers.detectors import get_default_detector, make_tiny_detector
from tests.helpers.scripts import get_offscreen_position, make_actor
from tests.helpers.setup_client import run_delayed_server
from tests.helpers.setup_page import SetupPage, parametrize_screens

pytestmark = [pytest.mark.slow, needs_chromium]
SQUARE = [[0.2, 0.2], [0.8, 0.2], [0.8, 0.8], [0.2, 0.8]]
TRIANGLE = [[0.05, 0.05], [0.15, 0.05], [0.15, 0.15]]
GATE_ZONE = f"zones:\n  gate: {{points: {SQUARE}}}"
SITE_TEMPLATE = """device: porch
timezone: UTC
detector: {detector}
mqtt: {{url: "mqtt://{host}:{port}"}}
cameras:
  yard:
    source: {source}
"""
IS_UNCOVERED_SCRIPT = """
const {x, y, width, height} = arguments[0].getBoundingClientRect();
return document.elementFromPoint(x + width / 2, y + height / 2) === arguments[0];
"""


@pytest.fixture(scope="module")
def fixture_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("editing")
    transcode_for_streaming(Scene(3).save(directory / "drawn.mp4"), directory / "empty.mp4")
    make_tiny_detector(directory / "detector")
    return directory


@pytest.fixture(scope="module")
def browser(fixture_directory):
    with launch_chromium(fixture_directory) as driver:
        yield driver


@pytest.fixture
def site_path(tmp_path):
    return tmp_path / "site.yaml"


@pytest.fixture
def open_page(browser, site_path, fixture_directory):
    """Yield a function that serves a site whose camera has `camera_yaml`, and returns its page and its server."""

    def start_server(
        camera_yaml="", screen="desktop", pointer_type="mouse", source=None, detector=None, **controller_options
    ):
        site_text = SITE_TEMPLATE.format(
            detector=detector or fixture_directory / "detector",
            host=HOST,
            port=find_free_port(),
            source=source or fixture_directory / "empty.mp4",
        )
        site_path.write_text(site_text + textwrap.indent(f"{camera_yaml}\n", "    "))
        server = exit_stack.enter_context(run_delayed_server(site_path, **controller_options))
        exit_stack.callback(browser.get, "about:blank")
        emulate_screen(browser, screen)
        page = SetupPage(browser, server.url, pointer_type)
        page.open_tab("yard")
        page.wait_for_element("#stage")
        return page, server

    with ExitStack() as exit_stack:
        yield start_server


def save_camera(page, site_path, name="yard"):
    page.save_site()
    return load_site(site_path).cameras[name]


@parametrize_screens
@pytest.mark.parametrize(("group", "points"), [("zones", SQUARE), ("lines", SQUARE[:2])])
def test_dragging_during_rename_keeps_one_shape(open_page, site_path, group, points, screen, pointer_type):
    page, server = open_page(f"{group}:\n  gate: {{points: {points}}}", screen, pointer_type)
    with server.block_edits(page):
        page.type_text("#shapes .name", "drive")
        page.drag_pointer((0.2, 0.2), (0.15, 0.25), (0.1, 0.3))
    shapes = getattr(save_camera(page, site_path), group)
    assert list(shapes) == ["drive"]
    assert np.allclose(shapes["drive"].points, [(0.1, 0.3), *points[1:]], atol=0.01)


def test_connecting_during_rename_keeps_one_camera(open_page, site_path):
    page, server = open_page(GATE_ZONE)
    address = f"rtsp://{HOST}:{find_free_port()}/sub"
    page.click_element("#connection summary")
    with server.block_edits(page):
        page.type_text("#connection [name=address]", address)
        page.type_text("#rename", "terrace")
        page.click_element("#connection .submit")
    camera = save_camera(page, site_path, "terrace")
    assert list(load_site(site_path).cameras) == ["terrace"]
    assert (camera.resolve_source(), list(camera.zones)) == (address, ["gate"])


def test_rename_keeps_order_and_focus(open_page, site_path):
    page, _ = open_page(f"{GATE_ZONE}\n  door: {{points: {TRIANGLE}}}")
    page.type_text("#shapes .name", "aisle" + Keys.ENTER)
    page.type_text("#shapes .name", "window" + Keys.ENTER)
    page.wait_until_idle()
    assert page.get_values("#shapes .name") == ["window", "door"]
    assert page.has_focus("#shapes li:first-child .name")
    assert list(save_camera(page, site_path).zones) == ["window", "door"]


@parametrize_screens
def test_refused_name_stays_with_its_error_and_blocks_save(open_page, site_path, screen, pointer_type):
    page, _ = open_page(GATE_ZONE, screen, pointer_type)
    original_text = site_path.read_text()
    page.click_element("#connection summary")
    page.click_element("#animation")
    page.type_text("#rename", "Cam #2")
    for _ in range(2):
        page.click_element("#save")
        assert page.get_text("#save-status") == "Not saved yet"
        assert "Not saved. What you typed for the name of yard was refused" in page.get_text("#notices")
        assert page.get_text("#connection .input-error").startswith("A name has 1 to 64 printable characters")
        assert page.get_values("#rename") == ["Cam #2"]
    assert site_path.read_text() == original_text
    page.type_text("#rename", "Cam 2")
    assert not save_camera(page, site_path, "Cam 2").animation


def test_empty_name_error_has_no_key_path(open_page):
    page, _ = open_page(GATE_ZONE)
    page.enter_text("#shapes .name", Keys.DELETE)
    assert page.get_text("#shapes .input-error").startswith("A name has")
    page.click_element("#shapes .input-error button")
    assert page.get_values("#shapes .name") == ["gate"]
    assert page.get_text("#save-status") == "Saved"


def test_redrawing_only_zone_resumes_its_kinds_and_keeps_alert_line(open_page, site_path):
    kinds_yaml = "kinds:\n  zone_entered:\n    alert: true  # wake me\n    zones: [gate]\n  loitering: {after_s: 20}"
    page, _ = open_page(f"{GATE_ZONE}\n{kinds_yaml}")
    mode_selector = "[data-kind=zone_entered] > .row select, [data-kind=loitering] > .row select"
    page.click_element("#shapes .delete")
    assert "“A zone is entered” is off until you draw a zone." in page.get_text("#notices")
    assert page.get_values(mode_selector) == ["off", "off"]
    assert not save_camera(page, site_path).kinds["zone_entered"].enabled
    assert "alert: true  # wake me" in site_path.read_text()

    page.draw_shape("zones", *SQUARE)
    assert page.get_values(mode_selector) == page.get_values("#shapes [name=mode]") == ["alert", "alert"]
    camera = save_camera(page, site_path)
    for kind in ("zone_entered", "loitering"):
        settings = camera.resolve_kind_settings(kind, camera.zones["zone 1"])
        assert settings.enabled and settings.alert
    assert "alert: true  # wake me" in site_path.read_text()


@pytest.mark.parametrize("should_block_edits", [False, True])
def test_day_hours_typed_over_night_schedule_are_saved(open_page, site_path, should_block_edits):
    page, server = open_page("schedule: 22:00-06:00")
    with server.block_edits(page) if should_block_edits else nullcontext():
        for label, keys in (("From", "0600A"), ("Until", "1000P")):
            time_input = page.wait_for_element(f"#alerts > .schedule [aria-label={label}]")
            page.browser.execute_script("arguments[0].focus()", time_input)
            for key in keys:
                page.press_keys(key)
                page.browser.execute_script("renderPage()")
    assert [period.hours for period in save_camera(page, site_path).schedule] == ["06:00-22:00"]


@parametrize_screens
def test_double_click_on_delete_removes_one_shape(open_page, site_path, screen, pointer_type):
    page, _ = open_page(f"{GATE_ZONE}\n  door: {{points: {TRIANGLE}}}", screen, pointer_type)
    page.double_click_element("#shapes .delete")
    assert list(save_camera(page, site_path).zones) == ["door"]


@parametrize_screens
def test_line_and_mask_under_zone_can_be_dragged(open_page, site_path, screen, pointer_type):
    zone = [[0, 0], [1, 0], [1, 1], [0, 1]]
    mask = np.array([[0.5, 0.3], [0.9, 0.3], [0.9, 0.7], [0.5, 0.7]])
    camera_yaml = f"zones: {{all: {{points: {zone}}}}}\nlines: {{door: {{points: [[0.2, 0.2], [0.2, 0.8]]}}}}"
    page, _ = open_page(f"{camera_yaml}\nignore: [{mask.tolist()}]", screen, pointer_type)
    page.drag_pointer((0.21, 0.35), (0.26, 0.35), (0.31, 0.35))
    page.drag_pointer((0.7, 0.5), (0.7, 0.55), (0.7, 0.6))
    camera = save_camera(page, site_path)
    assert np.allclose(camera.zones["all"].points, zone)
    assert np.allclose(camera.lines["door"].points, [(0.3, 0.2), (0.3, 0.8)], atol=0.01)
    assert np.allclose(camera.ignore[0], mask + np.array([0, 0.1]), atol=0.01)


def test_quick_clicks_on_checkboxes_are_all_kept(open_page, site_path):
    page, server = open_page(f"{GATE_ZONE}\n  door: {{points: {TRIANGLE}}}")
    page.click_element("[data-kind=loitering] summary")
    with server.block_edits(page):
        for selector in ("[data-label=vehicle]", "[data-label=animal]", "span:nth-of-type(1) [name=zones]"):
            page.click_element(f"[data-kind=loitering] {selector}")
        page.click_element("[data-kind=loitering] span:nth-of-type(2) [name=zones]")
        assert len(get_texts(page.browser, "[data-kind=loitering] input:checked")) == 5
    settings = save_camera(page, site_path).kinds["loitering"]
    assert (settings.labels, settings.zones) == (["person", "vehicle", "animal"], ["gate", "door"])


@parametrize_screens
def test_corner_can_be_added_to_finished_shape(open_page, site_path, screen, pointer_type):
    page, _ = open_page(GATE_ZONE, screen, pointer_type)
    page.drag_pointer((0.5, 0.8), (0.5, 0.85), (0.5, 0.9))
    page.click_element("#shapes .add-corner")
    page.press_keys(Keys.UP)
    expected_points = [SQUARE[0], (0.5, 0.18), *SQUARE[1:3], (0.5, 0.9), SQUARE[3]]
    assert np.allclose(save_camera(page, site_path).zones["gate"].points, expected_points, atol=0.01)


def test_slow_save_says_what_it_is_doing(open_page, site_path):
    page, server = open_page()
    with server.block_edits(page):
        page.draw_shape("zones", *SQUARE)
        page.click_element("#save")
        assert page.get_text("#save-status") == "Checking and saving…"
    assert page.get_text("#save-status") == "Saved"
    assert list(load_site(site_path).cameras["yard"].zones) == ["zone 1"]


def test_preview_lists_reasons_for_walk_that_does_not_alert(open_page, tmp_path):
    path = [get_offscreen_position(side, 16) for side in (-1, 1)]
    clip = Scene(11, [make_actor(Appearance(), -1, *path, speed_m_s=1.6)]).save(tmp_path / "walk.mp4")
    page, _ = open_page(source=clip, detector=get_default_detector())
    page.draw_shape("zones", (0.3, 0.6), (0.7, 0.6), (0.7, 0.99), (0.3, 0.99))
    page.select_option("#shapes [name=labels]", "vehicles")
    page.wait_for_text("#events", "only for vehicles", 300)
    page.select_option("#shapes [name=labels]", "people")
    page.draw_shape("ignore", (0.25, 0.5), (0.75, 0.5), (0.75, 0.995), (0.25, 0.995))
    page.wait_for_text("#events", "ignore", 300)
    assert any("It would not alert" in text and "ignore" in text for text in get_texts(page.browser, "#events li"))


def test_focus_survives_forms_and_save(open_page):
    page, _ = open_page()
    page.type_text("#connection [name=address]", f"rtsp://{HOST}:{find_free_port()}/sub")
    page.click_element("#connection .submit")
    assert page.has_focus("#connection .submit")
    page.type_text("#connection [name=username]", "admin" + Keys.ENTER)
    page.wait_until_idle()
    assert page.has_focus("#connection [name=username]")
    page.save_site()
    assert page.has_focus("#save")
    page.open_tab("+ Camera")
    page.submit_form("#new-camera", name="drive", address=f"rtsp://{HOST}:{find_free_port()}/sub")
    assert page.browser.switch_to.active_element.text == "drive"


@needs_mediamtx
def test_stream_outage_keeps_typing_and_updates_check(open_page, fixture_directory, tmp_path):
    rtsp_server = RtspServer(tmp_path)
    with rtsp_server:
        rtsp_server.publish_clip(fixture_directory / "empty.mp4")
        page, _ = open_page(source=rtsp_server.get_url())
        page.wait_for_text("#connection .passed", "480x360")
        page.type_text("#connection [name=password]", "first")
    page.wait_for_text("#stage", "Not live")
    page.wait_for_text("#connection .failed", "Cannot read it")
    page.press_keys(" half")
    assert page.get_values("#connection [name=password]") == ["first half"]
    with rtsp_server:
        rtsp_server.publish_clip(fixture_directory / "empty.mp4")
        page.wait_for_text("#connection .passed", "480x360")
        wait_until(lambda: "Not live" not in page.get_text("#stage"), 90)
        assert page.has_focus("#connection [name=password]")


def test_notices_do_not_cover_connect_on_phone(open_page):
    page, _ = open_page(screen="phone", pointer_type="touch")
    page.open_tab("Device")
    page.type_text("#broker [name=address]", "not a host")
    button = page.wait_for_element("#broker .submit")
    page.browser.execute_script("arguments[0].scrollIntoView({block: 'end'})", button)
    button.click()
    page.wait_for_text("#broker .input-error", "mqtt://host:1883")
    assert page.browser.execute_script(IS_UNCOVERED_SCRIPT, button)
    page.browser.execute_script("saveDraft()")
    page.wait_for_text("#notices", "Not saved")
    wait_until(lambda: page.browser.execute_script(IS_UNCOVERED_SCRIPT, button))


def test_link_from_history_opens_camera_with_unsaved_ignore_mask(open_page, site_path):
    page, server = open_page()
    page.browser.get("about:blank")
    page.browser.get(f"{server.url}#camera=yard&ignore=0.8,0.2,0.3,0.4")
    page.wait_for_text("#shapes", "Ignored area 1")
    page.open_tab("yard")  # Chromium logs an error if a page that was never clicked warns before it unloads.
    page.browser.refresh()
    page.wait_for_text("#save-status", "Not saved yet")
    assert save_camera(page, site_path).ignore == [[(0.8, 0.2), (1, 0.2), (1, 0.6), (0.8, 0.6)]]


def test_fit_card_shows_progress_and_keeps_unsaved_edits(open_page, site_path):
    fitter = Mock(spec=CameraFitter)
    fitter.get_progress.return_value = None
    on_save = Mock()
    page, server = open_page(GATE_ZONE, camera_fitter=fitter, on_save=on_save)
    page.click_element("#connection summary")
    page.enter_text("#rename", "terrace")
    page.click_element("#discard-footage")
    page.click_element("#start-fit")
    fitter.start_fit.assert_called_once_with("yard", True)
    fitter.get_progress.return_value = {"state": "running", "message": "Recording.", "percent": 40}
    page.wait_for_text("#fit-status", "Recording.")
    assert page.get_values("#fit progress") == [40]
    page.click_element("#cancel-fit")
    fitter.cancel_fit.assert_called_once_with("yard")

    server.controller.save_changes([Change(path=["cameras", "yard", "sensitivity"], value=1.5)])
    assert list(load_site(site_path).cameras) == ["yard"]
    wait_until(lambda: page.get_values("#sensitivity") == ["1.5"])
    assert save_camera(page, site_path, "terrace").sensitivity == 1.5
    assert on_save.call_count == 2
    assert "The cameras now use these settings" in page.get_text("#notices")
