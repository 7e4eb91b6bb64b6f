/* A deflate (RFC 1951) that searches for no repeats. It has Huffman codes, and if asked, runs of one byte. */
#include "core.h"

enum {
    END_OF_BLOCK = 256,
    SYMBOLS = 286,
    HEADER_SYMBOLS = 19,
    FEW_ZEROS = 17,  /* In a block's header: 3 to 10 unused symbols, */
    MANY_ZEROS = 18, /* and 11 to 138. */
    MIN_RUN = 3,
    MAX_RUN = 258,
    MAX_CODE_BITS = 14, /* The format allows 15. With 14, four codes fit between two flushes. */
    MAX_HEADER_CODE_BITS = 7,
    BLOCK_TOKENS = 1 << 15,
    MAX_HEADER_BYTES = 320,
};

typedef struct {
    uint32_t bits, count;
} Code;

typedef struct {
    uint8_t *out;
    uint64_t pending;
    uint32_t count;
} BitWriter;

static inline void put_bits(BitWriter *writer, uint64_t bits, uint32_t count) {
    writer->pending |= bits << writer->count;
    writer->count += count;
}

static inline void put_code(BitWriter *writer, Code code) { put_bits(writer, code.bits, code.count); }

/* Leaves at most 7 bits pending, so 56 may be put before the next call. */
static inline void flush_bits(BitWriter *writer) {
    memcpy(writer->out, &writer->pending, 8);
    writer->out += writer->count / 8;
    writer->pending >>= writer->count & ~7u;
    writer->count &= 7;
}

/* A token is a byte, or END_OF_BLOCK plus the length of a run. */
static struct {
    uint16_t symbol;
    uint8_t extra_bits, extra_count;
} tokens[END_OF_BLOCK + MAX_RUN + 1];
static uint8_t reversed[256];

void init_deflate(void) {
    for (int byte = 0; byte < 256; byte++) {
        tokens[byte].symbol = (uint16_t)byte;
        for (int bit = 0; bit < 8; bit++) reversed[byte] |= (uint8_t)((byte >> bit & 1) << (7 - bit));
    }
    for (int symbol = 257, run = MIN_RUN; symbol < SYMBOLS; symbol++) {
        int extra = symbol < 265 || symbol == 285 ? 0 : (symbol - 261) / 4;
        if (symbol == 285) run = MAX_RUN;
        for (int offset = 0; offset < 1 << extra; offset++, run++) {
            tokens[END_OF_BLOCK + run].symbol = (uint16_t)symbol;
            tokens[END_OF_BLOCK + run].extra_bits = (uint8_t)offset;
            tokens[END_OF_BLOCK + run].extra_count = (uint8_t)(extra + 1); /* The one distance's code is a 0 bit. */
        }
    }
}

/* Lists the symbols that occur, from rare to common. In a small image most are rare, and those are sorted by counting. */
static int sort_by_count(const uint32_t *counts, int symbols, uint16_t *sorted) {
    enum { COMMON = 48 };
    int next[COMMON + 2] = {0};
    for (int symbol = 0; symbol < symbols; symbol++) {
        if (counts[symbol]) next[1 + (counts[symbol] < COMMON ? counts[symbol] : COMMON)]++;
    }
    for (int count = 1; count <= COMMON + 1; count++) next[count] += next[count - 1];
    int first_common = next[COMMON], used = next[COMMON + 1];
    for (int symbol = 0; symbol < symbols; symbol++) {
        uint32_t count = counts[symbol];
        if (!count) continue;
        int at = next[count < COMMON ? count : COMMON]++;
        for (; at > first_common && counts[sorted[at - 1]] > count; at--) sorted[at] = sorted[at - 1];
        sorted[at] = (uint16_t)symbol;
    }
    return used;
}

/* Huffman's algorithm, for ascending weights with room for the inner nodes after them. Returns the greatest depth. */
static int find_depths(uint32_t *weights, int leaves, uint8_t *depths) {
    uint16_t parents[2 * SYMBOLS];
    int root = 2 * leaves - 2, next_leaf = 0, next_inner = leaves;
    for (int node = leaves; node <= root; node++) {
        uint32_t sum = 0;
        for (int child = 0; child < 2; child++) {
            bool takes_leaf = next_leaf < leaves && (next_inner == node || weights[next_leaf] <= weights[next_inner]);
            int lightest = takes_leaf ? next_leaf++ : next_inner++;
            sum += weights[lightest];
            parents[lightest] = (uint16_t)node;
        }
        weights[node] = sum;
    }
    depths[root] = 0;
    for (int node = root - 1; node >= 0; node--) depths[node] = (uint8_t)(depths[parents[node]] + 1);
    return depths[0];
}

