// The loader's entry points, and the list of the parts of libgpugate.so.
//
// Includes and calls point one way: routing/ <- witness/ <- disturbance/ <- a folder for each check <- this file.
// To add a check, give it a folder that defines a Part, and a line in the list below.
#include "witness/witness.h"

// A driver call passes through the parts in this order. The witness is before the checks, so it sees what the program sees.
#define PARTS(PART)      \
    PART(stack_part)     \
    PART(library_part)   \
    PART(children_part)  \
    PART(case_part)      \
    PART(image_part)     \
    PART(module_part)    \
    PART(kernel_part)    \
    PART(graph_part)     \
    PART(launch_part)    \
    PART(trait_part)     \
    PART(trace_part)     \
    PART(hostsan_part)   \
    PART(variable_part)  \
    PART(managed_part)   \
    PART(racecheck_part) \
    PART(initcheck_part) \
    PART(unpool_part)    \
    PART(fence_part)     \
    PART(turn_part)      \
    PART(poison_part)    \
    PART(streamcheck_part)

#define DECLARATION(part) extern const Part part;
#define ADDRESS(part) &part,
#define EXPORTED __attribute__((visibility("default")))

PARTS(DECLARATION)
static const Part *const parts[] = {PARTS(ADDRESS)};
_Static_assert(COUNT(parts) < MAX_LAYERS, "Raise MAX_LAYERS.");
static bool wanted;

EXPORTED unsigned la_version(unsigned version) {
    if ((wanted = open_folder())) start_routing(parts, COUNT(parts), count_call);
    for (size_t i = 0; wanted && i < COUNT(parts); i++)
        if (parts[i]->configure) parts[i]->configure();
    return version < LAV_CURRENT ? version : LAV_CURRENT;
}

EXPORTED unsigned la_objopen(struct link_map *object, Lmid_t space, uintptr_t *cookie) {
    *cookie = (uintptr_t)object;
    if (wanted) route_object(object, space);
    for (size_t i = 0; wanted && i < COUNT(parts); i++)
        if (parts[i]->loaded) parts[i]->loaded(object);
    return 0;
}

EXPORTED unsigned la_objclose(uintptr_t *cookie) {
    unroute_object((Object *)*cookie), forget_library((Object *)*cookie);
    return 0;
}
