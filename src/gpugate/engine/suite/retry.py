"""Second attempts under a check. Each needs proof, from a run with no tool, that gpugate itself spoilt the first.

A fault that comes only now and then must not be retried away. What is replaced stays in the evidence, and is named.
"""

from collections.abc import Collection

from msgspec.structs import replace

from gpugate.checks.base import Check, PoolsOff
from gpugate.engine.scheduler import side_by_side
from gpugate.engine.suite import compare
from gpugate.engine.suite.jobs import Jobs
from gpugate.model.enums import Reason
from gpugate.model.evidence import Evidence, Finding, Outcome, Process, Trait, with_findings
from gpugate.model.job import JobResult, Share
from gpugate.model.names import listed
from gpugate.model.plan import Words

REPEATS = 4  # plain runs that must all agree before a test's count of launches is taken as fixed
MAX_TRACED = 10


class Retries:
    def __init__(self, jobs: Jobs, check: Check, plain: Evidence) -> None:
        self._jobs, self._check, self._plain = jobs, check, plain
        outcomes = {test.id for test in plain.tests if test.outcome is not Outcome.PASSED}
        self._passed = {test.id: test for test in plain.tests if test.id not in outcomes}

    def passed_plainly(self, test: str) -> bool:
        return test in self._passed

    def adapt(self, result: JobResult) -> JobResult:
        """Deal with the tests that fail only because a profiler cannot attach, or because memory pools are off."""
        findings = compare.findings(result.processes, self._jobs.counts)
        blamed = {test for finding in findings for test in (finding.test, *finding.other_tests)}
        failed = {t.id for t in result.tests if t.outcome is Outcome.FAILED and t.id in self._passed} - blamed
        if self._check.excludes_profilers:
            profiling = {test for test in failed if Trait.PROFILED in self._passed[test].work.traits}
            result = replace(self.without(result, profiling), left_out=dict.fromkeys(profiling, str(Reason.PROFILER)))
            failed -= profiling
        if not failed or self._check.target != "device" or self._check.keeps_pools:
            return result
        tests = tuple(sorted(failed))
        pools_off, pools_on = side_by_side(lambda kind: self._control(kind, tests), (PoolsOff, Check))
        needy = compare.did_worse(self._passed, pools_off.tests) & _passing(pools_on)
        if not needy:
            return result
        again = self._jobs.run(self._check.with_pools(), [Share(only=tuple(sorted(needy)))])
        ran = needy.intersection(test.id for test in again.tests)
        note = (
            f"Checked with memory pools on, which can hide an overrun, since they fail without: {listed(sorted(ran))}"
        )
        rest = self.without(result, ran)
        return replace(rest, processes=(*rest.processes, *again.processes), notes=(*rest.notes, *[note] * bool(ran)))

    def why_run_together(self, result: JobResult) -> str | None:
        """What shows that the suite's tests need each other, if anything does."""
        if not all(compare.may_be_replaced(self._passed, each, self._jobs.counts) for each in result.processes):
            return None
        if worse := compare.did_worse(self._passed, result.tests):
            # Rerun them without the check. If they pass, the check exposed a real fault.
            shares = (
                tuple(t.id for t in p.tests) for p in result.processes if compare.did_worse(self._passed, p.tests)
            )
            controls = side_by_side(lambda tests: self._control(Check, tests), shares)
            again = compare.did_worse(self._passed, (test for control in controls for test in control.tests))
            return f"these do not run as in the plain run: {listed(sorted(worse))}" if worse <= again else None
        if kernels := compare.lost_in_fixtures(self._passed, result):
            return f"fixtures launch these kernels less often: {listed(kernels)}"
        lost = compare.lost_launches(self._passed, result.tests)
        counts = self._repeat(lost, 0) if lost else {}
        # A count that varies from run to run explains a small loss only.
        short = {key[0] for key, (then, again) in counts.items() if then == again or 2 * lost[key] < min(then, again)}
        return f"these launch fewer kernels: {listed(sorted(short))}" if short else None

    def fewer_launches(self, result: JobResult) -> tuple[dict[str, tuple[int, int]], set[str]]:
        """Of the tests that do at most half of their work under the check: those that do all of it in every plain run,
        with both counts, and those whose count varies."""
        if any(compare.findings(result.processes, self._jobs.counts)):
            return {}, set()
        lost = compare.lost_launches(self._passed, result.tests)
        here = {test.id: test.work.own_total for test in result.tests}
        halved = {test for test, _ in lost if here[test] * 2 <= self._passed[test].work.own_total > 0}
        keys = [key for key in lost if key[0] in halved]
        for repeat in range(REPEATS):
            keys = [key for key, (then, again) in self._repeat(keys, repeat).items() if then == again] if keys else []
        steady = {test: (self._passed[test].work.own_total, here[test]) for test, _ in keys}
        return steady, halved - steady.keys()

    def confirm(self, result: JobResult) -> JobResult:
        """Drop the findings that were chance: their tests pass under the check's other form, without one like them."""
        doubted = [(f, other) for f in compare.findings(result.processes, bool) if (other := self._check.confirming(f))]
        tests = {test for finding, _ in doubted for test in (finding.test, *finding.other_tests) if test}
        if not tests:
            return result
        again = self._jobs.run(doubted[0][1], [Share(only=tuple(sorted(tests)))])
        readings = [reading for process in again.processes for reading in process.readings]
        if again.obstacle or any(reading.gap or reading.refusal for reading in readings):
            return result
        cleared = {test.id for test in again.tests if test.outcome is Outcome.PASSED and test.launches}
        repeated = {(f.fault, spot) for reading in readings for f in reading.findings for spot in f.spots}
        once = (f for f, _ in doubted if repeated.isdisjoint((f.fault, spot) for spot in f.spots))
        chance = [f for f in once if cleared >= {f.test, *f.other_tests}]

        def cleaned(process: Process) -> Process:
            kept = (replace(r, findings=tuple(f for f in r.findings if f not in chance)) for r in process.readings)
            return replace(process, readings=tuple(kept))

        messages = dict.fromkeys(finding.message for finding in chance)
        note = f"Not found at the same place with another pattern, so taken for data: {listed(messages)}"
        processes = tuple(map(cleaned, result.processes))
        replaced = (old for old, new in zip(result.processes, processes, strict=True) if new != old)
        return replace(
            result,
            processes=processes,
            superseded=(*result.superseded, *replaced),
            notes=(*result.notes, *[note] * bool(chance)),
        )

    def trace(self, result: JobResult) -> JobResult:
        """Give each finding with no source its Python line, where the tool can record that only in a second run."""
        findings = compare.findings(result.processes, self._jobs.counts)
        lineless = [each.test for each in findings if each.test and not each.file and each.frames]
        tracing = self._check.tracing()
        if not (lineless and tracing):
            return result
        again = self._jobs.run(tracing, [Share(only=tuple(dict.fromkeys(lineless))[:MAX_TRACED])])
        traced = {(f.test, f.kind, f.kernel): f for f in compare.findings(again.processes, lambda f: bool(f.caller))}

        def with_caller(finding: Finding) -> Finding:
            twin = traced.get((finding.test, finding.kind, finding.kernel))
            return replace(finding, caller=twin.caller) if twin and not finding.file else finding

        return replace(result, processes=tuple(with_findings(each, with_caller) for each in result.processes))

    def without(self, result: JobResult, tests: set[str]) -> JobResult:
        """The results of these tests are no longer judged. Whatever else their processes showed still is."""
        kept, superseded = [], [*result.superseded]
        for process in result.processes:
            others = tuple(test for test in process.tests if test.id not in tests)
            if others == process.tests:
                kept.append(process)
            elif others or process.complaint or any(compare.findings([process], self._jobs.counts)):
                kept.append(replace(process, tests=others))
                superseded.append(replace(process, tests=tuple(t for t in process.tests if t.id in tests), readings=()))
            else:
                superseded.append(process)
        return replace(result, processes=tuple(kept), superseded=tuple(superseded))

    def _repeat(self, keys: Collection[tuple[str, str]], number: int) -> dict[tuple[str, str], tuple[int, int]]:
        """For each test and kernel, its launches in the plain run and in a repeat of that, as far as those tests."""
        order, wanted = [test.id for test in self._plain.tests], {test for test, _ in keys}
        last = max(index for index, test in enumerate(order) if test in wanted)
        again = {test.id: test.work for test in self._control(Check, tuple(order[: last + 1]), number).tests}
        then = {(test, kernel): self._passed[test].work.launches[kernel] for test, kernel in keys}
        # A repeat that lost the test proves no variation.
        return {(t, k): (n, again[t].launches.get(k, 0) if t in again else n) for (t, k), n in then.items()}

    def _control(self, kind: type[Check], tests: Words, number: int = 0) -> JobResult:
        """Run tests with no tool. The checks of one suite share the result."""
        gate, setting = self._jobs.gate, self._check.setting
        key = ("control", self._plain.gate, gate.options.select, kind.target, tests, number)
        return self._jobs.context.once(key, lambda: self._jobs.run(kind(setting), [Share(only=tests)]))


def _passing(result: JobResult) -> set[str]:
    return {test.id for test in result.tests if test.outcome is Outcome.PASSED}
