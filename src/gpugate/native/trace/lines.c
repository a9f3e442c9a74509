// Writes the trace, a file for each process.
#include <stdarg.h>
#include <sys/syscall.h>

#include "trace.h"

enum { LONGEST_TRACE = 256 << 20 };

bool tracing;

static char *extend(Line *line, size_t length) {
    if (line->length + length >= line->room) {
        char *text = realloc(line->text, line->room = 2 * (line->length + length) + 256);
        if (!text) abort();  // this run is then of no use, and no verdict depends on it
        line->text = text;
    }
    return line->text + (line->length += length) - length;
}

void put(Line *line, const char *format, ...) {
    va_list arguments, again;
    va_start(arguments, format), va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, arguments);
    char *at = extend(line, length + 1);
    *at = '\t', vsprintf(at + 1, format, again);
    va_end(again), va_end(arguments);
}

void put_bytes(Line *line, const unsigned char *bytes, size_t size) {
    put(line, "=");
    char *at = extend(line, 2 * size);
    const char *digits = "0123456789abcdef";
    for (size_t i = 0; i < size; i++) *at++ = digits[bytes[i] >> 4], *at++ = digits[bytes[i] & 15];
    *at = 0;
}

int write_line(Line *line, const char *kind, const char *name, int result) {
    static size_t written;
    char file[32];
    snprintf(file, sizeof file, "trace.%d", getpid());
    Word mark = current_mark(), thread = syscall(SYS_gettid);
    size_t size = line->length + strlen(name) + 28, before = __atomic_fetch_add(&written, size, __ATOMIC_RELAXED);
    if (before + size <= LONGEST_TRACE) {
        if (line->doubt) append_line(file, "%lu\t%lu\tdoubt\t%s\t0", mark, thread, line->doubt);
        append_line(file, "%lu\t%lu\t%s\t%s\t%d%s", mark, thread, kind, name, result, line->text ?: "");
    } else if (before <= LONGEST_TRACE) {
        append_line(file, "%lu\t%lu\tfull\t\t0", mark, thread);
    }
    free(line->text);
    return result;
}

// Each step can be undone, so a change to one word always changes the hash.
Word mix(Word hash, Word word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return (hash ^ hash >> 32) * 0xd6e8feb86659fd93 + 1;
}
