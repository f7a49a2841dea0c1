"""Live preview, which runs one camera's pipeline on the workstation with the draft's settings and publishes nothing."""

import json
import logging
import queue
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile

import cv2
import numpy as np

from stillwatch.config.site import Camera, Site
from stillwatch.errors import StillwatchError, format_error
from stillwatch.model.detector import load_detector
from stillwatch.model.manifest import PHOTO_FILENAME
from stillwatch.model.runner import Runner
from stillwatch.mqtt.alert_policy import AlertPolicy
from stillwatch.mqtt.link import BrokerDownError, Link, ReceivedMessage, generate_client_id
from stillwatch.mqtt.topics import Topics
from stillwatch.video.decoded_frame import DecodedFrame
from stillwatch.video.drawing import Annotator, fill_privacy_masks
from stillwatch.video.feed import Feed, SourceDownError
from stillwatch.video.live_decoder import Decoder
from stillwatch.video.privacy import PrivacyFilter
from stillwatch.vision.result import FrameResult
from stillwatch_trainer.pages.render import encode_jpeg_uri
from stillwatch_trainer.setup.preview_events import EventLog
from stillwatch_trainer.setup.summary import load_cached_model
from stillwatch_trainer.setup.version import Version

log = logging.getLogger("stillwatch.setup")

ATTACHED_CAMERA_WARNING = (
    "A camera that is plugged into the device cannot be seen from this computer. To draw on its image, save and "
    "deploy, and then fit a model for it with make refit."
)
LOST_VIEW_WARNING = (
    "The live image is withheld, since the view is dark, covered or changed, and the privacy masks may not cover what "
    "they should. Restore the view, or delete the masks and draw them again."
)
IDLE_TIMEOUT_S = 20.0
"""Time without a poll after which the preview disconnects, since cameras serve only a few clients."""
RETRY_DELAY_S = 3.0
LONG_RETRY_DELAY_S = 120.0
"""Delay after an internal error or a rejected password. Cameras lock an account after a few failures in succession."""
STOP_POLL_INTERVAL_S = 0.2
WIDTH_PX = 720
LOGIN_KEYS = {"source", "username", "password_file", "parameters_file"}
CONNECTION_KEYS = {*LOGIN_KEYS, "ca_file", "verify_certificate", "transport", "size", "rotate"}
"""Camera settings whose change requires a new connection."""


