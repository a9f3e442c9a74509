"""Puts races, unset reads and correct idioms through accesscheck on a real GPU. Exits 1 if a verdict is wrong."""

import argparse
import subprocess
import sys

from run import CASES, gates, said, started

# A read that wins its race may also find nothing there.
EXPECTED = {"race": "failed (race", "unset": "failed (uninitialized-read)", "correct": "passed"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="the cases whose name has this text")
    with started(parser) as (arguments, work):
        program = str(work / "cases")
        nvcc = ["nvcc", "-std=c++17", "-lineinfo", "-arch=native", "-o", program, CASES / "access_cases.cu"]
        subprocess.run(nvcc, check=True)
        commands, expected = {}, {}
        for start in [program], [sys.executable, "access_cases.py"]:
            for case in subprocess.check_output([*start, "list"], text=True, cwd=CASES).split():
                if arguments.only in case:
                    commands[case], expected[case] = [*start, case], EXPECTED[case.partition("_")[0]]
                    if expected[case] != "passed":
                        commands[f"{case}_twin"], expected[f"{case}_twin"] = [*start, case, "twin"], "passed"
        suites = {name: {"command": command, "checks": ["accesscheck"]} for name, command in commands.items()}
        judged = gates(work / "project", suites)

    seen = {name: said(judged[name, "accesscheck"]) for name in suites}
    print("| Case | Verdict |\n| --- | --- |", *(f"| {name} | {verdict} |" for name, verdict in seen.items()), sep="\n")
    wrong = [name for name in seen if not seen[name].startswith(expected[name])]
    print(f"{len(seen)} cases and twins: {len(wrong)} wrong", *wrong)
    return bool(wrong) or not seen


if __name__ == "__main__":
    sys.exit(main())
