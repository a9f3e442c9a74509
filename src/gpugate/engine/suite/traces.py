"""Traces a suite's GPU work, twice, for all the checks that can reuse results."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from gpugate.checks.base import Check, Setting
from gpugate.checks.trace.fingerprint import doubt_about
from gpugate.checks.trace.pairing import linked
from gpugate.checks.trace.reading import NO_TRACE, Trace
from gpugate.checks.trace.sharing import Turn
from gpugate.checks.trace.tracer import STACK_FILLS, Images, Tracer
from gpugate.engine.scheduler import side_by_side
from gpugate.engine.suite import compare, partition
from gpugate.engine.suite.jobs import Jobs
from gpugate.engine.suite.plan import TestPlan
from gpugate.model.enums import Reason
from gpugate.model.evidence import Ending, Evidence, Outcome, TestResult
from gpugate.model.job import JobResult, Share
from gpugate.model.names import digest
from gpugate.model.reuse import OUTSIDE, Aspect
from gpugate.project.test_files import TestFiles

TIMEOUT_FACTOR = 3
_IDLE = (Reason.UNAFFECTED, Reason.NO_WATCHED_KERNEL)  # for one check, and not for another


class Traced(NamedTuple):
    first: Trace
    second: Trace
    doubt: str  # why the two are no fingerprint
    result: TestResult | None = None  # if it ended as in the plain run, both times
    spawns: bool = False  # it must run, but what a lost child does cannot reach the tests after it
    complete: bool = False  # both traces have all its own work, though that may vary


def traces(jobs: Jobs, setting: Setting, plain: Evidence, plan: TestPlan, whole: bool) -> dict[str, Traced]:
    """By test. These runs are never judged: whatever goes wrong in them only keeps tests from being reused.

    `whole` is for tests that need each other: they are traced in one process, with those that never touch CUDA.
    """
    # A left-out test's shared work, as in a fixture, must fall to the test that does it under the check. An idle test
    # has none that the check watches, and with those in, most checks can share their traces.
    idle = (*_IDLE, Reason.UNTOUCHED) if whole else _IDLE
    without = (*plan.elsewhere, *(test for test, reason in plan.left_out.items() if reason not in idle))
    unwanted = set(without)
    wanted = [test for test in plain.tests if test.id not in unwanted]
    chatty = tuple(test.id for test in partition.chatty(wanted, Check(setting), 1 if whole else jobs.most_processes))
    twice, usual = partial(_twice, jobs, setting, plain), Share(without=(*without, *chatty))
    if not chatty:
        return twice(usual)
    # They take turns on the GPU, but one is read while the other runs.
    found, apart = side_by_side(twice, (usual, Share(only=chatty, company=jobs.gpus)))
    unowned = apart[OUTSIDE].doubt or apart[OUTSIDE].first.aspects  # no fingerprint would have that work
    return found if unowned else found | {test: apart[test] for test in chatty}


def _twice(jobs: Jobs, setting: Setting, plain: Evidence, share: Share) -> dict[str, Traced]:
    def run(stack_fill: int) -> tuple[JobResult, dict[str, Trace], list[list[Turn]]]:
        tracer = Tracer(setting, stack_fill)
        result = jobs.unjudged(TIMEOUT_FACTOR).run(tracer, [share])
        return result, *tracer.traces(jobs.context.once("images", Images))

    def run_both() -> dict[str, Traced]:
        results, found, turns = zip(*side_by_side(run, STACK_FILLS), strict=True)
        return _paired(jobs, plain, results, [*map(linked, found, turns, reversed(found))])

    return jobs.context.once(("traces", plain.gate, jobs.gate.options.select, share), run_both)


def _paired(
    jobs: Jobs, plain: Evidence, runs: Sequence[JobResult], found: Sequence[dict[str, Trace]]
) -> dict[str, Traced]:
    context = jobs.context
    files = context.once("test files", lambda: TestFiles(context.project.root, context.source.files))
    root = f"{context.toolchain(jobs.gate.variant).path(context.project.root)}/"
    results: dict[str, list[TestResult]] = {}
    commands, spoilt = {}, set[str]()
    for process in (*plain.processes, *(each for result in runs for each in result.processes)):
        for test in process.tests:
            results.setdefault(test.id, []).append(test)
            commands[test.id] = [word.removeprefix(root).removeprefix("./") for word in process.command]
        if process.exit.ending is not Ending.EXITED or process.complaint or any(each.gap for each in process.readings):
            spoilt |= {test.id for test in process.tests}
    # Such a test needs one that the traces lack. The check would notice that, and run the suite again whole.
    passed = {test.id: test for test in plain.tests if test.outcome is Outcome.PASSED}
    short = {test for result in runs for test, _ in compare.lost_launches(passed, result.tests)}
    if any(compare.lost_in_fixtures(passed, result) for result in runs):
        short |= passed.keys()

    def traced(test: str) -> Traced:
        first, second = (each.get(test, NO_TRACE) for each in found)
        if test == OUTSIDE:
            return Traced(first, second, doubt_about(first, second))
        written = {Aspect.FILES: digest([(f, context.source.files[f]) for f in files.of(test, commands[test])])}
        first, second = (replace(each, aspects=each.aspects | written) for each in (first, second))
        same = results[test]
        if test in spoilt or len(same) != 1 + len(runs):
            return Traced(first, second, "its process did not end well, or ran it twice")
        if test in short:
            return Traced(first, second, doubt_about(first, second) or "it launches less than in the plain run")
        spawns = any(each.spawns for each in same[1:])  # the plain run also starts the compilers for a JIT's cache
        outcomes = {each.outcome for each in same}
        steady = outcomes in ({Outcome.PASSED}, {Outcome.SKIPPED}) and not any(each.reruns for each in same)
        result = same[-1] if steady and not spawns else None
        complete = steady and not (first.doubt or second.doubt)
        return Traced(first, second, doubt_about(first, second), result, spawns, complete)

    return {test: traced(test) for test in (OUTSIDE, *results)}