/* At least two symbols occur. Where a code would be too long, the rarest are counted as more common. */
static void make_codes(const uint32_t *counts, int symbols, int max_bits, Code *codes) {
    uint16_t sorted[SYMBOLS];
    uint32_t weights[2 * SYMBOLS], least = 1, of_length[16] = {0}, next_code[16] = {0};
    uint8_t depths[2 * SYMBOLS];
    int used = sort_by_count(counts, symbols, sorted);
    do {
        for (int i = 0; i < used; i++) weights[i] = counts[sorted[i]] > least ? counts[sorted[i]] : least;
        least *= 3;
    } while (find_depths(weights, used, depths) > max_bits);
    memset(codes, 0, (size_t)symbols * sizeof *codes);
    for (int i = 0; i < used; i++) of_length[codes[sorted[i]].count = depths[i]]++;
    for (int length = 2; length <= max_bits; length++) next_code[length] = 2 * (next_code[length - 1] + of_length[length - 1]);
    for (Code *code = codes; code < codes + symbols; code++) {
        if (!code->count) continue;
        uint32_t bits = next_code[code->count]++; /* Codes are sent from their highest bit. */
        code->bits = (uint32_t)(reversed[bits & 0xFF] << 8 | reversed[bits >> 8]) >> (16 - code->count);
    }
}

static void put_header(BitWriter *writer, const Code *codes, bool is_last) {
    static const uint8_t order[HEADER_SYMBOLS] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
    struct {
        uint8_t symbol, zeros;
    } steps[SYMBOLS + 1];
    uint32_t counts[HEADER_SYMBOLS] = {0};
    int symbols = SYMBOLS, step_count = 0, sent = HEADER_SYMBOLS;
    while (!codes[symbols - 1].count) symbols--;
    for (int symbol = 0; symbol <= symbols; step_count++) {
        int zeros = 0;
        while (zeros < 138 && symbol + zeros < symbols && !codes[symbol + zeros].count) zeros++;
        uint32_t length = symbol < symbols ? codes[symbol].count : 1; /* The last is the one distance's. */
        steps[step_count].symbol = (uint8_t)(zeros >= 11 ? MANY_ZEROS : zeros >= 3 ? FEW_ZEROS : length);
        steps[step_count].zeros = (uint8_t)zeros;
        counts[steps[step_count].symbol]++;
        symbol += zeros >= 3 ? zeros : 1;
    }
    Code header_codes[HEADER_SYMBOLS];
    make_codes(counts, HEADER_SYMBOLS, MAX_HEADER_CODE_BITS, header_codes);
    while (!header_codes[order[sent - 1]].count) sent--;
    put_bits(writer, is_last, 1);
    put_bits(writer, 2, 2); /* The block has codes of its own. */
    put_bits(writer, (uint64_t)symbols - 257, 5);
    put_bits(writer, 0, 5); /* One distance. */
    put_bits(writer, (uint64_t)sent - 4, 4);
    for (int i = 0; i < sent; i++) {
        put_bits(writer, header_codes[order[i]].count, 3);
        flush_bits(writer);
    }
    for (int i = 0; i < step_count; i++) {
        put_code(writer, header_codes[steps[i].symbol]);
        if (steps[i].symbol == FEW_ZEROS) put_bits(writer, steps[i].zeros - 3u, 3);
        if (steps[i].symbol == MANY_ZEROS) put_bits(writer, steps[i].zeros - 11u, 7);
        flush_bits(writer);
    }
}

/* Each of the two kinds of block fills in its `codes`, and returns how many of the `size` bytes it took. */
static size_t put_block_of_bytes(BitWriter *shared, const uint8_t *data, size_t size, bool ends_stream, Code *codes) {
    size_t taken = size < 3 * BLOCK_TOKENS / 2 ? size : BLOCK_TOKENS, at = 0;
    uint32_t counts[4][SYMBOLS] = {{0}}; /* With one table, equal neighbours would wait for each other. */
    for (; at + 4 <= taken; at += 4) {
        for (size_t lane = 0; lane < 4; lane++) counts[lane][data[at + lane]]++;
    }
    for (; at < taken; at++) counts[0][data[at]]++;
    for (int byte = 0; byte < 256; byte++) counts[0][byte] += counts[1][byte] + counts[2][byte] + counts[3][byte];
    counts[0][END_OF_BLOCK] = 1;
    make_codes(counts[0], SYMBOLS, MAX_CODE_BITS, codes);
    put_header(shared, codes, ends_stream && taken == size);
    BitWriter writer = *shared; /* A copy stays in registers. */
    for (at = 0; at + 4 <= taken; at += 4) {
        for (size_t lane = 0; lane < 4; lane++) put_code(&writer, codes[data[at + lane]]);
        flush_bits(&writer);
    }
    for (; at < taken; at++) put_code(&writer, codes[data[at]]);
    put_code(&writer, codes[END_OF_BLOCK]);
    flush_bits(&writer);
    *shared = writer;
    return taken;
}

