// Keeps the device code that the program loads, and writes out what it launches from. checks/trace/code.py reads that.
#include "trace.h"

enum { LARGEST_WRITTEN = 256 << 20 };

typedef struct {
    Word module;
    const char *bytes;
    size_t size;
    Word hash;  // 0 until it is first launched from
} Image;

static Lock code_lock;
static Table images;

static bool is_text(const char *bytes) {
    for (int i = 0; i < 8 && bytes[i]; i++)
        if (bytes[i] < '\t' || bytes[i] > '~') return false;
    return true;
}

// Code in a library stays where it is. The program may free any other once it is loaded.
static void keep(const Call *call, const char *bytes) {
    Module *module = module_of(*(Word *)call->a[0]);
    if (!module || !bytes) return;
    size_t size = image_size(bytes);
    if (size == strlen(bytes) && !is_text(bytes)) return;  // of a format whose size is unknown
    char *copy = *module->holder ? NULL : malloc(size + 1);
    HOLD(code_lock);
    Image *image = *module->holder || copy ? find_or_add(&images, (Word)module, sizeof *image) : NULL;
    if (image) image->bytes = copy ? memcpy(copy, bytes, size) : bytes, image->size = size;
}

static int keep_image(Call *call) {
    int result = forward(call);
    if (!result) keep(call, unwrapped((const char *)call->a[1]));
    return result;
}

static int keep_file(Call *call) {
    int result = forward(call);
    char *bytes = result ? NULL : image_in_file((const char *)call->a[1]);
    if (!result) keep(call, bytes), free(bytes);
    return result;
}

// These are large and change only as a whole, so their hash will do.
static bool is_vendors(const char *library) {
    return strstr(library, "-packages/nvidia/") || strstr(library, "-packages/torch/") || strstr(library, "/libcublas");
}

Word image_of(const Module *module) {
    HOLD(code_lock);
    Image *image = find_in(&images, (Word)module);
    if (!image || image->hash) return image ? image->hash : 0;
    Word hash = image->size, word;
    for (size_t at = 0; at < image->size; at += sizeof word)
        word = 0, memcpy(&word, image->bytes + at, image->size - at < 8 ? image->size - at : 8), hash = mix(hash, word);
    char file[32];
    snprintf(file, sizeof file, "image.%lx", image->hash = hash ?: 1);
    if (!is_vendors(module->holder) && image->size <= LARGEST_WRITTEN) write_new_file(file, image->bytes, image->size);
    if (!*module->holder) free((void *)image->bytes);
    return image->hash;
}

static const Hook image_hooks[] = {
    {"cuModuleLoadData", keep_image},      {"cuModuleLoadDataEx", keep_image},
    {"cuModuleLoadFatBinary", keep_image}, {"cuLibraryLoadData", keep_image},
    {"cuModuleLoad", keep_file},           {"cuLibraryLoadFromFile", keep_file},
    {0},
};
const Part image_part = {image_hooks, .on = &tracing};
