"""The four tools of Compute Sanitizer."""

import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import ClassVar, Self

from msgspec.structs import replace

from gpugate.checks.base import CanaryCase, Check, Setting
from gpugate.checks.compute_sanitizer import flags
from gpugate.checks.compute_sanitizer.flags import Flags
from gpugate.checks.logs import read_log
from gpugate.checks.witness import UNKNOWN_KERNEL, read_switched_off
from gpugate.model.enums import Cause, Kind, Reason
from gpugate.model.errors import UnavailableError
from gpugate.model.evidence import Activity, Launches, Obstacle, Reading, TestResult, Trait, Work
from gpugate.model.job import LOGS, WITNESS, Observation, Timeline, Wrapping
from gpugate.model.names import listed
from gpugate.model.plan import CheckOptions

FOUND_ERRORS = 86
MAX_FILTER_BYTES = 500_000  # well inside the limit of a command line

# Release 2025.3 never lets go of a Python frame that it has recorded. Its arrays then stay allocated, which hides a use
# after free and fills the card. It also crashes at exit on what PyTorch's backward thread allocated. So it is told, by
# a variable that NVIDIA does not document, to record native frames alone. 2024.3 and 2026.4 do let go of the frames.
_KEEPS_PYTHON_FRAMES = r"2025\.|2026\.[1-3]\."
_CANNOT_MARK = r"20(1|2[0-4]|25\.1\.)"  # the releases that cannot be told that memory is initialized

_COMMON: Flags = {
    "--target-processes": "all",
    "--force-blocking-launches": None,  # or a program that exits early takes its fault with it
    "--destroy-on-device-error": "kernel",  # or one fault fails every later test
    "--print-limit": "0",  # known findings must not use it up; the engine stops a flood of others
    "--strip-paths": "no",
    "--max-connections": "1024",  # each sanitizer on a machine takes a port
    "--launch-timeout": "0",  # tests may work on the host for long before they use CUDA
}


class Sanitizer(Check):
    target = "device"
    settings = (*Check.settings, "flags")
    excludes_profilers = True
    reusable = True
    timeout_factor = 10
    launch_seconds = 0.0002
    tool: ClassVar[str]
    flags: ClassVar[Flags] = {}
    switches: ClassVar[dict[str, str]] = {}  # variables that turn on parts of the native kit for this tool
    catches: ClassVar[Kind]

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        try:
            help_text = setting.ask((setting.toolchain.sanitizer, "--help"))
        except UnavailableError as error:
            if error.obstacle.cause is not Cause.COMMAND_NOT_FOUND:
                raise
            raise UnavailableError(Cause.NO_TOOLCHAIN, "this toolchain has no compute-sanitizer") from None
        version = re.search(r"^Version (\S+)", help_text, re.MULTILINE)
        self.release = version and version[1]
        self._offered = flags.offered(help_text)
        asked = flags.parse(setting.options.flags)
        if setting.sanitizer_suppressions:
            asked["--suppressions"] = self.path(setting.sanitizer_suppressions)
        if lacking := asked.keys() - self._offered:
            raise UnavailableError(Cause.TOOL_ERROR, f"compute-sanitizer {self.release} has no {min(lacking)}")
        self._flags = {name: value for name, value in (_COMMON | self.flags).items() if name in self._offered} | asked
        if flags.takes_a_value("--force-blocking-launches", help_text):  # up to CUDA 12.2
            self._flags["--force-blocking-launches"] = "yes"
        self._python_frames = not re.match(_KEEPS_PYTHON_FRAMES, self.release or "")

    @classmethod
    def objection(cls, options: CheckOptions) -> str | None:
        return flags.objection(options.flags)

    def canary_cases(self) -> list[CanaryCase]:
        return [self.canary(self.tool, self.catches)]

    def signature(self) -> Hashable:
        return super().signature(), flags.spelled(self._flags), tuple(self.kernels_left_out)

    def conditions(self) -> Hashable:
        flags_alone = {name: value for name, value in self._flags.items() if name != "--suppressions"}
        return super().signature(), flags.spelled(flags_alone)

    def tracing(self) -> Self | None:
        return self.changed(_python_frames=True) if self.setting.python_hosted and not self._python_frames else None

    def notes(self, tests: Sequence[TestResult]) -> list[str]:
        return [f"With `{flag}` it checks less." for flag in flags.weakening(self.setting.options.flags)]

    def _with_flag(self, name: str, value: str) -> Self:
        """A flag of the user's own wins."""
        return self.changed(_flags={name: value} | self._flags) if name in self._offered else self

    def wrap(self, folder: Path, *, keep_status: bool = False) -> Wrapping:
        log = self.path(folder / LOGS).replace("%", "%%") + f"/{self.tool}.%p.log"
        prefix = (
            *(self.setting.toolchain.sanitizer, "--tool", self.tool, "--log-file", log),
            *(() if keep_status else ("--error-exitcode", str(FOUND_ERRORS))),
            *(word for name in self.kernels_left_out for word in ("--kernel-name-exclude", f"kne={name}")),
            *flags.spelled(self._flags),
        )
        plain = super().wrap(folder)
        env = {"NV_COMPUTE_SANITIZER_BINARY_PATCHING": "1", "GPUGATE_WATCH_VARIABLES": "1"}  # 0 checks no kernel
        env |= {} if self._python_frames else {"SANITIZER_HOST_STACKTRACE_NATIVE": "1"}
        return replace(plain, prefix=prefix, env=plain.env | env | self.switches)

    def read(self, folder: Path, timeline: Timeline) -> tuple[Reading, ...]:
        unwritten = Reading(gap=Obstacle(Cause.TRUNCATED, "the sanitizer wrote no log"))
        readings = self.read_logs(folder, timeline, read_log) or (unwritten,)
        for name in read_switched_off(folder / WITNESS):
            if self.tool == "racecheck" or "RACECHECK" not in name:
                line = f"a process ran with {name} at 0, which switches checking off: unset it"
                readings += (Reading(gap=Obstacle(Cause.TOOL_ERROR, line)),)
        return readings

    def observe(self, folder: Path, status: int | None, timeline: Timeline) -> Observation:
        seen = super().observe(folder, status, timeline)
        readings = seen.readings
        kinds = {finding.kind for reading in readings for finding in reading.findings}
        if any(reading.refusal and reading.refusal.cause is Cause.NO_CUDA_CALL for reading in readings):
            status = None
        elif status == FOUND_ERRORS and (kinds - {Kind.EXIT_STATUS} or any(each.counted_notices for each in readings)):
            # The findings may yet be suppressed, so the program's own status must be told from the tool's.
            status = int(bool(kinds & {Kind.EXIT_STATUS, Kind.CRASH}))
        return replace(seen, status=status)


