"""`--reuse` and `cover`, end to end on the stand-in device."""

import json
import shutil
import time
from functools import partial

import pytest
from msgspec.structs import replace

from gpugate.model.evidence import Evidence
from gpugate.model.plan import Run
from gpugate.store import reader
from tests.engine.little_suites import CHECKED, SUITE, launching, stored, suite, suppressing

MEMCHECK, FENCE = f"{SUITE}/memcheck", f"{SUITE}/fence"

# The library under test. The tests only call it, so a change to it leaves their file as it is.
LIBRARY = """
import ctypes, os, subprocess
from fakegpu import call, make, touch

def run(name, size=120, offset=0, code=b"ret;", free=True, buffer=None):
    touch()
    buffer = buffer or make("cuMemAlloc_v2", size)
    kernel = make("cuModuleGetFunction", make("cuModuleLoadData", b".entry k() { %s }" % code), name.encode())
    values = ctypes.c_uint64(buffer), ctypes.c_int64(offset)
    call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, 0, (ctypes.c_void_p * 2)(*map(ctypes.addressof, values)), 0)
    call("cuCtxSynchronize")
    free and call("cuMemFree_v2", buffer)
    return buffer

def a(): run("fill")
def b(): run("scan")
def c(): run("sum")
"""
TESTS = "import library\n" + "".join(f"def test_{name}(): library.{name}()\n" for name in "abc")


def with_library(project, *settings, **options):
    suite(project, TESTS, *settings, **options).write(".gitignore", "gate-results\n")
    return change(project, "")


def change(project, code):
    project.write("tests/library.py", LIBRARY + code)
    return project


def kept(project, *words, name="earlier"):
    folder = project.root.parent / name
    project.run("--results", folder, *words)
    return folder


def reused(run, gate=MEMCHECK):
    return "".join(test["id"][-1] for test in run[gate]["tests"] if test.get("checked_at"))


def notes(run, gate=MEMCHECK):
    return "\n".join(run[gate]["notes"])


def configure(project, text):
    project.config((project.root / "gpugate.toml").read_text() + "\n" + text)


def age(folder, days):
    run = reader.unseal(folder, reader.PLAN, Run)
    (folder / reader.PLAN).write_bytes(reader.seal(replace(run, started=time.time() - days * 86400)))


def test_unchanged_work_starts_no_sanitizer_and_every_report_says_so(gpu_project):
    project = with_library(gpu_project, checks='["memcheck", "fence", "poison"]')
    commit = project.commit()
    earlier, commands = kept(project), project.root.parent / "commands"
    project.write("README.md", "A change")
    run = project.run("--reuse", earlier, FAKEGPU_COMMANDS=str(commands))
    assert run.code == 0 and all(
        "canary" in line or "--help" in line or "--version" in line for line in commands.open()
    )
    by_check = {gate["id"].split("/")[-1]: (gate["counts"]["ran"], gate["reused"]) for gate in run.json["gates"]}
    assert by_check == {"tests": (3, 0), "memcheck": (0, 3), "fence": (0, 3), "poison": (3, 0)}
    assert f"Reused 3 tests, last checked at commit {commit[:10]}" in notes(run) and "(today)" in notes(run)
    for report in ("summary.md", "report.html", "junit.xml"):
        assert "reused" in (project.root / "gate-results" / report).read_text().lower(), report
    assert "3 reused" in project.gpugate("status").stdout
    assert project.status().json["gates"] == run.json["gates"]


def test_a_changed_kernel_runs_its_tests_and_the_report_names_it(gpu_project):
    project = with_library(gpu_project)
    earlier = kept(project)
    run = change(project, "def b(): run('scan', code=b'trap;')").run("--reuse", earlier)
    assert (run.code, reused(run), run[MEMCHECK]["counts"]["ran"]) == (0, "ac", 1)
    assert "Not reused, since the code of scan changed: tests/test_a.py::test_b" in notes(run)


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("run('scan', size=2)", "fence"),
        ("run('scan', offset=4096)", "fence"),
        ("run('scan'); run('oob_write')", "memcheck"),
        ("run('scan'); subprocess.run(['fakegpu-launch', 'oob_write'])", "memcheck"),
    ],
)
def test_a_planted_fault_has_the_same_verdict_with_reuse_as_without(gpu_project, fault, check):
    project, gate = with_library(gpu_project, checks=f'["{check}"]'), f"{SUITE}/{check}"
    earlier = kept(project)
    change(project, f"def b(): {fault}")
    whole, short = project.run(), project.run("--reuse", earlier)
    assert whole[gate]["verdict"] == "failed" and short.verdicts == whole.verdicts
    assert [each["test"] for each in short[gate]["findings"]] == [each["test"] for each in whole[gate]["findings"]]


