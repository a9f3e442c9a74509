// A stand-in for libcuda.so.1. Device memory is host memory, and every kernel that is given arguments takes
// (buffer, offset) and writes four bytes at their sum. __init__.py lists the switches.
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <regex.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

typedef uint64_t Word;
enum { PAGE = 2 << 20, MAX_DEVICES = 8, MAX_NODES = 64, STREAM_PER_THREAD = 2, RELAXED = 2 };

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static int sticky, busy, open_captures;
static __thread int capture_mode;

static void unlock(int *unused) { pthread_mutex_unlock(&lock); }
#define LOCKED __attribute__((cleanup(unlock))) int locked_ = pthread_mutex_lock(&lock)
#define WORKING \
    LOCKED;     \
    if (sticky) return sticky

static int is_mode(const char *mode) { return getenv("FAKEGPU_DRIVER") && !strcmp(getenv("FAKEGPU_DRIVER"), mode); }
static long setting(const char *name, long otherwise) { return getenv(name) ? atol(getenv(name)) : otherwise; }

// The stand-in sanitizer's side: a folder of reports to write, and a file of events for its summary.

static FILE *session_file(const char *name, const char *mode) {
    char path[PATH_MAX];
    if (!getenv("FAKEGPU_SESSION")) return NULL;
    snprintf(path, sizeof path, "%s/%s", getenv("FAKEGPU_SESSION"), name);
    return fopen(path, mode);
}

static int session_has(const char *name) {
    FILE *file = session_file(name, "r");
    return file && !fclose(file);
}

static void note(const char *events) {
    FILE *file = session_file("events", "a");
    if (file) fputs(events, file), fclose(file);
}

static void write_log(const char *text) {
    const char *log = getenv("FAKEGPU_LOG");
    int fd = log && *log ? open(log, O_WRONLY | O_APPEND) : dup(1);
    if (write(fd, text, strlen(text)) < 0) perror("stand-in driver");
    close(fd);
}

static int report(const char *name, const char *kernel, const char *events) {
    char *text;
    size_t size;
    FILE *recorded = session_file(name, "r");
    if (!recorded) return 0;
    FILE *filled = open_memstream(&text, &size);
    for (int c; (c = fgetc(recorded)) != EOF;) c == '@' ? fputs(kernel, filled) : fputc(c, filled);
    fclose(recorded), fclose(filled);
    write_log(text), note(events), free(text);
    return 1;
}

// A mistake of the caller's, which memcheck would report.
static int misuse(int result, const char *entry) {
    char line[256];
    snprintf(line, sizeof line,
             "========= Program hit CUDA_ERROR_INVALID_HANDLE (error %d) due to \"invalid resource "
             "handle\" on CUDA API call to %s.\n========= \n",
             result, entry);
    if (session_has("api_error")) write_log(line), note("e");
    return result;
}

static int is_excluded(const char *kernel) {
    char line[4096];
    int excluded = 0;
    FILE *file = session_file("excluded", "r");
    while (file && !excluded && fgets(line, sizeof line, file)) {
        regex_t pattern;
        if (!regcomp(&pattern, strtok(line, "\n"), REG_EXTENDED))
            excluded = !regexec(&pattern, kernel, 0, NULL, 0), regfree(&pattern);
    }
    if (file) fclose(file);
    return excluded;
}

static void sanitize(const char *kernel) {
    const char *words[] = {"oob_write", "oob_read", "misaligned", "api_error", "uninit", "race", "bad_mask"};
    if (is_excluded(kernel)) return;
    for (int i = 0; i < 7; i++)
        if (strstr(kernel, words[i]) && report(words[i], kernel, "e") && i < 3 && session_has("fatal")) sticky = 719;
    if (strstr(kernel, "leak") && session_has("leaks")) note("l");
}

// Devices and contexts

typedef struct {
    int device, references;
    Word id;
} Context;
static Context primaries[MAX_DEVICES];
static __thread Context *stack[16];
static __thread int depth;
static void *newest_stream, *lost_stream;  // after a reset, the next stream gets an old one's handle

