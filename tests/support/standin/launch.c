// fakegpu-launch NAME...: what fakegpu.launch does, in a program bound directly to the driver.
#include <stdio.h>
#include <string.h>

typedef unsigned long Word;
int cuInit(unsigned), cuDevicePrimaryCtxRetain(Word *, int), cuCtxSetCurrent(Word), cuCtxSynchronize(void);
int cuModuleLoadData(Word *, const void *), cuModuleGetFunction(Word *, Word, const char *);
int cuMemAlloc_v2(Word *, size_t), cuMemFree_v2(Word);
int cuLaunchKernel(Word, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Word, void **, void **);

enum { BYTES = 120 };

#define CHECK(call) \
    if ((result = call)) return fprintf(stderr, "%s failed with error %d\n", #call, result), 1

int main(int count, char **names) {
    int result;
    Word context, module, function, buffer, offset;
    void *arguments[] = {&buffer, &offset};
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuModuleLoadData(&module, ""));
    for (int i = 1; i < count; i++) {
        offset = strstr(names[i], "overrun") ? 4096 : strstr(names[i], "oob_write") ? BYTES : 0;
        CHECK(cuModuleGetFunction(&function, module, names[i]));
        CHECK(cuMemAlloc_v2(&buffer, BYTES));
        CHECK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, 0, arguments, NULL));
        CHECK(cuCtxSynchronize());
        CHECK(cuMemFree_v2(buffer));
    }
    return 0;
}
