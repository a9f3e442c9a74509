"""Times the log reader on floods, beside a loop that only looks at each line. Exits 1 if a target is missed.

python benchmarks/explain_flood.py [--megabytes N] [SHAPE...]
"""

import argparse
import io
import resource
import sys
import time
from collections.abc import Iterator

from gpugate.checks.logs import read_log
from gpugate.verdicts.log import explain

SECONDS_PER_GIGABYTE, MEGABYTES_OF_MEMORY = 60, 200


def overrun(thread: int, before: str = "", after: str = "") -> str:
    lines = (
        "Invalid __global__ write of size 4 bytes",
        "    at store(int *, int)+0x80 in store.cu:15",
        f"    by thread ({thread % 256},0,0) in block ({thread // 256},0,0)",
        f"    Access to {0x7F0000000080 + 4 * thread:#x} is out of bounds",
        f"    and is {1 + 4 * thread:,} bytes after the nearest allocation at 0x7f0000000000 of size 128 bytes",
        "    Saved host backtrace up to driver entry point at kernel launch time",
        "        Host Frame: main [0x9f93] in app",
        "",
    )
    return "".join(f"{before}========= {line}{after}\n" for line in lines)


def leak(number: int) -> str:
    return (
        f"========= Leaked {number + 1:,} bytes at {0x7F0000000000 + 512 * number:#x}\n"
        "=========     Saved host backtrace up to driver entry point at allocation time\n"
        "=========         Host Frame: cudaMalloc [0x50056] in app\n"
        "=========         Host Frame: main in app.cu:9 [0x9e1c] in app\n"
        "========= \n"
    )


SHAPES = {
    "overruns": overrun,
    "ci": lambda thread: overrun(thread, "2026-01-01T00:00:00.0000000Z \x1b[31m", "\x1b[0m\r"),
    "leaks": leak,
    "chatter": lambda step: f"step {step}: loss 0.{step:06}\n",
    "one-line": lambda _: "." * 100,
}


class Log(io.RawIOBase):
    """Made as it is read, so that neither the disk nor the log's own memory is measured."""

    def __init__(self, body: bytes, size: int) -> None:
        self._pieces, self._piece = self._all(body, size), io.BytesIO()

    @staticmethod
    def _all(body: bytes, size: int) -> Iterator[bytes]:
        yield b"========= COMPUTE-SANITIZER\n"
        for _ in range(-(-size // len(body))):
            yield body
        yield overrun(0).encode() + b"========= ERROR SUMMARY: 1 error\n"

    def readable(self) -> bool:
        return True

    def readinto(self, buffer) -> int:
        if count := self._piece.readinto(buffer):
            return count
        self._piece = io.BytesIO(next(self._pieces, b""))
        return self._piece.readinto(buffer)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", default=list(SHAPES), help=", ".join(SHAPES))
    parser.add_argument("--megabytes", type=int, default=1000)
    options = parser.parse_args()
    size, met = options.megabytes * 10**6, True
    for shape in options.shapes:
        body = "".join(map(SHAPES[shape], range(10_000))).encode()
        start = time.process_time()
        plain = io.BufferedReader(Log(body, size))
        while line := plain.readline(1 << 20):
            line.find(b"=========")
        middle = time.process_time()
        verdict = explain(read_log(io.BufferedReader(Log(body, size)))).verdict
        seconds = time.process_time() - middle
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        ratio = seconds / (middle - start)
        print(f"{shape:9} {seconds:5.1f} s of CPU, {ratio:4.1f}x the loop, {memory:.0f} MB: {verdict}")
        met &= verdict == "failed" and seconds <= SECONDS_PER_GIGABYTE * size / 1e9 and memory <= MEGABYTES_OF_MEMORY
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
