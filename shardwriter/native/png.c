/* PNG files, by one filter for the whole image and a deflate that searches for no repeats.
 *
 * That is many times faster than libpng, and as small for photographs, drawings and masks. An image that a search would
 * shrink, such as text or tiles, is declined. Smooth 16-bit images, such as depth maps, are filtered here and then go to
 * the caller's deflate. What an image becomes depends on its own pixels only.
 */
#include "png.h"

enum {
    DRAWING_BYTES = 1024, /* Up to this size, filtering a grey image on black gains nothing. */
    MASK_RATIO = 100,     /* A grey image that shrinks this much is nearly all runs. */
    FLAT_RATIO = 10,      /* From here to there, too much depends on short repeats for a sample to tell. */
    FIXED_BYTES = 64,     /* In a small image, one chance hit of the sample stands for about this many. */
    WIDE_MARGIN = 16384,  /* This many bytes of black rows, at the top or the bottom, are worth a block of their own. */
    ROWS_BETWEEN_PROBES = 16,
    MAX_LINES_BYTES = 1 << 29,
    HEAD_BYTES = 41, /* the signature, the IHDR chunk, and the start of the IDAT chunk */
    TAIL_BYTES = 32,
};

typedef struct {
    size_t height, row_bytes, pixel_bytes;
    PyObject *searching_deflate; /* NULL unless the samples have 16 bits */
    uint8_t *lines; /* each row after its filter's number */
    uint8_t *black; /* a row of zeros */
    uint8_t *file;
} Writer;

WIDE_IF_POSSIBLE
static void filter_row(uint8_t *restrict out, const uint8_t *restrict row, const uint8_t *restrict above, size_t size,
                       size_t step, int filter) {
    if (filter == NONE) {
        memcpy(out, row, size);
    } else if (filter == SUB) {
        memcpy(out, row, step);
        for (size_t x = step; x < size; x++) out[x] = (uint8_t)(row[x] - row[x - step]);
    } else if (filter == UP) {
        for (size_t x = 0; x < size; x++) out[x] = (uint8_t)(row[x] - above[x]);
    } else if (filter == AVERAGE) {
        for (size_t x = 0; x < step; x++) out[x] = (uint8_t)(row[x] - above[x] / 2);
        for (size_t x = step; x < size; x++) out[x] = (uint8_t)(row[x] - (row[x - step] + above[x]) / 2);
    } else {
        for (size_t x = 0; x < step; x++) out[x] = (uint8_t)(row[x] - above[x]);
        for (size_t x = step; x < size; x++) out[x] = (uint8_t)(row[x] - paeth(row[x - step], above[x], above[x - step]));
    }
}

WIDE_IF_POSSIBLE
static uint32_t count_zeros(const uint8_t *data, size_t size) {
    uint32_t zeros = 0;
    for (size_t i = 0; i < size; i++) zeros += data[i] == 0;
    return zeros;
}

WIDE_IF_POSSIBLE
static uint32_t sum_of_magnitudes(const uint8_t *residues, size_t size) {
    uint32_t sum = 0;
    for (size_t i = 0; i < size; i++) sum += (uint32_t)abs((residues[i] ^ 0x80) - 0x80);
    return sum;
}

static bool is_black(const Writer *writer, const uint8_t *row) { return !memcmp(row, writer->black, writer->row_bytes); }

typedef struct {
    int filter;
    bool with_runs;
} Method;

