"""Event delivery by the daemon across restarts and broker outages."""

import signal

from tests.helpers.brokers import needs_mosquitto, wait_until
from tests.helpers.commands import run_daemon, write_site


def make_camera_settings(square_directory, **overrides):
    return {"source": square_directory / "escape.mp4", "model": square_directory / "model", **overrides}


def get_anomaly_messages(messages):
    return [message for message in messages.get_json_payloads("porch/yard/events") if message["kind"] == "anomaly"]


def test_file_source_publishes_events_between_online_and_offline_status(square_directory, tmp_path, broker):
    site_path = write_site(tmp_path, broker.url, yard=make_camera_settings(square_directory))
    with broker.listen() as messages, run_daemon(site_path) as process:
        assert process.wait(120) == 0
    start_message, end_message = get_anomaly_messages(messages)
    assert (start_message["phase"], end_message["phase"]) == ("start", "end")
    assert start_message["id"] == end_message["id"]
    assert start_message["start_time"] == end_message["start_time"] < end_message["end_time"]
    assert messages.get_payloads("porch/status") == ["online", "offline"]
    assert "full" in [state["watching"] for state in messages.get_json_payloads("yard/state")]


@needs_mosquitto
def test_events_and_sequence_numbers_persist_across_broker_outage_and_restart(square_directory, tmp_path, broker):
    site_path = write_site(tmp_path, broker.url, yard=make_camera_settings(square_directory))
    broker.stop()
    with run_daemon(site_path) as process:
        assert process.wait(120) == 0
    broker.start()
    with broker.listen() as messages, run_daemon(site_path) as process:
        assert process.wait(120) == 0
    sequence_numbers = [message["seq"] for message in messages.get_json_payloads("yard/events")]
    assert sequence_numbers == list(range(1, len(sequence_numbers) + 1))
    assert [message["phase"] for message in get_anomaly_messages(messages)] == ["start", "end"] * 2


@needs_mosquitto
def test_sigkill_triggers_last_will_and_next_run_ends_open_event(square_directory, tmp_path, broker):
    with broker.listen() as messages:
        with run_daemon(write_site(tmp_path, broker.url, yard=make_camera_settings(square_directory))):
            wait_until(lambda: get_anomaly_messages(messages))
        wait_until(lambda: messages.get_payloads("status") == ["online", "offline"])
        site_path = write_site(tmp_path, broker.url, yard=make_camera_settings(square_directory, model=None))
        with run_daemon(site_path) as process:
            wait_until(lambda: get_anomaly_messages(messages)[-1]["phase"] == "end")
            process.send_signal(signal.SIGTERM)
            assert process.wait(30) == 0
    assert len({message["id"] for message in get_anomaly_messages(messages)}) == 1
    assert "untrained" in messages.get_json_payloads("yard/state")[-1]["reason"]
