"""Which tests must run with those that run anyway, although they have a clean result."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import dropwhile
from typing import NamedTuple

from gpugate.checks.trace.fingerprint import differences
from gpugate.engine.suite.traces import Traced
from gpugate.model.enums import Kind
from gpugate.model.evidence import TestResult
from gpugate.model.reuse import Aspect, Fingerprint
from gpugate.verdicts.reuse import Offer

_WITH_POINTERS = (Aspect.LAUNCHES, Aspect.STRUCTURES, Aspect.COPIES, Aspect.MEMORY)


class Ties(NamedTuple):
    traced: dict[str, Traced]
    offers: Sequence[Offer]
    plain: Sequence[TestResult]  # of the tests that the check would run, in the order in which they ran

    def bound(self, tests: Collection[str], clean: Collection[str]) -> dict[str, str]:
        """Those of the clean tests that must run if the other tests do, and why."""
        running = [test for test in tests if test not in clean]
        needed = (*self._freeing(running), *self._leaking(running), *self._forerunners(running))
        reasons = {test: why for test, why in needed if test in clean}
        running += reasons
        taken = set(clean).difference(reasons)
        groups = {each.tests for offer in self.offers for each in offer.carried}
        while True:
            for test in running:
                for earlier in taken.intersection(self.traced[test].first.after if test in self.traced else ()):
                    reasons[earlier] = "a test that must run uses device memory from it"
                    taken.remove(earlier)
                    running.append(earlier)
            running = [*taken.intersection(test for group in groups if not taken.issuperset(group) for test in group)]
            if not running:
                return reasons
            reasons |= dict.fromkeys(running, "it shares a known finding with a test that is not reused")
            taken.difference_update(running)

    def _forerunners(self, running: Collection[str]) -> Iterator[tuple[str, str]]:
        """A library may keep a launch's size from its first or its last call. No trace shows such state on the host."""
        new = {test for test in running if self._differs(test, Aspect.LAUNCHES, Aspect.STRUCTURES)}
        launchers = defaultdict[str, list[str]](list)
        for test in self.plain:
            for earlier in (launchers[name] for name, kernel in test.work.kernels.items() if not kernel.foreign):
                for each in (earlier[0], earlier[-1]) if earlier and test.id in new else ():
                    yield each, "a later test launches its kernel in a new way, and may depend on it"
                earlier.append(test.id)

    def _freeing(self, running: Collection[str]) -> Iterator[tuple[str, str]]:
        """A pointer to a freed buffer is only a number in a trace, so nothing ties its user to the test that freed."""
        makers = {test: each.first.frees_for for test, each in self.traced.items() if each.first.frees_for}
        if not makers:
            return
        changed = {test for test in running if self._has_other_pointers(test)}
        up_to_the_last = dropwhile(lambda test: test not in changed, (test.id for test in reversed(self.plain)))
        for test in filter(makers.__contains__, up_to_the_last):
            for each in (test, *makers[test]):
                yield each, "one test frees another's memory, which a changed test may still use"

    def _leaking(self, running: Collection[str]) -> Iterator[tuple[str, str]]:
        """Only one process can show whether a known leak has grown, or comes once in each."""
        keeping = (test for test in running if self._has_gaps(test) or self.traced[test].first.keeps_memory)
        if any(self._differs(test, Aspect.MEMORY) for test in keeping):
            leaks = (each for offer in self.offers for each in offer.carried if each.finding.kind is Kind.LEAK)
            yield from ((test, "a test that runs may add to its known leak") for leak in leaks for test in leak.tests)

    def _differs(self, test: str, *aspects: Aspect) -> bool:
        def differs(aspect: Aspect) -> bool:
            if aspect is Aspect.STRUCTURES:
                return self._has_other_structures(test)
            earlier = {each.aspects.get(aspect) for each in self._fingerprints(test)}
            return any(trace.aspects.get(aspect) not in earlier for trace in self.traced[test][:2])

        return self._has_gaps(test) or any(map(differs, aspects))

    def _has_other_pointers(self, test: str) -> bool:
        """What varied in the earlier run too is no sign of that."""
        earlier = list(self._fingerprints(test))
        steady = (one for one in _WITH_POINTERS if any(one in each.aspects or not each.doubted for each in earlier))
        return not earlier or self._differs(test, *steady)

    def _has_gaps(self, test: str) -> bool:
        """Work that its trace lacks may have changed in any way."""
        return test not in self.traced or not self.traced[test].complete

    def _has_other_structures(self, test: str) -> bool:
        first, second, *_ = self.traced[test]
        if all(layout.foreign for layout in first.structures):
            return False
        return all(Aspect.STRUCTURES in differences(each, first, second) for each in self._fingerprints(test))

    def _fingerprints(self, test: str) -> Iterator[Fingerprint]:
        return (offer.fingerprints[test] for offer in self.offers if test in offer.fingerprints)
