// Sends every driver call of the program through the hooks of the library's parts.
//
// The loader gives an audit library a namespace and a libc of its own. So no part may use stdio streams, pthreads or
// the program's heap, and each sees the environment that the process started with.
#pragma once
#include <alloca.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <search.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "driver.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef const struct link_map Object;  // the program, or a shared library
typedef struct { Object *object; Word start, size; } Extent;

// routes.c

typedef struct {
    const struct Route *route;
    unsigned layer;   // the next part that the call passes through
    Word caller;      // the address that it returns to
    bool per_thread;  // stream 0 means the calling thread's own stream
    Word a[MAX_ARGUMENTS];
    const struct Launch *launch;  // the witness sets it for a call that launches a kernel or a graph
} Call;

typedef int (*Handler)(Call *);

typedef struct {
    const char *name;  // as exported, without _ptsz or _ptds. With * at its end, it stands for all that begin so
    Handler run;
    int since;  // from this CUDA version on, cuGetProcAddress gives this entry point for the name without _vN
} Hook;

// What one part of the library listens to. Every field is optional.
typedef struct {
    const Hook *hooks;                  // ends with {0}
    Handler launch;                     // one hook for all entry points that set Call.launch
    const bool *on;                     // `hooks` and `launch` are skipped while this is false
    void (*configure)(void);            // runs as the process starts
    void (*loaded)(Object *);           // runs for each object, before it is relocated
    void (*obey)(const char *command);  // runs when the program looks up "gpugate:COMMAND" in the driver
    bool (*is_inside)(void);            // `hooks` and `launch` are skipped for a thread of which this is true
} Part;

enum { MAX_LAYERS = 24 };

extern Object *program_libc;

void start_routing(const Part *const *parts, size_t count, void (*on_program_call)(void));
void route_object(Object *object, Lmid_t space);
void unroute_object(Object *object);
int forward(const Call *call);  // to the next hook on this entry point, or else to the driver
const char *name_of(const Call *call);  // as the program asked for it
bool is_sanitizer(Word address);
int call_driver(const char *name, unsigned *hint, const Word *arguments);

static inline Word stream_of(const Call *call, Word stream) {
    return !stream && call->per_thread ? STREAM_PER_THREAD : stream;
}

// Calls the driver directly, past every hook. An entry point that this driver lacks gives NOT_FOUND.
#define CU(name, ...)                                   \
    ({                                                  \
        static unsigned hint_;                          \
        call_driver(#name, &hint_, WORDS(__VA_ARGS__)); \
    })

// trampolines.c: tiny functions that stand in for the driver's. Each one calls `dispatch` with its own number.

#define TRAMPOLINE_COUNT 4096
#define TRAMPOLINE_BYTES 16

#if defined(__x86_64__)
#define REGISTER_ARGUMENTS 6
#define CALLER(registers, stack) (stack)[-1]
#elif defined(__aarch64__)
#define REGISTER_ARGUMENTS 8
#define CALLER(registers, stack) (registers)[-1]
#else
#error "The witness supports x86-64 and aarch64."
#endif

extern const char trampolines[] __attribute__((visibility("hidden")));

// With a `target`, the trampoline jumps there, as if the program had called it. Without one it returns `result`.
typedef struct { Word result; Entry target; } Onward;

Onward dispatch(unsigned number, const Word *registers, const Word *stack);

// exports.c: the symbol tables of loaded objects.

typedef struct {
    Elf64_Dyn *slot;  // DT_SYMTAB
    Elf64_Sym *symbols;
    const char *names;
    size_t count;
} Exports;

bool is_named(Object *object, const char *prefix);
Exports writable_exports_of(Object *object);
Entry exported_by(Object *object, const char *name);
void replace_export(Object *object, const char *name, void (*function)(void));  // only before it is relocated

// locks.c

typedef int Lock;

Lock *take(Lock *lock);
Lock *take_within(Lock *lock, const struct timespec *patience);  // null if it stays held for so long
void drop(Lock **held);
void forget_locks(void);  // frees every lock, in a forked child

// Holds a lock to the end of the block.
#define HOLD(lock) __attribute__((cleanup(drop), unused)) Lock *held_ = take(&(lock))

// table.c: records, found by the handle that is their first field. The caller holds a lock.

typedef void *Table;

void *find_in(Table *table, Word handle);
void *find_or_add(Table *table, Word handle, size_t size);  // a new record is zeroed; null if there is no memory
void remove_from(Table *table, void *record);
void clear_table(Table *table);
