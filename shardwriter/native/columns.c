/* Columns to records: packing integers, and joining each record's share of every column into a frame. */
#include "core.h"

enum { VALUES_AT_ONCE = 1 << 14 };

/* Token ids and audio samples vary in length at random, so a branch on the length would often be mispredicted. */
static inline uint8_t *put_any_varint(uint8_t *out, uint64_t value) {
    int64_t number = (int64_t)value;
    if (number < -(1 << 21) || number >= 1 << 21) return put_varint(out, value);
    uint64_t is_negative = -(uint64_t)(number < 0);
    uint64_t has_second = value > 0x7F, has_third = value > 0x3FFF;
    uint64_t digits = (value & 0x7F) | (value << 1 & 0x7F00) | (value << 2 & 0x7F0000);
    digits |= has_second << 7 | has_third << 15 | (is_negative & 0xFFFFFFFFFF800000u);
    memcpy(out, &digits, 8);
    memcpy(out + 8, "\xFF\x01", 2); /* A negative number always takes ten bytes. */
    return out + 1 + has_second + has_third + (is_negative & 7);
}

#define PUT_EACH(type)                                        \
    for (size_t i = 0; i < count; i++) {                      \
        type value;                                           \
        memcpy(&value, values + i * sizeof value, sizeof value); \
        out = put_any_varint(out, (uint64_t)value);           \
    }

uint8_t *put_varints(uint8_t *out, const uint8_t *values, size_t count, char kind, size_t width) {
    if (kind == 'b') {
        for (size_t i = 0; i < count; i++) *out++ = values[i] != 0;
    } else if (width == 8) PUT_EACH(int64_t)
    else if (width == 4 && kind == 'i') PUT_EACH(int32_t)
    else if (width == 4) PUT_EACH(uint32_t)
    else if (width == 2 && kind == 'i') PUT_EACH(int16_t)
    else if (width == 2) PUT_EACH(uint16_t)
    else if (kind == 'i') PUT_EACH(int8_t)
    else PUT_EACH(uint8_t)
    return out;
}

/* Packs the values from `*next` up to `stop`, a bounded number at a time, so that little room is asked for in vain. */
static bool pack_up_to(Buffer *packed, const Py_buffer *values, char kind, size_t *next, size_t stop) {
    size_t width = (size_t)values->itemsize;
    while (*next < stop) {
        size_t count = stop - *next < VALUES_AT_ONCE ? stop - *next : VALUES_AT_ONCE;
        uint8_t *out = buffer_room(packed, count * MAX_VARINT_BYTES);
        if (!out) return false;
        buffer_end_at(packed, put_varints(out, (const uint8_t *)values->buf + *next * width, count, kind, width));
        *next += count;
    }
    return true;
}

static PyObject *packed_with_offsets(const Py_buffer *values, const Py_buffer *starts) {
    char kind = kind_of_array(values);
    if (!kind || kind == 'f') return PyErr_Format(PyExc_ValueError, "expected an array of integers");
    size_t count = (size_t)(values->len / values->itemsize), next = 0;
    if (!check_ascending(starts, (int64_t)count)) return NULL;
    PyObject *offsets = PyBytes_FromStringAndSize(NULL, starts->len);
    if (!offsets) return NULL;
    Buffer packed = {0};
    bool has_room = buffer_room(&packed, 1);
    for (Py_ssize_t i = 0; has_room && i < int64_count(starts); i++) {
        has_room = pack_up_to(&packed, values, kind, &next, (size_t)int64_at(starts, i));
        set_int64(offsets, i, (int64_t)packed.size);
    }
    has_room = has_room && pack_up_to(&packed, values, kind, &next, count);
    PyObject *result = has_room ? Py_BuildValue("y#O", packed.data, (Py_ssize_t)packed.size, offsets) : PyErr_NoMemory();
    free(packed.data);
    Py_DECREF(offsets);
    return result;
}

PyObject *pack_varints(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *array, *result = NULL;
    Py_buffer values, starts;
    if (!PyArg_ParseTuple(arguments, "OO&", &array, int64_array, &starts)) return NULL;
    if (PyObject_GetBuffer(array, &values, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) == 0) {
        result = packed_with_offsets(&values, &starts);
        PyBuffer_Release(&values);
    }
    PyBuffer_Release(&starts);
    return result;
}

/* `offsets` cut `data` into pieces, and `starts` say where each record's pieces begin. A piece is one byte string,
 * or some packed numbers. `absent` is empty, or has a byte for each record that is 1 if it lacks the entry. */
typedef struct {
    const char *name;
    Py_ssize_t name_size;
    uint8_t tag;
    Py_buffer data, offsets, starts, absent;
} Column;

