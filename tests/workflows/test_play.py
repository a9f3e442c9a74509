"""A pull request to a little project goes through each workflow, with the real command line and a stand-in GPU."""

import pytest

from tests.support import standin
from tests.workflows.services import GitHub, GitLab, git

pytestmark = pytest.mark.slow

CONFIG = """
[variant.release]
build = ["cc", "main.c", "-o", "{build}/app"]

[suite.app]
command = ["{build}/app"]
device = false

[suite.kernels]
pytest = ["test_kernels.py"]
checks = ["memcheck"]
"""
TESTS = """
import os, fakegpu, pytest

@pytest.mark.parametrize("name", ["fill", "copy", "scan", os.environ.get("LAST_KERNEL", "sum")], ids=[*"abcd"])
def test_kernel(name):
    fakegpu.launch(name)
"""
WAIVER = """
[[waiver]]
gate = "*/kernels/*"
cause = "no-evidence"
reason = "The GPU runner is away"
expires = 2999-01-01
"""
HOST = ["release/build", "release/app/tests"]
DEVICE = ["release/kernels/tests", "release/kernels/memcheck"]


def commit(origin, branch, files):
    git(origin, "switch", "--quiet", branch)
    for name, text in files.items():
        (origin / name).write_text(text)
    git(origin, "add", ".")
    git(origin, "commit", "--quiet", "--allow-empty", "--message", "Change")
    return git(origin, "rev-parse", "HEAD")


def verdicts(service):
    return {name: gate["cause"] or gate["verdict"] for name, gate in service.gates().items()}


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    return standin.install(tmp_path_factory.mktemp("gpu"))


@pytest.fixture(params=[GitHub, GitLab])
def service(request, gpu, tmp_path):
    origin = tmp_path / "origin.git"
    git(tmp_path, "init", "--quiet", "--initial-branch", "main", origin)
    git(origin, "commit", "--quiet", "--allow-empty", "--message", "Begin")
    commit(origin, "main", {"gpugate.toml": CONFIG, "test_kernels.py": TESTS, "main.c": "int main() {}\n"})
    git(origin, "branch", "change")
    service = request.param(origin, tmp_path, dict(gpu))
    yield service
    print(service.log)


def test_it_is_green_when_every_job_ran_and_the_gpu_jobs_reuse_the_build(service):
    assert service.play()
    assert verdicts(service) == dict.fromkeys(HOST + DEVICE, "passed")
    assert service.gates()["release/kernels/memcheck"]["counts"]["launched"] == 4
    assert service.log.count("release/build: passed") == 3
    assert sum("release/build: passed" in line and "cached" in line for line in service.log.splitlines()) == 2


def test_only_the_default_branch_hands_on_its_results_and_a_schedule_reuses_none(service):
    def reused(green):
        assert green
        return service.gates()["release/kernels/memcheck"]["reused"]

    assert reused(service.play_main("push")) == 0
    commit(service.origin, "change", {"README.md": "A change"})
    assert [reused(service.play()), reused(service.play())] == [4, 4]
    assert reused(service.play_main("schedule")) == 0
    if isinstance(service, GitHub):
        scheduled = service.runs[-1]
        scheduled["unlisted"] = True  # so that one of the four queries fails
        assert reused(service.play()) == 0
        del scheduled["unlisted"], service.kept[scheduled["id"]]  # so that one of the two downloads fails
        assert reused(service.play()) == 0


@pytest.mark.parametrize(
    ("how", "unrun"),
    [
        ({"lost": ["device"]}, DEVICE),
        ({"lost": ["device 2"]}, DEVICE),
        ({"lost": ["plan", "host", "device"]}, HOST + DEVICE),
        ({"fork": True, "labels": ["run-on-gpu"]}, DEVICE),
    ],
    ids=["no GPU job", "a lost shard", "no job at all", "a push to a fork that was approved before"],
)
def test_a_job_that_never_ran_is_red(service, how, unrun):
    assert not service.play(**how)
    assert {name for name, gate in service.gates().items() if gate["verdict"] == "did-not-run"} == set(unrun)


