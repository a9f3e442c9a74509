"""Which kernels each check looks at, and the flags that follow from the plain run."""

import json

import pytest

from tests.engine.little_suites import CHECKED, SUITE, launching, stored, suite

TOOLS = ["memcheck", "synccheck", "racecheck"]
FOREIGN = launching("foreign_race_bad_mask")
ALLOCATES = "def test_allocates(): fakegpu.touch(); fakegpu.call('cuMemFree_v2', fakegpu.make('cuMemAlloc_v2', 8))\n"
ITS_REASON = "it is an installed library's"


def verdicts(judged):
    return [judged.verdicts[f"{SUITE}/{tool}"] for tool in TOOLS]


def test_only_memcheck_looks_at_a_librarys_kernels(gpu_project):
    log = gpu_project.root.parent / "commands"
    tests = FOREIGN + launching("shared", "foreign_oob_write")
    judged = suite(gpu_project, tests, checks=TOOLS).run(FAKEGPU_COMMANDS=str(log))
    assert verdicts(judged) == ["failed", "passed", "passed"], judged
    assert judged[f"{SUITE}/memcheck"]["findings"][0]["foreign"]
    gate = judged[f"{SUITE}/racecheck"]
    assert gate["kernels_left_out"] == dict.fromkeys(("foreign_oob_write", "foreign_race_bad_mask"), ITS_REASON)
    assert (gate["kernels"], gate["foreign_kernels"]) == ({"shared": 1}, list(gate["kernels_left_out"]))
    assert gate["left_out"] == {"it launched no kernel that this check looks at": 2}
    filtered = [words for words in map(json.loads, log.read_text().splitlines()) if "kne=foreign_oob_write" in words]
    assert ["racecheck", "fault"] in [words[-2:] for words in filtered]


@pytest.mark.parametrize(("tests", "settings"), [(FOREIGN, ()), (FOREIGN + launching("own"), ['kernels = "all"'])])
def test_every_kernel_is_checked_if_none_is_the_projects_or_the_suite_says_so(gpu_project, tests, settings):
    assert verdicts(suite(gpu_project, tests, *settings, checks=TOOLS).run()) == ["passed", "failed", "failed"]


@pytest.mark.parametrize("more", ["", "def test_skips(): pytest.skip()\n", FOREIGN])
def test_a_check_with_nothing_to_look_at_starts_no_process_and_says_so(gpu_project, more):
    judged = suite(gpu_project, launching("a") + more, checks=["racecheck"]).run()
    gate = judged[f"{SUITE}/racecheck"]
    assert (judged.code, gate["counts"]["ran"], stored(gpu_project, "racecheck")["processes"]) == (0, 0, [])
    assert "shared memory" in gate["nothing_to_check"]
    assert gpu_project.status().code == 0


@pytest.mark.parametrize(
    ("more", "verdict"),
    [
        ("def test_child(): os.system('env -u LD_AUDIT fakegpu-launch race')", "failed"),
        ("def test_child(): os.system('true')", "passed"),
        ("fakegpu.launch('race')", "failed"),  # on import
        ("@pytest.mark.xfail\ndef test_known(): fakegpu.launch('shared'); 1/0", "passed"),
    ],
)
def test_but_it_runs_what_may_hold_something(gpu_project, more, verdict):
    judged = suite(gpu_project, launching("a") + more, checks=["racecheck"]).run()
    assert judged.verdicts[f"{SUITE}/racecheck"] == verdict, judged


def test_a_test_that_only_allocates_is_left_to_the_tools_that_look_at_memory(gpu_project):
    judged = suite(gpu_project, launching("shared") + ALLOCATES, checks=TOOLS).run()
    assert verdicts(judged) == ["passed"] * 3, judged
    assert [judged[f"{SUITE}/{tool}"]["counts"]["ran"] for tool in TOOLS] == [2, 1, 1]


