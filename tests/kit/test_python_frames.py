"""The witness can keep the sanitizer from recording Python's frames."""

import os
import shutil
import subprocess
import sys

import pytest

from gpugate.checks import kit

ASKS = """
#define _GNU_SOURCE
#include <dlfcn.h>
int python_runs(void) { int (*ask)(void) = dlsym(RTLD_DEFAULT, "Py_IsInitialized"); return ask(); }
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames") / "kit"
    shutil.copytree(kit.SOURCES, folder)
    subprocess.run(kit.build_commands(str(folder))[0], check=True)
    for name in ("libsanitizer-collection.so", "libother.so"):
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / name], input=ASKS, text=True, check=True)
    return folder


@pytest.mark.parametrize(
    ("library", "switch", "answer"),
    [
        ("libsanitizer-collection.so", {"GPUGATE_NO_PYTHON_FRAMES": "1"}, "0"),
        ("libsanitizer-collection.so", {}, "1"),
        ("libother.so", {"GPUGATE_NO_PYTHON_FRAMES": "1"}, "1"),
    ],
)
def test_only_the_sanitizer_is_told_that_python_is_not_running(folder, library, switch, answer):
    env = os.environ | switch | {"LD_AUDIT": str(folder / "libgpugate.so"), "GPUGATE_WITNESS": str(folder)}
    script = "import ctypes, sys; print(ctypes.PyDLL(sys.argv[1]).python_runs())"
    assert (
        subprocess.check_output([sys.executable, "-c", script, folder / library], env=env, text=True).strip() == answer
    )