int cuDriverGetVersion(int *version) {
    return is_mode("stub") ? 34 : (*version = setting("FAKEGPU_DRIVER_VERSION", 13000), 0);
}

int cuInit(unsigned flags) {
    static pid_t started;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    LOCKED;
    if (is_mode("stub")) return 34;
    if (started != getpid()) started = getpid(), note("i"), report("refusal", "", "ee");
    return is_mode("no-device") || (visible && (!*visible || *visible == '-')) ? 100 : 0;
}

int cuGetErrorString(int result, const char **words) {
    *words = result == 100   ? "no CUDA-capable device is detected"
             : result == 34  ? "CUDA driver is a stub library"
             : result == 700 ? "an illegal memory access was encountered"
             : result == 716 ? "misaligned address"
             : result == 719 ? "unspecified launch failure"
                             : "unknown error";
    return 0;
}

int cuDeviceGetCount(int *count) { return *count = setting("FAKEGPU_DEVICES", 1), 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char *name, int room, int device) { return snprintf(name, room, "NVIDIA Stand-in GPU"), 0; }
int cuDeviceCanAccessPeer(int *can, int device, int peer) { return *can = 1, 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    if (attribute == 16 || attribute == 97) return *value = attribute == 16 ? 132 : 232448, 0;
    if (attribute == 89) return *value = device < setting("FAKEGPU_CONCURRENT", 8), 0;
    return *value = attribute == 75 ? 9 : attribute == 102 && !is_mode("no-vmm"), 0;
}

int cuDeviceTotalMem_v2(size_t *total, int device) { return *total = setting("FAKEGPU_MEMORY", 1 << 30), 0; }

// With FAKEGPU_MEMORY=0 there is no room for a context.
int cuDevicePrimaryCtxRetain(Context **context, int device) {
    LOCKED;
    if (!setting("FAKEGPU_MEMORY", 1)) return 2;
    *context = &primaries[device];
    (*context)->device = device;
    if (!(*context)->references++) (*context)->id++;
    return 0;
}

int cuCtxCreate_v4(Context **context, void *options, unsigned flags, int device) {
    return cuDevicePrimaryCtxRetain(context, device);
}
int cuDevicePrimaryCtxRelease_v2(int device) {
    LOCKED;
    return primaries[device].references--, 0;
}
int cuDevicePrimaryCtxReset_v2(int device) {
    LOCKED;
    return primaries[device].id++, lost_stream = newest_stream, sticky = 0;
}
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    return *active = primaries[device].references > 0, 0;
}
int cuCtxSetCurrent(Context *context) { return stack[depth] = context, 0; }
int cuCtxGetCurrent(Context **context) { return *context = stack[depth], 0; }
int cuCtxPushCurrent_v2(Context *context) { return stack[++depth] = context, 0; }
int cuCtxPopCurrent_v2(Context **context) { return *context = stack[depth--], 0; }
int cuCtxGetId(Context *context, Word *id) { return *id = context->id * MAX_DEVICES + context->device, 0; }
int cuCtxGetDevice(int *device) { return stack[depth] ? (*device = stack[depth]->device, 0) : misuse(201, __func__); }
int cuCtxEnablePeerAccess(Context *peer, unsigned flags) { return 0; }

#include "queue.h"

// Memory. FAKEGPU_PINNED_MEMORY=BYTES is the largest pinned host buffer that can be had.

typedef struct Range {
    struct Range *next;
    Word start, size, devices;
} Range;
static Range *reserved, *mapped, *native, *pinned;
static Word memory_used, managed_variable;

static Range *range_at(Range *list, Word address) {
    while (list && address - list->start >= list->size) list = list->next;
    return list;
}

static void add_range(Range **list, Word start, Word size) {
    Range *range = malloc(sizeof *range);
    *range = (Range){*list, start, size}, *list = range;
}

