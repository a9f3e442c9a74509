"""Runs a suite, plainly or under one check, and turns what its processes recorded into evidence."""

import itertools
from collections.abc import Callable

from msgspec.structs import replace

from gpugate.checks.base import Check
from gpugate.checks.disturbance.check import Disturbance
from gpugate.engine.canaries import prove
from gpugate.engine.suite import compare, deadlines, partition
from gpugate.engine.suite.blame import blame
from gpugate.engine.suite.cover import covering
from gpugate.engine.suite.jobs import Jobs
from gpugate.engine.suite.plan import TestPlan, plan_tests
from gpugate.engine.suite.retry import Retries
from gpugate.engine.suite.reuse import Reuse
from gpugate.model.enums import Cause, Reason
from gpugate.model.evidence import Ending, Evidence, Outcome, Process
from gpugate.model.job import JobResult, Share
from gpugate.model.names import listed, matches_test
from gpugate.model.plan import Words
from gpugate.verdicts.canary import doubt


def run_plain(jobs: Jobs, check: Check, share: Share, evidence: Evidence) -> Evidence:
    result = jobs.run(check, [share])
    if share.only is None:
        return replace(_recorded(evidence, result), elsewhere=result.elsewhere)
    whole = tuple({f"{test.program}::" for test in result.tests if test.program in share.only})  # with all its cases
    others = tuple(test for test in result.collected if test not in share.only and not test.startswith(whole))
    return replace(_recorded(evidence, result), elsewhere=others)


def run_checked(jobs: Jobs, check: Check, await_plain: Callable[[], Evidence], evidence: Evidence) -> Evidence:
    gate, suite = jobs.gate, jobs.suite
    listing = jobs.list_tests(Check(check.setting)) if gate.options.select and suite.lists_tests else None
    plain = await_plain()
    if obstacle := plain.obstacle or (listing and listing.obstacle):
        return replace(evidence, obstacle=obstacle)
    if any(process.exit.ending is Ending.TIMEOUT for process in plain.processes):
        jobs.timeout_factor = min(jobs.timeout_factor, 2)  # it hangs with no check at all, and has failed for that

    if plain.fully_witnessed:
        check = check.narrowed_to(plain.activity, own_only=suite.kernels == "own")
    selected = dict.fromkeys(listing.collected if listing else plain.collected)
    if listing and (not listing.collected or any(p.troubled or p.complaint for p in listing.processes)):
        return _recorded(evidence, listing)  # `select` itself is at fault
    plan = plan_tests(gate, check, plain, selected, together=suite.serial)
    check = _fitted(check, plain, plan, together=suite.serial)
    if plan.run:  # the canary must also be caught with the flags that the plain run has led to
        canaries = prove(jobs.context, gate, check).canaries
        evidence = replace(
            evidence, canaries=(*evidence.canaries, *(c for c in canaries if c not in evidence.canaries))
        )
        if doubt(canaries):
            return evidence

    jobs.memory_needs = partition.memory_needs(plain.tests)
    jobs.deadlines = deadlines.deadlines(plain, jobs.timeout_factor)
    if gate.options.cover and plain.fully_witnessed and not suite.serial:
        plan = covering(plan, plain.tests, check)
    earlier = jobs.context.earlier if check.reusable and suite.reuse and plain.fully_witnessed and plan.run else None
    reuse = Reuse(jobs, check, plain, plan, evidence, earlier) if earlier else None
    plan = reuse.shortened() if reuse else plan
    retries, shares = Retries(jobs, check, plain), _shares(jobs, check, plain, plan)
    result = retries.adapt(jobs.run(check, shares, len(plan.run))) if shares else JobResult()
    together = plan_tests(gate, check, plain, selected, together=True)
    apart = len(shares) > 1 or together != plan or any(each.only for each in check.passes())
    why = retries.why_run_together(result) if shares and apart else None
    if why := why or (reuse.why_run_together(plan, result) if reuse else None):
        plan, first, check = together, result, _fitted(check, plain, together, together=True)
        result = retries.adapt(jobs.run(check, [Share(without=(*plan.left_out, *plan.elsewhere))], len(plan.run)))
        result = replace(
            result,
            superseded=(*first.superseded, *first.processes, *result.superseded),
            notes=(f"Run again whole, since apart from the other tests {why}", *result.notes),
        )
    if isinstance(check, Disturbance):
        result = blame(jobs, check, retries, result)
    result = retries.trace(retries.confirm(_without_idle_processes(plain, result)))

    left_out = plan.left_out | result.left_out
    collected = tuple(dict.fromkeys((*selected, *result.collected)))
    notes = (*check.notes(result.tests), *_idle_patterns(gate.options.leave_out, (*collected, *left_out)))
    notes += (*deadlines.notes(plain, jobs.deadlines, result.processes),)
    if Reason.COVERED in left_out.values() and compare.only_leaks(result, jobs.counts):
        notes += ("If a test that `cover` left out frees this memory, it is no leak. Check that without `cover`.",)
    fewer, varying = retries.fewer_launches(result)
    if varying:
        notes += (f"Launched half or less of the plain run's count, which varies: {listed(sorted(varying))}",)
    passed = [test for test in plain.tests if test.outcome is Outcome.PASSED]
    evidence = replace(
        _recorded(evidence, replace(result, collected=collected, notes=(*notes, *result.notes))),
        elsewhere=plan.elsewhere,
        left_out=left_out,
        kernels_left_out=check.kernels_left_out,
        nothing_to_check=plan.nothing_to_check,
        fewer_launches=fewer,
        built_lines=check.built_lines(),
        plain_launchers={test.id: test.launches > test.fixture_launches for test in passed if test.launches},
        plain_skipped_cases={test: cases for p in plain.processes for test, cases in p.skipped_cases.items()},
    )
    return reuse.recorded(evidence, plan, ran_whole=plan is together) if reuse else evidence


