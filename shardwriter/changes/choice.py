"""What a run has to do about the dataset that is there already. This is a pure function of a survey and a request."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


class Policy(enum.Enum):
    """When a whole dataset is built again."""

    NEVER = enum.auto()  # if_missing
    IF_KNOWN_TO_DIFFER = enum.auto()  # a plain `prepare`
    UNLESS_KNOWN_TO_HOLD = enum.auto()  # if_changed, and `pack`
    ALWAYS = enum.auto()  # a plain `write`


class Standing(enum.Enum):
    """How the dataset as a whole compares with what it was made from."""

    ABSENT = enum.auto()
    UNREADABLE = enum.auto()  # Nothing says which splits it had.
    FOREIGN = enum.auto()  # Stock TFDS built it.
    CHANGED = enum.auto()  # Something that it was made from is known to differ.
    UNSURE = enum.auto()  # It can't be told.
    CURRENT = enum.auto()


@dataclass(frozen=True)
class Survey:
    standing: Standing
    splits: Sequence[str] = ()  # that it has
    missing: Sequence[str] = ()  # that the builder has beyond those
    damage: Mapping[str, str] = field(default_factory=dict)  # by split
    cap: int | None = None  # that it was built with
    carried_state: str | None = None  # a variable that runs on from one split to the next
    reason: str = ""  # for its standing
    may_reuse: bool = False  # Nothing has changed that all inputs share.


@dataclass(frozen=True)
class Request:
    policy: Policy
    splits: Sequence[str] = ()  # None named means all.
    overwrite: bool = False
    cap: int | None = None


class Verdict(enum.Enum):
    LEAVE = enum.auto()
    BUILD = enum.auto()
    # The run stops, since building would:
    REPLACE_FOREIGN = enum.auto()
    REPLACE_WHOLE_WITH_CAPPED = enum.auto()
    REPLACE_WHAT_MUST_STAY = enum.auto()


@dataclass(frozen=True)
class Plan:
    verdict: Verdict
    splits: Sequence[str] = ()  # of the new dataset. None named means all that the builder has.
    kept: Sequence[str] = ()  # those of them that come from the old dataset as they are
    reuses: bool = False  # whether the records of unchanged inputs may be copied


def choose(survey: Survey, request: Request) -> Plan:
    if survey.standing is Standing.ABSENT or (request.overwrite and not request.splits):
        return Plan(Verdict.BUILD, request.splits)
    if survey.standing is Standing.FOREIGN:
        if request.overwrite or request.policy in (Policy.UNLESS_KNOWN_TO_HOLD, Policy.ALWAYS):
            return Plan(Verdict.REPLACE_FOREIGN)
        if not survey.damage:
            return Plan(Verdict.LEAVE)
    plan = _plan(survey, request)
    replaced = set(survey.splits) - set(plan.kept)
    if plan.verdict is Verdict.BUILD and not request.overwrite:
        if request.cap is not None and survey.cap is None and (replaced or survey.standing is Standing.UNREADABLE):
            return Plan(Verdict.REPLACE_WHOLE_WITH_CAPPED)
        is_stale = survey.standing in (Standing.CHANGED, Standing.UNSURE)
        if (
            request.policy is Policy.NEVER
            and is_stale
            and replaced - survey.damage.keys()
            and not _is_trial(survey, request)
        ):
            return Plan(Verdict.REPLACE_WHAT_MUST_STAY)
    return plan


def _plan(survey: Survey, request: Request) -> Plan:
    if survey.standing is Standing.UNREADABLE:
        return Plan(Verdict.BUILD)
    splits = list(dict.fromkeys([*survey.splits, *request.splits])) if request.splits else []
    if _is_trial(survey, request) or _is_to_be_replaced(survey.standing, request.policy):
        reuses = survey.may_reuse and request.policy is Policy.UNLESS_KNOWN_TO_HOLD and not request.overwrite
        return Plan(Verdict.BUILD, splits, reuses=reuses)
    replaced = {*survey.damage, *(request.splits if request.overwrite else ())}
    if not replaced and set(request.splits or survey.missing) <= set(survey.splits):
        return Plan(Verdict.LEAVE)
    # A new split may stand beside old ones only if a clean build would give those too.
    may_keep = survey.standing is Standing.CURRENT and not survey.carried_state
    return Plan(Verdict.BUILD, splits, [name for name in survey.splits if may_keep and name not in replaced])


def _is_trial(survey: Survey, request: Request) -> bool:
    """Whether the dataset is capped, and another is wanted."""
    return survey.cap not in (None, request.cap)


def _is_to_be_replaced(standing: Standing, policy: Policy) -> bool:
    match policy:
        case Policy.NEVER:
            return False
        case Policy.IF_KNOWN_TO_DIFFER:
            return standing is Standing.CHANGED
        case Policy.UNLESS_KNOWN_TO_HOLD:
            return standing is not Standing.CURRENT
    return True
