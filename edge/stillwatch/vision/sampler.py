"""Frame rate limiting, and the timing constants shared by the stages."""

import math

MAX_RATE_FPS = 10.0
"""Maximum analysis rate. A sprinter moves under half a body height per frame, so a higher rate only costs CPU."""
REDUCED_RATE_PERIOD_S = 0.13
"""Minimum interval between tracked frames while no object is fast, which gives about 5 fps."""
IDLE_PERIOD_S = 3.5
"""Interval at which the tracking and crowd stages run in an empty, static scene, to adapt to the illumination."""
FAST_SPEED_THRESHOLD = 1.3
"""Speed above which an object is fast, in multiples of its size per second. For a person, it is a brisk walk."""
MAX_GAP_S = 1.5
"""Maximum interval between two frames that are compared for motion."""
MAX_OUTAGE_S = 30.0
"""Maximum outage across which tracks, timers and open events are retained. It allows a camera to reconnect."""


class FrameSampler:
    """Rate limiter that reduces faster input to a mean of `rate_fps`, and accepts every frame of slower input."""

    def __init__(self, rate_fps: float) -> None:
        self._period_s = 1 / rate_fps
        self._due_s = -math.inf

    def accept_frame(self, time_s: float) -> bool:
        """Return True, and advance the schedule, if the frame at `time_s` is to be analysed."""
        # Accept a frame up to 0.3 periods early. Otherwise jitter would halve an input rate equal to `rate_fps`.
        if time_s < self._due_s - 0.3 * self._period_s:
            return False
        is_late = time_s > self._due_s + 0.7 * self._period_s
        self._due_s = (time_s if is_late else self._due_s) + self._period_s
        return True
