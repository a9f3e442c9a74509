"""Both readers of machine code, against what nvcc makes for each architecture."""

import ctypes
import re
import struct
import subprocess
from pathlib import Path

import pytest

from gpugate import native
from gpugate.checks.accesscheck import coverage, faults
from gpugate.checks.accesscheck.cubin import Cubin, architecture
from gpugate.checks.accesscheck.tool import AS_PATCH
from tests.accesscheck.model import ATOMIC, HAS_ASYNC_BARRIER, HAS_COLLECTIVE, HAS_COMPARE_AND_SWAP, HAS_FENCE, WRITES
from tests.support.nvcc import wheels_home

SOURCE = Path(__file__).with_name("sites.cu")
LINES = dict(enumerate(SOURCE.read_text().splitlines(), 1))
FLAGS = ["strong", "narrow", "system", "blind", "exchange", "block_fenced", "grid_fenced"]
ASYNC_BARRIERS, UNKNOWN_ORDER = 8, 32
VOTE, WARPSYNC, RET = 0x006, 0x148, 0x150


def compiled(folder, *flags):
    subprocess.run(["nvcc", "-cubin", *flags, "-o", folder / "sites.cubin", SOURCE], check=True)
    return (folder / "sites.cubin").read_bytes()


@pytest.fixture(scope="module", params=[75, 80, 90, 120])
def image(request, tmp_path_factory):
    image = compiled(tmp_path_factory.mktemp("sites"), "-lineinfo", f"-arch=sm_{request.param}")
    assert architecture(image) == request.param
    return image


def read_kernel(rules, image, kernel):
    sites, facts = (ctypes.c_uint8 * 4096)(), (ctypes.c_uint32 * 2)()
    count = rules.read_kernel(image, len(image), kernel.encode(), sites, facts)
    return sites[:count], *facts


def line_with(text):
    return next(number for number, line in LINES.items() if text in line)


