// Notes where the code of each CUmodule and CUlibrary came from, as it loads.
#include "witness.h"

typedef struct {
    Word handle;
    Module *module;  // never freed, since its kernels point to it
} Loaded;

static Lock modules_lock;
static Table modules;

Module *module_of(Word handle) {
    HOLD(modules_lock);
    Loaded *found = find_in(&modules, handle);
    return found && found->module && !found->module->unloaded ? found->module : NULL;
}

static void remember_module(Word handle, Module *module) {
    HOLD(modules_lock);
    Loaded *place = find_or_add(&modules, handle, sizeof *place);
    if (place) place->module = module;
}

static void note_module(const Call *call, const char *image) {
    Module *module = image ? malloc(sizeof *module) : NULL;
    if (module) *module = (Module){library_at((Word)image), library_at(call->caller)}, read_image(module, image);
    remember_module(*(Word *)call->a[0], module);
}

static int load_image(Call *call) {
    int result = forward(call);
    if (!result) note_module(call, unwrapped((const char *)call->a[1]));
    return result;
}

static int get_module(Call *call) {
    int result = forward(call);
    if (!result) remember_module(*(Word *)call->a[0], module_of(call->a[1]));
    return result;
}

// The driver reuses the handles of the module and of its kernels, perhaps for the project's own code. Those must not
// inherit the name and origin of a library's kernel.
static int unload(Call *call) {
    Module *module = module_of(call->a[0]);
    remember_module(call->a[0], NULL);
    int result = forward(call);
    if (!result && module) module->unloaded = true, free_tma_users(module);
    return result;
}

char *image_in_file(const char *path) {
    struct stat file;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    char *image = fd < 0 || fstat(fd, &file) || !file.st_size ? NULL : calloc(file.st_size + 1, 1);
    // CuPy saves a cubin without its last byte, a zero.
    if (image && (read(fd, image, file.st_size) != file.st_size || image_size(image) > (size_t)file.st_size + 1))
        free(image), image = NULL;
    if (fd >= 0) close(fd);
    return image;
}

static int load_file(Call *call) {
    int result = forward(call);
    char *image = result ? NULL : image_in_file((const char *)call->a[1]);
    if (!result) note_module(call, image), free(image);
    return result;
}

static const Hook module_hooks[] = {
    {"cuModuleLoadData", load_image},
    {"cuModuleLoadDataEx", load_image},
    {"cuModuleLoadFatBinary", load_image},
    {"cuLibraryLoadData", load_image},
    {"cuModuleLoad", load_file},
    {"cuLibraryLoadFromFile", load_file},
    {"cuLibraryGetModule", get_module},
    {"cuModuleUnload", unload},
    {"cuLibraryUnload", unload},
    {0},
};
const Part module_part = {module_hooks};
