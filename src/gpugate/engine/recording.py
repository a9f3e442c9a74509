"""Runs one gate, shows its progress, and stores its evidence and logs."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpugate.engine import selection
from gpugate.engine.context import RunContext
from gpugate.engine.gate import Attempt
from gpugate.model.coverage import Coverage
from gpugate.model.evidence import NO_WORK, Evidence, Finding, Process, with_findings
from gpugate.model.job import LOGS, PartialResult, Share
from gpugate.model.plan import Gate, Run, Words
from gpugate.model.status import GateStatus
from gpugate.project.locating import locate, locate_lines
from gpugate.reports import terminal
from gpugate.reports.phrases import count, duration
from gpugate.reports.progress import Progress
from gpugate.store.redaction import Secrets
from gpugate.store.writer import Writer
from gpugate.verdicts.merge import Folder
from gpugate.verdicts.policy import assess_part

MAX_LOG = 4 << 20  # bytes of one log, and of all a gate's logs before the later ones are cut much shorter
MAX_LOGS, SHORT_LOG = 64 << 20, 64 << 10
_CUT = b"\n[gpugate: the middle of this log was read but not kept]\n"
SLOW_TEST = 30  # seconds


class Recorder(Struct, frozen=True, kw_only=True):
    context: RunContext
    writer: Writer
    progress: Progress
    secrets: Secrets
    test: str | None  # the one test to run
    again: Words  # the command that runs one gate again

    def record(
        self, run: Run, gate: Gate, earlier: Callable[[str], tuple[Gate, Evidence]]
    ) -> tuple[Evidence, GateStatus]:
        """Gives the evidence as it was before storing, since later gates need its details and each test's real name."""
        share = Share(
            shard=run.shard if selection.divisible(gate) else None,
            only=(self.test,) if self.test and selection.has_tests(gate) else None,
        )
        folder = self.context.new_folder("gate")
        place = partial(self._placed, gate, folder)
        listener = _Listener(gate.id, self.progress, self.secrets.text, place)
        attempt = Attempt(
            context=self.context,
            gate=gate,
            share=share,
            folder=folder,
            evidence=Evidence(gate=gate.id, run=run.id, shard=share.shard),
            earlier=earlier,
            events=listener,
        )
        evidence = attempt.run()
        stored = replace(
            evidence,
            seconds=round(time.monotonic() - listener.since, 3) if listener.since else 0.0,
            processes=tuple(with_findings(_without_work(process), place) for process in evidence.processes),
            superseded=tuple(map(_without_work, evidence.superseded)),
        )
        stored = self.secrets.record(self._with_lines_located(stored, folder))
        logs = (*_logs_in(folder, ""), *_logs_in(attempt.canary_logs, "canary/"))
        self.writer.write_evidence(stored, self._clipped(logs))
        status = assess_part(Folder("", run, {gate.id: stored}), [gate], self.context.terms).gates[0]
        self.progress.end(gate.id, terminal.gate_line(status) if listener.since else None)
        return evidence, status

    def _placed(self, gate: Gate, folder: Path, finding: Finding) -> Finding:
        again = [{"{gate}": gate.id, "{check}": gate.check}.get(word, word) for word in self.again]
        if finding.test and selection.has_tests(gate) and "{gate}" in self.again:
            again.append(f"--test={finding.test}")
        project = self.context.project
        return locate(finding, project.root, project.files, (self.context.state / "jit", folder), tuple(again))

    def _with_lines_located(self, evidence: Evidence, folder: Path) -> Evidence:
        project, jit = self.context.project, (self.context.state / "jit", folder)

        def located(coverage: Coverage | None) -> Coverage | None:
            return coverage and locate_lines(coverage, project.root, project.files, jit)

        def process(each: Process) -> Process:
            return replace(each, readings=tuple(replace(r, coverage=located(r.coverage)) for r in each.readings))

        processes = tuple(map(process, evidence.processes))
        return replace(evidence, built_lines=located(evidence.built_lines), processes=processes)

    def _clipped(self, logs: Iterable[tuple[str, Path]]) -> Iterator[tuple[str, bytes]]:
        kept = 0
        for name, path in logs:
            limit = MAX_LOG if kept < MAX_LOGS else SHORT_LOG
            with path.open("rb") as log:
                content = log.read(limit)
                if log.read(1):  # cut between lines, so as not to leave half a secret
                    log.seek(-SHORT_LOG // 8, os.SEEK_END)
                    content = content.rpartition(b"\n")[0] + _CUT + log.read().partition(b"\n")[2]
            kept += len(content)
            yield name, self.secrets.log(content)


class _Listener:
    """Shows one gate's events as progress."""

    def __init__(
        self, gate: str, progress: Progress, redact: Callable[[str], str], place: Callable[[Finding], Finding]
    ) -> None:
        self._gate, self._progress, self._redact, self._place = gate, progress, redact, place
        self._announced: set[object] = set()
        self._first_seen: dict[str, float] = {}
        self.since = 0.0

    def began(self) -> None:
        if not self.since:
            self.since = time.monotonic()
            self._progress.begin(self._gate)

    def advanced(self, so_far: PartialResult) -> None:
        now = time.monotonic()
        self._first_seen = {test: self._first_seen.get(test, now) for test in so_far.running}
        slow = [
            f"{test} has run for {duration(now - t)}" for test, t in self._first_seen.items() if now - t > SLOW_TEST
        ]
        counted = [f"{so_far.done:,} of {count(so_far.total, 'test')} done"] if so_far.total else []
        self._progress.update(self._gate, self._redact(", ".join((*counted, *slow[:3]))))

    def found(self, finding: Finding) -> None:
        where = (finding.kind, finding.kernel, finding.file, finding.line)
        if where not in self._announced:
            self._announced.add(where)
            placed = self._place(finding)
            at = f" at {placed.file}:{placed.line}" if placed.file else ""
            inside = f" in {finding.kernel}" if finding.kernel else ""
            self._progress.say(self._redact(f"{self._gate}: found {finding.kind}{inside}{at}"))


def _without_work(process: Process) -> Process:
    return replace(process, tests=tuple(replace(test, work=NO_WORK) for test in process.tests))


def _logs_in(folder: Path | None, prefix: str) -> Iterator[tuple[str, Path]]:
    for path in sorted(folder.rglob("*")) if folder else ():
        name = str(path.relative_to(folder or ""))
        wanted = path.suffix == ".log" or path.name == "ctest.xml" or path.parent.name == LOGS
        if wanted and name.isprintable() and "/Testing/" not in name and path.is_file() and not path.is_symlink():
            yield prefix + name, path
