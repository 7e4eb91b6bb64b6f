"""A plan in words: why the run stops, or why it builds what is there already."""

from shardwriter.changes.choice import Plan, Standing, Survey, Verdict
from shardwriter.errors import UsageError
from shardwriter.events import Message


def refusal(plan: Plan, survey: Survey, folder: object) -> UsageError | None:
    match plan.verdict:
        case Verdict.REPLACE_FOREIGN:
            return UsageError(
                f"{folder} holds a dataset that another tool built, and nothing says what from. To replace all of it, "
                "pass --overwrite, without --split. To keep it, choose another name or --data-dir."
            )
        case Verdict.REPLACE_WHOLE_WITH_CAPPED:
            return UsageError(
                f"A capped build would replace the examples in {folder}. Give the trial another --data-dir or "
                "name, or pass --overwrite."
            )
        case Verdict.REPLACE_WHAT_MUST_STAY:
            return UsageError(
                f"No split can be put beside those in {folder}, since {survey.reason}. To build them all again, "
                "leave out --if-missing. To leave them, name the ones that you need with --split."
            )
    return None


def explain(plan: Plan, survey: Survey, folder: object) -> list[Message]:
    if plan.verdict is not Verdict.BUILD:
        return []
    if survey.standing is Standing.UNREADABLE:
        return [Message(f"{folder} is not whole ({survey.reason}), so it is built again.", warning=True)]
    messages = [
        Message(f"{folder} is not whole ({damage}), so {split} is built again.", warning=True)
        for split, damage in survey.damage.items()
    ]
    if survey.reason and not plan.kept:
        messages.append(Message(f"Building again, since {survey.reason}."))
    elif survey.carried_state and not plan.kept:
        text = f"Building all splits again, since `{survey.carried_state}` runs on from one split to the next."
        messages.append(Message(text))
    return messages
