import random
import shutil
import subprocess

import pytest

from gpugate.checks.binaries import built_kernels, demangle
from tests.support.nvcc import ensure_nvcc

SOURCE = """
__device__ __noinline__ int helper(int value) { return value * 3; }
__global__ void plain(int* cell) { *cell = helper(*cell); }
extern "C" __global__ void unmangled(int* cell) { *cell = 1; }
template <int N> __global__ void generic(int* cell) { *cell = N; }
template __global__ void generic<4>(int*);
int main() {}
"""
KERNELS = ("_Z5plainPi", "_Z7genericILi4EEvPi", "unmangled")
PRODUCTS = {
    "app": ["-Xlinker", "-s"],
    "lib.so": ["-shared", "-Xcompiler", "-fPIC", "-gencode=arch=compute_80,code=sm_80", "-Xfatbin=-compress-all"],
    "a.cubin": ["-cubin"],
    "a.ptx": ["-ptx"],
    "fast.fatbin": [
        "-fatbin",
        "--compress-mode=speed",
        "-Xfatbin=-compress-all",
        "-gencode=arch=compute_80,code=sm_80",
    ],
    "ptx.fatbin": ["-fatbin", "-gencode=arch=compute_80,code=compute_80"],
}


@pytest.fixture(scope="module")
def products(tmp_path_factory):
    ensure_nvcc()
    folder = tmp_path_factory.mktemp("products")
    (folder / "a.cu").write_text(SOURCE)
    for name, flags in PRODUCTS.items():
        (folder / name).mkdir()
        subprocess.run(["nvcc", *flags, "-o", folder / name / name, folder / "a.cu"], check=True)
    return folder


@pytest.mark.parametrize("name", PRODUCTS)
def test_kernels_are_found_in_each_product(products, name):
    assert built_kernels(products / name) == KERNELS


def test_no_kernel_is_listed_if_the_device_may_launch_it(products, tmp_path):
    (tmp_path / "a.cu").write_text(SOURCE + "__global__ void parent(int* cell) { plain<<<1, 1>>>(cell); }")
    subprocess.run(["nvcc", "-rdc=true", "-o", tmp_path / "app", tmp_path / "a.cu"], check=True)
    assert built_kernels(tmp_path) == ()


def test_other_files_are_passed_over(products, tmp_path):
    shutil.copytree(products / "app", tmp_path / "CMakeFiles")
    shutil.copy(shutil.which("sh"), tmp_path)
    (tmp_path / "empty").touch()
    (tmp_path / "dangling").symlink_to("absent")
    (tmp_path / "notes.txt").write_text(".entry prose(")
    assert built_kernels(tmp_path) == ()


@pytest.mark.parametrize("name", ["a.cubin", "fast.fatbin", "ptx.fatbin"])
def test_a_damaged_file_hides_no_other(products, tmp_path, name):
    whole, chance = (products / name / name).read_bytes(), random.Random(1)
    (tmp_path / "sound.ptx").write_text(".visible .entry sound(")
    for _ in range(200):
        damaged = bytearray(whole)
        damaged[chance.randrange(min(200, len(whole)))] = chance.randrange(256)
        (tmp_path / name).write_bytes(damaged[: chance.choice([None, chance.randrange(len(whole))])])
        assert "sound" in built_kernels(tmp_path)


@pytest.mark.parametrize(
    ("name", "readable"),
    [("_Z7genericILi4EEvPi", "void generic<4>(int*)"), ("i", "i"), ("_Znonsense", "_Znonsense"), ("?", "?")],
)
def test_demangle(name, readable):
    assert demangle(name) == readable


def test_ptx_has_a_kernel_only_where_a_line_declares_one(tmp_path):
    lines = [".entry a(", "\t.weak\t.entry b(", ".visible .entry c(", "// .entry comment(", ".extern .entry theirs("]
    (tmp_path / "k.ptx").write_text("\r\n".join(lines))
    assert built_kernels(tmp_path) == ("a", "b", "c")
