"""The interface between a runner and a check, which do not import each other."""

import os
import signal
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

from msgspec import Struct

from gpugate.model.evidence import Activity, Exit, Obstacle, Process, Reading, TestResult
from gpugate.model.plan import Suite, Words
from gpugate.model.step import Step, Toolchain

OUTPUT, LOGS, WITNESS = "output.log", "logs", "witness"
"""In a process's folder: what it printed, where the check's tool writes its reports, and where the witness counts."""


def tail(log: Path, size: int = 6000) -> str:
    """The last whole lines of a log."""
    with log.open("rb") as file:
        start = file.seek(max(0, log.stat().st_size - size))
        text = file.read().decode(errors="replace")
    return (text.partition("\n")[2] or text) if start else text


def described(status: int) -> str:
    return f"exit status {status}" if status >= 0 else f"ended by signal {-status} ({signal.strsignal(-status)})"


class Wrapping(Struct, frozen=True, kw_only=True):
    """What puts one command under a check."""

    prefix: Words = ()
    env: dict[str, str] = {}
    prepend: dict[str, str] = {}


class Timeline(Struct, frozen=True, kw_only=True):
    """Which test of a process was running when."""

    marks: dict[int, str] = {}  # the witness's mark, and its test
    written: dict[str, list[tuple[int, str | None]]] = {}  # a log, and the test that wrote it up to each size
    otherwise: str | None = None


class Observation(Struct, frozen=True, kw_only=True):
    status: int | None  # the program's own exit status, if the check lets it be known
    readings: tuple[Reading, ...] = ()
    activity: dict[int, Activity] = {}  # by mark
    instrumented: dict[str, Words] = {}
    childless: str | None = None  # its first program, if that exited without starting another


class Harness(Protocol):
    def wrap(self, folder: Path, *, keep_status: bool = False) -> Wrapping:
        """Prepare `folder` for one process. With `keep_status`, findings leave the exit status alone."""

    def observe(self, folder: Path, status: int | None, timeline: Timeline) -> Observation:
        """Read what the process left in `folder`."""


class Share(Struct, frozen=True, kw_only=True):
    """Which of the collected tests one job takes."""

    only: Words | None = None
    without: Words = ()
    shard: tuple[int, int] | None = None  # every Nth test in the order of their ids
    company: int = 0  # if set, the most processes that may run while it does, itself included

    def divide(self, collected: Sequence[str]) -> tuple[Words, Words]:
        """The tests to run, and those of other shards."""
        index, count = self.shard or (1, 1)
        shard = set(sorted(collected)[index - 1 :: count])
        ours = shard.intersection(shard if self.only is None else self.only).difference(self.without)
        return tuple(test for test in collected if test in ours), tuple(test for test in collected if test not in shard)


class Job(Struct, frozen=True, kw_only=True):
    """One run of a suite, or of a share of it, under one check."""

    suite: Suite  # with its placeholders filled in
    checked: bool  # false for the plain run
    device: bool
    select: Words
    share: Share
    timeout_factor: float
    deadlines: dict[str, float]  # seconds, for the tests that have a deadline of their own
    python: str
    root: Path
    source: str  # the folder of the variant's top CMakeLists.txt, from the root
    build: Path
    folder: Path
    toolchain: Toolchain
    harness: Harness
    run: Callable[[Step], Exit]  # adds the variant's environment and folders
    take_turns: Callable[[], None]  # returns once no other job works in the build folder, and keeps it so
    run_alone: Callable[[], None]  # returns once nothing else runs, and keeps it so until the job ends
    memo: dict[Hashable, Any]  # what the runner has learnt in earlier jobs of this suite and variant

    @property
    def timeout(self) -> float:
        return self.suite.timeout * self.timeout_factor

    def local(self, there: PurePosixPath) -> Path:
        """Where a path of the toolchain's lies on this machine."""
        path = PurePosixPath(os.path.normpath(self.toolchain.path(Path()) / there))
        places = {self.toolchain.path(folder): folder for folder in (self.build, self.root)}
        inside = (folder / path.relative_to(top) for top, folder in places.items() if path.is_relative_to(top))
        return next(inside, Path(path))


class JobResult(Struct, frozen=True, kw_only=True):
    processes: tuple[Process, ...] = ()
    collected: Words = ()
    elsewhere: Words = ()  # the other shards' tests
    obstacle: Obstacle | None = None
    superseded: tuple[Process, ...] = ()
    left_out: dict[str, str] = {}  # tests that turned out to be beyond the check, and the reason
    notes: Words = ()

    @property
    def tests(self) -> list[TestResult]:
        return [test for process in self.processes for test in process.tests]


def joined(results: Sequence[JobResult]) -> JobResult:
    return JobResult(
        processes=tuple(process for result in results for process in result.processes),
        collected=tuple(dict.fromkeys(test for result in results for test in result.collected)),
        elsewhere=results[0].elsewhere,
        obstacle=next((result.obstacle for result in results if result.obstacle), None),
        superseded=tuple(process for result in results for process in result.superseded),
        notes=tuple(dict.fromkeys(note for result in results for note in result.notes)),
    )


class PartialResult(Struct, frozen=True):
    """How far a job that still runs has come."""

    done: int = 0
    total: int = 0
    running: Words = ()
    timed: Words = ()  # those of `running` that the runner itself will end at their deadline
