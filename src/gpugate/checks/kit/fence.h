// The fence's state, shared by its mechanism (fence.c) and the driver calls that it takes over (fence_hooks.c).
#pragma once
#include "kit.h"

typedef struct Context {
    struct Context *next;
    Word handle, id;
    int device;
    bool primary, usable, faulted;
    size_t page;
    Word stream;             // the fence's own, so that its copies wait for nothing of the program's
    unsigned char *staging;  // pinned; one page
    Kernel *unfinished;      // launched and not seen to end
} Context;

typedef struct {
    Word launches, mark;
} Moment;

// [base, base + mapped) is mapped, with an unmapped page on each side. What the buffer leaves of it is slack.
typedef struct Block {
    struct Block *next;
    Context *context;
    Word base, start;
    size_t mapped, size, page;
    Moment near, whole;  // when the slack beside the buffer, and all of it, were last seen intact
    bool doomed;         // the program has freed it, but work in flight may still use it
} Block;

extern Lock fence_lock;
extern Block *live_blocks;  // newest first
extern Context *contexts;
extern size_t fence_alignment;

// Holds the fence's lock to the end of the block, and lets this thread wait on streams while another captures a graph.
int enter_fence(void);
void leave_fence(int *capture_mode);
#define IN_FENCE __attribute__((cleanup(leave_fence), unused)) int capture_mode_ = enter_fence()

// These need the lock.
void note_gap(const char *message);
void note_finding(const char *kind, const char *message);
Context *current_context(void);
Block *live_block_at(Word address);
Block *freed_block_at(Word address);
int allocate_block(Context *context, size_t size, size_t alignment, Word *start);
void release_block(Block *block);
void open_to_peers(void);
int await_stream(Word stream);
void settled(Context *context, int result);
void check_context(Context *context);
void forget_context(Context *context, bool alive);

// This takes it.
int synchronize(Context *context);
extern int open_captures;
