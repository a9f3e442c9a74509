"""Runs a suite under one check, in as many processes as pay, and joins what they recorded."""

import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from gpugate.checks.plain import Check
from gpugate.engine import splitting
from gpugate.engine.jobs import Jobs
from gpugate.model.errors import UnavailableError
from gpugate.model.evidence import Activity, Ending, Evidence, Finding, Obstacle, combined
from gpugate.model.job import LOGS, WITNESS, JobResult, Share, Timeline
from gpugate.model.names import listed, matches_test
from gpugate.model.words import Cause
from gpugate.runners.pytest import glimpse

NOT_SELECTED = "it is not in the check's `select`"
FIRST_JOB = "1"
MAX_THREADS = 1024  # the slots are what limits the processes
WATCH_SECONDS, FOLLOW_SECONDS = 1.0, 0.1
SHARE_SPENT_LOOKING = 0.05  # of one core, however long the logs grow


class Batch(NamedTuple):
    """Tests that start together."""

    check: Check
    tests: frozenset[str]  # those that its shares name
    passes: list[list[Future[JobResult]]]


class SuiteRun:
    def __init__(
        self,
        jobs: Jobs,
        check: Check,
        folder: Path,
        share: Share,
        begin: Callable[[], None],
        announce: Callable[[Finding], None],
    ) -> None:
        self._jobs, self._check, self._folder, self._share = jobs, check, folder, share
        self._begin, self._announce = begin, announce
        self._options, self._slots = jobs.gate.options, jobs.site.slots
        self._divisible = jobs.suite.runner == "pytest" and not jobs.suite.serial
        self._pool = ThreadPoolExecutor(MAX_THREADS)
        self._numbers = itertools.count(int(FIRST_JOB))
        self._log_sizes: dict[Path, int] = {}

    def plain(self, evidence: Evidence) -> Evidence:
        with self._pool:
            batch = self._start(self._check, [self._share])
        return self._joined(evidence, [batch])

    def checked(self, evidence: Evidence, await_plain: Callable[[], Evidence], plain_folder: Path) -> Evidence:
        with self._pool:
            awaited = self._pool.submit(await_plain)
            early = self._follow(awaited, plain_folder) if self._divisible and self._check.on_device else []
            plain = awaited.result()
            if plain.obstacle:
                return replace(self._joined(evidence, early), obstacle=plain.obstacle)
            seen = combined(process.activity for process in plain.processes)
            check = self._check.taught(seen) if splitting.fully_witnessed(plain) else self._check
            # A kernel that an early batch left out may have used shared memory since.
            batches = [each for each in early if each.check.kernels_left_out.keys() <= check.kernels_left_out.keys()]
            left_out = splitting.untouched(plain) if check.on_device else {}
            shares = self._rest(plain, seen, check, {*left_out, *(test for each in batches for test in each.tests)})
            batches.append(self._start(check, shares, hangs=_hangs(plain)))
            evidence = replace(evidence, kernels_left_out=check.kernels_left_out)
            joined = self._joined(replace(evidence, left_out=left_out), batches, plain)

            apart = self._jobs.suite.runner == "pytest" and (left_out or len(batches) > 1 or len(shares) > 1)
            if not (apart and (upset := splitting.upset(plain, joined.processes))):
                return joined
            whole = [self._start(check, [Share(only=self._share.only, without=plain.elsewhere)], hangs=_hangs(plain))]
            note = f"Run again whole, since these did not pass apart from the other tests: {listed(upset)}"
            return self._joined(replace(evidence, notes=(note,)), whole, plain)

    def _follow(self, plain: Future[Evidence], folder: Path) -> list[Batch]:
        """While there are idle cores, check the tests that the plain run is done with."""
        batches: list[Batch] = []

        def look() -> None:
            if not (room := self._slots.idle):
                return
            so_far = glimpse(folder / FIRST_JOB, Check(self._check.setting))
            if tests := splitting.ripe(so_far, {test for batch in batches for test in batch.tests}):
                check = self._check.taught(so_far.activity)
                groups = splitting.split(tests, so_far.activity, check, room, self._jobs.gpus)
                batches.append(self._start(check, [Share(only=group) for group in groups]))

        self._wait([plain], FOLLOW_SECONDS, look)
        return batches

    def _rest(self, plain: Evidence, seen: Activity, check: Check, settled: set[str]) -> list[Share]:
        tests = [test for test in splitting.results_of(plain) if test.id not in settled]
        most = self._slots.size if self._divisible and self._share.only is None else 1
        _, *others = splitting.split(tests, seen, check, most, self._jobs.gpus)
        # The first also takes any test that the plain run did not have.
        without = (*plain.elsewhere, *sorted(settled), *itertools.chain(*others))
        return [Share(only=self._share.only, without=without), *(Share(only=group) for group in others)]

    def _start(self, check: Check, shares: Sequence[Share], *, hangs: bool = False) -> Batch:
        """A suite that `hangs` with no check at all has already failed for that, and is not waited for long."""
        factor = self._options.timeout_factor or check.timeout_factor

        def submit(each: Check, share: Share) -> Future[JobResult]:
            folder = self._folder / str(next(self._numbers))
            return self._pool.submit(self._jobs.run, each, share, folder, min(factor, 2) if hangs else factor)

        self._begin()
        tests = frozenset(test for share in shares for test in share.only or ())
        return Batch(check, tests, [[submit(each, share) for share in shares] for each in check.passes()])

    def _wait(self, futures: Sequence[Future[Any]], pause: float, meanwhile: Callable[[], None] = lambda: None) -> None:
        spent = 0.0
        while wait(futures, max(pause, spent / SHARE_SPENT_LOOKING)).not_done:
            started = time.thread_time()
            with suppress(FileNotFoundError):  # a container is handing its folder back
                self._announce_new_findings()
                meanwhile()
            spent = time.thread_time() - started

    def _announce_new_findings(self) -> None:
        for log in (*self._folder.glob(f"**/{LOGS}/*"), *self._folder.glob(f"**/{WITNESS}/*.log")):
            size = log.stat().st_size
            if self._log_sizes.get(log) != size:
                self._log_sizes[log] = size
                for reading in self._check.observe(log.parent.parent, None, Timeline()).readings:
                    for finding in reading.findings:
                        self._announce(finding)

    def _joined(self, evidence: Evidence, batches: Sequence[Batch], plain: Evidence | None = None) -> Evidence:
        self._wait([future for batch in batches for futures in batch.passes for future in futures], WATCH_SECONDS)
        passes, obstacle = _results(batches)
        results = [result for each in passes for result in each]
        if not results:
            return replace(evidence, obstacle=obstacle)
        collected = tuple(dict.fromkeys(test for result in results for test in result.collected))
        elsewhere, only = plain.elsewhere if plain else results[0].elsewhere, self._share.only
        processes = [process for result in results for process in result.processes]
        left_out = evidence.left_out | {test: why for result in results for test, why in result.left_out.items()}
        if plain and self._options.select:
            left_out |= dict.fromkeys(sorted(set(plain.collected) - set(collected)), NOT_SELECTED)
        if plain and self._jobs.suite.runner == "ctest":
            processes, idle = splitting.cleared(plain, processes)
            left_out |= idle
        notes = [*self._check.notes, *evidence.notes, *(note for result in results for note in result.notes)]
        for pattern in self._options.leave_out:
            if collected and not any(matches_test(test, pattern) for test in (*collected, *left_out)):
                notes.append(f"`leave_out` has {pattern}, which matches no test.")
        return replace(
            evidence,
            obstacle=obstacle or _uneven(passes),
            processes=tuple(processes),
            collected=collected,
            elsewhere=elsewhere if only is None else tuple(test for test in collected if test not in only),
            left_out=left_out,
            plain_launchers=splitting.launchers(plain) if plain else {},
            plain_skipped_cases=splitting.skipped_cases(plain) if plain else {},
            notes=tuple(dict.fromkeys(notes)),
        )


def _hangs(plain: Evidence) -> bool:
    return any(process.exit.ending is Ending.TIMEOUT for process in plain.processes)


def _results(batches: Sequence[Batch]) -> tuple[list[list[JobResult]], Obstacle | None]:
    """By pass. A job that could not run takes nothing away from the others."""
    passes: list[list[JobResult]] = []
    obstacle = None
    for futures in zip(*(batch.passes for batch in batches), strict=True):
        passes.append([])
        for future in itertools.chain(*futures):
            try:
                passes[-1].append(future.result())
            except UnavailableError as error:
                obstacle = error.obstacle
    return passes, obstacle


def _uneven(passes: list[list[JobResult]]) -> Obstacle | None:
    """A test's result in one pass does not stand for another."""
    begun = [{test.id for result in each for p in result.processes for test in p.tests} for each in passes]
    lacking = sorted(set.union(*begun) - set.intersection(*begun))
    return Obstacle(Cause.MISSING_TESTS, f"ran in only one of the passes: {listed(lacking)}") if lacking else None
