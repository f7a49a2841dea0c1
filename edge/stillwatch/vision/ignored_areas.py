"""Detection of movement in the parts of zones and lines under an ignore mask, to explain why it raises nothing."""

import math

from stillwatch.vision.behaviour.tuning import VISIT_GAP_S
from stillwatch.vision.detection.blobs import find_blobs
from stillwatch.vision.events import Event, Exclusion
from stillwatch.vision.geometry import RASTER_SIZE, Region, Xywh, rasterise_polygons, to_xywh
from stillwatch.vision.settings import WatchSettings
from stillwatch.vision.tracking.people import TrackingResult

SEARCH_INTERVAL_S = 0.35
"""Minimum time between searches of the foreground. A walker's box overlaps a line for longer than this."""


class IgnoredAreaMonitor:
    """Reporter of foreground in ignored parts of zones and lines. The tracker outputs no tracks there."""

    def __init__(self, settings: WatchSettings) -> None:
        self._ignored_region = Region(settings.ignore)
        self._empty_region = Region([])
        ignored_mask = rasterise_polygons(settings.ignore, RASTER_SIZE)
        points_by_shape = {("zone_entered", name): zone.points for name, zone in settings.zones.items()}
        points_by_shape |= {("line_crossed", name): list(line.points) for name, line in settings.lines.items()}
        self._regions = {
            key: Region([points])
            for key, points in points_by_shape.items()
            if settings.ignore and (rasterise_polygons([points], RASTER_SIZE) & ignored_mask).any()
        }
        """Region of each shape that overlaps an ignore mask, by the kind that it raises and its name."""
        self._last_movement_s = dict.fromkeys(self._regions, -math.inf)
        self._last_search_s = -math.inf

    def update(self, result: TrackingResult) -> list[Exclusion]:
        """Return an exclusion for each shape whose ignored part has movement, after `VISIT_GAP_S` without any."""
        if not (self._regions and result.foreground and result.size) or result.foreground.is_blank:
            return []
        if result.time_s - self._last_search_s < SEARCH_INTERVAL_S:
            return []
        self._last_search_s = result.time_s
        blobs = find_blobs(result.foreground, [track.box for track in result.tracks], [], self._empty_region)
        return [
            exclusion for blob in blobs for exclusion in self._check_box(to_xywh(blob.box, result.size), result.time_s)
        ]

    def _check_box(self, box: Xywh, time_s: float) -> list[Exclusion]:
        left, top, width, height = box
        foot_point = left + width / 2, top + height
        if not self._ignored_region.contains_point(*foot_point):
            return []
        exclusions = []
        for (kind, name), region in self._regions.items():
            if kind == "zone_entered" and region.contains_point(*foot_point):
                event = Event(kind, time_s, time_s, box=box, zones=(name,))
            elif kind == "line_crossed" and region.intersects_box(box):
                event = Event(kind, time_s, time_s, box=box, detail={"line": name})
            else:
                continue
            if time_s - self._last_movement_s[kind, name] > VISIT_GAP_S:
                exclusions.append(Exclusion(event, "ignored"))
            self._last_movement_s[kind, name] = time_s
        return exclusions
