// Follows the order that CUDA promises between streams, and counts the streams that each test could get out of order.
#include <sys/syscall.h>

#include "streamcheck.h"

typedef struct {
    Word handle, behind;
} Event;

static Table streams, events;

// The runner gives a test's body and its fixtures marks that differ only in the last bit.
Word test_now(void) { return (current_mark() >> 1) + 1; }

// Counting

static struct {
    Word test, used, worked;
    int *first_thread;  // the errno of the thread that gave the test's first stream work
} tally;
static bool host_visible;  // the host could see work early. It stays so, since pools keep pinned memory between tests

// One stream alone is always in order with itself.
static void publish_tally(void) {
    if (tally.test != test_now()) tally.test = test_now(), tally.used = tally.worked = 0;
    if (tally.worked && (tally.used > 1 || host_visible)) note_streams(tally.worked);
}

void note_host_visible(void) { host_visible = true, publish_tally(); }

// Each context has its own legacy stream, and one more for each thread.
static Word key_of(Word handle) {
    Word context = 0;
    if (handle > STREAM_PER_THREAD) return handle;
    CU(cuCtxGetCurrent, &context);
    return handle == STREAM_PER_THREAD ? context ^ (Word)syscall(SYS_gettid) << 40 ^ 1 : context;
}

Stream *use_stream(Word handle) {
    Stream *stream = find_or_add(&streams, key_of(handle), sizeof *stream);
    if (!stream) return NULL;
    if (!stream->known) {
        unsigned flags = 0;
        if (handle > STREAM_PER_THREAD) CU(cuStreamGetFlags, handle, &flags);
        stream->known = true, stream->legacy = handle < STREAM_PER_THREAD;
        stream->blocking = !stream->legacy && !(flags & STREAM_NON_BLOCKING);
    }
    publish_tally();
    if (stream->used_in != tally.test) stream->used_in = tally.test, tally.used++, publish_tally();
    return stream;
}

void number_stream(Stream *stream) {
    if (stream->worked_in == tally.test) return;
    stream->worked_in = tally.test, stream->number = tally.worked++;
    if (!stream->number) tally.first_thread = &errno;
    if (tally.first_thread != &errno) note_trait(THREADS_START_STREAMS);
    publish_tally();
}

void forget_stream(Word handle) {
    Stream *stream = find_in(&streams, handle);
    if (stream) remove_from(&streams, stream);
}

// Dependence

static Word this_hold = 1;  // moves on as each ends, so that nothing is behind it any more
static bool legacy_behind, blocking_behind;

void put_behind(Stream *stream) {
    stream->behind = this_hold, legacy_behind |= stream->legacy, blocking_behind |= stream->blocking;
}

void end_dependence(void) { this_hold++, legacy_behind = blocking_behind = false; }

bool is_behind(const Stream *stream) {
    return stream->behind == this_hold || (stream->legacy && blocking_behind) || (stream->blocking && legacy_behind);
}

bool follow_order(Stream *stream) {
    if (is_behind(stream)) put_behind(stream);
    return stream->behind == this_hold;
}

void follow_record(Stream *stream, Word handle) {
    Event *event = follow_order(stream) ? find_or_add(&events, handle, sizeof *event) : NULL;
    if (event)
        event->behind = this_hold;
    else
        forget_event(handle);
}

void follow_wait(Stream *stream, Word event) {
    if (follow_order(stream) || is_event_behind(event)) put_behind(stream);
}

bool is_event_behind(Word handle) {
    Event *event = find_in(&events, handle);
    return event && event->behind == this_hold;
}

void forget_event(Word handle) {
    Event *event = find_in(&events, handle);
    if (event) remove_from(&events, event);
}
