"""Plays a workflow's jobs as its service would: each in a fresh checkout, with only artifacts passing between them.

The step that installs gpugate is left out, since this environment has it; test_files.py runs that step alone.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from fnmatch import fnmatch
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from string import Template
from threading import Thread

import yaml

from tests.support.tools import require

ROOT = Path(__file__).parents[2]
TEMPLATES = ROOT / "src/gpugate/templates"
GH = """
import json, os, sys
asked = dict(zip(sys.argv[3::2], sys.argv[4::2]))
runs = [run for run in json.loads(os.environ["RUNS"]) if all(asked[key] == run[key] for key in asked.keys() & run)]
if any(run.get("unlisted") for run in runs):
    sys.exit("HTTP 502")
print(*[run["id"] for run in runs[-1:]])
"""


def load(path):
    return yaml.safe_load(path.read_text())


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    require("git")
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def evaluate(expression, contexts):
    """The part of GitHub's expression language that the workflow uses."""

    def look_up(path):
        value = contexts
        for key in path.split("."):
            if isinstance(value, list):
                value = value if key == "*" else [item[key] for item in value]
            else:
                value = (value or {}).get(key)
        return value

    def translate(token):
        if token["path"]:
            return f"look_up({token[0]!r})"
        return {"&&": " and ", "||": " or ", "!": " not ", "\n": " "}.get(token[0], token[0])

    python = re.sub(r"'[^']*'|&&|\|\||!(?!=)|\n|(?P<path>\w+(\.[\w*-]+)+)", translate, expression)
    functions = {
        "always": lambda: True,
        "cancelled": lambda: False,
        "contains": lambda items, item: item in (items or ()),
        "format": str.format,
        "fromJSON": json.loads,
    }
    return eval(python.strip(), {"look_up": look_up, **functions})


def expand(text, contexts):
    def value(found):
        result = evaluate(found[1], contexts)
        return "" if result is None else str(result)

    return re.sub(r"\$\{\{(.*?)\}\}", value, str(text))


