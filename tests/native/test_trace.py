"""A change to a test's GPU work changes its fingerprint, and nothing else does."""

import re
import signal
import struct
import subprocess
from textwrap import dedent

import pytest

from gpugate import native
from gpugate.checks.trace.code import Code
from gpugate.checks.trace.fingerprint import differences, doubt_about, fingerprint, library_padding
from gpugate.checks.trace.pairing import linked
from gpugate.checks.trace.reading import Image, Reader

HELPERS = """
import tempfile, threading
touch()
def run(buffer, offset=0, grid=1, block=1, shared=0, on=0, code=b"", name="work", options=b""):
    values = ctypes.c_uint64(buffer), ctypes.c_int64(offset), ctypes.create_string_buffer(options, 16)
    kernel = make("cuModuleGetFunction", make("cuModuleLoadData", code), name.encode())
    arguments = (ctypes.c_void_p * 3)(*map(ctypes.addressof, values))
    call("cuLaunchKernel", kernel, grid, 1, 1, block, 1, 1, shared, on, arguments, 0)
def new(size=64): return make("cuMemAlloc_v2", size)
def upload(buffer, content): call("cuMemcpyHtoD_v2", buffer, content, len(content))
def poke(address, value): ctypes.c_int.from_address(address).value = value
def pinned(content):
    ctypes.memmove(start := make("cuMemHostAlloc", 1024, 0) + 8, content, len(content))
    return struct.pack("Q", start)
def rows(content, pitch):
    host = ctypes.create_string_buffer(content)
    call("cuMemcpy2D_v2", struct.pack("16Q", 0, 0, 1, ctypes.addressof(host), 0, 0, 4, 0, 0, 2, 0, a, 0, pitch, 2, 2))
def clustered(size):
    attribute = ctypes.create_string_buffer(struct.pack("I4s3I", 4, os.urandom(4), size, 1, 1) + os.urandom(52))
    config = struct.pack("7IQQI", *[1] * 6, 0, 0, ctypes.addressof(attribute), 1)
    call("cuLaunchKernelEx", config, function("work"), 0, 0)
def graph_of(offset):
    call("cuStreamBeginCapture_v2", one, 0), run(a, offset, on=one)
    graph = ctypes.c_uint64()
    call("cuStreamEndCapture", one, ctypes.byref(graph))
    return make("cuGraphInstantiateWithFlags", graph.value, 0)
def in_threads(first, second, backwards):
    threading.excepthook = lambda _: os._exit(1)
    turns = [threading.Event(), threading.Event()]
    def take(work, turn): turn.wait(), touch(), work()
    threads = [threading.Thread(target=take, args=pair) for pair in zip((first, second), turns)]
    [thread.start() for thread in threads]
    for n in (1, 0) if backwards else (0, 1):
        turns[n].set(), threads[n].join()
def from_file(code):
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(code)
        return make("cuModuleGetFunction", make("cuModuleLoad", file.name.encode()), b"work")
spacers = [new(1 + size) for size in os.urandom(3)]
a, b, one, two, event = new(), new(), make("cuStreamCreate", 1), make("cuStreamCreate", 1), make("cuEventCreate", 0)
"""
LIBRARY = "_Z7libraryPil7Options"
WITH_OPTIONS = "name='_Z4workPil7Options', options"

