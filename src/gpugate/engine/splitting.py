"""What the plain run teaches about how to run a check: what to leave out, and how to split the rest."""

import heapq
import re

from gpugate.checks.plain import Check
from gpugate.model.evidence import Ending, Evidence, Outcome, Process, TestResult, combined
from gpugate.model.job import JobResult, Share
from gpugate.model.words import Cause, Kind

UNTOUCHED = "it never touched CUDA in the plain run"
SECONDS_WORTH_A_PROCESS = 2.0  # about what Python takes to start under the sanitizer

_OUT_OF_MEMORY = re.compile(r"out.?of.?memory|MemoryError|MemoryAllocation|allocate enough memory|bad_alloc", re.I)


def results_of(evidence: Evidence) -> list[TestResult]:
    return [test for process in evidence.processes for test in process.tests]


def fully_witnessed(plain: Evidence) -> bool:
    return plain.witnessed and not any(reading.gap for process in plain.processes for reading in process.readings)


def untouched(plain: Evidence) -> dict[str, str]:
    """Only a test that passed has shown all that it does. If none launched, the check is left to say so itself."""
    tests = results_of(plain)
    if not fully_witnessed(plain) or not (plain.shard or any(test.launches for test in tests)):
        return {}
    return {test.id: UNTOUCHED for test in tests if test.outcome is Outcome.PASSED and not (test.calls or test.spawns)}


def cleared(plain: Evidence, processes: list[Process]) -> tuple[list[Process], dict[str, str]]:
    """A CTest test that stayed in on a doubt is left out after all, once the tool too has seen no CUDA in it."""
    doubted = {t.id for t in results_of(plain) if t.spawns and not t.calls and t.outcome is Outcome.PASSED}
    kept, left_out = [], {}
    for process in processes:
        idle = process.readings and all(r.refusal and r.refusal.cause is Cause.NO_CUDA_CALL for r in process.readings)
        if idle and len(process.tests) == 1 and process.tests[0].id in doubted:
            left_out[process.tests[0].id] = UNTOUCHED
        else:
            kept.append(process)
    return kept, left_out


def launchers(plain: Evidence) -> dict[str, bool]:
    ran = (test for test in results_of(plain) if test.outcome is Outcome.PASSED)
    return {test.id: test.launches > test.fixture_launches for test in ran if test.launches}


def split(plain: Evidence, check: Check, whole: Share, most: int) -> list[Share]:
    """Longest first, each to the process with least to do.

    Only the host's part of the time is counted. Kernels that fill the GPU gain nothing from more processes.
    """
    kernels = combined(process.activity for process in plain.processes).kernels
    checked = sum(seen.count for name, seen in kernels.items() if name not in check.kernels_left_out)
    per_launch = check.launch_seconds * checked / max(1, sum(seen.count for seen in kernels.values()))
    without = set(whole.without)
    costs = {t.id: t.seconds + t.launches * per_launch for t in results_of(plain) if t.id not in without}
    count = min(most, len(costs), int(sum(costs.values()) / SECONDS_WORTH_A_PROCESS))
    if count < 2 or whole.only is not None:
        return [whole]
    loads: list[tuple[float, int, list[str]]] = [(0.0, index, []) for index in range(count)]
    for test in sorted(costs, key=lambda test: -costs[test]):
        load, index, tests = loads[0]
        tests.append(test)
        heapq.heapreplace(loads, (load + costs[test], index, tests))
    _, *others = (tuple(tests) for *_, tests in sorted(loads))
    # The first also takes any test that the plain run did not have.
    first = Share(without=(*whole.without, *(test for tests in others for test in tests)))
    return [first, *(Share(only=tests) for tests in others)]


def starved(result: JobResult) -> bool:
    """It ran out of time or memory, and nothing else is wrong with it."""
    short = False
    for process in result.processes:
        failures = [test.message or process.output for test in process.tests if test.outcome is Outcome.FAILED]
        gaps = [reading.gap.line for reading in process.readings if reading.gap]
        out_of_memory = process.exit.status == -9 or any(
            _OUT_OF_MEMORY.search(text)
            for text in (*gaps, *failures, process.output if failures or process.complaint else "")
        )
        kinds = {finding.kind for reading in process.readings for finding in reading.findings}
        if kinds - {Kind.API_ERROR, Kind.EXIT_STATUS, Kind.CRASH, Kind.LEAK} or (failures and not out_of_memory):
            return False
        short |= out_of_memory or process.exit.ending is Ending.TIMEOUT
    return short
