"""Lifecycle of the camera threads. A reload restarts only the cameras that have changed."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from stillwatch.config.site import Camera
from stillwatch.daemon.camera import CameraWorker, DeviceContext
from stillwatch.daemon.detector_worker import DetectorWorker
from stillwatch.daemon.publishers import Publishers
from stillwatch.daemon.reload import SiteChange
from stillwatch.daemon.reporter import Reporter
from stillwatch.mqtt.messages import MessageComposer


class WorkerThread(NamedTuple):
    """A camera worker and the thread that runs it."""

    worker: CameraWorker
    thread: threading.Thread


class CameraSupervisor:
    """Owner of each camera's worker and thread. Only the main thread may use it."""

    def __init__(self, device: DeviceContext, publishers: Publishers) -> None:
        self._device = device
        self._publishers = publishers
        self._started_at = time.monotonic()
        self._worker_threads: dict[str, WorkerThread] = {}
        """Latest worker of each camera, by name.

        Removed cameras are retained, so that a camera that is added again waits for its previous thread to exit.
        """
        self._reporters: dict[str, Reporter] = {}
        self.workers: list[CameraWorker] = []
        """Workers of the current site's cameras, in site file order."""

    @property
    def heartbeat_times(self) -> list[float]:
        """Latest heartbeat of each worker whose thread is alive, in `time.monotonic()` seconds."""
        return [
            worker.status.heartbeat_at for worker in self.workers if self._worker_threads[worker.name].thread.is_alive()
        ]

    def apply_change(self, change: SiteChange) -> None:
        """Start, stop and update workers to match `change.site`."""
        site = change.site
        if self._device.detector_worker and self._device.detector_worker.has_failed:
            # A repair can restore identical files, in which case the fingerprint does not change.
            change = replace(change, has_detector_changed=True, cameras_to_reconnect=set(site.cameras))
        if change.has_detector_changed:
            if self._device.detector_worker:
                self._device.detector_worker.close()
            detector_worker = DetectorWorker(site.detector) if site.detector else None
            self._device = replace(self._device, detector_worker=detector_worker)
        for name in self._worker_threads.keys() - site.cameras.keys():
            self._worker_threads[name].worker.stop_event.set()
        for name, settings in site.cameras.items():
            if name not in self._reporters:
                composer = MessageComposer(name, self._device.outbox.get_last_seq(name), self._started_at)
                self._reporters[name] = Reporter(composer, settings, self._publishers)
            self._reporters[name].apply_site(site)
            should_restart = name in change.cameras_to_reconnect
            if not should_restart and name in change.changed_cameras:
                should_restart = not self._worker_threads[name].worker.apply_settings(settings)
            if should_restart:
                self._replace_worker(name, settings)
        self.workers = [self._worker_threads[name].worker for name in site.cameras]

    def stop_workers(self, timeout_s: float) -> None:
        """Stop every worker, and wait up to `timeout_s` in total for them to end their events."""
        deadline = time.monotonic() + timeout_s
        for worker_thread in self._worker_threads.values():
            worker_thread.worker.stop_event.set()
        for worker_thread in self._worker_threads.values():
            worker_thread.thread.join(deadline - time.monotonic())
        if self._device.detector_worker:
            self._device.detector_worker.close()

    def _replace_worker(self, name: str, settings: Camera) -> None:
        if predecessor := self._worker_threads.get(name):
            predecessor.worker.stop_event.set()
        worker = CameraWorker(settings, self._reporters[name], self._device)

        def run_worker() -> None:
            nonlocal predecessor
            # Both workers share a reporter, and an attached camera can be opened only once.
            while predecessor and predecessor.thread.is_alive():
                worker.status.heartbeat_at = predecessor.worker.status.heartbeat_at
                predecessor.thread.join(0.1)
            predecessor = None
            worker.run()

        self._worker_threads[name] = WorkerThread(worker, start_thread(name, run_worker))


def start_thread(name: str, target: Callable[[], None]) -> threading.Thread:
    """Start and return a daemon thread that runs `target`."""
    thread = threading.Thread(target=target, name=name, daemon=True)
    thread.start()
    return thread
