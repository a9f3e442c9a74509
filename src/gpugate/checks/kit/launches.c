// Every entry point that starts a kernel. A launch counts only once the driver has accepted it.
#include "kit.h"

enum { SHARED_UNKNOWN = 1 };

bool is_capturing(Word stream) {
    int status = 0;
    return !CU(cuStreamIsCapturing, stream, &status) && status;
}

// A blocking launch returns its own kernel's fault, so the first to return one counts. Later ones ran nothing.
static bool is_first_fault(int result) {
    static bool faulted;
    bool fault = is_fault(result);
    return !__atomic_exchange_n(&faulted, fault, __ATOMIC_RELAXED) && fault;
}

static int start(Call *call, Launch launch) { return fence_on ? fenced_launch(call, &launch) : forward(call); }

static void count(Word handle, unsigned dynamic_shared) {
    Use use = use_of(handle, dynamic_shared);
    count_launch(use.kernel, use.shared);
}

static int launch_kernel(Call *call, Word handle, unsigned dynamic_shared, Word stream, Word arguments) {
    stream = stream_of(call, stream);
    int result = start(call, (Launch){fence_on ? kernel_of(handle) : NULL, handle, stream, (void **)arguments});
    if (is_first_fault(result)) count(handle, SHARED_UNKNOWN);
    if (!result && !is_capturing(stream)) count(handle, dynamic_shared);
    return result;
}

static int launch_plain(Call *call) { return launch_kernel(call, call->a[0], call->a[7], call->a[8], call->a[9]); }
static int launch_legacy(Call *call) { return launch_kernel(call, call->a[0], SHARED_UNKNOWN, 0, 0); }
static int launch_legacy_async(Call *call) { return launch_kernel(call, call->a[0], SHARED_UNKNOWN, call->a[3], 0); }

static int launch_configured(Call *call) {
    const LaunchConfig *config = (const LaunchConfig *)call->a[0];
    return config ? launch_kernel(call, call->a[1], config->shared, config->stream, call->a[2]) : forward(call);
}

static int launch_on_devices(Call *call) {
    const DeviceLaunch *launches = (const DeviceLaunch *)call->a[0];
    int result = forward(call);
    for (unsigned i = 0; !result && i < (unsigned)call->a[1]; i++) count(launches[i].function, launches[i].shared);
    return result;
}

static int launch_graph(Call *call) {
    Word graph = call->a[0], stream = stream_of(call, call->a[1]);
    int result = start(call, (Launch){fence_on ? only_kernel_of(graph) : NULL, .stream = stream});
    if (is_first_fault(result) || (!result && !is_capturing(stream))) count_graph(graph);
    return result;
}

const Hook launch_hooks[] = {
    {"cuLaunchKernel", launch_plain},
    {"cuLaunchKernelEx", launch_configured},
    {"cuLaunchCooperativeKernel", launch_plain},
    {"cuLaunchCooperativeKernelMultiDevice", launch_on_devices},
    {"cuLaunch", launch_legacy},
    {"cuLaunchGrid", launch_legacy},
    {"cuLaunchGridAsync", launch_legacy_async},
    {"cuGraphLaunch", launch_graph},
    {0},
};
