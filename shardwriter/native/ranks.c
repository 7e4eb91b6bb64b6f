/* The ranks of keys: the leading bits of their MD5 (RFC 1321), by which TFDS shuffles.
 * Each step of MD5 waits for the one before, so several keys go side by side in the lanes of a vector. */
#include "core.h"

#include <math.h>

enum { LANES = 8, BLOCK = 64, MAX_DIGITS = 20 };

typedef uint32_t Lanes __attribute__((vector_size(4 * LANES)));
typedef struct {
    const uint8_t *data;
    size_t size;
} Text;

static uint32_t sines[64];

void init_ranks(void) {
    for (int step = 0; step < 64; step++) sines[step] = (uint32_t)(fabs(sin(step + 1.0)) * 4294967296.0);
}

WIDE_IF_POSSIBLE
static void compress(Lanes state[4], const Lanes words[16]) {
    static const int rotations[4][4] = {{7, 12, 17, 22}, {5, 9, 14, 20}, {4, 11, 16, 23}, {6, 10, 15, 21}};
    Lanes a = state[0], b = state[1], c = state[2], d = state[3];
#pragma GCC unroll 64
    for (int step = 0; step < 64; step++) {
        int round = step / 16, rotation = rotations[round][step % 4];
        Lanes sum = a + sines[step];
        if (round == 0) sum += words[step] + (d ^ (b & (c ^ d)));
        else if (round == 1) sum += words[(5 * step + 1) % 16] + (c ^ (d & (b ^ c)));
        else if (round == 2) sum += words[(3 * step + 5) % 16] + (b ^ c ^ d);
        else sum += words[7 * step % 16] + (c ^ (b | ~d));
        a = d;
        d = c;
        c = b;
        b += sum << rotation | sum >> (32 - rotation);
    }
    state[0] += a;
    state[1] += b;
    state[2] += c;
    state[3] += d;
}

/* The padding takes at least 9 bytes. */
static size_t block_count(size_t size) { return (size + 8) / BLOCK + 1; }

/* Copies what falls within the block at `start`, of a text that lies at `position` in the message. */
static void copy_overlap(uint8_t *block, size_t start, Text text, size_t position) {
    size_t from = position > start ? position : start;
    size_t to = position + text.size < start + BLOCK ? position + text.size : start + BLOCK;
    if (from < to) memcpy(block + (from - start), text.data + (from - position), to - from);
}

static void fill_block(uint32_t words[16], Text salt, Text key, size_t number) {
    uint8_t *block = memset(words, 0, BLOCK);
    size_t size = salt.size + key.size, start = number * BLOCK;
    copy_overlap(block, start, salt, 0);
    copy_overlap(block, start, key, salt.size);
    if (size / BLOCK == number) block[size % BLOCK] = 0x80;
    if (number + 1 == block_count(size)) {
        uint64_t bits = 8 * (uint64_t)size;
        memcpy(block + BLOCK - 8, &bits, 8);
    }
}

static void rank_group(Text salt, const Text *keys, int count, PyObject *ranks, Py_ssize_t first) {
    const Lanes zero = {0};
    Lanes state[4] = {zero + 0x67452301u, zero + 0xEFCDAB89u, zero + 0x98BADCFEu, zero + 0x10325476u};
    Lanes words[16] = {{0}};
    int unfinished = count;
    for (size_t number = 0; unfinished; number++) {
        for (int lane = 0; lane < count; lane++) {
            uint32_t block[16];
            fill_block(block, salt, keys[lane], number);
            for (int word = 0; word < 16; word++) words[word][lane] = block[word];
        }
        compress(state, words);
        for (int lane = 0; lane < count; lane++) {
            if (number + 1 != block_count(salt.size + keys[lane].size)) continue;
            uint64_t leading = __builtin_bswap64((uint64_t)state[1][lane] << 32 | state[0][lane]);
            set_int64(ranks, first + lane, (int64_t)(leading ^ 1ull << 63)); /* Signed, and in the same order. */
            unfinished--;
        }
    }
}

static Text as_decimal(int64_t number, uint8_t room[MAX_DIGITS]) {
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    uint8_t *start = room + MAX_DIGITS;
    do *--start = (uint8_t)('0' + rest % 10);
    while (rest /= 10);
    if (number < 0) *--start = '-';
    return (Text){start, (size_t)(room + MAX_DIGITS - start)};
}

static Text text_of(PyObject *bytes) { return (Text){(uint8_t *)PyBytes_AS_STRING(bytes), (size_t)PyBytes_GET_SIZE(bytes)}; }

PyObject *rank_keys(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *salt, *keys;
    if (!PyArg_ParseTuple(arguments, "SO", &salt, &keys)) return NULL;
    Py_buffer numbers = {0};
    bool is_list = PyList_Check(keys);
    if (!is_list && !int64_array(keys, &numbers)) return NULL;
    Py_ssize_t count = is_list ? PyList_GET_SIZE(keys) : int64_count(&numbers);
    for (Py_ssize_t i = 0; is_list && i < count; i++) {
        if (!PyBytes_Check(PyList_GET_ITEM(keys, i))) return PyErr_Format(PyExc_TypeError, "a key is not bytes");
    }
    PyObject *ranks = PyBytes_FromStringAndSize(NULL, 8 * count);
    for (Py_ssize_t first = 0; ranks && first < count; first += LANES) {
        int lanes = count - first < LANES ? (int)(count - first) : LANES;
        uint8_t digits[LANES][MAX_DIGITS];
        Text texts[LANES];
        for (int lane = 0; lane < lanes; lane++) {
            texts[lane] = is_list ? text_of(PyList_GET_ITEM(keys, first + lane))
                                  : as_decimal(int64_at(&numbers, first + lane), digits[lane]);
        }
        rank_group(text_of(salt), texts, lanes, ranks, first);
    }
    PyBuffer_Release(&numbers);
    return ranks;
}