/* The filter that leaves the smallest residues in a few rows. Runs are looked for if many of those are zero. */
static Method choose_method(const Writer *writer, const uint8_t *image) {
    size_t size = writer->row_bytes, total = writer->height * size, probed = 0;
    if (writer->pixel_bytes == 1 && total <= DRAWING_BYTES && 3 * count_zeros(image, total) >= total) return (Method){NONE, true};
    uint64_t costs[FILTERS] = {0}, zeros[FILTERS] = {0};
    size_t first = writer->height > ROWS_BETWEEN_PROBES ? ROWS_BETWEEN_PROBES / 2 : writer->height / 2;
    for (size_t y = first; y < writer->height; y += ROWS_BETWEEN_PROBES, probed += size) {
        const uint8_t *row = image + y * size;
        bool is_blank = is_black(writer, row);
        for (int filter = SUB; filter < FILTERS; filter++) {
            if (is_blank) {
                zeros[filter] += size;
                continue;
            }
            filter_row(writer->lines, row, y ? row - size : writer->black, size, writer->pixel_bytes, filter);
            costs[filter] += sum_of_magnitudes(writer->lines, size);
            zeros[filter] += count_zeros(writer->lines, size);
        }
    }
    int best = UP;
    for (int filter = SUB; filter < FILTERS; filter++) {
        if (costs[filter] < costs[best]) best = filter;
    }
    return (Method){best, 4 * zeros[best] >= probed};
}

/* Most of a mask is the black rows above and below its object. Those are left out of the lines, if they are many. */
static Sparse without_margins(const Writer *writer, const uint8_t *image) {
    size_t line = writer->row_bytes + 1, size = writer->height * line, top = 0, bottom = writer->height;
    while (top < bottom && is_black(writer, image + top * writer->row_bytes)) top++;
    while (top < bottom && is_black(writer, image + (bottom - 1) * writer->row_bytes)) bottom--;
    size_t start = top * line, end = bottom * line;
    return (Sparse){writer->lines, start < WIDE_MARGIN ? 0 : start, size - end < WIDE_MARGIN ? size : end, size};
}

/* Returns the lines' Adler-32. A black row is left unfiltered, so that a run goes on through it. */
static uint32_t filter_image(const Writer *writer, const uint8_t *image, Sparse lines, int filter) {
    size_t size = writer->row_bytes;
    uint32_t adler = adler32_zeros(1, lines.start);
    for (size_t y = lines.start / (size + 1), bottom = lines.end / (size + 1); y < bottom; y++) {
        const uint8_t *row = image + y * size;
        uint8_t *line = writer->lines + y * (size + 1);
        if (filter != NONE && is_black(writer, row)) {
            memset(line, 0, size + 1);
            adler = adler32_zeros(adler, size + 1);
            continue;
        }
        line[0] = (uint8_t)filter;
        filter_row(line + 1, row, y ? row - size : writer->black, size, writer->pixel_bytes, filter);
        if (filter != NONE) adler = adler32_update(adler, line, size + 1);
    }
    if (filter == NONE) adler = adler32_update(adler, lines.data + lines.start, lines.end - lines.start);
    return adler32_zeros(adler, lines.size - lines.end);
}

/* The bits that each byte of a repeat would save, if it were stored as a match. A run costs next to nothing already. */
static float saving_of_match(const uint8_t *earlier, const uint8_t *later, size_t limit, const uint8_t costs[256]) {
    enum { BITS_OF_A_MATCH = 22 };
    size_t length = 0;
    int bits = -BITS_OF_A_MATCH;
    for (; length < limit && earlier[length] == later[length]; length++) {
        if (length < 3 || memcmp(later + length - 3, later + length - 2, 3)) bits += costs[later[length]];
    }
    return bits > 0 ? (float)bits / (float)length : 0;
}

/* Whether a search for repeats would save this many bytes, as far as a sample shows.
 * Every eighth word is noted and every seventh looked up, so a repeated word is seen one time in eight. */