static Word remove_range(Range **list, Word start) {
    while (*list && (*list)->start != start) list = &(*list)->next;
    Range *range = *list;
    Word size = range ? range->size : 0;
    if (range) *list = range->next, free(range);
    return size;
}

static Word memory_free(void) { return setting("FAKEGPU_MEMORY", 1 << 30) - memory_used; }
int cuMemGetInfo_v2(size_t *available, size_t *total) {
    return *available = memory_free(), *total = *available + memory_used, 0;
}

int cuMemAlloc_v2(Word *address, size_t size) {
    WORKING;
    if (open_captures && capture_mode != RELAXED) return 900;
    if (!size || size > memory_free()) return size ? 2 : 1;
    // Real buffers lie above 4 GiB. The heap of a program that is not position-independent does not.
    *address = (Word)mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return add_range(&native, *address, size), memory_used += size, 0;
}

int cuMemFree_v2(Word address) {
    WORKING;
    if (open_captures) return 900;
    if (address) await(NULL);
    Word size = remove_range(&native, address);
    if (!size) return address ? 1 : 0;
    return munmap((void *)address, size), memory_used -= size, 0;
}

int cuMemAllocPitch_v2(Word *address, size_t *pitch, size_t width, size_t height, unsigned element) {
    return cuMemAlloc_v2(address, (*pitch = (width + 511) / 512 * 512) * height);
}

int cuMemAllocFromPoolAsync(Word *address, size_t size, Word pool, Word stream) { return cuMemAlloc_v2(address, size); }
int cuMemFreeAsync(Word address, Word stream) { return cuMemFree_v2(address); }
int cuDeviceGetDefaultMemPool(Word *pool, int device) { return *pool = 1 + device, 0; }
int cuMemPoolCreate(Word *pool, const void *properties) { return *pool = (Word)malloc(1), 0; }
static int attachment;
int fakegpuAttachment(Word *flags) { return *flags = attachment, 0; }
int cuStreamAttachMemAsync(Word stream, Word address, size_t size, unsigned flags) { return attachment = flags, 0; }
int cuMemAllocManaged(Word *at, size_t size, unsigned flags) { return attachment = flags, cuMemAlloc_v2(at, size); }
static int allocate_pinned(void **address, size_t size) {
    LOCKED;
    if (posix_memalign(address, 256, size)) return 2; // aligned as the real driver's is, wherever the heap lies
    return add_range(&pinned, (Word)memset(*address, 0, size), size), 0;
}
int cuMemAllocHost_v2(void **address, size_t size) {
    return size > setting("FAKEGPU_PINNED_MEMORY", LONG_MAX) ? 2 : allocate_pinned(address, size);
}
int cuMemHostAlloc(void **address, size_t size, unsigned flags) { return cuMemAllocHost_v2(address, size); }
int cuMemFreeHost(void *address) {
    LOCKED;
    return await(NULL), remove_range(&pinned, (Word)address), free(address), 0;
}
int cuIpcGetMemHandle(void *handle, Word address) {
    LOCKED;
    return !range_at(native, address);
}
int cuMemGetAllocationGranularity(size_t *granularity, const void *properties, int option) {
    return *granularity = PAGE, 0;
}

int cuMemGetAddressRange_v2(Word *start, size_t *size, Word address) {
    LOCKED;
    Range *range = range_at(native, address) ?: range_at(mapped, address);
    return range ? (*start = range->start, *size = range->size, 0) : 500;
}

int cuPointerGetAttributes(unsigned count, const int *attributes, void **values, Word address) {
    LOCKED;
    Word start = 0, size = 0;
    cuMemGetAddressRange_v2(&start, &size, address);
    for (unsigned i = 0; i < count; i++)
        if (attributes[i] == 2)
            *(int *)values[i] = size ? 2 : range_at(pinned, address) != NULL;
        else if (attributes[i] == 8)
            *(int *)values[i] = address && address == managed_variable;
        else
            *(Word *)values[i] = attributes[i] == 11 ? start : attributes[i] == 12 ? size : 0;
    return 0;
}

