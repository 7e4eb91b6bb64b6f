/* Looking through plain data, such as parsed JSON. No reference count is changed, so a fork's pages stay shared. */
#include "core.h"

enum { MAX_DEPTH = 32 };

typedef struct {
    Py_ssize_t max_members, limit, seen;
} Search;

static bool is_plain(Search *search, PyObject *value, int depth) {
    if (++search->seen > search->limit) return true;
    if (depth > MAX_DEPTH) return false;
    if (PyDict_CheckExact(value)) {
        PyObject *key, *member;
        for (Py_ssize_t at = 0, count = 0; count < search->max_members && PyDict_Next(value, &at, &key, &member); count++) {
            if (!is_plain(search, key, depth + 1) || !is_plain(search, member, depth + 1)) return false;
        }
        return true;
    }
    if (PyList_CheckExact(value) || PyTuple_CheckExact(value)) {
        for (Py_ssize_t i = 0; i < Py_MIN(PySequence_Fast_GET_SIZE(value), search->max_members); i++) {
            if (!is_plain(search, PySequence_Fast_GET_ITEM(value, i), depth + 1)) return false;
        }
        return true;
    }
    return PyUnicode_CheckExact(value) || PyLong_CheckExact(value) || PyFloat_CheckExact(value) ||
           PyBytes_CheckExact(value) || PyBool_Check(value) || value == Py_None;
}

PyObject *count_plain_values(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *value;
    Search search = {0};
    if (!PyArg_ParseTuple(arguments, "Onn", &value, &search.max_members, &search.limit)) return NULL;
    return PyLong_FromSsize_t(is_plain(&search, value, 0) ? search.seen : 0);
}
