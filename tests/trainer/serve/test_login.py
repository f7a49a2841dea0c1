"""The one-time link and the login of `serve`."""

from functools import partial

import pytest
from werkzeug.security import generate_password_hash

from stillwatch.config.site import Site
from stillwatch.errors import StillwatchError
from stillwatch.web.app import create_app
from stillwatch.web.state import AppState
from stillwatch_trainer.serve import login

PASSWORD = "correct hörse"
FORM = {"password": PASSWORD, "confirmation": PASSWORD}


class Server:
    """One start of the app in `directory`, with a test client."""

    def __init__(self, directory):
        self.base_urls = []
        self.state = AppState()
        self.policy = login.OneTimeLinkPolicy(directory, self.state, self.base_urls.append)
        self.link = f"/welcome?token={self.policy.token}"
        self.app = create_app(self.state, self.policy)
        self.client = self.app.test_client()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(login, "generate_password_hash", partial(generate_password_hash, method="scrypt:1024:8:1"))
    return Server(tmp_path)


def test_link_sets_password_once(server):
    assert server.client.get("/").status_code == 401
    # A chat program's link preview must not use up the link.
    assert server.app.test_client().get(server.link).status_code == 200
    assert server.client.post(server.link, data=FORM).status_code == 303
    assert server.client.get("/").status_code == 200
    other_client = server.app.test_client()
    other_client.post(server.link, data={"password": "another one", "confirmation": "another one"})
    assert other_client.get("/").status_code == 401
    assert other_client.post("/login", data={"password": "another one"}).status_code == 401


@pytest.mark.parametrize("query", ["", "?token=", "?token=wrong", "?token=é", "?token=None"])
def test_password_cannot_be_set_without_token(server, query):
    assert server.client.post(f"/welcome{query}", data=FORM).status_code == 403
    response = server.client.post("/login", data={"password": ""})
    assert response.status_code == 401
    assert "latest link in the log" in response.text


@pytest.mark.parametrize(
    ("password", "confirmation", "message"),
    [("short", "short", "Use 8 to 256"), ("x" * 257, "x" * 257, "Use 8 to 256"), (PASSWORD, "other", "differ")],
)
def test_invalid_password_leaves_link_usable(server, password, confirmation, message):
    assert message in server.client.post(server.link, data={"password": password, "confirmation": confirmation}).text
    assert server.client.post(server.link, data=FORM).status_code == 303


def test_password_survives_restart_as_hash(server, tmp_path):
    server.client.post(server.link, data=FORM)
    hash_path = tmp_path / login.PASSWORD_HASH_PATH
    assert "correct" not in hash_path.read_text()
    assert hash_path.stat().st_mode & 0o777 == 0o600
    restarted_server = Server(tmp_path)
    assert restarted_server.policy.token is None
    assert restarted_server.client.post("/login", data={"password": hash_path.read_text().strip()}).status_code == 401
    assert restarted_server.client.post("/login", data={"password": PASSWORD}).status_code == 303
    hash_path.write_text("")
    with pytest.raises(StillwatchError, match="Delete it"):
        Server(tmp_path)
    hash_path.unlink()
    assert Server(tmp_path).policy.token not in (None, server.link.partition("=")[2])


def test_base_url_includes_proxy_prefix(server):
    server.client.post(server.link, data=FORM, headers={"Referer": f"https://nas.local/cameras{server.link}"})
    assert server.base_urls == ["https://nas.local/cameras"]


def test_only_local_host_names_and_web_url_are_accepted(server):
    def is_accepted(host):
        return server.client.get(server.link, headers={"Host": host}).status_code == 200

    assert all(map(is_accepted, ["nas:8099", "nas.local", "nas.home.arpa", "192.0.2.7:80"]))
    assert not any(map(is_accepted, ["cameras.example", "nas.local.example"]))
    settings = {"device": "porch", "mqtt": {"url": "mqtt://localhost"}, "cameras": {"yard": {"source": "yard.mp4"}}}
    server.state.site = Site.model_validate(settings | {"web": {"url": "https://cameras.example"}})
    assert is_accepted("cameras.example")
