"""access_cases.py NAME [twin]: as access_cases.cu, in Triton."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def add_one(source, target, size: tl.constexpr, step: tl.constexpr):
    i = tl.program_id(0) * step + tl.arange(0, size)
    tl.store(target + i, tl.load(source + i) + 1)


def race_between_programs(cells, fault):
    add_one[(2,)](cells, cells, 8, 0 if fault else 8)


def race_in_one_program(cells, fault):
    add_one[(1,)](cells[1:], cells if fault else cells[512:], 128, 0)


def unset_halves(cells, fault):
    add_one[(1,)]((torch.empty if fault else torch.zeros)(8, dtype=torch.float16, device="cuda"), cells, 8, 0)


def correct_small_tensor_in_place(cells, _):
    add_one[(1,)](cells, cells, 8, 0)


if __name__ == "__main__":
    if sys.argv[1] == "list":
        print(*(name for name in dir() if name.startswith(("race_", "unset_", "correct_"))))
    else:
        globals()[sys.argv[1]](torch.zeros(1024, device="cuda"), "twin" not in sys.argv)
        torch.cuda.synchronize()
