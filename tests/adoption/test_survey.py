"""What `gpugate init` makes of a project's files: its checks, its test paths and its CMake options."""

import tomllib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpugate.model.errors import UsageError
from gpugate.project import init, workspace
from gpugate.project.survey.cmake import cmake_project_of
from gpugate.project.survey.layout import layout_of

TEST = "def test_a(): ...\n"
TOOLS, UNLUCKY = ["memcheck", "initcheck", "synccheck", "racecheck"], ["poison", "streamcheck"]
FOR_LIBRARIES, FOR_CUDA = ["memcheck", "initcheck", "fence", *UNLUCKY], [*TOOLS, "fence", *UNLUCKY]


@pytest.fixture
def first_config(tmp_path):
    """Writes the files, runs init, and gives its config and what it said."""

    def run(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        said = "\n".join(init.write(tmp_path, None))
        assert workspace.load(tmp_path / "gpugate.toml").plan.gates
        return tomllib.loads((tmp_path / "gpugate.toml").read_text()), said

    return run


@pytest.mark.parametrize(
    ("files", "found", "checks"),
    [
        ({"k.py": "import os, torch as t\nfrom triton.language import load"}, "PyTorch, Triton", FOR_LIBRARIES),
        ({"k.py": "def f():\n    import jax.numpy"}, "JAX", FOR_LIBRARIES),
        ({"k.py": "cp = pytest.importorskip('cupy')"}, "CuPy", FOR_LIBRARIES),
        ({"k.py": "import torch\nprint 'not Python 3'"}, "PyTorch", FOR_LIBRARIES),
        ({"k.py": '"""\nimport jax\n"""\nimport triton  # was __global__ void k()'}, "Triton", FOR_LIBRARIES),
        ({"k.py": "import torch", "examples/k.cu": "", "third_party/a/k.cu": ""}, "PyTorch", FOR_LIBRARIES),
        ({"k.py": "import torch", "x/setup.py": "", "x/k.cu": "", "x/test/test_x.py": ""}, "PyTorch", FOR_LIBRARIES),
        ({"x/setup.py": "import torch", "x/k.cu": ""}, "PyTorch, hand-written CUDA (as in x/k.cu)", FOR_CUDA),
        ({"k.py": "import cupy\ncupy.RawKernel(text, 'k')"}, "CuPy, hand-written CUDA (as in k.py)", FOR_CUDA),
        ({"k.py": "load_inline('m', cuda_sources=[text])"}, "hand-written CUDA (as in k.py)", FOR_CUDA),
        ({"k.py": "SOURCE = '''\n__global__ void k() {}'''"}, "hand-written CUDA (as in k.py)", FOR_CUDA),
        ({"k.py": "@numba.cuda.jit\ndef k(): ..."}, "hand-written CUDA (as in k.py)", FOR_CUDA),
        ({"CMakeLists.txt": "project(p CUDA)"}, "CMake with CUDA", FOR_CUDA),
        (
            {"k.py": "import torchvision_like, jaxtyping\nfrom . import cupy"},
            "no GPU library and no CUDA source",
            TOOLS,
        ),
    ],
)
def test_the_checks_suit_the_projects_own_code(first_config, files, found, checks):
    config, said = first_config({"tests/test_a.py": TEST} | files)
    assert (said.splitlines()[0], config["suite"]["pytest"]["checks"]) == (f"found {found}", checks)


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        (["tests/a/test_a.py", "benchmarks/test_b.py", "examples/x/tests/test_c.py", "docs/test_d.py"], ["tests"]),
        (["test/test_a.py", "extern/x/test_b.py", "lib/x/.git", "lib/x/test_c.py"], ["test"]),
        (["tests/test_a.py", "plugin/pyproject.toml", "plugin/tests/test_b.py"], ["tests"]),
        (["python/pyproject.toml", "python/tests/test_b.py"], ["python/tests"]),
        (["tests/examples/test_a.py", "tests/benchmarks/test_b.py"], ["tests", "--ignore=tests/benchmarks"]),
        (["src/p/a/tests/test_a.py", "gpu_tests/b_test.py"], ["gpu_tests", "src/p/a/tests"]),
        (["p/a_test.py", "p/tests/test_b.py", "test_c.py"], ["p", "test_c.py"]),
    ],
)
def test_it_picks_the_folders_with_the_projects_own_tests(first_config, files, arguments):
    config, _ = first_config({name: TEST if name.endswith(".py") else "" for name in files} | {"x/a_test.py": "main()"})
    assert config["suite"]["pytest"]["pytest"] == arguments


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        ({"pyproject.toml": '[tool.pytest.ini_options]\ntestpaths = ["examples/"]'}, []),
        ({"pyproject.toml": '[tool.pytest]\ntestpaths = ["ex*"]'}, []),
        ({"setup.cfg": "[tool:pytest]\ntestpaths =\n  examples\n  gone"}, []),
        ({"pytest.toml": '[pytest]\ntestpaths = ["."]'}, []),
        ({"tox.ini": "[pytest]\ntestpaths = gone /absolute"}, ["tests"]),
        ({"tox.ini": "[other]\ntestpaths = examples", "setup.cfg": "not a config"}, ["tests"]),
        ({"pytest.ini": "", "tox.ini": "[pytest]\ntestpaths = examples"}, ["tests"]),
        ({"pytest.ini": "[pytest]\npython_files = check_*.py", "gpu/check_a.py": TEST}, ["gpu"]),
    ],
)
def test_it_reads_pytests_settings_as_pytest_does(first_config, files, arguments):
    config, _ = first_config({"tests/test_a.py": TEST, "examples/test_b.py": TEST} | files)
    assert config["suite"]["pytest"]["pytest"] == arguments


