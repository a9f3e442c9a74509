"""Runs a build's CTest tests, each under the check, and records each as a process of its own."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import msgspec

from gpugate.model.errors import UnavailableError
from gpugate.model.evidence import Ending, Exit, Outcome, Process, TestResult, combined
from gpugate.model.job import OUTPUT, Job, JobResult, Timeline, Wrapping, described, tail
from gpugate.model.names import matches_test
from gpugate.model.plan import Words
from gpugate.model.step import Step
from gpugate.model.words import Cause
from gpugate.runners.ctest_file import Change, quoted, render
from gpugate.runners.googletest import with_cases

OLDEST = (3, 22)  # for ENVIRONMENT_MODIFICATION
_WHOLE = 1 << 26


class Property(msgspec.Struct):
    name: str
    value: Any


class Test(msgspec.Struct):
    name: str
    command: Words = ()
    properties: tuple[Property, ...] = ()

    def get(self, name: str) -> Any:
        return next((found.value for found in self.properties if found.name == name), None)


class Listing(msgspec.Struct):
    tests: tuple[Test, ...] = ()


def run(job: Job) -> JobResult:
    arguments, build = _without("--test-dir", (*job.suite.args, *job.select))
    build = str(Path(job.toolchain.path(Path())) / build) if build else job.toolchain.path(job.build)
    arguments, default_timeout = _without("--timeout", arguments)
    lister, tests = _list(job, build, arguments)
    if not tests:
        return JobResult(processes=(lister,))

    index, count = job.share.shard or (1, 1)
    ours = set(sorted(tests)[index - 1 :: count])
    elsewhere = tuple(name for name in tests if name not in ours)
    left_out = {name: why for name in tests for glob, why in job.leave_out.items() if matches_test(name, glob)}
    ours &= set(tests if job.share.only is None else job.share.only)
    ours -= {*job.share.without, *left_out}
    support = _support(tests, ours)
    folders = {name: job.folder / f"test-{number}" for number, name in enumerate(tests, 1) if name in ours}
    changes = [
        Change(
            name=name,
            program=next(iter(test.command), None),
            wrapping=job.harness.wrap(folders[name], keep_status=True) if name in ours else Wrapping(),
            timeout=float(test.get("TIMEOUT") or default_timeout or 0) * job.timeout_factor,
            disabled=name not in ours and name not in support,
        )
        for name, test in tests.items()
    ]
    (job.folder / "CTestTestfile.cmake").write_text(render(build, changes), encoding="utf-8")
    custom = f"include({quoted(f'{build}/CTestCustom.cmake')} OPTIONAL)\n"
    (job.folder / "CTestCustom.cmake").write_text(custom, encoding="utf-8")
    if any(tests[name].get("RUN_SERIAL") or tests[name].get("RESOURCE_LOCK") for name in ours | support):
        job.run_alone()

    report, log = job.folder / "ctest.xml", job.folder / OUTPUT
    command = (
        *("ctest", "--test-dir", job.toolchain.path(job.folder), *arguments),
        *("--output-junit", job.toolchain.path(report), "--test-output-size-passed", "65536"),
        *(("--parallel", str(job.suite.workers)) if job.suite.workers else ()),
    )
    ended = job.run(Step(command=command, log=log, timeout=job.timeout, env={"CTEST_PROGRESS_OUTPUT": "0"}))
    results = _results(report, tail(log, _WHOLE), ended)
    processes = [
        _process(job, tests[name], folders.get(name), *results[name])
        for name in tests
        if name in results and (name in ours or (name in support and results[name][1] is not Outcome.PASSED))
    ]
    explained = any(outcome in (Outcome.FAILED, Outcome.UNFINISHED) for _, outcome, _ in results.values())
    complaint = f"ctest: {described(ended.status)}" if ended.status and not explained else None
    # The test that hung is on record with the deadline, where there is one.
    own_exit = Exit(Ending.EXITED, None, ended.seconds) if explained and ended.ending is Ending.TIMEOUT else ended
    processes.append(Process(command=command, exit=own_exit, output=tail(log), complaint=complaint))
    return JobResult(processes=tuple(processes), collected=tuple(tests), left_out=left_out, elsewhere=elsewhere)


def _without(option: str, arguments: Words) -> tuple[Words, str | None]:
    if option not in arguments[:-1]:
        return arguments, None
    at = arguments.index(option)
    return arguments[:at] + arguments[at + 2 :], arguments[at + 1]


def _list(job: Job, build: str, arguments: Words) -> tuple[Process, dict[str, Test]]:
    log = job.folder / "listing.log"
    job.run(Step(command=("ctest", "--version"), log=log, timeout=job.timeout))
    version = re.search(r"version (\d+)\.(\d+)", tail(log))
    if version and (int(version[1]), int(version[2])) < OLDEST:
        raise UnavailableError(Cause.NO_TOOLCHAIN, f"ctest {version[0]} is older than {OLDEST[0]}.{OLDEST[1]}")
    command = ("ctest", "--test-dir", build, *arguments, "--show-only=json-v1")
    ended = job.run(Step(command=command, log=log, timeout=job.timeout))
    document = re.search(r"^\{$.*^\}$", tail(log, _WHOLE), re.DOTALL | re.MULTILINE)
    tests = msgspec.json.decode(document[0], type=Listing).tests if document else ()
    output = "no test in the build folder matches" if document else tail(log)
    return Process(command=command, exit=ended, output=output), {test.name: test for test in tests}


def _support(tests: dict[str, Test], ours: set[str]) -> set[str]:
    """Fixtures and whatever our tests depend on. They run even when they are not ours to check."""
    support = {name for name, test in tests.items() if test.get("FIXTURES_SETUP") or test.get("FIXTURES_CLEANUP")}
    waiting = list(ours)
    while waiting:
        name = waiting.pop()
        # A clean-up "depends" on every test of its fixture, but only for its place in the order.
        needed = set() if tests[name].get("FIXTURES_CLEANUP") else set(tests[name].get("DEPENDS") or ())
        waiting += (needed & tests.keys()) - support
        support |= needed & tests.keys()
    return support - ours


def _results(report: Path, console: str, ended: Exit) -> dict[str, tuple[Exit, Outcome, str]]:
    """Each test's end, outcome and output. CTest writes its report only if it ends by itself."""
    results = {}
    for name in re.findall(r"^ *Start +\d+: (.*)$", console, re.MULTILINE):
        results[name] = Exit(ended.ending, None, ended.seconds), Outcome.UNFINISHED, ""
    for name, word in re.findall(r"Test +#\d+: (.*?) \.*(?:\*\*\*| +)(Passed|Failed|Skipped|Exception)", console):
        outcome = {"Passed": Outcome.PASSED, "Skipped": Outcome.SKIPPED}.get(word, Outcome.FAILED)
        results[name] = Exit(Ending.EXITED, None, 0), outcome, ""
    if ended.ending is not Ending.EXITED or not report.exists():
        return results
    results.clear()
    late = set(re.findall(r"^\s+\d+ - (.*) \(Timeout\)", console, re.MULTILINE))
    for case in ElementTree.fromstring(report.read_text(encoding="utf-8", errors="replace")).iter("testcase"):
        name, state, output = case.get("name", ""), case.get("status"), case.findtext("system-out") or ""
        why = "".join(skipped.get("message", "") for skipped in case.iter("skipped"))
        if name in late:
            ending, outcome = Ending.TIMEOUT, Outcome.UNFINISHED
        elif state == "disabled" or why.startswith("SKIP_"):
            ending, outcome = Ending.EXITED, Outcome.SKIPPED
        else:
            ending, outcome = Ending.EXITED, Outcome.PASSED if state == "run" else Outcome.FAILED
        # Tests of two folders can share a name. Then the worse speaks for both.
        if name not in results or results[name][1] is Outcome.PASSED or outcome is Outcome.FAILED:
            results[name] = Exit(ending, None, float(case.get("time", 0))), outcome, f"{output}{why}"
    return results


def _process(job: Job, test: Test, folder: Path | None, ended: Exit, outcome: Outcome, output: str) -> Process:
    result = TestResult(id=test.name, outcome=outcome, seconds=ended.seconds)
    message = "" if outcome is Outcome.PASSED else output[-4000:]
    if folder is None or test.get("DISABLED"):
        return Process(command=test.command, exit=ended, tests=(msgspec.structs.replace(result, message=message),))
    seen = job.harness.observe(folder, 0, Timeline(otherwise=test.name))
    activity = combined(seen.activity.values())
    if seen.status is None and ended.ending is Ending.EXITED:
        # The tool puts its own status in place of the program's when that never calls CUDA.
        outcome, message = Outcome.SKIPPED, "it ended before it used CUDA"
    result = msgspec.structs.replace(
        result, outcome=outcome, message=message, calls=activity.calls, launches=activity.launches
    )
    return Process(
        command=test.command,
        exit=ended,
        output=message,
        tests=(result,),
        activity=activity,
        readings=with_cases(seen.readings, output),
        instrumented=seen.instrumented,
    )
