"""AddressSanitizer and UBSan, with the real compiler."""

import json

import pytest

SOURCE = """
#include <limits.h>
#include <stdlib.h>
int overrun(int by) { char *p = malloc(4); p[3 + by] = 1; free(p); return 0; }
int overflow(int by) { volatile int most = INT_MAX; most += by; return 0; }
int main(int count, char **words) { return overflow(count - 1); }
"""
BOTH = ["-fsanitize=address,undefined"]


def library(project, call, flags=BOTH):
    project.write("lib.c", SOURCE)
    load = "lib = ctypes.CDLL(os.environ['GPUGATE_BUILD'] + '/lib.so')"
    project.write("test_lib.py", f"import ctypes, os\n{load}\ndef test_a(): {call}\ndef test_b(): lib.overrun(0)\n")
    build = ["cc", "-g", "-shared", "-fPIC", *flags, "-o", "{build}/lib.so", "lib.c"]
    variant = f'[variant.v]\nbuild = {json.dumps(build)}\nsanitizers = ["address", "undefined"]\ndevice = false\n'
    project.config(variant + "[suite.s]\npytest = []")
    return project


def test_a_report_that_was_lost_is_no_pass(project):
    lose = "open(os.environ.get('GPUGATE_UBSAN_LOG', os.devnull), 'w').close()"
    assert library(project, lose).run().verdicts["v/s/hostsan"] == "incomplete truncated"


def test_a_clean_library_passes(project):
    assert library(project, "lib.overflow(0)").run().verdicts["v/s/hostsan"] == "passed"


@pytest.mark.parametrize(
    ("call", "kind", "line"), [("overrun", "invalid-write", 3), ("overflow", "undefined-behavior", 4)]
)
def test_a_fault_names_its_line_and_test_whatever_the_callers_options(project, call, kind, line):
    judged = library(project, f"lib.{call}(1)").run(ASAN_OPTIONS="poison_heap=0", UBSAN_OPTIONS="log_path=/dev/null")
    gate = judged["v/s/hostsan"]
    found = [(f["kind"], f["file"], f["line"], f["test"]) for f in gate["findings"]]
    assert found == [(kind, "lib.c", line, "test_lib.py::test_a")], judged
    assert gate["tests"][1]["outcome"] == "passed"


@pytest.mark.parametrize(
    ("flags", "verdict"),
    [([], "did-not-run not-instrumented"), (["-fsanitize=address"], "incomplete not-instrumented")],
)
def test_a_build_without_the_sanitizers_is_no_pass(project, flags, verdict):
    assert library(project, "lib.overflow(1)", flags).run().verdicts["v/s/hostsan"] == verdict
