// The functions that the Sanitizer API calls on the device, before each instruction that tool.cpp has it patch.
#include <sanitizer_patching.h>

#include "shadow.h"

// From Ampere on, the driver keeps the start of a block's shared memory. In a cluster, an offset's top byte is the
// block.
enum : u32 { RESERVED_SHARED = 1024, SHARED_OFFSET = 0xffffff };

RULE Who who() {
    u32 shared;
    asm("mov.u32 %0, %%total_smem_size;" : "=r"(shared));
    return {blockIdx.x + u64(gridDim.x) * (blockIdx.y + gridDim.y * blockIdx.z),
            threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z), blockDim.x * blockDim.y * blockDim.z,
            shared + RESERVED_SHARED};
}

RULE bool find_site(const Launch *launch, u64 pc, u32 &site) {
    Function function = launch->kernel;
    for (u32 next = 0; pc - function.pc >= function.bytes; function = launch->callees[next++])
        if (next == launch->callee_count) return false;
    return site = function.first_site + u32(pc - function.pc) / 16, true;
}

RULE u32 word_at(u64 address, bool shared) {
    u32 word;
    if (shared) asm volatile("ld.volatile.shared.u32 %0, [%1];" : "=r"(word) : "r"(u32(address)));
    else asm volatile("ld.volatile.global.u32 %0, [%1];" : "=r"(word) : "l"(address));
    return word;
}

// The bytes that it loads of words with the pattern, laid over each other. Shared memory needs no pattern where the
// shadow knows of every write.
RULE u32 poisoned_bytes(const Launch *launch, u64 pointer, u32 bytes, bool shared) {
    u32 found = 0;
    if (shared && !(launch->traits & WRITES_UNSEEN)) return 0;
    ROLLED for (pointer &= ~3ull; bytes; bytes >>= 4, pointer += 4)
        if (bytes & 15 && word_at(pointer, shared) == launch->poison) found |= bytes & 15;
    return found;
}

RULE Access access_of(u64 pointer, u32 site, u32 kind, bool shared, u32 bytes, const void *values) {
    return {shared ? pointer & SHARED_OFFSET : pointer, site, kind, shared, bytes, values};
}

// A function of its own, so that what it spills costs the quiet accesses nothing.
template <bool shared> static __device__ __noinline__ void in_full(Launch *launch, u64 pointer, const void *data,
                                                                   u32 site, u32 kind, u32 bytes) {
    const Access access = access_of(pointer, site, kind, shared, bytes, data);
    const u32 marks = launch->sites[site];
    if (const u32 found = kind == WRITES || marks & EXCHANGE ? 0 : poisoned_bytes(launch, pointer, bytes, shared))
        report_pattern(launch, access, u32(who().block) << THREAD_BITS | who().thread, found == 15 ? UNSET : UNSET_PART);
    on_access(launch, who(), access, marks);
}

RULE u32 mark_as_run(Launch *launch, u32 site) {
    const u32 marks = launch->sites[site];
    if (!(marks & RAN)) launch->sites[site] = marks | RAN;
    return marks & ~RAN;
}

template <bool shared> RULE void on_memory(Launch *launch, u64 pc, u64 pointer, u32 size, u32 flags, const void *data) {
    const bool reads = flags & SANITIZER_MEMORY_DEVICE_FLAG_READ, writes = flags & SANITIZER_MEMORY_DEVICE_FLAG_WRITE;
    if (flags & SANITIZER_MEMORY_DEVICE_FLAG_PREFETCH || pointer & (size - 1)) return;  // the second is about to fault
    u32 site;
    if (!find_site(launch, pc, site) || size > 16) return fall_short(launch, UNKNOWN_ORDER);
    const u32 marks = mark_as_run(launch, site), kind = !writes && reads ? 0
                                                        : !reads && data ? WRITES
                                                                         : WRITES | ATOMIC;
    u32 bytes = (((1 << size) - 1) & (!kind && data ? *(const u32 *)data : ~0u)) << pointer % 4;
    if (!marks && kind == WRITES)
        bytes = on_quiet_access(launch, who(), access_of(pointer, site, WRITES, shared, bytes, data));
    else if (!marks && !kind && !poisoned_bytes(launch, pointer, bytes, shared))
        bytes = on_quiet_access(launch, who(), access_of(pointer, site, 0, shared, bytes, nullptr));
    if (bytes || marks) in_full<shared>(launch, pointer, data, site, kind, bytes);
}

// A generic access can turn out to be to local memory, or to another block's shared memory. Its line has still run.
RULE void on_other_memory(Launch *launch, u64 pc, bool remote) {
    u32 site;
    if (find_site(launch, pc, site)) mark_as_run(launch, site);
    if (remote) fall_short(launch, UNSEEN_ACCESSES);
}

// The lanes that came in together must leave together. The rules' volatile loads let them drift apart, and where the
// compiler saw no branch, a kernel's shuffles and votes do not wait for a missing lane.
#define PATCH(name, parameters, body)                                         \
    extern "C" __device__ __noinline__ SanitizerPatchResult name parameters { \
        const u32 together = __activemask();                                  \
        if (launch) body;                                                     \
        __syncwarp(together);                                                 \
        return SANITIZER_PATCH_SUCCESS;                                       \
    }
#define OF_ACCESS (Launch * launch, u64 pc, void *pointer, u32 size, u32 flags, const void *data)
#define OF_SYNC (Launch * launch, u64)

PATCH(gpugate_start, OF_SYNC, on_start(launch, who()))
PATCH(gpugate_global, OF_ACCESS, on_memory<false>(launch, pc, u64(pointer), size, flags, data))
PATCH(gpugate_shared, OF_ACCESS, on_memory<true>(launch, pc, u64(pointer), size, flags, data))
PATCH(gpugate_local, OF_ACCESS, on_other_memory(launch, pc, false))
PATCH(gpugate_remote, OF_ACCESS, on_other_memory(launch, pc, true))
PATCH(gpugate_barrier, (Launch * launch, u64, u32, u32 threads, u32), on_arrival(launch, who(), BLOCK_DUE, !threads))
PATCH(gpugate_warp_sync, (Launch * launch, u64, u32 lanes), on_arrival(launch, who(), WARP_DUE, !~lanes))
PATCH(gpugate_cluster_arrive, OF_SYNC, on_cluster_sync(launch, who(), true))
PATCH(gpugate_cluster_wait, OF_SYNC, on_cluster_sync(launch, who(), false))
