"""Overlapping file work with the device's."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def mapped_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int | None = None
) -> Iterator[Result]:
    """`map` in threads, in order. At most `ahead` results are under way or waiting, so memory stays bounded."""
    pool, pending = ThreadPoolExecutor(threads), deque[Future[Result]]()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= (ahead or 2 * threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def forked(items: Iterator[Item], count: int) -> list[Iterator[Item]]:
    """`itertools.tee`, except that an item is let go once all have seen it. `tee` holds dozens, and scans are large."""
    queues: list[deque[Item]] = [deque() for _ in range(count)]

    def branch(own: deque[Item]) -> Iterator[Item]:
        while True:
            if not own:
                try:
                    item = next(items)
                except StopIteration:
                    return
                for queue in queues:
                    queue.append(item)
            yield own.popleft()

    return [branch(queue) for queue in queues]
