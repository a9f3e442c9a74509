"""Sorts a launch's words into those that must be the same in every run, and structures, which may hold padding."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from itertools import chain
from typing import NamedTuple

from gpugate.checks.binaries import demangle

POINTER = 8  # bytes
_SCALAR = re.compile(r"[^<(]*(\*( ?(const|restrict|volatile))*|\b(bool|char|short|int|long|float|double))|.*\*")
STACK = 0x7FFF  # the upper half of an address there. It has only four values, and this one stands for them all
_TOP_OF_THE_STACK = re.compile(rb"[\xfc-\xfe]\x7f\0\0")


class Pointer(NamedTuple):
    address: bytes
    pinned: bool


class Arguments(NamedTuple):
    steady: list[str]  # the words that must be the same in every run
    structures: bytes
    pointers: dict[int, Pointer]  # by their place in those


def split_launch(kernel: str, words: list[str], name_of: Callable[[str], str], *, foreign: bool) -> Arguments:
    """Padding can hold a stale pointer, so a structure's pointers go with its other bytes, each as a hash of its name
    and of any pinned content. All the arguments of a library's kernel count as structures: cuBLAS passes it addresses
    on the host."""
    sizes = [len(word) // 2 for word in words if word[0] == "="]
    declared = _scalar_parameters(kernel)
    scalars = iter(declared if len(declared) == len(sizes) else [size <= 8 for size in sizes])
    steady, targets, structures, pointers = list[str](), list[list[str]](), bytearray(), dict[int, Pointer]()
    for word in (rest := iter(words)):
        if word[0] == "@":
            targets.append([word, next(rest)])
        elif word[0] == "p":  # pinned or managed memory, up to the hash of its content
            (owner := targets[-1] if targets else steady).append(word)
            while owner[-1][0] != "#":
                owner.append(next(rest))
        elif word[0] != "=":
            steady.append(word)
        elif next(scalars) and not foreign:
            steady += chain(*targets) if targets else (word,)
            targets.clear()
        else:
            value = bytearray.fromhex(word[1:])
            if foreign and len(value) == 1 and not value[0] % 8:
                value[0] = 0  # an empty functor often holds the end of an address, which two runs share one time in 16
            for place, *target in targets:
                at, text = int(place[1:]), "\t".join(name_of(each) if each[0] == "p" else each for each in target)
                pointers[len(structures) + at] = Pointer(bytes(value[at : at + POINTER]), pinned=len(target) > 1)
                value[at : at + POINTER] = hashlib.blake2b(text.encode(), digest_size=POINTER).digest()
            structures += value + bytes(-len(value) % 8)
            steady.append(f"={len(value)} bytes")
            targets.clear()
    return Arguments(steady, _TOP_OF_THE_STACK.sub(_one_stack, structures), pointers)


def _one_stack(found: re.Match[bytes]) -> bytes:
    return found[0] if found.start() % 4 else STACK.to_bytes(4, "little")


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
