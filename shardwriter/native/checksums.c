/* CRC-32C for TFRecord, by the CPU's instruction where it has one; CRC-32 and Adler-32 for PNG. */
#include "core.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#define WITH_CRC_INSTRUCTIONS __attribute__((target("sse4.2")))
#define CRC_WORD(crc, word) (uint32_t)_mm_crc32_u64(crc, word)
#define CRC_BYTE(crc, byte) _mm_crc32_u8(crc, byte)
static bool has_crc_instructions(void) { return __builtin_cpu_supports("sse4.2"); }
#elif defined(__aarch64__) && defined(__ARM_FEATURE_CRC32) /* as on every Apple CPU */
#include <arm_acle.h>
#define WITH_CRC_INSTRUCTIONS
#define CRC_WORD __crc32cd
#define CRC_BYTE __crc32cb
static bool has_crc_instructions(void) { return true; }
#elif defined(__aarch64__) && defined(__linux__) && !defined(__clang__)
#include <arm_acle.h>
#include <sys/auxv.h>
#define WITH_CRC_INSTRUCTIONS __attribute__((target("+crc")))
#define CRC_WORD __crc32cd
#define CRC_BYTE __crc32cb
static bool has_crc_instructions(void) { return getauxval(AT_HWCAP) & HWCAP_CRC32; }
#endif

enum { ADLER_MODULUS = 65521, ADLER_CHUNK = 2048, STRIPE = 1024 };

/* Row k gives the effect of a byte that is followed by k more. */
typedef uint32_t Tables[8][256];
static Tables castagnoli, ieee;

static inline uint64_t word_at(const uint8_t *data) {
    uint64_t word;
    memcpy(&word, data, 8);
    return word;
}

static void fill_tables(Tables tables, uint32_t polynomial) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++) crc = crc & 1 ? crc >> 1 ^ polynomial : crc >> 1;
        tables[0][byte] = crc;
    }
    for (int row = 1; row < 8; row++) {
        for (int byte = 0; byte < 256; byte++) {
            uint32_t crc = tables[row - 1][byte];
            tables[row][byte] = crc >> 8 ^ tables[0][crc & 0xFF];
        }
    }
}

static uint32_t by_tables(Tables tables, uint32_t crc, const uint8_t *data, size_t size) {
    for (; size >= 8; data += 8, size -= 8) {
        uint64_t word = word_at(data) ^ crc;
        crc = 0;
        for (int byte = 0; byte < 8; byte++) crc ^= tables[7 - byte][word >> 8 * byte & 0xFF];
    }
    while (size--) crc = crc >> 8 ^ tables[0][(crc ^ *data++) & 0xFF];
    return crc;
}

#ifdef WITH_CRC_INSTRUCTIONS
static bool uses_instructions;
static uint32_t after_stripe[4][256]; /* What each byte of a CRC becomes after STRIPE zeros. */

static inline uint32_t skip_stripe(uint32_t crc) {
    return after_stripe[0][crc & 0xFF] ^ after_stripe[1][crc >> 8 & 0xFF] ^ after_stripe[2][crc >> 16 & 0xFF] ^
           after_stripe[3][crc >> 24];
}

WITH_CRC_INSTRUCTIONS static uint32_t by_instructions(uint32_t crc, const uint8_t *data, size_t size) {
    /* The instruction takes three cycles, but one can start in each. So three stripes go side by side. */
    for (; size >= 3 * STRIPE; data += 3 * STRIPE, size -= 3 * STRIPE) {
        uint32_t second = 0, third = 0;
        for (size_t at = 0; at < STRIPE; at += 8) {
            crc = CRC_WORD(crc, word_at(data + at));
            second = CRC_WORD(second, word_at(data + STRIPE + at));
            third = CRC_WORD(third, word_at(data + 2 * STRIPE + at));
        }
        crc = skip_stripe(skip_stripe(crc) ^ second) ^ third;
    }
    for (; size >= 8; data += 8, size -= 8) crc = CRC_WORD(crc, word_at(data));
    while (size--) crc = CRC_BYTE(crc, *data++);
    return crc;
}
#endif

void init_checksums(void) {
    fill_tables(castagnoli, 0x82F63B78);
    fill_tables(ieee, 0xEDB88320);
#ifdef WITH_CRC_INSTRUCTIONS
    static const uint8_t zeros[STRIPE];
    uses_instructions = has_crc_instructions();
    for (int place = 0; place < 4; place++) {
        for (uint32_t byte = 0; byte < 256; byte++) {
            after_stripe[place][byte] = by_tables(castagnoli, byte << 8 * place, zeros, STRIPE);
        }
    }
#endif
}

uint32_t crc32c(uint32_t crc, const uint8_t *data, size_t size) {
#ifdef WITH_CRC_INSTRUCTIONS
    if (uses_instructions) return ~by_instructions(~crc, data, size);
#endif
    return ~by_tables(castagnoli, ~crc, data, size);
}

uint32_t crc32_png(const uint8_t *data, size_t size) { return ~by_tables(ieee, ~0u, data, size); }

WIDE_IF_POSSIBLE
static uint32_t adler_by_chunks(uint32_t adler, const uint8_t *data, size_t size) {
    uint32_t low = adler & 0xFFFF, high = adler >> 16;
    while (size) {
        /* As two plain sums, which the compiler vectorises. A chunk's can't overflow. */
        int16_t count = size < ADLER_CHUNK ? (int16_t)size : ADLER_CHUNK, weight = count;
        int32_t sum = 0, weighted = 0;
        for (int at = 0; at < count; at++, weight--) {
            sum += data[at];
            weighted += weight * (int16_t)data[at];
        }
        high = (uint32_t)((high + low * (uint64_t)count + (uint64_t)weighted) % ADLER_MODULUS);
        low = (low + (uint32_t)sum) % ADLER_MODULUS;
        data += count;
        size -= (size_t)count;
    }
    return high << 16 | low;
}

uint32_t adler32_update(uint32_t adler, const uint8_t *data, size_t size) { return adler_by_chunks(adler, data, size); }

uint32_t adler32_zeros(uint32_t adler, size_t count) {
    uint64_t low = adler & 0xFFFF;
    return (uint32_t)(((adler >> 16) + low * count) % ADLER_MODULUS << 16 | low);
}
