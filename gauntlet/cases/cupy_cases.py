"""cupy_cases.py CASE...: planted behaviours in CuPy, with its pools on and no line information, as users leave it."""

import os
from contextlib import suppress

import cupy
import numpy
from planting import FULL, ODD, host_cases, run

SOURCE = r"""
extern "C" __global__ void number(int* cells, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) cells[i] = i;
}
extern "C" __global__ void shift(const int* from, int* to, int by) { to[threadIdx.x] = from[threadIdx.x + by]; }
extern "C" __global__ void poke(char* bytes, int offset) { *reinterpret_cast<int*>(bytes + offset) = 7; }
extern "C" __global__ void swap_warps(int* out, int wait) {
    __shared__ volatile int tile[64];
    tile[threadIdx.x] = threadIdx.x;
    if (wait) __syncthreads();
    out[threadIdx.x] = tile[threadIdx.x ^ 32];
}
extern "C" __global__ void swap_lanes(int* out, int wait) {
    __shared__ volatile int tile[32];
    tile[threadIdx.x] = threadIdx.x;
    if (wait) __syncwarp();
    out[threadIdx.x] = tile[threadIdx.x ^ 1];
}
extern "C" __global__ void meet(int* out, int lanes) {
    if (threadIdx.x < lanes) __syncwarp(0xff);
    out[threadIdx.x] = lanes;
}
"""
CASES = []


def case(function):
    CASES.append(function)
    return function


def zeros(count):
    return cupy.zeros(count, cupy.int32)


def launch(kernel, threads, *arguments, blocks=1):
    values = tuple(numpy.int32(value) if isinstance(value, int) else value for value in arguments)
    cupy.RawKernel(SOURCE, kernel)((blocks,), (threads,), values)


def sound_work():
    launch("number", FULL, zeros(FULL), FULL)


@case
def oob_write(planted):
    launch("number", FULL, zeros(ODD), ODD + planted)


@case
def own_pool(planted):
    cupy.cuda.set_allocator(cupy.cuda.MemoryPool().malloc)
    oob_write(planted)


@case
def oob_read(planted):
    launch("shift", FULL, zeros(FULL), zeros(FULL), planted)


@case
def underrun(planted):
    launch("poke", 1, zeros(FULL), -4 if planted else 0)


@case
def oob_into_neighbour(planted):
    first, _second = zeros(ODD), zeros(ODD)  # 512 bytes apart
    launch("poke", 1, first, 512 if planted else 0)


@case
def flood(planted):
    launch("number", 256, zeros(FULL), 128 * 256 if planted else FULL, blocks=128)


@case
def misaligned(planted):
    launch("poke", 1, zeros(FULL), 2 if planted else 4)


@case
def use_after_free(planted):
    kept = zeros(FULL)
    freed = numpy.uint64(zeros(FULL).data.ptr)
    launch("poke", 1, freed if planted else kept, 0)


@case
def graph_oob_write(planted):
    cells = zeros(ODD)
    launch("number", FULL, cells, ODD)
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        launch("number", FULL, cells, ODD + planted)
        graph = stream.end_capture()
        graph.launch()
        stream.synchronize()


@case
def quick_exit(planted):
    cells = zeros(ODD)
    launch("number", FULL, cells, ODD + planted)
    if planted:
        os._exit(0)


@case
def leak(planted):
    address = cupy.cuda.runtime.malloc(4 * FULL)
    launch("number", FULL, numpy.uint64(address), FULL)
    if not planted:
        cupy.cuda.runtime.free(address)


@case
def api_error(planted):
    with suppress(cupy.cuda.runtime.CUDARuntimeError):
        cupy.cuda.runtime.setDevice(99 if planted else 0)
    sound_work()


@case
def uninit(planted):
    launch("shift", FULL, cupy.empty(FULL, cupy.int32) if planted else zeros(FULL), zeros(FULL), 0)


@case
def block_race(planted):
    launch("swap_warps", FULL, zeros(FULL), not planted)


@case
def warp_race(planted):
    launch("swap_lanes", 32, zeros(FULL), not planted)


@case
def bad_mask(planted):
    launch("meet", 32, zeros(FULL), 8 + planted)


@case
def no_kernel(planted):
    zeros(FULL) if planted else sound_work()


if __name__ == "__main__":
    run(CASES + host_cases(sound_work, cupy.cuda.is_available))
