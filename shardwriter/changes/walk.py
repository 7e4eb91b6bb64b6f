"""The state that some code can reach, as named variables, each with a digest of its value.

From a function the walk follows the closure, the defaults, and the globals and modules that the code names. Of a
builder or a module it takes only the attributes that the code names. A library's code is not followed.
"""

import collections
import dis
import functools
import gc
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from shardwriter.changes.digest import (
    Depth,
    Digest,
    Digester,
    digest_values,
    is_builder,
    is_function_cache,
    is_random_generator,
)
from shardwriter.changes.files import named_states
from shardwriter.compat import tfds_features
from shardwriter.owners import Owner, owner_of_class, owner_of_namespace

MISSING = object()
_MAX_WATCHED_VARIABLES = 5000
_NAMES_ANY_ATTRIBUTE = {"getattr", "setattr", "vars", "__dict__", "globals"}
_NEVER_FOLLOWED = ("shardwriter", "tensorflow_datasets", "apache_beam")
# What Python and TFDS keep on a class or a builder.
_BOOKKEEPING = ("_abc_impl", *tfds_features.BOOKKEEPING)


@dataclass(frozen=True)
class Place:
    """Where a variable is kept: under a key of a dict, as an attribute of a class, or in a cell."""

    holder: Any
    key: Any = None

    def get(self) -> Any:
        if type(self.holder) is CellType:
            return MISSING if self.holder == CellType() else self.holder.cell_contents
        return (vars(self.holder) if isinstance(self.holder, type) else self.holder).get(self.key, MISSING)

    def put(self, value: Any) -> None:
        if type(self.holder) is CellType:
            self.holder.cell_contents = value
        elif isinstance(self.holder, type):
            setattr(self.holder, self.key, value)
        elif value is MISSING:
            del self.holder[self.key]
        else:
            self.holder[self.key] = value


@dataclass(frozen=True)
class Variable:
    key: object  # tells it from all others within this process
    name: str
    value: Any
    digest: Digest
    place: Place | None  # None if no code can assign it
    in_library: bool  # It is an attribute of a library's object.


@dataclass
class State:
    variables: dict[object, Variable] = field(default_factory=dict)
    holders: set[int] = field(default_factory=set)  # the ids of the objects whose attributes are among them
    modules: set[str] = field(default_factory=set)  # that the code uses
    is_cut_short: bool = False

    @property
    def values(self) -> list[Any]:
        return [each.value for each in self.variables.values()]

    @property
    def is_complete(self) -> bool:
        return not self.is_cut_short and None not in self.digests().values()

    def digests(self) -> dict[str, str | None]:
        """Return each variable's digest by its name. None stands for a value that could not be digested whole."""
        found: dict[str, str | None] = {}
        for each in self.variables.values():
            earlier, digest = found.get(each.name, ""), each.digest  # Two functions may use one name.
            is_unknown = earlier is None or digest.opaque or digest.too_large
            found[each.name] = None if is_unknown else digest_values(earlier, digest.text) if earlier else digest.text
        return found

    def names_of_files(self) -> Iterator[Any]:
        return (name for each in self.variables.values() for name in each.digest.names)

    def names_in_arguments(self) -> Iterator[Any]:
        """Yield the names in what a function was given or closes over, as against its globals and `self`."""
        given = (each for each in self.variables.values() if not each.place or type(each.place.holder) is CellType)
        return (name for each in given for name in each.digest.names)

    def identity(self) -> str | None:
        """One digest of all this state, and of the files that it names. None if it can't be told."""
        files = named_states(self.names_of_files())
        return digest_values(sorted(self.digests().items()), files) if self.is_complete else None

    def changed_since(self, before: "State") -> Iterator[tuple[Variable | None, Variable]]:
        """Each variable that has another value or is new on an old object, after what it was."""
        for key, now in self.variables.items():
            then = before.variables.get(key)
            if then.digest.text != now.digest.text if then else now.place and id(now.place.holder) in before.holders:
                yield then, now

    def first_change_since(self, before: "State") -> str | None:
        return next((now.name for _, now in self.changed_since(before)), None)


