/* Whether this processor can run the kernels. Like all of plan.c, it is compiled for any CPU.
 * X86_LEVEL is the level of the x86-64 psABI that the kernels need. */

#if X86_LEVEL > 1
#include <cpuid.h>

enum { EBX = 1, ECX = 2 };

static const struct {
    int level;
    const char *name;
    unsigned leaf, word, bit;
} cpu_features[] = {
    {2, "sse3", 1, ECX, 0},      {2, "ssse3", 1, ECX, 9},     {2, "cx16", 1, ECX, 13},
    {2, "sse4.1", 1, ECX, 19},   {2, "sse4.2", 1, ECX, 20},   {2, "popcnt", 1, ECX, 23},
    {2, "sahf", 0x80000001, ECX, 0},
    {3, "avx", 1, ECX, 28},      {3, "avx2", 7, EBX, 5},      {3, "fma", 1, ECX, 12},
    {3, "f16c", 1, ECX, 29},     {3, "movbe", 1, ECX, 22},    {3, "osxsave", 1, ECX, 27},
    {3, "bmi1", 7, EBX, 3},      {3, "bmi2", 7, EBX, 8},      {3, "lzcnt", 0x80000001, ECX, 5},
    {4, "avx512f", 7, EBX, 16},  {4, "avx512dq", 7, EBX, 17}, {4, "avx512cd", 7, EBX, 28},
    {4, "avx512bw", 7, EBX, 30}, {4, "avx512vl", 7, EBX, 31},
};

/* The name of a feature that is missing, or NULL. */
static const char *missing_feature(void) {
    for (size_t i = 0; i < sizeof cpu_features / sizeof *cpu_features; i++) {
        unsigned words[4] = {0};
        __get_cpuid_count(cpu_features[i].leaf, 0, &words[0], &words[1], &words[2], &words[3]);
        int present = words[cpu_features[i].word] >> cpu_features[i].bit & 1;
        if (cpu_features[i].level <= X86_LEVEL && !present) return cpu_features[i].name;
    }
    if (X86_LEVEL >= 3) { /* the system must also save the wide registers */
        unsigned saved, high, needed = X86_LEVEL == 3 ? 0x06 : 0xe6;
        __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
        if ((saved & needed) != needed) return "the system's support for its vector registers";
    }
    return NULL;
}
#else
static const char *missing_feature(void) { return NULL; }
#endif
