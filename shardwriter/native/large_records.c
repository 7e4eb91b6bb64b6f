/* Reading records that are mostly one byte string, such as a photo. The string goes from the file straight into the
 * object that the user gets, where reading the whole record first would copy it twice. */
#include "core.h"

enum { HEAD_BYTES = 2048 }; /* The string must start within this many. */

/* Places are counted from the frame's start. */
typedef struct {
    uint8_t head[HEAD_BYTES];
    int64_t offset, size;
    size_t entries, entry, name, name_size, value, value_size;
    PyObject *string, *rest;
} Record;

/* Moves `*at` into a field that must end at `end`, or if `end` is 0, gives where it does. Returns 0 if it can't. */
static size_t enter(const Record *record, size_t *at, uint8_t tag, size_t end) {
    size_t size = 0;
    if (*at > HEAD_BYTES - 6 || record->head[(*at)++] != tag) return 0;
    for (int shift = 0; shift < 35; shift += 7) {
        uint8_t digit = record->head[(*at)++];
        size |= (size_t)(digit & 0x7F) << shift;
        if (digit < 0x80) return !end || *at + size == end ? *at + size : 0;
    }
    return 0;
}

static bool find_string(Record *record) {
    size_t at = FRAME_HEADER, end = (size_t)record->size - FRAME_FOOTER;
    if (!enter(record, &at, FIRST_FIELD, end)) return false;
    record->entries = at;
    size_t entry_end;
    for (;; at = entry_end) { /* Up to an entry that is half of the record. */
        record->entry = at;
        if (!(entry_end = enter(record, &at, FIRST_FIELD, 0)) || entry_end > end) return false;
        if (2 * (entry_end - at) >= end) break;
    }
    size_t name_end = enter(record, &at, FIRST_FIELD, 0);
    if (!name_end) return false;
    record->name = at;
    record->name_size = name_end - at;
    at = name_end;
    if (!enter(record, &at, SECOND_FIELD, entry_end) || !enter(record, &at, BYTES_LIST, entry_end)) return false;
    if (!enter(record, &at, FIRST_FIELD, entry_end)) return false;
    record->value = at;
    record->value_size = entry_end - at;
    return true;
}

static bool read_heads(int descriptor, Record *records, Py_ssize_t count) {
    for (Record *record = records; record < records + count; record++) {
        if (record->offset < 0 || record->size < 2 * HEAD_BYTES || record->size > INT32_MAX) return false;
        if (!read_fully(descriptor, record->head, HEAD_BYTES, record->offset) || !find_string(record)) return false;
        bool is_named_alike = record->name_size == records->name_size &&
                              !memcmp(record->head + record->name, records->head + records->name, record->name_size);
        if (!is_named_alike) return false;
    }
    return true;
}

static size_t tail_size(const Record *record) {
    return (size_t)record->size - FRAME_FOOTER - record->value - record->value_size;
}

static size_t other_entries_size(const Record *record) { return record->entry - record->entries + tail_size(record); }

/* Fills in the string and the record's rest, and checks the frame. */
static bool read_body(int descriptor, const Record *record) {
    uint8_t *string = (uint8_t *)PyBytes_AS_STRING(record->string), footer[FRAME_FOOTER];
    uint8_t *tail = put_field_head((uint8_t *)PyBytes_AS_STRING(record->rest), FIRST_FIELD, other_entries_size(record));
    tail = put_bytes(tail, record->head + record->entries, record->entry - record->entries);
    int64_t start = record->offset + (int64_t)record->value, size = (int64_t)record->value_size;
    if (!read_fully(descriptor, string, size, start) ||
        !read_fully(descriptor, tail, (int64_t)tail_size(record), start + size) ||
        !read_fully(descriptor, footer, FRAME_FOOTER, record->offset + record->size - FRAME_FOOTER)) {
        return false;
    }
    uint32_t crc = crc32c(0, record->head + FRAME_HEADER, record->value - FRAME_HEADER);
    crc = crc32c(crc32c(crc, string, record->value_size), tail, tail_size(record));
    return has_sound_ends(record->head, footer, (size_t)record->size - FRAME_OVERHEAD, crc);
}

static PyObject *read_records(int descriptor, Record *records, Py_ssize_t count, PyObject *strings, PyObject *rests) {
    bool are_sound;
    Py_BEGIN_ALLOW_THREADS
    are_sound = count && read_heads(descriptor, records, count);
    Py_END_ALLOW_THREADS
    for (Py_ssize_t i = 0; are_sound && i < count; i++) {
        Record *record = &records[i];
        if (!(record->string = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)record->value_size))) return NULL;
        PyList_SET_ITEM(strings, i, record->string);
        if (!(record->rest = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)field_size(other_entries_size(record))))) return NULL;
        PyList_SET_ITEM(rests, i, record->rest);
    }
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; are_sound && i < count; i++) are_sound = read_body(descriptor, &records[i]);
    Py_END_ALLOW_THREADS
    if (!are_sound) Py_RETURN_NONE;
    return Py_BuildValue("y#OO", records->head + records->name, (Py_ssize_t)records->name_size, strings, rests);
}

PyObject *read_large_records(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int descriptor;
    Py_buffer offsets, sizes;
    if (!PyArg_ParseTuple(arguments, "iO&O&", &descriptor, int64_array, &offsets, int64_array, &sizes)) return NULL;
    Py_ssize_t count = offsets.len == sizes.len ? int64_count(&offsets) : 0;
    Record *records = calloc((size_t)count + 1, sizeof *records);
    PyObject *strings = PyList_New(count), *rests = PyList_New(count), *result = NULL;
    if (records && strings && rests) {
        for (Py_ssize_t i = 0; i < count; i++) {
            records[i].offset = int64_at(&offsets, i);
            records[i].size = int64_at(&sizes, i);
        }
        result = read_records(descriptor, records, count, strings, rests);
    } else {
        PyErr_NoMemory();
    }
    free(records);
    Py_XDECREF(strings);
    Py_XDECREF(rests);
    PyBuffer_Release(&offsets);
    PyBuffer_Release(&sizes);
    return result;
}
