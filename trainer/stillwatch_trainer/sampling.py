"""Uniform sampling of a stream of unknown length in bounded memory."""

from typing import Generic, TypeVar

Item = TypeVar("Item")


class EvenSample(Generic[Item]):
    """An evenly spaced sample of `min_count` to `2 * min_count` items. On overflow, the stride doubles."""

    def __init__(self, min_count: int) -> None:
        self.items: list[Item] = []
        self._max_count = 2 * min_count
        self._stride = 1
        self._stream_index = -1

    def should_add_next(self) -> bool:
        """Return True if the stream's next item should be passed to `add_item`. Call this once for each item."""
        self._stream_index += 1
        return self._stream_index % self._stride == 0

    def add_item(self, item: Item) -> None:
        """Add `item`, and discard every second item if there are then more than `2 * min_count`."""
        self.items.append(item)
        if len(self.items) > self._max_count:
            self.items = self.items[::2]
            self._stride *= 2
