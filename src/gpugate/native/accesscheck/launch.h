// What the host tells the device about one launch, and what comes back. checks/accesscheck/log.py has the same numbers.
#pragma once
#include <stdint.h>

typedef uint8_t u8;
typedef uint32_t u32;
typedef unsigned long long u64;

struct alignas(16) Pair {
    u64 low, high;
};

// One byte for each instruction. The Sanitizer API tells none of this, so code.h reads it from the machine code.
enum Site : u8 {
    STRONG = 1,         // volatile or atomic
    NARROW = 2,         // strong only within its block
    SYSTEM = 4,         // strong at system scope, which is also what `volatile` compiles to
    BLIND = 8,          // an atomic whose result is not used
    EXCHANGE = 16,      // an atomic whose new value does not depend on the old
    BLOCK_FENCED = 32,  // a fence may have run since the thread's last access
    GRID_FENCED = 64,   // and its scope may be wider than the block
    RAN = 128,          // set by the device
};

// What a kernel's code holds anywhere.
enum Trait : u32 {
    HAS_FENCE = 1,
    HAS_COMPARE_AND_SWAP = 2,
    HAS_COLLECTIVE = 4,  // a shuffle, vote, match or reduction among lanes
    HAS_ASYNC_BARRIER = 8,
    HAS_CLUSTER_BARRIER = 16,
    HAS_ASYNC_COPY = 32,  // or another write to shared memory that has no callback here
    WRITES_UNSEEN = HAS_ASYNC_BARRIER | HAS_CLUSTER_BARRIER | HAS_ASYNC_COPY,
};

// Why a launch was only partly checked.
enum Partly : u32 {
    SHADOW_FULL = 1,
    CROWDED_OUT = 2,  // a later block or launch took over the state of one that still ran
    REPORTS_FULL = 4,
    ASYNC_BARRIERS = 8,
    UNSEEN_ACCESSES = 16,  // asynchronous copies, matrix loads and stores, another block's shared memory
    UNKNOWN_ORDER = 32,    // its races cannot be judged at all
};

// UNSET_PART: a load of less than a word found the pattern in that word.
enum Fault : u32 { RACE = 1, SCOPE_RACE, VOLATILE_RACE, UNSET, UNSET_PART };

struct Report {
    u64 key;  // of the fault, its two sites and whether they are of one block; 0 while the report is free
    u64 address;
    u64 lowest;  // of an UNSET_PART, inverted: the lowest address that had it, then SPOT_THREAD_BITS of its thread
    u32 fault, shared;
    struct {
        u32 site, thread, kind;
    } earlier, later;
};

struct Function {
    u64 pc;
    u32 bytes, first_site;
};

enum : u32 {
    LAUNCH_BITS = 12,
    LAP_BITS = 20,
    SITE_BITS = 21,
    THREAD_BITS = 10,  // a thread's id is its block's number, then these
    SPOT_THREAD_BITS = 24,
    PAGE_BYTES = 1024,
    REPORTS = 128,
};

// Each word of watched memory remembers one write and one read.
struct Cell {
    Pair write, read;
};

// A logical clock that a warp or a block shares. Each field carries its owner's tag in its upper half.
struct alignas(32) Group {
    u64 clock[2];  // the latest time at which a member arrived at a sync; see on_arrival
    u64 observed;  // a member arrived after a strong read
    u64 released;  // the latest time that a member released to the block
};

// A thread's own state. Each half carries the tag, since another thread may take the place over at any moment.
struct alignas(16) Clocks {
    u32 tag, now, warp, block;  // whatever a thread of the warp, or block, did before this time may be ordered
    u32 tag_and_flags, grid, block_fence, grid_fence;
};

// The device memory of one context. Nothing is cleared between launches, since all of it is tagged.
struct Shadow {
    Clocks *clocks;
    Group *groups;
    Cell *shared, *global;
    u64 *pages;
    u32 clock_bits, shared_bits, page_count;  // there are 2^clock_bits clocks, and 2^shared_bits cells in `shared`
};

struct Launch {
    Shadow shadow;
    u32 number, oldest;  // launches from `oldest` on may run beside this one
    u32 first_slot;      // spreads those over the clocks
    u32 traits, poison;
    Function kernel;
    const Function *callees;
    u32 callee_count;
    u8 *sites;

    u32 starts, partly;
    u64 released;  // the latest time that any thread released to the grid
    Report reports[REPORTS];
};