int cuTensorMapEncodeTiled(Word *map, int type, unsigned rank, Word address) {
    return memset(map, rank, 128), map[0] = address, 0;
}

int cuTensorMapEncodeIm2col(void *map, Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j,
                            Word k, Word l, Word m, Word n) {
    return a != 1 || j != 10 || k != 11 || l != 12 || m != 13 || n != 14;
}

int cuMemAddressReserve(Word *address, size_t size, size_t alignment, Word wanted, Word flags) {
    WORKING;
    char *start = mmap(NULL, size + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) return 2;
    size_t skipped = -(Word)start % PAGE;
    munmap(start, skipped), munmap(start + skipped + size, PAGE - skipped);
    return add_range(&reserved, *address = (Word)start + skipped, size), 0;
}

int cuMemAddressFree(Word address, size_t size) {
    LOCKED;
    return remove_range(&reserved, address) != size || munmap((void *)address, size);
}
int cuMemCreate(Word *memory, size_t size, const void *properties, Word flags) {
    WORKING;
    return size > memory_free() || ftruncate(*memory = memfd_create("device", MFD_CLOEXEC), size) ? 2 : 0;
}
int cuMemRelease(Word memory) { return close(memory); }

int cuMemMap(Word address, size_t size, size_t offset, Word memory, Word flags) {
    WORKING;
    return add_range(&mapped, address, size), memory_used += size,
           mmap((void *)address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory, offset) == MAP_FAILED;
}

int cuMemSetAccess(Word address, size_t size, const int *access, size_t count) {
    WORKING;
    return range_at(mapped, address)->devices |= 1 << access[1], 0;
}

int cuMemUnmap(Word address, size_t size) {
    LOCKED;
    memory_used -= remove_range(&mapped, address);
    return mmap((void *)address, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) ==
           MAP_FAILED;
}

int cuMemsetD8Async(Word address, unsigned char byte, size_t size, Word stream) {
    WORKING;
    return enqueue(stream, (Task){.run = run_memset, {address, byte, size}});
}
static int run_word_memset(Task *task) {
    for (size_t i = 0; i < task->a[2]; i++) ((uint32_t *)task->a[0])[i] = task->a[1];
    return 0;
}
int cuMemsetD32Async(Word address, unsigned word, size_t count, Word stream) {
    WORKING;
    return enqueue(stream, (Task){.run = run_word_memset, {address, word, count}});
}
int cuMemsetD8_v2(Word address, unsigned char byte, size_t size) { return cuMemsetD8Async(address, byte, size, 0); }
int cuMemsetD8_v2_ptds(Word address, unsigned char byte, size_t size) {
    return cuMemsetD8Async(address, byte, size, STREAM_PER_THREAD);
}

static int is_pageable(Word address) {
    return !range_at(native, address) && !range_at(mapped, address) && !range_at(pinned, address);
}

static int copy(Word to, Word from, size_t size, Word stream, int blocks) {
    WORKING;
    enqueue(stream, (Task){.run = run_copy, {to, from, size}});
    return blocks || is_pageable(to) || is_pageable(from) ? await_stream(stream) : 0;
}
int cuMemcpyAsync(Word to, Word from, size_t size, Word stream) { return copy(to, from, size, stream, 0); }
int cuMemcpyDtoHAsync_v2(Word to, Word from, size_t size, Word stream) { return copy(to, from, size, stream, 0); }
int cuMemcpyDtoH_v2(Word to, Word from, size_t size) { return copy(to, from, size, 0, 1); }
int cuMemcpyHtoD_v2(Word to, Word from, size_t size) { return copy(to, from, size, 0, 1); }

int cuMemcpy2D_v2(const Word *fields) {
    Word from = fields[(int)fields[2] == 1 ? 3 : 4], to = fields[(int)fields[9] == 1 ? 10 : 11];
    for (Word row = 0; row < fields[15]; row++) copy(to + row * fields[13], from + row * fields[6], fields[14], 0, 1);
    return 0;
}

