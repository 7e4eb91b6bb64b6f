/* Records to columns. Only the layout that protobuf's own writers give is understood: any other, and any damage, is
 * left to protobuf's parser. The records are untrusted, so every length is held against what encloses it. */
#include "core.h"

typedef struct {
    const uint8_t *at, *end;
} Cursor;

typedef struct {
    const char *name;
    Py_ssize_t name_size;
    uint8_t tag;
    Buffer values;
    int64_t *counts;
    Py_ssize_t last_record; /* the number of the last one that had this field, plus 1 */
    Py_ssize_t records;     /* how many had it */
    bool is_unusual;
} Field;

static inline bool take_varint(Cursor *cursor, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && cursor->at < cursor->end; shift += 7) {
        uint8_t digit = *cursor->at++;
        *value |= (uint64_t)(digit & 0x7F) << shift;
        if (digit < 0x80) return true;
    }
    return false;
}

/* Moves past a length-delimited field, and gives its content. */
static inline bool take_field(Cursor *cursor, uint8_t tag, Cursor *content) {
    uint64_t size;
    if (cursor->at == cursor->end || *cursor->at++ != tag) return false;
    if (!take_varint(cursor, &size) || size > (uint64_t)(cursor->end - cursor->at)) return false;
    *content = (Cursor){cursor->at, cursor->at + size};
    cursor->at += size;
    return true;
}

static inline bool take_last_field(Cursor cursor, uint8_t tag, Cursor *content) {
    return take_field(&cursor, tag, content) && cursor.at == cursor.end;
}

static bool add_strings(Field *field, Cursor list, const uint8_t *data, int64_t *count) {
    for (Cursor string; list.at < list.end; ++*count) {
        if (!take_field(&list, FIRST_FIELD, &string)) return false;
        int64_t span[2] = {string.at - data, string.end - data};
        if (!buffer_append(&field->values, span, sizeof span)) return false;
    }
    return true;
}

static bool add_numbers(Field *field, Cursor list, int64_t *count) {
    Cursor packed;
    if (list.at == list.end) return true;
    if (!take_last_field(list, FIRST_FIELD, &packed)) return false;
    size_t size = (size_t)(packed.end - packed.at);
    if (field->tag == FLOAT_LIST) {
        *count = (int64_t)(size / 4);
        return size % 4 == 0 && buffer_append(&field->values, packed.at, size);
    }
    uint8_t *start = buffer_room(&field->values, 8 * size), *out = start;
    if (!start) return false;
    for (uint64_t value; packed.at < packed.end; out += 8) {
        if (!take_varint(&packed, &value)) return false;
        memcpy(out, &value, 8);
    }
    *count = (out - start) / 8;
    buffer_end_at(&field->values, out);
    return true;
}

static bool add_feature(Field *field, Cursor feature, const uint8_t *data, Py_ssize_t record) {
    Cursor list;
    if (field->last_record > record) return false; /* The name came twice. */
    field->last_record = record + 1;
    field->records++;
    if (feature.at == feature.end) return true;
    if (!take_last_field(feature, field->tag, &list)) return false;
    int64_t *count = &field->counts[record];
    return field->tag == BYTES_LIST ? add_strings(field, list, data, count) : add_numbers(field, list, count);
}

/* The search starts after the last match. Fields are asked for in the order of their names, as we store them. */
static inline Field *find_field(Field *fields, Py_ssize_t width, Py_ssize_t *next, Cursor name) {
    for (Py_ssize_t tried = 0, at = *next; tried < width; tried++, at++) {
        if (at >= width) at = 0;
        if (fields[at].name_size == name.end - name.at && !memcmp(fields[at].name, name.at, (size_t)fields[at].name_size)) {
            *next = at + 1;
            return &fields[at];
        }
    }
    return NULL;
}

static bool parse_record(Field *fields, Py_ssize_t width, const uint8_t *data, Cursor record, Py_ssize_t number) {
    Cursor entries, entry, name, feature;
    if (!take_last_field(record, FIRST_FIELD, &entries)) return false;
    for (Py_ssize_t next = 0; entries.at < entries.end;) {
        if (!take_field(&entries, FIRST_FIELD, &entry) || !take_field(&entry, FIRST_FIELD, &name)) return false;
        if (!take_last_field(entry, SECOND_FIELD, &feature)) return false;
        Field *field = find_field(fields, width, &next, name);
        if (field && !field->is_unusual) field->is_unusual = !add_feature(field, feature, data, number);
    }
    return true;
}

static PyObject *column_of(const Field *field, Py_ssize_t count) {
    if (field->values.out_of_memory) return PyErr_NoMemory();
    if (field->is_unusual) Py_RETURN_NONE;
    PyObject *values = PyByteArray_FromStringAndSize((const char *)field->values.data, (Py_ssize_t)field->values.size);
    PyObject *counts = values ? PyByteArray_FromStringAndSize((const char *)field->counts, 8 * count) : NULL;
    PyObject *column = counts ? Py_BuildValue("OOn", values, counts, field->records) : NULL;
    Py_XDECREF(values);
    Py_XDECREF(counts);
    return column;
}

static PyObject *parse_all(Field *fields, PyObject *wanted, const uint8_t *data, const Py_buffer *starts, const Py_buffer *ends) {
    Py_ssize_t width = PyTuple_GET_SIZE(wanted), count = int64_count(starts);
    for (Py_ssize_t i = 0; i < width; i++) {
        Field *field = &fields[i];
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(wanted, i), "y#b", &field->name, &field->name_size, &field->tag)) return NULL;
        if (!(field->counts = calloc((size_t)count + 1, 8))) return PyErr_NoMemory();
    }
    bool are_usual = true;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; are_usual && i < count; i++) {
        are_usual = parse_record(fields, width, data, (Cursor){data + int64_at(starts, i), data + int64_at(ends, i)}, i);
    }
    Py_END_ALLOW_THREADS
    PyObject *columns = PyList_New(width);
    for (Py_ssize_t i = 0; columns && i < width; i++) {
        fields[i].is_unusual |= !are_usual;
        PyObject *column = column_of(&fields[i], count);
        if (column) PyList_SET_ITEM(columns, i, column);
        else Py_CLEAR(columns);
    }
    return columns;
}

PyObject *parse_columns(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer data, starts, ends;
    PyObject *wanted, *columns = NULL;
    if (!PyArg_ParseTuple(arguments, "y*O&O&O!", &data, int64_array, &starts, int64_array, &ends, &PyTuple_Type, &wanted)) {
        return NULL;
    }
    Py_ssize_t width = PyTuple_GET_SIZE(wanted);
    Field *fields = calloc((size_t)width + 1, sizeof *fields);
    if (!fields) PyErr_NoMemory();
    else if (check_spans(&starts, &ends, data.len)) columns = parse_all(fields, wanted, data.buf, &starts, &ends);
    for (Py_ssize_t i = 0; fields && i < width; i++) {
        free(fields[i].values.data);
        free(fields[i].counts);
    }
    free(fields);
    PyBuffer_Release(&data);
    PyBuffer_Release(&starts);
    PyBuffer_Release(&ends);
    return columns;
}
