/* What plan.c needs in order to run kernels. All of it is private to one export, or has its name,
 * but for three weak functions that stand in for Halide's runtime, so a program can link any number
 * of exports. */

#define _GNU_SOURCE
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WRONG_CPU = -1, WRONG_WEIGHTS = -2, NULL_POINTER = -3, NO_MEMORY = -4, KERNEL_FAILED = -5 };
enum { STOPPED = -6, WRONG_SIZES = -7 };

#include "cpu.h"
#include "quota.h"
#include "workers.h"

#define TRY(step)                    \
    do {                             \
        int failure = (step);        \
        if (failure) return failure; \
    } while (0)

/* Halide may read a vector past the end. */
static void *allocate(size_t size) { return aligned_alloc(128, (size + 255) / 128 * 128); }

#define FOR_KERNELS __attribute__((weak, visibility("hidden")))

FOR_KERNELS int halide_do_par_for(void *context, task_function *task, int first, int count,
                                  uint8_t *closure) {
    (void)context;
    return RUNTIME(in_parallel)(count > 1 ? ready_threads() : 1, task, first, count, closure);
}

FOR_KERNELS void *halide_malloc(void *context, size_t size) {
    (void)context;
    return allocate(size);
}

FOR_KERNELS void halide_free(void *context, void *memory) {
    (void)context;
    free(memory);
}

int RUNTIME(copy)(void **arguments);
int64_t RUNTIME(run)(const int64_t *words, char **slots, int64_t first);

typedef struct {
    const int64_t *words;
    int64_t end;
    int is_parallel;
    size_t slots, arena_bytes;
    const char *weights_header; /* the file's first bytes, which fix where each weight lies */
    size_t header_bytes, weights_bytes;
    const char *const *checks;
} plan_settings;

/* Writes the message, with `detail` for each {} in it, and returns the code. */
static int fail(int code, const char *message, const char *detail, char *error, size_t size) {
    if (!error || !size) return code;
    size_t used = 0;
    for (; *message && used + 1 < size; message++) {
        if (message[0] != '{' || message[1] != '}') {
            error[used++] = *message;
            continue;
        }
        for (const char *c = detail; *c && used + 1 < size; c++) error[used++] = *c;
        message++;
    }
    error[used] = '\0';
    return code;
}

/* Checks all that can be checked before any address is worked out. */
static int admit(const plan_settings *plan, const void *weights, size_t weights_bytes,
                 int has_arrays, char *error, size_t size) {
    static atomic_int cpu_is_fine; /* asking takes microseconds in a virtual machine */
    const char *missing = cpu_is_fine ? NULL : missing_feature();
    if (missing)
        return fail(WRONG_CPU,
                    "this CPU lacks {}, which the export was compiled to use. Export again on "
                    "this machine, or with target=\"x86-64\".",
                    missing, error, size);
    if (!cpu_is_fine) cpu_is_fine = 1;
    if (!weights || (uintptr_t)weights % 8 || weights_bytes != plan->weights_bytes ||
        memcmp(weights, plan->weights_header, plan->header_bytes))
        return fail(WRONG_WEIGHTS,
                    "the weights must be the contents of this export's weights.safetensors, at an "
                    "address that is a multiple of 8.",
                    "", error, size);
    return has_arrays ? 0 : fail(NULL_POINTER, "`inputs` or `outputs` is NULL.", "", error, size);
}

/* For the formulas of dynamic sizes. A double holds any valid size exactly, and cannot overflow. */
static inline double quotient(double a, double b) { return b != 0 ? floor(a / b) : 0; }
static inline double least(double a, double b) { return a < b ? a : b; }
static inline double most(double a, double b) { return a < b ? b : a; }

/* The arena if it is large enough, or else another. Its size lies just before it. */
static char *with_room(char *arena, size_t size) {
    if (arena && *(size_t *)(arena - 128) >= size) return arena;
    if (arena) free(arena - 128);
    if (!(arena = allocate(size + 128))) return NULL;
    *(size_t *)arena = size;
    return arena + 128;
}

/* Slot 0 is for the arena. `status` is where the plan leaves a failed check and its detail. */
static int execute(const plan_settings *plan, char **slots, const int64_t *status,
                   const volatile char *stop, char *error, size_t size) {
    static _Atomic(char *) spare_arena; /* kept, since fresh pages cost more than many kernels */
    for (size_t i = 1; i < plan->slots; i++)
        if (!slots[i] || !stop)
            return fail(NULL_POINTER, "an input or an output is NULL.", "", error, size);
    slots[0] = atomic_exchange(&spare_arena, NULL);
    int code = (slots[0] = with_room(slots[0], plan->arena_bytes)) ? 0 : NO_MEMORY;
    if (plan->is_parallel) ready_threads();
    for (int64_t at = 0; !code && (at = RUNTIME(run)(plan->words, slots, at)) != plan->end;)
        code = at < 0 ? ((int32_t)~at == NO_MEMORY ? NO_MEMORY : KERNEL_FAILED) : *stop ? STOPPED : 0;
    char *other = atomic_exchange(&spare_arena, slots[0]);
    if (other) free(other - 128);
    if (code == NO_MEMORY) return fail(code, "there is not enough memory.", "", error, size);
    if (code == STOPPED) return fail(code, "the call was stopped.", "", error, size);
    if (code) return fail(code, "a kernel failed.", "", error, size);
    if (!status[0]) return fail(0, "", "", error, size);
    char detail[24];
    snprintf(detail, sizeof detail, "%lld", (long long)status[1]);
    return fail((int)status[0], plan->checks[status[0] - 1], detail, error, size);
}
