import json
import os

from stillwatch.daemon.systemd import Health, SystemdService


def test_health_json_is_written_only_on_change(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path))
    service = SystemdService()
    health_path = tmp_path / "health.json"
    service.report_health(Health(1, 2, 0, "up"))
    expected_fields = {"watching": 1, "cameras": 2, "starting": 0, "broker": "up", "reloads": 0, "refusal": None}
    assert json.loads(health_path.read_text()) == expected_fields
    health_path.unlink()
    service.report_health(Health(1, 2, 0, "up"))
    assert not list(tmp_path.iterdir())
    service.report_health(Health(1, 2, 0, "down"))
    assert json.loads(health_path.read_text())["broker"] == "down"


def test_exceeding_memory_limit_triggers_watchdog(monkeypatch):
    service = SystemdService()
    notifications = []
    monkeypatch.setattr(service, "_is_available", True)
    monkeypatch.setattr(service, "send_notification", lambda *assignments: notifications.extend(assignments))
    service.report_health(Health(1, 1, 0, "up"))
    assert "WATCHDOG=trigger" not in notifications
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 2000, "SC_PAGE_SIZE": 4096}.get)
    service.report_health(Health(1, 1, 0, "up"))
    assert notifications[-1] == "WATCHDOG=trigger"
