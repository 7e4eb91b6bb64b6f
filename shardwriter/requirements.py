"""What has to be installed for which job, and the command that installs it.

`python -m shardwriter.requirements` lists the packages for an install without TensorFlow. It runs after
`pip install --no-deps`, so this module and the package's `__init__` import nothing but the standard library.
"""

import importlib.util
import re
import shlex
import sys
from collections.abc import Iterable

from shardwriter.errors import BuildError

# Of our dependencies, those that open, stream, verify and inspect need.
_FOR_READING = {
    "array-record",
    "click",
    "fastcrc",
    "imagecodecs",
    "ml-dtypes",
    "numpy",
    "pillow",
    "protobuf",
    "psutil",
    "xxhash",
}
GET_FFMPEG = "apt-get install ffmpeg  # on macOS: brew install ffmpeg"
# Modules whose package has another name, or of which only some versions will do.
_REQUIREMENTS = {
    "Bio": "biopython",
    "PIL": "pillow",
    "apache_beam": "apache-beam>=2.78,<2.79",  # As in our `beam` extra.
    "attr": "attrs",
    "audioop": "audioop-lts",  # pydub needs it, and Python 3.13 has dropped it.
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "fitz": "pymupdf",
    "pyaudioop": "audioop-lts",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "tree": "dm-tree",
    "yaml": "pyyaml",
}


def is_installed(module: str) -> bool:
    """Looks for a top-level module without importing it."""
    return sys.modules.get(module) is not None or importlib.util.find_spec(module) is not None


def requirement_for(module: str) -> str:
    return _REQUIREMENTS.get(module, module.replace("_", "-"))


def install_command(requirements: Iterable[str]) -> str:
    wanted = set(requirements)
    if "pydub" in wanted and not is_installed("audioop"):
        wanted.add(requirement_for("audioop"))
    return shlex.join(["pip", "install", *sorted(wanted)])


def run_these(commands: Iterable[str]) -> str:
    return "To install it, run:\n  " + " && ".join(commands)


def remedy_for_module(module: str) -> str:
    return run_these([install_command([requirement_for(module)])])


def declared() -> dict[str, dict[str, str]]:
    """Our requirements by package name, under the name of their extra, or under "" if a plain install has them."""
    import importlib.metadata

    extras: dict[str, dict[str, str]] = {}
    for line in importlib.metadata.requires("shardwriter") or ():
        match = re.fullmatch(r"(.*?)(?:(?:;| and) extra == ['\"](.+)['\"])?", line)
        assert match
        extras.setdefault(match[2] or "", {})[re.split(r"[^\w.-]", line)[0]] = match[1]
    return extras


def requirements_for(job: str, extras: Iterable[str] = ()) -> list[str]:
    """`job` is "read" or "build". TensorFlow is left out of both, so that one of another name is not overwritten."""
    groups = declared()
    names = _FOR_READING if job == "read" else groups[""].keys() - {"tensorflow"}
    chosen = [line for name, line in groups[""].items() if name in names]
    return chosen + [line for extra in extras for line in groups[extra].values()]


def require_building() -> None:
    """Raise BuildError on an install that can only read."""
    # TFDS alone tells too little: it is often installed beside PyTorch, for reading.
    if missing := [module for module in ("tensorflow_datasets", "cloudpickle", "isal") if not is_installed(module)]:
        python = shlex.quote(sys.executable)
        commands = [f"{python} -m shardwriter.requirements build | pip install -r /dev/stdin"]
        commands += [] if is_installed("tensorflow") else [install_command([declared()[""]["tensorflow"]])]
        raise BuildError(f"Building needs more than is installed, such as {missing[0]}. {run_these(commands)}")


def _main() -> None:
    import argparse

    parser = argparse.ArgumentParser(
        "python -m shardwriter.requirements", description="List the packages that a job needs, but for TensorFlow."
    )
    parser.add_argument("job", choices=["read", "build"])
    parser.add_argument("--extra", action="append", default=[], choices=sorted(declared().keys() - {""}))
    arguments = parser.parse_args()
    print("\n".join(requirements_for(arguments.job, arguments.extra)))


if __name__ == "__main__":
    _main()
