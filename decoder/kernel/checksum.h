// XXH32 of a frame's content, fed in pieces, on the CPU. It is serial, so it sets the pace of the whole decoder.
// Built without vectorisation: a vector multiply's latency halves its speed, as in the xxhash 4.1 wheel's `update`.
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <string.h>

namespace {

constexpr uint32_t kPrime1 = 2654435761u, kPrime2 = 2246822519u, kPrime3 = 3266489917u, kPrime4 = 668265263u,
                   kPrime5 = 374761393u;
constexpr size_t kStripe = 16, kPrefetchAhead = 2048;

struct State {  // all zeros at the start; decoder/content.py knows its size
  uint64_t size;
  uint32_t sums[4];
  uint8_t tail[kStripe];  // the last size % kStripe bytes
};

uint32_t rotate(uint32_t word, int bits) { return word << bits | word >> (32 - bits); }

uint32_t word_at(const uint8_t* bytes) {
  uint32_t word;
  memcpy(&word, bytes, sizeof word);
  return word;
}

void add_stripes(State& state, const uint8_t* bytes, size_t count) {
  uint32_t a = state.sums[0], b = state.sums[1], c = state.sums[2], d = state.sums[3];
  for (; count; --count, bytes += kStripe) {
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(bytes) + kPrefetchAhead));
    a = rotate(a + word_at(bytes) * kPrime2, 13) * kPrime1;
    b = rotate(b + word_at(bytes + 4) * kPrime2, 13) * kPrime1;
    c = rotate(c + word_at(bytes + 8) * kPrime2, 13) * kPrime1;
    d = rotate(d + word_at(bytes + 12) * kPrime2, 13) * kPrime1;
  }
  state.sums[0] = a, state.sums[1] = b, state.sums[2] = c, state.sums[3] = d;
}

}  // namespace

extern "C" __attribute__((visibility("default"))) void checksum_add(void* memory, const uint8_t* bytes, size_t size) {
  State& state = *static_cast<State*>(memory);
  if (state.size == 0) state = {0, {kPrime1 + kPrime2, kPrime2, 0, 0 - kPrime1}, {}};
  while (size) {
    const size_t held = state.size % kStripe;
    size_t taken = size - size % kStripe;
    if (held == 0 && taken) {
      add_stripes(state, bytes, taken / kStripe);
    } else {
      taken = size < kStripe - held ? size : kStripe - held;
      memcpy(state.tail + held, bytes, taken);
      if (held + taken == kStripe) add_stripes(state, state.tail, 1);
    }
    state.size += taken, bytes += taken, size -= taken;
  }
}

// Returns the checksum and starts afresh.
extern "C" __attribute__((visibility("default"))) uint32_t checksum_finish(void* memory) {
  State& state = *static_cast<State*>(memory);
  const uint32_t* sums = state.sums;
  uint32_t hash = rotate(sums[0], 1) + rotate(sums[1], 7) + rotate(sums[2], 12) + rotate(sums[3], 18);
  hash = (state.size < kStripe ? kPrime5 : hash) + uint32_t(state.size);
  const size_t held = state.size % kStripe;
  size_t at = 0;
  for (; at + 4 <= held; at += 4) hash = rotate(hash + word_at(state.tail + at) * kPrime3, 17) * kPrime4;
  for (; at < held; ++at) hash = rotate(hash + state.tail[at] * kPrime5, 11) * kPrime1;
  hash = (hash ^ hash >> 15) * kPrime2;
  hash = (hash ^ hash >> 13) * kPrime3;
  state.size = 0;
  return hash ^ hash >> 16;
}
