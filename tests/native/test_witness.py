import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from gpugate.checks.witness import read_instrumented
from tests.support import standin


def compile_against_driver(bench, output, *arguments):
    libraries = bench.driver["LD_LIBRARY_PATH"].split(":")[0]
    subprocess.run(["cc", "-o", output, *arguments, f"-L{libraries}", "-lcuda"], check=True)
    return output


def test_a_program_that_never_touches_cuda_leaves_no_journal(bench):
    bench.python("ctypes.CDLL('libcuda.so.1')")
    assert list(bench.folder.glob("activity.*")) == []


@pytest.mark.parametrize(
    ("code", "childless"),
    [
        ("pass", True),
        ("subprocess.run(['true'], env={})", False),
        ("subprocess.run(['true'])", False),  # the child's own proof is not the command's
        ("subprocess.Popen(['sleep', '1'], env={}, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)", False),
        ("os.execve('/bin/true', ['true'], {})", False),
        ("os.fork() or sys.exit(); os.wait()", False),
        ("signal.signal(signal.SIGCHLD, signal.SIG_IGN); subprocess.run(['true'], env={})", False),
    ],
)
def test_only_a_program_that_started_no_other_is_childless(bench, code, childless):
    bench.python(f"import os, signal, subprocess, sys; {code}")
    assert (bench.folder / "childless").exists() == childless


def test_calls_are_counted_without_the_witness_own(bench):
    bench.python("touch(); start(function('a'))")
    assert bench.activity()[0].calls == 6


def test_calls_from_the_sanitizer_own_library_are_not_counted(bench, tmp_path):
    source = tmp_path / "injected.c"
    source.write_text("int cuInit(int); __attribute__((constructor)) void attach(void) { cuInit(0); }")
    for name, calls in ("libsanitizer-collection.so", 0), ("libother.so", 1):
        bench.run("true", LD_PRELOAD=str(compile_against_driver(bench, tmp_path / name, "-shared", "-fPIC", source)))
        assert sum(activity.calls for activity in bench.activity().values()) == calls


@pytest.mark.parametrize("flags", [["-Wl,-z,lazy"], ["-Wl,-z,now"], ["-fno-plt"], ["-no-pie", "-fno-pic"]], ids=str)
def test_every_kind_of_direct_binding(bench, tmp_path, flags):
    bench.run(compile_against_driver(bench, tmp_path / "app", *flags, standin.HERE / "launch.c"), "a", "b", "a")
    assert bench.launches() == {"a": 2, "b": 1}


def test_every_entry_point(bench):
    bench.python("""
        touch()
        for entry in "cuLaunchKernel", "cuLaunchKernel_ptsz", "cuLaunchCooperativeKernel":
            start(function(entry), entry=entry)
        call("cuLaunchKernelEx", struct.pack("7IQ", *[1] * 6, 0, 0), function("ex"), 0, 0)
        call("cuLaunchKernelEx", struct.pack("7IQ", *[1] * 6, 64, 0), function("ex_dynamic"), 0, 0)
        call("cuLaunch", function("legacy"))
        call("cuLaunchGrid", function("legacy"), 1, 1)
        call("cuLaunchGridAsync", function("legacy"), 1, 1, 0)
        call("cuLaunchCooperativeKernelMultiDevice", struct.pack("Q7IQQ", function("multi"), *[0] * 9) * 2, 2, 0)
    """)
    once = dict.fromkeys(["cuLaunchKernel", "cuLaunchKernel_ptsz", "cuLaunchCooperativeKernel", "ex", "ex_dynamic"], 1)
    assert bench.launches() == once | {"legacy": 3, "multi": 2}
    assert bench.sharing() == {"ex_dynamic", "legacy"}


