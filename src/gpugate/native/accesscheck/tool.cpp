// The host's half of accesscheck, preloaded into each process. It patches a module as it loads, waits for each
// launch to end, and logs what the device found. So one launch, or one graph, runs at a time.
#include <sanitizer.h>

#include <algorithm>
#include <cstdio>
#include <deque>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "code.h"
#include "journal.h"

namespace {

struct Failure {
    const char *call;
    SanitizerResult result;
};

#define TRY(function, ...)                                              \
    if (SanitizerResult result = function(__VA_ARGS__)) throw Failure { \
            #function, result                                           \
        }

const std::pair<Sanitizer_InstructionId, const char *> PATCHES[] = {
    {SANITIZER_INSTRUCTION_BLOCK_ENTER, "gpugate_start"},
    {SANITIZER_INSTRUCTION_GLOBAL_MEMORY_ACCESS, "gpugate_global"},
    {SANITIZER_INSTRUCTION_SHARED_MEMORY_ACCESS, "gpugate_shared"},
    {SANITIZER_INSTRUCTION_REMOTE_SHARED_MEMORY_ACCESS, "gpugate_remote"},
    {SANITIZER_INSTRUCTION_BARRIER, "gpugate_barrier"},
    {SANITIZER_INSTRUCTION_SYNCWARP, "gpugate_warp_sync"},
    {SANITIZER_INSTRUCTION_CLUSTER_BARRIER_ARRIVE, "gpugate_cluster_arrive"},
    {SANITIZER_INSTRUCTION_CLUSTER_BARRIER_WAIT, "gpugate_cluster_wait"},
};
const u32 LAUNCH_NUMBERS = 1 << LAUNCH_BITS;

struct Kernel {
    std::string name, cubin;
    Program program;
    std::vector<Function> functions;
    Function *table = nullptr;  // their copy on the device; the sites follow it
    Launch launch = {};         // what all its launches share
    u64 mark = ~0ull;           // the test that the rest belong to
    std::vector<u8> ran;
    std::set<u64> reported;
    u32 partly = 0;
    bool told = false, missed = false;
};

struct Module {
    std::string cubin;  // the name under which its image is kept
    std::map<std::string, Code> functions;
    std::map<CUfunction, std::unique_ptr<Kernel>> kernels;
};

struct Context {
    char *memory = nullptr;
    Shadow shadow = {};
    u32 next_number = LAUNCH_NUMBERS, oldest = 0, next_slot = 0;
    std::vector<Launch *> launches;  // on the device; a graph needs one for each of its kernels
    std::map<CUmodule, Module> modules;
    std::vector<void *> unused;
};

struct Running {
    Kernel *kernel;
    Launch *on_device;
    Launch launch;
    std::string shape;
    bool repeated = false;  // several nodes of a graph run this kernel, and must share its data
};

std::string setting(const char *name) { return getenv(name) ?: ""; }
u32 log2_of(u64 number) { return 63 - __builtin_clzll(number); }

using Names = std::set<std::string>;

Names names_in(const std::string &path, Names names) {
    FILE *file = fopen(path.c_str(), "re");
    for (char *name; file && fscanf(file, "%ms", &name) == 1; free(name)) names.insert(name);
    if (file) fclose(file);
    return names;
}

class Tool {
  public:
    Tool() : journal_(getenv("GPUGATE_WITNESS")) {}

    void subscribe() {
        guarded([&] {
            Sanitizer_SubscriberHandle handle;
            TRY(sanitizerSubscribe, &handle, callback, this);
            for (auto domain : {SANITIZER_CB_DOMAIN_RESOURCE, SANITIZER_CB_DOMAIN_LAUNCH, SANITIZER_CB_DOMAIN_GRAPHS})
                TRY(sanitizerEnableDomain, 1, handle, domain);
        });
    }

  private:
    Journal journal_;
    const std::string patch_ = setting("GPUGATE_ACCESS_PATCH");
    const u64 bytes_ = strtoull(setting("GPUGATE_ACCESS_MEBIBYTES").c_str(), nullptr, 10) << 20;
    const u32 poison_ = strtoul(setting("GPUGATE_POISON_WORD").c_str(), nullptr, 10);
    const Names left_out_ = names_in(setting("GPUGATE_ACCESS_LEFT_OUT"), {"gpugate_fill", "gpugate_paint"});
    const Names watched_ = names_in(setting("GPUGATE_ACCESS_WATCHED"), {});  // as far as the plain run showed
    std::recursive_mutex turn_;  // held from the start of a launch to its end, for those that bypass turns.c
    std::mutex books_;           // held in each callback; the driver may hold locks of its own in one about a resource
    std::map<CUcontext, Context> contexts_;
    std::deque<Running> running_;
    bool failed_ = false;

