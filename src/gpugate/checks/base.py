"""What a check is. The base class is the plain run: the witness counts, and nothing else is changed."""

import copy
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Literal, Protocol, Self

from msgspec import Struct
from msgspec.structs import replace

from gpugate import native
from gpugate.checks.binaries import demangle
from gpugate.checks.logs.frames import bare_name
from gpugate.checks.origins import is_foreign
from gpugate.checks.witness import read_activity, read_childless
from gpugate.model.coverage import Coverage
from gpugate.model.enums import Cause, Kind
from gpugate.model.evidence import Activity, Finding, Obstacle, Reading, TestResult, Work, combined
from gpugate.model.job import LOGS, WITNESS, Observation, Timeline, Wrapping
from gpugate.model.plan import CheckOptions, Variant, Words
from gpugate.model.step import Toolchain

# ASan looks up C++'s exception functions at start, so they must be loaded by then.
_PRELOADED = ("libasan.so", "libstdc++.so")
_INTACT = "intact"  # the witness removes this file when it fails to write


class Setting(Struct, frozen=True, kw_only=True):
    """Where a check runs."""

    variant: Variant
    options: CheckOptions
    toolchain: Toolchain
    build: Path
    kit: Path | None  # built; None if neither the witness nor a canary is needed
    python_hosted: bool  # the tests are Python, which loads the built code as a library
    jit_cache: Path | None = None  # None keeps one beside each process
    sanitizer_suppressions: Path | None = None
    asked_of_plain_run: dict[str, str] = {}  # by the checks that are planned for this suite
    ask: Callable[[Words], str]  # the output of a command that is run once, in the kit's folder
    ask_wheels: Callable[[Words], str] | None = None  # the same with the pinned wheels; None in a container
    architectures: tuple[int, ...] = ()  # of the GPUs, as 90 for sm_90


class CanaryCase(Struct, frozen=True):
    """A planted fault, and its clean twin."""

    fault: Words
    twin: Words
    expected: tuple[Kind, ...]  # with none, the program's own answer must be wrong


class LogReader(Protocol):
    def __call__(self, stream: BinaryIO, *, root: str | None, test_at: Callable[[int], str | None]) -> Reading: ...


