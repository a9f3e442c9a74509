"""Names the GoogleTest case behind a finding."""

import re

from msgspec.structs import replace

from gpugate.model.evidence import Finding, Reading


def with_cases(readings: tuple[Reading, ...], output: str) -> tuple[Reading, ...]:
    cases = list(dict.fromkeys(re.findall(r"^\[ RUN      \] (\S+)", output, re.MULTILINE)))
    return tuple(
        replace(reading, findings=tuple(replace(f, case=_case(f, cases)) for f in reading.findings))
        for reading in readings
    )


def _case(finding: Finding, cases: list[str]) -> str | None:
    if len(cases) == 1:
        return cases[0]
    body = re.search(r"(\w+)_Test(?:<.*>)?::TestBody", "\n".join(finding.frames))
    if not body:
        return None
    for case in cases:
        # The class of Prefix/Suite/0.Case/1 is Suite_Case_Test; which instance it was, the frame does not say.
        suite, _, name = case.partition(".")
        for part in suite.split("/"):
            if f"{part}_{name.partition('/')[0]}" == body[1]:
                return f"{part}.{name.partition('/')[0]}"
    return body[1].replace("_", ".", 1)
