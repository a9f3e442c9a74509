"""What the command line and nox do alike."""

import os
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event

from msgspec.structs import replace

from gpugate.engine.session import Options
from gpugate.engine.workspace import Judging
from gpugate.model.status import Status
from gpugate.reports import terminal


def path_or_none(text: str | Path | None) -> Path | None:
    return Path(text).absolute() if text else None


def judging_of(arguments: Namespace) -> Judging:
    return Judging(
        policy=arguments.policy, policy_from=arguments.policy_from, accept_narrowed=arguments.accept_narrowed
    )


def options_of(arguments: Namespace) -> Options:
    again = ["gpugate", "run", "{gate}"]
    for name in ("config", "toolchain"):
        if value := getattr(arguments, name):
            again += [f"--{name}", str(value)]
    return Options(
        results=path_or_none(arguments.results),
        judging=judging_of(arguments),
        shard=getattr(arguments, "shard", None),
        test=getattr(arguments, "test", None),
        toolchain=arguments.toolchain,
        jobs=arguments.jobs,
        fail_fast=arguments.fail_fast,
        use_cache=not arguments.no_cache,
        again=tuple(again),
    )


@contextmanager
def stopping_on_signals(stop: Event) -> Iterator[list[int]]:
    """Ctrl-C and SIGTERM end the steps, and the run then records what it did not do. Yields the signals caught."""
    caught: list[int] = []

    def handle(number: int, _frame: object) -> None:
        caught.append(number)
        stop.set()

    heeded = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # not under nohup
        heeded.append(signal.SIGHUP)
    before = {number: signal.signal(number, handle) for number in heeded}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def table(whole: Status, part: Status | None = None) -> str:
    """The whole plan's table, or that of the part which this run took on."""
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    if part is None:
        return terminal.table(whole, colour=colour)
    ours = {gate.id: gate for gate in part.gates}
    shown = replace(whole, ok=whole.ok and part.ok, gates=tuple(ours.get(gate.id, gate) for gate in whole.gates))
    return terminal.table(shown, ours, colour=colour)


def annotate(status: Status, *, json: bool = False) -> None:
    if os.environ.get("GITHUB_ACTIONS") == "true":
        for line in terminal.annotations(status):
            print(line, file=sys.stderr if json else sys.stdout)
