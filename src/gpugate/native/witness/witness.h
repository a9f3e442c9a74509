// The witness records what each test asks of the GPU. Checks use it to name kernels and to write their logs.
#pragma once
#include "../routing/routing.h"

// journal.c: what outlives the process.

typedef struct Record Record;

typedef struct {
    const char *name;
    const char *holder, *loader;  // the origin that was last recorded for this name
    Record *named, *counter;      // in the journal numbered `journal`
    unsigned journal;
} Kernel;

// Something that the running test did, beside its launches. model/evidence.py has the same list, in the same order.
typedef enum {
    PROFILED,
    USED_TMA,
    TMA_BUFFERS_MARKED,
    TMA_BUFFERS_UNMARKED,
    RAN_OUT_OF_MEMORY,
    POOL_SIZED_BLOCK,
    PARTLY_UNDISTURBED,
    THREADS_START_STREAMS,
    TRAIT_COUNT,
} Trait;

bool open_folder(void);
bool create_in_folder(const char *file);  // false if it was there already
void write_new_file(const char *file, const char *bytes, size_t size);  // unless it is there already
Word current_mark(void);                  // the number that the runner gave the running test
void count_call(void);
void count_launch(Kernel *kernel, bool shared);
void note_trait(Trait trait);
void note_streams(Word count);  // how many the running test could get out of order, so far
void append_line(const char *file, const char *format, ...) __attribute__((format(printf, 2, 3)));

// children.c

// 0 if this process has started no other so far, and -1 if a descendant may be alive. Between two calls that give the
// same count, no descendant ran.
long faults_of_ended_children(void);

// libraries.c: the shared objects of the process.

void forget_library(Object *object);
const char *library_at(Word address);  // its path, or ""

// modules.c and images.c: where device code came from, and what it holds.

typedef enum { TMA_UNKNOWN, TMA_NONE, TMA_READS, TMA_WRITES } Tma;

typedef struct {
    const char *holder, *loader;  // the libraries that hold its image and that loaded it; "" for none
    bool readable;                // its code is not compressed
    bool launches_kernels;        // from the device. The witness cannot see those launches
    bool unloaded;
    struct TmaUser *tma_users;
} Module;

Module *module_of(Word handle);  // null if the witness did not see it load, or it was unloaded
char *image_in_file(const char *path);  // the caller frees it; null if it cannot be read
const char *unwrapped(const char *image);
size_t image_size(const char *image);
void read_image(Module *module, const char *image);
void free_tma_users(Module *module);
Tma tma_use(const Module *module, const char *kernel);

// kernels.c: from the driver's handles to names.

typedef struct {
    Kernel *kernel;
    bool shared;  // it has shared memory, or may have
    const Module *module;
    Tma tma;
} Use;

extern Kernel unknown_kernel;

int current_device(void);  // -1 if the thread has no context
Kernel *kernel_of(Word handle);
Use use_of(Word handle, unsigned dynamic_shared);
Use use_of_function(Word function, unsigned dynamic_shared);
size_t parameter_sizes(Word handle, size_t *sizes, size_t room, bool *all);
void count_use(Use use);

// graphs.c

#define PAINT_KERNEL "gpugate_paint"
#define FILL_KERNEL "gpugate_fill"

Use use_of_node(Word node);
Kernel *only_kernel_of(Word graph);
void count_graph(Word graph);

// launches.c

typedef struct Launch {
    Word handle, graph;  // a kernel or an executable graph; the other is 0
    Word stream;
    unsigned dynamic_shared;
    void **arguments, **extra;  // the two ways to pass arguments: one by one, or packed
} Launch;

const void *packed_arguments(const Launch *launch, size_t *size);  // null if `extra` holds none
bool is_capturing(Word stream);
int memory_type_at(Word address);

// traits.c

void note_allocation(int result, size_t size);
