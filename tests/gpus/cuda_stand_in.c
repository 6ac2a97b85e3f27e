/* A stand-in for NVIDIA's driver, on which IREE's and Halide's own runtimes run.
 *
 * It has two devices, whose memory is the host's. Copies happen at once, and kernels do nothing.
 * It is as strict as the driver about each thread's current context and about forks, and stricter
 * about using one device's objects in the other's context. Tests read what it saw from `seen`.
 *
 * Some functions are declared without the trailing parameters that they ignore.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK, INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, INVALID_DEVICE = 101,
       INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_FOUND = 500, LAUNCH_FAILED = 719 };
enum { DEVICES = 2, HOST = -1, WRITE_COMBINED = 4, DEPTH = 64 };
#define MEMORY ((size_t)1 << 30) /* the largest allocation */

struct {
    _Atomic long refused;                    /* calls with no context, or the wrong one */
    _Atomic long uploads, downloads;         /* copies between the host and a device */
    _Atomic long uploaded, downloaded;       /* their bytes */
    _Atomic long uncached_downloads;         /* into write-combined memory, which is slow to read */
    _Atomic long modules;                    /* that are loaded */
    _Atomic long allocations[DEVICES], bytes_held[DEVICES], launches[DEVICES];
} seen;
int broken; /* set it, and from then on a kernel has failed */

/* A context, a stream, an event, a module, a function or a pool. */
typedef struct { int device; } Handle;
typedef struct Block { char *start; size_t size; int device; unsigned flags; struct Block *next; } Block;

static Handle handles[DEVICES] = {{0}, {1}};
static _Thread_local Handle *stack[DEPTH];
static _Thread_local int depth;
static Block *blocks;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t process;

static int refuse(const char *function, int error) {
    fprintf(stderr, "the stand-in refuses %s: error %d\n", function, error);
    seen.refused++;
    return error;
}

#define CURRENT (depth ? stack[depth - 1] : NULL)
#define STARTED if (process != getpid()) return NOT_INITIALIZED
#define IN_CONTEXT STARTED; if (!CURRENT) return refuse(__func__, INVALID_CONTEXT)
#define OWNS(handle) IN_CONTEXT; if (handle && handle != CURRENT) return refuse(__func__, INVALID_HANDLE)
#define WORKING if (broken) return LAUNCH_FAILED

/* Devices and contexts */

int cuInit(unsigned flags) { if (!process) process = getpid(); STARTED; return OK; }
int cuDriverGetVersion(int *version) { *version = 12040; return OK; }
int cuDeviceGetCount(int *count) { STARTED; *count = DEVICES; return OK; }
int cuDeviceGet(int *device, int n) { STARTED; *device = n; return n < DEVICES ? OK : INVALID_DEVICE; }
int cuDeviceGetName(char *name, int size, int n) { snprintf(name, size, "Stand-in %d", n); return OK; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, device + 1, 16); return OK; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case 1: case 2: case 3: *value = 1024; break; /* the threads of a block */
    case 4: *value = 64; break;
    case 8: case 97: *value = 48 << 10; break;    /* its shared memory */
    case 75: *value = 8; break;                   /* compute capability 8.1 */
    default: *value = 1;                          /* it has every feature */
    }
    return OK;
}

int cuGetErrorName(int error, const char **name) {
    *name = error == INVALID_CONTEXT   ? "CUDA_ERROR_INVALID_CONTEXT"
            : error == INVALID_HANDLE  ? "CUDA_ERROR_INVALID_HANDLE"
            : error == OUT_OF_MEMORY   ? "CUDA_ERROR_OUT_OF_MEMORY"
            : error == NOT_INITIALIZED ? "CUDA_ERROR_NOT_INITIALIZED"
            : error == LAUNCH_FAILED   ? "CUDA_ERROR_LAUNCH_FAILED"
                                       : "CUDA_ERROR_UNKNOWN";
    return OK;
}
int cuGetErrorString(int error, const char **text) { return cuGetErrorName(error, text); }

