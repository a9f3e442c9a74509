"""Compile a variant: `python -m decoder.build VARIANT OUT_DIR`."""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path

from decoder import VARIANTS
from decoder.errors import UnavailableError

ROOT = Path(__file__).resolve().parent.parent
GPU_KERNELS = "kernels.fatbin"
SUPPORT_LIBRARY = "liblz4support.so"
HOST_LIBRARY = "liblz4lanes.so"
SANITIZED_LIBRARY = "liblz4lanes-sanitized.so"

# Machine code also runs on later cards of its generation (sm_80 on sm_86 and sm_89); the PTX serves newer ones.
NVCC = [
    *("nvcc", "-std=c++17", "-O3", "-lineinfo", "-fatbin"),
    *(f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in (75, 80, 90)),
    "-gencode=arch=compute_90,code=compute_90",
    "decoder/kernel/gpu.cu",
]
GXX = [
    *("g++", "-std=c++17", "-g", "-Wall", "-Wextra", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-exceptions"),
    "-pthread",
    "-fcf-protection=none",  # a shadow stack cannot follow the lanes' fibers
    "-fno-tree-vectorize",  # see checksum.h
]
SANITIZE = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=undefined", "-fno-omit-frame-pointer"]
GPU_PRODUCTS = {GPU_KERNELS: NVCC, SUPPORT_LIBRARY: [*GXX, "-O2", "decoder/kernel/support.cpp"]}
HOST_PRODUCTS = {
    HOST_LIBRARY: [*GXX, "-O2", "decoder/kernel/host.cpp"],
    SANITIZED_LIBRARY: [*GXX, *SANITIZE, "decoder/kernel/host.cpp"],
}


def built_file(variant: str, name: str) -> Path:
    """Find one product of a variant's build."""
    folder = Path(os.environ.get("GPUGATE_BUILD") or ROOT / ".gpugate" / "build" / variant)
    if not (folder / name).is_file():
        raise UnavailableError(f"{folder / name} is not built: run `python -m decoder.build {variant} {folder}`")
    return folder.resolve() / name


def build(variant: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, compiler in (HOST_PRODUCTS if variant == "host" else GPU_PRODUCTS).items():
        product = folder.resolve() / name
        command = [*compiler, "-MD", "-MF", str(product.with_suffix(".d")), "-o", str(product)]
        print(shlex.join(command), flush=True)
        subprocess.run(command, cwd=ROOT, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m decoder.build", description="Compile a variant of the decoder.")
    parser.add_argument("variant", choices=VARIANTS)
    parser.add_argument("folder", type=Path, metavar="OUT_DIR")
    arguments = parser.parse_args()
    try:
        build(arguments.variant, arguments.folder)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"cannot build {arguments.variant}: {error}")


if __name__ == "__main__":
    main()