def walk(roots: Mapping[str, Any], depth: Depth = Depth.BOUNDED, known: dict[int, Any] | None = None) -> State:
    """Find the variables that can be reached from `roots`.

    `known` keeps digests from one call to the next, for values that do not change meanwhile.
    """
    return _Walk(depth, {} if known is None else known).run(roots)


@functools.cache
def names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that a function and those inside it mention."""
    nested = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in names_in(constant)]
    return tuple(dict.fromkeys([*code.co_names, *nested]))


@functools.cache
def _imports_in(code: CodeType) -> tuple[str, ...]:
    """The modules that a function's own import statements may name."""
    names = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _imports_in(constant)]
    module = ""
    for step in dis.get_instructions(code):
        if step.opname == "IMPORT_NAME":
            names.append(module := step.argval)
        elif step.opname == "IMPORT_FROM":
            names.append(f"{module}.{step.argval}")
    return tuple(names)


def written_attributes(kind: type) -> list[str]:
    """The attributes that a class's author gave it."""
    members = vars(kind).items()
    return [n for n, value in members if n not in _BOOKKEEPING and (type(value) is FunctionType or n[:2] != "__")]


class _Walk:
    def __init__(self, depth: Depth, known: dict[int, Any]) -> None:
        self._digester = Digester(depth)
        self._is_watch = depth.is_watch
        self._known = known
        self._state = State()
        self._waiting: collections.deque[tuple[object, str, Any, Place | None, bool]] = collections.deque()
        self._keys: set[object] = set()
        self._met: dict[int, Any] = {}
        self._names: set[str] = set()
        self._namespaces: list[tuple[str, Any, list[str]]] = []  # of which only the named attributes count
        self._packages: set[str] = set()

    def run(self, roots: Mapping[str, Any]) -> State:
        for name, value in roots.items():
            if type(value) is FunctionType:  # Code from an installed package is followed through that package.
                self._packages.add(_package(value.__globals__.get("__name__")))
            self._add(name, name, value)
        while self._waiting and not self._state.is_cut_short:
            self._take(*self._waiting.popleft())
            if not self._waiting:
                takes_all = not _NAMES_ANY_ATTRIBUTE.isdisjoint(self._names)
                for prefix, holder, names in self._namespaces:
                    self._add_attributes(prefix, holder, [name for name in names if takes_all or name in self._names])
        return self._state

    def _take(self, key: object, name: str, value: Any, place: Place | None, in_library: bool) -> None:
        if id(value) not in self._known:
            self._known[id(value)] = value, self._digester.digest(value)  # Held, so that its id stays its own.
        digest = self._known[id(value)][1]
        self._state.variables[key] = Variable(key, name, value, digest, place, in_library)
        self._state.is_cut_short = self._is_watch and len(self._state.variables) >= _MAX_WATCHED_VARIABLES
        for each in digest.linked:
            if id(each) not in self._met:
                self._met[id(each)] = each
                self._meet(each, name)

    def _add(self, key: object, name: str, value: Any, place: Place | None = None, in_library: bool = False) -> None:
        if key not in self._keys and value is not MISSING:
            self._keys.add(key)
            # A library's objects come last, so that a walk that is cut short has seen the user's.
            add = self._waiting.append if in_library or not self._is_watch else self._waiting.appendleft
            add((key, name, value, place, in_library))

    def _add_place(self, name: str, place: Place, in_library: bool = False) -> None:
        self._add((id(place.holder), place.key), name, place.get(), place, in_library)

    def _add_attributes(self, prefix: str, holder: Any, names: Iterable[Any], in_library: bool = False) -> None:
        self._state.holders.add(id(holder))
        for name in list(names):
            self._add_place(prefix if in_library else f"{prefix}.{name}", Place(holder, name), in_library)

    def _follows(self, namespace: Mapping[str, Any]) -> bool:
        package = _package(namespace.get("__name__"))
        is_roots_package = package in self._packages and package not in _NEVER_FOLLOWED
        return owner_of_namespace(namespace).writes_builders or is_roots_package

    def _meet(self, value: Any, name: str) -> None:
        """Takes note of an object whose state is in variables of their own. The variable `name` holds it."""
        kind = type(value)
        if kind is FunctionType:
            self._meet_function(value)
        elif issubclass(kind, ModuleType):
            self._meet_module(vars(value))
        elif issubclass(kind, type):
            self._meet_class(value)
        elif is_builder(kind):
            self._meet_builder(value)
        elif self._is_watch:
            self._meet_object(value, name)

    def _meet_function(self, function: FunctionType) -> None:
        code, namespace = function.__code__, function.__globals__
        follows = self._follows(namespace)
        self._state.modules.add(str(namespace.get("__name__")))
        if (
            follows or code.co_flags & inspect.CO_NESTED or code.co_name == "<lambda>"
        ):  # A library's closure may wrap the user's function.
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                self._add_place(name, Place(cell), not follows)
            defaults = zip(
                reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False
            )
            for name, value in [*defaults, *(function.__kwdefaults__ or {}).items()]:
                self._add((id(function), name), name, value, None, not follows)
        if follows:
            self._names.update(names_in(code))
            for name in names_in(code):
                self._add_place(name, Place(namespace, name))
            self._add_attributes(code.co_name, vars(function), vars(function))
            for name in _imports_in(code):
                self._state.modules.add(name)
                if (module := sys.modules.get(name)) and id(module) not in self._met:
                    self._met[id(module)] = module
                    self._meet_module(vars(module))

    def _meet_module(self, namespace: dict[str, Any]) -> None:
        self._state.modules.add(name := str(namespace.get("__name__")))
        if self._follows(namespace):
            self._namespaces.append((name, namespace, [each for each in namespace if not each.startswith("__")]))

    def _meet_class(self, kind: type) -> None:
        for base in kind.__mro__:
            self._state.modules.add(str(base.__module__))
            functions = [each for each in vars(base).values() if type(each) is FunctionType]
            if owner_of_class(base).writes_builders or any(self._follows(each.__globals__) for each in functions):
                if is_builder(kind):
                    self._namespaces.append((base.__name__, base, written_attributes(base)))
                else:  # Operators and libraries use attributes without naming them.
                    self._add_attributes(base.__name__, base, written_attributes(base))
            elif self._is_watch:
                for name in [name for name, each in vars(base).items() if is_random_generator(type(each))]:
                    self._add_place(f"{base.__name__}.{name}", Place(base, name), True)

    def _meet_builder(self, builder: Any) -> None:
        kind = type(builder)
        self._packages.add(_package(kind.__module__))
        cached = {
            n for base in kind.__mro__ for n, each in vars(base).items() if type(each) is functools.cached_property
        }
        left_out = {*_BOOKKEEPING, *cached, "_generate_examples"}
        own = [name for name in vars(builder) if name not in left_out and not name.startswith("__cached_")]
        self._namespaces.append(("self", vars(builder), own))
        self._add("the config", "self.builder_config", vars(builder.builder_config or SimpleNamespace()))
        if isinstance(builder.info.metadata, dict) and not self._is_watch:
            self._namespaces.append(("self.info", {"metadata": dict(builder.info.metadata)}, ["metadata"]))
        self._meet_class(kind)

    def _meet_object(self, value: Any, name: str) -> None:
        kind = type(value)
        if is_function_cache(kind):
            # A function without arguments gives every input the same. Only what it gave is watched.
            code = getattr(value.__wrapped__, "__code__", None)
            size = value.cache_info().misses if code is None or code.co_varnames[: code.co_argcount] else 0
            self._add((id(value), "size"), name, size, None, True)
            results = [each for each in gc.get_referents(value) if type(each) is dict and each is not vars(value)]
            self._add((id(value), "results"), name, results if size else None, None, True)
        elif kind is functools.partial:
            for key, part in [*enumerate([value.func, *value.args]), *value.keywords.items()]:
                self._add((id(value), key), key if isinstance(key, str) else name, part)
        else:
            is_users = kind is SimpleNamespace or owner_of_class(kind) in (Owner.USER, Owner.CATALOG, Owner.OURS)
            attributes = object.__getattribute__(value, "__dict__")
            self._add_attributes(name, attributes, attributes, not is_users)
            self._add((id(kind), "class"), kind.__name__, kind)


def _package(module_name: object) -> str:
    return str(module_name).partition(".")[0]
