// Under accesscheck, threads launch one at a time.
//
// They wait here, before they enter the driver. A thread that waited in the tool's callback might hold a lock of the
// driver's that the launch ahead of it still needs.
#include "../routing/routing.h"

static bool turns_on;
static int *launching_thread;  // its errno: each thread has its own

static void configure_turns(void) { turns_on = getenv("GPUGATE_ACCESS_PATCH"); }
static bool has_turn(void) { return __atomic_load_n(&launching_thread, __ATOMIC_RELAXED) == &errno; }

static int launch_in_turn(Call *call) {
    static Lock turn_lock;
    if (is_sanitizer(call->caller)) return forward(call);  // the launch that has the turn may be waiting for this one
    HOLD(turn_lock);
    __atomic_store_n(&launching_thread, &errno, __ATOMIC_RELAXED);
    int result = forward(call);
    __atomic_store_n(&launching_thread, NULL, __ATOMIC_RELAXED);
    return result;
}

const Part turn_part = {NULL, launch_in_turn, &turns_on, configure_turns, .is_inside = has_turn};
