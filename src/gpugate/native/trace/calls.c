// Says what the trace makes of each driver call. One that is not listed here is unknown, and its test is never reused.
#include "trace.h"

static void configure_trace(void) { tracing = getenv("GPUGATE_TRACE"); }

// A letter for each argument: an int, a long, a pointer, a stream, an event or pool, a graph, or nothing to write.
// A capital is a handle that the call gives back.
static void put_words(Line *line, const Call *call, const char *letters, int result) {
    for (const Word *word = call->a; *letters; letters++, word++) {
        if (*letters == 'i') put(line, "%u", (unsigned)*word);
        if (*letters == 'l' || (*letters == 'p' && !put_address(line, *word))) put(line, "%lu", *word);
        if (*letters == 's') put(line, "h%lu", stream_of(call, *word));
        if (*letters == 'e' || *letters == 'g') put(line, *letters == 'e' ? "h%lu" : "g%lu", *word);
        if (strchr("EG", *letters) && !result) put(line, *letters == 'E' ? "h%lu" : "g%lu", *(Word *)*word);
    }
    if (call->per_thread) put(line, "per-thread");
}

static int trace_call(Call *call, const char *kind, const char *letters) {
    Line line = {0};
    int result = forward(call);
    put_words(&line, call, letters, result);
    return write_line(&line, kind, name_of(call), result);
}

static int trace_unknown(Call *call) { return trace_call(call, "unknown", ""); }

// It changes nothing that a kernel could see. memcheck still reports it if it fails.
static int trace_failure(Call *call) {
    int result = forward(call);
    return result && result != NOT_READY ? write_line(&(Line){0}, "call", name_of(call), result) : result;
}

// Such a cluster shape is part of every later launch of the kernel, and stands in none of them.
static int trace_attribute(Call *call, unsigned attribute) {
    enum { CLUSTER_WIDTH = 11, CLUSTER_DEPTH = 13 };
    if (attribute >= CLUSTER_WIDTH && attribute <= CLUSTER_DEPTH)
        write_line(&(Line){0}, "lost", "a kernel's cluster size was set as an attribute", 0);
    return trace_failure(call);
}

static int trace_function_attribute(Call *call) { return trace_attribute(call, call->a[1]); }
static int trace_kernel_attribute(Call *call) { return trace_attribute(call, call->a[0]); }

// Memory

static int trace_allocation(Call *call, Residence residence, const char *letters) {
    Line line = {0};
    int result = forward(call);
    if (!result && call->a[1]) add_buffer(&line, *(Word *)call->a[0], call->a[1], residence);
    // All of it is hashed, and the driver hands it out with an earlier buffer's content. Zeros would hide a lost memset.
    if (!result && residence == PINNED && call->a[1] <= MOST_HOST_BYTES) memset(*(void **)call->a[0], 0xC3, call->a[1]);
    put_words(&line, call, letters, result), put(&line, "%d", current_device());
    return write_line(&line, result || !call->a[1] ? "call" : "made", name_of(call), result);
}

static int trace_plain(Call *call) { return trace_allocation(call, ON_DEVICE, "-l"); }
static int trace_ordered(Call *call) { return trace_allocation(call, ON_DEVICE, "-ls"); }
static int trace_pooled(Call *call) { return trace_allocation(call, ON_DEVICE, "-les"); }
static int trace_managed(Call *call) { return trace_allocation(call, MANAGED, "-li"); }
static int trace_pinned(Call *call) { return trace_allocation(call, PINNED, "-l"); }
static int trace_flagged(Call *call) { return trace_allocation(call, PINNED, "-li"); }

static int trace_given(Call *call, int result, Word start, Word size, Residence residence, const char *letters) {
    Line line = {0};
    if (!result) add_buffer(&line, start, size, residence);
    put_words(&line, call, letters, result);
    return write_line(&line, result ? "call" : "made", name_of(call), result);
}

static int trace_registered(Call *c) { return trace_given(c, forward(c), c->a[0], c->a[1], PINNED, "-li"); }

static int trace_pitched(Call *c) {
    int result = forward(c);
    Word start = result ? 0 : *(Word *)c->a[0], size = result ? 0 : *(Word *)c->a[1] * c->a[3];
    return trace_given(c, result, start, size, ON_DEVICE, "--lli");
}

// The buffer goes first, since another thread may be given its address as soon as it is freed.
static int trace_release(Call *call, const char *letters) {
    if (!call->a[0]) return trace_failure(call);
    Line line = {0};
    drop_buffer(&line, call->a[0]), put_words(&line, call, letters, 0);
    return write_line(&line, "freed", name_of(call), forward(call));
}

static int trace_free(Call *call) { return trace_release(call, ""); }
static int trace_ordered_free(Call *call) { return trace_release(call, "-s"); }

