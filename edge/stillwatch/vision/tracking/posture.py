"""Box adjustment for a person who sits down, stoops or falls, until the detector measures the new pose."""

import numpy as np

from stillwatch.vision.geometry import intersect_boxes, to_slices
from stillwatch.vision.kernel import UInt8Array
from stillwatch.vision.tracking import tuning
from stillwatch.vision.tracking.track import TrackRecord


def follow_posture(track: TrackRecord, mask: UInt8Array, time_s: float, elapsed_s: float) -> None:
    """Lower the top of `track` by its optical flow, and then to the foreground in `mask`."""
    if track.label != "person" or track.overlap >= 0.2 or track.size < len(mask) / 8:
        return
    left, top, right, bottom = track.box
    if track.descent_px_s > tuning.DESCENT_SPEED * track.size and not track.is_approaching:
        # The prediction moved the whole box, but the head descends much further than the feet.
        step_px = track.descent_px_s * elapsed_s
        top += step_px - track.y.velocity * elapsed_s
        bottom = top + max(track.height - 0.7 * step_px, 0.4 * track.size)
        left -= step_px / 4
        right += step_px / 4
        track.y.velocity = 0.0
        track.x.position_variance += (2 * step_px) ** 2
        track.y.position_variance += step_px**2
        track.descended_s = time_s
        track.has_travelled |= bool(track.id)
    elif time_s - track.descended_s > 1.5:
        return
    left, top, right, bottom = box = intersect_boxes((left, top, right, bottom), (0.0, 0.0, mask.shape[1], len(mask)))
    if min(right - left, bottom - top) < max(0.2 * track.size, 2):
        return
    # Optical flow loses a body that falls fast.
    row_sums = mask[to_slices(box)].mean(axis=1)
    step_px = min(float(np.argmax(row_sums > 0.2 * row_sums.max())), bottom - top - 0.3 * track.size)
    if row_sums.max() > 0.15 * 255 and step_px > 0.05 * track.size:
        top += step_px
        track.descent_px_s += step_px / elapsed_s
    track.set_box((left, top, right, bottom))
