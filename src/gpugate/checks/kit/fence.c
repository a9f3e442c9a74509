// The fence: each buffer lies against an unmapped page, its slack holds a pattern, and its addresses stay unmapped
// after it is freed. Launches are taken one at a time and awaited, so that a fault names its kernel.
//
// fence.log has one record a line: mark, word, kernel and message, parted by tabs. fence_log.py reads it.
#include "fence.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    PATTERN = 0xdb,
    NEAR_BYTES = 1024,     // of slack on each side, checked around a watched launch; all of it is checked at free
    NEAR_BLOCKS = 32,      // the newest blocks, checked then
    WATCHED_LAUNCHES = 8,  // of each kernel in each test
    WAIT_SECONDS = 2,      // a kernel that lasts longer may be waiting for the program
    QUARANTINE_BLOCKS = 4096,
    MAX_RECORDS = 10000,
    MAX_PARAMETERS = 64,
};
static const size_t QUARANTINE_BYTES = (size_t)256 << 30;

bool fence_on;
Lock fence_lock;
Block *live_blocks;
Context *contexts;
size_t fence_alignment = 256;
int open_captures;

static bool flush_at_start, peers_open;
static size_t slack_bytes;  // the device memory that the fence itself costs
static pid_t fenced_process;

// Freed blocks, oldest first, whose addresses are still reserved.
static Block *quarantine, **quarantine_end = &quarantine;
static size_t quarantined_blocks, quarantined_bytes;

// The latest launches, back to the last change of kernel or test.
static Word launch_count;
static struct {
    Kernel *kernel;
    Word mark, began_at;
} streak;

static Moment this_moment(void) { return (Moment){launch_count, current_mark()}; }
static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }
static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static void record(Word mark, const char *word, const Kernel *kernel, const char *message) {
    static unsigned count;
    if (count++ < MAX_RECORDS)
        append_line("fence.log", "%" PRIu64 "\t%s\t%s\t%s", mark, word, kernel ? kernel->name : "?", message);
}

void note_finding(const char *kind, const char *message) { record(current_mark(), kind, NULL, message); }

void note_gap(const char *message) {
    static const char *last;
    if (message != last) record(current_mark(), "gap", NULL, last = message);
}

void configure_fence(void) {
    const char *side = getenv("GPUGATE_FENCE"), *given = getenv("GPUGATE_FENCE_ALIGNMENT");
    if (!side || !*side) return;
    char *rest = "";
    if (given) fence_alignment = strtoul(given, &rest, 10);
    flush_at_start = !strcmp(side, "start");
    if (!flush_at_start && strcmp(side, "end"))
        record(0, "misuse", NULL, "GPUGATE_FENCE must be `end` or `start`.");
    else if (*rest || !fence_alignment || fence_alignment & (fence_alignment - 1) || fence_alignment > 65536)
        record(0, "misuse", NULL, "The fence's alignment must be a power of two, from 1 to 65536.");
    else
        fence_on = true;
}

int enter_fence(void) {
    int mode = CAPTURE_RELAXED;
    take(&fence_lock);
    return CU(cuThreadExchangeStreamCaptureMode, &mode) ? CAPTURE_RELAXED : mode;
}

void leave_fence(int *capture_mode) {
    if (*capture_mode != CAPTURE_RELAXED) CU(cuThreadExchangeStreamCaptureMode, capture_mode);
    drop(&(Lock *){&fence_lock});
}

static Block *block_at(Block *list, Word address) {
    while (list && address - list->start >= list->size) list = list->next;
    return list;
}

Block *live_block_at(Word address) { return block_at(live_blocks, address); }
Block *freed_block_at(Word address) { return block_at(quarantine, address); }

// Faults

