"""How tools say that they will not run. Both the log reader and the container toolchain meet these words."""

import re

from gpugate.model.words import Cause

_LAUNCH_FAILURES = {
    Cause.NO_GPU_RUNTIME: r"could not select device driver|unresolvable CDI devices",
    Cause.DRIVER_TOO_OLD: r"unsatisfied condition: cuda>=",
}


def launch_failure(line: str) -> Cause | None:
    """The cause that a container engine's or a shell's message names, if any."""
    return next((cause for cause, words in _LAUNCH_FAILURES.items() if re.search(words, line, re.I)), None)
