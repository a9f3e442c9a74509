"""Reads the log of the tool (native/accesscheck/journal.h)."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from gpugate.checks.accesscheck import coverage, faults
from gpugate.checks.accesscheck.cubin import Cubin, Site
from gpugate.checks.binaries import DAMAGE, demangle
from gpugate.checks.logs.frames import bare_name
from gpugate.checks.logs.tally import Tally, TooManyFindingsError
from gpugate.model.coverage import Coverage, Partly, joined
from gpugate.model.enums import Cause, Kind
from gpugate.model.evidence import Finding, Reading

LOG = "access.log"
BRANCH_CANARY = "gpugate_canary_branch"

_OUT_OF_MEMORY = "7"
_REFUSALS = {"12": Cause.DEVICE_NOT_SUPPORTED, "14": Cause.DEVICE_NOT_SUPPORTED}  # not compatible, not supported


@lru_cache(maxsize=64)  # a log is read again and again while it grows
def _cubin(path: Path, size: int) -> Cubin:
    return Cubin(path.read_bytes())


def _site(kernel: str, text: str) -> Site:
    function, _, offset = text.rpartition("+")
    return function or kernel, int(offset)


class Log:
    """The records of every watched process. `test_of` names the test that a mark stands for."""

    def __init__(self, folder: Path, root: str, test_of: Callable[[int], str | None]) -> None:
        self.watched: set[tuple[int, str]] = set()  # a mark, and a kernel whose launches all called back under it
        self._missed: set[tuple[int, str]] = set()
        self._folder, self._root, self._tally = folder, root, Tally(test_of)
        self._ran = defaultdict[str, dict[str, set[Site]]](dict)  # by cubin and test
        self._partly = defaultdict[Partly, set[str]](set)
        log = folder / LOG
        *lines, cut_off = (log.read_text("utf-8", "replace") if log.exists() else "").split("\n")
        with suppress(TooManyFindingsError):
            for line in lines:
                try:
                    mark, *fields = line.split("\t")
                    self._take(int(mark), fields)
                except (OSError, TypeError, *DAMAGE):
                    self._tally.fall_short(Cause.TRUNCATED, f"cannot read this record of the tool: {line}")
        self.watched -= self._missed
        if cut_off:
            self._tally.fall_short(Cause.TRUNCATED, cut_off)

    def reading(self) -> Reading:
        return self._tally.reading()

    def coverage(self) -> Coverage:
        parts = (coverage.of_cubin(self._open(name), tests, self._root) for name, tests in self._ran.items())
        return replace(joined(parts), partly={why: tuple(sorted(names)) for why, names in self._partly.items()})

    def _open(self, name: str) -> Cubin:
        path = self._folder / Path(name).name
        return _cubin(path, path.stat().st_size)

    def _take(self, mark: int, fields: list[str]) -> None:
        match fields:
            case ["ran", kernel, cubin, partly, sites]:
                self._add_run(mark, kernel, cubin, int(partly), {_site(kernel, each) for each in sites.split()})
            case ["fault", kernel, cubin, fault, shared, address, lowest, shape, *sides]:
                earlier, later = (faults.Access(_site(kernel, s), int(t), int(k)) for s, t, k in map(str.split, sides))
                where = shared == "1", int(address), int(lowest), tuple(map(int, shape.split()))
                report = faults.Report(kernel, faults.Fault(int(fault)), *where, earlier, later)
                if faults.stands(report, self._open(cubin)):
                    finding = faults.finding_of(report, self._open(cubin), self._root)
                    self._add(mark, replace(finding, spots=faults.spots_of(report, self._tally.test_at(mark))))
            case ["missed", kernel]:
                self._missed.add((mark, kernel))
            case ["crash", kernel]:
                line = (
                    f"{demangle(kernel)} ended in a device fault, so what it did is lost; memcheck can name the fault"
                )
                self._tally.fall_short(Cause.TRUNCATED, line)
            case ["failure", call, result, words] if result in _REFUSALS:
                self._tally.refuse(_REFUSALS[result], f"{call}: {words}")
            case ["failure", call, result, words]:
                starved = result == _OUT_OF_MEMORY
                cause = Cause.TOOL_LIMIT if starved else Cause.TOOL_ERROR
                self._tally.fall_short(cause, f"{call}: {words}", out_of_memory=starved)
            case _:
                raise ValueError

    def _add(self, mark: int, finding: Finding) -> None:
        entry = self._tally.add(finding, mark, lambda: finding.report)
        spots = tuple(sorted({*entry.finding.spots, *finding.spots}))
        entry.finding = replace(entry.finding, placement=entry.finding.placement or finding.placement, spots=spots)

    def _add_run(self, mark: int, kernel: str, cubin: str, partly: int, sites: set[Site]) -> None:
        accesses = self._open(cubin).accesses
        self._tally.completed += 1
        self.watched.add((mark, kernel))
        self._ran[cubin].setdefault(self._tally.test_at(mark) or "", set()).update(sites)
        for bit, why in enumerate(Partly):
            if partly >> bit & 1:
                self._partly[why].add(bare_name(demangle(kernel)) or kernel)
        # A canary is caught by a finding, and an access that does not run is otherwise none.
        if kernel == BRANCH_CANARY and sites != {(kernel, offset) for offset in accesses.get(kernel, ())}:
            self._add(mark, Finding(kind=Kind.OTHER, message="An access did not run", kernel=kernel))
