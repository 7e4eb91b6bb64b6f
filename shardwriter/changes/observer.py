"""What the user's code reads: files and folders, environment variables, and the programs that it runs.

Python's audit hooks report most of it. What C code opens by itself raises no event: our own encoder reports such a
file with `sys.audit("shardwriter.read", path)`, and the user declares the rest.
"""

import _posixsubprocess
import contextlib
import enum
import functools
import os
import re
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from shardwriter.changes.dependencies import Prober
from shardwriter.changes.files import ABSENT, file_state, is_device, is_within
from shardwriter.compat.gfile_events import are_gfile_reads_hidden, report_gfile_reads
from shardwriter.format.journal import Journal
from shardwriter.format.recipe import Dependency, Kind
from shardwriter.owners import OUR_FOLDER, Owner, owner_of_file
from shardwriter.storage.backends import is_remote

# These read on our own behalf. The encoder reports each file when it is yielded, which may be long before it reads it.
_OUR_READERS = tuple(
    OUR_FOLDER + name for name in ("changes", "codec", "download", "format", "sort", "storage", "runtime")
)
_CALLS_THE_GENERATOR = os.path.join(OUR_FOLDER, "codec", "handoff.py")
# Whoever calls these is the one that reads: they are only the way to the system.
_FILE_INTERFACES = re.compile(
    r"(changes/observer|compat/\w*gfile\w*|io/file_io|/tf_compat|/epath/\w+|/pathlib(/\w+)?)\.py$|"
    r"[ /](os|genericpath|posixpath|_collections_abc)(\.py|>)$"
)
_READS_CODE = ("importlib", "linecache", "zipimport", "tokenize.py", "pkg_resources", "inspect.py")
# A library that reads here is reading its own settings. The user's own code may be reading data.
_SYSTEM = ("/etc/", "/bin/", "/sbin/", "/lib/", "/usr/lib/", "/usr/bin/", "/usr/sbin/", "/usr/share/zoneinfo/")
_SETTINGS = _SYSTEM + tuple(os.path.expanduser(f"~/.{name}") for name in ("aws/", "config/", "keras/", "netrc", "ssh/"))
_MAX_HELD = 20_000
_GFILE = "tf.io.gfile"


def as_prefixes(folders: Iterable[object]) -> tuple[str, ...]:
    """Turn folders into arguments for `str.startswith` on a path with a separator added."""
    return tuple(os.path.join(os.path.abspath(str(folder)), "") for folder in folders if folder)


@dataclass(frozen=True)
class Scope:
    """Which files count as inputs."""

    started_ns: int  # when the build began
    ours: Collection[str] = ()  # the folders that a listing or a tree leaves out
    ignored: tuple[str, ...] = ()  # prefixes of those whose files don't count: work, downloads and the dataset itself
    despite: tuple[str, ...] = ()  # prefixes of the user's folders inside those
    forks_log: Path | None = None  # where processes that the user's code forks report
    is_build_process: bool = False
    looks_at_remote_files: bool = False

    def covers(self, path: str) -> bool:
        prefix = path + os.sep
        if prefix.startswith(self.ignored) and not prefix.startswith(self.despite):
            return False
        return not is_device(path) and owner_of_file(prefix) is Owner.USER


