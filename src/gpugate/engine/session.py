"""One run: it owns a result folder from the plan to the reports."""

import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event

from filelock import FileLock, Timeout
from msgspec import Struct
from msgspec.structs import replace

from gpugate.engine import results, selection, source
from gpugate.engine.attempts import Attempt
from gpugate.engine.git import require_commit
from gpugate.engine.locating import locate, located
from gpugate.engine.secrets import Secrets
from gpugate.engine.site import Site
from gpugate.engine.slots import Once, Slots
from gpugate.engine.status import readable, write_reports
from gpugate.engine.workspace import Judging, Workspace, terms_of, under
from gpugate.model.errors import UsageError
from gpugate.model.evidence import Evidence, Finding
from gpugate.model.job import LOGS, Share
from gpugate.model.names import suggest
from gpugate.model.plan import Gate, Run, Words
from gpugate.model.status import Status
from gpugate.model.step import Project
from gpugate.model.words import Kind, Verdict
from gpugate.reports import REPORTS, terminal
from gpugate.reports.progress import Progress
from gpugate.toolchains import sweep
from gpugate.verdicts.findings import suppress
from gpugate.verdicts.merge import Folder
from gpugate.verdicts.policy import Terms, assess, assess_part

MAX_GATES_AT_ONCE = 256
MAX_LOG = 64 << 20
# What these mean is known only once the process has ended.
_JUDGED_LATE = (Kind.LEAK, Kind.API_ERROR, Kind.EXIT_STATUS, Kind.CRASH, Kind.OTHER)


class Options(Struct, frozen=True, kw_only=True):
    results: Path | None = None
    judging: Judging = Judging()
    shard: tuple[int, int] | None = None
    test: str | None = None
    toolchain: str | None = None
    jobs: int | None = None
    fail_fast: bool = False
    use_cache: bool = True
    again: Words = ("gpugate", "run", "{gate}")  # the command that runs one gate again


@contextmanager
def open_session(workspace: Workspace, options: Options, progress: Progress, stop: Event) -> Iterator["Session"]:
    """Everything that can be refused is refused before an earlier run's results are touched."""
    root, configured = workspace.root, bool(workspace.config_files)
    terms = terms_of(options.judging, workspace.plan.rules, root, next(iter(workspace.config_files), None))
    plan = under(workspace, terms).plan
    if options.toolchain and options.toolchain not in plan.toolchains:
        raise UsageError(f"no toolchain `{options.toolchain}`; {suggest(options.toolchain, plan.toolchains)}")
    with ExitStack() as stack:
        state = (
            root / source.STATE if configured else Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        )
        default = root / results.DEFAULT if configured and not options.test else state / "results"
        writer = stack.enter_context(results.writing(options.results or default))
        writer.check_free((results.PLAN, *REPORTS))
        writer.clear()
        scratch = stack.enter_context(_scratch(state, progress, stop))
        sweep(root, plan.toolchains.values())
        files = source.list_files(root) if configured else ()
        site = Site(
            project=Project(root=root, files=files, run=uuid.uuid4().hex),
            source=source.describe(root, files, workspace.config_files),
            plan=plan,
            state=state,
            scratch=scratch,
            slots=Slots(options.jobs or len(os.sched_getaffinity(0))),
            stop=stop,
            say=progress.say,
            only_toolchain=options.toolchain,
            use_cache=options.use_cache,
        )
        yield Session(site, options, terms, writer, progress)


@contextmanager
def _scratch(state: Path, progress: Progress, stop: Event) -> Iterator[Path]:
    """Runs in one checkout share its build folders, so they take turns."""
    state.mkdir(exist_ok=True)
    (state / ".gitignore").write_text("*\n")
    lock, scratch, told = FileLock(state / "lock", thread_local=False), state / "scratch", False
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.2)
        except Timeout:
            if stop.is_set():
                raise KeyboardInterrupt from None
            if not told:
                progress.say("Waiting for another gpugate in this checkout to end.")
            told = True
    try:
        shutil.rmtree(scratch, ignore_errors=True)  # what a killed run left
        scratch.mkdir(exist_ok=True)
        yield Path(tempfile.mkdtemp(dir=scratch))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        lock.release()


def check_baselines(root: Path, gates: Sequence[Gate]) -> None:
    for gate in gates:
        if gate.benchmark and (ref := gate.benchmark.baseline_ref):
            require_commit(root, ref, f"benchmark.{gate.benchmark.name}.baseline is no variant's name, and")


def _ci_job(options: Options, selected: Sequence[str]) -> tuple[str | None, int]:
    """A name that every attempt of this CI job shares, and a number that grows with each."""
    for run, job, attempt in (
        ("GITHUB_RUN_ID", "GITHUB_JOB", "GITHUB_RUN_ATTEMPT"),
        ("CI_PIPELINE_ID", "CI_JOB_NAME", "CI_JOB_ID"),
    ):
        if os.environ.get(run) and os.environ.get(attempt, "").isdecimal():
            parts = (
                os.environ[run],
                os.environ.get(job),
                os.environ.get("GPUGATE_JOB"),
                options.shard,
                options.toolchain,
            )
            return str(uuid.uuid5(uuid.NAMESPACE_OID, repr((parts, sorted(selected))))), int(os.environ[attempt])
    return None, 1