// Kernels

typedef struct {
    int is_kernel;
    char name[];
} Function;

static int get_handle(Function **handle, const char *name, int is_kernel) {
    WORKING;
    *handle = malloc(sizeof **handle + strlen(name) + 1);
    return (*handle)->is_kernel = is_kernel, strcpy((*handle)->name, name), 0;
}

static int shared_bytes(const Function *f) {
    return strstr(f->name, "shared") || strstr(f->name, "race") || strstr(f->name, "exchange") ? 256 : 0;
}
#define ONLY(condition) \
    if (!(condition)) return misuse(400, __func__)

// As a profiler's callback does, this one runs inside the driver's call: the next that loads code.
static void (*subscriber)(void);
int fakegpuSubscribe(void (*callback)(void)) { return subscriber = callback, 0; }

int cuModuleLoadData(Word *module, const void *image) {
    void (*callback)(void) = subscriber;
    if (callback) subscriber = NULL, callback();
    WORKING;
    static Word loaded;
    FILE *kept = getenv("FAKEGPU_PTX") ? fopen(getenv("FAKEGPU_PTX"), "a") : NULL;
    if (kept) fprintf(kept, "%s\f", (const char *)image), fclose(kept);
    await(NULL);
    void (*tell)(Word, const void *) = dlsym(RTLD_DEFAULT, "fakegpuLoaded");  // see sanitizer_api.cpp
    *module = ++loaded;
    if (tell) tell(*module, image);
    return 0;
}
int cuLibraryLoadData(Word *library, const void *image) { return cuModuleLoadData(library, image); }
int cuModuleLoad(Word *module, const char *path) { return cuModuleLoadData(module, path); }
int cuFuncSetAttribute(Function *f, int which, int value) { return 0; }
int cuModuleUnload(Word module) { return sticky; }
int cuModuleGetFunction(Function **f, Word module, const char *name) { return get_handle(f, name, 0); }
int cuLibraryGetKernel(Function **k, Word library, const char *name) { return get_handle(k, name, 1); }
int cuKernelGetFunction(Function **f, Function *k) {
    ONLY(k->is_kernel);
    return get_handle(f, k->name, 0);
}
int fakegpuPrivateFunction(Function **f, const char *name) { return get_handle(f, name, 0); }
int cuFuncGetName(const char **name, Function *f) {
    ONLY(!f->is_kernel);
    return *name = f->name, 0;
}
int cuKernelGetName(const char **name, Function *k) {
    ONLY(k->is_kernel);
    return *name = k->name, 0;
}
int cuFuncGetAttribute(int *value, int which, Function *f) {
    ONLY(!f->is_kernel);
    return *value = shared_bytes(f), 0;
}
int cuKernelGetAttribute(int *value, int which, Function *k, int device) {
    ONLY(k->is_kernel);
    return *value = shared_bytes(k), 0;
}
int cuFuncGetParamInfo(Function *f, size_t index, size_t *offset, size_t *size) {
    WORKING;
    return *size = index == 2 ? 16 : 8, index > (strstr(f->name, "Options") ? 2 : 1);
}
int cuKernelGetParamInfo(Function *k, size_t index, size_t *offset, size_t *size) {
    return cuFuncGetParamInfo(k, index, offset, size);
}

// All modules share one variable. It is managed memory once it has been looked up by that name.
int cuModuleGetGlobal_v2(Word *address, size_t *size, Word module, const char *name) {
    static Word variable;
    if (!variable) cuMemAlloc_v2(&variable, 16);
    if (size) *size = 16;
    if (!strcmp(name, "managed")) managed_variable = variable;
    return *address = variable, 0;
}
int cuLibraryGetManaged(Word *address, size_t *size, Word library, const char *name) {
    return cuModuleGetGlobal_v2(address, size, library, name);
}

static uint32_t shared_word;  // all the shared memory there is

