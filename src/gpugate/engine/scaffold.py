"""`gpugate init`: a first config, from a look at the project."""

import os
import shutil
import sys
from importlib.resources import files
from pathlib import Path

import jinja2
import msgspec

from gpugate.config import loading
from gpugate.engine.source import list_files
from gpugate.model.errors import UsageError

_WORKFLOWS = {"github": ".github/workflows/gpugate.yml", "gitlab": ".gitlab-ci.yml"}


def write(root: Path, ci: str | None) -> list[str]:
    """Write what is missing, and say what was done."""
    templates = files("gpugate") / "templates"
    existing = loading.place_of(loading.folder_reader(root))
    wanted = {
        existing or "gpugate.toml": "" if existing else _config(root, (templates / "gpugate.toml.j2").read_text()),
        "noxfile.py": (templates / "noxfile.py.txt").read_text(),
    }
    if ci:
        wanted[_WORKFLOWS[ci]] = (templates / f"{ci}.yml").read_text()
    lines = []
    for name, text in wanted.items():
        if os.path.lexists(root / name):
            hint = "; to add the sessions, call gpugate.register() in it" if name == "noxfile.py" else ""
            lines.append(f"kept {name}, which is already there{hint}")
        else:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text, encoding="utf-8")
            lines.append(f"wrote {name}")
    return [*lines, "Next: `gpugate doctor`, then `gpugate run`. Add gate-results/ to your .gitignore."]


def _config(root: Path, template: str) -> str:
    paths = [Path(name) for name in list_files(root)]
    tests = [path for path in paths if path.match("test_*.py") or path.match("*_test.py")]
    lists = [path for path in paths if path.name == "CMakeLists.txt"]
    cmake = (root / "CMakeLists.txt").exists()
    ctest = cmake and any(word in (root / path).read_bytes().lower() for path in lists for word in _CTEST_WORDS)
    if not (tests or cmake):
        raise UsageError(
            "found neither a CMakeLists.txt nor pytest files here. For one program, try `gpugate check -- ./program`, "
            'or write gpugate.toml with [suite.NAME] and command = ["./program"]'
        )
    python = shutil.which("python3")
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters["toml"] = lambda value: msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    return environment.from_string(template).render(
        ctest=ctest or not tests,
        pytest=sorted({path.parts[0] for path in tests}),
        # An active environment that is not gpugate's own is the project's.
        other_python=python and Path(python).parent != Path(sys.executable).parent and _ACTIVE & os.environ.keys(),
    )


_CTEST_WORDS = (b"enable_testing", b"include(ctest", b"add_test", b"_discover_tests")
_ACTIVE = {"VIRTUAL_ENV", "CONDA_PREFIX"}
