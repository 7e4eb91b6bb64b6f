"""The pure choice, as a table of what is there against what is asked."""

import itertools

import pytest

from shardwriter.changes.choice import Policy, Request, Standing, Survey, Verdict, choose

pytestmark = pytest.mark.quick
POLICIES = Policy.NEVER, Policy.IF_KNOWN_TO_DIFFER, Policy.UNLESS_KNOWN_TO_HOLD, Policy.ALWAYS
WHOLE, HALF = {"splits": ["train", "test"]}, {"splits": ["train"], "missing": ["test"]}
HURT = WHOLE | {"damage": {"test": "it lacks a shard"}}
CURRENT, UNSURE, CHANGED, FOREIGN = Standing.CURRENT, Standing.UNSURE, Standing.CHANGED, Standing.FOREIGN
WORDS = {
    Verdict.LEAVE: "leave",
    Verdict.REPLACE_FOREIGN: "foreign",
    Verdict.REPLACE_WHOLE_WITH_CAPPED: "capped",
    Verdict.REPLACE_WHAT_MUST_STAY: "stay",
}
# The last column has one outcome for each of: if_missing, a plain prepare, if_changed, a plain write.
TABLE = [
    (Survey(Standing.ABSENT), {}, "all all all all"),
    (Survey(Standing.UNREADABLE), {}, "all all all all"),
    (Survey(Standing.UNREADABLE), {"cap": 5}, "capped capped capped capped"),
    (Survey(FOREIGN, **WHOLE), {}, "leave leave foreign foreign"),
    (Survey(FOREIGN, **HURT), {}, "all all foreign foreign"),
    (Survey(FOREIGN, **WHOLE), {"overwrite": True}, "all all all all"),
    (Survey(FOREIGN, **WHOLE), {"overwrite": True, "splits": ["test"]}, "foreign foreign foreign foreign"),
    (Survey(CURRENT, **WHOLE), {}, "leave leave leave all"),
    (Survey(UNSURE, **WHOLE), {}, "leave leave all all"),
    (Survey(CHANGED, **WHOLE), {}, "leave all all all"),
    (Survey(CHANGED, **WHOLE, may_reuse=True), {}, "leave all reuse all"),
    (Survey(CHANGED, **WHOLE, may_reuse=True), {"overwrite": True, "splits": ["test"]}, "all all all all"),
    (Survey(CURRENT, **HALF), {}, "keep-train keep-train keep-train all"),
    (Survey(CURRENT, **HALF), {"splits": ["train"]}, "leave leave leave all"),
    (Survey(CURRENT, **HALF, carried_state="count"), {}, "all all all all"),
    (Survey(UNSURE, **HALF), {}, "stay all all all"),
    (Survey(CHANGED, **HALF), {}, "stay all all all"),
    (Survey(CURRENT, **HURT), {}, "keep-train keep-train keep-train all"),
    (Survey(CHANGED, **HURT), {}, "stay all all all"),
    (Survey(CURRENT, **WHOLE), {"overwrite": True, "splits": ["test"]}, "keep-train keep-train keep-train all"),
    (Survey(CURRENT, **WHOLE), {"cap": 5}, "leave leave leave capped"),
    (Survey(CHANGED, **WHOLE), {"cap": 5}, "leave capped capped capped"),
    (Survey(CURRENT, **WHOLE, cap=5), {"cap": 5}, "leave leave leave all"),
    (Survey(CURRENT, **WHOLE, cap=5), {}, "all all all all"),
    (Survey(CHANGED, **WHOLE, cap=5), {"cap": 9}, "all all all all"),
]


def outcome(plan):
    if plan.verdict is not Verdict.BUILD:
        return WORDS[plan.verdict]
    return "-".join(["keep", *plan.kept]) if plan.kept else "reuse" if plan.reuses else "all"


@pytest.mark.parametrize(("survey", "asked", "expected"), TABLE)
def test_the_table(survey, asked, expected):
    assert [outcome(choose(survey, Request(policy, **asked))) for policy in POLICIES] == expected.split()


def test_no_plan_mixes_two_builds_or_loses_a_split():
    standings = CURRENT, UNSURE, CHANGED, FOREIGN
    for standing, there, old_cap, policy, splits, overwrite, cap in itertools.product(
        standings, (WHOLE, HALF, HURT), (None, 5), POLICIES, ((), ["test"]), (False, True), (None, 5, 9)
    ):
        survey = Survey(standing, **there, cap=old_cap, may_reuse=True)
        plan = choose(survey, Request(policy, splits, overwrite, cap))
        if plan.verdict is Verdict.BUILD:
            assert not plan.kept or standing is CURRENT
            assert set(plan.kept).isdisjoint(survey.damage)
            assert not plan.splits or set(survey.splits) <= set(plan.splits)
            assert not plan.reuses or policy is Policy.UNLESS_KNOWN_TO_HOLD
            assert overwrite or old_cap or not cap or set(plan.kept) == set(survey.splits)
