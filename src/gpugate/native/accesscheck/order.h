// What could have ordered two accesses of one launch.
//
// Vector clocks for millions of threads do not fit, so these are Lamport clocks: one for each thread, warp and block,
// and one for the grid. If an access happens before another, its time is less than what the later thread knows. The
// converse does not hold, which can hide a race and never invents one.
#pragma once
#include "atomics.h"

// A thread of the launch, as the hardware describes it.
struct Who {
    u64 block;
    u32 thread, block_threads, shared_bytes;
};

// The API calls back before an instruction. What the thread learns from it is therefore due at the next callback.
enum Flag : u32 {
    WARP_DUE = 1,
    BLOCK_DUE = 2,
    SYNC_DUE = WARP_DUE | BLOCK_DUE,
    ACQUIRE_DUE = 4,
    OBSERVED = 8,  // it has made a strong read, or met a thread that has
    FENCED = 16,   // since its last barrier
    WARP_TURN = 32,
    BLOCK_TURN = 64,
    FLAG_BITS = 7,
};

enum : u32 { END_OF_TIME = 1u << 31 };  // later than any record

struct Thread {
    Launch *launch;
    u32 id, slot, tag, flags;
    Clocks clocks, *home;
    Group *block, *warp;
};

RULE u32 shared_cell_bits(Who who) { return bits_for(who.shared_bytes / 4); }

// Blocks take turns in a ring of slots. The tag tells a slot's owners apart, and grows from each to the next.
RULE bool place(Thread &me, Launch *launch, Who who) {
    const Shadow &shadow = launch->shadow;
    u32 thread_bits = bits_for(larger(who.block_threads, 32));
    int by_threads = shadow.clock_bits - thread_bits, by_shared = shadow.shared_bits - shared_cell_bits(who);
    int slot_bits = by_threads < by_shared ? by_threads : by_shared;
    if (slot_bits < 0 || who.block >> (32 - THREAD_BITS) || who.block >> slot_bits >> LAP_BITS) return false;
    me.launch = launch;
    me.id = u32(who.block) << THREAD_BITS | who.thread;
    me.slot = (u32(who.block) + launch->first_slot) & ((1u << slot_bits) - 1);
    me.tag = launch->number << LAP_BITS | u32(who.block) >> slot_bits;
    me.home = &shadow.clocks[me.slot << thread_bits | who.thread];
    me.block = &shadow.groups[me.slot << (thread_bits - 4)];
    me.warp = me.block + 1 + who.thread / 32;
    return true;
}

// It keeps the low bits of the launch and of the lap, which is where two owners that run at once differ.
RULE u32 short_tag(u32 tag) { return (tag >> LAP_BITS << 13 | tag % (1 << 13)) << FLAG_BITS; }

RULE void save(Thread &me) {
    me.clocks.tag_and_flags = short_tag(me.tag) | me.flags;
    *me.home = me.clocks;
}

RULE u64 tagged(const Thread &me, u32 time) { return u64(me.tag) << 32 | time; }

// Once a later owner has the group, its time is lost, and anything may be ordered.
RULE u32 time_in(const Thread &me, u64 word) {
    return word >> 32 == me.tag ? u32(word) : word >> 32 < me.tag ? 0 : END_OF_TIME;
}

// False if another thread has taken its place.
RULE bool load_clocks(Thread &me) {
    me.clocks = *me.home;
    me.flags = me.clocks.tag_and_flags ^ short_tag(me.tag);
    return me.clocks.tag == me.tag && !(me.flags >> FLAG_BITS);
}

RULE void leave_sync(Thread &me) {
    const Group *group = me.flags & WARP_DUE ? me.warp : me.block;
    const bool turn = me.flags & (me.flags & WARP_DUE ? WARP_TURN : BLOCK_TURN);
    const u64 clock = load(&group->clock[turn]), observed = load(&group->observed);
    me.clocks.now = me.clocks.warp = larger(me.clocks.now, time_in(me, clock));
    if (me.flags & BLOCK_DUE) me.clocks.block = me.clocks.now;
    if (time_in(me, observed)) me.flags |= ACQUIRE_DUE;  // another member may have passed on what it acquired
    me.flags &= ~SYNC_DUE;
}

// Which write a read saw is not known, so it acquires all that has been released.
RULE void acquire(Thread &me) {
    Clocks &clocks = me.clocks;
    clocks.grid = u32(load(&me.launch->released));
    clocks.block = larger(clocks.block, time_in(me, load(&me.block->released)));
    clocks.now = larger(clocks.now, larger(clocks.block, clocks.grid));
    me.flags = (me.flags | OBSERVED) & ~ACQUIRE_DUE;
}