def test_each_access_is_read_as_its_comment_says(rules, image):
    cubin, found = Cubin(image), {}
    for kernel in ("strengths", "fences"):
        sites = read_kernel(rules, image, kernel)[0]
        for offset in cubin.accesses[kernel]:
            words = [word for bit, word in enumerate(FLAGS) if sites[offset // 16] >> bit & 1]
            found[cubin.places((kernel, offset))[-1][1]] = " ".join(words) or "plain"
    assert found == {number: said[1] for number, line in LINES.items() if (said := re.search("// is (.*)", line))}


def test_what_a_kernel_holds_is_known(rules, image):
    facts = {kernel: read_kernel(rules, image, kernel)[1:] for kernel in Cubin(image).accesses}
    assert facts["strengths"][0] & HAS_COMPARE_AND_SWAP
    assert facts["fences"] == (HAS_FENCE, 0)
    assert facts["shuffles"] == (HAS_COLLECTIVE, 0)
    assert facts["allocates"] == (0, UNKNOWN_ORDER)
    assert facts["prints"] == (0, 0)
    native = architecture(image) >= 80  # before that, such a barrier is made of fences and atomics
    assert (bool(facts["waits"][0] & HAS_ASYNC_BARRIER), facts["waits"][1]) == (native, ASYNC_BARRIERS * native)


def test_an_inlined_access_counts_for_the_users_lines_alone(image):
    cubin = Cubin(image)
    sites = [("inlines", offset) for offset in cubin.accesses["inlines"]]
    assert len(cubin.places(sites[0])) > 2
    assert coverage.reached(cubin, sites, str(SOURCE.parent)) == {
        "sites.cu": (line_with("// inner"), line_with("// outer"))
    }


@pytest.mark.parametrize(
    ("fault", "one", "other", "stands"),
    [
        (faults.Fault.RACE, 'STORE("global")', "volatile.global", True),
        (faults.Fault.RACE, "volatile.global", "volatile.global", True),
        (faults.Fault.RACE, "relaxed.sys", "relaxed.gpu", False),
        (faults.Fault.RACE, "volatile.global", "atomicMax", False),
        (faults.Fault.VOLATILE_RACE, "volatile.global", "atomicMax", True),
        (faults.Fault.VOLATILE_RACE, "relaxed.sys", "atomicMax", False),
    ],
)
def test_the_ptx_tells_volatile_from_atomic(image, fault, one, other, stands):
    cubin = Cubin(image)
    by_line = {cubin.places(("strengths", at))[-1][1]: ("strengths", at) for at in cubin.accesses["strengths"]}
    sides = (faults.Access(by_line[line_with(t)], 0, WRITES | ATOMIC * ("atomic" in t)) for t in (one, other))
    assert faults.stands(faults.Report("strengths", fault, False, 0, 0, (1, 1, 1, 1), *sides), cubin) is stands


IN_PLACE = """.version 8.0
.target sm_90
.address_size 64
.file 1 "{file}"
.visible .entry k(.param .u64 given) {block} {{
    .reg .pred first, always; .reg .b32 word, thread; .reg .b64 cell;
    .loc 1 1 0
    ld.param.u64 cell, [given];
    mov.u32 thread, %tid.x;
    setp.eq.u32 first, thread, 0;
    mov.pred always, -1;
    ld.global.b32 word, [cell];
    add.u32 word, word, 1;
    {guard} st.global.b32 [cell], word;
    ret;
}}
"""


@pytest.mark.parametrize(
    ("other", "kinds", "reader", "stands"),
    [
        ({}, (0, WRITES), 120, False),
        ({}, (0, WRITES), 1024, True),
        ({}, (WRITES, 0), 120, True),
        ({}, (WRITES, WRITES), 120, True),
        ({"guard": ""}, (0, WRITES), 120, True),
        ({"guard": "@always"}, (0, WRITES), 120, True),
        ({"block": ".maxntid 128"}, (0, WRITES), 120, True),
        ({"file": "kernel.cu"}, (0, WRITES), 120, True),
    ],
)
def test_the_load_of_a_spare_copy_in_triton_is_no_race(tmp_path, other, kinds, reader, stands):
    triton = {"block": ".reqntid 128", "guard": "@first", "file": "kernel.py"}
    (tmp_path / "k.ptx").write_text(IN_PLACE.format_map(triton | other))
    subprocess.run(["nvcc", "-cubin", "-lineinfo", "-arch=sm_90", "k.ptx"], cwd=tmp_path, check=True)
    cubin = Cubin((tmp_path / "k.cubin").read_bytes())
    sides = [faults.Access(("k", at), *rest) for at, *rest in zip(cubin.accesses["k"], (reader, 0), kinds, strict=True)]
    for order in sides, sides[::-1]:
        assert (
            faults.stands(faults.Report("k", faults.Fault.RACE, False, 0, 0, (2, 1, 128, 1), *order), cubin) is stands
        )


def test_every_patch_waits_for_the_lanes_that_entered_it(tmp_path):
    patch, api = native.SOURCES / "accesscheck/patch.cu", wheels_home() / "compute-sanitizer/include"
    flags = ["-std=c++17", "-cubin", "-arch=sm_90", *AS_PATCH, f"-I{api}"]
    subprocess.run(["nvcc", *flags, "-o", tmp_path / "patch.cubin", patch], check=True)
    cubin = Cubin((tmp_path / "patch.cubin").read_bytes())
    names = [name for name in cubin.accesses if name.startswith("gpugate_")]
    assert names
    for name in names:
        text = cubin._content(cubin._names.index(f".text.{name}"))
        opcodes = [low & 0x1FF for (low,) in struct.iter_unpack("<H14x", text)]
        assert [each for each in opcodes if each in (VOTE, WARPSYNC, RET)] == [VOTE, WARPSYNC, RET], name


def test_a_build_for_an_older_gpu_still_counts(tmp_path):
    compiled(tmp_path, "-lineinfo", "-arch=sm_80")
    (found,) = coverage.of_build(tmp_path, 90, str(SOURCE.parent))
    assert line_with("// outer") in found.lines["sites.cu"]
    assert coverage.of_build(tmp_path, 75, str(SOURCE.parent)) == []


def test_kernels_with_no_lines_are_counted(tmp_path):
    found = coverage.of_cubin(Cubin(compiled(tmp_path, "-arch=sm_90")), {}, str(SOURCE.parent))
    assert not found.lines
    assert {"strengths", "fences", "inlines"} <= set(found.lineless)
