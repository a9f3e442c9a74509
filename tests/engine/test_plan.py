"""The plan of tests, over arbitrary plain runs."""

from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gpugate.engine.suite.plan import plan_tests
from gpugate.model.enums import Reason
from gpugate.model.evidence import Activity, Launches, Outcome, TestResult, Work, combined
from gpugate.model.plan import CheckOptions
from tests.verdicts.records import MEMCHECK, evidence, process

IDS, KERNELS = st.sampled_from("abcdef"), st.sets(st.sampled_from("xyz"))
ACTIVITY = st.builds(
    lambda kernels, calls: Activity(calls=len(kernels) + calls, kernels=dict.fromkeys(kernels, Launches(1, True))),
    KERNELS,
    st.integers(0, 1),
)
RESULT = st.builds(
    TestResult,
    id=IDS,
    outcome=st.sampled_from([Outcome.PASSED] * 4 + list(Outcome)),
    spawns=st.sampled_from([False, False, True]),
    work=st.sampled_from([Work(), Work(), Work(left_out_of={"memcheck": "asked"}), Work(left_out_of={"fence": "no"})]),
)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(
    runs=st.lists(st.tuples(RESULT, ACTIVITY), max_size=6),
    between=st.one_of(st.just(Activity()), ACTIVITY),
    unreached=st.sets(IDS, max_size=1),
    elsewhere=st.sets(st.sampled_from("ghi")),
    unselected=st.sets(IDS, max_size=1),
    by_config=st.sets(IDS, max_size=1),
    kernels_left_out=KERNELS,
    witnessed=st.booleans(),
    together=st.booleans(),
    kernels_only=st.booleans(),
)
def test_each_test_is_run_or_left_out_for_a_reason_exactly_once(
    runs, between, unreached, elsewhere, unselected, by_config, kernels_left_out, witnessed, together, kernels_only
):
    tests = [test.having_done(activity) for test, activity in runs]
    collected = (*sorted({test.id for test in tests} | unreached), *elsewhere)
    plain = evidence(
        process(*tests, activity=combined([between, *(activity for _, activity in runs)])),
        collected=collected,
        elsewhere=tuple(elsewhere),
        witnessed=witnessed,
    )
    check = SimpleNamespace(
        target="device",
        kernels_only=kernels_only,
        kernels_left_out=dict.fromkeys(kernels_left_out & plain.activity.kernels.keys(), "why"),
        cannot_judge=lambda work: None,
        can_affect=lambda work: True,
        nothing_to_check="nothing",
    )
    gate = replace(MEMCHECK, options=CheckOptions(leave_out=dict.fromkeys(by_config, "configured")))
    plan = plan_tests(gate, check, plain, set(collected) - unselected, together)

    assert sorted([*plan.run, *plan.left_out, *plan.elsewhere]) == sorted(collected)
    asked = {test.id for test in tests if "memcheck" in test.work.left_out_of}
    assert set(plan.run).isdisjoint(unselected | by_config | asked)
    for name in plan.left_out.keys() - unselected - by_config - asked:
        namesakes = [test for test in tests if test.id == name]
        assert witnessed and namesakes and plan.left_out[name] in (Reason.UNTOUCHED, Reason.NO_WATCHED_KERNEL)
        for test in namesakes:
            assert test.work.kernels.keys() <= kernels_left_out and not test.spawns
            assert test.outcome is Outcome.PASSED or (test.outcome is Outcome.SKIPPED and plan.nothing_to_check)
    assert bool(plan.nothing_to_check) == (witnessed and set() < plain.activity.kernels.keys() <= kernels_left_out)