# `x` is 0 before the change and 1 after it.
CHANGES = {
    "run(new(64 - 4 * x))": "memory",
    "c = new(); run(c); x or call('cuMemFree_v2', c)": "memory",
    "c = new(); x and call('cuMemFree_v2', c); run(c); x or call('cuMemFree_v2', c)": "launches",
    "c = new(); call('cuMemFree_v2', c); x and fails(call, 'cuMemFree_v2', c)": "memory",
    "c = make('cuMemAllocAsync', 64, one); run(c, on=one); call('cuMemFreeAsync', c, two if x else one)": "order",
    "run(make('cuMemAllocPitch_v2', ctypes.byref(ctypes.c_size_t()), 40, 3 - x, 4))": "memory",
    "run(a, 4 * x)": "launches",
    "run(a + 4 * x)": "launches",
    "run(a), run(b if x else a)": "launches",
    "run(a, grid=1 + x)": "launches",
    "run(a, block=1 + x)": "launches",
    "run(a, shared=16 * x)": "launches",
    "clustered(1 + x)": "launches",
    "run(a), x and run(a)": "launches",
    "run(a, on=one), run(a, on=two if x else one)": "order",
    "run(a, on=make('cuStreamCreate', x))": "order",
    "call('cuEventRecord', event, one), x or call('cuStreamWaitEvent', two, event, 0)": "order",
    "run(a), x or call('cuCtxSynchronize')": "order",
    "x and run(a), upload(a, b'1'), x or run(a)": "order",
    "upload(a, bytes([x]) * 3)": "copies",
    "upload(a, bytes(8 - x))": "copies",
    "upload(a, struct.pack('Q', b + 4 * x))": "copies",
    "call('cuMemsetD8_v2', a, 0, 64 - x)": "copies",
    "call('cuMemcpyDtoH_v2', ctypes.create_string_buffer(64), a, 60 + x)": "copies",
    "rows(b'ab..cd' if x else b'ab..ce', 8)": "copies",
    "rows(b'ab..cd', 8 + x)": "copies",
    "c = make('cuMemHostAlloc', 64, 0); poke(c + 60, x); run(c)": "launches",
    "c = make('cuMemAllocManaged', 64, 1); upload(a, struct.pack('Q', c)); poke(c, x); run(a)": "launches",
    f"run(a, {WITH_OPTIONS}=bytes([x]) + os.urandom(7))": "structures",
    f"run(a, {WITH_OPTIONS}=os.urandom(4) + struct.pack('I', 30000 + x))": "structures",
    f"run(a, {WITH_OPTIONS}=os.urandom(8) + struct.pack('Q', b if x else a))": "structures",
    f"run(a, {WITH_OPTIONS}=pinned(bytes([x])))": "launches",
    f"run(a, {WITH_OPTIONS}=pinned(struct.pack('Q', b + 4 * x)))": "structures",
    f"c, d = pinned(b''), pinned(b''); run(a, {WITH_OPTIONS}=c + (d if x else c))": "structures",
    f"run(a, name={LIBRARY!r}, options=pinned(bytes([x])))": "launches",
    f"[run(a, name={LIBRARY!r}, options=each) for each in (os.urandom(8), pinned(bytes([x])))]": "launches",
    "in_threads(lambda: run(new()), lambda: run(new(), 4 * x), x)": "launches",
    "c = new(); in_threads(lambda: run(c), lambda: upload(c, b'1'), x)": "order",
    "in_threads(lambda: run(a), lambda: upload(b, b'1'), x)": "order",
    "c = make('cuStreamCreate', 0); in_threads(lambda: run(new(8), on=c), lambda: run(new(), on=c), x)": "memory",
    "in_threads(*(lambda n=n: run(new(), n, code=b'.global .u32 n;') for n in (0, 4)), x)": "launches",
    "in_threads(lambda: run(new()), lambda: call('cuDevicePrimaryCtxReset_v2', 0), x)": "order",
    "in_threads(lambda: make('cuMemAllocAsync', 8, 2), lambda: call('cuCtxSynchronize'), x)": "order",
    "run(a, on=2), in_threads(lambda: run(a, on=2), int, 0) if x else run(a, on=2)": "order",
    f"run(a, {WITH_OPTIONS}=bytes([1]) + os.urandom(1) + struct.pack('H', 256 * x))": "structures",
    f"run(a, {WITH_OPTIONS}=bytes([1, x]) + os.urandom(2))": "structures",
    f"run(a, 4 * x, name={LIBRARY!r})": "structures",
    f"upload(b if x else a, b'1'), run(a, name={LIBRARY!r})": "launches",
    f"run(b if x else a, {WITH_OPTIONS}=struct.pack('Q', a))": "launches",
    "c = make('cuMemHostAlloc', 64, 0); x or ctypes.memset(c, 0, 64); run(c)": "launches",
    "start(from_file(b'.entry work() { ret; }' if x else b'.entry work() { trap; }'))": "code",
    "call('cuGraphLaunch', graph_of(4 * x), one)": "launches",
    "run(a, code=b'.entry work() { ret; }' if x else b'.entry work() { trap; }')": "code",
    "run(a), x and fails(call, 'cuFuncGetName', bytes(8), make('cuLibraryGetKernel', 0, b'k'))": "order",
}
HARMLESS = [
    "run(new() + 64)",
    "upload(a, struct.pack('2Q', a, b))",
    "[call('cuStreamQuery', one) for _ in range(1 + 3 * x)], run(a)",
    "rows(b'ab..cd' if x else b'ab!!cd', 8)",
    "call('cuMemsetD8_v2', b if x else a, 0, 64)",
    "in_threads(*(lambda on=on: run(new(8 + 8 * (on == one)), on=on) for on in ((one, two), (two, one))[x]), 0)",
    "c = make('cuMemHostAlloc', 64, 0); poke(c, x), call('cuMemFreeHost', c), run(make('cuMemHostAlloc', 64, 0))",
    "run(a), in_threads(lambda: run(new(8)), lambda: upload(new(), b'1'), x), run(b)",
    "run(a, code=b'.entry work() { ret; }\\n.entry other() { ' + (b'ret; }' if x else b'trap; }'))",
]


