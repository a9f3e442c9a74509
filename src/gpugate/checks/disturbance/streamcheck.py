"""Holds back one stream at a time (native/streamcheck/)."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Self

from msgspec.structs import replace

from gpugate.checks.base import CanaryCase
from gpugate.checks.disturbance.check import Disturbance, Fails
from gpugate.checks.disturbance.suspects import Suspect
from gpugate.model.enums import Kind
from gpugate.model.evidence import Activity, Finding, TestResult, Trait, Work
from gpugate.model.job import Wrapping
from gpugate.model.names import listed

_ENVIRONMENT = {
    "CUDA_MODULE_LOADING": "EAGER",  # a lazy load waits for the device, which would put the streams in order
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # the passes run side by side
}
# Streams that share a hardware queue cannot overtake each other. But each queue slows the start of CUDA, for every
# process on the GPU, so a suite gets more than the driver's usual number only if a test could fill them.
_USUAL_QUEUES, _MOST_QUEUES = 8, 32


class Streamcheck(Disturbance):
    settings = (*Disturbance.settings, "max_streams")
    keeps_pools = True  # a buffer that goes back to its pool too early is one of the faults
    asks_of_plain_run: ClassVar = {"GPUGATE_COUNT_STREAMS": "1"}
    nothing_to_check = "no test used a second stream, or memory that the host shares with the GPU"
    groups: ClassVar = {"hold": "GPUGATE_HOLDS"}
    partly = "Holds were cut short, as when a test waits for the GPU without calling CUDA"

    _stream: int | None = None  # the one that this pass holds, numbered in each test by when it first gets work
    _tests_by_stream: Sequence[frozenset[str] | None] = (None,)
    _queues = _USUAL_QUEUES
    _empty_holds = False

    def can_affect(self, work: Work | Activity) -> bool:
        return work.streams > 0

    def fitted_to(self, tests: Sequence[TestResult], *, together: bool) -> Self:
        most = max((test.work.streams for test in tests), default=0)
        count = min(most, self.setting.options.max_streams)
        later = (frozenset(test.id for test in tests if test.work.streams > n) for n in range(1, count))
        queues = _USUAL_QUEUES if 2 * most <= _USUAL_QUEUES else _MOST_QUEUES  # a stream that only waits takes one too
        return self.changed(_tests_by_stream=[None, *(None if together else each for each in later)], _queues=queues)

    def passes(self) -> list[Self]:
        if self._stream is not None:
            return [self]
        return [self.changed(_stream=stream, only=tests) for stream, tests in enumerate(self._tests_by_stream)]

    def undisturbed(self, *, profiled: bool = False) -> Self:
        # Even a hold that does not wait may spoil a test's luck, so only a profiler is shown those.
        return self.changed(_empty_holds=True) if profiled else super().undisturbed().passes()[0]

    def canary_cases(self) -> list[CanaryCase]:
        return [] if self._stream else [self.canary("streamcheck")]

    def notes(self, tests: Sequence[TestResult]) -> list[str]:
        notes, tried = super().notes(tests), self._tests_by_stream
        untried = {}
        for test in tests:
            if (more := test.work.streams - sum(each is None or test.id in each for each in tried)) > 0:
                untried[test.id] = more
        if untried:
            names = listed(f"{test} ({more})" for test, more in untried.items())
            notes.append(
                f"Streams that were not held, with `max_streams = {self.setting.options.max_streams}`: {names}"
            )
        if threaded := dict.fromkeys(test.id for test in tests if Trait.THREADS_START_STREAMS in test.work.traits):
            notes.append(
                "A stream may never have been held, since several threads decide the order in which streams get work: "
                + listed(threaded)
            )
        return notes

    def wrap(self, folder: Path, *, keep_status: bool = False) -> Wrapping:
        wrapping = super().wrap(folder)
        env = {"GPUGATE_HOLD_STREAM": str(self._stream or 0), "CUDA_DEVICE_MAX_CONNECTIONS": str(self._queues)}
        env["GPUGATE_EMPTY_HOLDS"] = str(int(self._empty_holds))
        return replace(wrapping, env=wrapping.env | _ENVIRONMENT | env)

    def explain(self, fails: Fails, *, narrow: bool) -> Finding | None:
        for each in self.passes():
            if (tasks := each.culprit(fails, "hold", narrow=narrow)) is not None:
                return each._finding(tasks)
        return None

    def _finding(self, tasks: Sequence[Suspect]) -> Finding:
        held, ahead, paused = ([task for task in tasks if task.role == role] for role in ("held", "ahead", "paused"))
        if paused:
            message = (
                f"The test fails if a stream is late with {_names(paused)}, "
                "which follows an event: whatever waits only for that event can overtake it"
            )
            return self.placed(Finding(kind=Kind.STREAM_ORDER, message=message, kernel=paused[0].kernel), paused[0])
        if not held:
            message = f"The test fails if stream {(self._stream or 0) + 1} of those that it gives work is late"
            return self.placed(Finding(kind=Kind.STREAM_ORDER, message=message), None)
        overtaker = _names(ahead) or "the host"
        if ahead and (caller := self.placed(Finding(kind=Kind.STREAM_ORDER, message=""), ahead[0]).caller):
            overtaker += f" (from {caller})"
        message = f"The test fails if a stream is late with {_names(held)}, which {overtaker} can overtake"
        return self.placed(Finding(kind=Kind.STREAM_ORDER, message=message, kernel=held[0].kernel), held[0])


def _names(tasks: Sequence[Suspect]) -> str:
    return ", then ".join(dict.fromkeys(task.text for task in tasks))
