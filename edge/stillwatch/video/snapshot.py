"""An analysed frame with all that is needed to encode it as an annotated JPEG, later and on any thread."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2

from stillwatch.config.site import Camera
from stillwatch.video.drawing import Annotator, draw_title
from stillwatch.video.frame_record import FrameRecord
from stillwatch.vision.events import Event
from stillwatch.vision.frame import Frame

SNAPSHOT_WIDTH_PX = 800
"""Maximum width of a snapshot. It is sufficient for a phone, and keeps the MQTT message small."""
JPEG_QUALITY = 80


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A frame that has not been drawn or encoded yet."""

    frame: Frame
    record: FrameRecord
    annotator: Annotator
    """Annotator whose latest result is that of `frame`."""
    settings: Camera
    timezone: str | None

    def encode_jpeg(self, events: Sequence[Event] = (), max_width_px: int = SNAPSHOT_WIDTH_PX) -> bytes:
        """Return the frame with its time and the subjects and summaries of `events`, or with all tracks if empty."""
        image = self.annotator.draw_snapshot(self.frame, self.record, events, max_width_px)
        draw_title(image, self.record.unix_time, self.timezone, events)
        return cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1].tobytes()