def recorded(bench, code, x):
    bench.python(f"{HELPERS}x = {x}\nmark(1)\n{dedent(code)}", GPUGATE_TRACE="1")
    (file,) = bench.folder.glob("trace.*")

    def image(name):
        code = Code(path.read_bytes() if (path := bench.folder / f"image.{name}").exists() else b"")
        return Image(code.digest_of, code.has_variables)

    reader = Reader(image, foreign={LIBRARY})
    with file.open() as lines:
        found = reader.read(lines, lambda mark: str(mark or ""))
    file.unlink()
    return found, [reader.turns]


def traces(bench, code, x=0, other=None):
    """By mark."""
    found, turns = recorded(bench, code, x)
    return linked(found, turns, other or found)


def pair(bench, code, *xs):
    first, second = (recorded(bench, code, x) for x in xs)
    return linked(*first, second[0])["1"], linked(*second, first[0])["1"]


def one_launch(argument, foreign=True):
    """The traces of a run in which the test "1" launches a kernel with one structure."""
    reader = Reader(lambda _: Image(str, False), foreign={"_Z1k1S"} if foreign else ())
    return reader.read([f"1\t1\tlaunch\t_Z1k1S\t0\t1\t{argument}\th0\n"], str)


@pytest.fixture
def bench(bench, monkeypatch):
    """The mark's file must be there before the first driver call."""
    python = bench.python
    monkeypatch.setattr(bench, "python", lambda code, **options: python(f"mark(0)\n{dedent(code)}", **options))
    return bench


def changed(bench, code):
    first, second, after = (traces(bench, code, x)["1"] for x in (0, 0, 1))
    assert doubt_about(first, second) == ""
    return differences(fingerprint(first, second, library_padding([(first, second)])), after, after)


@pytest.mark.parametrize("code", CHANGES)
def test_a_change_is_seen(bench, code):
    assert CHANGES[code] in changed(bench, code)


@pytest.mark.parametrize("code", HARMLESS)
def test_the_same_work_has_the_same_fingerprint(bench, code):
    assert changed(bench, code) == []


@pytest.mark.parametrize(
    "padding",
    [
        "b'abc' + bytes([x]) * 5",
        "struct.pack('Q', [0x7ffc_1234_5678, 0x7ffc_1299_9978, 0x7ffd_4321_8768][x])",
        "struct.pack('2I', 7, [0x5511, 0x5522, 0x5633][x])",
        "struct.pack('2I', 7, [0x7fff, 0x7fff, 0x7ffc][x])",
        "struct.pack('I', [0x2bde_81d0, 0x1e93_a8d0, 0x3362_0280][x])",
        "struct.pack('Q', [b + 8, 0x7f12_3456_7890, a][x])",
        "[pinned(b'1'), b'?' * 8, pinned(b'2')][x]",
        "[b'?' * 8, pinned(struct.pack('Q', b)), b'?' * 8][x]",
    ],
)
def test_padding_does_not_count(bench, padding):
    code = f"run(a, {WITH_OPTIONS}={padding})"
    (first, second), later = pair(bench, code, 0, 1), pair(bench, code, 2, 1)
    assert (
        doubt_about(first, second) == ""
        and differences(fingerprint(first, second, library_padding([(first, second)])), later[0], later[0]) == []
    )


