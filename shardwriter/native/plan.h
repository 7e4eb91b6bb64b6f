/* A feature tree as the encoder of examples follows it. shardwriter/codec/plan.py describes each member. */
#ifndef SHARDWRITER_PLAN_H
#define SHARDWRITER_PLAN_H

#include "core.h"

enum { MAX_RANK = 8, OPEN_SIZE = -1 };

typedef enum { DICT, SEQUENCE, NUMBERS, MEMORY, STRING, LABEL, BOX } NodeKind;

/* One list of the record that is being made. */
typedef struct {
    Buffer body;
    bool is_absent;
} Slot;

/* The objects are borrowed from the plan, which is made of tuples and outlives the call. */
typedef struct Node {
    NodeKind kind;
    Slot *slot;
    struct Node *children;
    Py_ssize_t child_count;
    PyObject *names, *scalar_types, *known_labels, *label_number;
    char array_kind;
    Py_ssize_t item_size, rank, shape[MAX_RANK];
    long long least, greatest;
    bool may_be_absent;
} Node;

typedef struct {
    const char *name;
    Py_ssize_t name_size;
    uint8_t tag;
    Slot *slot;
} Entry;

typedef struct {
    Node root;
    Slot *slots;
    Entry *entries;
    Py_ssize_t slot_count, entry_count;
    PyObject *array_type, *key_types, *bool_types, *integer_types, *float_types;
} Plan;

/* `plan` starts as zeros, and is to be freed whether or not this succeeds. */
bool load_plan(PyObject *given, Plan *plan);
void free_plan(Plan *plan);

#endif
