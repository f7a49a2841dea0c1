"""Tuned constants of the behaviour rules.

A pace is the typical walking speed at an image position. A stride is the distance walked there in one second (about
1.3 m).
"""

# All rules (analyser.py)

TICK_S = 0.19
"""Minimum interval between rule updates. It adds about 0.1 s to the event latency."""
HISTORY_S = 15.0
"""Retention time of the track history, which exceeds every verification window."""

# Track continuity (history.py)

MAX_SPEED_PACES = 4.5
"""Sprinting speed. A faster track indicates an identity switch."""
MIN_DETECTED_FRACTION = 0.6
"""Minimum fraction of a trajectory's frames with a detection. Below it, the trajectory is mostly prediction."""

# Trajectory features (features.py)

SEGMENT_S = 1.0
"""Duration of a track segment."""
MIN_SEGMENT_S = 0.39
"""Minimum segment duration for a new track. With `SEGMENT_S`, a run across a corner of the view would be missed."""

# Visits (rules/presence.py)

VISIT_GAP_S = 8.0
"""Maximum absence within one visit, such as an occlusion by a van or a door."""

# Falls (rules/falls.py). Lengths are in the person's height before the fall.

FALL_MIN_DEPTH = 0.4
"""Minimum descent of the head within `FALL_WINDOW_S`. Sitting down lowers it by 0.25."""
FALL_WINDOW_S = 1.6
"""Maximum duration of the descent."""
FALL_MIN_SPEED = 0.6
"""Minimum peak descent speed in heights per second (about 1 m/s). A deliberate descent has half that speed."""
FALL_MIN_HEIGHT_FRACTION = 0.12
"""Minimum box height as a fraction of the image height. Smaller boxes are too noisy to show a fall."""
MIN_APPROACH_DISPLACEMENT = 0.3
"""Minimum downward displacement of both head and feet in 1 s that counts as walking: under half of walking speed."""
FALL_MAX_DISPLACEMENT = 0.7
"""Maximum distance of a fallen person from the position of impact."""
FALLEN_MAX_HEIGHT_RATIO = 0.75
"""Maximum box height of a fallen person."""
FALLEN_MIN_DEPTH = 0.35
"""Minimum descent of a fallen person's head."""
FALL_RECOVERY_S = 1.0
"""Time for which the two `FALLEN_` conditions must fail before the person counts as standing again."""
LYING_MIN_DEPTH = 0.55
"""Descent of the head from which the first of `LYING_MIN_ASPECTS` applies instead of the second."""
LYING_MIN_ASPECTS = (0.7, 1.1)
"""Minimum box aspect ratios of a person on the ground. A crouching or half-occluded person satisfies neither."""

# Runs (rules/runs.py)

RUN_PACES = 1.75
"""Speed of the transition from walking to running (about 2.2 m/s), above which running costs less energy."""
RUN_WINDOW_S = 0.62
"""Verification window of a run: two running steps."""
MIN_MATCHED_FRACTION = 0.75
"""Minimum fraction of the window's frames in which backward tracking must match a detection."""
BACKWARD_GATE = 0.25
"""Maximum distance from the backward prediction to a matched detection, in body heights."""
TRUNCATION_SPEED_FACTOR = 2.0
"""Divisor of the speed of a person whose feet were recently below the image, and who may be nearer than estimated."""
MAX_DRIFT_HEIGHTS = 0.65
"""Maximum distance that a box drifts along a body or on to an adjacent one.

Foreshortening makes such drift appear fast, so a run must exceed either this distance or `MAX_DRIFT_S`.
"""
MAX_DRIFT_S = 1.3
"""Maximum duration of box drift. A run straight towards the camera covers few pixels but lasts longer."""
RUN_GAP_S = 1.5
"""Maximum interruption within one run, such as an occlusion or a turn."""

# Meetings and splits (rules/pairs.py)

CLOSE_STRIDES = 1.3
"""Maximum distance between people who talk or walk together (1.7 m)."""
SPLIT_MIN_STRIDES = 1.5
"""Minimum distance between two people who have split."""
SPLIT_MIN_INCREASE_STRIDES = 0.8
"""Minimum increase of that distance over the pair's mean spacing."""
SPLIT_CONFIRMATION_S = 1.2
"""Time for which both split distances must be exceeded."""
MEET_MIN_CLOSE_S = 3.0
"""Minimum time together for `people_meet`."""
SPLIT_MIN_CLOSE_S = 2.5
"""Minimum time together before `people_split`."""
MAX_SPACING_DEVIATION_STRIDES = 0.4
"""Maximum deviation of a pair's distance from its 1 s moving average for the time to count as time together."""
APPROACH_WINDOW_S = 5.0
"""Interval before a meeting in which the approach is measured."""
MIN_APPROACH_STRIDES = 0.7
"""Minimum decrease of a pair's distance within `APPROACH_WINDOW_S` for a meeting."""
TRACKING_DELAY_S = 1.0
"""Typical time in view before a track starts. An approach is extrapolated backwards over this time."""
CANDIDATE_WINDOW_S = 2.0
"""Maximum time from either person's slowing, turning or departure to the start or end of their time together."""

