import os
import subprocess
import sys

import pytest

from decoder import build


@pytest.fixture(scope="session")
def host_build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    build.build("host", folder)
    return folder


@pytest.fixture
def python(host_build):
    """Runs Python in the repository's root with the host build."""

    def run(*arguments, cwd=build.ROOT, stdin=b"", **environment):
        defaults = {"GPUGATE_BUILD": str(host_build), "DECODER_VARIANT": "host"}
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=cwd,
            env=os.environ | defaults | environment,
            input=stdin,
            capture_output=True,
            timeout=120,
        )

    return run
