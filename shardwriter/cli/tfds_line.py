"""Rewrites the arguments of a `tfds build` line as those of `shardwriter prepare`, whose help then stays short."""

import collections
from collections.abc import Iterable, Sequence

import click

_ALIASES = {
    "-c": "--config",
    "-i": "--imports",
    "-v": "--verbosity",
    "-h": "--help",
    "--helpshort": "--help",
    "--helpfull": "--help",
    "--builder-config-id": "--config-idx",
    "--dataset": "--datasets",
    "--module-import": "--imports",
}
_LOGGING = "--verbose shows all that libraries log"
_IGNORED = {
    "--num-processes": "datasets are built in turn, each on all cores (see --workers)",
    "--nondeterministic-order": "the order is always deterministic, at no extra cost",
    **dict.fromkeys(("--logtostderr", "--alsologtostderr", "--showprefixforinfo", "--tfds-debug-list-dir"), _LOGGING),
    **dict.fromkeys(("--verbosity", "--log-dir", "--logger-levels", "--stderrthreshold"), _LOGGING),
}
_NO_TERMINAL = "the builder runs in other processes, which have no terminal. --verbose shows every traceback"
_NO_PROFILER = "the work is done in other processes. The summary says where the time went"
_REFUSED = {
    **dict.fromkeys(("--pdb", "--pdb-post-mortem", "--run-with-pdb"), _NO_TERMINAL),
    **dict.fromkeys(("--run-with-profiling", "--profile-file", "--use-cprofile-for-profiling"), _NO_PROFILER),
    "--only-check-args": "arguments are always checked before any work. Try --max-examples-per-split 1",
    "--undefok": "an unknown flag is always an error",
    "--flagfile": "flags are read from the command line alone. Let the shell insert them, as in $(cat FILE)",
}
_TAKE_A_VALUE = {"--num-processes", "--verbosity", "--log-dir", "--logger-levels", "--stderrthreshold"}
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)


class TfdsCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [each for each in self.params if isinstance(each, click.Option)]
        switches = {flag for each in options if each.is_flag for flag in each.opts}
        valued = {flag for each in options if not each.is_flag for flag in each.opts}
        arguments, ignored = translate(args, switches, valued)
        rest = super().parse_args(ctx, arguments)
        if not ctx.params["quiet"]:
            for flag in ignored:
                click.echo(f"Warning: {flag} is ignored: {_IGNORED[flag]}.", err=True)
        return rest


def translate(given: Sequence[str], switches: Iterable[str], valued: Iterable[str]) -> tuple[list[str], list[str]]:
    """Our arguments, and the flags that were dropped. `switches` are our flags that take no value."""
    valued = {*valued, *_TAKE_A_VALUE}
    switches = {*switches, *_IGNORED, *_REFUSED} - valued
    words = collections.deque(given)
    arguments: list[str] = []
    ignored: list[str] = []
    while words:
        word = words.popleft()
        if word == "--":
            return [*arguments, word, *words], ignored
        flag, value = _split(word)
        negated = flag not in switches and "--" + flag.removeprefix("--no") in switches
        flag = "--" + flag.removeprefix("--no") if negated else flag
        if flag in switches:
            if value is None and words and words[0].lower() in _TRUTH:
                value = words.popleft()
            if _is_on(flag, value) == negated:
                continue
            value = None
        elif flag == "--max-examples-per-split" and value is None and (not words or _is_flag(words[0])):
            value = "1"
        elif flag in valued and value is None and words:
            value = words.popleft()
        if flag in _REFUSED:
            raise click.UsageError(f"{flag}, a flag of tfds build, makes no sense here: {_REFUSED[flag]}.")
        if flag in _IGNORED:
            ignored.append(flag)
        elif flag == "--datasets":  # What follows it is read as datasets anyway.
            arguments += [] if value is None else [value]
        else:
            arguments.append(flag if value is None else f"{flag}={value}")
    return arguments, ignored


def _is_flag(word: str) -> bool:
    return word.startswith("-") and not word[1:].isdecimal()


def _split(word: str) -> tuple[str, str | None]:
    """A flag in our spelling, and the value that is joined to it. A word that is no flag stays as it is."""
    if not _is_flag(word):
        return word, None
    if word[:2] in _ALIASES and word[2:]:
        return _ALIASES[word[:2]], word[2:].removeprefix("=")
    flag, joined, value = word.partition("=")
    flag = flag.replace("_", "-")
    return _ALIASES.get(flag, flag), value if joined else None


def _is_on(flag: str, value: str | None) -> bool:
    if value is not None and value.lower() not in _TRUTH:
        raise click.UsageError(f"{flag} takes no value but true or false, not {value!r}.")
    return value is None or _TRUTH[value.lower()]
