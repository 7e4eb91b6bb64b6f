/* Many TFRecord frames at once: making, checking, reordering and reading them. */
#include "core.h"

#include <errno.h>
#include <unistd.h>

enum {
    MAX_GAP = 4096, /* Copying this much from the page cache costs less than another system call. */
    MAX_JOINT_READ = 256 << 10,
    PREFETCH_DISTANCE = 8,
};

static inline uint32_t masked(uint32_t crc) { return (crc >> 15 | crc << 17) + 0xA282EAD8u; }

static inline uint32_t masked_crc(const uint8_t *data, size_t size) { return masked(crc32c(0, data, size)); }

void seal_frame(uint8_t *frame, size_t record_size) {
    uint64_t length = record_size;
    memcpy(frame, &length, 8);
    uint32_t of_length = masked_crc(frame, 8), of_record = masked_crc(frame + FRAME_HEADER, record_size);
    memcpy(frame + 8, &of_length, 4);
    memcpy(frame + FRAME_HEADER + record_size, &of_record, 4);
}

bool has_sound_ends(const uint8_t *header, const uint8_t *footer, size_t record_size, uint32_t record_crc) {
    uint64_t length;
    uint32_t of_length, of_record;
    memcpy(&length, header, 8);
    memcpy(&of_length, header + 8, 4);
    memcpy(&of_record, footer, 4);
    return length == record_size && of_length == masked_crc(header, 8) && of_record == masked(record_crc);
}

static bool is_sound(const uint8_t *frame, size_t size) {
    size_t record_size = size - FRAME_OVERHEAD;
    return has_sound_ends(frame, frame + size - FRAME_FOOTER, record_size, crc32c(0, frame + FRAME_HEADER, record_size));
}

PyObject *frame_records(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *records;
    if (!PyArg_ParseTuple(arguments, "O!", &PyList_Type, &records)) return NULL;
    Py_ssize_t count = PyList_GET_SIZE(records), total = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!PyBytes_Check(PyList_GET_ITEM(records, i))) return PyErr_Format(PyExc_TypeError, "a record is not bytes");
        total += PyBytes_GET_SIZE(PyList_GET_ITEM(records, i)) + FRAME_OVERHEAD;
    }
    PyObject *frames = PyBytes_FromStringAndSize(NULL, total), *result = NULL;
    PyObject *bounds = frames ? PyBytes_FromStringAndSize(NULL, 8 * (count + 1)) : NULL;
    if (bounds) {
        Py_ssize_t at = 0;
        for (Py_ssize_t i = 0; i < count; i++) {
            PyObject *record = PyList_GET_ITEM(records, i);
            uint8_t *frame = (uint8_t *)PyBytes_AS_STRING(frames) + at;
            put_bytes(frame + FRAME_HEADER, PyBytes_AS_STRING(record), (size_t)PyBytes_GET_SIZE(record));
            seal_frame(frame, (size_t)PyBytes_GET_SIZE(record));
            set_int64(bounds, i, at);
            at += PyBytes_GET_SIZE(record) + FRAME_OVERHEAD;
        }
        set_int64(bounds, count, at);
        result = PyTuple_Pack(2, frames, bounds);
    }
    Py_XDECREF(frames);
    Py_XDECREF(bounds);
    return result;
}

/* Three functions take a buffer, and the starts and ends of spans in it. One also takes a buffer to fill. */
typedef struct {
    Py_buffer data, starts, ends, target;
} Spans;

static PyObject *with_spans(PyObject *arguments, PyObject *(*function)(const Spans *)) {
    Spans spans = {0};
    if (!PyArg_ParseTuple(arguments, "y*O&O&|w*", &spans.data, int64_array, &spans.starts, int64_array, &spans.ends,
                          &spans.target)) {
        return NULL;
    }
    PyObject *result = function(&spans);
    PyBuffer_Release(&spans.data);
    PyBuffer_Release(&spans.starts);
    PyBuffer_Release(&spans.ends);
    PyBuffer_Release(&spans.target);
    return result;
}

static PyObject *damage_in(const Spans *spans) {
    if (spans->starts.len != spans->ends.len) return PyErr_Format(PyExc_ValueError, "each start needs an end");
    Py_ssize_t count = int64_count(&spans->starts);
    PyObject *marks = PyBytes_FromStringAndSize(NULL, count);
    if (!marks) return NULL;
    char *is_damaged = PyBytes_AS_STRING(marks);
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count; i++) {
        int64_t start = int64_at(&spans->starts, i), end = int64_at(&spans->ends, i);
        bool is_inside = 0 <= start && start <= end && end <= spans->data.len && end - start >= FRAME_OVERHEAD;
        is_damaged[i] = !is_inside || !is_sound((const uint8_t *)spans->data.buf + start, (size_t)(end - start));
    }
    Py_END_ALLOW_THREADS
    return marks;
}

