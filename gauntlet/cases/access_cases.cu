// Cases for accesscheck. `access_cases NAME` runs a fault, `access_cases NAME twin` its mended twin, and
// `access_cases list` names them. A name starts with the finding that it must give; `correct` ones must give none.
#include <cooperative_groups.h>
#include <cuda_pipeline.h>

#include <cstdio>
#include <cstring>
#include <cub/cub.cuh>
#include <cuda/atomic>
#include <cuda/barrier>
#include <vector>

namespace cg = cooperative_groups;

struct Case {
    const char *name;
    void (*run)(bool fault);
};
static std::vector<Case> cases;
constexpr int WORDS = 1 << 20;
static int *in, *out, *flags;  // zeroed

#define CASE(name)                                                           \
    static void name(bool fault);                                            \
    static const bool name##_added = (cases.push_back({#name, name}), true); \
    static void name([[maybe_unused]] bool fault)
#define LAUNCHED(name, blocks, threads)                                       \
    __global__ void name##_kernel(int *in, int *out, int *flags, bool fault); \
    CASE(name) { name##_kernel<<<blocks, threads>>>(in, out, flags, fault); } \
    __global__ void name##_kernel(int *in, int *out, int *flags, bool fault)
#define ME threadIdx.x

// Races

LAUNCHED(race_between_blocks, 64, 1) {
    if (fault) out[0] += 1;
    else atomicAdd(out, 1);
}

LAUNCHED(race_between_warps, 1, 128) {
    __shared__ int tile[128];
    tile[ME] = ME;
    if (!fault) __syncthreads();
    out[ME] = tile[127 - ME];
}

LAUNCHED(race_between_lanes, 1, 32) {
    __shared__ int tile[32];
    tile[ME] = ME;
    if (!fault) __syncwarp();
    out[ME] = tile[ME ^ 1];
}

LAUNCHED(race_in_bytes, 1, 64) {
    char *bytes = (char *)in;
    bytes[ME] = ME;
    if (!fault) __syncthreads();
    out[ME] = bytes[63 - ME];
}

LAUNCHED(race_of_a_store_with_atomics, 8, 32) {
    if (fault && !blockIdx.x && !ME) *out = 0;
    atomicAdd(out, 1);
}

LAUNCHED(race_of_block_atomics, 2, 1) { fault ? atomicAdd_block(out, 1) : atomicAdd(out, 1); }

LAUNCHED(race_with_no_fence, 2, 1) {
    if (blockIdx.x) {
        while (!atomicAdd(flags, 0)) continue;
        __threadfence(), *out = *in;
    } else if (fault) {
        __threadfence(), *in = 1, atomicExch(flags, 1);
    } else {
        *in = 1, __threadfence(), atomicExch(flags, 1);
    }
}

__device__ __noinline__ void store_in_callee(int *to, int value) { *to = value; }
LAUNCHED(race_in_a_callee, 1, 64) { store_in_callee(out + (fault ? 0 : ME), ME); }

CASE(race_in_a_graph) {
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamCreate(&stream), cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    race_between_lanes_kernel<<<1, 32, 0, stream>>>(in, out, flags, false);
    race_between_warps_kernel<<<1, 128, 0, stream>>>(in, out, flags, fault);
    race_between_lanes_kernel<<<1, 32, 0, stream>>>(in, out, flags, false);
    cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&executable, graph);
    for (int again = 0; again < 2; again++) cudaGraphLaunch(executable, stream);
}

// Unset memory

__global__ void copy_words(const int *from, int *to) { to[ME] = from[ME]; }

CASE(unset_last_word) {
    int *fresh;
    cudaMalloc(&fresh, 33 * 4), cudaMemset(fresh, 0, (fault ? 32 : 33) * 4);
    copy_words<<<1, 33>>>(fresh, out);
}

CASE(unset_stream_ordered) {
    int *fresh;
    cudaMallocAsync(&fresh, 128, 0);
    if (!fault) cudaMemsetAsync(fresh, 0, 128);
    copy_words<<<1, 32>>>(fresh, out), cudaFreeAsync(fresh, 0);
}

