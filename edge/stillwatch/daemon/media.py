"""Snapshots, animations, clips and live images of one camera."""

import logging
import math
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial

from stillwatch.config import paths
from stillwatch.config.site import Camera
from stillwatch.daemon.publishers import Publishers
from stillwatch.daemon.track_recorder import TrackRecorder
from stillwatch.mqtt.messages import MIN_VALID_TIMESTAMP
from stillwatch.video.alert_scene import AlertScene, SceneRecorder
from stillwatch.video.animation import encode_animation
from stillwatch.video.best_view import BestViewSelector
from stillwatch.video.clip_directory import ClipDirectory
from stillwatch.video.clip_writer import ClipTarget
from stillwatch.video.clips import ClipRecorder
from stillwatch.video.drawing import MIN_WIDTH_PX, Annotator
from stillwatch.video.frame_record import FrameRecord, compute_lookback_s
from stillwatch.video.live_view import LiveView
from stillwatch.video.snapshot import Snapshot
from stillwatch.vision.events import Event
from stillwatch.vision.frame import Frame
from stillwatch.vision.result import FrameResult
from stillwatch.vision.settings import WatchSettings

log = logging.getLogger(__name__)

MAX_PENDING_SNAPSHOTS = 32
"""Maximum number of snapshots that wait for the encoder, each of which retains a frame."""


