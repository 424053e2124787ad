"""Working through many cases, and naming all that are at fault rather than the first."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import TypeVar

from nnunetv2_alkunet.core.errors import AlkunetError, name_some
from nnunetv2_alkunet.core.threads import cores

Result = TypeVar("Result")

MAX_THREADS = 8
"""Each holds a case's masks, which for whole scans are 80 MB apiece."""
SLOW_CASE_SECONDS = 0.03
"""A quicker case is mostly Python, and threads would only queue for the interpreter."""
_FAULTS_SHOWN = 3


def map_cases(work: Callable[[str], Result], cases: Iterable[str]) -> dict[str, Result]:
    """`work` of each case, in order; on threads once the cases prove slow enough to gain from them."""
    faults: dict[str, AlkunetError] = {}
    results: dict[str, Result] = {}

    def attempt(case: str) -> None:
        try:
            results[case] = work(case)
        except AlkunetError as error:
            faults[case] = error

    cases = list(cases)
    remaining = iter(cases)
    slow_in_a_row = 0
    for case in remaining:
        start = perf_counter()
        attempt(case)
        slow_in_a_row = slow_in_a_row + 1 if perf_counter() - start > SLOW_CASE_SECONDS else 0
        if slow_in_a_row == 3:
            with ThreadPoolExecutor(min(MAX_THREADS, cores())) as pool:
                list(pool.map(attempt, remaining))
    if faults:
        causes = "".join(f"\n  {faults[case]}" for case in sorted(faults)[:_FAULTS_SHOWN])
        raise AlkunetError(f"{len(faults)} of {len(cases)} cases cannot be scored: {name_some(faults)}.{causes}")
    return {case: results[case] for case in cases}
