// Under racecheck, threads launch on a GPU one at a time. The tool can hang, or lose a launch, when two begin at once.
// Its launches block anyway.
#include "../witness/witness.h"

static bool racechecked;

static void configure_racecheck(void) { racechecked = getenv("GPUGATE_RACECHECK"); }

static int launch_alone(Call *call) {
    static Lock device_locks[64];
    if (is_sanitizer(call->caller)) return forward(call);
    Lock *own = &device_locks[(unsigned)current_device() % COUNT(device_locks)];
    HOLD(*own);
    return forward(call);
}

const Part racecheck_part = {NULL, launch_alone, &racechecked, configure_racecheck};
