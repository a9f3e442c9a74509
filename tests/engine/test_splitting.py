"""A suite in several processes, or on several machines, gets the verdict of a serial run."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from gpugate.engine.suite import partition
from gpugate.model.evidence import Activity, Launches, Outcome, TestResult, Work
from tests.engine.little_suites import SUITE, launching, stored, suite

SLOW = "@pytest.mark.parametrize('n', range(4))\ndef test_slow(n): fakegpu.launch('a'); time.sleep(1.1)\n"


def test_split_and_serial_runs_agree(gpu_project):
    suite(gpu_project, launching("oob_write", "oob_read") + SLOW)
    seen = []
    for jobs in (1, 2):
        gate = gpu_project.run("--jobs", jobs)[f"{SUITE}/memcheck"]
        assert len(stored(gpu_project, "memcheck")["processes"]) == jobs
        seen.append((gate["counts"], [(f["kind"], f["test"], f["count"]) for f in gate["findings"]]))
    assert seen[0] == seen[1]
    assert len(seen[0][1]) == 2


def passed(count, seconds, launches=1, name="", **work):
    body = Activity(calls=launches, kernels={"k": Launches(launches, True)})
    alike = {"outcome": Outcome.PASSED, "seconds": seconds, "work": Work(**work)}
    return tuple(TestResult(id=f"{name}{number}", **alike).having_done(body) for number in range(count))


def split(tests, left_out=(), cores=16, gpus=1):
    check = SimpleNamespace(launch_seconds=0.006, kernels_left_out=left_out)
    shares = partition.split(tests, partition.memory_needs(tests), check, cores, gpus)
    assert sorted(test for share in shares for test in share) == sorted(test.id for test in tests)
    return shares


@pytest.mark.parametrize(
    ("tests", "left_out", "gpus", "expected"),
    [
        (passed(200, 0.001), {}, 1, 1),
        (passed(200, 0.05), {}, 1, 3),
        (passed(200, 10), {}, 1, 16),
        (passed(200, 10, tuning_seconds=9.95), {}, 1, 3),
        (passed(3, 100), {}, 1, 3),
        (passed(200, 0.001, launches=50), {}, 1, 4),
        (passed(200, 0.001, launches=50), {}, 2, 8),
        (passed(200, 0.001, launches=50), {"k": "why"}, 1, 1),
        (passed(200, 10, gpu_memory=0.75), {}, 1, 16),  # a pool that was reserved ahead, or somebody else's
        ((*passed(100, 10, gpu_memory=0.01), *passed(100, 10, name="jax", gpu_memory=0.76)), {}, 1, 16),
        ((), {}, 1, 1),
    ],
)
def test_how_many_processes_pay(tests, left_out, gpus, expected):
    shares = split(tests, left_out, gpus=gpus)
    assert len(shares) == expected
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


@pytest.mark.parametrize(
    ("count", "calls", "seconds", "launch_seconds", "python", "gpus", "expected"),
    [
        (8, 40_000, 0.4, 0.0002, False, 1, 1),
        (8, 40_000, 0.4, 0.0002, False, 2, 2),
        (8, 40_000, 0.4, 0.006, False, 1, 3),  # the tool's own work on the host leaves room for others
        (8, 40_000, 0.4, 0.0002, True, 1, 0),
        (8, 40_000, 4, 0.0002, False, 1, 0),
        (2, 40_000, 0.4, 0.0002, False, 1, 0),
        (80, 4_000, 0.04, 0.0002, False, 1, 0),
    ],
)
def test_chatty_tests_get_few_processes(count, calls, seconds, launch_seconds, python, gpus, expected):
    chatty = [replace(test, calls=calls) for test in passed(count, seconds, launches=2000, name="chatty")]
    setting = SimpleNamespace(python_hosted=python)
    check = SimpleNamespace(launch_seconds=launch_seconds, kernels_left_out=(), setting=setting)
    shares = partition.split_chatty([*chatty, *passed(9, 1)], check, 16, gpus)
    assert len(shares) == expected
    assert {test for share in shares for test in share} == {test.id for test in chatty if expected}


def test_large_tests_get_only_the_processes_that_fit_on_the_gpu():
    tests = (*passed(50, 1, name="small", gpu_memory=0.01), *passed(50, 1, name="large", gpu_memory=0.2))
    kinds = [{test.rstrip("0123456789") for test in share} for share in split(tests)]
    assert kinds == [{"small"}] * 7 + [{"large"}] * 2
    assert len(split(tests, cores=1)) == 1


def test_shards_together_cover_the_suite_and_a_lost_one_is_missed(gpu_project):
    suite(gpu_project, launching("a", "b") + "def test_host(): pass\n")
    folders = [gpu_project.root.parent / f"shard-{n}" for n in (1, 2, 3)]
    for n, folder in enumerate(folders, 1):
        part = gpu_project.run("--shard", f"{n}/3", "--results", folder)
        assert (part.code, part.json["ok"]) == (0, False), part
    whole = gpu_project.status(*folders)
    assert (whole.code, whole[f"{SUITE}/tests"]["counts"]["ran"]) == (0, 3), whole
    assert set(gpu_project.status(*folders[:2]).verdicts.values()) == {"did-not-run no-evidence"}


def test_a_serial_suite_goes_whole_to_one_shard(gpu_project):
    suite(gpu_project, launching("a", "b") + "def test_host(): pass\n", "serial = true")
    parts = [gpu_project.run("--shard", f"{n}/2") for n in (1, 2)]
    assert [(part.code, part[f"{SUITE}/memcheck"]["counts"]["ran"]) for part in parts] == [(0, 3), (0, 0)]


def test_the_fence_must_guard_something_in_the_gate_and_not_in_each_shard(gpu_project):
    pinned = "def test_pinned(): fakegpu.touch(); fakegpu.store('b', fakegpu.make('cuMemAllocHost_v2', 8), 0)"
    fence = f"{SUITE}/fence"
    assert suite(gpu_project, pinned, checks='["fence"]').run().verdicts[fence] == "incomplete tool-limit"
    suite(gpu_project, launching("a") + pinned, checks='["fence"]')
    assert [gpu_project.run("--shard", f"{n}/2", "--results", f"../{n}").code for n in (1, 2)] == [0, 0]
    assert gpu_project.status("../1", "../2").verdicts[fence] == "passed"


def test_processes_are_spread_over_gpus_that_all_stay_visible(gpu_project):
    gpu_project.write(
        "wait.sh", 'touch "$CUDA_VISIBLE_DEVICES"; until [ -e 0,1 -a -e 1,0 ]; do sleep .1; done; fakegpu-launch a'
    )
    table = '[suite.{0}]\ncommand = ["sh", "wait.sh"]\nchecks = []\ntimeout = 20\n'
    gpu_project.config(table.format("a") + table.format("b"))
    assert gpu_project.run("--jobs", 2, FAKEGPU_DEVICES="2").code == 0
