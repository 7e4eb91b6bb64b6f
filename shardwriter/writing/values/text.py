"""Small text files, such as captions."""

from shardwriter.writing.values.kinds import Unstorable


def decoded_text(data: bytes, encoding: str | None, name: str) -> str:
    advice = "Give its --encoding, such as cp1252 or utf-16."
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeError:
        raise Unstorable(f"{name} is not {encoding or 'UTF-8'} text. {advice}") from None
    if "\0" in text:
        raise Unstorable(f"{name} holds zero bytes, so it is probably not {encoding or 'UTF-8'} text. {advice}")
    return text.removeprefix("\ufeff")
