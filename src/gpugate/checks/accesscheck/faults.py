"""Turns what the device reported into a finding. The numbers are those of native/accesscheck/launch.h."""

import re
from enum import IntEnum
from typing import NamedTuple

from gpugate.checks.accesscheck.cubin import Cubin, Site
from gpugate.checks.binaries import demangle
from gpugate.checks.logs import frames
from gpugate.model.enums import Kind
from gpugate.model.evidence import Finding
from gpugate.model.names import digest

_WRITES, _ATOMIC = 16, 32
_THREADS, _SPOT_THREADS = 1024, 1 << 24
_SMALL_ALIGNMENT, _LARGE_ALIGNMENT = 256, 2 << 20  # of an allocation
_ORDERED = re.compile(r"\b(ld|st)\.\S*\b(relaxed|acquire|release)\b")
_VOLATILE = re.compile(r"\b(ld|st)\.\S*\bvolatile\b")


class Fault(IntEnum):
    RACE = 1
    SCOPE_RACE = 2
    VOLATILE_RACE = 3
    UNSET = 4
    UNSET_PART = 5


_REMARKS = {
    Fault.RACE: "No barrier, and no fence with an atomic, lies between them.",
    Fault.SCOPE_RACE: "One of them is atomic only within its block, and they are of different blocks.",
    Fault.VOLATILE_RACE: "`volatile` orders nothing, and no barrier, and no fence with an atomic, lies between them.",
    Fault.UNSET: "Nothing had written that word.",
    Fault.UNSET_PART: "Nothing had written that word.",
}


class Access(NamedTuple):
    site: Site
    thread: int
    kind: int

    @property
    def verb(self) -> str:
        return "atomic" if self.kind & _ATOMIC else "write" if self.kind & _WRITES else "read"


class Report(NamedTuple):
    kernel: str
    fault: Fault
    shared: bool
    address: int
    lowest: int  # of an UNSET_PART: its lowest address and that thread, packed
    shape: tuple[int, ...]  # the grid's x and y, then the block's
    earlier: Access
    later: Access


def stands(report: Report, cubin: Cubin) -> bool:
    """Machine code does not tell `volatile` from an atomic load or store, nor either from a plain access to shared
    memory. The PTX does."""
    sides = [(each, cubin.ptx(each.site)) for each in (report.earlier, report.later)]
    atomic = [bool(each.kind & _ATOMIC or _ORDERED.search(ptx)) for each, ptx in sides]
    volatile = [bool(_VOLATILE.search(ptx)) for _, ptx in sides]
    either = all(map(max, atomic, volatile))
    if report.fault is Fault.VOLATILE_RACE:
        return either and any(volatile)
    return not (report.fault is Fault.RACE and ((either and any(atomic)) or _is_spare_load(report, cubin)))


def _is_spare_load(report: Report, cubin: Cubin) -> bool:
    """Triton gives a tensor that is smaller than its block to several threads. Each loads and computes a copy, and a
    predicate lets one of them store. So an update in place looks like a race with the loads of the others."""
    load, store = sorted((report.earlier, report.later), key=lambda access: access.site)
    return (
        (load.verb, store.verb) == ("read", "write")
        and load.thread // _THREADS == store.thread // _THREADS
        and cubin.is_triton(store.site)
        and cubin.is_guarded(store.site)
    )


def spots_of(report: Report, test: str | None) -> tuple[str, ...]:
    """A second run may place its buffers elsewhere, or give the work to other threads, so either sign will do."""
    if report.fault is not Fault.UNSET_PART:
        return ("anywhere",) if report.fault is Fault.UNSET else ()
    address, thread = divmod(report.lowest, _SPOT_THREADS)
    return digest(test, address % _LARGE_ALIGNMENT), digest(test, address % _SMALL_ALIGNMENT, thread)


def finding_of(report: Report, cubin: Cubin, root: str) -> Finding:
    """The finding lies at a write, and reads the same whichever of two accesses came first."""
    unset = report.fault >= Fault.UNSET
    accesses = [report.later] if unset else [report.earlier, report.later]
    sides = [(access, _frames(access, cubin)) for access in accesses]
    lines = sorted((access.verb != "write", _line(stack, root), access.verb) for access, stack in sides)
    named = [f"{verb} at {file}:{line}" if file else verb for _, (file, line), verb in lines]
    space = "shared" if report.shared else "global"
    message = f"Unset {space} memory: {named[0]}" if unset else f"Race in {space} memory: {' and '.join(named)}"
    file, line = next((place for _, place, _ in lines if place[0]), (None, None))
    text = [message, f"    in {demangle(report.kernel)}, at address {report.address:#x}"]
    for access, stack in sides:
        text.append(f"    {access.verb} by {_thread(access, report.shape)}, at {access.site[0]}+{access.site[1]:#x}")
        text += (f"        {frame.text}" for frame in stack)
    kernel = frames.bare_name(demangle(report.kernel))
    return Finding(
        kind=Kind.UNINITIALIZED_READ if unset else Kind.RACE,
        message=message,
        kernel=kernel,
        file=file,
        line=line,
        placement=", ".join(f"{access.verb} by {_thread(access, report.shape)}" for access in accesses),
        report="\n".join((*text, f"    {_REMARKS[report.fault]}")),
        fault=digest(kernel, message),
    )


def _frames(access: Access, cubin: Cubin) -> list[frames.Frame]:
    return [frames.Frame(f"{file}:{line}", "", file, line) for file, line in cubin.places(access.site)]


def _line(stack: list[frames.Frame], root: str) -> tuple[str, int]:
    frame, file = frames.users_frame(stack, root) or (stack[0] if stack else frames.Frame("", ""), "")
    return file or frame.file or "", frame.line or 0


def _thread(access: Access, shape: tuple[int, ...]) -> str:
    def spelled(number: int, x: int, y: int) -> str:
        return f"({number % x},{number // x % y},{number // x // y})"

    block, thread = divmod(access.thread, _THREADS)
    return f"thread {spelled(thread, *shape[2:])} of block {spelled(block, *shape[:2])}"
