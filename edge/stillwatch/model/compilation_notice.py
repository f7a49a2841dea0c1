"""Terminal notice that explains the delay while Numba compiles the kernels on the first run."""

import logging
import sys

from numba.core import event

log = logging.getLogger(__name__)


class _CompilationListener(event.Listener):  # type: ignore[misc]
    """Listener that logs the notice at the first compilation, if stderr is a terminal."""

    def __init__(self) -> None:
        self._has_started = False

    def on_start(self, _: object) -> None:
        if not self._has_started and sys.stderr.isatty():
            log.info("Compiling for this machine. That happens once, and takes about a minute.")
        self._has_started = True

    def on_end(self, _: object) -> None:
        pass


def register_compilation_notice() -> None:
    """Register a listener for `numba:compile`, which Numba emits on a cache miss."""
    event.register("numba:compile", _CompilationListener())
