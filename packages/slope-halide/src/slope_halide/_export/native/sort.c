/* The first indices of a stable sort of each row. NaN is the largest, and the zeros are equal. */

typedef struct {
    uint64_t key;
    int64_t index;
} sort_entry;

typedef struct {
    int64_t rows, length, count, bytes, is_signed, descending;
    uint64_t infinity; /* its bits, or 0 for integers */
} sort_settings;

/* An unsigned number that is in the same order as the element. */
static inline uint64_t sort_key(const char *element, const sort_settings *how) {
    uint64_t bits = 0, sign = (uint64_t)1 << (8 * how->bytes - 1);
    memcpy(&bits, element, (size_t)how->bytes);
    if (how->infinity) {
        uint64_t size = bits & (sign - 1);
        bits = size > how->infinity ? UINT64_MAX : bits & sign ? sign - size : sign + size;
    } else if (how->is_signed) {
        bits ^= sign;
    }
    return how->descending ? ~bits : bits;
}

static inline int sorts_before(sort_entry a, sort_entry b) {
    return a.key != b.key ? a.key < b.key : a.index < b.index;
}

/* Puts an entry at `at` or below it, in a heap whose root sorts last. */
static inline void sift(sort_entry *heap, int64_t size, int64_t at, sort_entry entry) {
    for (int64_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && sorts_before(heap[child], heap[child + 1]);
        if (!sorts_before(entry, heap[child])) break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

/* A heap holds the best `count` so far, so a few of many take one pass. */
static int argsort(void *const *arrays, const int64_t *settings) {
    const char *x = arrays[0];
    sort_settings how;
    memcpy(&how, settings, sizeof how);
    if (!how.rows || !how.count) return 0;
    sort_entry *heap = malloc((size_t)how.count * sizeof *heap);
    if (!heap) return NO_MEMORY;
    int64_t *indices = arrays[1];
    for (int64_t row = 0; row < how.rows; row++, indices += how.count) {
        for (int64_t i = 0; i < how.count; i++, x += how.bytes)
            heap[i] = (sort_entry){sort_key(x, &how), i};
        for (int64_t i = how.count / 2; i--;) sift(heap, how.count, i, heap[i]);
        for (int64_t i = how.count; i < how.length; i++, x += how.bytes) {
            sort_entry entry = {sort_key(x, &how), i};
            if (sorts_before(entry, heap[0])) sift(heap, how.count, 0, entry);
        }
        for (int64_t left = how.count; left--;) {
            indices[left] = heap[0].index;
            sift(heap, left, 0, heap[left]);
        }
    }
    free(heap);
    return 0;
}
