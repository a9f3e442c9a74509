"""Splits a check's tests over processes, by what they cost in the plain run."""

import heapq
import math
from collections.abc import Sequence

from gpugate.checks.base import Check
from gpugate.model.evidence import TestResult
from gpugate.model.plan import Words

# Measured on an H200: see docs/speed.md.
START_SECONDS = 1.0  # what one more process for each tool costs the others, since CUDA starts them one at a time
LAUNCHERS_PER_GPU = 4  # more processes than these make no more launches in a second
MEMORY_OVERHEAD = 1.25  # a tool's own records, over the memory that they describe
LARGE, POOL = 0.06, 0.45  # of a GPU's memory. RMM reserves half of it ahead, and JAX three quarters
# Measured on an H100: see docs/ctest.md.
SWITCH_SECONDS = 0.0001  # what a driver call costs on average while the GPU must switch between processes
CHATTY_CALLS, CHATTY_SLOWDOWN = 5000, 3  # a test with so many calls, which that would slow so many times
WORTH_QUIET_SECONDS = 10  # the least that all such tests must lose, to pay for leaving the other cores idle


def memory_needs(tests: Sequence[TestResult]) -> dict[str, float]:
    """The share of a GPU's memory that each test needs under a check.

    The plain run measures the whole GPU, so the least that was ever in use is taken to be other processes'. A pool is
    off under a check; a test that really needs that much is run again alone if it runs short.
    """
    floor = min(filter(None, (test.work.gpu_memory for test in tests)), default=0)
    used = {test.id: max(0, test.work.gpu_memory - floor) for test in tests}
    return {test: MEMORY_OVERHEAD * share if share < POOL else 0 for test, share in used.items()}


def split(tests: Sequence[TestResult], needs: dict[str, float], check: Check, cores: int, gpus: int) -> list[Words]:
    """The tests of each process. Large tests are kept apart, so that the others do not wait for room on the GPU."""
    large = [test for test in tests if needs[test.id] > LARGE] if cores > 1 else []
    small = [test for test in tests if needs[test.id] <= LARGE or not large]
    if not large:
        return _balance(small, check, cores, gpus)
    room = max(1, int(gpus / 2 / max(needs[test.id] for test in large)))  # the other checks want their half
    return _balance(small, check, cores - 1, gpus) * bool(small) + _balance(large, check, min(cores, room), gpus)


def chatty(tests: Sequence[TestResult], check: Check, cores: int) -> list[TestResult]:
    """The tests that wait for the GPU so often that they end sooner one after another than side by side. Python is not
    judged, since most of its calls never reach the GPU."""
    free = (test for test in tests if not (test.work.takes_turns or test.hides_tests))
    found = [t for t in free if t.calls >= max(CHATTY_CALLS, CHATTY_SLOWDOWN * t.seconds / SWITCH_SECONDS)]
    return [] if cores == 1 or check.setting.python_hosted or _switching(found) < WORTH_QUIET_SECONDS else found


def split_chatty(tests: Sequence[TestResult], check: Check, cores: int, gpus: int) -> list[Words]:
    """The chatty tests get only as many processes as keep the GPU busy."""
    if not (found := chatty(tests, check, cores)):
        return []
    alone = sum(test.seconds + _launch_cost(test, check) for test in found)
    return _balance(found, check, min(cores, gpus * max(1, int(alone / _switching(found)))), gpus)


def _switching(tests: Sequence[TestResult]) -> float:
    return SWITCH_SECONDS * sum(test.calls for test in tests)


def _launch_cost(test: TestResult, check: Check) -> float:
    """Only the host's time is counted, since processes share the GPU's."""
    return check.launch_seconds * sum(n for k, n in test.work.launches.items() if k not in check.kernels_left_out)


def _balance(tests: Sequence[TestResult], check: Check, most: int, gpus: int) -> list[Words]:
    """The longest test goes first, to the process with least to do. The idlest process is listed first."""
    launch_costs = {test.id: _launch_cost(test, check) for test in tests}
    seconds = {test.id: test.seconds - test.work.tuning_seconds + launch_costs[test.id] for test in tests}
    work, launching = sum(seconds.values()), sum(launch_costs.values())
    soonest = math.sqrt(max(0, work) / START_SECONDS)  # where `work / count + START_SECONDS * count` is least
    useful = LAUNCHERS_PER_GPU * gpus * work / launching if launching else math.inf
    count = max(1, round(min(most, len(seconds), soonest, useful)))
    loads: list[tuple[float, int, list[str]]] = [(0.0, index, []) for index in range(count)]
    for test in sorted(seconds, key=lambda test: -seconds[test]):
        load, index, share = loads[0]
        share.append(test)
        heapq.heapreplace(loads, (load + seconds[test], index, share))
    return [tuple(share) for *_, share in sorted(loads) if share or count == 1]