class Session:
    def __init__(self, site: Site, options: Options, terms: Terms, writer: results.Results, progress: Progress) -> None:
        self._site, self._options, self._terms, self._writer, self._progress = site, options, terms, writer, progress
        self._gates = {gate.id: gate for gate in site.plan.gates}
        self._once = Once()
        declared = [
            item
            for g in site.plan.gates
            for env in (g.variant.env, g.suite and g.suite.env)
            for item in (env or {}).items()
        ]
        self._secrets = Secrets([*os.environ.items(), *declared])
        self._run = Run(
            id=site.project.run, started=time.time(), plan=site.plan, source=site.source, shard=options.shard
        )
        self.folder = writer.folder

    def run(self, gates: Sequence[Gate]) -> Status:
        """Run these gates, unless this session already has, and judge them alone."""
        selected = tuple(dict.fromkeys((*self._run.selected, *(gate.id for gate in gates))))
        job, attempt = _ci_job(self._options, selected)
        self._run = replace(self._run, selected=selected, job=job, attempt=attempt)
        self._writer.write_plan(self._run)
        self.judge()  # so that a run that is killed leaves red reports, not none
        with ThreadPoolExecutor(MAX_GATES_AT_ONCE) as pool:
            try:
                list(pool.map(self._evidence, (gate.id for gate in gates)))
            except BaseException:
                self._site.stop.set()
                raise
        return readable(assess_part(results.read_folder(self.folder), gates, self._terms))

    def judge(self) -> Status:
        """Judge the whole plan, as `gpugate status` would, from what is on disk."""
        if not self._run.selected:
            self._writer.write_plan(self._run)
        return write_reports(self._writer, assess([results.read_folder(self.folder)], self._terms))

    def _evidence(self, gate_id: str) -> tuple[Gate, Evidence]:
        gate = self._gates[gate_id]
        try:
            return gate, self._once(gate_id, lambda: self._attempt(gate))
        except BaseException:
            self._site.stop.set()
            raise

    def _attempt(self, gate: Gate) -> Evidence:
        site, options = self._site, self._options
        shard = options.shard if selection.divisible(gate) else None
        began: list[float] = []
        announced: set[object] = set()

        def begin() -> None:
            began.append(time.monotonic())
            self._progress.begin(gate.id)

        def place(finding: Finding) -> Finding:
            again = [
                gate.id if word == "{gate}" else gate.check if word == "{check}" else word for word in options.again
            ]
            if finding.test and selection.divisible(gate) and "{gate}" in options.again:
                again.append(f"--test={finding.test}")
            jit = (site.state / "jit", attempt.folder)
            return locate(finding, site.project.root, site.project.files, jit, tuple(again))

        def announce(finding: Finding) -> None:
            where = (finding.kind, finding.kernel, finding.file, finding.line)
            if finding.kind not in _JUDGED_LATE and finding.kernel and where not in announced:
                announced.add(where)
                placed = place(finding)
                # Its test is not known yet, so a suppression that names one may still hide it.
                anywhere = [replace(each, test=None) for each in self._terms.suppressions]
                if suppress([placed], anywhere, gate.id, self._terms.today)[0]:
                    at = f" at {placed.file}:{placed.line}" if placed.file else ""
                    line = f"{gate.id}: found {placed.kind} in {placed.kernel}{at}"
                    self._progress.say(terminal.plain(self._secrets.text(line)))

        attempt = Attempt(
            site=site,
            gate=gate,
            share=Share(shard=shard, only=(options.test,) if options.test and selection.divisible(gate) else None),
            folder=site.new_folder("gate"),
            evidence=Evidence(gate=gate.id, run=site.project.run, shard=shard),
            earlier=self._evidence,
            begin=begin,
            announce=announce,
        )
        evidence = located(attempt.run(), place)
        evidence = replace(evidence, seconds=round(time.monotonic() - began[0], 3) if began else 0.0)
        stored = self._secrets.record(evidence)
        self._writer.write_evidence(stored, self._logs(attempt))
        status = assess_part(Folder("", self._run, {gate.id: stored}), [gate], self._terms).gates[0]
        self._progress.end(gate.id, terminal.gate_line(status) if began else None)
        if options.fail_fast and status.verdict is Verdict.FAILED:
            site.stop.set()
        return evidence

    def _logs(self, attempt: Attempt) -> Iterator[tuple[str, bytes]]:
        for prefix, folder in (("", attempt.folder), ("canary/", attempt.canary_logs)):
            for path in sorted(folder.rglob("*")) if folder else ():
                name = str(path.relative_to(folder or ""))
                wanted = path.suffix == ".log" or path.name == "ctest.xml" or path.parent.name == LOGS
                if (
                    wanted
                    and name.isprintable()
                    and "/Testing/" not in name
                    and path.is_file()
                    and not path.is_symlink()
                ):
                    with path.open("rb") as log:
                        content = log.read(MAX_LOG)
                        cut = b"\n[gpugate: the rest of this log was read but not kept]\n" if log.read(1) else b""
                    yield prefix + name, self._secrets.log(content + cut)
