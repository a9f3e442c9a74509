"""The cases of real GoogleTest and Catch2 programs are tests, on the stand-in device."""

import json
import os
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.tools import needs_cmake, require

pytestmark = needs_cmake

PLAIN, MEMCHECK, RACECHECK = "v/s/tests", "v/s/memcheck", "v/s/racecheck"

# What a case does is read from the variable of its name, so that one build serves every test.
ACTIONS = r"""
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>
#include <unistd.h>
typedef unsigned long Word;
extern "C" int cuInit(unsigned), cuDevicePrimaryCtxRetain(Word *, int), cuCtxSetCurrent(Word),
    cuModuleLoadData(Word *, const void *), cuModuleGetFunction(Word *, Word, const char *),
    cuMemAlloc_v2(Word *, size_t), cuMemFree_v2(Word), cuCtxSynchronize(),
    cuLaunchKernel(Word, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Word, void **, void **);

static void launch(const std::string &name) {
    Word context, module, function, buffer, offset = name == "oob_write" ? 120 : 0;
    void *arguments[] = {&buffer, &offset};
    cuInit(0), cuDevicePrimaryCtxRetain(&context, 0), cuCtxSetCurrent(context), cuModuleLoadData(&module, "");
    cuModuleGetFunction(&function, module, name.c_str()), cuMemAlloc_v2(&buffer, 120);
    cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, 0, arguments, 0), cuCtxSynchronize(), cuMemFree_v2(buffer);
}

static void note(const char *name) { fprintf(fopen(getenv("NOTES"), "a"), "%s %d\n", name, getpid()); }

static std::string act(const char *variable) {
    static FILE *child;
    std::istringstream words(getenv(variable) ? getenv(variable) : "");
    for (std::string word; words >> word;) {
        if (word == "if-checked") { if (!getenv("FAKEGPU_SESSION")) break; }
        else if (word == "skip" || word == "fail") return word;
        else if (word == "crash") abort();
        else if (word == "quit") _exit(0);
        else if (word == "give-up") exit(77);
        else if (word == "hang") sleep(600);
        else if (word == "nap") usleep(1200000);
        else if (word == "talk") puts("NaN");
        else if (word == "mark") system("od -An -N8 -tu8 \"$GPUGATE_MARK\" >> marks");
        else if (word == "start-cuda") cuInit(0);
        else if (word == "chatter") for (int i = 0; i < 110000; i++) cuInit(0);
        else if (word == "traced") { if (getenv("GPUGATE_TRACE")) note(variable); }
        else if (word == "once") { if (system("mkdir once")) break; }
        else if (word == "starve") { Word held; cuMemAlloc_v2(&held, 600 << 20), cuMemAlloc_v2(&held, 600 << 20); }
        else if (word == "hide") system("env -u LD_AUDIT fakegpu-launch oob_write");
        else if (word == "spawn") system("true");
        else if (word == "hide-once") { static int status = system("env -u LD_AUDIT fakegpu-launch oob_write"); }
        else if (word == "child") child = popen("cat", "w");
        else if (word == "reap") pclose(child);
        else if (word == "daemon") system("setsid env -i sleep 600 >/dev/null 2>&1 & echo $! > daemon");
        else if (word == "stop-daemon") system("p=$(cat daemon); kill $p; while test -e /proc/$p; do sleep .01; done");
        else if (word == "ignore-children") signal(SIGCHLD, SIG_IGN);
        else launch(word);
    }
    return "";
}
"""

GOOGLETEST = """
#include <gtest/gtest.h>
#define ACT(name) auto word = act(name); if (word == "skip") GTEST_SKIP() << "no fp8"; EXPECT_NE(word, "fail")
struct S : testing::Test {
    static void SetUpTestSuite() { act("SET_UP"); }
    static void TearDownTestSuite() { act("TEAR_DOWN"); }
};
TEST_F(S, a) { ACT("A"); }
TEST_F(S, b) { ACT("B"); }
TEST_F(S, c) { ACT("C"); }
struct P : testing::TestWithParam<std::string> {};
TEST_P(P, d) { ACT("D"); }
INSTANTIATE_TEST_SUITE_P(Odd, P, testing::Values("\\xff (1 ms)"));
#ifdef MORE
TEST(More, DISABLED_off) {}
TEST(More, dies) {
    static bool forked;  // clone() runs no such handler
    pthread_atfork([] { forked = true; }, nullptr, nullptr);
    EXPECT_DEATH(abort(), "");
    EXPECT_EQ(forked, getenv("FAKEGPU_SESSION") != nullptr);
}
int main(int count, char **words) {
    puts("A banner.\\n  with_a_line");
    testing::InitGoogleTest(&count, words);
    testing::FLAGS_gtest_death_test_style = "threadsafe";
    if (getenv("OWN_FILTER")) testing::FLAGS_gtest_filter = "S.*";
    auto &listeners = testing::UnitTest::GetInstance()->listeners();
    if (getenv("OWN_PRINTER")) delete listeners.Release(listeners.default_result_printer());
    int status = RUN_ALL_TESTS();
    return act("AT_EXIT") == "fail" ? 1 : status;
}
#endif
"""

