"""Camera worker, which runs one camera's frames through the pipeline and reconnects when the stream fails."""

import logging
import math
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from stillwatch.config import paths
from stillwatch.config.site import Camera
from stillwatch.daemon.detector_worker import DetectorWorker
from stillwatch.daemon.load_shedding import CameraLoad
from stillwatch.daemon.references import ReferenceStore
from stillwatch.daemon.reporter import Reporter
from stillwatch.daemon.source import LiveSource
from stillwatch.daemon.status import CameraStatus
from stillwatch.daemon.totals import LineTotals
from stillwatch.errors import StillwatchError
from stillwatch.model.loader import load_model
from stillwatch.model.runner import Runner
from stillwatch.mqtt.commands import CONFIRMATION_TIMEOUT_S, CommandHandler
from stillwatch.mqtt.outbox import Outbox
from stillwatch.mqtt.topics import Readings, State
from stillwatch.video.decoded_frame import DecodedFrame
from stillwatch.video.feed import Feed, SourceDownError
from stillwatch.vision.detection.perspective_estimator import PerspectiveEstimator
from stillwatch.vision.frame import Frame
from stillwatch.vision.result import FrameResult
from stillwatch.vision.sampler import MAX_OUTAGE_S
from stillwatch.vision.view.landmarks import THUMBNAIL_SIZE, ReferenceView, mark_unknown_pixels
from stillwatch.vision.view.tuning import MIN_LANDMARK_COUNT

log = logging.getLogger(__name__)

RETRY_DELAY_S = 1.0
"""Delay before reconnecting to a camera that is down. It is short, since the camera may recover at any time."""
ERROR_RETRY_DELAY_S = 8.0
"""Delay after any other error. It is longer, since errors such as an invalid model are rarely transient."""
AUTH_RETRY_DELAY_S = 120.0
"""Delay after an authentication failure. Cameras lock an account after a few failures in quick succession."""
COMPILE_TIMEOUT_S = 900.0
"""Maximum kernel compilation time on a slow board. The heartbeat is extended by this duration while loading."""
STOP_WRITE_TIMEOUT_S = 1.0
"""Maximum wait for clips and snapshots when the camera is stopped. An unfinished clip is still playable."""
END_WRITE_TIMEOUT_S = 30.0
"""Maximum wait for clips and snapshots after a video file has ended."""


@dataclass(frozen=True)
class DeviceContext:
    """Resources shared by all camera workers."""

    name: str
    outbox: Outbox
    commands: CommandHandler
    get_warnings: Callable[[], Sequence[str | None]]
    wake_connection: Callable[[], None]
    detector_worker: DetectorWorker | None = None


