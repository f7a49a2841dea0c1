import pytest

from stillwatch.config.site import Site
from stillwatch.mqtt import commands as commands_module
from stillwatch.mqtt.commands import MAX_COMMANDS, RATE_LIMIT_WINDOW_S, CommandHandler
from stillwatch.mqtt.link import ReceivedMessage
from stillwatch.mqtt.outbox import Outbox
from stillwatch.mqtt.topics import Topics

SITE = Site(device="porch", mqtt={"url": "mqtt://localhost", "commands": True}, cameras={"yard": {"source": "a.mp4"}})
VERDICT = b'{"id": "%s", "verdict": "no"}' % (b"a" * 32)


def test_commands_over_the_rate_limit_are_ignored_with_one_warning(monkeypatch, caplog):
    now = [100.0]
    monkeypatch.setattr(commands_module.time, "monotonic", lambda: now[0])
    commands = CommandHandler(SITE, Topics("porch"), Outbox(None))
    for index in range(50_000):
        commands.on_message(
            ReceivedMessage(
                "stillwatch/porch/yard/set/armed", b"OFF" if index < MAX_COMMANDS else b"ON", is_retained=False
            )
        )
    assert not commands.is_armed("yard")
    assert [record.getMessage() for record in caplog.records] == [
        "Ignoring commands: over 100 came in 10 s. Send fewer."
    ]
    now[0] += RATE_LIMIT_WINDOW_S + 1
    commands.on_message(ReceivedMessage("stillwatch/porch/yard/set/armed", b"ON", is_retained=False))
    assert commands.is_armed("yard")


def test_live_view_expires_60_s_after_the_last_request_and_requires_commands(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(commands_module.time, "monotonic", lambda: now[0])
    commands = CommandHandler(SITE, Topics("porch"), Outbox(None))
    live_states = []
    for time_s, is_retained in [(100, True), (110, False), (169, True), (171, True), (180, False)]:
        now[0] = time_s
        commands.on_message(ReceivedMessage("stillwatch/porch/yard/set/live", b"PRESS", is_retained))
        live_states.append(commands.is_live("yard"))
    assert live_states == [False, True, True, False, True]
    commands.apply_settings(SITE.model_copy(update={"mqtt": SITE.mqtt.model_copy(update={"commands": False})}))
    assert not commands.is_live("yard") and not commands.topics


def receive_verdicts(payload, commands=True, is_retained=False, **site_settings):
    """Return the verdicts that a handler records for a message with `payload`."""
    verdicts = []
    mqtt = {"url": "mqtt://localhost", "commands": commands}
    site = Site(device="porch", mqtt=mqtt, cameras={"yard": {"source": "a.mp4"}}, **site_settings)
    handler = CommandHandler(site, Topics("porch"), Outbox(None), lambda *verdict: verdicts.append(verdict))
    handler.on_message(ReceivedMessage("stillwatch/porch/yard/set/verdict", payload, is_retained))
    return verdicts


def test_verdict_requires_commands_and_the_history():
    assert receive_verdicts(VERDICT) == [("yard", "a" * 32, "no")]
    assert not receive_verdicts(VERDICT, commands=None)
    assert not receive_verdicts(VERDICT, history=False)
    assert not receive_verdicts(VERDICT, is_retained=True)


@pytest.mark.parametrize(
    "payload",
    [b"", b"no", b"\xff", b"[" * 250, VERDICT + b" " * 256, VERDICT.replace(b"no", b"x"), VERDICT.replace(b"aa", b"'")],
)
def test_malformed_verdict_is_ignored_with_a_warning(payload, caplog):
    assert not receive_verdicts(payload)
    assert "Ignored a command on stillwatch/porch/yard/set/verdict" in caplog.text
