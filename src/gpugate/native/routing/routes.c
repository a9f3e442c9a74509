// Routes every driver call through a trampoline, and from there through the hooks on its entry point.
//
// When the driver loads, it is given a copy of its symbol table that points at the trampolines. That covers dlsym and
// every kind of relocation. la_symbind would miss code built with -fno-plt, and RTLD_NOW before glibc 2.35.
#include "routing.h"

typedef struct Route {
    Entry real;
    const char *name;
    bool per_thread;
    bool exported;  // else the driver only hands it out, and its version is unknown
    Handler hooks[MAX_LAYERS];
} Route;

static Route routes[TRAMPOLINE_COUNT];
static unsigned route_count, layer_count;
static Lock routes_lock;
static const Part *layers[MAX_LAYERS];
static void (*program_calls)(void);
static Object *routed_driver;
Object *program_libc;

// The sanitizer's libraries call the driver in every process that it follows, even one that never uses CUDA.
static Extent sanitizer_code[8];

// `version` is 0 for an exported name, and otherwise the CUDA version given to cuGetProcAddress.
static bool is_for(const Hook *hook, const char *name, size_t length, int version) {
    size_t stem = strcspn(hook->name, "*");
    if (hook->name[stem]) return !strncmp(hook->name, name, stem);
    return !strncmp(hook->name, name, length) &&
           (!hook->name[length] || (version && hook->name[length] == '_' && version >= hook->since));
}

// A hook passes on only words. These few old entry points take a float.
static bool takes_floats(const char *name) { return strstr(name, "TexRefSetMipmapLevel") || strstr(name, "ParamSetf"); }

static Word add_route(Route route, size_t length, int version) {
    if (route_count == TRAMPOLINE_COUNT) return (Word)route.real;
    size_t hooked_layers = takes_floats(route.name) ? 0 : layer_count;
    for (size_t i = 0; i < hooked_layers; i++)
        for (const Hook *hook = layers[i]->hooks; hook && hook->name; hook++)
            if (is_for(hook, route.name, length, version)) route.hooks[i] = hook->run;
    routes[route_count] = route;
    return (Word)trampolines + TRAMPOLINE_BYTES * __atomic_fetch_add(&route_count, 1, __ATOMIC_RELEASE);
}

// Moves the call on to the first layer that wants it.
static Handler next_hook(Call *call) {
    for (; call->layer < layer_count; call->layer++) {
        const Part *part = layers[call->layer];
        Handler hook = call->launch && part->launch ? part->launch : call->route->hooks[call->layer];
        if (hook && (!part->on || *part->on) && !(part->is_inside && part->is_inside())) return hook;
    }
    return NULL;
}

int forward(const Call *call) {
    Call inner = *call;
    Handler hook = next_hook(&inner);
    inner.layer++;
    return hook ? hook(&inner) : invoke(call->route->real, call->a);
}

static int get_proc_address(Call *call) {
    const char *name = (const char *)call->a[0];
    if (name && !strncmp(name, "gpugate:", 8)) {
        for (unsigned i = 0; i < layer_count; i++)
            if (layers[i]->obey) layers[i]->obey(name + 8);
        return SUCCESS;
    }
    int result = forward(call);
    Word *address = (Word *)call->a[1];
    if (result || !*address || *address - (Word)trampolines < TRAMPOLINE_BYTES * TRAMPOLINE_COUNT) return result;
    HOLD(routes_lock);
    unsigned i = 0;
    while (i < route_count && (Word)routes[i].real != *address) i++;
    if (i < route_count) return *address = (Word)trampolines + TRAMPOLINE_BYTES * i, result;
    Route route = {(Entry)*address, strdup(name), call->a[3] & LOOKUP_PER_THREAD};
    if (route.name) *address = add_route(route, strlen(name), call->a[2]);
    return result;
}

const char *name_of(const Call *call) { return call->route->name; }

bool is_sanitizer(Word address) {
    for (size_t i = 0; i < COUNT(sanitizer_code); i++)
        if (address - sanitizer_code[i].start < sanitizer_code[i].size) return true;
    return false;
}

Onward dispatch(unsigned number, const Word *registers, const Word *stack) {
    const Route *route = &routes[number];
    if (!is_sanitizer(CALLER(registers, stack))) program_calls();
    Call call = {route, 0, CALLER(registers, stack), route->per_thread};
    if (!next_hook(&call)) return (Onward){.target = route->real};
    for (int i = 0; i < MAX_ARGUMENTS; i++)
        call.a[i] = i < REGISTER_ARGUMENTS ? registers[i] : stack[i - REGISTER_ARGUMENTS];
    return (Onward){.result = forward(&call)};
}

int call_driver(const char *name, unsigned *hint, const Word *arguments) {
    unsigned count = __atomic_load_n(&route_count, __ATOMIC_ACQUIRE), i = *hint;
    for (unsigned tried = 0; tried < count; tried++, i++) {
        const Route *route = &routes[i %= count];
        if (route->exported && !strcmp(route->name, name)) return *hint = i, invoke(route->real, arguments);
    }
    return NOT_FOUND;
}

static void reroute(Object *driver) {
    Exports exports = writable_exports_of(driver);
    route_count = 0;
    for (Elf64_Sym *symbol = exports.symbols; symbol < exports.symbols + exports.count; symbol++) {
        const char *name = exports.names + symbol->st_name;
        if (!symbol->st_shndx || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || strncmp(name, "cu", 2)) continue;
        const char *suffix = strstr(name, "_ptsz") ?: strstr(name, "_ptds");
        Route route = {(Entry)(driver->l_addr + symbol->st_value), name, suffix, true};
        symbol->st_value = add_route(route, suffix ? (size_t)(suffix - name) : strlen(name), 0) - driver->l_addr;
    }
}

void start_routing(const Part *const *parts, size_t count, void (*on_program_call)(void)) {
    static const Hook hooks[] = {
        {"cuGetProcAddress", get_proc_address}, {"cuGetProcAddress_v2", get_proc_address}, {0}};
    static const Part lookups = {hooks};
    layers[0] = &lookups, memcpy(layers + 1, parts, count * sizeof *parts);
    layer_count = count + 1, program_calls = on_program_call;
}

// A library's code lies between its start and its dynamic section.
static void note_sanitizer(Object *object) {
    size_t i = 0;
    while (i < COUNT(sanitizer_code) - 1 && sanitizer_code[i].size) i++;
    sanitizer_code[i] = (Extent){object, object->l_addr, (Word)object->l_ld - object->l_addr};
}

void route_object(Object *object, Lmid_t space) {
    if (space == LM_ID_BASE && is_named(object, "libc.so")) program_libc = object;
    // Only the first libcuda: under WSL2 it is a shim that loads a second, and each call would count twice.
    if (!routed_driver && is_named(object, "libcuda.so")) reroute(routed_driver = object);
    if (is_named(object, "libsanitizer-") || is_named(object, "libInterceptorInjection")) note_sanitizer(object);
}

void unroute_object(Object *object) {
    if (object == routed_driver) routed_driver = NULL;
    for (size_t i = 0; i < COUNT(sanitizer_code); i++)
        if (sanitizer_code[i].object == object) sanitizer_code[i].size = 0;
}
