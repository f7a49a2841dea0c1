import json
import re
import signal
import subprocess
import sys
from contextlib import closing
from urllib.parse import urljoin
from urllib.request import Request, urlopen

import pytest

from stillwatch.config.site import load_site
from stillwatch.web.access import TokenPolicy
from stillwatch_trainer.setup.controller import SetupController
from stillwatch_trainer.setup.server import create_setup_app
from tests.helpers.setup_client import create_setup_client, post_edit

SECRET = "p@ss#w+rd"


@pytest.fixture
def controller(tmp_path):
    with closing(SetupController(tmp_path / "site.yaml")) as open_controller:
        yield open_controller


@pytest.fixture
def client(controller):
    return create_setup_client(controller)


def set_device_and_broker(client):
    post_edit(client, "change", changes=[{"path": ["device"], "value": "porch"}], login={"address": "127.0.0.1"})


@pytest.mark.parametrize(
    ("wrong_prefix", "headers"),
    [
        ("", {}),
        ("/wrong", {}),
        ("/é", {}),
        (None, {"Origin": "http://other.example"}),
        (None, {"Origin": "http://localhost:81"}),
        (None, {"Origin": "null"}),
        (None, {"Host": "other.example"}),
        (None, {"Host": "other.example", "Origin": "http://other.example"}),
    ],
)
def test_all_routes_reject_invalid_token_origin_or_host(controller, wrong_prefix, headers):
    policy = TokenPolicy()
    app = create_setup_app(controller, policy)
    prefix = policy.path_prefix if wrong_prefix is None else wrong_prefix
    body = {"revision": 0, "changes": [{"path": ["device"], "value": "taken"}]}
    assert app.test_client().get(f"{policy.path_prefix}/settings/state").status_code == 200
    for rule in app.url_map.iter_rules():
        for method in rule.methods:
            response = app.test_client().open(prefix + rule.rule, method=method, headers=headers, json=body)
            assert response.status_code in (400, 403)
            assert "Access-Control-Allow-Origin" not in response.headers
            assert b"revision" not in response.data
    assert controller.get_state()["device"] is None


def test_page_blocks_framing_and_loads_only_its_own_files_by_relative_url(client):
    page = client.get("/settings/", headers={"Origin": "http://localhost"})
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    urls = re.findall(r'(?:src|href)="([^"]*)"', page.text)
    assert "static/page.js" in urls
    for url in urls:
        assert not url.startswith(("/", "http"))
        with client.get(urljoin("/settings/", url)) as response:
            assert response.status_code == 200


def test_passwords_are_saved_in_private_files_and_never_returned(client, tmp_path):
    set_device_and_broker(client)
    logins = [
        {"address": "127.0.0.1", "username": "porch", "password": SECRET},
        {"camera": "..yard", "address": f"rtsp://admin:{SECRET}@127.0.0.1/sub"},
        {"camera": "bad", "address": f"ftp://admin:{SECRET}@127.0.0.1/sub"},
        {"camera": "worse", "address": f"rtsp://admin:{SECRET}/x@127.0.0.1/sub"},
    ]
    responses = [*(post_edit(client, "change", login=login) for login in logins), post_edit(client, "save")]
    assert [response.status_code for response in responses] == [200, 200, 422, 422, 200]
    assert not any(
        "w+rd" in text for text in [(tmp_path / "site.yaml").read_text(), *(response.text for response in responses)]
    )
    files = list((tmp_path / "secrets").iterdir())
    assert [(file.read_text(), file.stat().st_mode & 0o777) for file in files] == [(f"{SECRET}\n", 0o600)] * 2
    assert (
        load_site(tmp_path / "site.yaml").cameras["..yard"].resolve_source()
        == "rtsp://admin:p%40ss%23w%2Brd@127.0.0.1/sub"
    )


def test_inline_password_is_redacted_and_preserved_by_edit(client, tmp_path):
    source = "rtsp://admin:hunter2@127.0.0.1/live?channel=1&pwd=hunter3"
    (tmp_path / "site.yaml").write_text(
        f"device: a\nmqtt: {{url: 'mqtt://a:hunter4@b'}}\ncameras: {{c: {{source: '{source}'}}}}"
    )
    state = client.get("/settings/state")
    redacted_address = state.json["cameras"][0]["address"]
    assert "hunter" not in state.text
    assert redacted_address == "rtsp://127.0.0.1/live?channel=1&pwd=•••"
    assert (
        "Type that part"
        in post_edit(client, "change", login={"camera": "c", "address": f"{redacted_address}&a"}).json["error"]
    )
    post_edit(client, "change", login={"camera": "c", "address": redacted_address, "username": "viewer"})
    assert "hunter" not in post_edit(client, "save").text
    assert "hunter3" not in (tmp_path / "site.yaml").read_text()
    assert load_site(tmp_path / "site.yaml").cameras["c"].resolve_source() == source.replace("admin", "viewer")


