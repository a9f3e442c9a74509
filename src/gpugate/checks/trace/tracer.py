"""A run at native speed, with pools off, that keeps each test's trace."""

from functools import cache, partial
from pathlib import Path
from threading import Lock
from typing import Self

from msgspec.structs import replace

from gpugate.checks.base import PoolsOff, Setting
from gpugate.checks.trace.code import Code
from gpugate.checks.trace.reading import Image, Reader, Trace
from gpugate.model.job import WITNESS, Observation, Timeline, Wrapping
from gpugate.model.names import digest
from gpugate.model.reuse import OUTSIDE


class Tracer(PoolsOff):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.traces: dict[str, Trace] = {}
        self._images: dict[str, Image] = {}
        self._lock = Lock()

    def second(self) -> Self:
        """A tracer for another run of the same code. The two read each image once."""
        return self.changed(traces={})

    def wrap(self, folder: Path, *, keep_status: bool = False) -> Wrapping:
        plain = super().wrap(folder)
        return replace(plain, env=plain.env | {"GPUGATE_TRACE": "1"})

    def observe(self, folder: Path, status: int | None, timeline: Timeline) -> Observation:
        seen = super().observe(folder, status, timeline)
        otherwise = OUTSIDE if timeline.marks else timeline.otherwise or OUTSIDE
        with self._lock:
            for file in sorted((folder / WITNESS).glob("trace.*")):
                reader = Reader(lambda name: self._image(folder / WITNESS, name))
                try:
                    with file.open(encoding="utf-8", errors="replace", newline="\n") as lines:
                        traces = reader.read(lines, lambda mark: timeline.marks.get(mark, otherwise))
                except (ValueError, OSError):
                    doubt = Trace(doubt="its trace is over 256 MiB, or was cut off")
                    traces = dict.fromkeys((otherwise, *timeline.marks.values()), doubt)
                for test, trace in traces.items():
                    self.traces[test] = Trace(doubt="several processes did its work") if test in self.traces else trace
                file.unlink()
        for image in (folder / WITNESS).glob("image.*"):
            image.unlink()
        return seen

    def _image(self, folder: Path, name: str) -> Image:
        """The witness does not write out a vendor's code. Its name is its hash."""
        if name not in self._images:
            if (file := folder / f"image.{name}").exists():
                code = Code(file.read_bytes())
                self._images[name] = Image(cache(code.digest_of), code.has_variables)
            else:
                self._images[name] = Image(partial(digest, name), has_variables=False)
        return self._images[name]