class CameraMedia:
    """Producer of one camera's images and clips. Only an alert's first snapshot and `live` are encoded on its thread.

    For each analysed frame, call `add_frame`, then the methods for its events, then `finish_frame`.
    """

    def __init__(self, camera: str, settings: Camera, publishers: Publishers) -> None:
        self._camera = camera
        self._settings = settings
        self._publishers = publishers
        self.live_view = LiveView()
        self.clips = ClipRecorder()
        self._clip_directory: ClipDirectory | None = None
        self._tracks = TrackRecorder(publishers.history)
        self._scenes = SceneRecorder(0)
        self._alert_views: BestViewSelector[Snapshot] = BestViewSelector()
        self._event_views: BestViewSelector[Snapshot] = BestViewSelector()
        """Searches for the events that did not alert."""
        self._snapshot_executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="snapshots")
        self._snapshot_futures: list[Future[None]] = []
        self._animation_future: Future[None] | None = None
        self._last_live_image_s = -math.inf
        self._snapshot: Snapshot
        """The current frame."""
        self.apply_settings(settings)

    def apply_settings(self, settings: Camera) -> None:
        """Use `settings` for subsequent frames. A change of masks discards the buffered images."""
        if settings.privacy != self._settings.privacy:
            self._scenes = SceneRecorder(0)
            self.live_view.clear_frame()
        self._settings = settings
        self._annotator = Annotator(settings)
        self._cancel_searches()
        self.clips.apply_settings(settings)
        self.update_lookback(settings)
        if not settings.clips:
            self._clip_directory = None
        elif not self._clip_directory or self._clip_directory.quota_bytes != settings.clips.quota_mb * 1e6:
            self._clip_directory = ClipDirectory(paths.get_clips_directory(self._camera), settings.clips.quota_mb * 1e6)

    def update_lookback(self, settings: WatchSettings) -> None:
        """Size the buffers for the delays of `settings`, which a sensitivity command changes."""
        lookback_s = compute_lookback_s(settings)
        self._scenes.lookback_s = lookback_s
        self.clips.set_lookback(lookback_s)

    def add_frame(self, frame: Frame, result: FrameResult, unix_time: float, timezone: str | None) -> None:
        """Make `frame`, which was analysed at `unix_time` with `result`, the current frame."""
        record = FrameRecord.from_result(frame.time_s, unix_time if unix_time >= MIN_VALID_TIMESTAMP else 0.0, result)
        self._annotator.add_result(frame.time_s, result)
        self._snapshot = Snapshot(frame, record, self._annotator.copy_state(), self._settings, timezone)
        self.clips.set_enabled(bool(self._clip_directory) or self._publishers.history.is_enabled)
        self.clips.add_frame(record, result)
        self._tracks.add_record(record, self.clips.pre_roll_s)

    def encode_snapshot(self, events: Sequence[Event]) -> bytes:
        """Return the current frame as a JPEG that shows `events`, or b"" if it is withheld."""
        return self._snapshot.encode_jpeg(events) if self._is_publishable(self._snapshot.record) else b""

    def add_alert(self, event_id: str, event: Event, jpeg: bytes) -> None:
        """Record `jpeg` as the snapshot of an alert, and search for a better view to replace it."""
        self._event_views.cancel_search(event_id)
        self._publishers.history.record_snapshot(event_id, jpeg, self._settings)
        self._alert_views.add_event(event_id, event, self._snapshot.record)

    def add_event(self, event_id: str, event: Event) -> None:
        """Record a snapshot of an event that does not alert, and search for a better view to replace it."""
        if self._publishers.history.is_enabled and self._is_publishable(self._snapshot.record):
            self._submit_snapshot(partial(self._record_event_snapshot, event_id, event, self._snapshot))
            self._event_views.add_event(event_id, event, self._snapshot.record)

    def save_clip(self, event_id: str, event: Event) -> str | None:
        """Start or extend a clip of `event`. Return its filename if it is in the camera's clips directory."""
        if not (clip := self.clips.save_clip(event, partial(self._create_clip_target, event_id, event))):
            return None
        if self._publishers.history.is_enabled:
            self._tracks.add_clip(event_id, event, clip, self._settings)
        return clip.writer.target.path.name if clip.writer.target.directory else None

    def finish_frame(self, alert_events: Sequence[Event], open_keys: Collection[object], is_armed: bool) -> None:
        """Produce the images that are due at the current frame, at which `alert_events` alerted."""
        snapshot = self._snapshot
        if self._settings.animation:
            self._submit_animation(self._scenes.add_frame(snapshot.frame, snapshot.record, alert_events))
        if not is_armed:
            self._cancel_searches()
        self.clips.extend_clips(open_keys if is_armed else ())
        if not self._is_publishable(snapshot.record):
            self.live_view.clear_frame()
            return
        self.live_view.set_frame(snapshot.record.time_s, snapshot.encode_jpeg)
        for replacement in self._alert_views.add_frame(snapshot.record, snapshot, open_keys):
            self._submit_snapshot(partial(self._replace_alert_snapshot, *replacement))
        for replacement in self._event_views.add_frame(snapshot.record, snapshot, open_keys):
            self._submit_snapshot(partial(self._record_event_snapshot, *replacement))
        if self._publishers.commands.is_live(self._camera) and snapshot.record.time_s // 1 != self._last_live_image_s:
            self._last_live_image_s = snapshot.record.time_s // 1
            self._publishers.images.add_image(self._camera, "live", snapshot.encode_jpeg())
            self._publishers.connection.wake_thread()

    def end_stream(self, should_animate: bool) -> None:
        """End the clips and the live view, and the incomplete animation if `should_animate` is True."""
        self.live_view.clear_frame()
        self.clips.end_stream()
        self._tracks.end_stream()
        for replacement in self._alert_views.finish_searches():
            self._submit_snapshot(partial(self._replace_alert_snapshot, *replacement))
        for replacement in self._event_views.finish_searches():
            self._submit_snapshot(partial(self._record_event_snapshot, *replacement))
        if should_animate:
            self._submit_animation(self._scenes.finish_scene())

    def wait_for_files(self, timeout_s: float) -> None:
        """Wait up to `timeout_s` until the queued snapshots and the closed clips are written."""
        wait([*self._snapshot_futures, *self.clips.list_futures()], timeout_s)

    def _cancel_searches(self) -> None:
        self._alert_views.finish_searches()
        self._event_views.finish_searches()

    def _is_publishable(self, record: FrameRecord) -> bool:
        """Return False if an image of the frame with `record` could show what a privacy mask should hide."""
        return not self._settings.privacy or record.is_view_located

    def _create_clip_target(self, event_id: str, event: Event) -> ClipTarget:
        history = self._publishers.history
        max_bytes = history.max_clip_bytes if history.is_enabled else math.inf
        if directory := self._clip_directory:
            path = directory.create_path(event.kind, event_id)
            return ClipTarget(path, min(max_bytes, directory.max_clip_bytes), directory)
        return ClipTarget(history.create_clip_path(), max_bytes)

    def _submit_snapshot(self, task: Callable[[], None]) -> None:
        """Run `task` after the earlier ones, so that a snapshot never replaces a later one."""
        self._snapshot_futures = [future for future in self._snapshot_futures if not future.done()]
        if len(self._snapshot_futures) < MAX_PENDING_SNAPSHOTS:
            self._snapshot_futures.append(self._snapshot_executor.submit(self._run_task, task))

    def _record_event_snapshot(self, event_id: str, event: Event, snapshot: Snapshot) -> None:
        # A counting line has thousands of events a day, whose images must not displace those of alerts.
        jpeg = snapshot.encode_jpeg([event], MIN_WIDTH_PX)
        self._publishers.history.record_snapshot(event_id, jpeg, snapshot.settings)

    def _replace_alert_snapshot(self, event_id: str, event: Event, snapshot: Snapshot) -> None:
        jpeg = snapshot.encode_jpeg([event])
        self._publishers.history.record_snapshot(event_id, jpeg, snapshot.settings)
        self._publishers.alerts.replace_snapshot(self._camera, event_id, jpeg)
        self._publishers.connection.wake_thread()

    def _submit_animation(self, scene: AlertScene | None) -> None:
        if not scene:
            return
        thumbnails = [thumbnail for thumbnail in scene.thumbnails if self._is_publishable(thumbnail.record)]
        if thumbnails and self._publishers.commands.is_armed(self._camera):
            still = scene.still if self._is_publishable(scene.still.record) else thumbnails[-1]
            # Cancel an animation that is still queued, so that scenes do not accumulate on a slow board.
            if self._animation_future:
                self._animation_future.cancel()
            task = partial(self._publish_animation, AlertScene(still, thumbnails, scene.events))
            self._animation_future = self._publishers.animation_executor.submit(self._run_task, task)

    def _publish_animation(self, scene: AlertScene) -> None:
        max_bytes = self._publishers.images.get_size_limit(self._camera, "animation")
        gif = encode_animation(scene, self._settings.privacy, self._snapshot.timezone, max_bytes)
        self._publishers.images.add_image(self._camera, "animation", gif)
        self._publishers.connection.wake_thread()

    def _run_task(self, task: Callable[[], None]) -> None:
        try:
            task()
        except Exception:
            log.exception("%s: encoding an image failed. Please report these lines.", self._camera)
