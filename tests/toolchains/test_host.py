import shutil
import sys

import pytest

from gpugate.toolchains import host


@pytest.fixture
def bare(bench, monkeypatch):
    """A machine with g++ and no CUDA."""
    (bench.root / "bin").mkdir()
    (bench.root / "bin/g++").symlink_to(shutil.which("g++") or pytest.skip("needs g++"))
    monkeypatch.setenv("PATH", str(bench.root / "bin"))
    monkeypatch.setattr(host, "DEFAULT_CUDA_HOME", str(bench.root / "none"))
    for name in ("CUDA_HOME", "CUDA_PATH", "CXX"):
        monkeypatch.delenv(name, raising=False)
    return bench


def test_it_opens_with_no_cuda(bare):
    toolchain = bare.open("host")
    assert (toolchain.cuda, toolchain.python, toolchain.sanitizer) == (None, sys.executable, "compute-sanitizer")
    assert toolchain.identity.startswith("no nvcc, g++")


def test_cuda_is_found_through_cuda_home(bare, wheels, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(wheels))
    toolchain = bare.open("host")
    assert (toolchain.cuda, toolchain.sanitizer) == ((13, 0), str(wheels / "bin/compute-sanitizer"))
    assert toolchain.identity.startswith("nvcc 13.0.88, g++")
    assert "release 13.0" in bare.output("nvcc", "--version")


def test_inherited_compiler_flags_change_the_identity(bench, monkeypatch):
    before = bench.open("host").identity
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-DNDEBUG")
    assert bench.open("host").identity == f"{before}, NVCC_APPEND_FLAGS=-DNDEBUG"


def test_steps_inherit_the_calling_environment(bench, monkeypatch):
    monkeypatch.setenv("INHERITED", "yes")
    bench.open("host")
    assert bench.output("sh", "-c", "echo $INHERITED; pwd") == f"yes\n{bench.root}\n"


def test_a_steps_environment_reaches_only_its_command(bench):
    bench.open("host")
    assert bench.output("true", env={"LD_PRELOAD": "/no/such.so", "PYTHONHOME": "/none"}).count("such.so") == 1