@pytest.mark.parametrize(
    ("code", "why"),
    [
        ("run('scan', offset=os.getpid() % 29 * 4, size=200 + os.getpid())", "differs from run to run"),
        ("run('scan'); subprocess.run('true')", "it starts a process"),
        ("call('cuIpcGetMemHandle', ctypes.create_string_buffer(64), run('scan', free=False))", "cuIpcGetMemHandle"),
        (f"run('scan'); ({CHECKED}) and 'GPUGATE_TRACE' in os.environ and run('more')", "no clean result"),
    ],
)
def test_a_doubt_runs_the_test(gpu_project, code, why):
    project = change(with_library(gpu_project), f"def b(): {code}")
    run = project.run("--reuse", kept(project))
    assert run.code == 0 and "a" in reused(run) and "b" not in reused(run) and why in notes(run), notes(run)


def test_a_test_runs_when_one_that_left_it_memory_changes(gpu_project):
    sharing = "def a(): global held; held = run('fill', free=False, offset={})\ndef c(): run('sum', buffer=held)"
    project = change(with_library(gpu_project), sharing.format(0))
    earlier = kept(project, "--jobs", "1")
    run = change(project, sharing.format(4)).run("--reuse", earlier, "--jobs", "1")
    assert (run.code, reused(run)) == (0, "b") and "uses device memory from tests/test_a.py::test_a" in notes(run)


WORKSPACE = """
held = None
def workspace(size):
    global held
    touch()
    return (held := held or make('cuMemAlloc_v2', size))
def a(): run('fill', buffer=workspace(128), free=False)
def b(): run('scan', buffer=workspace({0}), offset={0} - 4, free=False)
"""
BY_ADDRESS = """
def b():
    buffer = run('scan', size=256, free=False)
    if (buffer + 256) % (2 << 20) == 0: run('peel', buffer=buffer, offset={} - 128, free=False)
    call('cuMemFree_v2', buffer)
"""
SHARED_SET_UP = """
import functools
set_up = functools.cache(lambda: run('prepare', offset={} - 128))
def a(): set_up(), run('fill')
def b(): set_up(), run('scan')
"""


@pytest.mark.parametrize(
    ("code", "setting"),
    [(WORKSPACE, ""), (BY_ADDRESS, ""), (SHARED_SET_UP, 'fence = { leave_out = { "*test_a" = "slow" } }')],
    ids=["an earlier test's buffer", "a path that only the check takes", "a left-out test's set-up"],
)
def test_a_fault_that_a_tests_own_trace_does_not_explain_is_found(gpu_project, code, setting):
    project = change(with_library(gpu_project, setting, checks='["fence"]'), code.format(128))
    assert project.run("--jobs", "1").code == 0
    run = change(project, code.format(4096)).run("--reuse", "gate-results", "--jobs", "1")
    assert [finding["test"][-1] for finding in run[FENCE]["findings"]] == ["b"]


def test_work_that_a_host_test_switches_on_is_never_reused_away(gpu_project):
    code = "extra = []\ndef a(): extra.extend({})\ndef b(): run('scan'), [run('scan', offset=each) for each in extra]"
    project = change(with_library(gpu_project, checks='["fence"]'), code.format([]))
    assert project.run().code == 0
    run = change(project, code.format([4096])).run("--reuse", "gate-results")
    assert [finding["test"][-1] for finding in run[FENCE]["findings"]] == ["b"]


def test_a_buffer_in_a_structure_counts_though_the_tests_come_in_any_order(gpu_project):
    tests = """
import library, os, pytest
@pytest.mark.parametrize("case", sorted("abc", reverse=os.getenv("GPUGATE_TRACE") == "90"))
def test_view(case): library.use(100 if case == "b" else 0)
"""
    code = """
import functools
table = functools.cache(lambda: (touch(), make("cuMemAlloc_v2", {}))[1])
def use(offset): run("_Z4work4Viewl", buffer=table(), offset=offset, free=False)
"""
    project = change(suite(gpu_project, tests, checks='["fence"]'), code.format(120))
    earlier = kept(project)
    assert change(project, code.format(64)).run("--reuse", earlier).verdicts[FENCE] == "failed"


