"""The factory of `prepare`: a builder by catalog name, file, folder, class or instance."""

import contextlib
import difflib
import importlib
import importlib.machinery
import importlib.util
import json
import os
import re
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from shardwriter.changes.choice import Policy
from shardwriter.changes.files import ABSENT, named_states, tree_state
from shardwriter.changes.modules import digest_sources
from shardwriter.changes.walk import State, walk, written_attributes
from shardwriter.engine.factory import BuilderFactory
from shardwriter.errors import BuildError, UsageError
from shardwriter.events import Report
from shardwriter.format.recipe import Dependency, Kind
from shardwriter.options import Options, manual_dir_of
from shardwriter.owners import Owner, owner_of_class


class LocatedFactory(BuilderFactory):
    default_policy = Policy.IF_KNOWN_TO_DIFFER

    def __init__(self, dataset: Any, arguments: Mapping[str, Any] | None = None) -> None:
        self._dataset = os.fspath(dataset) if isinstance(dataset, os.PathLike) else dataset
        self._arguments = dict(arguments or {})  # for the builder's constructor
        self._configs: list[str] = []

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._dataset, str | type):
            return LocatedFactory, (self._dataset, self._arguments)
        # A builder's own pickle keeps only TFDS's three arguments.
        return _from_state, (type(self._dataset), vars(self._dataset), self._dataset.info.file_format)

    def builder(self, options: Options, report: Report) -> Any:
        from shardwriter.builders import construct

        self._loaded_before = set(sys.modules)
        for module in options.imports:
            sys.path.append(os.getcwd())  # As under `python -m`: the command itself starts without it.
            importlib.import_module(module)
        if not isinstance(self._dataset, str | type):
            return construct.adopt(self._dataset, options)
        builder_class: Any
        builder_class, arguments = self._class_and_arguments(options)
        construct.require_builder_class(builder_class)
        if options.config is not None or options.config_idx is not None:
            if "config" in arguments:
                raise UsageError(f"{self._dataset} names a config already. Leave out --config and --config-idx.")
            arguments["config"] = _config(builder_class, options.config, options.config_idx)
        if options.experimental_latest_version:
            if "version" in arguments:
                raise UsageError(f"{self._dataset} names a version already. Leave out --experimental-latest-version.")
            arguments["version"] = "experimental_latest"
        if options.all_configs:
            if "config" in arguments:
                raise UsageError(f"{self._dataset} names one config. Leave it out, or leave out --all-configs.")
            self._configs = list(builder_class.builder_configs)
            arguments.update({"config": self._configs[0]} if self._configs else {})
        builder = construct.construct(builder_class, arguments, options)
        if "config" not in arguments and builder.builder_config:
            names = (each.name for each in builder_class.BUILDER_CONFIGS)
            self.configs_left_out = [name for name in names if name != builder.builder_config.name]
        return builder

    def _class_and_arguments(self, options: Options) -> tuple[Any, dict[str, Any]]:
        if not isinstance(self._dataset, str):
            return self._dataset, dict(self._arguments)
        builder_class, named = find_class(self._dataset, prefer_registered=bool(options.imports))
        return builder_class, _joined(named, self._arguments)

    def config_names(self) -> list[str]:
        return self._configs

    def declared_code(self, builder: Any) -> list[Dependency]:
        """A builder that we load ourselves gets its values from what we see it read. Any other's may be anything."""
        modules = {each.__module__ for each in _own_classes(builder)}
        is_ours_to_load = isinstance(self._dataset, str) and modules.isdisjoint(self._loaded_before)
        is_given_values = any(
            name not in ("config", "version") or not isinstance(value, str) for name, value in self._arguments.items()
        )
        state = State() if is_ours_to_load and not is_given_values else _state_of(builder)
        values = [(Kind.VALUE, name, digest) for name, digest in state.digests().items()]
        return [(Kind.CODE, "", digest_sources(state.modules, own=modules)), *values]

    def files_named_in_code(self, builder: Any) -> list[Dependency]:
        return [(Kind.NAMED, path, state) for _, path, state in named_states(_state_of(builder).names_of_files())]

    def digest_inputs(self, builder: Any, options: Options, leave_out: Collection[str]) -> str | None:
        from shardwriter.compat import tfds_builders

        if tfds_builders.is_hugging_face(builder):
            from shardwriter.compat import tfds_huggingface

            return tfds_huggingface.data_identity(builder)
        folders = self.digested_folders(builder, options)
        return tree_state(folders[0], leave_out) if folders else ABSENT

    def digested_folders(self, builder: Any, options: Options) -> list[str]:
        # The default manual dir serves every dataset, so it counts only for builders that read it.
        reads_it = options.manual_dir or builder.MANUAL_DOWNLOAD_INSTRUCTIONS
        return [str(manual_dir_of(options, builder.name))] if reads_it else []


