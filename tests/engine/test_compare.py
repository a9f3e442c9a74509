"""`gpugate compare`, on a command that prints the times it is told to."""

import pytest

BENCH = """
import json, os, pathlib, sys
seconds = float(os.environ.get("SECONDS") or pathlib.Path("seconds").read_text())
with open(sys.argv[1], "a+") as order:
    order.write(os.environ.get("SIDE", ""))
    jitter = 1 + order.tell() % 3 * float(os.environ.get("NOISE", 0.001))
print(json.dumps({"small": [seconds * jitter] * 3, "large": [4 * seconds * jitter] * 3}))
"""
GATE = "new/b/benchmark"


def compare(project, seconds, rule, *, baseline="old", device="false", **env):
    project.write("bench.py", BENCH)
    project.config(
        f"""
        [variant.old]
        env = {{ SIDE = "o", SECONDS = "1" }}
        [variant.new]
        env = {{ SIDE = "n", SECONDS = "{seconds}" }}
        [benchmark.b]
        baseline = "{baseline}"
        candidate = "new"
        command = ["{{python}}", "bench.py", "{project.root.parent}/order"]
        rule = "{rule}"
        passes = 3
        device = {device}
        """
    )
    return project.judged("compare", "b", **env)


@pytest.mark.parametrize(
    ("seconds", "rule", "noise", "verdict", "code"),
    [
        (0.8, "faster", "0.001", "passed", 0),
        (1, "faster", "0.001", "failed", 1),
        (1, "not-slower", "0.001", "passed", 0),
        (1.2, "not-slower", "0.001", "failed", 1),
        (1, "not-slower", "0.3", "incomplete too-noisy", 3),
    ],
)
def test_the_rule_decides(project, seconds, rule, noise, verdict, code):
    judged = compare(project, seconds, rule, NOISE=noise)
    assert (judged.verdicts[GATE], judged.code) == (verdict, code), judged
    assert (project.root.parent / "order").read_text() == "onnoon"
    assert {"record.md", "plot.svg"} <= {path.name for path in (project.root / "gate-results/gates" / GATE).iterdir()}
    assert project.status().verdicts[GATE] == verdict


def test_a_git_ref_can_be_the_baseline(project):
    project.write("bench.py", BENCH)
    project.write("seconds", "1")
    project.commit()
    project.write("seconds", "0.5")
    [rung, _] = compare(project, "", "faster", baseline="main")[GATE]["comparison"]["rungs"]
    assert rung["change"] == pytest.approx(-0.5, abs=0.01)


def test_with_no_device_it_did_not_run(gpu_project):
    judged = compare(gpu_project, 0.5, "faster", device="true", FAKEGPU_DRIVER="no-device")
    assert (judged.verdicts[GATE], judged.code) == ("did-not-run no-device", 3)


def test_a_side_that_launches_nothing_has_not_been_timed_on_the_device(gpu_project):
    assert compare(gpu_project, 0.5, "faster", device="true").verdicts[GATE] == "did-not-run no-kernel"


def test_samples_that_are_no_times_fail(project):
    judged = compare(project, -1, "not-slower")
    assert (judged.verdicts[GATE], "candidate" in judged[GATE]["detail"]) == ("failed", True)