SCANS = "import library, pytest\n@pytest.mark.parametrize('n', range(5))\ndef test_scan(n): library.scan(n)\n"
CACHED_SIZE = """
first = {{}}
def scan(n):
    size = 128 if n == 3 else 8192
    if n == 3:
        {before}
    run("{kernel}", size, offset={last} - 4)
    if n == 3:
        {doubt}
"""
CACHED = "first.setdefault('size', size)"
UNSEEDED = "call('cuMemcpyHtoD_v2', b := make('cuMemAlloc_v2', 16), os.urandom(16), 16), call('cuMemFree_v2', b)"
CUDA_CHILD = "subprocess.run(['fakegpu-launch', 'child'])"


@pytest.mark.parametrize(
    ("kernel", "doubt", "unchanged"),
    [
        ("scan", "pass", 5),
        ("_Z4workPi4View", "pass", 5),
        ("scan", UNSEEDED, 4),
        ("_Z4workPi4View", UNSEEDED, 4),
        ("scan", CUDA_CHILD, 2),
    ],
    ids=["argument", "structure", "unseeded argument", "unseeded structure", "lost trace"],
)
def test_new_launches_run_with_the_first_and_last_earlier_test_of_their_kernel(gpu_project, kernel, doubt, unchanged):
    code = partial(CACHED_SIZE.format, kernel=kernel, before="pass", doubt=doubt)
    project = change(suite(gpu_project, SCANS, checks='["fence"]'), code(last="size"))
    earlier = kept(project)
    assert project.run("--reuse", earlier)[FENCE]["reused"] == unchanged
    run = change(project, code(last=CACHED)).run("--reuse", earlier, "-j1")
    assert run.verdicts[FENCE] == "failed" and "launches its kernel in a new way" in notes(run, FENCE)
    assert [test["id"][-2] for test in run[FENCE]["tests"] if test.get("checked_at")] == ["1", "4"]


IS_TRACED = "os.getenv('GPUGATE_TRACE')"


@pytest.mark.parametrize(
    ("first_step", "last"),
    [
        (f"assert not {IS_TRACED}", CACHED),
        (f"if {IS_TRACED}: return", CACHED),
        ("pass", f"(size if {IS_TRACED} == '90' else {CACHED})"),
    ],
    ids=["fails there", "returns early there", "as before in the first"],
)
def test_so_do_launches_that_the_traces_do_not_both_show(gpu_project, first_step, last):
    code = partial(CACHED_SIZE.format, kernel="scan", before=f"run('warm')\n        {first_step}", doubt="pass")
    project = change(suite(gpu_project, SCANS, checks='["fence"]'), code(last="size"))
    earlier = kept(project, "-j1")
    assert change(project, code(last=last)).run("--reuse", earlier, "-j1").verdicts[FENCE] == "failed"


SHARED_TABLE = """
import functools
table = functools.cache(lambda: (touch(), make("cuMemAlloc_v2", 4096))[1])
def a(): run("fill", buffer=table(), free=False)
"""
FREES = "def b(): run('scan'), table.cache_info().currsize and call('cuMemFree_v2', table())\n"
USES = "def c(): run('{}', buffer=table(), free=False)\n"


@pytest.mark.parametrize("kernel", ["sum", "_Z4work4Viewl"])
@pytest.mark.parametrize("before", [USES, FREES], ids=["a new free", "a new use"])
def test_a_use_after_another_tests_free_is_found(gpu_project, before, kernel):
    project = change(with_library(gpu_project, checks='["fence"]'), SHARED_TABLE + before.format(kernel))
    earlier = kept(project, "-j1")
    assert reused(project.run("--reuse", earlier, "-j1"), FENCE) == "abc"
    run = change(project, SHARED_TABLE + FREES + USES.format(kernel)).run("--reuse", earlier, "-j1")
    assert [(each["kind"], each["test"][-1]) for each in run[FENCE]["findings"]] == [("use-after-free", "c")]


def test_a_test_runs_when_a_buffer_that_it_may_reach_is_freed_sooner(gpu_project):
    code = """
held = []
def a(): held.extend([run("fill", free=False), run("fill", free=False)])
def b(): run("scan"), {}
def c(): run("sum", buffer=held[0], free=False)
def d(): run("other"), [call("cuMemFree_v2", each) for each in held]
"""
    project = suite(gpu_project, TESTS + "def test_d(): library.d()")
    earlier = kept(change(project, code.format("None")), "-j1")
    run = change(project, code.format("call('cuMemFree_v2', held.pop())")).run("--reuse", earlier, "-j1")
    assert (run.code, reused(run)) == (0, "d")


