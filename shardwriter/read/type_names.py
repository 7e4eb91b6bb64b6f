"""Features and classes in words."""

from shardwriter.codec.schema import Leaf, Shape


def type_name(leaf: Leaf, lengths: Shape) -> str:
    if leaf.kind == "label":
        name = f"label of {leaf.classes:,} classes"
    elif leaf.kind in ("text", "box", "custom"):
        name = leaf.foreign_class or leaf.kind
    else:
        sizes = ", ".join("?" if size is None else str(size) for size in leaf.shape)
        name = ("" if leaf.kind == "tensor" else f"{leaf.kind} ") + leaf.dtype + (f"[{sizes}]" if sizes else "")
    for length in reversed(lengths):
        name = f"sequence of {name}" if length is None else f"sequence of {length} x {name}"
    return name


def label_name(leaf: Leaf, number: int) -> str:
    return leaf.names[number] if 0 <= number < len(leaf.names) else "(no label)" if number == -1 else str(number)
