"""Building the splits that are wanted, one after the other, so that each is what a build of them all would give."""

import gc
from typing import Any

from shardwriter.builders.splits import Splits
from shardwriter.changes.choice import Plan
from shardwriter.changes.published import Published
from shardwriter.engine.context import BuildContext
from shardwriter.engine.signals import Restart, Shortcut
from shardwriter.errors import UsageError
from shardwriter.preparation.split import BuiltSplit, SplitBuild


def build_splits(
    build: BuildContext, splits: Splits, plan: Plan, old: Published | None, shared: dict[str, Any]
) -> dict[str, BuiltSplit]:
    """Build the splits one after the other. `shared` gathers the stages that several splits use."""
    wanted = [name for name in splits.names if name in (plan.splits or splits.names) and name not in plan.kept]
    _require_no_need_of_left_out(splits, wanted, plan)
    built: dict[str, BuiltSplit] = {}
    caches: set[str] = set()
    for name in wanted:
        if built:
            gc.collect()  # The last split's data must be gone before this one's is loaded.
        build.has_later_split = name != wanted[-1]
        built[name] = SplitBuild(build, name, shared, old if plan.reuses else None).run(splits)
        build.observations.record()
        sources = built[name].sources
        # A split that uses a cache fills it again. One that does not may want what the earlier split left there.
        if lost := caches - sources.caches:
            build.store.discard_work()
            raise Restart(f"Starting over on one core, since {name} may read `{min(lost)}`.", Shortcut.WORKERS)
        caches |= sources.caches
        variable = sources.recipe.carried_state
        if variable and not set(plan.kept).isdisjoint(splits.names[splits.names.index(name) :]):
            raise Restart(f"Building all splits, since `{variable}` runs on from {name} to the next.", Shortcut.REUSE)
    return built


def _require_no_need_of_left_out(splits: Splits, wanted: list[str], plan: Plan) -> None:
    """A kept split has run, and was seen to pass nothing on. Of any other, only its code can tell."""
    if not wanted:
        return
    for earlier in splits.names[: splits.names.index(wanted[-1])]:
        is_left_out = earlier not in wanted and earlier not in plan.kept
        if is_left_out and (variable := splits.variable_changed_by(earlier)):
            raise UsageError(
                f"{wanted[-1]} may depend on {earlier} having run before it, since the generator changes `{variable}`. "
                f"Build them together: add --split {earlier}, or leave out --split."
            )
