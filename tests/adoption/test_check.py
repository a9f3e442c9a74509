"""`gpugate check -- COMMAND`, which has no config and leaves nothing behind."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.tools import needs_cmake

PLAIN, MEMCHECK = "default/command/tests", "default/command/memcheck"


def check(project, *command):
    before = set(project.root.rglob("*"))
    judged = project.judged("check", "--checks", "memcheck", "--", *command)
    assert set(project.root.rglob("*")) == before
    return judged


def test_a_program_goes_through_the_four_tools(gpu_project):
    judged = gpu_project.judged("check", "--", "fakegpu-launch", "race")
    assert [gate for gate, verdict in judged.verdicts.items() if verdict != "passed"] == ["default/command/racecheck"]
    assert (judged.code, len(judged.verdicts), list(gpu_project.root.iterdir())) == (1, 5, [])
    again = gpu_project.gpugate(*judged["default/command/racecheck"]["findings"][0]["reproduce"][1:])
    assert again.returncode == 1
    assert "Race reported" in again.stdout


@pytest.mark.parametrize(
    ("command", "code", "verdict"),
    [
        (["fakegpu-launch", "k", "--json"], 0, "passed"),
        (["sh", "-c", "fakegpu-launch k; exit 86"], 1, "failed"),
        (["true"], 3, "did-not-run no-cuda-call"),
        (["./absent"], 3, "did-not-run command-not-found"),
        (["ctest"], 3, "did-not-run no-tests"),
    ],
)
@needs_cmake
def test_only_a_command_that_was_checked_passes(gpu_project, command, code, verdict):
    judged = check(gpu_project, *command)
    assert (judged.code, judged.verdicts[MEMCHECK]) == (code, verdict), judged


def test_a_program_that_fails_is_shown_with_what_it_printed(gpu_project):
    done = gpu_project.gpugate("check", "--checks", "memcheck", "--", "sh", "-c", "echo off by $((2 + 3)); exit 4")
    assert done.returncode == 1
    assert "off by 5" in done.stdout
    assert "exit status 4" in done.stdout


@pytest.mark.parametrize("command", [[sys.executable, "-m", "pytest"], [Path(sys.executable).with_name("pytest")]])
def test_pytest_has_its_tests_named(gpu_project, command):
    gpu_project.write("test_a.py", "import fakegpu\ndef test_a(): fakegpu.launch('oob_write')\ndef test_b(): 1 / 0")
    judged = check(gpu_project, *command, "-k", "not test_b")
    assert (judged.verdicts[PLAIN], judged[MEMCHECK]["findings"][0]["test"]) == ("passed", "test_a.py::test_a"), judged


@needs_cmake
def test_ctest_has_its_tests_named(gpu_project):
    lists = "project(p NONE)\nenable_testing()\nadd_test(NAME a COMMAND fakegpu-launch oob_write)"
    gpu_project.write("CMakeLists.txt", f"cmake_minimum_required(VERSION 3.22)\n{lists}")
    subprocess.run(["cmake", "-B", "my build"], cwd=gpu_project.root, env=gpu_project.env, check=True)
    judged = check(gpu_project, "ctest", "--test-dir", "my build", "--output-on-failure", "-j", "2")
    assert (judged.verdicts[PLAIN], judged[MEMCHECK]["findings"][0]["test"]) == ("passed", "a"), judged
