"""What `cover` and reuse take out of a plan of tests, over arbitrary earlier runs."""

import time
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from gpugate.checks.trace.fingerprint import fingerprint
from gpugate.checks.trace.reading import Trace
from gpugate.engine.earlier import Earlier
from gpugate.engine.suite import reuse
from gpugate.engine.suite.cover import covering
from gpugate.engine.suite.plan import TestPlan
from gpugate.engine.suite.traces import Traced
from gpugate.model.enums import Kind
from gpugate.model.evidence import Activity, Carried, Evidence, Finding, Launches, Outcome, Process, TestResult
from gpugate.model.names import digest
from gpugate.model.plan import Policy, Source
from gpugate.model.reuse import OUTSIDE, Aspect
from gpugate.verdicts.reuse import Offer
from tests.verdicts.records import MEMCHECK

TESTS = "abcdef"
FEW = st.sets(st.sampled_from(TESTS), max_size=2)
CHECK = SimpleNamespace(kernels_left_out={}, launch_seconds=0, setting=None)


def for_each_test(values):
    return st.fixed_dictionaries(dict.fromkeys(TESTS, values))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    kernels=for_each_test(st.sets(st.sampled_from("uvwxyz"), max_size=2)),
    after=for_each_test(st.sets(st.sampled_from(TESTS), max_size=1)),
    changed=FEW,
    unclean=FEW,
    sharing_a_finding=FEW,
    cover=st.booleans(),
)
def test_each_test_is_run_reused_or_left_out_exactly_once(kernels, after, changed, unclean, sharing_a_finding, cover):
    def trace(test, code):
        return Trace({Aspect.CODE: code}, after=tuple(each for each in after.get(test, ()) if each < test))

    def result(test):
        activity = Activity(calls=1, kernels=dict.fromkeys(kernels[test], Launches(1, False)))
        return TestResult(id=test, outcome=Outcome.PASSED, checked_at=time.time() - 60).having_done(activity)

    results = {test: result(test) for test in TESTS}
    then = {test: trace(test, "old") for test in (OUTSIDE, *TESTS)}
    now = then | {test: trace(test, "new") for test in changed}
    offer = Offer(
        conditions=digest("same", False),
        fingerprints={test: fingerprint(each, each, {}) for test, each in then.items()},
        kernel_code={},
        clean=results,
        unclean=frozenset(unclean),
        carried=(Carried(Finding(kind=Kind.RACE, message="race"), tuple(sharing_a_finding)),),
    )
    terms = SimpleNamespace(policy=Policy(), today=datetime.now(UTC).date())
    jobs = SimpleNamespace(gate=MEMCHECK, suite=MEMCHECK.suite, context=SimpleNamespace(terms=terms, source=Source()))
    traced = {test: Traced(each, each, "", results.get(test)) for test, each in now.items()}

    plain = Evidence(gate="", run="", processes=(Process(command=(), exit=None, tests=tuple(results.values())),))
    plan = TestPlan(run=tuple(TESTS), left_out={}, elsewhere=())
    plan = covering(plan, [*results.values()], CHECK) if cover else plan
    with patch.multiple(reuse, traces=lambda *_: traced, _conditions=lambda *_: "same"):
        plan = reuse.Reuse(jobs, CHECK, plain, plan, None, Earlier({MEMCHECK.id: [offer]})).shortened()

    reused = set(plan.reused)
    assert sorted([*plan.run, *reused, *plan.left_out]) == [*TESTS] and all(plan.left_out.values())
    assert {kernel for test in (*plan.run, *reused) for kernel in kernels[test]} == set.union(*kernels.values())
    assert reused.isdisjoint(changed | unclean) and (reused >= sharing_a_finding or not reused & sharing_a_finding)
    assert all(changed.isdisjoint(now[test].after) for test in reused)
    assert all(reused.isdisjoint(now[test].after) for test in plan.run)
    assert reused == {*TESTS} or changed or unclean or plan.left_out
