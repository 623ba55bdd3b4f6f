/* A stand-in for libcuda that runs no kernel. It prints what it is asked to do, and refuses what the driver would.
 *
 * MOCK_WORDS lists the number of parameter words of each launch, and MOCK_MAPS how many of those are tensor maps'.
 * MOCK_FAIL names a call that fails, with MOCK_ERROR. With MOCK_FAULT, launches leave that instruction's number in
 * their fault record. Stream 0x5002 is in a capture. Device memory reads as MOCK_READS ones, and then as zeros.
 */
#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t word;
enum { CONTEXT = 0xC000, CAPTURING = 0x5002, POOL = 0x9000, RELAXED = 2 };
static word current, pushed, modules, constants, *record;
static int mode, launches, reads;

static long setting(const char *name, int k) {
    char *text = getenv(name);
    long found = 0;
    while (text && k-- >= 0) found = strtol(text, &text, 10);
    return found;
}

#define FAILS if (getenv("MOCK_FAIL") && !strcmp(getenv("MOCK_FAIL"), __func__)) return setting("MOCK_ERROR", 0)
#define CALL FAILS; assert(current == CONTEXT)
#define SETUP CALL; assert(mode == RELAXED)

__attribute__((destructor)) static void balanced(void) { assert(!pushed && !mode); }

int cuInit(unsigned flags) { FAILS; return flags; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDevicePrimaryCtxRetain(word *context, int device) { *context = CONTEXT; return device; }
int cuCtxGetCurrent(word *context) { *context = current; return 0; }
int cuCtxGetDevice(int *device) { CALL; *device = 3; return 0; }
int cuCtxGetId(word context, word *id) { assert(context == CONTEXT); *id = 7; return 0; }
int cuCtxPushCurrent_v2(word context) { current = context; pushed++; return 0; }
int cuCtxPopCurrent_v2(word *context) { *context = current; current = 0; pushed--; return 0; }
int cuStreamGetCtx(word stream, word *context) { assert(stream > 2); *context = CONTEXT; return 0; }
int cuStreamCreate(word *stream, unsigned flags) { SETUP; *stream = 0x5009; return flags != 1; }
int cuStreamDestroy_v2(word stream) { return stream != 0x5009; }
int cuStreamIsCapturing(word stream, int *status) { CALL; *status = stream == CAPTURING; return 0; }
int cuStreamSynchronize(word stream) { CALL; assert(stream != CAPTURING); printf("wait %lu\n", stream); return 0; }
int cuThreadExchangeStreamCaptureMode(int *other) { int old = mode; mode = *other; *other = old; return 0; }

int cuModuleLoadData(word *module, const char *image) {
    SETUP;
    assert(!memcmp(image, "\177ELF", 4));
    printf("load %lu\n", *module = ++modules);
    return 0;
}
int cuModuleGetFunction(const char **function, word module, const char *name) { SETUP; *function = name; return !module; }
int cuFuncSetAttribute(const char *function, int attribute, int value) {
    SETUP;
    printf("attribute %s %d %d\n", function, attribute, value);
    return 0;
}

int cuMemAlloc_v2(word *address, size_t size) { SETUP; *address = ++constants << 36; return !size; }
int cuMemAllocAsync(word *address, size_t size, word stream) {
    CALL;
    printf("allocate %zu %lu\n", size, stream);
    *address = 1ul << 42;
    return 0;
}
int cuMemAllocFromPoolAsync(word *address, size_t size, word pool, word stream) {
    FAILS;
    assert(pool == POOL);
    return cuMemAllocAsync(address, size, stream);
}
int cuMemFreeAsync(word address, word stream) { CALL; printf("free %lu %lu\n", address, stream); return 0; }
int cuMemPoolCreate(word *pool, const int *properties) {
    SETUP;
    assert(!memcmp(properties, (int[22]){1, 0, 1, 3}, 88));
    *pool = POOL;
    return 0;
}
int cuMemPoolSetAttribute(word pool, int attribute, word *value) { SETUP; return pool != POOL || attribute != 4 || !*value; }
int cuMemHostAlloc(void **host, size_t size, unsigned flags) { SETUP; *host = memset(malloc(size), 1, size); return flags != 2; }
int cuMemHostGetDevicePointer_v2(word *address, word host, unsigned flags) { SETUP; *address = ~host; return flags; }
int cuMemcpyHtoDAsync_v2(word target, const unsigned char *source, size_t size, word stream) {
    CALL;
    printf("upload %lu %lu ", target, stream);
    while (size--) printf("%02x", *source++);
    return puts("") < 0;
}
int cuMemcpyDtoHAsync_v2(void *target, word source, size_t size, word stream) {
    CALL;
    printf("download %lu %zu %lu\n", source, size, stream);
    memset(target, reads++ < setting("MOCK_READS", 0), size);
    return 0;
}
int cuMemcpyDtoDAsync_v2(word target, word source, size_t size, word stream) {
    CALL;
    return printf("copy %lu %lu %zu %lu\n", target, source, size, stream) < 0;
}

/* Each word of the map is a hash of all that it was made from. */
int cuTensorMapEncodeTiled(word *map, int type, unsigned rank, word address, const word *extents, const word *pitches,
                           const unsigned *box, const unsigned *steps, int interleave, int swizzle, int l2, int fill) {
    word hash = address, numbers[] = {type, rank, interleave, swizzle, l2, fill};
    assert((word)map % 64 == 0 && address % 16 == 0);
    for (int k = 0; k < 6; k++) hash = hash * 1000003 + numbers[k];
    for (unsigned k = 0; k < rank; k++)
        hash = (((hash * 1000003 + extents[k]) * 1000003 + (k ? pitches[k - 1] : 0)) * 1000003 + box[k]) * 3 + steps[k];
    for (int k = 0; k < 16; k++) map[k] = hash + k;
    return 0;
}

struct configuration { unsigned sizes[7]; word stream; void *attributes; unsigned count; };

int cuLaunchKernelEx(const struct configuration *how, const char *function, word **parameters, void *extra) {
    CALL;
    assert(!how->attributes && !how->count && !extra);
    long words = setting("MOCK_WORDS", launches), plain = words - setting("MOCK_MAPS", launches);
    launches++;
    printf("launch %s %lu", function, how->stream);
    for (int k = 0; k < 7; k++) printf(" %u", how->sizes[k]);
    for (long k = 0; k < words; k++) printf(" %lu", k < plain ? *parameters[k] : parameters[plain][k - plain]);
    if (setting("MOCK_FAULT", 0) && *parameters[4] >> 63) {
        record = (word *)~*parameters[4];
        record[0] = *parameters[5], record[1] = setting("MOCK_FAULT", 0);
    }
    return puts("") < 0;
}