CATCH2 = r"""
#ifndef SKIP
#define SKIP(why)
#endif
#define ACT(name) auto word = act(name); if (word == "skip") { SKIP("no fp8"); } CHECK(word != "fail")
TEST_CASE("S.a", "[first]") { ACT("A"); }
TEST_CASE("S.b", "[second]") { SECTION("inner") { ACT("B"); } }
TEST_CASE("S.c") { ACT("C"); }
TEST_CASE("#d, \"odd\" [é] \\ <&>") { ACT("D"); }
TEST_CASE("hidden", "[.]") { FAIL(); }
"""
LAST = {"googletest": "Odd/P.d/0", "catch2-2": '#d, "odd" [é] \\ <&>', "catch2-3": '#d, "odd" [é] \\ <&>'}


def catch2_3():
    prefix = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "gpugate-tests/catch2")
    if not (prefix / "lib/libCatch2Main.so").exists():
        require("micromamba")
        subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "catch2=3.16"], check=True)
    return [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lCatch2Main", "-lCatch2"]


@pytest.fixture(scope="session")
def build(tmp_path_factory, standin_env):
    folder, driver = tmp_path_factory.mktemp("programs"), standin_env["LD_LIBRARY_PATH"].split(os.pathsep)[0]

    def program(kind):
        if (folder / kind).exists():
            return folder / kind
        if kind == "catch2-3":
            source, flags = f"#include <catch2/catch_test_macros.hpp>{CATCH2}", catch2_3()
        elif kind == "catch2-2":
            source, flags = f"#include <catch2/catch.hpp>{CATCH2}", ["-lCatch2WithMain"]
        else:
            source, flags = GOOGLETEST, ["-DMORE" if kind == "more" else "-lgtest_main", "-lgtest"]
        if kind != "catch2-3" and not Path("/usr/include", "catch2" if "catch2" in kind else "gtest").exists():
            pytest.skip("needs GoogleTest and Catch2 2 (Debian: libgtest-dev, catch2)")
        (folder / f"{kind}.cpp").write_text(ACTIONS + source)
        subprocess.run(["g++", "-o", kind, f"{kind}.cpp", *flags, f"-L{driver}", "-lcuda"], cwd=folder, check=True)
        return folder / kind

    return program


def under_ctest(project, program, *settings, more="", checks='["memcheck"]', ctest="[]"):
    """The CTest test is `s`, so that its cases have the ids that they have in the command suite `s`."""
    project.write("tests/CTestTestfile.cmake", f"add_test(s [[{program[0]}]])\n{more}")
    arguments = json.dumps(["--test-dir", "tests", *json.loads(ctest)])
    project.config("\n".join(["[variant.v]", "[suite.s]", f"ctest = {arguments}", f"checks = {checks}", *settings]))
    return project


def as_command(project, program, *settings, checks='["memcheck"]'):
    command = json.dumps([*map(str, program)])
    project.config("\n".join(["[variant.v]", "[suite.s]", f"command = {command}", f"checks = {checks}", *settings]))
    return project


every_framework = pytest.mark.parametrize("kind", LAST)
every_runner = pytest.mark.parametrize("suite", [under_ctest, as_command])


def outcomes(gate):
    return {test["id"].removeprefix("s::"): test["outcome"] for test in gate["tests"]}


@every_framework
@every_runner
def test_launches_and_findings_are_tied_to_their_case_in_one_process(gpu_project, build, suite, kind, tmp_path):
    project = suite(gpu_project, [build(kind)], checks='["memcheck", "racecheck", "fence"]')
    project.env |= {"A": "k k", "B": "oob_write", "D": "race", "FAKEGPU_COMMANDS": str(tmp_path / "commands")}
    judged = project.run(GTEST_FILTER="S.a", GTEST_TOTAL_SHARDS="4", GTEST_SHARD_INDEX="0", GTEST_BRIEF="1")
    launches = {test["id"]: test.get("launches", 0) for test in judged[PLAIN]["tests"]}
    assert launches == {"s::S.a": 2, "s::S.b": 1, "s::S.c": 0, f"s::{LAST[kind]}": 1}, judged
    assert judged[PLAIN]["notes"] == []
    for gate, case in {MEMCHECK: "S.b", RACECHECK: LAST[kind], "v/s/fence": "S.b"}.items():
        assert [(f["test"], f["case"], f["other_tests"]) for f in judged[gate]["findings"]] == [
            (f"s::{case}", case, [])
        ]
    assert (list(outcomes(judged[RACECHECK])), judged[MEMCHECK]["counts"]["left_out"]) == ([LAST[kind]], 1)
    assert (tmp_path / "commands").read_text().count(f'"{build(kind)}"') == 2

    alone = project.judged(*judged[RACECHECK]["findings"][0]["reproduce"][1:])
    assert (alone.code, list(outcomes(alone[PLAIN])), len(alone[RACECHECK]["findings"])) == (1, [LAST[kind]], 1)


@every_framework
@every_runner
def test_a_crash_costs_one_case(gpu_project, build, suite, kind):
    judged = suite(gpu_project, [build(kind)], checks="[]").run(A="fail", B="crash", C="k")
    crashed = "unfinished" if kind == "googletest" else "failed"
    assert outcomes(judged[PLAIN]) == {"S.a": "failed", "S.b": crashed, "S.c": "passed", LAST[kind]: "passed"}, judged
    assert '"fail"' in judged[PLAIN]["tests"][0]["message"]
    assert "s::S.b" in judged[PLAIN]["detail"]


@every_framework
def test_a_case_that_exits_is_missed(gpu_project, build, kind):
    judged = under_ctest(gpu_project, [build(kind)], checks="[]").run(A="k", B="quit")
    assert judged.verdicts[PLAIN] == "incomplete missing-tests", judged
    assert judged[PLAIN]["detail"] == "1 never reported: s::S.b"


@pytest.mark.parametrize("kind", ["googletest", "catch2-3"])
def test_skips_are_counted_and_reach_junit_with_their_reason(gpu_project, build, kind):
    project = under_ctest(gpu_project, [build(kind)], "max_skips = 1", checks="[]")
    judged = project.run(A="k", B="skip", C="skip")
    assert judged[PLAIN]["detail"] == "2 skipped where 1 may: s::S.b, s::S.c", judged
    junit = ElementTree.parse(project.root / "gate-results/junit.xml")
    assert junit.find(".//testcase[@name='s::S.b']/skipped").get("message") == "skipped: no fp8"
    assert project.run("--test", "s::S.b", B="skip").verdicts[PLAIN] == "did-not-run all-skipped"


@pytest.mark.parametrize(
    ("setting", "detail"),
    [
        ('require = ["s", "*S.a"]', ""),
        ('require = ["s::*"]', "required, but skipped: s::S.b"),
        ('require = ["*S.z"]', "required, but absent: *S.z"),
    ],
)
def test_a_program_or_its_cases_can_be_required(gpu_project, build, setting, detail):
    judged = under_ctest(gpu_project, [build("googletest")], setting, checks="[]").run(A="k", B="skip")
    assert (judged.code, judged[PLAIN]["detail"]) == (3 if detail else 0, detail)


def test_the_name_of_a_ctest_test_stands_for_its_cases(gpu_project, build):
    other = "add_test(other fakegpu-launch k)"
    project = under_ctest(gpu_project, [build("googletest")], 'memcheck.leave_out = { s = "slow" }', more=other)
    judged = project.run(A="oob_write")
    assert (judged.code, judged[MEMCHECK]["left_out"]) == (0, {"slow": 4}), judged
    assert judged[PLAIN]["notes"] == ["Counted as one test each, with no GoogleTest or Catch2 cases listed: other"]
    assert list(outcomes(project.run(PLAIN, "--test", "s", A="k")[PLAIN])) == ["S.a", "S.b", "S.c", "Odd/P.d/0"]


@every_runner
def test_cases_are_sharded_and_left_out(gpu_project, build, suite, tmp_path):
    project = suite(gpu_project, [build("googletest")], 'memcheck.leave_out = { "*S.b" = "known" }')
    project.env |= {"A": "k", "B": "oob_write", "C": "k", "D": "k"}
    parts = [project.run("--shard", f"{n}/2", "--results", tmp_path / "parts" / str(n)) for n in (1, 2)]
    assert [(part.code, "2 tests ran" in part.stderr) for part in parts] == [(0, True)] * 2
    whole = project.status(tmp_path / "parts")
    assert (whole.code, whole[MEMCHECK]["counts"]["ran"], whole[MEMCHECK]["left_out"]) == (0, 3, {"known": 1}), whole


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("googletest", ["--gtest_filter=S.*-*.c", "--gtest_color=yes", "--gtest_brief=1", "--gtest_repeat=2"]),
        ("catch2-2", ["-s", "[first],[second]", "-r", "junit"]),
        ("catch2-3", ["-s", "[first],[second]", "--reporter=junit", "-d", "no"]),
        ("catch2-3", ["S.*", "~S.c"]),
    ],
)
def test_the_programs_own_selection_holds(gpu_project, build, kind, words):
    project = as_command(gpu_project, [build(kind), *words], 'memcheck.leave_out = { "*.a" = "known" }')
    judged = project.run(A="oob_write", B="k", C="fail")
    assert (judged.code, list(outcomes(judged[PLAIN])), list(outcomes(judged[MEMCHECK]))) == (
        0,
        ["S.a", "S.b"],
        ["S.b"],
    )