LAUNCHED(unset_shared, 1, 64) {
    __shared__ int tile[64];
    if (!fault || ME < 60) tile[ME] = ME;
    __syncthreads();
    out[ME] = tile[63 - ME];
}

// Every 16-bit value lies beside an unset neighbour, so one of them completes any pattern.
__global__ void set_low_halves(short *halves) { halves[2 * (blockIdx.x * 256 + ME)] = blockIdx.x * 256 + ME; }
__global__ void get_low_halves(short *halves, int *out) {
    out[blockIdx.x * 256 + ME] = halves[2 * (blockIdx.x * 256 + ME)];
}
CASE(correct_sparse_halves) {
    short *fresh;
    cudaMalloc(&fresh, 4 << 16);
    set_low_halves<<<256, 256>>>(fresh), get_low_halves<<<256, 256>>>(fresh, out);
}

// Correct programs that look like races

LAUNCHED(correct_one_value_from_all, 16, 128) {
    __shared__ int shared;
    shared = blockIdx.x, *flags = 7;
    out[blockIdx.x * 128 + ME] = *(volatile int *)&shared + *(volatile int *)flags;
}

LAUNCHED(correct_lock, 16, 64) {
    if (ME % 16) return;
    while (atomicCAS(flags, 0, 1)) continue;
    __threadfence(), *out += ME + 1, __threadfence(), atomicExch(flags, 0);
}

LAUNCHED(correct_shared_lock, 4, 128) {
    __shared__ int lock, total;
    if (!ME) lock = total = 0;
    __syncthreads();
    while (atomicCAS(&lock, 0, 1)) continue;
    __threadfence_block(), total += ME + 1, __threadfence_block(), atomicExch(&lock, 0);
    __syncthreads();
    if (!ME) out[blockIdx.x] = total;
}

LAUNCHED(correct_last_block, 200, 64) {
    __shared__ bool last;
    in[blockIdx.x * 64 + ME] = ME + 1;
    __threadfence(), __syncthreads();
    if (!ME) last = atomicAdd(flags, 1) == gridDim.x - 1;
    __syncthreads();
    for (int block = 0; last && block < gridDim.x; block++) out[ME] += in[block * 64 + 63 - ME];
    if (last && !ME) *flags = 0;
}

LAUNCHED(correct_release_and_acquire, 32, 32) {
    using Flag = cuda::atomic_ref<int>;
    if (blockIdx.x && !ME)
        while (!Flag(flags[blockIdx.x - 1]).load(cuda::memory_order_acquire)) continue;
    __syncwarp(), out[(ME + blockIdx.x) % 32] += 1, __syncwarp();
    if (!ME) Flag(flags[blockIdx.x]).store(1, cuda::memory_order_release);
}

LAUNCHED(correct_release_in_shared, 1, 64) {
    __shared__ int flag, message;
    cuda::atomic_ref<int, cuda::thread_scope_block> ready(flag);
    if (!ME) flag = 0;
    __syncthreads();
    if (!ME) message = *in + 1, ready.store(1, cuda::memory_order_release);
    if (ME != 32) return;
    while (!ready.load(cuda::memory_order_acquire)) continue;
    *out = message;
}

LAUNCHED(correct_relaxed_stores, 8, 32) { cuda::atomic_ref<int>(*out).store(ME, cuda::memory_order_relaxed); }

LAUNCHED(correct_compare_and_swap, 8, 64) {
    for (int seen = *out, expected = ~seen; seen != expected;)
        expected = seen, seen = atomicCAS(out, seen, seen * 3 + 1);
}

