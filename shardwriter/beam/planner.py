"""Decides where a graph is cut into stages, and runs all but the last.

No decision depends on workers, budget, or the steps of other splits: a worker that has set the builder up again, for
this split alone, must arrive at the same tasks.
"""

import collections
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
import xxhash

from shardwriter.beam import inputs, side_inputs, steps
from shardwriter.beam.dofns import Tags, step_fault
from shardwriter.beam.flows import FEW_TASKS, Branch, Flow, FlowTasks, Link, Sink
from shardwriter.beam.groups import Groups, store_by_key
from shardwriter.beam.stored import Stored, spill_identity, store_if_possible, store_or_fail
from shardwriter.changes.walk import walk
from shardwriter.compat import beam_sdk
from shardwriter.engine.source import Pair, Skip, StageRunner
from shardwriter.sort.spill import Spill

_ENOUGH_TASKS = 2048  # A Reshuffle would not give more.
_TASKS_WORTH_REUSING = 4


class Planner:
    """Plans the graph behind `ends`. `owner` names the stages that no other split needs.

    Only the tasks of the last stage can be reused by a later build. With `for_reuse`, that counts for more than
    spreading the work evenly.
    """

    def __init__(self, owner: str, ends: Sequence[steps.Step], stages: StageRunner, for_reuse: bool = False) -> None:
        self._for_reuse = for_reuse
        self._owner = owner
        self._stages = stages
        order = _ancestry(ends)
        self._numbers = {step: number for number, step in enumerate(order)}
        uses = collections.Counter([*ends, *(source.step for step in order for source in step.inputs)])
        # A later split's steps may not exist yet, so whatever common step this split's own steps take counts as shared.
        offered = {source.step for step in order if step.common_number is None for source in step.inputs}
        shared = {
            step for step in order if step.common_number is not None and (step.common_uses > 1 or step in offered)
        }
        # The steps whose output is used twice, and so is stored.
        self._forks = shared | {step for step, count in uses.items() if count > 1}
        self._lasting = set(_ancestry(list(shared)))
        self._flows: dict[steps.Collection, Flow] = {}
        self._spills: dict[tuple[steps.Step, str], Spill] = {}
        self._links: dict[steps.Apply, tuple[Flow, tuple[Any, ...], tuple[object, ...]]] = {}

    def flow(self, collection: steps.Collection) -> Flow:
        if collection not in self._flows:
            step, tag = collection
            keeps = step in self._forks and not self._stages.capped
            flow = self._output(step, Tags.ALL if keeps else tag)
            if keeps and any(branch.links for branch in flow.branches):
                flow = Flow([self._stored(step, "output", flow, step.label, tag)])
            self._flows[collection] = flow
        return self._flows[collection]

    def elements(self, collection: steps.Collection) -> tuple[Sequence[Any], str]:
        """A whole collection for this process to read, and its identity."""
        step, tag = collection
        sink = functools.partial(store_or_fail, step.label)
        spill = self._spill(step, f"side {tag or ''}", self.flow(collection), sink, read_here=True)
        elements = side_inputs.elements_of(spill)
        # By content where that is quick, so that a later build can tell that it is the same.
        identity = walk({"elements": elements}).identity() if isinstance(elements, list) else None
        return elements, identity or spill_identity(spill)

    def run_for_effect(self, step: steps.Step) -> None:
        flow = self.flow(steps.Collection(step))
        if any(branch.links for branch in flow.branches):
            self._spill(step, "effect", flow, _discard)

    def _output(self, step: steps.Step, tag: str | Tags | None) -> Flow:
        match step:
            case steps.Create():
                return Flow([Branch(inputs.Values(step.values))])
            case steps.ReadFiles():
                return Flow([Branch(inputs.Files(step.label, step.format, self._patterns(step)))])
            case steps.ReadSource():
                return Flow([Branch(inputs.SourceBundles(step.label, step.source))])
            case steps.Flatten():
                return Flow([branch for source in step.inputs for branch in self.flow(source).branches])
            case steps.Group():
                sink = functools.partial(store_by_key, step.label)
                spill = self._spill(step, "groups", self.flow(step.inputs[0]), sink, grouped=True)
                return Flow([Branch(Groups(step.label, spill))])
            case steps.Reshuffle():
                branches = self.flow(step.inputs[0]).branches
                fanning_out = [branch for branch in branches if branch.root.can_fan_out or branch.fans_out]
                return self._spread(step, branches, fanning_out if len(Flow(fanning_out)) < _ENOUGH_TASKS else [])
            case steps.Apply():
                if step not in self._links:
                    sides = [
                        self._side_input(view, source) for view, source in zip(step.views, step.inputs[1:], strict=True)
                    ]
                    self._links[step] = (
                        self._main_input(step),
                        tuple(side for side, _ in sides),
                        tuple(identity for _, identity in sides),
                    )
                main, values, identities = self._links[step]
                return Flow([branch.then(Link(step, tag, values, identities)) for branch in main.branches])
        return Flow([])  # SetMetadata has no output.

    def _patterns(self, step: steps.ReadFiles) -> Sequence[Any]:
        if step.pattern is not None:
            return [step.pattern]
        source = step.inputs[0]
        return source.step.values if isinstance(source.step, steps.Create) else self.elements(source)[0]

    def _main_input(self, step: steps.Apply) -> Flow:
        """The step's input, spilled first if it comes from so few tasks that the step would run on a few cores."""
        flow = self.flow(step.inputs[0])
        if not step.runs_user_code:
            return flow
        narrow = [branch for branch in flow.branches if branch.fans_out and 0 < len(branch.root) < FEW_TASKS]
        narrow = narrow if len(Flow(narrow)) < FEW_TASKS else []
        skewed = [branch for branch in flow.branches if branch.root.is_skewed and not branch.links]
        return self._spread(step, flow.branches, narrow + (skewed if len(skewed) < FEW_TASKS else []))

    def _spread(self, step: steps.Step, branches: Sequence[Branch], chosen: Sequence[Branch]) -> Flow:
        if self._stages.capped or not chosen:
            return Flow(branches)
        # A spill moves its branches to the end. Left out, it must leave the examples in the same order.
        if self._for_reuse and len(chosen) == len(branches) and len(Flow(chosen)) >= _TASKS_WORTH_REUSING:
            return Flow(chosen)
        others = [branch for branch in branches if not any(branch is other for other in chosen)]
        return Flow([*others, self._stored(step, "input", Flow(chosen), step.inputs[0].step.label, None)])

    def _stored(self, step: steps.Step, purpose: str, flow: Flow, label: str, tag: str | None) -> Branch:
        return Branch(Stored(label, self._spill(step, purpose, flow, store_if_possible), flow, tag))

    def _side_input(self, view: Any, source: steps.Collection) -> tuple[Any, str]:
        step, tag = source
        if isinstance(view, beam.pvalue.AsMultiMap):
            sink = functools.partial(store_by_key, step.label)
            spill = self._spill(step, f"map {tag or ''}", self.flow(source), sink, grouped=True, read_here=True)
            return side_inputs.MultiMap(spill), spill_identity(spill)
        elements, identity = self.elements(source)
        try:
            return beam_sdk.view_maker(view)(elements), identity
        except Exception as error:
            raise step_fault(step.label, "as a side input", error) from error

    def _spill(
        self, step: steps.Step, purpose: str, flow: Flow, sink: Sink, *, grouped: bool = False, read_here: bool = False
    ) -> Spill:
        """Store a flow's elements on disk.

        If planning reads it (`read_here`), it is kept to the end: a resumed run plans finished splits too.
        """
        if (step, purpose) not in self._spills:
            shared = step in self._lasting
            name = self._name(step, purpose, shared)
            self._spills[step, purpose] = self._stages.spill(
                name, FlowTasks(flow, sink), grouped=grouped, shared=shared or read_here
            )
        return self._spills[step, purpose]

    def _name(self, step: steps.Step, purpose: str, shared: bool) -> str:
        """A name for the stage that is the same in every run. A whole label may hold the address of a function."""
        title = "".join(re.findall(r"[\w-]+", re.split(r"[(<|]", step.label)[0].rpartition("/")[2]))[:40]
        if not shared:
            return f"{self._owner} {self._numbers[step]} {title} {purpose}".strip()
        # Two splits may cut the steps before a shared one differently, and then can't use each other's spills.
        cuts = sorted(earlier.common_number or 0 for earlier in _ancestry([step])[:-1] if earlier in self._forks)
        return f"shared {step.common_number}-{xxhash.xxh32_hexdigest(repr(cuts).encode())} {title} {purpose}".strip()


def _ancestry(ends: Sequence[steps.Step]) -> list[steps.Step]:
    """These steps and all before them, each after its inputs."""
    found: dict[steps.Step, None] = {}

    def visit(step: steps.Step) -> None:
        if step not in found:
            for source in step.inputs:
                visit(source.step)
            found[step] = None

    for end in ends:
        visit(end)
    order = list(found)
    found.clear()  # `visit` refers to itself, so it would keep the steps until the next garbage collection.
    return order


def _discard(elements: Iterator[Any], number: int, skip: Skip) -> Sequence[Pair]:
    collections.deque(elements, maxlen=0)
    return ()
