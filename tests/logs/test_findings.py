import pytest

from gpugate.checks.logs.blocks import LINE_LIMIT
from gpugate.checks.logs.frames import bare_name
from gpugate.checks.logs.tally import FINDING_LIMIT
from tests.logs.samples import (
    BANNER,
    CLEAN,
    CRASHED,
    EXITED,
    HAZARD,
    ILLEGAL,
    LAUNCH_FAILURE,
    NO_CALL,
    RECORDINGS,
    UNTRACKED,
    WSL2,
    api_error,
    fault,
    leak,
    marked,
    outcome,
    read,
    run,
    stack,
)


def places(log, **options):
    return [(f.kernel, f.file, f.line, f.count) for f in read(log, **options).findings]


def by_test(**tests):
    """Each test's records in turn, as (kind, test, count)."""
    log, starts = marked(BANNER) + "caf\xe9\n", {}
    for name, records in tests.items():
        starts[len(log.encode())] = name
        log += marked(*records)
    reading = read(log, test_at=lambda offset: starts[max(start for start in starts if start <= offset)])
    return [(f.kind, f.test, f.count) for f in reading.findings]


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("cuda-12.6/memcheck.oob_write", ("write_one_past", "faults.cu", 15, 4)),
        ("cuda-13.0/memcheck.oob_write", ("write_one_past", "faults.cu", 15, 4)),
        ("cuda-13.5/memcheck.oob_write", ("write_one_past", "faults.cu", 15, 6)),
        ("cuda-12.6/racecheck.block_race", ("block_race", "faults.cu", 26, 1)),
        ("cuda-13.5/synccheck.bad_mask", ("bad_mask", "faults.cu", 35, 17)),
        ("cuda-13.5/memcheck.api_error", (None, None, None, 3)),
        ("cuda-13.0/cupy.no_pool.leaks", (None, "test_pools.py", 14, 1)),
        ("cuda-12.6/cupy.no_pool.keep_context", ("store", "b41f59a3d906a2db5a211b8508f04415ffcf83c4.cubin.cu", 2, 1)),
    ],
)
def test_recorded_faults_are_one_finding_at_the_users_line(name, place):
    reading = read((RECORDINGS / f"{name}.txt").read_bytes(), root="/src/demo")
    assert [(f.kernel, f.file, f.line, f.count) for f in reading.findings] == [place]
    assert (reading.completed, reading.unprinted, reading.gap, reading.refusal) == (1, 0, None, None)


@pytest.mark.parametrize(
    ("at", "more", "place"),
    [
        ("k(int *)+0x10 in /p/src/k.cu:3", "", ("k", "src/k.cu", 3)),
        ("k(int *)+0x10 in /p/build/../my src/k.cu:3", "", ("k", "my src/k.cu", 3)),
        ("k(int *)+0x10 in /p2/k.cu:3", "", ("k", "/p2/k.cu", 3)),
        ("k():0x10 in k.cu:3", "", ("k", "k.cu", 3)),
        ("0x10 in /p/k.cu:3:ns::k(int*)", "", ("k", "k.cu", 3)),
        ("0x10 in C:\\p\\k.cu:3:k(int*)", "", ("k", "C:/p/k.cu", 3)),
        ("0x10 in k(int*)", "", ("k", None, None)),
        ("k+0x10", stack("main in /p/main.cu:9 [0x1] in app"), ("k", None, None)),
        ("get(int)+0x10 in /p/get.cuh:2", "\n    Device Frame: k()+0x8 in /p/k.cu:3", ("k", "get.cuh", 2)),
        ("get(int)+0x10 in /opt/lib/get.cuh:2", "\n    Device Frame: k()+0x8 in /p/k.cu:3", ("k", "k.cu", 3)),
        (
            "add(int)+0x10 in /p/.venv/lib/python3.12/site-packages/cupy/_core/include/cupy/carray.cuh:2",
            "\n    Device Frame:/p/k.cu:3:k() [0x8]",
            ("k", "k.cu", 3),
        ),
        (
            "void cub::Reduce<int>(int *)+0x10 in /usr/local/cuda/include/cub/reduce.cuh:2",
            stack("main in /p/main.cu:9 [0x1] in app"),
            ("Reduce", "main.cu", 9),
        ),
    ],
)
def test_the_users_frame(at, more, place):
    assert places(run(fault(at=at, more=more), errors=1), root="/p/") == [(*place, 1)]


