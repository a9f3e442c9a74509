// The little of the CUDA driver's binary interface that the kit needs, so that it builds without cuda.h.
#pragma once
#include <stddef.h>
#include <stdint.h>

// Every argument that the kit passes or reads is an integer or a pointer, so one signature calls them all.
typedef uint64_t Word;
enum { MAX_ARGUMENTS = 16 };  // of any entry point
typedef int (*Entry)(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);

static inline int invoke(Entry entry, const Word a[MAX_ARGUMENTS]) {
    return entry(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13], a[14],
                 a[15]);
}

// For the kit's own calls, which have fewer.
#define WORDS_(a, b, c, d, e, f, g, h, i, j, k, ...)                   \
    {(Word)(a), (Word)(b), (Word)(c), (Word)(d), (Word)(e), (Word)(f), \
     (Word)(g), (Word)(h), (Word)(i), (Word)(j), (Word)(k)}
#define WORDS(...) ((const Word[MAX_ARGUMENTS])WORDS_(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0))

enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    STUB_LIBRARY = 34,
    INSUFFICIENT_DRIVER = 35,
    NO_DEVICE = 100,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    DEVICE_ASSERT = 710,
    HARDWARE_STACK_ERROR = 714,
    MISALIGNED_ADDRESS = 716,
    LAUNCH_FAILED = 719,
    NOT_SUPPORTED = 801,
    COMPAT_NOT_SUPPORTED = 804,
};

// A fault on the device. It ends the context, and every later call returns it again.
static inline int is_fault(int result) {
    return result == ILLEGAL_ADDRESS || result == DEVICE_ASSERT ||
           (result >= HARDWARE_STACK_ERROR && result <= LAUNCH_FAILED);
}

enum { ATTRIBUTE_MULTIPROCESSORS = 16, ATTRIBUTE_MAJOR = 75, ATTRIBUTE_MINOR = 76, ATTRIBUTE_MOST_SHARED_BYTES = 97 };
enum { ATTRIBUTE_CONCURRENT_MANAGED_ACCESS = 89, ATTRIBUTE_VIRTUAL_MEMORY = 102 };
enum { FUNCTION_SHARED_BYTES = 1, FUNCTION_MOST_DYNAMIC_BYTES = 8 };
enum { POINTER_CONTEXT = 1, POINTER_MEMORY_TYPE = 2, POINTER_IS_MANAGED = 8 };
enum { POINTER_RANGE_START = 11, POINTER_RANGE_SIZE = 12 };
enum { NODE_KERNEL = 0, NODE_GRAPH = 4, NODE_ALLOCATION = 10, NODE_CONDITIONAL = 13 };
enum { STREAM_NON_BLOCKING = 1, STREAM_PER_THREAD = 2, LOOKUP_PER_THREAD = 2, CAPTURE_RELAXED = 2 };
enum { MEMORY_PAGEABLE = 0, MEMORY_HOST = 1, MEMORY_DEVICE = 2, MEMORY_ARRAY = 3 };
enum { COPY_2D_FROM = 2, COPY_2D_TO = 9, COPY_3D_FROM = 4, COPY_3D_TO = 15 };  // each side's first word
enum { PINNED_PORTABLE = 1, PINNED_MAPPED = 2, ATTACH_GLOBALLY = 1, ATTACH_TO_HOST = 2, EVENT_UNTIMED = 2 };
enum { MEMORY_PINNED = 1, LOCATION_DEVICE = 1, ACCESS_READ_WRITE = 3, RESOURCE_LINEAR = 2, RESOURCE_PITCHED = 3 };

typedef struct {
    unsigned id, padding;
    char value[64];
} LaunchAttribute;
typedef struct {
    unsigned grid[3], block[3], shared;
    Word stream;
    const LaunchAttribute *attributes;
    unsigned count;
} LaunchConfig;
typedef struct {
    size_t x, y;
    int type;
    Word host, device, array;
    size_t pitch;
} CopySide;
typedef struct {
    CopySide from, to;
    size_t width, height;
} Copy2D;
typedef struct {
    Word function;
    unsigned grid[3], block[3], shared;
    Word stream;
    void **arguments;
} DeviceLaunch;
typedef struct {
    Word function;
    unsigned grid[3], block[3], shared;
    void **arguments, **extra;
    Word kernel, context;
} KernelNode;
typedef struct {
    int type, reserved[3];
    union {
        KernelNode kernel;
        Word graph;
    };
} AnyNode;
typedef struct {
    Word pool_properties[11];
    const void *access;
    size_t access_count, size;
    Word address;
} AllocationNode;
typedef struct {
    int type, device;
} Location;
typedef struct {
    int type, handle_types;
    Location location;
    Word reserved[2];
} MemoryProperties;
typedef struct {
    Location location;
    int flags;
} Access;
typedef struct {
    int type;
    Word pointer;
} Resource;
