extern "C" __global__ void moving_sum(const int* values, int* sums, int count) {
  __shared__ int tile[BLOCK + 1];
  const int i = blockIdx.x * BLOCK + threadIdx.x;
  tile[threadIdx.x + 1] = i < count ? values[i] : 0;
  if (threadIdx.x == 0) tile[0] = i > 0 ? values[i - 1] : 0;
  __syncthreads();
  // The planted write lands in the slack of CuPy's pool, so every answer is still right.
  if (i < count + PLANT_BUG) sums[i] = tile[threadIdx.x] + tile[threadIdx.x + 1];
}
