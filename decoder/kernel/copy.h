// A copy in host memory, split over a few threads when it is large: one core moves a fraction of what the bus can.
#pragma once
#include <pthread.h>
#include <stdint.h>
#include <string.h>

namespace {

constexpr size_t kCopyThreads = 4, kBytesWorthAThread = 2 << 20;

struct CopyPart {
  uint8_t* to;
  const uint8_t* from;
  size_t size;
};

void* copy_part(void* erased) {
  const CopyPart& part = *static_cast<CopyPart*>(erased);
  return memcpy(part.to, part.from, part.size);
}

}  // namespace

extern "C" __attribute__((visibility("default"))) void copy_bytes(uint8_t* to, const uint8_t* from, size_t size) {
  const size_t share = size / kCopyThreads > kBytesWorthAThread ? size / kCopyThreads : kBytesWorthAThread;
  CopyPart parts[kCopyThreads - 1];
  pthread_t threads[kCopyThreads - 1];
  size_t started = 0;
  for (; started < kCopyThreads - 1 && size > share; ++started, to += share, from += share, size -= share) {
    parts[started] = {to, from, share};
    if (pthread_create(&threads[started], nullptr, copy_part, &parts[started])) break;
  }
  memcpy(to, from, size);  // whatever no other thread took
  while (started) pthread_join(threads[--started], nullptr);
}
