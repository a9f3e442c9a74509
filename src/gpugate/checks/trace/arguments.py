"""Sorts a launch's words into those that must be the same in every run, and structures, which may hold padding."""

import re
from collections.abc import Callable
from functools import cache
from itertools import chain

from gpugate.checks.binaries import demangle

_SCALAR = re.compile(r"[^<(]*(\*( ?(const|restrict|volatile))*|\b(bool|char|short|int|long|float|double))|.*\*")
_TOP_OF_THE_STACK = re.compile(rb"[\xfc-\xfe]\x7f\0\0")  # the upper half of such an address has only four values


def split_launch(
    kernel: str, words: list[str], stand_in: Callable[[str], bytes], *, foreign: bool
) -> tuple[list[str], bytes]:
    """Padding can hold a stale pointer, so a structure's pointers go with its other bytes, as eight that `stand_in`
    for each. All the arguments of a library's kernel count as structures: cuBLAS passes it addresses on the host."""
    sizes = [len(word) // 2 for word in words if word[0] == "="]
    declared = _scalar_parameters(kernel)
    scalars = iter(declared if len(declared) == len(sizes) else [size <= 8 for size in sizes])
    kept, pointers, structures = list[str](), list[tuple[str, str]](), bytearray()
    for word in (rest := iter(words)):
        if word[0] == "@":
            pointers.append((word, next(rest)))
        elif word[0] != "=":
            kept.append(word)
            while word[0] == "p" and kept[-1][0] != "#":  # pinned or managed memory, up to the hash of its content
                kept.append(next(rest))
        elif next(scalars) and not foreign:
            kept += (*chain(*pointers), word)
            pointers.clear()
        else:
            value = bytearray.fromhex(word[1:])
            if foreign and len(value) == 1 and not value[0] % 8:
                value[0] = 0  # an empty functor often holds the end of an address, which two runs share one time in 16
            for place, pointer in pointers:
                value[int(place[1:]) : int(place[1:]) + 8] = stand_in(pointer)
            structures += value + bytes(-len(value) % 8)
            kept.append(f"={len(value)} bytes")
            pointers.clear()
    return kept, _TOP_OF_THE_STACK.sub(b"\xff\x7f\0\0", structures)


@cache
def _scalar_parameters(kernel: str) -> list[bool]:
    """Which of a C++ kernel's parameters are numbers or pointers. Any other name tells nothing."""
    signature, depth = demangle(kernel), 0
    parameters = [""]
    for character in reversed(signature[:-1] if signature.endswith(")") else ""):
        depth += (character in ")>]}") - (character in "(<[{")
        if depth < 0:
            return [bool(_SCALAR.fullmatch(each.strip())) for each in parameters]
        if character == "," and not depth:
            parameters.insert(0, "")
        else:
            parameters[0] = character + parameters[0]
    return []
