"""Decides which tests a check need not run again, and takes the fingerprints that let a later run decide that.

A wrong skip is a false pass, so every doubt runs the test.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from gpugate.checks.base import Check
from gpugate.checks.binaries import demangle
from gpugate.checks.logs.frames import bare_name
from gpugate.checks.trace.fingerprint import differences, fingerprint, library_padding, partial_fingerprint
from gpugate.engine.earlier import Earlier
from gpugate.engine.scheduler import start
from gpugate.engine.suite import compare
from gpugate.engine.suite.jobs import Jobs
from gpugate.engine.suite.plan import TestPlan
from gpugate.engine.suite.ties import Ties
from gpugate.engine.suite.traces import Traced, traces
from gpugate.model.evidence import Evidence, TestResult
from gpugate.model.job import JobResult
from gpugate.model.names import digest, listed, portable
from gpugate.model.reuse import OUTSIDE, Aspect, Fingerprint, day_of
from gpugate.verdicts.reuse import Offer

MAX_REASONS = 10
_CHANGES = {
    Aspect.FILES: "its file changed",
    Aspect.CODE: "it launches other kernels",
    Aspect.MEMORY: "its allocations or frees changed",
    Aspect.COPIES: "its uploads, copies or memsets changed",
    Aspect.LAUNCHES: "the shape or arguments of a launch changed",
    Aspect.STRUCTURES: "a structure that it passes to a kernel changed",
    Aspect.ORDER: "its streams or the order of its work changed",
    Aspect.SCOPE: "this check now looks at other kernels of it",
}


class Reuse:
    def __init__(
        self, jobs: Jobs, check: Check, plain: Evidence, plan: TestPlan, evidence: Evidence, earlier: Earlier
    ) -> None:
        self._jobs, self._check, self._plain, self._plan, self._earlier = jobs, check, plain, plan, earlier
        self._conditions = {whole: digest(_conditions(jobs, check, evidence), whole) for whole in (False, True)}
        self._all_offers = earlier.offers.get(jobs.gate.id, [])
        self._whole = any(offer.conditions == self._conditions[True] for offer in self._all_offers)
        self._offers = [offer for offer in self._all_offers if offer.conditions == self._conditions[self._whole]]
        self._traced = self._trace() if self._offers else {}
        # Tests that have never had to run beside themselves might fail if the traces did so.
        if not self._offers and _has_neighbours(jobs):
            start(partial(traces, jobs, check.setting, plain, plan, False))  # `recorded` awaits them
        self._sources: dict[str, Offer] = {}
        self._reasons: dict[str, str] = {}  # why each other test runs

    def shortened(self) -> TestPlan:
        """The plan, less the tests that an earlier run has checked."""
        tests = self._plan.run
        taken = self._take(set(self._candidates(tests))) if self._offers else set()
        return replace(
            self._plan, run=tuple(t for t in tests if t not in taken), reused=tuple(t for t in tests if t in taken)
        )

    def _candidates(self, tests: Collection[str]) -> Collection[str]:
        """Those of these tests that have a clean result for the work that they do now."""
        traced, terms = self._traced, self._jobs.context.terms
        limit, unclean = terms.policy.max_reuse_days, {test for each in self._all_offers for test in each.unclean}
        self._reasons = dict.fromkeys(tests, "it has no clean result to reuse")
        for offer in self._offers:
            changes, outdated = _changes(offer, traced), offer.outdated(self._jobs.context.source)
            for test in (offer.clean.keys() & tests) - unclean:
                then = offer.clean[test]
                days = (terms.today - day_of(then.checked_at)).days
                if reason := changes.get(test, "it was not traced"):
                    self._reasons[test] = reason
                elif not (now := traced[test].result) or now.outcome is not then.outcome:
                    self._reasons[test] = "it does not end as it did, or not in every run"
                elif test in outdated:
                    self._reasons[test] = "a file that its known finding names has changed"
                elif days < 0 or (limit and days >= limit):
                    self._reasons[test] = "its result is too old for the policy"
                elif then.checked_at >= self._sources.get(test, offer).clean[test].checked_at:
                    self._sources[test] = offer
        for shared in (each.tests for offer in self._offers for each in offer.carried):
            if len({id(self._sources[test]) for test in shared if test in self._sources}) > 1:
                for test in self._sources.keys() & shared:  # their finding would be lost, or count twice
                    del self._sources[test]
                    self._reasons[test] = "it shares a known finding with a test whose result is from another run"
        for test in traced.keys() & tests:
            spawns = "it starts a process, which the witness may have lost" if traced[test].spawns else ""
            self._reasons[test] = traced[test].doubt or spawns or self._reasons[test]
        return self._sources.keys()

    def _take(self, clean: set[str]) -> set[str]:
        """Some candidates can only be taken together with others."""
        tests = dict.fromkeys(self._plan.run)
        if self._jobs.suite.serial and len(clean) < len(tests):
            bound = dict.fromkeys(clean, "the suite is `serial`, and another test must run")
        else:
            plain = [test for test in self._plain.tests if test.id in tests]
            bound = Ties(self._traced, self._offers, plain).bound(tests, clean)
        self._reasons = {test: why for test, why in self._reasons.items() if test not in clean} | bound
        return clean.difference(bound)

    def why_run_together(self, plan: TestPlan, result: JobResult) -> str | None:
        """What shows that reuse itself has caused a leak, if anything does."""
        # Whoever allocated it in the traces, a test that ran may have done so now, as in a lazy start-up.
        freeing = [test for test in plan.reused if self._traced[test].first.frees_for]
        if freeing and compare.only_leaks(result, self._jobs.counts):
            return f"memory stays allocated that these free: {listed(freeing)}"
        return None

    def recorded(self, evidence: Evidence, plan: TestPlan, *, ran_whole: bool) -> Evidence:
        """The evidence, with the reused results and their findings, and with a fingerprint for each test."""
        if ran_whole and not self._whole:  # its tests may have done other work than they do apart
            self._whole, self._traced = True, {}
        traced, checked = self._traced or self._trace(), {test.id: test for test in evidence.tests}
        sources = {test: self._sources[test] for test in plan.reused}
        seen = {kernel for each in traced.values() for kernel in each.first.code}
        masks = library_padding([(each.first, each.second) for each in traced.values() if not each.doubt])
        fingerprints = {
            test: replace(
                fingerprint(t.first, t.second, masks), reusable=_same_launches(checked.get(test), t.result, seen)
            )
            for test, t in traced.items()
            if not t.doubt and test not in sources
        }
        fingerprints |= {test: partial_fingerprint(t.first, t.second, masks) for test, t in traced.items() if t.doubt}
        carried = (each for offer in self._offers for each in offer.carried if sources.get(each.tests[0]) is offer)
        return replace(
            evidence,
            reused=tuple(offer.clean[test] for test, offer in sources.items()),
            carried=tuple(carried),
            conditions=self._conditions[self._whole],
            fingerprints=fingerprints | {test: offer.fingerprints[test] for test, offer in sources.items()},
            kernel_code=_kernel_code(traced),
            notes=(*evidence.notes, *self._notes(checked)),
        )

    def _trace(self) -> dict[str, Traced]:
        def scoped(traced: Traced) -> Traced:
            unwatched = sorted(map(portable, traced.first.code.keys() & self._check.kernels_left_out.keys()))
            scope = {Aspect.SCOPE: digest(unwatched)} if unwatched else {}
            first, second = (replace(each, aspects=each.aspects | scope) for each in traced[:2])
            return traced._replace(first=first, second=second)

        found = traces(self._jobs, self._check.setting, self._plain, self._plan, self._whole)
        return {test: scoped(each) for test, each in found.items()}

    def _notes(self, ran: Collection[str]) -> Iterator[str]:
        if self._earlier.asked and not self._offers:
            other = "the tool, its flags, the GPU, the environment or the suppressions differ from the earlier run's"
            why = other if any(each.conditions for each in self._all_offers) else "the earlier run has no fingerprints"
            yield f"Nothing was reused: {self._earlier.refusal or self._earlier.lost.get(self._jobs.gate.id, why)}."
        by_reason = defaultdict(list)
        for test in filter(self._reasons.__contains__, ran):
            by_reason[self._reasons[test]].append(test)
        for reason in sorted(by_reason, key=lambda reason: -len(by_reason[reason]))[:MAX_REASONS]:
            yield f"Not reused, since {reason}: {listed(by_reason[reason], 3)}"


def _has_neighbours(jobs: Jobs) -> bool:
    """Whether the suite has another check, which runs the same tests at the same time."""
    return any(each.target and each.id != jobs.gate.id for each in jobs.context.plan.gates_beside(jobs.gate))


def _conditions(jobs: Jobs, check: Check, evidence: Evidence) -> str:
    """All but the test's own work that could change what the check finds."""
    where, terms = evidence.provenance, jobs.context.terms
    return digest(
        _own_code(),
        check.conditions(),
        (where.identity, where.gpu, where.driver, where.sanitizer),
        sorted((jobs.gate.variant.env | jobs.suite.env).items()),
        evidence.sanitizer_suppressions,
        [each for each in terms.suppressions if each.is_live(terms.today)],
    )


