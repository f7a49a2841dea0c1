"""The web app in the daemon, with an RTSP stream and a broker."""

import queue
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import cv2
import numpy as np
import pytest

from stillwatch.daemon import device
from stillwatch.web.state import AppState
from stillwatch_trainer.loopback import HOST, find_free_port
from tests.helpers.brokers import is_listening, wait_until
from tests.helpers.browser import (
    MARKUP,
    assert_responsive_layout,
    emulate_screen,
    find_element,
    get_texts,
    launch_chromium,
    needs_chromium,
)
from tests.helpers.cameras import needs_mediamtx
from tests.helpers.commands import run_daemon, write_site
from tests.helpers.web_app import PASSWORD, SQUARE, fetch_json, send_request, write_web_settings

pytestmark = [pytest.mark.slow, needs_mediamtx]
LEFT_STRIP = [[0, 0], [0.2, 0], [0.2, 1], [0, 1]]


@pytest.fixture
def camera(square_directory, loop_clip, rtsp_server):
    rtsp_server.publish_clip(loop_clip)
    return {"source": rtsp_server.get_url(), "model": square_directory / "model"}


def log_in(url, password):
    """Return the headers of a new session, or None if `password` is refused."""
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    response = send_request(f"{url}login", "POST", urlencode({"password": password}), headers)
    return {"Cookie": response.headers["Set-Cookie"].partition(";")[0]} if response.status == 303 else None


def has_loaded_flask(process):
    """Return True if `process` has mapped MarkupSafe, the extension module that Flask imports."""
    return "markupsafe" in Path(f"/proc/{process.pid}/maps").read_text()


def assert_strip_is_masked(jpeg):
    image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
    height, width = image.shape
    center_rows = image[height // 3 : 2 * height // 3]
    assert np.median(center_rows[:, : width // 6]) < 10
    assert np.median(center_rows[:, width // 4 :]) > 100


@needs_chromium
def test_phone_shows_live_image_alert_clip_and_count(camera, rtsp_server, tmp_path, broker):
    camera |= {"zones": {MARKUP: {"points": SQUARE}}, "privacy": [LEFT_STRIP]}
    site_path = write_site(tmp_path, broker.url, **{MARKUP: camera})
    url = write_web_settings(site_path)
    with broker.listen() as messages, run_daemon(site_path) as process, launch_chromium(tmp_path) as browser:

        def find_zone_alert():
            return next((alert for alert in messages.get_json_payloads("/alert") if alert["zones"]), None)

        alert = wait_until(find_zone_alert, 180)
        emulate_screen(browser, "phone")
        browser.get(alert["url"])
        wait_until(lambda: get_texts(browser, "#entry h1") == [alert["summary"]])
        wait_until(lambda: get_texts(browser, ".subject"))
        wait_until(lambda: find_element(browser, "#clip").get_property("currentTime") > 1)
        assert_strip_is_masked(send_request(f"{url}api/events/{alert['id']}/snapshot.jpg").body)

        find_element(browser, "#navigation [href$=counts]").click()
        wait_until(lambda: MARKUP in get_texts(browser, ".zone h2"))
        assert int(get_texts(browser, ".zone .statistics b")[1]) >= 1

        find_element(browser, "#navigation [href$=live]").click()
        wait_until(lambda: get_texts(browser, ".camera img"))
        assert get_texts(browser, ".camera h2") == [MARKUP]
        assert_responsive_layout(browser)
        image_url = f"{url}api/live-image?{urlencode({'camera': MARKUP})}"
        jpeg = wait_until(lambda: send_request(image_url).body)
        assert_strip_is_masked(jpeg)
        wait_until(lambda: send_request(image_url).body not in (jpeg, b""))
        rtsp_server.process.kill()
        wait_until(lambda: get_texts(browser, ".health") == ["Not watching"] and not get_texts(browser, ".camera img"))
        assert "The camera is down" in get_texts(browser, ".reason")[0]
        browser.get("about:blank")
        process.terminate()
        assert process.wait(30) == 0


def test_port_in_use_does_not_stop_cameras_and_reloads_reconfigure_app(camera, tmp_path, broker):
    port = find_free_port()
    password_path = tmp_path / "password"
    password_path.write_text(PASSWORD)
    site_path = write_site(tmp_path, broker.url, yard=camera)
    with broker.listen() as messages, run_daemon(site_path) as process:

        def wait_for_reason(text):
            wait_until(lambda: text in str(messages.get_json_payloads("yard/state")[-1]["reason"]))

        wait_until(lambda: messages.get_payloads("yard/events"), 180)
        assert not has_loaded_flask(process)
        with socket.create_server((HOST, port)):
            url = write_web_settings(site_path, port, password_file="password")
            process.send_signal(signal.SIGHUP)
            wait_for_reason(f"port {port}: Address already in use")
            event_count = len(messages.get_payloads("yard/events"))
            wait_until(lambda: len(messages.get_payloads("yard/events")) > event_count)
        wait_until(lambda: is_listening(port))
        assert has_loaded_flask(process)
        assert send_request(f"{url}api/events").status == 401
        headers = log_in(url, PASSWORD)
        listed_ids = [entry["id"] for entry in fetch_json(f"{url}api/events", headers=headers)["entries"]]
        assert set(listed_ids) & {event["id"] for event in messages.get_json_payloads("yard/events")}

        password_path.write_text("short")
        process.send_signal(signal.SIGHUP)
        wait_for_reason("reload was refused: The web password_file")
        assert send_request(f"{url}api/events", headers=headers).status == 200

        password_path.write_text("another password")
        process.send_signal(signal.SIGHUP)
        wait_until(lambda: (tmp_path / "daemon.log").read_text().count("The web app is listening") == 2)
        assert send_request(f"{url}api/events", headers=headers).status == 401
        assert log_in(url, "another password")

        write_site(tmp_path, broker.url, yard=camera)
        process.send_signal(signal.SIGHUP)
        wait_until(lambda: not is_listening(port))
    assert (tmp_path / "daemon.log").read_text().count("yard: watching none") == 0


def test_daemon_runs_twice_in_process_and_fills_given_state(camera, tmp_path, broker, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    port = find_free_port()
    state = AppState()
    reload_requests = queue.SimpleQueue()
    for _ in range(2):
        site_path = write_site(tmp_path, broker.url, yard=camera)
        write_web_settings(site_path, port)
        stop_event = threading.Event()
        reports = []
        with ThreadPoolExecutor() as executor:
            arguments = site_path, stop_event, reload_requests
            future = executor.submit(device.run_daemon, *arguments, app_state=state, on_health=reports.append)
            try:
                wait_until(lambda: state.cameras and state.cameras["yard"].live_view.get_image(), 180)
                assert not is_listening(port)
                write_site(tmp_path, broker.url, shed=camera)
                reload_requests.put(None)
                wait_until(lambda reports=reports: reports and reports[-1].reloads == 1)
                assert list(state.cameras) == ["shed"]
            finally:
                stop_event.set()
            future.result()
        assert state == AppState()
