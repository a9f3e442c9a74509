"""triton_cases.py CASE...: planted behaviours in Triton, on tensors from PyTorch's caching allocator.

Triton places its own barriers, so it cannot express a race or a bad mask.
"""

import os

import torch
import triton
import triton.language as tl
from planting import FULL, ODD, host_cases, run

CASES = []


def case(function):
    CASES.append(function)
    return function


@triton.jit(do_not_specialize=["count"])
def number(cells, count):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(cells + i, i, mask=i < count)


@triton.jit(do_not_specialize=["by"])
def shift(source, target, by):
    i = tl.arange(0, 64)
    tl.store(target + i, tl.load(source + i + by))


@triton.jit(do_not_specialize=["address"])
def poke(address):
    tl.store(address.to(tl.pointer_type(tl.int32)), 7)


def empty(count):
    return torch.empty(count, dtype=torch.int32, device="cuda")


def zeros(count):
    return empty(count).zero_()


def sound_work():
    number[(1,)](zeros(FULL), FULL)


@case
def oob_write(planted):
    number[(1,)](zeros(ODD), ODD + planted)


@case
def oob_read(planted):
    shift[(1,)](zeros(FULL), zeros(FULL), int(planted))


@case
def underrun(planted):
    cells = zeros(FULL)
    poke[(1,)](cells.data_ptr() - 4 * planted)


@case
def oob_into_neighbour(planted):
    first, _second = zeros(ODD), zeros(ODD)  # 512 bytes apart
    poke[(1,)](first.data_ptr() + 512 * planted)


@case
def flood(planted):
    number[(128,)](zeros(FULL), 128 * 256 if planted else FULL)


@case
def misaligned(planted):
    cells = zeros(FULL)
    poke[(1,)](cells.data_ptr() + (2 if planted else 4))


@case
def use_after_free(planted):
    kept = zeros(FULL)
    freed = zeros(FULL).data_ptr()
    poke[(1,)](freed if planted else kept.data_ptr())


@case
def quick_exit(planted):
    cells = zeros(ODD)
    number[(1,)](cells, ODD + planted)
    if planted:
        os._exit(0)


@case
def leak(planted):
    address = torch.cuda.caching_allocator_alloc(4 * FULL)
    poke[(1,)](address)
    if not planted:
        torch.cuda.caching_allocator_delete(address)


@case
def api_error(planted):
    sound_work()
    if planted:
        torch.cuda.cudart().cudaHostUnregister(4096)


@case
def uninit(planted):
    shift[(1,)](empty(FULL) if planted else zeros(FULL), zeros(FULL), 0)


@case
def no_kernel(planted):
    empty(FULL) if planted else sound_work()


if __name__ == "__main__":
    run(CASES + host_cases(sound_work, torch.cuda.is_available))