@every_runner
def test_a_program_with_its_own_main(gpu_project, build, suite):
    project = suite(gpu_project, [build("more")])
    judged = project.run(SET_UP="k", A="k")
    tests = {test["id"]: test for test in judged[PLAIN]["tests"]}
    assert (judged.code, len(tests), tests["s::More.dies"]["outcome"]) == (0, 6, "passed"), judged
    assert (tests["s::S.a"]["launches"], tests["s::S.a"]["fixture_launches"]) == (2, 1)
    assert tests["s::More.DISABLED_off"]["message"] == "it is disabled"
    late = project.run(PLAIN, A="k", AT_EXIT="fail")
    assert (late.code, late[PLAIN]["detail"][:3]) == (1, "s: ")


@pytest.mark.parametrize("env", ["OWN_FILTER=1", "OWN_PRINTER=1", "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=0"])
def test_a_program_that_cannot_be_divided_stays_one_test(gpu_project, build, env):
    properties = f'set_tests_properties(s PROPERTIES ENVIRONMENT "{env}")'
    judged = under_ctest(gpu_project, [build("more")], more=properties, checks="[]").run(SET_UP="k")
    assert (judged.code, outcomes(judged[PLAIN]), len(judged[PLAIN]["notes"])) == (0, {"s": "passed"}, 1), judged