    // After a failure nothing is watched. The log says so, and the gate is incomplete.
    template <class Step> void guarded(Step step) {
        try {
            if (!failed_) step();
        } catch (const Failure &failure) {
            const char *words = "no description";
            sanitizerGetResultString(failure.result, &words);
            failed_ = true, journal_.write(journal_.mark(), "failure", failure.call, failure.result, words);
        } catch (const std::exception &error) {
            failed_ = true, journal_.write(journal_.mark(), "failure", "the tool", 0, error.what());
        }
    }

    static void callback(void *self, Sanitizer_CallbackDomain domain, Sanitizer_CallbackId id, const void *data) {
        static thread_local bool inside;  // the tool's own calls are not the program's
        if (inside) return;
        inside = true;
        if (domain == SANITIZER_CB_DOMAIN_RESOURCE) ((Tool *)self)->on_resource(id, data);
        // The API also calls back about events, which nobody asked for.
        if (domain == SANITIZER_CB_DOMAIN_LAUNCH || domain == SANITIZER_CB_DOMAIN_GRAPHS)
            ((Tool *)self)->on_launch(domain == SANITIZER_CB_DOMAIN_GRAPHS, id, data);
        inside = false;
    }

    void on_resource(Sanitizer_CallbackId id, const void *data) {
        const auto *module = (const Sanitizer_ResourceModuleData *)data;
        std::lock_guard held(books_);
        if (id == SANITIZER_CBID_RESOURCE_MODULE_LOADED && module->pCubin)
            guarded([&] { patch(contexts_[module->context], *module); });
        if (id == SANITIZER_CBID_RESOURCE_MODULE_UNLOAD_STARTING) forget(contexts_[module->context], module->module);
        if (id == SANITIZER_CBID_RESOURCE_CONTEXT_DESTROY_FINISHED)
            contexts_.erase(((const Sanitizer_ResourceContextData *)data)->context);
    }

    // The driver is busy here, so the tables are freed at the next launch.
    static void forget(Context &context, CUmodule module) {
        for (const auto &[function, kernel] : context.modules[module].kernels)
            if (kernel) context.unused.push_back(kernel->table);
        context.modules.erase(module);
    }

    void on_launch(bool of_graph, Sanitizer_CallbackId id, const void *data) {
        const auto *launch = (const Sanitizer_LaunchData *)data;
        const auto *graph = (const Sanitizer_GraphLaunchData *)data;
        const auto *node = (const Sanitizer_GraphNodeLaunchData *)data;
        if (!of_graph && id == SANITIZER_CBID_LAUNCH_BEGIN)
            turn_.lock(), guarded([&] { begin(*launch, launch->hStream); });
        if (!of_graph && id == SANITIZER_CBID_LAUNCH_END) end(launch->hStream);
        if (of_graph && id == SANITIZER_CBID_GRAPHS_LAUNCH_BEGIN && !graph->isGraphUpload) turn_.lock();
        if (of_graph && id == SANITIZER_CBID_GRAPHS_LAUNCH_END && !graph->isGraphUpload) end(graph->hStream);
        if (of_graph && id == SANITIZER_CBID_GRAPHS_NODE_LAUNCH_BEGIN && node->nodeType == CU_GRAPH_NODE_TYPE_KERNEL &&
            !node->isGraphUpload)
            guarded([&] { begin(node->launchData, node->launchData.hApiStream); });
    }

    // A sixteenth is for the clocks, a quarter for shared memory, and the rest for global memory.
    void prepare(Context &context, CUcontext handle) {
        TRY(sanitizerAddPatchesFromFile, patch_.c_str(), handle);
        TRY(sanitizerAlloc, handle, (void **)&context.memory, bytes_);
        Shadow &shadow = context.shadow;
        shadow.clock_bits = log2_of(bytes_ / 16 / sizeof(Clocks));
        shadow.shared_bits = log2_of(bytes_ / 4 / sizeof(Cell));
        shadow.clocks = (Clocks *)context.memory;
        shadow.groups = (Group *)(shadow.clocks + (1ull << shadow.clock_bits));
        shadow.shared = (Cell *)(shadow.groups + (1ull << shadow.clock_bits) / 16);
        shadow.global = shadow.shared + (1ull << shadow.shared_bits);
        shadow.page_count =
            (context.memory + bytes_ - (char *)shadow.global) / (PAGE_BYTES / 4 * sizeof(Cell) + sizeof(u64));
        shadow.pages = (u64 *)(shadow.global + u64(shadow.page_count) * (PAGE_BYTES / 4));
    }