# The stand-in sanitizer reports the leaks that it is told of.
LEAKS = """
import atexit
held = []
def a(): held.append(run("fill", free=False, code=b"{}"))
atexit.register(lambda: "FAKEGPU_SESSION" in os.environ and open(os.environ["FAKEGPU_SESSION"] + "/events", "a")
    .write("l" * len(held)))
"""


def with_baseline(project):
    project.config('baseline = "known.toml"\n' + (project.root / "gpugate.toml").read_text())
    project.run()
    assert project.gpugate("baseline").returncode == 0
    return project


def test_a_known_leak_cannot_grow_in_a_new_test(gpu_project):
    project = with_baseline(change(with_library(gpu_project), LEAKS.format("ret;")))
    earlier = kept(project)
    project.write("tests/test_new.py", "import library\ndef test_new(): library.run('other')")
    assert reused(project.run("--reuse", earlier)) == "abc"
    project.write("tests/test_new.py", "import library\ndef test_new(): library.run('other', buffer=library.a())")
    run = project.run("--reuse", earlier, "-j1")
    assert run.code == 1 and "may add to its known leak" in notes(run)


@pytest.mark.parametrize("first_step", [CUDA_CHILD, f"run('other'); assert not {IS_TRACED}"], ids=["child", "failure"])
def test_nor_in_one_whose_trace_is_lost(gpu_project, first_step):
    project = with_baseline(change(with_library(gpu_project), LEAKS.format("ret;")))
    earlier = kept(project)
    work = f"{first_step}; held.append(run('other', free=False))"
    project.write("tests/test_new.py", f"from library import *\ndef test_new(): {work}")
    run = project.run("--reuse", earlier, "-j1")
    assert run.code == 1 and "may add to its known leak" in notes(run)


def test_a_known_leak_is_kept_when_another_folder_has_some_of_its_tests(gpu_project):
    leaky = LEAKS.format("ret;").replace("def a()", "def b()")
    project = with_baseline(change(with_library(gpu_project), leaky))
    age(kept(project, "-j1", name="both/leaky"), days=1)
    both = kept(change(project, ""), "-j1", name="both/mended").parent
    run = change(project, leaky).run("--reuse", both, "-j1")
    assert (run.code, len(run[MEMCHECK]["known"])) == (0, 1)


def test_a_leak_under_cover_comes_with_a_note(gpu_project):
    code = LEAKS.format("ret;") + "def c(): b(), __import__('time').sleep(1), call('cuMemFree_v2', held.pop())"
    run = change(with_library(gpu_project, "memcheck = { cover = true }"), code).run("-j1")
    assert run.code == 1 and "a test that `cover` left out frees this memory" in notes(run)


@pytest.mark.parametrize(("frees", "verdict"), [("held.pop()", "passed"), ("held[0]", "failed")])
def test_memory_that_a_reused_test_frees_is_no_leak(gpu_project, frees, verdict):
    code = LEAKS + "def c(): run('sum'), held and call('cuMemFree_v2', {})"
    project = change(with_library(gpu_project), code.format("ret;", "held.pop()"))
    earlier = kept(project, "-j1")
    run = change(project, code.format("nop;", frees)).run("--reuse", earlier, "-j1")
    assert run.verdicts[MEMCHECK] == verdict and "memory stays allocated that these free" in notes(run)
    assert "no clean result" not in notes(run)


@pytest.mark.parametrize(
    "code",
    [
        "def b(): run('fill', size={})\ndef c(): held and run('scan', buffer=held.pop())",
        "a()\ndef a(): run('other', size={})\ndef c(): run('sum'), call('cuMemFree_v2', held.pop())",
        "def b(): held or a(), run('scan', size={})\ndef c(): held or a(), call('cuMemFree_v2', held.pop())",
    ],
    ids=["that it also uses", "from before the first test", "that the first test to run allocates"],
)
def test_nor_is_other_memory_that_it_frees(gpu_project, code):
    project = change(with_library(gpu_project), LEAKS.format("ret;") + code.format(120))
    earlier = kept(project, "-j1")
    run = change(project, LEAKS.format("ret;") + code.format(240)).run("--reuse", earlier, "-j1")
    assert run.code == 0 and "memory stays allocated that these free" in notes(run)


