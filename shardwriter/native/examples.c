/* Examples to framed records, as they are yielded.
 *
 * This takes only values of exact, ordinary types that are plainly right. A function returns false for any other, with
 * or without an exception, and the example is then left to the Python encoder, which accepts it or says what is wrong.
 * Nothing here changes a value or uses it up, so Python sees the example as it came.
 */
#include "plan.h"

#include <math.h>

enum { MAX_VALUE_BYTES = 1 << 20 }; /* Python stores a larger value without a copy. */
static const long long MAX_EXACT_INTEGER = 1LL << 53; /* in a double */

typedef struct {
    Plan plan;
    Py_ssize_t max_numbers; /* in one array of integers */
} Encoder;

static bool put_value(const Encoder *encoder, const Node *node, PyObject *value);

static inline bool has_type_among(PyObject *value, PyObject *types) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(types); i++) {
        if (PyTuple_GET_ITEM(types, i) == (PyObject *)Py_TYPE(value)) return true;
    }
    return false;
}

static inline bool is_list_or_tuple(PyObject *value) { return PyList_CheckExact(value) || PyTuple_CheckExact(value); }

static inline bool is_array(const Encoder *encoder, PyObject *value) {
    return (PyObject *)Py_TYPE(value) == encoder->plan.array_type;
}

static inline uint8_t *room_in(Slot *slot, size_t size) {
    return slot->body.size + size <= MAX_VALUE_BYTES ? buffer_room(&slot->body, size) : NULL;
}

static inline bool put_integer(Slot *slot, long long number) {
    uint8_t *out = room_in(slot, MAX_VARINT_BYTES);
    if (out) buffer_end_at(&slot->body, put_varint(out, (uint64_t)number));
    return out;
}

static inline bool put_float(Slot *slot, double number) {
    float narrowed = (float)number;
    return room_in(slot, 4) && buffer_append(&slot->body, &narrowed, 4);
}

static inline bool put_string(Slot *slot, const void *data, size_t size) {
    uint8_t *out = room_in(slot, field_size(size));
    if (out) buffer_end_at(&slot->body, put_bytes(put_field_head(out, FIRST_FIELD, size), data, size));
    return out;
}

/* ---- Numbers */

static inline bool put_whole_number(const Node *node, long long number) {
    if (node->array_kind == 'b') return put_integer(node->slot, number != 0);
    if (node->array_kind != 'f') return node->least <= number && number <= node->greatest && put_integer(node->slot, number);
    return -MAX_EXACT_INTEGER <= number && number <= MAX_EXACT_INTEGER && put_float(node->slot, (double)number);
}

static inline bool put_python_integer(const Node *node, PyObject *value) {
    int overflow;
    long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
    return !overflow && put_whole_number(node, number);
}

/* A table's column of integers becomes floats in pandas, if one value is missing. */
static inline bool put_real_number(const Node *node, double number) {
    if (node->array_kind == 'f') return put_float(node->slot, number);
    return fabs(number) <= (double)MAX_EXACT_INTEGER && number == trunc(number) && put_whole_number(node, (long long)number);
}

/* Builders yield the cells of a CSV file as they are, and NumPy reads those with Python's float() or int(). */
static bool put_number_in_text(const Node *node, PyObject *text) {
    if (node->array_kind == 'b') return false;
    bool is_real = node->array_kind == 'f';
    PyObject *number = is_real ? PyFloat_FromString(text) : PyLong_FromUnicodeObject(text, 10);
    bool is_taken = number && (is_real ? put_float(node->slot, PyFloat_AS_DOUBLE(number)) : put_python_integer(node, number));
    Py_XDECREF(number);
    return is_taken;
}

static bool put_number(const Plan *plan, const Node *node, PyObject *value) {
    if (PyLong_CheckExact(value)) return put_python_integer(node, value);
    if (has_type_among(value, plan->float_types)) return put_real_number(node, PyFloat_AsDouble(value));
    if (has_type_among(value, plan->bool_types)) return put_whole_number(node, PyObject_IsTrue(value));
    if (PyUnicode_CheckExact(value)) return put_number_in_text(node, value);
    return has_type_among(value, plan->integer_types) && put_python_integer(node, value);
}

