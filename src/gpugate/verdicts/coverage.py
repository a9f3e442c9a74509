"""Whether an attempt that found nothing has shown that it checked what was planned."""

from collections.abc import Iterator

from gpugate.model.evidence import Ending, Evidence, Obstacle, Outcome, Process, TestResult
from gpugate.model.names import listed, matches_test
from gpugate.model.plan import HOSTSAN, TESTS, Gate, Suite
from gpugate.model.words import Cause, Verdict
from gpugate.verdicts.canary import doubt

Shortfall = tuple[Verdict, Obstacle]


def refusal(process: Process) -> Obstacle | None:
    """Why the check's tool left this process unchecked. Never touching CUDA is neutral, not a refusal."""
    refusals = (reading.refusal for reading in process.readings if reading.refusal)
    return next((found for found in refusals if found.cause is not Cause.NO_CUDA_CALL), None)


def hang(process: Process) -> str:
    hung = [test.id for test in process.tests if test.outcome is Outcome.UNFINISHED]
    return f"no end after {process.exit.seconds:.0f} s" + (f", in {listed(hung)}" if hung else "")


def shortfall(gate: Gate, suite: Suite, evidence: Evidence, tests: list[TestResult], part: bool) -> Shortfall | None:
    """The first reason why this is no pass. With `part`, tests that were left to other runs are not missed."""
    return next(_shortfalls(gate, suite, evidence, tests, part), None)


def _shortfalls(
    gate: Gate, suite: Suite, evidence: Evidence, tests: list[TestResult], part: bool
) -> Iterator[Shortfall]:
    unrun, incomplete = Verdict.DID_NOT_RUN, Verdict.INCOMPLETE
    processes = evidence.processes
    readings = [reading for process in processes for reading in process.readings]
    checked = gate.check != TESTS
    began = any(reading.completed for reading in readings) if checked else bool(tests)

    for process in processes:
        if process.exit.ending is Ending.TIMEOUT and not refusal(process):
            yield incomplete, Obstacle(Cause.TIMEOUT, hang(process))
    if any(process.exit.ending is Ending.INTERRUPTED for process in processes):
        yield incomplete, evidence.obstacle or Obstacle(Cause.INTERRUPTED, "stopped while the suite ran")
    for obstacle in (evidence.obstacle, doubt(evidence.canaries), *map(refusal, processes)):
        if obstacle:
            yield incomplete if began else unrun, obstacle
    if not processes or (checked and not evidence.canaries):
        yield unrun, Obstacle(Cause.NO_EVIDENCE, "the record shows no run of the suite, or no canary")

    if not evidence.collected:
        yield unrun, Obstacle(Cause.NO_TESTS, _last_line(processes[0]) or "no test was collected")
    expected = set(evidence.collected).difference(evidence.left_out, evidence.elsewhere if part else ())
    if not expected:
        yield unrun, Obstacle(Cause.NO_TESTS, "every test was left out, or left to other runs")
    reported = {test.id for test in tests if test.outcome is not Outcome.UNFINISHED}
    if silent := sorted(expected - reported):
        yield incomplete, Obstacle(Cause.MISSING_TESTS, f"{len(silent)} never reported: {listed(silent)}")
    if all(test.outcome is Outcome.SKIPPED for test in tests):
        yield unrun, Obstacle(Cause.ALL_SKIPPED, f"all {len(tests)} skipped: {tests[0].message}")

    if gate.device and evidence.witnessed and not any(process.activity.launches for process in processes):
        untouched = not any(process.activity.calls for process in processes)
        if untouched and readings and all(reading.refusal for reading in readings):
            yield unrun, next(reading.refusal for reading in readings if reading.refusal)
        yield unrun, Obstacle(Cause.NO_KERNEL, "the witness saw no kernel launch")
    for reading in readings:
        if reading.gap:
            yield incomplete, reading.gap
        if reading.unprinted:
            yield incomplete, Obstacle(Cause.TOOL_LIMIT, f"{reading.unprinted} errors were past the print limit")
    if gate.check == HOSTSAN:
        yield from _uninstrumented(gate, processes)
    if checked and not began:
        yield unrun, Obstacle(Cause.NO_CUDA_CALL, "the check attached to no process")
    for line in _missing(suite, evidence, tests):
        yield incomplete, Obstacle(Cause.MISSING_TESTS, line)
    # The machine's causes come last, since a policy that excuses one must not excuse what it would hide.
    if any(p.activity.launches and any(reading.refusal for reading in p.readings) for p in processes):
        yield incomplete, Obstacle(Cause.INJECTION_FAILED, "the witness saw launches that the tool did not")
    if checked and gate.check != HOSTSAN and not evidence.witnessed:
        yield incomplete, Obstacle(Cause.WITNESS_UNAVAILABLE, "the canary's launch did not register on the witness")


def _last_line(process: Process) -> str:
    return process.output.strip().rpartition("\n")[2].strip("= ")


def _uninstrumented(gate: Gate, processes: tuple[Process, ...]) -> Iterator[Shortfall]:
    loaded = {path: kinds for process in processes for path, kinds in process.instrumented.items()}
    if not any(loaded.values()):
        line = f"not instrumented: {listed(loaded)}" if loaded else "the tests loaded nothing from the build folder"
        yield Verdict.DID_NOT_RUN, Obstacle(Cause.NOT_INSTRUMENTED, line)
    for sanitizer in gate.variant.sanitizers:
        # A small binary may hold nothing for UBSan to check, but ASan marks every one.
        lacking = [path for path, kinds in loaded.items() if sanitizer not in kinds]
        if len(lacking) == len(loaded) or (lacking and sanitizer == "address"):
            yield Verdict.INCOMPLETE, Obstacle(Cause.NOT_INSTRUMENTED, f"no `{sanitizer}` in {listed(lacking)}")


def _missing(suite: Suite, evidence: Evidence, tests: list[TestResult]) -> Iterator[str]:
    skipped = [test.id for test in tests if test.outcome is Outcome.SKIPPED]
    for pattern in suite.require:
        if dodged := [test for test in skipped if matches_test(test, pattern)]:
            yield f"required, but skipped: {listed(dodged)}"
        if not any(matches_test(test, pattern) for test in evidence.collected):
            yield f"required, but absent: {pattern}"
    if suite.max_skips is not None and len(skipped) > suite.max_skips:
        yield f"{len(skipped)} skipped where {suite.max_skips} may: {listed(skipped)}"
    ran = {test.id: test for test in tests if test.outcome is not Outcome.SKIPPED}
    # A shared fixture launches for whichever test comes first, so only a test's own launches must recur.
    idle = [
        test
        for test, itself in evidence.plain_launchers.items()
        if test not in evidence.left_out and (test not in ran or (itself and not ran[test].launches))
    ]
    if idle and evidence.witnessed:
        yield f"launched kernels in the plain run, but were skipped or launched none here: {listed(idle)}"
    for process in evidence.processes:
        for name, kernel in process.activity.kernels.items():
            if kernel.shared_memory and name in evidence.kernels_left_out:
                yield f"{name} used shared memory here but not in the plain run, so it went unchecked"