# Objects put down and left (rules/objects.py, stops.py)

STOPPED_PACES = 0.7
"""Maximum speed at which a person can put down an object."""
MAX_SEARCH_COUNT = 6
"""Maximum number of static patches examined per search, largest first. It bounds the CPU cost."""
MIN_STOOP_DEPTH = 0.05
"""Minimum descent of the upper body in a stoop, in body heights."""
STOOP_S = 1.5
"""Typical duration of a stoop, and the time constant with which the accumulated descent decays."""
PUT_WEIGHTS = {"object": 0.7, "candidate": 0.3, "stoop": 0.4, "bag": 0.4}
"""Weight of each type of evidence for `object_put`, whose threshold is 1. Flow alone performed badly in the paper."""
SEARCH_WINDOW_S = 8.0
"""Time after the owner's departure in which an object can still be detected, since others may occlude it."""
REACH_STRIDES = 0.8
"""Maximum distance at which a person can put down an object."""
ATTENDED_STRIDES = 1.6
"""Maximum distance at which the owner still attends an object."""
MIN_OBSERVATION_COUNT = 3
"""Number of searches that must find an object in the same box. It rejects snowflakes, feet and flickering shadows."""
MIN_PERSON_SIZE_RATIO = 0.4
"""Minimum longest side of a crouching or lying person, as a fraction of their height."""
MAX_OBJECT_COUNT = 20
"""Maximum number of monitored objects, which bounds the cost in scenes such as a market. The oldest is evicted."""

# Static object criteria (static_objects.py)

STILL_S = 1.4
"""Minimum stationary time of an object. It exceeds a foot's stance phase and an occlusion by a passer-by."""
FOREGROUND_THRESHOLD = 127
"""Foreground mask level that an object's pixels must exceed: half of full confidence."""
OBJECT_SIDE_RANGE = 0.07, 0.68
"""Minimum and maximum side in body heights, from half a parcel to slightly more than a hip-high suitcase."""
MIN_AREA_PX = 14
"""Minimum object area in pixels. It rejects defects in the background model."""
MIN_RELATIVE_AREA = 0.011
"""Minimum object area in body heights squared: the size of a large book."""
MIN_FILL_RATIO = 0.4
"""Minimum fraction of its box that an object covers. It rejects streaks of shadow."""
MIN_CONTRAST = 22
"""Minimum contrast in luma levels, or half as many in chroma. The ghost of a person who stood for long is fainter."""
MAX_CLUTTER_RATIO = 0.7
"""Maximum area of other static foreground around an object, as a fraction of the object's area."""
MIN_OUTLINE_FRACTIONS = 0.62, 0.75
"""Minimum results of `compute_outline_ratio`, for which 0.5 separates a new object from a ghost.

The second value applies where no person has stopped, since the outline is then the only evidence.
"""
MIN_TEXTURE_RESIDUAL_RATIO = 0.6
"""Minimum residual against the background texture, relative to that texture. Light and shadow only scale it."""

# Stoops (stoop.py)

SAMPLE_COLUMN_COUNT = 10
"""Number of columns of the grid on which a body part is sampled."""
SAMPLE_ROW_COUNT = 8
"""Number of rows of that grid, chosen for roughly equal spacing along both axes."""
SHOULDER_RANGE = (1.0, 0.6)
"""Top and bottom of the upper body, in body heights above the feet. The hips hardly move in a stoop."""
LEG_RANGE = (0.4, 0.0)
"""Top and bottom of the legs, in body heights above the feet."""
MAX_STOOP_SPEED = 0.8
"""Maximum descent speed of a stoop, in body heights per second."""

# Zones and lines (rules/zones.py, rules/lines.py)

BORDER_MARGIN_HEIGHTS = 0.1
"""Distance by which a foot point must pass a border: twice a track's jitter, and about a shoe's length."""
OPPOSING_FLOW_STRIDES = 1.5
"""Distance against the allowed direction that raises `opposing_flow`. A step back to give way is shorter."""