def test_entry_points_from_get_proc_address(bench):
    bench.python("""
        touch()
        Entry = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 11)
        def look_up(name, flags, lookup=ctypes.CDLL("libcuda.so.1").cuGetProcAddress_v2):
            address = ctypes.c_void_p()
            assert lookup(name, ctypes.byref(address), 13000, flags, *[None] * 7) == 0
            return Entry(address.value)
        again = look_up(b"cuGetProcAddress", 0)
        legacy, per_thread = (look_up(b"cuLaunchKernel", flags, again) for flags in (1, 2))
        call("cuStreamBeginCapture_v2", 2, 0)
        legacy(function("ran"), *[0] * 10)
        per_thread(function("captured"), *[0] * 10)
        look_up(b"cuLaunchCooperativeKernel", 0)(function("exported"), *[0] * 10)
    """)
    assert bench.launches() == {"ran": 1, "exported": 1}


@pytest.mark.parametrize("switches", [{}, {"GPUGATE_TRACE": "1"}, {"GPUGATE_RACECHECK": "1"}])
def test_float_arguments_pass_through(bench, switches):
    bench.python("call('cuTexRefSetMipmapLevelClamp', 7, ctypes.c_float(1.5), ctypes.c_float(2.5))", **switches)
    assert bench.activity()[0].calls == 1


def test_launches_that_did_not_happen_are_not_counted(bench):
    code = """
        assert fails(launch, "rejected")
        blocking, late = function("blocking"), function("late")
        start(function("fatal"))
        assert fails(start, blocking)  # this could be its own fault
        assert fails(start, late)
    """
    bench.python(code, FAKEGPU_STICKY="fatal")
    assert bench.launches() == {"fatal": 1, "blocking": 1}


def test_shared_memory_is_known_or_assumed_and_asking_raises_no_api_error(bench):
    code = """
        launch("none"); launch("static_shared"); launch("sometimes"); launch("sometimes", 4); launch("sometimes")
        for name in b"library", b"library_shared":
            kernel = make("cuLibraryGetKernel", 1, name)
            start(kernel)
            start(make("cuKernelGetFunction", kernel))
        start(make("fakegpuPrivateFunction", b"hidden"))
    """
    bench.python(code, under=["compute-sanitizer", "--error-exitcode", "86"])
    assert bench.launches() == {
        "none": 1,
        "static_shared": 1,
        "sometimes": 3,
        "library": 2,
        "library_shared": 2,
        "?": 1,
    }
    assert bench.sharing() == {"static_shared", "sometimes", "library_shared", "?"}


def test_a_graph_counts_when_it_is_launched(bench):
    code = """
        touch()
        stream = make("cuStreamCreate", 0)
        def capture(*names):
            graph = ctypes.c_uint64()
            call("cuStreamBeginCapture_v2", stream, 0)
            for name in names:
                start(function(name), stream=stream)
            call("cuStreamEndCapture", stream, ctypes.byref(graph))
            return graph.value

        capture("never")
        outer = capture("a", "a")
        make("cuGraphAddChildGraphNode", outer, 0, 0, capture("inner_shared"))
        runnable = make("cuGraphInstantiateWithFlags", outer, 0)
        call("cuGraphLaunch", runnable, stream)

        nodes = (ctypes.c_uint64 * 3)()
        call("cuGraphGetNodes", outer, nodes, ctypes.byref(ctypes.c_size_t(3)))
        call("cuGraphExecKernelNodeSetParams_v2", runnable, nodes[0], struct.pack("Q7I4Q", function("set"), *[0] * 11))
        call("cuGraphNodeSetEnabled", runnable, nodes[1], 0)
        call("cuGraphLaunch", runnable, stream)

        other = make("cuGraphInstantiateWithFlags", capture("before"), 0)
        call("cuGraphExecUpdate_v2", other, capture("after"), 0)
        call("cuGraphLaunch", other, stream)
    """
    bench.python(code, under=["compute-sanitizer", "--error-exitcode", "86"])
    assert bench.launches() == {"a": 2, "inner_shared": 2, "set": 1, "after": 1}
    assert bench.sharing() == {"inner_shared"}