@pytest.mark.parametrize(
    ("properties", "actions", "verdict", "seen"),
    [
        ("FAIL_REGULAR_EXPRESSION NaN", "talk", "failed", ["passed"] * 3),
        ("SKIP_REGULAR_EXPRESSION NaN", "talk", "did-not-run all-skipped", ["skipped"] * 3),
        ("SKIP_REGULAR_EXPRESSION SKIPPED", "skip", "passed", ["passed", "skipped", "passed"]),
        ("SKIP_RETURN_CODE 77", "give-up", "passed", ["passed", "skipped", "skipped"]),
        ("TIMEOUT 3", "hang", "failed", ["passed", "unfinished", "passed"]),
        ("WILL_FAIL ON", "fail", "passed", ["passed"]),
        ("ENVIRONMENT GTEST_FILTER=S.a", "fail", "passed", ["passed"]),
    ],
)
def test_the_ctest_tests_properties_hold(gpu_project, build, properties, actions, verdict, seen):
    more = f"set_tests_properties(s PROPERTIES {properties})"
    judged = under_ctest(gpu_project, [build("googletest")], more=more, checks="[]").run(A="k", B=actions)
    assert (judged.verdicts[PLAIN], [*outcomes(judged[PLAIN]).values()][:3]) == (verdict, seen), judged


