"""Several folders, shards and re-runs."""

from itertools import permutations

import pytest
from msgspec.structs import replace

from gpugate.model.errors import UsageError
from gpugate.model.evidence import Activity, Launches, Provenance
from gpugate.model.plan import CheckOptions, Plan, Source
from gpugate.verdicts.judge import BLIND_WITNESS, examine
from gpugate.verdicts.merge import merge
from gpugate.verdicts.policy import assess
from tests.verdicts.records import (
    BENCHMARK,
    BOX,
    FAILURE,
    HANG,
    LOST,
    MEMCHECK,
    NO_KERNEL,
    ON_WSL2,
    PASS,
    PLAIN,
    SILENT,
    TODAY,
    VARIANT,
    WSL2,
    canary,
    evidence,
    folder,
    found,
    gap,
    gate,
    kept_from_starting,
    merged,
    process,
    result,
    said,
    shard,
    terms,
)

NO_DRIVER, INTERRUPTED = kept_from_starting("no-driver"), kept_from_starting("interrupted")
MISSED = evidence(canaries=(canary(process()),))
ONE, TWO = shard(1), shard(2)
IDLE_ONE, IDLE_TWO = (shard(n, evidence(process(result(name, launches=0)))) for n, name in ((1, "a"), (2, "b")))
CUT_ONE = shard(1, evidence(process("a", readings=[gap("truncated")])))


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([NO_DRIVER, ON_WSL2, PASS], "passed"),
        ([SILENT, NO_KERNEL, INTERRUPTED, PASS], "passed"),
        ([FAILURE, PASS, HANG, LOST], "failed"),
        ([HANG, PASS], "incomplete timeout"),
        ([LOST, PASS, HANG], "did-not-run no-evidence"),
        ([NO_DRIVER, ON_WSL2], f"did-not-run {WSL2}"),
        ([NO_KERNEL, ON_WSL2], "did-not-run no-kernel"),
        ([SILENT, INTERRUPTED], "incomplete missing-tests"),
        ([replace(PASS, witnessed=False), NO_KERNEL], "did-not-run no-kernel"),
        ([replace(PASS, witnessed=False), ON_WSL2], "incomplete witness-unavailable"),
        ([replace(SILENT, elsewhere=("b",))], "incomplete missing-tests"),
        ([ONE, TWO], "passed"),
        ([ONE, replace(ONE, shard=(2, 2))], "incomplete missing-tests"),
        ([ONE, IDLE_TWO], "passed"),
        ([IDLE_ONE, IDLE_TWO], "did-not-run no-kernel"),
        ([ONE, replace(IDLE_TWO, plain_launchers={"b": True})], "incomplete missing-tests"),
        ([ONE, shard(2, evidence(process("b", readings=[])))], "incomplete injection-failed"),
        ([ONE, replace(TWO, collected=("a", "b", "c"), elsewhere=("a", "c"))], "incomplete missing-tests"),
        ([ONE, replace(TWO, collected=("a", "b", "c"), left_out={"c": "slow"})], "passed"),
        ([ONE, replace(TWO, witnessed=False)], "incomplete witness-unavailable"),
        ([ONE, replace(TWO, canaries=())], "did-not-run no-evidence"),
        ([ONE, shard(2, NO_DRIVER)], "incomplete no-driver"),
        ([ONE, shard(2, ON_WSL2)], f"incomplete {WSL2}"),
        ([shard(1, NO_DRIVER), shard(2, MISSED)], "did-not-run canary-missed"),
        ([ONE, shard(2, FAILURE)], "failed"),
        ([ONE], "did-not-run no-evidence"),
        ([CUT_ONE], "did-not-run no-evidence"),
        ([ONE, NO_DRIVER], "did-not-run no-evidence"),
        ([ONE, replace(TWO, shard=(2, 3))], "did-not-run no-evidence"),
        ([ONE, PASS], "passed"),
        ([ONE, TWO, LOST], "did-not-run no-evidence"),
        ([shard(1, FAILURE), PASS], "failed"),
        ([shard(1, HANG), PASS], "incomplete timeout"),
        ([shard(1, HANG)], "incomplete timeout"),
        ([ONE, shard(2, NO_DRIVER), TWO], "passed"),
        ([ONE, shard(2, INTERRUPTED), IDLE_TWO], "passed"),
        ([IDLE_ONE, IDLE_TWO, TWO], "passed"),
        ([ONE, shard(2, FAILURE), TWO], "failed"),
        ([ONE, shard(2, HANG), TWO], "incomplete timeout"),
    ],
)
def test_merging(records, expected):
    assert {said(merged(*order)) for order in permutations(records)} == {expected}


