// The trace: each driver call that a check could find a fault in, as a line of text. checks/trace/reading.py reads it.
//
// A line has the mark, the thread, a kind, a name, the driver's result, and then words, with tabs between:
//
//     12        a number                    p3+40   an address: 40 bytes into the buffer numbered 3
//     h5        a stream or an event        g7      a graph
//     #9f       the hash of some content    =01ff   the bytes of a kernel's argument
//     @8        where in the next content or argument the next address lies. The hash of content leaves it out
#pragma once
#include "../witness/witness.h"

// lines.c

typedef struct {
    char *text;
    size_t length, room;
    const char *doubt;  // why the line does not tell all that the call did
} Line;

extern bool tracing;

void put(Line *line, const char *format, ...) __attribute__((format(printf, 2, 3)));
void put_bytes(Line *line, const unsigned char *bytes, size_t size);
int write_line(Line *line, const char *kind, const char *name, int result);  // frees the text; gives `result`
Word mix(Word hash, Word word);

// buffers.c: the memory that the GPU can reach.

enum { MOST_HOST_BYTES = 64 << 20 };  // that are hashed for one launch
typedef enum { ON_DEVICE, PINNED, MANAGED } Residence;

void add_buffer(Line *line, Word start, Word size, Residence residence);
void drop_buffer(Line *line, Word start);
bool put_address(Line *line, Word address);  // false, and nothing is put, if it lies in no buffer
void put_content(Line *line, Word start, size_t size);
void put_argument(Line *line, const void *bytes, size_t size, Word stream);
void put_managed(Line *line, Word stream);
void settle(Line *line, Word stream);

// code.c

Word image_of(const Module *module);  // its hash, or 0 if the code is unknown

// launches.c

int trace_launch(Call *call);
