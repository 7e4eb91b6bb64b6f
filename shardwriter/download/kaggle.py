"""Kaggle's data, which only Kaggle's own command can download."""

import subprocess
import zipfile
from pathlib import Path

from shardwriter.download import disk
from shardwriter.download.archives import BadArchive, Unpacker
from shardwriter.download.claims import Claim
from shardwriter.download.thread_pool import ThreadPool
from shardwriter.errors import DownloadError
from shardwriter.events import Report
from shardwriter.storage.lock import lock_file


def kaggle_folder(name: str, download_dir: Path) -> Path:
    return download_dir / name.replace("/", "_")


def download_from_kaggle(name: str, download_dir: Path, claim: Claim, report: Report) -> Path:
    """Download with Kaggle's command, and return the folder. `name` is a competition, or a dataset as owner/name."""
    target = kaggle_folder(name, download_dir)
    if target.is_dir():  # It is not claimed, and so never cleaned, since the user may have put it there.
        return target
    draft, threads = target.with_name(target.name + ".part"), ThreadPool(report)
    with lock_file(target.with_name(target.name + ".lock"), lambda: threads.wait_for_other_run(name)):
        try:
            if not target.is_dir():
                disk.remove(draft)
                threads.say(f"Downloading {name} with the kaggle command.")
                disk.publish(_download(name, draft), target)
                claim.add([target], [])
        except (OSError, BadArchive, subprocess.CalledProcessError) as error:
            said = error.output.strip() if isinstance(error, subprocess.CalledProcessError) else error
            raise DownloadError(
                f"Could not download {name} from Kaggle: {said}\n"
                "That takes the kaggle command (pip install kaggle), an API token and, for a competition, "
                f"accepting its rules. Or put the unzipped files in {target}"
            ) from error
        finally:
            disk.remove(draft)
    return target


def _download(name: str, draft: Path) -> Path:
    files, unzipped = draft / "files", draft / "unzipped"
    files.mkdir(parents=True)
    command = ["kaggle", "datasets" if "/" in name else "competitions", "download", "--path", str(files), name]
    subprocess.check_output(command, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, text=True)
    for path in files.iterdir():
        if zipfile.is_zipfile(path):
            with open(path, "rb") as source:
                Unpacker(source, unzipped, verified=False, advance=lambda position: None).unpack("ZIP")
            return unzipped
    return files