def test_threads_lose_no_launch_and_the_disk_cost_is_fixed(bench):
    bench.python("""
        from concurrent.futures import ThreadPoolExecutor
        def work(_):
            touch()
            kernel = function("a")
            for _ in range(5000):
                start(kernel)
        list(ThreadPoolExecutor(4).map(work, range(4)))
    """)
    assert bench.launches() == {"a": 20_000}
    assert bench.activity()[0].calls == 20_020
    assert sum(file.stat().st_size for file in bench.folder.glob("activity.*")) <= 16 << 10


@pytest.mark.parametrize(("ending", "status"), [("os._exit(0)", 0), ("os.kill(os.getpid(), 9)", -9)])
def test_counts_outlast_the_process(bench, ending, status):
    bench.python(f"launch('a'); {ending}", status=status)
    assert bench.launches() == {"a": 1}


def test_marks_follow_the_runner_into_its_children(bench):
    bench.python("""
        import subprocess
        def forked(name):
            if not os.fork():
                launch(name)
                os._exit(0)
            os.wait()

        mark(1)
        os.environ["GPUGATE_MARK"] = f"{os.environ['GPUGATE_WITNESS']}/mark.{os.getpid()}"
        forked("early_fork")
        mark(2); launch("a")
        mark(3); touch()
        mark(4)
        mark(5); subprocess.run(["fakegpu-launch", "child"], check=True)
        mark(6); forked("a"); launch("a")
        mark(2); launch("a")
    """)
    assert {mark: bench.launches(mark) for mark in bench.activity()} == {
        1: {"early_fork": 1},
        2: {"a": 2},
        3: {},
        5: {"child": 1},
        6: {"a": 2},
    }


def test_a_child_with_a_mark_of_its_own_uses_it(bench):
    (bench.folder / "mark.1").write_bytes(struct.pack("<Q", 7))
    bench.python("mark(2**63); launch('a')", GPUGATE_MARK=str(bench.folder / "mark.1"))
    assert list(bench.activity()) == [2**63]


def test_an_empty_mark_file_is_passed_over(bench):
    (bench.folder / "mark.1").touch()
    bench.run("fakegpu-launch", "a", GPUGATE_MARK=str(bench.folder / "mark.1"))
    assert bench.launches() == {"a": 1}


def test_the_journal_grows_though_the_program_closes_every_file(bench):
    bench.python("""
        mark(0); touch(); os.closerange(3, 1000); os.chdir("/")
        for number in range(1, 1001):
            mark(number); launch("k" * 20_000 if number == 500 else f"k{number}")
    """)
    seen = bench.activity()
    assert [seen[mark].launches for mark in range(1, 1001)] == [1] * 1000
    assert list(seen[500].kernels) == ["k" * 20_000]


def test_a_cut_journal_gives_what_came_before_the_cut(bench):
    bench.run("fakegpu-launch", "first", "second")
    (journal,) = bench.folder.glob("activity.*")
    whole = journal.read_bytes()
    seen = []
    for size in range(200):
        journal.write_bytes(whole[:size])
        seen.append(tuple(name for activity in bench.activity().values() for name in activity.kernels))
    assert list(dict.fromkeys(seen)) == [(), ("first",), ("first", "second")]


def test_the_driver_can_be_unloaded_and_loaded_again(bench):
    bench.python("""
        import _ctypes
        for _ in range(60):
            driver = ctypes.CDLL("libcuda.so.1")
            driver.cuInit(0)
            _ctypes.dlclose(driver._handle)
        launch("a")
    """)
    assert bench.launches() == {"a": 1}


def test_a_library_with_much_static_tls_still_loads(bench, tmp_path):
    source = tmp_path / "greedy.c"
    source.write_text("__thread char pad[4000]; char *get(void) { return pad; }")
    library = compile_against_driver(bench, tmp_path / "a.so", "-shared", "-fPIC", "-ftls-model=initial-exec", source)
    bench.run("fakegpu-launch", "a", LD_PRELOAD=str(library))
    assert bench.launches() == {"a": 1}


