/* What the parts of the native core share: growing buffers, arrays as arguments, and the wire format. */
#ifndef SHARDWRITER_CORE_H
#define SHARDWRITER_CORE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Words are copied to and from little-endian formats as they are."
#endif

/* A loop that gains from wide vectors is compiled twice, and the loader picks the one that the CPU can run. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define WIDE_IF_POSSIBLE __attribute__((target_clones("avx2", "default")))
#else
#define WIDE_IF_POSSIBLE
#endif

/* ---- Growing buffers. They use malloc, so they need no GIL. */

typedef struct {
    uint8_t *data;
    size_t size, capacity;
    bool out_of_memory;
} Buffer;

bool buffer_grow(Buffer *buffer, size_t more);

/* Where `more` bytes can be written after the buffer's end, or NULL. The caller then sets the size. */
static inline uint8_t *buffer_room(Buffer *buffer, size_t more) {
    if (more >= buffer->capacity - buffer->size && !buffer_grow(buffer, more)) return NULL;
    return buffer->data + buffer->size;
}

static inline void buffer_end_at(Buffer *buffer, const uint8_t *end) { buffer->size = (size_t)(end - buffer->data); }

static inline bool buffer_append(Buffer *buffer, const void *data, size_t size) {
    uint8_t *room = buffer_room(buffer, size);
    if (!room) return false;
    if (size) memcpy(room, data, size);
    buffer->size += size;
    return true;
}

static inline bool buffer_append_int64(Buffer *buffer, int64_t value) { return buffer_append(buffer, &value, 8); }

/* ---- Arguments */

/* For PyArg_ParseTuple's "O&": a contiguous array of int64, into a Py_buffer that the caller releases. */
int int64_array(PyObject *object, void *view);

static inline Py_ssize_t int64_count(const Py_buffer *view) { return view->len / 8; }

/* An array may lie at any address, such as within a batch's payload. */
static inline int64_t int64_at(const Py_buffer *view, Py_ssize_t index) {
    int64_t value;
    memcpy(&value, (const uint8_t *)view->buf + 8 * index, 8);
    return value;
}

static inline void set_int64(PyObject *bytes, Py_ssize_t index, int64_t value) {
    memcpy(PyBytes_AS_STRING(bytes) + 8 * index, &value, 8);
}

/* Both set ValueError if they return false. */
bool check_spans(const Py_buffer *starts, const Py_buffer *ends, int64_t limit);
bool check_ascending(const Py_buffer *offsets, int64_t limit);

/* 'b', 'i', 'u' or 'f', as NumPy names an array's kind. 0 for any other, and for another byte order. */
char kind_of_array(const Py_buffer *view);

/* ---- Protocol Buffers' wire format, as tf.train.Example uses it */

enum {
    FIRST_FIELD = 0x0A,
    SECOND_FIELD = 0x12,
    BYTES_LIST = 0x0A,
    FLOAT_LIST = 0x12,
    INT64_LIST = 0x1A,
    MAX_VARINT_BYTES = 10,
};

static inline size_t varint_size(uint64_t value) { return value < 0x80 ? 1 : (size_t)(70 - __builtin_clzll(value)) / 7; }

