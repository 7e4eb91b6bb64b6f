"""What TensorFlow and JAX keep to themselves about their state. Nothing here imports either.

If a name has gone, they raise AttributeError. Workers are then started afresh, which is slower and always safe.
"""

import sys
from typing import Any


def has_tensorflow_started() -> bool:
    eager: Any = sys.modules.get("tensorflow.python.eager.context")
    session: Any = sys.modules.get("tensorflow.python.client.session")
    has_session = session._python_session_create_counter.get_cell().value()
    return bool(has_session or (eager._context is not None and eager._context._initialized))


def has_jax_started(jax: Any) -> bool:
    return bool(jax._src.xla_bridge._backends)


def tensorflow_generator() -> Any:
    """The `random.Random` that seeds TensorFlow's operations. None until `tf.random.set_seed` is called."""
    context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
    return getattr(context, "_rng", None) if getattr(context, "_seed", None) is not None else None
