"""What TensorFlow, JAX and PyTorch keep to themselves about their state. Nothing here imports them.

If a name has gone, the first two functions raise AttributeError.
Workers are then started afresh, which is slower and always safe.
"""

import re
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


def has_model_parallel_groups() -> bool:
    """Whether the job splits its model, by the names that PyTorch's meshes and Megatron give their process groups."""
    world = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)
    named = r"mesh_(tp|cp|sp|pp|tensor|context|model|pipeline)|(tensor_model|context|pipeline_model)_parallel_group"
    groups = getattr(world, "pg_map", ())
    return any(re.match(named, getattr(each, "group_desc", "").lower()) and each.size() > 1 for each in groups)
