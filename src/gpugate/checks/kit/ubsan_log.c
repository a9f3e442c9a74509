// Beside ASan, GCC's UBSan runtime ignores log_path and prints to standard error, which test runners capture and
// throw away. Preloaded, this points it at a log just before its first report.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

static char *log_path;

__attribute__((constructor)) static void remember(void) { log_path = getenv("GPUGATE_UBSAN_LOG"); }

void __ubsan_on_report(void) {
    void *runtime = dlopen("libubsan.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void (*set_path)(const char *) = runtime ? dlsym(runtime, "__sanitizer_set_report_path") : NULL;
    if (set_path && log_path) set_path(log_path);
    log_path = NULL;
}