@pytest.mark.parametrize(("kind", "word"), [("googletest", "--gtest_filter=S.b"), ("catch2-3", "S.b")])
def test_a_ctest_test_that_is_one_case_keeps_its_name(gpu_project, build, kind, word):
    more = f"add_test(each.S.b {build(kind)} {word})\nset_tests_properties(each.S.b PROPERTIES SKIP_RETURN_CODE 4)"
    judged = under_ctest(gpu_project, [build(kind)], more=more, checks="[]", ctest='["-R", "each"]').run(B="skip")
    assert (outcomes(judged[PLAIN]), judged[PLAIN]["notes"]) == ({"each.S.b": "skipped"}, [])
    assert "no fp8" in judged[PLAIN]["tests"][0]["message"]


def test_a_case_that_starts_a_program_is_not_left_out(gpu_project, build):
    judged = as_command(gpu_project, [build("googletest")]).run(A="k", C="hide")
    assert [finding["test"] for finding in judged[MEMCHECK]["findings"]] == ["s::S.c"], judged


@every_framework
@every_runner
def test_a_case_after_one_that_started_a_program_is_left_out(gpu_project, build, suite, kind):
    judged = suite(gpu_project, [build(kind)]).run(A="spawn", C="hide", D="k")
    assert list(outcomes(judged[MEMCHECK])) == ["S.a", "S.c", LAST[kind]], judged
    assert [finding["test"] for finding in judged[MEMCHECK]["findings"]] == ["s::S.c"]


def test_a_case_after_a_death_test_is_left_out(gpu_project, build):
    judged = under_ctest(gpu_project, [build("more")]).run(A="k")
    assert list(outcomes(judged[PLAIN]))[-2:] == ["More.dies", "Odd/P.d/0"], judged
    assert (judged.code, list(outcomes(judged[MEMCHECK]))) == (0, ["S.a", "More.DISABLED_off", "More.dies"])


@pytest.mark.parametrize(
    ("steps", "checked"),
    [
        ({"A": "k child", "C": "reap"}, "abc"),
        ({"A": "k daemon", "C": "stop-daemon"}, "abc"),
        ({"B": "k daemon"}, "bcd"),
        ({"B": "k ignore-children"}, "bcd"),
        ({"SET_UP": "spawn", "B": "k"}, "ab"),
        ({"A": "k", "TEAR_DOWN": "spawn"}, "ac"),
    ],
    ids=str,
)
def test_a_case_is_checked_if_a_descendant_runs_during_it_or_its_fixture(gpu_project, build, steps, checked):
    judged = under_ctest(gpu_project, [build("googletest")]).run(**steps)
    assert (judged.code, "".join(case.partition(".")[2][0] for case in outcomes(judged[MEMCHECK]))) == (0, checked)


def test_a_case_may_start_the_program_that_a_case_left_out_would_have(gpu_project, build):
    project = as_command(gpu_project, [build("googletest")], 'memcheck.leave_out = { "*S.b" = "slow" }')
    judged = project.run(A="k", B="hide-once", C="hide-once")
    assert [finding["test"] for finding in judged[MEMCHECK]["findings"]] == ["s::S.c"], judged


def test_a_case_that_skips_only_under_the_check_is_missed(gpu_project, build):
    judged = as_command(gpu_project, [build("googletest")]).run(A="k", B="k if-checked skip")
    assert (judged.verdicts[MEMCHECK], judged[MEMCHECK]["detail"][-6:]) == ("incomplete missing-tests", "s::S.b")


def test_a_host_suite_needs_no_witness_to_count_cases(gpu_project, build):
    judged = as_command(gpu_project, [build("googletest")], "device = false", checks="[]").run(B="skip")
    assert (judged.code, judged[PLAIN]["counts"]["ran"], judged[PLAIN]["counts"]["skipped"]) == (0, 3, 1)


@every_framework
def test_marks_step_by_two_and_a_fixtures_differs_from_its_cases_in_the_last_bit(gpu_project, build, kind):
    steps = dict.fromkeys(("SET_UP", "A", "B", "C", "TEAR_DOWN", "D"), "mark k")
    judged = as_command(gpu_project, [build(kind)], checks="[]").run(**steps)
    marks = [*map(int, (gpu_project.root / "marks").read_text().split())]
    assert marks == ([0, 1, 3, 5, 4, 7] if kind == "googletest" else [1, 3, 5, 7])
    in_fixtures = [test.get("fixture_launches", 0) for test in judged[PLAIN]["tests"]]
    assert in_fixtures == ([1, 0, 1, 0] if kind == "googletest" else [0] * 4)


