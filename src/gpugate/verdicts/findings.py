"""Joins findings of the same fault, and sets aside those that a suppression names."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import date
from fnmatch import fnmatchcase

from msgspec.structs import replace

from gpugate.model.evidence import Finding
from gpugate.model.names import matches, matches_test
from gpugate.model.plan import Suppression
from gpugate.model.status import Suppressed


def suppress(
    findings: Iterable[Finding], suppressions: Iterable[Suppression], gate_id: str, today: date
) -> tuple[tuple[Finding, ...], tuple[Suppressed, ...]]:
    """The findings that remain, and what each suppression hid. Call it before `fold`, while each has one test."""
    live = [each for each in suppressions if (not each.expires or today < each.expires) and _holds_in(gate_id, each)]
    kept: list[Finding] = []
    hidden: Counter[Suppression] = Counter()
    for finding in findings:
        if suppression := next((each for each in live if _hides(each, finding)), None):
            hidden[suppression] += finding.count
        else:
            kept.append(finding)
    return tuple(kept), tuple(Suppressed(each.name, each.reason, count) for each, count in hidden.items())


def _holds_in(gate_id: str, suppression: Suppression) -> bool:
    return matches(gate_id, suppression.gate or "*")


def _hides(suppression: Suppression, finding: Finding) -> bool:
    return (
        suppression.kind in (None, finding.kind)
        and _fits(finding.kernel, suppression.kernel)
        and _fits(finding.file, suppression.file)
        and _fits(finding.message, suppression.message)
        and all(_of_test(test, suppression.test) for test in (finding.test, *finding.other_tests))
        and (suppression.frame is None or any(_fits(frame, suppression.frame) for frame in finding.frames))
    )


def _of_test(test: str | None, glob: str | None) -> bool:
    return glob is None or (test is not None and matches_test(test, glob))


def _fits(text: str | None, glob: str | None) -> bool:
    # A name with brackets of its own can be pasted as it is.
    return glob is None or (text is not None and (text == glob or fnmatchcase(text, glob)))


def fold(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """One finding for each fault, however many tests and processes met it."""
    faults: dict[object, list[Finding]] = defaultdict(list)
    for each in findings:
        faults[each.fault or (each.kind, each.kernel, each.file, each.line, each.message, each.frames)].append(each)
    return tuple(map(_join, faults.values()))


def _join(same: list[Finding]) -> Finding:
    first = next((each for each in same if each.test), same[0])
    tests = dict.fromkeys(test for each in same for test in (each.test, *each.other_tests))
    others = tuple(test for test in tests if test and test != first.test)
    return replace(first, count=sum(each.count for each in same), other_tests=others)
