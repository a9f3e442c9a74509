import ast
import shutil
import subprocess
import tomllib

import pytest

from decoder import VARIANTS, build
from suites import craft

FAULTS = tomllib.loads((build.ROOT / "sanitizers/faults/faults.toml").read_text())["fault"]
BY_NAME = {fault["name"]: fault for fault in FAULTS}


def planted(fault):
    return (build.ROOT / fault["file"]).read_text().replace(fault["old"], fault["new"])


def test_there_are_a_dozen_with_distinct_names():
    assert len(BY_NAME) == len(FAULTS) >= 12


@pytest.mark.parametrize("name", BY_NAME)
def test_each_still_applies(name):
    fault = BY_NAME[name]
    assert fault.keys() == {"name", "about", "file", "old", "new", "variant"}
    assert fault["variant"] in VARIANTS
    assert (build.ROOT / fault["file"]).read_text().count(fault["old"]) == 1
    assert fault["new"] != fault["old"]
    if fault["file"].endswith(".py"):
        ast.parse(planted(fault))


@pytest.fixture
def decode_with(python, tmp_path):
    def run(name, **environment):
        shutil.copytree(build.ROOT / "decoder", tmp_path / "decoder")
        (tmp_path / BY_NAME[name]["file"]).write_text(planted(BY_NAME[name]))
        (tmp_path / "in").write_bytes(craft.frame(craft.sequence(b"abcdefg", 7, 500) + craft.ending()))
        assert python("-m", "decoder.build", "host", "built", cwd=tmp_path).returncode == 0
        command = ("-m", "decoder", "--variant", "host", "in", "out")
        return python(*command, cwd=tmp_path, GPUGATE_BUILD="built", **environment)

    return run


def test_the_two_lane_orders_show_a_missing_sync(decode_with):
    assert b"depends on the order of the lanes" in decode_with("global-race").stderr


def test_with_its_runtime_preloaded_addresssanitizer_sees_one_byte_too_many(decode_with):
    runtime = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    report = decode_with("overrun", LD_PRELOAD=runtime, ASAN_OPTIONS="detect_leaks=0").stderr
    assert b"heap-buffer-overflow" in report
    assert b"decoder/kernel/blocks.h:" in report
