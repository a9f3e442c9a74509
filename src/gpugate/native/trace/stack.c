// Fills the stack that a driver call has used. Or the next structure's padding would hold what the driver and the
// witness left there, which can be the same in both traces of one run and differ in the next.
#include "trace.h"

enum { FILLED_BYTES = 32 << 10, STEP_BYTES = 2 << 10 };

static int stack_fill;

static void configure_stack(void) { stack_fill = atoi(getenv("GPUGATE_TRACE") ?: "0"); }

// It grows step by step, so that a stack which is too small ends at its guard page.
static void fill_stack(void) {
    char *top = alloca(1), *used = top;
    while (top - used < FILLED_BYTES) *(used = alloca(STEP_BYTES)) = 0;
    memset(used, stack_fill, top - used);
    __asm__ volatile("" : : "r"(used) : "memory");
}

static int forward_and_fill(Call *call) {
    int result = forward(call);
    return fill_stack(), result;
}

static const Hook stack_hooks[] = {{"*", forward_and_fill}, {0}};
const Part stack_part = {stack_hooks, .on = &tracing, .configure = configure_stack};