static bool put_numbers(const Encoder *encoder, const Node *node, const uint8_t *values, size_t size) {
    size_t width = (size_t)node->item_size, count = size / width;
    if (node->array_kind == 'f' && width == 4) return room_in(node->slot, size) && buffer_append(&node->slot->body, values, size);
    if (node->array_kind == 'f') {
        for (size_t i = 0; i < count; i++) {
            double number;
            memcpy(&number, values + 8 * i, 8);
            if (!put_float(node->slot, number)) return false;
        }
        return true;
    }
    uint8_t *out = count <= (size_t)encoder->max_numbers ? room_in(node->slot, count * MAX_VARINT_BYTES) : NULL;
    if (out) buffer_end_at(&node->slot->body, put_varints(out, values, count, node->array_kind, width));
    return out;
}

static bool fits(const Node *node, const Py_buffer *view, int leading) {
    if (kind_of_array(view) != node->array_kind || view->itemsize != node->item_size) return false;
    if (view->ndim != leading + node->rank || view->len > MAX_VALUE_BYTES) return false;
    for (Py_ssize_t i = 0; i < node->rank; i++) {
        if (node->shape[i] != OPEN_SIZE && node->shape[i] != view->shape[leading + i]) return false;
    }
    return true;
}

static bool put_contiguous(const Encoder *encoder, const Node *node, const uint8_t *values, size_t size, size_t tensors) {
    if (node->kind == NUMBERS) return put_numbers(encoder, node, values, size);
    for (size_t i = 0; i < tensors; i++) {
        if (!put_string(node->slot, values + i * (size / tensors), size / tensors)) return false;
    }
    return true;
}

/* One tensor or, with `count`, a sequence of them along the first dimension. */
static bool put_array(const Encoder *encoder, const Node *node, PyObject *value, Py_ssize_t *count) {
    Py_buffer view;
    if (PyObject_GetBuffer(value, &view, PyBUF_RECORDS_RO) < 0) return false;
    bool is_taken = fits(node, &view, count ? 1 : 0);
    if (is_taken) {
        size_t size = (size_t)view.len, tensors = count ? (size_t)(*count = view.shape[0]) : 1;
        if (PyBuffer_IsContiguous(&view, 'C')) {
            is_taken = put_contiguous(encoder, node, view.buf, size, tensors);
        } else {
            uint8_t *copy = malloc(size + 1);
            is_taken = copy && PyBuffer_ToContiguous(copy, &view, view.len, 'C') == 0 &&
                       put_contiguous(encoder, node, copy, size, tensors);
            free(copy);
        }
    }
    PyBuffer_Release(&view);
    return is_taken;
}

/* ---- Other leaves */

static bool put_text(const Node *node, PyObject *value) {
    if (!has_type_among(value, node->scalar_types)) return false;
    if (PyBytes_Check(value)) return put_string(node->slot, PyBytes_AS_STRING(value), (size_t)PyBytes_GET_SIZE(value));
    if (!PyUnicode_Check(value) || PyUnicode_GetLength(value) > MAX_VALUE_BYTES) return false;
    if (PyUnicode_IS_ASCII(value)) return put_string(node->slot, PyUnicode_DATA(value), (size_t)PyUnicode_GET_LENGTH(value));
    PyObject *encoded = PyUnicode_AsUTF8String(value); /* PyUnicode_AsUTF8 would leave a copy on the user's string. */
    bool is_taken = encoded && put_string(node->slot, PyBytes_AS_STRING(encoded), (size_t)PyBytes_GET_SIZE(encoded));
    Py_XDECREF(encoded);
    return is_taken;
}

/* TFDS judges each label the first time that it is met. */
static bool put_label(const Node *node, PyObject *value) {
    if (!has_type_among(value, node->scalar_types)) return false;
    PyObject *number = PyDict_GetItemWithError(node->known_labels, value);
    if (number) return put_integer(node->slot, PyLong_AsLongLong(number));
    if (PyErr_Occurred() || !(number = PyObject_CallOneArg(node->label_number, value))) return false;
    bool is_taken = PyDict_SetItem(node->known_labels, value, number) == 0 && put_integer(node->slot, PyLong_AsLongLong(number));
    Py_DECREF(number);
    return is_taken;
}

/* Only a box that is sound in every format of box. */
static bool put_box(const Node *node, PyObject *value) {
    if (!has_type_among(value, node->scalar_types) || !PyTuple_Check(value) || PyTuple_GET_SIZE(value) != 4) return false;
    double corners[4];
    for (int i = 0; i < 4; i++) {
        if (!PyFloat_CheckExact(PyTuple_GET_ITEM(value, i))) return false;
        corners[i] = PyFloat_AS_DOUBLE(PyTuple_GET_ITEM(value, i));
        bool is_sound = 0 <= corners[i] && corners[i] <= 1 && (i < 2 || corners[i - 2] <= corners[i]);
        if (!is_sound || !put_float(node->slot, corners[i])) return false;
    }
    return true;
}

