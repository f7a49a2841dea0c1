"""Refusal of requests with no login, from another origin or host, or over the size limits."""

import socket
import stat
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stillwatch.errors import StillwatchError
from stillwatch.web.access import AccessPolicy, ProxyPolicy, TokenPolicy
from stillwatch.web.app import MAX_REQUEST_BYTES, create_app
from stillwatch.web.password import (
    ATTEMPT_WINDOW_S,
    MAX_FAILURES,
    MAX_FAILURES_PER_ADDRESS,
    SESSION_DURATION_S,
    LoginLimiter,
    PasswordPolicy,
)
from stillwatch.web.server import MAX_HEADER_BYTES, WebServer
from stillwatch.web.state import AppState
from tests.helpers.web_app import PASSWORD, send_request, serve_app


def create_client(policy):
    return create_app(AppState(), policy).test_client()


def create_password_client(directory, password=PASSWORD):
    return create_client(PasswordPolicy(lambda: password, directory / "session.key"))


def log_in(client, password=PASSWORD, address="192.0.2.1"):
    return client.post("/login", data={"password": password}, environ_base={"REMOTE_ADDR": address})


def test_every_route_except_login_and_static_files_requires_session(tmp_path):
    client = create_password_client(tmp_path)
    rules = [rule for rule in client.application.url_map.iter_rules() if rule.endpoint not in ("login", "static")]
    assert len(rules) > 10
    for rule in rules:
        for method in rule.methods:
            assert client.open(rule.rule.replace("<event_id>", "0" * 32), method=method).status_code == 401, rule
    assert client.get("/", headers={"Accept": "text/html"}).location == "./login"
    assert client.get("/api/events/1/clip.mp4", headers={"Accept": "text/html"}).location == "../../../login"
    assert log_in(client, "incorrect").status_code == 401
    assert client.get("/api/cameras").status_code == 401
    cookie = log_in(client).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie
    assert client.get("/api/cameras").status_code == 200
    client.post("/logout")
    assert client.get("/api/cameras").status_code == 401


def test_session_survives_restart_and_ends_on_expiry_or_password_change(tmp_path, monkeypatch):
    cookie = log_in(create_password_client(tmp_path)).headers["Set-Cookie"].partition(";")[0]
    assert stat.S_IMODE((tmp_path / "session.key").stat().st_mode) == 0o600

    def get_status_code(password=PASSWORD, cookie=cookie):
        client = create_password_client(tmp_path, password)
        client.set_cookie(*cookie.split("=", 1))
        return client.get("/api/cameras").status_code

    assert get_status_code() == 200
    assert get_status_code("another password") == 401
    assert get_status_code(None) == 401
    assert get_status_code(cookie=cookie[:-5]) == 401
    expiry_time = time.time() + SESSION_DURATION_S + 60
    monkeypatch.setattr(time, "time", lambda: expiry_time)
    assert get_status_code() == 401


def test_login_works_if_session_key_cannot_be_stored(tmp_path):
    (tmp_path / "file").touch()
    client = create_password_client(tmp_path / "file")
    log_in(client)
    assert client.get("/api/cameras").status_code == 200


def test_failed_logins_block_their_address_even_with_correct_password(tmp_path):
    client = create_password_client(tmp_path)
    assert {log_in(client, "incorrect").status_code for _ in range(MAX_FAILURES_PER_ADDRESS)} == {401}
    response = log_in(client)
    assert response.status_code == 429
    assert "Try again in 5 min" in response.text
    assert log_in(client, address="192.0.2.2").status_code == 303


@given(st.lists(st.tuples(st.integers(0, 20), st.sampled_from([0, 0, 0, 0, 1, 20])), min_size=100, max_size=300))
def test_limiter_bounds_failures_in_every_window(attempts):
    limiter = LoginLimiter()
    now = 0.0
    failures = []
    for address_index, elapsed_s in attempts:
        now += elapsed_s
        address = str(address_index)
        recent_addresses = [other for failed_at, other in failures if now - failed_at < ATTEMPT_WINDOW_S]
        is_allowed = len(recent_addresses) < MAX_FAILURES and recent_addresses.count(address) < MAX_FAILURES_PER_ADDRESS
        assert (limiter.get_delay_s(address, now) == 0) == is_allowed
        if is_allowed:
            limiter.add_failure(address, now)
            failures.append((now, address))


@pytest.mark.parametrize(
    ("headers", "status_code"),
    [
        ({"Host": "192.0.2.7:8099"}, 200),
        ({"Host": "[2001:db8::1]:8099"}, 200),
        ({"Host": f"{socket.gethostname().partition('.')[0]}.local:8099"}, 200),
        ({"Host": "Cameras.example.com"}, 200),
        ({"Host": "other.example.com"}, 403),
        ({"Host": "localhost.example.com"}, 403),
        ({"Host": "[broken"}, 403),
        ({"Host": "other.example.com", "X-Forwarded-Host": "localhost"}, 403),
        ({"Origin": "http://localhost"}, 200),
        ({"Origin": "https://cameras.example.com"}, 200),
        ({"Origin": "http://localhost:8123"}, 403),
        ({"Origin": "https://other.example.com"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "no-cors"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}, 200),
    ],
)
def test_other_hosts_and_origins_are_refused(headers, status_code):
    response = create_client(AccessPolicy("https://cameras.example.com/porch")).get("/api/cameras", headers=headers)
    assert response.status_code == status_code
    assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
    assert response.headers["Cross-Origin-Resource-Policy"] == "same-origin"


def test_cross_origin_form_cannot_log_in(tmp_path):
    client = create_password_client(tmp_path)
    for headers in ({"Origin": "http://other.example"}, {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}):
        assert client.post("/login", data={"password": PASSWORD}, headers=headers).status_code == 403


def test_token_policy_serves_only_under_its_prefix():
    policy = TokenPolicy()
    client = create_client(policy)
    assert client.get(f"{policy.path_prefix}/api/cameras").status_code == 200
    assert client.get("/api/cameras").status_code == 403
    assert client.get(f"{policy.path_prefix[:-1]}/api/cameras").status_code == 403


def test_proxy_policy_serves_only_its_proxy():
    client = create_client(ProxyPolicy(["192.0.2.1"]))

    def get_status_code(address, origin):
        headers = {"Host": "app:8099", "X-Forwarded-Host": "home.example", "X-Forwarded-For": "192.0.2.1"}
        environment = {"REMOTE_ADDR": address}
        return client.get("/", headers=headers | {"Origin": origin}, environ_base=environment).status_code

    assert get_status_code("192.0.2.1", "https://home.example") == 200
    assert get_status_code("192.0.2.2", "https://home.example") == 403
    assert get_status_code("192.0.2.1", "https://other.example") == 403


def test_server_refuses_oversized_requests_and_releases_its_port():
    app = create_app(AppState(), AccessPolicy())
    with serve_app(app) as url:
        port = int(url.rstrip("/").rpartition(":")[2])
        assert send_request(url, "POST", headers={"Content-Length": MAX_REQUEST_BYTES + 1}).status == 413
        assert send_request(url, headers={"X-Padding": "x" * MAX_HEADER_BYTES}).status == 431
        assert send_request(url).status == 200
        with pytest.raises(StillwatchError, match=f"port {port}: Address already in use"):
            WebServer(app, "127.0.0.1", port)
    WebServer(app, "127.0.0.1", port).close()
