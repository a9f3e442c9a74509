"""The whole gate: the real tool, compiled from the wheels, on a stand-in for the Sanitizer API."""

import subprocess
from xml.etree import ElementTree

import pytest

from gpugate import native
from gpugate.checks.accesscheck.check import POISONS
from tests.support import standin
from tests.support.nvcc import wheels_home

GATE = "v/s/accesscheck"
KERNELS = """
    #define KERNEL(name) extern "C" __global__ void name(volatile int *p, int *q)
    KERNEL(race) {
        int seen = q[0];
        q[threadIdx.x] = seen + 1;
    }
    KERNEL(branch) {
        p[0] = 1;
    }
    KERNEL(uninit) { p[0] = q[1]; }
    KERNEL(chance) { p[0] = q[2]; }
    KERNEL(unpatched) { p[0] = 3; }
    KERNEL(crash) { p[0] = 4; }
    KERNEL(fine) { p[0] = 5; }
    KERNEL(once) { p[0] = 6; }
    KERNEL(astray) { p[0] = 7; } KERNEL(graph_race) { p[0] = 8; } KERNEL(foreign_race) { p[0] = 9; }
    KERNEL(part_uninit) { p[0] = q[3]; }
    KERNEL(part_chance) { p[0] = q[4]; }
"""
CONFIG = """
    [variant.v]
    build = ["nvcc", "-cubin", "-arch=sm_90", "-lineinfo", "-o", "{build}/k.cubin", "k.cu"]
    [suite.s]
    pytest = ["test_k.py"]
    checks = ["accesscheck"]
    accesscheck = { shadow_memory = 64 }
    [policy.strict]
    reach_changed_lines = true
"""
HELPER = """
import ctypes, functools, os, pathlib
from fakegpu import call, function, launch, make, touch

@functools.cache
def module():
    touch()
    return make("cuModuleLoadData", pathlib.Path(os.environ["GPUGATE_BUILD"], "k.cubin").read_bytes())

def run(name, threads=2):
    call("cuLaunchKernel", function(name, module()), 1, 1, 1, threads, 1, 1, 0, 0, 0, 0)
"""


