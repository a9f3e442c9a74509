// blocks.h on the GPU. Both kernels take one thread block of 32 threads for each LZ4 block.
#include <stdint.h>

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

struct Warp {
  static constexpr uint32_t kAll = 0xffffffff;
  uint32_t lane;
  DEVICE void sync() { __syncwarp(kAll); }
  DEVICE uint32_t ballot(bool vote) { return __ballot_sync(kAll, vote); }
  DEVICE uint32_t shuffle(uint32_t value, uint32_t from) { return __shfl_sync(kAll, value, from); }
};

DEVICE uint32_t count_bits(uint32_t word) { return __popc(word); }
DEVICE uint32_t trailing_zeros(uint32_t word) { return __clz(__brev(word)); }
DEVICE void prefetch(const void* address) { asm volatile("prefetch.global.L1 [%0];" ::"l"(address)); }
DEVICE void set_bits(uint32_t* word, uint32_t bits) { atomicOr(word, bits); }

#include "blocks.h"

extern "C" __global__ void __launch_bounds__(kLanes) lz4_measure(const uint8_t* input, Block* blocks) {
  __shared__ Scratch scratch;
  Warp warp{threadIdx.x};
  measure_job(warp, scratch, input, blocks, blockIdx.x);
}

extern "C" __global__ void __launch_bounds__(kLanes) lz4_decode(const uint8_t* input, Block* blocks, uint8_t* output) {
  __shared__ Scratch scratch;
  Warp warp{threadIdx.x};
  decode_job(warp, scratch, input, output, blocks, gridDim.x, blockIdx.x);
}
