"""A second run mends what splitting or crowding broke, and never hides a fault."""

import pytest

from tests.engine.little_suites import ONCE, SUITE, launching, suite, suppressing

MEMCHECK = f"{SUITE}/memcheck"
HOST = "seen = []\ndef test_host(): seen.append(1)\n"
HALVES = "seen = []\n@pytest.mark.parametrize('n', range(2))\ndef test_half(n): time.sleep(2.1); {}; seen.append(n)\n"
NEIGHBOUR = '[suite.n]\ncommand = ["sh", "-c", "until [ -e once ]; do sleep .1; done"]\ndevice = false'


@pytest.mark.parametrize(
    "tests",
    [
        HOST + "def test_b(): fakegpu.launch('a'); assert seen\n",
        HOST + "def test_b(): seen or pytest.skip(); fakegpu.launch('a')\n",
        HOST + "def test_b(): fakegpu.touch(); seen and fakegpu.launch('a')\n",
        HOST + "def test_b(): fakegpu.launch('a'); seen or os.abort()\n",
        HOST + "def test_b(): fakegpu.launch('oob_read'); assert seen\n",  # which is suppressed
        HALVES.format("fakegpu.launch('a'); assert len(seen) == n"),
    ],
)
def test_tests_that_need_each_other_are_checked_together(gpu_project, tests):
    judged = suppressing(suite(gpu_project, tests), "oob_read").run("--jobs", 2)
    gate = judged[MEMCHECK]
    assert (gate["verdict"], gate["counts"]["ran"], gate["left_out"]) == ("passed", 2, {}), judged
    assert "Run again whole" in gate["notes"][0]


@pytest.mark.parametrize("tests", [HOST + "def test_b(): {}\n", HALVES])
def test_a_kernel_that_takes_two_tests_is_still_checked(gpu_project, tests):
    gate = suite(gpu_project, tests.format("fakegpu.launch('oob_write' if seen else 'a')")).run("--jobs", 2)[MEMCHECK]
    assert [finding["kernel"] for finding in gate["findings"]] == ["oob_write"]


@pytest.mark.parametrize(
    "tests",
    [
        "def test_b(): fakegpu.launch('a'); assert not once()",
        "def test_b(): fakegpu.launch('sticky' if once() else 'a')",
        "def test_b(): bad = once(); fakegpu.launch('api_error_leak' if bad else 'a'); assert not bad",
        "def test_b(): fakegpu.launch('oob_write' if once() else 'a'); assert seen",
        "def test_b(): fakegpu.launch('api_error' if once() else 'a')",  # which also loses the kernel `a`
    ],
)
def test_a_fault_that_comes_once_is_not_retried_away(gpu_project, tests):
    gate = suite(gpu_project, ONCE + HOST + tests).run("--jobs", 1, FAKEGPU_STICKY="sticky")[MEMCHECK]
    assert (gate["verdict"], gate["notes"]) == ("failed", [])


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


@pytest.mark.parametrize(
    ("other", "verdict"),
    [
        ("def test_other(): fakegpu.launch('a'); assert not first\n", "failed"),
        ("def test_other(): fakegpu.launch('oob_write' if first else 'a')\n", "failed"),
        (launching("oob_read"), "passed"),  # which is suppressed
    ],
)
def test_but_only_if_nothing_else_is_wrong(gpu_project, other, verdict):
    big = "def test_big():\n  fakegpu.launch('a')\n  if first: raise MemoryError\n"
    suite(gpu_project, ONCE + "first = once()\n" + other + big, NEIGHBOUR)
    assert suppressing(gpu_project, "oob_read").run("--jobs", 4)[MEMCHECK]["verdict"] == verdict
