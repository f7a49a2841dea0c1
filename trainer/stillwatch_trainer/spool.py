"""Disk-backed storage of features, so that memory use does not grow with the footage's duration."""

import os
import pickle
import zlib
from collections.abc import Iterator
from typing import IO, Generic, TypeVar

from stillwatch_trainer.threads import read_ahead

Item = TypeVar("Item")


class Spool(Generic[Item]):
    """An append-only list in a temporary file. Append all items first, and use one iterator at a time."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._extents: list[tuple[int, int]] = []
        """Offset and length of each item in the file, in bytes."""

    def append(self, item: Item) -> None:
        """Pickle and compress `item`, and write it at the end of the file."""
        compressed_bytes = zlib.compress(pickle.dumps(item), 1)
        self._extents.append((self._file.seek(0, os.SEEK_END), len(compressed_bytes)))
        self._file.write(compressed_bytes)

    def __len__(self) -> int:
        return len(self._extents)

    def __iter__(self) -> Iterator[Item]:
        return read_ahead(self._read_items())

    def _read_items(self) -> Iterator[Item]:
        for offset, length in self._extents:
            self._file.seek(offset)
            yield pickle.loads(zlib.decompress(self._file.read(length)))
