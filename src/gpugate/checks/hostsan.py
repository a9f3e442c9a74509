"""AddressSanitizer and UBSan, for a variant that is built with them."""

from pathlib import Path

from msgspec.structs import replace

from gpugate.checks.logs import read_host_log
from gpugate.checks.plain import Check, Setting, Trial
from gpugate.checks.witness import read_instrumented
from gpugate.model.evidence import Reading
from gpugate.model.job import LOGS, WITNESS, Observation, Timeline, Wrapping
from gpugate.model.words import Kind

_EXPECTED = {"address": (Kind.INVALID_WRITE, Kind.INVALID_READ), "undefined": (Kind.UNDEFINED_BEHAVIOR,)}
_SHIM = "libgpugate-ubsan.so"


class HostSanitizers(Check):
    timeout_factor = 3

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        sanitizers = ",".join(setting.variant.sanitizers)
        self._canary = self.in_kit(f"host_canary-{sanitizers}")
        setting.ask(("cc", "-shared", "-fPIC", "-o", self.in_kit(_SHIM), self.in_kit("ubsan_log.c"), "-ldl"))
        setting.ask(("cc", "-g", f"-fsanitize={sanitizers}", "-o", self._canary, self.in_kit("host_canary.c")))

    def trials(self) -> list[Trial]:
        twin = (self._canary, "twin")
        return [Trial((self._canary, name), twin, _EXPECTED[name]) for name in self.setting.variant.sanitizers]

    def wrap(self, folder: Path, *, keep_status: bool = False) -> Wrapping:
        plain, logs = super().wrap(folder), self.path(folder / LOGS)
        env = {
            "GPUGATE_OBJECTS": self.path(self.setting.build),
            "GPUGATE_UBSAN_LOG": f"{logs}/ubsan",
            # These replace the caller's own, which could turn reports off or send them elsewhere.
            "ASAN_OPTIONS": f'{plain.prepend["ASAN_OPTIONS"]}:log_path="{logs}/asan"',
            "UBSAN_OPTIONS": f'print_stacktrace=1:print_summary=0:log_path="{logs}/asan"',
        }
        prepend = {name: value for name, value in plain.prepend.items() if name not in env}
        # LD_PRELOAD cannot hold a path with a space, so the loader is left to find the shim.
        prepend["LD_PRELOAD"] = ":".join(filter(None, (_SHIM, prepend.get("LD_PRELOAD"))))
        prepend["LD_LIBRARY_PATH"] = self.in_kit("")
        return Wrapping(env=plain.env | env, prepend=prepend)

    def read(self, folder: Path, timeline: Timeline) -> tuple[Reading, ...]:
        return self.read_logs(folder, timeline, read_host_log) or (Reading(completed=1),)  # a clean run writes no log

    def observe(self, folder: Path, status: int | None, timeline: Timeline) -> Observation:
        build = self.path(self.setting.build) + "/"
        return replace(
            super().observe(folder, status, timeline),
            instrumented={name.removeprefix(build): has for name, has in read_instrumented(folder / WITNESS).items()},
        )
