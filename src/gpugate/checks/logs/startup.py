"""Finds a shell's, a container engine's or the tool's own word that a run never began."""

import re

from gpugate.checks.logs.blocks import as_text
from gpugate.checks.logs.tally import Tally, clip
from gpugate.model.refusals import launch_failure
from gpugate.model.words import Cause

_TOOL = re.compile(r"compute-sanitizer|cuda-memcheck", re.I)
_BAD_OPTION = re.compile(r"(unrecognised|the (required )?argument .{0,200}for) option '")


class StartupFailures:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._refused = False
        self._doubtful: tuple[Cause, str] | None = None  # perhaps about some other program of the same job

    def feed(self, block: bytes) -> None:
        text = as_text(block)
        if self._refused or not (launch_failure(text) or " option '" in text):
            return
        if self._doubtful and not _TOOL.search(text) and launch_failure(text) in (None, Cause.COMMAND_NOT_FOUND):
            return
        lines = text.splitlines()
        for line, following in zip(lines, [*lines[1:], ""], strict=True):
            cause = Cause.TOOL_ERROR if _BAD_OPTION.search(line) else launch_failure(line)
            if cause is None:
                continue
            if cause not in (Cause.COMMAND_NOT_FOUND, Cause.TOOL_ERROR) or _is_about_the_tool(line, following):
                self._tally.refuse(cause, line.strip())
                self._refused = True
                return
            self._doubtful = self._doubtful or (cause, clip(line.strip()))

    def close(self, started: bool) -> None:
        if self._doubtful and not started:
            self._tally.refuse(*self._doubtful)


def _is_about_the_tool(line: str, following: str) -> bool:
    return bool(_TOOL.search(line)) or "Usage: compute-sanitizer" in following
