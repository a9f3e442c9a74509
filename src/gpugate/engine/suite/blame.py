"""Turns the tests that a disturbance failed into findings. Each must pass without it, and fail with it again."""

from functools import partial

from msgspec.structs import replace

from gpugate.checks.base import Check
from gpugate.checks.disturbance.check import Disturbance
from gpugate.engine.scheduler import side_by_side
from gpugate.engine.suite.jobs import Jobs
from gpugate.engine.suite.retry import Retries
from gpugate.model.enums import Reason
from gpugate.model.evidence import Ending, Outcome, Process, Reading, Trait
from gpugate.model.job import JobResult, Share
from gpugate.model.names import listed

MAX_BLAMED = 20  # tests; any more stay failures with no finding
MAX_NARROWED = 5  # of those, how many get the further reruns that name an allocation, a kernel or a stream's work


def blame(jobs: Jobs, check: Disturbance, retries: Retries, result: JobResult) -> JobResult:
    """A blamed test's failure gives way to its finding, so that a suppression or the baseline can speak of it."""
    ended = (process for process in result.processes if process.exit.ending is Ending.EXITED)
    failed = {test.id: test for process in ended for test in process.troubled if retries.passed_plainly(test.id)}
    tests = list(failed)[:MAX_BLAMED]

    def examine(test: str) -> tuple[Process, ...] | str:
        """The undisturbed run with the finding, or why there is none."""
        profiled = Trait.PROFILED in failed[test].work.traits
        for form in (check,) if check.keeps_pools else (check, check.with_pools()):
            control = jobs.run(form.undisturbed(profiled=profiled), [Share(only=(test,))])
            if not control.obstacle and _outcomes(control, test) == {Outcome.PASSED}:
                break
        else:
            if control.obstacle or any(each.exit.ending is Ending.INTERRUPTED for each in control.processes):
                return "They could not be run again"
            if profiled and Outcome.FAILED in _outcomes(control, test):
                return Reason.PROFILED_KERNELS
            return "They do not pass alone with nothing disturbed either"
        finding = form.explain(partial(_fails, jobs, test), narrow=tests.index(test) < MAX_NARROWED)
        if not finding:
            return "They did not fail again when run alone"
        finding = replace(finding, test=test, failure=failed[test].message or "it ended its process")
        *others, last = control.processes
        return *others, replace(last, readings=(*last.readings, Reading(findings=(finding,))))

    outcomes = dict(zip(tests, side_by_side(examine, tests), strict=True))
    blamed = {test: outcome for test, outcome in outcomes.items() if not isinstance(outcome, str)}
    left_out = {test: str(outcomes.pop(test)) for test in tests if outcomes[test] is Reason.PROFILED_KERNELS}
    notes = [
        f"No finding for {listed(test for test in outcomes if outcomes[test] == why)}. {why}."
        for why in dict.fromkeys(outcome for outcome in outcomes.values() if isinstance(outcome, str))
    ]
    if len(failed) > len(tests):
        notes.append(f"Only the first {MAX_BLAMED} tests that failed were run again to find out why.")
    rest = retries.without(replace(result, left_out=result.left_out | left_out), {*blamed, *left_out})
    processes = (process for each in blamed.values() for process in each)
    return replace(rest, processes=(*rest.processes, *processes), notes=(*rest.notes, *notes))


def _fails(jobs: Jobs, test: str, check: Check) -> bool:
    result = jobs.run(check, [Share(only=(test,))])
    return not result.obstacle and not _outcomes(result, test).isdisjoint((Outcome.FAILED, Outcome.UNFINISHED))


def _outcomes(result: JobResult, test: str) -> set[Outcome]:
    return {each.outcome for each in result.tests if each.id == test}