@pytest.mark.parametrize(("other", "passes"), [(launching("a"), True), (ALLOCATES.replace("_all", "_2_all"), False)])
def test_a_shard_may_only_allocate_if_another_launches(gpu_project, other, passes):
    suite(gpu_project, other + ALLOCATES, checks=["synccheck"])
    for n in (1, 2):
        gpu_project.run("--shard", f"{n}/2", "--results", f"../r/{n}")
    judged = gpu_project.status("../r")
    assert (judged.verdicts[f"{SUITE}/synccheck"] == "passed") == passes, judged


def test_shards_may_each_have_nothing_to_look_at(gpu_project):
    suite(gpu_project, launching("a", "shared") + "def test_host(): pass\n", checks=["racecheck"])
    assert [gpu_project.run("--shard", f"{n}/3", "--results", f"../r/{n}").code for n in (1, 2, 3)] == [0, 0, 0]
    gate = gpu_project.status("../r")[f"{SUITE}/racecheck"]
    assert (gate["verdict"], gate["nothing_to_check"], gate["kernels"]) == ("passed", "", {"shared": 1})


def test_a_kernel_that_changes_hands_under_the_check_is_no_pass(gpu_project):
    own = "fakegpu.function('foreign', fakegpu.make('cuModuleLoadData', b''))"
    launch = f"fakegpu.call('cuLaunchKernel', {own}, *[1] * 6, 0, 0, 0, 0)"
    tests = f"def test_a(): fakegpu.launch('a'); {launch} if {CHECKED} else fakegpu.launch('foreign')"
    assert suite(gpu_project, tests, checks=["synccheck"]).run().verdicts[f"{SUITE}/synccheck"] == (
        "incomplete missing-tests"
    )


@pytest.mark.parametrize(("kernel", "line"), [("foreign_uninit", 2), ("uninit", None)])
def test_a_fault_in_a_librarys_kernel_names_the_python_line(gpu_project, kernel, line):
    suite(gpu_project, launching(kernel), checks=["initcheck"])
    judged = gpu_project.run(FAKEGPU_CALLER=f"test_it in {gpu_project.root}/tests/test_a.py:2")
    [finding] = judged[f"{SUITE}/initcheck"]["findings"]
    assert (finding["line"], finding["caller"], finding["count"]) == (line, "test_it in tests/test_a.py:2", 1)


def test_each_test_with_that_fault_is_traced(gpu_project):
    tests = "@pytest.mark.parametrize('n', range(2))\ndef test_it(n): fakegpu.launch('foreign_uninit')"
    suite(gpu_project, tests, checks=["initcheck"]).run(FAKEGPU_CALLER="test_it in tests/test_a.py:3")
    [process] = stored(gpu_project, "initcheck")["processes"]
    assert [finding["line"] for finding in process["readings"][0]["findings"]] == [3, 3]


def test_a_run_with_no_gpu_gate_says_so_though_its_policy_is_met(gpu_project):
    suite(gpu_project, launching("a"), "[policy.laptop]", 'optional = ["*"]')
    said = [gpu_project.gpugate("run", "--policy=laptop", FAKEGPU_DRIVER=mode) for mode in ("stub", "")]
    assert [(done.returncode, "No GPU gate ran" in done.stdout.splitlines()[-1]) for done in said] == [
        (0, True),
        (0, False),
    ]


@pytest.mark.parametrize(("gigabytes", "noted"), [(1, False), (2, True)])
def test_a_block_that_may_be_a_pool_is_reported(gpu_project, gigabytes, noted):
    pool = f"fakegpu.touch(); fakegpu.call('cuMemFree_v2', fakegpu.make('cuMemAlloc_v2', {gigabytes} << 30))\n"
    judged = suite(gpu_project, pool + launching("a")).run(FAKEGPU_MEMORY=str(8 << 30))
    assert (judged.code, judged[f"{SUITE}/tests"]["notes"]) == (0, [])
    assert ["If it is a pool" in note for note in judged[f"{SUITE}/memcheck"]["notes"]] == [True] * noted
