// A stand-in for libsanitizer-public.so and for the patched GPU. Preload it beside the stand-in driver.
//
// The real tool subscribes to it. Each thread of a kernel then makes each access of its machine code, in turn, and the
// real rules judge them. Each thread has words of its own, and every launch has two threads or more, unless the
// kernel's name asks otherwise:
//
//     race                  all threads use one word
//     branch                a launch of one thread leaves out the last access
//     uninit                its first load finds the poison
//     chance                the same, but only with the pattern FAKEGPU_PATTERN
//     part                  the load is of part of a word. With `chance`, the other pattern is found too, elsewhere
//     unpatched             it never calls back
//     once                  only its first launch calls back
//     astray                it starts, but none of its accesses is found in its code
//     crash                 waiting for it fails
//     graph                 it runs as two nodes of one graph
//
// Like the real one, it reports events unasked, and a module that is patched twice no longer calls back. It aborts if two
// threads launch at once, since the real driver may hold a lock of its own while one of them waits for the other. It also
// aborts if a module is patched during a launch, where the real one can hang.
//
// FAKEGPU_API=CALL:RESULT has that call of the API fail.
#include <sanitizer.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <sstream>

#include "code.h"
#include "shadow.h"

static Sanitizer_CallbackFunc callback;
static void *subscriber;
static Launch *current;
static bool crashed, launching;
static auto &callback_data = *new std::map<CUfunction, Launch *>;
static auto &patchings = *new std::map<CUmodule, int>;
static auto &images = *new std::map<u64, std::string>;

static SanitizerResult result_of(const std::string &call) {
    const std::string asked = getenv("FAKEGPU_API") ?: "";
    return asked.rfind(call + ":", 0) ? SANITIZER_SUCCESS : SanitizerResult(atoi(&asked[call.size() + 1]));
}

// As the driver does with PTX.
static std::string compiled(const char *ptx) {
    const std::string base = std::string(getenv("GPUGATE_WITNESS")) + "/jit." + std::to_string(getpid());
    std::ofstream(base + ".ptx") << ptx;
    if (system(("env -u LD_PRELOAD -u LD_AUDIT nvcc -cubin -arch=sm_90 -o '" + base + "' '" + base + ".ptx'").c_str()))
        abort();
    return (std::stringstream() << std::ifstream(base).rdbuf()).str();
}

static std::vector<Instruction> text_of(const std::string &image, const std::string &kernel) {
    const auto *header = (const Elf64_Ehdr *)image.data();
    const auto *sections = (const Elf64_Shdr *)&image[header->e_shoff];
    for (const auto *each = sections; each < sections + header->e_shnum; each++)
        if (&image[sections[header->e_shstrndx].sh_offset + each->sh_name] == ".text." + kernel)
            return {(Instruction *)&image[each->sh_offset], (Instruction *)&image[each->sh_offset + each->sh_size]};
    return {};
}

static void execute(const std::string &name, const std::vector<Instruction> &text, u32 threads) {
    using I = Instruction;
    auto asks = [&](const char *word) { return name.find(word) != name.npos; };
    std::vector<u32> sites;
    for (u32 site = 0; site < text.size(); site++)
        if (text[site].is_access()) sites.push_back(site);
    if (asks("branch") && threads == 1) sites.pop_back();
    const bool other_pattern = asks("chance") && std::to_string(current->poison) != getenv("FAKEGPU_PATTERN");
    bool unset = asks("uninit") || (asks("chance") && (asks("part") || !other_pattern));
    if (asks("astray")) sites.clear(), fall_short(current, UNKNOWN_ORDER);
    static int launches;
    const bool silent = asks("unpatched") || (asks("once") && launches++);
    for (u32 thread = 0; thread < larger(threads, 2) && !silent; thread++) {
        const Who who = {0, thread, larger(threads, 2), 1024};
        on_start(current, who);
        for (u32 site : sites) {
            const I &each = text[site];
            const u32 kind = each.is(I::LD, I::LDG, I::LDS)   ? 0
                             : each.is(I::ST, I::STG, I::STS) ? WRITES
                                                              : WRITES | ATOMIC;
            const Access access = {asks("race") ? 0 : 4 * thread, site, kind, each.is(I::LDS, I::STS), 15, &thread};
            if (unset && !kind)
                report_pattern(current, {4u * other_pattern, site}, thread, asks("part") ? UNSET_PART : UNSET),
                    unset = false;
            on_access(current, who, access, current->sites[site] |= RAN);
        }
    }
    crashed = asks("crash");
}

