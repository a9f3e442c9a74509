"""One planned gate and its evidence give one verdict."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import date

from msgspec import Struct
from msgspec.structs import replace

from gpugate.model.enums import Cause, Kind, Reason, Verdict
from gpugate.model.evidence import Ending, Evidence, Finding, Obstacle, Outcome, Process, TestResult, Trait
from gpugate.model.names import listed
from gpugate.model.plan import Gate, Suite, Suppression
from gpugate.model.refusals import remedy
from gpugate.model.reuse import day_of
from gpugate.model.status import Counts, GateStatus
from gpugate.model.triage import is_trace_of_a_fault
from gpugate.verdicts import lines
from gpugate.verdicts.baseline import Baseline
from gpugate.verdicts.comparison import compare, weigh
from gpugate.verdicts.coverage import Shortfall, hang, hindered, shortfalls, unrun
from gpugate.verdicts.findings import fold, suppress

_MAX_ORIGINS = 5
BLIND_WITNESS = "The witness is blind here, so this run is judged by its tests alone: no launch is proved."


class Ruling(Struct, frozen=True):
    """A failure, or else every reason why this is no pass. Which of them a report names depends on the policy."""

    found: GateStatus  # says only whether it failed
    shortfalls: tuple[Shortfall, ...] = ()

    @property
    def failed(self) -> bool:
        return self.found.verdict is Verdict.FAILED

    def status(self, named: Shortfall | None = None) -> GateStatus:
        if short := named or next(iter(self.shortfalls), None):
            verdict, cause, line = short
            return replace(self.found, verdict=verdict, cause=cause, detail=line, remedy=remedy(Obstacle(cause, line)))
        return self.found


def judge(gate: Gate, evidence: Evidence, suppressions: Sequence[Suppression], today: date) -> GateStatus:
    return examine(gate, evidence, suppressions, today).status()


def examine(
    gate: Gate,
    evidence: Evidence,
    suppressions: Sequence[Suppression],
    today: date,
    *,
    part: bool = False,
    baseline: Baseline | None = None,
) -> Ruling:
    blind = gate.device and not gate.target and evidence.processes and not evidence.witnessed
    status = GateStatus(
        id=gate.id,
        verdict=Verdict.PASSED,
        cached=evidence.cached,
        device=gate.device,
        notes=(*evidence.notes, BLIND_WITNESS) if blind else evidence.notes,
        seconds=evidence.seconds,
        provenance=(evidence.provenance,) if evidence.provenance.toolchain else (),
    )
    if gate.suite:
        return _examine_suite(status, gate, gate.suite, evidence, suppressions, today, part, baseline or Baseline())
    stops = [unrun(evidence.obstacle.cause, evidence.obstacle.line)] if evidence.obstacle else []
    for process in evidence.processes:
        if process.exit.ending is Ending.TIMEOUT:
            return _failed(status, hang(process), process)
        if process.exit.ending is Ending.INTERRUPTED:
            stops.append(unrun(Cause.INTERRUPTED, "stopped before its end"))
        elif process.complaint or process.exit.status != 0:
            return _failed(status, process.complaint or f"exit status {process.exit.status}", process)
    ran = (evidence.processes and evidence.samples) if gate.benchmark else (evidence.processes or evidence.cached)
    if not (ran or stops):
        stops.append(unrun(Cause.NO_EVIDENCE, "the record shows no run"))
    ruling = _examine_benchmark(status, gate, evidence) if ran and gate.benchmark else Ruling(status)
    return ruling if ruling.failed else Ruling(ruling.found, (*stops, *ruling.shortfalls))


def _failed(status: GateStatus, detail: str, process: Process | None) -> Ruling:
    return Ruling(replace(status, verdict=Verdict.FAILED, detail=detail, output=process.output if process else ""))


def _examine_benchmark(status: GateStatus, gate: Gate, evidence: Evidence) -> Ruling:
    assert gate.benchmark and evidence.samples
    if evidence.witnessed and not all(process.activity.launches for process in evidence.processes):
        return Ruling(status, (unrun(Cause.NO_KERNEL, "a side launched no kernel"),))
    try:
        comparison = compare(gate.benchmark, gate.variant.name, evidence.samples)
    except ValueError as error:
        return _failed(status, str(error), None)
    verdict, cause, sentence = weigh(comparison)
    status = replace(status, detail=sentence, comparison=comparison)
    return Ruling(status, (Shortfall(verdict, cause, sentence),)) if cause else Ruling(replace(status, verdict=verdict))


def _examine_suite(
    status: GateStatus,
    gate: Gate,
    suite: Suite,
    evidence: Evidence,
    suppressions: Sequence[Suppression],
    today: date,
    part: bool,
    baseline: Baseline,
) -> Ruling:
    # Sorting by the order of collection makes the result the same however the suite was split.
    order: dict[str | None, int] = {test: index for index, test in enumerate(evidence.collected)}
    tests = sorted(_worst_results(evidence), key=lambda test: order.get(test.id, 0))
    seen = [finding for process in evidence.processes for finding in findings_of(suite, process)]
    seen += (each.finding for each in evidence.carried)
    seen.sort(key=lambda f: (order.get(f.test, len(order)), f.file or "", f.line or 0))
    found, suppressed = suppress(seen, suppressions, gate.id, today)
    expected = [finding for finding in found if is_expected(suite, finding)]
    new, known, outgrown = baseline.sift(gate.id, [f for f in found if not is_expected(suite, f)])
    kernels, left_out = evidence.activity.kernels, evidence.kernels_left_out
    foreign = {name for name in kernels if kernels[name].foreign} | {
        k for k in left_out if left_out[k] == Reason.FOREIGN
    }
    status = replace(
        status,
        findings=fold(new),
        known=fold(known),
        tolerated=fold(expected),
        suppressed=suppressed,
        tests=tuple(tests),
        counts=_counts([test for test in tests if not test.checked_at], evidence),
        reused=sum(bool(test.checked_at) for test in tests),
        left_out=dict(Counter(evidence.left_out.values())),
        kernels={name: kernels[name].count for name in sorted(kernels) if name not in left_out},
        foreign_kernels=tuple(sorted(foreign)),
        kernels_left_out=left_out,
        nothing_to_check="" if kernels.keys() - left_out.keys() else evidence.nothing_to_check,
        notes=(*status.notes, *outgrown, *_notes(gate, evidence, tests), *_origins(tests, today)),
    )
    failures = [(line, p) for p in evidence.processes if not hindered(p) for line in _failures(gate, p)]
    if status.findings:
        return _failed(status, status.findings[0].message, failures[0][1] if failures else None)
    if failures:
        return _failed(status, listed(dict.fromkeys(line for line, _ in failures), 3), failures[0][1])
    return Ruling(status, tuple(shortfalls(gate, suite, evidence, tests, part)))


def _notes(gate: Gate, evidence: Evidence, tests: Sequence[TestResult]) -> Iterator[str]:
    if reruns := [test.id for test in tests if test.reruns and test.outcome is Outcome.PASSED]:
        yield f"Passed only on a rerun: {listed(reruns, 20)}"
    if gate.target == "device" and any(Trait.POOL_SIZED_BLOCK in each.activity.traits for each in evidence.processes):
        yield "One allocation took a quarter of the GPU's memory or more. If it is a pool, overruns in it go unseen."
    yield from lines.notes(evidence)


def _origins(tests: Sequence[TestResult], today: date) -> Iterator[str]:
    """Where the reused results come from, the oldest first."""
    origins = sorted((test.checked_at, test.checked_in or "", test.checked_dirty) for test in tests if test.checked_at)
    by_day = Counter((day_of(time), commit, dirty) for time, commit, dirty in origins)
    for (day, commit, dirty), number in list(by_day.items())[:_MAX_ORIGINS]:
        days = (today - day).days
        ago = "today" if days == 0 else "yesterday" if days == 1 else f"{days} days ago"
        at = f" at commit {commit[:10]}{' with uncommitted changes' * dirty}" if commit else ""
        yield f"Reused {number:,} test{'s' * (number != 1)}, last checked{at} on {day} ({ago})."
    if len(by_day) > _MAX_ORIGINS:
        yield "The other reused results are newer. status.json has each test's commit and time."


def _worst_results(evidence: Evidence) -> Iterable[TestResult]:
    """A test can run twice, as a CTest fixture does in each shard."""
    rank = [Outcome.PASSED, Outcome.SKIPPED, Outcome.UNFINISHED, Outcome.FAILED].index
    own = sorted(evidence.tests, key=lambda test: rank(test.outcome))
    return {test.id: test for test in (*evidence.reused, *own)}.values()


def findings_of(suite: Suite, process: Process) -> Iterator[Finding]:
    cut_short = process.exit.ending is not Ending.EXITED or hindered(process)
    for reading in process.readings:
        for finding in reading.findings:
            if finding.kind is Kind.EXIT_STATUS and suite.has_tests:
                continue  # the runner knows what its exit status means
            if not (cut_short and finding.kind in _OF_AN_EARLY_END):
                yield finding


_OF_AN_EARLY_END = (Kind.CRASH, Kind.EXIT_STATUS, Kind.LEAK)


def is_expected(suite: Suite, finding: Finding) -> bool:
    return suite.expect_api_errors and provokable(finding)


def provokable(finding: Finding) -> bool:
    """An API error that a test can ask for."""
    return finding.kind is Kind.API_ERROR and not is_trace_of_a_fault(finding)


def _failures(gate: Gate, process: Process) -> Iterator[str]:
    yield from (f"{test.id} failed" for test in process.tests if test.outcome is Outcome.FAILED)
    if process.complaint:
        yield process.complaint
    if process.exit.ending is Ending.TIMEOUT and gate.is_plain:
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
