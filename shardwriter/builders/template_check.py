"""Whether a project's copy of `MultiThreadedDatasetBuilder` still only spreads `PARSE_FCN` over a pool.

We run that function ourselves, and none of the copy's code. Copies are edited freely, so any step in one that the usual
copy does not take is refused: it may change the examples, their keys or their order.
"""

import ast
import builtins
import os
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

from shardwriter.builders.effects import Scope, scope_of
from shardwriter.owners import Owner, owner_of_class, owner_of_namespace

# What the usual copy names of Python and its libraries, and of TFDS in any of its versions.
_PLUMBING = """
    PARSE_FCN N_WORKERS MAX_PATHS_IN_MEMORY _split_paths _split_generators _generate_examples _download_and_prepare
    info name data_path splits features dataset_size file_format disable_shuffling set_splits max_examples_per_split
    beam_options beam_runner get_shard_config nondeterministic_order ignore_duplicates normalize_legacy_split_generators
    _check_split_names submit_split_generation ADAPTER_FOR_FORMAT FILE_SUFFIX ShardedFileTemplate SplitDict SplitInfo
    SplitBuilder Writer ExampleWriter ExampleSerializer get_serialized_info encode_example serialize_example write
    finalize reraise tqdm _features _file_format _shard_config _example_writer _serializer _shuffler _num_examples core
    utils naming writer file_adapters split_builder dataset_builder example_serializer Pool map imap close join chain
    from_iterable partial ceil collect append extend add pop get keys items result warning __init__
    print len range enumerate list dict int min max divmod type super next iter
"""
_PASSED_ON = ("disable_shuffling", "hash_salt", "split_name", "split_paths", "parse_function", "fcn", "features")


def first_edit(method: Any, also_usual: str = "", unread: Iterable[object] = ()) -> str | None:
    """The first such step in this method or in the user's code that it calls, but for `unread`, with its place."""
    waiting, met, usual = [method], set(unread), {*_PLUMBING.split(), *also_usual.split()}
    while waiting:
        if (scope := scope_of(function := waiting.pop())) is None:
            return f"the source of {function.__qualname__} is missing"
        own_attributes = {
            each.attr
            for each in ast.walk(scope.definition)
            if isinstance(each, ast.Attribute) and _is_own_attribute(each)
        }
        for node in (each for statement in scope.definition.body for each in ast.walk(statement)):
            helpers = _users_functions(scope.globals.get(node.id)) if isinstance(node, ast.Name) else []
            waiting += [each for each in helpers if each not in met]
            met.update(helpers)
            if not helpers and not _is_plumbing(node, scope, usual | own_attributes):
                text = ast.unparse(node).partition("\n")[0][:80]
                return f"`{text}` ({os.path.basename(scope.code.co_filename)}, line {getattr(node, 'lineno', 0)})"
    return None


def _users_functions(value: Any) -> list[FunctionType]:
    if isinstance(value, type) and owner_of_class(value) is Owner.USER:
        return [each for each in vars(value).values() if type(each) is FunctionType]
    is_users = type(value) is FunctionType and owner_of_namespace(value.__globals__) is Owner.USER
    return [value] if is_users else []


def _is_own_attribute(node: ast.Attribute) -> bool:
    return node.attr.startswith("_") and ast.unparse(node.value) == "self"


def _is_plumbing(node: ast.AST, scope: Scope, usual: set[str]) -> bool:
    match node:
        case ast.Attribute(attr=name, ctx=ast.Load()):
            return name in usual
        case ast.Attribute():
            return _is_own_attribute(node) or ast.unparse(node).endswith("._num_examples")
        case ast.Subscript(ctx=ast.Store() | ast.Del()):
            return ast.unparse(node).startswith("kwargs[")
        case ast.Name(id=name) if name in scope.globals:
            value = scope.globals[name]
            return not callable(value) or getattr(value, "__name__", "") in usual
        case ast.Name(id=name) if name not in scope.local_names and hasattr(builtins, name):
            return name in usual or name.endswith(("Error", "Exception"))
        case ast.keyword(arg=name, value=value) if name in _PASSED_ON:
            return not any(
                isinstance(each, ast.Constant | ast.BoolOp | ast.UnaryOp | ast.BinOp) for each in ast.walk(value)
            )
        case ast.Assign(targets=[ast.Name(id="key")]) | ast.AugAssign(target=ast.Name(id="key")):
            return False
        case ast.Slice(step=step):
            return step is None and not any(isinstance(each, ast.Constant) for each in (node.lower, node.upper))
        case ast.If(test=test) | ast.While(test=test):
            return all(map(_asks_only_for_presence, _conditions(test)))
        case ast.comprehension(ifs=tests):
            return all(_asks_only_for_presence(test) or ast.unparse(test) == ast.unparse(node.target) for test in tests)
    return not isinstance(node, ast.Break) and not (isinstance(node, ast.ExceptHandler) and _swallows(node))


def _conditions(test: ast.expr) -> Iterator[ast.expr]:
    yield from test.values if isinstance(test, ast.BoolOp) else [test]


def _asks_only_for_presence(test: ast.expr) -> bool:
    return ast.unparse(test).endswith((" is None", " is not None", " in kwargs")) and "[" not in ast.unparse(test)


def _swallows(handler: ast.ExceptHandler) -> bool:
    return not isinstance(handler.body[-1], ast.Raise) and "reraise" not in ast.unparse(handler.body[-1])
