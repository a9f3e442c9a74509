#include "moving_sum.h"

#include <memory>
#include <stdexcept>

constexpr int block = 256;

__global__ void moving_sum(const int* values, int* sums, int count) {
  __shared__ int tile[block + 1];
  const int i = blockIdx.x * block + threadIdx.x;
  tile[threadIdx.x + 1] = i < count ? values[i] : 0;
  if (threadIdx.x == 0) tile[0] = i > 0 ? values[i - 1] : 0;
  __syncthreads();
  // The planted write lands in the allocator's slack, so every answer is still right.
  if (i < count + PLANT_BUG) sums[i] = tile[threadIdx.x] + tile[threadIdx.x + 1];
}

static void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

static auto allocate(size_t bytes) {
  int* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return std::unique_ptr<int, cudaError_t (*)(void*)>(memory, cudaFree);
}

std::vector<int> moving_sum_on_device(const std::vector<int>& values) {
  const int count = static_cast<int>(values.size());
  const size_t bytes = values.size() * sizeof(int);
  std::vector<int> sums(count);
  if (count == 0) return sums;
  const auto input = allocate(bytes), output = allocate(bytes);
  check(cudaMemcpy(input.get(), values.data(), bytes, cudaMemcpyHostToDevice));
  moving_sum<<<(count + block - 1) / block, block>>>(input.get(), output.get(), count);
  check(cudaGetLastError());
  check(cudaMemcpy(sums.data(), output.get(), bytes, cudaMemcpyDeviceToHost));
  return sums;
}

bool has_device() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}