static PyObject *gathered(const Spans *spans) {
    if (!check_spans(&spans->starts, &spans->ends, spans->data.len)) return NULL;
    Py_ssize_t count = int64_count(&spans->starts), total = 0;
    for (Py_ssize_t i = 0; i < count; i++) total += int64_at(&spans->ends, i) - int64_at(&spans->starts, i);
    if (total != spans->target.len) return PyErr_Format(PyExc_ValueError, "the spans do not fill the target");
    const uint8_t *data = spans->data.buf;
    uint8_t *out = spans->target.buf;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (i + PREFETCH_DISTANCE < count) {
            __builtin_prefetch(data + int64_at(&spans->starts, i + PREFETCH_DISTANCE));
            __builtin_prefetch(data + int64_at(&spans->ends, i + PREFETCH_DISTANCE));
        }
        int64_t start = int64_at(&spans->starts, i);
        out = put_bytes(out, data + start, (size_t)(int64_at(&spans->ends, i) - start));
    }
    Py_RETURN_NONE;
}

static PyObject *as_list(const Spans *spans) {
    if (!check_spans(&spans->starts, &spans->ends, spans->data.len)) return NULL;
    PyObject *list = PyList_New(int64_count(&spans->starts));
    for (Py_ssize_t i = 0; list && i < PyList_GET_SIZE(list); i++) {
        int64_t start = int64_at(&spans->starts, i), end = int64_at(&spans->ends, i);
        PyObject *item = PyBytes_FromStringAndSize((const char *)spans->data.buf + start, end - start);
        if (item) PyList_SET_ITEM(list, i, item);
        else Py_CLEAR(list);
    }
    return list;
}

PyObject *find_damage(PyObject *Py_UNUSED(module), PyObject *arguments) { return with_spans(arguments, damage_in); }
PyObject *gather_spans(PyObject *Py_UNUSED(module), PyObject *arguments) { return with_spans(arguments, gathered); }
PyObject *split_spans(PyObject *Py_UNUSED(module), PyObject *arguments) { return with_spans(arguments, as_list); }

bool read_fully(int descriptor, uint8_t *target, int64_t size, int64_t offset) {
    while (size > 0) {
        ssize_t count = pread(descriptor, target, (size_t)size, (off_t)offset);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) return false;
        target += count;
        offset += count;
        size -= count;
    }
    return true;
}

typedef struct {
    int descriptor;
    Py_buffer offsets, sizes, target, places;
} Reads;

static bool are_possible(const Reads *reads) {
    if (reads->offsets.len != reads->sizes.len || reads->offsets.len != reads->places.len) return false;
    for (Py_ssize_t i = 0; i < int64_count(&reads->offsets); i++) {
        int64_t offset = int64_at(&reads->offsets, i), size = int64_at(&reads->sizes, i);
        int64_t place = int64_at(&reads->places, i);
        if (offset < 0 || offset > INT64_MAX / 2 || size < 0 || place < 0 || size > reads->target.len - place) return false;
    }
    return true;
}

/* Small spans that lie close together are read at once, by way of `scratch`. */
static bool read_all(const Reads *reads, uint8_t *scratch) {
    uint8_t *target = reads->target.buf;
    Py_ssize_t count = int64_count(&reads->offsets);
    for (Py_ssize_t first = 0, stop; first < count; first = stop) {
        int64_t begin = int64_at(&reads->offsets, first), end = begin + int64_at(&reads->sizes, first);
        for (stop = first + 1; stop < count; stop++) {
            int64_t offset = int64_at(&reads->offsets, stop), size = int64_at(&reads->sizes, stop);
            if (offset < end || offset + size - end > MAX_GAP || offset + size - begin > MAX_JOINT_READ) break;
            end = offset + size;
        }
        bool is_alone = stop == first + 1;
        uint8_t *destination = is_alone ? target + int64_at(&reads->places, first) : scratch;
        if (!read_fully(reads->descriptor, destination, end - begin, begin)) return false;
        if (is_alone) continue;
        for (Py_ssize_t i = first; i < stop; i++) {
            const uint8_t *span = scratch + (int64_at(&reads->offsets, i) - begin);
            put_bytes(target + int64_at(&reads->places, i), span, (size_t)int64_at(&reads->sizes, i));
        }
    }
    return true;
}

PyObject *read_spans(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Reads reads;
    if (!PyArg_ParseTuple(arguments, "iO&O&w*O&", &reads.descriptor, int64_array, &reads.offsets, int64_array,
                          &reads.sizes, &reads.target, int64_array, &reads.places)) {
        return NULL;
    }
    uint8_t *scratch = malloc(MAX_JOINT_READ);
    bool is_whole;
    Py_BEGIN_ALLOW_THREADS
    is_whole = scratch && are_possible(&reads) && read_all(&reads, scratch);
    Py_END_ALLOW_THREADS
    PyObject *result = scratch ? PyBool_FromLong(is_whole) : PyErr_NoMemory();
    free(scratch);
    PyBuffer_Release(&reads.offsets);
    PyBuffer_Release(&reads.sizes);
    PyBuffer_Release(&reads.target);
    PyBuffer_Release(&reads.places);
    return result;
}
