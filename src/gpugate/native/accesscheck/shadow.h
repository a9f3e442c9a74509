// What each word of memory remembers, and which two accesses to it are a race.
#pragma once
#include "order.h"

// An access's kind is the first four bits of its Site, and these.
enum Kind : u32 { OF_SITE = STRONG | NARROW | SYSTEM | BLIND, WRITES = 16, ATOMIC = 32 };

struct Access {
    u64 address;  // in shared memory, the offset
    u32 site, kind;
    bool shared;
    u32 bytes;           // a bit for each, from the start of the first word; a wide load may skip padding
    const void *values;  // of a store
};

// One access to one word, packed into a Pair.
struct Record {
    u32 thread, time, launch, site, kind;
    u32 bytes;    // a bit for each that it touched
    u32 written;  // and for each that a store of this launch has set
    u32 values;   // four bits of each of those
    // Of a write: several threads stored this value. Of a read: the word had been written in this launch.
    bool repeated;
};

RULE Pair packed(Record r) {
    u32 first = r.launch << 20 | r.values << 4 | r.written;
    u32 second = r.site << 11 | r.kind << 5 | r.bytes << 1 | r.repeated;
    return {u64(r.time & ~0u >> 1) << 32 | r.thread, u64(first) << 32 | second};
}

RULE Record unpacked(Pair pair) {
    u32 first = pair.high >> 32, second = pair.high;
    return {u32(pair.low),    u32(pair.low >> 32) & ~0u >> 1,
            first >> 20,      second >> 11,
            second >> 5 & 63, second >> 1 & 15,
            first & 15,       first >> 4 & 0xffff,
            bool(second & 1)};
}

RULE u32 nibbles_of(u32 word) {
    word = (word ^ word >> 4) & 0x0f0f0f0f;
    word = (word | word >> 4) & 0x00ff00ff;
    return (word | word >> 8) & 0xffff;
}

RULE u32 nibble_mask(u32 bytes) { return ((bytes & 1) | (bytes & 2) << 3 | (bytes & 4) << 6 | (bytes & 8) << 9) * 15; }
RULE bool agree(Record one, Record other, u32 bytes) { return !((one.values ^ other.values) & nibble_mask(bytes)); }

// The host may excuse a race within a block, which must not hide one between blocks.
RULE Report *report(Launch *launch, Fault fault, bool shared, u64 address, Record earlier, Record later) {
    const u64 kind = fault << 1 | same_block(earlier.thread, later.thread);
    const u64 key = kind << 2 * SITE_BITS | u64(earlier.site) << SITE_BITS | later.site;
    ROLLED for (u32 tries = 0, at = earlier.site * 31 + later.site; tries < REPORTS; tries++, at++) {
        Report &report = launch->reports[at % REPORTS];
        u64 owner = load(&report.key);
        if (!owner && !(owner = swap_if(&report.key, 0, key))) {
            report.address = address, report.fault = fault, report.shared = shared;
            report.earlier = {earlier.site, earlier.thread, earlier.kind};
            report.later = {later.site, later.thread, later.kind};
            return &report;
        }
        if (owner == key) return &report;
    }
    return fall_short(launch, REPORTS_FULL), nullptr;
}

// Beside an unset neighbour, a byte or two of data complete the pattern often, whichever pattern it is. Only a read
// that is really unset has the same place under both.
RULE void report_pattern(Launch *launch, const Access &access, u32 thread, Fault fault) {
    const Record read = {thread, 0, 0, access.site, access.kind};
    Report *made = report(launch, fault, access.shared, access.address, read, read);
    const u64 inverted = ~(access.address << SPOT_THREAD_BITS | thread % (1 << SPOT_THREAD_BITS));
    if (made && fault == UNSET_PART && load(&made->lowest) < inverted) raise_to(&made->lowest, inverted);
}

// A page of global memory gets its cells when a launch first touches it, and keeps them while that launch may run.
RULE Cell *global_cell(Launch *launch, u64 address) {
    const Shadow &shadow = launch->shadow;
    const u64 page = address / PAGE_BYTES, mine = page << LAUNCH_BITS | launch->number;
    // Steps of one length can stay inside another buffer's pages for all their tries.
    u32 at = u32(page), step = u32(page >> 6);
    ROLLED for (u32 tries = 0; tries < 32; tries++, at += step = step * 0x9e3779b1 + 1) {
        u32 index = at % shadow.page_count;
        u64 owner = shadow.pages[index];
        if (owner % (1 << LAUNCH_BITS) < launch->oldest) {
            u64 found = swap_if(&shadow.pages[index], owner, mine);
            owner = found == owner ? mine : found;
        }
        if (owner >> LAUNCH_BITS == page) return &shadow.global[(u64(index) * PAGE_BYTES + address % PAGE_BYTES) / 4];
    }
    return nullptr;
}

RULE Cell *shared_cell(const Thread &me, Who who, u64 offset) {
    if (offset >= who.shared_bytes) return nullptr;
    return &me.launch->shadow.shared[me.slot << shared_cell_bits(who) | u32(offset) / 4];
}

