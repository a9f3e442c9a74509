"""A suite in several processes, or on several machines, gets the verdict of a serial run."""

import json
from types import SimpleNamespace

import pytest

from gpugate.engine import splitting
from gpugate.model.evidence import Activity, Launches, Outcome, TestResult
from gpugate.model.job import Glimpse
from tests.engine.little_suites import CHECKED, SUITE, launching, suite

SLOW = "@pytest.mark.parametrize('n', range(2))\ndef test_slow(n): fakegpu.launch('a'); time.sleep(1.1)\n"
# The plain run cannot end before a check has begun on the tests that came first.
MEETING = f"""
def test_signal():
    fakegpu.launch('a')
    if {CHECKED}: open('met', 'w')
def test_waits():
    fakegpu.launch('a')
    while not os.path.exists('met'): time.sleep(.05)
"""


def stored_processes(project, check):
    evidence = project.root / "gate-results/gates" / SUITE / check / "evidence.json"
    return json.loads(evidence.read_text())["record"]["processes"]


def test_split_and_serial_runs_agree(gpu_project):
    suite(gpu_project, launching("oob_write", "oob_read") + SLOW)
    seen = []
    for jobs in (1, 2):
        gate = gpu_project.run("--jobs", jobs)[f"{SUITE}/memcheck"]
        assert len(stored_processes(gpu_project, "memcheck")) == jobs
        seen.append((gate["counts"], [(f["kind"], f["test"], f["count"]) for f in gate["findings"]]))
    assert seen[0] == seen[1]
    assert len(seen[0][1]) == 2


def test_a_check_starts_on_the_tests_that_the_plain_run_is_done_with(gpu_project):
    tests = f"def test_host(): assert not ({CHECKED})\n" + launching("oob_write") + SLOW + MEETING
    judged = suite(gpu_project, tests, "timeout = 60").run("--jobs", 4)
    gate = judged[f"{SUITE}/memcheck"]
    assert judged.verdicts[f"{SUITE}/tests"] == "passed", judged
    assert [(f["test"], f["count"]) for f in gate["findings"]] == [("tests/test_a.py::test_oob_write", 1)]
    assert gate["counts"] == {"ran": 5, "failed": 0, "skipped": 0, "launched": 5, "left_out": 1}


def test_an_early_batch_is_run_again_if_a_kernel_it_left_out_later_uses_shared_memory(gpu_project):
    tests = launching("race") + SLOW + MEETING + "def test_late(): fakegpu.launch('race', shared=4)\n"
    judged = suite(gpu_project, tests, "timeout = 60", checks='["racecheck"]').run("--jobs", 4)
    gate = judged[f"{SUITE}/racecheck"]
    assert [(f["test"], f["other_tests"]) for f in gate["findings"]] == [
        ("tests/test_a.py::test_race", ["tests/test_a.py::test_late"])
    ]
    assert (list(gate["kernels_left_out"]), gate["counts"]["ran"]) == (["a"], 6)


@pytest.mark.parametrize(
    "tests",
    [
        "def test_host(): seen.append(1)\ndef test_b(): fakegpu.launch('a'); assert seen\n",
        "def test_host(): seen.append(1)\ndef test_b(): seen or pytest.skip(); fakegpu.launch('a')\n",
        SLOW.replace("1.1)", "1.1); seen.append(n); assert len(seen) == n + 1"),
    ],
)
def test_tests_that_need_each_other_are_checked_together(gpu_project, tests):
    judged = suite(gpu_project, "seen = []\n" + tests).run("--jobs", 2)
    gate = judged[f"{SUITE}/memcheck"]
    assert (gate["verdict"], gate["counts"]["ran"], gate["left_out"]) == ("passed", 2, {}), judged
    assert "Run again whole" in gate["notes"][0]


@pytest.mark.parametrize(("kernel", "again"), [("a", True), ("oob_write", False)])
def test_a_failure_under_the_check_survives_a_whole_run(gpu_project, kernel, again):
    tests = f"def test_host(): pass\ndef test_b(): fakegpu.launch('{kernel}'); assert not ({CHECKED})\n"
    gate = suite(gpu_project, tests).run()[f"{SUITE}/memcheck"]
    assert (gate["verdict"], bool(gate["notes"])) == ("failed", again)


