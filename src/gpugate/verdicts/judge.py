"""One planned gate and its evidence give one verdict."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import date

from msgspec.structs import replace

from gpugate.model.evidence import Ending, Evidence, Finding, Obstacle, Outcome, Process, TestResult, combined
from gpugate.model.names import listed
from gpugate.model.plan import TESTS, Benchmark, Gate, Suite, Suppression
from gpugate.model.status import Counts, GateStatus
from gpugate.model.words import Cause, Kind, Verdict
from gpugate.verdicts.comparison import compare, weigh
from gpugate.verdicts.coverage import hang, refusal, shortfall
from gpugate.verdicts.findings import fold, suppress

BLIND_WITNESS = "The witness is blind here, so this run is judged by its tests alone: no launch is proved."


def judge(
    gate: Gate, evidence: Evidence, suppressions: Sequence[Suppression], today: date, *, part: bool = False
) -> GateStatus:
    status = GateStatus(
        id=gate.id,
        verdict=Verdict.PASSED,
        cached=evidence.cached,
        notes=evidence.notes,
        seconds=evidence.seconds,
        provenance=(evidence.provenance,) if evidence.provenance.toolchain else (),
    )
    if gate.suite:
        return _judge_suite(status, gate, gate.suite, evidence, suppressions, today, part)
    for process in evidence.processes:
        if process.exit.ending is Ending.TIMEOUT:
            return _failed(status, hang(process), process)
        if process.complaint or process.exit.status:
            return _failed(status, process.complaint or f"exit status {process.exit.status}", process)
    if evidence.obstacle:
        return short(status, Verdict.DID_NOT_RUN, evidence.obstacle)
    if any(process.exit.ending is Ending.INTERRUPTED for process in evidence.processes):
        return short(status, Verdict.DID_NOT_RUN, Obstacle(Cause.INTERRUPTED, "stopped before its end"))
    if gate.benchmark and evidence.samples:
        return _judge_benchmark(status, gate, gate.benchmark, evidence)
    if gate.benchmark or not (evidence.processes or evidence.cached):
        return short(status, Verdict.DID_NOT_RUN, Obstacle(Cause.NO_EVIDENCE, "the record shows no run"))
    return status


def short(status: GateStatus, verdict: Verdict, obstacle: Obstacle) -> GateStatus:
    return replace(status, verdict=verdict, cause=obstacle.cause, detail=obstacle.line, remedy=obstacle.cause.remedy)


def _failed(status: GateStatus, detail: str, process: Process | None) -> GateStatus:
    return replace(status, verdict=Verdict.FAILED, detail=detail, output=process.output if process else "")


def _judge_benchmark(status: GateStatus, gate: Gate, benchmark: Benchmark, evidence: Evidence) -> GateStatus:
    assert evidence.samples
    if evidence.witnessed and not all(process.activity.launches for process in evidence.processes):
        return short(status, Verdict.DID_NOT_RUN, Obstacle(Cause.NO_KERNEL, "a side launched no kernel"))
    try:
        comparison = compare(benchmark, gate.variant.name, evidence.samples)
    except ValueError as error:
        return _failed(status, str(error), None)
    verdict, cause, sentence = weigh(comparison)
    status = replace(status, verdict=verdict, detail=sentence, comparison=comparison)
    return short(status, verdict, Obstacle(cause, sentence)) if cause else status


def _judge_suite(
    status: GateStatus,
    gate: Gate,
    suite: Suite,
    evidence: Evidence,
    suppressions: Sequence[Suppression],
    today: date,
    part: bool,
) -> GateStatus:
    # Sorting by the order of collection makes the result the same however the suite was split.
    order: dict[str | None, int] = {test: index for index, test in enumerate(evidence.collected)}
    tests = sorted(_worst_results(evidence), key=lambda test: order.get(test.id, 0))
    seen = sorted(_findings(suite, evidence), key=lambda f: (order.get(f.test, len(order)), f.file or "", f.line or 0))
    found, suppressed = suppress(seen, suppressions, gate.id, today)
    expected = [finding for finding in found if suite.expect_api_errors and _provokable(finding)]
    kernels = combined(process.activity for process in evidence.processes).kernels
    status = replace(
        status,
        findings=fold([finding for finding in found if not (suite.expect_api_errors and _provokable(finding))]),
        tolerated=fold(expected),
        suppressed=suppressed,
        tests=tuple(tests),
        counts=_counts(tests, evidence),
        left_out=dict(Counter(evidence.left_out.values())),
        kernels={name: kernels[name].count for name in sorted(kernels) if name not in evidence.kernels_left_out},
        kernels_left_out=evidence.kernels_left_out,
    )
    if gate.check == TESTS and gate.device and evidence.processes and not evidence.witnessed:
        status = replace(status, notes=(*status.notes, BLIND_WITNESS))
    failures = [(line, p) for p in evidence.processes if not _excused(p) for line in _failures(gate, p)]
    if status.findings:
        first = status.findings[0]
        return _failed(status, first.message, failures[0][1] if failures else None)
    if failures:
        return _failed(status, listed(dict.fromkeys(line for line, _ in failures), 3), failures[0][1])
    lacking = shortfall(gate, suite, evidence, tests, part)
    return short(status, *lacking) if lacking else status


def _worst_results(evidence: Evidence) -> Iterable[TestResult]:
    """A test can run twice, as a CTest fixture does in each shard."""
    rank = [Outcome.PASSED, Outcome.SKIPPED, Outcome.UNFINISHED, Outcome.FAILED].index
    results = (test for process in evidence.processes for test in process.tests)
    return {test.id: test for test in sorted(results, key=lambda test: rank(test.outcome))}.values()


def _findings(suite: Suite, evidence: Evidence) -> Iterator[Finding]:
    for process in evidence.processes:
        for reading in process.readings:
            for finding in reading.findings:
                if finding.kind is Kind.EXIT_STATUS and suite.runner != "command":
                    continue  # the runner knows what its exit status means
                if finding.kind in _OF_AN_EARLY_END and (process.exit.ending is not Ending.EXITED or _excused(process)):
                    continue
                yield finding


_OF_AN_EARLY_END = (Kind.CRASH, Kind.EXIT_STATUS, Kind.LEAK)


def _excused(process: Process) -> bool:
    """Its failures follow from the check's refusal or from the check's own cost, not from the project."""
    gaps = (reading.gap for reading in process.readings if reading.gap)
    starved = any(gap.cause in (Cause.TOOL_LIMIT, Cause.TOOL_ERROR) and "memory" in gap.line for gap in gaps)
    return starved or refusal(process) is not None


def _provokable(finding: Finding) -> bool:
    """An API error that a test can ask for. Errors 700 and 710 to 719 are the trace of a fault on the device."""
    codes = (700, *range(710, 720))
    return finding.kind is Kind.API_ERROR and not any(f"(error {code})" in finding.message for code in codes)


def _failures(gate: Gate, process: Process) -> Iterator[str]:
    yield from (f"{test.id} failed" for test in process.tests if test.outcome is Outcome.FAILED)
    if process.complaint:
        yield process.complaint
    if process.exit.ending is Ending.TIMEOUT and gate.check == TESTS:
        yield hang(process)


def _counts(tests: list[TestResult], evidence: Evidence) -> Counts:
    outcomes = Counter(test.outcome for test in tests)
    return Counts(
        ran=outcomes[Outcome.PASSED] + outcomes[Outcome.FAILED],
        failed=outcomes[Outcome.FAILED],
        skipped=outcomes[Outcome.SKIPPED],
        launched=sum(test.launches > 0 for test in tests),
        left_out=len(evidence.left_out),
    )
