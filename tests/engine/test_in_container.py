"""This repository's own plan, in a container on a real engine with no GPU."""

import os
import re
import shutil
from pathlib import Path

from tests.support.docker_engine import docker_engine  # noqa: F401
from tests.support.docker_images import cuda_image  # noqa: F401

ROOT = Path(__file__).parents[2]


def test_the_decoder_is_built_and_checked_in_an_image_pulled_by_digest(project, cuda_image):  # noqa: F811
    for name in ("decoder", "suites", "sanitizers"):
        shutil.copytree(ROOT / name, project.root / name)
    shutil.copy(ROOT / "pyproject.toml", project.root)
    project.config(re.sub('dockerfile = ".*"', f'image = "{cuda_image}"', (ROOT / "ci/gpugate.toml").read_text()))
    gates = ("pageable/*/memcheck", "host/frame_twin/hostsan")
    judged = project.run(*gates, "--policy", "pull-request", DOCKER_HOST=os.environ["DOCKER_HOST"])
    assert {gate: verdict for gate, verdict in judged.verdicts.items() if "not-selected" not in verdict} == {
        "pageable/build": "passed",
        "pageable/frame_twin/tests": "did-not-run no-gpu-runtime",
        "pageable/frame_twin/memcheck": "did-not-run no-gpu-runtime",
        "host/build": "passed",
        "host/frame_twin/tests": "passed",
        "host/frame_twin/hostsan": "passed",
    }, judged
    assert cuda_image.partition("@")[2] in judged["pageable/build"]["provenance"][0]["identity"]

    # With no engine the variant falls back to its next toolchain, which this policy does not accept.
    elsewhere = project.run("host/build", "--policy", "pull-request")
    assert elsewhere.verdicts["host/build"] == "did-not-run wrong-toolchain"
    assert project.status().verdicts["host/build"] == "passed"
