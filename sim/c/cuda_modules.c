/* The simulated libcuda's modules, libraries and linker. Any image loads and has every name. As
 * a real driver may, it gives an unloaded module's handles out again. */
#include "driver.h"

#define MAX_MODULES 256
#define SLOT_BITS 32

/* For each module, 1 more than its lookups so far; 0 if it is not loaded. */
static uintptr_t lookups[MAX_MODULES];

static uintptr_t *slot_of(void *module) { return &lookups[((uintptr_t)module >> SLOT_BITS) % MAX_MODULES]; }

static uintptr_t load(void) {
    uintptr_t slot = 1;
    while (slot < MAX_MODULES - 1 && lookups[slot]) slot++;
    lookups[slot] = 1;
    return slot << SLOT_BITS;
}

static uintptr_t look_up(void *module) { return (uintptr_t)module + 0x100 * (*slot_of(module))++; }

static CUresult unload(void *module) {
    CUresult result = begin_call();
    if (!result) *slot_of(module) = 0;
    return result;
}

#define JIT_OPTIONS unsigned count, CUjit_option *options, void **values
#define LIBRARY_OPTIONS CUjit_option *jit_options, void **jit_values, unsigned jit_count, \
    CUlibraryOption *options, void **values, unsigned count

CALL(EXPORT, cuModuleLoad, GIVE(module, load()), CUmodule *module, const char *path);
CALL(EXPORT, cuModuleLoadData, GIVE(module, load()), CUmodule *module, const void *image);
CALL(EXPORT, cuModuleLoadDataEx, GIVE(module, load()), CUmodule *module, const void *image,
     JIT_OPTIONS);
CALL(EXPORT, cuModuleLoadFatBinary, GIVE(module, load()), CUmodule *module, const void *image);
CALL(EXPORT, cuModuleGetFunction, GIVE(function, look_up(module)), CUfunction *function,
     CUmodule module, const char *name);
CALL(EXPORT, cuModuleUnload, unload(module), CUmodule module);

CALL(EXPORT, cuLibraryLoadData, GIVE(library, load()), CUlibrary *library, const void *image,
     LIBRARY_OPTIONS);
CALL(EXPORT, cuLibraryLoadFromFile, GIVE(library, load()), CUlibrary *library, const char *path,
     LIBRARY_OPTIONS);
CALL(EXPORT, cuLibraryGetKernel, GIVE(kernel, look_up(library)), CUkernel *kernel,
     CUlibrary library, const char *name);
CALL(EXPORT, cuKernelGetFunction, GIVE(function, (uintptr_t)kernel + 8), CUfunction *function,
     CUkernel kernel);
CALL(EXPORT, cuLibraryGetModule, GIVE(module, (uintptr_t)library + 16), CUmodule *module,
     CUlibrary library);
CALL(EXPORT, cuLibraryUnload, unload(library), CUlibrary library);

#define DATA CUlinkState link, CUjitInputType type, void *data, size_t size, const char *name
#define FILE_NAMED CUlinkState link, CUjitInputType type, const char *path
CALL(EXPORT, cuLinkCreate_v2, GIVE(link, new_handle()), JIT_OPTIONS, CUlinkState *link);
CALL(EXPORT, cuLinkAddData, begin_call(), DATA, JIT_OPTIONS);
CALL(EXPORT, cuLinkAddData_v2, begin_call(), DATA, JIT_OPTIONS);
CALL(EXPORT, cuLinkAddFile, begin_call(), FILE_NAMED, JIT_OPTIONS);
CALL(EXPORT, cuLinkAddFile_v2, begin_call(), FILE_NAMED, JIT_OPTIONS);
CALL(EXPORT, cuLinkComplete, begin_call(), CUlinkState link, void **image, size_t *size);
CALL(EXPORT, cuLinkDestroy, begin_call(), CUlinkState link);