EXTENSION = "project(p CUDA)\ninclude(CTest)\npybind11_add_module(p p.cu)\n# add_test(NAME a COMMAND a)"


def test_a_cmake_file_that_only_builds_an_extension_gives_no_ctest_suite(first_config):
    vendored = {"third_party/x/CMakeLists.txt": "add_test(NAME a COMMAND a)"}
    lists = f"{EXTENSION}\nadd_subdirectory(third_party/x)"
    config, said = first_config({"CMakeLists.txt": lists, "tests/test_a.py": TEST} | vendored)
    assert (list(config["variant"]), list(config["suite"])) == (["python"], ["pytest"])
    assert "found no test in CMakeLists.txt" in said


@pytest.mark.parametrize("files", [{"CMakeLists.txt": EXTENSION}, {"examples/test_a.py": TEST}])
def test_with_no_test_it_says_so_and_writes_nothing(first_config, tmp_path, files):
    with pytest.raises(UsageError, match="found no test"):
        first_config(files)
    assert not (tmp_path / "gpugate.toml").exists()


def test_a_cmake_program_with_no_test_gets_a_suite_to_fill_in(first_config):
    config, said = first_config({"CMakeLists.txt": "project(p CUDA)\nadd_executable(a a.cu)"})
    assert (config["suite"]["ctest"]["checks"], "found no test" in said) == ([*TOOLS, *UNLUCKY], True)


@pytest.mark.parametrize(
    ("lists", "options"),
    [
        ('option(A "" ON) if(A) CUDA TESTS endif() option(B "" OFF) if(B) TESTS endif()', {}),
        ('option(A "a ) # b") if(A) CUDA endif() OPTION(B "" OFF) IF(${B}) TESTS ENDIF()', {"A": True, "B": True}),
        ('option(A "") option(B "") if(A) CUDA if(B AND (UNIX OR C)) TESTS endif() endif()', {"A": True, "B": True}),
        ('option(HIP "") option(A "") if(HIP) elseif(A) CUDA endif() TESTS', {"A": True}),
        ('option(CPU_ONLY "" ON) if(CPU_ONLY) else() CUDA endif() TESTS', {"CPU_ONLY": False}),
        ('option(A "") if(NOT A) return() endif() TESTS', {"A": True}),
        ('option(A "") if(WIN32 OR A) TESTS endif()', {"A": True}),
        ('option(A "") find_package(CUDAToolkit QUIET) if(A) CUDA endif() TESTS', {"A": True}),
        ('option(A "") CUDA if(A) add_library(k k.cu) endif() TESTS', {"A": True}),
        ('option(A "") function(gpu) CUDA gpu() endfunction() if(A) gpu() endif() TESTS', {"A": True}),
        ('option(A "") if(A) include(cmake/gpu.cmake) endif() TESTS', {"A": True}),
        ('option(A "") if(A) add_subdirectory(${each}) endif()', {"A": True}),
        ('option(A "") cmake_dependent_option(B "" ON "A;UNIX" OFF) if(B) TESTS endif()', {"A": True}),
        ('set(A cpu CACHE STRING "") if(A STREQUAL "cuda") set(B ON) endif() if(B) CUDA endif() TESTS', {"A": "cuda"}),
        ('set(a-b OFF CACHE BOOL "") if(a-b) TESTS endif()', {"a-b": True}),
        ("if(BUILD_TESTING) TESTS endif()", {"BUILD_TESTING": True}),
        ("include(CTest) if(BUILD_TESTING) TESTS endif()", {}),
        ('option(BUILD_TESTING "" OFF) include(CTest) TESTS', {"BUILD_TESTING": True}),
        ('option(A "" ${PROJECT_IS_TOP_LEVEL}) if(A) TESTS endif()', {}),
        ('option(A "" ${COMPUTED}) if(A) TESTS endif()', {"A": True}),
        ('option(FUZZ "") option(P_TESTS "") if(FUZZ OR P_TESTS) TESTS endif()', {"P_TESTS": True}),
        ('TESTS option(GPU_TESTS "") if(GPU_TESTS) TESTS endif()', {"GPU_TESTS": True}),
        ('project(p) option(NO_CUDA "") option(P_CUDA "") add_backend(CUDA_) TESTS', {"P_CUDA": True}),
        ('#[[ option(A "") if(A) ]] TESTS', {}),
    ],
)
def test_it_turns_on_cuda_and_tests_and_nothing_else(first_config, lists, options):
    commands = {"CUDA": "enable_language(CUDA)\n", "TESTS": "add_test(NAME a COMMAND a)\n"}
    text = " ".join(commands.get(word, word) for word in lists.split(" "))
    others = {"cmake/gpu.cmake": commands["CUDA"], "tests/CMakeLists.txt": commands["TESTS"]}
    config, said = first_config({"CMakeLists.txt": text} | others)
    assert config["variant"]["cmake"]["cmake"].get("options", {}) == options
    assert "found CTest tests" in said


NAMES = "if elseif else endif return option cmake_dependent_option set function endfunction a include add_subdirectory"
WORDS = '( ) " "" # \\ \n ; . .. / ${A} A a ON NOT AND OR STREQUAL CACHE CTest CMakeLists.txt'
ARGUMENTS = st.lists(st.sampled_from(WORDS.split(" "))).map(" ".join)
COMMAND = st.builds("{}({})".format, st.sampled_from(NAMES.split()), ARGUMENTS)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None, database=None)
@given(st.lists(COMMAND))
def test_a_malformed_script_does_not_hide_what_came_before(tmp_path, commands):
    (tmp_path / "CMakeLists.txt").write_text("\n".join(["project(p CUDA)", *commands]))
    assert cmake_project_of(tmp_path, layout_of(tmp_path).files).cuda