@pytest.fixture(scope="session")
def sanitizer_api(tmp_path_factory):
    library, home = tmp_path_factory.mktemp("api") / "libsanitizer-public.so", wheels_home()
    folders = [native.SOURCES / "accesscheck", home / "include", home / "compute-sanitizer/include"]
    flags = ["-std=c++17", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", *(f"-I{each}" for each in folders)]
    subprocess.run(["g++", *flags, "-o", library, standin.HERE / "sanitizer_api.cpp"], check=True)
    return library


@pytest.fixture
def suite(gpu_project, sanitizer_api):
    def with_tests(**bodies):
        gpu_project.write("test_k.py", HELPER + "".join(f"def test_{n}(): {body}\n" for n, body in bodies.items()))
        return gpu_project

    gpu_project.env |= {"LD_PRELOAD": str(sanitizer_api), "FAKEGPU_PATTERN": str(POISONS[0])}
    gpu_project.write("k.cu", KERNELS)
    gpu_project.write(".gitignore", "gate-results\nshard*\n__pycache__\n")
    gpu_project.config(CONFIG)
    return with_tests


def test_findings_name_both_lines_and_data_is_not_blamed(suite):
    project = suite(
        race="run('fine'), run('race')", unset="run('uninit')", data="run('chance')", theirs="launch('foreign_race')"
    )
    result = project.run()
    assert (result.code, result.verdicts[GATE]) == (1, "failed"), result
    gate = result[GATE]
    assert sorted((each["test"], each["file"], each["line"], each["message"]) for each in gate["findings"]) == [
        ("test_k.py::test_race", "k.cu", 4, "Race in global memory: write at k.cu:4 and read at k.cu:3"),
        ("test_k.py::test_race", "k.cu", 4, "Race in global memory: write at k.cu:4 and write at k.cu:4"),
        ("test_k.py::test_unset", "k.cu", 9, "Unset global memory: read at k.cu:9"),
    ]
    assert all(f"thread ({n},0,0) of block (0,0,0)" in gate["findings"][0]["placement"] for n in (0, 1))
    assert any("taken for data" in note and "k.cu:10" in note for note in gate["notes"])
    assert list(gate["kernels_left_out"]) == ["foreign_race"]


def test_part_of_a_word_is_unset_only_if_both_patterns_are_found_at_one_place(suite):
    gate = suite(unset="run('part_uninit')", data="run('part_chance')").run()[GATE]
    assert [each["message"] for each in gate["findings"]] == ["Unset global memory: read at k.cu:16"]
    assert any("taken for data" in note and "k.cu:17" in note for note in gate["notes"])


def test_shards_merge_and_a_changed_line_that_no_test_reached_is_named(suite):
    project = suite(a="run('branch', 1)", b="run('fine')", c="run('fine')")
    project.commit()
    project.write("k.cu", KERNELS.replace("p[0] = 1;", "p[0] = 2;\n        if (threadIdx.x) p[1] = 2;"))
    for shard in (1, 2):
        assert project.run("--shard", f"{shard}/2", "--results", f"shard{shard}").code == 0
    merged = ("shard1", "shard2", "--results", "gate-results", "--policy-from", "main")
    result = project.status(*merged)
    assert (result.code, result.json["coverage"]["unreached"]) == (0, {"k.cu": [8]}), result
    results = project.root / "gate-results"
    lines = ElementTree.parse(results / "coverage.xml").findall(".//class[@filename='k.cu']/lines/line")
    hits = {int(line.get("number")): int(line.get("hits")) for line in lines}
    assert hits == {3: 0, 4: 0, 7: 1, 8: 0, 10: 0, 11: 0, 12: 0, 13: 0, 14: 2, 15: 0, 16: 0, 17: 0, 18: 0}
    assert "No test reached 1 of 2 changed lines: `k.cu:8`" in (results / "summary.md").read_text()
    assert "2 tests: test_k.py::test_b, test_k.py::test_c" in (results / "report.html").read_text()
    strict = project.status(*merged, "--policy", "strict")
    assert (strict.code, strict.verdicts[GATE]) == (3, "incomplete unreached-lines")


@pytest.mark.parametrize(
    ("kernel", "failure", "verdict", "words"),
    [
        ("unpatched", "", "incomplete truncated", "the tool did not watch: unpatched"),
        ("once", "", "incomplete truncated", "the tool did not watch: once"),
        ("astray", "", "incomplete truncated", "the tool did not watch: astray"),
        ("crash", "", "incomplete truncated", "crash ended in a device fault"),
        ("fine", "sanitizerSubscribe:14", "did-not-run device-not-supported", "sanitizerSubscribe"),
        ("fine", "sanitizerAlloc:7", "did-not-run tool-limit", "sanitizerAlloc"),
    ],
)
def test_what_was_not_watched_is_no_pass(suite, kernel, failure, verdict, words):
    result = suite(a=f"run('fine'), run({kernel!r}), run({kernel!r})").run(FAKEGPU_API=failure)
    assert (result.code, result.verdicts[GATE]) == (3, verdict), result
    assert words in result[GATE]["detail"]


def test_a_kernel_that_is_twice_in_a_graph_is_partly_checked(suite):
    result = suite(a="run('graph_race')").run()
    assert result.code == 0, result
    assert any("Partly checked" in note and "graph_race" in note for note in result[GATE]["notes"])


def test_no_byte_of_data_can_match_both_patterns():
    assert all(one != other for one, other in zip(*(each.to_bytes(4) for each in POISONS), strict=True))


def test_threads_take_turns_before_they_enter_the_driver(suite):
    body = """
    from concurrent.futures import ThreadPoolExecutor
    run("fine")
    with ThreadPoolExecutor(4, initializer=touch) as pool:
        list(pool.map(run, ["fine"] * 40))"""
    result = suite(a=body).run()
    assert (result.code, result[GATE]["kernels"]) == (0, {"fine": 41}), result


def test_a_launch_that_the_witness_cannot_name_is_no_pass(suite):
    body = """
    run("fine")
    unseen = ctypes.c_uint64(make("cuGraphCreate", 0))  # its kernels are as unknown as a conditional node's
    call("cuGraphLaunch", ctypes.addressof(unseen), 0)"""
    result = suite(a=body).run()
    assert (result.code, result.verdicts[GATE]) == (3, "incomplete truncated"), result
    assert "a kernel with no name" in result[GATE]["detail"]
