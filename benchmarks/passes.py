"""Time to the verdict on one GPU: gpugate against a shell loop over the four tools, and against a process per test.

python benchmarks/passes.py [SHAPE...]    gpugate's time includes its kit, the probe, the canaries and the plain run.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TOOLS = ("memcheck", "initcheck", "synccheck", "racecheck")
TARGETS = {"large": 1, "no-shared": 5, "small": 2, "host-bound": 3, "per-test": 20}
TESTS, SAMPLE = 200, 3
# Whatever pytest plugins the machine has would add their start-up to every process of both sides.
ENVIRONMENT = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
CONFIG = '[suite.shapes]\npytest = ["test_shapes.py"]\n'
PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider")


def timed(folder, shape, *command):
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT | {"SHAPE": shape}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}")
    return time.perf_counter() - start, done.stdout


def gpugate(folder, shape, *globs):
    seconds, output = timed(folder, shape, sys.executable, "-m", "gpugate", "run", "--json", *globs)
    gates = (gate for gate in json.loads(output)["gates"] if gate["seconds"])
    return seconds, ", ".join(f"{gate['id'].rpartition('/')[2]} {gate['seconds']:.1f}" for gate in gates)


def against_a_loop(folder, shape):
    loop = [timed(folder, shape, "compute-sanitizer", "--tool", tool, *PYTEST)[0] for tool in TOOLS]
    print(f"{shape}: the loop's tools took", *(f"{seconds:.1f}" for seconds in loop), file=sys.stderr)
    return sum(loop), *gpugate(folder, shape)


def against_a_process_per_test(folder):
    tests = (f"test_shapes.py::test_mirror[{seed}]" for seed in range(SAMPLE))
    sample = sum(timed(folder, "large", "compute-sanitizer", *PYTEST, test)[0] for test in tests)
    return sample * TESTS / SAMPLE, *gpugate(folder, "large", "*/memcheck")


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
            row = against_a_process_per_test(folder) if shape == "per-test" else against_a_loop(folder, shape)
            theirs, ours, gates = row
            print(f"| {shape} | {theirs:.1f} | {ours:.1f} | {theirs / ours:.2f}x | {TARGETS[shape]}x | {gates} |")
            missed |= theirs / ours < TARGETS[shape]
    return missed


if __name__ == "__main__":
    sys.exit(main())
