"""What one attempt at a gate left behind. Records say what happened, never what it means."""

from collections.abc import Callable, Iterable
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from gpugate.model.coverage import Coverage
from gpugate.model.enums import Cause, Kind
from gpugate.model.reuse import Fingerprint


class Obstacle(Struct, frozen=True):
    cause: Cause
    line: str  # the evidence, in the words of whatever refused


class Ending(StrEnum):
    EXITED = "exited"
    TIMEOUT = "timeout"
    INTERRUPTED = "interrupted"


class Exit(Struct, frozen=True):
    ending: Ending
    status: int | None  # negative for a signal; None unless the command exited
    seconds: float


class SourceLine(Struct, frozen=True):
    number: int
    text: str


class Finding(Struct, frozen=True, kw_only=True):
    kind: Kind
    message: str  # the report's first line
    kernel: str | None = None
    file: str | None = None  # relative to the project's root when it lies inside
    line: int | None = None
    foreign: bool = False  # the kernel is an installed library's
    placement: str = ""  # where the access lies against the nearest allocation
    caller: str = ""  # the innermost host frame in the project's own source
    count: int = 1
    test: str | None = None
    case: str | None = None  # of GoogleTest or Catch2
    other_tests: tuple[str, ...] = ()
    source: tuple[SourceLine, ...] = ()  # `line` and its neighbours
    frames: tuple[str, ...] = ()  # host frames, innermost first
    report: str = ""  # the first occurrence, as the tool printed it
    failure: str = ""  # how the test failed, where its own assertion is what found the fault
    reproduce: tuple[str, ...] = ()
    fault: str = ""  # a log reader's digest, equal for the same fault in any test or process
    spots: tuple[str, ...] = ()  # where it was met, if chance can make it. A second run must meet it at one of them


class Reading(Struct, frozen=True, kw_only=True):
    """What a check's log says."""

    findings: tuple[Finding, ...] = ()
    refusal: Obstacle | None = None  # a process went unchecked
    gap: Obstacle | None = None  # checking began but fell short: cut off, an internal error, a limit
    out_of_memory: bool = False  # the tool itself ran out, which is then the gap
    completed: int = 0  # runs that reached their summary and were not refused
    unprinted: int = 0  # errors that the summary counts beyond those printed
    counted_notices: int = 0  # warnings that are no fault, though the summary and the exit status take them for errors
    unguarded: bool = False  # the fence ran, and met no allocation that it could guard
    coverage: Coverage | None = None


class Launches(Struct, frozen=True):
    count: int
    shared_memory: bool  # some launch had static or dynamic shared memory, or that is unknown
    foreign: bool = False  # every kernel of this name came from an installed library that is not the project

    def __add__(self, other: "Launches") -> "Launches":
        shared_memory = self.shared_memory or other.shared_memory
        return Launches(self.count + other.count, shared_memory, self.foreign and other.foreign)


class Trait(StrEnum):
    """Something that a test did, beside its launches. The witness numbers them in this order."""

    PROFILED = "profiled"
    USED_TMA = "used-tma"
    TMA_BUFFERS_MARKED = "tma-buffers-marked"  # initcheck was told that they are initialized
    TMA_BUFFERS_UNMARKED = "tma-buffers-unmarked"  # this release of initcheck could not be told
    OUT_OF_MEMORY = "out-of-memory"  # an allocation failed that would have fitted on an idle machine
    POOL_SIZED_BLOCK = "pool-sized-block"  # one allocation took 1 GiB or more, and a quarter of the GPU's memory
    PARTLY_UNDISTURBED = "partly-undisturbed"  # some memory was not poisoned, or holds were cut short
    THREADS_START_STREAMS = "threads-start-streams"  # so streams may get their first work in another order each time


class Activity(Struct, frozen=True, kw_only=True):
    """What the witness saw in one stretch of a run."""

    calls: int = 0  # driver calls of any kind
    kernels: dict[str, Launches] = {}  # by mangled name
    traits: tuple[Trait, ...] = ()
    streams: int = 0  # the most that one test could get out of order; counted only for streamcheck

    @property
    def launches(self) -> int:
        return sum(kernel.count for kernel in self.kernels.values())


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    UNFINISHED = "unfinished"  # it began and never reported


class Work(Struct, frozen=True, kw_only=True, gc=False):
    """What one test did, in the detail that planning a check needs. It is too large to store."""

    kernels: dict[str, Launches] = {}
    launches: dict[str, int] = {}  # by kernel, without those of its fixtures and of autotuning
    traits: tuple[Trait, ...] = ()
    streams: int = 0
    tuning_seconds: float = 0.0
    gpu_memory: float = 0.0  # the share of the GPU's memory that was in use as it ended; 0 if unknown
    takes_turns: bool = False  # it shares something with other tests, so a check keeps all such in one process
    left_out_of: dict[str, str] = {}  # a check that the test itself asks to be left out of, and the reason

    @property
    def total(self) -> int:
        return sum(self.launches.values())

    @property
    def own_total(self) -> int:
        return sum(count for name, count in self.launches.items() if not self.kernels[name].foreign)


NO_WORK = Work()


