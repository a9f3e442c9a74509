"""Runs a suite under one check, in as many processes as pay."""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpugate.checks import CHECKS
from gpugate.checks.plain import Check
from gpugate.engine import splitting
from gpugate.engine.site import Device, Site
from gpugate.engine.slots import Slot, Slots
from gpugate.model.errors import UnavailableError
from gpugate.model.evidence import Ending, Evidence, Exit, Finding, Obstacle, combined
from gpugate.model.job import LOGS, WITNESS, Job, JobResult, Share, Timeline
from gpugate.model.names import listed, matches_test
from gpugate.model.plan import Gate, Suite
from gpugate.model.step import Step
from gpugate.model.words import Cause
from gpugate.runners import RUNNERS

NOT_SELECTED = "it is not in the check's `select`"
RETRIED = "Ran out of memory or time beside other work, and was run again alone."
WATCH_SECONDS = 1.0


class SuiteRun(Struct, frozen=True, kw_only=True):
    site: Site
    gate: Gate
    suite: Suite
    check: Check
    device: Device | None
    folder: Path
    share: Share  # of the plain run
    plain: Evidence | None  # None for the plain run itself
    announce: Callable[[Finding], None]

    def run(self, evidence: Evidence) -> Evidence:
        shares, left_out = self._shares()
        passes, retried, obstacle = self._run_all(shares)
        results = [result for each in passes for result in each]
        if not results:
            return replace(evidence, obstacle=obstacle)
        plain, options, only = self.plain, self.gate.options, self.share.only

        collected = tuple(dict.fromkeys(test for result in results for test in result.collected))
        elsewhere = plain.elsewhere if plain else results[0].elsewhere
        processes = [process for result in results for process in result.processes]
        left_out |= {test: reason for result in results for test, reason in result.left_out.items()}
        if plain and options.select:
            left_out |= dict.fromkeys(sorted(set(plain.collected) - set(collected)), NOT_SELECTED)
        if plain and self.suite.runner == "ctest":
            processes, idle = splitting.cleared(plain, processes)
            left_out |= idle
        notes = [*self.check.notes, *[RETRIED] * retried]
        for pattern in options.leave_out:
            if collected and not any(matches_test(test, pattern) for test in (*collected, *left_out)):
                notes.append(f"`leave_out` has {pattern}, which matches no test.")
        return replace(
            evidence,
            obstacle=obstacle or _uneven(passes),
            processes=tuple(processes),
            collected=collected,
            elsewhere=elsewhere if only is None else tuple(test for test in collected if test not in only),
            left_out=left_out,
            kernels_left_out=self.check.kernels_left_out,
            plain_launchers=splitting.launchers(plain) if plain else {},
            notes=tuple(notes),
        )

    def _shares(self) -> tuple[list[Share], dict[str, str]]:
        """One share for each process, and the tests that none of them takes."""
        plain, check = self.plain, self.check
        if plain is None:
            return [self.share], {}
        if splitting.fully_witnessed(plain):
            check.learn(combined(process.activity for process in plain.processes))
        left_out = splitting.untouched(plain) if check.on_device else {}
        whole = Share(only=self.share.only, without=(*plain.elsewhere, *left_out))
        divisible = self.suite.runner == "pytest" and not self.suite.serial
        return splitting.split(plain, check, whole, self.site.slots.size if divisible else 1), left_out

    def _run_all(self, shares: list[Share]) -> tuple[list[list[JobResult]], bool, Obstacle | None]:
        """The results of each pass. A job that could not run takes nothing away from the others."""
        checks = self.check.passes()
        jobs = list(itertools.product(range(len(checks)), shares))
        with ThreadPoolExecutor(len(jobs)) as pool:
            futures = [
                pool.submit(self._job, checks[index], share, self.folder / str(number))
                for number, (index, share) in enumerate(jobs, 1)
            ]
            sizes: dict[Path, int] = {}
            while wait(futures, WATCH_SECONDS).not_done:
                with suppress(FileNotFoundError):  # a container is handing its folder back
                    self._watch(sizes)
        passes: list[list[JobResult]] = [[] for _ in checks]
        retried, obstacle = False, None
        for (index, _), future in zip(jobs, futures, strict=True):
            try:
                result, again = future.result()
            except UnavailableError as error:
                obstacle = error.obstacle
            else:
                passes[index].append(result)
                retried |= again
        return passes, retried, obstacle

    def _job(self, check: Check, share: Share, folder: Path) -> tuple[JobResult, bool]:
        slots, rank = self.site.slots, 2 + list(CHECKS).index(self.gate.check)
        # CTest's tests work in the build folder, and were not written to meet a copy of themselves there.
        turn = self.site.once(("ctest", self.gate.variant.name), lambda: Slots(1))
        with turn.take(rank) if self.suite.runner == "ctest" else nullcontext():
            with slots.take(rank, alone=self.suite.serial) as slot:
                result = self._attempt(check, share, folder, slot)
            if not (slot.crowded and splitting.starved(result)) or self.site.stop.is_set():
                return result, False
            with slots.take(rank, alone=True) as slot:
                return self._attempt(check, share, folder.with_name(f"{folder.name}-alone"), slot), True

    def _attempt(self, check: Check, share: Share, folder: Path, slot: Slot) -> JobResult:
        site, gate, variant = self.site, self.gate, self.gate.variant
        folder.mkdir(parents=True)
        build, kit = site.build_folder(variant), check.setting.kit

        def run(step: Step) -> Exit:
            reads = (*step.reads, build, *filter(None, [kit]))
            placed = replace(step, reads=reads, writes=(folder,), gpu=gate.device)
            return site.run(variant, placed, self._first_gpu(slot) | self.suite.env)

        factor = gate.options.timeout_factor or check.timeout_factor
        if self.plain and any(process.exit.ending is Ending.TIMEOUT for process in self.plain.processes):
            factor = min(factor, 2)  # it hangs with no check at all, and has already failed for that
        job = Job(
            suite=replace(self.suite, args=tuple(site.fill(variant, word) for word in self.suite.args)),
            check=gate.check,
            device=gate.device,
            select=tuple(site.fill(variant, word) for word in gate.options.select),
            leave_out=gate.options.leave_out,
            share=share,
            timeout_factor=factor,
            python=site.python(variant),
            build=build,
            folder=folder,
            toolchain=site.toolchain(variant),
            harness=check,
            run=run,
            run_alone=lambda: site.slots.isolate(slot),
        )
        return RUNNERS[self.suite.runner](job)

    def _first_gpu(self, slot: Slot) -> dict[str, str]:
        """Spread processes over GPUs of one model. Every GPU stays visible, for the tests that need several."""
        names = self.device.devices if self.device else ()
        if len(names) < 2 or len(set(names)) > 1 or "CUDA_VISIBLE_DEVICES" in self.gate.variant.env:
            return {}
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        visible = listed.split(",")[: len(names)] if listed else [str(index) for index in range(len(names))]
        first = slot.number % len(visible)
        return {"CUDA_VISIBLE_DEVICES": ",".join(visible[first:] + visible[:first])}

    def _watch(self, sizes: dict[Path, int]) -> None:
        """Pass on findings while the suite still runs."""
        for log in (*self.folder.glob(f"**/{LOGS}/*"), *self.folder.glob(f"**/{WITNESS}/*.log")) if self.plain else ():
            size = log.stat().st_size
            if sizes.get(log) != size:
                sizes[log] = size
                for reading in self.check.observe(log.parent.parent, None, Timeline()).readings:
                    for finding in reading.findings:
                        self.announce(finding)


def _uneven(passes: list[list[JobResult]]) -> Obstacle | None:
    """A test's result in one pass does not stand for another."""
    begun = [{test.id for result in each for p in result.processes for test in p.tests} for each in passes]
    lacking = sorted(set.union(*begun) - set.intersection(*begun))
    return Obstacle(Cause.MISSING_TESTS, f"ran in only one of the passes: {listed(lacking)}") if lacking else None
