"""Signal handlers for graceful shutdown of long-running commands, and for reloading the daemon."""

import queue
import signal
import threading


def install_stop_handlers(should_stop_on_sighup: bool = False) -> threading.Event:
    """Return an event that SIGTERM and SIGINT set instead of terminating the process.

    If `should_stop_on_sighup`, SIGHUP sets it too, unless SIGHUP is already ignored, as it is under `nohup`.
    """
    stop_event = threading.Event()
    signal_numbers = [signal.SIGTERM, signal.SIGINT]
    if should_stop_on_sighup and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal_numbers.append(signal.SIGHUP)
    for signal_number in signal_numbers:
        signal.signal(signal_number, lambda *_: stop_event.set())
    return stop_event


def install_sighup_handler() -> "queue.SimpleQueue[object]":
    """Return a queue to which each SIGHUP adds an item instead of terminating the process."""
    received_signals: queue.SimpleQueue[object] = queue.SimpleQueue()
    signal.signal(signal.SIGHUP, lambda signal_number, _: received_signals.put(signal_number))
    return received_signals