def test_a_known_finding_is_checked_again_when_its_file_changes(gpu_project):
    project = change(with_library(gpu_project), "def b(): run('oob_write')")
    project.write("k.cu", "out[n] = 1;\n")
    project.env["FAKEGPU_SOURCE"] = "k.cu:1"
    earlier = kept(with_baseline(project))
    assert reused(project.run("--reuse", earlier)) == "abc"
    project.write("k.cu", "result[n] = 1;\n")
    run = project.run("--reuse", earlier)
    assert (run.code, reused(run)) == (1, "ac") and "a file that its known finding names" in notes(run)


def test_a_failure_holds_beside_a_later_attempt_and_in_damaged_evidence(gpu_project):
    code = f"def b(): run('scan'); assert not (os.getenv('UNLUCKY') and {CHECKED})"
    project, both = change(with_library(gpu_project), code), gpu_project.root.parent / "both"
    job = {"GITHUB_RUN_ID": "7", "GITHUB_JOB": "device"}
    project.run("--results", both / "1", UNLUCKY="1", GITHUB_RUN_ATTEMPT="1", **job)
    project.run("--results", both / "2", GITHUB_RUN_ATTEMPT="2", **job)
    assert reused(project.run("--reuse", both / "2")) == "abc"
    assert "b" not in reused(project.run("--reuse", both))
    (both / "1/gates" / MEMCHECK / reader.EVIDENCE).write_text("{")
    run = project.run("--reuse", both)
    assert reused(run) == "" and "evidence.json cannot be used" in notes(run)


def test_a_result_from_uncommitted_changes_says_so(gpu_project):
    project = with_library(gpu_project)
    commit = project.commit()
    earlier = kept(change(project, "def b(): run('other')"))
    assert f"at commit {commit[:10]} with uncommitted changes on" in notes(project.run("--reuse", earlier))


def test_a_suite_that_ran_again_whole_is_traced_whole(gpu_project):
    code = """
import time
state = dict(offset=0)
def a(): state['offset'] = {}
def b(): state['ready'] = run('fill'), time.sleep(1.5)
def c(): run('scan', offset=state['offset']), 'ready' in state and run('scan'), time.sleep(1.5)
"""
    project = change(with_library(gpu_project, checks='["fence"]'), code.format(0))
    assert "Run again whole" in notes(project.run("-j2"), FENCE)
    assert reused(project.run("-j2", "--reuse", "gate-results"), FENCE) == "bc"
    assert change(project, code.format(4096)).run("-j2", "--reuse", "gate-results").verdicts[FENCE] == "failed"


def test_a_compiler_or_a_pinned_block_that_a_library_keeps_ties_no_tests_together(gpu_project):
    code = """
import functools
start_up = functools.cache(lambda: (touch(), subprocess.run('true'), make('cuMemHostAlloc', 8, 0))[-1])
def work(name):
    pinned, buffer = start_up(), run(name, free=False)
    call('cuMemcpyDtoHAsync_v2', pinned, buffer, 1, 0), call('cuMemFree_v2', buffer)
a, b, c = (functools.partial(work, name) for name in ('fill', 'scan', 'sum'))
"""
    project = change(with_library(gpu_project), code)
    assert reused(project.run("--reuse", kept(project))) == "bc"


def test_the_traces_never_run_beside_a_suites_only_check(gpu_project):
    tests = """
def test_a():
    note = lambda: print('GPUGATE_TRACE' in os.environ, file=open('runs', 'a'))
    note(), fakegpu.launch('scan'), time.sleep(1), note()
"""
    assert suite(gpu_project, tests).run("--jobs", "4").code == 0
    assert (gpu_project.root / "runs").read_text().split() == ["False"] * 4 + ["True"] * 4


def test_the_traces_do_not_wait_for_checks_that_run_side_by_side(gpu_project):
    tests = """
def test_a():
    fakegpu.launch('scan')
    if 'GPUGATE_TRACE' in os.environ:
        open('traced', 'w').close()
    for _ in range(300 * os.path.exists('plain')):
        if os.path.exists('traced'):
            return
        time.sleep(0.1)
    open('plain', 'x').close()
"""
    assert suite(gpu_project, tests, checks='["memcheck", "fence"]').run("--jobs", "4").code == 0


