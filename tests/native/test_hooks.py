"""A hook passes a call on with every argument."""

import re
import subprocess

from gpugate import native


def test_no_entry_point_has_arguments_that_a_hook_would_lose(tmp_path):
    sources = "".join(path.read_text() for path in native.SOURCES.rglob("*.[ch]"))
    hooked = set(re.findall(r'\{"(cu\w+?)(?:_v\d)?",', sources))
    (tmp_path / "a.c").write_text("#include <cuda.h>")
    header = subprocess.check_output(["nvcc", "-E", tmp_path / "a.c"], text=True)
    declared = re.findall(r"CUresult\s+(cu\w+?)(?:_v\d)?\(([^)]*)\);", header)
    parameters = {name: listed.split(",") for name, listed in declared}
    assert hooked - parameters.keys() <= {"cuGraphInstantiate"}  # which this release spells another way
    assert max(map(len, parameters.values())) == int(re.search(r"MAX_ARGUMENTS = (\d+)", sources)[1])
    with_floats = {name for name, listed in declared if re.search(r"(float|double) \w", listed)}
    assert with_floats == {"cuParamSetf", "cuTexRefSetMipmapLevelBias", "cuTexRefSetMipmapLevelClamp"}  # never hooked


def test_the_last_arguments_arrive(bench):
    bench.python("call('cuTensorMapEncodeIm2col', ctypes.create_string_buffer(128), *range(1, 15))")
    assert bench.activity()[0].traits == ("used-tma",)


def test_the_kits_copy_of_the_drivers_interface_agrees_with_cuda_h(tmp_path):
    same = {
        "offsetof(AllocationNode, size)": "offsetof(CUDA_MEM_ALLOC_NODE_PARAMS, bytesize)",
        "sizeof(AllocationNode)": "sizeof(CUDA_MEM_ALLOC_NODE_PARAMS)",
        "sizeof(KernelNode)": "sizeof(CUDA_KERNEL_NODE_PARAMS)",
        "sizeof(LaunchAttribute)": "sizeof(CUlaunchAttribute)",
        "offsetof(LaunchAttribute, value)": "offsetof(CUlaunchAttribute, value)",
        "offsetof(Copy2D, to.pitch)": "offsetof(CUDA_MEMCPY2D, dstPitch)",
        "sizeof(Copy2D)": "sizeof(CUDA_MEMCPY2D)",
        "POINTER_IS_MANAGED": "CU_POINTER_ATTRIBUTE_IS_MANAGED",
        "8 * COPY_2D_FROM": "offsetof(CUDA_MEMCPY2D, srcMemoryType)",
        "8 * COPY_2D_TO": "offsetof(CUDA_MEMCPY2D, dstMemoryType)",
        "8 * COPY_3D_FROM": "offsetof(CUDA_MEMCPY3D, srcMemoryType)",
        "8 * COPY_3D_TO": "offsetof(CUDA_MEMCPY3D, dstMemoryType)",
        "COPY_3D_TO * 8": "offsetof(CUDA_MEMCPY3D_PEER, dstMemoryType)",
        "ATTRIBUTE_MULTIPROCESSORS": "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT",
        "ATTRIBUTE_MOST_SHARED_BYTES": "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
        "FUNCTION_MOST_DYNAMIC_BYTES": "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES",
        "NODE_ALLOCATION": "CU_GRAPH_NODE_TYPE_MEM_ALLOC",
        "MEMORY_HOST": "CU_MEMORYTYPE_HOST",
        "MEMORY_ARRAY": "CU_MEMORYTYPE_ARRAY",
        "PINNED_PORTABLE": "CU_MEMHOSTALLOC_PORTABLE",
        "PINNED_MAPPED": "CU_MEMHOSTALLOC_DEVICEMAP",
        "ATTACH_TO_HOST": "CU_MEM_ATTACH_HOST",
        "EVENT_UNTIMED": "CU_EVENT_DISABLE_TIMING",
    }
    lines = [f'_Static_assert((long)({ours}) == (long){theirs}, "{ours}");' for ours, theirs in same.items()]
    (tmp_path / "a.c").write_text("\n".join(["#include <cuda.h>", '#include "routing/driver.h"', *lines]))
    done = subprocess.run(["nvcc", "-c", f"-I{native.SOURCES}", "a.c"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
