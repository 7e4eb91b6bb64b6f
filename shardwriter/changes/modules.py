"""The user's modules, by their source, and the installed libraries, by their versions."""

import ast
import functools
import glob
import importlib.machinery
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from shardwriter.changes.digest import digest_bytes, digest_values
from shardwriter.changes.files import ABSENT
from shardwriter.format.recipe import Dependency, Kind
from shardwriter.owners import Owner, is_users_module, owner_of_file, site_folder_of

_SCRIPTS = ("__main__", "__mp_main__")


def digest_sources(modules: Iterable[str], own: Iterable[str] = ()) -> str:
    """Return a digest of the user's modules among these, and of all the user's that they import anywhere.

    The `own` ones count even where they are installed. A script is mostly about other things, so it never counts.
    """
    files: set[str] = set()
    waiting = [(name, False) for name in modules] + [(name, True) for name in own]
    while waiting:
        name, is_own = waiting.pop()
        file = None if name in _SCRIPTS else _file_of(name)
        if file and file not in files and owner_of_file(file) in (Owner.USER, *([Owner.LIBRARY] if is_own else [])):
            files.add(file)
            package = name if file.endswith("__init__.py") else name.rpartition(".")[0]
            waiting += [(each, False) for each in _imports(_syntax_of(file), package)]
    return digest_values(sorted(map(source_state, files)))


def source_state(file: str) -> str:
    """A digest of a module's file, but for its comments and layout."""
    try:
        content = Path(file).read_bytes()
    except OSError:
        return ABSENT
    tree = _parse(content)
    return digest_bytes(ast.unparse(tree).encode(errors="surrogatepass") if tree.body else content)


def _syntax_of(file: str) -> ast.Module:
    return _parse(Path(file).read_bytes())


@functools.lru_cache(8)
def _parse(content: bytes) -> ast.Module:
    """Parse a module.

    Empty for a file that is not Python source. Docstrings are dropped, unless the code reads them.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Importing the file has shown them.
            tree = ast.parse(content)
    except (SyntaxError, ValueError):
        return ast.Module([], [])
    if b"__doc__" not in content:
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
                node.body = node.body[1:] or [ast.Pass()]
    tree.body = tree.body or [ast.Pass()]
    return tree


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    """Every name that may be a module which this one imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package.rsplit(".", node.level - 1)[0] if node.level else ""
            module = ".".join(filter(None, [above, node.module]))
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _file_of(name: str) -> str | None:
    """Where a module is, or where an import would find it. Nothing is imported, not even the packages above it."""
    above, _, last = name.rpartition(".")
    if name in sys.modules:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
    elif above:
        folders = getattr(sys.modules.get(above), "__dict__", {}).get("__path__") or _folders_of(above)
        spec = importlib.machinery.PathFinder.find_spec(last, list(folders)) if folders else None
        file = spec and spec.origin
    else:  # An editable install adds a finder of its own.
        spec = next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None) if name else None
        file = spec and spec.has_location and spec.origin
    return os.path.abspath(file) if isinstance(file, str) and os.path.isfile(file) else None


def _folders_of(package: str) -> list[str]:
    file = None if package in sys.modules else _file_of(package)
    return [os.path.dirname(file)] if file and file.endswith("__init__.py") else []


def library_state(name: str) -> str:
    """The distributions that install this top-level package, with their versions."""
    folder = site_folder_of(_file_of(name) or next(iter(_namespace_folders(name)), ""))
    return " ".join(_distributions(folder).get(name.lower(), ())) if folder else ""


def _namespace_folders(name: str) -> Iterable[str]:
    """Find a package that has no `__init__.py`, whether or not it has been imported."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__dict__", {}).get("__path__") or ()
    spec = importlib.machinery.PathFinder.find_spec(name)
    return (spec and spec.submodule_search_locations) or ()


@functools.cache
def _distributions(site_folder: str) -> dict[str, list[str]]:
    """The names of their metadata folders, by package. `importlib.metadata` takes seconds to work this out."""
    found: dict[str, list[str]] = {}
    for info in sorted(glob.glob("*-info", root_dir=site_folder)):
        packages = {info.partition("-")[0].lower()}
        record = Path(site_folder, info, "RECORD")
        if not glob.glob(f"{min(packages)}/__init__.py", root_dir=site_folder) and record.exists():
            packages |= set(re.findall(r"^\w+", record.read_text(errors="replace").lower(), re.MULTILINE))
        for package in packages:
            found.setdefault(package, []).append(info)
    return found


class ModuleObserver:
    """Notes the libraries that are loaded, and the user's modules that are loaded from now on."""

    def __init__(self) -> None:
        self._known = {name for name, module in list(sys.modules.items()) if is_users_module(module)}
        self._count = 0

    def look(self) -> list[Dependency]:
        """Those that are new since the last call."""
        found: list[Dependency] = []
        if len(sys.modules) != self._count:
            self._count = len(sys.modules)
            for name in sys.modules.keys() - self._known:
                self._known.add(name)
                if is_users_module(sys.modules.get(name)):
                    if name not in _SCRIPTS and (file := _file_of(name)):
                        found.append((Kind.MODULE, file, source_state(file)))
                elif "." not in name and name not in sys.stdlib_module_names and (state := library_state(name)):
                    found.append((Kind.LIBRARY, name, state))
        return sorted(found)
