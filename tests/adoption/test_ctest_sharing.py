"""The checks of a CTest suite run side by side and split, except where its tests would get in each other's way."""

import pytest

from tests.adoption.test_ctest import GOOD, MEMCHECK, outcomes, suite
from tests.support.tools import needs_cmake

pytestmark = needs_cmake

TWO = '["memcheck", "initcheck"]'

# Its notes lie outside the folders that gpugate watches. `meet N` ends once N processes have come. `alone` fails if
# another is in it, and `company` if another is in `alone`.
TOOL = """
fakegpu-launch k $(yes k | head -n "${LAUNCHES:-0}") || exit
test -n "$FAKEGPU_SESSION" || exec sleep "${PLAIN_SECONDS:-0}"
cd "$NOTES"
case $1 in
  meet) touch $$; until test "$(ls | wc -l)" -ge "$2"; do sleep .1; done ;;
  alone) mkdir held && sleep 1.5 && rmdir held ;;
  company) for i in 1 2 3 4 5 6 7 8 9 10; do test ! -e held || exit 1; sleep .1; done ;;
esac
"""
FUNCTION = """
function(tool name words)
  add_test(NAME ${name} COMMAND sh -e ${CMAKE_SOURCE_DIR}/tool.sh ${words})
  set_tests_properties(${name} PROPERTIES LABELS gpu ${ARGN})
endfunction()
"""


@pytest.fixture
def run(gpu_project, tmp_path):
    def run(tests, *settings, checks=TWO, **env):
        (tmp_path / "notes").mkdir()
        suite(gpu_project, FUNCTION + tests, "timeout = 10", *settings, checks=checks)
        gpu_project.write("tool.sh", TOOL)
        return gpu_project.run("-j4", NOTES=str(tmp_path / "notes"), **env)

    return run


def test_checks_run_side_by_side_and_each_is_split(run):
    judged = run('foreach(name a b)\ntool(${name} "meet;4")\nendforeach()', PLAIN_SECONDS="1.5")
    assert (judged.code, outcomes(judged[MEMCHECK]), judged[MEMCHECK]["notes"]) == (
        0,
        {"a": "passed", "b": "passed"},
        [],
    ), judged


@pytest.mark.parametrize(
    "tests",
    [
        "tool(a alone RUN_SERIAL ON)\ntool(b company)",
        "tool(a alone RESOURCE_LOCK port)\ntool(b alone RESOURCE_LOCK port)",
        "tool(a alone RESOURCE_GROUPS gpus:1)",
        "tool(a alone FIXTURES_SETUP f)\ntool(b alone FIXTURES_REQUIRED f)",
        "tool(a alone)\ntool(b alone DEPENDS a)",
        "tool(a alone WORKING_DIRECTORY /)",
    ],
    ids=["serial", "lock", "resources", "fixture", "depends", "unwatched"],
)
def test_tests_that_ctest_keeps_apart_stay_apart(run, tests):
    judged = run(f"{tests}\n{GOOD}", PLAIN_SECONDS="1.2")
    assert (judged.code, judged[MEMCHECK]["notes"]) == (0, []), judged


def test_a_test_that_keeps_waiting_for_the_gpu_has_it_alone(run):
    judged = run("tool(a alone ENVIRONMENT LAUNCHES=40000)\ntool(b company)", "reuse = false")
    assert (judged.code, outcomes(judged[MEMCHECK])) == (0, {"a": "passed", "b": "passed"}), judged


def test_the_other_tests_of_such_a_suite_still_run_side_by_side(run):
    judged = run('tool(a alone RUN_SERIAL ON)\ntool(b "meet;2")')
    assert judged.code == 0, judged


@pytest.mark.parametrize(
    ("writer", "written"),
    [
        ('script(w "touch gone; rm gone")', ".gpugate/build/v"),
        ('file(WRITE ${CMAKE_BINARY_DIR}/sub/.log "")\nscript(w "echo >> sub/.log")', ".gpugate/build/v/sub/.log"),
        ('script(w "touch out" WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})', "out"),
    ],
    ids=["removed-again", "in-place", "source"],
)
def test_a_suite_that_writes_files_takes_turns_and_says_why(run, writer, written):
    judged = run(f"{writer}\ntool(a alone)\ntool(b alone)", PLAIN_SECONDS="1.2")
    note = f"The checks of this suite take turns, since the plain run wrote to {written}."
    assert (judged.code, judged[MEMCHECK]["notes"]) == (0, [note]), judged


def test_gpugates_own_files_are_not_taken_for_the_tests(run):
    judged = run('tool(a "meet;2" WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})')
    assert (judged.code, judged[MEMCHECK]["notes"]) == (0, []), judged


def test_tests_that_take_turns_keep_their_workers(run):
    tests = 'tool(a "meet;2" RESOURCE_LOCK a)\ntool(b "meet;2" RESOURCE_LOCK b)'
    judged = run(tests, "workers = 2", checks='["memcheck"]')
    assert judged.code == 0, judged