class Observer:
    """Notes the files and folders that this process uses.

    `seen` gathers each dependency as it was when first used. `on_full` is to `take` them, if there are many.
    """

    def __init__(self, scope: Scope, on_full: Callable[[], None] | None = None) -> None:
        self.seen: dict[tuple[int, str], Dependency] = {}
        self._program_inputs: dict[str, list[str]] = {}  # by program: the files that its arguments name
        self._scope = scope
        self._prober = Prober(scope.ours)
        self._on_full = on_full
        self._made: dict[str, None] = {}  # What the code itself wrote is no input.
        self._scratch: set[str] = set()  # Files that appeared during the build, and are no input if they go again.
        self._variables: set[str] = set()
        self._pid = os.getpid()

    def start(self) -> "Observer":
        """Take the place of this process's observer."""
        _install_hooks()
        report_gfile_reads()
        _handlers.update({
            "open": self._opened,
            "os.listdir": self._listed,
            "os.scandir": self._listed,
            "os.mkdir": self._made_folder,
            "os.rename": lambda _, target, *rest: self._note_made(target),
            "sqlite3.connect": self._connected,
            "subprocess.Popen": lambda _, arguments, folder, *rest: self._ran(arguments, folder),
            "os.posix_spawn": lambda _, arguments, *rest: self._ran(arguments, None),
            "os.system": lambda command: self._ran([command], None),
            "import": lambda *_: report_gfile_reads(),  # TensorFlow imports much more after that part of it.
            "shardwriter.read": functools.partial(self._note_path, Kind.FILE),
            "shardwriter.stat": self._tested,
            "shardwriter.getenv": self._asked_environment,
            "shardwriter.spawn": lambda arguments: self._ran(arguments, None),
        })  # fmt: skip
        return self

    def take(self) -> list[Dependency]:
        seen, self.seen = self.seen, {}
        if are_gfile_reads_hidden():
            seen[Kind.PROGRAM, _GFILE] = (Kind.PROGRAM, _GFILE, None)
        with unobserved():
            gone = {path for path in self._scratch if not os.path.lexists(path)}
        self._scratch.clear()
        if any(name.endswith(".py") for _, name in seen):  # A loaded module counts by its content, and not by its time.
            gone.update(getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))  # type: ignore[misc]
        return [each for each in seen.values() if each[1] not in gone]

    def take_unnamed(self, named: Iterable[Dependency]) -> list[Dependency]:
        """All but the `named` files, what lies below the named folders, and the programs that were given any."""
        places = {name for _, name, _ in named}

        def is_named(kind: int, name: str) -> bool:
            if kind == Kind.PROGRAM:
                return any(is_within(path, places) for path in self._program_inputs.get(name, ()))
            return kind != Kind.JOURNAL and is_within(name, places)

        return [each for each in self.take() if not is_named(each[0], each[1])]

    def _opened(self, path: Any, mode: object, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL | os.O_APPEND):
            self._note_made(path)
        else:
            self._note_read(Kind.FILE, path)

    def _listed(self, path: Any) -> None:
        self._note_read(Kind.LISTING, "." if path is None else path)

    def _tested(self, path: Any) -> None:
        if _caller() is Owner.USER:
            self._note_path(Kind.TESTED, path)

    def _connected(self, database: Any) -> None:
        path = re.sub(r"^file:(?://)?|\?.*", "", os.fsdecode(database))
        if os.path.isfile(path):
            self._note_read(Kind.FILE, path)
            self._note_read(Kind.JOURNAL, f"{path}-wal")

    def _asked_environment(self, name: Any) -> None:
        if name not in self._variables and _caller() is Owner.USER:
            self._variables.add(name)
            self._note((Kind.ENVIRONMENT, name, self._prober.state_of(Kind.ENVIRONMENT, name)))

    def _made_folder(self, path: Any, *_: object) -> None:
        if not os.path.exists(path):
            self._note_made(path)

    def _ran(self, arguments: Iterable[Any], folder: Any) -> None:
        """A program reads the files that its arguments name, and perhaps others."""
        if _caller() is None:
            return
        words = list(map(os.fsdecode, arguments))
        if any("resource_tracker" in word for word in words):  # A helper of `multiprocessing`, which reads nothing.
            return
        words += [part for word in words for part in re.findall(r"[^\s'\"=<>|;&]+", word[:4096])]
        paths = {os.path.abspath(os.path.join(os.fsdecode(folder or ""), word)) for word in words}
        named = sorted(filter(os.path.isfile, paths))
        for path in named:
            if not path.startswith((*_SETTINGS, sys.prefix)):
                self._note_path(Kind.FILE, path)
        program = os.path.basename(words[0].partition(" ")[0])
        self._program_inputs[program] = named
        self._note((Kind.PROGRAM, program, None))

    def _note_made(self, path: Any) -> None:
        if not isinstance(path, int):
            if len(self._made) > _MAX_HELD:
                del self._made[next(iter(self._made))]
            self._made[path := os.path.abspath(os.fsdecode(path))] = None
            for kind in (Kind.FILE, Kind.TESTED):
                self.seen.pop((kind, path), None)

    def _note_read(self, kind: Kind, path: Any) -> None:
        if isinstance(path, int) or (caller := _caller()) is None:
            return
        if caller is Owner.USER or not os.path.abspath(os.fsdecode(path)).startswith(_SETTINGS):
            self._note_path(kind, path)

    def _note_path(self, kind: Kind, given: Any) -> None:
        if isinstance(given, int):
            return
        name = os.fsdecode(given)
        if "://" in name:
            is_asked = self._scope.looks_at_remote_files and is_remote(name)
            self._note((Kind.PLACE, name, self._prober.state_of(Kind.PLACE, name) if is_asked else None))
            return
        path = os.path.abspath(name)
        if kind == Kind.TESTED:  # Code that waits for a file asks again and again, and goes by the last answer.
            self.seen.pop((kind, path), None)
        if (kind, path) in self.seen or is_within(path, self._made) or not self._scope.covers(path):
            return
        if not os.path.isabs(name) and os.getcwd() == _first_working_folder():
            self._note((Kind.WORKING_FOLDER, "", os.getcwd()))
        state = self._prober.state_of(kind, path)
        if state != ABSENT and _is_newer(path, self._scope.started_ns):
            self._scratch.add(path)
        self._note((kind, path, state))

    def _note(self, dependency: Dependency) -> None:
        if dependency[:2] in self.seen:
            return
        self.seen[dependency[:2]] = dependency
        if os.getpid() != self._pid:  # The user's code has forked, and nobody will take what this process sees.
            if self._scope.forks_log:
                Journal(self._scope.forks_log).append({"used": [dependency], "here": self._scope.is_build_process})
        elif self._on_full and len(self.seen) > _MAX_HELD:
            self._on_full()


