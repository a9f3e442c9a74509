"""The rules of a step that hold in every toolchain."""

import time
from collections.abc import Mapping
from threading import Event

from gpugate.model.evidence import Ending
from gpugate.model.step import Step

POLL = 0.05  # seconds between looks at the deadline and at `stop`


def environment(step: Step, base: Mapping[str, str]) -> dict[str, str]:
    env = {**base, **step.env}
    return env | {name: ":".join(filter(None, (first, env.get(name)))) for name, first in step.prepend.items()}


def overdue(deadline: float, stop: Event) -> Ending | None:
    if stop.is_set():
        return Ending.INTERRUPTED
    return Ending.TIMEOUT if time.monotonic() >= deadline else None
