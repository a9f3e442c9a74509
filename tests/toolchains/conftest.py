import itertools
from threading import Event

import pytest

from gpugate.model.errors import UnavailableError
from gpugate.model.plan import ToolchainSpec
from gpugate.model.step import Project, Step
from gpugate.toolchains import open_toolchain
from tests.support.docker_engine import docker_engine  # noqa: F401
from tests.support.docker_images import cuda_image, small_image  # noqa: F401
from tests.support.nvcc import wheels_home


class Bench:
    """A little project, and steps run in it."""

    def __init__(self, folder):
        self.root = folder / "my prøject"
        self.root.mkdir()
        self.outside = folder / "results"
        self.said = []
        self.stop = Event()
        self._folder, self._numbers = folder, itertools.count()  # threads may share a counter, but not a generator

    def write(self, name, text, mode=0o644):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        path.chmod(mode)
        return path

    def open(self, kind, **fields):
        files = tuple(str(path.relative_to(self.root)) for path in self.root.rglob("*") if not path.is_dir())
        project = Project(root=self.root, files=tuple(name for name in files if ".gpugate" not in name), run="test")
        spec = ToolchainSpec(name="mine", kind=kind, **fields)
        self.toolchain = open_toolchain(spec, project, self.stop, self.said.append)
        return self.toolchain

    def run(self, *command, **fields):
        step = Step(command=command, **{"log": self._folder / f"{next(self._numbers)}.log", "timeout": 120} | fields)
        self.log = step.log
        return self.toolchain.run(step, self.stop)

    def sh(self, script, **fields):
        return self.run("sh", "-c", script, **fields)

    def output(self, *command, **fields):
        exit = self.run(*command, **fields)
        assert exit.status == 0, self.log.read_text()
        return self.log.read_text()


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    return Bench(tmp_path)


@pytest.fixture
def boxed(bench, small_image):  # noqa: F811
    """The bench, with an engine."""
    bench.image = small_image
    return bench


@pytest.fixture(scope="session")
def wheels():
    try:
        return wheels_home()
    except UnavailableError as error:
        pytest.skip(f"needs the wheels toolchain: {error}")
