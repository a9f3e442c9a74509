"""Decides, for each test, whether a check runs it. A pure function of the plain run and the config."""

from collections.abc import Collection
from itertools import dropwhile

from msgspec import Struct

from gpugate.checks.base import Check
from gpugate.model.enums import Reason
from gpugate.model.evidence import Evidence, Outcome, TestResult
from gpugate.model.names import matches_test
from gpugate.model.plan import Gate, Words


class TestPlan(Struct, frozen=True, kw_only=True):
    """Each collected test is in exactly one of `run`, `reused`, `left_out` and `elsewhere`."""

    __test__ = False

    run: Words
    left_out: dict[str, str]  # test, and the reason
    elsewhere: Words  # another shard has them
    nothing_to_check: str = ""
    reused: Words = ()


def plan_tests(gate: Gate, check: Check, plain: Evidence, selected: Collection[str], together: bool) -> TestPlan:
    """`selected` are the tests that the check's `select` keeps. With `together`, a test that cannot find anything
    runs all the same, because later tests may depend on it."""
    results: dict[str, list[TestResult]] = {}  # two tests can share an id
    for test in plain.tests:
        results.setdefault(test.id, []).append(test)
    watched = plain.activity.kernels.keys() - check.kernels_left_out.keys()
    unaffected = plain.activity.launches > 0 and not check.can_affect(plain.activity)
    nothing = (unaffected or (bool(check.kernels_left_out) and not watched)) and plain.fully_witnessed

    def reason_given(test: str) -> str | None:
        if test not in selected:
            return Reason.NOT_SELECTED
        asked = [result.work.left_out_of.get(gate.check) for result in results.get(test, ())]
        asked += [why for glob, why in gate.options.leave_out.items() if matches_test(test, glob)]
        blind = [check.cannot_judge(result.work) for result in results.get(test, ())]
        return next(filter(None, (*asked, *blind)), None)

    elsewhere = set(plain.elsewhere)
    ours = [test for test in dict.fromkeys((*plain.collected, *selected)) if test not in elsewhere]
    given = {test: reason for test in ours if (reason := reason_given(test))}
    idle = _idle_tests(check, plain, results, watched, nothing) if check.target == "device" else {}
    if together and not (nothing and idle.keys() == results.keys()):
        idle = {}
    # A test that is left out may have done shared work, as in a fixture. A later test then does it instead.
    worked = {test.id for test in plain.tests if test.spawns or not watched.isdisjoint(test.work.kernels)}
    heirs = dropwhile(lambda test: test.id not in given or test.id not in worked, plain.tests)
    for heir in heirs:
        idle.pop(heir.id, None)
    left_out = {test: str(reason) for test in ours if (reason := given.get(test) or idle.get(test))}
    return TestPlan(
        run=tuple(test for test in ours if test not in left_out),
        left_out=left_out,
        elsewhere=plain.elsewhere,
        nothing_to_check=check.nothing_to_check if nothing else "",
    )


def _idle_tests(
    check: Check, plain: Evidence, results: dict[str, list[TestResult]], watched: set[str], nothing: bool
) -> dict[str, Reason]:
    """The tests in which a device check cannot find anything."""
    # If no test launched a kernel, the check runs and reports that itself.
    if not plain.fully_witnessed or not (plain.shard or nothing or any(test.launches for test in plain.tests)):
        return {}
    by_kernel = check.kernels_only or watched != plain.activity.kernels.keys()
    # A kernel that is launched between tests, as on import, needs a process whichever tests it has.
    by_kernel &= watched <= {kernel for test in plain.tests for kernel in test.work.kernels}

    def reason(test: TestResult) -> Reason | None:
        # Only a test that passed has shown all that it does. One that skips is not worth a process of its own.
        if test.spawns or not (test.outcome is Outcome.PASSED or (nothing and test.outcome is Outcome.SKIPPED)):
            return None
        if not test.calls:
            return Reason.UNTOUCHED
        if not check.can_affect(test.work):
            return Reason.UNAFFECTED
        return Reason.NO_WATCHED_KERNEL if by_kernel and watched.isdisjoint(test.work.kernels) else None

    reasons = {test: [*map(reason, namesakes)] for test, namesakes in results.items()}
    return {test: why[0] for test, why in reasons.items() if why[0] and all(why)}
