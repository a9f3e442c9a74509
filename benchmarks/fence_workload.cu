// fence_workload [LAUNCHES [LOG2_CELLS]]: a kernel-bound program.
// It prints the seconds from its first allocation to its last free.
#include <chrono>
#include <cstdio>
#include <cstdlib>

constexpr int THREADS = 256;

__global__ void blur(const float* in, float* out) {
    __shared__ float tile[THREADS];
    size_t i = size_t{blockIdx.x} * THREADS + threadIdx.x;
    tile[threadIdx.x] = in[i];
    __syncthreads();
    out[i] = (tile[threadIdx.x] + tile[threadIdx.x ^ 1] + 1) / 2;
}

int main(int count, char** words) {
    const int launches = count > 1 ? atoi(words[1]) : 200;
    const size_t cells = size_t{1} << (count > 2 ? atoi(words[2]) : 26);
    float *front, *back;
    cudaMalloc(&front, THREADS * sizeof(float)), cudaMemset(front, 0, THREADS * sizeof(float));
    blur<<<1, THREADS>>>(front, front), cudaFree(front);

    auto began = std::chrono::steady_clock::now();
    cudaMalloc(&front, cells * sizeof(float)), cudaMalloc(&back, cells * sizeof(float));
    cudaMemset(front, 0x3c, cells * sizeof(float));
    for (int i = 0; i < launches; i++) blur<<<cells / THREADS, THREADS>>>(i % 2 ? back : front, i % 2 ? front : back);
    cudaFree(front), cudaFree(back);
    printf("%f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
    return cudaGetLastError() != cudaSuccess;
}
