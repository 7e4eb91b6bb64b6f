import os

# Set before anything is imported, and inherited by child processes: nothing may look for a cloud metadata server.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = "http://127.0.0.1:9"
os.environ["GCE_METADATA_HOST"] = os.environ["GCE_METADATA_IP"] = os.environ["GCE_METADATA_ROOT"] = "127.0.0.1:9"
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import pytest
from hypothesis import settings

from shardwriter import native

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_HOW_TO_GET_THEM = (
    "`make .venv/trainers` and `apt-get install ffmpeg dataset-fashion-mnist systemd` bring what they need"
)


@pytest.fixture(params=["native", "python"])
def either_path(request, monkeypatch):
    """Runs a test with the native core, and again without it."""
    if request.param == "native" and not native.is_available:
        pytest.skip("the native core is not compiled")
    monkeypatch.setattr(native, "is_available", request.param == "native")


def pytest_terminal_summary(terminalreporter):
    if skipped := terminalreporter.stats.get("skipped"):
        reasons = sorted({report.longrepr[2].removeprefix("Skipped: ") for report in skipped})
        terminalreporter.write_line(f"Skipped {len(skipped)} ({'; '.join(reasons)}): {_HOW_TO_GET_THEM}.")


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="A skipped test fails the run, as it does in CI.")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--fail-on-skip") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = session.exitstatus or 1