/* A tensor as nested lists. Only its first size may be open, so that the lists can't be ragged. */
static bool put_nested(const Plan *plan, const Node *node, PyObject *value, Py_ssize_t dimension) {
    if (dimension == node->rank) return node->kind == STRING ? put_text(node, value) : put_number(plan, node, value);
    if (!is_list_or_tuple(value)) return false;
    Py_ssize_t count = PySequence_Fast_GET_SIZE(value), wanted = node->shape[dimension];
    if (count != wanted && !(wanted == OPEN_SIZE && dimension == 0)) return false;
    if (count == 0 && dimension + 1 < node->rank) return false;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!put_nested(plan, node, PySequence_Fast_GET_ITEM(value, i), dimension + 1)) return false;
    }
    return true;
}

/* ---- Dicts and sequences. Judging a label runs Python code, so a member is held while it is encoded. */

static inline bool is_dict_like(const Node *node, PyObject *value) {
    return (PyDict_CheckExact(value) || PyODict_CheckExact(value)) && PyDict_GET_SIZE(value) == node->child_count;
}

static inline PyObject *member_of(const Node *node, PyObject *dict, Py_ssize_t index) {
    return Py_XNewRef(PyDict_GetItemWithError(dict, PyTuple_GET_ITEM(node->names, index)));
}

static bool put_dict(const Encoder *encoder, const Node *node, PyObject *value) {
    bool is_taken = is_dict_like(node, value);
    for (Py_ssize_t i = 0; is_taken && i < node->child_count; i++) {
        PyObject *member = member_of(node, value, i);
        is_taken = member && put_value(encoder, &node->children[i], member);
        Py_XDECREF(member);
    }
    return is_taken;
}

static bool put_elements(const Encoder *encoder, const Node *element, PyObject *values, Py_ssize_t *count);

/* A sequence of dicts, given as a dict of sequences of one length. */
static bool put_columns(const Encoder *encoder, const Node *element, PyObject *columns, Py_ssize_t *count) {
    bool is_taken = is_dict_like(element, columns) && element->child_count > 0;
    for (Py_ssize_t i = 0, length = 0; is_taken && i < element->child_count; i++) {
        PyObject *column = member_of(element, columns, i);
        is_taken = column && put_elements(encoder, &element->children[i], column, &length) && (i == 0 || length == *count);
        *count = length;
        Py_XDECREF(column);
    }
    return is_taken;
}

static bool put_elements(const Encoder *encoder, const Node *element, PyObject *values, Py_ssize_t *count) {
    if (is_list_or_tuple(values)) {
        bool is_taken = true;
        for (*count = 0; is_taken && *count < PySequence_Fast_GET_SIZE(values); ++*count) {
            PyObject *item = Py_NewRef(PySequence_Fast_GET_ITEM(values, *count));
            is_taken = put_value(encoder, element, item);
            Py_DECREF(item);
        }
        return is_taken;
    }
    if (element->kind == DICT) return put_columns(encoder, element, values, count);
    if (!is_array(encoder, values)) return false;
    if (element->kind == NUMBERS || element->kind == MEMORY) return put_array(encoder, element, values, count);
    /* The rows of an array, or its labels, as Python would iterate them. */
    PyObject *items = element->kind == LABEL || element->kind == SEQUENCE ? PySequence_List(values) : NULL;
    bool is_taken = items && put_elements(encoder, element, items, count);
    Py_XDECREF(items);
    return is_taken;
}

static bool put_sequence(const Encoder *encoder, const Node *node, PyObject *value) {
    Py_ssize_t count = 0;
    if (!put_elements(encoder, node->children, value, &count)) return false;
    if (node->shape[0] != OPEN_SIZE && node->shape[0] != count) return false;
    return !node->slot || put_integer(node->slot, count); /* Within another sequence, its length is stored. */
}

