"""poison and streamcheck, from the command line to the finding."""

import subprocess
import sys

import pytest

from tests.engine.little_suites import ONCE, SUITE, stored, suite

IMPORTS = "from fakegpu import call, make\nfrom fakestreams import *\n"
UNSET = """
def test_global():
    scratch = [make("cuMemAlloc_v2", 16) for _ in range(3)]
    total = make("cuMemAlloc_v2", 48)  # never set
    spare = make("cuMemAlloc_v2", 16)
    run("copy", total, 4)
    assert result(total + 4) == 0

def test_shared():
    out = zeros()
    run("tidy_shared", out)
    run("from_shared", out)  # reads before it writes
    run("through_shared", out, 4)
    assert result(out) == 0
"""
SET = """
def test_set():
    out = zeros()
    run("copy", out, 4), run("through_shared", out, 8)
    assert result(out + 4) == result(out + 8) == 0
"""
HANDOVER = """
def hand_over(ordered, bystanders=0):
    a, one, two = zeros(), stream(), stream()
    for _ in range(bystanders):
        run("tidy_shared", a, 8, stream())
    run("tidy_shared", a, 8, one), call("cuCtxSynchronize")
    run("produce", a, 0, one)  # late
    if ordered:
        call("cuStreamWaitEvent", two, record(one), 0)
    run("copy", a, 4, two)
    assert result(a + 4) == ONE
"""


def gate_of(project, check, tests, *settings):
    judged = suite(project, IMPORTS + tests, *settings, checks=[check]).run()
    assert judged.verdicts[f"{SUITE}/tests"] == "passed", judged
    return judged[f"{SUITE}/{check}"]


def line_of(finding):
    return next(line["text"] for line in finding["source"] if line["number"] == finding["line"])


def test_poison_names_the_allocation_and_the_kernel(gpu_project):
    gate = gate_of(gpu_project, "poison", SET + UNSET)
    assert gate["verdict"] == "failed"
    in_global, in_shared = gate["findings"]
    assert (in_global["kind"], in_global["test"]) == ("uninitialized-read", "tests/test_a.py::test_global")
    assert in_global["message"].endswith("global memory that nothing wrote: a device buffer of 48 bytes")
    assert line_of(in_global).endswith("# never set")
    assert (in_shared["kernel"], "shared memory" in in_shared["message"]) == ("from_shared", True)
    assert line_of(in_shared).endswith("# reads before it writes")
    assert "failure: E " in gpu_project.gpugate("status").stdout
    superseded = [test["id"] for each in stored(gpu_project, "poison")["superseded"] for test in each["tests"]]
    assert sorted(superseded) == [in_global["test"], in_shared["test"]]


def test_a_baseline_takes_such_findings_and_hides_no_new_one(gpu_project):
    suite(gpu_project, IMPORTS + UNSET, checks=["poison"]).write("known.toml", "")
    gpu_project.config('baseline = "known.toml"\n' + (gpu_project.root / "gpugate.toml").read_text())
    assert gpu_project.run().code == 1
    assert gpu_project.gpugate("baseline").returncode == 0
    assert (judged := gpu_project.run()).code == 0, judged
    gpu_project.write("tests/test_b.py", IMPORTS + "def test_new(): assert not result(make('cuMemAlloc_v2', 4))")
    assert [each["file"] for each in gpu_project.run()[f"{SUITE}/poison"]["findings"]] == ["tests/test_b.py"]


@pytest.mark.parametrize(
    ("condition", "why"),
    [("once()", "did not fail again"), ("'GPUGATE_POISON_GLOBAL' in os.environ", "with nothing disturbed either")],
)
def test_a_failure_that_the_disturbance_did_not_cause_stays_a_failure_with_no_finding(gpu_project, condition, why):
    gate = gate_of(gpu_project, "poison", f"{ONCE}def test_odd():\n test_set()\n assert not {condition}\n{SET}")
    assert (gate["verdict"], gate["findings"], gate["counts"]["failed"]) == ("failed", [], 1)
    assert any(why in note for note in gate["notes"]), gate["notes"]


