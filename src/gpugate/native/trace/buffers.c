// Writes addresses as a buffer and an offset, since they differ from run to run.
#include "trace.h"

typedef struct Buffer {
    Word start, size, number;
    Residence residence;
    struct Buffer *next_managed;
} Buffer;

static Lock buffers_lock;
static void *buffers;
static Buffer *managed_buffers;
static Word buffer_count, lowest_address = UINT64_MAX, highest_address;

static int compare_buffers(const void *first, const void *second) {
    const Buffer *a = first, *b = second;
    return a->start + a->size <= b->start ? -1 : a->start >= b->start + b->size;
}

static Buffer *overlapping(Word start, Word size) {
    Buffer **found = tfind(&(Buffer){start, size}, &buffers, compare_buffers);
    return found ? *found : NULL;
}

// An iterator may point just past its buffer's end.
static Buffer *buffer_at(Word address) {
    if (address < lowest_address || address > highest_address) return NULL;
    return overlapping(address, 1) ?: overlapping(address - 1, 1);
}

static void remove_buffer(Buffer *buffer) {
    Buffer **link = &managed_buffers;
    while (buffer->residence == MANAGED && *link != buffer) link = &(*link)->next_managed;
    if (*link == buffer) *link = buffer->next_managed;
    tdelete(buffer, &buffers, compare_buffers), free(buffer);
}

void add_buffer(Line *line, Word start, Word size, Residence residence) {
    HOLD(buffers_lock);
    for (Buffer *stale; (stale = overlapping(start, size ?: 1));) remove_buffer(stale);  // its context has gone
    Buffer *buffer = malloc(sizeof *buffer);
    if (!buffer) abort();
    *buffer = (Buffer){start, size ?: 1, ++buffer_count, residence, managed_buffers};
    if (!tsearch(buffer, &buffers, compare_buffers)) abort();
    if (residence == MANAGED) managed_buffers = buffer;
    if (start < lowest_address) lowest_address = start;
    if (start + size > highest_address) highest_address = start + size;
    put(line, "p%lu+0", buffer->number), put(line, "%lu", size);
}

void drop_buffer(Line *line, Word start) {
    put_address(line, start);
    HOLD(buffers_lock);
    Buffer *buffer = overlapping(start, 1);
    if (buffer && buffer->start == start) remove_buffer(buffer);
}

bool put_address(Line *line, Word address) {
    HOLD(buffers_lock);
    Buffer *buffer = buffer_at(address);
    if (buffer) put(line, "p%lu+%lu", buffer->number, address - buffer->start);
    return buffer;
}

// The buffer that a word of some content or argument points into, if any.
static Buffer *put_pointer(Line *line, Word word, size_t position) {
    Buffer *buffer = buffer_at(word);
    if (buffer) put(line, "@%zu", position), put(line, "p%lu+%lu", buffer->number, word - buffer->start);
    return buffer;
}

static void hash_content(Line *line, Word start, size_t size) {
    register Word hash = size, low = lowest_address, high = highest_address;
    for (register size_t at = 0; at < size; at += sizeof(Word)) {
        Word word = 0;
        size - at < sizeof word ? memcpy(&word, (char *)start + at, size - at) : memcpy(&word, (char *)start + at, 8);
        Buffer *buffer = word >= low && word <= high ? put_pointer(line, word, at) : NULL;
        if (buffer && buffer->residence == PINNED) line->doubt = "it hands the GPU pinned memory through other memory";
        hash = mix(hash, buffer ? 0 : word);
    }
    put(line, "#%lx", hash);
}

void put_content(Line *line, Word start, size_t size) {
    HOLD(buffers_lock);
    hash_content(line, start, size);
}

// Waits until what the host sees is what the stream's next work would see.
void settle(Line *line, Word stream) {
    if (is_capturing(stream))
        line->doubt = "a graph of its reads host memory";
    else
        CU(cuStreamSynchronize, stream);
}

static void hash_buffer(Line *line, const Buffer *buffer, Word *budget) {
    if (buffer->size > *budget) line->doubt = "a kernel can read over 64 MiB of pinned or managed memory";
    if (line->doubt) return;
    *budget -= buffer->size;
    put(line, "p%lu+0", buffer->number), hash_content(line, buffer->start, buffer->size);
}

void put_argument(Line *line, const void *bytes, size_t size, Word stream) {
    for (size_t at = 0; at + sizeof(Word) <= size; at += sizeof(Word)) {
        Word word, budget = MOST_HOST_BYTES;
        Buffer found = {0};
        memcpy(&word, (const char *)bytes + at, sizeof word);
        {
            HOLD(buffers_lock);
            found = *(put_pointer(line, word, at) ?: &found);
        }
        if (found.residence != PINNED) continue;
        settle(line, stream);
        HOLD(buffers_lock);
        hash_buffer(line, &found, &budget);
    }
    put_bytes(line, bytes, size);
}

// The host writes managed memory with no driver call, and its buffers often point to each other. So all of it counts.
void put_managed(Line *line, Word stream) {
    if (!managed_buffers) return;
    settle(line, stream);
    if (!line->doubt) CU(cuCtxSynchronize, 0);
    Word budget = MOST_HOST_BYTES;
    HOLD(buffers_lock);
    for (Buffer *buffer = managed_buffers; buffer; buffer = buffer->next_managed) hash_buffer(line, buffer, &budget);
}
