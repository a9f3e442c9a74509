// blocks.h on the CPU: the kernels of gpu.cu, with the grid as a loop, and what support.cpp holds.
#include "lanes.h"

#define DEVICE inline
#define UNROLL

inline uint32_t count_bits(uint32_t word) { return __builtin_popcount(word); }
inline uint32_t trailing_zeros(uint32_t word) { return word ? __builtin_ctz(word) : 32; }
inline void prefetch(const void*) {}
inline void set_bits(uint32_t* word, uint32_t bits) { *word |= bits; }

#include "blocks.h"
#include "checksum.h"
#include "copy.h"

static thread_local Fibers fibers;

template <class Job>
static void launch(uint32_t count, bool descending, Job job) {
  Scratch scratch;
  memset(&scratch, descending ? 0x11 : 0, sizeof scratch);  // so that reading it unwritten makes the orders differ
  fibers.run(descending, [&](Warp& warp) {
    for (uint32_t i = 0; i < count; ++i) {
      job(warp, scratch, descending ? count - 1 - i : i);
      warp.sync();  // the next job takes over the scratch
    }
  });
}

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT void lz4_measure(uint32_t count, bool descending, const uint8_t* input, Block* blocks) {
  launch(count, descending,
         [=](Warp& warp, Scratch& scratch, uint32_t index) { measure_job(warp, scratch, input, blocks, index); });
}

EXPORT void lz4_decode(uint32_t count, bool descending, const uint8_t* input, Block* blocks, uint8_t* output) {
  launch(count, descending, [=](Warp& warp, Scratch& scratch, uint32_t index) {
    decode_job(warp, scratch, input, output, blocks, count, index);
  });
}