class CameraWorker:
    """Analysis loop of one camera. One thread calls `run`; any other may call `get_state` or `apply_settings`."""

    def __init__(self, settings: Camera, reporter: Reporter, device: DeviceContext) -> None:
        self.name = reporter.messages.camera
        self._settings = settings
        self._requested_settings = settings
        self._reporter = reporter
        self._device = device
        self.live_view = reporter.media.live_view
        self.status = CameraStatus(self.name, self._get_warnings, device.wake_connection)
        self._line_totals = self._create_line_totals()
        self.status.set_layout(settings.zones, self._line_totals.initial_totals)
        self.cpu_load = CameraLoad()
        self._source = LiveSource(settings, reporter.messages, reporter.media.clips, self.status, self.cpu_load)
        self._runner_and_store: tuple[Runner, ReferenceStore] | None = None
        self.stop_event = threading.Event()
        """Event that makes `run` return when set."""
        self._last_analysed_at = math.inf
        self.failure_reason: str | None = None
        """Error that stopped the playback of a video file."""
        self._has_model_or_detector = bool(settings.model or device.detector_worker)
        self._detector_error: str | None = None
        self._confirmation_path = paths.get_confirmation_path(device.name, self.name)
        self._last_poll_s = -math.inf
        if not self._has_model_or_detector:
            self.status.set_blind("untrained: the camera has no model, and the site has no detector")

    def get_state(self) -> tuple[State, Readings]:
        """Return the camera's state and readings for publishing."""
        state, readings = self.status.get_state()
        state = self._line_totals.add_daily_counts(state)
        commands = self._device.commands
        state = replace(state, armed=commands.is_armed(self.name), sensitivity=commands.get_sensitivity(self.name))
        return state, replace(readings, lost=self._device.outbox.lost_count)

    def apply_settings(self, settings: Camera) -> bool:
        """Apply `settings`, which must not require a reconnection, from the next frame.

        Return False without applying them if the camera is not being watched.
        """
        if not (settings.model or self._device.detector_worker) or self.status.get_state()[0].watching == "none":
            return False
        self._requested_settings = settings
        return True

    def run(self) -> None:
        """Analyse frames until `stop_event` is set or a file source ends."""
        while not self.stop_event.is_set():
            if not self._has_model_or_detector or self.cpu_load.is_paused:
                self._wait_for_retry(RETRY_DELAY_S)
                continue
            try:
                self._process_connection()
                break
            except SourceDownError as error:
                reason = f"the camera is down: {error.advice}"
                delay_s = AUTH_RETRY_DELAY_S if error.is_auth_failure else RETRY_DELAY_S
            except (StillwatchError, OSError) as error:
                reason = str(error).rstrip(".")
                delay_s = ERROR_RETRY_DELAY_S
            except Exception as error:
                # The exception message is omitted, since it may contain the URL.
                stack_trace = "".join(traceback.format_tb(error.__traceback__))
                log.error("%s: %s at\n%s", self.name, type(error).__name__, stack_trace)
                reason = "an internal error: please report the log"
                delay_s = ERROR_RETRY_DELAY_S
                self._runner_and_store = None
            self.status.set_blind(reason)
            if self._settings.kind == "file":
                self.failure_reason = reason
                break
            self._wait_for_retry(delay_s)
        self._unload_runner()
        self._reporter.media.wait_for_files(STOP_WRITE_TIMEOUT_S if self.stop_event.is_set() else END_WRITE_TIMEOUT_S)
        if self._has_model_or_detector and not self.failure_reason:
            self.status.set_blind("stopped" if self.stop_event.is_set() else "the video has ended")

    def _create_line_totals(self) -> LineTotals:
        return LineTotals(self._device.outbox, self.name, self._settings.lines, lambda: self._reporter.policy.timezone)

    def _load_runner(self) -> tuple[Runner, ReferenceStore]:
        """Return the runner and reference store for `_requested_settings`, creating them if necessary."""
        if self._requested_settings is not self._settings:
            self._unload_runner()
            self._settings = self._requested_settings
        if self._runner_and_store:
            return self._runner_and_store
        self._reporter.apply_settings(self._settings)
        self._line_totals = self._create_line_totals()
        self.status.set_layout(self._settings.zones, self._line_totals.initial_totals)
        self.status.record_heartbeat(COMPILE_TIMEOUT_S)
        model = load_model(self._settings.model) if self._settings.model else None
        channel = None
        self._detector_error = None
        try:
            if self._device.detector_worker:
                channel = self._device.detector_worker.open_channel()
        except StillwatchError as error:
            if not model:
                raise
            self._detector_error = str(error).rstrip(".")
        store = ReferenceStore(paths.get_view_path(self._device.name, self.name), model, self._settings.rotate)
        store.import_legacy_references(self._device.outbox, self.name)
        runner = Runner(
            model, self._settings, store.memory, detector=channel, estimator=PerspectiveEstimator(store.samples)
        )
        runner.warm_up()
        self._runner_and_store = runner, store
        return self._runner_and_store

    def _unload_runner(self) -> None:
        """End the runner's open events, and save its reference views for the next runner."""
        self._end_open_events()
        if self._runner_and_store:
            runner, store = self._runner_and_store
            self._runner_and_store = None
            store.save_now(runner)

    def _process_connection(self) -> None:
        """Analyse the frames of one connection, reloading the runner whenever the settings change."""
        runner, store = self._load_runner()
        with Feed(self._settings, self.stop_event, on_idle=self._handle_idle) as feed:
            frames = self._source.iter_frames(feed)
            try:
                while True:
                    frames_until_change = takewhile(lambda _: self._requested_settings is self._settings, frames)
                    self._analyse_frames(runner, store, frames_until_change)
                    if self._runner_and_store and self._requested_settings is self._settings:
                        return
                    runner, store = self._load_runner()
            finally:
                self._reporter.end_stream(should_animate=not self.stop_event.is_set())

    def _analyse_frames(self, runner: Runner, store: ReferenceStore, frames: Iterator[DecodedFrame]) -> None:
        commands = self._device.commands
        pipeline = runner.pipeline
        result = FrameResult()
        try:
            for decoded, is_analysed, result, _ in runner.iter_steps(frames, "The image"):
                if not is_analysed:
                    continue
                result = self._line_totals.accumulate_totals(result)
                self._reporter.report_frame(decoded.frame, result)
                self.status.record_result(result)
                if (sensitivity := commands.get_sensitivity(self.name)) != pipeline.settings.sensitivity:
                    pipeline.settings = pipeline.settings.model_copy(update={"sensitivity": sensitivity})
                    self._reporter.media.update_lookback(pipeline.settings)
                store.save_if_due(runner, decoded.time_s)
                self._last_analysed_at = time.monotonic()
                if self._poll_confirmation(decoded.time_s) and self._confirm_view(decoded.frame, result, store):
                    return
        except (SourceDownError, StillwatchError, OSError):
            raise
        except Exception:
            self._reporter.send_events(event.with_end(event.raised_s) for event in result.open_events)
            raise

    def _poll_confirmation(self, time_s: float) -> bool:
        """Return True if the user has requested a view confirmation. Check at most once per second of `time_s`."""
        if self._settings.model or time_s - self._last_poll_s < 1:
            return False
        self._last_poll_s = time_s
        if self._device.commands.is_confirmation_requested(self.name):
            return True
        try:
            return abs(time.time() - self._confirmation_path.stat().st_mtime) < CONFIRMATION_TIMEOUT_S
        except OSError:
            return False

    def _confirm_view(self, frame: Frame, result: FrameResult, store: ReferenceStore) -> bool:
        """Make `frame` the reference view if the view has changed. Return True if the runner was unloaded."""
        has_changed = not result.is_view_located
        if has_changed:
            image = mark_unknown_pixels(frame.get_luma(THUMBNAIL_SIZE))
            if result.view == "dark" or len(ReferenceView(image)) < MIN_LANDMARK_COUNT:
                log.warning("%s: the view cannot be confirmed, since it is too dark or shows no detail.", self.name)
                return False
            self._unload_runner()
            store.replace_view(image)
            log.info("%s: the new view is confirmed.", self.name)
        self._device.commands.clear_confirmation_request(self.name)
        self._confirmation_path.unlink(missing_ok=True)
        return has_changed

    def _end_open_events(self) -> None:
        if self._runner_and_store:
            runner, _ = self._runner_and_store
            self._reporter.send_events(runner.pipeline.finish().events)
        self._last_analysed_at = math.inf

    def _handle_idle(self) -> None:
        """Record a heartbeat while waiting for the camera, and end open events after `MAX_OUTAGE_S`."""
        self.status.record_heartbeat()
        if time.monotonic() - self._last_analysed_at > MAX_OUTAGE_S:
            self._end_open_events()

    def _get_warnings(self) -> list[str | None]:
        detector_worker = self._device.detector_worker
        detector_warning = self._detector_error or (detector_worker.warning if detector_worker else None)
        return [*self._device.get_warnings(), detector_warning, self._reporter.media.clips.warning]

    def _wait_for_retry(self, delay_s: float) -> None:
        deadline = time.monotonic() + delay_s
        while time.monotonic() < deadline and not self.stop_event.wait(min(delay_s, 1)):
            self._handle_idle()
