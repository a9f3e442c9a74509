"""A digest for each kernel of an image. It covers what the kernel calls and the image's data, and no line table."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from string import digits

from msgspec import Struct

from gpugate.checks.binaries import CUBIN, DAMAGE, PTX, demangle, entries_of
from gpugate.model.names import digest, portable

_HEADER = struct.Struct("<40xQI8xHH")  # offset of the sections, flags, their count, the one that has their names
_SECTION = struct.Struct("<IIQ8xQQII16x")  # name, type, flags, offset, size, link, info
_SYMBOL = struct.Struct("<IBxHQQ")  # name, type, section, value, size
_SYMBOLS, _NO_BYTES, _LOADED = 2, 8, 2
_RELOCATIONS = {4: struct.Struct("<QIIq"), 9: struct.Struct("<QII")}  # offset, type, symbol, and perhaps an addend
_NUMBERS_SYMBOLS = (0x0A, 0x0F)  # attributes of a function that change when another is added
_OF_A_FUNCTION = re.compile(r"\.(?:rela?\.)?(?:text|nv\.(?:info|shared|local|constant\d+))\.(.+)")

# PTX can run to 100 MB. A pattern whose branches each begin with a plain character scans it several times as fast.
_STRING_OR_NOT_CODE = re.compile(r'"(?:\\.|[^"\\\n])*"|\n[ \t]*\.(?:loc|file)[ \t].*|//.*|/\*(?s:.*?)\*/')
_FUNCTION = re.compile(r"\.(?:entry|func)\s*(?:\([^)]*\)\s*)?([\w$%]+)[^;{]*\{")
_LABEL = re.compile(r"\$L__(?:tmp|func_begin|func_end)\d+:|\$L__BB\d+|__local_depot\d+|callseq \d+|prototype_\d+")
_VARIABLE = re.compile(r"^[.\w ]*\.global\s[^;=\n]*?([\w$]+)(?:\[\d*\])*\s*[;=]", re.MULTILINE)
# The compiler's own tables and strings, and the empty objects of the C++ libraries.
_NEVER_WRITTEN = re.compile(
    r"_?\$|__unnamed_|__cudart_|\.|(__nv_static_\w+?)?_ZN(\d+_INTERNAL_\w+?)?(4cuda(3std|3ptx|\d+_)|6thrust\d|3cub\d)"
)


def can_be_written(variable: str) -> bool:
    """NVRTC makes a variable of each constant of a class template. CUDA allows a class no other static data."""
    return not (_NEVER_WRITTEN.match(variable) or re.fullmatch(r"[^(]*>::\w+", demangle(variable)))


class _Unit(Struct):
    """One cubin, or one text of PTX. The name "" stands for all that belongs to no function."""

    digests: dict[str, str]
    uses: dict[str, set[str]] = {}
    variables: list[str] = []

    def digest_from(self, kernel: str) -> str:
        reached, waiting = set[str](), ["", kernel] if kernel in self.digests else [*self.digests]
        while waiting:
            if (name := waiting.pop()) not in reached and name in self.digests:
                reached.add(name)
                waiting += self.uses.get(name, ())
        return digest(*sorted(self.digests[name] for name in reached))


class Code:
    def __init__(self, image: bytes) -> None:
        readers = {CUBIN: _read_cubin, PTX: _read_ptx}
        try:
            self._units = [readers.get(kind, _unread)(content) for kind, content in entries_of(image)]
        except DAMAGE:
            self._units = []
        self._units = self._units or [_unread(image)]
        self.has_variables = any(can_be_written(name) for unit in self._units for name in unit.variables)

    def digest_of(self, kernel: str) -> str:
        return digest(*(unit.digest_from(kernel) for unit in self._units))


def _unread(content: bytes) -> _Unit:
    return _Unit({"": digest(content)}, variables=["unknown"])


def _read_cubin(cubin: bytes) -> _Unit:
    start, machine, count, with_names = _HEADER.unpack_from(cubin)
    if not count:
        return _unread(cubin)  # it has more than 65,279 sections
    sections = list(_SECTION.iter_unpack(cubin[start : start + count * _SECTION.size]))

    def content(index: int) -> bytes:
        _, kind, _, offset, size, _, _ = sections[index]
        return b"" if kind == _NO_BYTES else cubin[offset : offset + size]

    def text(table: int, offset: int) -> str:
        at = sections[table][3] + offset
        return cubin[at : cubin.index(0, at)].decode(errors="replace")

    names = [text(with_names, section[0]) for section in sections]
    functions = {name.removeprefix(".text.") for name in names if name.startswith(".text.")}
    owners = [own[1] if (own := _OF_A_FUNCTION.fullmatch(name)) and own[1] in functions else "" for name in names]
    table = [section[1] for section in sections].index(_SYMBOLS)
    symbols = [
        (text(sections[table][5], name), section if section < count else 0, value, size)
        for name, _, section, value, size in _SYMBOL.iter_unpack(content(table))
    ]
    pieces, uses = defaultdict[str, list[str]](list), defaultdict[str, set[str]](set)
    pieces[""].append(str(machine))
    for index, (_, kind, flags, _, size, _, target) in enumerate(sections):
        name, owner = portable(names[index]), owners[index]
        if kind in _RELOCATIONS and sections[target][2] & _LOADED:
            for offset, how, symbol, *addend in _RELOCATIONS[kind].iter_unpack(content(index)):
                called, home, value, length = symbols[symbol]
                pieces[owner].append(
                    digest(name, offset, how, addend, portable(f"{called} {names[home]}"), value, length)
                )
                uses[owner].add(owners[home])
        elif flags & _LOADED:
            pieces[owner].append(digest(name, size, content(index)))
        elif owner and name.startswith(".nv.info."):
            pieces[owner].append(digest(*_attributes(content(index))))
    variables = [name for name, home, _, size in symbols if size and names[home].startswith(".nv.global")]
    return _Unit({owner: digest(*sorted(each)) for owner, each in pieces.items()}, uses, variables)


def _attributes(info: bytes) -> Iterable[bytes]:
    at = 0
    while at < len(info):
        end = at + 4 + (int.from_bytes(info[at + 2 : at + 4], "little") if info[at] == 4 else 0)
        if info[at + 1] not in _NUMBERS_SYMBOLS:
            yield info[at:end]
        at = end


def _read_ptx(content: bytes) -> _Unit:
    ptx = _STRING_OR_NOT_CODE.sub(
        lambda found: found[0] * found[0].startswith('"'), content.rstrip(b"\0").decode("latin-1")
    )
    ptx = re.sub(r"\.section\s+\.debug_\w+\s*\{[^}]*\}", "", ptx)
    ptx = _LABEL.sub(lambda label: "" if label[0].endswith(":") else label[0].rstrip(digits), ptx)
    bodies, edges = defaultdict[str, str](str), [0]
    while head := _FUNCTION.search(ptx, edges[-1]):
        edges += (ptx.rfind("\n", edges[-1], head.start()) + 1 or head.start(), _end_of_block(ptx, head.end()))
        bodies[head[1]] += ptx[edges[-2] : edges[-1]]
    bodies[""] = "".join(ptx[start:end] for start, end in [*pairwise([*edges, len(ptx)])][::2])
    digests, uses = {}, {}
    for name, body in bodies.items():
        words = body.split()
        renamed = {word: portable(word) for word in set(words)}
        digests[name] = digest(" ".join(map(renamed.__getitem__, words)))
        # A declaration of a function does not use it, but a table of addresses does.
        mentions = " ".join(renamed if name else re.findall(r"=[^;]*", body))
        uses[name] = set(re.findall(r"[\w$%]+", mentions)) & bodies.keys()
    return _Unit(digests, uses, _VARIABLE.findall(bodies[""]))


def _end_of_block(text: str, start: int) -> int:
    depth = 1
    for brace in re.compile(r"[{}]").finditer(text, start):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            return brace.end()
    raise ValueError("a function has no end")
