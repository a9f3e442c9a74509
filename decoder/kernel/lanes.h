// A warp on the CPU. Each lane is a fiber that runs alone from one warp call to the next, in ascending or descending
// order, so a lane that relies on another's write without a sync goes wrong in one of the two.
#pragma once
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

// AddressSanitizer takes a jump for the end of the frames that it leaves, but these are resumed.
#define SWITCHES_STACKS __attribute__((noipa, no_sanitize("address", "undefined")))

class Fibers;

struct Warp {
  uint32_t lane;
  Fibers& fibers;
  void sync(int line = __builtin_LINE());
  uint32_t ballot(bool vote, int line = __builtin_LINE());
  uint32_t shuffle(uint32_t value, uint32_t from, int line = __builtin_LINE());
};

class Fibers {
 public:
  static constexpr uint32_t kCount = 32;
  uint32_t values[kCount];  // what each lane brought to the last meeting
  uint32_t votes;           // which of those were not 0

  // Calls body(warp) in every lane.
  template <class Body>
  void run(bool descending, Body body) {
    body_ = &body;
    call_ = [](void* erased, Warp& warp) { (*static_cast<Body*>(erased))(warp); };
    flip_ = descending ? kCount - 1 : 0;
    turn_ = started_ = 0;
    running_ = this;
    switch_to_turn(caller_);
  }

  // Returns once every lane has come to the same line.
  void meet(uint32_t value, int line) {
    const uint32_t turn = turn_, lane = turn ^ flip_;
    if (turn == 0) {
      line_ = line;
      voting_ = 0;
    } else if (line != line_) {
      fprintf(stderr, "the lanes of a warp diverged: they wait at lines %d and %d\n", line_, line);
      abort();
    }
    brought_[lane] = value;
    voting_ |= uint32_t(value != 0) << lane;
    turn_ = (turn + 1) % kCount;
    if (turn_ == 0) {
      if (line == kFinished) jump(caller_);
      memcpy(values, brought_, sizeof values);
      votes = voting_;
    }
    switch_to_turn(places_[turn]);
  }

 private:
  static constexpr int kFinished = 0;
  static constexpr size_t kStackBytes = 128 * 1024 + 320;  // room for a sanitizer's report; staggered in the cache
  using Place = void* [5];                                 // as __builtin_setjmp wants it

  // swapcontext would make a system call at every switch, so contexts only start the fibers.
  SWITCHES_STACKS void switch_to_turn(Place from) {
    if (__builtin_setjmp(from)) return;
    if (turn_ < started_) jump(places_[turn_]);
    getcontext(&start_);
    start_.uc_stack = {stacks_[started_++], 0, kStackBytes};
    makecontext(&start_, enter, 0);
    setcontext(&start_);
  }

  SWITCHES_STACKS static void jump(Place to) { __builtin_longjmp(to, 1); }

  SWITCHES_STACKS static void enter() {
    Fibers& self = *running_;
    Warp warp{self.turn_ ^ self.flip_, self};
    self.call_(self.body_, warp);
    self.meet(0, kFinished);
  }

  static inline thread_local Fibers* running_;
  void* body_;
  void (*call_)(void*, Warp&);
  uint32_t flip_, turn_, started_, voting_, brought_[kCount];
  int line_;
  Place caller_, places_[kCount];
  ucontext_t start_;
  alignas(16) char stacks_[kCount][kStackBytes];
};

inline void Warp::sync(int line) { fibers.meet(0, line); }

inline uint32_t Warp::ballot(bool vote, int line) {
  fibers.meet(vote, line);
  return fibers.votes;
}

inline uint32_t Warp::shuffle(uint32_t value, uint32_t from, int line) {
  fibers.meet(value, line);
  return fibers.values[from % Fibers::kCount];
}