def _fitted(check: Check, plain: Evidence, plan: TestPlan, *, together: bool) -> Check:
    planned = set(plan.run)
    return check.fitted_to([test for test in plain.tests if test.id in planned], together=together)


def _shares(jobs: Jobs, check: Check, plain: Evidence, plan: TestPlan) -> list[Share]:
    """One for each process. A suite with no test at all still gets one, which shows why."""
    if plain.collected and not plan.run:
        return []
    cores, planned = jobs.most_processes, set(plan.run)
    tests = [test for test in plain.tests if test.id in planned and not test.hides_tests]
    free = [test for test in tests if not test.work.takes_turns]
    chatty = partition.split_chatty(free, check, cores, jobs.gpus)
    apart = set(itertools.chain(*chatty))
    usual = partition.split([test for test in free if test.id not in apart], jobs.memory_needs, check, cores, jobs.gpus)
    shares = [Share(only=part) for part in usual if part or not chatty]
    shares += [Share(only=part, company=max(len(chatty), jobs.gpus)) for part in chatty]
    # The first has the tests that take turns, if any do. It also takes those that the plain run did not reach or have.
    first, *others = [Share(), *shares] if cores > 1 and 0 < len(free) < len(tests) else shares
    taken = (test for share in others for test in share.only or ())
    return [replace(first, only=None, without=(*plan.left_out, *plan.reused, *plan.elsewhere, *taken)), *others]


def _without_idle_processes(plain: Evidence, result: JobResult) -> JobResult:
    """A test that has a process to itself may have stayed in only because it starts others. It is left out after all
    once the tool, too, has seen no CUDA in it."""
    doubted = {test.id for test in plain.tests if not test.calls and test.outcome is Outcome.PASSED}

    def is_idle(process: Process) -> bool:
        unused = [reading.refusal and reading.refusal.cause is Cause.NO_CUDA_CALL for reading in process.readings]
        outcomes = [(test.id in doubted, test.outcome) for test in process.tests]
        return bool(unused) and all(unused) and outcomes == [(True, Outcome.SKIPPED)]

    idle = {process.tests[0].id: str(Reason.UNTOUCHED) for process in result.processes if is_idle(process)}
    kept = tuple(process for process in result.processes if not is_idle(process))
    return replace(result, processes=kept, left_out=result.left_out | idle)


def _idle_patterns(patterns: dict[str, str], tests: Words) -> list[str]:
    idle = (pattern for pattern in patterns if tests and not any(matches_test(test, pattern) for test in tests))
    return [f"`leave_out` has {pattern}, which matches no test." for pattern in idle]


def _recorded(evidence: Evidence, result: JobResult) -> Evidence:
    return replace(
        evidence,
        obstacle=result.obstacle,
        processes=result.processes,
        superseded=result.superseded,
        collected=result.collected,
        notes=result.notes,
    )