@pytest.mark.parametrize(
    "function",
    [
        "blur+0x80",
        "void app::<unnamed>::blur<float, (int)4>(app::View<float>, void (*)(int))+0x80",
        "void (anonymous namespace)::blur<(bool)1>+0x80",
        "[clone outer(int *)] blur()+0x80",
        "app::blur<main::[lambda(int) (instance 1)]>::operator ()() const",
        "_Z4blurPi+0x80",
        "_ZN3app4blurIfEEvPT_",
    ],
)
def test_bare_name(function):
    assert bare_name(function) == "blur"


def test_a_finding_keeps_its_first_report_and_its_host_frames():
    frames = stack("launch() [0x1] in app", "_PyEval_EvalFrameDefault [0x2] in python3", "main [0x3] in app")
    frames += "\n        Host Frame:  [0x4]\n                       in /kit/libgpugate.so"
    [finding] = read(run(fault(thread=5, more=frames), fault(thread=6, more=frames), errors=2)).findings
    assert finding.message == "Invalid __global__ write of size 4 bytes"
    assert finding.frames == ("launch() [0x1] in app", "main [0x3] in app")
    assert "(5,0,0)" in finding.report and "(6,0,0)" not in finding.report


def test_a_shared_address_is_not_taken_for_the_kernel():
    hazard = HAZARD.replace("detected at", "detected (CUDA barrier operation) at")
    assert places(run(hazard, errors=1)) == [("blur", "blur.cu", 3, 1)]


def test_other_lines_and_kinds_are_other_faults():
    misaligned = fault(more="\n    Access to 0x11 is misaligned")
    outside = fault(more="\n    Access to 0x10 is out of bounds")
    log = run(outside, misaligned, fault(at="blur(int *)+0x40 in blur.cu:8"), outside, errors=4)
    found = [(f.kind, f.line, f.count) for f in read(log).findings]
    assert found == [("invalid-write", 7, 2), ("misaligned", 7, 1), ("invalid-write", 8, 1)]


def test_leaks_differ_by_their_call_stacks():
    first, second = (("make() in a.cu:1 [0x1] in app", f"main [{offset}] in app") for offset in ("0x2", "0x3"))
    log = run(leak(*first), leak(*second), leak(*first, address=0x2000), errors=3)
    assert places(log) == [(None, "a.cu", 1, 2), (None, "a.cu", 1, 1)]


def test_a_fault_is_counted_in_each_test_that_met_it():
    found = by_test(a=[fault(), fault(thread=1)], b=[], c=[fault()])
    assert found == [("invalid-write", "a", 2), ("invalid-write", "c", 1)]


def test_a_dead_context_is_not_blamed_on_later_tests():
    assert by_test(a=[fault()], b=[LAUNCH_FAILURE], c=[ILLEGAL]) == [("invalid-write", "a", 3)]
    assert by_test(a=[ILLEGAL], b=[ILLEGAL]) == [("api-error", "a", 2)]


TRAP = fault("Illegal instruction", at="blur(int *)+0x90 in blur.cu:9")
TRAPPED = api_error("cudaErrorIllegalInstruction", 715, "cudaMalloc")


def test_what_follows_from_memcheck_stopping_a_warp_is_part_of_the_fault():
    found = by_test(a=[fault(), TRAP, TRAP, TRAPPED], b=[TRAPPED, CRASHED, EXITED])
    assert found == [("invalid-write", "a", 6)]


