// Under racecheck, threads call the driver one at a time. The tool can lose a launch, and hang, if another thread makes a
// call during it, even one that only waits. Its launches block anyway.
#include "../routing/routing.h"

// A call may itself be waiting for another thread's, as the launch of a kernel does that polls a flag.
enum { PATIENCE_SECONDS = 10 };

static bool racechecked;

static void configure_racecheck(void) { racechecked = getenv("GPUGATE_RACECHECK"); }

static int call_alone(Call *call) {
    static Lock driver_lock;
    static _Atomic Word turn = 1, overdue_turn;  // no call waits for a turn that has outlasted another's patience
    if (is_sanitizer(call->caller)) return forward(call);
    Lock *held = NULL;
    for (Word awaited; !held && (awaited = turn) != overdue_turn;)
        if (!(held = take_within(&driver_lock, &(struct timespec){PATIENCE_SECONDS}))) overdue_turn = awaited;
    int result = forward(call);
    if (!held) return result;
    turn++;
    return drop(&held), result;
}

static const Hook racecheck_hooks[] = {{"*", call_alone}, {0}};
const Part racecheck_part = {racecheck_hooks, .on = &racechecked, .configure = configure_racecheck};