    // An own module can hold a kernel of the same name as a library's, as when both use CUB.
    bool is_foreign(const std::map<std::string, Code> &functions) const {
        auto has_one_of = [&](const Names &names) {
            return std::any_of(functions.begin(), functions.end(), [&](auto &each) { return names.count(each.first); });
        };
        return has_one_of(left_out_) && !has_one_of(watched_);
    }

    // It cannot wait for the first launch: on any stream but the default, the driver then holds a lock that this needs.
    void patch(Context &context, const Sanitizer_ResourceModuleData &data) {
        const std::string image(data.pCubin, data.cubinSize);
        auto functions = Cubin(image).functions();
        if (functions.empty() || is_foreign(functions)) return;
        if (!context.memory) prepare(context, data.context);
        const CUmodule handle = data.module;
        const Module &module = context.modules[handle] = {journal_.keep(image), std::move(functions)};
        for (auto [instruction, function] : PATCHES) TRY(sanitizerPatchInstructions, instruction, handle, function);
        auto has_generic = [](const auto &function) { return function.second.has_generic; };
        if (std::any_of(module.functions.begin(), module.functions.end(), has_generic))
            TRY(sanitizerPatchInstructions, SANITIZER_INSTRUCTION_LOCAL_MEMORY_ACCESS, handle, "gpugate_local");
        TRY(sanitizerPatchModule, handle);
    }

    std::unique_ptr<Kernel> describe(Module &module, const Sanitizer_LaunchData &data, Sanitizer_StreamHandle stream) {
        const std::string name = data.functionName;
        if (!module.functions.count(name)) throw std::runtime_error("cannot read the machine code of " + name);
        std::unique_ptr<Kernel> kernel(new Kernel{name, module.cubin, {module.functions, name}});
        const Code &code = kernel->program.code;
        if (code.sites.size() >> SITE_BITS) throw std::runtime_error(name + " can call too much code");

        std::vector<Function> &functions = kernel->functions;
        for (const auto &[function, first_site] : kernel->program.functions) {
            uint64_t pc = 0, size = 0;
            SanitizerResult result = sanitizerGetFunctionPcAndSize(data.module, function.c_str(), &pc, &size);
            if (result && functions.empty()) throw Failure{"sanitizerGetFunctionPcAndSize", result};
            if (!result) functions.push_back({pc, u32(module.functions[function].sites.size() * 16), first_site});
        }
        Function *&table = kernel->table;
        TRY(sanitizerAlloc, data.context, (void **)&table, functions.size() * sizeof *table + code.sites.size());
        TRY(sanitizerMemcpyHostToDeviceAsync, table, functions.data(), functions.size() * sizeof *table, stream);
        Launch &launch = kernel->launch;
        launch.kernel = functions[0], launch.callees = table + 1, launch.callee_count = functions.size() - 1;
        launch.sites = (u8 *)(table + functions.size());
        launch.traits = code.traits, launch.partly = code.partly, launch.poison = poison_;
        return kernel;
    }

    void begin(const Sanitizer_LaunchData &data, Sanitizer_StreamHandle stream) {
        if (left_out_.count(data.functionName)) return;
        std::unique_lock held(books_);
        Context &context = contexts_[data.context];
        Module &module = context.modules[data.module];
        const std::vector<void *> unused = std::exchange(context.unused, {});
        held.unlock();
        for (void *table : unused) TRY(sanitizerFree, data.context, table);
        auto &kernel = module.kernels[data.function];
        if (!kernel) kernel = describe(module, data, stream);
        for (Running &other : running_)
            if (other.kernel == kernel.get()) return void(other.repeated = true);
        if (kernel->mark != journal_.mark()) start_test(*kernel, stream);

        if (running_.empty() && context.next_number > LAUNCH_NUMBERS / 4) {
            TRY(sanitizerMemset, context.memory, 0, bytes_, stream);
            context.next_number = 1;
        }
        if (running_.empty()) context.oldest = context.next_number;
        while (context.launches.size() <= running_.size())
            TRY(sanitizerAlloc, data.context, (void **)&context.launches.emplace_back(), sizeof(Launch));
        Running &running =
            running_.emplace_back(Running{kernel.get(), context.launches[running_.size()], kernel->launch});
        Launch &launch = running.launch;
        launch.shadow = context.shadow, launch.oldest = context.oldest, launch.first_slot = context.next_slot;
        if (context.next_number == LAUNCH_NUMBERS) launch.partly |= UNKNOWN_ORDER, context.next_number--;
        launch.number = context.next_number++;
        context.next_slot += data.gridDim_x * data.gridDim_y * data.gridDim_z;
        for (u32 size : {data.gridDim_x, data.gridDim_y, data.blockDim_x, data.blockDim_y})
            running.shape += std::to_string(size) + " ";
        TRY(sanitizerMemcpyHostToDeviceAsync, running.on_device, &launch, sizeof launch, stream);
        // Set for the launch instead, it would reach every node of a graph.
        TRY(sanitizerSetCallbackData, data.function, running.on_device);
    }

