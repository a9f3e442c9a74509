"""`python -m decoder [--variant NAME] IN OUT`."""

import argparse
import re
import secrets
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from decoder import VARIANTS
from decoder.errors import FrameError, Reason
from decoder.pipeline import DEFAULT_LIMIT
from decoder.variants import open_decoder

UNITS = {"": 0, "K": 10, "M": 20, "G": 30, "T": 40}
DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/*", "/proc/*/fd/*")


def byte_count(text: str) -> int:
    found = re.fullmatch(r"(\d+) ?([KMGT]?)(?:I?B)?", text.upper())
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 4096, 64M or 2G")
    return int(found[1]) << UNITS[found[2]]


def read_input(path: Path) -> object:
    """A file is mapped, so it may be larger than memory. Pipes and empty files cannot be."""
    return np.memmap(path, mode="r") if path.is_file() and path.stat().st_size else path.read_bytes()


@contextmanager
def whole_or_nothing(path: Path) -> Iterator[BinaryIO]:
    # A pipe or a device must not be replaced, nor the file that a shell has opened as /dev/stdout.
    if any(map(path.absolute().match, DESCRIPTORS)) or (path.exists() and not path.is_file()):
        with path.open("ab" if path.is_file() else "wb") as file:
            yield file
        return
    path = path.resolve()
    partial = path.with_name(f".lz4-{secrets.token_hex(6)}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m decoder", description="Decode a file of LZ4 frames.")
    parser.add_argument("--variant", choices=VARIANTS, default="wave", help="default: wave; host needs no GPU")
    parser.add_argument(
        "--max-output",
        type=byte_count,
        default=DEFAULT_LIMIT,
        metavar="SIZE",
        help=f"refuse to produce more than this (default: {DEFAULT_LIMIT >> 30}G)",
    )
    parser.add_argument("source", type=Path, metavar="IN")
    parser.add_argument("target", type=Path, metavar="OUT")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that no partial file stays
    try:
        source = read_input(arguments.source)
        with open_decoder(arguments.variant) as decoder, whole_or_nothing(arguments.target) as file:
            decoder.stream(source, file.write, limit=arguments.max_output)
    except FrameError as error:
        remedy = "; --max-output raises the limit" if error.reason is Reason.OUTPUT_LIMIT else ""
        sys.exit(f"{arguments.source}: {error}{remedy}")
    except (OSError, RuntimeError, MemoryError) as error:  # CUDA's errors are RuntimeErrors
        sys.exit(f"cannot decode {arguments.source} to {arguments.target}: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted")


if __name__ == "__main__":
    main()