def test_a_finding_before_the_first_test_spoils_them_all(gpu_project):
    project = with_library(gpu_project, checks='["fence"]')
    project.write("tests/conftest.py", "import library\nlibrary.run('warm_up', offset=4096)")
    assert project.run().code == 1
    project.write("tests/conftest.py", "import library\nlibrary.run('warm_up')")
    run = project.run("--reuse", "gate-results")
    assert (run.code, reused(run, FENCE)) == (0, "")


@pytest.mark.parametrize("file", ["tests/test_a.py", "tests/conftest.py"])
def test_a_changed_test_file_runs_its_tests(gpu_project, file):
    project = with_library(gpu_project)
    earlier = kept(project)
    with (project.root / file).open("a") as opened:
        opened.write("# a comment\n")
    run = project.run("--reuse", earlier)
    assert (run.code, reused(run)) == (0, "") and "its file changed" in notes(run)


@pytest.mark.parametrize("setting", ['memcheck = { flags = ["--padding", "64"] }', 'env = { A = "1" }'])
def test_other_flags_or_variables_reuse_nothing(gpu_project, setting):
    project = with_library(gpu_project)
    earlier = kept(project)
    configure(project, setting)
    run = project.run("--reuse", earlier)
    assert (run.code, reused(run)) == (0, "") and "Nothing was reused" in notes(run)


@pytest.mark.parametrize(
    ("code", "env"),
    [
        ("def b(): run('oob_write')", {}),
        ("def b(): run('scan'); assert 'FAKEGPU_SESSION' not in os.environ", {}),
        ("", {"FAKEGPU_SANITIZER": "wsl2"}),
        ("", {"FAKEGPU_SANITIZER": "blind"}),
    ],
)
def test_a_result_that_is_not_clean_is_never_reused(gpu_project, code, env):
    project = change(with_library(gpu_project), code)
    first = project.run(**env)
    again = project.run("--reuse", "gate-results", **env)
    assert first.code == again.code != 0 and again.verdicts == first.verdicts and "b" not in reused(again)
    assert "b" not in reused(project.run("--reuse", "gate-results"))


def test_a_known_finding_is_carried_along_until_the_baseline_drops_it(gpu_project):
    project = with_baseline(change(with_library(gpu_project), "def b(): run('oob_write')"))
    for _ in range(2):
        run = project.run("--reuse", "gate-results")
        assert (run.code, reused(run), len(run[MEMCHECK]["known"]), run.json["warnings"]) == (0, "abc", 1, [])
    project.write("known.toml", "")
    assert project.status().code == 1
    run = project.run("--reuse", "gate-results")
    assert run.code == 1 and "b" not in reused(run)


def test_a_finding_comes_back_when_its_suppression_goes(gpu_project):
    project = suppressing(change(with_library(gpu_project), "def b(): run('oob_write')"), "oob_write")
    earlier = kept(project)
    assert reused(project.run("--reuse", earlier)) == "abc"
    project.write("known.toml", "")
    assert project.run("--reuse", earlier).code == 1


def test_a_result_keeps_its_first_date_and_a_policy_bounds_its_age(gpu_project):
    project = with_library(gpu_project, "[policy.fresh]\nmax_reuse_days = 5\n[policy.never]\nreuse = false")
    age(first := kept(project), days=9)
    second = kept(project, "--reuse", first, name="second")
    assert "(9 days ago)" in notes(project.run("--reuse", second))
    for policy, why in {"fresh": "too old for the policy", "never": "the policy never forbids it"}.items():
        assert project.status(second, "--policy", policy).verdicts[MEMCHECK] == "incomplete reuse-refused"
        run = project.run("--reuse", second, "--policy", policy)
        assert (run.code, reused(run)) == (0, "") and why in notes(run)


def test_the_newest_of_two_results_is_taken(gpu_project):
    project = with_library(gpu_project)
    push, schedule = (kept(project, name=f"both/{name}") for name in ("push", "schedule"))
    for old, new in ((push, schedule), (schedule, push)):
        age(old, days=9), age(new, days=0)
        assert "(today)" in notes(project.run("--reuse", push.parent))


def test_a_folder_that_cannot_be_used_is_a_note(gpu_project):
    project = with_library(gpu_project)
    cut, damaged = kept(project), project.root.parent / "damaged"
    shutil.copytree(cut, damaged)
    (cut / reader.PLAN).write_text("{")
    file = damaged / "gates" / MEMCHECK / reader.EVIDENCE
    file.write_bytes(file.read_bytes().replace(b"test_a", b"test_x"))
    for folder in (cut, damaged, "missing"):
        run = project.run("--reuse", folder)
        assert (run.code, reused(run)) == (0, "") and "Nothing was reused" in notes(run), folder