static bool would_search_save(const uint8_t *lines, size_t size, const uint8_t costs[256], size_t bytes) {
    enum { MAX_TABLE_BITS = 13, NOTED = 8, LOOKED_UP = 7, WINDOW = 32768, MAX_PROBED = 1 << 18, MAX_COMPARED = 48 };
    const uint64_t spreader = 0x9E3779B97F4A7C15u;
    uint32_t places[1 << MAX_TABLE_BITS];
    int bits = size < 2048 ? 8 : size < 16384 ? 11 : MAX_TABLE_BITS;
    size_t probed = size < MAX_PROBED ? size : MAX_PROBED;
    float bits_to_find = 8.0f * (float)bytes * (float)probed / (float)size / (NOTED * LOOKED_UP);
    lines += (size - probed) / 2;
    memset(places, 0, sizeof *places << bits);
    for (size_t at = NOTED, noted = 0; at + 8 <= probed && bits_to_find >= 0; at += LOOKED_UP) {
        uint64_t word, earlier;
        for (; noted < at; noted += NOTED) {
            memcpy(&word, lines + noted, 8);
            places[word * spreader >> (64 - bits)] = (uint32_t)noted;
        }
        memcpy(&word, lines + at, 8);
        size_t place = places[word * spreader >> (64 - bits)];
        memcpy(&earlier, lines + place, 8);
        if (word != earlier || at - place > WINDOW || !(uint32_t)word || !(word >> 32)) continue;
        size_t limit = probed - at < MAX_COMPARED ? probed - at : MAX_COMPARED;
        bits_to_find -= saving_of_match(lines + place, lines + at, limit, costs);
    }
    return bits_to_find < 0;
}

/* Whether libpng's search for repeats would gain less than about a tenth. */
static bool is_small_enough(const Writer *writer, size_t size, size_t deflated, const uint8_t costs[256]) {
    if (size >= MASK_RATIO * deflated) return writer->pixel_bytes == 1;
    if (size >= FLAT_RATIO * deflated) return false;
    return !would_search_save(writer->lines, size, costs, deflated / 6 + FIXED_BYTES);
}

static uint8_t *put_big_endian(uint8_t *out, size_t value) {
    uint32_t swapped = __builtin_bswap32((uint32_t)value);
    return put_bytes(out, &swapped, 4);
}

/* Fills in the length and the CRC of the chunk that starts at `chunk`, and whose data ends at `end`. */
static uint8_t *close_chunk(uint8_t *chunk, uint8_t *end) {
    put_big_endian(chunk, (size_t)(end - chunk) - 8);
    return put_big_endian(end, crc32_png(chunk + 4, (size_t)(end - chunk) - 4));
}

/* All images of a call share it. */
static void put_head(uint8_t *file, size_t height, size_t width, size_t channels, size_t depth) {
    static const uint8_t colour_types[] = {0, 4, 2, 6};
    uint8_t *chunk = put_bytes(file, "\x89PNG\r\n\x1A\n", 8);
    uint8_t *out = put_big_endian(put_big_endian(put_bytes(chunk + 4, "IHDR", 4), width), height);
    out = put_bytes(out, (uint8_t[]){(uint8_t)depth, colour_types[channels - 1], 0, 0, 0}, 5);
    put_bytes(close_chunk(chunk, out) + 4, "IDAT", 4);
}

/* One Huffman code for high and low bytes wastes about two bits a sample, which matters if a sample takes under seven. */
static bool is_smooth_and_deep(const Writer *writer, size_t size, size_t deflated) {
    return writer->searching_deflate && 7 * size > 16 * deflated && size < FLAT_RATIO * deflated;
}

/* Returns the end of the zlib stream, or NULL with an exception. */
static uint8_t *put_searched_stream(const Writer *writer, uint8_t *out, size_t size) {
    PyObject *stream = PyObject_CallFunction(writer->searching_deflate, "y#", writer->lines, (Py_ssize_t)size);
    if (!stream) return NULL;
    bool fits = PyBytes_Check(stream) && (size_t)PyBytes_GET_SIZE(stream) <= deflate_bound(size);
    if (!fits) PyErr_SetString(PyExc_ValueError, "the deflate gave no zlib stream");
    out = fits ? put_bytes(out, PyBytes_AS_STRING(stream), (size_t)PyBytes_GET_SIZE(stream)) : NULL;
    Py_DECREF(stream);
    return out;
}

