"""Watches each load and store of the project's own kernels."""

from collections.abc import Hashable
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from gpugate.checks.accesscheck import coverage, tool
from gpugate.checks.accesscheck.log import Log
from gpugate.checks.base import CanaryCase, Check, Setting
from gpugate.checks.binaries import demangle
from gpugate.checks.disturbance.check import read_equipping
from gpugate.checks.witness import UNKNOWN_KERNEL
from gpugate.model.coverage import Coverage, joined
from gpugate.model.enums import Cause, Kind, Reason
from gpugate.model.evidence import Activity, Finding, Obstacle, Reading
from gpugate.model.job import WITNESS, Observation, Timeline, Wrapping
from gpugate.model.names import listed
from gpugate.model.plan import Words

# Each is NaN as a float of 16 or 32 bits, and no two of its bytes are equal, so that no memset makes it.
# They differ in every byte, or a word with one byte set could look unset under both.
POISONS = (0xFFB77FD3, 0x7FF5FFE9)
_UNNAMED = "a kernel with no name, as in a conditional graph node"


class Accesscheck(Check):
    target = "device"
    settings = ("select", "leave_out", "timeout_factor", "shadow_memory")
    excludes_profilers = True
    compiles_a_tool = True
    follows_lines = True
    timeout_factor = 30
    launch_seconds = 0.0002
    _poison = POISONS[0]
    _watched: Words = ()

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.release = tool.build(setting, self.in_kit(""))

    def signature(self) -> Hashable:
        return super().signature(), self.setting.options.shadow_memory

    def canary_cases(self) -> list[CanaryCase]:
        return [
            self.canary("accesscheck-global", Kind.RACE),
            self.canary("accesscheck-shared", Kind.RACE),
            self.canary("initcheck", Kind.UNINITIALIZED_READ),
            self.canary("poison-shared", Kind.UNINITIALIZED_READ),
            self.canary("accesscheck-branch", Kind.OTHER),
        ]

    def narrowed_to(self, plain: Activity, *, own_only: bool) -> Self:
        foreign = sorted(name for name, kernel in plain.kernels.items() if kernel.foreign)
        if not own_only or len(foreign) == len(plain.kernels):
            return self
        own = tuple(name for name, kernel in plain.kernels.items() if not kernel.foreign)
        return self.changed(kernels_left_out=dict.fromkeys(foreign, str(Reason.FOREIGN)), _watched=own)

    def confirming(self, finding: Finding) -> Self | None:
        """Data can happen to equal one pattern."""
        return self.changed(_poison=POISONS[1]) if finding.kind is Kind.UNINITIALIZED_READ else None

    def built_lines(self) -> Coverage:
        device = min(self.setting.architectures, default=0)
        return joined(coverage.of_build(self.setting.build, device, self.path(Path())))

    def wrap(self, folder: Path, *, keep_status: bool = False) -> Wrapping:
        plain, left_out, watched = super().wrap(folder), folder / "kernels-left-out.txt", folder / "kernels-watched.txt"
        watched.write_text("\n".join(self._watched), encoding="utf-8")
        left_out.write_text("\n".join(self.kernels_left_out), encoding="utf-8")
        env = {
            "GPUGATE_ACCESS_PATCH": self.in_kit(tool.PATCH),
            "GPUGATE_ACCESS_LEFT_OUT": self.path(left_out),
            "GPUGATE_ACCESS_WATCHED": self.path(watched),
            "GPUGATE_ACCESS_MEBIBYTES": str(self.setting.options.shadow_memory),
            "GPUGATE_POISON_GLOBAL": "all",
            "GPUGATE_POISON_SHARED": "all",
            "GPUGATE_POISON_WORD": str(self._poison),
        }
        # LD_PRELOAD splits at spaces. A library with one in its path is found by its name.
        library = self.in_kit(tool.LIBRARY)
        prepend = {"LD_LIBRARY_PATH": self.in_kit("")} if " " in library else {}
        preloaded = plain.prepend.get("LD_PRELOAD"), tool.LIBRARY if prepend else library
        prepend["LD_PRELOAD"] = ":".join(filter(None, preloaded))
        return replace(plain, env=plain.env | env, prepend=plain.prepend | prepend)

    def read(self, folder: Path, timeline: Timeline) -> tuple[Reading, ...]:
        return (self._log(folder, timeline).reading(),)

    def observe(self, folder: Path, status: int | None, timeline: Timeline) -> Observation:
        seen, log = super().observe(folder, status, timeline), self._log(folder, timeline)
        reading, *others = seen.readings
        launched = {(mark, name) for mark, activity in seen.activity.items() for name in activity.kernels}
        missed = {name for _, name in launched - log.watched} - self.kernels_left_out.keys()
        if missed and not (reading.gap or reading.refusal):
            names = (_UNNAMED if name == UNKNOWN_KERNEL else demangle(name) for name in sorted(missed))
            line = f"the witness saw launches that the tool did not watch: {listed(names)}"
            reading = replace(reading, gap=Obstacle(Cause.TRUNCATED, line))
        poisoning = replace(read_equipping(folder), completed=0)
        return replace(seen, readings=(replace(reading, coverage=log.coverage()), poisoning, *others))

    def _log(self, folder: Path, timeline: Timeline) -> Log:
        return Log(folder / WITNESS, self.path(Path()), lambda mark: timeline.marks.get(mark, timeline.otherwise))
