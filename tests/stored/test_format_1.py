"""`format-1/` is a result folder of the first release, from a run on the stand-in device.

Every later release must open it and judge it alike. Never write it again: a new format gets a folder beside it.
"""

import shutil
from pathlib import Path

from gpugate.reports import REPORTS


def test_it_is_still_read_and_judged_alike(project):
    folder = shutil.copytree(Path(__file__).with_name("format-1"), project.root / "stored")
    judged = project.status(folder)
    assert judged.verdicts == {
        "release/build": "passed",
        "release/kernels/tests": "passed",
        "release/kernels/memcheck": "failed",
        "release/idle/tests": "did-not-run no-kernel",
        "release/parser/tests": "incomplete missing-tests",
        "release/later/tests": "did-not-run not-selected",
    }
    assert (judged.code, judged["release/idle/tests"]["required"]) == (1, False)
    [finding] = judged["release/kernels/memcheck"]["findings"]
    told = [finding[key] for key in ("kind", "kernel", "file", "line", "count", "test")]
    assert told == ["invalid-write", "oob_write", "src/store.cu", 2, 1, "kernels"]
    assert all((folder / name).stat().st_size for name in REPORTS)
