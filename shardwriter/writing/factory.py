"""The factory of `write`. Inferred features widen when a later example calls for it, and the build starts over."""

import copy
import pickle
from collections.abc import Callable, Collection, Iterable
from types import FunctionType, MethodType
from typing import Any

from shardwriter.changes.digest import Depth, digest_bytes, digest_values
from shardwriter.changes.files import NamedFiles, named_states
from shardwriter.changes.fingerprints import Fingerprinter
from shardwriter.changes.modules import digest_sources
from shardwriter.changes.walk import walk
from shardwriter.engine.signals import FeaturesTooNarrow
from shardwriter.errors import BuildError, UsageError
from shardwriter.events import Message, Report
from shardwriter.format.input_list import Input
from shardwriter.format.recipe import Dependency, Kind
from shardwriter.options import Options
from shardwriter.writing.batch_members import BatchMembers
from shardwriter.writing.calls import Calls, Function
from shardwriter.writing.dataframe import by_column_if_possible
from shardwriter.writing.items import Items
from shardwriter.writing.own_dataset import OwnDatasetFactory, keep
from shardwriter.writing.sample import TypeSample
from shardwriter.writing.tasks import FunctionTasks
from shardwriter.writing.values.images import ImageOptions
from shardwriter.writing.values.kinds import Mixed, Nothing, Unstorable, ValueType, join, join_all
from shardwriter.writing.values.observe import Observer

_WIDENINGS_BEFORE_A_FULL_LOOK = 3
_MAX_LISTED = 200_000  # Each is looked at once more, on one core.
_REMEDY = "Make the function give one type there, or declare features=."

Convert = Callable[[Any], Any]