@cache
def _own_code() -> str:
    """gpugate is installed by commit, so its release number would not tell two of them apart."""
    files = sorted(path for path in Path(__file__).parents[2].rglob("*") if path.suffix in (".py", ".c", ".h"))
    return digest(*(path.read_bytes() for path in files))


def _changes(offer: Offer, traced: dict[str, Traced]) -> dict[str, str]:
    """For each test, how its work or the work that it builds on differs from the offer's; "" if it does not."""
    code = _kernel_code(traced)
    rewritten = {kernel for kernel in code if offer.kernel_code.get(kernel, code[kernel]) != code[kernel]}

    def own(now: Traced, then: Fingerprint | None) -> str:
        if now.doubt or not then or then.doubted:
            return now.doubt or "it has no earlier fingerprint"
        aspects = differences(then, now.first, now.second)
        if Aspect.CODE in aspects and (kernels := sorted(k for k in now.first.code if portable(k) in rewritten)):
            return (
                f"the code of {listed(dict.fromkeys(bare_name(demangle(each)) or each for each in kernels), 3)} changed"
            )
        return _CHANGES[aspects[0]] if aspects else ""

    changes = {test: own(now, offer.fingerprints.get(test)) for test, now in traced.items()}
    if outside := changes[OUTSIDE]:
        return {test: why or f"outside the tests, {outside}" for test, why in changes.items()}
    later = defaultdict(list)
    for test, now in traced.items():
        for earlier in now.first.after:
            later[earlier].append(test)
    waiting = [(test, test) for test in later if changes.get(test, "it was not traced")]
    for origin, test in waiting:
        for heir in later.get(test, ()):
            if not changes[heir]:
                changes[heir] = f"it uses device memory from {origin}, which is not reused"
                waiting.append((origin, heir))
    return changes


def _kernel_code(traced: dict[str, Traced]) -> dict[str, str]:
    """Several kernels can share a name, as Triton's do."""
    code = defaultdict[str, set[str]](set)
    for each in traced.values():
        for kernel, digests in each.first.code.items():
            code[portable(kernel)] |= digests
    return {kernel: digest(sorted(digests)) for kernel, digests in code.items()}


def _same_launches(checked: TestResult | None, traced: TestResult | None, traced_kernels: Collection[str]) -> bool:
    """Under the check a test may also do the shared work of another, but no less than its own and nothing new."""
    if not (checked and traced and checked.outcome is traced.outcome):
        return False
    seen, own = checked.work.launches, traced.work.launches
    return all(seen.get(k, 0) >= own[k] for k in own) and all(k in own or k in traced_kernels for k in seen)