// A variable of device code is a buffer that belongs to its image.
static int trace_variable(Call *call) {
    Word address, size;
    unsigned managed = 0;
    if (!call->a[0]) call->a[0] = (Word)&address;
    if (!call->a[1]) call->a[1] = (Word)&size;
    int result = trace_failure(call);
    if (result) return result;
    Line line = {0};
    Word start = *(Word *)call->a[0], image = image_of(module_of(call->a[2]));
    CU(cuPointerGetAttributes, 1, &(int){POINTER_IS_MANAGED}, &(unsigned *){&managed}, start);
    add_buffer(&line, start, *(Word *)call->a[1], managed ? MANAGED : ON_DEVICE), put(&line, "%lx", image);
    return write_line(&line, "variable", (const char *)call->a[3], result);
}

// Copies

static bool put_side(Line *line, Word address) {
    bool on_device = memory_type_at(address) == MEMORY_DEVICE;
    if (put_address(line, address)) return on_device;
    if (on_device) write_line(&(Line){0}, "lost", "a copy used device memory that the witness did not see made", 0);
    return put(line, "host"), on_device;
}

// `rows` rows of `width` bytes. What comes from the host is hashed.
static int trace_rows(Call *call, Word to, Word from, Word pitch, Word width, Word rows, const Word *stream,
                      Line line) {
    Word handle = stream_of(call, stream ? *stream : 0);
    put_side(&line, to);
    bool uploads = !put_side(&line, from);
    put(&line, "%lu:%lu:%d", width, rows, stream != NULL), put(&line, "h%lu", handle);
    int result = forward(call);
    if (uploads && !result) settle(&line, handle);
    for (Word row = 0; uploads && !result && !line.doubt && row < rows; row++)
        put_content(&line, from + row * pitch, width);
    put_managed(&line, handle);
    return write_line(&line, "call", name_of(call), result);
}

static int trace_copy(Call *c) { return trace_rows(c, c->a[0], c->a[1], 0, c->a[2], 1, NULL, (Line){0}); }
static int trace_copy_async(Call *c) { return trace_rows(c, c->a[0], c->a[1], 0, c->a[2], 1, &c->a[3], (Line){0}); }

static Word corner_of(const CopySide *side) {
    return (side->type == MEMORY_HOST ? side->host : side->device) + side->y * side->pitch + side->x;
}

static int trace_rectangle(Call *call, const Word *stream) {
    const Copy2D *copy = (const Copy2D *)call->a[0];
    if (!copy || copy->from.type == MEMORY_ARRAY || copy->to.type == MEMORY_ARRAY) return trace_unknown(call);
    Line line = {0};
    put(&line, "%zu:%zu", copy->from.pitch, copy->to.pitch);
    return trace_rows(call, corner_of(&copy->to), corner_of(&copy->from), copy->from.pitch, copy->width, copy->height,
                      stream, line);
}

static int trace_copy_2d(Call *call) { return trace_rectangle(call, NULL); }
static int trace_copy_2d_async(Call *call) { return trace_rectangle(call, &call->a[1]); }

// Calls whose arguments say all. A `handle` is made, a `setting` holds for the rest of the process.
#define DESCRIBED(X)                                  \
    X(cuMemsetD8_v2, "call", "pil", 3020)             \
    X(cuMemsetD16_v2, "call", "pil", 3020)            \
    X(cuMemsetD32_v2, "call", "pil", 3020)            \
    X(cuMemsetD8Async, "call", "pils", 0)             \
    X(cuMemsetD16Async, "call", "pils", 0)            \
    X(cuMemsetD32Async, "call", "pils", 0)            \
    X(cuMemsetD2D8_v2, "call", "plill", 3020)         \
    X(cuMemsetD2D8Async, "call", "plills", 0)         \
    X(cuStreamCreate, "handle", "Ei", 0)              \
    X(cuStreamCreateWithPriority, "handle", "Eii", 0) \
    X(cuEventCreate, "handle", "Ei", 0)               \
    X(cuEventRecord, "call", "es", 0)                 \
    X(cuEventRecordWithFlags, "call", "esi", 0)       \
    X(cuEventSynchronize, "call", "e", 0)             \
    X(cuStreamWaitEvent, "call", "sei", 0)            \
    X(cuStreamSynchronize, "call", "s", 0)            \
    X(cuCtxSynchronize, "call", "", 0)                \
    X(cuCtxSynchronize_v2, "call", "", 13000)         \
    X(cuLaunchHostFunc, "call", "s", 0)               \
    X(cuStreamAddCallback, "call", "s", 0)            \
    X(cuStreamBeginCapture_v2, "call", "si", 10010)   \
    X(cuStreamEndCapture, "call", "sG", 0)            \
    X(cuGraphInstantiateWithFlags, "call", "Ggl", 0)  \
    X(cuGraphExecUpdate_v2, "call", "gg", 12000)      \
    X(cuCtxDestroy_v2, "call", "", 4000)              \
    X(cuDevicePrimaryCtxReset, "call", "i", 0)        \
    X(cuDevicePrimaryCtxReset_v2, "call", "i", 11000) \
    X(cuCtxSetLimit, "setting", "il", 0)              \
    X(cuCtxEnablePeerAccess, "setting", "", 0)

