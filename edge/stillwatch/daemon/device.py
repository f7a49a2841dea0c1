"""Main loop of `stillwatch run`, which starts and supervises the camera threads and the broker thread."""

import json
import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from stillwatch.config import paths
from stillwatch.config.site import Site
from stillwatch.daemon.camera import DeviceContext
from stillwatch.daemon.camera_supervisor import CameraSupervisor, start_thread
from stillwatch.daemon.load_shedding import LoadShedder
from stillwatch.daemon.publishers import Publishers
from stillwatch.daemon.reload import Reloader, SiteChange
from stillwatch.daemon.systemd import Health, SystemdService
from stillwatch.daemon.web_host import WebHost
from stillwatch.errors import StillwatchError
from stillwatch.history.recorder import HistoryRecorder
from stillwatch.mqtt.alerts import AlertQueue
from stillwatch.mqtt.commands import CommandHandler
from stillwatch.mqtt.connection import Connection
from stillwatch.mqtt.discovery import DiscoveryPublisher
from stillwatch.mqtt.images import ImagePublisher
from stillwatch.mqtt.messages import MessageComposer
from stillwatch.mqtt.outbox import Outbox
from stillwatch.mqtt.presence import StatePublisher, StatusPublisher
from stillwatch.mqtt.topics import Topics
from stillwatch.web.state import AppState

log = logging.getLogger(__name__)

STOP_TIMEOUT_S = 1.5
"""Shutdown timeout, applied first to the cameras ending their events and then to their delivery to the broker."""
HEARTBEAT_TIMEOUT_S = 45.0
"""Heartbeat age at which a thread is considered hung. It exceeds the time for a DNS lookup and a connection."""


def run_daemon(
    site_path: Path,
    stop_event: threading.Event,
    reload_requests: "queue.SimpleQueue[object]",
    *,
    app_state: AppState | None = None,
    on_health: Callable[[Health], None] | None = None,
) -> None:
    """Run the daemon until `stop_event` is set, or until all sources are files and have ended.

    Each item in `reload_requests` triggers a reload of `site_path`. A caller that serves the web app itself passes
    `app_state`, which the daemon keeps current instead of opening a port. `on_health` is called several times a second
    while no thread is hung.
    """
    service = SystemdService()
    with (
        closing(Reloader(site_path, reload_requests)) as reloader,
        closing(Outbox(paths.get_outbox_path(reloader.site.device))) as outbox,
        closing(_create_history_recorder(reloader.site, outbox)) as history,
        closing(WebHost(app_state)) as web_host,
    ):
        daemon = _Daemon(reloader, outbox, history, web_host)
        connection = daemon.connection
        supervisor = daemon.supervisor
        shedder = LoadShedder()
        broker_thread = start_thread("broker", connection.serve_forever)
        start_thread("reload", reloader.run)
        service.send_notification("READY=1")
        while not stop_event.is_set() and broker_thread.is_alive() and supervisor.heartbeat_times:
            reloader.poll_result(0.25, daemon.apply_change)
            daemon.alerts.run_maintenance()
            outbox.save_changes()
            web_host.state.is_broker_connected = connection.is_connected
            web_host.start_if_due()
            shedder.balance_loads([worker.cpu_load for worker in supervisor.workers], time.monotonic())
            if time.monotonic() - min([connection.heartbeat_at, *supervisor.heartbeat_times]) < HEARTBEAT_TIMEOUT_S:
                health = daemon.get_health()
                service.report_health(health)
                if on_health:
                    on_health(health)
        service.send_notification("STOPPING=1")
        has_broker_thread_crashed = not broker_thread.is_alive()
        daemon.alerts.flush()
        supervisor.stop_workers(STOP_TIMEOUT_S)
        daemon.animation_executor.shutdown(wait=not stop_event.is_set(), cancel_futures=stop_event.is_set())
        connection.close(STOP_TIMEOUT_S)
        broker_thread.join(STOP_TIMEOUT_S + 0.7)
        daemon.alerts.close()
        if outbox.get_messages_after(0, 1):
            log.warning("Some events are still in the outbox. The next run sends them.")
    if has_broker_thread_crashed:
        raise StillwatchError("An internal error stopped the connection to the broker. Please report the lines above.")
    for worker in supervisor.workers:
        if worker.failure_reason:
            raise StillwatchError(f"{worker.name}: {worker.failure_reason}.")