@pytest.mark.parametrize(
    ("compiled", "linked", "expected"),
    [
        ([], [], ()),
        (["-fsanitize=address"], ["-fsanitize=address"], ("address",)),
        (["-fsanitize=undefined"], ["-fsanitize=undefined"], ("undefined",)),
        (["-fsanitize=address,undefined"], ["-fsanitize=address,undefined", "-s"], ("address", "undefined")),
        ([], ["-fsanitize=address,undefined"], ()),
        (["-fsanitize=address"], ["-fsanitize=address", "-static-libasan"], ("address",)),
        (["-fsanitize=undefined"], ["-fsanitize=undefined", "-static-libubsan"], ("undefined",)),
        ([], ["-fsanitize=address,undefined", "-static-libasan", "-static-libubsan"], ()),
    ],
    ids=str,
)
def test_only_compiled_in_sanitizers_count(bench, tmp_path, compiled, linked, expected):
    subprocess.run(["cc", "-c", *compiled, "-o", tmp_path / "app.o", standin.HERE / "launch.c"], check=True)
    program = compile_against_driver(bench, tmp_path / "app", tmp_path / "app.o", *linked)
    bench.run(program, "a", GPUGATE_OBJECTS=str(tmp_path), ASAN_OPTIONS="detect_leaks=0")
    assert read_instrumented(bench.folder) == {str(program): expected}
    assert bench.launches() == {"a": 1}


def test_libraries_under_the_prefix_are_recorded_beside_preloaded_asan(bench, tmp_path):
    build, sibling, link = tmp_path / "build", tmp_path / "build-other", tmp_path / "link"
    build.mkdir(), sibling.mkdir(), link.symlink_to(build)
    source = tmp_path / "a.c"
    source.write_text("int first(int *cells) { return *cells; }")
    library = compile_against_driver(bench, build / "a\tb\n.so", "-shared", "-fPIC", "-fsanitize=address", source)
    copy = shutil.copy(library, sibling)
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    code = "import ctypes, sys; [ctypes.CDLL(path) for path in sys.argv[1:]]"
    switches = {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0", "GPUGATE_OBJECTS": str(link)}
    bench.run(sys.executable, "-S", "-c", code, link / library.name, copy, **switches)
    assert read_instrumented(bench.folder) == {str(library): ("address",)}


@pytest.mark.gpu
@pytest.mark.parametrize("stream", ["legacy", "per-thread"])
@pytest.mark.parametrize(
    ("under", "fence"), [([], ""), ([], "end"), (["compute-sanitizer", "--error-exitcode=86"], "")]
)
def test_every_entry_point_of_the_real_runtime(real_bench, tmp_path, stream, under, fence):
    source, program = Path(__file__).with_name("entry_points.cu"), tmp_path / "app"
    subprocess.run(["nvcc", "-arch=native", "--default-stream", stream, "-o", program, source], check=True)
    real_bench.run(*under, program, GPUGATE_FENCE=fence)
    launches = real_bench.launches()
    assert launches == {name: int(name.rpartition("_")[2]) for name in launches}
    assert len(launches) == 10
    assert real_bench.sharing() == {"static_shared_1", "dynamic_shared_1"}
    assert real_bench.fence().findings == ()


def test_a_test_that_starts_a_profiler_is_noted(bench, tmp_path):
    cupti, source = tmp_path / "libcupti.so.13", "int cuptiActivityEnable(int kind) { return kind + 1; }"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-o", cupti, "-"], input=source, text=True, check=True)
    bench.python(f"cupti = ctypes.CDLL('{cupti}'); mark(1); touch(); mark(2); assert cupti.cuptiActivityEnable(4) == 5")
    assert [activity.traits for activity in bench.activity().values()] == [(), ("profiled",)]
