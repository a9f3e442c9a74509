// Under racecheck, threads call the driver one at a time. The tool can lose a launch, and hang, if another thread makes a
// call during it, even one that only waits. Its launches block anyway.
#include "../witness/witness.h"

// A call may itself be waiting for another thread's, as the launch of a kernel does that polls a flag.
enum { PATIENCE_SECONDS = 10 };

static bool racechecked;

static void configure_racecheck(void) { racechecked = getenv("GPUGATE_RACECHECK"); }

static int call_alone(Call *call) {
    static Lock driver_lock;
    if (is_sanitizer(call->caller)) return forward(call);
    Lock *held = take_within(&driver_lock, &(struct timespec){PATIENCE_SECONDS});
    int result = forward(call);
    if (held) drop(&held);
    return result;
}

static const Hook racecheck_hooks[] = {{"*", call_alone}, {0}};
const Part racecheck_part = {racecheck_hooks, .on = &racechecked, .configure = configure_racecheck};