def test_an_exception_elsewhere_is_a_fault_of_its_own():
    other_kernel = fault("Illegal instruction", at="sort(int *)+0x90 in blur.cu:9")
    assert by_test(a=[fault(), other_kernel]) == [("invalid-write", "a", 1), ("hardware-exception", "a", 1)]
    assert by_test(a=[fault()], b=[TRAP]) == [("invalid-write", "a", 1), ("hardware-exception", "b", 1)]
    assert by_test(a=[fault(), TRAP], b=[CRASHED]) == [("invalid-write", "a", 2), ("crash", "b", 1)]


@pytest.mark.parametrize(
    ("words", "placement"),
    [
        ("1 bytes after the nearest allocation at 0x70 of size 508", "1 byte after an allocation of 508 bytes"),
        ("1.024 bytes before the nearest allocation at 0x70 of size 1", "1,024 bytes before an allocation of 1 byte"),
        ("inside the nearest allocation at 0x70 of size 4,096", "inside an allocation of 4,096 bytes"),
    ],
)
def test_placement(words, placement):
    [finding] = read(run(fault(more=f"\n    and is {words} bytes"), errors=1)).findings
    assert finding.placement == placement


def test_each_test_has_its_own_placement():
    first, second = (fault(more=f"\n    and is inside the nearest allocation at 0x70 of size {n} bytes") for n in "48")
    log = run(first, second, errors=2)
    findings = read(log, test_at=lambda offset: str(offset < log.index("size 4 bytes\n========= \n"))).findings
    assert [f.placement for f in findings] == [f"inside an allocation of {n} bytes" for n in "48"]


def test_the_caller_outlives_the_clipping_of_a_long_stack():
    native = [f"at::op_{n}() [0x1] in /p/.venv/lib/python3.12/site-packages/torch/lib/libtorch.so" for n in range(70)]
    python = [
        "run in /p/.venv/lib/python3.12/site-packages/triton/jit.py:7",
        "blur in /p/b.py:3",
        "test_b in /p/t.py:9",
    ]
    [finding] = read(run(fault(more=stack(*native, *python)), errors=1), root="/p").findings
    assert (finding.caller, finding.frames[0], finding.frames[-2:]) == ("blur in b.py:3", native[0], tuple(python[1:]))


def test_a_python_file_that_may_be_a_librarys_is_no_caller():
    assert read(run(fault(more=stack("run in jit.py:7")), errors=1)).findings[0].caller == ""


@pytest.mark.parametrize(
    ("records", "ran_out"),
    [
        (
            ["Warning: Maximum number of hazards reached.", f"{UNTRACKED} (Unable to allocate enough memory to go on)"],
            True,
        ),
        (["Internal Sanitizer Error: A launch went untracked\n    Out of memory."], True),
        ([UNTRACKED], False),
        ([api_error("cudaErrorMemoryAllocation", 2).replace("a reason", "out of memory")], False),
    ],
)
def test_only_the_tools_own_lack_of_memory_is_marked(records, ran_out):
    reading = read(run(*records, errors=1))
    assert reading.out_of_memory == ran_out
    assert not ran_out or reading.gap.cause == "tool-error"


def test_an_error_700_in_a_context_that_survived_is_a_fault_of_its_own():
    assert by_test(a=[fault()], b=[ILLEGAL]) == [("invalid-write", "a", 1), ("api-error", "b", 1)]


def test_an_error_700_is_not_folded_into_a_harmless_finding_or_an_earlier_run():
    assert outcome(run(api_error(), ILLEGAL, errors=2)) == "failed api-error api-error"
    assert outcome(run(fault(), errors=1) + run(ILLEGAL, errors=1)) == "failed invalid-write api-error"


def test_the_drivers_words_stand_alone_when_another_call_fails_next():
    log = run("CUDA API Error: No such stream" + stack("f() [0x9] in app"), api_error(), errors=2)
    assert outcome(log) == "failed api-error api-error"