class Preview:
    """Background analysis of one camera, which the page polls.

    Worker threads write the attributes that request threads read, and replace each one atomically.
    """

    def __init__(self, camera_name: str, version: Version) -> None:
        self._camera_name = camera_name
        self._version = version
        self._last_poll_s = time.monotonic()
        self._initial_camera = self._camera
        self._is_armed = True
        self._state: dict[str, object] = {"image_uri": None, "warning": "Connecting to the camera."}
        self._event_log = EventLog()
        self._privacy_filter: PrivacyFilter | None = None
        self._privacy_settings: object = None
        """The masks and the model directory for which `_privacy_filter` was created."""
        self._retry_time_s = 0.0
        self.stop_event = threading.Event()
        self._camera_thread = threading.Thread(target=self._run_camera_loop, daemon=True)
        self._camera_thread.start()
        threading.Thread(target=self._run_broker_loop, daemon=True).start()

    def is_reusable(self, version: Version) -> bool:
        """Return True if the preview is running and its `CONNECTION_KEYS` settings equal those in `version`."""
        camera = version.site.cameras[self._camera_name]
        return not self.stop_event.is_set() and all(
            getattr(camera, key) == getattr(self._initial_camera, key) for key in CONNECTION_KEYS
        )

    def poll_state(self, version: Version) -> dict[str, object]:
        """Return the latest image, status and events. Also apply the settings of `version` and reset the idle timer."""
        self._version = version
        self._last_poll_s = time.monotonic()
        return self._state | {"events": self._event_log.get_entries()}

    def retry_now(self) -> None:
        """End any delay before the next connection attempt, since the camera is known to have recovered."""
        self._retry_time_s = 0.0

    def close(self) -> None:
        """Stop and join the camera thread, since native code must not be running when the interpreter exits."""
        self.stop_event.set()
        self._camera_thread.join()

    @property
    def _camera(self) -> Camera:
        return self._version.site.cameras[self._camera_name]

    def _run_camera_loop(self) -> None:
        while not self.stop_event.is_set():
            try:
                with Feed(self._camera, self.stop_event) as feed:
                    self._process_feed(feed)
                continue
            except SourceDownError as error:
                warning = f"There is no live image: {error.advice}."
                delay_s = LONG_RETRY_DELAY_S if error.is_auth_failure else RETRY_DELAY_S
            except (StillwatchError, OSError) as error:
                warning = format_error(error)
                delay_s = RETRY_DELAY_S
            except Exception as error:
                # The exception's message is omitted, since it may contain the URL.
                log.error("%s at\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
                warning = "There was an internal error. Please report what the terminal shows."
                delay_s = LONG_RETRY_DELAY_S
            self._retry_time_s = time.monotonic() + delay_s
            self._show_fallback_image(ATTACHED_CAMERA_WARNING if self._camera.is_attached else warning)
            while time.monotonic() < self._retry_time_s and not self.stop_event.is_set():
                self.stop_event.wait(STOP_POLL_INTERVAL_S)

    def _show_fallback_image(self, warning: str) -> None:
        """Show `warning` and the reference image of the camera's model, if any, so that shapes can still be drawn."""
        image_uri = None
        with suppress(StillwatchError, OSError):
            if model := load_cached_model(self._camera.model):
                image = np.asarray(cv2.imdecode(np.frombuffer(model.files[PHOTO_FILENAME], np.uint8), cv2.IMREAD_COLOR))
                fill_privacy_masks(image, self._camera.privacy, (0.0, 0.0))
                image_uri = encode_jpeg_uri(image)
                cause = warning.removeprefix(ATTACHED_CAMERA_WARNING)
                warning = f"This image is from when its model was fitted. {cause}"
        self._state = {"image_uri": image_uri, "warning": warning}

    def _process_feed(self, feed: Feed) -> None:
        """Analyse the frames of `feed`, and restart the pipeline whenever its settings change."""
        decoder = Decoder(feed)
        frames = (decoded_frame for packet in feed for decoded_frame in decoder.decode_packet(packet))
        for first_frame in frames:
            site = self._version.site
            frames_until_change = takewhile(partial(self._has_current_settings, site), frames)
            self._show_raw_frame(first_frame, "Starting the analysis. The first time, this takes a minute or two.")
            try:
                self._analyse_frames(site, frames_until_change)
            except StillwatchError as error:
                for decoded_frame in frames_until_change:
                    self._show_raw_frame(decoded_frame, str(error))

    def _has_current_settings(self, site: Site, _frame: DecodedFrame) -> bool:
        """Return True if the detector and this camera's settings in `site` equal those of the latest version."""
        latest_site = self._version.site
        if latest_site is site:
            return True
        return latest_site.detector == site.detector and self._camera == site.cameras[self._camera_name]

    def _analyse_frames(self, site: Site, frames: Iterator[DecodedFrame]) -> None:
        camera = site.cameras[self._camera_name]
        if not camera.model and not site.detector:
            raise StillwatchError("Nothing is watched yet. Build the detector, under Device.")
        model = load_cached_model(camera.model)
        detector = load_detector(site.detector) if site.detector else None
        runner = Runner(model, camera, detector=detector)
        runner.warm_up()
        annotator = self._create_annotator()
        policy = AlertPolicy(camera)
        self._event_log.reset_subjects()
        for decoded_frame, is_analysed, result, _ in runner.iter_steps(frames, "The image"):
            if not is_analysed:
                continue
            policy.timezone = self._version.site.timezone
            self._event_log.add_frame(result, policy.evaluate_frame(result, time.time(), self._is_armed))
            annotator.add_result(decoded_frame.time_s, result)
            warning = f"Not watching in full: {result.reason}." if result.reason else None
            self._show_frame(annotator, decoded_frame, result, warning)

    def _create_annotator(self) -> Annotator:
        """Return an annotator that draws no zones, lines or ignore masks.

        The page draws the shapes itself, so that they can be dragged.
        """
        return Annotator(self._camera.model_copy(update={"zones": {}, "lines": {}, "ignore": []}))

    def _show_raw_frame(self, decoded_frame: DecodedFrame, warning: str) -> None:
        annotator = self._create_annotator()
        annotator.add_result(decoded_frame.time_s, FrameResult())
        self._show_frame(annotator, decoded_frame, FrameResult(), warning)

    def _show_frame(
        self, annotator: Annotator, decoded_frame: DecodedFrame, result: FrameResult, warning: str | None
    ) -> None:
        masked_frame = self._apply_privacy_masks(decoded_frame)
        if not masked_frame:
            self._state = {"image_uri": self._state["image_uri"], "warning": LOST_VIEW_WARNING, "is_live": True}
            return
        image = annotator.draw_frame(masked_frame.frame, WIDTH_PX, min_width_px=WIDTH_PX)
        self._state = {
            "image_uri": encode_jpeg_uri(image, quality=75),
            "warning": warning,
            "is_live": True,
            "shift": [float(offset) for offset in result.shift],
            "track_labels": [track.label for track in result.tracks or ()],
            "candidate_reasons": [candidate.reason for candidate in result.candidates],
            "is_armed": self._is_armed,
            "is_tracking": result.tracks is not None,
        }

    def _apply_privacy_masks(self, decoded_frame: DecodedFrame) -> DecodedFrame | None:
        """Return `decoded_frame` with its masks moved with the view, or None if the view cannot be located.

        The filter outlives the pipeline, whose restart after any edit would accept a changed view as the reference.
        """
        camera = self._camera
        if (camera.privacy, camera.model) != self._privacy_settings:
            self._privacy_filter = None
            if camera.privacy:
                model = load_cached_model(camera.model)
                self._privacy_filter = PrivacyFilter(camera.privacy, model.references if model else [])
            self._privacy_settings = (camera.privacy, camera.model)
        return self._privacy_filter.blank_frame(decoded_frame) if self._privacy_filter else decoded_frame

    def _run_broker_loop(self) -> None:
        """Read the camera's armed state from the broker, and stop the preview after `IDLE_TIMEOUT_S` without a poll."""
        while self._is_active():
            version = self._version
            with suppress(BrokerDownError, StillwatchError):  # The broker check reports the error.
                if not version.missing_keys and version.site.mqtt.commands:
                    self._receive_armed_state(version.site)
            self._is_armed = True
            self.stop_event.wait(RETRY_DELAY_S)
        self.stop_event.set()

    def _receive_armed_state(self, site: Site) -> None:
        """Subscribe to the camera's retained state until the preview stops or the broker or device name changes."""
        with Link(site.mqtt, generate_client_id()) as link:
            link.subscribe([Topics(site.device).get_camera_topic(self._camera_name, "state")])
            while (
                self._is_active() and self._version.site.mqtt == site.mqtt and self._version.site.device == site.device
            ):
                link.check_connection()
                with suppress(queue.Empty, ValueError, TypeError, KeyError):
                    if isinstance(message := link.inbox.get(timeout=1), ReceivedMessage):
                        self._is_armed = json.loads(message.payload)["armed"] is not False

    def _is_active(self) -> bool:
        return not self.stop_event.is_set() and time.monotonic() - self._last_poll_s < IDLE_TIMEOUT_S
