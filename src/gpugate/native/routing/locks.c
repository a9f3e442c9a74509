// Locks on futexes, since pthreads cannot be used here. A lock is 0 when free.
#include <linux/futex.h>
#include <sys/syscall.h>

#include "routing.h"

// Values up to `generation` also mean free. They were set before a fork, by a thread that the child does not have.
static int generation;
#define HELD (generation + 1)
#define AWAITED (generation + 2)

void forget_locks(void) { generation = AWAITED; }

Lock *take_within(Lock *lock, const struct timespec *patience) {
    if (!__sync_bool_compare_and_swap(lock, 0, HELD))
        while (__atomic_exchange_n(lock, AWAITED, __ATOMIC_ACQUIRE) > generation)
            if (syscall(SYS_futex, lock, FUTEX_WAIT_PRIVATE, AWAITED, patience) && errno == ETIMEDOUT) return NULL;
    return lock;
}

Lock *take(Lock *lock) { return take_within(lock, NULL); }

void drop(Lock **held) {
    if (__atomic_exchange_n(*held, 0, __ATOMIC_RELEASE) == AWAITED) syscall(SYS_futex, *held, FUTEX_WAKE_PRIVATE, 1);
}
