"""Which results of an earlier run are clean, so that a later run may take them over."""

import re
from collections.abc import Iterable, Iterator
from datetime import date
from functools import partial
from posixpath import basename

from msgspec import Struct
from msgspec.structs import replace

from gpugate.model.evidence import Carried, Ending, Evidence, Finding, Outcome, Process, TestResult
from gpugate.model.known import Known
from gpugate.model.plan import Gate, Run, Source, Suppression
from gpugate.model.reuse import OUTSIDE, Fingerprint
from gpugate.verdicts.baseline import Baseline
from gpugate.verdicts.coverage import shortfalls
from gpugate.verdicts.findings import suppress
from gpugate.verdicts.judge import findings_of, is_expected
from gpugate.verdicts.merge import OF_THE_WHOLE

_FILE_AT_A_LINE = re.compile(r"([^\s/\\:]+):\d")


class Offer(Struct, frozen=True, kw_only=True):
    """What one attempt at a gate has for later runs."""

    conditions: str = ""
    fingerprints: dict[str, Fingerprint] = {}
    kernel_code: dict[str, str] = {}
    clean: dict[str, TestResult] = {}  # with the commit and time at which each was really checked
    unclean: frozenset[str]
    carried: tuple[Carried, ...] = ()
    source: Source = Source()

    def outdated(self, now: Source) -> set[str]:
        """The tests with a finding in a file that has changed. The baseline knows it by its line's text and callers."""
        changed = {basename(file) for file, digest in self.source.files.items() if now.files.get(file) != digest}
        return {test for each in self.carried if changed & _files_named(each.finding) for test in each.tests}


def _files_named(finding: Finding) -> set[str]:
    in_frames = (name for frame in finding.frames for name in _FILE_AT_A_LINE.findall(frame))
    return {basename(finding.file or ""), *in_frames}


def offer(
    gate: Gate, run: Run, evidence: Evidence, suppressions: Iterable[Suppression], known: Iterable[Known], today: date
) -> Offer:
    """Findings are weighed by today's rules. One that counts spoils its whole process: it may have hidden others."""
    assert gate.suite
    suite, rules = gate.suite, tuple(suppressions)
    found = [each for process in evidence.processes for each in _tied(process, findings_of(suite, process), evidence)]
    left = [each for each in (*found, *evidence.carried) if suppress([each.finding], rules, gate.id, today)[0]]
    counting = [each.finding for each in left if not is_expected(suite, each.finding)]
    new = set(Baseline(known).sift(gate.id, counting).new)
    blamed = {test for each in left if each.finding in new for test in each.tests}

    dated = partial(replace, checked_at=run.started, checked_in=run.source.commit, checked_dirty=run.source.dirty)
    results = {test.id: test for test in evidence.reused}
    unclean = blamed | {test.id for process in evidence.superseded for test in process.troubled}
    for process in evidence.processes:
        tests = {test.id for test in process.tests}
        if process.troubled or process.complaint or process.exit.ending is not Ending.EXITED or tests & blamed:
            unclean |= tests
        results |= {test.id: dated(test) for test in process.tests}
    unclean |= {test.id for test in evidence.tests if test.reruns}
    causes = {each.cause for each in shortfalls(gate, suite, evidence, [*results.values()], part=True)}
    if causes.difference(OF_THE_WHOLE if evidence.shard else ()):
        unclean |= results.keys()

    vouched = (test for test, fingerprint in evidence.fingerprints.items() if fingerprint.reusable)
    return Offer(
        conditions=evidence.conditions,
        fingerprints=evidence.fingerprints,
        kernel_code=evidence.kernel_code,
        clean={test: results[test] for test in vouched if test in results and test not in unclean},
        unclean=frozenset(unclean),
        carried=tuple(left),
        source=run.source,
    )


def _tied(process: Process, findings: Iterable[Finding], evidence: Evidence) -> Iterator[Carried]:
    """A finding that names no test, such as a leak at exit, belongs to all the tests of its process. If that ran none,
    it belongs to all the tests of the gate."""
    tests = {test.id for test in process.tests}
    for finding in findings:
        named = {finding.test or "", *finding.other_tests}
        ran = (test.id for test in process.tests if test.outcome is not Outcome.SKIPPED or test.calls)
        yield Carried(
            finding, tuple(sorted(named if named <= tests else set(ran) or tests or {*evidence.collected, OUTSIDE}))
        )