@pytest.mark.parametrize(
    ("then", "now", "foreign", "same"),
    [
        ("=d8", "=28", True, True),
        ("=00", "=01", True, False),
        ("=d8", "=28", False, False),
        ("=1000000000000000", "=10000000457f0000", True, True),
        ("=1000000000000000", "=1000000001000000", True, False),
        ("=0000000000000000", "=457f000000000000", True, False),
        ("=1000000000000000", "=10000000457f0000", False, False),
        ("=10000000fc7f0000", "=10000000fe7f0000", False, True),
        ("=00fc7f0000000000", "=00fe7f0000000000", False, False),
    ],
)
def test_parts_of_an_address_that_two_runs_can_share_do_not_count_in_a_library(then, now, foreign, same):
    first, later = (one_launch(argument, foreign)["1"] for argument in (then, now))
    assert (differences(fingerprint(first, first, {}), later, later) == []) == same


@pytest.mark.parametrize(
    ("addresses", "of_a_buffer", "field", "same"),
    [
        ((0x7FAE_1000_0000, 0x7FAF_2000_0000), True, 0x7FB2, True),
        ((0x7FB2_1000_0000, 0x7F07_2000_0000), True, 0x7FB2, False),
        ((0x7FB2_1000_0000, 0x7FB2_2000_0000), True, 0x7FB1, False),
        ((0x7FFA_1000_0000, 0x7FFA_2000_0000), True, 0x7FFF, False),
        ((0x0008_1000_0000, 0x0008_2000_0000), True, 0x0008, False),
        ((0x5600_5A5A_5A01, 0x5600_A5A5_A501), False, 0x5600, False),
    ],
)
def test_an_upper_half_that_both_runs_addresses_have_is_padding_wherever_it_lies(addresses, of_a_buffer, field, same):
    def trace(address, value):
        return one_launch("@0\tp1+0\t" * of_a_buffer + "=" + struct.pack("2Q", address, value).hex())["1"]

    first, second = (trace(address, field) for address in addresses)
    later = trace(addresses[0], 0x7F4F)
    assert (differences(fingerprint(first, second, library_padding([(first, second)])), later, later) == []) == same


def test_such_an_upper_half_is_padding_though_the_other_trace_has_zero_there():
    def trace(value):
        return one_launch(f"@0\tp1+0\t={struct.pack('2Q', 0x7FAE << 32, value).hex()}")["1"]

    first, second, later = map(trace, (0, 0x7FAE, 0x7F4F))
    assert differences(fingerprint(first, second, library_padding([(first, second)])), later, later) == []


@pytest.mark.parametrize("stale", ["[c, 0x7F12_3456_7800]", "[0x7F12_3456_7800, d]", "[c, d]"])
@pytest.mark.parametrize(("later", "expected"), [((1, 0), []), ((2, 3), ["structures"])])
def test_a_field_counts_though_the_padding_after_it_makes_it_an_address(bench, stale, later, expected):
    code = f"""
        c, d = (new(1024) + 256 & ~0xFF for _ in "cd")
        run(a, {WITH_OPTIONS}=struct.pack('Q', {stale}[x % 2] + 1 + x // 2))
    """
    assert differences(fingerprint(*pair(bench, code, 0, 1), {}), *pair(bench, code, *later)) == expected


@pytest.mark.parametrize(("field", "expected"), [(0xBF80_0000, []), (0xBF80_0004, ["structures"])])
@pytest.mark.parametrize("foreign", [False, True])
def test_so_does_a_field_of_four_bytes_before_the_upper_half_of_an_address(field, expected, foreign):
    def run(low, upper_halves):
        found = [
            one_launch(f"{pointer}={struct.pack('2I', low, upper).hex()}", foreign)
            for upper, pointer in zip(upper_halves, ("@0\tp1+8\t", ""), strict=True)
        ]
        return [linked(ours, [], theirs)["1"] for ours, theirs in (found, found[::-1])]

    earlier, later = run(0xBF80_0000, (0x7FAE, 0x7F11)), run(field, (0x7F4C, 0x7F07))
    assert differences(fingerprint(*earlier, library_padding([earlier])), *later) == expected


def test_a_field_after_an_empty_member_counts(bench):
    code = f"run(a, {WITH_OPTIONS}=bytes([[0x5A, 0xA5][x % 2], x // 2]))"
    first, second, *later = (traces(bench, code, x)["1"] for x in range(4))
    assert differences(fingerprint(first, second, {}), *later) == ["structures"]


