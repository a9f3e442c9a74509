// cuda_cases CASE...: each CASE plants one behaviour, and CASE_twin does the same work soundly.
// Like much real code it ignores CUDA's errors, so only a check can tell the two apart. Build with -lineinfo.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

constexpr int ODD = 30;   // a buffer of this many ints has slack before the next 256-byte boundary
constexpr int FULL = 64;  // and this one has none

__global__ void number(int* cells, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) cells[i] = i;
}

__global__ void shift(const int* from, int* to, int by) { to[threadIdx.x] = from[threadIdx.x + by]; }

__global__ void poke(char* bytes, long offset) { *reinterpret_cast<int*>(bytes + offset) = 7; }

__global__ void swap_warps(int* out, bool wait) {
    __shared__ volatile int tile[FULL];
    tile[threadIdx.x] = threadIdx.x;
    if (wait) __syncthreads();
    out[threadIdx.x] = tile[threadIdx.x ^ 32];
}

__global__ void swap_lanes(int* out, bool wait) {
    __shared__ volatile int tile[32];
    tile[threadIdx.x] = threadIdx.x;
    if (wait) __syncwarp();
    out[threadIdx.x] = tile[threadIdx.x ^ 1];
}

__global__ void meet(int* out, int lanes) {
    if (threadIdx.x < lanes) __syncwarp(0xff);
    out[threadIdx.x] = lanes;
}

struct Buffer {
    int* cells = nullptr;

    explicit Buffer(int count, bool written = true) {
        cudaMalloc(&cells, count * sizeof(int));
        if (written) cudaMemset(cells, 0, count * sizeof(int));
    }
    ~Buffer() { cudaFree(cells); }
    operator int*() const { return cells; }
    char* bytes() const { return reinterpret_cast<char*>(cells); }
};

static void sound_work() { number<<<1, FULL>>>(Buffer(FULL), FULL); }

static void in_graph(bool planted) {
    Buffer buffer(ODD);
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    cudaStreamCreate(&stream);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    number<<<1, FULL, 0, stream>>>(buffer, ODD + planted);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiateWithFlags(&runnable, graph, 0);
    cudaGraphLaunch(runnable, stream);
    cudaStreamSynchronize(stream);
    cudaGraphExecDestroy(runnable), cudaGraphDestroy(graph), cudaStreamDestroy(stream);
}

static void in_child(bool planted) {
    pid_t child = fork();
    if (!child) execl("/proc/self/exe", "cuda_cases", planted ? "oob_write" : "oob_write_twin", nullptr), _exit(127);
    waitpid(child, nullptr, 0);
}

static const std::map<std::string, void (*)(bool planted)> cases = {
    {"oob_write", [](bool planted) { number<<<1, FULL>>>(Buffer(ODD), ODD + planted); }},
    {"oob_read", [](bool planted) { shift<<<1, FULL>>>(Buffer(FULL), Buffer(FULL), planted); }},
    {"oob_read_in_slack", [](bool planted) { shift<<<1, ODD>>>(Buffer(ODD), Buffer(ODD), planted); }},
    {"underrun", [](bool planted) { poke<<<1, 1>>>(Buffer(FULL).bytes(), planted ? -4 : 0); }},
    {"oob_into_neighbour", [](bool planted) {
         Buffer first(ODD), second(ODD);  // the driver puts these 512 bytes apart
         poke<<<1, 1>>>(first.bytes(), planted ? 512 : 0);
     }},
    {"flood", [](bool planted) { number<<<128, 256>>>(Buffer(FULL), planted ? 128 * 256 : FULL); }},
    {"misaligned", [](bool planted) { poke<<<1, 1>>>(Buffer(FULL).bytes(), planted ? 2 : 4); }},
    {"pitched_overrun", [](bool planted) {
         char* rows;
         size_t pitch;
         cudaMallocPitch(&rows, &pitch, 100, 3);
         poke<<<1, 1>>>(rows, pitch * (2 + planted));
         cudaFree(rows);
     }},
    {"use_after_free", [](bool planted) {
         Buffer kept(FULL);
         char* freed = Buffer(FULL).bytes();
         poke<<<1, 1>>>(planted ? freed : kept.bytes(), 0);
     }},
    {"use_after_async_free", [](bool planted) {
         char* bytes;
         cudaMallocAsync(&bytes, 256, 0);
         if (planted) cudaFreeAsync(bytes, 0);
         poke<<<1, 1>>>(bytes, 0);
         if (!planted) cudaFreeAsync(bytes, 0);
     }},
    {"graph_oob_write", in_graph},
    {"child_oob_write", in_child},
    {"quick_exit", [](bool planted) {
         Buffer buffer(ODD);
         number<<<1, FULL>>>(buffer, ODD + planted);
         if (planted) _exit(0);
     }},
    {"leak", [](bool planted) {
         Buffer buffer(FULL);
         number<<<1, FULL>>>(buffer, FULL);
         if (planted) buffer.cells = nullptr;
     }},
    {"api_error", [](bool planted) { cudaSetDevice(planted ? 99 : 0), sound_work(); }},
    {"uninit", [](bool planted) { shift<<<1, FULL>>>(Buffer(FULL, !planted), Buffer(FULL), 0); }},
    {"block_race", [](bool planted) { swap_warps<<<1, FULL>>>(Buffer(FULL), !planted); }},
    {"warp_race", [](bool planted) { swap_lanes<<<1, 32>>>(Buffer(FULL), !planted); }},
    {"bad_mask", [](bool planted) { meet<<<1, 32>>>(Buffer(FULL), 8 + planted); }},
    {"no_cuda", [](bool planted) { planted ? exit(0) : sound_work(); }},
    {"no_kernel", [](bool planted) { planted ? (void)Buffer(FULL) : sound_work(); }},
    {"hidden_device", [](bool planted) {
         int devices = 0;
         if (planted) setenv("CUDA_VISIBLE_DEVICES", "", 1);
         if (cudaGetDeviceCount(&devices) != cudaSuccess) puts("No GPU: skipping."), exit(0);
         sound_work();
     }},
    {"host_crash", [](bool planted) { sound_work(), raise(planted ? SIGSEGV : 0); }},
    {"host_hang", [](bool planted) { sound_work(), sleep(planted ? 1000 : 0); }},
    {"exit_3", [](bool planted) { sound_work(), planted ? exit(3) : void(); }},
};

int main(int count, char** names) {
    for (int i = 1; i < count; i++) {
        std::string name = names[i];
        size_t twin = name.rfind("_twin");
        auto found = cases.find(name.substr(0, twin));
        if (found == cases.end()) return fprintf(stderr, "There is no case %s.\n", names[i]), 2;
        found->second(twin == std::string::npos);
    }
    cudaDeviceSynchronize();
}
