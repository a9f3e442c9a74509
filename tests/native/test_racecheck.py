"""Under racecheck, threads call the driver one at a time."""

import subprocess

import pytest

# The stand-in driver calls this from inside each launch, which then lasts until Python ends it.
PAUSE = """
int usleep(unsigned);
volatile int inside;
void fakegpuLaunched(void) { for (inside = 1; inside;) usleep(1000); }"""


def beside_a_launch(bench, tmp_path, action, seconds, **switches):
    """Whether another thread's call ends while a launch is under way."""
    library = tmp_path / "pause.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-o", library, "-"], input=PAUSE, text=True, check=True)
    code = f"""
    from concurrent.futures import ThreadPoolExecutor, wait
    inside = ctypes.c_int.in_dll(ctypes.CDLL({str(library)!r}, os.RTLD_GLOBAL), "inside")
    touch()
    kernel = function("k")
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        wait([first.submit(touch), second.submit(touch)])
        launching = first.submit(start, kernel)
        while not inside.value:
            pass
        other = second.submit(lambda: {action})
        print(bool(wait([other], {seconds}).done))
        inside.value = 0
        launching.result(), other.result()"""
    return bench.python(code, **switches).stdout == "True\n"


@pytest.mark.parametrize(
    "action", ["start(kernel, entry='cuLaunchKernel_ptsz')", "make('cuMemAlloc_v2', 8)", "call('cuCtxSynchronize')"]
)
def test_another_thread_waits_for_a_launch_only_under_racecheck(bench, tmp_path, action):
    assert beside_a_launch(bench, tmp_path, action, 60)
    assert not beside_a_launch(bench, tmp_path, action, 0.3, GPUGATE_RACECHECK="1")
    assert bench.launches() == {"k": 4 if action.startswith("start") else 2}  # of both runs


@pytest.mark.slow
def test_a_launch_that_needs_another_threads_calls_does_not_hang(bench, tmp_path):
    assert beside_a_launch(bench, tmp_path, "[make('cuMemAlloc_v2', 8) for _ in range(20)]", 60, GPUGATE_RACECHECK="1")
