"""State of the view check that persists across pipelines."""

from collections.abc import Sequence
from typing import NamedTuple

from stillwatch.vision.kernel import UInt8Array


class ViewMemory(NamedTuple):
    """Run-time state of the view check. Images are uint8 luma of `landmarks.SIZE`."""

    references: Sequence[UInt8Array] = ()
    """Reference views that are not a model's. Without a model, the first is the view that zones and masks refer to."""
    unconfirmed: UInt8Array | None = None
    """The view that is being watched because none of `references` was found, until the owner confirms it."""
    blackout_count: int = 0
    """Number of times that the image went black and returned to the same view, up to `ROUTINE_BLACKOUT_COUNT`."""
    is_settled: bool = True
    """False while the first reference view is still being refined."""