class Check:
    target: ClassVar[Literal["device", "host"] | None] = None  # the code that it watches; None for the plain run
    settings: ClassVar[Words] = ("select", "leave_out", "timeout_factor", "cover")  # the keys that it heeds
    timeout_factor: ClassVar[float] = 1
    launch_seconds: ClassVar[float] = 0  # what the check adds to each launch on the host, where processes share it
    excludes_profilers: ClassVar[bool] = False
    nothing_to_check: ClassVar[str] = ""  # what it means if it leaves out every kernel, or can affect no test
    compiles_a_tool: ClassVar[bool] = False  # which may download the wheels, so `doctor` tries it only if planned
    keeps_pools: ClassVar[bool] = False
    kernels_only: ClassVar[bool] = False  # it looks at no copy, allocation or other driver call
    follows_lines: ClassVar[bool] = False  # it tells which device lines ran
    reusable: ClassVar[bool] = False  # what it finds depends on the GPU's work alone, and not on the test's assertions
    asks_of_plain_run: ClassVar[dict[str, str]] = {}  # variables that have the witness record more there

    only: frozenset[str] | None = None  # the tests that this pass takes, if not all

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.release: str | None = None
        self.kernels_left_out: dict[str, str] = {}
        self._pools_off = self.target == "device" and not self.keeps_pools

    @classmethod
    def objection(cls, options: CheckOptions) -> str | None:
        """What is wrong with the user's settings for this check, if anything."""
        return "this check takes no `flags`" if options.flags else None

    def passes(self) -> list[Self]:
        """The suite runs once under each."""
        return [self]

    def canary_cases(self) -> list[CanaryCase]:
        return []

    def signature(self) -> Hashable:
        """Checks with equal signatures, in one environment, share one run of the canaries."""
        return type(self).__qualname__, self.setting.python_hosted

    def conditions(self) -> Hashable:
        """What must be as it was for an earlier result to stand, beside the tool's release."""
        return self.signature()

    def narrowed_to(self, plain: Activity, *, own_only: bool) -> Self:
        """This check, fitted to what the plain run did. With `own_only`, it may leave out libraries' kernels."""
        return self

    def fitted_to(self, tests: Sequence[TestResult], *, together: bool) -> Self:
        """This check, with the passes that these tests of the plain run need. With `together`, each takes them all."""
        return self

    def can_affect(self, work: Work | Activity) -> bool:
        """False if the check can change nothing for a test, or a suite, that did this in the plain run."""
        return True

    def cannot_judge(self, work: Work) -> str | None:
        """Why a test that did this in the plain run must be left out, if it must."""
        return None

    def with_pools(self) -> Self:
        return self.changed(_pools_off=False)

    def tracing(self) -> Self | None:
        """A form of this check whose findings name their Python lines, if this one's do not."""
        return None

    def confirming(self, finding: Finding) -> Self | None:
        """A form of this check that must make the finding too, if this one can make it by chance."""
        return None

    def built_lines(self) -> Coverage | None:
        """The lines of the build's device code, if this check tells which of them ran."""
        return None

    def notes(self, tests: Sequence[TestResult]) -> list[str]:
        """What a reader must know of the check's limits in this run."""
        return []

    def changed(self, **attributes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def wrap(self, folder: Path, *, keep_status: bool = False) -> Wrapping:
        (folder / LOGS).mkdir(parents=True, exist_ok=True)
        if self.setting.kit is None:
            return Wrapping()
        (folder / WITNESS).mkdir(exist_ok=True)
        (folder / WITNESS / _INTACT).touch()
        env = {"GPUGATE_WITNESS": self.path(folder / WITNESS)}
        prepend = {"LD_AUDIT": self.in_kit("libgpugate.so"), **native.LOADER_ENVIRONMENT}
        if self.target is None:
            env |= self.setting.asked_of_plain_run
        if self.target == "device":
            env |= native.jit_environment(self.path(self.setting.jit_cache or folder / "jit"))
            env |= native.POOLS_OFF if self._pools_off else {}
            prepend["PYTHONPATH"] = self.in_kit("site")
        if self.setting.variant.sanitizers:
            # CUDA maps memory where ASan would guard it. CPython leaks by design, and ASan must load before it does.
            prepend["ASAN_OPTIONS"] = "protect_shadow_gap=0:verify_asan_link_order=0"
            if self.setting.python_hosted and "address" in self.setting.variant.sanitizers:
                runtimes = (self.setting.ask(("cc", f"-print-file-name={name}")) for name in _PRELOADED)
                prepend["LD_PRELOAD"] = ":".join(path.strip() for path in runtimes if "/" in path)
                prepend["ASAN_OPTIONS"] += ":detect_leaks=0"
                env["PYTHONMALLOC"] = "malloc"
        return Wrapping(env=env, prepend=prepend)

    def observe(self, folder: Path, status: int | None, timeline: Timeline) -> Observation:
        readings = self.read(folder, timeline)
        if self.setting.kit and not (folder / WITNESS / _INTACT).exists():
            readings += (Reading(gap=Obstacle(Cause.TOOL_ERROR, "the witness could not write all that it saw")),)
        own_folders = self.path(Path()), self.path(self.setting.build)
        activity = read_activity(folder / WITNESS, lambda origin: is_foreign(origin, own_folders))
        if any(reading.findings for reading in readings):
            readings = _with_origins(readings, combined(activity.values()))
        return Observation(
            status=status, readings=readings, activity=activity, childless=read_childless(folder / WITNESS)
        )

    def read(self, folder: Path, timeline: Timeline) -> tuple[Reading, ...]:
        """What the check's own tool reported."""
        return ()

    def path(self, local: Path) -> str:
        return self.setting.toolchain.path(local)

    def in_kit(self, name: str) -> str:
        assert self.setting.kit
        return self.path(self.setting.kit / name)

    def canary(self, name: str, *expected: Kind) -> CanaryCase:
        program = self.in_kit("canary")
        return CanaryCase((program, name, "fault"), (program, name, "twin"), expected)

    def read_logs(self, folder: Path, timeline: Timeline, reader: LogReader) -> tuple[Reading, ...]:
        def read(log: Path) -> Reading:
            written = timeline.written.get(log.name, [])

            def test_at(offset: int) -> str | None:
                index = bisect_right(written, offset, key=lambda entry: entry[0])
                return written[index][1] if index < len(written) else timeline.otherwise

            if not log.stat().st_size:  # the tool made the log, and a full disk kept it empty
                return Reading(gap=Obstacle(Cause.TRUNCATED, f"{log.name} is empty"))
            with log.open("rb") as stream:
                return reader(stream, root=self.path(Path()), test_at=test_at)

        return tuple(map(read, sorted((folder / LOGS).glob("*"))))


def _with_origins(readings: tuple[Reading, ...], activity: Activity) -> tuple[Reading, ...]:
    """Marks foreign findings. A report gives only a bare name, so every kernel of that name must be foreign."""
    names = [(bare_name(demangle(name)), kernel.foreign) for name, kernel in activity.kernels.items()]
    foreign = {name for name, is_theirs in names if name and is_theirs} - {name for name, theirs in names if not theirs}
    return tuple(
        replace(reading, findings=tuple(replace(each, foreign=each.kernel in foreign) for each in reading.findings))
        for reading in readings
    )


class PoolsOff(Check):
    """The environment of a device check, with no tool."""

    target = "device"
