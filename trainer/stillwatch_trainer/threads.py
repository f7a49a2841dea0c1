"""Thread pools for decoding, decompression and detector inference, all of which release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

_Item = TypeVar("_Item")

WORKER_COUNT = min(os.cpu_count() or 1, 4)
"""Maximum number of items processed concurrently. Each detector call uses about 100 MB."""
BATCH_SIZE = 16
"""Number of items passed between threads at a time. Two batches of 4K frames use 400 MB."""


def read_ahead(items: Iterable[_Item]) -> Iterator[_Item]:
    """Yield `items` in order, while another thread prefetches the next `BATCH_SIZE`."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as pool:
        next_batch = pool.submit(lambda: list(islice(iterator, BATCH_SIZE)))
        while batch := next_batch.result():
            next_batch = pool.submit(lambda: list(islice(iterator, BATCH_SIZE)))
            yield from batch


def run_in_parallel(function: Callable[[_Item], None], items: Iterable[_Item]) -> None:
    """Call `function` on each of `items` in `WORKER_COUNT` threads, consuming `items` only as calls complete."""
    pending_futures = deque[Future[None]]()
    with ThreadPoolExecutor(WORKER_COUNT) as pool:
        for item in items:
            pending_futures.append(pool.submit(function, item))
            if len(pending_futures) > WORKER_COUNT:
                pending_futures.popleft().result()
        for future in pending_futures:
            future.result()
