"""Optional gates, waivers, toolchains and partial runs."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from gpugate.model.enums import Cause, Kind
from gpugate.model.errors import UsageError
from gpugate.model.evidence import Provenance
from gpugate.model.plan import Suppression
from gpugate.verdicts.policy import OTHER_SHARDS, assess, assess_part, exit_status, text_digest
from tests.verdicts.records import (
    BUILD,
    FAILURE,
    HANG,
    MEMCHECK,
    NO_KERNEL,
    ON_WSL2,
    PASS,
    PLAIN,
    SILENT,
    TODAY,
    WSL2,
    evidence,
    folder,
    gap,
    kept_from_starting,
    merged,
    obstacle,
    process,
    refused,
    result,
    said,
    shard,
    terms,
    waiver,
)

HOST = Provenance(toolchain="host")
EVERYTHING = terms(*Cause, optional=["*"])


@pytest.mark.parametrize("cause", Cause)
def test_optional_excuses_the_machine_and_a_waiver_its_own_cause(cause):
    record = kept_from_starting(cause)
    assert merged(record).blocks
    assert merged(record, under=terms(optional=["v/s"])).blocks is not cause.of_machine
    assert merged(record, under=terms(*(other for other in Cause if other is not cause))).blocks
    waived = merged(record, under=terms(cause))
    assert (said(waived), waived.required, waived.waiver) == (f"did-not-run {cause}", False, waiver(cause))


@pytest.mark.parametrize(
    ("under", "code"),
    [
        (terms(optional=["*/tests"]), 3),
        (terms(optional=["*"], policy_name=None), 3),
        (terms(optional=["*/tests", "*/memcheck"]), 0),
        (terms(waiver(WSL2, "*/tests")), 3),
        (terms(waiver(WSL2, days=1)), 0),
        (terms(waiver(WSL2, days=0)), 3),
        (terms(waiver(WSL2, days=-1), waiver(WSL2)), 0),
    ],
)
def test_what_an_excuse_covers(under, code):
    status = assess([folder("r", ON_WSL2)], under)
    assert (exit_status(status), status.ok, status.policy) == (code, code == 0, under.policy_name)


def test_nothing_excuses_a_failure():
    status = assess([folder("r", {MEMCHECK.id: FAILURE, PLAIN.id: PASS}, (MEMCHECK, PLAIN))], EVERYTHING)
    assert (exit_status(status), status.ok) == (1, False)
    assert [(gate.required, gate.waiver) for gate in status.gates] == [(True, None), (False, None)]


def test_a_refusal_that_is_optional_hides_nothing_that_the_other_processes_lack():
    record = evidence(process("a", readings=[refused(WSL2)]), process("b", readings=[gap("truncated")]))
    status = merged(record, under=terms(optional=["*"]))
    assert (said(status), status.blocks) == ("incomplete truncated", True)
    status = merged(record, under=terms("truncated", optional=["*"]))
    assert (said(status), status.blocks, status.waiver) == ("incomplete truncated", False, waiver("truncated"))


def test_a_waived_gate_names_the_cause_that_its_waiver_covers():
    record = evidence(process("a", readings=[refused(WSL2), gap("tool-error")]))
    [status] = assess_part(folder("r", record), [MEMCHECK], EVERYTHING).gates
    assert status.cause is status.waiver.cause is Cause.TOOL_ERROR


def test_an_unknown_policy_is_refused():
    with pytest.raises(UsageError, match=r"^no policy `P`; did you mean `p`"):
        terms(policy_name="P")
    with pytest.raises(UsageError, match="no policy `x` at main; the choices are p"):
        terms(policy_name="x", base_ref="main")


def on_host(record):
    return replace(record, provenance=HOST)


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([PASS], "passed"),
        ([on_host(PASS)], "did-not-run wrong-toolchain"),
        ([on_host(SILENT)], "did-not-run wrong-toolchain"),
        ([on_host(PASS), PASS], "passed"),
        ([on_host(PASS), ON_WSL2], f"did-not-run {WSL2}"),
        ([on_host(FAILURE), PASS], "failed"),
        ([on_host(HANG), PASS], "incomplete timeout"),
        ([on_host(HANG)], "incomplete timeout"),
        ([on_host(replace(PASS, obstacle=obstacle("no-evidence"))), PASS], "did-not-run no-evidence"),
        ([on_host(NO_KERNEL)], "did-not-run no-kernel"),
        ([shard(1), on_host(shard(2))], "did-not-run wrong-toolchain"),
        ([shard(1), on_host(shard(2, evidence(process(result("b", launches=0)))))], "did-not-run wrong-toolchain"),
        ([on_host(shard(1, ON_WSL2)), shard(2)], f"incomplete {WSL2}"),
    ],
)
def test_a_policy_can_insist_on_toolchains(records, expected):
    assert said(merged(*records, under=terms(toolchains=["box", "crate"]))) == expected


def test_the_wrong_toolchain_is_one_more_cause_to_excuse():
    def under(*waived):
        return terms(*waived, toolchains=["box", "crate"])

    assert merged(on_host(SILENT), under=under("wrong-toolchain")).cause == "missing-tests"
    assert merged(on_host(HANG), under=under("timeout")).cause == "wrong-toolchain"
    assert not merged(on_host(ON_WSL2), under=under(WSL2)).blocks
    cached = merged(on_host(evidence(cached=True)), under=under(), gates=[BUILD])
    assert cached.detail == "ran in `host`, where the policy asks for `box` or `crate`"


@pytest.mark.parametrize(
    ("used", "in_force", "cause"),
    [("", "<a/>", None), ("<a/>", "<a/>", None), ("<a/>", "<b/>", "plan-narrowed"), ("<a/>", "", "plan-narrowed")],
)
def test_the_sanitizer_must_have_had_the_suppression_file_in_force(used, in_force, cause):
    status = merged(replace(PASS, sanitizer_suppressions=text_digest(used)), under=terms(native=in_force))
    line = "ran with a sanitizer suppression file other than the one in force"
    assert (status.cause, status.detail) == (cause, line if cause else "")


@pytest.mark.parametrize(
    ("days", "warning"),
    [(15, None), (14, "expires on 2027-01-29."), (1, "expires on 2027-01-16."), (0, "expired on 2027-01-15.")],
)
def test_a_fortnight_of_warning(days, warning):
    known = Suppression(name="known", reason="why", kind=Kind.LEAK, expires=TODAY + timedelta(days))
    under = terms(waiver(WSL2, "v/*", days), suppressions=[known], warnings=("First.",))
    dated = (f"The waiver of v/* ({WSL2}) {warning}", f"The suppression `known` {warning}")
    assert assess([folder("r", ON_WSL2)], under).warnings == ("First.", *(dated if warning else ()))


def test_a_suppression_is_called_idle_only_once_a_check_has_run():
    used, idle = (Suppression(name=kind, reason="why", kind=Kind(kind)) for kind in ("invalid-write", "leak"))
    under = terms(suppressions=[used, idle, replace(idle, name="old", expires=TODAY)])
    warnings = assess([folder("r", FAILURE)], under).warnings
    assert warnings == ("The suppression `old` expired on 2027-01-15.", "The suppression `leak` matched nothing.")
    assert assess([folder("r", PASS, [PLAIN])], under).warnings == warnings[:1]
    by_default = assess([folder("r", FAILURE)], terms(default_suppressions=(used, idle)))
    assert (by_default.ok, by_default.warnings) == (True, ())


def test_kernels_that_no_gate_launched_are_named_only_if_the_witness_saw_a_run():
    def idle(record, *built):
        records = {BUILD.id: evidence(cached=True, built_kernels=built), MEMCHECK.id: record}
        return assess([folder("r", records, (BUILD, MEMCHECK))], terms()).never_launched

    assert idle(PASS, "z", "k", "a") == {"v": ("a", "z")}
    assert idle(PASS, "k") == idle(ON_WSL2, "z") == idle(replace(PASS, witnessed=False), "z") == {}
    # As when two shards each build the variant.
    assert (
        len(idle(PASS, *(f"_ZN42_GLOBAL__N__ad63c04f_4_k_cu_15cf40c5_{pid}1zEv" for pid in (30195, 30226)))["v"]) == 1
    )


@pytest.mark.parametrize(
    ("record", "code", "noted"),
    [
        (shard(1), 0, False),
        (shard(1, evidence(process(result("a", launches=0)))), 0, True),
        (shard(1, evidence(process(result("a", launches=0), readings=[gap("tool-error")]))), 3, False),
        (shard(1, ON_WSL2), 3, False),
        (shard(1, FAILURE), 1, False),
        (replace(NO_KERNEL, shard=(1, 2)), 3, False),
        (replace(NO_KERNEL, elsewhere=("c",)), 3, False),
    ],
)
def test_a_partial_run_answers_for_its_own_part(record, code, noted):
    part = assess_part(folder("r", record, (MEMCHECK, PLAIN)), [MEMCHECK], terms())
    [gate] = part.gates
    assert (exit_status(part), gate.notes) == (code, (OTHER_SHARDS,) * noted)
    assert gate.required is (not noted)