RULE bool is_current(const Thread &me, Record record, bool shared) {
    return record.launch == me.launch->number && (!shared || same_block(record.thread, me.id));
}

RULE bool is_newer(const Thread &me, Record record, bool shared) {
    if (record.launch != me.launch->number) return record.launch > me.launch->number;
    return shared && record.thread >> THREAD_BITS > me.id >> THREAD_BITS;
}

RULE bool is_store(u32 kind) { return (kind & (WRITES | ATOMIC)) == WRITES; }

// The fault, or 0. With `polled`, some thread has read this word.
RULE u32 conflict(const Thread &me, Record earlier, Record later, bool shared, bool polled) {
    const u32 overlap = earlier.bytes & later.bytes, traits = me.launch->traits;
    if (!overlap || may_follow(me, earlier.thread, earlier.time)) return 0;
    const u32 both = earlier.kind & later.kind, either = earlier.kind | later.kind;
    // A strong write is ordered before a read that sees it, with no fence. So the last to arrive may reset a counter.
    if (earlier.kind & STRONG && earlier.kind & WRITES && polled && me.flags & OBSERVED) return 0;
    if (both & WRITES) {
        if (!(either & ATOMIC) && agree(earlier, later, overlap)) return 0;
    } else {
        const Record read = later.kind & WRITES ? earlier : later, write = later.kind & WRITES ? later : earlier;
        // Each of many threads stores one value, and then reads it.
        if (write.repeated && read.repeated) return 0;
        // A compare-and-swap loop starts from a plain load. In shared memory an acquiring load looks like a plain one.
        if (write.kind & STRONG && (traits & HAS_COMPARE_AND_SWAP || (shared && traits & HAS_FENCE))) return 0;
        // The writer may have waited for the value that was read.
        if (later.kind & WRITES && traits & HAS_COLLECTIVE && same_warp(earlier.thread, me.id)) return 0;
    }
    if (!(both & STRONG)) return RACE;
    if (either & NARROW && !same_block(earlier.thread, me.id)) return SCOPE_RACE;
    // Volatile flags are a way to signal, but two writes that look at nothing signal nothing.
    const bool first = is_store(earlier.kind) && earlier.kind & SYSTEM,
               second = is_store(later.kind) && later.kind & SYSTEM;
    return (first && (second || later.kind & BLIND)) || (second && earlier.kind & BLIND) ? VOLATILE_RACE : 0;
}

RULE bool compare(const Thread &me, const Access &access, u64 address, Record earlier, Record later, bool polled) {
    u32 fault = is_current(me, earlier, access.shared) ? conflict(me, earlier, later, access.shared, polled) : 0;
    if (fault) report(me.launch, Fault(fault), access.shared, address, earlier, later);
    return fault;
}

// Whether a write adds nothing to the one that the cell has.
RULE bool is_redundant(const Thread &me, Record old, Record mine) {
    if (!(mine.kind & ATOMIC)) return old.repeated && mine.repeated && old.kind == mine.kind && old.time >= mine.time;
    // A plain store is the better witness, since it also races with the atomics of other threads.
    if (old.thread == me.id && old.time == mine.time) return !(old.kind & STRONG) || old.kind == mine.kind;
    return old.kind == mine.kind && old.time >= mine.time;
}

// Gives the record as it was stored. Two stores of one value must not miss each other, or neither would be `repeated`.
RULE Record remember_write(const Thread &me, const Access &access, u64 address, Cell *cell, Pair seen, Record write,
                           bool polled) {
    for (u32 tries = 0;; tries++) {
        Record old = unpacked(seen), mine = write;
        if (is_newer(me, old, access.shared)) return fall_short(me.launch, CROWDED_OUT), mine;
        if (is_current(me, old, access.shared)) {
            if (!(mine.kind & ATOMIC)) {
                u32 again = old.written & mine.bytes;
                bool others = old.thread != me.id || !(old.bytes & mine.bytes);
                mine.repeated = agree(old, mine, again) && (old.repeated || (again && others));
                mine.values |= old.values & ~nibble_mask(mine.bytes), mine.written |= old.written;
            }
            if (compare(me, access, address, old, mine, polled) && tries) return mine;
            if (mine.written == (mine.kind & ATOMIC ? 0 : old.written) && is_redundant(me, old, mine)) return mine;
        }
        if (tries && mine.kind & STRONG && !mine.repeated) return mine;
        Pair found = swap_if(&cell->write, seen, packed(mine));
        if (found.low == seen.low && found.high == seen.high) return mine;
        seen = found;
    }
}

// Of two unordered reads the cell keeps the plain one, or else that of the later thread, since the first so often
// writes.
RULE void remember_read(const Thread &me, bool shared, Cell *cell, Record old, Record mine) {
    if (is_newer(me, old, shared)) return fall_short(me.launch, CROWDED_OUT);
    if (is_current(me, old, shared) && !may_follow(me, old.thread, old.time)) {
        u32 differ = (old.kind ^ mine.kind) & STRONG;
        if (differ ? mine.kind & STRONG : old.thread > me.id) return;
    }
    store(&cell->read, packed(mine));
}

