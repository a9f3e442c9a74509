import os
import shutil
import subprocess
import sys

import lz4.frame
import pytest

from decoder import build
from suites import craft, liblz4, malformed, samples

DATA = samples.patchwork(300_000) + samples.text(20_000)
needs_lz4 = pytest.mark.skipif(not shutil.which("lz4"), reason="the lz4 command is not installed")


def lz4_command(data, *options):
    return subprocess.run(["lz4", "-c", *options], input=data, capture_output=True, check=True).stdout


@pytest.fixture
def decode(python, tmp_path):
    def run(data, *options, variant="host", target=tmp_path / "out", **environment):
        (tmp_path / "in.lz4").write_bytes(data)
        return python("-m", "decoder", "--variant", variant, *options, tmp_path / "in.lz4", target, **environment)

    return run


@needs_lz4
def test_whatever_the_lz4_command_writes_decodes(decode, tmp_path):
    styles = ["-1", "-12", "--fast=9", "-l", "-B4 -BD", "-B5 -BX", "-B33", "-l -9", "--no-frame-crc"]
    frames = b"".join(lz4_command(data, *style.split()) for style in styles for data in (DATA, b""))
    assert decode(frames).returncode == 0
    assert (tmp_path / "out").read_bytes() == DATA * len(styles)
    assert liblz4.decode(frames) == lz4_command(frames, "-d") == DATA * len(styles)


@needs_lz4
def test_a_frame_that_needs_an_unnamed_dictionary_is_refused_by_name(decode, tmp_path):
    (tmp_path / "words").write_bytes(DATA[-5000:])
    result = decode(lz4_command(DATA[-3000:], "-D", tmp_path / "words"))
    assert result.returncode == 1
    assert b"needs a dictionary" in result.stderr


@pytest.mark.parametrize("name", ["empty", "trailing-byte", "late-zero-offset", "second-content-checksum"])
def test_a_refusal_gives_reason_and_offset_and_leaves_no_file(decode, tmp_path, name):
    case = malformed.CASES[name]
    result = decode(case.data)
    (line,) = result.stderr.decode().splitlines()
    assert result.returncode == 1
    assert case.reason.value in line
    assert line.endswith(f"byte offset {case.offset}")
    assert [path.name for path in tmp_path.iterdir()] == ["in.lz4"]


def test_an_existing_output_survives_a_refusal_and_keeps_its_mode(decode, tmp_path):
    target = tmp_path / "out"
    target.write_bytes(b"precious")
    target.chmod(0o600)
    assert decode(malformed.GOOD + b"junk").returncode == 1
    assert target.read_bytes() == b"precious"
    assert decode(malformed.GOOD).returncode == 0
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"hello", 0o600)


def test_the_output_may_be_the_input(decode, tmp_path):
    assert decode(lz4.frame.compress(DATA), target=tmp_path / "in.lz4").returncode == 0
    assert (tmp_path / "in.lz4").read_bytes() == DATA


def test_pipes(python):
    result = python("-m", "decoder", "--variant", "host", "/dev/stdin", "/dev/stdout", stdin=malformed.GOOD)
    assert (result.returncode, result.stdout) == (0, b"hello")


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1"])
def test_a_redirected_output_keeps_what_its_file_held(host_build, tmp_path, name):
    log = tmp_path / "log"
    log.write_bytes(b"before ")
    command = [sys.executable, "-m", "decoder", "--variant", "host", "/dev/stdin", name]
    with log.open("ab") as file:
        environment = os.environ | {"GPUGATE_BUILD": str(host_build)}
        subprocess.run(command, input=malformed.GOOD, stdout=file, cwd=build.ROOT, env=environment, check=True)
        file.write(b" after")
    assert log.read_bytes() == b"before hello after"


def test_the_limit_is_adjustable(decode):
    frame = craft.frame(craft.run_of(2048))
    assert decode(frame, "--max-output", "2k").returncode == 0
    refused = decode(frame, "--max-output", "2047")
    assert refused.returncode == 1
    assert b"--max-output raises the limit" in refused.stderr
    assert decode(frame, "--max-output", "lots").returncode == 2


def test_a_missing_build_file_or_folder_is_one_line(decode, python, tmp_path):
    results = {
        b"python -m decoder.build host": decode(malformed.GOOD, GPUGATE_BUILD=str(tmp_path / "none")),
        b"No such file": decode(malformed.GOOD, target=tmp_path / "none" / "out"),
        b"Is a directory": python("-m", "decoder", "--variant", "host", tmp_path, tmp_path / "out"),
    }
    for message, result in results.items():
        assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
        assert message in result.stderr


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_a_gpu_variant_builds_with_the_standard_library_alone_and_says_what_it_lacks(decode, python, tmp_path):
    folder = tmp_path / "build folder"
    assert python("-S", "-m", "decoder.build", "wave", folder).returncode == 0
    assert "blocks.h" in (folder / "kernels.d").read_text()
    result = decode(malformed.GOOD, variant="wave", GPUGATE_BUILD=str(folder), CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1
    assert b"needs CuPy and a GPU" in result.stderr
    assert not (tmp_path / "out").exists()