    // Each test tells anew what it ran and found.
    void start_test(Kernel &kernel, Sanitizer_StreamHandle stream) {
        kernel.mark = journal_.mark(), kernel.ran = kernel.program.code.sites, kernel.reported = {}, kernel.partly = 0;
        TRY(sanitizerMemcpyHostToDeviceAsync, kernel.launch.sites, kernel.ran.data(), kernel.ran.size(), stream);
        kernel.told = kernel.missed = false;
    }

    void end(Sanitizer_StreamHandle stream) {
        guarded([&] {
            if (!running_.empty() && sanitizerStreamSynchronize(stream))
                return journal_.write(journal_.mark(), "crash", running_[0].kernel->name);
            for (Running &running : running_) collect(running, stream);
        });
        running_.clear();
        turn_.unlock();
    }

    static std::string place_of(const Kernel &kernel, u32 site) {
        auto function = kernel.program.functions.rbegin();
        while (function->second > site) function++;
        return (function->second ? function->first : "") + "+" + std::to_string((site - function->second) * 16);
    }

    // A thread that was not followed may have set the shared memory that looks unset.
    static bool stands(const Report &report, u32 partly) {
        if (report.fault < UNSET) return !(partly & UNKNOWN_ORDER);
        return !report.shared || !(partly & (UNKNOWN_ORDER | CROWDED_OUT));
    }

    void collect(Running &running, Sanitizer_StreamHandle stream) {
        Kernel &kernel = *running.kernel;
        Launch &launch = running.launch;
        std::vector<u8> sites(kernel.ran.size());
        TRY(sanitizerMemcpyDeviceToHost, &launch, running.on_device, sizeof launch, stream);
        TRY(sanitizerMemcpyDeviceToHost, sites.data(), kernel.launch.sites, sites.size(), stream);
        if (running.repeated) launch.partly |= UNKNOWN_ORDER;
        for (const Report &report : launch.reports) {
            if (!report.key || !stands(report, launch.partly) || !kernel.reported.insert(report.key).second) continue;
            auto side = [&](auto access) {
                return place_of(kernel, access.site) + " " + std::to_string(access.thread) + " " +
                       std::to_string(access.kind);
            };
            journal_.write(kernel.mark, "fault", kernel.name, kernel.cubin, report.fault, report.shared, report.address,
                           ~report.lowest, running.shape, side(report.earlier), side(report.later));
        }
        std::string fresh;
        for (u32 site = 0; site < sites.size(); site++)
            if (sites[site] != kernel.ran[site]) fresh += place_of(kernel, site) + " ";
        // It was not watched if its first thread never called back, or if the calls made no sense and no access ran.
        const Code &code = kernel.program.code;
        const bool watched = launch.starts && !(launch.partly & ~code.partly & UNKNOWN_ORDER && sites == code.sites);
        if (!watched && !std::exchange(kernel.missed, true)) journal_.write(kernel.mark, "missed", kernel.name);
        if (watched && (!kernel.told || !fresh.empty() || launch.partly & ~kernel.partly))
            journal_.write(kernel.mark, "ran", kernel.name, kernel.cubin, launch.partly, fresh), kernel.told = true;
        kernel.ran = sites, kernel.partly |= launch.partly;
    }
};

// Never destroyed: programs launch kernels from their own destructors.
__attribute__((constructor)) void start() {
    if (getenv("GPUGATE_WITNESS") && getenv("GPUGATE_ACCESS_PATCH")) (new Tool)->subscribe();
}

}  // namespace
