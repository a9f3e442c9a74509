"""The kernels that a build holds, read from its files with no CUDA tool."""

import ctypes
import mmap
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import cramjam

_ELF, _ARCHIVE, _FATBIN = b"\x7fELF", b"!<ar", b"\x50\xed\x55\xba"
_FATBIN_HEADER = struct.Struct("<4xHHQ")  # version, header size, size of the entries
_FATBIN_ENTRY = struct.Struct("<H2xIQI20xQ8xQ")  # kind, header size, size, packed size, flags, unpacked size
PTX, CUBIN = 1, 2
_LZ4, _ZSTD = 0x2000, 0x8000
_LARGEST_IMAGE = 1 << 30

_ELF_HEADER = struct.Struct("<18xH20xQ12xH")  # machine, offset of the sections, their count
_SECTION = struct.Struct("<4xI16xQQI20x")  # type, offset, size, link
_SYMBOL = struct.Struct("<IxBH16x")  # name, other, section
_CUDA_MACHINE, _SYMBOL_TABLE, _IS_KERNEL = 190, 2, 0x10

_PTX_KERNEL = re.compile(rb"\.entry\s+([\w$%]+)")
_PTX_LINKAGE = (b"", b".visible", b".weak")
_DEVICE_RUNTIME = b"cuda_device_runtime_cu"  # in the names of the kernels that dynamic parallelism links in
DAMAGE = (struct.error, ValueError, IndexError, OverflowError, cramjam.DecompressionError)


def built_kernels(folder: Path) -> tuple[str, ...]:
    """The mangled names of the kernels in the executables, libraries, cubins, fatbins and PTX under `folder`."""
    names: set[bytes] = set()
    for entries in _built(folder):
        with suppress(*DAMAGE):
            for kind, image in entries:
                names.update(_ptx_kernels(image) if kind == PTX else kernels_in(image) if kind == CUBIN else ())
    if any(_DEVICE_RUNTIME in name for name in names):
        return ()  # a kernel may launch the others, and the witness sees only the host's launches
    return tuple(sorted(name.decode(errors="replace") for name in names))


def built_cubins(folder: Path) -> Iterator[list[bytes]]:
    """For each unit of device code under `folder`, its cubin for each architecture."""
    return ([image for kind, image in entries if kind == CUBIN] for entries in _built(folder))


def _built(folder: Path) -> Iterator[list[tuple[int, bytes]]]:
    for path in folder.rglob("*"):
        # Object files and CMake's trial builds are not products, and may be stale.
        if path.suffix != ".o" and "CMakeFiles" not in path.relative_to(folder).parts and path.is_file():
            with suppress(OSError, *DAMAGE):
                yield from _in_file(path)


def _in_file(path: Path) -> Iterator[list[tuple[int, bytes]]]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if path.suffix.lower() == ".ptx":
            yield [(PTX, content[:])]
        elif content[:4] == _ELF and _ELF_HEADER.unpack_from(content)[0] == _CUDA_MACHINE:
            yield [(CUBIN, content[:])]
        elif content[:4] in (_ELF, _ARCHIVE, _FATBIN):
            at = -1
            while (at := content.find(_FATBIN, at + 1)) >= 0:
                entries: list[tuple[int, bytes]] = []
                with suppress(*DAMAGE):  # the same four bytes also turn up in code
                    entries.extend(_entries(content, at))
                yield entries


def entries_of(image: bytes) -> Iterator[tuple[int, bytes]]:
    """The kind and the unpacked code of each part of what a program gives the driver to load."""
    if image.startswith(_FATBIN):
        return _entries(image, 0)
    return iter([(CUBIN if image.startswith(_ELF) else PTX, image)])


def _entries(content: mmap.mmap | bytes, at: int) -> Iterator[tuple[int, bytes]]:
    version, header_size, size = _FATBIN_HEADER.unpack_from(content, at)
    at += header_size
    end = at + size
    while version == 1 and header_size == _FATBIN_HEADER.size and at < end:
        kind, entry_size, size, packed, flags, unpacked = _FATBIN_ENTRY.unpack_from(content, at)
        if entry_size < _FATBIN_ENTRY.size or unpacked > _LARGEST_IMAGE:
            raise ValueError("this is no entry of a fatbin")
        image = content[at + entry_size : at + entry_size + (packed or size)]
        at += entry_size + size
        if kind in (PTX, CUBIN):
            if flags & _ZSTD:
                image = bytes(cramjam.zstd.decompress(image))
            elif flags & _LZ4:
                image = bytes(cramjam.lz4.decompress_block(image, output_len=unpacked))
        yield kind, image


def _ptx_kernels(ptx: bytes) -> Iterator[bytes]:
    for entry in _PTX_KERNEL.finditer(ptx):  # much faster than a pattern that is tried at each line's start
        if ptx[ptx.rfind(b"\n", 0, entry.start()) + 1 : entry.start()].strip() in _PTX_LINKAGE:
            yield entry[1]


def kernels_in(cubin: bytes) -> Iterator[bytes]:
    _, start, count = _ELF_HEADER.unpack_from(cubin)
    sections = list(_SECTION.iter_unpack(cubin[start : start + count * _SECTION.size]))
    for kind, offset, size, link in sections:
        if kind == _SYMBOL_TABLE:
            names = sections[link][1]
            for name, other, section in _SYMBOL.iter_unpack(cubin[offset : offset + size]):
                if other & _IS_KERNEL and section:
                    yield cubin[names + name : cubin.index(0, names + name)]


@cache
def demangle(name: str) -> str:
    """A C++ name as its author would write it. Any other name comes back as it is."""
    runtime = _cxx_runtime() if name.startswith("_Z") else None
    if runtime is None:
        return name
    demangler = runtime["__cxa_demangle"]
    demangler.restype = ctypes.c_void_p
    address = demangler(name.encode(), None, None, None)
    if not address:
        return name
    demangled = ctypes.string_at(address).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return demangled


@cache
def _cxx_runtime() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None
