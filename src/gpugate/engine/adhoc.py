"""The plan of `gpugate check`: one command, and no config."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpugate.engine.workspace import Workspace, improvise


def workspace_for(words: Sequence[str], checks: Sequence[str] | None, timeout: float, toolchain: str) -> Workspace:
    """pytest and CTest get their own runners, so that skips are counted and findings name their tests."""
    program, arguments = words[0], list(words[1:])
    variant: dict[str, Any] = {"toolchain": toolchain}
    suite: dict[str, Any] = {"command": list(words)}
    found = shutil.which(program)
    if re.fullmatch(r"python[\d.]*", Path(program).name) and arguments[:2] == ["-m", "pytest"]:
        variant["python"], suite = program, {"pytest": arguments[2:]}
    elif Path(program).name == "pytest" and found and (python := Path(found).with_name("python3")).exists():
        variant["python"], suite = str(python), {"pytest": arguments}
    elif program == "ctest":
        suite = {"ctest": arguments if "--test-dir" in arguments else ["--test-dir", ".", *arguments]}
    suite |= {"timeout": timeout} | ({"checks": list(checks)} if checks else {})
    return improvise({"variant": {"default": variant}, "suite": {"command": suite}}, Path.cwd())
