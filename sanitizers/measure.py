"""Plants each fault of faults/faults.toml in a copy of the decoder, and shows which checks catch it.

Exits 1 if a fault gets through every gate, and 3 if the gates that might catch it could not run here.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COPIED = ("decoder", "suites", "sanitizers", "containers", "ci", "pyproject.toml")
TOOLS = ("memcheck", "initcheck", "synccheck", "racecheck")
CHECKS = ("tests", "hostsan", "fence", *TOOLS, "poison", "streamcheck", "accesscheck")


def gates_with(fault, toolchain):
    with tempfile.TemporaryDirectory() as temporary:
        copy = Path(temporary)
        for name in COPIED:
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, copy / name, symlinks=True)
            else:
                shutil.copy(ROOT / name, copy / name)
        file = copy / fault["file"]
        file.write_text(file.read_text().replace(fault["old"], fault["new"]))
        # One failed test and a few reports show that a check catches it.
        with (copy / "sanitizers/passes.toml").open("a") as passes:
            passes.write(
                '\n[memcheck]\nflags = ["--print-limit", "50"]\n[initcheck]\nflags = ["--print-limit", "50"]\n'
            )
        command = [sys.executable, "-m", "gpugate", "run", fault["variant"], "--json", "--no-cache", "--jobs", "3"]
        command += ["--toolchain", toolchain] if toolchain else []
        env = os.environ | {"PYTEST_ADDOPTS": f"-x {os.environ.get('PYTEST_ADDOPTS', '')}"}
        done = subprocess.run(command, cwd=copy, env=env, capture_output=True)
    gates = json.loads(done.stdout)["gates"]
    return [gate for gate in gates if gate["id"].startswith(f"{fault['variant']}/")]


def cell(gates, check):
    ours = [gate for gate in gates if gate["id"].endswith(f"/{check}")]
    kinds = sorted({finding["kind"] for gate in ours for finding in gate["findings"]})
    if kinds:
        return f"**{', '.join(kinds)}**"
    if any(gate["verdict"] == "failed" for gate in ours):
        return "**failed**" if check == "tests" else "a test failed"
    return next((gate["cause"] for gate in ours if gate["cause"]), "missed" if ours else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="faults, or variants; all by default")
    parser.add_argument("--toolchain")
    arguments = parser.parse_args()
    faults = tomllib.loads((ROOT / "sanitizers/faults/faults.toml").read_text())["fault"]
    faults = [f for f in faults if not arguments.names or {f["name"], f["variant"]} & set(arguments.names)]
    if not faults:
        parser.error("no fault has such a name or variant")
    print("| Fault | Variant |", " | ".join(CHECKS), "|")
    print("| --- " * (2 + len(CHECKS)) + "|")
    status = 0
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 4)) as pool:
        for fault, gates in zip(faults, pool.map(lambda f: gates_with(f, arguments.toolchain), faults), strict=True):
            cells = " | ".join(cell(gates, check) for check in CHECKS)
            print(f"| {fault['name']} | {fault['variant']} | {cells} |", flush=True)
            verdicts = {gate["verdict"] for gate in gates if not gate["id"].endswith("/build")}
            if "failed" not in verdicts:
                status = 1 if verdicts == {"passed"} or status == 1 else 3
    return status


if __name__ == "__main__":
    sys.exit(main())