static uint32_t word_to_store(const char *kernel, Word buffer) {
    if (strstr(kernel, "through_shared")) shared_word = 0;
    return strstr(kernel, "copy")                                             ? *(uint32_t *)buffer
           : strstr(kernel, "from_shared") || strstr(kernel, "through_shared") ? shared_word
                                                                               : 0x01010101;
}

// The task holds the function, whether it has arguments, and two of them.
static int run_kernel(Task *task) {
    const char *name = ((Function *)task->a[0])->name;
    if (!strcmp(name, "gpugate_paint")) return shared_word = task->a[2], 0;
    if (getenv("FAKEGPU_SESSION")) sanitize(name);
    if (getenv("FAKEGPU_STICKY") && strstr(name, getenv("FAKEGPU_STICKY"))) sticky = 700;
    if (strstr(name, "endless")) busy = 1;
    if (!task->a[1]) return 0;
    Word address = task->a[2] + task->a[3];
    Range *page = range_at(mapped, address);
    if (address % 4)
        sticky = 716;
    else if (range_at(native, address) || range_at(pinned, address) || (page && page->devices >> task->device & 1))
        *(uint32_t *)address = word_to_store(name, task->a[2]);
    else if (range_at(reserved, address))
        sticky = 700;
    return 0;
}

static Task kernel_task(Function *f, Word **arguments) {
    if (!strcmp(f->name, "gpugate_hold")) return (Task){.run = run_hold, {*arguments[0], *arguments[1], *arguments[2]}};
    if (!strcmp(f->name, "gpugate_paint")) return (Task){.run = run_kernel, {(Word)f, 1, *(uint32_t *)arguments[0]}};
    if (!strcmp(f->name, "gpugate_fill"))
        return (Task){.run = run_memset, {*arguments[0], *(uint8_t *)arguments[1], *arguments[2]}};
    if (!arguments) return (Task){.run = run_kernel, {(Word)f}};
    return (Task){.run = run_kernel, {(Word)f, 1, *arguments[0], *arguments[1]}};
}

// Graphs. A node runs after those that it depends on, and otherwise in the order in which the nodes were made.

typedef struct {
    Function *function;
    unsigned grid[3], block[3], shared;
    void *arguments, *extra, *kernel, *context;
} KernelNode;
enum { NODE_KERNEL = 0, NODE_GRAPH = 4, NODE_ALLOCATION = 10 };
typedef struct {
    int type;
    KernelNode kernel;
    Graph *child, *owner;
    Task task;
    Word after;  // a bit for each node
} Node;
struct Graph {
    size_t count;
    Node nodes[MAX_NODES];
};

static int index_of(const Node *node) { return node - node->owner->nodes; }

static Node *add_node(Graph *graph, Node node, Node **after, size_t count) {
    node.owner = graph;
    for (size_t i = 0; i < count; i++) node.after |= 1ul << index_of(after[i]);
    return graph->nodes[graph->count] = node, &graph->nodes[graph->count++];
}

static Node *capture(Graph *graph, Node node) {
    return add_node(graph, node, &(Node *){graph->nodes + graph->count - 1}, graph->count > 0);
}

int cuMemAllocAsync(Word *address, size_t size, Word stream) {
    Graph *graph = stream_at(stream)->capture;
    int mode = capture_mode;
    if (graph) capture_mode = RELAXED;
    int result = cuMemAlloc_v2(address, size);
    if (graph) capture(graph, (Node){NODE_ALLOCATION, .task = {.a = {*address, size}}});
    return capture_mode = mode, result;
}

int cuStreamIsCapturing(Word stream, int *status) { return *status = stream_at(stream)->capture != NULL, 0; }
int cuThreadExchangeStreamCaptureMode(int *mode) {
    int before = capture_mode;
    return capture_mode = *mode, *mode = before, 0;
}
int cuGraphCreate(Graph **graph, unsigned flags) { return *graph = calloc(1, sizeof **graph), 0; }
int cuStreamBeginCapture_v2(Word stream, int mode) {
    LOCKED;
    return open_captures++, cuGraphCreate(&stream_at(stream)->capture, 0);
}

