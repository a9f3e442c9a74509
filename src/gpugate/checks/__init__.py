"""The ways to run a suite, cheapest first. A new one is a file and a line here."""

from gpugate.checks.fence import Fence
from gpugate.checks.hostsan import HostSanitizers
from gpugate.checks.plain import Check
from gpugate.checks.sanitizer import Initcheck, Memcheck, Racecheck, Synccheck
from gpugate.model.plan import HOSTSAN, TESTS

CHECKS: dict[str, type[Check]] = {
    TESTS: Check,
    HOSTSAN: HostSanitizers,
    "fence": Fence,
    "memcheck": Memcheck,
    "initcheck": Initcheck,
    "synccheck": Synccheck,
    "racecheck": Racecheck,
}

DEFAULT_CHECKS = ("memcheck", "initcheck", "synccheck", "racecheck")
