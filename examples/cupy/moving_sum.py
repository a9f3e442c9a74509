"""Each element plus the one before it, on the GPU."""

import os
from pathlib import Path

import cupy

BLOCK = 256

_kernel = cupy.RawKernel(
    Path(__file__).with_suffix(".cu").read_text(),
    "moving_sum",
    options=(f"-DBLOCK={BLOCK}", f"-DPLANT_BUG={os.environ.get('PLANT_BUG', '0')}"),
)


def moving_sum(values):
    values = cupy.ascontiguousarray(cupy.asarray(values, dtype=cupy.int32))
    sums = cupy.empty_like(values)
    if values.size:
        _kernel((-(-values.size // BLOCK),), (BLOCK,), (values, sums, cupy.int32(values.size)))
    return sums