@pytest.mark.parametrize(
    ("records", "causes"),
    [
        ([NO_KERNEL, MISSED], ["no-kernel", "canary-missed"]),
        ([HANG, LOST, PASS], ["timeout", "no-evidence"]),
        ([HANG, NO_KERNEL], ["timeout", "no-kernel"]),
        ([shard(1, HANG)], ["timeout", "no-evidence"]),
        ([CUT_ONE], ["truncated", "no-evidence"]),
        ([CUT_ONE, shard(2, ON_WSL2)], ["truncated", WSL2]),
        ([shard(1, NO_DRIVER), shard(2, INTERRUPTED)], ["no-driver", "interrupted"]),
        ([shard(1, MISSED), shard(1, INTERRUPTED), TWO], ["canary-missed", "interrupted"]),
        ([shard(1, evidence(process())), shard(2, NO_DRIVER)], ["missing-tests", "no-driver"]),
    ],
)
def test_excusing_one_cause_reveals_the_other(records, causes):
    for order in permutations(records):
        for waived, other in (causes, reversed(causes)):
            status = merged(*order, under=terms(waived))
            assert (status.cause, status.blocks) == (other, True)
        assert not merged(*order, under=terms(*causes)).blocks


@pytest.mark.parametrize(
    ("records", "waived"),
    [
        ([NO_DRIVER, ON_WSL2], WSL2),
        ([ON_WSL2, NO_KERNEL], "no-kernel"),
        ([shard(1, NO_DRIVER), TWO], "no-driver"),
        ([HANG, SILENT, PASS], "timeout"),
        ([shard(1, HANG), PASS], "timeout"),
    ],
)
def test_what_another_run_made_up_for_needs_no_waiver(records, waived):
    assert not any(merged(*order, under=terms(waived)).blocks for order in permutations(records))


def test_shards_add_up():
    other = Provenance(toolchain="box", machine="another")
    both = Activity(kernels={"k": Launches(1, False), "idle": Launches(1, False)})
    first = shard(1, evidence(process("a", activity=both), kernels_left_out={"k": "why", "idle": "why"}))
    status = merged(
        replace(first, seconds=2.0, notes=("x",)), replace(TWO, provenance=other, seconds=5.0, notes=("x", "y"))
    )
    assert (status.counts.ran, status.kernels, status.kernels_left_out) == (2, {"k": 2}, {"idle": "why"})
    assert (status.seconds, status.notes, status.provenance) == (5.0, ("x", "y"), (BOX, other))


def test_a_private_kernel_that_one_shard_checked_is_not_left_out_though_each_build_names_it_anew():
    one, other = (f"_ZN42_GLOBAL__N__ad63c04f_4_k_cu_15cf40c5_{pid}1zEv" for pid in (30195, 30226))
    first = evidence(process("a", activity=Activity(kernels={one: Launches(1, False)})), kernels_left_out={one: "why"})
    second = evidence(process("b", activity=Activity(kernels={other: Launches(1, False)})))
    assert merged(shard(1, first), shard(2, second)).kernels_left_out == {}


def test_a_shard_without_the_witness_is_not_taken_to_have_launched_nothing():
    status = merged(IDLE_ONE, replace(IDLE_TWO, witnessed=False), gates=[PLAIN])
    assert (said(status), status.notes) == ("passed", (BLIND_WITNESS,))


def test_a_lost_shard_is_named():
    status = merged(replace(TWO, shard=(2, 3)))
    assert (status.id, status.detail) == (MEMCHECK.id, "no results from shard 1/3, 3/3")


def test_failures_of_several_machines_add_up_but_copies_of_a_folder_do_not():
    race = evidence(process("a", readings=[found("race", "invalid-write")]))
    assert {(f.kind, f.count) for f in merged(FAILURE, race).findings} == {("invalid-write", 2), ("race", 1)}
    one = folder("r", FAILURE)
    assert assess([one, replace(one, name="copy")], terms()) == assess([one], terms())


@pytest.mark.parametrize(
    ("other", "cause"), [({PLAIN.id: PASS}, "not-selected"), (None, "no-evidence"), ({PLAIN.id: ONE}, "no-evidence")]
)
def test_a_gate_that_no_run_selected(other, cause):
    gates = (MEMCHECK, PLAIN)
    status = assess([folder("a", {PLAIN.id: PASS}, gates), folder("b", other, gates)], terms()).gates[0]
    assert (said(status), status.detail) == (f"did-not-run {cause}", "no run selected this gate")


