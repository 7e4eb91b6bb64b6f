"""A library's version is found alike before and after it is imported."""

import subprocess
import sys

SCRIPT = """
import sys
from shardwriter.changes.modules import library_state
assert "google" not in sys.modules or sys.modules.pop("google")
before = library_state("google")
import google.protobuf
assert "protobuf-" in before and library_state("google") == before, before
"""


def test_a_namespace_package_has_a_version_before_it_is_imported():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
