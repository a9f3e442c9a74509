"""gpugate as users get it: installed from a wheel or a git URL, far from this checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.project import Project
from tests.support.tools import needs, needs_cmake

ROOT = Path(__file__).parents[2]


def pip(*words):
    subprocess.run([sys.executable, "-m", "pip", "-q", *words], check=True)


def environment_with(requirement, folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    pip("--python", folder / "bin/python", "install", "--no-compile", requirement)
    return folder / "bin"


def source(folder):
    """A repository with what the package is made from, as it is now."""
    copy = Project(folder)
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    copy.commit()
    return folder


def call(project, program, *words, folder="."):
    return subprocess.run([program, *words], cwd=project.root / folder, env=project.env, capture_output=True, text=True)


def assert_only_the_planted_fault_is_found(done, suite, test):
    assert done.returncode == 1, done.stderr
    gates = {gate["id"]: gate for gate in json.loads(done.stdout)["gates"]}
    assert {name for name, gate in gates.items() if gate["verdict"] != "passed"} == {f"{suite}/memcheck"}
    assert [finding["test"] for finding in gates[f"{suite}/memcheck"]["findings"]] == [test]
    assert gates[f"{suite}/racecheck"]["kernels"] == {"shared_oob_write": 1}


@needs("git")
def test_the_wheel_gates_a_project_that_has_a_python_of_its_own(gpu_project, tmp_path):
    pip("wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, source(tmp_path / "source"))
    shutil.rmtree(tmp_path / "source")
    ours = environment_with(next(tmp_path.glob("gpugate-*.whl")), tmp_path / "tööl env")
    theirs = environment_with("pytest", gpu_project.root / ".venv")
    del gpu_project.env["PYTEST_PLUGINS"]
    assert "No module named 'cupy'" in call(gpu_project, ours / "python", "-c", "import cupy").stderr
    assert "No module named 'gpugate'" in call(gpu_project, theirs / "python", "-c", "import gpugate").stderr

    test = "def test_a():\n assert sys.prefix.endswith('projét/.venv')\n fakegpu.launch('shared_oob_write')"
    gpu_project.write("tests/test_a.py", f"import sys, fakegpu\n{test}")
    assert call(gpu_project, ours / "gpugate", "init", "--ci", "github").stdout.count("wrote ") == 3
    done = call(gpu_project, ours / "gpugate", "run", "--json", folder="tests")
    assert_only_the_planted_fault_is_found(done, "python/pytest", "tests/test_a.py::test_a")
    assert "shared_oob_write" in (gpu_project.root / "gate-results/report.html").read_text(encoding="utf-8")


@needs_cmake
@needs("git")
def test_a_git_url_gates_a_project_that_has_no_python(gpu_project, tmp_path):
    ours = environment_with(f"git+{source(tmp_path / 'source').as_uri()}@main", tmp_path / "env")
    shutil.rmtree(tmp_path / "source")
    lists = "project(p NONE)\nenable_testing()\nadd_test(NAME a COMMAND fakegpu-launch shared_oob_write)"
    gpu_project.write("CMakeLists.txt", f"cmake_minimum_required(VERSION 3.22)\n{lists}")
    assert call(gpu_project, ours / "gpugate", "init").returncode == 0
    assert call(gpu_project, ours / "nox").returncode == 1
    assert_only_the_planted_fault_is_found(call(gpu_project, ours / "gpugate", "status", "--json"), "cmake/ctest", "a")
