/* What the tests' C programs share. After start_gpu(), arrays are placed on the first GPU. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(x) do { if (!(x)) { fprintf(stderr, "line %d: %s\n", __LINE__, #x); exit(1); } } while (0)
#define CU(name, ...) REQUIRE(((int (*)(uint64_t, ...))dlsym(driver, name))((uint64_t)__VA_ARGS__) == 0)

static void *driver, *own_stream;

static inline void *start_gpu(void) {
    int device;
    void *context;
    REQUIRE(driver = dlopen("libcuda.so.1", RTLD_NOW));
    CU("cuInit", 0);
    CU("cuDeviceGet", &device, 0);
    CU("cuDevicePrimaryCtxRetain", &context, device);
    CU("cuCtxSetCurrent", context);
    CU("cuStreamCreate", &own_stream, 1);
    return own_stream;
}

/* A copy, which starts `shift` bytes past an aligned address. */
static inline void *placed(const void *data, size_t size, size_t shift) {
    char *memory;
    if (!driver) return memcpy((char *)aligned_alloc(64, (size + shift) / 64 * 64 + 64) + shift, data, size);
    CU("cuMemAlloc_v2", &memory, size + shift + 1);
    CU("cuMemcpyHtoD_v2", (memory + shift), data, size);
    CU("cuCtxSynchronize", 0);
    return memory + shift;
}

static inline void *fetched(void *array, size_t size) {
    if (!driver) return array;
    void *host = malloc(size + 1);
    CU("cuStreamSynchronize", own_stream);
    CU("cuMemcpyDtoH_v2", host, array, size);
    return host;
}

static inline void *receive(size_t size, size_t shift) {
    void *data = malloc(size + 1);
    REQUIRE(fread(data, 1, size, stdin) == size);
    return placed(data, size, shift);
}

static inline void deliver(void *array, size_t size) { fwrite(fetched(array, size), 1, size, stdout); }
