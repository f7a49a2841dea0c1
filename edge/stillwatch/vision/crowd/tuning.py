"""Tuned constants of the crowd stage. Parameters stored with a model are in `MotionSettings` and `Baseline`."""

# Motion mask (motion_mask.py)

NOISE_CHANGE_FACTOR = 1.7
"""Minimum change as a multiple of the noise sigma. Noise alone averages 0.8."""
GLARE_LUMA = 175.0
"""Minimum luma of glare: an insect or a droplet, lit by the camera's illuminator and too near to be in focus."""
GLARE_STEP = 20
"""Minimum sudden increase in luma for glare, in grey levels."""
GLARE_CURVATURE = 16
"""Maximum second spatial difference within glare, in grey levels."""
GLARE_S = 0.35
"""Time for which a position stays masked after glare."""
GLARE_FADE = 4
"""Decay of the peak luma in grey levels per frame. It is slow, so that an uncovered bright floor is not glare."""
JUMP_FACTOR = 2.0
"""Maximum growth factor of the changed area in one frame, before `JUMP_FRACTION` is added.

Real motion builds up gradually, so a larger jump indicates a switched light or a corrupt stream.
"""
JUMP_FRACTION = 0.05
"""Additional growth of the changed area allowed in one frame, as a fraction of the image."""
JUMP_LIMIT_GROWTH = 1.12
"""Factor by which the limit rises per frame after a jump, in case the motion is real."""
PRECIPITATION_START_FRACTION = 0.002
"""Fraction of the image with thin, bright motion, away from solid objects, above which rain or snow starts."""
PRECIPITATION_END_FRACTION = 0.001
"""Value of that fraction below which rain or snow ends."""
PRECIPITATION_CHECK_INTERVAL_S = 0.5
"""Interval between precipitation checks."""

# Optical flow (motion.py)

WORKING_AREA_PX = 160 * 120
"""Area of the working image. A person a tenth of its height is several pixels wide, so more area adds no accuracy."""
NOISE_SMOOTHNESS_FACTOR = 3.0
"""Minimum Horn-Schunck alpha as a multiple of the noise sigma."""
MARGIN_PX = 8
"""Margin around the changed rows in which flow is refined, so that flow entering from outside is not truncated."""

# Light compensation (light_compensation.py)

LIGHT_GRID_SIZE = (5, 4)
"""Number of columns and rows of the cells in which brightness is measured. A cell is larger than a person."""
LIGHT_TIME_CONSTANT_S = 10.0
"""Time constant of each cell's mean brightness."""
BRIGHTNESS_TOLERANCE = 1.15
"""Maximum factor by which passing people brighten a cell. Any increase beyond it is attributed to lighting."""

# Moving objects (moving_objects.py)

MIN_SPEED_PX_S = 0.75
"""Minimum speed of a moving patch, about 1% of the image width per second. Slower flow is jitter and noise."""
MAX_ISOLATED_OBJECT_COUNT = 2
"""Maximum number of moving objects that are not a crowd: a car and its headlight beam, or a person and a dog."""

# Excess motion (excess.py)

OCCUPIED_FRACTION = 0.15
"""Fraction of a region's patches that one walking person activates."""
SCATTER_FRACTION = 0.01
"""Fraction of the flow that has a random direction, even in a unidirectional crowd."""
MIN_CONTRIBUTION_FRACTION = 0.3
"""Minimum excess of a patch that is part of an anomaly, as a fraction of the maximum over all patches."""
MIN_CROWD_REGION_COUNT = 4
"""Minimum number of regions with motion that indicates a crowd: a third of the view."""

# Subjects (subjects.py)

SUBJECT_MARGIN_FRACTION = 0.25
"""Margin around a subject's box in which motion is attributed to it, as a fraction of the longest side."""
SUBJECT_TIMEOUT_S = 0.5
"""Time after a subject was at a position in which motion there is still attributed to it."""
FULL_WEIGHT_FRACTION = 0.8
"""Fraction of the excess near subjects at which a score has full weight. Below it, the weight is proportional.

An escaping crowd scores many times the threshold, so it is reported even if only a few people are detected.
"""

# Scores and events (anomaly.py)

MIN_KERNEL_SUM = 1e-4
"""Lower bound on the kernel sum relative to that of a static scene. Below it, float32 rounding error dominates."""
MIN_SVM_SCORE = 0.4
"""Score, relative to the threshold, up to which the features' squared norm replaces the SVM's score.

That norm is an upper bound on the SVM's score. Using it saves an SVM evaluation, and ranks low-motion frames that the
SVM would all score as 0.
"""
SMOOTHING_TIME_CONSTANT_S = 0.2
"""Time constant of score smoothing, about one running step. Limb motion raises no event, and a run does within 1 s."""
SCORE_DECAY_PER_S = 0.55
"""Decay rate of the held score, which keeps an event open through brief pauses.

For widespread motion the reported score is held too, since a crowd takes up to 4 s to stop or leave. The score of a
single cyclist is not.
"""
MAX_HELD_SCORE = 3.2
"""Upper bound on the held score."""
RELEASE_SCORE = 0.5
"""Score, relative to the threshold, below which an event can end."""
RELEASE_DELAY_S = 2.0
"""Time for which the score must stay below `RELEASE_SCORE` to end an event."""
