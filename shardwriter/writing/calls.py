"""Calling the user's function: once for each input, or for each batch of inputs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

from shardwriter.engine.faults import blame, is_fault_of_input, user_traceback
from shardwriter.engine.source import Skip, shorten
from shardwriter.errors import BuildError, UsageError
from shardwriter.writing.items import Items

Numbered = tuple[int, Mapping[Any, Any]]  # An example, after its position among those of its call.


class Function:
    """The user's function, with what `setup` loads for it in this process."""

    def __init__(self, fn: Callable[..., Any], setup: Callable[[], Any] | None, batch_size: int | None) -> None:
        if not callable(fn):
            raise UsageError(f"The first argument must be a function, not {shorten(fn)}.")
        if setup is not None and not callable(setup):
            raise UsageError(f"setup= must be a function that takes no arguments, not {shorten(setup)}.")
        if batch_size is not None and not (type(batch_size) is int and batch_size > 0):
            raise UsageError(f"batch_size= must be a whole number above 0, not {batch_size!r}.")
        self.fn, self.setup, self.batch_size = fn, setup, batch_size
        self.loaded: tuple[Any, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self.fn, self.setup, self.batch_size)

    @property
    def returns_its_input(self) -> bool:
        """Whether the function is `lambda row: row`, under any names."""
        if type(self.fn) is not FunctionType or self.setup or self.batch_size:
            return False
        code = self.fn.__code__
        return (code.co_code, code.co_argcount, code.co_kwonlyargcount) == ((lambda row: row).__code__.co_code, 1, 0)

    def set_up(self) -> None:
        if self.setup and not self.loaded:
            try:
                self.loaded = (self.setup(),)
            except (Exception, SystemExit) as error:
                # Not a BuildError, which --skip-bad would take for the fault of one input.
                raise UsageError(f"setup= failed: {type(error).__name__}: {error}", user_traceback(error)) from None

    def __call__(self, inputs: list[Any]) -> Any:
        if self.setup:
            self.set_up()
        return self.fn(inputs if self.batch_size else inputs[0], *self.loaded)


class Calls:
    """The numbered calls that cover one split's inputs."""

    def __init__(self, function: Function, items: Items) -> None:
        self.function, self.items = function, items
        self._size = function.batch_size or 1

    def __len__(self) -> int:
        return -(-len(self.items) // self._size)

    def inputs_of(self, call: int) -> range:
        return range(call * self._size, min((call + 1) * self._size, len(self.items)))

    def describe(self, call: int) -> str:
        return self._describe(self.inputs_of(call))

    def describe_example(self, call: int, position: int) -> str:
        return self.describe(call) + (f", example {position}" if position else "")

    def examples(self, call: int, skip: Skip) -> Iterable[Numbered]:
        return self._call((call,)) if self._size == 1 else self._call_without_bad_inputs(self.inputs_of(call), skip)

    def _describe(self, numbers: Sequence[int]) -> str:
        first = self.items.describe(numbers[0])
        return first if len(numbers) == 1 else f"the batch of {len(numbers):,} that starts with {first}"

    def _call(self, numbers: Sequence[int]) -> Iterable[Numbered]:
        result = self.function(self.items.load(numbers))
        return ((0, self.items.annotate(result)),) if type(result) is dict else self._numbered(result, numbers)

    def _numbered(self, result: Any, numbers: Sequence[int]) -> Iterator[Numbered]:
        position = 0
        for example in result if isinstance(result, Iterator | list) else (result,):
            if type(example) is dict or isinstance(example, Mapping):
                yield position, self.items.annotate(example)
            elif example is not None:
                raise BuildError(
                    f"The function gave {shorten(example)} for {self._describe(numbers)}. "
                    "It must return a dict, yield dicts, or return None."
                )
            # In a batch, None holds its input's place, so that the others get the keys that they would get alone.
            position += example is not None or self._size > 1

    def _call_without_bad_inputs(self, numbers: Sequence[int], skip: Skip) -> Iterator[Numbered]:
        """Call the function on a batch.

        If a batch fails before its first example, each input is tried alone, to name and drop only the bad ones.
        """
        has_given = False
        try:
            for numbered in self._call(numbers):
                has_given = True
                yield numbered
        except Exception as error:
            if has_given or len(numbers) == 1 or not is_fault_of_input(error):
                raise
            faults = {number: fault for number in numbers if (fault := self._fault_of(number))}
            if not faults:
                raise
        else:
            return
        for fault in faults.values():
            skip(fault)
        if sound := [number for number in numbers if number not in faults]:
            yield from self._call(sound)

    def _fault_of(self, number: int) -> BuildError | None:
        try:
            for _ in self._call((number,)):
                pass
        except Exception as error:
            if not isinstance(blamed := blame(error, self.items.describe(number)), BuildError):
                raise
            return blamed
        return None
