"""A pull request's way through the gate."""

import shutil
from datetime import date, timedelta

import pytest

from tests.support.project import Project

CONFIG = '[suite.s]\ncommand = ["fakegpu-launch", "{kernel}"]\nchecks = ["memcheck"]\n'
GATE = "default/s/memcheck"


def waiver(days):
    expires = date.today() + timedelta(days)
    return f'[[waiver]]\ngate = "{GATE}"\ncause = "wsl2-debugger-interface"\nreason = "WSL2"\nexpires = {expires}\n'


def base_has(project, text):
    project.config(text)
    project.git("tag", "--force", "base", project.commit())


def test_from_refusal_to_green(gpu_project):
    laptop, config = gpu_project, CONFIG.format(kernel="fill")
    base_has(laptop, config)
    laptop.write("change.txt", "the pull request")
    blocked = laptop.run("--policy-from", "base", FAKEGPU_SANITIZER="wsl2")
    assert (blocked.code, blocked.verdicts[GATE]) == (3, "did-not-run wsl2-debugger-interface")

    base_has(laptop, config + waiver(7))
    laptop.config(config)
    waived = laptop.status("--policy-from", "base")
    assert (waived.code, waived[GATE]["required"], waived[GATE]["waiver"]["reason"]) == (0, False, "WSL2")
    assert "expires on" in waived.json["warnings"][-1]
    summary = (laptop.root / "gate-results/summary.md").read_text()
    assert "NOT" in summary and "waive" in summary.lower()

    base_has(laptop, config)
    laptop.config(config + waiver(100))
    assert laptop.status().code == 0
    assert laptop.status("--policy-from", "base").code == 3

    base_has(laptop, config + waiver(-2))
    assert laptop.status("--policy-from", "base").code == 3

    box = Project(laptop.root.with_name("linux box"))
    box.env |= laptop.env
    shutil.copytree(laptop.root, box.root, dirs_exist_ok=True)
    assert box.run(GATE).code == 0
    merged = laptop.status("gate-results", box.root / "gate-results", "--policy-from", "base", "--results", "../all")
    assert (merged.code, merged.verdicts[GATE], merged[GATE]["waiver"]) == (0, "passed", None)

    box.write("change.txt", "another change")
    box.run(GATE)
    refused = laptop.gpugate("status", "gate-results", box.root / "gate-results", "--results", "../all")
    assert (refused.returncode, "change.txt" in refused.stderr) == (2, True)
    assert not (laptop.root.parent / "all/status.json").exists()


@pytest.mark.parametrize(
    ("old", "new"), [('["memcheck"]', "[]"), ('checks = ["memcheck"]', "device = false"), ("oob_write", "fill")]
)
def test_a_change_that_checks_less_waits_for_a_maintainer(gpu_project, old, new):
    config = CONFIG.format(kernel="oob_write")
    base_has(gpu_project, config)
    gpu_project.config(config.replace(old, new))
    judged = gpu_project.run("--policy-from", "base")
    assert (judged.code, judged.verdicts[GATE]) == (3, "incomplete plan-narrowed")
    accepted = gpu_project.status("--policy-from", "base", "--accept-narrowed")
    assert accepted.code == 0
    assert any(GATE in line for line in accepted.json["loosened"])


def test_a_change_can_remove_checks_that_never_ran_in_its_base(project):
    config = '[suite.s]\ncommand = ["true"]\ndevice = false\n'
    base_has(project, config + 'checks = ["memcheck"]')
    assert project.gpugate("run").returncode == 2
    project.config(config)
    assert project.run("--policy-from", "base").code == 0


def test_only_a_plan_that_follows_lines_needs_the_bases_sources(gpu_project):
    """A partial clone may lack them."""
    gpu_project.write("kernel.cu", "before")
    base_has(gpu_project, CONFIG.format(kernel="fill"))
    blob = gpu_project.git("rev-parse", "base:kernel.cu")
    gpu_project.write("kernel.cu", "after")
    gpu_project.commit()
    (gpu_project.root / ".git/objects" / blob[:2] / blob[2:]).unlink()
    assert gpu_project.run("--policy-from", "base").code == 0
    assert gpu_project.status("--policy-from", "base").code == 0
    gpu_project.config(CONFIG.format(kernel="fill").replace("memcheck", "accesscheck"))
    refused = gpu_project.gpugate("run", "--policy-from", "base")
    assert (refused.returncode, "git cannot compare" in refused.stderr) == (2, True)


def test_a_change_cannot_suppress_its_own_finding(gpu_project):
    config = CONFIG.format(kernel="oob_write")
    base_has(gpu_project, config)
    gpu_project.config('suppressions = "known.toml"\n' + config)
    gpu_project.write("known.toml", '[[suppression]]\nkind = "invalid-write"\nreason = "trust me"')
    assert gpu_project.run().code == 0
    assert gpu_project.status("--policy-from", "base").code == 1


def test_nor_can_it_through_the_sanitizers_own_file(gpu_project):
    config = CONFIG.format(kernel="fill")
    base_has(gpu_project, config)
    gpu_project.config('sanitizer_suppressions = "known.xml"\n' + config)
    gpu_project.write("known.xml", "<ComputeSanitizerOutput/>")
    commands = gpu_project.root.parent / "commands"
    assert gpu_project.run("--policy-from", "base", FAKEGPU_COMMANDS=str(commands)).code == 0
    assert "--suppressions" not in commands.read_text()
    assert gpu_project.run(FAKEGPU_COMMANDS=str(commands)).code == 0
    assert "--suppressions" in commands.read_text()
    assert gpu_project.status("--policy-from", "base").verdicts[GATE] == "incomplete plan-narrowed"


def test_a_rerun_of_a_ci_job_replaces_its_earlier_attempt(project):
    project.config('[suite.s]\ncommand = ["sh", "-c", "exit $STATUS"]\ndevice = false')
    job = {"GITHUB_RUN_ID": "1", "GITHUB_JOB": "gpu", "GITHUB_RUN_ATTEMPT": "1"}
    project.run("--results", "../first", STATUS="1", **job)
    project.run("--results", "../again", STATUS="0", **job | {"GITHUB_RUN_ATTEMPT": "2"})
    project.run("--results", "../other", STATUS="0", **job | {"GITHUB_RUN_ATTEMPT": "2", "GITHUB_JOB": "other"})
    rerun = project.status("../first", "../again")
    assert (rerun.code, rerun["default/s/tests"]["rerun"]) == (0, True)
    assert project.status("../first", "../other").code == 1
