"""The built image, as a container with a volume and as a Home Assistant app, driven in Chromium."""

import shutil
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from selenium.webdriver import Keys

from stillwatch.config.site import load_site
from stillwatch_trainer.loopback import HOST, find_free_port
from tests.helpers.brokers import TestBroker, needs_mosquitto, wait_until
from tests.helpers.browser import emulate_screen, find_element, get_texts, launch_chromium, needs_chromium
from tests.helpers.cameras import needs_mediamtx
from tests.helpers.detectors import NANODET_PATH
from tests.helpers.images import IMAGE, Container, build_image, needs_buildah
from tests.helpers.serve import WEB_PASSWORD, list_process_tree, read_link, run_server
from tests.helpers.setup_page import SetupPage
from tests.helpers.supervisor import INGRESS_PATH, PROXY_ADDRESS, run_ingress_proxy, run_supervisor_api

pytestmark = [pytest.mark.slow, needs_buildah, needs_chromium, needs_mediamtx, needs_mosquitto]
USER_ID = 1000
CORNERS = [(0.1, 0.3), (0.9, 0.3), (0.9, 0.9), (0.1, 0.9)]
PLAYED_TIME_SCRIPT = """
const played = document.getElementById("clip")?.played;
return played?.length ? played.end(played.length - 1) - played.start(played.length - 1) : 0;
"""


@pytest.fixture
def volume(tmp_path):
    (tmp_path / "volume").mkdir()
    return tmp_path / "volume"


@pytest.fixture
def camera_url(rtsp_server, loop_clip):
    rtsp_server.publish_clip(loop_clip)
    return rtsp_server.get_url()


def create_container(image, volume, port, volumes=None, environment=None):
    volumes = {"/data": volume, **({"/nanodet.onnx": NANODET_PATH} if NANODET_PATH else {}), **(volumes or {})}
    return Container(image, volumes, {"STILLWATCH_HOST": HOST, "STILLWATCH_PORT": port, **(environment or {})})


def set_up_camera(page, camera_url):
    """Build the detector, from STILLWATCH_NANODET if that is set, add a camera with a zone, and save."""
    if NANODET_PATH:
        page.click_element("#detector summary")
        page.enter_text("#source", "/nanodet.onnx")
    page.click_element("#build-detector")
    page.wait_for_text("#detector .passed", "made from", 900)
    page.click_element("#add-camera")
    page.submit_form("#new-camera", name="yard", address=camera_url)
    page.wait_for_text("#connection .passed", "480x360")
    page.draw_shape("zones", *CORNERS)
    page.enter_text("#shapes .name", "gate")
    page.save_site()


def open_section(browser, title):
    browser.find_element("link text", title).click()


def play_oldest_alert(browser):
    """Open the oldest alert in History, wait until its clip plays, and return its URL."""
    open_section(browser, "History")
    wait_until(lambda: get_texts(browser, ".entry:last-child .play-badge"), 300)
    link = find_element(browser, ".entry:last-child .entry-link")
    assert link.text == "Person entered gate"
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", link)
    link.click()
    wait_until(lambda: browser.execute_script(PLAYED_TIME_SCRIPT) > 0.5, 300)
    return browser.execute_script("return location.href")


def read_entry_count(browser):
    """Return today's number of entries into the zone, as Counts shows it."""
    open_section(browser, "Counts")
    return int(wait_until(lambda: get_texts(browser, ".counts.zone .statistics button:last-child b"))[0])


def get_server_user_id(process):
    """Return the effective user id of the `serve` process among the descendants of buildah's `process`."""
    directories = [Path(f"/proc/{pid}") for pid in list_process_tree(process.pid)]
    server_directory = next(path for path in directories if (path / "comm").read_text().startswith("stillwatch"))
    return int((server_directory / "status").read_text().partition("Uid:")[2].split()[1])


