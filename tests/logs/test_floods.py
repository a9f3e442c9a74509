"""A flood of known findings never blocks a verdict, never hides another finding, and stays small."""

from bisect import bisect_right
from datetime import date
from itertools import accumulate

import msgspec
import pytest

from gpugate.checks.compute_sanitizer.noise import DEFAULT_SUPPRESSIONS
from gpugate.checks.logs.tally import FINDING_LIMIT, SEPARATE_LIMIT
from gpugate.model.plan import Suppression
from gpugate.verdicts.findings import fold, suppress
from tests.logs.samples import BANNER, fault, leak, marked, read, run, stack

MANY = FINDING_LIMIT + 1000


def one_test_each(records):
    starts = list(accumulate(map(len, map(marked, records)), initial=len(marked(BANNER))))
    log = run(*records, errors=len(records))
    return read(log, root="/p", test_at=lambda offset: f"t.py::test[{bisect_right(starts, offset) - 1}]")


def remaining(reading, *suppressions):
    assert (reading.gap, reading.unprinted) == (None, 0)
    assert len(reading.findings) < SEPARATE_LIMIT + 10
    kept, hidden = suppress(reading.findings, suppressions, "a/b/memcheck", date(2027, 1, 1))
    assert sum(each.count for each in (*kept, *hidden)) == sum(each.count for each in reading.findings)
    return fold(kept)


def known(**fields):
    return Suppression(name="known", reason="why", **fields)


@pytest.fixture(scope="module")
def flood():
    return one_test_each([fault(more=stack("vendor() [0x1] in a.so", f"test in /p/t.py:{n}")) for n in range(MANY)])


def test_one_fault_in_thousands_of_tests_is_one_finding_that_names_them_all(flood):
    [finding] = remaining(flood)
    assert (finding.count, len({finding.test, *finding.other_tests})) == (MANY, MANY)
    assert len(msgspec.json.encode(flood)) < 1_000_000


@pytest.mark.parametrize("fields", [{"kernel": "blur"}, {"file": "blur.cu"}, {"frame": "vendor*"}, {"test": "t.py"}])
def test_it_can_be_suppressed(flood, fields):
    assert remaining(flood, known(**fields)) == ()


def test_suppressions_of_tests_hide_those_tests_alone(flood):
    digits = [known(test=f"t.py::test[*{digit}]") for digit in range(1, 10)]
    [finding] = remaining(flood, *digits)
    assert {finding.test, *finding.other_tests} == {f"t.py::test[{n}]" for n in range(0, MANY, 10)}


def test_a_suppressed_stack_hides_no_other_stack_of_the_same_fault():
    records = [fault(more=stack("vendor() [0x1] in a.so"))] * 2 * SEPARATE_LIMIT + [fault(more=stack("mine() [0x1]"))]
    [finding] = remaining(one_test_each(records), known(frame="vendor*"))
    assert f"t.py::test[{len(records) - 1}]" in finding.other_tests


def test_tensors_held_at_exit_hide_no_leak_of_the_users():
    driver = "cuMemAlloc_v2 [0x1] in libcuda.so.1", " [0x2] in libcudart.so.13", "cudaMalloc [0x3] in libcudart.so.13"
    allocator = "c10::cuda::CUDACachingAllocator::Native::allocate(unsigned long) [0x4] in libc10_cuda.so"
    held = [leak(*driver, allocator, f"at::op{n}() [0x5] in libtorch.so", f"test in /p/t.py:{n}") for n in range(MANY)]
    mine = leak(*driver, "scratch() in /p/ext.cu:5 [0x6] in ext.so")
    [finding] = remaining(read(run(*held, mine, errors=MANY + 1), root="/p"), *DEFAULT_SUPPRESSIONS)
    assert (finding.file, finding.line, finding.count) == ("ext.cu", 5, 1)


def test_a_flood_that_is_stopped_inside_a_report_is_still_one_finding():
    frames = stack("launch() in /p/a.cu:3", "main in /p/a.cu:9", "_start [0x1] in app")
    before, last = marked(BANNER, fault(more=frames)), marked(fault(thread=7, more=frames))
    for cut in range(last.index("\n"), last.index("main")):
        assert [each.count for each in read(before + last[:cut], root="/p").findings] == [2], last[:cut]


def test_another_fault_that_is_cut_short_stays_a_finding_of_its_own():
    log = marked(BANNER, fault(more=stack("main in /p/a.cu:9")), fault(at="blur(int *)+0x80 in blur.cu:8"))
    assert [each.line for each in read(log).findings] == [7, 8]