// What a store puts in one of its words, with each byte in its place.
RULE u32 value_of(const Access &access, u32 word, u32 bytes) {
    if (bytes == 15) return ((const u32 *)access.values)[word];
    const u32 value = bytes == 3 || bytes == 12 ? *(const uint16_t *)access.values : *(const u8 *)access.values;
    return value << access.address % 4 * 8;
}

// Where every write to shared memory is seen, a word with none is unset.
RULE bool is_unset(const Thread &me, Record write, bool shared) {
    return shared && !(me.launch->traits & WRITES_UNSEEN) && !is_current(me, write, true) && !is_newer(me, write, true);
}

RULE void watch_word(const Thread &me, const Access &access, u32 word, Cell *cell, u32 bytes, bool exchanges) {
    const u64 address = access.address + 4 * word;
    const Pair seen = load(&cell->write);
    const Record read = unpacked(load(&cell->read));
    const bool polled = is_current(me, read, access.shared), stores = is_store(access.kind);
    Record mine = {me.id, me.clocks.now, me.launch->number, access.site, access.kind, bytes};
    if (stores) mine.written = bytes, mine.values = nibbles_of(value_of(access, word, bytes)) & nibble_mask(bytes);
    else if (!exchanges && is_unset(me, unpacked(seen), access.shared))
        report(me.launch, UNSET, true, address, mine, mine);
    Record other = read;
    if (access.kind & WRITES) mine = remember_write(me, access, address, cell, seen, mine, polled);
    else other = unpacked(seen), mine.repeated = is_current(me, other, access.shared);
    compare(me, access, address, other, mine, polled);
    if (!stores && !(access.kind & BLIND)) remember_read(me, access.shared, cell, read, mine);
}

// `access.kind` has only WRITES and ATOMIC so far, and `marks` are its Site. It is aligned, so it stays in its page.
RULE void on_access(Launch *launch, Who who, Access access, u32 marks) {
    Thread me;
    if (!resume(me, launch, who)) return;
    const u32 flags = me.flags;
    if (marks & BLOCK_FENCED) fence(me, marks & GRID_FENCED);
    access.kind |= marks & OF_SITE;
    // Machine code does not mark a strong access to shared memory, so any store after a fence may be one.
    if (access.kind & ATOMIC || (access.shared && access.kind & WRITES && me.flags & FENCED)) access.kind |= STRONG;
    const bool reads = !is_store(access.kind) && !(access.kind & BLIND);
    if (access.kind & STRONG && access.kind & WRITES) release(me);
    if (reads && (access.kind & STRONG || (access.shared && launch->traits & HAS_FENCE))) me.flags |= ACQUIRE_DUE;
    if (me.flags != flags || marks & BLOCK_FENCED) save(me);

    Cell *cell = access.shared ? shared_cell(me, who, access.address) : global_cell(launch, access.address);
    if (!cell) return fall_short(launch, SHADOW_FULL);
    ROLLED for (u32 word = 0; access.bytes >> 4 * word; word++)
        if (u32 bytes = access.bytes >> 4 * word & 15)
            watch_word(me, access, word, cell + word, bytes, marks & EXCHANGE);
}

// Whether a record is stale, or surely ordered before this thread.
RULE bool is_settled(const Thread &me, Record record, bool shared) {
    if (!is_current(me, record, shared)) return !is_newer(me, record, shared);
    return record.thread == me.id || (same_block(record.thread, me.id) && record.time < me.clocks.block);
}

// A patch has 24 registers, and on_access spills many more. This does the same for most plain accesses: those that meet
// nothing to compare with. It gives the bytes that are left to do.
RULE u32 on_quiet_access(Launch *launch, Who who, Access access) {
    const bool shared = access.shared;
    Thread me;
    if ((shared && launch->traits & HAS_FENCE) || !place(me, launch, who) || !load_clocks(me)) return access.bytes;
    if (me.flags & SYNC_DUE) leave_sync(me), save(me);
    if (me.flags & ACQUIRE_DUE) return access.bytes;
    Cell *cell = shared ? shared_cell(me, who, access.address) : global_cell(launch, access.address);
    ROLLED for (u32 word = 0; cell && access.bytes; access.bytes &= ~(15 << 4 * word++), cell++) {
        Record mine = {me.id, me.clocks.now, launch->number, access.site, access.kind, access.bytes >> 4 * word & 15};
        if (!mine.bytes) continue;
        const Pair seen = load(&cell->write);
        const Record write = unpacked(seen), read = unpacked(load(&cell->read));
        if (!is_settled(me, write, shared)) break;
        if (!access.kind) {
            if (is_unset(me, write, shared)) break;
            mine.repeated = is_current(me, write, shared);
            remember_read(me, shared, cell, read, mine);
            continue;
        }
        if (mine.bytes != 15 || !is_settled(me, read, shared)) break;
        mine.written = 15, mine.values = nibbles_of(value_of(access, word, 15));
        if (is_current(me, write, shared) && agree(write, mine, write.written)) break;
        const Pair found = swap_if(&cell->write, seen, packed(mine));
        if (found.low != seen.low || found.high != seen.high) break;
    }
    return access.bytes;
}
