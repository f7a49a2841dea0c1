"""The daemon's history, with a real broker."""

import json
from contextlib import closing

import pytest
from paho.mqtt.publish import single

from stillwatch.config.history import HistorySettings
from stillwatch.history.reader import HistoryReader
from stillwatch.history.recorder import HistoryRecorder
from stillwatch_trainer.loopback import HOST
from tests.helpers.brokers import wait_until
from tests.helpers.cameras import needs_mediamtx
from tests.helpers.commands import run_daemon, write_site
from tests.helpers.history import MessageFactory


@pytest.mark.slow
@needs_mediamtx
def test_verdict_command_is_stored_and_survives_a_kill(tmp_path, broker, rtsp_server):
    directory = tmp_path / "history/porch"
    with closing(HistoryRecorder(directory, HistorySettings())) as recorder:
        event_id = MessageFactory().record_event(recorder)
        assert recorder.flush(60)
    reader = HistoryReader(directory)
    site_path = write_site(tmp_path, broker.url, {"commands": True}, yard={"source": rtsp_server.get_url()})
    with broker.listen() as messages, run_daemon(site_path):
        wait_until(lambda: messages.get_payloads("status"))
        payload = json.dumps({"id": event_id, "verdict": "no"})
        single("stillwatch/porch/yard/set/verdict", payload, qos=1, hostname=HOST, port=broker.port)
        wait_until(reader.list_verdicts)
    assert [(entry.id, entry.verdict) for entry in reader.list_verdicts("yard")] == [(event_id, "no")]
