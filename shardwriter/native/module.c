/* The module's table, and the checks of its arguments. */
#include "core.h"

bool buffer_grow(Buffer *buffer, size_t more) {
    size_t capacity = buffer->size + buffer->size / 2 + more + 256;
    uint8_t *data = more < SIZE_MAX / 4 ? realloc(buffer->data, capacity) : NULL;
    if (!data) {
        buffer->out_of_memory = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

char kind_of_array(const Py_buffer *view) {
    const char *format = view->format ? view->format : "B";
    if (*format == '@' || *format == '=' || *format == '<') format++;
    if (!format[0] || format[1]) return 0;
    if (*format == '?') return 'b';
    if (strchr("bhilq", *format)) return 'i';
    if (strchr("BHILQ", *format)) return 'u';
    return strchr("efd", *format) ? 'f' : 0;
}

int int64_array(PyObject *object, void *address) {
    Py_buffer *view = address;
    if (!object) { /* A later argument was refused. */
        PyBuffer_Release(view);
        return 0;
    }
    if (PyObject_GetBuffer(object, view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) < 0) return 0;
    if (kind_of_array(view) == 'i' && view->itemsize == 8) return Py_CLEANUP_SUPPORTED;
    PyBuffer_Release(view);
    PyErr_SetString(PyExc_ValueError, "expected an array of int64");
    return 0;
}

bool check_spans(const Py_buffer *starts, const Py_buffer *ends, int64_t limit) {
    bool are_sound = starts->len == ends->len;
    for (Py_ssize_t i = 0; are_sound && i < int64_count(starts); i++) {
        int64_t start = int64_at(starts, i), end = int64_at(ends, i);
        are_sound = 0 <= start && start <= end && end <= limit;
    }
    if (!are_sound) PyErr_SetString(PyExc_ValueError, "a span lies outside its buffer");
    return are_sound;
}

bool check_ascending(const Py_buffer *offsets, int64_t limit) {
    int64_t last = 0;
    for (Py_ssize_t i = 0; i < int64_count(offsets); i++) {
        int64_t offset = int64_at(offsets, i);
        if (offset < last || offset > limit) {
            PyErr_SetString(PyExc_ValueError, "offsets must ascend within their buffer");
            return false;
        }
        last = offset;
    }
    return true;
}

static PyMethodDef functions[] = {
    {"encode_examples", encode_examples, METH_VARARGS, NULL},
    {"pack_varints", pack_varints, METH_VARARGS, NULL},
    {"join_columns", join_columns, METH_VARARGS, NULL},
    {"frame_records", frame_records, METH_VARARGS, NULL},
    {"find_damage", find_damage, METH_VARARGS, NULL},
    {"gather", gather_spans, METH_VARARGS, NULL},
    {"split", split_spans, METH_VARARGS, NULL},
    {"read_spans", read_spans, METH_VARARGS, NULL},
    {"read_large_records", read_large_records, METH_VARARGS, NULL},
    {"rank_keys", rank_keys, METH_VARARGS, NULL},
    {"order_ranks", order_ranks, METH_VARARGS, NULL},
    {"count_plain_values", count_plain_values, METH_VARARGS, NULL},
    {"parse_columns", parse_columns, METH_VARARGS, NULL},
    {"encode_pngs", encode_pngs, METH_VARARGS, NULL},
    {"unfilter_png", unfilter_png, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "shardwriter.native.core",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit_core(void) {
    init_checksums();
    init_deflate();
    init_ranks();
    return PyModule_Create(&definition);
}
