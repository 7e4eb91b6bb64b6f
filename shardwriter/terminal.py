"""Writing for a terminal or a log: a dataset's text is made harmless, and a failure to write is no error."""

import contextlib
import sys


def printable(text: str) -> str:
    """Control codes, line breaks and direction overrides are spelled out, as in `\\x1b`."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def printable_lines(text: str) -> str:
    """Escape the control characters, but not the line ends, of a message of ours that quotes keys or file names."""
    return "\n".join(printable(line.expandtabs()) for line in text.split("\n"))


def write_to_stderr(text: str) -> None:
    """A closed stderr, or a log on a full disk, must not end a build, so the text is then dropped."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError, ValueError):
            sys.stderr.write(text)
            sys.stderr.flush()