def test_an_exit_status_outlives_findings_that_may_be_noise():
    assert outcome(run(api_error(), EXITED, errors=1)) == "failed api-error exit-status"
    assert outcome(run(fault(), EXITED, errors=1)) == "failed invalid-write"


def test_a_refusal_explains_only_what_follows_it_in_its_own_run():
    assert outcome(run(api_error(), WSL2, errors=2)) == "failed api-error"
    assert outcome(run(WSL2, fault(), errors=2)) == "failed invalid-write"
    assert outcome(marked(BANNER, WSL2) + run(api_error(), errors=1)) == "failed api-error"


def test_a_run_without_cuda_masks_no_refusal_and_leaves_no_gap():
    reading = read(marked(BANNER, NO_CALL) + run(WSL2, errors=1) + CLEAN)
    assert (reading.refusal.cause, reading.gap, reading.completed) == ("wsl2-debugger-interface", None, 1)


def test_errors_past_the_print_limit_are_counted():
    reading = read(run(api_error(), errors="2,001") + marked("ERROR SUMMARY: 2000 errors were not printed. Use ..."))
    assert (len(reading.findings), reading.unprinted, reading.gap) == (1, 2000, None)


def test_a_leak_past_the_print_limit_is_not_blamed_on_anyone():
    reading = read(run(fault(), "LEAK SUMMARY: 256 bytes leaked in 1 allocations", errors=2))
    assert ([f.kind for f in reading.findings], reading.unprinted) == (["invalid-write"], 1)


def test_too_many_findings_end_the_reading_with_a_mark():
    reading = read(run(*(fault(at=f"k+0x1 in k.cu:{line}") for line in range(FINDING_LIMIT + 5)), errors=0))
    assert (len(reading.findings), reading.gap.cause) == (FINDING_LIMIT, "tool-limit")


def test_an_overlong_line_of_the_tool_is_a_marked_cut():
    assert outcome(run("Launch #1 " + "x" * 2 * LINE_LIMIT, errors=0)) == "incomplete tool-limit"


@pytest.mark.parametrize("filler", ".=")
@pytest.mark.parametrize("slack", [-60, -33, 0, 1 << 18])
def test_an_overlong_line_of_the_program_hides_nothing(filler, slack):
    log = marked(BANNER) + filler * (LINE_LIMIT + (1 << 18) + slack) + marked(fault(), "ERROR SUMMARY: 1 error")
    assert (places(log), read(log).gap) == ([("blur", "blur.cu", 7, 1)], None)


def test_a_findings_size_is_bounded():
    [finding] = read(run(leak(*(f"{'f' * 5000}{n} in a.cu:1" for n in range(600))), errors=1)).findings
    assert len(finding.report) + sum(map(len, finding.frames)) < 20_000
    assert finding.frames[0].endswith("f0 in a.cu:1")


@pytest.mark.parametrize(
    "stubs",
    [
        ["__device_stub__Z4blurPi(int*) in /tmp/tmpxft_1_a.cudafe1.stub.c:15", "blur(int*) in /p/blur.cu:5"],
        [
            "__device_stub__ZN3app4blurIiEEvPT_(int*) in /tmp/tmpxft_1_a.cudafe1.stub.c:15",
            "void app::__wrapper__device_stub_blur<int>(int*&) in /tmp/tmpxft_1_a.cudafe1.stub.c:16",
            "void app::blur<int>(int*) in /p/blur.cu:5",
        ],
        ["__device_stub__Z4blurPi(int*) in /tmp/tmpxft_1_a.cudafe1.stub.c:15"],
    ],
    ids=["plain", "template", "tail call"],
)
def test_the_caller_of_a_kernel_is_its_launch_and_not_its_definition(stubs):
    frames = stack(*stubs, "sharpen() in /p/blur.cu:40", "main in /p/main.cu:9")
    [finding] = read(run(fault(more=frames), errors=1), root="/p").findings
    assert finding.caller == "sharpen() in blur.cu:40"
