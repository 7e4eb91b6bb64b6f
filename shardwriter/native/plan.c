/* From the tuples that describe a feature tree to its nodes. */
#include "plan.h"

static bool refuse(void) {
    PyErr_SetString(PyExc_ValueError, "the plan is malformed");
    return false;
}

static void *zeroed(Py_ssize_t count, size_t size) {
    void *memory = calloc((size_t)count + 1, size);
    return memory ? memory : PyErr_NoMemory();
}

static bool load_shape(PyObject *shape, Node *node) {
    node->rank = PyTuple_GET_SIZE(shape);
    if (node->rank > MAX_RANK) return refuse();
    for (Py_ssize_t i = 0; i < node->rank; i++) {
        PyObject *size = PyTuple_GET_ITEM(shape, i);
        node->shape[i] = size == Py_None ? OPEN_SIZE : PyLong_AsSsize_t(size);
    }
    return !PyErr_Occurred();
}

static bool is_complete(const Node *node) {
    switch (node->kind) {
    case DICT: return PyTuple_GET_SIZE(node->names) == node->child_count;
    case SEQUENCE: return node->child_count == 1 && node->rank == 1;
    case LABEL: return node->slot && PyDict_Check(node->known_labels);
    case NUMBERS: case MEMORY: case STRING: case BOX: return node->slot;
    }
    return false;
}

static bool load_node(PyObject *given, Node *node, const Plan *plan) {
    int kind, array_kind, may_be_absent;
    Py_ssize_t slot;
    PyObject *children, *shape;
    if (!PyArg_ParseTuple(given, "inO!O!O!O!CnLLpOO", &kind, &slot, &PyTuple_Type, &children, &PyTuple_Type, &node->names,
                          &PyTuple_Type, &shape, &PyTuple_Type, &node->scalar_types, &array_kind, &node->item_size,
                          &node->least, &node->greatest, &may_be_absent, &node->known_labels, &node->label_number)) {
        return false;
    }
    if (slot >= plan->slot_count) return refuse();
    node->kind = (NodeKind)kind;
    node->slot = slot < 0 ? NULL : &plan->slots[slot];
    node->array_kind = (char)array_kind;
    node->may_be_absent = may_be_absent && node->slot;
    if (!load_shape(shape, node) || !(node->children = zeroed(PyTuple_GET_SIZE(children), sizeof *node))) return false;
    node->child_count = PyTuple_GET_SIZE(children);
    for (Py_ssize_t i = 0; i < node->child_count; i++) {
        if (!load_node(PyTuple_GET_ITEM(children, i), &node->children[i], plan)) return false;
    }
    return is_complete(node) || refuse();
}

bool load_plan(PyObject *given, Plan *plan) {
    PyObject *root, *entries;
    Py_ssize_t slot_count;
    if (!PyArg_ParseTuple(given, "OnO!OO!O!O!O!", &root, &slot_count, &PyTuple_Type, &entries, &plan->array_type,
                          &PyTuple_Type, &plan->key_types, &PyTuple_Type, &plan->bool_types, &PyTuple_Type,
                          &plan->integer_types, &PyTuple_Type, &plan->float_types)) {
        return false;
    }
    if (slot_count < 0) return refuse();
    if (!(plan->slots = zeroed(slot_count, sizeof(Slot)))) return false;
    if (!(plan->entries = zeroed(PyTuple_GET_SIZE(entries), sizeof(Entry)))) return false;
    plan->slot_count = slot_count;
    plan->entry_count = PyTuple_GET_SIZE(entries);
    for (Py_ssize_t i = 0; i < plan->entry_count; i++) {
        Entry *entry = &plan->entries[i];
        Py_ssize_t slot;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(entries, i), "y#bn", &entry->name, &entry->name_size, &entry->tag, &slot)) {
            return false;
        }
        if (slot < 0 || slot >= slot_count) return refuse();
        entry->slot = &plan->slots[slot];
    }
    return load_node(root, &plan->root, plan);
}

static void free_node(Node *node) {
    for (Py_ssize_t i = 0; i < node->child_count; i++) free_node(&node->children[i]);
    free(node->children);
}

void free_plan(Plan *plan) {
    free_node(&plan->root);
    for (Py_ssize_t i = 0; i < plan->slot_count; i++) free(plan->slots[i].body.data);
    free(plan->slots);
    free(plan->entries);
}