class FunctionFactory(OwnDatasetFactory):
    inputs: dict[str, Items]

    def __init__(
        self,
        function: Function,
        name: str,
        features: Any,
        key: str | None,
        shuffle: bool,
        jpeg_quality: int | None,
        drops_repeats: bool = False,
    ) -> None:
        if drops_repeats and key is None:
            raise UsageError("ignore_duplicates needs key=, the field whose value tells a duplicate.")
        super().__init__(name, shuffle)
        self._function = function
        self._declared = features
        self._stored: Any = None  # The features that an earlier build inferred, in place of a sample.
        self._key = key
        self.key_field = key if drops_repeats and not shuffle else None
        self._image_options = ImageOptions(jpeg_quality=jpeg_quality)
        self._observer = Observer(paths_are_files=True, frames_are_images=bool(jpeg_quality))
        self._kind: ValueType = Nothing()
        self._widenings = 0
        self._functions: list[tuple[str, str]] = []

    def declared_code(self, builder: Any) -> list[Dependency]:
        state = walk({"the function": self._function.fn, "setup": self._function.setup}, Depth.WHOLE)
        values = [(Kind.VALUE, name, digest) for name, digest in state.digests().items()]
        functions = (
            each for each in state.variables.values() if isinstance(each.value, FunctionType | MethodType | type)
        )
        self._functions = sorted((each.name, each.digest.text) for each in functions)
        return [(Kind.CODE, "", digest_sources(state.modules)), *values, *named_states(state.names_of_files())]

    def digest_code_alone(self, builder: Any, declared: list[Dependency]) -> str:
        """Declared classes count as inputs, since a script often takes them from the folders that are there."""
        from shardwriter.writing.values.tfds_features import as_features, digest_types

        types = None if self._declared is None else digest_types(as_features(self._declared))
        code = [each for each in declared if each[0] == Kind.CODE]
        return digest_values(code, self._functions, types, self._settings())

    def list_inputs(self, builder: Any, options: Options, leave_out: Collection[str]) -> Iterable[Input] | None:
        limit = _MAX_LISTED if options.if_changed else _MAX_LISTED // 10
        if sum(map(len, self.inputs.values())) > limit or not all(each.may_be_listed for each in self.inputs.values()):
            return None
        fingerprinter = Fingerprinter(NamedFiles(leave_out, remote=options.if_changed))
        return (each for items in self.inputs.values() for each in items.listed(fingerprinter))

    def digest_config(self, builder: Any) -> str | None:
        declared = None
        if self._declared is not None:
            from shardwriter.writing.values.tfds_features import as_features, digest_feature

            declared = digest_feature(as_features(self._declared))
        return digest_values(declared, self._settings())

    def digest_inputs(self, builder: Any, options: Options, leave_out: Collection[str]) -> str | None:
        self.inputs_are_files = any(items.are_stored for items in self.inputs.values())
        self.has_partial_source = any(items.are_partial for items in self.inputs.values())
        self.has_unread_inputs = any(items.are_cut_short for items in self.inputs.values())
        fingerprinter = Fingerprinter(NamedFiles(leave_out, remote=options.if_changed))
        digests = {name: items.digest(fingerprinter) for name, items in self.inputs.items()}
        return None if None in digests.values() else digest_values(digests)

    def _settings(self) -> list[object]:
        return [self._key, self.key_field, self.shuffle, self._image_options.jpeg_quality, self._function.batch_size]

    def with_features(self, features: Any) -> "FunctionFactory":
        other = copy.copy(self)
        other._stored = features
        return other

    def prepare(self, options: Options, report: Report) -> tuple[Any, dict[str, Any]]:
        from shardwriter.writing.splice import Splicer
        from shardwriter.writing.values.declared import converter
        from shardwriter.writing.values.recover import converter_for_inferred
        from shardwriter.writing.values.tfds_features import as_features

        splits = {name: Calls(self._function, items) for name, items in self.inputs.items()}
        sources = {digest: each for items in self.inputs.values() for digest, each in items.source_features().items()}
        if self._declared is not None:
            features = as_features(self._declared)
            convert = converter(features, self._image_options)
        elif self._stored is not None:
            features = self._stored
            convert = converter_for_inferred(features, self._image_options, self._observer, sources)
        else:
            features, convert = self._infer(splits, sources, options, report)
        if sources:
            splicer = Splicer(features, options.check_images)
            convert = splicer.after(convert) if self._declared is None else splicer.around(convert)
        # Two types can have one feature, such as text and very long integers, so the features alone don't do.
        shared = [*self._settings(), repr(self._kind)]
        tasks = {name: FunctionTasks(it, convert, self._key, self.shuffle, shared) for name, it in splits.items()}
        if self._function.batch_size and options.if_changed and options.max_examples_per_split is None:
            return features, {name: BatchMembers(each) for name, each in tasks.items()}
        return features, {name: by_column_if_possible(it, features, self._kind) for name, it in tasks.items()}

    def _infer(
        self, splits: dict[str, Calls], sources: dict[str, Any], options: Options, report: Report
    ) -> tuple[Any, Convert]:
        from shardwriter.writing.values.layout import describe, layout
        from shardwriter.writing.values.leaves import Misfit

        everything = self._widenings >= _WIDENINGS_BEFORE_A_FULL_LOOK
        sample = TypeSample(splits, self._observer, options.skip_bad, everything)
        if not self._widenings:
            self._kind, waste = self.findings(lambda: sample.take(self.executor))
            if not self._image_options.jpeg_quality and (warning := waste.warning("jpeg_quality=")):
                report(Message(warning, warning=True))
        elif everything:
            report(Message("The features keep changing, so all inputs are run once first. features= avoids that."))
            self._note(sample.take(self.executor)[0])
            self._widenings = 1  # For the workers that get a copy of this factory.
        self._kind = kind = self._widest()
        self._note(kind)
        storage = layout(kind, self._image_options, self._observer, sources)
        report(Message(describe(storage)))
        convert_fitting = storage.convert

        def convert(example: Any) -> Any:
            try:
                try:
                    return convert_fitting(example)
                except Misfit:
                    if (wider := join(kind, self._observer.kind_of(example))) == kind:
                        raise Unstorable(f"it does not fit the inferred features. {_REMEDY}") from None
                    self._note(wider)
                    raise FeaturesTooNarrow(f"An example does not fit the inferred features. {_REMEDY}") from None
            except Mixed as error:
                error.args = (f"{error.args[0]} {_REMEDY}",)
                raise

        return storage.feature, convert

    def _note(self, kind: ValueType) -> None:
        """Note a wider type on disk, since a worker finds it, and the build process or a resumed run needs it."""
        keep(self.scratch / f"kind-2-{digest_bytes(repr(kind).encode())}.pickle", kind)

    def _widest(self) -> ValueType:
        noted = [pickle.loads(path.read_bytes()) for path in sorted(self.scratch.glob("kind-2-*.pickle"))]
        try:
            return join_all([self._kind, *noted])
        except Mixed as error:
            raise BuildError(f"{error} {_REMEDY}") from None

    def wider_type(self) -> ValueType | None:
        return None if self._stored is not None or (widest := self._widest()) == self._kind else widest

    def widened(self, wider_type: ValueType) -> "FunctionFactory":
        wider = copy.copy(self)
        wider._kind, wider._widenings = wider_type, self._widenings + 1
        return wider
