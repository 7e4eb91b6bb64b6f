/* What writing and reading PNG rows share. */
#ifndef SHARDWRITER_PNG_H
#define SHARDWRITER_PNG_H

#include "core.h"

enum { NONE, SUB, UP, AVERAGE, PAETH, FILTERS };

/* Paeth's predictor, kept within 8 bits so that it vectorises well: the corner wins only in the middle third between
 * the two neighbours, and otherwise the neighbour further from it does. */
static inline uint8_t paeth(uint8_t left, uint8_t up, uint8_t corner) {
    uint8_t low = left < up ? left : up, high = left < up ? up : left;
    uint8_t raised = corner < low ? low : corner, middle = raised > high ? high : raised;
    uint8_t to_low = (uint8_t)(middle - low), to_high = (uint8_t)(high - middle);
    uint8_t nearest = to_low <= (uint8_t)(to_high >> 1) ? high : middle;
    return to_high <= (uint8_t)(to_low >> 1) ? low : nearest;
}

#endif