int cuStreamEndCapture(Word stream, Graph **graph) {
    LOCKED;
    return open_captures--, *graph = stream_at(stream)->capture, stream_at(stream)->capture = NULL, 0;
}

int cuGraphAddChildGraphNode(Node **node, Graph *graph, Node **after, size_t count, Graph *child) {
    return *node = add_node(graph, (Node){NODE_GRAPH, .child = child}, after, count), 0;
}

int cuGraphAddKernelNode(Node **node, Graph *graph, Node **after, size_t count, const KernelNode *given) {
    Node fresh = {NODE_KERNEL, {given->function, .shared = given->shared}};
    fresh.task = kernel_task(given->function, given->arguments);
    return *node = add_node(graph, fresh, after, count), 0;
}

int cuGraphAddDependencies(Graph *graph, Node **from, Node **to, size_t count) {
    return to[0]->after |= 1ul << index_of(from[0]), count != 1;
}

// Only the newest node can go, and none from a graph that allocates.
int cuGraphDestroyNode(Node *node) {
    Graph *graph = node->owner;
    for (size_t i = 0; i < graph->count; i++)
        if (graph->nodes[i].type == NODE_ALLOCATION) return 1;
    if (index_of(node) != --graph->count) abort();
    for (size_t i = 0; i < graph->count; i++) graph->nodes[i].after &= ~(1ul << graph->count);
    return 0;
}

static int neighbours(Node *node, Node **nodes, size_t *count, int later) {
    *count = 0;
    for (Node *other = node->owner->nodes; other < node->owner->nodes + node->owner->count; other++)
        if ((later ? other->after >> index_of(node) : node->after >> index_of(other)) & 1 && ++*count && nodes)
            nodes[*count - 1] = other;
    return 0;
}
int cuGraphNodeGetDependencies(Node *node, Node **nodes, size_t *count) { return neighbours(node, nodes, count, 0); }
int cuGraphNodeGetDependentNodes(Node *node, Node **nodes, size_t *count) { return neighbours(node, nodes, count, 1); }
int cuGraphMemAllocNodeGetParams(Node *node, Word *fields) {
    return fields[13] = node->task.a[1], fields[14] = node->task.a[0], 0;
}

int cuGraphGetNodes(Graph *graph, Node **nodes, size_t *count) {
    for (size_t i = 0; nodes && i < graph->count; i++) nodes[i] = &graph->nodes[i];
    return *count = graph->count, 0;
}

int cuGraphNodeGetType(Node *node, int *type) { return *type = node->type, 0; }
int cuGraphChildGraphNodeGetGraph(Node *node, Graph **graph) {
    ONLY(node->child);
    return *graph = node->child, 0;
}
int cuGraphKernelNodeGetParams_v2(Node *node, KernelNode *kernel) {
    ONLY(!node->child);
    return *kernel = node->kernel, 0;
}

static Graph *copy_of(const Graph *graph) {
    Graph *copy = memcpy(malloc(sizeof *graph), graph, sizeof *graph);
    for (Node *node = copy->nodes; node < copy->nodes + copy->count; node++)
        if (node->child) node->child = copy_of(node->child);
    return copy;
}

int cuGraphInstantiateWithFlags(Graph ***exec, Graph *graph, Word flags) {
    return *exec = malloc(sizeof graph), **exec = copy_of(graph), 0;
}
int cuGraphExecUpdate_v2(Graph **exec, Graph *graph, void *outcome) {
    return (*exec)->count != graph->count ? 910 : (*exec = copy_of(graph), 0);
}
int cuGraphExecKernelNodeSetParams_v2(Graph **exec, Node *node, KernelNode *kernel) {
    return (*exec)->nodes[index_of(node)].task = kernel_task(kernel->function ?: kernel->kernel, kernel->arguments), 0;
}
int cuGraphNodeSetEnabled(Graph **exec, Node *node, unsigned enabled) { return 0; }
int cuGraphExecDestroy(Graph **exec) { return free(exec), 0; }