extern "C" {

void fakegpuLoaded(u64 module, const char *image) {
    if (!callback || strstr(image, "gpugate_paint")) return;
    const auto *header = (const Elf64_Ehdr *)image;
    images[module] = *image == ELFMAG0 ? std::string(image, header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr))
                     : *image          ? compiled(image)
                                       : "";
    Sanitizer_ResourceModuleData data = {nullptr, CUmodule(module), images[module].size(), images[module].data()};
    callback(subscriber, SANITIZER_CB_DOMAIN_RESOURCE, SANITIZER_CBID_RESOURCE_MODULE_LOADED, &data);
}

void fakegpuLaunched(const char *name, u32, u32 threads) {
    if (!callback) return;
    static std::mutex driver;
    std::unique_lock alone(driver, std::try_to_lock);
    if (!alone) abort();
    usleep(1000);
    Sanitizer_LaunchData data = {};
    std::vector<Instruction> text;
    for (auto image = images.rbegin(); image != images.rend() && text.empty(); image++)
        if (!image->second.empty()) text = text_of(image->second, name), data.module = CUmodule(image->first);
    data.functionName = name, data.function = CUfunction(std::hash<std::string>()(name));
    data.gridDim_x = data.gridDim_y = data.gridDim_z = data.blockDim_y = 1, data.blockDim_x = larger(threads, 2);
    Sanitizer_EventData event[4] = {};
    callback(subscriber, SANITIZER_CB_DOMAIN_EVENTS, SANITIZER_CBID_EVENTS_CREATED, event);
    auto tell = [](Sanitizer_CallbackDomain domain, Sanitizer_CallbackId id, const void *about) {
        callback(subscriber, domain, id, about);
    };
    const int nodes = strstr(name, "graph") ? 2 : 0;
    const Sanitizer_GraphLaunchData graph = {};
    Sanitizer_GraphNodeLaunchData node = {};
    node.nodeType = CU_GRAPH_NODE_TYPE_KERNEL, node.launchData = data;
    launching = true;
    if (nodes) tell(SANITIZER_CB_DOMAIN_GRAPHS, SANITIZER_CBID_GRAPHS_LAUNCH_BEGIN, &graph);
    else tell(SANITIZER_CB_DOMAIN_LAUNCH, SANITIZER_CBID_LAUNCH_BEGIN, &data);
    for (int i = 0; i < nodes; i++) tell(SANITIZER_CB_DOMAIN_GRAPHS, SANITIZER_CBID_GRAPHS_NODE_LAUNCH_BEGIN, &node);
    current = callback_data[data.function];
    for (u32 i = 0; i < larger(nodes, 1) && current && patchings[data.module] == 1; i++) execute(name, text, threads);
    if (nodes) tell(SANITIZER_CB_DOMAIN_GRAPHS, SANITIZER_CBID_GRAPHS_LAUNCH_END, &graph);
    else tell(SANITIZER_CB_DOMAIN_LAUNCH, SANITIZER_CBID_LAUNCH_END, &data);
    launching = false;
}

#define API(name, parameters, ...)                                      \
    SanitizerResult name parameters {                                   \
        if (SanitizerResult failure = result_of(#name)) return failure; \
        __VA_ARGS__;                                                    \
        return SANITIZER_SUCCESS;                                       \
    }
using Stream = Sanitizer_StreamHandle;

API(sanitizerSubscribe, (Sanitizer_SubscriberHandle *, Sanitizer_CallbackFunc function, void *data),
    callback = function, subscriber = data)
API(sanitizerEnableDomain, (uint32_t, Sanitizer_SubscriberHandle, Sanitizer_CallbackDomain))
API(sanitizerGetResultString, (SanitizerResult, const char **words), *words = "as the test asked")
API(sanitizerAddPatchesFromFile, (const char *file, CUcontext),
    if (launching) abort(); if (access(file, R_OK)) return SANITIZER_ERROR_INVALID_PARAMETER)
API(sanitizerPatchInstructions, (Sanitizer_InstructionId, CUmodule, const char *))
API(sanitizerPatchModule, (CUmodule module), if (launching) abort(); patchings[module]++)
API(sanitizerGetFunctionPcAndSize, (CUmodule, const char *, uint64_t *pc, uint64_t *size), *pc = *size = 0)
API(sanitizerAlloc, (CUcontext, void **memory, size_t size), *memory = aligned_alloc(256, (size + 255) / 256 * 256))
API(sanitizerFree, (CUcontext, void *memory), free(memory))
API(sanitizerMemset, (void *memory, int byte, size_t size, Stream), memset(memory, byte, size))
API(sanitizerMemcpyHostToDeviceAsync, (void *to, void *from, size_t size, Stream), memcpy(to, from, size))
API(sanitizerMemcpyDeviceToHost, (void *to, void *from, size_t size, Stream), memcpy(to, from, size))
API(sanitizerStreamSynchronize, (Stream), if (crashed) return SANITIZER_ERROR_UNKNOWN)
API(sanitizerSetCallbackData, (CUfunction function, const void *data), callback_data[function] = (Launch *)data)
}