RULE void raise_once(u64 *word, u64 value) {
    if (load(word) < value) raise_to(word, value), publish();
}

// What a thread does from now on is not followed, so it may order anything that it could reach.
RULE bool lose(Launch *launch, Partly why) {
    fall_short(launch, why);
    if (launch->traits & (HAS_FENCE | HAS_CLUSTER_BARRIER)) raise_once(&launch->released, END_OF_TIME);
    return false;
}

RULE void lose_in(const Thread &me, Group *group) {
    const u64 end = tagged(me, END_OF_TIME);
    raise_once(&group->clock[0], end), raise_once(&group->clock[1], end);
    raise_once(&group->observed, end), raise_once(&group->released, end);
}

// False if the thread cannot be followed.
RULE bool resume(Thread &me, Launch *launch, Who who) {
    if (!place(me, launch, who)) return lose(launch, SHADOW_FULL);
    if (!load_clocks(me)) return lose_in(me, me.block), lose_in(me, me.warp), lose(launch, CROWDED_OUT);
    const bool due = me.flags & (SYNC_DUE | ACQUIRE_DUE);
    if (me.flags & SYNC_DUE) leave_sync(me);
    if (me.flags & ACQUIRE_DUE) acquire(me);
    if (due) save(me);
    return true;
}

RULE void fence(Thread &me, bool for_grid) {
    me.clocks.block_fence = ++me.clocks.now;
    if (for_grid) me.clocks.grid_fence = me.clocks.now;
    me.flags |= FENCED;
}

// A strong write releases what its thread did, or knew of, before its last fence.
RULE void release(Thread &me) {
    if (!me.clocks.block_fence) return;
    raise_to(&me.block->released, tagged(me, me.clocks.block_fence));
    raise_to(&me.launch->released, me.clocks.grid_fence);
    publish();
}

RULE bool same_block(u32 one, u32 other) { return one >> THREAD_BITS == other >> THREAD_BITS; }
RULE bool same_warp(u32 one, u32 other) { return one / 32 == other / 32; }

// Whether what another thread did at `time` could be ordered before the present of this one.
RULE bool may_follow(const Thread &me, u32 other, u32 time) {
    if (other == me.id || time < me.clocks.grid) return true;
    u32 traits = me.launch->traits;
    if (!same_block(other, me.id)) return traits & HAS_ASYNC_BARRIER && traits & (HAS_FENCE | HAS_CLUSTER_BARRIER);
    return time < me.clocks.block || (same_warp(other, me.id) && time < me.clocks.warp) || traits & HAS_ASYNC_BARRIER;
}

// The events, but for an access, which shadow.h has.

RULE void on_start(Launch *launch, Who who) {
    Thread me;
    if (!place(me, launch, who)) return;
    me.clocks = {me.tag}, me.flags = 0;
    save(me);
    // Its other blocks could not tell a second run of a launch, as in a graph's loop, from the first.
    if (!me.id && launch->starts++) fall_short(launch, UNKNOWN_ORDER);
}

// A thread reads its group's clock only at its next callback, when others may have reached the next sync. So the syncs
// of a whole group use its two clocks in turn. One of only some members uses both, and counts as one of them all.
RULE void on_arrival(Launch *launch, Who who, Flag due, bool whole) {
    Thread me;
    if (!resume(me, launch, who)) return;
    Group *group = due == WARP_DUE ? me.warp : me.block;
    const u32 turn = due == WARP_DUE ? WARP_TURN : BLOCK_TURN;
    if (whole) me.flags ^= turn;
    raise_to(&group->clock[bool(me.flags & turn)], tagged(me, ++me.clocks.now));
    if (!whole) raise_to(&group->clock[!(me.flags & turn)], tagged(me, me.clocks.now));
    if (me.flags & OBSERVED) raise_to(&group->observed, tagged(me, 1));
    // Lanes whose turns differ, after a sync with a mask that was too wide, agree again from a barrier on.
    me.flags = (me.flags | due) & ~(due == BLOCK_DUE ? FENCED | WARP_TURN : 0);
    save(me);
}

// Either half of a cluster's barrier.
RULE void on_cluster_sync(Launch *launch, Who who, bool arrives) {
    Thread me;
    if (!resume(me, launch, who)) return;
    if (arrives) fence(me, true), release(me), me.flags &= ~FENCED;
    else me.flags |= ACQUIRE_DUE;
    save(me);
}
