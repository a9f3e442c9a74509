"""What a GoogleTest program's output says: which cases ran to their end, and which one is behind a finding."""

import re

from msgspec.structs import replace

from gpugate.model.evidence import Finding, Outcome, Reading

NO_CASE = "GoogleTest ran no case to its end: the filter matches none, or all skipped"

_GAP = r" (?:\S*\[0?m)?"  # between a label and its text, where a colour may end
_RUN = re.compile(rf"\[ RUN      \]{_GAP}(\S+)")
_ENDED = re.compile(r"\[ +(?:OK|FAILED|SKIPPED|ERROR|PASSED) +\]")
_TOTAL = re.compile(rf"\[  (?:PASSED|FAILED)  \]{_GAP}(\d+) tests?\b")
_SKIPPED = re.compile(rf"\[  SKIPPED \]{_GAP}([^\s.]+\.[^\s,]+)")
_SKIPPED_TOTAL = re.compile(rf"\[  SKIPPED \]{_GAP}(\d{{1,6}}) tests?\.")  # all that --gtest_brief says of them
_BODY = re.compile(r"(?:gtest_suite_(\w+)_::(\w+)|(\w+)_Test)(?:<.*>)?::TestBody")  # TYPED_TEST_P, then all others


def outcome_of_success(output: str) -> tuple[Outcome, str]:
    """The status is 0 also when the filter matches nothing, when every case skips, and when a case calls exit(0)."""
    started = list(_RUN.finditer(output))
    if started and not _ENDED.search(output, started[-1].end()):
        return Outcome.UNFINISHED, f"the output ends in the middle of {started[-1][1]}"
    return (Outcome.SKIPPED, NO_CASE) if set(_TOTAL.findall(output)) == {"0"} else (Outcome.PASSED, "")


def skipped_cases(output: str) -> tuple[str, ...]:
    """Where the output gives only their count, they are numbered."""
    unnamed = range(1, max(map(int, _SKIPPED_TOTAL.findall(output)), default=0) + 1)
    return (*dict.fromkeys(_SKIPPED.findall(output)), *(f"unnamed case {number}" for number in unnamed))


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