def _hides_tma(kernels: dict[str, Launches]) -> bool:
    """Whether a library's kernel for Hopper or later ran. Their code is mostly compressed, so only the name tells."""
    return any(k.foreign and k.shared_memory and re.search(r"sm(9|1\d)\d", name, re.I) for name, k in kernels.items())


class Memcheck(Sanitizer):
    tool = "memcheck"
    catches = Kind.INVALID_WRITE
    flags: ClassVar[Flags] = {"--leak-check": "full", "--padding": "1024", "--track-stream-ordered-races": "all"}
    switches: ClassVar = {"GPUGATE_ATTACH_GLOBALLY": "1"}

    def narrowed_to(self, plain: Activity, *, own_only: bool) -> Self:
        # That flag blames correct kernels of cuBLAS.
        wanted = Trait.USED_TMA in plain.traits and not _hides_tma(plain.kernels)
        return self._with_flag("--check-tensor-ops", "yes") if wanted else self


class Initcheck(Sanitizer):
    tool = "initcheck"
    catches = Kind.UNINITIALIZED_READ
    switches: ClassVar = {"GPUGATE_MARK_TMA": "1"}

    def narrowed_to(self, plain: Activity, *, own_only: bool) -> Self:
        # That flag blames a read of what TMA loaded, and correct kernels of cuBLAS.
        sharing = [kernel for kernel in plain.kernels.values() if kernel.shared_memory]
        wanted = sharing and Trait.USED_TMA not in plain.traits and not any(kernel.foreign for kernel in sharing)
        return self._with_flag("--initcheck-address-space", "all") if wanted else self

    def cannot_judge(self, work: Work) -> str | None:
        too_old = re.match(_CANNOT_MARK, self.release or "")
        return Reason.UNSEEN_WRITES if too_old and (Trait.USED_TMA in work.traits or _hides_tma(work.kernels)) else None

    def notes(self, tests: Sequence[TestResult]) -> list[str]:
        marked = [test.id for test in tests if Trait.TMA_BUFFERS_MARKED in test.work.traits]
        note = (
            "initcheck cannot see what TMA writes, so it took the buffers of kernels that may use it, such as those of "
            f"cuBLAS, as initialized. Tests with such buffers: {listed(marked, 3)}"
        )
        return [*super().notes(tests), *[note] * bool(marked)]


class KernelFilter(Sanitizer):
    """A tool that judges each kernel by itself, so that leaving one out changes nothing for the others."""

    kernels_only = True

    def narrowed_to(self, plain: Activity, *, own_only: bool) -> Self:
        # An unnamed launch could be of any kernel, with any shared memory.
        if UNKNOWN_KERNEL in plain.kernels or "--kernel-name-exclude" not in self._offered:
            return self
        own_only &= not all(kernel.foreign for kernel in plain.kernels.values())
        left_out, room = {}, MAX_FILTER_BYTES
        for name, kernel in sorted(plain.kernels.items(), key=lambda item: (-item[1].count, item[0])):
            reason = Reason.FOREIGN if own_only and kernel.foreign else self.reason_to_skip(kernel)
            if reason and re.fullmatch(r"[\w$.]+", name) and (room := room - len(name) - 50) > 0:
                left_out[name] = str(reason)
        return self.changed(kernels_left_out=dict(sorted(left_out.items())))

    def reason_to_skip(self, kernel: Launches) -> Reason | None:
        return None


class Synccheck(KernelFilter):
    tool = "synccheck"
    catches = Kind.BARRIER


class Racecheck(KernelFilter):
    tool = "racecheck"
    catches = Kind.RACE
    switches: ClassVar = {"GPUGATE_RACECHECK": "1"}
    timeout_factor = 50
    launch_seconds = 0.006
    nothing_to_check = "none of the project's own kernels uses shared memory"

    def reason_to_skip(self, kernel: Launches) -> Reason | None:
        return None if kernel.shared_memory else Reason.NO_SHARED_MEMORY