/* Returns the file's size, or 0 if the image is declined or an exception is set. */
static size_t put_image(const Writer *writer, const uint8_t *image) {
    Sparse lines = without_margins(writer, image);
    Method method = choose_method(writer, image);
    uint32_t adler = filter_image(writer, image, lines, method.filter);
    uint8_t *stream = put_bytes(writer->file + HEAD_BYTES, "\x78\x01", 2);
    uint8_t costs[256], *out = deflate_quickly(stream, lines, method.with_runs, costs);
    size_t size = lines.size, deflated = (size_t)(out - stream);
    if (size < FLAT_RATIO * deflated) { /* Then the lines are read again, whole. */
        memset(writer->lines, 0, lines.start);
        memset(writer->lines + lines.end, 0, size - lines.end);
    }
    if (is_smooth_and_deep(writer, size, deflated)) {
        out = put_searched_stream(writer, writer->file + HEAD_BYTES, size);
    } else {
        out = is_small_enough(writer, size, deflated, costs) ? put_big_endian(out, adler) : NULL;
    }
    if (!out) return 0;
    out = close_chunk(writer->file + HEAD_BYTES - 8, out);
    return (size_t)(close_chunk(out, put_bytes(out + 4, "IEND", 4)) - writer->file);
}

static PyObject *write_files(const Py_buffer *pixels, size_t height, size_t width, size_t channels, size_t depth,
                             PyObject *searching_deflate) {
    Writer writer = {.height = height, .pixel_bytes = channels * depth / 8, .row_bytes = width * channels * depth / 8};
    if (depth == 16) writer.searching_deflate = searching_deflate;
    size_t image_bytes = height * writer.row_bytes, size = image_bytes + height;
    if ((size_t)pixels->len % image_bytes) return PyErr_Format(PyExc_ValueError, "the pixels are no whole images");
    bool is_too_large = size > MAX_LINES_BYTES;
    PyObject *files = PyList_New(pixels->len / (Py_ssize_t)image_bytes);
    if (files && !is_too_large) {
        writer.lines = malloc(size + DEFLATE_PADDING);
        writer.black = calloc(writer.row_bytes, 1);
        writer.file = malloc(HEAD_BYTES + deflate_bound(size) + TAIL_BYTES);
        if (writer.lines && writer.black && writer.file) {
            memset(writer.lines + size, 0, DEFLATE_PADDING);
            put_head(writer.file, height, width, channels, depth);
        } else {
            Py_SETREF(files, PyErr_NoMemory());
        }
    }
    for (Py_ssize_t i = 0; files && i < PyList_GET_SIZE(files); i++) {
        size_t written = is_too_large ? 0 : put_image(&writer, (const uint8_t *)pixels->buf + (size_t)i * image_bytes);
        PyObject *file = NULL;
        if (written) file = PyBytes_FromStringAndSize((char *)writer.file, (Py_ssize_t)written);
        else if (!PyErr_Occurred()) file = Py_NewRef(Py_None);
        if (file) PyList_SET_ITEM(files, i, file);
        else Py_CLEAR(files);
    }
    free(writer.lines);
    free(writer.black);
    free(writer.file);
    return files;
}

PyObject *encode_pngs(PyObject *Py_UNUSED(module), PyObject *arguments) {
    enum { MAX_SIDE = 1000000 };
    Py_buffer pixels;
    int height, width, channels, depth;
    PyObject *deflate;
    if (!PyArg_ParseTuple(arguments, "y*iiiiO", &pixels, &height, &width, &channels, &depth, &deflate)) return NULL;
    bool has_sound_sides = 0 < height && height <= MAX_SIDE && 0 < width && width <= MAX_SIDE;
    PyObject *files = has_sound_sides && 1 <= channels && channels <= 4 && (depth == 8 || depth == 16)
                          ? write_files(&pixels, (size_t)height, (size_t)width, (size_t)channels, (size_t)depth, deflate)
                          : PyErr_Format(PyExc_ValueError, "no PNG has this shape");
    PyBuffer_Release(&pixels);
    return files;
}
