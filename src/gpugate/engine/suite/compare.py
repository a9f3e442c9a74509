"""Holds what an attempt did against the plain run. These are the facts on which a second attempt may be made."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from gpugate.model.enums import Cause, Kind
from gpugate.model.evidence import Ending, Finding, Outcome, Process, TestResult, Trait
from gpugate.model.job import JobResult
from gpugate.verdicts.judge import provokable

Counts = Callable[[Finding], bool]
"""Whether a finding would fail the gate: it is neither suppressed nor expected."""

Passed = dict[str, TestResult]
"""The tests that passed in the plain run."""


def findings(processes: Iterable[Process], counts: Counts) -> Iterator[Finding]:
    found = (finding for process in processes for reading in process.readings for finding in reading.findings)
    return (finding for finding in found if finding.kind is not Kind.EXIT_STATUS and counts(finding))


def _shows_a_fault(process: Process, counts: Counts) -> bool:
    """A crash, a leak or an API error can follow from any failed test. Another finding stands however the test ran."""
    return any(f.kind not in (Kind.CRASH, Kind.LEAK) and not provokable(f) for f in findings([process], counts))


def _is_clean(process: Process, counts: Counts) -> bool:
    return not (process.troubled or process.complaint or any(findings([process], counts)))


def starved(result: JobResult, counts: Counts) -> bool:
    """The driver or the tool says that memory ran out, and that explains everything that went wrong."""

    def explained(process: Process) -> bool:
        if process.exit.ending is not Ending.EXITED or _shows_a_fault(process, counts):
            return False
        if any(reading.out_of_memory for reading in process.readings):
            return True
        if not process.tests:
            return Trait.OUT_OF_MEMORY in process.activity.traits
        # A C++ program tends to abort where a Python test would fail.
        died = [test for test in process.troubled if test.program and test.outcome is Outcome.UNFINISHED]
        short = [
            (test.outcome is Outcome.FAILED or test in died) and Trait.OUT_OF_MEMORY in test.work.traits
            for test in process.troubled
        ]
        return bool(short) and all(short) and (bool(died) or not process.complaint)

    def went_wrong(process: Process) -> bool:
        stopped = process.exit.ending is not Ending.EXITED or any(r.out_of_memory for r in process.readings)
        return stopped or not _is_clean(process, counts)

    suspects = list(filter(went_wrong, result.processes))
    return bool(suspects) and all(map(explained, suspects))


def short_alone_too(crowded: JobResult, alone: JobResult) -> bool:
    """An allocation that also fails on an idle machine was not a neighbour's doing, and so explains nothing."""
    troubled = {test.id for process in crowded.processes for test in process.troubled}
    return any(test.id in troubled and Trait.OUT_OF_MEMORY in test.work.traits for test in alone.tests)


def did_worse(passed: Passed, tests: Iterable[TestResult]) -> set[str]:
    """Tests that passed in the plain run and not here."""
    return {test.id for test in tests if test.id in passed and test.outcome is not Outcome.PASSED}


def lost_launches(passed: Passed, tests: Iterable[TestResult]) -> dict[tuple[str, str], int]:
    """For each test and kernel with fewer launches here than in the plain run, the launches here."""
    lost: dict[tuple[str, str], int] = {}
    for test in tests:
        if test.outcome is Outcome.PASSED and (before := passed.get(test.id)):
            then, now = before.work, test.work
            # A library may well choose another of its kernels, so only their total is compared.
            kernels = (k for k in then.launches if not then.kernels[k].foreign or now.total < then.total)
            lost |= {(test.id, k): now.launches.get(k, 0) for k in kernels if now.launches.get(k, 0) < then.launches[k]}
    return lost


def lost_in_fixtures(passed: Passed, result: JobResult) -> list[str]:
    """Own kernels that fixtures launched less often here. Only totals compare, since tests share fixtures."""
    # Autotuning counts as a fixture's work, and is cut short under a check.
    before = (passed[test.id] for test in result.tests if test.id in passed)
    then = _fixture_launches(test for test in before if not test.work.tuning_seconds)
    return sorted(then - _fixture_launches(result.tests))


def _fixture_launches(tests: Iterable[TestResult]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for work in (test.work for test in tests):
        totals.update({k: each.count - work.launches.get(k, 0) for k, each in work.kernels.items() if not each.foreign})
    return totals


def may_be_replaced(passed: Passed, process: Process, counts: Counts) -> bool:
    """It ran to its end under the check, and has nothing against the project but tests that did worse."""
    refused = (r.refusal and r.refusal.cause is not Cause.NO_CUDA_CALL for r in process.readings)
    if process.exit.ending is not Ending.EXITED or any(refused) or any(r.gap for r in process.readings):
        return False
    if not (worse := did_worse(passed, process.tests)):
        return _is_clean(process, counts)
    died_in_a_test = any(test.outcome is Outcome.UNFINISHED for test in process.tests)
    if (process.complaint and not died_in_a_test) or _shows_a_fault(process, counts):
        return False
    blamed = {test for each in findings([process], counts) for test in (each.test, *each.other_tests)}
    return blamed | {test.id for test in process.troubled} <= worse


def only_leaks(result: JobResult, counts: Counts) -> bool:
    """It ran to its end, and has nothing against the project but leaks."""

    def is_other_fault(finding: Finding) -> bool:
        return finding.kind is not Kind.LEAK and counts(finding)

    sound = all(may_be_replaced({}, process, is_other_fault) for process in result.processes)
    return sound and any(findings(result.processes, counts))
