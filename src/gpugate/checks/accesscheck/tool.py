"""Compiles the tool into the kit, with the toolchain's own nvcc and Sanitizer API or else with the pinned wheels."""

import os
import re
from collections.abc import Callable
from contextlib import suppress

from gpugate.checks.base import Setting
from gpugate.model.enums import Cause
from gpugate.model.errors import UnavailableError
from gpugate.model.plan import Words

PATCH, LIBRARY = "accesscheck.fatbin", "libaccesscheck.so"
_OLDEST = 70
# At ptxas 13.0's other levels, a patched grid sync ends in an illegal address on Hopper. The cause is not known.
AS_PATCH = ("--compile-as-tools-patch", "-Xptxas=-O1")


def build(setting: Setting, kit: str) -> str:
    """Gives nvcc's release. `kit` is the folder as the toolchain sees it."""
    if min(setting.architectures, default=_OLDEST) < _OLDEST:
        raise UnavailableError(Cause.DEVICE_NOT_SUPPORTED, "accesscheck needs a GPU of compute capability 7.0 or later")
    try:
        return _compile(setting.ask, setting, kit, setting.toolchain.sanitizer)
    except UnavailableError as error:
        if error.obstacle.cause not in (Cause.NO_TOOLCHAIN, Cause.COMMAND_NOT_FOUND):
            raise
        if setting.ask_wheels:
            with suppress(UnavailableError):
                return _compile(setting.ask_wheels, setting, kit, "")
        line = "accesscheck needs g++, and nvcc and the Sanitizer API from this toolchain or the wheels"
        raise UnavailableError(Cause.NO_TOOLCHAIN, f"{line}: {error.obstacle.line}") from None


def _compile(ask: Callable[[Words], str], setting: Setting, kit: str, sanitizer: str) -> str:
    source = f"{kit}/accesscheck"
    top = re.search(r"^#\$ _HERE_=(.*)", ask(("nvcc", "--dryrun", "-E", f"{source}/patch.cu")), re.MULTILINE)
    home = os.path.dirname(top[1]) if top else "/usr/local/cuda"  # noqa: PTH120
    # Toolkits, wheels and conda each lay the API out differently, and a compiler skips a folder that is not there.
    folders = [f"{home}/compute-sanitizer", home, f"{home}/../../compute-sanitizer"]
    folders += [os.path.dirname(os.path.realpath(sanitizer))] if "/" in sanitizer else []  # noqa: PTH120
    nvcc = ("nvcc", "-std=c++17", *(f"-I{folder}/include" for folder in folders))
    targets = (f"-gencode=arch=compute_{each},code=sm_{each}" for each in sorted(set(setting.architectures)))
    ask((*nvcc, "-fatbin", *AS_PATCH, *targets, "-o", f"{kit}/{PATCH}", f"{source}/patch.cu"))
    # Its C++ library is private, since a program that is preloaded with an older one than its own does not start.
    link = ("-static-libstdc++", "-Wl,--exclude-libs,ALL", "-Wl,--disable-new-dtags", "-lsanitizer-public")
    places = [place for folder in folders for place in (folder, f"{folder}/lib")]
    ask(
        (
            *("g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-o", f"{kit}/{LIBRARY}"),
            *(f"-I{folder}/include" for folder in folders),
            f"{source}/tool.cpp",
            *(word for place in places for word in (f"-L{place}", "-Xlinker", f"-rpath={place}")),
            *link,
        )
    )
    release = re.search(r"\bV(\d+\.\d+\.\d+)", ask(("nvcc", "--version")))
    return f"the Sanitizer API, with nvcc {release[1] if release else 'of unknown release'}"