def _is_newer(path: str, moment_ns: int) -> bool:
    with contextlib.suppress(OSError):
        return os.lstat(path).st_ctime_ns >= moment_ns
    return False


@functools.cache
def _first_working_folder() -> str:
    return os.getcwd()


def stop_observing() -> None:
    _handlers.clear()


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Hide what this thread does from the observers."""
    was_busy, _thread.is_busy = _thread.is_busy, True
    try:
        yield
    finally:
        _thread.is_busy = was_busy


class _ThreadState(threading.local):
    is_busy = False


_thread = _ThreadState()
_handlers: dict[str, Callable[..., None]] = {}


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _handlers and not _thread.is_busy and (handler := _handlers.get(event)):
        _thread.is_busy = True
        try:
            handler(*arguments)
        finally:
            _thread.is_busy = False


@functools.cache
def _install_hooks() -> None:
    """Install the hooks that report to the observers.

    They can't be removed, so this is done only in processes of our own.
    """
    _first_working_folder()
    file_state(os.curdir)  # Its first call reads the table of mounts.
    sys.addaudithook(_hook)
    # Python raises no event for these three.
    stat, os.stat = os.stat, _reporting(os.stat, "shardwriter.stat", 0)
    for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if stat in supported:
            supported.add(os.stat)
    environment = type(os.environ)
    environment.__getitem__ = _reporting(environment.__getitem__, "shardwriter.getenv", 1)  # type: ignore[method-assign]
    _posixsubprocess.fork_exec = _reporting(_posixsubprocess.fork_exec, "shardwriter.spawn", 0)


def _reporting(function: Callable[..., Any], event: str, position: int) -> Any:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) > position and keywords.get("dir_fd") is None:
            _hook(event, (arguments[position],))
        return function(*arguments, **keywords)

    return call


def _caller() -> Owner | None:
    """USER if the user's code makes this call, LIBRARY if a library does on its behalf, and None for any other."""
    caller = Owner.USER
    frame: FrameType | None = sys._getframe(1)
    while frame:
        match _role_of(frame.f_code.co_filename):
            case _Role.USER:
                return caller
            case _Role.CALLS_USERS_CODE:  # We may have been given a library's function to call.
                return Owner.LIBRARY
            case _Role.READS_FOR_ITSELF:
                return None
            case _Role.LIBRARY:
                caller = Owner.LIBRARY
        frame = frame.f_back
    return Owner.LIBRARY


_Role = enum.Enum("_Role", ["USER", "LIBRARY", "FILE_INTERFACE", "CALLS_USERS_CODE", "READS_FOR_ITSELF"])


@functools.cache
def _role_of(code_file: str) -> _Role:
    owner = owner_of_file(code_file)
    if owner.writes_builders:
        return _Role.USER
    if _FILE_INTERFACES.search(code_file):
        return _Role.FILE_INTERFACE
    if owner is Owner.OURS:
        is_reader = code_file.startswith(_OUR_READERS) and code_file != _CALLS_THE_GENERATOR
        return _Role.READS_FOR_ITSELF if is_reader else _Role.CALLS_USERS_CODE
    return _Role.READS_FOR_ITSELF if any(word in code_file for word in _READS_CODE) else _Role.LIBRARY
