import pytest

from tests.logs.samples import outcome, read

OPENING = '<?xml version="1.0" encoding="utf-8"?>\n<ComputeSanitizerOutput>\n'
LAUNCH = "<record><kind>LaunchInfo</kind><level>Info</level><what><kernel>blur</kernel></what></record>\n"


def frame(function, path, line):
    return f"<func>{function}</func><path>{path}</path><line>{line}</line><pc>0x10</pc>"


WHERE = f"<where>{frame('blur&lt;int&gt;', '/p/blur.cu', 7)}</where>"
IN_A_HEADER = (
    f"<where>{frame('__syncwarp', '/usr/local/cuda/include/sm_30_intrinsics.hpp', 110)}</where>"
    f"<deviceStack><frame>{frame('blur', '/p/blur.cu', 7)}</frame></deviceStack>"
)
ON_THE_HOST = f"<hostStack><frame>{frame('main', '/p/main.cu', 3)}<module>/p/app</module></frame></hostStack>"
WRITE = "Invalid __global__ write of size 4 bytes"


def record(text, what="", rest=WHERE):
    return f"<record>\n<what><text>{text}</text>{what}</what>\n{rest}\n</record>\n"


def report(*records):
    return OPENING + "".join(records) + "</ComputeSanitizerOutput>\n"


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (record(WRITE, "<error>out of bounds</error>"), ("invalid-write", "blur", "blur.cu", 7)),
        (record(WRITE, "<error>misaligned</error>"), ("misaligned", "blur", "blur.cu", 7)),
        (record("Race condition", f"<source>{WHERE}</source>", ""), ("race", "blur", "blur.cu", 7)),
        (record("Barrier error", rest=IN_A_HEADER), ("barrier", "blur", "blur.cu", 7)),
        (record("Leaked 64 bytes", rest=ON_THE_HOST), ("leak", None, "main.cu", 3)),
        (record("Something new", rest=""), ("other", None, None, None)),
        ("<record><kind>New</kind></record>", ("other", None, None, None)),
    ],
)
def test_a_record_is_a_finding(entry, expected):
    reading = read(report(LAUNCH, entry, entry), root="/p")
    assert [(f.kind, f.kernel, f.file, f.line, f.count) for f in reading.findings] == [(*expected, 2)]
    assert reading.gap is None


@pytest.mark.parametrize("text", [report(), report(LAUNCH), "<ComputeSanitizerOutput/>"])
def test_a_report_with_no_fault_proves_nothing(text):
    assert outcome(text) == "did-not-run no-evidence"


def test_a_cut_report_keeps_its_whole_records():
    assert outcome(OPENING + "<record>") == "incomplete truncated"
    assert outcome(OPENING + record(WRITE) + "<record><wh") == "failed invalid-write"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_report_of_many_blocks(encoding):
    [finding] = read(report(record(WRITE) * 3000).replace("\n", "\r\n").encode(encoding)).findings
    assert finding.count == 3000
