"""A group of another project's private names, and the one feature of ours that rests on them."""

import pkgutil
from dataclasses import dataclass

from shardwriter.errors import BuildError

_NEWEST_TFDS = "tensorflow-datasets 4.9.10"
_NEWEST_BEAM = "apache-beam 2.78"


@dataclass(frozen=True)
class Capability:
    serves: str  # as the subject of a sentence
    names: tuple[str, ...]  # each as "module:attribute.attribute"
    without: str  # what happens if one is missing
    known_in: str  # a release that has them all

    def first_missing(self) -> str | None:
        """This imports the modules that the names lie in."""
        for name in self.names:
            try:
                pkgutil.resolve_name(name)
            except ModuleNotFoundError as error:
                if not name.startswith(error.name or ""):  # What is absent is a package that the module imports.
                    raise
                return name
            except (ImportError, AttributeError):
                return name
        return None

    def __bool__(self) -> bool:
        return self.first_missing() is None

    def require(self) -> None:
        if missing := self.first_missing():
            raise BuildError(
                f"{self.serves} needs {missing.replace(':', '.')}, which the installed version lacks. "
                f"{self.known_in} has it."
            )


def tfds_capability(serves: str, *names: str, without: str = "It is refused.") -> Capability:
    """Declare something that we need of TFDS. `names` lie below `tensorflow_datasets.core`."""
    return Capability(serves, tuple(f"tensorflow_datasets.core.{name}" for name in names), without, _NEWEST_TFDS)


def beam_capability(serves: str, *names: str, without: str = "It is refused.") -> Capability:
    """Declare something that we need of Beam. `names` lie below `apache_beam`."""
    return Capability(serves, tuple(f"apache_beam.{name}" for name in names), without, _NEWEST_BEAM)
