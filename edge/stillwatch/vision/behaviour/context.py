"""The `Rule` interface and its inputs. `docs/architecture.md` describes how to add a rule."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from stillwatch.vision.background.foreground import Foreground
from stillwatch.vision.behaviour.run_motion import Cell
from stillwatch.vision.behaviour.velocity import (
    WALK_HEIGHTS_S,
    SpeedGrid,
    compute_displacement_strides,
    compute_distance_strides,
)
from stillwatch.vision.detection.perspective import Perspective
from stillwatch.vision.events import Event
from stillwatch.vision.geometry import Region, Size, Xyxy, compute_bounding_box, to_xywh
from stillwatch.vision.kernel import Array
from stillwatch.vision.kinds import Capability, Label
from stillwatch.vision.settings import WatchSettings
from stillwatch.vision.tracking.track import Track


@dataclass
class Subject:
    """Per-track state shared by the rules, from the track's first tick until `LOST_TIMEOUT_S` after its last."""

    track: Track
    first_seen_s: float
    last_seen_s: float
    pace: float = 0.0
    """Speed over the last second, where 1 is the typical walking speed at that position."""
    candidate_times_s: dict[str, float] = field(default_factory=lambda: defaultdict(lambda: -math.inf))
    """Latest time at which the subject was a candidate, by trajectory class name."""


@dataclass
class RuleReport:
    """Rule outputs other than events. Rules replace a field's value and never mutate it."""

    zone_counts: Mapping[str, int]
    line_counts: Mapping[str, Mapping[str, int]]
    zone_label_counts: Mapping[str, Mapping[Label, int]] = field(default_factory=dict)
    protected_boxes: Sequence[Xyxy] = ()
    """Boxes in which static foreground must not yet be absorbed into the background model."""


@dataclass
class RuleContext:
    """Camera parameters and the state at the current tick. Rules modify only `report`."""

    size: Size
    capabilities: Collection[Capability]
    perspective: Perspective
    speed_grid: SpeedGrid
    """Velocity map. Without a model, it and `perspective` are placeholders and the rules that need them do not run."""
    strictness: Mapping[str, float]
    """Multiplier of the verification threshold, by trajectory class name."""
    ignored_region: Region
    settings: WatchSettings
    report: RuleReport
    history: Array
    detection_history: Array
    """Recent detections, with the same columns as `history`."""
    exempt_paces: Mapping[Cell, float] = field(default_factory=dict)
    """Pace up to which motion is not a run, for each cell that has a rejected run."""
    time_s: float = -math.inf
    resumed_s: float = 0.0
    """End time of the latest outage."""
    visible_people: Sequence[Subject] = ()
    """People in view, in the order of the last rows of `history`."""
    visible_subjects: Sequence[Subject] = ()
    """`visible_people`, followed by the vehicles and animals in view."""
    subjects_by_id: dict[int, Subject] = field(default_factory=dict)
    foreground: Foreground | None = None
    bag_boxes: Sequence[Xyxy] = ()
    """Boxes of the detector's recent bag detections."""

    def create_event(
        self, kind: str, start_s: float, tracks: Sequence[Track], score: float | None = None, evidence: str = ""
    ) -> Event:
        """Return an event of `kind` about `tracks`, raised at the current `time_s`."""
        box = to_xywh(compute_bounding_box(track.box for track in tracks), self.size)
        track_ids = tuple(track.id for track in tracks)
        return Event(
            kind, start_s, self.time_s, score=score, box=box, tracks=track_ids, label=tracks[0].label, evidence=evidence
        )

    def compute_displacement(self, track: Track, x: float, y: float, to_x: float, to_y: float) -> tuple[float, float]:
        """Return the displacement from (`x`, `y`) to (`to_x`, `to_y`) in strides.

        Without a velocity map, the height of the nearby `track` sets the scale.
        """
        if "people" in self.capabilities:
            return compute_displacement_strides(self.speed_grid, x, y, to_x, to_y)
        return (to_x - x) / (WALK_HEIGHTS_S * track.height), (to_y - y) / (WALK_HEIGHTS_S * track.height)

    def compute_evidence_gain(self, kind: str) -> float:
        """Return the evidence multiplier of trajectory class `kind`: its sensitivity divided by its strictness."""
        return self.settings.get_sensitivity(kind) / self.strictness[kind]

    def is_at_border(self, track: Track) -> bool:
        """Return True if the center of `track` is near or beyond the image border."""
        margin = 0.3 * track.height
        center_y = track.foot_y - track.height / 2
        return not (margin < track.x < self.size[0] - margin and margin < center_y < self.size[1] - margin)

    def compute_distance(self, track: Track, x: float, y: float) -> float:
        """Return the distance in strides from the foot point of `track` to the ground point (`x`, `y`)."""
        return compute_distance_strides(self.speed_grid, track.x, track.foot_y, x, y)


class Rule:
    """Base class for converting tracks into events of one or more kinds. Rules are recreated when the view is lost."""

    @classmethod
    def create_instances(cls, context: RuleContext) -> Sequence["Rule"]:
        """Return the instances for one camera: one by default, or one per zone or line in subclasses."""
        return [cls()]

    def update(self, context: RuleContext) -> list[Event]:
        """Return the event starts and ends at the current tick."""
        raise NotImplementedError

    def remove_subject(self, subject: Subject) -> list[Event]:
        """Discard the state of the expired `subject` and return the ends of its open events."""
        return []

    def finish(self) -> list[Event]:
        """Return the ends of the open events that `remove_subject` does not end. Called when the view is lost."""
        return []
