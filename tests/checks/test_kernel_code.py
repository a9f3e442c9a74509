"""Each kernel's digest, on what nvcc really makes."""

import subprocess

import pytest

from gpugate.checks.binaries import built_kernels
from gpugate.checks.trace.code import Code, can_be_written
from gpugate.model.names import portable
from tests.support.nvcc import ensure_nvcc

SOURCE = """#include <cuda/std/utility>
__constant__ int table[2] = {1, TABLE};
__device__ __noinline__ int helper(int x) { return x * HELPER + table[x]; }
extern "C" __global__ void first(int *p) { for (int i = 0; i < p[1]; i++) FIRST; }
extern "C" __global__ void caller(int *p) { while (p[2]--) *p = helper(*p); }
extern "C" __global__ void sharer(int *p) {
    __shared__ volatile int tile[TILE];
    tile[p[0]] = 1, *p = tile[p[1]];
}
"""
# It defines nothing external, so nvcc names its symbols after its own process id.
PRIVATE = """static __device__ int counter;
static __device__ __noinline__ int helper(int x) { return x * HELPER; }
static __global__ void lone(int *p) { *p = helper(*p); }
template <class Op> __global__ void apply(Op op, int *p) { *p = op(*p); }
namespace {
__global__ void hidden(int *p) { *p = counter++; }
struct Twice { __device__ int operator()(int x) { return 2 * x; } };
}
static int started = (lone<<<1, 1>>>(0), hidden<<<1, 1>>>(0), apply<<<1, 1>>>(Twice{}, 0), 0);
"""
BEFORE = {"TABLE": "2", "HELPER": "3", "FIRST": "p[i] = 1", "TILE": "32"}
KERNELS = ("first", "caller", "sharer")
FORMS = {
    "fatbin": [["nvcc", "-lineinfo", "-arch=sm_90", "-fatbin", "-o", "image", "k.cu"]],
    "blackwell": [["nvcc", "-lineinfo", "-arch=sm_100", "-cubin", "-o", "image", "k.cu"]],
    "debug": [["nvcc", "-G", "-arch=sm_80", "-fatbin", "-o", "image", "k.cu"]],
    "linked": [
        ["nvcc", "-arch=sm_90", "-dc", "k.cu"],
        ["nvcc", "-arch=sm_90", "-dlink", "-cubin", "-o", "image", "k.o"],
    ],
}
pytestmark = pytest.mark.slow


def compiled(folder, form, source=SOURCE, **changes):
    ensure_nvcc()
    for word, text in (BEFORE | changes).items():
        source = source.replace(word, text)
    (folder / "k.cu").write_text(source)
    for command in FORMS[form]:
        subprocess.run(command, cwd=folder, check=True)
    return Code((folder / "image").read_bytes())


@pytest.mark.parametrize("form", FORMS)
def test_only_the_kernels_that_a_change_reaches_get_another_digest(tmp_path, form):
    before = compiled(tmp_path, form)

    def changed(*source, **changes):
        after = compiled(tmp_path, form, *source, **changes)
        return {kernel for kernel in KERNELS if after.digest_of(kernel) != before.digest_of(kernel)}

    assert changed("\n\n// moves every line\n" + SOURCE) == set()
    (tmp_path / "elsewhere").mkdir()
    assert compiled(tmp_path / "elsewhere", form).digest_of("caller") == before.digest_of("caller")
    assert changed(FIRST="if (p[i]) p[i + 1] = 2") == {"first"}
    assert changed(HELPER="5") == {"caller"}
    assert changed(TILE="31") == {"sharer"}
    assert "caller" in changed(TABLE="7")
    assert not before.has_variables


@pytest.mark.parametrize("form", FORMS)
def test_private_kernels_keep_their_digests_from_build_to_build(tmp_path, form):
    def build(**changes):
        code = compiled(tmp_path, form, PRIVATE, **changes)
        names = built_kernels(tmp_path)
        return set(names), {portable(name): code.digest_of(name) for name in names}

    (names, before), (other_names, again), (_, after) = build(), build(), build(HELPER="5")
    assert names != other_names and len(before) == 3
    assert again == before
    assert ["lone" in name for name in before if after[name] != before[name]] == [True]


@pytest.mark.parametrize(
    ("symbol", "expected"),
    [
        ("_Z4scanPi", "_Z4scanPi"),
        ("_ZN42_GLOBAL__N__ad63c04f_4_k_cu_15cf40c5_301956hiddenEPi", "_ZN_GLOBAL__N__k_cu_6hiddenEPi"),
        ("_ZN38_GLOBAL__N__0123abcd_4_k_cu_17eece59_76hiddenEPi", "_ZN_GLOBAL__N__k_cu_6hiddenEPi"),
        ("_ZN3ns434_INTERNAL_ad63c04f_4_k_cu_cd66fc362goE", "_ZN3ns4_INTERNAL_k_cu_2goE"),
        (f"_ZN121_INTERNAL_ad63c04f_90_{'k' * 87}_cu_cd66fc362goE", f"_ZN_INTERNAL_{'k' * 87}_cu_2goE"),
        ("__nv_static_31__ad63c04f_4_k_cu_15cf40c5_30226_counter", "__nv_static___k_cu__counter"),
    ],
)
def test_a_portable_name_loses_its_files_id_and_no_more(symbol, expected):
    assert portable(symbol) == expected


@pytest.mark.parametrize("form", ["fatbin", "linked"])
def test_a_function_that_is_called_through_a_table_counts(tmp_path, form):
    source = (
        SOURCE
        + '__device__ int (*calls[])(int) = {helper};\nextern "C" __global__ void far(int *p) { *p = calls[*p](1); }'
    )
    before, after = (compiled(tmp_path, form, source, HELPER=factor) for factor in "35")
    assert before.digest_of("far") != after.digest_of("far") and before.has_variables


@pytest.mark.parametrize("damaged", [b"\x7fELF" + bytes(70), b"\x50\xed\x55\xba\1\0\x10\0\xff", b".entry k() { {"])
def test_code_that_cannot_be_read_counts_as_a_whole(damaged):
    assert Code(damaged).digest_of("k") != Code(damaged + b"1").digest_of("k")


@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        ("_ZN6CArrayIiLi1ELb1ELb1EE4ndimE", False),
        ("_ZN4cuda3std3__45__cpo4swapE", False),
        ("_ZN2ns7counterIiEE", True),  # ns::counter<int>
        ("_ZZN1AIiE3runEvE5calls", True),  # A<int>::run()::calls
        ("_ZN2ns7counterE", True),
        ("_ZN4cuda5countE", True),  # a project may have a namespace of that name too
    ],
)
def test_a_constant_that_nvrtc_keeps_is_no_variable(variable, expected):
    assert can_be_written(variable) == expected
