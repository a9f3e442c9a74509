"""Reads the log of the fence (kit/fence.c)."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from gpugate.checks.binaries import demangle
from gpugate.checks.witness import UNKNOWN_KERNEL
from gpugate.model.evidence import Finding, Obstacle, Reading
from gpugate.model.words import Cause, Kind

_KINDS = {kind.value: kind for kind in Kind}


def read_fence(folder: Path, test_of: Callable[[int], str | None]) -> Reading:
    """Folds the records of every fenced process. `test_of` names the test that a mark stands for."""
    log = folder / "fence.log"
    *lines, cut_off = (log.read_text("utf-8", "replace") if log.exists() else "").split("\n")
    findings: dict[tuple[str, str], Finding] = {}
    refusal = None
    gap = Obstacle(Cause.TRUNCATED, cut_off) if cut_off else None
    completed, guarded = 0, False
    for line in lines:
        match line.split("\t", 3):
            case [_, "begin", _, _]:
                completed += 1
            case [_, "guard", _, _]:
                guarded = True
            case [_, "refusal", _, message]:
                refusal = refusal or Obstacle(Cause.DEVICE_NOT_SUPPORTED, message)
            case [_, "misuse", _, message]:
                refusal = refusal or Obstacle(Cause.TOOL_ERROR, message)
            case [_, "gap", _, message]:
                gap = gap or Obstacle(Cause.TOOL_LIMIT, message)
            case [mark, kind, kernel, message] if mark.isdecimal():
                finding = _finding(kind, kernel, message, test_of(int(mark)))
                key = kind, finding.kernel or message
                findings[key] = _fold(findings[key], finding.test) if key in findings else finding
            case _:
                gap = gap or Obstacle(Cause.TRUNCATED, line)
    if completed and not guarded:
        gap = gap or Obstacle(Cause.TOOL_LIMIT, "The program allocated no memory of a kind that the fence can guard.")
    return Reading(findings=tuple(findings.values()), refusal=refusal, gap=gap, completed=completed)


def _finding(kind: str, mangled: str, message: str, test: str | None) -> Finding:
    kernel = None if mangled == UNKNOWN_KERNEL else demangle(mangled)
    report = f"{message}\n    in {kernel}" if kernel else message
    return Finding(kind=_KINDS.get(kind, Kind.OTHER), message=message, kernel=kernel, test=test, report=report)


def _fold(first: Finding, test: str | None) -> Finding:
    first = replace(first, count=first.count + 1, test=first.test or test)
    if test is None or test == first.test or test in first.other_tests:
        return first
    return replace(first, other_tests=(*first.other_tests, test))
