"""The web app's pages in Chromium, on a recorded history, behind a proxy that adds a path prefix."""

import csv
import time
from contextlib import ExitStack, closing

import cv2
import numpy as np
import pytest

from stillwatch.web.access import AccessPolicy
from stillwatch.web.app import create_app
from stillwatch.web.history_api import PAGE_SIZE
from stillwatch.web.pages import HISTORY_TAB, LIVE_TAB, SETTINGS_TAB
from stillwatch.web.password import PasswordPolicy
from stillwatch_trainer.synthetic.scene import Scene
from tests.helpers.brokers import wait_until
from tests.helpers.browser import (
    MARKUP,
    assert_responsive_layout,
    emulate_screen,
    find_element,
    get_texts,
    launch_chromium,
    needs_chromium,
)
from tests.helpers.web_app import (
    CAMERA_SETTINGS,
    PASSWORD,
    SQUARE,
    SampleHistory,
    create_site,
    run_prefix_proxy,
    serve_app,
)

pytestmark = [pytest.mark.slow, needs_chromium]
SNAPSHOT = cv2.imencode(".jpg", np.full((90, 120, 3), 128, np.uint8))[1].tobytes()
SUBJECT_BOX_SCRIPT = """
const frame = document.getElementById("clip").getBoundingClientRect();
return [...document.querySelectorAll(".subject")].map((element) => {
  const { x, y, width, height } = element.getBoundingClientRect();
  return [(x - frame.x) / frame.width, (y - frame.y) / frame.height, width / frame.width, height / frame.height];
});
"""


@pytest.fixture
def browser(tmp_path):
    with launch_chromium(tmp_path) as driver:
        emulate_screen(driver, "phone")
        yield driver


@pytest.fixture
def start_app(tmp_path):
    """Yield a function that serves a new `SampleHistory` behind the proxy, and returns it and the app's URL."""
    with ExitStack() as stack:

        def start_app(site=None, policy=None, **options):
            history = stack.enter_context(closing(SampleHistory(tmp_path / "history", site)))
            url = stack.enter_context(serve_app(create_app(history.state, policy or AccessPolicy(), **options)))
            return history, stack.enter_context(run_prefix_proxy(url))

        yield start_app


def wait_for_text(browser, selector, text):
    wait_until(lambda: any(text in element_text for element_text in get_texts(browser, selector)))


def click_element(browser, selector):
    wait_until(lambda: get_texts(browser, selector))
    element = find_element(browser, selector)
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
    element.click()


def select_filter(browser, name, value):
    script = "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('change', {bubbles: true}))"
    browser.execute_script(script, find_element(browser, f".filters [name={name}]"), value)


def test_alert_link_survives_login_and_plays_clip_with_subject_marked(start_app, browser, tmp_path):
    history, url = start_app(policy=PasswordPolicy(lambda: PASSWORD, tmp_path / "session.key"))
    clip = Scene(3, size=(320, 180)).save(tmp_path / "clip.mp4").read_bytes()
    track = [[100 + index / 10, index / 50, 0.3, 0.1, 0.2] for index in range(10, 30)]
    event_id = history.record_event(snapshot=SNAPSHOT, clip=clip, track=track)
    history.flush()
    browser.get(f"{url}#/event/{event_id}")
    assert_responsive_layout(browser)
    emulate_screen(browser, "phone")
    find_element(browser, "[type=password]").send_keys(PASSWORD + "\n")
    wait_for_text(browser, "#entry h1", "Person entered drive")
    assert [cookie["path"] for cookie in browser.get_cookies()] == ["/cameras/porch"]
    wait_until(lambda: browser.execute_script("return document.getElementById('clip').ended"))
    browser.execute_script("document.getElementById('clip').currentTime = 2")
    wait_until(lambda: browser.execute_script(SUBJECT_BOX_SCRIPT) == [pytest.approx([0.4, 0.3, 0.1, 0.2], abs=0.005)])
    browser.execute_script("document.getElementById('clip').currentTime = 0")
    wait_until(lambda: browser.execute_script(SUBJECT_BOX_SCRIPT) == [])

    click_element(browser, "[data-verdict=no]")
    wait_for_text(browser, "#advice", "A fit cannot change this kind")
    assert history.state.history.get_entry(event_id).verdict == "no"
    click_element(browser, ".suggestion summary")
    wait_for_text(browser, ".suggestion pre", "ignore:")
    assert_responsive_layout(browser)

    click_element(browser, "#navigation [href$=settings]")
    wait_for_text(browser, ".notice", "read-only")
    click_element(browser, "[action=logout] button")
    wait_until(lambda: browser.current_url == f"{url}login")
    assert not browser.get_cookies()


def test_shared_clip_starts_near_its_event_and_continues_when_it_grows(start_app, browser, tmp_path):
    history, url = start_app()
    short_clip = Scene(5, size=(160, 120)).save(tmp_path / "short.mp4").read_bytes()
    event_id = history.record_event(clip=short_clip, start_s=104.5)
    history.flush()
    browser.get(f"{url}#/event/{event_id}")

    def wait_for_played_range(start_s, end_s):
        script = "const video = document.getElementById('clip'); return video?.ended && video.played.length"
        script += " && [video.played.start(0), video.played.end(0)]"
        wait_until(lambda: browser.execute_script(script) == pytest.approx([start_s, end_s], abs=0.2))

    wait_for_played_range(2.5, 5)
    Scene(6, size=(160, 120)).save(tmp_path / "long.mp4").replace(history.state.history.get_entry(event_id).clip_path)
    wait_for_played_range(5, 6)