/* How many bytes from `data` on equal `byte`, up to `limit`. */
static inline size_t run_length(const uint8_t *data, uint8_t byte, size_t limit) {
    enum { STRIDE = 128 };
    uint64_t pattern = byte * 0x0101010101010101u, word;
    for (size_t run = 0; run < limit; run += 8) {
        memcpy(&word, data + run, 8);
        if (word == pattern) {
            /* A long run is bytes that equal those 8 before them, and memcmp compares many at once. */
            if (run != 32) continue;
            while (run + 8 + STRIDE <= limit && !memcmp(data + run, data + run + 8, STRIDE)) run += STRIDE;
            continue;
        }
        run += (size_t)__builtin_ctzll(word ^ pattern) / 8;
        return run < limit ? run : limit;
    }
    return limit;
}

static inline void put_token(BitWriter *writer, const Code *codes, size_t token) {
    put_code(writer, codes[tokens[token].symbol]);
    put_bits(writer, tokens[token].extra_bits, tokens[token].extra_count);
    flush_bits(writer);
}

static size_t put_block_with_runs(BitWriter *shared, const uint8_t *data, size_t size, bool ends_stream, Code *codes) {
    uint16_t found[BLOCK_TOKENS];
    uint32_t counts[SYMBOLS] = {0};
    size_t taken = 0, count = 0;
    while (taken < size && count < BLOCK_TOKENS) {
        uint8_t byte = data[taken++];
        uint32_t following;
        found[count++] = byte;
        counts[byte]++;
        memcpy(&following, data + taken, 4);
        if ((following ^ byte * 0x01010101u) & 0xFFFFFF) continue;
        for (size_t run = run_length(data + taken, byte, size - taken); run >= MIN_RUN && count < BLOCK_TOKENS;) {
            size_t part = run < MAX_RUN ? run : MAX_RUN;
            found[count++] = (uint16_t)(END_OF_BLOCK + part);
            counts[tokens[END_OF_BLOCK + part].symbol]++;
            taken += part;
            run -= part;
        }
    }
    counts[END_OF_BLOCK] = 1;
    make_codes(counts, SYMBOLS, MAX_CODE_BITS, codes);
    put_header(shared, codes, ends_stream && taken == size);
    BitWriter writer = *shared;
    for (size_t i = 0; i < count; i++) put_token(&writer, codes, found[i]);
    put_code(&writer, codes[END_OF_BLOCK]);
    flush_bits(&writer);
    *shared = writer;
    return taken;
}

static void put_block_of_zeros(BitWriter *shared, size_t size, bool is_last) {
    size_t full_runs = (size - 1) / MAX_RUN, rest = (size - 1) % MAX_RUN, last_run = rest < MIN_RUN ? 0 : rest;
    uint32_t counts[SYMBOLS] = {[0] = 1, [END_OF_BLOCK] = 1};
    counts[tokens[END_OF_BLOCK + MAX_RUN].symbol] += (uint32_t)full_runs;
    if (last_run) counts[tokens[END_OF_BLOCK + last_run].symbol]++;
    Code codes[SYMBOLS];
    make_codes(counts, SYMBOLS, MAX_CODE_BITS, codes);
    put_header(shared, codes, is_last);
    BitWriter writer = *shared;
    for (size_t i = 0; i < 1 + rest - last_run; i++) put_token(&writer, codes, 0);
    for (size_t i = 0; i < full_runs; i++) put_token(&writer, codes, END_OF_BLOCK + MAX_RUN);
    if (last_run) put_token(&writer, codes, END_OF_BLOCK + last_run);
    put_code(&writer, codes[END_OF_BLOCK]);
    flush_bits(&writer);
    *shared = writer;
}

size_t deflate_bound(size_t size) { return 2 * size + (size / BLOCK_TOKENS + 4) * MAX_HEADER_BYTES; }

uint8_t *deflate_quickly(uint8_t *out, Sparse input, bool with_runs, uint8_t costs[256]) {
    BitWriter writer = {out, 0, 0};
    Code codes[SYMBOLS];
    bool ends_stream = input.end == input.size;
    costs[0] = 0;
    if (input.start) put_block_of_zeros(&writer, input.start, input.start == input.size);
    for (size_t at = input.start; at < input.end;) {
        at += (with_runs ? put_block_with_runs : put_block_of_bytes)(&writer, input.data + at, input.end - at, ends_stream, codes);
        if (at < (input.start + input.end) / 2 || costs[0]) continue;
        for (int byte = 0; byte < 256; byte++) costs[byte] = codes[byte].count ? (uint8_t)codes[byte].count : MAX_CODE_BITS;
    }
    if (!ends_stream) put_block_of_zeros(&writer, input.size - input.end, true);
    return writer.out + (writer.count > 0);
}
