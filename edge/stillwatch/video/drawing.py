"""Annotation of frames with the pipeline's results."""

import copy
import textwrap
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from stillwatch.config.schedule import to_local_time
from stillwatch.video.captions import FONT_SIZE_PX, WHITE, Colour, draw_caption, find_font, get_caption_height
from stillwatch.video.frame_record import FrameRecord
from stillwatch.vision.events import Event
from stillwatch.vision.frame import Frame
from stillwatch.vision.geometry import Shift, Xywh, shift_xywh, to_xywh
from stillwatch.vision.kernel import Array, UInt8Array
from stillwatch.vision.kinds import KINDS
from stillwatch.vision.result import FrameResult
from stillwatch.vision.settings import Polygon, WatchSettings
from stillwatch.vision.summary import format_summary

MIN_WIDTH_PX = 480
"""Minimum width of an annotated image, for legible captions."""
MAX_WIDTH_PX = 1280
"""Maximum width of an annotated image, for fast encoding."""
RED: Colour = (40, 40, 235)
GREEN: Colour = (60, 160, 40)
BLUE: Colour = (200, 120, 30)
GREY: Colour = (120, 120, 120)
DARK_GREY: Colour = (30, 30, 30)
CAPTION_HEIGHT_PX = get_caption_height()
CHARACTER_WIDTH_PX = 7
"""Approximate width of one character of a caption."""
TRAIL_DURATION_S = 3.0
"""Duration of a track's trail. It covers a few steps, which show the direction of travel."""
INSTANT_EVENT_DISPLAY_S = 2.0
"""Display duration of an instant event."""
NOTE_DISPLAY_S = 4.0
"""Display duration of a note on an alert decision, which is long enough to read it."""
MAX_NOTE_COUNT = 2
"""Maximum number of notes displayed. Older notes are discarded."""
TITLE_SIZE_FRACTION = 0.03
"""Font size of the title as a fraction of the image's width, which is legible in a notification."""


class _Note(NamedTuple):
    """A caption that states an alert decision."""

    time_s: float
    text: str
    colour: Colour


def fill_privacy_masks(image: UInt8Array, privacy: Sequence[Polygon], shift: Shift) -> None:
    """Fill the `privacy` polygons in `image` with black, both as configured and translated by `shift`."""
    for points in privacy:
        for polygon in (np.array(points), np.add(points, shift)):
            vertices = _convert_to_pixels(image, polygon)
            cv2.fillPoly(image, [vertices], (0, 0, 0))
            # The outline adds a margin of one pixel.
            cv2.polylines(image, [vertices], isClosed=True, color=(0, 0, 0), thickness=3)


def draw_event_subjects(image: UInt8Array, events: Sequence[Event], record: FrameRecord) -> None:
    """Outline the subjects of `events` in `image`, which is the frame with `record`."""
    for event in events:
        for box in record.get_subject_boxes(event):
            _draw_box(image, box, "", RED, thickness=2)


def draw_title(image: UInt8Array, unix_time: float, timezone: str | None, events: Sequence[Event]) -> None:
    """Draw the local date and time, unless the clock is unset, and the summaries of `events` along the bottom."""
    text = ", ".join(dict.fromkeys(map(format_summary, events)))
    if unix_time:
        text = f"{to_local_time(unix_time, timezone):%Y-%m-%d %H:%M:%S}   {text}".rstrip()
    font_size_px = max(round(TITLE_SIZE_FRACTION * image.shape[1]), FONT_SIZE_PX)
    if text:
        draw_caption(image, text, left=0, top=len(image), background=DARK_GREY, font_size_px=font_size_px)


