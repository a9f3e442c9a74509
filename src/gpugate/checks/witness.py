"""Reads what the witness (kit/journal.c and kit/objects.c) left in its folder."""

import os
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from gpugate.model.evidence import Activity, Launches

UNKNOWN_KERNEL = "?"

_RECORD = struct.Struct("<IIQQQ")  # size, kind, mark, count, the offset of the name's record
_NAME, _CALLS, _LAUNCHES, _LAUNCHES_WITH_SHARED = 1, 2, 3, 4


def read_activity(folder: Path) -> dict[int, Activity]:
    """The driver calls and launches of every process, by mark."""
    calls: Counter[int] = Counter()
    kernels: defaultdict[int, dict[str, Launches]] = defaultdict(dict)
    for journal in sorted(folder.glob("activity.*")):
        for kind, mark, count, name in _counters(journal.read_bytes()):
            if kind == _CALLS:
                calls[mark] += count
            else:
                before = kernels[mark].get(name, Launches(0, False))
                shared = before.shared_memory or kind == _LAUNCHES_WITH_SHARED or name == UNKNOWN_KERNEL
                kernels[mark][name] = Launches(before.count + count, shared)
    # A launch is itself a call, though the mark may have moved on between counting the two.
    return {mark: Activity(calls=max(calls[mark], 1), kernels=kernels[mark]) for mark in sorted({*calls, *kernels})}


def _counters(journal: bytes) -> Iterator[tuple[int, int, int, str]]:
    names: dict[int, str] = {}
    offset = 0
    while offset + _RECORD.size <= len(journal):
        size, kind, mark, count, name = _RECORD.unpack_from(journal, offset)
        if size < _RECORD.size or not _NAME <= kind <= _LAUNCHES_WITH_SHARED:
            return
        if kind == _NAME:
            names[offset] = journal[offset + _RECORD.size : offset + size].rstrip(b"\0").decode(errors="replace")
        elif count:
            yield kind, mark, count, names.get(name, UNKNOWN_KERNEL)
        offset += size


def read_childless(folder: Path) -> str | None:
    """The program that kit/children.c proved to have started no other."""
    proof = folder / "childless"
    return os.fsdecode(proof.read_bytes()).removesuffix("\n") if proof.exists() else None


def read_instrumented(folder: Path) -> dict[str, tuple[str, ...]]:
    """Each loaded binary under GPUGATE_OBJECTS, by real path, and the host sanitizers compiled into it."""
    found: dict[str, tuple[str, ...]] = {}
    for words, path in _binaries(folder / "objects.log"):
        # A binary that was rebuilt during the run counts for what every load of it had.
        found[path] = tuple(word for word in words.split() if word in found.get(path, (word,)))
    return dict(sorted(found.items()))


def read_unheard(folder: Path) -> tuple[str, str] | None:
    """A host sanitizer's variable that no longer named the gate's log, and the binary that ran with it."""
    return min(_binaries(folder / "unheard.log"), default=None)


def _binaries(log: Path) -> Iterator[tuple[str, str]]:
    *records, _cut_off = (log.read_bytes() if log.exists() else b"").split(b"\0\n")
    for record in records:
        words, _, path = os.fsdecode(record).partition("\t")
        yield words, path
