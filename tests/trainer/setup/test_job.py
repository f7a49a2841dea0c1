"""Progress, failure and cancellation of a background job."""

import pytest

from stillwatch_trainer.setup.job import Job
from tests.helpers.brokers import wait_until

PROGRESS_BAR_SCRIPT = """
import time
from rich.console import Console
from rich.progress import Progress
with Progress(console=Console(stderr=True)) as progress:
    progress.add_task("Analysing the footage", total=10, completed=4)
    time.sleep(60)
"""


class ScriptJob(Job):
    def _run_steps(self):
        return "\n".join(self._run_module("script", failure_message="It failed."))


@pytest.fixture
def start_job(tmp_path, monkeypatch):
    def start(script):
        (tmp_path / "script.py").write_text(script)
        return ScriptJob()

    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return start


def test_progress_bar_is_parsed_and_job_can_be_cancelled(start_job):
    job = start_job(PROGRESS_BAR_SCRIPT)
    wait_until(lambda: job.progress == {"state": "running", "message": "Analysing the footage.", "percent": 40})
    job.stop()
    wait_until(lambda: not job.is_running)
    assert job.progress["message"] == "It failed. It was cancelled."


@pytest.mark.parametrize(
    ("script", "expected_state", "expected_message"),
    [
        ("print('Niceness', os.nice(0), file=sys.stderr)", "done", "Niceness 19"),
        ("sys.exit('Started.\\nerror: Is it on?')", "failed", "It failed. Is it on?"),
        ("sys.exit(3)", "failed", "It failed. Its process exited with status 3."),
        ("os.kill(os.getpid(), 9)", "failed", "It failed. Its process was killed, probably for lack of memory."),
    ],
)
def test_result_names_cause(start_job, script, expected_state, expected_message):
    job = start_job(f"import os, sys; {script}")
    wait_until(lambda: not job.is_running)
    assert (job.progress["state"], job.progress["message"]) == (expected_state, expected_message)
