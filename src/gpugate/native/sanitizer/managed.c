// memcheck calls any kernel's access to managed memory that is attached to the host out of bounds. CUDA allows it if
// the GPU has concurrent managed access, where the two attachments mean the same. So there memcheck is told the other.
#include "../witness/witness.h"

static bool attaching_globally;

static void configure_managed(void) { attaching_globally = getenv("GPUGATE_ATTACH_GLOBALLY"); }

static bool has_concurrent_access(void) {
    int devices = 0, concurrent = !CU(cuDeviceGetCount, &devices);
    while (concurrent && devices--)
        if (CU(cuDeviceGetAttribute, &concurrent, ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, devices)) return false;
    return concurrent;
}

static int attach_globally(Call *call, Word *flags) {
    if ((unsigned)*flags == ATTACH_TO_HOST && has_concurrent_access()) *flags = ATTACH_GLOBALLY;
    return forward(call);
}

static int allocate_attached(Call *call) { return attach_globally(call, &call->a[2]); }
static int change_attachment(Call *call) { return attach_globally(call, &call->a[3]); }

static const Hook managed_hooks[] = {
    {"cuMemAllocManaged", allocate_attached}, {"cuStreamAttachMemAsync", change_attachment}, {0}};
const Part managed_part = {managed_hooks, .on = &attaching_globally, .configure = configure_managed};
