"""What a run would do."""

from collections.abc import Iterable

from shardwriter.changes.choice import Plan, Standing, Survey, Verdict
from shardwriter.changes.dependencies import Prober
from shardwriter.changes.files import ABSENT
from shardwriter.changes.published import Published
from shardwriter.format.input_list import Input, parse_input_list
from shardwriter.format.recipe import Kind
from shardwriter.options import Options
from shardwriter.result import DryRun
from shardwriter.storage.store import Store

_DISK_FOR_EACH_BYTE = 1.15
_FILES = (Kind.FILE, Kind.PLACE, Kind.NAMED, Kind.LISTING)


def foresee(
    store: Store,
    old: Published | None,
    survey: Survey,
    plan: Plan,
    options: Options,
    inputs: Iterable[Input] | None,
    prober: Prober,
) -> DryRun:
    name = old.recipe.header.input_list if old and old.recipe else None
    listed = parse_input_list(store.read_private(name)) if name else None if old else []
    then, now = (None if each is None else {it[0]: tuple(it[1:]) for it in each} for each in (listed, inputs))
    would_build, reason = plan.verdict is Verdict.BUILD, _reason(survey, plan, options, old is not None)
    stored = sum(split.bytes for split in old.splits.values()) if old else 0
    if then is None or now is None:
        disk = int(stored * _DISK_FOR_EACH_BYTE) or None
        return DryRun(would_build=would_build, reason=reason, disk_bytes=disk if would_build else 0)
    new, gone = now.keys() - then.keys(), then.keys() - now.keys()
    changed = {each for each in now.keys() & then.keys() if now[each] != then[each]}
    if old and old.recipe:  # The files that the code was seen to read.
        for kind, path, state in (*old.recipe.shared(), *old.recipe.others()):
            if kind in _FILES and path not in then and (found := prober.state_of(kind, path)) != state:
                (gone if found == ABSENT else new if state == ABSENT else changed).add(path)
    before, after = (sum(int(size) for size, _ in each.values()) for each in (then, now))
    growth = after / before if before else len(now) / len(then) if then else 1
    disk = int((stored * growth if old else after) * _DISK_FOR_EACH_BYTE) or None
    lists = {"new": sorted(new), "changed": sorted(changed), "gone": sorted(gone)}
    return DryRun(would_build=would_build, reason=reason, disk_bytes=disk if would_build else 0, **lists)


def _reason(survey: Survey, plan: Plan, options: Options, is_there: bool) -> str:
    if plan.verdict is Verdict.LEAVE:
        if survey.standing is Standing.CURRENT:
            return "nothing has changed"
        return "--if-missing was given" if options.if_missing else "it is there, and no change is known"
    if survey.standing is Standing.ABSENT and not is_there:
        return "it is not there"
    if options.overwrite:
        return "--overwrite was given"
    if damage := next(iter(survey.damage.values()), None):
        return f"it is not whole ({damage})"
    if survey.standing is Standing.UNSURE and not survey.reason:
        return "write runs every input unless it is given if_changed=True"
    return survey.reason or "it is partial, or lacks a split"
