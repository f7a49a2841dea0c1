"""Tuned constants of the background model. Grey levels refer to the standard exposure."""

# Model updates (model.py)

LUMA_THRESHOLD = 7.0
"""Minimum luma difference of a foreground pixel, in grey levels. Compression artifacts stay below it."""
CHROMA_THRESHOLD = 5.0
"""Minimum chroma difference of a foreground pixel, in levels."""
MAX_NOISE_MASK_VALUE = 32
"""Maximum mask value, out of 255, that is treated as noise and blended into the background."""
UPDATE_INTERVAL_S = 0.49
"""Interval between updates of the stationary timers, which cost more than a comparison and change slowly."""
LEARNING_INTERVAL_S = 0.98
"""Interval between updates of the background's mean and deviation, which are also costly and change slowly."""
MEAN_TIME_CONSTANT_S = 6.0
"""Time constant of the per-pixel mean, which adapts to slow changes."""
DEVIATION_TIME_CONSTANT_S = 30.0
"""Time constant of the per-pixel deviation, which adapts to persistent variation."""
MERGE_INTERVAL_S = 60.0
"""Interval between merges of the illumination into the background. A much shorter one would cause oscillation."""
ABSORPTION_DELAY_S = 4.0
"""Delay after which stationary, untracked foreground becomes background, such as a parked car or its ghost."""
UNFITTED_ABSORPTION_DELAY_S = 2.5
"""Absorption delay without a model. It can be shorter, since abandoned objects are not detected."""
RESET_FRACTION = 0.3
"""Foreground fraction above which the background is invalid, and all stationary pixels are absorbed immediately."""

# Foreground extraction (foreground.py)

SHADOW_DEPTH = 0.45
"""Maximum fraction of luma that a shadow removes without changing the hue. Only darker pixels get full confidence."""
ROW_STEP = 4
"""Spacing of the rows that are compared first. It is smaller than the smallest object, a bag."""
RUN_LENGTH_PX = 32
"""Length of the runs in which the intermediate rows are compared."""
MIN_FOREGROUND_AREA_PX = 7
"""Area below which a foreground is blank. It is half the area of the smallest detectable object or person."""
MIN_OUTLINE_RATIO = 0.4
"""Value of `compute_outline_ratio` below which a blob is a ghost: the former position of a removed object."""
MIN_OBJECT_FILL_RATIO = 0.15
"""Minimum foreground fraction of a box that contains an object."""
SAME_TEXTURE_CORRELATION = 0.8
"""Correlation with the background at or above which a box shows the background's texture, and no new object."""

# Illumination (lighting.py)

SAMPLES_PER_HEIGHT = 5
"""Illumination samples per body height. That is 2 per body width, so few samples fall on one person."""
MEDIAN_WINDOW_SIZE = 9
"""Side of the median filter in samples, nearly two body heights. A person covers about 10% of it and has no effect."""
MERGED_TINT_FRACTION = 0.2
"""Fraction of the tint that each merge transfers to the background."""
TINT_SAMPLE_COUNT = 150
"""Number of samples for the tint estimate, which limits the error of their median to 10% of the noise."""
