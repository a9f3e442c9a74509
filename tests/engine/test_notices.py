"""The sanitizer counts some warnings as errors, and exits for them as it does for a fault."""

import pytest

from tests.engine.little_suites import SUITE, suite

REFUSED_MARK = "Warning: Call to nvtxMemCudaMarkInitialized failed: One or more of the parameters is invalid"
WARNING = """
def test_a():
    fakegpu.launch({kernel!r})
    if session := os.environ.get("FAKEGPU_SESSION"):
        print("========= {notice}\\n========= ", file=open(os.environ["FAKEGPU_LOG"], "a"), flush=True)
        print("e", file=open(f"{{session}}/events", "a"), flush=True)
        {then}
"""


def verdict(project, notice=REFUSED_MARK, kernel="sum", then="pass"):
    tests = WARNING.format(notice=notice, kernel=kernel, then=then)
    return suite(project, tests, checks='["initcheck"]').run().verdicts[f"{SUITE}/initcheck"]


@pytest.mark.parametrize("notice", [REFUSED_MARK, "CUDA API Warning: The driver is compiling device code."])
def test_they_fail_no_gate(gpu_project, notice):
    assert verdict(gpu_project, notice) == "passed"


@pytest.mark.parametrize(
    "fault", [{"kernel": "uninit"}, {"then": "assert False"}, {"then": "import atexit; atexit.register(os._exit, 86)"}]
)
def test_they_hide_no_fault_beside_them(gpu_project, fault):
    assert verdict(gpu_project, **fault).startswith("failed")