def test_a_change_cannot_waive_its_own_gates_but_its_base_can(service):
    commit(service.origin, "change", {"gpugate.toml": CONFIG + WAIVER})
    assert not service.play(lost=["device"])
    commit(service.origin, "main", {"gpugate.toml": CONFIG + WAIVER})
    assert service.play(lost=["device"])
    assert "The GPU runner is away" in (service.reports / "summary.md").read_text()


def test_a_label_accepts_a_narrowed_plan_until_the_next_push(service):
    narrowed = commit(service.origin, "change", {"gpugate.toml": CONFIG.replace('["memcheck"]', "[]")})
    label = service.label_for(narrowed)
    assert service.play(labels=[label], just_added=label)
    assert "accepted by a maintainer" in (service.reports / "summary.md").read_text()
    commit(service.origin, "change", {})
    assert not service.play(labels=[label])
    assert verdicts(service)["release/kernels/memcheck"] == "plan-narrowed"


@pytest.mark.parametrize("service", [GitHub], indirect=True)
def test_an_approved_fork_is_annotated_and_a_rerun_of_each_failed_job_replaces_it(service):
    approved = {"fork": True, "labels": ["run-on-gpu"], "just_added": "run-on-gpu"}
    service.gpu |= {"LAST_KERNEL": "oob_write", "FAKEGPU_SOURCE": "main.c:1"}
    assert not service.play(**approved)
    assert ",file=main.c,line=1::Invalid __global__ write" in service.log.rpartition("gpugate status")[2]
    assert service.summary.read_text().startswith("## Gate")

    assert len(service.failed & {"device 1", "device 2"}) == 1
    del service.gpu["LAST_KERNEL"]
    assert service.play(**approved, attempt=2, only=set(service.failed))
    assert service.gates()["release/kernels/memcheck"]["rerun"]


@pytest.mark.parametrize("service", [GitHub], indirect=True)
def test_a_pull_request_that_is_moved_to_another_base_is_judged_by_that_base(service):
    git(service.origin, "branch", "lax")
    commit(service.origin, "lax", {"gpugate.toml": CONFIG + WAIVER})
    service.base = "lax"
    assert service.play(lost=["device"])
    service.base = "main"
    assert service.edit({"base": {"ref": {"from": "lax"}}}, lost=["device"]) is False


@pytest.mark.parametrize("service", [GitHub], indirect=True)
def test_a_new_title_does_not_turn_a_red_pull_request_green(service):
    service.gpu |= {"LAST_KERNEL": "oob_write"}
    assert service.edit({"title": {"from": "Draft"}}) is False
    assert verdicts(service)["release/kernels/memcheck"] == "failed"


@pytest.mark.parametrize("service", [GitHub], indirect=True)
def test_a_merge_queue_runs_an_accepted_plan_under_the_policy_of_its_base(service):
    commit(service.origin, "change", {"gpugate.toml": CONFIG.replace('["memcheck"]', "[]") + WAIVER})
    assert service.enqueue()
    assert verdicts(service)["release/kernels/tests"] == "passed"
    assert service.enqueue(lost=["device"]) is False


@pytest.mark.parametrize("service", [GitLab], indirect=True)
def test_a_fork_is_judged_by_the_main_of_its_parent_and_never_by_its_own(service, tmp_path):
    fork = tmp_path / "fork.git"
    git(tmp_path, "clone", "--quiet", service.origin, fork)
    for branch in ("change", "main"):
        commit(fork, branch, {"gpugate.toml": CONFIG + WAIVER})
    assert not service.play(fork=fork)
    assert verdicts(service)["release/kernels/memcheck"] == "no-evidence"
    commit(service.origin, "main", {"gpugate.toml": CONFIG + WAIVER})
    assert service.play(fork=fork)
    service.origin = tmp_path / "private.git"  # a parent that the fork cannot read
    assert not service.play(fork=fork)


@pytest.mark.parametrize("service", [GitLab], indirect=True)
def test_a_build_too_large_for_an_artifact_costs_no_evidence(service):
    service.largest_artifact, service.runners_share_a_cache = 2 << 20, False
    commit(service.origin, "change", {"main.c": "char table[4 << 20] = {1};\nint main() {}\n"})
    assert service.play()
    assert verdicts(service) == dict.fromkeys(HOST + DEVICE, "passed")