def test_history_filters_pages_and_stores_verdicts(start_app, browser):
    history, url = start_app(tabs=[LIVE_TAB, HISTORY_TAB, SETTINGS_TAB])
    history.record_crossing(1_799_074_799, label="vehicle", suppression="it is outside the schedule")
    for index in range(PAGE_SIZE + 5):
        history.record_event(time.time() - 100 + index, snapshot=SNAPSHOT)
    history.flush()

    def wait_for_entry_count(expected_count):
        wait_until(lambda: len(get_texts(browser, ".entry")) == expected_count)

    browser.get(f"{url}#/history")
    wait_for_entry_count(PAGE_SIZE)
    wait_until(lambda: find_element(browser, ".thumbnail img").get_property("naturalWidth") == 120)
    click_element(browser, "#older")
    wait_for_entry_count(PAGE_SIZE + 5)
    run_id = history.record_event(kind="person_runs")
    wait_for_entry_count(PAGE_SIZE + 6)
    click_element(browser, "[data-verdict=no]")
    wait_for_text(browser, ".entry-advice", "The next fit will use this")
    assert history.state.history.get_entry(run_id).verdict == "no"
    click_element(browser, "[data-verdict=yes]")
    wait_until(lambda: history.state.history.get_entry(run_id).verdict == "yes")

    click_element(browser, ".entry:last-child .entry-link")
    wait_for_text(browser, "figcaption", "This event has no clip")
    click_element(browser, "#entry [data-verdict=no]")
    wait_for_text(browser, "a.suggestion", "Ignore")
    mask_url = find_element(browser, "a.suggestion").get_property("href")
    assert mask_url == f"{url}settings/#camera=yard&ignore=0.38%2C0.28%2C0.140%2C0.240"
    browser.back()
    wait_for_entry_count(PAGE_SIZE + 6)
    assert browser.execute_script("return scrollY") > 1000

    click_element(browser, ".segments button:last-child")
    filters = {"day": "2027-01-04", "zone": "door", "label": "vehicle", "kind": "line_crossed"}
    for name, value in filters.items():
        wait_for_entry_count(PAGE_SIZE)
        select_filter(browser, name, value)
        wait_for_entry_count(1)
        wait_for_text(browser, ".entry", "Did not alert: it is outside the schedule.")
        assert "11:59" in get_texts(browser, ".entry .hint")[0]
        click_element(browser, ".filters > a")


def test_hostile_names_stay_text_on_every_page_and_in_csv(start_app, browser, tmp_path):
    line_name = "=1&x=%2e;@A1"
    camera = CAMERA_SETTINGS | {"zones": {MARKUP: {"points": SQUARE}, "W" * 64: {"points": SQUARE}}}
    history, url = start_app(create_site({MARKUP: camera}, device=MARKUP))
    event_id = history.record_event(camera=MARKUP, zones=[MARKUP, "W" * 64], suppression=MARKUP)
    history.recorder.record_verdict(MARKUP, event_id, "no")
    for direction in ("in", "in", "out"):
        history.record_crossing(camera=MARKUP, line=line_name, direction=direction)
    history.flush()
    for route in ("history?show=all", f"event/{event_id}", "settings", "counts?range=month", "counts?range=week"):
        browser.get(f"{url}#/{route}")
        wait_for_text(browser, "#view", MARKUP)
        assert not get_texts(browser, "[onerror]")
        assert_responsive_layout(browser)
    assert get_texts(browser, ".brand") == [MARKUP]
    wait_until(lambda: get_texts(browser, ".line .statistics b") == ["2", "1", "1"])
    click_element(browser, ".line .chart button")
    assert get_texts(browser, ".line .statistics b") == ["0", "0", "0"]
    click_element(browser, ".downloads a:last-child")
    [csv_path] = wait_until(lambda: list(tmp_path.glob("counts-by-day-*.csv")))
    rows = list(csv.DictReader(csv_path.read_text("utf-8-sig").splitlines()))
    assert {(row["camera"], row["name"]) for row in rows if row["in"] == "2"} == {(MARKUP, "'=1&x=%2e;'@A1")}


def test_pages_explain_missing_entry_disabled_history_and_unreachable_device(start_app, browser):
    history, url = start_app()
    browser.get(f"{url}#/event/%zz")
    wait_for_text(browser, "#errors", "not in the history")
    history.state.history = None
    for route in ("history", "counts"):
        browser.get(f"{url}#/{route}")
        wait_for_text(browser, "#view", "The history is off")
    browser.get(f"{url}#/unknown")
    wait_for_text(browser, "#view", "No camera is running")
    browser.set_network_conditions(offline=True, latency=0, throughput=0)
    wait_for_text(browser, "#errors", "cannot be reached")
    browser.delete_network_conditions()
    wait_until(lambda: not get_texts(browser, "#errors p"))
    assert all("Failed to load resource" in entry["message"] for entry in browser.get_log("browser"))