def test_a_change_cannot_bring_its_own_folder(gpu_project):
    project = with_library(gpu_project)
    project.git("tag", "base", project.commit())
    from_base = kept(project)
    project.write("README.md", "A change")
    project.commit()
    from_change = kept(project, name="from change")
    shutil.copytree(from_base, project.root / "committed")
    project.commit()
    outcomes = {
        from_change: "is not from a commit of base",
        "committed": "is part of the change",
        from_base: "Reused 3",
    }
    for folder, said in outcomes.items():
        assert said in notes(project.run("--reuse", folder, "--policy-from", "base"))


def test_shards_prove_that_every_test_was_run_or_reused(gpu_project):
    project, results = with_library(gpu_project), gpu_project.root.parent / "now"
    for shard in "12":
        kept(project, "--shard", f"{shard}/2", name=f"earlier/{shard}")
    change(project, "def b(): run('scan', code=b'trap;')")
    for shard in "123":
        kept(project, "--shard", f"{shard}/3", "--reuse", results.parent / "earlier", name=f"now/{shard}")
    merged = project.status(results)
    assert (merged.code, reused(merged), merged[MEMCHECK]["counts"]["ran"]) == (0, "ac", 1)

    name = f"gates/{MEMCHECK}/{reader.EVIDENCE}"
    for folder in results.iterdir():
        (folder / name).write_bytes(reader.seal(replace(reader.unseal(folder, name, Evidence), reused=())))
    assert project.status(results).verdicts[MEMCHECK] == "incomplete missing-tests"


def test_a_suite_can_do_without_fingerprints(gpu_project):
    project = change(
        with_library(gpu_project, "reuse = false"), "assert 'GPUGATE_TRACE' not in os.environ or open('traced', 'w')"
    )
    run = project.run("--reuse", kept(project))
    assert (run.code, reused(run)) == (0, "") and not (project.root / "traced").exists()


def test_a_serial_suite_is_reused_whole_or_not_at_all(gpu_project):
    project = with_library(gpu_project, "serial = true")
    earlier = kept(project)
    assert reused(project.run("--reuse", earlier)) == "abc"
    assert reused(change(project, "def b(): run('other')").run("--reuse", earlier)) == ""


def test_cover_runs_the_cheapest_tests_that_launch_every_kernel(gpu_project):
    tests = (
        launching("fill", "scan") + "def test_slow(): fakegpu.launch('fill'), fakegpu.launch('scan'), time.sleep(1)\n"
    )
    tests += "def test_rare(): fakegpu.launch('oob_write'), time.sleep(1)\n"
    run = suite(gpu_project, tests, "memcheck = { cover = true }").run()
    assert run[MEMCHECK]["verdict"] == "failed" and run[MEMCHECK]["counts"]["ran"] == 3
    assert list(stored(gpu_project, "memcheck")["left_out"]) == ["tests/test_a.py::test_slow"]
    assert "cover" in json.dumps(run[MEMCHECK]["left_out"])


def test_a_reused_test_still_covers_its_kernels(gpu_project):
    project = with_library(gpu_project, "memcheck = { cover = true }")
    earlier = kept(change(project, "def b(): a(), __import__('time').sleep(1)"))
    run = project.run("--reuse", earlier)
    assert (run.code, reused(run), run[MEMCHECK]["counts"]["ran"]) == (0, "ac", 0)
    assert list(stored(project, "memcheck")["left_out"]) == ["tests/test_a.py::test_b"]


def test_cover_keeps_a_test_that_starts_a_process_and_all_of_a_serial_suite(gpu_project):
    tests = launching("fill") + "def test_again(): test_fill(), time.sleep(1)\n"
    tests += "def test_parent(): test_again(), subprocess.run('true')\n"
    suite(gpu_project, tests, "memcheck = { cover = true }").run()
    assert list(stored(gpu_project, "memcheck")["left_out"]) == ["tests/test_a.py::test_again"]
    run = suite(gpu_project, tests, "serial = true", "memcheck = { cover = true }").run()
    assert run[MEMCHECK]["counts"]["ran"] == 3 and "cover` has no effect" in run.json["warnings"][0]