def test_a_native_program_gets_its_line(gpu_project):
    source = """
        int cuInit(int), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *), cuMemAlloc_v2(int **, long);
        int cuModuleGetFunction(void **, long, char *), cuLaunch(void *);
        int main(void) {
            void *context, *kernel;
            int *unused, *total;
            cuInit(0), cuDevicePrimaryCtxRetain(&context, 0), cuCtxSetCurrent(context);
            cuMemAlloc_v2(&unused, 4);
            cuMemAlloc_v2(&total, 4);
            cuModuleGetFunction(&kernel, 0, "sum"), cuLaunch(kernel);
            return *total;
        }
    """
    driver = gpu_project.env["LD_LIBRARY_PATH"].split(":")[0]
    command = ["cc", "-g", "-o", gpu_project.root / "app", gpu_project.write("app.c", source), f"-L{driver}", "-lcuda"]
    subprocess.run(command, check=True)
    (finding,) = gpu_project.judged("check", "--checks", "poison", "--", "./app").json["gates"][-1]["findings"]
    assert (finding["file"], finding["line"], finding["caller"]) == ("app.c", 8, "main in app.c:8")


def test_streamcheck_names_the_late_work_and_what_overtook_it(gpu_project):
    tests = "def test_right(): hand_over(True)\ndef test_wrong(): hand_over(False, bystanders=2)\n"
    gate = gate_of(gpu_project, "streamcheck", SET + HANDOVER + tests)
    (finding,) = gate["findings"]
    assert (finding["kind"], finding["kernel"]) == ("stream-order", "produce")
    assert (finding["test"], line_of(finding)[-6:]) == ("tests/test_a.py::test_wrong", "# late")
    assert f"which copy (from hand_over in tests/test_a.py:{finding['line'] + 3}) can overtake" in finding["message"]
    assert gate["left_out"] == {"it did nothing that this check can disturb": 1}


def test_streamcheck_names_the_work_that_an_event_came_too_early_for(gpu_project):
    program = """
a, one, two = zeros(), stream(), stream()
run("tidy_shared", a, 8, one)
event = record(one)
run("produce", a, 0, one)  # late
call("cuStreamWaitEvent", two, event, 0)
run("copy", a, 4, two)
assert result(a + 4) == ONE
"""
    gpu_project.write("app.py", IMPORTS + program)
    judged = gpu_project.judged("check", "--checks", "streamcheck", "--", sys.executable, "app.py")
    (finding,) = judged.json["gates"][-1]["findings"]
    assert (finding["kind"], finding["kernel"], line_of(finding)[-6:]) == ("stream-order", "produce", "# late")
    assert "follows an event" in finding["message"]


@pytest.mark.parametrize(("bystanders", "queues"), [(2, "8"), (3, "32")])
def test_only_many_streams_get_more_hardware_queues(gpu_project, bystanders, queues):
    tests = f"""
def test_queues():
    import os
    hand_over(True, bystanders={bystanders})
    assert "GPUGATE_HOLDS" not in os.environ or os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] == "{queues}"
"""
    gate = gate_of(gpu_project, "streamcheck", HANDOVER + tests, "streamcheck = { max_streams = 1 }")
    assert (gate["verdict"], gate["left_out"]) == ("passed", {})


def test_each_pass_takes_only_the_tests_that_have_its_stream_and_the_rest_are_counted(gpu_project):
    tests = "def test_two(): hand_over(True)\ndef test_five(): hand_over(True, bystanders=3)\n"
    gate = gate_of(gpu_project, "streamcheck", HANDOVER + tests, "streamcheck = { max_streams = 3 }")
    assert gate["verdict"] == "passed"
    assert "Streams that were not held, with `max_streams = 3`: tests/test_a.py::test_five (2)" in gate["notes"]
    ran = [test["id"][17:] for each in stored(gpu_project, "streamcheck")["processes"] for test in each["tests"]]
    assert sorted(ran) == ["test_five"] * 3 + ["test_two"] * 2


