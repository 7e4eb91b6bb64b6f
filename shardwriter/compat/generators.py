"""What CPython shows of a generator only by way of the garbage collector."""

import gc
import sys
from types import CellType, FunctionType
from typing import Any


def function_of(generator: Any) -> FunctionType:
    """The generator's code with the closure that goes with it."""
    code = generator.gi_code
    if sys.version_info >= (3, 11):
        held = gc.get_referents(generator)
        return next(each for each in held if type(each) is FunctionType and each.__code__ is code)
    # Here a generator does not hold its function. The closure's cells are the last ones in its frame.
    cells = [each for each in gc.get_referents(generator.gi_frame) if type(each) is CellType]
    function = FunctionType(
        code, generator.gi_frame.f_globals, closure=tuple(cells[len(cells) - len(code.co_freevars) :])
    )
    function.__qualname__ = generator.__qualname__
    return function