static void report_fault(Context *context, int result, const Kernel *kernel, const Block *freed) {
    const char *kind = "hardware-exception", *words = "device fault";
    char message[256];
    if (!is_fault(result)) return;
    bool known = context->faulted;  // one fault may end every context of the process
    for (Context *other = contexts; other; other = other->next) known |= other->faulted;
    context->faulted = true;
    if (known) return;
    CU(cuGetErrorString, result, &words);
    snprintf(message, sizeof message, "The device stopped with error %d: %s", result, words);
    if (result == MISALIGNED_ADDRESS) kind = "misaligned";
    if (result == ILLEGAL_ADDRESS) kind = "invalid-access", strcpy(message, "Read or write of unmapped memory");
    if (result == ILLEGAL_ADDRESS && freed) {
        kind = "use-after-free";
        snprintf(message, sizeof message,
                 "Read or write of unmapped memory, by a kernel given a freed buffer of %zu bytes", freed->size);
    }
    record(current_mark(), kind, kernel, message);
}

// Takes the result of waiting for the whole context.
void settled(Context *context, int result) {
    report_fault(context, result, context->unfinished, NULL);
    context->unfinished = NULL;
}

int synchronize(Context *context) {
    Word previous;
    int result = CU(cuCtxPushCurrent_v2, context->handle);
    if (!result) result = CU(cuCtxSynchronize, 0), CU(cuCtxPopCurrent_v2, &previous);
    HOLD(fence_lock);
    settled(context, result);
    return result;
}

int await_stream(Word stream) {
    struct timespec began, now;
    clock_gettime(CLOCK_MONOTONIC, &began);
    for (;;) {
        int result = CU(cuStreamQuery, stream);
        if (result != NOT_READY) return result;
        clock_gettime(CLOCK_MONOTONIC, &now);
        double seconds = now.tv_sec - began.tv_sec + (now.tv_nsec - began.tv_nsec) * 1e-9;
        if (seconds > WAIT_SECONDS) return NOT_READY;
        if (seconds > 0.01) usleep(100);
    }
}

// Slack

typedef struct {
    size_t before, after;
} Slack;

static Slack slack_of(const Block *block, size_t most) {
    size_t before = block->start - block->base;
    return (Slack){smaller(before, most), smaller(block->mapped - before - block->size, most)};
}

static int paint(const Block *block) {
    Slack slack = slack_of(block, SIZE_MAX);
    Word stream = block->context->stream;
    if (slack.before) CU(cuMemsetD8Async, block->base, PATTERN, slack.before, stream);
    if (slack.after) CU(cuMemsetD8Async, block->start + block->size, PATTERN, slack.after, stream);
    return CU(cuStreamSynchronize, stream);
}

static bool fetch(const Block *block, Slack slack, unsigned char *copy) {
    Word stream = block->context->stream;
    return !(slack.before && CU(cuMemcpyDtoHAsync_v2, copy, block->start - slack.before, slack.before, stream)) &&
           !(slack.after &&
             CU(cuMemcpyDtoHAsync_v2, copy + slack.before, block->start + block->size, slack.after, stream));
}

static bool is_intact(const unsigned char *copy, size_t size) {
    return !size || (*copy == PATTERN && !memcmp(copy, copy + 1, size - 1));
}

// A kernel, or a test, is blamed only if no other has had the chance since that slack was last seen intact.
static void report_write(const Block *block, size_t distance, const char *side) {
    char message[160];
    bool near = distance <= NEAR_BYTES;
    Moment intact = near ? block->near : block->whole;
    bool launched = intact.launches < launch_count;
    Word mark = launched ? streak.mark : current_mark();
    snprintf(message, sizeof message, "Write %zu byte%s %s a buffer of %zu bytes", distance, distance == 1 ? "" : "s",
             side, block->size);
    record(mark == intact.mark ? mark : 0, "invalid-write",
           launched && intact.launches >= streak.began_at ? streak.kernel : NULL, message);
}

