"""Running one function over many items in worker processes, with a progress bar."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from functools import cache
from typing import Any

import joblib
from tqdm import tqdm

from nnunetv2_alkunet.core.errors import AlkunetError

_MOST_WORKERS_UNASKED = 8
_WATCH_SECONDS = 0.1


def parallel_map(
    function: Callable[[Any], Any], items: Sequence[Any], *, title: str, workers: int | None, worth_a_worker: int
) -> Iterator[Any]:
    """Yield the results in order. Unless `workers` says otherwise, a process starts for each `worth_a_worker` items."""
    if workers is None:
        workers = min(joblib.cpu_count(), _MOST_WORKERS_UNASKED, max(len(items) // worth_a_worker, 1))
    if workers < 1:
        raise AlkunetError(f"--workers is {workers}. Choose 1 or more.")
    run = joblib.Parallel(min(workers, len(items)) or 1, "loky", return_as="generator", max_nbytes=None)
    try:
        results = run(joblib.delayed(_for_parent)(os.getpid(), function, item) for item in items)
        yield from tqdm(results, title, len(items), disable=None)
    except BrokenExecutor:
        raise AlkunetError(
            "A worker process was killed, most likely for lack of memory. Run the command again with fewer --workers; "
            "it resumes."
        ) from None


def _for_parent(parent: int, function: Callable[[Any], Any], item: Any) -> Any:
    if os.name == "posix" and os.getpid() != parent:
        _end_with(parent)
    return function(item)


@cache
def _end_with(parent: int) -> None:
    """A killed command's workers would go on writing into the folder that its next run holds."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