class Service:
    """Runs the branch `change` of `origin` as a pull request against `main`, or against the branch in `base`."""

    def __init__(self, origin, folder, gpu):
        self.origin, self.folder, self.gpu = origin, folder, gpu
        self.artifacts, self.log, self.reports, self.base = {}, "", None, "main"
        self.branch, self.runs, self.kept = "change", [], {}  # earlier runs, and their artifacts

    def fresh(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def checkout(self, folder, repository):
        git(folder, "clone", "--quiet", "--branch", self.branch, repository, ".")

    def shell(self, script, folder, env, on_gpu):
        machine = {name: value for name, value in os.environ.items() if not re.match("GITHUB_|GITLAB_|CI_", name)}
        machine |= self.gpu if on_gpu else {"CUDA_VISIBLE_DEVICES": ""}
        machine["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{machine['PATH']}"
        done = subprocess.run(["bash", "-ec", script], cwd=folder, env=machine | env, capture_output=True, text=True)
        self.log += f"$ {script}\n{done.stdout}{done.stderr}exit {done.returncode}\n"
        return done.returncode == 0

    def gates(self):
        return {gate["id"]: gate for gate in json.loads((self.reports / "status.json").read_text())["gates"]}


class GitHub(Service):
    workflow = load(TEMPLATES / "github.yml")

    def play(self, *, lost=(), fork=False, labels=(), just_added=None, attempt=1, only=None):
        """`lost` names jobs (`host`, `device 2`) that never start; `only`, those that a re-run starts."""
        request = {"head": {"repo": {"full_name": "fork/p" if fork else "owner/p"}}}
        event = {"pull_request": request | {"labels": [{"name": name} for name in labels]}}
        event |= {"label": {"name": just_added}} if just_added else {}
        event |= {"action": "labeled" if just_added else "synchronize"}
        return self.run({"event_name": "pull_request", "event": event, "base_ref": self.base}, lost, attempt, only)

    def edit(self, changes, **how):
        event = {"action": "edited", "changes": changes, "pull_request": {"head": {"repo": {"full_name": "owner/p"}}}}
        return self.run({"event_name": "pull_request", "event": event, "base_ref": self.base}, **how)

    def enqueue(self, **how):
        """A merge queue's event has no pull request, no label and no `base_ref` beside it."""
        group = {"base_ref": f"refs/heads/{self.base}", "base_sha": git(self.origin, "rev-parse", self.base)}
        event = {"action": "checks_requested", "merge_group": group}
        return self.run({"event_name": "merge_group", "event": event, "base_ref": ""}, **how)

    def play_main(self, event):
        self.branch = "main"
        green = self.run({"event_name": event, "event": {}, "base_ref": ""})
        self.branch = "change"
        return green

    def run(self, github, lost=(), attempt=1, only=None):
        """Whether the required check is green. None if the event starts no run."""
        triggers, action = self.workflow[True], github["event"].get("action")  # YAML 1.1 reads the key `on` as true
        trigger = triggers.get(github["event_name"], {"types": []})
        if trigger and action and action not in trigger["types"]:
            return None
        github |= {"repository": "owner/p", "token": "token"}
        github["event"] |= {"repository": {"default_branch": "main"}}
        if attempt == 1:
            self.artifacts, self.needs, self.failed = {}, {}, set()
        for name, job in self.workflow["jobs"].items():
            needs = {need: self.needs[need] for need in job.get("needs", ())}
            contexts = {"github": github | {"job": name, "run_attempt": attempt}, "needs": needs}
            if not self.wanted(job, contexts, all(need["result"] == "success" for need in needs.values())):
                self.needs[name] = {"result": "skipped"}
                continue
            legs = evaluate(job["strategy"]["matrix"][3:-2], contexts)["include"] if "strategy" in job else [{}]
            for index, leg in enumerate(legs):
                names = {name, f"{name} {index + 1}"}
                if names & set(lost):
                    self.needs[name] = {"result": "cancelled"}
                elif not only or names & set(only):
                    self.needs[name] = self.job(job, contexts | {"matrix": leg, "strategy": {"job-index": index}})
                    self.failed |= {f"{name} {index + 1}"} if self.needs[name]["result"] == "failure" else set()
        self.reports = self.artifacts.get("gate-reports")
        green = self.needs["gate"]["result"] in ("success", "skipped")
        self.kept[number := str(len(self.runs) + 9)] = self.artifacts
        # Each pull request might as well come from a fork's `main`.
        facts = {"--branch": "main", "--event": github["event_name"], "--status": "success" if green else "failure"}
        self.runs.append({"id": number, **facts})
        return green

    def label_for(self, _commit):
        return "accept-narrowed"

    @staticmethod
    def wanted(part, contexts, so_far):
        return evaluate(part["if"].removeprefix("${{").removesuffix("}}"), contexts) if "if" in part else so_far

    def job(self, job, contexts):
        workspace, temp, ok = self.fresh(), self.fresh(), True
        github = contexts["github"] | {"workspace": workspace}
        contexts |= {"github": github, "steps": defaultdict(dict), "runner": {"temp": temp}}
        self.summary = temp / "summary"
        (temp / "gh.py").write_text(GH)
        service = {
            "BASH_FUNC_gh%%": '() { python3 "$RUNNER_TEMP/gh.py" "$@"; }',
            "RUNS": json.dumps(self.runs),
            "RUNNER_TEMP": str(temp),
            "GITHUB_ACTIONS": "true",
            "GITHUB_RUN_ID": "7",
            "GITHUB_JOB": github["job"],
            "GITHUB_RUN_ATTEMPT": str(github["run_attempt"]),
            "GITHUB_STEP_SUMMARY": str(self.summary),
            "GITHUB_OUTPUT": str(temp / "output"),
        }
        for step in job["steps"]:
            if step.get("name") == "Install" or not self.wanted(step, contexts, ok):
                continue
            if "uses" in step:
                inputs = {key: expand(value, contexts) for key, value in step["with"].items()}
                if step.get("continue-on-error") and inputs["run-id"] not in self.kept:
                    contexts["steps"][step["id"]]["outcome"] = "failure"
                else:
                    self.action(step["uses"], inputs, workspace)
                continue
            env = {key: expand(value, contexts) for key, value in (self.workflow["env"] | step.get("env", {})).items()}
            (temp / "output").write_text("")
            ok &= self.shell(step["run"], workspace, service | env, "gpu" in job["runs-on"])
            outputs = dict(line.split("=", 1) for line in (temp / "output").read_text().splitlines())
            contexts["steps"][step.get("id")]["outputs"] = outputs
        outputs = {key: expand(value, contexts) for key, value in job.get("outputs", {}).items()}
        return {"result": "success" if ok else "failure", "outputs": outputs}

    def action(self, uses, inputs, workspace):
        match uses.partition("@")[0]:
            case "actions/checkout":
                self.checkout(workspace, self.origin)
            case "actions/upload-artifact":
                assert inputs["name"] not in self.artifacts or inputs.get("overwrite")
                if (workspace / inputs["path"]).exists():
                    # An artifact keeps no file modes.
                    self.artifacts[inputs["name"]] = stored = self.fresh() / "artifact"
                    hidden = None if inputs.get("include-hidden-files") else shutil.ignore_patterns(".*")
                    shutil.copytree(workspace / inputs["path"], stored, ignore=hidden, copy_function=shutil.copyfile)
            case "actions/download-artifact":
                assert inputs["merge-multiple"]
                artifacts = self.kept[inputs["run-id"]] if inputs.get("github-token") else self.artifacts
                for name, stored in artifacts.items():
                    if fnmatch(name, inputs["pattern"]):
                        shutil.copytree(stored, workspace / inputs["path"], dirs_exist_ok=True)
            case other:
                raise AssertionError(f"no player for {other}")


class GitLab(Service):
    pipeline = load(TEMPLATES / "gitlab.yml")
    largest_artifact = 100 << 20
    runners_share_a_cache = True

    def play(self, *, lost=(), fork=False, labels=(), just_added=None):
        """`fork` is the repository that the pipeline runs in, or True for one that is the same as `origin`."""
        self.repository = fork if isinstance(fork, Path) else self.origin
        variables = {
            "CI_PIPELINE_SOURCE": "merge_request_event",
            "CI_PROJECT_ID": "2" if fork else "1",
            "CI_COMMIT_SHA": git(self.repository, "rev-parse", "change"),
            "CI_COMMIT_REF_SLUG": "change",
            "CI_MERGE_REQUEST_PROJECT_ID": "1",
            "CI_MERGE_REQUEST_PROJECT_URL": str(self.origin).removesuffix(".git"),
            "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": self.base,
            "CI_MERGE_REQUEST_LABELS": ",".join(labels),
        }
        return self.run(variables, lost)

    def play_main(self, event):
        self.repository, self.branch = self.origin, "main"
        names = {"CI_COMMIT_BRANCH": "main", "CI_COMMIT_REF_SLUG": "main"}
        if green := self.run({"CI_PIPELINE_SOURCE": event, "CI_PROJECT_ID": "1", **names}):
            self.kept = self.artifacts
        self.branch = "change"
        return green

    @contextmanager
    def api(self):
        """Serves the artifacts of the default branch's last green pipeline."""
        route, archives = "/projects/1/jobs/artifacts/main/download?job={}&job_token=token", {}
        for name, stored in self.kept.items():
            archives[route.format(name)] = Path(shutil.make_archive(self.fresh() / "artifact", "zip", stored))

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200 if self.path in archives else 404)
                self.end_headers()
                self.wfile.write(archives[self.path].read_bytes() if self.path in archives else b"")

        require("curl")
        with HTTPServer(("127.0.0.1", 0), Handler) as server:
            Thread(target=server.serve_forever, daemon=True).start()
            yield {"CI_API_V4_URL": f"http://127.0.0.1:{server.server_port}", "no_proxy": "127.0.0.1"}
            server.shutdown()

    def run(self, variables, lost=()):
        variables |= {"GITLAB_CI": "true", "CI_PIPELINE_ID": "7", "CI_DEFAULT_BRANCH": "main", "CI_JOB_TOKEN": "token"}
        with self.api() as address:
            return self.stages(variables | address, lost)

    def stages(self, variables, lost):
        self.artifacts, self.caches, ok = {}, {}, True
        for stage in (*self.pipeline["stages"], "keep"):  # each stage has one job of its name
            earlier = list(self.artifacts.values())
            job = self.pipeline.get(self.pipeline[stage].get("extends"), {}) | self.pipeline[stage]
            rules = (rule for rule in job.get("rules", [job]) if holds(rule, variables))
            when = next(rules, {"when": "never"}).get("when", "on_success")
            legs = job.get("parallel", 1)
            for leg in range(1, legs + 1) if when == "always" or (when == "on_success" and ok) else ():
                name = f"{stage} {leg}/{legs}" if legs > 1 else stage
                own = {"CI_JOB_NAME": name, "CI_JOB_ID": str(100 + len(self.artifacts))}
                own |= {"CI_NODE_INDEX": str(leg), "CI_NODE_TOTAL": str(legs)} if legs > 1 else {}
                passed = not {stage, f"{stage} {leg}"} & set(lost) and self.job(job, variables | own, earlier)
                ok &= passed or job.get("allow_failure", False)
        self.reports = self.artifacts["gate"] / "gate-results"
        return ok

    def label_for(self, commit):
        return f"accept-narrowed-{commit}"

    def job(self, job, variables, earlier):
        workspace = self.fresh()
        self.checkout(workspace, self.repository)
        git(workspace, "update-ref", "-d", "refs/remotes/origin/main")  # a runner fetches only the pipeline's ref
        cache = job.get("cache", {}) if self.runners_share_a_cache else {}
        key, policy = Template(cache.get("key", "")).substitute(variables), cache.get("policy", "pull-push")
        for stored in [*earlier, self.caches[key]] if key in self.caches and "pull" in policy else earlier:
            shutil.copytree(stored, workspace, dirs_exist_ok=True)
        variables |= {"CI_PROJECT_DIR": str(workspace)}
        declared = self.pipeline["variables"] | job.get("variables", {})
        variables |= {name: Template(value).substitute(variables) for name, value in declared.items()}
        script = "\n".join([*job.get("before_script", [])[1:], *job["script"]])
        ok = self.shell(script, workspace, variables, "gpu" in job.get("tags", ()))

        def archive(part):
            stored = self.fresh()
            for pattern in part["paths"] if ok or part.get("when") == "always" else ():
                if (workspace / (path := Template(pattern).substitute(variables))).exists():
                    shutil.copytree(workspace / path, stored / path)
            return stored

        if cache and "push" in policy:
            self.caches[key] = archive(cache)
        artifact = archive(job["artifacts"])
        fits = sum(path.stat().st_size for path in artifact.rglob("*")) <= self.largest_artifact
        self.artifacts[variables["CI_JOB_NAME"]] = artifact if fits else self.fresh()
        return ok and fits


def holds(rule, variables):
    return "if" not in rule or evaluate(rule["if"].replace("$", "variables."), {"variables": variables})
