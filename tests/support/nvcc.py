"""nvcc for tests, from the wheels toolchain, so that they need no CUDA on the machine."""

import functools
import os
import shutil
from pathlib import Path
from threading import Event

from gpugate.model.plan import ToolchainSpec
from gpugate.model.step import Project
from gpugate.toolchains import open_toolchain


@functools.cache
def wheels_home():
    """The default wheels' toolkit, installed on first use. Raises UnavailableError if it cannot be had."""
    project = Project(root=Path(__file__).parent, files=(), run="tests")
    return open_toolchain(ToolchainSpec(name="wheels", kind="wheels"), project, Event(), print).home


def ensure_nvcc():
    """Put the wheels' nvcc on PATH if there is none. It goes last, so that a test's stand-in sanitizer still wins."""
    if not shutil.which("nvcc"):
        os.environ["PATH"] += f"{os.pathsep}{wheels_home() / 'bin'}"