@pytest.mark.parametrize(
    "code",
    [
        "run(a, 4 * x)",
        f"run(a, 4 * x, {WITH_OPTIONS}=b'')",
        "upload(a, bytes([x]))",
        f"in_threads(*(lambda c=c: run(a, {WITH_OPTIONS}=struct.pack('Q', c)) for c in (new(), new())), x)",
        f"run(a, {WITH_OPTIONS}=pinned(bytes([x])))",
        f"[run(a, name={LIBRARY!r}, options=bytes(8) + pinned(bytes([n]))) for n in (7, x)]",
        f"in_threads(*(lambda n=n: run(new(), {WITH_OPTIONS}=bytes([n ^ x])) for n in (2, 3)), 0)",
    ],
)
def test_only_a_structures_plain_bytes_can_pass_for_padding(bench, code):
    assert "differs from run to run" in doubt_about(*pair(bench, code, 0, 1))


@pytest.mark.parametrize(
    ("code", "why"),
    [
        ("call('cuIpcGetMemHandle', ctypes.create_string_buffer(64), a)", "cuIpcGetMemHandle"),
        ("start(make('fakegpuPrivateFunction', b'hidden'))", "whose code"),
        ("call('cuFuncSetAttribute', function('work'), 11, 2)", "cluster size"),
        ("run(a, code=b'\\x7fTile\\0more')", "whose code"),
        ("call('cuLaunch', function('old'))", "before CUDA 4"),
        ("upload(a, struct.pack('Q', make('cuMemHostAlloc', 8, 0)))", "pinned memory through other memory"),
        ("c = make('cuMemAllocManaged', 65 << 20, 1); run(c)", "over 64 MiB"),
        ("c = make('cuMemHostAlloc', 8, 0); call('cuStreamBeginCapture_v2', one, 0); run(c, on=one)", "graph"),
    ],
)
def test_what_the_trace_cannot_follow_is_a_doubt(bench, code, why):
    assert why in traces(bench, code)["1"].doubt


def test_an_unknown_object_leaves_later_tests_in_doubt_until_it_is_gone(bench):
    code = (
        "c = make('cuMemCreate', 2 << 20, 0, 0); mark(2); run(a); mark(3); call('cuMemRelease', c); mark(4); run(new())"
    )
    found = traces(bench, code)
    assert [bool(found[mark].doubt) for mark in "1234"] == [True, True, True, False]


@pytest.mark.parametrize(
    ("first", "second", "third", "after"),
    [
        ("c = new()", "run(new())", "run(c)", ("1",)),
        ("c = new()", "run(c)", "run(c)", ("2",)),
        ("c, d = new(), new(); upload(c, struct.pack('Q', d))", "run(d)", "run(c)", ("2",)),
        ("c = new()", "pass", f"run(new(), {WITH_OPTIONS}=pinned(struct.pack('Q', c)))", ("1",)),
        ("c = new()", "pass", "call('cuMemFree_v2', c), run(new())", ()),
        ("c = new()", "call('cuIpcGetMemHandle', ctypes.create_string_buffer(64), c)", "run(c)", ("2",)),
        ("c = graph_of(0)", "pass", "call('cuGraphLaunch', c, two)", ("1",)),
        ("c = new(); mark(0); run(c)", "pass", "run(c)", ("1",)),
        ("run(new(), code=b'.global .u32 n;')", "pass", "run(new(), code=b'.global .u32 n;')", ("1",)),
        (
            "upload(make('cuModuleGetGlobal_v2', 0, make('cuModuleLoadData', b''), b'n'), b'1')",
            "pass",
            "run(new())",
            ("1",),
        ),
    ],
)
def test_a_test_builds_on_those_that_left_it_something(bench, first, second, third, after):
    assert traces(bench, f"{first}\nmark(2)\n{second}\nmark(3)\n{third}")["3"].after == after


def test_a_pointer_that_only_one_trace_has_in_a_structure_ties_no_tests_together(bench):
    code = f"c = new(); mark(2); run(new(), {WITH_OPTIONS}=struct.pack('Q', c * x))"
    with_it, without = (traces(bench, code, x) for x in (1, 0))
    assert [traces(bench, code, 1, other)["2"].after for other in (with_it, without)] == [("1",), ()]


