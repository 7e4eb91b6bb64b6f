"""Finding out how the published dataset stands: whether it is whole, and whether what it was made from has changed."""

import dataclasses
import itertools
import sys
from collections.abc import Callable, Iterator

from shardwriter.changes.choice import Policy, Standing, Survey
from shardwriter.changes.dependencies import Change, Prober, declared_changes
from shardwriter.changes.files import ABSENT
from shardwriter.changes.published import Published
from shardwriter.format.recipe import Dependency, Kind, StoredRecipe

PYTHON = sys.implementation.cache_tag or ""
# Only the contract of `if_changed` speaks of these. They are no sign that the code or the inputs have changed.
_ONLY_UNDER_CONTRACT = (Kind.PROGRAM, Kind.NAMED, Kind.RANDOM, Kind.WORKING_FOLDER)
_NO_FILES = (
    "it names no file and was seen to read none, so what it depends on can't be told. Name that with watch= or "
    "--watch. If there is nothing, say so with watch=[] or --watch /dev/null"
)


@dataclasses.dataclass(frozen=True)
class Surveyor:
    declared: list[Dependency]
    policy: Policy
    prober: Prober
    is_all_declared: bool  # The code reads nothing that we can't see: it is ours, or the user has said so.
    sample_doubt: Callable[[Published], str | None]  # Runs a sample again. None if it gives what is stored.

    def survey(self, old: Published | None) -> Survey:
        if old is None:
            return Survey(Standing.ABSENT)
        found = Survey(Standing.FOREIGN, list(old.splits), damage=old.damage)
        if old.manifest is None:
            return found
        found = dataclasses.replace(found, missing=old.manifest.missing_splits, cap=old.manifest.max_examples_per_split)
        if self.policy is Policy.ALWAYS:
            return dataclasses.replace(found, standing=Standing.UNSURE)
        if old.recipe is None:
            return dataclasses.replace(found, standing=Standing.UNSURE, reason="nothing records what it was made from")
        carried = next(filter(None, (each.carried_state for each in old.recipe.header.splits.values())), None)
        standing, reason, may_reuse = self._judge(old, old.recipe)
        return dataclasses.replace(found, standing=standing, reason=reason, may_reuse=may_reuse, carried_state=carried)

    def _judge(self, old: Published, recipe: StoredRecipe) -> tuple[Standing, str, bool]:
        assert old.manifest
        is_contract = self.policy is Policy.UNLESS_KNOWN_TO_HOLD
        declared = self._declared_changes(recipe)
        were_inputs_deleted = (Kind.INPUTS, "", ABSENT) in self.declared and Kind.INPUTS in [c.kind for c in declared]
        if were_inputs_deleted:  # To save room after the build. That is no change.
            declared = [each for each in declared if each.kind != Kind.INPUTS]
        own = [each for each in declared if each.kind in (Kind.INPUTS, Kind.OPTIONS)]
        ignored: tuple[Kind, ...] = () if is_contract else _ONLY_UNDER_CONTRACT
        if is_contract and self.is_all_declared:
            ignored = (Kind.PROGRAM,)
        shared = itertools.chain((c for c in declared if c not in own), self.prober.changes(recipe.shared(), ignored))
        if doubt := self._strongest(shared):
            return self._standing(doubt), _in_words(doubt), False
        if is_contract and not (self.is_all_declared or recipe.header.saw_files):
            return Standing.UNSURE, _NO_FILES, False
        if doubt := self._strongest(itertools.chain(own, self.prober.changes(recipe.others(), ignored))):
            return self._standing(doubt), _in_words(doubt), True
        if old.manifest.skipped and not were_inputs_deleted:
            return Standing.CHANGED, "the inputs that were skipped may pass now", True
        if is_contract and not were_inputs_deleted and (reason := self.sample_doubt(old)):
            return Standing.UNSURE, reason, False
        return Standing.CURRENT, "", True

    def _declared_changes(self, recipe: StoredRecipe) -> list[Change]:
        changes = declared_changes(recipe.header.declared, self.declared)
        if recipe.header.python != PYTHON:  # Equal functions then have other bytecode.
            return [dataclasses.replace(each, is_known=each.is_known and each.kind != Kind.VALUE) for each in changes]
        return changes

    def _strongest(self, changes: Iterator[Change]) -> Change | None:
        """The first change, unless a later one would count for more."""
        first = next(changes, None)
        if first is None or self.policy is Policy.UNLESS_KNOWN_TO_HOLD:
            return first
        known = (each for each in itertools.chain([first], changes) if self._standing(each) is Standing.CHANGED)
        return next(known, first)

    def _standing(self, change: Change) -> Standing:
        return Standing.CHANGED if change.is_known and change.kind != Kind.LIBRARY else Standing.UNSURE


def _in_words(change: Change) -> str:
    if change.kind == Kind.PROGRAM:
        return f"{change}. Name those files with watch= or --watch, or say that there are none with watch=[]"
    if change.kind == Kind.VALUE and not change.is_known:
        return f"{change}: it can't be digested. Load it in setup=, or inside the code that uses it"
    return str(change)
