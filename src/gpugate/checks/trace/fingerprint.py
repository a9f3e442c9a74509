"""From two traces of a test to its fingerprint.

A structure's padding holds whatever was on the host's stack. So those bytes of a structure that differ between two runs
of the same code are left out. Any other difference between the two means that the test's work is not repeatable.
"""

import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache

from msgspec.structs import replace

from gpugate.checks.trace.arguments import STACK
from gpugate.checks.trace.pairing import UNSTEADY
from gpugate.checks.trace.reading import Layout, Trace
from gpugate.model.names import digest
from gpugate.model.reuse import Aspect, Fingerprint

_NONE_SOME_OR_ALL = bytes([0, *[1] * 254, 0xFF])  # of a byte's bits

_UPPER_HALVES = dict.fromkeys((*range(0x5500, 0x5700), *range(0x7E00, 0x8000)), 0)  # of addresses on the host


def doubt_about(first: Trace, second: Trace) -> str:
    same = (first.aspects, first.after, _sizes(first)) == (second.aspects, second.after, _sizes(second))
    return first.doubt or second.doubt or ("" if same else UNSTEADY)


def _sizes(trace: Trace) -> list[tuple[Layout, int]]:
    return [(layout, len(values)) for layout, values in trace.structures.items()]


def library_padding(pairs: Sequence[tuple[Trace, Trace]]) -> dict[Layout, bytes]:
    """For each kernel of a library, the mask that fits all its launches. PyTorch leaves hundreds of bytes unset in one,
    and some of those are the same in any two runs by chance."""
    unsteady = defaultdict[Layout, int](int)
    # Now and then, two runs have their memory so close together that addresses begin alike.
    shared = _upper_halves(first for first, _ in pairs) & _upper_halves(second for _, second in pairs)
    for first, second in pairs:
        for layout in (each for each in first.structures if each.foreign):
            changed = _xor(first.structures[layout], _inverted(shared, second.structures[layout]))
            for at in range(0, len(changed), layout.size):
                unsteady[layout] |= int.from_bytes(changed[at : at + layout.size])
    words = {layout: array("I", bits.to_bytes(layout.size)) for layout, bits in unsteady.items()}
    return {layout: b"".join(bytes(4) if word else b"\xff" * 4 for word in each) for layout, each in words.items()}


def _upper_halves(traces: Iterable[Trace]) -> set[int]:
    """Of the addresses of one run's buffers, and of its libraries, which Linux maps a little above those."""
    pointers = (each for trace in traces for by_place in trace.pointers.values() for each in by_place.values())
    halves = {int.from_bytes(half, "little") for half in {pointer.address[4:] for pointer in pointers}}
    return {half + above for half in halves for above in range(8)} & _UPPER_HALVES.keys() - {STACK}


def _inverted(words: set[int], values: bytes) -> bytes:
    """So that these words differ from whatever the other trace has in their place."""
    if not words:
        return values
    return array("I", (each ^ 0xFFFF_FFFF if each in words else each for each in array("I", values))).tobytes()


def fingerprint(first: Trace, second: Trace, masks: Mapping[Layout, bytes]) -> Fingerprint:
    kept = b"".join(
        masks[layout] * (len(values) // layout.size)
        if layout in masks
        else _mask(_xor(values, second.structures[layout]))
        for layout, values in first.structures.items()
    )
    return _under(first, zlib.compress(kept) if kept.strip(b"\xff") else b"")


def partial_fingerprint(first: Trace, second: Trace, masks: Mapping[Layout, bytes]) -> Fingerprint:
    """What the two traces of a doubted test agree on."""
    common = dict(sorted(first.aspects.items() & second.aspects.items()))
    if _sizes(first) != _sizes(second):
        return Fingerprint(aspects=common, doubted=True)
    return replace(fingerprint(replace(first, aspects=common), second, masks), doubted=True)


def _xor(first: bytes, second: bytes) -> bytes:
    return (int.from_bytes(first) ^ int.from_bytes(second)).to_bytes(len(first))


def _mask(changed: bytes) -> bytes:
    return array("I", map(_kept, array("I", changed.translate(_NONE_SOME_OR_ALL)))).tobytes()


@cache
def _kept(unsteady: int) -> int:
    """The bits of four aligned bytes that count. Parts of a stale address can be the same in two runs by chance."""
    if 1 not in unsteady.to_bytes(4):  # the stack's fill, which shows exactly what is unset, as an empty member is
        return ~unsteady & 0xFFFF_FFFF
    if (unsteady := (unsteady & 0x0101_0101) * 0xFF) & 0xFF:
        return 0
    # Only a field of two bytes is likely to follow padding in these four.
    hidden = unsteady if unsteady == 0xFF00 else -(unsteady & -unsteady)
    # Addresses are random from bit 4, 12 or 21 on, so the byte below may have had only a few bits to differ in.
    return ~(hidden | hidden >> 4) & 0xFFFF_FFFF


def differences(then: Fingerprint, first: Trace, second: Trace) -> list[Aspect]:
    """How this run's traces differ from an earlier fingerprint, whose padding holds. A byte that was the same in the
    earlier two and is so in one of these is padding that seldom differs."""
    differing = list(Aspect)
    for trace in (first, second):
        if differing:
            now = _under(trace, then.padding).aspects
            differing = [aspect for aspect in differing if now.get(aspect) != then.aspects.get(aspect)]
    return differing or [Aspect.ORDER] * (first.after != then.after)


def _levelled(values: bytes) -> bytes:
    """The upper half of a stale address can be the same in two runs, and another heap's in the next. It is 0 for the
    main heap of a program that is not position-independent, as Python often is not."""
    words = array("I", values)
    words[1::2] = array("I", map(_UPPER_HALVES.get, words[1::2], words[1::2]))
    return words.tobytes()


def _under(trace: Trace, padding: bytes) -> Fingerprint:
    parts = (_levelled(values) if layout.foreign else values for layout, values in trace.structures.items())
    size = len(structures := b"".join(parts))
    with suppress(zlib.error):
        if padding and len(kept := zlib.decompressobj().decompress(padding, size + 1)) == size:
            structures = (int.from_bytes(structures) & int.from_bytes(kept)).to_bytes(size)
    aspects = trace.aspects | ({Aspect.STRUCTURES: digest(structures)} if size else {})
    return Fingerprint(aspects=aspects, padding=padding, after=trace.after)