int cuDevicePrimaryCtxRetain(Handle **context, int n) { STARTED; *context = &handles[n]; return OK; }
int cuDevicePrimaryCtxRelease(int device) { STARTED; return OK; }
int cuCtxGetCurrent(Handle **context) { STARTED; *context = CURRENT; return OK; }
int cuCtxGetDevice(int *device) { IN_CONTEXT; *device = CURRENT->device; return OK; }
int cuCtxGetApiVersion(Handle *context, unsigned *version) { *version = 3020; return OK; }
int cuCtxSynchronize(void) { IN_CONTEXT; WORKING; return OK; }
int cuCtxDestroy(Handle *context) { STARTED; return OK; }
int cuProfilerStop(void) { STARTED; return OK; }

int cuCtxPushCurrent(Handle *context) {
    STARTED;
    if (!context || depth == DEPTH) return refuse(__func__, INVALID_VALUE);
    stack[depth++] = context;
    return OK;
}
int cuCtxPopCurrent(Handle **context) { IN_CONTEXT; if (context) *context = CURRENT; depth--; return OK; }
int cuCtxSetCurrent(Handle *context) {
    STARTED;
    if (depth) depth--;
    return context ? cuCtxPushCurrent(context) : OK;
}
int cuCtxCreate(Handle **context, unsigned flags, int n) { return cuCtxPushCurrent(*context = &handles[n]); }

/* Memory */

static int allocate(void **start, size_t size, int device, unsigned flags) {
    if (size > MEMORY) return OUT_OF_MEMORY;
    Block *block = malloc(sizeof *block);
    *start = memset(aligned_alloc(256, (size + 255) / 256 * 256), 0, size);
    pthread_mutex_lock(&lock);
    *block = (Block){*start, size, device, flags, blocks};
    blocks = block;
    pthread_mutex_unlock(&lock);
    if (device != HOST) {
        seen.allocations[device]++;
        seen.bytes_held[device] += size;
    }
    return OK;
}

/* The block that holds an address. Memory that the driver did not allocate is the host's. */
static Block find(const void *address, int forget) {
    Block found = {.device = HOST};
    pthread_mutex_lock(&lock);
    for (Block **link = &blocks, *block; (block = *link); link = &block->next)
        if ((uintptr_t)address - (uintptr_t)block->start < block->size) {
            found = *block;
            if (forget) *link = block->next, free(block);
            break;
        }
    pthread_mutex_unlock(&lock);
    return found;
}

static int is_foreign(Block block) { return block.device != HOST && block.device != CURRENT->device; }

int cuMemAlloc(void **start, size_t size) { IN_CONTEXT; return allocate(start, size, CURRENT->device, 0); }
int cuMemAllocManaged(void **start, size_t size) { return cuMemAlloc(start, size); }
int cuMemHostAlloc(void **start, size_t size, unsigned flags) { IN_CONTEXT; return allocate(start, size, HOST, flags); }
int cuMemHostGetDevicePointer(void **pointer, void *host) { IN_CONTEXT; *pointer = host; return OK; }
int cuMemHostRegister(void) { IN_CONTEXT; return OK; }
int cuMemHostUnregister(void) { IN_CONTEXT; return OK; }
int cuMemPrefetchAsync(void) { IN_CONTEXT; return OK; }
int cuMemPoolCreate(Handle **pool) { IN_CONTEXT; *pool = CURRENT; return OK; }
int cuMemPoolSetAttribute(Handle *pool) { OWNS(pool); return OK; }
int cuMemPoolDestroy(Handle *pool) { STARTED; return OK; }
int cuMemAllocFromPoolAsync(void **start, size_t size, Handle *pool) { OWNS(pool); return cuMemAlloc(start, size); }

int cuMemFree(void *start) {
    IN_CONTEXT;
    WORKING;
    Block block = find(start, 0);
    if (block.start != start || is_foreign(block)) return refuse(__func__, INVALID_VALUE);
    if (block.device != HOST) seen.bytes_held[block.device] -= block.size;
    free(find(start, 1).start);
    return OK;
}
int cuMemFreeHost(void *start) { return cuMemFree(start); }
int cuMemFreeAsync(void *start, Handle *stream) { OWNS(stream); return cuMemFree(start); }

