"""Tuned constants of the view check. Pixel units refer to its 160 x 120 thumbnail."""

# State machine (state.py)

CONFIRMATION_DELAY_S = 7.0
"""Duration for which the view must be lost before that is reported. It exceeds the occlusion by a passing lorry."""
RECOVERY_DELAY_S = 2.0
"""Duration for which the view must be clear before it counts as recovered, so that brief matches are ignored."""
ROUTINE_BLACKOUT_COUNT = 2
"""Number of blackouts that ended in the same view, after which a sudden black image is classified as `dark`."""
MAX_BLACK_LUMA = 21.0
"""Maximum denoised luma of a black image, at `BLACK_PERCENTILE`."""
BLACK_PERCENTILE = 95
"""Luma percentile that is tested for black. The remaining pixels allow for a timestamp overlay."""

# Darkness and skipped frames (check.py)

DARK_LUMA = 26.0
"""Mean luma below which noise masks people. Black is 16."""
DIM_LUMA = 38.0
"""Mean luma below which noise may mask landmarks."""
MAX_NOISE_RATIO = 0.2
"""Ratio of noise to mean luma above black at which noise masks people."""
LUMA_TIME_CONSTANT_S = 2.0
"""Time constant of the average luma."""
SUDDEN_LUMA_DROP = 12.0
"""Minimum drop below the average luma that counts as sudden. Dusk and dimmers stay under it."""
MAX_SKIP_S = 1.25
"""Maximum interval between checks of a static scene, to update illumination and timers. It is below `MAX_GAP_S`."""
MAX_SMEAR_S = 4.0
"""Maximum time until a key frame repairs a corrupt stream. Stripes that persist longer are part of the scene."""
SAME_LAYOUT_CORRELATION = 0.8
"""Correlation above which two images have the same coarse brightness layout."""
DARK_LAYOUT_CORRELATION = 0.5
"""Equivalent of `SAME_LAYOUT_CORRELATION` for dark images."""

# View recognition (stabiliser.py)

MAX_SHIFT_FRACTION = 0.04
"""Maximum compensated shift, as a fraction of the image width: 3% for displacement, plus a margin for vibration."""
MIN_LANDMARK_COUNT = 8
"""Minimum number of landmarks in a reference view, so that one person cannot occlude the majority."""
MIN_SIMILAR_FRACTION = 0.36
"""Fraction of similar landmarks below which the view is lost. An 80% cover leaves 20%, plus chance matches."""
SEARCH_MATCH_RATIO = 0.7
"""Ratio of the matched fraction to its average below which other references and offsets are searched."""
DISTURBED_MATCH_RATIO = 0.55
"""Ratio of the matched fraction to its average below which motion estimates are unreliable."""
OFFSET_TOLERANCE_PX = 0.1
"""Change of offset below which it is treated as measurement error."""
KNOWN_VIEW_MATCH_FRACTION = 0.55
"""Matched fraction at which an image shows a known reference view. If none reaches it, a new one is added."""
LEARNING_INTERVAL_S = 20.0
"""Minimum interval between attempts to add a reference view."""
SNAPSHOT_INTERVAL_S = 2.0
"""Interval between snapshots."""
SNAPSHOT_COUNT = 5
"""Number of snapshots whose median shows the scene without moving objects."""
MAX_ADAPTIVE_REFERENCE_COUNT = 4
"""Maximum number of references added at run time (dusk, lamps, infrared, snow). Each is tried if the view is lost."""
ACCEPTANCE_DELAY_S = 600.0
"""Duration after which a changed view is accepted."""
ACCEPTANCE_MATCH_FRACTION = 0.12
"""Minimum matched fraction at which a sharp image can be accepted as the same view with a changed appearance."""
MIN_DETAILED_FRACTION = 0.6
"""Minimum fraction of landmarks that retain their contrast in a sharp image."""

# Landmarks (landmarks.py)

GRID_COLUMN_COUNT = 8
GRID_ROW_COUNT = 6
"""The grid has one landmark per cell, and enough cells that a crowd occludes only some."""
PATCH_PX = 12
"""Side of a landmark patch, large enough to contain a corner."""
BORDER_PX = 7
"""Minimum distance of a landmark from the border, so that a small shift does not move it out of the image."""
MIN_CONTRAST = 1.2
"""Minimum standard deviation of a landmark patch, in grey levels."""
MATCH_CORRELATION = 0.65
"""Absolute correlation above which a landmark matches. The sign is ignored, since infrared can invert contrast."""
SIMILAR_CORRELATION = 0.4
"""Absolute correlation above which a landmark is similar."""
MIN_CONTRAST_RATIO = 0.4
"""Fraction of its reference contrast below which a patch has lost its detail."""
MAX_ITERATION_COUNT = 5
"""Maximum number of Lucas-Kanade iterations. At up to 1 px each, they cover the vibration between two frames."""

# Repeated and frozen frames (freeze.py)

MOTION_THRESHOLD = 10
"""Difference in grey levels above which a pixel has moved. Compression artifacts and key frames stay below it."""
MIN_MOVED_PX = 12
"""Minimum number of moving pixels that counts as motion, about that of a distant pedestrian."""
MAX_REPEAT_MOTION_RATIO = 0.04
"""Maximum ratio of moving pixels to those of the previous frame in a repeat. Physical motion stops more gradually."""
MAX_REPEAT_S = 1.4
"""Maximum duration for which duplicate frames are attributed to a camera that pads a low frame rate."""
LIVE_PIXEL_FRACTION = 0.015
"""Minimum fraction of pixels that a live sensor changes in each frame."""
NOISY_PIXEL_FRACTION = 0.005
"""Minimum fraction of changed pixels that shows that the stream had sensor noise."""
MIN_MOVING_OBJECT_COUNT = 3
"""Number of separate moving objects that do not all stop in the same frame unless the stream has frozen."""
EXIT_MARGIN_PX = 14
"""Distance from the border within which motion that ends is attributed to an object leaving the view."""

# Exposure (exposure.py)

STANDARD_LUMA = 110.0
"""Mean luma to which every frame is normalised. Thresholds in grey levels refer to it."""
MAX_GAIN = 4.0
"""Maximum exposure gain, two stops. A frame that needs more contains more noise than detail."""
EXPOSURE_TIME_CONSTANT_S = 10.0
"""Time constant of the exposure reference: longer than a person takes to pass, and shorter than daylight changes."""
SAMPLES_PER_ROW = 20
"""Number of exposure samples per row. That gives about 300 in total, which is enough for a median."""