@pytest.mark.parametrize(
    ("attempts", "expected", "rerun"),
    [
        ([(FAILURE, "j", 1), (PASS, "j", 2)], "passed", True),
        ([(HANG, "j", 1), (LOST, "j", 2), (PASS, "j", 7)], "passed", True),
        ([(PASS, "j", 1), (NO_DRIVER, "j", 2)], "did-not-run no-driver", True),
        ([(FAILURE, "j", 1), (PASS, "j", 1)], "failed", False),
        ([(FAILURE, "j", 1), (PASS, "other", 2)], "failed", False),
        ([(FAILURE, None, 1), (PASS, None, 2)], "failed", False),
        ([(FAILURE, "j", 1), (PASS, "j", 1), (PASS, "j", 2)], "failed", False),
        ([(FAILURE, "j", 1), (PASS, "j", 1), (PASS, "j", 2), (PASS, "j", 2)], "passed", True),
    ],
)
def test_reruns(attempts, expected, rerun):
    folders = [folder(f"r{n}", record, job=job, attempt=at) for n, (record, job, at) in enumerate(attempts)]
    for order in permutations([*folders, replace(folders[-1], name="a copy, which is no second leg")]):
        status = assess(order, terms()).gates[0]
        assert (said(status), status.rerun) == (expected, rerun)


@pytest.mark.parametrize(
    ("run", "what"),
    [
        ({"source": Source(files={"a.cu": "2"})}, "the files a.cu"),
        ({"source": Source(files={"b.cu": "1"})}, "the files a.cu, b.cu"),
        ({"plan": Plan(gates=(MEMCHECK, PLAIN))}, "the gates v/s/tests"),
        ({"plan": Plan(gates=(gate(args=("fewer",)),))}, "the gates v/s/memcheck"),
        ({"plan": Plan(gates=(gate(variant=replace(VARIANT, env={"A": "1"})),))}, "the gates v/s/memcheck"),
        (
            {"source": Source(), "plan": Plan(gates=(replace(MEMCHECK, options=CheckOptions(select=("-k",))),))},
            "the files a.cu and in the gates v/s/memcheck",
        ),
    ],
)
def test_refusals_say_what_differs(run, what):
    with pytest.raises(UsageError) as error:
        assess([folder("a", PASS), folder("b", PASS), folder("c", PASS, **run)], terms())
    assert str(error.value) == f"a and c cannot be merged: they differ in {what}"


def test_commit_policy_toolchain_python_and_the_order_of_keys_may_differ():
    def plan(env, **variant):
        variant = replace(VARIANT, env=dict.fromkeys(env, "1"), **variant)
        benchmark = replace(BENCHMARK, benchmark=replace(BENCHMARK.benchmark, baseline=variant))
        return Plan(gates=(gate(variant=variant), benchmark))

    there = replace(plan("BA", toolchains=("wheels",), python="/opt/python"), rules=terms("no-driver").rules)
    source = Source(commit="another", dirty=True, files={"a.cu": "1"})
    status = assess([folder("a", NO_DRIVER, plan=plan("AB")), folder("b", PASS, plan=there, source=source)], terms())
    assert (said(status.gates[0]), status.commit, status.dirty) == ("passed", "c0", True)
    other_baseline = replace(BENCHMARK, benchmark=replace(BENCHMARK.benchmark, baseline=VARIANT))
    with pytest.raises(UsageError, match="v/b/benchmark"):
        assess([folder("a", gates=[BENCHMARK]), folder("b", gates=[other_baseline])], terms())


def test_the_whole_holds_what_each_shard_recorded():
    def part(index, test, **fields):
        own = {
            "fewer_launches": {test: (4, 1)},
            "plain_skipped_cases": {test: ("A.x",)},
            "superseded": (process(test),),
        }
        return folder(f"r{index}", shard(index, evidence(process(test), **own, **fields)))

    def examine_and_keep(record, part):
        seen.append(record)
        return examine(MEMCHECK, record, (), TODAY, part=part)

    seen = []
    merge(MEMCHECK, [part(2, "b", nothing_to_check="no own kernel"), part(1, "a")], examine_and_keep)
    whole = seen[-1]
    assert (whole.fewer_launches, whole.nothing_to_check) == ({"a": (4, 1), "b": (4, 1)}, "no own kernel")
    assert (whole.superseded, list(whole.plain_skipped_cases)) == ((process("a"), process("b")), ["a", "b"])


def test_a_case_that_skips_only_under_the_check_is_missed_in_any_shard():
    shy = evidence(process("b", skipped_cases={"b": ("A.x",)}), plain_skipped_cases={"b": ()})
    assert said(merged(shard(1), shard(2, shy))) == "incomplete missing-tests"
