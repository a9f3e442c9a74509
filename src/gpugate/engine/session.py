"""One run: it owns a result folder from the plan to the reports."""

import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event

from filelock import FileLock, Timeout
from msgspec import Struct
from msgspec.structs import replace

from gpugate.engine import earlier
from gpugate.engine.context import RunContext
from gpugate.engine.recording import Recorder
from gpugate.engine.scheduler import Once, Scheduler, side_by_side
from gpugate.engine.status import readable, write_reports
from gpugate.model.enums import Verdict
from gpugate.model.errors import UsageError
from gpugate.model.evidence import Evidence
from gpugate.model.names import suggest
from gpugate.model.plan import Gate, Plan, Run, Words
from gpugate.model.status import Status
from gpugate.model.step import Project
from gpugate.project import source
from gpugate.project.git import require_commit
from gpugate.project.workspace import Judging, Workspace, terms_of, under
from gpugate.reports import REPORTS
from gpugate.reports.progress import Progress
from gpugate.store import reader
from gpugate.store.redaction import Secrets
from gpugate.store.writer import writing
from gpugate.toolchains import sweep
from gpugate.verdicts.policy import assess, assess_part

MAX_GATES_AT_ONCE = 256  # each is a thread that mostly waits


class Options(Struct, frozen=True, kw_only=True):
    results: Path | None = None
    judging: Judging = Judging()
    shard: tuple[int, int] | None = None
    test: str | None = None
    toolchain: str | None = None
    jobs: int | None = None
    fail_fast: bool = False
    use_cache: bool = True
    reuse: Path | None = None
    again: Words = ("gpugate", "run", "{gate}")  # the command that runs one gate again


@contextmanager
def open_session(workspace: Workspace, options: Options, progress: Progress, stop: Event) -> Iterator["Session"]:
    """Checks all input first, so that a usage error leaves an earlier run's results intact."""
    root, configured = workspace.root, bool(workspace.config_files)
    config = next(iter(workspace.config_files), None)
    terms = terms_of(options.judging, workspace.plan.rules, root, config, gates=workspace.plan.gates)
    plan = under(workspace, terms).plan
    if options.toolchain and options.toolchain not in plan.toolchains:
        raise UsageError(f"no toolchain `{options.toolchain}`; {suggest(options.toolchain, plan.toolchains)}")
    with ExitStack() as stack:
        state = (
            root / source.STATE if configured else Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        )
        default = root / reader.DEFAULT if configured and not options.test else state / "results"
        writer = stack.enter_context(writing(options.results or default))
        writer.check_free((reader.PLAN, *REPORTS))
        # Before the folder is cleared, since it may be the same one.
        reusable = earlier.read(options.reuse, root, terms) if configured and not options.test else None
        writer.clear()
        scratch = stack.enter_context(_scratch(state, progress, stop))
        sweep(root, plan.toolchains.values())
        files = source.list_files(root) if configured else ()
        secrets = _secrets_of(plan)
        context = RunContext(
            project=Project(root=root, files=files, run=uuid.uuid4().hex),
            source=source.describe(root, files, workspace.config_files),
            plan=plan,
            state=state,
            scratch=scratch,
            terms=terms,
            scheduler=Scheduler(options.jobs or len(os.sched_getaffinity(0))),
            stop=stop,
            say=lambda line: progress.say(secrets.text(line)),
            only_toolchain=options.toolchain,
            use_cache=options.use_cache,
            earlier=reusable,
        )
        recorder = Recorder(
            context=context,
            writer=writer,
            progress=progress,
            secrets=secrets,
            test=options.test,
            again=options.again,
        )
        yield Session(recorder, options, plan if configured else _without_secrets(plan, secrets))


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
            parts = (*map(os.environ.get, (run, job, "GPUGATE_JOB")), options.shard, options.toolchain, options.test)
            return str(uuid.uuid5(uuid.NAMESPACE_OID, repr((parts, sorted(selected))))), int(os.environ[attempt])
    return None, 1


def _secrets_of(plan: Plan) -> Secrets:
    tables = (env for gate in plan.gates for env in (gate.variant.env, gate.suite.env if gate.suite else {}))
    return Secrets({*os.environ.items(), *(item for env in tables for item in env.items())})


def _without_secrets(plan: Plan, secrets: Secrets) -> Plan:
    """Masks secrets in a plan from the command line, where a shell may have expanded one."""
    gates = (replace(g, suite=g.suite and replace(g.suite, args=secrets.record(g.suite.args))) for g in plan.gates)
    return replace(plan, gates=tuple(gates))


class Session:
    def __init__(self, recorder: Recorder, options: Options, stored_plan: Plan) -> None:
        self._recorder, self._options = recorder, options
        self._context, self._terms, self._writer = recorder.context, recorder.context.terms, recorder.writer
        self._gates = {gate.id: gate for gate in self._context.plan.gates}
        self._once = Once()
        self._run = Run(
            id=self._context.project.run,
            started=time.time(),
            plan=stored_plan,
            source=self._context.source,
            shard=options.shard,
        )
        self.folder = self._writer.folder

    def run(self, gates: Sequence[Gate]) -> Status:
        """Run these gates, unless this session already has, and judge them alone."""
        selected = tuple(dict.fromkeys((*self._run.selected, *(gate.id for gate in gates))))
        job, attempt = _ci_job(self._options, selected)
        self._run = replace(self._run, selected=selected, job=job, attempt=attempt)
        self._writer.write_plan(self._run)
        self.judge()  # so that a run that is killed leaves red reports, not none
        waiting = iter([gate.id for gate in gates])
        with self._stopping_on_error():
            side_by_side(lambda _: [*map(self._evidence, waiting)], gates[:MAX_GATES_AT_ONCE])
        return readable(assess_part(reader.read_folder(self.folder), gates, self._terms))

    def judge(self) -> Status:
        """Judge the whole plan, as `gpugate status` would, from what is on disk."""
        if not self._run.selected:
            self._writer.write_plan(self._run)
        return write_reports(self._writer, assess([reader.read_folder(self.folder)], self._terms))

    @contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._context.stop.set()
            raise

    def _evidence(self, gate_id: str) -> tuple[Gate, Evidence]:
        gate = self._gates[gate_id]
        with self._stopping_on_error():
            return gate, self._once(gate_id, lambda: self._attempt(gate))

    def _attempt(self, gate: Gate) -> Evidence:
        evidence, status = self._recorder.record(self._run, gate, self._evidence)
        if self._options.fail_fast and status.verdict is Verdict.FAILED:
            self._context.stop.set()
        return evidence
