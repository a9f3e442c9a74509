"""Which source lines of device code load or store, and which tests ran them under a check."""

from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

Lines = dict[str, tuple[int, ...]]
"""Line numbers, by file."""

Changes = dict[str, list[range]]
"""The lines that a change adds or edits, by file."""


class Partly(StrEnum):
    """Why a kernel was only partly checked. native/accesscheck/launch.h has the same list, in the same order."""

    SHADOW_FULL = "shadow-full"
    CROWDED_OUT = "crowded-out"
    REPORTS_FULL = "reports-full"
    ASYNC_BARRIERS = "async-barriers"
    UNSEEN_ACCESSES = "unseen-accesses"
    UNKNOWN_ORDER = "unknown-order"


WHY_PARTLY = {
    Partly.SHADOW_FULL: "a launch touched more memory, or had more blocks, than `shadow_memory` can follow",
    Partly.CROWDED_OUT: "a block ran for so long that later ones took its place in `shadow_memory`",
    Partly.REPORTS_FULL: "a launch had more faults than are kept",
    Partly.ASYNC_BARRIERS: "asynchronous barriers are not modelled, so what they could order is not judged",
    Partly.UNSEEN_ACCESSES: "asynchronous copies, matrix loads and stores, and other blocks' shared memory go unseen",
    Partly.UNKNOWN_ORDER: "races are not judged in code that allocates, launches or calls out, or that a graph repeats",
}


class Reach(Struct, frozen=True):
    """Tests that ran the same lines. The empty name stands for what ran outside any test."""

    tests: tuple[str, ...]
    lines: Lines


class Coverage(Struct, frozen=True, kw_only=True, omit_defaults=True):
    lines: Lines = {}  # all that load or store
    reaches: tuple[Reach, ...] = ()
    lineless: tuple[str, ...] = ()  # kernels with no line information
    partly: dict[Partly, tuple[str, ...]] = {}  # kernels, by the reason


class DeviceLine(Struct, frozen=True):
    number: int
    hits: int  # the tests that ran it; what ran outside any test counts as one
    tests: tuple[str, ...]  # the first few


class LineReport(Struct, frozen=True, kw_only=True):
    """The coverage of a whole plan."""

    files: dict[str, tuple[DeviceLine, ...]]
    lineless: tuple[str, ...] = ()
    changed: Lines | None = None  # those of `files` that the change touches; None with no base to compare with
    unreached: Lines = {}  # those of `changed` that no test ran


def lines_of(places: Iterable[tuple[str, int]]) -> Lines:
    found = defaultdict[str, set[int]](set)
    for file, line in places:
        found[file].add(line)
    return {file: tuple(sorted(found[file])) for file in sorted(found)}


def places_in(lines: Lines) -> list[tuple[str, int]]:
    return [(file, line) for file, numbers in lines.items() for line in numbers]


def joined(coverages: Iterable[Coverage]) -> Coverage:
    """Neither their order nor a repeat of one matters."""
    parts = list(coverages)
    tests = defaultdict[tuple[tuple[str, int], ...], set[str]](set)
    for reach in (reach for part in parts for reach in part.reaches if reach.lines):
        tests[tuple(places_in(reach.lines))].update(reach.tests)
    partly = {why: {name for part in parts for name in part.partly.get(why, ())} for why in Partly}
    return Coverage(
        lines=lines_of(place for part in parts for place in places_in(part.lines)),
        reaches=tuple(Reach(tuple(sorted(tests[places])), lines_of(places)) for places in sorted(tests)),
        lineless=tuple(sorted({name for part in parts for name in part.lineless})),
        partly={why: tuple(sorted(names)) for why, names in partly.items() if names},
    )