static void compare(Block *block, Slack slack, const unsigned char *copy) {
    const unsigned char *edge = copy + slack.before;
    size_t under = 0, over = 0;
    if (!is_intact(copy, slack.before)) {
        do under++;
        while (*(edge - under) == PATTERN);
        report_write(block, under, "before");
    }
    if (!is_intact(edge, slack.after)) {
        while (edge[over++] == PATTERN) {
        }
        report_write(block, over, "after");
    }
    if (under || over) paint(block);
    block->near = this_moment();
}

static void check_whole(Block *block) {
    Context *context = block->context;
    Slack slack = slack_of(block, SIZE_MAX);
    if (!context->faulted && fetch(block, slack, context->staging) && !CU(cuStreamSynchronize, context->stream))
        compare(block, slack, context->staging);
}

// Checks the slack beside the newest blocks, in batches that cost one wait each.
static void check_near(Context *context, size_t batches) {
    for (Block *next = live_blocks; next && batches-- && !context->faulted;) {
        Block *batch[NEAR_BLOCKS];
        size_t count = 0;
        for (; next && count < NEAR_BLOCKS; next = next->next)
            if (next->context == context &&
                fetch(next, slack_of(next, NEAR_BYTES), context->staging + 2 * NEAR_BYTES * count))
                batch[count++] = next;
        if (CU(cuStreamSynchronize, context->stream)) return;
        for (size_t i = 0; i < count; i++)
            compare(batch[i], slack_of(batch[i], NEAR_BYTES), context->staging + 2 * NEAR_BYTES * i);
    }
}

void check_context(Context *context) {
    Word previous;
    if (!context->usable || CU(cuCtxPushCurrent_v2, context->handle)) return;
    report_fault(context, CU(cuStreamQuery, context->stream), context->unfinished, NULL);
    for (Block *block = live_blocks; block; block = block->next)
        if (block->context == context) check_whole(block);
    CU(cuCtxPopCurrent_v2, &previous);
}

// Blocks

static int grant(const Block *block) {
    int owner = block->context->device, devices = 0, reaches;
    int result =
        CU(cuMemSetAccess, block->base, block->mapped, (&(Access){{LOCATION_DEVICE, owner}, ACCESS_READ_WRITE}), 1);
    if (peers_open) CU(cuDeviceGetCount, &devices);
    for (int peer = 0; peer < devices; peer++)
        if (peer != owner && !CU(cuDeviceCanAccessPeer, &reaches, peer, owner) && reaches)
            CU(cuMemSetAccess, block->base, block->mapped, (&(Access){{LOCATION_DEVICE, peer}, ACCESS_READ_WRITE}), 1);
    return result;
}

// Mapped memory ignores a context's peer access, so each device that can reach a block is given it.
void open_to_peers(void) {
    if (peers_open) return;
    peers_open = true;
    for (Block *block = live_blocks; block; block = block->next) grant(block);
}

static MemoryProperties memory_of(const Context *context) {
    return (MemoryProperties){MEMORY_PINNED, .location = {LOCATION_DEVICE, context->device}};
}

static void unreserve(const Block *block) {
    CU(cuMemAddressFree, block->base - block->page, block->mapped + 2 * block->page);
}

static int map(const Block *block) {
    MemoryProperties properties = memory_of(block->context);
    Word memory;
    int result = CU(cuMemCreate, &memory, block->mapped, &properties, 0);
    if (result) return result;
    result = CU(cuMemMap, block->base, block->mapped, 0, memory, 0);
    CU(cuMemRelease, memory);  // the mapping keeps it
    if (!result && ((result = grant(block)) || (result = paint(block)))) CU(cuMemUnmap, block->base, block->mapped);
    return result;
}

// Whether the request would have fitted but for the fence. A program may well ask for too much by itself.
static bool is_fence_to_blame(size_t size) {
    size_t available, total;
    return !CU(cuMemGetInfo_v2, &available, &total) && size <= available + slack_bytes;
}

