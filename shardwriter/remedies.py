"""The command that installs what an error shows to be missing."""

import importlib.util
import re
import shlex
import sys
from collections.abc import Iterable, Iterator

GET_FFMPEG = "apt-get install ffmpeg  # on macOS: brew install ffmpeg"
# Modules whose package has another name.
_REQUIREMENTS = {
    "Bio": "biopython",
    "PIL": "pillow",
    "apache_beam": "apache-beam",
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
# big_patent reads NLTK's word list from inside the package, by a path that nltk refuses from 3.9.3 on.
_WORD_LIST = "nltk_data/corpora/words/en"
_GET_WORD_LIST = "import nltk; nltk.download('words', nltk.__path__[0] + '/nltk_data')"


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


def remedy_for(error: BaseException) -> str | None:
    """What to install, if the error comes from a missing package, program or data file."""
    for cause in _chain(error):
        text = str(cause)
        if _WORD_LIST in text:
            return run_these([install_command(["nltk<3.9.3"]), f'{shlex.quote(sys.executable)} -c "{_GET_WORD_LIST}"'])
        if isinstance(cause, LookupError) and (match := re.search(r"nltk\.download\('([\w.-]+)'\)", text)):
            return run_these([f"{sys.executable} -m nltk.downloader {match[1]}"])
        # TFDS and Beam wrap errors in other classes and keep only the text.
        if match := re.search(r"No module named '(\w+)([\w.]*)'", text):
            module, is_submodule = match[1], bool(match[2])
            if module != "google" and not (is_submodule and is_installed(module)):
                return remedy_for_module(module)
        if re.search(r"No such file or directory: 'ff(mpeg|probe)'|ffmpeg is not installed", text):
            return run_these([GET_FFMPEG])
        if "libGL.so" in text:
            return run_these(["pip uninstall opencv-python", "pip install --force-reinstall opencv-python-headless"])
    return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those it was raised from. One that was merely being handled at the time is not its cause."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__
