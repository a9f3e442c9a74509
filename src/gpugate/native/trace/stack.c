// Fills the stack that a driver call has used. Or the next structure's padding would hold what the driver and the
// witness left there, which can be the same in both traces of one run and differ in the next.
#include "trace.h"

enum { FILLED_BYTES = 32 << 10 };

static int stack_fill;

static void configure_stack(void) { stack_fill = atoi(getenv("GPUGATE_TRACE") ?: "0"); }

static void fill_stack(void) {
    char used[FILLED_BYTES];
    memset(used, stack_fill, sizeof used);
    __asm__ volatile("" : : "r"(used) : "memory");
}

static int forward_and_fill(Call *call) {
    int result = forward(call);
    return fill_stack(), result;
}

static const Hook stack_hooks[] = {{"*", forward_and_fill}, {0}};
const Part stack_part = {stack_hooks, .on = &tracing, .configure = configure_stack};
