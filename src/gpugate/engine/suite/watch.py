"""Watches a gate's processes: tells of progress and findings, and stops a flood or a hang."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event
from typing import Any

from gpugate.checks.base import Check
from gpugate.engine.events import Events
from gpugate.model.enums import Kind
from gpugate.model.evidence import Finding
from gpugate.model.job import LOGS, WITNESS, PartialResult, Timeline
from gpugate.model.plan import Words
from gpugate.runners.base import Runner

PAUSE = 1.0
SHARE_SPENT_LOOKING = 0.05  # of one core, however long the logs grow
FLOOD = 500  # reports of one fault. The sanitizer takes 2 ms for each, and a fault can have a million threads
STUCK_SECONDS = 60  # the tool ends the threads at fault, and the others may wait for them for ever
MAX_LOG = 2 << 30
_JUDGED_LATE = (Kind.LEAK, Kind.API_ERROR, Kind.EXIT_STATUS, Kind.CRASH, Kind.OTHER)  # once the process has ended
_LEAVE_THREADS_RUNNING = (Kind.RACE, Kind.UNINITIALIZED_READ, Kind.UNUSED_MEMORY)


class Halt(Event):
    """Stops one step. It is also set while the whole run is being stopped."""

    def __init__(self, run: Event) -> None:
        super().__init__()
        self._run, self.why = run, ""
        self.overdue = False  # a test has outlasted its own deadline

    def is_set(self) -> bool:
        return bool(self.why) or self.overdue or self._run.is_set()


class Watcher:
    def __init__(self, runner: Runner, events: Events, stop: Event, surely_counts: Callable[[Finding], bool]) -> None:
        self._runner, self._events, self._stop, self._surely_counts = runner, events, stop, surely_counts
        self._halts: dict[Path, Halt] = {}
        self._log_sizes: dict[Path, int] = {}
        self._faults: dict[Path, tuple[float, Words]] = {}  # when a log last showed one, and the tests that ran then

    @contextmanager
    def step_in(self, folder: Path) -> Iterator[Halt]:
        self._halts[folder] = Halt(self._stop)
        try:
            yield self._halts[folder]
        finally:
            del self._halts[folder]

    def wait(
        self,
        futures: Sequence[Future[Any]],
        folders: Sequence[Path],
        check: Check,
        total: int | None,
        deadlines: dict[str, float],
    ) -> None:
        """`total` is how many tests the jobs in `folders` have, if that is known before they collect them."""
        spent = 0.0
        began: dict[Path, dict[str, float]] = {folder: {} for folder in folders}
        while wait(futures, max(PAUSE, spent / SHARE_SPENT_LOOKING)).not_done:
            started = time.thread_time()
            with suppress(FileNotFoundError):  # a container is handing its folder back
                parts = [self._runner.progress(folder) for folder in folders]
                running = tuple(test for part in parts for test in part.running)
                found = sum(part.total for part in parts)
                self._events.advanced(PartialResult(sum(part.done for part in parts), total or found, running))
                for folder, part in zip(folders, parts, strict=True):
                    now, untimed = time.monotonic(), (deadlines.keys() & part.running) - {*part.timed}
                    began[folder] = {test: began[folder].get(test, now) for test in untimed}
                    if any(now - since > deadlines[test] for test, since in began[folder].items()):
                        began[folder].clear()
                        self._stop_overdue(folder)
                    for log in (*folder.glob(f"**/{LOGS}/*"), *folder.glob(f"**/{WITNESS}/*.log")):
                        why = self._look_at(log, check, part.running) or self._stuck(log, part.running)
                        if why and (halt := next(filter(None, map(self._halts.get, log.parents)), None)):
                            halt.why = why
            spent = time.thread_time() - started

    def _stop_overdue(self, job_folder: Path) -> None:
        for folder, halt in self._halts.copy().items():
            halt.overdue |= folder.is_relative_to(job_folder)

    def _look_at(self, log: Path, check: Check, running: Words) -> str:
        """Tells of the findings in a log that has grown. Returns the reason to stop its process, if there is one."""
        size = log.stat().st_size
        if self._log_sizes.get(log) == size:
            return ""
        self._log_sizes[log] = size
        self._faults.pop(log, None)  # a report that was half written may by now match a suppression
        why = f"its log grew past {MAX_LOG >> 30} GiB" if size > MAX_LOG else ""
        for reading in check.read(log.parent.parent, Timeline()):
            for finding in reading.findings:
                floods = finding.count > FLOOD  # one copy from the device is reported for each gap in its source
                if (finding.kernel or floods) and finding.kind not in _JUDGED_LATE and self._surely_counts(finding):
                    self._events.found(finding)
                    why = f"one fault was reported over {FLOOD} times" if floods else why
                    if finding.kind not in _LEAVE_THREADS_RUNNING:
                        self._faults[log] = time.monotonic(), running
        return why

    def _stuck(self, log: Path, running: Words) -> str:
        since, tests = self._faults.get(log, (0.0, ()))
        stuck = tests and tests == running and time.monotonic() - since > STUCK_SECONDS
        return f"{tests[0]} had not ended {STUCK_SECONDS} s after a fault" if stuck else ""
