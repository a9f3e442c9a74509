"""Runs shares of a suite side by side, each when the machine has room for it."""

import itertools
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gpugate.checks import CHECKS
from gpugate.checks.base import Check
from gpugate.engine.context import Device, RunContext
from gpugate.engine.events import Events, Unheard
from gpugate.engine.scheduler import Rank, Slot, start
from gpugate.engine.suite.compare import short_alone_too, starved
from gpugate.engine.suite.known import KnownSoFar
from gpugate.engine.suite.watch import Watcher
from gpugate.model.enums import Cause
from gpugate.model.errors import UnavailableError
from gpugate.model.evidence import Ending, Exit, Finding, Obstacle
from gpugate.model.job import Job, JobResult, Share, joined
from gpugate.model.names import listed
from gpugate.model.plan import Gate
from gpugate.model.step import Step
from gpugate.runners import RUNNERS
from gpugate.verdicts.findings import suppress
from gpugate.verdicts.judge import is_expected


class Jobs:
    """All the processes of one gate."""

    def __init__(self, context: RunContext, gate: Gate, device: Device | None, folder: Path, events: Events) -> None:
        assert gate.suite
        self.context, self.gate, self.suite, self.runner = context, gate, gate.suite, RUNNERS[gate.suite.runner]
        self.timeout_factor = gate.options.timeout_factor or CHECKS[gate.check].timeout_factor
        self.memory_needs: dict[str, float] = {}
        self.deadlines: dict[str, float] = {}  # seconds, by test
        self._device, self._events = device, events
        self._folder, self._numbers = folder, itertools.count(1)
        self._known = KnownSoFar(context, gate.id, folder)
        self._watcher = Watcher(self.runner, events, context.stop, partial(self.counts, in_any_test=True))

    def unjudged(self, timeout_factor: float) -> "Jobs":
        """For runs of this suite that are no evidence: they show no progress, and their logs are not stored."""
        jobs = Jobs(self.context, self.gate, self._device, self.context.new_folder("unjudged"), Unheard())
        jobs.timeout_factor, jobs.memory_needs, jobs.deadlines = timeout_factor, self.memory_needs, self.deadlines
        return jobs

    def counts(self, finding: Finding, *, in_any_test: bool = False) -> bool:
        """Whether a finding would fail the gate. Use `in_any_test` while its test is not yet known."""
        terms = self.context.terms
        suppressions = [replace(each, test=None) if in_any_test else each for each in terms.suppressions]
        expected = is_expected(self.suite, finding)
        left = () if expected else suppress([finding], suppressions, self.gate.id, terms.today)[0]
        return any(not self._known.covers(each, still_running=in_any_test) for each in left)

    def list_tests(self, check: Check) -> JobResult:
        return self._run_share(check, Share(only=()), self._new_folder())

    def run(self, check: Check, shares: Sequence[Share], total: int | None = None) -> JobResult:
        """Every share under each of the check's passes. A job that cannot run takes nothing from the others."""
        self._events.began()
        passes = check.passes()
        work = [(each, part, self._new_folder()) for each in passes for part in _within(shares, each.only)]
        futures = [start(partial(self._run_share, *item)) for item in work]
        total = total and sum(len(each.only) if each.only else total for each in passes)
        self._watcher.wait(futures, [folder for *_, folder in work], check, total, self.deadlines)
        results = [future.result() for future in futures]
        whole = joined(results)
        # A test's result in one pass does not stand for another.
        ran: dict[Check, set[tuple[str, bool]]] = {each: set() for each in passes}
        for (each, _, _), result in zip(work, results, strict=True):
            ran[each] |= {(test.id, test.launches > test.fixture_launches) for test in result.tests}
        anywhere = set.union(*ran.values())
        missed = {test for each in passes for test, _ in anywhere - ran[each] if not each.only or test in each.only}
        if not whole.obstacle and (uneven := sorted(missed)):
            line = f"ran or launched in only one of the passes: {listed(uneven)}"
            return replace(whole, obstacle=Obstacle(Cause.MISSING_TESTS, line))
        return whole

    def _new_folder(self) -> Path:
        return self._folder / str(next(self._numbers))

    def _run_share(self, check: Check, share: Share, folder: Path) -> JobResult:
        cores, without = self.context.scheduler.cores, set(share.without)
        tests = [test for test in self.memory_needs if test not in without] if share.only is None else share.only
        workers = self.suite.workers if self.gate.is_plain or not self.runner.splits else None
        wanted = max(workers or 1, cores // (share.company or cores))
        slot = Slot(
            rank=(Rank.QUIET if share.company else Rank.SUITE) + list(CHECKS).index(self.gate.check),
            cores=cores if self.suite.serial else min(cores, wanted),
            gpu_memory=max((self.memory_needs.get(test, 0) for test in tests), default=0) / self.gpus,
            resource=self.gate.variant.name if self.runner.works_in_build_folder else None,
            shares=not self.gate.is_plain,
        )
        first = self._attempt(check, share, folder, slot)
        if not (slot.crowded and starved(first, self.counts)) or self.context.stop.is_set():
            return first
        second = self._attempt(check, share, self._new_folder(), Slot(slot.rank, cores))
        names = listed(test.id for process in first.processes for test in process.troubled) or "the process"
        note = f"Ran out of memory beside other work, and was run again alone: {names}"
        if second.obstacle or short_alone_too(first, second):
            return first
        return replace(second, superseded=first.processes, notes=(note,))

    def _attempt(self, check: Check, share: Share, folder: Path, slot: Slot) -> JobResult:
        context, gate, variant = self.context, self.gate, self.gate.variant
        build, kit = context.build_folder(variant), check.setting.kit
        halted: list[str] = []

        def run(step: Step) -> Exit:
            placed = replace(step, reads=(*step.reads, build, *filter(None, [kit])), writes=(folder,), gpu=gate.device)
            with self._watcher.step_in(step.log.parent) as halt:
                ended = context.run(variant, placed, self._first_gpu(slot) | self.suite.env, halt)
            halted.extend(filter(None, [halt.why]) if ended.status is None else ())
            return replace(ended, ending=Ending.TIMEOUT) if halt.overdue and ended.status is None else ended

        job = Job(
            suite=replace(self.suite, args=tuple(context.fill(variant, word) for word in self.suite.args)),
            checked=not gate.is_plain,
            device=gate.device,
            select=tuple(context.fill(variant, word) for word in gate.options.select),
            share=share,
            timeout_factor=self.timeout_factor,
            deadlines=self.deadlines,
            python=context.python(variant),
            root=context.project.root,
            source=variant.cmake.source if variant.cmake else ".",
            build=build,
            folder=folder,
            toolchain=context.toolchain(variant),
            harness=check,
            run=run,
            take_turns=lambda: context.scheduler.take_turns(slot, self.suite.workers or 1),
            run_alone=lambda: context.scheduler.take_turns(slot, context.scheduler.cores),
            memo=context.once(("memo", variant.name, self.suite.name), dict),
        )
        folder.mkdir(parents=True)
        try:
            with context.scheduler.hold(slot):
                result = self.runner.run(job)
        except UnavailableError as error:
            return JobResult(obstacle=error.obstacle)
        if not halted:
            return result
        line = f"A process was stopped because {halted[0]}."
        return replace(result, obstacle=Obstacle(Cause.TOOL_LIMIT, line), notes=(*result.notes, line))

    @property
    def most_processes(self) -> int:
        return self.context.scheduler.cores if self.runner.splits and not self.suite.serial else 1

    @property
    def gpus(self) -> int:
        """How many GPUs the processes are spread over. They must be of one model."""
        names = self._device.devices if self._device else ()
        return len(names) if len(set(names)) == 1 and "CUDA_VISIBLE_DEVICES" not in self.gate.variant.env else 1

    def _first_gpu(self, slot: Slot) -> dict[str, str]:
        """Every GPU stays visible, for the tests that need several."""
        if self.gpus == 1:
            return {}
        given = os.environ.get("CUDA_VISIBLE_DEVICES")
        visible = given.split(",")[: self.gpus] if given else [str(index) for index in range(self.gpus)]
        first = slot.number % len(visible)
        return {"CUDA_VISIBLE_DEVICES": ",".join(visible[first:] + visible[:first])}


def _within(shares: Sequence[Share], tests: frozenset[str] | None) -> Sequence[Share]:
    """The shares, cut down to these tests."""
    if tests is None:
        return shares
    return [Share(only=ours, company=share.company) for share in shares if (ours := share.divide(sorted(tests))[0])]
