"""Using the cores, and overlapping file work with the device's."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    """Those that this process may use, which on a cluster's node are fewer than it has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def mapped_ahead(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    ahead: int | None = None,
    stop: Event | None = None,
) -> Iterator[Result]:
    """`map` in threads, in order. At most `ahead` results are under way or waiting, so memory stays bounded.

    `stop` is set when no more results are wanted, as after Ctrl-C. Long calls should heed it, as they are waited for.
    """
    pool, pending = ThreadPoolExecutor(threads), deque[Future[Result]]()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= (ahead or 2 * threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        if stop:
            stop.set()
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