static inline uint8_t *put_varint(uint8_t *out, uint64_t value) {
    for (; value > 0x7F; value >>= 7) *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

/* Of a length-delimited field with `size` bytes of content. */
static inline size_t field_size(size_t size) { return 1 + varint_size(size) + size; }

static inline uint8_t *put_field_head(uint8_t *out, uint8_t tag, size_t size) {
    *out = tag;
    return put_varint(out + 1, size);
}

/* For a size below 128. */
static inline uint8_t *put_short_head(uint8_t *out, uint8_t tag, size_t size) {
    out[0] = tag;
    out[1] = (uint8_t)size;
    return out + 2;
}

static inline uint8_t *put_bytes(uint8_t *out, const void *data, size_t size) {
    /* Most names and values are short, and two copies of a fixed size cost less than a call. */
    const uint8_t *bytes = data;
    if (size > 16) {
        memcpy(out, bytes, size);
    } else if (size >= 8) {
        memcpy(out, bytes, 8);
        memcpy(out + size - 8, bytes + size - 8, 8);
    } else if (size >= 4) {
        memcpy(out, bytes, 4);
        memcpy(out + size - 4, bytes + size - 4, 4);
    } else if (size) {
        out[0] = bytes[0];
        out[size / 2] = bytes[size / 2];
        out[size - 1] = bytes[size - 1];
    }
    return out + size;
}

/* A list's `body` is its packed numbers, or its strings, each with a head of its own. */
static inline size_t list_size(uint8_t tag, size_t body) { return tag != BYTES_LIST && body ? field_size(body) : body; }

/* Then each of an entry's lengths takes one byte. */
static inline bool is_short_entry(size_t name_size, size_t body) { return name_size + body < 0x80 - 8; }

static inline size_t entry_size(size_t name_size, uint8_t tag, size_t body) {
    if (is_short_entry(name_size, body)) return name_size + body + (tag != BYTES_LIST && body ? 10 : 8);
    return field_size(field_size(name_size) + field_size(field_size(list_size(tag, body))));
}

/* Writes all of a feature map's entry that comes before the body. */
static inline uint8_t *put_entry_head(uint8_t *out, const char *name, size_t name_size, uint8_t tag, size_t body) {
    if (is_short_entry(name_size, body)) {
        uint8_t packed = tag != BYTES_LIST && body ? 2 : 0, list = (uint8_t)(body + packed);
        out = put_short_head(put_short_head(out, FIRST_FIELD, name_size + list + 6), FIRST_FIELD, name_size);
        out = put_short_head(put_short_head(put_bytes(out, name, name_size), SECOND_FIELD, list + 2u), tag, list);
        return packed ? put_short_head(out, FIRST_FIELD, body) : out;
    }
    size_t list = list_size(tag, body), feature = field_size(list);
    out = put_field_head(out, FIRST_FIELD, field_size(name_size) + field_size(feature));
    out = put_bytes(put_field_head(out, FIRST_FIELD, name_size), name, name_size);
    out = put_field_head(put_field_head(out, SECOND_FIELD, feature), tag, list);
    return list == body ? out : put_field_head(out, FIRST_FIELD, body);
}

/* Writes `count` integers of this kind and width. `out` has room for MAX_VARINT_BYTES each. */
uint8_t *put_varints(uint8_t *out, const uint8_t *values, size_t count, char kind, size_t width);

/* ---- TFRecord frames and checksums */

enum { FRAME_HEADER = 12, FRAME_FOOTER = 4, FRAME_OVERHEAD = FRAME_HEADER + FRAME_FOOTER };

/* Writes the header and the footer around a record that lies at frame + FRAME_HEADER. */
void seal_frame(uint8_t *frame, size_t record_size);
bool has_sound_ends(const uint8_t *header, const uint8_t *footer, size_t record_size, uint32_t record_crc);

/* Files are read and not mapped, so one that is cut short gives an error and no signal. */
bool read_fully(int descriptor, uint8_t *target, int64_t size, int64_t offset);

void init_checksums(void);
uint32_t crc32c(uint32_t crc, const uint8_t *data, size_t size);
uint32_t crc32_png(const uint8_t *data, size_t size);
uint32_t adler32_update(uint32_t adler, const uint8_t *data, size_t size);
uint32_t adler32_zeros(uint32_t adler, size_t count);

/* ---- Deflate */

enum { DEFLATE_PADDING = 16 }; /* The bytes after the input that must be readable. */

void init_deflate(void);
size_t deflate_bound(size_t size);
/* `size` bytes, of which all before `start` and from `end` on count as zeros, and are not read. */
typedef struct {
    const uint8_t *data;
    size_t start, end, size;
} Sparse;

/* Returns the end of what it wrote. `costs` gets the bits that each byte took, in the block at the middle. */
uint8_t *deflate_quickly(uint8_t *out, Sparse input, bool with_runs, uint8_t costs[256]);

/* ---- The module's functions, which core.pyi describes */

void init_ranks(void);

PyObject *encode_examples(PyObject *module, PyObject *arguments);
PyObject *pack_varints(PyObject *module, PyObject *arguments);
PyObject *join_columns(PyObject *module, PyObject *arguments);
PyObject *frame_records(PyObject *module, PyObject *arguments);
PyObject *find_damage(PyObject *module, PyObject *arguments);
PyObject *gather_spans(PyObject *module, PyObject *arguments);
PyObject *split_spans(PyObject *module, PyObject *arguments);
PyObject *read_spans(PyObject *module, PyObject *arguments);
PyObject *read_large_records(PyObject *module, PyObject *arguments);
PyObject *rank_keys(PyObject *module, PyObject *arguments);
PyObject *order_ranks(PyObject *module, PyObject *arguments);
PyObject *count_plain_values(PyObject *module, PyObject *arguments);
PyObject *parse_columns(PyObject *module, PyObject *arguments);
PyObject *encode_pngs(PyObject *module, PyObject *arguments);
PyObject *unfilter_png(PyObject *module, PyObject *arguments);

#endif
