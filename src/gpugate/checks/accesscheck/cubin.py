"""The loads and stores of a cubin, with the source lines and the PTX that each came from."""

import re
import struct
from bisect import bisect_right
from collections import defaultdict
from contextlib import suppress
from functools import cached_property

from gpugate.checks.accesscheck.line_tables import Place, Row, read_rows
from gpugate.checks.binaries import DAMAGE, kernels_in

_HEADER = struct.Struct("<8xB31xQI8xHH")  # ABI, offset of the sections, flags, their count, the one with their names
_SECTION = struct.Struct("<II16xQQII16x")  # name, type, offset, size, link, info
_SYMBOL = struct.Struct("<6xHQ8x")  # section, value
_RELOCATIONS = {4: struct.Struct("<Q4xIq"), 9: struct.Struct("<Q4xI")}  # offset, symbol, and perhaps an addend
_INSTRUCTION = struct.Struct("<H14x")
# The opcodes that `is_access` has in native/accesscheck/code.h.
_ACCESSES = {0x180, 0x181, 0x184, 0x185, 0x186, 0x188, *range(0x18A, 0x18F), 0x1A2, 0x1A3, 0x1A6, 0x1A8, 0x1A9}
_NEVER = 15  # the predicate of an instruction that only pads

Site = tuple[str, int]
"""A function, and an instruction's offset in it."""


def architecture(image: bytes) -> int:
    abi, _, flags, _, _ = _HEADER.unpack_from(image)
    return int(flags >> (8 if abi >= 8 else 0) & 255)


class Cubin:
    def __init__(self, image: bytes) -> None:
        _, start, _, count, with_names = _HEADER.unpack_from(image)
        self._image = image
        self._sections = list(_SECTION.iter_unpack(image[start : start + count * _SECTION.size]))
        names = self._content(with_names)
        self._names = [names[at : names.index(0, at)].decode(errors="replace") for at, *_ in self._sections]

    @cached_property
    def accesses(self) -> dict[str, list[int]]:
        """The offsets, by function."""
        return {
            name.removeprefix(".text."): [
                16 * number
                for number, (low,) in enumerate(_INSTRUCTION.iter_unpack(self._content(index)))
                if low & 0x1FF in _ACCESSES and low >> 12 != _NEVER
            ]
            for index, name in enumerate(self._names)
            if name.startswith(".text.")
        }

    @cached_property
    def kernels(self) -> set[str]:
        return {name.decode(errors="replace") for name in kernels_in(self._image)}

    def is_triton(self, site: Site) -> bool:
        """Of the kernels that are written in Python, only Triton's fix their block's size."""
        return any(file.endswith(".py") for file, _ in self.places(site)) and self._fixes_block_size

    def is_guarded(self, site: Site) -> bool:
        """Whether its PTX has a predicate. Triton 3.2 gives every store one, which may be always true."""
        guard = re.match(r"\s*@(\S+)", self.ptx(site))
        return bool(guard and guard[1] not in self._true_predicates)

    def places(self, site: Site) -> tuple[Place, ...]:
        """Its line, then each call that it was inlined at."""
        return tuple(place for place in _places_in(self._source_rows, site) if all(place))

    def ptx(self, site: Site) -> str:
        """Empty if the cubin was built without line information."""
        for section, line in _places_in(self._ptx_rows, site):
            return "".join(self._ptx_texts.get(section or ".nv_debug_ptx_txt", [])[line - 1 : line])
        return ""

    @cached_property
    def _source_rows(self) -> dict[str, list[Row]]:
        return self._rows(".debug_line")

    @cached_property
    def _ptx_rows(self) -> dict[str, list[Row]]:
        return self._rows(".nv_debug_line_sass")

    @cached_property
    def _ptx_texts(self) -> dict[str, list[str]]:
        texts = ((index, name) for index, name in enumerate(self._names) if name.startswith(".nv_debug_ptx_txt"))
        return {name: self._content(index).decode("latin-1").split("\0") for index, name in texts}

    @cached_property
    def _fixes_block_size(self) -> bool:
        return any(".reqntid" in line for text in self._ptx_texts.values() for line in text)

    @cached_property
    def _true_predicates(self) -> set[str]:
        lines = (line for text in self._ptx_texts.values() for line in text)
        return {name for line in lines for name in re.findall(r"mov\.pred\s+(\S+), -?1;", line)}

    def _content(self, index: int) -> bytes:
        _, _, offset, size, _, _ = self._sections[index]
        return self._image[offset : offset + size]

    def _rows(self, section: str) -> dict[str, list[Row]]:
        """A table that cannot be read is as none, which the report counts."""
        rows = defaultdict[str, list[Row]](list)
        with suppress(*DAMAGE):
            index = self._names.index(section)
            for function, more in read_rows(self._content(index), self._targets(index)):
                rows[function] += more
        return {name: sorted(each, key=lambda row: (row.offset, bool(row.places))) for name, each in rows.items()}

    def _targets(self, relocated: int) -> dict[int, Site]:
        targets = {}
        for index, (_, kind, _, _, link, info) in enumerate(self._sections):
            if kind in _RELOCATIONS and info == relocated:
                symbols = list(_SYMBOL.iter_unpack(self._content(link)))
                for offset, symbol, *addend in _RELOCATIONS[kind].iter_unpack(self._content(index)):
                    home, value = symbols[symbol]
                    targets[offset] = self._names[home].removeprefix(".text."), value + sum(addend)
        return targets


def _places_in(table: dict[str, list[Row]], site: Site) -> tuple[Place, ...]:
    rows = table.get(site[0], [])
    after = bisect_right(rows, site[1], key=lambda row: row.offset)
    return rows[after - 1].places if after else ()