int allocate_block(Context *context, size_t size, size_t alignment, Word *start) {
    if (size > SIZE_MAX / 2) return OUT_OF_MEMORY;
    Block block = {live_blocks,   context,      .mapped = round_up(size, context->page), size, context->page,
                   this_moment(), this_moment()};
    int result = CU(cuMemAddressReserve, &block.base, block.mapped + 2 * block.page, block.page, 0, 0);
    if (!result) {
        block.base += block.page;
        block.start = flush_at_start ? block.base : block.base + block.mapped - round_up(size, alignment);
        if ((result = map(&block))) unreserve(&block);
    }
    report_fault(context, result, context->unfinished, NULL);
    if (result && !is_fault(result) && is_fence_to_blame(size))
        note_gap(result == OUT_OF_MEMORY
                     ? "The fence ran the device out of memory: each live buffer costs it a whole page."
                     : "The driver refused to map a buffer, so it went unfenced.");
    if (result) return result;
    Block *kept = malloc(sizeof block);
    if (!kept) return OUT_OF_MEMORY;
    if (!live_blocks && !quarantine) record(current_mark(), "guard", NULL, "The first buffer is fenced.");
    *kept = block, live_blocks = kept;
    slack_bytes += block.mapped - size;
    *start = block.start;
    return SUCCESS;
}

static void unmap(Block *block) {
    Block **link = &live_blocks;
    while (*link != block) link = &(*link)->next;
    *link = block->next;
    CU(cuMemUnmap, block->base, block->mapped);
    slack_bytes -= block->mapped - block->size;

    block->next = NULL, *quarantine_end = block, quarantine_end = &block->next;
    quarantined_blocks++, quarantined_bytes += block->mapped;
    while (quarantine != block && (quarantined_blocks > QUARANTINE_BLOCKS || quarantined_bytes > QUARANTINE_BYTES)) {
        Block *oldest = quarantine;
        quarantine = oldest->next;
        quarantined_blocks--, quarantined_bytes -= oldest->mapped;
        unreserve(oldest), free(oldest);
    }
}

void release_block(Block *block) {
    Word previous;
    bool pushed = !CU(cuCtxPushCurrent_v2, block->context->handle);
    if (pushed) check_whole(block);
    unmap(block);
    if (pushed) CU(cuCtxPopCurrent_v2, &previous);
}

// Contexts

// Mapped memory outlives a context, unlike the buffers that it stands for. The record stays, as threads may hold it.
void forget_context(Context *context, bool alive) {
    for (Block *block = live_blocks, *next; block; block = next) {
        next = block->next;
        if (block->context == context) unmap(block);
    }
    if (alive && context->usable) CU(cuStreamDestroy_v2, context->stream), CU(cuMemFreeHost, context->staging);
    Context **link = &contexts;
    while (*link && *link != context) link = &(*link)->next;
    if (*link) *link = context->next;
    context->usable = false;
}

static void check_at_exit(void *unused) {
    (void)unused;
    if (getpid() != fenced_process) return;
    IN_FENCE;
    for (Context *context = contexts; context; context = context->next) check_context(context);
}

static void exit_at_once(int status) {
    check_at_exit(NULL);
    _exit(status);
}

// These run no exit handlers, and Python's multiprocessing ends each forked worker with one.
void fence_sudden_exits(const struct link_map *libc) {
    replace_export(libc, "_exit", (void (*)(void))exit_at_once);
    replace_export(libc, "_Exit", (void (*)(void))exit_at_once);
}

static bool is_primary(const Context *context) {
    unsigned flags;
    int active = 0;
    Word primary = 0;
    if (!CU(cuDevicePrimaryCtxGetState, context->device, &flags, &active) && active &&
        !CU(cuDevicePrimaryCtxRetain, &primary, context->device))
        CU(cuDevicePrimaryCtxRelease_v2, context->device);
    return primary == context->handle;
}

