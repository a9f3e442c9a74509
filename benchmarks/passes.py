"""Time to the verdict on one GPU: gpugate against a shell loop over the four tools, and against a process per test.

python benchmarks/passes.py [SHAPE...]    gpugate's time includes its kit, the probe, the canaries and the plain run.
                                          Each figure is the median of three.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

TOOLS = ("memcheck", "initcheck", "synccheck", "racecheck")
TARGETS = {"large": 1, "no-shared": 5, "small": 2, "host-bound": 3, "per-test": 20, "reuse": 10}
TESTS, SAMPLE, REPEATS = 200, 3, 3
# Whatever pytest plugins the machine has would add their start-up to every process of both sides.
ENVIRONMENT = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
CONFIG = '[suite.shapes]\npytest = ["test_shapes.py"]\n'
PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider")


def timed(folder, shape, *command, **env):
    start = time.perf_counter()
    done = subprocess.run(
        command, cwd=folder, env=ENVIRONMENT | {"SHAPE": shape, **env}, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}")
    return time.perf_counter() - start, done.stdout


def gpugate(folder, shape, *words, **env):
    seconds, output = timed(folder, shape, sys.executable, "-m", "gpugate", "run", "--json", *words, **env)
    gates = (gate for gate in json.loads(output)["gates"] if gate["seconds"])
    return seconds, ", ".join(f"{gate['id'].rpartition('/')[2]} {gate['seconds']:.1f}" for gate in gates)


@cache  # two rows have the same loop, and it takes longest
def shell_loop(folder, shape, repeat):
    loop = [timed(folder, shape, "compute-sanitizer", "--tool", tool, *PYTEST)[0] for tool in TOOLS]
    print(f"{shape}: the loop's tools took", *(f"{seconds:.1f}" for seconds in loop), file=sys.stderr)
    return sum(loop)


def after_a_change(folder, repeat):
    """The kernel of five of the tests differs from the one in the earlier results."""
    if not (earlier := folder / "large").exists():
        gpugate(folder, "large", "--results", earlier)
    return shell_loop(folder, "large", repeat), *gpugate(folder, "large", "--reuse", earlier, REWRITTEN="1")


def against_a_process_per_test(folder):
    tests = (f"test_shapes.py::test_mirror[{seed}]" for seed in range(SAMPLE))
    sample = sum(timed(folder, "large", "compute-sanitizer", *PYTEST, test)[0] for test in tests)
    return sample * TESTS / SAMPLE, *gpugate(folder, "large", "*/memcheck")


def measured(folder, shape, repeat):
    if shape == "per-test":
        return against_a_process_per_test(folder)
    if shape == "reuse":
        return after_a_change(folder, repeat)
    return shell_loop(folder, shape, repeat), *gpugate(folder, shape, "--results", folder / shape)


def main():
    missed = False
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        shutil.copy(Path(__file__).with_name("shapes_suite.py"), folder / "test_shapes.py")
        (folder / "gpugate.toml").write_text(CONFIG)
        timed(folder, "large", *PYTEST)  # both sides start with compiled kernels
        gpugate(folder, "large", "*/synccheck")
        print("| Suite | Theirs, s | gpugate, s | Sooner | Target | gpugate's gates, s |\n" + "| --- " * 6 + "|")
        for shape in sys.argv[1:] or TARGETS:
            theirs, ours, gates = zip(*(measured(folder, shape, n) for n in range(REPEATS)), strict=True)
            least, ratio, most = sorted(a / b for a, b in zip(theirs, ours, strict=True))
            times = f"{statistics.median(theirs):.1f} | {statistics.median(ours):.1f}"
            print(f"| {shape} | {times} | {ratio:.2f}x ({least:.2f} to {most:.2f}) | {TARGETS[shape]}x | {gates[-1]} |")
            missed |= ratio < TARGETS[shape]
    return missed


if __name__ == "__main__":
    sys.exit(main())
