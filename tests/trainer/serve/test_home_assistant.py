"""The Home Assistant app's files, and its use of a mock Supervisor."""

import logging
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from stillwatch.config.web import DEFAULT_PORT
from stillwatch_trainer.serve import home_assistant
from stillwatch_trainer.setup.draft import Draft
from tests.helpers.supervisor import run_supervisor_api

REPOSITORY_ROOT = Path(__file__).parents[3]
SERVICE = {"host": "127.0.0.1", "port": 1883, "username": "addons", "password": "p@ss: #1"}


@pytest.fixture
def start_app(tmp_path, monkeypatch):
    """Return a function that applies the Supervisor's settings as an app does at its start."""

    def start(service, socket_path=None):
        with run_supervisor_api(service, socket_path) as environment:
            for name, value in (environment | {"TZ": "Europe/Paris"}).items():
                monkeypatch.setenv(name, value)
            assert home_assistant.is_supervised()
            home_assistant.apply_supervisor_settings(home_assistant.fetch_broker_service(), tmp_path / "site.yaml")
        return Draft(tmp_path / "site.yaml").current

    monkeypatch.delenv("SUPERVISOR_SOCKET", raising=False)
    return start


@pytest.mark.parametrize("transport", ["socket", "tcp"])
def test_broker_and_timezone_come_from_supervisor(start_app, tmp_path, transport):
    site = start_app(SERVICE, tmp_path / "api" if transport == "socket" else None).site
    assert site.mqtt.address == ("127.0.0.1", 1883)
    assert site.mqtt.get_credentials(site.mqtt.url_parts) == ("addons", "p@ss: #1")
    assert str(site.timezone) == "Europe/Paris"
    assert site.mqtt.password_file.stat().st_mode & 0o777 == 0o600
    assert "p@ss" not in (tmp_path / "site.yaml").read_text()


def test_changed_password_is_used_after_restart(start_app):
    start_app(SERVICE)
    broker = start_app(SERVICE | {"password": "new"}).site.mqtt
    assert broker.get_credentials(broker.url_parts) == ("addons", "new")


def test_own_broker_and_timezone_are_kept(start_app, tmp_path):
    text = "timezone: UTC  # mine\nmqtt: {url: 'mqtt://localhost:1884'}\n"
    (tmp_path / "site.yaml").write_text(text)
    assert start_app(SERVICE).text == text


@pytest.mark.parametrize("service", [None, {"password": "p@ss"}], ids=["not installed", "malformed"])
def test_missing_broker_is_left_to_setup_page(start_app, caplog, service):
    with caplog.at_level(logging.WARNING):
        assert "mqtt" in start_app(service).missing_keys
    assert "Start the Mosquitto broker app" in caplog.text
    assert "p@ss" not in caplog.text


def test_app_config_matches_package():
    config = yaml.safe_load((REPOSITORY_ROOT / "config.yaml").read_text())
    # The Supervisor offers an update only when this version changes.
    assert config["version"] == version("stillwatch")
    assert "image" not in config
    assert config.get("ingress_port", 8099) == DEFAULT_PORT


@pytest.mark.skipif(not (REPOSITORY_ROOT / ".git").exists(), reason="needs a clone")
def test_supervisor_finds_one_app():
    paths = subprocess.check_output(["git", "ls-files"], cwd=REPOSITORY_ROOT, text=True).split()
    config_paths = [path for path in paths if Path(path).name in ("config.yaml", "config.yml", "config.json")]
    assert config_paths == ["config.yaml"]