int cuMemcpyAsync(void *to, const void *from, size_t size, Handle *stream) {
    OWNS(stream);
    WORKING;
    Block target = find(to, 0), source = find(from, 0);
    if (is_foreign(target) || is_foreign(source)) return refuse(__func__, INVALID_VALUE);
    if (source.device == HOST && target.device != HOST) {
        seen.uploads++;
        seen.uploaded += size;
    }
    if (source.device != HOST && target.device == HOST) {
        seen.downloads++;
        seen.downloaded += size;
        if (target.flags & WRITE_COMBINED) seen.uncached_downloads++;
    }
    memmove(to, from, size);
    return OK;
}
static int copy(void *to, const void *from, size_t size) { return cuMemcpyAsync(to, from, size, NULL); }

#define FILL(name, type) \
    int name(type *to, type value, size_t count, Handle *stream) { \
        OWNS(stream); \
        while (count--) to[count] = value; \
        return OK; \
    }
FILL(cuMemsetD8Async, uint8_t)
FILL(cuMemsetD16Async, uint16_t)
FILL(cuMemsetD32Async, uint32_t)

/* Streams, events and kernels */

static int create(Handle **handle) { IN_CONTEXT; *handle = CURRENT; return OK; }
static int use(Handle *handle) { OWNS(handle); return OK; }
static int await(Handle *handle) { STARTED; WORKING; return OK; } /* needs no context */
int cuEventRecord(Handle *event, Handle *stream) { OWNS(event); OWNS(stream); return OK; }
int cuModuleLoadData(Handle **module) { IN_CONTEXT; seen.modules++; return create(module); }
int cuModuleUnload(Handle *module) { OWNS(module); seen.modules--; return OK; }
int cuModuleGetFunction(Handle **function, Handle *module) { OWNS(module); return create(function); }

int cuLaunchHostFunc(Handle *stream, void (*function)(void *), void *argument) {
    OWNS(stream);
    function(argument);
    return OK;
}

int cuLaunchKernel(Handle *function, unsigned x, unsigned y, unsigned z, unsigned a, unsigned b,
                   unsigned c, unsigned shared, Handle *stream) {
    OWNS(function);
    OWNS(stream);
    WORKING;
    if (!x || !y || !z || y > 65535 || z > 65535 || a * b * c > 1024 || shared > 48 << 10)
        return refuse(__func__, INVALID_VALUE);
    seen.launches[CURRENT->device]++;
    return OK;
}

/* Other names. Halide looks each one up by its version's suffix, and IREE asks cuGetProcAddress. */

static int unwritten(void) { return refuse("a function that it lacks", NOT_FOUND); }

#define SAME(name, function) __typeof__(function) name __attribute__((alias(#function)));
SAME(cuStreamCreate, create) SAME(cuStreamDestroy, use) SAME(cuStreamWaitEvent, use)
SAME(cuEventCreate, create) SAME(cuEventDestroy, use) SAME(cuFuncSetAttribute, use)
SAME(cuStreamSynchronize, await) SAME(cuEventSynchronize, await) SAME(cuEventQuery, await)
SAME(cuModuleLoadDataEx, cuModuleLoadData)
SAME(cuCtxCreate_v2, cuCtxCreate) SAME(cuCtxDestroy_v2, cuCtxDestroy)
SAME(cuCtxPushCurrent_v2, cuCtxPushCurrent) SAME(cuCtxPopCurrent_v2, cuCtxPopCurrent)
SAME(cuMemAlloc_v2, cuMemAlloc) SAME(cuMemFree_v2, cuMemFree)
SAME(cuMemcpyHtoD_v2, copy) SAME(cuMemcpyDtoH_v2, copy) SAME(cuMemcpyDtoD_v2, copy)
SAME(cuMemcpyHtoDAsync, cuMemcpyAsync) SAME(cuMemcpyHtoDAsync_v2, cuMemcpyAsync)
SAME(cuMemcpyDtoHAsync_v2, cuMemcpyAsync) SAME(cuMemcpyDtoDAsync_v2, cuMemcpyAsync)
SAME(cuDeviceTotalMem_v2, unwritten) SAME(cuMemcpy3D_v2, unwritten)
SAME(cuPointerGetAttribute, unwritten)

int cuGetProcAddress(const char *name, void **function) {
    void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (!(*function = dlsym(self, name))) *function = unwritten;
    return OK;
}