def test_empty_volume_to_alert_that_survives_kill(volume, broker, camera_url, tmp_path):
    # Docker gives a new named volume the owner of the image's directory.
    shutil.chown(volume, USER_ID, USER_ID)
    port = find_free_port()
    log_path = tmp_path / "container.log"
    with broker.listen() as messages, launch_chromium(tmp_path) as browser:
        emulate_screen(browser, "phone")
        with create_container(build_image(), volume, port) as container:
            assert (container.config["User"], list(container.config["Volumes"])) == (str(USER_ID), ["/data"])
            assert not container.is_healthy()
            with run_server(container.build_command(), port, log_path) as process:
                assert container.is_healthy()
                assert get_server_user_id(process) == USER_ID
                browser.get(read_link(log_path))
                find_element(browser, "[name=password]").send_keys(WEB_PASSWORD, Keys.TAB, WEB_PASSWORD, Keys.ENTER)
                wait_until(lambda: "settings" in browser.current_url)
                page = SetupPage(browser, browser.current_url, "touch")
                page.enter_text("#device", "porch")
                page.submit_form("#broker", address=f"{HOST}:{broker.port}")
                page.wait_for_text("#broker .passed", "takes messages")
                set_up_camera(page, camera_url)
                alert = wait_until(lambda: messages.get_json_payloads("porch/yard/alert"), 300)[0]
                assert (alert["kind"], alert["zones"]) == ("zone_entered", ["gate"])
                entry_url = play_oldest_alert(browser)
                entry_count = read_entry_count(browser)
                assert entry_count >= 1
                browser.get("about:blank")
            assert (volume / "site.yaml").exists()
            new_kernels_command = container.build_command("sh", "-c", "find $NUMBA_CACHE_DIR -user stillwatch")
            assert subprocess.check_output(new_kernels_command, text=True) == ""
        with create_container(IMAGE, volume, port) as container, run_server(container.build_command(), port, log_path):
            alert_count = len(messages.get_payloads("porch/yard/alert"))
            assert "token" not in read_link(log_path)
            browser.execute_cdp_cmd("Network.clearBrowserCookies", {})
            browser.get(read_link(log_path))
            find_element(browser, "[name=password]").send_keys(WEB_PASSWORD, Keys.ENTER)
            wait_until(lambda: get_texts(browser, "#navigation"))
            assert play_oldest_alert(browser) == entry_url
            assert read_entry_count(browser) >= entry_count
            wait_until(lambda: len(messages.get_payloads("porch/yard/alert")) > alert_count, 300)
            assert container.is_healthy()
            browser.get("about:blank")


def test_app_works_through_ingress_with_supervisors_broker(volume, camera_url, tmp_path):
    image = build_image(f"{IMAGE}-app", ["BUILD_ARCH=amd64", "BUILD_VERSION=0"])
    password_path = tmp_path / "mosquitto-passwords"
    subprocess.run(["mosquitto_passwd", "-b", "-c", password_path, "addons", "s3cret: #1"], check=True)
    (tmp_path / "api").mkdir()
    (volume / "options.json").touch(0o600)
    port = find_free_port()
    log_path = tmp_path / "container.log"
    broker = TestBroker(tmp_path, f"password_file {password_path}")
    service = {"host": HOST, "port": broker.port, "username": "addons", "password": "s3cret: #1"}
    volumes = {"/run/supervisor/api": tmp_path / "api"}
    environment = {
        "SUPERVISOR_SOCKET": "/run/supervisor/api/supervisor.sock",
        "STILLWATCH_INGRESS_ADDRESS": PROXY_ADDRESS,
        "STILLWATCH_FIT_MINUTES": "0.4",
        "TZ": "Europe/Paris",
    }
    with (
        broker,
        run_supervisor_api(service, tmp_path / "api/supervisor.sock"),
        create_container(image, volume, port, volumes, environment) as container,
        run_server(container.build_command(), port, log_path) as process,
        run_ingress_proxy(port) as home_assistant_url,
        launch_chromium(tmp_path) as browser,
    ):
        assert get_server_user_id(process) == USER_ID
        assert container.is_healthy()
        with pytest.raises(urllib.error.HTTPError, match="403") as error_info:
            urllib.request.urlopen(f"http://{HOST}:{port}/settings/state")
        error_info.value.close()
        page = SetupPage(browser, f"{home_assistant_url.rstrip('/')}{INGRESS_PATH}/settings/")
        page.enter_text("#device", "porch")
        page.wait_for_text("#broker .passed", "takes messages")
        set_up_camera(page, camera_url)
        browser.get(home_assistant_url)
        browser.switch_to.frame(0)
        assert INGRESS_PATH in play_oldest_alert(browser)
        assert read_entry_count(browser) >= 1
        open_section(browser, "Settings")
        page.wait_for_text("#tabs", "yard")
        page.open_tab("yard")
        page.click_element("#start-fit")
        page.wait_for_text("#fit-status", "Recording for 0.4 min.")
        page.wait_for_text("#fit-status", "The camera now uses a model of 1 recording.", 900)
    site = load_site(volume / "site.yaml")
    assert (str(site.timezone), site.cameras["yard"].model) == ("Europe/Paris", volume / "models/yard")
    assert {path.stat().st_uid for path in volume.rglob("*")} == {USER_ID}
    assert "http://" not in log_path.read_text()
