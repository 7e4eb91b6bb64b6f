"""How a whole example is stored: its dicts and lists, and the fields that say whether a value is present."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from tensorflow_datasets import features

from shardwriter.codec.schema import PRESENT
from shardwriter.errors import BuildError
from shardwriter.writing.values import kinds, leaves
from shardwriter.writing.values.copied import copied
from shardwriter.writing.values.images import ImageOptions
from shardwriter.writing.values.kinds import Unstorable, ValueType
from shardwriter.writing.values.leaves import Context, Misfit, Storage
from shardwriter.writing.values.observe import Observer, is_clip, plain

_SHOWN_FIELDS = 60


def layout(
    kind: ValueType,
    image_options: ImageOptions,
    observer: Observer | None = None,
    source_features: Mapping[str, Any] | None = None,
) -> Storage:
    """Decide how values of a type are stored.

    Its `convert` raises Unstorable for a bad example and, given an observer, Misfit for one of a wider kind.
    """
    try:
        if is_hollow(kind):
            raise Unstorable("The examples have no fields.")
        return _storage(kind, Context(observer, image_options, source_features=source_features or {}))
    except Unstorable as error:
        raise BuildError(str(error)) from None


def describe(storage: Storage) -> str:
    return describe_fields(list(_rows(storage, "")))


def describe_fields(rows: list[tuple[str, str]]) -> str:
    width = max(len(name) for name, _ in rows[:_SHOWN_FIELDS])
    lines = [f"  {name:{width}}  {words}" for name, words in rows[:_SHOWN_FIELDS]]
    more = [f"  and {len(rows) - len(lines):,} more"] if len(rows) > len(lines) else []
    return "\n".join(["Features:", *lines, *more])


def _rows(storage: Storage, path: str) -> Iterator[tuple[str, str]]:
    if storage.words:
        yield path if path.isprintable() else repr(path), storage.words
    for name, member in (storage.members or {}).items():
        yield from _rows(member, f"{path}/{name}" if path else name)


def is_hollow(kind: ValueType) -> bool:
    """TFDS has no feature for a dict with nothing in it."""
    return isinstance(kind, kinds.Record) and all(is_hollow(it) and not it.optional for it in kind.members.values())


def _storage(kind: ValueType, context: Context) -> Storage:
    match kind:
        case kinds.Record():
            return _record(kind, context)
        case kinds.ListOf():
            return _list(kind, context)
        case kinds.Copied():
            return copied(kind, context)
        case kinds.Number():
            return leaves.number(kind, context)
        case kinds.Array():
            return leaves.array(kind, context)
        case kinds.Picture():
            return leaves.picture(kind, context)
        case kinds.Sound():
            return leaves.sound(kind, context)
        case kinds.Video():
            return leaves.video_file(kind, context)
        case kinds.Text():
            return leaves.text(kind, context)
        case kinds.Label(names):
            return Storage(features.ClassLabel(names=names), leaves.unchanged, -1, f"label, {len(names):,} classes")
        case kinds.Bytes():
            feature = features.Tensor(shape=(), dtype=np.str_)
            return Storage(feature, lambda it: it if type(it) is bytes else context.fitted(kind, it), b"", "bytes")
    return Storage(features.Text(), lambda value: context.fitted(kind, value), "", "text (no value was seen)")


def _record(kind: kinds.Record, context: Context) -> Storage:
    inner = replace(context, gaps=context.gaps or kind.optional)
    members, flags, hollow = {}, {}, set()
    for name, member in kind.members.items():
        try:
            members[name] = _storage(member, inner)
            if member.optional and not isinstance(member, kinds.Label):  # TFDS has -1 for no label.
                flags[name] = name + PRESENT
                if flags[name] in kind.members:
                    raise Unstorable(f"some values are missing, and the name {flags[name]!r} is needed. Rename that.")
        except Unstorable as error:
            raise error.within(name) from None
        if is_hollow(member):
            hollow.add(name)
    required = [(name, it.convert) for name, it in members.items() if not kind.members[name].optional]
    optional = [(name, it, flags.get(name)) for name, it in members.items() if kind.members[name].optional]
    names, is_checked = members.keys(), bool(context.observer)
    changing = [(name, convert) for name, convert in required if convert is not leaves.unchanged]

    def convert(value: Any) -> dict[str, Any]:
        if is_checked and (type(value) is not dict or not value.keys() <= names):
            value = plain(value)
            if type(value) is not dict or not value.keys() <= names:
                raise Misfit
        stored: dict[str, Any] = value.copy()
        get = value.get
        try:
            for name, convert_member in changing:
                stored[name] = convert_member(get(name))
            for name, storage, flag in optional:
                found = get(name)
                stored[name] = storage.blank if found is None else storage.convert(found)
                if flag:
                    stored[flag] = found is not None
        except Unstorable as error:
            raise error.within(name) from None
        for name in hollow:
            del stored[name]
        return stored

    kept = {name: it for name, it in members.items() if name not in hollow}
    for name, flag in flags.items():
        kept[flag] = Storage(np.bool_, bool, False, f"bool: false where {name!r} is missing")
    kept = dict(sorted(kept.items()))
    feature = features.FeaturesDict({name: it.feature for name, it in kept.items()})
    return Storage(feature, convert, {name: it.blank for name, it in kept.items()}, "", kept)


def _list(kind: kinds.ListOf, context: Context) -> Storage:
    inner = replace(context, lists=context.lists + 1, gaps=False, empty=kind.may_be_empty or kind.optional)
    if context.gaps and not context.lists:
        inner = replace(inner, empty=True)
    # An element has no name to put a second field beside, so it becomes a dict of the two.
    is_wrapped = is_hollow(kind.element) or (kind.element.optional and not isinstance(kind.element, kinds.Label))
    wrapped = kinds.Record({"value": replace(kind.element, optional=True)})
    element = _storage(wrapped if is_wrapped else kind.element, inner)
    blank, has_gaps = element.blank, kind.element.optional
    convert_element, checks_shapes = element.convert, _has_shapes(kind.element)

    def convert(value: Any) -> Any:
        if type(value) is not list or checks_shapes:
            value = context.fitted(kind, value)
            value = list(value) if is_clip(value) or type(value) is list else []
        if not is_wrapped:
            return [blank if each is None and has_gaps else convert_element(each) for each in value]
        if not has_gaps and any(each is None for each in value):
            raise Misfit
        return [convert_element({"value": each}) for each in value]

    is_plain = convert_element is leaves.unchanged and not kind.element.optional
    if kind.element == kinds.Number("float64") and not context.lists:
        # Several times smaller and faster to read than one string of bytes for each number.
        vector = leaves.array(kinds.Array("float64", 1), context)
        return replace(vector, convert=lambda value: np.array(convert(value), np.float64), words="list of float64")
    return Storage(
        features.Sequence(element.feature),
        leaves.unchanged if is_plain else convert,
        [],
        f"list of {element.words or 'dicts'}",
        element.members,
    )


def _has_shapes(kind: ValueType) -> bool:
    if isinstance(kind, kinds.Record):
        return any(map(_has_shapes, kind.members.values()))
    return isinstance(kind, kinds.Shaped)