def test_unsaved_password_is_discarded_and_saved_password_is_unchanged(client, controller, tmp_path, caplog):
    set_device_and_broker(client)
    login = {"camera": "yard", "address": "rtsp://127.0.0.1/sub", "username": "admin"}
    post_edit(client, "change", login=login | {"password": "old"})
    post_edit(client, "save")
    post_edit(client, "change", login=login | {"password": "new"})
    controller.close()
    assert [file.read_text() for file in (tmp_path / "secrets").iterdir()] == ["old\n"]
    assert "not saved" in caplog.text


def test_incomplete_site_stale_revision_and_malformed_request_are_rejected(client, tmp_path):
    assert post_edit(client, "save").json["error"].endswith("name the device and enter the broker and add a camera.")
    set_device_and_broker(client)
    assert "changed meanwhile" in post_edit(client, "undo", revision=0).json["error"]
    assert "valid array" in post_edit(client, "change", changes="x").json["error"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "address",
    [
        "http://127.0.0.1:88/videostream.cgi?user=admin&pwd=hunter2",
        "http://camera:88/video?channel=1&pwd=2024/hunter2@hunter3#1&pwd=hunter4",
        "rtsp://127.0.0.1:554/user=admin&password=hunter2@hunter3&channel=1&stream=0.sdp?",
        "rtsp://127.0.0.1/user=admin_password={hunter2}_channel=1",
    ],
)
def test_url_parameters_are_saved_in_private_file(client, tmp_path, address):
    set_device_and_broker(client)
    responses = [post_edit(client, "change", login={"camera": "yard", "address": address}), post_edit(client, "save")]
    assert [response.status_code for response in responses] == [200, 200]
    assert "hunter" not in (tmp_path / "site.yaml").read_text() + responses[0].text + responses[1].text
    assert [path.stat().st_mode & 0o777 for path in (tmp_path / "secrets").iterdir()] == [0o600]
    assert load_site(tmp_path / "site.yaml").cameras["yard"].resolve_source() == address

    redacted_address = responses[1].json["cameras"][0]["address"]
    post_edit(client, "change", login={"camera": "yard", "address": redacted_address})
    post_edit(client, "save")
    assert load_site(tmp_path / "site.yaml").cameras["yard"].resolve_source() == address

    post_edit(client, "change", login={"camera": "yard", "address": "rtsp://127.0.0.1/sub"})
    post_edit(client, "save")
    assert load_site(tmp_path / "site.yaml").cameras["yard"].parameters_file is None


@pytest.mark.parametrize(
    ("address", "remedy"),
    [
        ("rtsp://admin:2024/hunter@mer#1@127.0.0.1/path", "its own field"),
        ("rtsp://admin:2024/hunter=2@127.0.0.1/path", "its own field"),
        ("rtsp://first.last:2024?hunter/2@127.0.0.1/path", "its own field"),
        ("127.0.0.1/video?pwd=hunter2", "rtsp:// or http://"),
    ],
)
def test_address_with_ambiguous_password_is_rejected(client, address, remedy):
    response = post_edit(client, "change", login={"camera": "yard", "address": address})
    assert remedy in response.json["error"]
    assert "hunter" not in response.text
    assert response.json["cameras"] == []


def test_inline_secret_is_reported_until_moved_to_file(client, controller, tmp_path):
    site_text = "device: a\nmqtt: {url: 'mqtt://b'}\ncameras: {c: {source: 'http://127.0.0.1/v?pwd=hunter2'}}"
    (tmp_path / "site.yaml").write_text(site_text)
    [camera] = controller.get_state()["cameras"]
    assert camera["has_inline_secret"]
    response = post_edit(client, "change", login={"camera": "c", "address": camera["address"]})
    assert not response.json["cameras"][0]["has_inline_secret"]


def test_unsaved_secrets_are_used_without_being_written(client, controller, tmp_path):
    address = "rtsp://admin:hunter2@127.0.0.1/live?token=hunter3"
    post_edit(client, "change", login={"camera": "yard", "address": address})
    assert controller._draft.current.site.cameras["yard"].resolve_source() == address
    assert not list(tmp_path.iterdir())


def test_failed_save_neither_creates_nor_overwrites_secret_files(client, tmp_path):
    set_device_and_broker(client)
    post_edit(client, "change", login={"camera": "yard", "address": "rtsp://admin:hunter2@127.0.0.1/live?token=a"})
    (tmp_path / "secrets").mkdir()
    (tmp_path / "secrets/yard").write_text("another site's")
    assert "Enter the login again" in post_edit(client, "save").json["error"]
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["another site's"]


@pytest.mark.parametrize("signal_number", [signal.SIGHUP, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)])
def test_termination_by_signal_leaves_no_unsaved_password(tmp_path, signal_number):
    command = [sys.executable, "-m", "stillwatch_trainer", "setup", "--site", tmp_path / "site.yaml"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)
    ) as process:
        try:
            base_url = process.stdout.readline().strip()
            body = {"revision": 0, "login": {"address": "127.0.0.1", "username": "porch", "password": SECRET}}
            headers = {"Content-Type": "application/json"}
            with urlopen(Request(f"{base_url}change", json.dumps(body).encode(), headers)) as response:
                assert json.load(response)["mqtt"]["has_password"]
        finally:
            process.send_signal(signal_number)
    assert not list(tmp_path.iterdir())
