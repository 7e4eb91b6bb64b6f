/* The order of an array of ranks, by a radix sort from the leading bits. Hashes are sorted after about one pass. */
#include "core.h"

enum { FEW = 24, MAX_DIGIT_BITS = 17 };

typedef struct {
    const uint8_t *ranks;
    int64_t *spare; /* as long as the positions */
} Sorter;

static inline int64_t rank_at(const uint8_t *ranks, int64_t position) {
    int64_t rank;
    memcpy(&rank, ranks + 8 * position, 8);
    return rank;
}

static inline int bit_length(uint64_t number) { return 64 - __builtin_clzll(number); }

/* Quick where no position is far from its place. */
static void sort_by_insertion(const uint8_t *ranks, int64_t *positions, size_t count) {
    for (size_t next = 1; next < count; next++) {
        int64_t position = positions[next], rank = rank_at(ranks, position);
        size_t at = next;
        for (; at > 0 && rank_at(ranks, positions[at - 1]) > rank; at--) positions[at] = positions[at - 1];
        positions[at] = position;
    }
}

/* Leaves each position fewer than FEW steps from its place. False if memory runs out. */
static bool sort_roughly(const Sorter *sorter, int64_t *positions, size_t count) {
    if (count <= FEW) return true;
    const uint8_t *ranks = sorter->ranks;
    int64_t lowest = INT64_MAX, highest = INT64_MIN;
    bool is_sorted = true;
    for (size_t i = 0; i < count; i++) {
        int64_t rank = rank_at(ranks, positions[i]);
        is_sorted &= rank >= highest;
        lowest = rank < lowest ? rank : lowest;
        highest = rank > highest ? rank : highest;
    }
    if (is_sorted) return true;

    /* A rank's digit is the leading bits of its distance from the lowest. */
    int digit_bits = bit_length(count) < MAX_DIGIT_BITS ? bit_length(count) : MAX_DIGIT_BITS;
    uint64_t base = (uint64_t)lowest, spread = (uint64_t)highest - base;
    int shift = bit_length(spread) > digit_bits ? bit_length(spread) - digit_bits : 0;
    size_t digits = (size_t)(spread >> shift) + 1, *places = calloc(digits + 1, sizeof *places);
    if (!places) return false;
    for (size_t i = 0; i < count; i++) places[(((uint64_t)rank_at(ranks, positions[i]) - base) >> shift) + 1]++;
    for (size_t digit = 0; digit < digits; digit++) places[digit + 1] += places[digit];
    for (size_t i = 0; i < count; i++) {
        sorter->spare[places[((uint64_t)rank_at(ranks, positions[i]) - base) >> shift]++] = positions[i];
    }
    memcpy(positions, sorter->spare, count * sizeof *positions);

    bool has_room = true;
    for (size_t digit = 0, start = 0; has_room && digit < digits; start = places[digit++]) {
        has_room = sort_roughly(sorter, positions + start, places[digit] - start);
    }
    free(places);
    return has_room;
}

PyObject *order_ranks(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer ranks;
    if (!PyArg_ParseTuple(arguments, "O&", int64_array, &ranks)) return NULL;
    size_t count = (size_t)int64_count(&ranks);
    PyObject *order = PyByteArray_FromStringAndSize(NULL, ranks.len);
    Sorter sorter = {ranks.buf, malloc(8 * count + 1)};
    if (order) {
        int64_t *positions = (int64_t *)PyByteArray_AS_STRING(order);
        for (size_t i = 0; i < count; i++) positions[i] = (int64_t)i;
        if (sorter.spare && sort_roughly(&sorter, positions, count)) sort_by_insertion(ranks.buf, positions, count);
        else Py_SETREF(order, PyErr_NoMemory());
    }
    free(sorter.spare);
    PyBuffer_Release(&ranks);
    return order;
}
