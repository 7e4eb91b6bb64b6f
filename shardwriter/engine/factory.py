"""A factory says how to get a builder. It is made in the caller's process, and followed wherever one is needed."""

import abc
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from shardwriter.changes.choice import Policy
from shardwriter.changes.digest import digest_values
from shardwriter.changes.walk import walk
from shardwriter.events import Report
from shardwriter.format.input_list import Input
from shardwriter.format.recipe import Dependency, Kind
from shardwriter.options import Options
from shardwriter.runtime.executor import Executor, Setup
from shardwriter.storage.input_files import input_files


class BuilderFactory(abc.ABC):
    """Makes the builder that a build runs, and says what it is made from.

    It should pickle with cloudpickle, for processes that cannot be forked, and import nothing heavy until used.
    """

    # Set before `_split_generators` is called. It lasts across resumed runs, while code and inputs are unchanged.
    scratch: Path
    # Set with it: makes workers on this machine, within the budget, for work that comes before the splits.
    executor: Callable[[Setup], Executor]
    # When a whole dataset is built again, if no option says.
    default_policy = Policy.ALWAYS
    # False if all the code is ours, so that there are no modules, random state or hidden inputs to look for.
    runs_users_code = True
    # True if `digest_inputs` covers every file that a task's identity names.
    digests_named_files = False
    # True if its inputs are files or datasets, whether or not a task names them.
    inputs_are_files = True
    # True if an input is a dataset that is partial. Asked after `digest_inputs`.
    has_partial_source = False
    # True if a cap on the examples has left some inputs unread.
    has_unread_inputs = False
    # True if an unshuffled split is in the order of its tasks, so that appending to the inputs appends to it.
    keeps_input_order = False
    # A field whose stored value is each example's key, where the tasks yield another.
    key_field: str | None = None
    # The builder's other configs, if none was chosen. Asked after `builder`.
    configs_left_out: Sequence[str] = ()

    def __getstate__(self) -> dict[str, Any]:
        """The executor belongs to this process, and holds its sockets."""
        return {name: value for name, value in vars(self).items() if name != "executor"}

    @abc.abstractmethod
    def builder(self, options: Options, report: Report) -> Any:
        """A TFDS builder for `options.data_dir` that has read nothing from a dataset already there."""

    @abc.abstractmethod
    def declared_code(self, builder: Any) -> list[Dependency]:
        """The code, and the values and files that it refers to."""

    def digest_code_alone(self, builder: Any, declared: list[Dependency]) -> str:
        """What only the user's hand changes: the code and the config, but no value that a run may work out."""
        return digest_values([each for each in declared if each[0] in (Kind.CODE, Kind.CONFIG)])

    def list_inputs(self, builder: Any, options: Options, leave_out: Collection[str]) -> Iterable[Input] | None:
        """List the inputs for --dry-run to compare.

        Asked after `digest_inputs`. None if they are not known one by one.
        """
        folders = self.digested_folders(builder, options)
        return (file for folder in folders for file in input_files(folder, leave_out))

    def require_no_open_question(self) -> None:  # noqa: B027
        """Raise what a build would raise before it reads any data."""

    def files_named_in_code(self, builder: Any) -> list[Dependency]:
        """Those that `declared_code` leaves out, since naming a file is no proof of reading it."""
        return []

    def digest_config(self, builder: Any) -> str | None:
        fields = vars(builder.builder_config) if builder.builder_config else {}
        # A field that cannot be digested was set by the builder's code, which has a digest of its own.
        return digest_values(sorted(walk(fields).digests().items()))

    @abc.abstractmethod
    def digest_inputs(self, builder: Any, options: Options, leave_out: Collection[str]) -> str | None:
        """Return a digest of all inputs but the files and folders at the absolute paths `leave_out`.

        None if it cannot be told, and ABSENT if there are none.
        """

    def digested_folders(self, builder: Any, options: Options) -> list[str]:
        """The folders that `digest_inputs` covers whole, whose files need not be listed one by one."""
        return []

    def config_names(self) -> list[str]:
        """List the configs, for --all-configs. Asked after `builder`."""
        return []

    def with_features(self, features: Any) -> "BuilderFactory | None":
        """A factory that gives the same records under the stored dataset's `features`, without inferring them."""
        return None

    def wider_type(self) -> object | None:
        """Return, if the features were inferred, a type that would take the example which was just refused."""
        return None

    def widened(self, wider_type: Any) -> "BuilderFactory":
        """A factory to start again with."""
        return self