#define HANDLER(name, kind, letters, since) \
    static int trace_##name(Call *call) { return trace_call(call, kind, letters); }
#define TRACED(name, kind, letters, since) {#name, trace_##name, since},
DESCRIBED(HANDLER)

// Where several match, the last one holds.
static const Hook trace_hooks[] = {
    {"*", trace_unknown},

    {"cuInit", trace_failure},
    {"cuGet*", trace_failure},
    {"cuDriverGet*", trace_failure},
    {"cuDeviceGet*", trace_failure},
    {"cuDeviceTotalMem*", trace_failure},
    {"cuDeviceCanAccessPeer", trace_failure},
    {"cuDevicePrimaryCtx*", trace_failure},
    {"cuCtxCreate*", trace_failure},
    {"cuCtxGet*", trace_failure},
    {"cuCtxSetCurrent", trace_failure},
    {"cuCtxPushCurrent*", trace_failure},
    {"cuCtxPopCurrent*", trace_failure},
    {"cuModule*", trace_failure},
    {"cuLibrary*", trace_failure},
    {"cuLink*", trace_failure},
    {"cuKernel*", trace_failure},
    {"cuFuncGet*", trace_failure},
    {"cuFuncSetAttribute", trace_function_attribute},
    {"cuKernelSetAttribute", trace_kernel_attribute},
    {"cuFuncSetCacheConfig", trace_failure},
    {"cuOccupancy*", trace_failure},
    {"cuPointerGet*", trace_failure},
    {"cuMemGet*", trace_failure},
    {"cuMemHostGet*", trace_failure},
    {"cuMemAdvise*", trace_failure},
    {"cuMemPrefetchAsync*", trace_failure},
    {"cuMemPoolGet*", trace_failure},
    {"cuMemPoolSetAttribute", trace_failure},
    {"cuTensorMapEncode*", trace_failure},  // the map reaches a kernel as an argument or an upload
    {"cuStreamGet*", trace_failure},
    {"cuStreamIsCapturing", trace_failure},
    {"cuStreamQuery", trace_failure},
    {"cuStreamDestroy*", trace_failure},
    {"cuThreadExchangeStreamCaptureMode", trace_failure},
    {"cuEventQuery", trace_failure},
    {"cuEventElapsedTime*", trace_failure},
    {"cuEventDestroy*", trace_failure},
    {"cuGraphGet*", trace_failure},
    {"cuGraphUpload", trace_failure},
    {"cuGraphDestroy", trace_failure},
    {"cuGraphExecDestroy", trace_failure},
    {"cuProfiler*", trace_failure},

    {"cuMemAlloc_v2", trace_plain, 3020},
    {"cuMemAllocAsync", trace_ordered},
    {"cuMemAllocFromPoolAsync", trace_pooled},
    {"cuMemAllocManaged", trace_managed},
    {"cuMemAllocHost_v2", trace_pinned, 3020},
    {"cuMemHostAlloc", trace_flagged},
    {"cuMemHostRegister_v2", trace_registered, 6050},
    {"cuMemAllocPitch_v2", trace_pitched, 3020},
    {"cuMemFree_v2", trace_free, 3020},
    {"cuMemFreeHost", trace_free},
    {"cuMemHostUnregister", trace_free},
    {"cuMemFreeAsync", trace_ordered_free},
    {"cuModuleGetGlobal_v2", trace_variable, 3020},
    {"cuLibraryGetGlobal", trace_variable},
    {"cuLibraryGetManaged", trace_variable},

    {"cuMemcpy", trace_copy},
    {"cuMemcpyHtoD_v2", trace_copy, 3020},
    {"cuMemcpyDtoH_v2", trace_copy, 3020},
    {"cuMemcpyDtoD_v2", trace_copy, 3020},
    {"cuMemcpyAsync", trace_copy_async},
    {"cuMemcpyHtoDAsync_v2", trace_copy_async, 3020},
    {"cuMemcpyDtoHAsync_v2", trace_copy_async, 3020},
    {"cuMemcpyDtoDAsync_v2", trace_copy_async, 3020},
    {"cuMemcpy2D_v2", trace_copy_2d, 3020},
    {"cuMemcpy2DUnaligned_v2", trace_copy_2d, 3020},
    {"cuMemcpy2DAsync_v2", trace_copy_2d_async, 3020},

    DESCRIBED(TRACED){0},
};
const Part trace_part = {trace_hooks, trace_launch, &tracing, configure_trace};