def factory_for(dataset: Any, arguments: Mapping[str, Any]) -> LocatedFactory:
    """A name means the builder that the caller has imported, if there is one. A fresh process would not know it."""
    if isinstance(dataset, str) and "tensorflow_datasets" in sys.modules:
        from shardwriter.compat import tfds_builders

        if builder_class := tfds_builders.imported_builder(re.split("[/:]", dataset)[0]):
            with contextlib.suppress(ValueError):  # It is a path after all.
                if _builder_file(dataset) is None or dataset == builder_class.name:
                    return LocatedFactory(builder_class, _joined(tfds_builders.parse_name(dataset)[1], arguments))
    return LocatedFactory(dataset, arguments)


def _joined(named: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    if twice := named.keys() & given.keys():
        raise UsageError(f"The dataset's name and builder_kwargs both give the {min(twice)}. Leave one out.")
    return {**named, **given}


def _own_classes(builder: Any) -> list[type]:
    """Those of the builder's classes that don't come with Python or TFDS."""
    classes = (each for each in type(builder).__mro__ if not each.__module__.startswith("tensorflow_datasets."))
    return [each for each in classes if owner_of_class(each) in (Owner.USER, Owner.LIBRARY)]


def _state_of(builder: Any) -> State:
    roots = {
        f"{each.__name__}.{name}": vars(each)[name]
        for each in _own_classes(builder)
        for name in written_attributes(each)
    }
    return walk({**roots, "self": builder}) if roots else State()


def _from_state(builder_class: type, state: dict[str, Any], file_format: Any) -> LocatedFactory:
    builder: Any = object.__new__(builder_class)
    vars(builder).update(state)
    builder.info.set_file_format(file_format, override=True)
    return LocatedFactory(builder)


def _config(builder_class: Any, config: Any, position: int | None) -> Any:
    if position is not None:
        configs = builder_class.BUILDER_CONFIGS
        if not -len(configs) <= position < len(configs):
            has = f"{len(configs)} configs, counted from 0" if configs else "no configs"
            raise UsageError(f"--config-idx {position} names no config: {builder_class.name} has {has}.")
        return configs[position].name
    if not isinstance(config, dict) and not (isinstance(config, str) and config.lstrip().startswith("{")):
        return config
    if not builder_class.BUILDER_CONFIGS:
        raise UsageError(f"{builder_class.name} has no configs. Leave out --config.")
    try:
        return builder_class.builder_config_cls(**(json.loads(config) if isinstance(config, str) else config))
    except (ValueError, TypeError) as error:
        raise UsageError(f"--config does not make a config of {builder_class.name}: {error}") from None


def catalog_without(excluded: Collection[str]) -> list[str]:
    import tensorflow_datasets as tfds

    names = set(tfds.list_builders(with_community_datasets=False))
    return sorted(names - {name.strip() for name in excluded})


def find_class(text: str, prefer_registered: bool = False) -> tuple[Any, dict[str, Any]]:
    """The builder's class, and the arguments that the text names: config and version.

    With `prefer_registered`, a name means the builder that was imported, even if a file or folder has that name too.
    """
    from shardwriter.compat import tfds_builders

    file = _builder_file(text)
    if file and not (prefer_registered and text in tfds_builders.imported_names()):
        return _class_in(file), {}
    try:
        name, arguments = tfds_builders.parse_name(text)
    except ValueError:
        raise UsageError(f"{text!r} is neither a builder's file nor a name[/config][:version].") from None
    if name.namespace == "huggingface":
        tfds_builders.HUGGING_FACE.require()
        from shardwriter.compat import tfds_huggingface

        return tfds_huggingface.class_and_arguments(name.name, arguments)
    if name.namespace:
        raise UsageError(f"{text} is a community dataset. Download its builder, and give that file.")
    builder_class = tfds_builders.registered_builder(name.name)
    if builder_class is None:
        close = difflib.get_close_matches(name.name, set(tfds_builders.imported_names()), 5)
        hint = f"Did you mean {', '.join(close)}?" if close else "For your own builder, give its file or folder."
        raise UsageError(f"There is no dataset named {name.name!r}. {hint}")
    return builder_class, arguments


def _builder_file(text: str) -> Path | None:
    path = Path(os.path.abspath(os.path.expanduser(text)))
    candidates = [path / f"{path.name}_dataset_builder.py", path / f"{path.name}.py"]
    candidates.append(path if text.endswith(".py") else Path(f"{path}.py"))
    if found := next(filter(Path.is_file, candidates), None):
        return found
    if text.endswith((".py", os.sep)) or text.startswith((".", "~", os.sep)):
        if path.is_dir():
            raise UsageError(f"{path} holds no builder. Expected {candidates[0].name} or {candidates[1].name} in it.")
        raise UsageError(f"{text} is not a Python file." if path.exists() else f"{text} does not exist.")
    return None


def _class_in(file: Path) -> Any:
    from shardwriter.compat import tfds_builders

    classes = tfds_builders.builders_defined_in(_module_name(file))
    # A base class that is copied into a project often sits beside the builder that uses it.
    leaves = [one for one in classes if not any(other is not one and issubclass(other, one) for other in classes)]
    if len(leaves) != 1:
        found = ", ".join(each.__name__ for each in leaves) or "none that implements every abstract method"
        raise BuildError(f"{file} must define exactly one builder, but has {found}. Or use --imports and a name.")
    return leaves[0]


def _module_name(file: Path) -> str:
    """Put the file within reach of `import`: as FOLDER.FILE, like `tfds build`, where that name is free."""
    folder = file.parent
    is_package = (folder / "__init__.py").exists() or file.stem in (folder.name, f"{folder.name}_dataset_builder")
    if not is_package:
        sys.path.insert(0, str(folder))  # As for a script.
    is_loaded = str(folder) in getattr(sys.modules.get(folder.name), "__path__", ())
    is_free = bool(folder.name) and "." not in folder.name + file.stem and folder.name not in sys.modules
    # A folder that only happens to hold the file must not hide a library of its name, such as `datasets`.
    if is_free and not is_package and b"from ." not in file.read_bytes():
        is_free = getattr(importlib.util.find_spec(folder.name), "origin", None) is None
    if is_loaded or (is_free and _register(folder.name, folder, is_package)):
        return f"{folder.name}.{file.stem}"
    sys.path.insert(0, str(folder))
    loaded = getattr(sys.modules.get(file.stem), "__file__", str(file))
    if "." in file.stem or Path(loaded) != file:
        raise UsageError(f"{file} cannot be imported as {file.stem!r}, which is taken or holds a dot. Rename the file.")
    return file.stem


def _register(name: str, folder: Path, is_package: bool) -> bool:
    """Make `name` mean this folder, and not a module of that name in it or an installed package."""
    spec = importlib.machinery.PathFinder.find_spec(name, [str(folder.parent)])
    if spec is None or spec.submodule_search_locations is None:  # A module beside the folder has the name.
        return False
    sys.path.insert(0 if is_package else len(sys.path), str(folder.parent))
    sys.path.append(str(folder))
    if spec.loader:
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    else:  # As if it had an empty __init__.py, since an older TFDS fails on a namespace package.
        spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
        assert spec
        spec.has_location = False
        sys.modules[name] = importlib.util.module_from_spec(spec)
    return True