static int enqueue_graph(Graph *graph, Word stream) {
    Word done = 0;
    for (size_t i = 0; i < graph->count; i++) {
        Node *node = &graph->nodes[i];
        if (done >> i & 1 || node->after & ~done) continue;
        node->child ? enqueue_graph(node->child, stream) : enqueue(stream, node->task);
        done |= 1ul << i, i = -1;
    }
    return 0;
}

int cuGraphLaunch(Graph **exec, Word stream) {
    WORKING;
    return enqueue_graph(*exec, stream);
}

static Word launch_count;  // as a profiler would give it
int fakegpuCountLaunches(Word *count) { return *count = launch_count, 0; }

static int launch(Function *f, unsigned shared, Word stream, Word **arguments) {
    WORKING;
    launch_count++;
    Graph *graph = stream_at(stream)->capture;
    if (strstr(f->name, "rejected")) return 1;
    if (!graph) return enqueue(stream, kernel_task(f, arguments));
    Node *node = capture(graph, (Node){NODE_KERNEL, {.shared = shared}, .task = kernel_task(f, arguments)});
    return get_handle(&node->kernel.function, f->name, 0);
}

typedef struct {
    unsigned grid[3], block[3], shared;
    Word stream;
} Config;
typedef struct {
    Function *function;
    Config config;
    Word **arguments;
} DeviceLaunch;
#define LAUNCH                                                                                                         \
    Function *f, unsigned x, unsigned y, unsigned z, unsigned i, unsigned j, unsigned k, unsigned shared, Word stream, \
        Word **arguments

int cuLaunchKernel(LAUNCH, void **extra) {
    void (*tell)(const char *, unsigned, unsigned) = dlsym(RTLD_DEFAULT, "fakegpuLaunched");
    if (tell) tell(f->name, x, i);
    return launch(f, shared, stream, arguments);
}
int cuLaunchKernel_ptsz(LAUNCH, void **extra) { return launch(f, shared, stream ?: STREAM_PER_THREAD, arguments); }
int cuLaunchCooperativeKernel(LAUNCH) { return launch(f, shared, stream, arguments); }
int cuLaunchKernelEx(Config *config, Function *f, Word **arguments, void **extra) {
    return launch(f, config->shared, config->stream, arguments);
}
int cuLaunch(Function *f) { return launch(f, 0, 0, NULL); }
int cuLaunchGrid(Function *f, int width, int height) { return launch(f, 0, 0, NULL); }
int cuLaunchGridAsync(Function *f, int width, int height, Word stream) { return launch(f, 0, stream, NULL); }

int cuLaunchCooperativeKernelMultiDevice(DeviceLaunch *launches, unsigned count, unsigned flags) {
    for (unsigned i = 0; i < count; i++) launch(launches[i].function, 0, 0, NULL);
    return sticky;
}

// For the witness's trampolines: it fails unless its integer and float arguments all arrive.
int cuTexRefSetMipmapLevelClamp(Word texture, float least, float most) {
    return !(texture == 7 && least == 1.5f && most == 2.5f);
}

// As in the real driver, some entry points that this hands out are not the exported ones.
static int private_launch(LAUNCH, void **extra) { return launch(f, shared, stream, arguments); }
static int private_launch_per_thread(LAUNCH, void **extra) {
    return launch(f, shared, stream ?: STREAM_PER_THREAD, arguments);
}
static int private_allocate(Word *address, size_t size) { return cuMemAlloc_v2(address, size); }

int cuGetProcAddress_v2(const char *name, void **address, int version, Word flags, int *status) {
    char newer[128];
    void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    snprintf(newer, sizeof newer, "%s_v2", name);
    *address = !strcmp(name, "cuLaunchKernel") ? (void *)(flags & 2 ? private_launch_per_thread : private_launch)
             : !strcmp(name, "cuMemAlloc") ? (void *)private_allocate : dlsym(self, newer) ?: dlsym(self, name);
    return *address ? 0 : 500;
}
