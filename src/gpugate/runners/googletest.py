"""What a GoogleTest program's output says: whether any case ran, and which one is behind a finding."""

import re

from msgspec.structs import replace

from gpugate.model.evidence import Finding, Reading

NO_CASE = "GoogleTest ran no case to its end: the filter matches none, or all skipped"

_RUN = re.compile(r"\[ RUN      \] (?:\S*\[0?m)?(\S+)")  # a colour's end may come before the name
_TOTAL = re.compile(r"\[  (?:PASSED|FAILED)  \] (?:\S*\[0?m)?(\d+) tests?\b")
_BODY = re.compile(r"(?:gtest_suite_(\w+)_::(\w+)|(\w+)_Test)(?:<.*>)?::TestBody")  # TYPED_TEST_P, then all others


def ran_no_case(output: str) -> bool:
    """GoogleTest exits 0 when its filter matches nothing, and when every case skips."""
    return set(_TOTAL.findall(output)) == {"0"}


def with_cases(readings: tuple[Reading, ...], output: str) -> tuple[Reading, ...]:
    cases = list(dict.fromkeys(_RUN.findall(output)))
    # One name in an output that was cut short proves nothing.
    only = cases[0] if len(cases) == 1 and "Running 1 test from" in output else None
    return tuple(
        replace(reading, findings=tuple(replace(f, case=only or _case(f, cases)) for f in reading.findings))
        for reading in readings
    )


def _case(finding: Finding, cases: list[str]) -> str | None:
    """The class of the case Prefix/Suite/0.Name/1 is Suite_Name_Test. Which instance it was, no frame says."""
    body = _BODY.search("\n".join(finding.frames))
    if not body:
        return None
    wanted = "_".join(filter(None, body.groups()))
    found: dict[str, str] = {}
    for case in cases:
        suites, _, name = case.partition(".")
        name = name.partition("/")[0]
        for suite in suites.split("/"):
            if f"{suite}_{name}" == wanted:
                found[case] = f"{suite}.{name}"
    if len(found) == 1:
        return next(iter(found))
    names = set(found.values()) or ({wanted.replace("_", ".")} if wanted.count("_") == 1 else set())
    return names.pop() if len(names) == 1 else None
