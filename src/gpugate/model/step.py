"""The contract between the engine and a toolchain."""

from pathlib import Path
from threading import Event
from typing import Protocol

from msgspec import Struct

from gpugate.model.evidence import Exit


class Project(Struct, frozen=True, kw_only=True):
    root: Path
    files: tuple[str, ...]  # the source tree, relative to the root
    run: str  # this run's id


class Step(Struct, frozen=True, kw_only=True):
    """One command, run in the project's root. Paths in `command` and `env` are the toolchain's own."""

    command: tuple[str, ...]
    log: Path  # receives standard output and error
    timeout: float
    env: dict[str, str] = {}
    prepend: dict[str, str] = {}  # put before the toolchain's own value of a colon-separated variable
    reads: tuple[Path, ...] = ()  # folders that the command needs beside the source tree
    writes: tuple[Path, ...] = ()  # likewise, and what it leaves in them is kept, even after a timeout
    gpu: bool = False


class Toolchain(Protocol):
    name: str
    identity: str  # the digest or versions; equal on two machines only if they build alike
    cuda: tuple[int, int] | None  # the release of CUDA that it builds with, if known
    python: str
    sanitizer: str  # how to call compute-sanitizer there

    def path(self, local: Path) -> str:
        """Where a step finds this local file or folder."""

    def run(self, step: Step, stop: Event) -> Exit:
        """Run to the end, the deadline or `stop`, leaving no process behind; or raise UnavailableError."""