LAUNCHED(correct_named_barriers, 2, 96) {
    __shared__ int tile[32];
    if (ME < 32) {
        tile[ME] = ME;
        asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else if (ME < 64) {
        asm volatile("bar.sync 1, 64;" ::: "memory");
        out[blockIdx.x * 64 + ME] = tile[63 - ME];
    }
}

LAUNCHED(correct_counting_barrier, 2, 128) {
    __shared__ int tile[128];
    tile[ME] = ME;
    int odd = __syncthreads_count(ME % 2);
    out[blockIdx.x * 128 + ME] = tile[127 - ME] + odd;
}

LAUNCHED(correct_tiles_of_a_warp, 2, 64) {
    __shared__ int tile[64];
    auto eight = cg::tiled_partition<8>(cg::this_thread_block());
    for (int round = 0; round <= ME / 8; round++)
        tile[ME] = round, eight.sync(), out[blockIdx.x * 64 + ME] += tile[ME ^ 7], eight.sync();
}

__global__ void across_the_grid(int *in, int *out) {
    auto grid = cg::this_grid();
    in[grid.thread_rank()] = ME + 1, grid.sync();
    out[grid.thread_rank()] = in[grid.size() - 1 - grid.thread_rank()], grid.sync();
    in[grid.thread_rank()] = 0;
}
CASE(correct_grid_sync) {
    void *arguments[] = {&in, &out};
    cudaLaunchCooperativeKernel((void *)across_the_grid, 16, 128, arguments);
}

LAUNCHED(correct_async_barrier, 2, 128) {
    __shared__ int tile[128];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    if (!ME) init(&barrier, 128);
    __syncthreads(), tile[ME] = ME, barrier.arrive_and_wait();
    out[blockIdx.x * 128 + ME] = tile[127 - ME];
}

LAUNCHED(correct_async_copy, 2, 128) {
    __shared__ int tile[128];
    __pipeline_memcpy_async(tile + ME, in + ME, 4), __pipeline_commit(), __pipeline_wait_prior(0), __syncthreads();
    out[blockIdx.x * 128 + ME] = tile[127 - ME];
}

__global__ void across_a_cluster(int *in, int *out) {
#if __CUDA_ARCH__ >= 900
    __shared__ int tile[64];
    auto cluster = cg::this_cluster();
    tile[ME] = in[blockIdx.x * 64 + ME] = ME + 1, cluster.sync();
    out[blockIdx.x * 64 + ME] =
        cluster.map_shared_rank(tile, cluster.block_rank() ^ 1)[ME] + tile[63 - ME] + in[(blockIdx.x ^ 1) * 64 + ME];
    cluster.sync();
#endif
}
CASE(correct_cluster_sync) {
    int major;
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
    cudaLaunchAttribute pairs = {cudaLaunchAttributeClusterDimension};
    pairs.val.clusterDim = {2, 1, 1};
    cudaLaunchConfig_t config = {8, 64, 0, 0, &pairs, major >= 9};
    cudaLaunchKernelEx(&config, across_a_cluster, in, out);
}

__global__ void scramble(int *words) { words[blockIdx.x * 256 + ME] = (blockIdx.x * 256 + ME) * 2654435761u >> 12; }

template <class Algorithm> void with_cub(Algorithm algorithm) {
    scramble<<<WORDS / 256, 256>>>(in);
    for (int count : {1000, WORDS - 77}) {
        void *scratch = nullptr;
        size_t bytes = 0;
        algorithm(scratch, bytes, count), cudaMalloc(&scratch, bytes), algorithm(scratch, bytes, count),
            cudaFree(scratch);
    }
}
CASE(correct_cub_scan) {
    with_cub([](void *scratch, size_t &bytes, int n) { cub::DeviceScan::InclusiveSum(scratch, bytes, in, out, n); });
}
CASE(correct_cub_sort) {
    with_cub([](void *scratch, size_t &bytes, int n) { cub::DeviceRadixSort::SortKeys(scratch, bytes, in, out, n); });
}
CASE(correct_cub_reduce) {
    with_cub([](void *scratch, size_t &bytes, int n) { cub::DeviceReduce::Sum(scratch, bytes, in, out, n); });
}

int main(int count, char **words) {
    for (const Case &each : cases) {
        if (count == 2 && !strcmp(words[1], "list")) puts(each.name);
        if (count < 2 || strcmp(words[1], each.name)) continue;
        for (int **buffer : {&in, &out, &flags}) cudaMalloc(buffer, WORDS * 4), cudaMemset(*buffer, 0, WORDS * 4);
        each.run(count == 2);
        cudaError_t launched = cudaGetLastError(), error = launched ? launched : cudaDeviceSynchronize();
        return error ? puts(cudaGetErrorString(error)), 1 : 0;
    }
    return count == 2 && !strcmp(words[1], "list") ? 0 : 2;
}
