/* From a PNG's inflated lines to its pixels. */
#include "png.h"

enum { MAX_PIXEL_BYTES = 8 };

/* A pixel needs the one to its left, so its bytes are all that can be worked on at once. */
typedef int16_t Pixel __attribute__((vector_size(2 * MAX_PIXEL_BYTES)));
typedef uint8_t PixelBytes __attribute__((vector_size(MAX_PIXEL_BYTES)));

static inline Pixel pixel_at(const uint8_t *data) {
    PixelBytes bytes;
    memcpy(&bytes, data, MAX_PIXEL_BYTES);
    return __builtin_convertvector(bytes, Pixel);
}

static inline Pixel either(Pixel condition, Pixel if_true, Pixel if_false) {
    return (condition & if_true) | (~condition & if_false);
}

static inline Pixel magnitude(Pixel value) { return either(value < 0, -value, value); }

/* Returns where it stopped, which is short of the row's end. The lanes beyond a pixel write what the next overwrites. */
WIDE_IF_POSSIBLE
static size_t undo_paeth_by_pixels(uint8_t *row, const uint8_t *residues, const uint8_t *above, size_t size, size_t step) {
    Pixel left = {0}, corner = {0};
    size_t x = 0;
    for (; x + MAX_PIXEL_BYTES <= size; x += step) {
        Pixel up = pixel_at(above + x), downwards = left - corner, rightwards = up - corner;
        Pixel to_left = magnitude(rightwards), to_up = magnitude(downwards), to_corner = magnitude(downwards + rightwards);
        Pixel predicted = either((to_left > to_up) | (to_left > to_corner), either(to_up > to_corner, corner, up), left);
        left = (pixel_at(residues + x) + predicted) & 0xFF;
        corner = up;
        PixelBytes bytes = __builtin_convertvector(left, PixelBytes);
        memcpy(row + x, &bytes, MAX_PIXEL_BYTES);
    }
    return x;
}

static void undo_filter(uint8_t *restrict row, const uint8_t *restrict line, const uint8_t *restrict above, size_t size,
                        size_t step) {
    const uint8_t *residues = line + 1;
    size_t x = 0;
    if (line[0] == NONE) {
        memcpy(row, residues, size);
    } else if (line[0] == SUB) {
        memcpy(row, residues, step);
        for (x = step; x < size; x++) row[x] = (uint8_t)(residues[x] + row[x - step]);
    } else if (line[0] == UP) {
        for (; x < size; x++) row[x] = (uint8_t)(residues[x] + above[x]);
    } else if (line[0] == AVERAGE) {
        for (; x < step; x++) row[x] = (uint8_t)(residues[x] + above[x] / 2);
        for (; x < size; x++) row[x] = (uint8_t)(residues[x] + (row[x - step] + above[x]) / 2);
    } else {
        x = undo_paeth_by_pixels(row, residues, above, size, step);
        for (; x < step; x++) row[x] = (uint8_t)(residues[x] + above[x]);
        for (; x < size; x++) row[x] = (uint8_t)(residues[x] + paeth(row[x - step], above[x], above[x - step]));
    }
}

static bool undo_filters(uint8_t *pixels, const uint8_t *lines, const uint8_t *black, size_t height, size_t size, size_t step) {
    for (size_t y = 0; y < height; y++) {
        const uint8_t *line = lines + y * (size + 1);
        if (line[0] >= FILTERS) return false;
        undo_filter(pixels + y * size, line, y ? pixels + (y - 1) * size : black, size, step);
    }
    return true;
}

static PyObject *pixels_of(const Py_buffer *lines, Py_ssize_t row_bytes, Py_ssize_t pixel_bytes) {
    bool has_sound_shape = 0 < pixel_bytes && pixel_bytes <= MAX_PIXEL_BYTES && 0 < row_bytes && row_bytes < lines->len &&
                           row_bytes % pixel_bytes == 0 && lines->len % (row_bytes + 1) == 0;
    if (!has_sound_shape) return PyErr_Format(PyExc_ValueError, "the lines are no whole image");
    Py_ssize_t height = lines->len / (row_bytes + 1);
    uint8_t *black = calloc((size_t)row_bytes, 1);
    PyObject *pixels = black ? PyByteArray_FromStringAndSize(NULL, height * row_bytes) : PyErr_NoMemory();
    if (pixels && !undo_filters((uint8_t *)PyByteArray_AS_STRING(pixels), lines->buf, black, (size_t)height,
                                (size_t)row_bytes, (size_t)pixel_bytes)) {
        Py_SETREF(pixels, PyErr_Format(PyExc_ValueError, "a line names no filter"));
    }
    free(black);
    return pixels;
}

PyObject *unfilter_png(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer lines;
    Py_ssize_t row_bytes, pixel_bytes;
    if (!PyArg_ParseTuple(arguments, "y*nn", &lines, &row_bytes, &pixel_bytes)) return NULL;
    PyObject *pixels = pixels_of(&lines, row_bytes, pixel_bytes);
    PyBuffer_Release(&lines);
    return pixels;
}
