"""`gpugate init`: a first config, from a look at the project."""

import json
import os
import sys
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from threading import Event
from typing import NamedTuple

import jinja2

from gpugate.checks import DEFAULT_CHECKS
from gpugate.config import loading
from gpugate.model.errors import UsageError
from gpugate.model.plan import ToolchainSpec, Words
from gpugate.model.step import Project
from gpugate.project.survey.cmake import LISTS, CMakeProject, cmake_project_of
from gpugate.project.survey.gpu_code import LIBRARIES, GpuCode, gpu_code_of
from gpugate.project.survey.layout import Layout, layout_of
from gpugate.toolchains import open_toolchain

_WORKFLOWS = {"github": ".github/workflows/gpugate.yml", "gitlab": ".gitlab-ci.yml"}


class Advice(NamedTuple):
    checks: Words
    why: Words  # the lines of a comment


_TOOLS = ("memcheck", "initcheck", "synccheck", "racecheck")
_BY_HAND = "Hand-written CUDA places its own barriers and shared memory, so it gets all four sanitizer tools."
_COMPILED = "synccheck and racecheck are slow, and left out: compilers and libraries place the barriers here."
_FENCE = "The fence finds a TMA access past a tensor, which memcheck misses."
_UNLUCKY = ("poison", "streamcheck")
_NO_LUCK = "poison and streamcheck fail a test that relies on unset memory, or on the timing of its streams."
_ADVICE = {
    "CUDA": Advice((*_TOOLS, *_UNLUCKY), (_BY_HAND, _NO_LUCK)),
    "CUDA under Python": Advice((*_TOOLS, "fence", *_UNLUCKY), (_BY_HAND, _FENCE, _NO_LUCK)),
    "libraries": Advice(("memcheck", "initcheck", "fence", *_UNLUCKY), (_COMPILED, _FENCE, _NO_LUCK)),
    "unknown": Advice(DEFAULT_CHECKS, ("No GPU code was recognized, so these are the default checks.",)),
}


def write(root: Path, ci: str | None) -> list[str]:
    """Write the files that are missing. Returns the lines to print: what was found, and what was written."""
    existing = loading.place_of(loading.folder_reader(root))
    config, lines = ("", []) if existing else _first_config(root)
    wanted = {existing or "gpugate.toml": config, "noxfile.py": _template("noxfile.py.txt")}
    if ci:
        wanted[_WORKFLOWS[ci]] = _template(f"{ci}.yml")
    for name, text in wanted.items():
        if os.path.lexists(root / name):
            hint = "; to add the sessions, call gpugate.register() in it" if name == "noxfile.py" else ""
            lines.append(f"kept {name}, which is already there{hint}")
        else:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text, encoding="utf-8")
            lines.append(f"wrote {name}" + "; set GPUGATE_SOURCE at its top" * (name in _WORKFLOWS.values()))
    return [*lines, "Next: `gpugate doctor`, then `gpugate run`. Add gate-results/ to your .gitignore."]


def _template(name: str) -> str:
    return (files("gpugate") / "templates" / name).read_text(encoding="utf-8")


def _first_config(root: Path) -> tuple[str, list[str]]:
    """The config's text, and lines that say what it rests on."""
    layout = layout_of(root)
    code, cmake = gpu_code_of(root, layout.files), cmake_project_of(root, layout.files)
    found = list(_describe(layout, code, cmake))
    # A plain CMake project with no test still gets a suite, for its user to fill in.
    ctest = cmake if cmake and (cmake.tests or not (cmake.extension or layout.tests)) else None
    if not (ctest or layout.tests):
        remedy = (
            "For one program, try `gpugate check -- ./program`, "
            'or write gpugate.toml with [suite.NAME] and command = ["./program"]'
        )
        raise UsageError("\n".join([*found, remedy]))
    by_hand = code.cuda or (cmake and cmake.cuda)
    inside_tests = [folder for folder in layout.left_out if not set(layout.tests).isdisjoint(folder.parents)]
    arguments = [*map(str, layout.tests), *(f"--ignore={folder}" for folder in inside_tests)]
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters["toml"] = _toml
    text = environment.from_string(_template("gpugate.toml.j2")).render(
        ctest=ctest,
        cmake=_cmake_table(ctest) if ctest else None,
        ctest_advice=_ADVICE["CUDA" if by_hand else "unknown"],
        toolchain="wheels" if ctest and by_hand and not _has_nvcc(root) else "host",
        presets=(root / "CMakePresets.json").exists(),
        layout=layout,
        pytest=[] if layout.from_testpaths else arguments,
        pytest_advice=_ADVICE["CUDA under Python" if by_hand else "libraries" if code.libraries else "unknown"],
        python=_projects_python(root),
    )
    return text, found


def _describe(layout: Layout, code: GpuCode, cmake: CMakeProject | None) -> Iterator[str]:
    uses = [LIBRARIES[module] for module in code.libraries]
    uses += [f"hand-written CUDA (as in {code.cuda})"] if code.cuda else []
    uses += ["CMake with CUDA" if cmake.cuda else "CMake"] if cmake else []
    yield f"found {', '.join(uses) or 'no GPU library and no CUDA source'}"
    if layout.tests:
        yield f"found pytest tests in {', '.join(map(str, layout.tests))}" + " (its testpaths)" * layout.from_testpaths
    if cmake and cmake.tests:
        yield "found CTest tests"
        if cmake.options:
            yield f"found options that turn on its CUDA or its tests: {', '.join(cmake.options)}"
    elif not layout.tests:
        yield "found no test: no pytest file of this project's, and no add_test() in a CMake project"
    elif cmake:
        yield f"found no test in {cmake.source / LISTS}, so gpugate will not build it: install the project first"
    if layout.left_out and not layout.from_testpaths:
        yield f"left out the tests in {', '.join(f'{folder} ({kind})' for folder, kind in layout.left_out.items())}"


def _cmake_table(cmake: CMakeProject) -> dict[str, object]:
    table = {"source": str(cmake.source) if cmake.source != Path() else None, "options": cmake.options}
    return {key: value for key, value in table.items() if value}


def _toml(value: object) -> str:
    if not (value and isinstance(value, dict)):
        return json.dumps(value, ensure_ascii=False)
    keys = (key if key.isascii() and key.isidentifier() else _toml(key) for key in value)
    return f"{{ {', '.join(f'{key} = {_toml(item)}' for key, item in zip(keys, value.values(), strict=True))} }}"


def _has_nvcc(root: Path) -> bool:
    spec, project = ToolchainSpec(name="host", kind="host"), Project(root=root, files=(), run="init")
    return "CUDACXX" in os.environ or open_toolchain(spec, project, Event(), print).cuda is not None


def _projects_python(root: Path) -> str | None:
    """The Python of an environment in the project, or else of the active one. None if that is gpugate's own."""
    inside = next((name for name in (".venv", "venv") if (root / name / "bin/python").exists()), None)
    prefix = root / inside if inside else os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if not prefix or Path(prefix).resolve() == Path(sys.prefix).resolve():
        return None
    if inside:
        return f"{inside}/bin/python"
    # An active environment without pytest is probably not this project's.
    return "python3" if Path(prefix, "bin/pytest").exists() else None