static void prepare(Context *context) {
    int supported = 0;
    MemoryProperties properties = memory_of(context);
    if (CU(cuDeviceGetAttribute, &supported, ATTRIBUTE_VIRTUAL_MEMORY, context->device) || !supported ||
        CU(cuMemGetAllocationGranularity, &context->page, &properties, 0))
        return record(current_mark(), "refusal", NULL,
                      "This device has no virtual memory management, which the fence needs.");
    size_t staged = context->page + 2 * NEAR_BYTES * NEAR_BLOCKS;
    if (CU(cuStreamCreate, &context->stream, STREAM_NON_BLOCKING) || CU(cuMemAllocHost_v2, &context->staging, staged))
        return note_gap("The fence could not get a stream and a page of pinned memory.");
    context->primary = is_primary(context);
    context->usable = true;
    if (fenced_process == getpid()) return;
    fenced_process = getpid();
    record(current_mark(), "begin", NULL, flush_at_start ? "start" : "end");
    at_program_exit(check_at_exit);
}

// Null where the calling thread has no context that can be fenced.
Context *current_context(void) {
    Context found = {0}, *context = contexts;
    if (CU(cuCtxGetCurrent, &found.handle) || !found.handle) return NULL;
    bool identified = !CU(cuCtxGetId, found.handle, &found.id);
    while (context && context->handle != found.handle) context = context->next;
    if (context && identified && context->id != found.id) forget_context(context, false), context = NULL;
    if (!context) {
        if (CU(cuCtxGetDevice, &found.device) || !(context = malloc(sizeof found))) return NULL;
        found.next = contexts, *context = found, contexts = context;
        prepare(context);
    }
    return context->usable ? context : NULL;
}

// Launches

static const Block *freed_argument(void **arguments, const size_t *sizes, size_t count) {
    for (size_t i = 0; i < count; i++)
        for (size_t at = 0; at + sizeof(Word) <= sizes[i]; at += sizeof(Word)) {
            Word word;
            memcpy(&word, (char *)arguments[i] + at, sizeof word);
            const Block *block = freed_block_at(word);
            if (block) return block;
        }
    return NULL;
}

static bool is_watched(Kernel *kernel, Word mark) {
    if (kernel->watched_mark != mark) kernel->watched_mark = mark, kernel->watched = 0;
    return kernel->watched < WATCHED_LAUNCHES && ++kernel->watched;
}

int fenced_launch(Call *call, const Launch *launch) {
    if (is_capturing(launch->stream)) return forward(call);
    IN_FENCE;
    Context *context = current_context();
    if (!context || context->faulted) return forward(call);

    Kernel *kernel = launch->kernel;
    Word mark = current_mark();
    bool watched = is_watched(kernel, mark);
    // Whatever is amiss already is not this launch's doing, nor this test's.
    if (watched || mark != streak.mark) check_near(context, mark != streak.mark ? SIZE_MAX : 1);
    size_t sizes[MAX_PARAMETERS];  // asked now, as the driver answers nothing after a fault
    size_t parameters = watched && launch->arguments ? parameter_sizes(launch->handle, sizes, MAX_PARAMETERS) : 0;

    int result = forward(call);
    if (result && !is_fault(result)) return result;
    if (kernel != streak.kernel || mark != streak.mark)
        streak.kernel = kernel, streak.mark = mark, streak.began_at = launch_count;
    launch_count++;

    int ending = result ? result : kernel->outlasts_wait ? NOT_READY : await_stream(launch->stream);
    Kernel *suspect = context->unfinished && context->unfinished != kernel ? &unknown_kernel : kernel;
    if (ending == NOT_READY)
        context->unfinished = suspect, kernel->outlasts_wait = true;
    else if (ending)
        report_fault(context, ending, suspect, freed_argument(launch->arguments, sizes, parameters));
    else if (watched)
        check_near(context, 1);
    return result;  // the program meets a fault where it would have without the fence
}
