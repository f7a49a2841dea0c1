"""Detection of a hung daemon, with a stub for the daemon."""

import threading
from contextlib import closing

from stillwatch.web.state import AppState
from stillwatch_trainer.serve import daemon_runner
from tests.helpers.brokers import wait_until
from tests.helpers.commands import write_site


def test_only_started_daemon_without_health_reports_is_hung(tmp_path, monkeypatch):
    started_event = threading.Event()

    def run_silent_daemon(_site_path, stop_event, *_, **__):
        started_event.set()
        stop_event.wait()

    monkeypatch.setattr(daemon_runner, "run_daemon", run_silent_daemon)
    monkeypatch.setattr(daemon_runner, "HANG_TIMEOUT_S", 0.0)
    with closing(daemon_runner.DaemonRunner(tmp_path / "site.yaml", AppState())) as runner:
        assert not started_event.wait(0.1)
        assert not runner.is_hung
        write_site(tmp_path, "mqtt://localhost", yard={"source": "yard.mp4"})
        runner.apply_site()
        wait_until(lambda: started_event.is_set() and runner.is_hung)