@pytest.mark.parametrize(
    ("suite", "kind"), [(as_command, "googletest"), (under_ctest, "catch2-2"), (under_ctest, "catch2-3")]
)
def test_a_case_that_hangs_under_a_check_is_named_and_the_others_go_on(gpu_project, build, suite, kind):
    judged = suite(gpu_project, [build(kind)]).run_impatiently(A="k", B="start-cuda if-checked hang", C="k")
    assert outcomes(judged[MEMCHECK]) == {"S.a": "passed", "S.b": "unfinished", "S.c": "passed"}, judged
    assert (judged.verdicts[MEMCHECK], judged[MEMCHECK]["detail"][-9:]) == ("incomplete timeout", "in s::S.b")


def test_a_fixture_is_cleaned_up_after_a_case_hangs(gpu_project, build):
    fixture = """
    add_test(set_up mkdir state)
    add_test(clean_up rmdir state)
    set_tests_properties(set_up PROPERTIES FIXTURES_SETUP f)
    set_tests_properties(clean_up PROPERTIES FIXTURES_CLEANUP f)
    set_tests_properties(s PROPERTIES FIXTURES_REQUIRED f)
    """
    project = under_ctest(gpu_project, [build("googletest")], more=fixture)
    judged = project.run_impatiently(B="start-cuda if-checked hang", C="k")
    assert (judged.verdicts[MEMCHECK], outcomes(judged[MEMCHECK])["S.c"]) == ("incomplete timeout", "passed"), judged
    assert not (project.root / "tests/state").exists()


def test_a_programs_cases_are_split_over_processes(gpu_project, build, tmp_path):
    project = under_ctest(gpu_project, [build("googletest")])
    judged = project.run("-j2", A="k nap", B="oob_write nap", C="k nap", FAKEGPU_COMMANDS=str(tmp_path / "commands"))
    assert ([finding["test"] for finding in judged[MEMCHECK]["findings"]], judged[MEMCHECK]["counts"]["ran"]) == (
        ["s::S.b"],
        3,
    )
    assert (tmp_path / "commands").read_text().count(f'"{build("googletest")}"') == 2


@pytest.mark.parametrize(
    ("actions", "verdict"), [("once starve crash", "passed"), ("starve once crash", "failed"), ("once crash", "failed")]
)
def test_a_case_that_dies_for_want_of_memory_among_neighbours_is_run_again(gpu_project, build, actions, verdict):
    neighbour = '[suite.n]\ncommand = ["sh", "-c", "until test -e tests/once; do sleep .1; done"]\ndevice = false'
    project = under_ctest(gpu_project, [build("googletest")], neighbour)
    judged = project.run("-j4", A="k", B=f"k if-checked {actions}", C="k")
    assert judged.verdicts[MEMCHECK] == verdict, judged


@pytest.mark.parametrize(("suite", "kind"), [(under_ctest, "googletest"), (as_command, "catch2-2")])
def test_a_case_is_reused_until_its_work_or_its_file_changes(gpu_project, build, suite, kind):
    project = suite(gpu_project, [build(kind)])
    project.env |= {"A": "k", "B": "k k", "C": "k", "D": "k"}
    source = "TEST_F(S, c) {}" if kind == "googletest" else 'TEST_CASE("S.c") {}'
    project.write("c.cpp", source)
    assert project.run().code == 0
    project.write("c.cpp", f"{source} // changed")
    judged = project.run("--reuse", "gate-results", B="oob_write")
    reused = {test["id"] for test in judged[MEMCHECK]["tests"] if "checked_at" in test}
    assert (reused, judged[MEMCHECK]["findings"][0]["test"]) == ({"s::S.a", f"s::{LAST[kind]}"}, "s::S.b"), judged


def test_traces_leave_out_host_cases_and_keep_chatty_ones_apart(gpu_project, build):
    project = under_ctest(gpu_project, [build("googletest")])
    notes = project.root.parent / "notes"
    project.env |= {"NOTES": str(notes), "A": "traced", "B": "k traced", "C": "k chatter traced", "D": "k"}
    assert project.run("-j2").code == 0
    cases, processes = zip(*map(str.split, notes.read_text().splitlines()), strict=True)
    assert (sorted(cases), len(set(processes))) == ([*"BBCC"], 4)
    assert project.run("-j2", "--reuse", "gate-results")[MEMCHECK]["reused"] == 3