static bool put_value(const Encoder *encoder, const Node *node, PyObject *value) {
    if (value == Py_None && node->may_be_absent) return node->slot->is_absent = true;
    switch (node->kind) {
    case DICT: return put_dict(encoder, node, value);
    case SEQUENCE: return put_sequence(encoder, node, value);
    case NUMBERS:
        if (is_array(encoder, value)) return put_array(encoder, node, value, NULL);
        return put_nested(&encoder->plan, node, value, 0);
    case MEMORY:
        if (is_array(encoder, value)) return put_array(encoder, node, value, NULL);
        if (!has_type_among(value, node->scalar_types) || !PyFloat_Check(value)) return false;
        return put_string(node->slot, &(double){PyFloat_AS_DOUBLE(value)}, 8);
    case STRING: return put_nested(&encoder->plan, node, value, 0);
    case LABEL: return put_label(node, value);
    case BOX: return put_box(node, value);
    }
    return false;
}

/* ---- Records */

static bool put_frame(const Plan *plan, Buffer *frames) {
    const Entry *end = plan->entries + plan->entry_count;
    size_t size = 0;
    for (const Entry *entry = plan->entries; entry < end; entry++) {
        if (!entry->slot->is_absent) size += entry_size((size_t)entry->name_size, entry->tag, entry->slot->body.size);
    }
    uint8_t *frame = buffer_room(frames, field_size(size) + FRAME_OVERHEAD);
    if (!frame) return false;
    uint8_t *out = put_field_head(frame + FRAME_HEADER, FIRST_FIELD, size);
    for (const Entry *entry = plan->entries; entry < end; entry++) {
        if (entry->slot->is_absent) continue;
        const Buffer *body = &entry->slot->body;
        out = put_bytes(put_entry_head(out, entry->name, (size_t)entry->name_size, entry->tag, body->size), body->data, body->size);
    }
    seal_frame(frame, field_size(size));
    buffer_end_at(frames, out + FRAME_FOOTER);
    return true;
}

/* Fills the slots. An exception is left set only if it must end the batch, as KeyboardInterrupt must. */
static bool take_pair(const Encoder *encoder, PyObject *pair) {
    const Plan *plan = &encoder->plan;
    if (!PyTuple_CheckExact(pair) || PyTuple_GET_SIZE(pair) != 2) return false;
    if (!has_type_among(PyTuple_GET_ITEM(pair, 0), plan->key_types)) return false;
    for (Slot *slot = plan->slots; slot < plan->slots + plan->slot_count; slot++) {
        slot->body.size = 0;
        slot->is_absent = false;
    }
    bool is_taken = put_value(encoder, &plan->root, PyTuple_GET_ITEM(pair, 1));
    if (!PyErr_Occurred()) return is_taken;
    if (PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
    return false;
}

static PyObject *encode_batch(const Encoder *encoder, PyObject *pairs, Py_ssize_t max_count, Py_ssize_t max_bytes) {
    PyObject *keys = PyList_New(0), *left = PyList_New(0), *pair, *result = NULL;
    Buffer frames = {0}, bounds = {0};
    bool goes_on = keys && left && buffer_room(&frames, 1) && buffer_append_int64(&bounds, 0);
    while (goes_on && PyList_GET_SIZE(keys) < max_count && (pair = PyIter_Next(pairs))) {
        if (take_pair(encoder, pair)) {
            goes_on = put_frame(&encoder->plan, &frames) && buffer_append_int64(&bounds, (int64_t)frames.size) &&
                      PyList_Append(keys, PyTuple_GET_ITEM(pair, 0)) == 0 && (Py_ssize_t)frames.size < max_bytes;
        } else {
            goes_on = false;
            if (!PyErr_Occurred()) PyList_Append(left, pair);
        }
        Py_DECREF(pair);
    }
    if (frames.out_of_memory || bounds.out_of_memory) PyErr_NoMemory();
    if (!PyErr_Occurred()) {
        result = Py_BuildValue("Oy#y#O", keys, frames.data, (Py_ssize_t)frames.size, bounds.data, (Py_ssize_t)bounds.size, left);
    }
    free(frames.data);
    free(bounds.data);
    Py_XDECREF(keys);
    Py_XDECREF(left);
    return result;
}

PyObject *encode_examples(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *plan, *pairs;
    Py_ssize_t max_count, max_bytes;
    Encoder encoder = {0};
    if (!PyArg_ParseTuple(arguments, "O!Onnn", &PyTuple_Type, &plan, &pairs, &max_count, &max_bytes, &encoder.max_numbers)) {
        return NULL;
    }
    if (!PyIter_Check(pairs)) return PyErr_Format(PyExc_TypeError, "the pairs are no iterator");
    PyObject *result = load_plan(plan, &encoder.plan) ? encode_batch(&encoder, pairs, max_count, max_bytes) : NULL;
    free_plan(&encoder.plan);
    return result;
}