def _create_history_recorder(site: Site, outbox: Outbox) -> HistoryRecorder:
    last_seqs = {name: outbox.get_last_seq(name) for name in site.cameras}
    return HistoryRecorder(paths.get_history_directory(site.device), site.history, last_seqs)


class _Daemon:
    """Composition root of the daemon. Constructing it creates the components and starts the cameras."""

    def __init__(self, reloader: Reloader, outbox: Outbox, history: HistoryRecorder, web_host: WebHost) -> None:
        site = reloader.site
        self._reloader = reloader
        self._history = history
        self._web_host = web_host
        self._topics = Topics(site.device)
        self.connection = Connection(site.mqtt, self._topics, outbox)
        self._status_publisher = StatusPublisher(self._topics, self.connection.client_id)
        self.alerts = AlertQueue(self._topics, outbox, self.connection.get_payload_limit, history.record_decision)
        self.alerts.restore_alerts(site.cameras)
        images = ImagePublisher(self._topics, self.alerts.has_pending_alert, self.connection.get_payload_limit)
        commands = CommandHandler(site, self._topics, outbox, history.record_verdict)
        self.animation_executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="animator")
        self._publishers = Publishers(
            connection=self.connection,
            alerts=self.alerts,
            images=images,
            commands=commands,
            animation_executor=self.animation_executor,
            history=history,
        )
        for start_message in outbox.get_open_events():
            camera_name = json.loads(start_message)["camera"]
            composer = MessageComposer(camera_name, outbox.get_last_seq(camera_name))
            end_message = composer.compose_abandoned_end(start_message)
            self.connection.send_events(end_message)
            history.record_message(end_message)
        device = DeviceContext(
            name=site.device,
            outbox=outbox,
            commands=commands,
            get_warnings=lambda: (
                outbox.warning,
                self.connection.rejection_warning,
                self._status_publisher.warning,
                reloader.warning,
                history.warning,
                web_host.warning,
            ),
            wake_connection=self.connection.wake_thread,
        )
        self.supervisor = CameraSupervisor(device, self._publishers)
        initial_change = SiteChange(
            site,
            changed_cameras=set(site.cameras),
            cameras_to_reconnect=set(site.cameras),
            has_broker_changed=False,
            has_detector_changed=True,
        )
        self.apply_change(initial_change)

    def apply_change(self, change: SiteChange) -> None:
        """Reconfigure every component for `change.site`."""
        self._publishers.commands.apply_settings(change.site)
        self._history.apply_settings(change.site.history)
        self.supervisor.apply_change(change)
        self._web_host.apply_site(change.site, self.supervisor.workers)
        state_getters = {worker.name: worker.get_state for worker in self.supervisor.workers}
        state_publisher = StatePublisher(self._topics, state_getters)
        discovery_publisher = DiscoveryPublisher(change.site, state_publisher.on_connect)
        if change.has_broker_changed:
            self.connection.switch_broker(change.site.mqtt)
        self.connection.handlers = [
            self._publishers.commands,
            discovery_publisher,
            state_publisher,
            self._status_publisher,
            self._publishers.alerts,
            self._publishers.images,
        ]
        self.connection.wake_thread()

    def get_health(self) -> Health:
        """Return the current camera counts, broker status and reload status."""
        states = [worker.get_state()[0] for worker in self.supervisor.workers]
        return Health(
            watching=sum(state.watching != "none" for state in states),
            cameras=len(states),
            starting=sum((state.reason or "").startswith("starting") for state in states),
            broker="up" if self.connection.is_connected else "down",
            reloads=self._reloader.reload_count,
            refusal=self._reloader.last_error,
        )
