import os
import subprocess
import sys

import pytest

RELEASES = {"oldest": "3.22.6", "newest": "4.5.1"}


@pytest.fixture(scope="session", params=RELEASES)
def cmake_release(request, tmp_path_factory):
    """The folder with `cmake` and `ctest` of one end of the range of releases that gpugate supports."""
    folder, wanted = tmp_path_factory.mktemp("cmake"), f"cmake=={RELEASES[request.param]}"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, wanted], check=True)
    return folder / "cmake/data/bin"


@pytest.fixture
def any_cmake(gpu_project, cmake_release):
    gpu_project.env["PATH"] = f"{cmake_release}{os.pathsep}{gpu_project.env['PATH']}"
    return gpu_project