class Annotator:
    """Renderer of one camera's results. It retains recent results to draw trails and instant events."""

    def __init__(self, settings: WatchSettings) -> None:
        self._settings = settings
        self._result = FrameResult()
        self._instant_events: list[Event] = []
        self._notes: deque[_Note] = deque(maxlen=MAX_NOTE_COUNT)
        self._box_history: deque[tuple[float, dict[int, Xywh]]] = deque()
        # Look the fonts up now, so that no lookup delays an alert.
        for name in (*settings.zones, *settings.lines):
            find_font(name)

    def add_result(self, time_s: float, result: FrameResult) -> None:
        """Record the `result` of the frame at `time_s`. Call this for every frame, before `draw_frame`."""
        self._result = result
        self._instant_events = [
            event for event in self._instant_events if time_s - event.raised_s < INSTANT_EVENT_DISPLAY_S
        ]
        self._instant_events += [event for event in result.events if event.end_s == event.raised_s == time_s]
        self._box_history.append((time_s, result.predict_boxes(time_s)))
        while time_s - self._box_history[0][0] > TRAIL_DURATION_S:
            self._box_history.popleft()

    def add_alert_note(self, event: Event, suppression_reason: str | None) -> None:
        """Add a note that `event` caused an alert, or that `suppression_reason` prevented one."""
        decision = f"no alert, as {suppression_reason}" if suppression_reason else "alert"
        colour = GREY if suppression_reason else RED
        self._notes.append(_Note(event.raised_s, f"{format_summary(event)}: {decision}", colour))

    def copy_state(self) -> "Annotator":
        """Return an annotator that later calls of `add_result` do not affect, which another thread can draw with."""
        annotator = copy.copy(self)
        annotator._box_history = self._box_history.copy()
        return annotator

    def draw_frame(
        self, frame: Frame, max_width_px: int = MAX_WIDTH_PX, min_width_px: int = MIN_WIDTH_PX
    ) -> UInt8Array:
        """Return `frame` as a BGR image that explains its result: candidates, tracks, events, notes and score."""
        image = self._draw_scene(frame, min_width_px, max_width_px)
        self._draw_candidates(image)
        self._draw_tracks(image)
        self._draw_events(image, frame.time_s)
        self._draw_notes(image, frame.time_s)
        _draw_status_bar(image, frame.time_s, self._result.anomaly_score)
        return image

    def draw_snapshot(
        self, frame: Frame, record: FrameRecord, events: Sequence[Event], max_width_px: int
    ) -> UInt8Array:
        """Return `frame` as a BGR image with the subjects of `events`, or with all tracks and events if it is empty."""
        image = self._draw_scene(frame, MIN_WIDTH_PX, max_width_px)
        if events:
            draw_event_subjects(image, events, record)
        else:
            self._draw_tracks(image)
            self._draw_events(image, frame.time_s)
        return image

    def _draw_scene(self, frame: Frame, min_width_px: int, max_width_px: int) -> UInt8Array:
        """Return `frame` as a BGR image with its privacy masks, zones and lines."""
        width = min(max(frame.size[0], min_width_px), max_width_px) // 2 * 2
        height = round(width * frame.size[1] / frame.size[0] / 2) * 2
        image = frame.get_bgr((width, height))
        fill_privacy_masks(image, self._settings.privacy, self._result.shift)
        self._draw_layout(image)
        return image

    def _draw_layout(self, image: UInt8Array) -> None:
        """Draw the ignored areas, the zones, and the lines with their direction arrows."""
        shift = self._result.shift
        for points in self._settings.ignore:
            vertices = _convert_to_pixels(image, np.add(points, shift))
            cv2.polylines(image, [vertices], isClosed=True, color=DARK_GREY, thickness=1, lineType=cv2.LINE_AA)
        shapes = [(name, zone.points) for name, zone in self._settings.zones.items()]
        shapes += [(name, list(line.points)) for name, line in self._settings.lines.items()]
        for name, points in shapes:
            vertices = _convert_to_pixels(image, np.add(points, shift))
            cv2.polylines(image, [vertices], isClosed=True, color=BLUE, thickness=2, lineType=cv2.LINE_AA)
            draw_caption(image, name, left=int(vertices[0, 0]), top=int(vertices[0, 1]), background=BLUE)
            if len(vertices) == 2:
                center = vertices.mean(axis=0)
                delta_x, delta_y = vertices[1] - vertices[0]
                tip = center + 24 * np.array([-delta_y, delta_x]) / max(np.hypot(delta_x, delta_y), 1)
                start = center.astype(int).tolist()
                end = tip.astype(int).tolist()
                cv2.arrowedLine(image, start, end, BLUE, thickness=2, line_type=cv2.LINE_AA, tipLength=0.4)

    def _draw_candidates(self, image: UInt8Array) -> None:
        for candidate in self._result.candidates:
            box = shift_xywh(to_xywh(candidate.box, self._result.size), self._result.shift)
            _draw_box(image, box, candidate.reason, GREY, thickness=1)

    def _draw_tracks(self, image: UInt8Array) -> None:
        _, track_boxes = self._box_history[-1]
        labels = {track.id: track.label for track in self._result.tracks or ()}
        for track_id, box in track_boxes.items():
            past_boxes = [boxes[track_id] for _, boxes in self._box_history if track_id in boxes]
            foot_points = [(left + width / 2, top + height) for left, top, width, height in past_boxes]
            trail = _convert_to_pixels(image, foot_points)
            cv2.polylines(image, [trail], isClosed=False, color=GREEN, thickness=1, lineType=cv2.LINE_AA)
            _draw_box(image, box, f"{labels[track_id]} {track_id}", GREEN, thickness=1)

    def _draw_events(self, image: UInt8Array, time_s: float) -> None:
        _, track_boxes = self._box_history[-1]
        event_boxes = [
            (event, shift_xywh(event.box, self._result.shift) if event.box else None)
            for event in self._result.open_events
        ]
        event_boxes += [(event, event.box) for event in self._instant_events]
        for event, event_box in event_boxes:
            kind = KINDS[event.kind]
            if kind.entities:
                continue
            caption = format_summary(event)
            box = track_boxes.get(event.tracks[0]) if kind.should_follow_track and event.tracks else event_box
            if kind.zone_anchor == "view":
                draw_caption(image, caption, left=0, top=0, background=RED)
            elif event.kind == "zone_entered":
                if box and time_s - event.raised_s < INSTANT_EVENT_DISPLAY_S:
                    _draw_box(image, box, caption, BLUE, thickness=2)
            elif box:
                _draw_box(image, box, caption, RED, thickness=2)

    def _draw_notes(self, image: UInt8Array, time_s: float) -> None:
        height, width = image.shape[:2]
        text_lines = [
            (text_line, note.colour)
            for note in self._notes
            if time_s - note.time_s < NOTE_DISPLAY_S
            for text_line in textwrap.wrap(note.text, width // CHARACTER_WIDTH_PX)
        ]
        for row, (text, colour) in enumerate(reversed(text_lines), 2):
            draw_caption(image, text, left=0, top=height - row * (CAPTION_HEIGHT_PX + 1) - 6, background=colour)


def _convert_to_pixels(image: UInt8Array, points: Sequence[tuple[float, float]] | Array) -> Array:
    """Return `points`, which are fractions of the size of `image`, as int32 (n, 2) pixel coordinates."""
    return np.multiply(points, image.shape[1::-1]).round().astype(np.int32)


def _draw_box(image: UInt8Array, box: Xywh, caption: str, colour: Colour, thickness: int) -> None:
    (left, top), bottom_right = _convert_to_pixels(image, [box[:2], (box[0] + box[2], box[1] + box[3])]).tolist()
    cv2.rectangle(image, (left, top), bottom_right, colour, thickness)
    if caption:
        draw_caption(image, caption, left=left, top=top - CAPTION_HEIGHT_PX, background=colour)


def _draw_status_bar(image: UInt8Array, time_s: float, score: float | None) -> None:
    """Draw `time_s` and the anomaly `score`, above a bar with the threshold at its center."""
    height, width = image.shape[:2]
    text = f"{time_s:.1f} s" if score is None else f"{time_s:.1f} s   anomaly score {score:.2f}"
    draw_caption(image, text, left=0, top=height - CAPTION_HEIGHT_PX - 6, background=DARK_GREY)
    if score is not None:
        image[-6:] = DARK_GREY
        image[-6:, : round(min(score / 2, 1) * width)] = RED if score >= 1 else GREEN
        image[-10:, width // 2 - 1 : width // 2 + 1] = WHITE