def passed(count, seconds, launches=1):
    alike = {"outcome": Outcome.PASSED, "seconds": seconds, "calls": launches, "launches": launches}
    return tuple(TestResult(id=str(number), **alike) for number in range(count))


@pytest.mark.parametrize(
    ("ended", "to_go", "taken", "expected"),
    [
        (passed(100, 0.03), 100, (), 100),
        (passed(99, 0.03), 101, (), 0),  # not yet half
        (passed(100, 0.01), 100, (), 0),  # a short suite
        (passed(100, 0.03, launches=50), 100, (), 0),  # it keeps the GPU busy
        (passed(100, 0.03, launches=0), 100, (), 0),
        (passed(150, 0.03), 50, [str(number) for number in range(100)], 50),
        (passed(100, 0.03), 0, (), 0),  # the whole plain run is about to be known
    ],
)
def test_which_tests_start_early(ended, to_go, taken, expected):
    assert len(splitting.ripe(Glimpse(ended=ended, to_go=to_go, activity=Activity()), taken)) == expected


@pytest.mark.parametrize(
    ("tests", "left_out", "most", "gpus", "expected"),
    [
        (passed(200, 0.001), {}, 16, 1, 1),
        (passed(200, 0.04), {}, 16, 1, 4),
        (passed(200, 10), {}, 16, 1, 16),
        (passed(3, 100), {}, 16, 1, 3),
        (passed(200, 0.001, launches=50), {}, 16, 1, 4),
        (passed(200, 0.001, launches=50), {}, 16, 2, 8),
        (passed(200, 0.001, launches=50), {"k": "why"}, 16, 1, 1),
        ((), {}, 16, 1, 1),
    ],
)
def test_how_many_processes_pay(tests, left_out, most, gpus, expected):
    check = SimpleNamespace(launch_seconds=0.006, kernels_left_out=left_out)
    seen = Activity(kernels={"k": Launches(sum(test.launches for test in tests), True)})
    shares = splitting.split(tests, seen, check, most, gpus)
    assert len(shares) == expected
    assert sorted(test for share in shares for test in share) == sorted(test.id for test in tests)
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_shards_together_cover_the_suite_and_a_lost_one_is_missed(gpu_project):
    suite(gpu_project, launching("a", "b") + "def test_host(): pass\n")
    folders = [gpu_project.root.parent / f"shard-{n}" for n in (1, 2, 3)]
    for n, folder in enumerate(folders, 1):
        part = gpu_project.run("--shard", f"{n}/3", "--results", folder)
        assert (part.code, part.json["ok"]) == (0, False), part
    whole = gpu_project.status(*folders)
    assert (whole.code, whole[f"{SUITE}/tests"]["counts"]["ran"]) == (0, 3), whole
    assert set(gpu_project.status(*folders[:2]).verdicts.values()) == {"did-not-run no-evidence"}


@pytest.mark.parametrize("want", ["CUDA error: out of memory", "Failed: Timeout (>5.0s) from pytest-timeout."])
def test_running_short_among_neighbours_is_run_again_alone(project, want):
    project.write(
        "crowd.py",
        """
        import os, pathlib, sys, time
        mine = pathlib.Path(sys.argv[1])
        first = not mine.exists()
        mine.touch()
        while len(list(mine.parent.glob("*.here"))) < 2: time.sleep(0.05)
        sys.exit(os.environ["WANT"] if first else 0)
        """,
    )
    table = '[suite.{0}]\ncommand = ["{{python}}", "crowd.py", "{0}.here"]\ndevice = false\n'
    project.config(table.format("a") + table.format("b"))
    judged = project.run("--jobs", 2, WANT=want)
    assert judged.code == 0, judged
    assert "run again alone" in judged["default/a/tests"]["notes"][0]


def test_processes_are_spread_over_gpus_that_all_stay_visible(gpu_project):
    gpu_project.write(
        "wait.sh", 'touch "$CUDA_VISIBLE_DEVICES"; until [ -e 0,1 -a -e 1,0 ]; do sleep .1; done; fakegpu-launch a'
    )
    table = '[suite.{0}]\ncommand = ["sh", "wait.sh"]\nchecks = []\ntimeout = 20\n'
    gpu_project.config(table.format("a") + table.format("b"))
    assert gpu_project.run("--jobs", 2, FAKEGPU_DEVICES="2").code == 0
