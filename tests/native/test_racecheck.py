"""Under racecheck, threads launch one at a time."""

import subprocess

import pytest

# The stand-in driver calls this from inside each launch.
COUNTER = """
int usleep(unsigned), inside, overlaps;
void fakegpuLaunched(void) {
    if (__sync_fetch_and_add(&inside, 1)) overlaps++;
    usleep(20000), __sync_fetch_and_sub(&inside, 1);
}"""


@pytest.mark.parametrize("switches", [{}, {"GPUGATE_RACECHECK": "1"}])
def test_launches_overlap_only_without_it(bench, tmp_path, switches):
    library = tmp_path / "counter.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-o", library, "-"], input=COUNTER, text=True, check=True)
    code = f"""
    from concurrent.futures import ThreadPoolExecutor
    counter = ctypes.CDLL({str(library)!r}, os.RTLD_GLOBAL)
    touch()
    with ThreadPoolExecutor(4, initializer=touch) as pool:
        list(pool.map(start, [function("k")] * 20))
    print(ctypes.c_int.in_dll(counter, "overlaps").value)"""
    assert (int(bench.python(code, **switches).stdout) == 0) == bool(switches)
    assert bench.launches() == {"k": 20}
