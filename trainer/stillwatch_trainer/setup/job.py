"""Background jobs that run commands in subprocesses, so that their memory is released on exit."""

import os
import re
import signal
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

from stillwatch.errors import StillwatchError, format_error

PROGRESS_ENVIRONMENT = {"TQDM_POSITION": "-1", "TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm"}
"""Makes tqdm and rich print progress bars although stderr is not a terminal."""
TERMINAL_COLUMN_COUNT = 2000
"""Terminal width that is reported to a subprocess, so that rich wraps no message."""
ESCAPE_SEQUENCE_PATTERN = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
TQDM_BAR_PATTERN = re.compile(r"(?P<percent>\d+)%\|")
RICH_BAR_PATTERN = re.compile(r"(?P<description>.+?) [━╸╺ -]{20,}(?P<percent>\d+)%")
STOP_TIMEOUT_S = 3.0


class Job(ABC):
    """A sequence of commands in a background thread. `progress` holds its `state`, `message` and `percent`."""

    def __init__(self) -> None:
        self.progress: dict[str, object] = {}
        self._set_progress("Starting.")
        self._process: subprocess.Popen[str] | None = None
        self._is_stopped = False
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="job", daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        """Whether the job has neither succeeded nor failed yet."""
        return self.progress["state"] == "running"

    def stop(self) -> None:
        """Send SIGINT to the subprocess, so that it removes its partial output. Kill it after `STOP_TIMEOUT_S`."""
        with self._lock:
            self._is_stopped = True
        if process := self._process:
            process.send_signal(signal.SIGINT)
            self._thread.join(STOP_TIMEOUT_S)
            process.kill()

    @abstractmethod
    def _run_steps(self) -> str:
        """Do the work, and return the final message. Raise `StillwatchError` or `OSError` on failure."""

    def _run(self) -> None:
        try:
            self._set_progress(self._run_steps(), state="done")
        except (StillwatchError, OSError) as error:
            self._set_progress(format_error(error), state="failed")
        finally:
            if self.is_running:
                self._set_progress("An internal error occurred. Please report it with the log.", state="failed")

    def _set_progress(self, message: object, percent: int | None = None, state: str = "running") -> None:
        self.progress = {"state": state, "message": message, "percent": percent}

    def _run_module(self, *arguments: str | Path, failure_message: str, is_low_priority: bool = True) -> list[str]:
        """Run `python -m` with `arguments`, and return the messages on its stderr, which also update `progress`.

        A failure raises `StillwatchError` with `failure_message` and the cause. If `is_low_priority`, the subprocess
        yields the CPU to the cameras, and is the first that the kernel kills when memory runs out.
        """
        command = [sys.executable, "-m", *arguments]
        with self._lock:
            if self._is_stopped:
                raise StillwatchError(f"{failure_message} It was cancelled.")
            process = self._process = subprocess.Popen(
                ["nice", "-n", "19", *command] if is_low_priority else command,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                env=os.environ | PROGRESS_ENVIRONMENT | {"COLUMNS": str(TERMINAL_COLUMN_COUNT)},
            )
        if is_low_priority:
            with suppress(OSError):
                Path(f"/proc/{process.pid}/oom_score_adj").write_text("1000")
        with process:
            messages = [message for line in process.stderr or () if (message := self._parse_line(line))]
        if process.returncode and self._is_stopped:
            raise StillwatchError(f"{failure_message} It was cancelled.")
        if process.returncode == -signal.SIGKILL:
            raise StillwatchError(f"{failure_message} Its process was killed, probably for lack of memory.")
        if process.returncode:
            cause = messages[-1] if messages else f"Its process exited with status {process.returncode}."
            raise StillwatchError(f"{failure_message} {cause}")
        return messages

    def _parse_line(self, line: str) -> str | None:
        """Update `progress` from one `line` of stderr. Return its message, or None for a progress bar or a blank."""
        text = ESCAPE_SEQUENCE_PATTERN.sub("", line).strip()
        if match := RICH_BAR_PATTERN.match(text):
            self._set_progress(f"{match['description']}.", int(match["percent"]))
        elif match := TQDM_BAR_PATTERN.search(text):
            self._set_progress(self.progress["message"], int(match["percent"]))
        elif text and "━" not in text:
            message = text.removeprefix("error: ")
            if message.endswith("."):
                self._set_progress(message)
            return message
        return None