class TestResult(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    __test__ = False

    id: str
    outcome: Outcome
    seconds: float = 0.0
    message: str = ""
    calls: int = 0
    launches: int = 0
    fixture_launches: int = 0  # those of `launches` made in set-up and tear-down
    spawns: bool = False  # it may have started a program whose environment lacks the witness
    reruns: int = 0
    hides_tests: bool = False  # it is a file or folder that was not collected, so its tests are unknown
    program: str = ""  # if it is a case of GoogleTest or Catch2: the CTest test or command that ran it
    checked_at: float = 0.0  # if it is reused: when the run began that really checked it, and at which commit
    checked_in: str | None = None
    checked_dirty: bool = False  # with changes that were not committed
    work: Work = NO_WORK

    def having_done(self, body: Activity, fixtures: Activity | None = None) -> "TestResult":
        whole = combined((body, fixtures)) if fixtures else body
        if not (whole.calls or whole.traits):
            return self
        launches = {name: kernel.count for name, kernel in body.kernels.items()}
        return replace(
            self,
            calls=whole.calls,
            launches=whole.launches,
            fixture_launches=whole.launches - body.launches,
            work=replace(
                self.work, kernels=whole.kernels, launches=launches, traits=whole.traits, streams=whole.streams
            ),
        )


class Process(Struct, frozen=True, kw_only=True):
    """One command of a gate, and everything read from it."""

    command: tuple[str, ...]
    exit: Exit
    output: str = ""  # the end of what it printed
    complaint: str | None = None  # the runner's own failure, beside those of its tests
    tests: tuple[TestResult, ...] = ()
    activity: Activity = Activity()
    readings: tuple[Reading, ...] = ()
    instrumented: dict[str, tuple[str, ...]] = {}  # built binaries that it loaded, and their host sanitizers
    skipped_cases: dict[str, tuple[str, ...]] = {}  # by test, the cases or subtests in it that skipped

    @property
    def troubled(self) -> list[TestResult]:
        return [test for test in self.tests if test.outcome in (Outcome.FAILED, Outcome.UNFINISHED)]


class Canary(Struct, frozen=True):
    fault: Process
    twin: Process
    expected: tuple[Kind, ...]  # any of these counts as catching the fault. With none, a wrong answer does


class Provenance(Struct, frozen=True, kw_only=True):
    toolchain: str = ""
    identity: str = ""  # its digest or versions
    machine: str = ""
    gpu: str | None = None
    driver: str | None = None
    sanitizer: str | None = None


class Samples(Struct, frozen=True):
    """A benchmark's seconds by rung, one table for each pass."""

    baseline: tuple[dict[str, tuple[float, ...]], ...]
    candidate: tuple[dict[str, tuple[float, ...]], ...]


class Carried(Struct, frozen=True):
    """A known or tolerated finding of an earlier run. It holds as long as all its tests are reused."""

    finding: Finding
    tests: tuple[str, ...]


class Evidence(Struct, frozen=True, kw_only=True):
    gate: str
    run: str
    provenance: Provenance = Provenance()
    seconds: float = 0.0
    obstacle: Obstacle | None = None  # what kept the attempt from starting or from ending
    canaries: tuple[Canary, ...] = ()
    witnessed: bool = False  # the canary's launch registered on the witness
    processes: tuple[Process, ...] = ()
    collected: tuple[str, ...] = ()  # every test that the runner found, other shards' included
    shard: tuple[int, int] | None = None
    elsewhere: tuple[str, ...] = ()  # tests that this run left to other runs
    left_out: dict[str, str] = {}  # test, and the reason
    kernels_left_out: dict[str, str] = {}  # mangled name, and the reason
    nothing_to_check: str = ""  # why the plain run launched no kernel that this check looks at
    fewer_launches: dict[str, tuple[int, int]] = {}  # test, and its launches in every plain run and here
    superseded: tuple[Process, ...] = ()  # attempts that a later one replaced; kept, and not judged
    plain_launchers: dict[str, bool] = {}  # tests that launched in the plain run; true if outside their fixtures
    plain_skipped_cases: dict[str, tuple[str, ...]] = {}  # the plain run's `skipped_cases`
    reused: tuple[TestResult, ...] = ()  # an earlier run's results, for tests that did not run here
    carried: tuple[Carried, ...] = ()
    conditions: str = ""  # a digest of the check's set-up; only under the same can `fingerprints` be compared
    fingerprints: dict[str, Fingerprint] = {}  # by test
    kernel_code: dict[str, str] = {}  # digests, which only serve to name a kernel that changed
    built_kernels: tuple[str, ...] = ()
    built_lines: Coverage | None = None  # of all the kernels in the build, if the check follows lines
    sanitizer_suppressions: str = ""  # the digest of the file that the sanitizer was given
    samples: Samples | None = None
    cached: bool = False
    notes: tuple[str, ...] = ()
    files: dict[str, str] = {}  # the logs beside this record, and their digests

    @property
    def tests(self) -> list[TestResult]:
        return [test for process in self.processes for test in process.tests]

    @property
    def activity(self) -> Activity:
        return combined(process.activity for process in self.processes)

    @property
    def fully_witnessed(self) -> bool:
        return self.witnessed and not any(reading.gap for process in self.processes for reading in process.readings)


def with_findings(process: Process, change: Callable[[Finding], Finding]) -> Process:
    readings = (replace(reading, findings=tuple(map(change, reading.findings))) for reading in process.readings)
    return replace(process, readings=tuple(readings))


def combined(activities: Iterable[Activity]) -> Activity:
    calls = streams = 0
    kernels: dict[str, Launches] = {}
    traits: set[Trait] = set()
    for activity in activities:
        calls += activity.calls
        streams = max(streams, activity.streams)
        traits.update(activity.traits)
        for name, launches in activity.kernels.items():
            kernels[name] = kernels[name] + launches if name in kernels else launches
    return Activity(calls=calls, kernels=kernels, traits=tuple(sorted(traits)), streams=streams)
