"""A run at native speed, with pools off, that keeps each test's trace."""

from collections.abc import Callable, Collection
from functools import cache, partial
from pathlib import Path
from threading import Lock

from msgspec.structs import replace

from gpugate.checks.base import PoolsOff, Setting
from gpugate.checks.trace.code import Code
from gpugate.checks.trace.reading import Image, Reader, Trace
from gpugate.checks.trace.sharing import Turn
from gpugate.model.job import WITNESS, Observation, Timeline, Wrapping
from gpugate.model.names import digest
from gpugate.model.reuse import OUTSIDE

STACK_FILLS = (0x5A, 0xA5)
"""One for each of the two runs, so that padding which holds them differs in every bit."""


class Images:
    """Reads each image once, however many runs launch from it."""

    def __init__(self) -> None:
        self._images: dict[str, Image] = {}
        self._lock = Lock()

    def get(self, folder: Path, name: str) -> Image:
        """The witness does not write out a vendor's code. Its name is its hash."""
        with self._lock:
            if name not in self._images:
                if (file := folder / f"image.{name}").exists():
                    code = Code(file.read_bytes())
                    self._images[name] = Image(cache(code.digest_of), code.has_variables)
                else:
                    self._images[name] = Image(partial(digest, name), has_variables=False)
            return self._images[name]


class Tracer(PoolsOff):
    def __init__(self, setting: Setting, stack_fill: int) -> None:
        super().__init__(setting)
        self._stack_fill = stack_fill
        self._ended: list[tuple[Path, Timeline, set[str]]] = []

    def wrap(self, folder: Path, *, keep_status: bool = False) -> Wrapping:
        plain = super().wrap(folder)
        return replace(plain, env=plain.env | {"GPUGATE_TRACE": str(self._stack_fill)})

    def observe(self, folder: Path, status: int | None, timeline: Timeline) -> Observation:
        """The trace is read later, when the process's turn on the machine has ended."""
        seen = super().observe(folder, status, timeline)
        kernels = [item for activity in seen.activity.values() for item in activity.kernels.items()]
        self._ended.append((folder / WITNESS, timeline, {name for name, kernel in kernels if kernel.foreign}))
        return seen

    def traces(self, images: Images) -> tuple[dict[str, Trace], list[list[Turn]]]:
        """The traces by test, and the turns of each process."""
        found, processes = dict[str, Trace](), []
        for folder, timeline, foreign in self._ended:
            for file in sorted(folder.glob("trace.*")):
                traces, turns = _read(file, timeline, cache(partial(images.get, folder)), foreign)
                processes.append(turns)
                for test, trace in traces.items():
                    found[test] = Trace(doubt="several processes did its work") if test in found else trace
            for file in (*folder.glob("trace.*"), *folder.glob("image.*")):
                file.unlink()
        return found, processes


def _read(
    file: Path, timeline: Timeline, image: Callable[[str], Image], foreign: Collection[str]
) -> tuple[dict[str, Trace], list[Turn]]:
    reader, otherwise = Reader(image, foreign), OUTSIDE if timeline.marks else timeline.otherwise or OUTSIDE
    try:
        with file.open(encoding="utf-8", errors="replace", newline="\n") as lines:
            return reader.read(lines, lambda mark: timeline.marks.get(mark, otherwise)), reader.turns
    except (ValueError, OSError):
        doubt = Trace(doubt="its trace is over 256 MiB, or was cut off")
        return dict.fromkeys((otherwise, *timeline.marks.values()), doubt), []
