"""The tracker's tuned constants. Lengths are in sizes, a box's longer side, and evidence and margins in log-odds."""

# The filter (track.py)

POSITION_NOISE = 0.035, 0.05
"""Standard deviation of a clear detection's x and y."""
INITIAL_SPEED = 1.0, 0.6
"""Standard deviation of a new track's x and y velocity, in sizes per second. Walking is about 0.8."""
PROCESS_NOISE = 0.4, 0.22
"""Change of x and y velocity in a second. Motion away from the camera is foreshortened."""
FLOW_NOISE = 0.05
"""Standard deviation of the velocity that optical flow measures."""
FLOW_DRIFT = 0.1
"""Standard deviation of a walker's position after a second of optical flow alone."""
COLOUR_TIME_CONSTANT_S = 2.0
"""Time constant of the colour histograms, longer than a passing occlusion."""
SIZE_TIME_CONSTANT_S = 2.5
"""Time constant of the size that the HOG-SVM measures, longer than a passing occlusion."""

# Association (association.py)

UNMATCHED_COST = 15.0
"""Cost of leaving a track unmatched. One true detection in 1,000 has a squared Mahalanobis distance over 14."""
MISMATCH_COST = 3.0
"""Cost of a match with a tentative or lost track, or with another class. It only breaks ties."""

# State transitions (lifecycle.py)

HOG_EVIDENCE = 1.4
"""Sum of evidence that confirms a track that has moved, without a detector."""
DETECTOR_EVIDENCE = 2.5
"""Sum of evidence that confirms a track that has moved, with a detector."""
CONFIDENT_MARGIN = 1.3
"""Minimum margin of an unoccluded person. Coats, balloons and furniture seldom sustain it."""
MIN_TRAVEL = 0.15
"""Displacement after which a track has moved."""
FULL_TRAVEL = 0.5
"""Displacement after which a track has travelled. Swaying objects stay below it."""
SMALL_SIZE_PX = 45.0
"""Size in the working image below which a box's position noise no longer shrinks with it."""
STATIONARY_S = 3.0
"""Time without movement after which a track is stationary."""
TENTATIVE_TIMEOUT_S = 0.25
"""Timeout of a tentative track without a measurement."""
UNOCCLUDED_TIMEOUT_S = 0.45
"""Timeout of an unoccluded track without a measurement."""
OCCLUSION_TIMEOUT_S = 2.0
"""Timeout of an occluded track without a measurement."""
LOST_TIMEOUT_S = 5.0
"""Time without a measurement after which a lost track is deleted."""
OCCLUSION_OVERLAP = 0.3
"""Overlap ratio at which a person loses one side of their outline, and may be missed."""
MAX_MISS_COUNT = 6
"""Number of consecutive misses after which a track on foreground is lost. It covers each rotation twice."""
MAX_TRACK_COUNT = 200
"""Maximum number of tracks. It bounds a frame's cost, far above the density at which people can be separated."""
DESCENT_SPEED = 0.22
"""Downward speed of the shoulders, in sizes per second, above which a person is sitting down, stooping or falling."""

# Requests (scheduler.py, detector_source.py)

SUBJECT_PX = 80
"""Size of a track in the detector's input."""
DIFFICULT_SUBJECT_PX = 170
"""Size in the detector's input of a near person who is backlit or not upright."""
MIN_SIZE_PX = 11.0
"""Minimum size in the working image of an object that can be classified."""
MAX_POSITION_ERROR = 0.06
"""Standard deviation of position at which a confirmed track is due. It is a seventh of a person's width."""
MIN_INTERVAL_S = 0.19
"""Minimum interval between requests for one track."""
MAX_INTERVAL_S = 3.0
"""Maximum interval between requests for a moving track."""
STATIONARY_INTERVAL_S = 120.0
"""Interval between requests for a track whose pixels are unchanged."""
BURST_S = 6.0
"""Capacity of the token bucket, in seconds of the detector's budget."""
MAX_BACKOFF = 4.0
"""Maximum backoff of a cell. Each rejection increases the backoff."""
BACKOFF_TIME_CONSTANT_S = 1200.0
"""Time constant with which the backoff decays."""
MAX_PENDING_COUNT = 3
"""Maximum number of pending requests."""
OVERLOAD_LATENCY_S = 2.0
"""Age of a pending request above which the detector is overloaded, as when busy cameras share a slow one."""
OVERLOAD_DURATION_S = 60.0
"""Time for which the detector then counts as overloaded. Fewer requests lower the latency, but not the cause."""
TIMEOUT_S = 20.0
"""Timeout of a pending request."""

# The stage (people.py)

MAX_FULL_SIZE_PX = 140_000
"""With no model, an image with more pixels is halved once. A second halving would raise the minimum person size."""
MIN_RATE_FPS = 3.0
"""Minimum frame rate. Below it, a walker moves more than their own width between frames."""