@pytest.mark.parametrize("making", ["[new() for _ in range(1 + x)][-1]", "new(64 + 64 * x)"])
def test_a_structures_pointer_ties_a_test_to_one_whose_work_differs_from_run_to_run(bench, making):
    code = f"c = {making}; mark(2); run(new(), {WITH_OPTIONS}=struct.pack('Q', c))"
    assert traces(bench, code, 0, traces(bench, code, 1))["2"].after == ("1",)


def test_so_it_does_if_another_test_makes_the_buffer_in_each_trace(bench):
    code = f"mark(1 + x); c = new(); mark(3); run(new(), {WITH_OPTIONS}=struct.pack('Q', c))"
    assert [traces(bench, code, x, traces(bench, code, 1 - x))["3"].after for x in (0, 1)] == [("1",), ("2",)]


@pytest.mark.parametrize(("kernel", "expected"), [(LIBRARY, []), ("_Z4workPil7Options", ["structures"])])
def test_padding_of_one_launch_of_a_librarys_kernel_is_padding_in_all(bench, kernel, expected):
    code = f"[run(a, name={kernel!r}, options=each) for each in (os.urandom(8), bytes([x]))]"
    assert changed(bench, code) == expected


def test_the_stack_that_the_driver_used_is_filled(bench, tmp_path):
    source = "int cuInit(int); int left(void) { cuInit(0); char *end = __builtin_frame_address(0); return end[-9000]; }"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-o", tmp_path / "a.so", "-"], input=source, text=True, check=True)
    code = f"ctypes.CDLL('libcuda.so.1', os.RTLD_GLOBAL); assert ctypes.CDLL({str(tmp_path / 'a.so')!r}).left() == 90"
    bench.python(code, GPUGATE_TRACE="90")


def test_a_stack_too_small_for_the_fill_ends_at_its_guard_page(bench, tmp_path):
    neighbour = tmp_path / "neighbour"  # mapped just below a guard page and a stack of 24 KiB
    neighbour.write_bytes(bytes(64 << 10))
    code = f"""
        libc, attributes, thread = ctypes.CDLL(None), ctypes.create_string_buffer(128), ctypes.c_uint64()
        libc.mmap.restype, word, init = ctypes.c_uint64, ctypes.c_uint64, ctypes.CDLL("libcuda.so.1").cuInit
        base = libc.mmap(None, word(92 << 10), 3, 0x22, -1, word(0))
        libc.mmap(word(base), word(64 << 10), 3, 0x11, os.open({str(neighbour)!r}, os.O_RDWR), word(0))
        assert not libc.mprotect(word(base + (64 << 10)), word(4 << 10), 0)
        libc.pthread_attr_init(attributes)
        assert not libc.pthread_attr_setstack(attributes, word(base + (68 << 10)), word(24 << 10))
        assert not libc.pthread_create(ctypes.byref(thread), attributes, init, None)
        libc.pthread_join(thread, None)
    """
    bench.python(code)
    bench.python(code, GPUGATE_TRACE="90", status=-signal.SIGSEGV)
    assert not any(neighbour.read_bytes())


def test_a_free_that_a_later_test_omits_changes_the_test_that_allocated(bench):
    assert changed(bench, "c = new(); mark(2); x or call('cuMemFree_v2', c)") == ["memory"]


def test_each_described_call_has_the_arguments_that_cuda_h_declares(tmp_path):
    (tmp_path / "a.c").write_text("#include <cuda.h>")
    header = subprocess.check_output(["nvcc", "-E", tmp_path / "a.c"], text=True)
    declared = dict(re.findall(r"CUresult\s+(cu\w+)\(([^)]*)\);", header))
    kinds = {
        "i": r"(unsigned|int|CUlimit|CUdevice|CUstreamCaptureMode)\b(?! long)",
        "l": "size_t|unsigned long",
        "p": "CUdeviceptr",
        "s": r"CUstream \w",
        "e": r"CUevent \w",
        "E": r"CU(stream|event) \*",
        "g": r"CUgraph(Exec)? \w",
        "G": r"CUgraph(Exec)? \*",
    }
    described = re.findall(r'X\((cu\w+), "\w+", "(\w+)"', (native.SOURCES / "trace/calls.c").read_text())
    assert len(described) > 20
    for name, letters in described:
        parameters = (declared.get(name) or declared[f"{name}_v2"]).split(",")[: len(letters)]
        for letter, parameter in zip(letters, parameters, strict=True):
            assert re.match(kinds[letter], parameter.strip()), (name, parameter)
