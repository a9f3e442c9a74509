"""The sanitizer's command line follows its release and what the plain run did."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from gpugate.checks import CHECKS
from gpugate.checks.base import Setting
from gpugate.model.evidence import Activity, Launches, Trait, Work
from gpugate.model.plan import CheckOptions, Variant
from tests.support import standin

HELP = (standin.HERE / "recorded/help.txt").read_text()
NEWER = HELP + "  --check-tensor-ops arg (=no)  Text\n  --initcheck-address-space arg (=global)\n"
OWN, LIBRARY = Launches(1, True), Launches(1, True, foreign=True)
TMA = (Trait.USED_TMA,)


def check(name, help_text=NEWER, flags=()):
    setting = Setting(
        variant=Variant(name="v"),
        options=CheckOptions(flags=flags),
        toolchain=SimpleNamespace(sanitizer="compute-sanitizer", path=str),
        build=Path(),
        kit=Path(),
        python_hosted=True,
        ask=lambda command: help_text,
    )
    return CHECKS[name](setting)


@pytest.mark.parametrize(
    ("name", "kernels", "traits", "flag"),
    [
        ("memcheck", {"own": OWN, "reduce": LIBRARY}, TMA, "--check-tensor-ops yes"),
        ("memcheck", {"own": OWN, "sm90_xmma_gemm": LIBRARY}, TMA, ""),
        ("memcheck", {"own": OWN}, (), ""),
        ("initcheck", {"own": OWN, "fill": Launches(1, False, True)}, (), "--initcheck-address-space all"),
        ("initcheck", {"own": OWN}, TMA, ""),
        ("initcheck", {"own": OWN, "gemm": LIBRARY}, (), ""),
    ],
)
def test_newer_flags_are_on_only_where_they_raise_no_false_alarm(tmp_path, name, kernels, traits, flag):
    def command(help_text):
        narrowed = check(name, help_text).narrowed_to(Activity(kernels=kernels, traits=traits), own_only=True)
        return " ".join(narrowed.wrap(tmp_path).prefix)

    assert command(NEWER).replace(f" {flag}" * bool(flag), "") == command(HELP)
    assert flag in command(NEWER)


def test_the_users_own_flag_wins_and_is_named(tmp_path):
    flags = ("--initcheck-address-space", "global")
    initcheck = check("initcheck", flags=flags).narrowed_to(Activity(kernels={"own": OWN}), own_only=True)
    assert "--initcheck-address-space global" in " ".join(initcheck.wrap(tmp_path).prefix)
    assert initcheck.notes([]) == ["With `--initcheck-address-space global` it checks less."]


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("--padding 1", 1),
        ("--padding 1024", 0),
        ("--report-api-errors explicit", 1),
        ("--report-api-errors extended", 0),
    ],
)
def test_a_flag_that_checks_less_is_accepted_and_named(flag, named):
    assert CHECKS["memcheck"].objection(CheckOptions(flags=tuple(flag.split()))) is None
    assert len(check("memcheck", flags=tuple(flag.split())).notes([])) == named


@pytest.mark.parametrize(("release", "left_out"), [("2024.3.0.0", True), ("2025.1.0.0", True), ("2025.2.1.0", False)])
def test_an_initcheck_that_cannot_be_told_of_tma_leaves_those_tests_out(release, left_out):
    initcheck = check("initcheck", HELP.replace("2025.3.1.0", release))
    works = (Work(traits=TMA), Work(kernels={"sm90_xmma_gemm": LIBRARY}), Work(kernels={"sm80_xmma_gemm": LIBRARY}))
    assert [bool(initcheck.cannot_judge(work)) for work in works] == [left_out, left_out, False]


def test_blocking_launches_take_a_value_in_old_releases(tmp_path):
    old = HELP.replace("--force-blocking-launches             Force", "--force-blocking-launches arg (=no) Force")
    assert "--force-blocking-launches yes --" in " ".join(check("memcheck", old).wrap(tmp_path).prefix)
    assert "--force-blocking-launches --" in " ".join(check("memcheck").wrap(tmp_path).prefix)


@pytest.mark.parametrize(
    ("name", "on"),
    [("memcheck", {"GPUGATE_ATTACH_GLOBALLY"}), ("initcheck", {"GPUGATE_MARK_TMA"}), ("racecheck", set())],
)
def test_each_tool_turns_on_only_its_own_part_of_the_kit(tmp_path, name, on):
    assert check(name).wrap(tmp_path).env.keys() & {"GPUGATE_ATTACH_GLOBALLY", "GPUGATE_MARK_TMA"} == on
