"""Whose code or file something is: the user's, the TFDS catalog's, a library's, Python's or ours."""

import enum
import functools
import os
import site
import sys
import sysconfig
from collections.abc import Mapping
from types import ModuleType
from typing import Any

OUR_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "")
_PYTHONS_FOLDERS = tuple(os.path.join(sysconfig.get_path(name), "") for name in ("stdlib", "platstdlib"))


class Owner(enum.Enum):
    USER = enum.auto()
    CATALOG = enum.auto()  # A builder that comes with TFDS.
    LIBRARY = enum.auto()
    PYTHON = enum.auto()
    OURS = enum.auto()

    @property
    def writes_builders(self) -> bool:
        return self in (Owner.USER, Owner.CATALOG)


@functools.lru_cache(1 << 14)
def owner_of_file(path: str) -> Owner:
    """Say whose code this is, from a file's absolute path, or the file name of a code object."""
    if path.startswith(OUR_FOLDER):
        return Owner.OURS
    if folder := site_folder_of(path):
        package, _, inside = path.removeprefix(folder).partition(os.sep)
        is_catalogs = package == "tensorflow_datasets" and os.sep in inside and not inside.startswith("core")
        return Owner.CATALOG if is_catalogs else Owner.LIBRARY
    return Owner.PYTHON if path.startswith((*_PYTHONS_FOLDERS, "<frozen")) else Owner.USER


def owner_of_namespace(namespace: Mapping[str, Any]) -> Owner:
    """Say whose code this is, from the globals of a module, a script or a notebook."""
    if isinstance(file := namespace.get("__file__"), str):
        return owner_of_file(file)
    return Owner.PYTHON if namespace.get("__spec__") or "__path__" in namespace else Owner.USER


def owner_of_class(kind: type) -> Owner:
    module = sys.modules.get(str(kind.__module__))
    if module is None:  # One written in C may name a module that does not exist.
        return Owner.USER if "__dict__" in dir(kind) else Owner.LIBRARY
    return owner_of_namespace(vars(module))


def is_users_module(module: ModuleType | None) -> bool:
    namespace = getattr(module, "__dict__", {})  # Not the module's attributes: asking would load a lazy module.
    is_script_or_file = namespace.get("__name__") == "__main__" or isinstance(namespace.get("__file__"), str)
    return is_script_or_file and owner_of_namespace(namespace) is Owner.USER


def site_folder_of(path: str) -> str | None:
    """The folder of installed packages that holds this file, with a trailing separator."""
    return next((folder for folder in _site_folders(tuple(sys.path)) if path.startswith(folder)), None)


@functools.cache
def _site_folders(import_path: tuple[str, ...]) -> list[str]:
    added = [str(each) for each in import_path if os.path.basename(each) in ("site-packages", "dist-packages")]
    folders = {*site.getsitepackages(), site.getusersitepackages(), *added}
    return sorted(
        {os.path.join(resolve(each), "") for each in folders for resolve in (os.path.abspath, os.path.realpath)}
    )