def test_a_test_whose_threads_decide_the_order_of_its_streams_is_named(gpu_project):
    tests = """
from concurrent.futures import ThreadPoolExecutor
from fakegpu import touch

def work(own_stream):
    a, one = zeros(), stream()
    run("produce", a), run("produce", a, 4, one)
    with ThreadPoolExecutor(1, initializer=touch) as pool:
        pool.submit(run, "produce", a, 8, stream() if own_stream else one).result()
    assert result(a + 8) == ONE

def test_own_stream(): work(True)
def test_same_stream(): work(False)
"""
    gate = gate_of(gpu_project, "streamcheck", tests)
    (note,) = (note for note in gate["notes"] if "threads" in note)
    assert (gate["verdict"], note.partition(": ")[2]) == ("passed", "tests/test_a.py::test_own_stream")


def test_a_suite_on_one_stream_starts_no_process_and_says_so(gpu_project):
    gate = gate_of(gpu_project, "streamcheck", SET)
    assert (gate["verdict"], stored(gpu_project, "streamcheck")["processes"]) == ("passed", [])
    assert "second stream" in gate["nothing_to_check"]


def test_tests_that_need_each_other_stay_together_in_every_pass(gpu_project):
    tests = "seen = []\ndef test_first(): seen.append(hand_over(True))\n"
    tests += "def test_second():\n hand_over(True, bystanders=1)\n assert seen\n"
    assert gate_of(gpu_project, "streamcheck", HANDOVER + tests)["verdict"] == "passed"


def test_pools_stay_on_for_streamcheck_alone(gpu_project):
    told = "('GPUGATE_POOLS_OFF' in os.environ) == ('GPUGATE_POISON_GLOBAL' in os.environ)"
    tests = f"{IMPORTS}{HANDOVER}def test_pools():\n hand_over(True)\n assert {told}"
    judged = suite(gpu_project, tests, checks=["poison", "streamcheck"]).run(FAKEGPU_SANITIZER="wsl2")
    assert judged.code == 0 and judged[f"{SUITE}/streamcheck"]["counts"]["ran"] == 1, judged


def test_a_suites_variables_cannot_switch_the_poison_off(gpu_project):
    gate = gate_of(gpu_project, "poison", UNSET, 'env = { GPUGATE_POISON_GLOBAL = "0", GPUGATE_POISON_SHARED = "0" }')
    assert len(gate["findings"]) == 2


@pytest.mark.parametrize("check", ["poison", "streamcheck"])
def test_a_test_whose_profiler_sees_the_checks_kernel_is_left_out_and_a_fault_is_not(gpu_project, check):
    cupti, source = gpu_project.root / "libcupti.so", "int cuptiActivityEnable(int kind) { return 0; }"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-o", cupti, "-"], input=source, text=True, check=True)
    tests = """
import ctypes
def profile(): ctypes.CDLL("./libcupti.so").cuptiActivityEnable(1)

def test_counts_kernels():
    a, one = zeros(), stream()
    run("produce", a), call("cuCtxSynchronize"), profile()
    before = make("fakegpuCountLaunches")
    run("tidy_shared", a, 0, one), call("cuCtxSynchronize")
    assert make("fakegpuCountLaunches") == before + 1

def test_wrong():
    profile(), hand_over(False)
    assert not result(make("cuMemAlloc_v2", 4))
"""
    gate = gate_of(gpu_project, check, HANDOVER + tests)
    assert [finding["test"] for finding in gate["findings"]] == ["tests/test_a.py::test_wrong"]
    assert gate["left_out"] == {"it fails here because it uses a profiler, which sees the check's own kernels": 1}
    assert gate["counts"]["failed"] == 0


def test_a_test_that_needs_its_pool_still_gets_a_finding(gpu_project):
    tests = "import os\ndef test_pooled():\n assert 'GPUGATE_POOLS_OFF' not in os.environ\n"
    tests += " run('copy', total := make('cuMemAlloc_v2', 16), 4)\n assert not result(total + 4)\n"
    (finding,) = gate_of(gpu_project, "poison", tests)["findings"]
    assert finding["message"].endswith("a device buffer of 16 bytes")
