"""When a fork is unsafe, and what to send a fresh process instead."""

import importlib.machinery
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from shardwriter.compat import frameworks
from shardwriter.owners import is_users_module

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "TF_NUM_INTRAOP_THREADS",
)
_HAZARDS: tuple[tuple[str, str, Callable[[Any], object]], ...] = (
    ("TensorFlow", "tensorflow", lambda _: frameworks.has_tensorflow_started()),
    ("JAX", "jax", frameworks.has_jax_started),
    ("CUDA", "torch.cuda", lambda cuda: cuda.is_initialized()),
    # It has no way to ask, and TFDS imports it only to use it. Its reader and its writer each leave threads behind.
    ("ArrayRecord", "array_record.python.array_record_module", lambda _: True),
)


def fork_hazard() -> str | None:
    """The library that has started threads or a device here, which a forked child would wait on for ever."""
    for library, module_name, has_started in _HAZARDS:
        if module := sys.modules.get(module_name):
            try:
                if has_started(module):
                    return library
            except AttributeError:  # A private name has gone. A fresh process is slower, and always safe.
                return library
    return None


def pickle_for_fresh_process(value: object) -> bytes:
    """Code that a fresh process could not import, such as a notebook's or a test's, goes by value."""
    import cloudpickle

    already = cloudpickle.list_registry_pickle_by_value()
    hidden = [
        module
        for name, module in list(sys.modules.items())
        if is_users_module(module) and name == module.__name__ and name not in already and not _importable(name)
    ]
    for module in hidden:
        cloudpickle.register_pickle_by_value(module)
    try:
        pickled: bytes = cloudpickle.dumps(value)
        return pickled
    finally:
        for module in hidden:
            cloudpickle.unregister_pickle_by_value(module)


def _importable(name: str) -> bool:
    return importlib.machinery.PathFinder.find_spec(name.partition(".")[0]) is not None


def limit_thread_pools() -> AbstractContextManager[object]:
    """Give BLAS and OpenMP one thread, until the result's `with` block ends, if it is used in one.

    After a fork, any change makes OpenBLAS start a thread for each core, and each spins for a tenth of a second. So the
    limit is set before workers are forked, and a library that has it is left alone.
    """
    import threadpoolctl

    libraries = threadpoolctl.ThreadpoolController()
    unlimited = [each["filepath"] for each in libraries.info() if each["num_threads"] != 1]
    limit: AbstractContextManager[object] = libraries.select(filepath=unlimited).limit(limits=1)
    return limit


def limit_library_threads() -> None:
    """Give each library one thread, since the workers already fill the cores."""
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    limit_thread_pools()
    for name, setter, value in (("cv2", "setNumThreads", 0), ("torch", "set_num_threads", 1)):
        if name in sys.modules:
            getattr(sys.modules[name], setter)(value)
