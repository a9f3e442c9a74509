"""What the bare sanitizer and `ctest -T memcheck` say of the gauntlet's cases."""

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

SECONDS = "60"
AT_ONCE = 8  # each sanitizer takes a port, and by default it tries only ten


def colour(green, reported):
    """A green run either logged the fault or was silent."""
    return "red" if not green else "**logged**" if reported else "**silent**"


def bare(tool, command):
    """The sanitizer with no flag but the tool's name."""
    words = ["timeout", "-k", "1", SECONDS, "compute-sanitizer", "--tool", tool, *command]
    done = subprocess.run(words, capture_output=True, text=True, errors="replace")
    if done.returncode == 124:
        return "no end"
    return colour(done.returncode == 0, re.search(r"SUMMARY: [1-9]", done.stdout))


def ctest(folder, tool, commands):
    """Set up as its manual says. Its exit status ignores defects, so a test's result decides."""
    folder.mkdir()
    head = ["cmake_minimum_required(VERSION 3.22)", "project(gauntlet NONE)", "include(CTest)"]
    tests = (f"add_test({name} {' '.join(map(json.dumps, command))})" for name, command in commands.items())
    (folder / "CMakeLists.txt").write_text("\n".join([*head, *tests, ""]))
    sanitizer = f"-DMEMORYCHECK_COMMAND={shutil.which('compute-sanitizer')}"
    settings = [sanitizer, "-DMEMORYCHECK_TYPE=CudaSanitizer", f"-DMEMORYCHECK_COMMAND_OPTIONS=--tool {tool}"]
    subprocess.run(["cmake", ".", *settings], cwd=folder, check=True, capture_output=True)
    run = ["ctest", "-T", "memcheck", "-j", str(AT_ONCE), "--timeout", SECONDS, "--output-log", "ctest.log"]
    output = subprocess.run(run, cwd=folder, capture_output=True, text=True).stdout
    results = dict(re.findall(r"^ *\d+/\d+ \w+ +#\d+: (\S+) \.*[ *]+(\w+)", output, re.M))
    defects = re.findall(r"#\d+: (\S+) \.* +Defects", output)
    return {
        name: "no end" if results[name] == "Timeout" else colour(results[name] == "Passed", name in defects)
        for name in commands
    }


def through_peers(work, tools, commands):
    """Both peers' words on each case. `tools` and `commands` are by the case's name."""
    with ThreadPoolExecutor(AT_ONCE) as pool:
        plain = dict(zip(commands, pool.map(lambda name: bare(tools[name], commands[name]), commands), strict=True))
    by_ctest = {}
    for tool in dict.fromkeys(tools.values()):
        by_ctest |= ctest(work / tool, tool, {name: commands[name] for name in commands if tools[name] == tool})
    return {name: [plain[name], by_ctest[name]] for name in commands}
