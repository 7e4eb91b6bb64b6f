"""Each guide's commands and programs, run in order as a reader would, and the links between the pages."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
_BLOCK = re.compile(r"(<!-- not run: .+ -->\n)?```(sh|python)\n((?s:.*?))```")


@pytest.mark.parametrize("guide", sorted(path.name for path in ROOT.glob("docs/guides/*.md")))
def test_a_guide_runs(guide, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "TFDS_DATA_DIR": str(tmp_path / "tensorflow_datasets")}
    blocks = [block[1:] for block in _BLOCK.findall((ROOT / "docs/guides" / guide).read_text()) if not block[0]]
    assert blocks
    for language, code in blocks:
        if "shardwriter.loader(" in code:
            pytest.importorskip("torch")
        (tmp_path / "block.py").write_text(code)
        command = ["bash", "-euo", "pipefail", "-c", code] if language == "sh" else [sys.executable, "block.py"]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{code}\n{done.stderr}"


def _anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.quick
def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in _anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken
