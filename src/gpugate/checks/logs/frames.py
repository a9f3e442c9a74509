"""Stack frames: the forms in which releases print them, and which of them are the user's."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import itemgetter

from msgspec import Struct

from gpugate.model.triage import is_runtime_frame

_LONGEST = 1 << 13
_IN_PROJECT, _IN_NO_LIBRARY, _GUESS = range(3)  # how sure it is that a frame is the user's, surest first
_ADDRESS_FIRST = re.compile(r"0x\w+(?: in |$)")
_OFFSET_AND_MODULE = re.compile(r" ?\[0x\w+\](?: in (.*))?$")
_FILE_FIRST = re.compile(r"((?:[A-Za-z]:)?[^:]+):(\d{1,9}):(.*)")
_FILE = re.compile(r"(.+):(\d{1,9})")

_LIBRARY_FOLDER = re.compile(
    r"(^|/)((site|dist)-packages|lib/python\d[\d.]*|\.gpugate|_deps|sysdeps|csu|nptl|libsanitizer|compiler-rt)/"
    r"|/targets/[\w-]+/include/|/include/(c\+\+|cub|thrust|cuda/std|cccl|crt|cupy)/|NVIDIA GPU Computing Toolkit/"
)
_SYSTEM_FOLDER = re.compile(r"/usr/(local/)?(include|lib|lib64|cuda[^/]*)/|/opt/(cuda|nvidia)[^/]*/")
# Since CUDA 13 the tool prints names without their folders unless told otherwise.
_LIBRARY_FILE = re.compile(
    r"(sm_\d+_\w+|device_(\w+_)?functions|math_functions|cooperative_groups|mma|cuda_(runtime|(fp|bf)\d+)"
    r"|cuda_(awbarrier|pipeline)\w*)\.h(pp)?|(carray|atomics|float16)\.cuh|tmpxft_.*|.*\.cudafe1\..*|<.*>"
)
_LIBRARY_MODULE = re.compile(r"lib(cuda|cudart|pthread|c10\w*|torch\w*|nccl|mpi|uc[mpst](_\w+)?)\.so.*")
_BARE_MODULE = re.compile(r"(?!test_)[^/]*(?<!_test)\.py")
_GENERATED = ("__pyx_", "__Pyx_", "__device_stub_", "__wrapper__device_stub_", "__interceptor_", "__asan_")
_PLUMBING = re.compile(r"(lib)?python[\d.]*(\.so.*)?|lib(c|gpugate)\.so.*")


class Frame(Struct, frozen=True):
    text: str
    function: str
    file: str | None = None
    line: int | None = None
    module: str = ""

    @property
    def is_plumbing(self) -> bool:
        """The frames of the interpreter, the C library and the witness, which say nothing of who made a call."""
        return bool(_PLUMBING.fullmatch(posixpath.basename(self.module)))

    @property
    def is_in_library(self) -> bool:
        return bool(_LIBRARY_MODULE.fullmatch(posixpath.basename(self.module)))


def parse(text: str) -> Frame:
    return _parse(text) if len(text) > _LONGEST else _parse_again(text)


def _parse(text: str) -> Frame:
    rest, module = text, ""
    if address := _ADDRESS_FIRST.match(rest):
        rest = rest[address.end() :]
    if tail := _OFFSET_AND_MODULE.search(rest):
        rest, module = rest[: tail.start()], tail[1] or ""
    function, _, place = rest.partition(" in ")
    if source := _FILE.fullmatch(place):
        return Frame(text, function, source[1], int(source[2]), module)
    if source := _FILE_FIRST.match(rest):
        return Frame(text, source[3], source[1], int(source[2]), module)
    return Frame(text, function, module=module or place)


_parse_again = lru_cache(maxsize=1024)(_parse)


def users_frame(frames: Iterable[Frame], root: str | None, *, guess: bool = True) -> tuple[Frame, str] | None:
    """The innermost frame in the project, or else the innermost outside any library, with its file's name."""
    own = [(*claim, frame) for frame in frames if (claim := _claim(frame, root)) and (guess or claim[0] != _GUESS)]
    if not own:
        return None
    _, file, frame = min(own, key=itemgetter(0))
    return frame, file


def without_launch_stubs(stack: Sequence[Frame]) -> list[Frame]:
    """nvcc gives a kernel a host function of its name, whose line is that of the kernel and not of the launch."""
    kernels = {bare_name(frame.function) for frame in stack if frame.function.startswith("__device_stub_")}
    stub = next((frame for frame in stack if kernels and frame.file and _is_named(frame, kernels)), None)
    return [frame for frame in stack if frame is not stub]


def _is_named(frame: Frame, names: set[str | None]) -> bool:
    return not frame.function.startswith(_GENERATED) and bare_name(frame.function) in names


def allocator(stack: Iterable[str]) -> tuple[str, str]:
    """The frame that asked for a leaked block, and the next module outwards.

    All leaks from one library's allocator share these, however their outer frames differ.
    """
    outside = (parse(text) for text in stack if not is_runtime_frame(text))
    first = next(outside, Frame("", ""))
    return first.text, next((frame.module for frame in outside if frame.module != first.module), "")


def _claim(frame: Frame, root: str | None) -> tuple[int, str] | None:
    """How sure it is that the frame is the user's, and the name to give its file. None if it is not the user's."""
    if not frame.file or len(frame.file) > 4096 or frame.function.startswith(_GENERATED):
        return None
    file = posixpath.normpath(frame.file.replace("\\", "/"))
    name = posixpath.basename(file)
    if name.endswith(".cubin.cu"):
        return _IN_PROJECT, name  # CuPy compiles a source string in a folder that is gone at once
    inside = root and posixpath.normpath(root.replace("\\", "/")).rstrip("/") + "/"
    if inside and file.startswith(inside):
        file = file.removeprefix(inside)
        return None if _LIBRARY_FOLDER.search(file) else (_IN_PROJECT, file)
    if (
        _LIBRARY_FOLDER.search(file)
        or _SYSTEM_FOLDER.match(file)
        or _LIBRARY_FILE.fullmatch(name)
        or frame.is_in_library
    ):
        return None
    # Without its folder, a Python file could be an installed package's, unless it is named like a test.
    return _GUESS if _BARE_MODULE.fullmatch(file) else _IN_NO_LIBRARY, file


def bare_name(function: str) -> str | None:
    """`store`, from `void app::store<int>(int *)+0x80` or from its mangled name."""
    if mangled := re.search(r"(?:^|_)_Z(N?)[KL]?(\d.*)", function):
        return _last_mangled_name(mangled[2], nested=bool(mangled[1]))
    depth, outer = 0, []
    for piece in re.split(r"([<(\[{}\])>])", function.replace("->", "")):
        if piece in ("<", "(", "[", "{"):
            depth += 1
        elif piece in (">", ")", "]", "}"):
            depth = max(0, depth - 1)
        elif not depth:
            outer.append(piece)
    names = re.findall(r"\b(?!\d)[\w$]+", re.sub(r"[+:]0x\w+", "", " ".join(outer)))
    return next((name[:200] for name in reversed(names) if name not in ("const", "operator")), None)


def _last_mangled_name(rest: str, nested: bool) -> str | None:
    name = None
    while length := re.match(r"L?(\d{1,3})", rest):
        end = length.end() + int(length[1])
        name, rest = rest[length.end() : end], rest[end:] if nested else ""
    return name