static bool parse_column(PyObject *given, Column *column, Py_ssize_t count) {
    Column parsed;
    if (!PyArg_ParseTuple(given, "y#by*O&O&y*", &parsed.name, &parsed.name_size, &parsed.tag, &parsed.data, int64_array,
                          &parsed.offsets, int64_array, &parsed.starts, &parsed.absent)) {
        return false;
    }
    *column = parsed;
    if (int64_count(&parsed.starts) != count + 1 || (parsed.absent.len && parsed.absent.len != count)) {
        PyErr_SetString(PyExc_ValueError, "a column has another number of records");
        return false;
    }
    return check_ascending(&parsed.offsets, parsed.data.len) &&
           check_ascending(&parsed.starts, int64_count(&parsed.offsets) - 1);
}

static inline bool is_absent(const Column *column, Py_ssize_t record) {
    return column->absent.len && ((const uint8_t *)column->absent.buf)[record];
}

static inline size_t bytes_between(const Column *column, int64_t first, int64_t stop) {
    return (size_t)(int64_at(&column->offsets, stop) - int64_at(&column->offsets, first));
}

static inline size_t body_size(const Column *column, Py_ssize_t record) {
    int64_t first = int64_at(&column->starts, record), stop = int64_at(&column->starts, record + 1);
    if (column->tag != BYTES_LIST) return bytes_between(column, first, stop);
    size_t size = 0;
    for (int64_t piece = first; piece < stop; piece++) size += field_size(bytes_between(column, piece, piece + 1));
    return size;
}

static inline uint8_t *put_entry(uint8_t *out, const Column *column, Py_ssize_t record) {
    const uint8_t *data = column->data.buf;
    int64_t first = int64_at(&column->starts, record), stop = int64_at(&column->starts, record + 1);
    size_t body = body_size(column, record);
    out = put_entry_head(out, column->name, (size_t)column->name_size, column->tag, body);
    if (column->tag != BYTES_LIST) return put_bytes(out, data + int64_at(&column->offsets, first), body);
    for (int64_t piece = first; piece < stop; piece++) {
        size_t size = bytes_between(column, piece, piece + 1);
        out = put_bytes(put_field_head(out, FIRST_FIELD, size), data + int64_at(&column->offsets, piece), size);
    }
    return out;
}

/* `sizes` has room for the size of each record's entries, and holds zeros. */
static PyObject *join(const Column *columns, Py_ssize_t width, Py_ssize_t count, size_t *sizes) {
    size_t total = 0;
    for (const Column *column = columns; column < columns + width; column++) {
        for (Py_ssize_t record = 0; record < count; record++) {
            if (is_absent(column, record)) continue;
            sizes[record] += entry_size((size_t)column->name_size, column->tag, body_size(column, record));
        }
    }
    for (Py_ssize_t record = 0; record < count; record++) total += field_size(sizes[record]) + FRAME_OVERHEAD;
    PyObject *frames = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)total), *result = NULL;
    PyObject *bounds = frames ? PyBytes_FromStringAndSize(NULL, 8 * (count + 1)) : NULL;
    if (bounds) {
        uint8_t *start = (uint8_t *)PyBytes_AS_STRING(frames), *frame = start;
        for (Py_ssize_t record = 0; record < count; record++) {
            set_int64(bounds, record, frame - start);
            uint8_t *out = put_field_head(frame + FRAME_HEADER, FIRST_FIELD, sizes[record]);
            for (const Column *column = columns; column < columns + width; column++) {
                if (!is_absent(column, record)) out = put_entry(out, column, record);
            }
            frame = out + FRAME_FOOTER;
        }
        /* In a pass of its own, since reading words that were only just written byte by byte stalls the CPU. */
        for (uint8_t *unsealed = start; unsealed < frame; sizes++) {
            seal_frame(unsealed, field_size(*sizes));
            unsealed += field_size(*sizes) + FRAME_OVERHEAD;
        }
        set_int64(bounds, count, frame - start);
        result = PyTuple_Pack(2, frames, bounds);
    }
    Py_XDECREF(frames);
    Py_XDECREF(bounds);
    return result;
}

PyObject *join_columns(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_ssize_t count;
    PyObject *given, *result = NULL;
    if (!PyArg_ParseTuple(arguments, "nO!", &count, &PyList_Type, &given)) return NULL;
    if (count < 0) return PyErr_Format(PyExc_ValueError, "the count is negative");
    Py_ssize_t width = PyList_GET_SIZE(given), parsed = 0;
    Column *columns = calloc((size_t)width + 1, sizeof *columns);
    size_t *sizes = calloc((size_t)count + 1, sizeof *sizes);
    if (columns && sizes) {
        while (parsed < width && parse_column(PyList_GET_ITEM(given, parsed), &columns[parsed], count)) parsed++;
        if (parsed == width) result = join(columns, width, count, sizes);
        for (Column *column = columns; column < columns + width; column++) {
            PyBuffer_Release(&column->data);
            PyBuffer_Release(&column->offsets);
            PyBuffer_Release(&column->starts);
            PyBuffer_Release(&column->absent);
        }
    } else {
        PyErr_NoMemory();
    }
    free(columns);
    free(sizes);
    return result;
}
